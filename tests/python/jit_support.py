"""What the tests of tenon.jit share."""

import collections

from torch import nn
from torch.testing import assert_close

import tenon

Pair = collections.namedtuple("Pair", "first second")


class Counted:
    """A function that counts how often its Python code runs, which is once for each capture."""

    def __init__(self, function):
        self.runs = 0
        self.eager = function

        def counted(*args, **kwargs):
            self.runs += 1
            return function(*args, **kwargs)

        self.compiled = tenon.jit(counted)

    def check(self, *args, **kwargs):
        assert_close(self.compiled(*args, **kwargs), self.eager(*args, **kwargs), equal_nan=True)


def new_kernels():
    counts = tenon.stats()
    return counts["kernels_compiled"] + counts["kernels_loaded"]


def small_network():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, 2))


@tenon.jit
def decorated(x):
    return x * 2 + 1
