"""Sums, extremes and moments."""

import math

import pytest
import torch

import tenon
from operands import DTYPES, FLOATS, LAYOUTS, check_all, defined, sample
from oracle import compare

NAMES = ["sum", "mean", "amax", "amin", "var", "std"]


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(layout, target):
    expressions = [
        f"x.{name}({arguments})"
        for name in ["sum", "amax", "var"]
        for arguments in ["", "0", "-1", "(1, 3), keepdim=True"]
    ]
    expressions += ["x.mean(2)", "x.max(1)[:]", "x.argmin()", "x.sum_to_size(3, 1, 5)"]
    x = LAYOUTS[layout](sample(2, 3, 4, 5))
    check_all(defined(expressions, x=x), x=x)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(dtype, target):
    expressions = [
        f"x.{name}({dim})" for name in [*NAMES, "any", "all", "argmax"] for dim in (0, 1)
    ]
    expressions += ["x.sum(dtype=torch.float64)", "x.mean(1, dtype=torch.float32)", "x.min(1)[:]"]
    expressions += ["x[:3].prod(0)", "x.sum_to_size(19, 1)", "x[0, 0].sum_to_size(())"]
    x = sample(19, 37, dtype=dtype)
    check_all(defined(expressions, x=x), x=x)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_nan_and_infinities(dtype):
    x = sample(5, 21, dtype=dtype)
    x[0, 20] = x[1, 0] = math.nan
    x[2, 3] = x[3, 4] = math.inf
    x[3, 9] = x[4] = -math.inf
    check_all([f"x.{name}(1)" for name in [*NAMES, "argmax", "argmin"]], x=x)


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("length", [0, 1, 6])
def test_corrections(length):
    expressions = [f"x.var(1, correction={correction})" for correction in (-1, 0, 1, 2.5, 9)]
    expressions += ["x.std(1, False)", "x.var(False)", "torch.std_mean(x, 0, keepdim=True)"]
    check_all(expressions, x=sample(3, length))


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_no_dimensions(target):
    check_all([f"x.{name}({dim})" for name in NAMES for dim in ("", "0", "-1")], x=sample())


def test_a_large_mean_does_not_hide_the_variance():
    check_all(["x.var(1)", "x.std()"], x=sample(4, 1000) + 1e5)


@pytest.mark.parametrize("sizes", [(300_007,), (3, 100_003), (50_021, 5)], ids=str)
def test_long_reductions(sizes):
    check_all(["x.sum()", "x.mean(0)", "x.amax(-1)", "x.var(0)"], x=sample(*sizes) + 3)


@pytest.mark.parametrize("size", [None, [], [4], [3, 1], [1, 3, 4], [2, 3, 4]], ids=str)
def test_grad_sum_to_size(size):
    def undo_broadcast(x, size: list[int] | None):
        return torch.ops.aten._grad_sum_to_size(x, size)

    compiled = tenon.jit(torch.jit.script(undo_broadcast), strict=True)
    compare(compiled, undo_broadcast, (sample(2, 3, 4), size))
