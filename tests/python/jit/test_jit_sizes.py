"""After a few shapes, one capture serves the rest, unless the code would do something else."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import tenon
from jit_support import Counted, captures, module_from

LENGTHS = [5, 7, 6, 9, 12, 3, 8, 2, 17, 4, 11, 10]
# Two captures for exact sizes, and then one for any.
FEWEST = 3


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


def function_of(body):
    lines = "\n".join(f" {line}" for line in body.split("\n"))
    names = {"torch": torch, "F": nn.functional, "math": math, "np": np}
    return module_from(f"def f(x):\n{lines}", names).f


def check_lengths(body, lengths=LENGTHS):
    function = Counted(function_of(body))
    for length in lengths:
        function.check(torch.randn(2, length, 4))
    return function.runs


@pytest.mark.parametrize(
    "body",
    [
        "return x.sum(1) / x.shape[1]",
        "b, n, d = x.shape\nreturn x.view(b * n, d // 2, 2)",
        "return x.reshape(*x.shape[:-1], -1, 2).transpose(1, 2).contiguous()",
        "return x.size(1), x.shape, x.numel(), x.nbytes, x.size(dim=-2) * 0.5",
        "y = x[0]\nreturn y.view(len(y), 2, 2)",
        "n = x.size(1)\nreturn torch.ones(n, n).tril() @ x",
        "n = x.size(1)\nreturn torch.full((n,), n) + torch.arange(n) + torch.tensor(n)",
        "return torch.arange(20.0)[: x.shape[1]].unsqueeze(1) * x",
        "return x[:, :6], x[:, -3:], x[:, 1:-1], x[:, x.shape[1] // 2], x[..., None, :2]",
        "return x.narrow(1, 1, x.shape[1] - 1) * x.shape[1] ** -0.5",
        "y = x.new_zeros(2, 20, 4)\ny[:, : x.shape[1]] = x\ny[0, -x.shape[1] :] = x[:1]\nreturn y",
        "y = x.new_zeros(2, 20, 4)\ny[:1, torch.arange(x.shape[1])] = x[:1]\nreturn y",
        "return F.pad(x, (0, 0, 0, -x.shape[1] % 4))",
        "return F.layer_norm(x, x.shape[1:]), F.normalize(x, dim=1), F.group_norm(x.mT, 2)",
        "return F.interpolate(x.mT, size=x.shape[1] * 2), F.max_pool1d(x.mT, 2)",
        "return x.unflatten(0, (2, 1)).expand(2, 3, x.shape[1], 4).flatten(1, 2)",
        "a, b = x.split([1, x.shape[1] - 1], 1)\nreturn a + b",
        "return x.topk(min(x.shape[1], 99), 1).values.repeat(1, x.shape[1], 1)",
        "assert x.shape[1] > 1, f'{x.shape} is short'\nreturn x if x.shape[1] else -x",
        "return x * math.ceil(x.shape[1] / 3) + math.prod(x.shape)",
        "x[:, 0] += 1\nreturn x.view(x.shape[1], -1)",
    ],
)
def test_one_capture_serves_the_other_lengths(body):
    assert check_lengths(body) == FEWEST


@pytest.mark.parametrize(
    ("body", "outcomes"),
    [
        ("return x + 1 if x.shape[1] > 6 else x - 1", 2),
        ("return x.mT if x.shape[1] % 2 else x", 2),
        ("return x[:, : max(x.shape[1] - 4, 1)]", 2),
        ("return len(x.split(8, 1))", 3),
        ("try:\n return x * (12 // (x.shape[1] - 9))\nexcept ZeroDivisionError:\n return -x", 2),
        ("x.add_(1)\nreturn x * 2 if x.shape[1] > 6 else x * 3", 2),
    ],
)
def test_each_outcome_of_a_decision_has_one_capture(body, outcomes):
    function = function_of(body)
    compiled = tenon.jit(function)
    for length in LENGTHS * 2:
        ours = torch.randn(2, length, 4)
        theirs = ours.clone()
        assert_close(compiled(ours), function(theirs))
        assert_close(ours, theirs)
    assert captures(compiled) <= FEWEST - 1 + outcomes


@pytest.mark.parametrize(
    "body",
    [
        "return sum(x[:, i] * i for i in range(x.shape[1]))",
        "return torch.stack([row * 2 for row in x[0]])",
        "return x * math.sqrt(x.shape[1]) + round(x.shape[1] / 3) + 2 ** (6 - x.shape[1])",
        "return x + {5: 1}.get(x.shape[1], 2) + np.zeros(x.shape[1]).size",
        "return x + int(torch.ones(x.shape[1]).sum())",
        "return x + len(str(x.shape[1])) + len(f'{x.shape}')",
        "return x + (type(x.shape[1]) is int)",
        "return x + (x.shape[1] is x.mT.shape[2])",
        "try:\n x[:, 7]\nexcept IndexError:\n return -x\nreturn x",
        "x.add_(1)\ntry:\n return x[:, 3]\nexcept IndexError:\n return -x",
        "try:\n torch.broadcast_shapes(x.shape, (9, 1))\nexcept Exception:\n return -x\nreturn x",
        "import io\ns = io.StringIO()\nprint(x.shape[1], file=s)\nreturn x * int(s.getvalue())",
        "with torch._C.DisableTorchFunction():\n n = x.shape[1]\nreturn x * n",
        "return x + x.stride(0) + x[1].storage_offset()",
        "y = x.squeeze(1)\nreturn y + y.dim()",
        "y = x.mT\nz = y.contiguous()\nz += 1\nreturn y + (z is y) + y.is_contiguous()",
        "y = x.sum_to_size(2, 1, 4)\ny += 1\nreturn x.clone()",
        "return torch.vmap(lambda row: row.reshape(-1).sum())(x)",
        "with torch.autocast('cpu'):\n return (x @ x.mT).flatten(1)",
        "return torch.cond(x.sum() > 0, lambda y: y * y.shape[1], lambda y: y + 0, (x,))",
        "x.add_(1)\ny = torch.special.airy_ai(x).abs()\nreturn y * 2 if y.shape[1] > 6 else y",
        "return torch.linalg.matrix_norm(x) + torch.quantile(x, 0.5) + x.diag_embed().sum()",
        "return torch.tensor([x.shape[1], 2]) + torch.Size([x.shape[1], 3]).numel()",
    ],
)
def test_whatever_else_is_done_with_a_size_gives_eagers_result(body):
    function = function_of(body)
    compiled = tenon.jit(function)
    for length in [5, 7, 1, 9, 1, 12, 3, 100, 2, 8, 4, 11, 10, 9, 3]:
        x = torch.randn(2, length, 4)
        assert_close(compiled(x.clone()), function(x))


def test_scripted_code_may_read_sizes_unseen():
    rows = torch.jit.CompilationUnit("def rows(x):\n  return x.size(0)\n").rows
    function = Counted(lambda x: x * rows(x))
    for length in LENGTHS:
        function.check(torch.randn(length))


def test_every_dimension_and_layout_may_come_to_vary():
    function = Counted(lambda x: x.reshape(x.shape[0] * x.shape[1]) / x.shape[1])
    for rows, columns in itertools.product([2, 3, 0, 1, 6], [4, 5, 1, 7]):
        function.check(torch.randn(rows, columns))
        function.check(torch.randn(columns, rows).t())
    assert function.runs <= FEWEST + 2


def test_a_bad_size_raises_eagers_error_and_writes_what_eager_writes():
    def function(x, y):
        x.add_(1)
        return x + y.view(y.shape[0])

    compiled = tenon.jit(function)
    for length in LENGTHS[:4]:
        compiled(torch.zeros(length), torch.ones(length))
    x = torch.zeros(3)
    with pytest.raises(RuntimeError, match="size"):
        compiled(x, torch.ones(4))
    assert x.tolist() == [1, 1, 1]


def test_an_error_for_a_new_size_may_be_refused_as_in_a_first_call():
    linear = tenon.jit(nn.Linear(4, 2))
    for length in LENGTHS[:4]:
        linear(torch.zeros(length, 4))
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        linear(torch.zeros(2, 5))
    linear(torch.zeros(20, 4))
    assert captures(linear) == FEWEST + 1


def test_a_misfit_draws_no_random_number():
    def function(x):
        noise = torch.rand_like(x)
        return noise if x.shape[0] > 6 else -noise

    def stream(compiled):
        torch.manual_seed(0)
        return [compiled(torch.ones(length)) for length in LENGTHS]

    compiled = tenon.jit(function)
    assert_close(stream(compiled), stream(compiled))


def test_what_cannot_be_taken_back_happens_once():
    tally = np.zeros(1)

    def function(x):
        if len(x) == 6:
            tally[0] += 1
            raise ValueError("six")
        return x

    compiled = tenon.jit(lambda x: function(x) if len(x) == 6 else x)
    for length in 3, 4, 5:
        compiled(torch.ones(length))
    with pytest.raises(ValueError, match="six"):
        compiled(torch.ones(6))
    assert tally[0] == 1


def test_a_size_may_go_into_the_state():
    class Tally(nn.Module):
        seen, rows = 0, torch.zeros(0, 4)

        def forward(self, x):
            self.seen += x.shape[0]
            self.last = x.shape
            self.rows = torch.cat([self.rows, x])
            return self.rows.sum(0) / self.seen

    eager, compiled = Tally(), tenon.jit(Tally())
    for length in LENGTHS:
        x = torch.randn(length, 4)
        assert_close(compiled(x), eager(x))
        assert type(compiled.seen) is type(compiled.last[0]) is int
        assert (compiled.seen, compiled.last) == (eager.seen, eager.last)
    assert captures(compiled) <= FEWEST + 1


@pytest.mark.parametrize("freeze", [False, True])
def test_pytorchs_own_layers(freeze):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    attention = nn.MultiheadAttention(8, 2)
    images = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(2))
    for model, make in [
        (layer, lambda n: [torch.randn(2, n, 8)]),
        (attention, lambda n: [torch.randn(n, 2, 8) for _ in range(3)]),
        (images, lambda n: [torch.randn(1, 2, n + 3, n + 4)]),
    ]:
        compiled = tenon.jit(model.eval(), freeze=freeze, strict=True)
        for length in LENGTHS:
            inputs = make(length)
            assert_close(compiled(*inputs), model(*inputs))
        assert captures(compiled) == FEWEST


def test_sizes_that_were_misfits_make_no_more_traces():
    function = Counted(lambda x: x + 1 if x.shape[0] > 6 else x - 1)
    for _ in range(2):
        for length in LENGTHS:
            function.check(torch.ones(length))
    before = tenon.stats()["traces"]
    for length in LENGTHS:
        function.check(torch.ones(length))
    assert tenon.stats()["traces"] == before
