"""Whole models run on Tenon alone, and agree with eager."""

import functools

import pytest
import torch
from torch.utils._pytree import tree_leaves

import models
import tenon
import workloads
from agreement import assert_agrees, in_float64
from oracle import counting, explained


@pytest.fixture(autouse=True)
def inference():
    torch.compiler.reset()
    with torch.no_grad():
        yield


class Example:
    """A model, with two sets of arguments and eager's result for each."""

    @torch.no_grad()
    def __init__(self, name):
        torch.manual_seed(0)
        self.module, args = models.build(name)
        self.first, self.second = ((a, self.module(*a)) for a in (args, models.other_inputs(args)))

    def check(self, compiled):
        first = self._compare(compiled, *self.first)
        second = self._compare(compiled, *self.second)
        assert first["host_ops"] == first["interpreted_launches"] == 0
        assert second["traces"] == second["kernels_compiled"] == 0
        assert second["kernel_launches"] > 0

    def _compare(self, compiled, args, expected):
        with counting() as counts:
            actual = compiled(*args)
        assert_agrees(actual, expected, functools.partial(in_float64, self.module, args))
        for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
            assert ours.squeeze().stride() == theirs.squeeze().stride()
        return counts


@pytest.fixture(scope="module", params=models.BUILDERS)
def example(request):
    return Example(request.param)


def test_results_are_far_above_the_tolerance(example):
    """Otherwise a result of zeros, or the first call's again, would pass for agreement."""
    (_, first), (_, second) = example.first, example.second
    for one, other in zip(tree_leaves(first), tree_leaves(second), strict=True):
        assert one.abs().median() > 0.01
        assert (one - other).abs().median() > 0.001


@pytest.mark.parametrize("freeze", [False, True], ids=["live", "frozen"])
def test_jit(example, freeze):
    example.check(tenon.jit(example.module, strict=True, freeze=freeze))


@pytest.mark.parametrize("freeze", [False, True], ids=["live", "frozen"])
@pytest.mark.parametrize("example", workloads.MODELS, indirect=True)
def test_the_slab_is_little_more_than_the_peak(example, freeze):
    plan = explained(example.module, *example.first[0], freeze=freeze)
    assert 0 < plan.peak <= plan.slab <= 1.15 * plan.peak


# Dynamo refuses to trace PyTorch's recurrent layers, whatever the backend.
@pytest.mark.parametrize(
    "example", [name for name in models.BUILDERS if name not in models.RECURRENT], indirect=True
)
def test_torch_compile(example):
    options = {"strict": True}
    example.check(torch.compile(example.module, fullgraph=True, backend="tenon", options=options))
