"""tenon.jit: a tensor with no dimensions as an index."""

import pytest
import torch

import tenon
from oracle import compare


def function_of(statements):
    scope = {"torch": torch}
    exec(f"def run(x, i):\n    {statements}", scope)
    return scope["run"]


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32], ids=str)
@pytest.mark.parametrize(
    "statements",
    [
        "return x[i]",
        "return x[0, ..., None, i] * 2",
        "return x[i, 0, i - 1]",
        "return x[torch.tensor(1), i, 1:3] + 1",
        "return x[[0, 2], :, i]",
        "return x[i, torch.tensor([1, 0])]",
        "return torch.arange(4)[i] + x",
        "x[:, :, i] = x[0, 0, :1] * 2",
        "x[i] = 7",
        "x[:, i] += 1",
        "y = torch.zeros(4); y[i] = 1; return y",
    ],
)
def test_one_plan_serves_every_position(statements, dtype):
    run = function_of(statements)
    compiled = tenon.jit(run, strict=True)
    traces = [
        compare(compiled, run, (torch.randn(3, 4, 5), torch.tensor(i, dtype=dtype)))["traces"]
        for i in (0, 2, -1)
    ]
    assert traces[1:] == [0, 0]


@pytest.mark.parametrize("freeze", [False, True])
def test_a_position_that_the_code_advances(freeze):
    def push(x):
        rows[count] = x
        count.add_(1)

    rows, count, values = torch.zeros(3, 4), torch.tensor(0), torch.randn(3, 4)
    compiled = tenon.jit(push, strict=True, freeze=freeze)
    for x in values:
        compiled(x)
    assert torch.equal(rows, values)
    with pytest.raises(IndexError):
        compiled(values[0])


@pytest.mark.parametrize(
    "statements",
    [
        "return x[i:, 0]",
        "return x[i, :i]",
        "return x[:, [i, i]]",
        "return x[[i] * 32]",
        "return x[[0, 1][i]]",
        "return x * int(torch.arange(4)[i])",
        "y = torch.zeros(4); y[i] = 1; return x * y.tolist()[0]",
    ],
)
def test_python_still_cannot_read_a_position(statements):
    with pytest.raises(tenon.CaptureError):
        tenon.jit(function_of(statements))(torch.randn(3, 4), torch.tensor(1))
