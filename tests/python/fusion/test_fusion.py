"""What the partitioner joins and what it stores, by kernel count."""

import itertools
import re

import pytest
import torch
import torch.nn.functional as F

import tenon
from oracle import check

randn = torch.randn


def stores(fn, *args):
    return re.findall(r"stores (.*) from (\S+), which (.*)", tenon.explain(fn, *args))


@pytest.mark.parametrize("order", list(itertools.permutations(range(4)))[::5])
def test_an_lstm_cell_is_one_kernel_in_any_order_of_its_sum(order):
    def cell(state, *terms):
        gates = terms[order[0]] + terms[order[1]] + terms[order[2]] + terms[order[3]]
        i, f, g, o = gates.chunk(4, 1)
        state = f.sigmoid() * state + i.sigmoid() * g.tanh()
        return o.sigmoid() * state.tanh(), state

    check(cell, randn(3, 20), randn(3, 80), randn(3, 80), randn(80), randn(80), kernels=1)


def test_a_multiplicative_lstm_cell_is_one_kernel():
    def cell(state, wx, uz, alpha, beta_i, beta_h, bias):
        i, f, g, o = (alpha * wx * uz + beta_i * wx + beta_h * uz + bias).chunk(4, 1)
        state = f.sigmoid() * state + i.sigmoid() * g.tanh()
        return o.sigmoid() * state.tanh(), state

    check(cell, randn(3, 20), *randn(2, 3, 80), *randn(4, 80), kernels=1)


def test_a_norm_fuses_with_the_chunks_of_its_result(target):
    def fn(gates):
        first, second = F.layer_norm(gates, (64,)).chunk(2, 1)
        return first.sigmoid() * second

    check(fn, randn(9, 64), kernels=1)


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_softmax_is_one_kernel_along_any_dimension(dim, target):
    check(lambda x, y: (x + y).softmax(dim) * y, randn(9, 10, 37), randn(37), kernels=1)


def test_a_residual_is_returned_by_the_kernel_that_normalises_it():
    def fn(x, y):
        total = x + y
        return total, *torch.native_layer_norm(total, (300,), None, None, 1e-5)

    check(fn, *randn(2, 40, 300), kernels=1)


def test_pieces_of_a_chunk_are_views_of_one_result():
    check(lambda x, y: (x + y).chunk(3, 1), *randn(2, 5, 7), kernels=1)


def test_equal_work_is_done_once_and_dead_work_never():
    def fn(x):
        x.lgamma()
        return x.exp() + x.exp()

    ir = tenon.explain(fn, randn(9), kernels=True)
    assert (ir.count("= exp "), ir.count("lgamma")) == (1, 0)


def test_constants_fold():
    def fn(x):
        return x * (torch.full((9,), 3.0) * 2 + torch.ones(9)).sqrt()

    check(fn, randn(9), kernels=1)
    assert "= sqrt" not in tenon.explain(fn, randn(9), kernels=True)


def test_costly_work_is_stored_only_where_a_broadcast_would_repeat_it_often():
    def fn(x, bias):
        return x + bias.tanh()

    check(fn, randn(4, 64), randn(64), kernels=1)
    check(fn, randn(512, 512), randn(512, 1), kernels=1)
    check(fn, randn(512, 512), randn(512), kernels=2)
    reasons = [reason for _, _, reason in stores(fn, randn(512, 512), randn(512))]
    assert reasons == ["costs more to repeat than to store", "is a result"]


@pytest.mark.parametrize(
    ("shape", "dims"),
    [((300_001,), 0), ((3, 100_003), 1), ((50_021, 7), 0), ((40, 5, 999), (0, 2))],
)
def test_a_long_reduction_with_few_results_has_two_steps(shape, dims, target):
    check(lambda x: (x * x).sum(dims), randn(shape), kernels=2)
    check(lambda x: (x + 1).amax(dims), randn(shape), kernels=2, exact=True)


def test_a_broadcast_that_a_reshape_cuts_across_is_stored_only_if_it_is_large(target):
    def fn(x, before, after):
        return (x + before).reshape(-1, len(after)) + after

    check(fn, randn(6, 4), randn(4), randn(6), kernels=1, exact=True)
    check(fn, randn(258, 400), randn(400), randn(258), kernels=2, exact=True)


def test_views_that_never_line_up_are_cut_into_short_chains(target):
    def fn(x):
        for rows in [6, 10, 14] * 20:
            x = x.reshape(rows, -1).t()
        return x + 1

    counts = check(fn, randn(210), exact=True)
    assert counts["kernel_launches"] > 1 and counts["kernels_compiled"] <= 10


def test_the_sum_of_one_negative_zero_is_positive(target):
    check(lambda x: 1 / x.sum(1), torch.tensor([[-0.0], [0.0]]), exact=True)


