"""`unique` and `unique_consecutive`, of elements and of slices."""

import itertools
import math

import pytest
import torch

import tenon
from oracle import check

aten = torch.ops.aten
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]
WANTED = list(itertools.product([False, True], repeat=2))


def few_values(*sizes, dtype=torch.float32):
    return torch.randint(-1, 2, sizes).to(dtype)


def of_elements(x):
    return [
        *(aten._unique2(x, True, *wanted) for wanted in WANTED),
        *(aten.unique_consecutive(x, *wanted) for wanted in WANTED),
        aten._unique(x, False, True),
    ]


def of_slices(x, dim):
    return [
        aten.unique_dim(x, dim, True, True, True),
        aten.unique_dim(x, dim),
        aten.unique_consecutive(x, False, True, dim),
        aten.unique_dim_consecutive(x, dim, True, True),
    ]


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_elements(dtype):
    check(of_elements, few_values(9, 30, dtype=dtype), exact=True)
    check(of_elements, torch.randint(-120, 120, (50,)).to(dtype), exact=True)


@pytest.mark.parametrize(
    "x",
    [
        torch.tensor(2.0),
        torch.zeros(0, 3),
        torch.zeros(0, dtype=torch.int64),
        few_values(40)[::3],
        few_values(6, 7, dtype=torch.int32).t(),
        few_values(5, 1).expand(5, 4),
        torch.tensor([2**63 - 1, -(2**63), 0, 2**63 - 1, 2**63 - 1]),
        torch.tensor([2**63 - 1, 2**63 - 2, 2**63 - 1]),
        torch.randn(3000).round(decimals=2),
        torch.randn(3000).double().round(decimals=2),
        (torch.randint(9, (3000,)) << 56)
        + (torch.randint(9, (3000,)) << 33)
        + few_values(3000).long(),
    ],
)
def test_elements_in_other_layouts_and_ranges(x):
    check(of_elements, x, exact=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_each_nan_is_apart_and_the_zeros_are_one(dtype):
    x = torch.tensor([3, math.nan, math.nan, -0.0, 0.0, math.inf, 3], dtype=dtype)
    check(of_elements, x, exact=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.int16, torch.bool])
@pytest.mark.parametrize(
    ("sizes", "dim"),
    [((200, 3), 0), ((2, 50), -1), ((2, 40, 2), 1), ((30,), 0), ((30,), -1), ((0, 3), 0)],
)
def test_slices(sizes, dim, dtype):
    x = few_values(*sizes, dtype=dtype).repeat_interleave(2, dim)
    check(of_slices, x, dim, exact=True)


def test_slices_that_are_views():
    check(of_slices, few_values(4, 90)[::2].t(), 0, exact=True)


@pytest.mark.parametrize(
    ("x", "dim", "error"),
    [
        (torch.zeros(0, 3), 1, RuntimeError),
        (torch.zeros(0, 0), 0, RuntimeError),
        (torch.zeros(2, 3), 2, IndexError),
        (torch.tensor(1.0), 0, IndexError),
    ],
)
def test_wrong_dimensions(x, dim, error):
    text = "graph(%x : Tensor, %d : int):\n %a, %b, %c = aten::unique_dim(%x, %d)\n return (%a)"
    for function in (aten.unique_dim, tenon.parse(text, strict=True)):
        with pytest.raises(error):
            function(x, dim)
