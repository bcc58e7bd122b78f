"""torch.compile(backend="tenon")."""

import copy
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import tenon
from tenon._bridge import private


@pytest.fixture(autouse=True)
def forget_compiled_code():
    torch.compiler.reset()


def compile_whole(function, dynamic=None, **options):
    return torch.compile(
        function, backend="tenon", fullgraph=True, dynamic=dynamic, options=options or None
    )


def counted(name, function, *args):
    before = tenon.stats()[name]
    function(*args)
    return tenon.stats()[name] - before


def gated(x, y):
    return F.silu(x) * y + 1


@pytest.mark.parametrize(("fuse", "launches"), [(True, 1), (False, 3)])
def test_a_pointwise_function_is_one_kernel(fuse, launches):
    compiled = compile_whole(gated, strict=True, fuse=fuse, freeze=True)
    x, y = torch.randn(5, 7), torch.randn(7)
    assert_close(compiled(x, y), gated(x, y))
    assert counted("kernel_launches", compiled, x, y) == launches


def test_sizes_and_numbers_may_change():
    def function(x, step, scale):
        n = x.shape[1]
        return x[:, ::step] / n * scale + (5 - n) // 4 + 1 / n + max(n, 8), n + step

    compiled = compile_whole(function, dynamic=True, strict=True)
    for n, step, scale in [(7, 2, 0.5), (12, 3, 1.5), (33, 2, -2.0)]:
        x = torch.randn(3, n)
        assert_close(compiled(x, step, scale), function(x, step, scale))


def test_gradients_agree_with_eager():
    eager = nn.Sequential(nn.Linear(6, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 3))
    model = copy.deepcopy(eager)
    compiled = compile_whole(model)
    x, target = torch.randn(5, 6), torch.randint(3, (5,))
    for _ in range(2):
        F.cross_entropy(eager(x), target).backward()
        F.cross_entropy(compiled(x), target).backward()
    assert_close([p.grad for p in model.parameters()], [p.grad for p in eager.parameters()])


def test_the_backward_graph_is_compiled_too():
    x, bias = torch.randn(4, 3, requires_grad=True), torch.randn(3, requires_grad=True)
    total = compile_whole(lambda x, bias: (x * x * bias).sum(), strict=True)(x, bias)
    assert counted("kernel_launches", total.backward) >= 1
    assert_close((x.grad, bias.grad), (2 * x * bias, (x * x).sum(0)))


def test_writes_and_aliases():
    def function(x, y):
        x.mul_(2)
        return x[1:], y.t(), x + 1

    x, y = torch.ones(3), torch.randn(2, 3)
    view, transposed, fresh = compile_whole(function)(x, y)
    assert (x.tolist(), fresh.tolist(), x._version > 0) == ([2] * 3, [3] * 3, True)
    assert (view.data_ptr(), transposed.data_ptr()) == (x[1:].data_ptr(), y.data_ptr())


@torch.no_grad()
def test_buffers_are_updated_in_training():
    eager = nn.BatchNorm1d(4)
    model = copy.deepcopy(eager)
    x = torch.randn(6, 4)
    assert_close(compile_whole(model)(x), eager(x))
    assert_close(model.state_dict(), eager.state_dict())


def test_a_graph_break_inside_no_grad():
    def function(x, weight):
        y = x.sin()
        with torch.no_grad():
            y = y * 2 if y.sum() > 0 else y * 3
            y = y * weight
        return y, y * weight

    x, weight = torch.randn(4), torch.randn(4, requires_grad=True)
    results = torch.compile(function, backend="tenon")(x, weight)
    assert_close(results, function(x, weight))
    assert [result.requires_grad for result in results] == [False, True]


def test_autocast():
    def function(x, w):
        with torch.autocast("cpu", enabled=False):
            exact = x @ w
        return (x @ w).relu() * 2, exact

    x, w = torch.randn(4, 4), torch.randn(4, 4)
    with torch.autocast("cpu"):
        assert_close(compile_whole(function)(x, w), function(x, w))


def test_constants_with_no_text_form():
    def function(x):
        return x + torch.tensor([1.0, 2.0]), (x * 1j).to(torch.complex128), x.clamp(max=torch.inf)

    x = torch.randn(2)
    assert_close(compile_whole(function)(x), function(x))


def test_higher_order_operators_are_left_to_pytorch():
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x * 2,)) + 1

    compiled = compile_whole(function)
    assert_close(compiled(torch.ones(3)), torch.full((3,), 2.0).sin() + 1)
    assert_close(compiled(-torch.ones(3)), torch.full((3,), 2.0).cos() + 1)


def test_strict_names_the_operator_and_the_line():
    compiled = compile_whole(lambda x: torch.special.airy_ai(x) + 1, strict=True)
    with pytest.raises(NotImplementedError, match=r"test_backend\.py:\d+") as error:
        compiled(torch.randn(3))
    assert "airy_ai" in str(error.value)


def test_modes_are_accepted():
    x = torch.randn(3)
    assert_close(torch.compile(gated, backend="tenon", mode="max-autotune")(x, x), gated(x, x))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"options": {"stricter": True}}, "no option 'stricter'; its options are strict"),
        ({"options": {"fuse": "no"}}, "fuse must be True or False"),
        ({"mode": "fastest"}, "unknown mode 'fastest'"),
    ],
)
def test_bad_options_are_named(keywords, message):
    with pytest.raises(RuntimeError, match=message):
        torch.compile(gated, backend="tenon", **keywords)(torch.ones(1), torch.ones(1))


def test_explain_shows_each_graph():
    def function(x):
        x.add_(1)
        return x.tanh() if x.sum() > 0 else x

    x = torch.ones(4)
    text = tenon.explain(torch.compile(function, backend="tenon"), x)
    assert "Graph 2 of 2" in text and "tanh" in text
    assert x.tolist() == [1] * 4
    assert "ran nothing" in tenon.explain(torch.compile(gated, backend="eager"), x, x)


def test_every_private_name_that_is_imported_late_exists():
    for module, names in private.LATE_NAMES.items():
        for name in names:
            assert getattr(private, name) is getattr(sys.modules[module], name)
