"""Operators with effects, writes and errors under torch.compile keep eager's order."""

import pytest
import torch
from torch import nn
from torch._higher_order_ops import while_loop
from torch._library.effects import EffectType
from torch.distributions import MultivariateNormal
from torch.linalg import LinAlgError, cholesky, inv, solve
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor

import tenon
from oracle import compare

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


def compile_whole(function, dynamic=None, **options):
    return torch.compile(
        function, backend="tenon", fullgraph=True, dynamic=dynamic, options=options or None
    )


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
