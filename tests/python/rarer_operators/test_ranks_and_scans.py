"""Medians, quantiles, searches and running extremes, on rows with ties, NaNs and infinities."""

import math

import pytest
import torch

from operands import DTYPES, LAYOUTS, check_all, defined, sample
from oracle import check, saving_compile_time

# Which of several equal elements `kthvalue` and `mode` point at is left open, so these compare
# the element and not its position.
RANKS = """
    x.median()
    x.nanmedian()
    x.median(3)
    x.median(1, True)
    x.nanmedian(-1)
    x.kthvalue(1).values
    x.gather(3, x.kthvalue(37, 3, True).indices)
    x.cummax(3)
    x.cummin(1)
    x.logcumsumexp(3)
    x.logcumsumexp(0)
    x.msort()
    x.aminmax(dim=3)
    x.nansum(3)
    x.nanmean((0, 3), True)
    x.nanquantile(0.3, 3)
    x.quantile(0.5)
    x.quantile(x.new_tensor([0, 0.4, 1]), 3, True, interpolation='midpoint')
    x.nanquantile(x.new_tensor([0.25, 0.9]), 1, interpolation='nearest')
    x.nonzero_static(size=30)
    x.nonzero_static(size=900, fill_value=7)
""".strip().split("\n    ")
MODES = ["x.mode(3).values", "x.gather(3, x.mode(3, True).indices)", "x.mode(1)"]


def rows(dtype):
    x = sample(2, 3, 2, 41, dtype=dtype)
    if dtype.is_floating_point:
        x[0, 0] = x[0, 0].round()
        x[0, 1, 0, :9] = -math.inf
        x[0, 1, 1, 30:32] = math.inf
        x[1, 0, 0, [3, 20]] = math.nan
    return x


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_dtypes(dtype):
    x, whole = rows(dtype), sample(2, 3, 2, 41, dtype=torch.int8).to(dtype)
    with saving_compile_time():
        check_all(defined(RANKS, x=x), x=x)
        check_all(MODES, x=whole)


@pytest.mark.parametrize("layout", ["channels_last", "sliced", "empty"])
def test_layouts(layout):
    x = LAYOUTS[layout](rows(torch.float32))
    with saving_compile_time():
        check_all(defined(RANKS, x=x), x=x)


def test_no_dimensions():
    x = torch.tensor(2.5)
    calls = ["median(0)", "median()", "kthvalue(1)", "mode()", "cummax(0)", "logcumsumexp(0)"]
    check_all([f"x.{call}" for call in [*calls, "quantile(0.5, 0)", "aminmax(dim=0)"]], x=x)


def test_long_rows_in_awkward_orders():
    rising = torch.arange(20_001.0)
    x = torch.stack([rising, -rising, rising % 2, (rising - 10_000).abs(), rising * 0])
    check_all(["x.median(1)", "x.kthvalue(19_000).values", "x.cummax(1)", "x.cummin(1)"], x=x)


def test_running_logarithms_of_elements_that_are_far_apart():
    x = torch.tensor([-1e30, -2000, -2000, -1999, 0, 1e-3, 3000, -5, 3000, 1e30])
    check(lambda x: x.logcumsumexp(0), x)


def test_searching():
    sequence, x = sample(3, 2, 21).round(), sample(3, 2, 9).round()
    x[0, 0, :3] = torch.tensor([math.nan, math.inf, -math.inf])
    searches = [
        "torch.searchsorted(s.sort().values, x)",
        "torch.searchsorted(s, x, side='right', sorter=s.argsort(), out_int32=True)",
        "torch.searchsorted(s[0, 0].long().sort().values, x, right=True)",
        "torch.searchsorted(s[0, 0].sort().values, 0.5)",
        "torch.searchsorted(s[..., :0], x)",
    ]
    with saving_compile_time():
        check_all(searches, s=sequence, x=x)