def test_no_result_depends_on_the_number_of_threads():
    compiled = tenon.jit(lambda x: (x.sum(), x.sum(0), x.var(1), x.softmax(0)), strict=True)
    x = randn(1500, 1100)
    threads = torch.get_num_threads()
    results = []
    try:
        for count in (1, 2, 3):
            torch.set_num_threads(count)
            results.append(compiled(x))
    finally:
        torch.set_num_threads(threads)
    for other in results[1:]:
        torch.testing.assert_close(other, results[0], rtol=0, atol=0)


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint8, torch.float16, torch.float32, torch.int64]
)
@pytest.mark.parametrize("shape", [(8, 8), (5, 300), (131, 67), (3, 40, 260)])
def test_transposes_of_any_size(shape, dtype):
    x = (randn(shape) * 9).clamp(min=0).to(dtype)
    check(lambda x, y: x.mT * y, x, x.mT.contiguous(), kernels=1, exact=True)
    check(lambda x: x.mT.contiguous(), x, kernels=1, exact=True)


@pytest.mark.parametrize("widths", [(30, 7), (300, 300), (300, 70), (1, 1030)])
def test_a_cat_is_one_kernel_at_any_size(widths):
    def fn(x, y):
        joined = torch.cat([x.tanh(), y.erf()], 1)
        return joined * torch.cat([joined[-1:], joined[:-1]])

    args = [randn(400, width) for width in widths]
    check(lambda x, y: torch.cat([x.tanh(), y.erf(), x], 1), *args, kernels=1)
    check(lambda x, y: torch.cat([x.tanh(), y.erf()], 1).relu().flip(1), *args, kernels=1)
    check(fn, *args)


def test_costly_pieces_are_stored_rather_than_picked_along_a_long_row():
    def fn(x, y):
        return torch.cat([x.tanh(), y.erf()], 1).sum(1)

    check(fn, randn(4, 30), randn(4, 7), kernels=1)
    check(fn, randn(40, 300), randn(40, 300), kernels=2)


def test_a_cat_of_2000_pieces_compiles_a_few_kernels():
    def fn(x):
        return torch.cat([row[: 3 + i % 2] * 2 for i, row in enumerate(x.unbind())]) + 1

    assert check(fn, randn(2000, 4), exact=True)["kernels_compiled"] <= 6


def test_a_long_chain_is_cut_into_kernels_of_bounded_size():
    def fn(x, y):
        for _ in range(1500):
            x = x * y + 1
        return x

    counts = check(fn, randn(19), torch.rand(19), exact=True)
    assert 2 <= counts["kernel_launches"] <= 20
    assert counts["kernels_compiled"] <= 4


def test_a_stencil_does_not_multiply_its_reads_without_bound():
    def fn(x):
        for _ in range(40):
            x = (x[2:] + x[:-2]) * 0.5
        return x

    assert check(fn, randn(200), exact=True)["kernel_launches"] <= 40


def test_an_optimiser_step_in_place_is_one_kernel(target):
    def step(weight, grad, mean, square):
        mean.mul_(0.9).add_(grad, alpha=0.1)
        square.mul_(0.999).addcmul_(grad, grad, value=0.001)
        weight.sub_(mean / (square.sqrt() + 1e-8), alpha=1e-3)

    check(step, *[torch.rand(5, 37) for _ in range(4)], kernels=1)


def test_a_row_is_normalised_in_place_by_one_kernel(target):
    check(lambda x: x.sub_(x.mean(1, keepdim=True)), randn(9, 70), kernels=1)


@pytest.mark.parametrize("reads", ["before", "after", "both"])
def test_writing_a_row_of_a_cache_stores_that_row(reads, target):
    def fn(cache, row):
        before = cache.sum(1) if reads != "after" else row
        cache[7] = row * 2
        return before, cache.amax(0) if reads != "before" else row

    args = randn(100, 64), randn(64)
    check(fn, *args)
    assert all(
        size.endswith(" bytes") and int(size.split()[0]) <= 400 for size, _, _ in stores(fn, *args)
    )


def test_a_bad_index_fails_before_a_later_write_and_after_an_earlier_one(target):
    def fn(table, index, early, late):
        early.add_(1)
        picked = table[index]
        late.add_(1)
        early.mul_(10)
        return picked[:1]

    early, late = torch.zeros(3), torch.zeros(3)
    compiled = tenon.jit(fn, strict=True)
    compiled(randn(5, 2), torch.tensor([0, 4]), early, late)
    with pytest.raises(IndexError, match=r"test_fusion.py:\d+.*out of range"):
        compiled(randn(5, 2), torch.tensor([0, 5]), early, late)
    assert (early.tolist(), late.tolist()) == ([11.0] * 3, [1.0] * 3)
