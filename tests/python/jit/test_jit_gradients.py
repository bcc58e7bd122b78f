"""`tenon.jit` gives eager's gradients."""

import copy

import pytest
import torch
import torch.utils.checkpoint
from torch import nn
from torch.testing import assert_close

import tenon
import tenon._dynamo.training
from oracle import counting


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def gradients(fn, *args):
    inputs = [x for x in args if isinstance(x, torch.Tensor) and x.requires_grad]
    result = fn(*args)
    weights = torch.linspace(-1, 1, result.numel()).view_as(result).to(result.dtype)
    return result, torch.autograd.grad(result, inputs, weights)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_f4_a_float_is_a_parameter_of_one_kernel_each_way(dtype):
    def fn(x, p):
        return p * (x * x + x)

    compiled, x = tenon.jit(fn, strict=True), torch.randn(37, 5, dtype=dtype, requires_grad=True)
    for turn, p in enumerate([3.0, 0.1, -1e-3]):
        with counting() as counts:
            actual = gradients(compiled, x, p)
        assert_close(actual, gradients(fn, x, p), rtol=4 * torch.finfo(dtype).eps, atol=1e-14)
        assert counts["kernel_launches"] == 2
        assert turn == 0 or counts["traces"] == 0


def test_f5_gradients_of_broadcast_inputs_are_summed_back():
    def fn(x, row, column, number):
        first, second = (x * row + column).chunk(2, 1)
        return torch.cat([second * number, first], 1)

    args = [torch.randn(sizes, requires_grad=True) for sizes in [(6, 8), (8,), (6, 1), ()]]
    assert_close(gradients(tenon.jit(fn, strict=True), *args), gradients(fn, *args))


def test_a_module_trains_and_then_infers_without_dynamo():
    ours = nn.Sequential(nn.Linear(4, 8), nn.Softplus(), nn.Linear(8, 1))
    theirs, x = copy.deepcopy(ours), torch.randn(16, 4)
    compiled = tenon.jit(ours)
    for model in (compiled, theirs):
        optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(5):
            optimiser.zero_grad()
            model(x).square().mean().backward()
            optimiser.step()
    assert_close(ours.state_dict(), theirs.state_dict())
    assert compiled.forward._capture_count == 1
    with torch.no_grad(), torch.compiler.set_stance("fail_on_recompile"):
        assert_close(compiled(x), theirs(x))


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        return -gradient


def test_the_codes_own_rules_for_gradients_hold():
    def fn(x):
        with torch.no_grad():
            scale = x.abs()
        return Reversed.apply(x) * scale + x.detach() * x

    x = torch.randn(9, requires_grad=True)
    assert_close(gradients(tenon.jit(fn, strict=True), x), gradients(fn, x))


def test_a_write_before_the_first_parameter_happens_once():
    calls, weight = torch.zeros(()), torch.ones(3, requires_grad=True)

    def fn(x):
        calls.add_(1)
        return x * weight

    compiled = tenon.jit(fn)
    for count in (1, 2):
        assert compiled(torch.ones(3)).requires_grad
        assert calls == count


def test_the_backward_pass_sees_the_mask_that_dropout_drew():
    x = torch.ones(1000, requires_grad=True)
    result = tenon.jit(lambda x: torch.dropout(x, 0.5, True))(x)
    result.sum().backward()
    assert torch.equal(x.grad, result)
    assert 400 < result.count_nonzero() < 600


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW])
def test_an_optimiser_step_takes_a_changing_learning_rate(kind):
    ours = [torch.randn(sizes, requires_grad=True) for sizes in [(7, 5), (5,)]]
    theirs = copy.deepcopy(ours)
    optimisers = [kind(parameters, lr=torch.tensor(0.1)) for parameters in (ours, theirs)]
    step = torch.compile(optimisers[0].step, backend="tenon", options={"strict": True})
    for turn in range(6):
        for own, other in zip(ours, theirs, strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.clone()
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"].fill_(0.1 / (1 + turn))
        with counting() as counts:
            step()
        optimisers[1].step()
        assert counts["kernel_launches"] > 0
        assert turn < 2 or counts["traces"] == 0
    assert_close(ours, theirs)


def drops_in_place(x):
    return nn.functional.dropout(x.t() * 1, inplace=True).t()


def drops_around_a_graph_break(x):
    y = nn.functional.dropout(x)
    print(end="")
    return nn.functional.dropout(y)


@pytest.mark.parametrize("is_captured", [False, True])
@pytest.mark.parametrize("fn", [drops_in_place, drops_around_a_graph_break])
def test_a_checkpoint_draws_the_same_masks_again(fn, is_captured):
    compiled = tenon.jit(fn)
    if is_captured:
        with torch.no_grad():
            compiled(torch.ones(8, 8))
    for _ in range(2):
        x = torch.ones(8, 8, requires_grad=True)
        y = torch.utils.checkpoint.checkpoint(compiled, x, use_reentrant=True)
        y.sum().backward()
        assert torch.equal(x.grad, y) and 0 < y.count_nonzero() < 64


def test_modules_do_not_share_a_limit_on_graphs(monkeypatch):
    monkeypatch.setitem(tenon._dynamo.training._DYNAMO_SETTINGS, "recompile_limit", 1)
    x = torch.randn(3, 4, requires_grad=True)
    for depth in 1, 2, 3:
        module = nn.Sequential(*[nn.Tanh() for _ in range(depth)])
        assert_close(gradients(tenon.jit(module, strict=True), x), gradients(module, x))


def test_a_hook_that_is_added_later_counts():
    module = nn.Sequential(nn.Linear(4, 3), nn.Tanh())
    compiled, x = tenon.jit(module, strict=True), torch.randn(2, 4)
    assert compiled(x).any()
    module[0].register_forward_hook(lambda module, args, result: result * 0)
    assert not compiled(x).any()
