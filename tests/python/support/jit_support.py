"""What the tests of tenon.jit share."""

import collections
import types

from torch import nn
from torch.testing import assert_close

import tenon

Pair = collections.namedtuple("Pair", "first second")


def captures(compiled):
    """How often the Python code of a result of jit has run. A counter in that code would not do,
    because every call repeats what the code does to it."""
    return getattr(compiled, "forward", compiled)._capture_count


class Counted:
    def __init__(self, function):
        self.eager = function
        self.compiled = tenon.jit(function)

    @property
    def runs(self):
        return captures(self.compiled)

    def check(self, *args, **kwargs):
        assert_close(self.compiled(*args, **kwargs), self.eager(*args, **kwargs), equal_nan=True)


def module_from(source, names=None):
    module = types.ModuleType("program")
    vars(module).update(names or {})
    exec(compile(source, "program.py", "exec"), vars(module))
    return module


def new_kernels():
    counts = tenon.stats()
    return counts["kernels_compiled"] + counts["kernels_loaded"]


def small_network():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, 2))


@tenon.jit
def decorated(x):
    return x * 2 + 1
