"""Operators with effects, writes and errors under torch.compile keep eager's order."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._higher_order_ops import while_loop
from torch._library.effects import EffectType
from torch.distributions import MultivariateNormal
from torch.linalg import LinAlgError, cholesky, inv, solve
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

import tenon
from oracle import compare
from test_backend import compile_whole

LOG = []


@torch.library.custom_op("tenon_effects::note", mutates_args=())
def note(x: torch.Tensor, *, tag: str) -> None:
    LOG.append((tag, x.tolist()))


@torch.library.custom_op("tenon_effects::pair", mutates_args=())
def pair(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    LOG.append("pair")
    return x * 2, x + 1


@torch.library.custom_op("tenon_effects::several", mutates_args=())
def several(x: torch.Tensor) -> list[torch.Tensor]:
    LOG.append("several")
    return [x - 1, x - 2, x - 3]


@torch.library.custom_op("tenon_effects::bump", mutates_args=("counts",))
def bump(counts: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return x * counts.add_(1)


note.register_fake(lambda x, *, tag: None)
pair.register_fake(lambda x: (x * 2, x + 1))
several.register_fake(lambda x: [x - 1, x - 2, x - 3])
bump.register_fake(lambda counts, x: x * counts)
for effectful in note, pair, several:
    effectful.register_effect(EffectType.ORDERED)


@pytest.fixture(autouse=True)
def forget_compiled_code():
    torch.compiler.reset()


def positive_definite(size):
    root = torch.randn(size, size, dtype=torch.float64)
    return root @ root.T + torch.eye(size)


def outcome(function, x):
    """The result, its gradient if x needs one, and what was logged on the way."""
    LOG.clear()
    y = function(x)
    gradient = torch.autograd.grad(y.sum(), x) if x.requires_grad else None
    return (y, gradient), LOG.copy()


def assert_same_outcome(compiled, function, x):
    (ours, our_log), (theirs, their_log) = outcome(compiled, x), outcome(function, x)
    assert_close(ours, theirs)
    assert our_log == their_log


def algebra(a):
    return inv(a) * 2 + cholesky(a) + solve(a, a.sin()) + MultivariateNormal(a[0], a).log_prob(a[1])


@pytest.mark.parametrize("trains", [False, True])
def test_linear_algebra(trains):
    compiled = torch.compile(algebra, backend="tenon")
    assert_same_outcome(compiled, algebra, positive_definite(3).requires_grad_(trains))


@pytest.mark.parametrize("way", ["dynamic", "jit"])
def test_a_singular_matrix_raises_even_if_its_inverse_is_unused(way):
    def function(a):
        inv(a)
        return solve(a + torch.eye(len(a)), a) * 2

    compiled = tenon.jit(function) if way == "jit" else compile_whole(function, dynamic=True)
    for size in 3, 4:
        assert_same_outcome(compiled, function, positive_definite(size).requires_grad_())
        with pytest.raises(LinAlgError, match="singular"):
            compiled(torch.zeros(size, size, dtype=torch.float64, requires_grad=True))


@pytest.mark.parametrize("trains", [False, True])
def test_a_token_does_not_shift_what_is_frozen(trains):
    layer = nn.Linear(4, 4, bias=False).double().requires_grad_(False)

    def function(a):
        return inv(a) * layer.weight.exp()

    compiled, a = compile_whole(function, freeze=True), positive_definite(4).requires_grad_(trains)
    for _ in range(2):
        assert_same_outcome(compiled, function, a)
        layer.weight.add_(1)
    assert "packed once: 128 bytes" in tenon.explain(compiled, a)


class Noted(torch.autograd.Function):
    @staticmethod
    def forward(context, x, notes_forward):
        if notes_forward:
            note(x, tag="forward")
        return x * 2

    @staticmethod
    def backward(context, gradient):
        note(gradient, tag="backward")
        return gradient * 2, None


def noting(x):
    note(x, tag="first")
    pair(x)
    y = sum(pair(x)) + several(x)[2]
    note(x, tag="first")
    note(y, tag="last")
    return y


@pytest.mark.parametrize(
    ("function", "trains"),
    [
        (noting, False),
        (lambda x: Noted.apply(Noted.apply(x, True) + 1, True), True),
        (lambda x: Noted.apply(x, False), True),
    ],
    ids=["inference", "both_ways", "backward_only"],
)
def test_effects_happen_once_each_and_in_order(function, trains):
    compiled = compile_whole(function)
    for _ in range(2):
        assert_same_outcome(compiled, function, torch.arange(3.0, requires_grad=trains))


@pytest.mark.parametrize(
    "function",
    [
        lambda a: torch.cond(a.sum() < 9, lambda t: inv(t).contiguous(), torch.neg, (a,)),
        lambda a: while_loop(
            lambda i, t: i < 1, lambda i, t: (i + 1, inv(t).contiguous()), (torch.tensor(0), a)
        )[1],
    ],
    ids=["cond", "while_loop"],
)
def test_a_check_inside_a_higher_order_operator_is_kept(function):
    compiled = compile_whole(function)
    with pytest.warns(RuntimeWarning, match="drops the effects"):
        assert_close(compiled(torch.eye(2) * 2), torch.eye(2) / 2)
    with pytest.raises(LinAlgError):
        compiled(torch.zeros(2, 2))


def test_a_nested_region_with_effects_has_gradients():
    region = torch.compiler.nested_compile_region(lambda a: inv(a).sin())

    def function(a):
        return region(a) + region(a * 2)

    assert_same_outcome(compile_whole(function), function, positive_definite(3).requires_grad_())


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(
    ("fails", "error"), [(lambda a, i: inv(a), LinAlgError), (lambda a, i: a[i], IndexError)]
)
def test_only_writes_before_an_error_have_happened(fails, error, trains):
    def function(a, before, after):
        old = before * 1
        before[1:] += 5
        result = fails(a, before)
        after.add_(1)
        return result, old

    before, after = torch.zeros(2, 2, dtype=torch.int64)[0], torch.zeros(2)
    with pytest.raises(error):
        compile_whole(function)(torch.zeros(2, 2, requires_grad=trains), before, after)
    assert (before.tolist(), after.tolist()) == ([0, 5], [0, 0])


def add_twice(x, fail):
    x.add_(1)
    fail()
    x.mul_(5)


def overwrite(x, fail):
    x.fill_(3)
    fail()
    x.zero_()


def write_parts(x, fail):
    x[0] = 7
    x[1:].add_(x[0])
    fail()
    x[1] = 9


def copy_what_was_computed_before(x, fail):
    later = x + 2
    x.copy_(x.flip(0))
    fail()
    x.copy_(later)


def write_under_vmap(x, fail):
    torch.vmap(lambda element: element.add_(1))(x)
    fail()
    x.mul_(5)


def update_statistics(x, fail):
    for _ in range(2):
        F.batch_norm(torch.arange(6.0).view(2, 3), x, torch.ones(3), training=True)
        fail()


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(
    "write",
    [
        add_twice,
        overwrite,
        write_parts,
        copy_what_was_computed_before,
        write_under_vmap,
        update_statistics,
    ],
)
def test_an_error_between_writes_to_one_input(write, trains):
    def function(x, table, index):
        write(x, lambda: table.index_select(0, index))
        return table * 2

    compiled, table = compile_whole(function, strict=True), torch.ones(2, requires_grad=trains)
    for index, error in (1, contextlib.nullcontext), (2, lambda: pytest.raises(IndexError)):
        ours, theirs = torch.arange(3.0), torch.arange(3.0)
        for call, x in (compiled, ours), (function, theirs):
            with error():
                call(x, table, torch.tensor([index]))
        assert_close(ours, theirs)


class Counted(torch.autograd.Function):
    @staticmethod
    def forward(context, table, counts, index):
        add_twice(counts, lambda: table.index_select(0, index))
        return table * 2

    @staticmethod
    def backward(context, gradient):
        return gradient * 2, None, None


@pytest.mark.parametrize(
    "wrap", [lambda x: x, lambda x: TwoTensor(x, x.clone())], ids=["plain", "subclass"]
)
def test_an_error_between_writes_in_an_autograd_function(wrap):
    compiled, counts = compile_whole(lambda *args: Counted.apply(*args)), torch.zeros(2)
    with pytest.raises(IndexError):
        compiled(torch.ones(2, requires_grad=True), wrap(counts), torch.tensor([2]))
    assert counts.tolist() == [1, 1]


def test_a_write_to_an_input_that_needs_gradients_stands_after_an_error():
    def function(x, index):
        return x.mul_(3).sin()[index]

    compiled, leaf = compile_whole(function), torch.ones(2, requires_grad=True)
    assert_same_outcome(
        *(lambda x, f=f: f(x * 2, torch.tensor([1])) for f in (compiled, function)), leaf
    )
    x = leaf * 2
    with pytest.raises(IndexError):
        compiled(x, torch.tensor([2]))
    assert x.tolist() == [6, 6]


def test_writes_with_nothing_between_that_can_fail_are_one_kernel():
    compiled, x = compile_whole(lambda x: add_twice(x, int)), torch.ones(64)
    assert "1 kernel," in tenon.explain(compiled, x)


def assign_to_a_copy(x, index):
    x.clone()[index] = 1


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(
    "unused",
    [lambda x, i: x[i] + 1, lambda x, i: F.embedding(i, x).sin().size(0), assign_to_a_copy],
    ids=["index", "only_its_size", "assignment"],
)
def test_a_bad_index_raises_even_if_the_result_is_unused(unused, trains):
    def function(x, index):
        unused(x, index)
        return checkpoint(torch.sin, x * 2, use_reentrant=False)

    compiled, x = compile_whole(function, dynamic=True), torch.ones(3, 4, requires_grad=trains)
    good, bad = torch.tensor([0, 2]), torch.tensor([0, 3])
    assert_same_outcome(lambda x: compiled(x, good), lambda x: function(x, good), x)
    with pytest.raises(IndexError):
        compiled(x, bad)


def test_a_write_waits_for_those_that_read_the_old_contents():
    def function(a, b):
        old = a.clone()
        a.copy_(b)
        b.copy_(old)
        return inv(old) + a

    compare(compile_whole(function), function, (positive_definite(3), positive_definite(3)))


def test_a_custom_operator_writes_a_view_of_an_input():
    def function(counts, x):
        return bump(counts[1], x) + counts

    compare(compile_whole(function), function, (torch.ones(2, 3), torch.randn(3)))


def shifted_sum(x):
    x[1:] += x[:-1]


def shifted_copy(x):
    x[1:] = x[:-1]


@pytest.mark.parametrize("function", [shifted_sum, shifted_copy, lambda x: x[1:].mul_(x[:-1])])
def test_a_write_that_partly_overlaps_its_operand_is_refused(function):
    for call in function, compile_whole(function):
        with pytest.raises(RuntimeError, match="single memory location"):
            call(torch.arange(5.0))


def test_a_write_beside_its_operand_is_compiled_for_every_size():
    def function(x):
        x[0] += x[1]
        x[1] = x[0]

    compiled = compile_whole(function, dynamic=True, strict=True)
    for size in 5, 6:
        compare(compiled, function, (torch.randn(3, size),))


def turn_gradients_on(written, read, weight):
    written.add_(1)
    with torch.enable_grad():
        return read * 2 * weight


def drop_some(written, read, weight):
    written.add_(1)
    return torch.dropout(read * 2 * weight, 0.5, True)


def train_on_overlapping_inputs(call, is_checkpointed):
    """Gradients are off when the call starts, so only a capture finds that it needs them."""
    torch.manual_seed(0)
    x, weight = torch.arange(9.0), torch.full([8], 2.0, requires_grad=True)
    if is_checkpointed:
        result = checkpoint(lambda w: call(x[1:], x[:-1], w), weight, use_reentrant=True)
    else:
        with torch.no_grad():
            result = call(x[1:], x[:-1], weight)
    result.sum().backward()
    return result, x, weight.grad


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", [turn_gradients_on, drop_some])
def test_overlapping_inputs_that_turn_out_to_need_gradients(function, dynamic, monkeypatch):
    torch.compiler.reset()
    compiled, is_checkpointed = compile_whole(function, dynamic), function is drop_some
    expected = train_on_overlapping_inputs(function, is_checkpointed)
    assert_close(train_on_overlapping_inputs(compiled, is_checkpointed), expected)
    monkeypatch.setattr("tenon._record.function.capture", lambda *_: pytest.fail("captured again"))
    assert_close(train_on_overlapping_inputs(compiled, is_checkpointed), expected)


def test_strict_refuses_overlapping_inputs_that_need_gradients_before_any_write():
    torch.compiler.reset()
    x, weight = torch.arange(4.0), torch.ones(3, requires_grad=True)
    with torch.no_grad(), pytest.raises(NotImplementedError, match="gradients are needed"):
        compile_whole(turn_gradients_on, strict=True)(x[1:], x[:-1], weight)
    assert x.tolist() == [0, 1, 2, 3]


def test_a_subclass_that_wraps_tensors_is_written():
    def function(x, both):
        return both.add_(1) * x

    both = TwoTensor(torch.zeros(2), torch.ones(2))
    result = compile_whole(function)(torch.full([2], 3.0), both)
    assert [x.tolist() for x in (both.a, both.b, result.b)] == [[1, 1], [2, 2], [6, 6]]


class Tagged(torch.Tensor):
    pass


def test_a_plain_subclass():
    x = torch.randn(3).as_subclass(Tagged)
    result = compile_whole(lambda x: x.sin() * 2)(x)
    assert type(result) is Tagged
    assert_close(result, x.sin() * 2)
