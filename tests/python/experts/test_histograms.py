"""histc and bincount."""

import math

import pytest
import torch

from operands import check_all, sample, script
from oracle import compare


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_histc(dtype, target):
    expressions = ["x.histc()", "x.T.histc(7, -1, 2.5)", "x[:0].histc(3)", "(x * 0).histc(3)"]
    expressions += ["x.round().histc(8, 0, 7)", "(x / (x > 0)).log().histc(4, -1, 1)"]
    check_all(expressions, x=sample(30, 50, dtype=dtype), exact=True)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.int64], ids=str)
def test_bincount_follows_the_greatest_value(dtype):
    def eager(i, w):
        return i.bincount(), i.bincount(w, 12), i.bincount(w.long()), i[:0].bincount(None, 2)

    lines = [
        "return i.bincount(), i.bincount(w, 12), i.bincount(w.long()), i[:0].bincount(None, 2)"
    ]
    compiled = script(lines, i=sample(1), w=sample(1))
    for limit in 5, 30, 1:
        compare(compiled, eager, (torch.randint(limit, (40,), dtype=dtype), sample(40)))


@pytest.mark.parametrize(
    "expression",
    [
        "x.histc(0)",
        "x.histc(3, 2, 1)",
        "(x * math.inf).histc()",
        "(x * math.nan).histc()",
        "i.histc()",
        "(i - 1).bincount()",
        "i[None].bincount()",
        "i.bincount(x[:2])",
        "i.bincount(None, -1)",
        "x.bincount()",
    ],
)
def test_errors(expression):
    x, i = sample(4), torch.arange(4)
    with pytest.raises(RuntimeError):
        eval(expression, {"x": x, "i": i, "math": math})
    with pytest.raises(RuntimeError):
        script([f"return {expression.replace('math.', '')}"], x=x, i=i)(x, i)
