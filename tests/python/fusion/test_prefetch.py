"""Kernels fetch ahead where tensors are too large for the caches, and nowhere else."""

import pytest
import torch

import tenon
from fences import fenced
from oracle import check, environment

KERNELS = {
    "one long row": lambda a, b: a * b,
    "a sum of everything": lambda a, b: (a * b).sum(),
    "passes along rows": lambda a, b: torch.softmax(a + b, 1),
    "a sum down columns": lambda a, b: (a * b).sum(0),
    "a transpose": lambda a, b: a + b.t(),
    "pieces of rows": lambda a, b: a[:, :-300] * b[:, 300:],
}


def prefetches(fn, *args):
    with environment(TENON_CPU="x86-64-v2"):
        return tenon.explain(fn, *args, code=True).count("prefetcht")


@pytest.mark.parametrize("fn", KERNELS.values(), ids=KERNELS)
def test_only_large_tensors_are_fetched_ahead(fn):
    large, small = torch.randn(2, 1501, 1501), torch.randn(2, 333, 333)
    check(fn, *large)
    assert prefetches(fn, *large) > 0
    assert prefetches(fn, *small) == 0


def bags(indices, table):
    return torch.nn.functional.embedding_bag(indices, table, mode="sum")


def test_the_rows_of_later_bags_are_fetched_ahead():
    indices, table = torch.randint(500, (401, 24)), torch.randn(500, 70)
    compiled = tenon.jit(bags, strict=True)
    torch.testing.assert_close(compiled(fenced(indices), fenced(table)), bags(indices, table))
    assert prefetches(bags, indices, table) > 0
    assert prefetches(bags, indices[:3], table) == 0
