"""Long loops, and the lists that they collect: what is compiled must not grow with the steps."""

import pytest
import torch

import tenon
from operands import LAYOUTS, sample
from oracle import compare, counting

LONG = 40


def scripted(fn):
    compiled = tenon.jit(torch.jit.script(fn), strict=True)
    return lambda *args: compare(compiled, fn, args)


def test_a_loop_of_10000_steps_that_appends_and_stacks_compiles_its_body_once():
    def fn(x, steps: int):
        results = []
        for _ in range(steps):
            x = (x * 0.9173 + 0.31).sin()
            results.append(x)
        return torch.stack(results)

    short = scripted(fn)(torch.randn(11), 100)
    assert short["kernels_compiled"] == 1
    # A model of its own, and a new shape so that no kernel is shared.
    call = scripted(fn)
    long = call(torch.randn(13), 10_000)
    assert (long["traces"], long["kernels_compiled"]) == (short["traces"], 1)
    assert long["kernel_launches"] == 10_000
    again = call(torch.randn(13), 777)
    assert (again["traces"], again["kernels_compiled"]) == (0, 0)


def test_a_loop_that_reads_what_it_has_just_appended_has_few_plans():
    def fn(x, steps: int):
        results = [x]
        total = 0
        for _ in range(steps):
            results.append(results[-1].cos())
            x = results[-1] + results[-2]
            total += len(results)
        return x, total

    call = scripted(fn)
    call(torch.randn(3), LONG)
    assert call(torch.randn(3), 500)["traces"] == 0


def by_slice(x, hop: int):
    return torch.cat([x[:, i : i + 512].sum(1, True) for i in range(0, x.size(1) - 511, hop)], 1)


def by_narrow(x, hop: int):
    return torch.cat([x.narrow(1, i, 512).sum(1, True) for i in range(0, x.size(1) - 511, hop)], 1)


@pytest.mark.parametrize("fn", [by_slice, by_narrow])
def test_a_loop_over_windows_has_one_plan(fn):
    x = torch.randn(2, 512 * LONG)
    few, many = scripted(fn)(x, 512), scripted(fn)(x, 61)
    assert few["traces"] == many["traces"] <= 5
    assert few["kernels_compiled"] <= 1 and many["kernels_compiled"] == 0


def test_windows_from_run_time_bounds_are_read_and_written_in_place(target):
    def fn(x, start: int, end: int):
        window = x[:, start:end:2]
        window[:, 1:] += 1
        return window, window * 2, x.narrow(1, start // 2, 3)[:, 1:]

    call = scripted(fn)
    bounds = [(0, 5), (4, 9), (-5, 99), (-7, -2), (6, 3), (0, 9), (9, 9), (-12, 4)]
    counts = [call(torch.randn(2, 9), *pair)["traces"] for pair in bounds]
    assert counts[:4] == [1, 0, 0, 0]


def joined(pieces: list[torch.Tensor], dim: int, stacks: bool):
    return torch.stack(pieces, dim) if stacks else torch.cat(pieces, dim)


@pytest.mark.parametrize("stacks", [False, True])
def test_joining_a_long_list_keeps_eagers_strides(stacks):
    call = scripted(joined)
    for layout in LAYOUTS.values():
        pieces = [layout(sample(2, 3, 4, 5)) for _ in range(LONG)]
        for dim in range(-1, 4):
            assert call(pieces, dim, stacks)["kernel_launches"] == 0
    call(
        [LAYOUTS[name](sample(2, 3, 4, 5)) for name in ["channels_last", "sliced"] * LONG],
        1,
        stacks,
    )


def test_joining_a_long_list_of_mixed_pieces():
    call = scripted(joined)
    dtypes = [torch.bool, torch.int8, torch.float16, torch.uint8, torch.bfloat16] * LONG
    call([sample(2, 3, dtype=dtype) for dtype in dtypes], 1, True)
    call([sample(2, k % 3, dtype=dtype) for k, dtype in enumerate(dtypes[:2] * LONG)], 1, False)
    call([torch.zeros(0).double(), sample(2, 3)] * LONG, -1, False)
    call([torch.zeros(0)] * LONG, 0, False)
    call([sample()] * LONG, -1, True)


@pytest.mark.parametrize(
    ("last", "dim", "stacks", "error"),
    [
        ((2, 4), 0, False, RuntimeError),
        ((2,), 1, False, RuntimeError),
        ((), 0, False, RuntimeError),
        ((2, 4), 1, True, RuntimeError),
        ((2,), 2, True, RuntimeError),
        ((2, 1, 3), 1, True, RuntimeError),
        ((0,), 0, True, RuntimeError),
        ((2, 3), 2, False, IndexError),
        ((2, 3), -4, True, IndexError),
    ],
)
def test_a_long_list_that_cannot_be_joined(last, dim, stacks, error):
    pieces = [*[torch.ones(2, 3)] * LONG, torch.ones(last)]
    for function in joined, tenon.jit(torch.jit.script(joined), strict=True):
        with pytest.raises(error):
            function(pieces, dim, stacks)


def test_a_long_list_that_the_same_region_appends_to():
    def fn(x, steps: int):
        pieces = [x + step for step in range(steps)]
        pieces.append(x * 2)
        first = torch.cat(pieces)
        pieces.append(first[:3] + 1)
        pieces[0].zero_()
        return first, torch.stack(pieces, 1)

    call = scripted(fn)
    for steps in (LONG, 3, 32, 33):
        call(torch.randn(3), steps)


def test_graphs_that_differ_in_a_constant_of_one_element_share_a_kernel():
    def graph(constant):
        return tenon.parse(
            f"""graph(%x):
              %c : Float(1, 1) = prim::Constant[value={{{constant}}}]()
              %y = aten::atan2(%x, %c)
              %n : float = aten::item(%c)
              return (%y, %n, %c)""",
            strict=True,
        )

    x = torch.randn(23)
    for position, constant in enumerate([0.5, -3.25]):
        with counting() as counts:
            y, number, itself = graph(constant)(x)
        torch.testing.assert_close(y, x.atan2(torch.tensor([[constant]])))
        assert (number, itself.tolist(), counts["traces"]) == (constant, [[constant]], 1)
        assert not position or counts["kernels_compiled"] == 0
