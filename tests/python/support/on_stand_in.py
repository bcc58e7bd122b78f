"""A pytest plugin (`-p on_stand_in`) under which `oracle.check` also tries the stand-in GPU.

It takes the devices in turn, and widens the kernels of every fourth check.
"""

import itertools
import os

import oracle
from stand_in import emulated

_turns = itertools.count()
_on_cpu = oracle.check


def _check(fn, *args, kernels=None, exact=False, **options):
    is_about_cpu = "TENON_CPU" in os.environ or os.environ.get("TENON_TARGET") == "interpreter"
    if options.get("strict", True) and not is_about_cpu:
        turn, fuse = next(_turns), options.get("fuse", True)
        compiled = emulated(fn, device=turn % 2, fuse=fuse, widened=turn % 4 == 3)
        oracle.compare(compiled, fn, args, exact=exact)
    return _on_cpu(fn, *args, kernels=kernels, exact=exact, **options)


oracle.check = _check
