"""Checks for functions and modules that have weights, which may be live or frozen."""

import copy

import pytest
import torch

import tenon
from oracle import compare

live_and_frozen = pytest.mark.parametrize("freeze", [False, True], ids=["live", "frozen"])


def as_function(module):
    """Calls the module, or a float64 copy of it when the oracle widens the first argument."""

    def call(x, *args):
        wide = x.dtype == torch.float64
        return (copy.deepcopy(module).double() if wide else module)(x, *args)

    return call


@torch.no_grad()
def check_module(module, *args, **options):
    compiled = tenon.jit(module, **{"strict": True, **options})
    return compare(compiled, as_function(module), args)


@torch.no_grad()
def check_compiled_module(module, *args):
    torch.compiler.reset()
    compiled = torch.compile(module, backend="tenon", fullgraph=True, options={"strict": True})
    return compare(compiled, as_function(module), args)


def check_weighted(fn, x, *weights, freeze=False, calls=1):
    """Only x is an argument of the compiled function, so that the weights can be frozen. Returns
    what the last call added to the stats."""
    compiled = tenon.jit(lambda x: fn(x, *weights), strict=True, freeze=freeze)
    return [compare(lambda x, *_: compiled(x), fn, (x, *weights)) for _ in range(calls)][-1]
