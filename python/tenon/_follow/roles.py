"""Which functions a capture follows. The user's all are, and most of a library's."""

import ctypes
import enum
import functools
import sys
from collections.abc import Iterable
from types import FrameType
from typing import Any

import torch

from tenon._bridge import private
from tenon._core.origins import is_library_file, is_library_module, is_own_file
from tenon._follow import threads


class Role(enum.Enum):
    FOLLOWED = enum.auto()
    # It only passes calls on. What it calls is judged for itself.
    SKIPPED = enum.auto()
    # It prints, imports or compiles. Nothing that it does reaches a result, and it may read clocks.
    QUIET = enum.auto()
    # A progress bar: quiet, except where it calls back into the objects that it was given.
    PROGRESS = enum.auto()
    # It gives work to another thread, or waits for one.
    EXCHANGE = enum.auto()
    # It makes random numbers.
    RANDOM = enum.auto()
    # Module's own `__getattr__`, `__setattr__` or `__delattr__`, which `reach` knows the effect of.
    MODULE_ACCESS = enum.auto()


_QUIET = frozenset(
    {"importlib", "_frozen_importlib", "_frozen_importlib_external", "logging", "warnings"}
    | {"_py_warnings", "traceback", "linecache", "inspect", "typing", "abc", "threading"}
    | {"codecs", "encodings", "pprint", "pdb", "bdb", "cProfile"}
    | {"torch.utils.weak", *private.QUIET_PACKAGES}
)
# A weak container calls the last whenever an object dies.
_QUIET_FUNCTIONS = (("torch", "compile"), ("re", "_compile"), ("weakref", "remove"))
_SKIPPED = frozenset({"re", "torch.overrides", "torch.jit", *private.FORWARDING_PACKAGES})
# The parts of quiet packages, and of Tenon, that call the user's code.
_FOLLOWED = private.DYNAMO_CALLERS | {"tenon._jit", "tenon._module", "tenon._record.function"}
_FOLLOWED |= {"tenon._transformers", "tenon._twins"}
_FOLLOWED |= {"tenon._record.quantise"}  # this one reads the user's module
# Whether each assigns.
MODULE_ACCESSES = {
    getattr(torch.nn.Module, name).__code__: name != "__getattr__"
    for name in ("__getattr__", "__setattr__", "__delattr__")
}


def _is_within(module: str, packages: Iterable[str]) -> bool:
    return any(module == package or module.startswith(package + ".") for package in packages)


def role_of(frame: FrameType) -> Role:
    code, module = frame.f_code, str(frame.f_globals.get("__name__"))
    if module in _FOLLOWED or (module, code.co_name) == ("threading", "is_set"):
        return Role.FOLLOWED
    if _is_within(module, ("tenon",)):
        return Role.SKIPPED
    if not is_library_file(code.co_filename):
        return Role.PROGRESS if _is_within(module, ("tqdm",)) else Role.FOLLOWED
    if code in MODULE_ACCESSES:
        return Role.MODULE_ACCESS
    if threads.is_exchange(module, code.co_name):
        return Role.EXCHANGE
    if module in ("random", "secrets", "uuid"):
        return Role.RANDOM
    if _is_within(module, _QUIET) or (module, code.co_name) in _QUIET_FUNCTIONS:
        return Role.QUIET
    return Role.SKIPPED if _is_within(module, _SKIPPED) else Role.FOLLOWED


def is_users_question(frame: Any) -> bool:
    """Whether the frame reads one of PyTorch's settings for the user's code. PyTorch's own
    functions ask only to choose among its kernels."""
    while frame.f_globals is vars(torch) or "torch.backends" in frame.f_globals.get("__name__", ""):
        frame = frame.f_back
    return not is_library_file(frame.f_code.co_filename)


@functools.lru_cache(maxsize=1024)
def links_torch(module: str | None) -> bool:
    """Whether it is an extension that can be given tensors, other than PyTorch's and Tenon's."""
    path = vars(sys.modules.get(module or "", sys)).get("__file__", "")
    if not path.endswith(".so") or is_library_module(module) or is_own_file(path):
        return False
    return hasattr(ctypes.CDLL(path), "THPVariableClass")
