"""Operators that Tenon lacks run as PyTorch's decompositions of them, if those are whole."""

import pytest
import torch
import torch.nn.functional as F

import tenon
from oracle import compare
from tenon._native import has_operator

CASES = {
    "aten::hinge_embedding_loss": lambda x: F.hinge_embedding_loss(x, x.sign(), reduction="none"),
    "aten::special_xlog1py": lambda x: torch.special.xlog1py(x, x.abs()),
    "aten::special_entr": lambda x: torch.special.entr(x),
    "aten::trapezoid": lambda x: torch.trapezoid(x, dx=0.5),
    "aten::cartesian_prod": lambda x: torch.cartesian_prod(x[0], x[1]),
}
WAYS = {
    "jit": lambda fn: tenon.jit(fn, strict=True),
    "compile": lambda fn: torch.compile(fn, backend="tenon", options={"strict": True}),
    "dynamic": lambda fn: torch.compile(
        fn, backend="tenon", dynamic=True, options={"strict": True}
    ),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", CASES)
def test_a_decomposition_agrees_under_strict(name, way):
    assert not has_operator(name)
    torch.compiler.reset()
    compiled = WAYS[way](CASES[name])
    for x in (torch.randn(5, 7), torch.randn(9, 4).t()):
        assert compare(compiled, CASES[name], (x,))["host_ops"] == 0


def test_half_of_one_is_not_used():
    def fn(x):
        return torch.linalg.ldl_factor(x)

    assert compare(tenon.jit(fn), fn, (torch.randn(4, 4),))["host_ops"] == 1


def test_a_float_that_it_computes_with_is_pinned():
    def fn(x, margin):
        return F.hinge_embedding_loss(x, x.sign(), margin=margin)

    compiled, x = tenon.jit(fn, strict=True), torch.randn(30)
    for margin in (0.5, 2.0):
        compare(compiled, fn, (x, margin))


def test_sizes_that_depend_on_data_are_not_written_into_one():
    def fn(x):
        return torch.cartesian_prod(x[x > 0], x[:2]).sum()

    compiled = tenon.jit(fn)
    for shift in (0, 1):
        compare(compiled, fn, (torch.randn(30) + shift,))


@pytest.mark.parametrize(
    ("fn", "good", "bad"),
    [
        (lambda p: F.binary_cross_entropy(p, torch.ones(2)), [0.5, 1.0], [1.5, 0.5]),
        (lambda t: F.binary_cross_entropy(torch.full([2], 0.9), t), [0.0, 1.0], [2.0, 0.0]),
        (lambda i: F.max_unpool1d(torch.ones(1, 1, 2), i, 2), [[[0, 3]]], [[[0, -1]]]),
        (lambda t: F.multilabel_margin_loss(torch.ones(1, 3), t), [[0, -1, 1]], [[0, 7, -1]]),
        (lambda t: F.multilabel_margin_loss(torch.ones(1, 3), t), [[0, -1, 1]], [[0, -1, 7]]),
        (lambda t: F.multi_margin_loss(torch.ones(1, 3), t), [1], [-1]),
    ],
)
def test_eagers_checks_of_the_data_are_kept(fn, good, bad):
    torch.compiler.reset()
    for compiled in tenon.jit(fn), torch.compile(fn, backend="tenon"):
        compare(compiled, fn, (torch.tensor(good),))
        for call in fn, compiled:
            with pytest.raises(RuntimeError):
                call(torch.tensor(bad))


def test_margin_losses_have_eagers_gradient_at_a_tie():
    def loss(x, classes):
        return F.multi_margin_loss(x, classes[:, 0]) + F.multilabel_margin_loss(x, classes)

    torch.compiler.reset()
    x, classes = torch.arange(6.0).view(2, 3).requires_grad_(), torch.tensor([[1, -1, 0]] * 2)
    ours, theirs = (
        torch.autograd.grad(call(x, classes), x)
        for call in (torch.compile(loss, backend="tenon", dynamic=True), loss)
    )
    torch.testing.assert_close(ours, theirs)


def test_other_compilers_keep_pytorchs_rewrites():
    operator = torch.ops.aten.upsample_nearest2d.vec
    before = dict(operator.py_kernels)
    torch.compile(lambda x: F.interpolate(x, 3), backend="tenon")(torch.ones(1, 1, 2, 2))
    assert before and operator.py_kernels == before


def test_integers_are_not_drawn_as_floats():
    drawn = torch.compile(lambda x: x.clone().geometric_(0.5), backend="tenon")(torch.arange(99))
    assert drawn.dtype == torch.int64 and drawn.min() == 1 < drawn.max()
