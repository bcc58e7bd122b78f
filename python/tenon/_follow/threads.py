"""A recording sees only the operators of its own thread. This finds tensors that leave it."""

import gc
import types
from collections.abc import Iterable
from typing import Any

import torch

from tenon._follow.state import is_tensor
from tenon._follow.unrepeatable import Unrepeatable

_PACKAGES = ("queue", "concurrent", "multiprocessing", "asyncio")
_OF_THREADING = frozenset({"start", "join", "set", "wait", "wait_for", "notify", "notify_all"})
_NATIVE = frozenset({"start_new_thread", "start_joinable_thread", "put", "put_nowait", "get"})
# Enough for a thread's target to be a partial of a closure over a dict of lists.
_DEPTH = 8
_NOT_HANDED = (
    type,
    types.ModuleType,
    types.FrameType,
    torch.nn.Module,
    torch.SymInt,
    torch.SymFloat,
    Unrepeatable,
)


def is_exchange(module: str, function: str) -> bool:
    """Whether a function of Python's gives work to another thread, or waits for one."""
    return module.partition(".")[0] in _PACKAGES or (
        module == "threading" and function in _OF_THREADING
    )


def is_native_exchange(function: Any) -> bool:
    owner = function.__self__
    module = owner.__name__ if type(owner) is types.ModuleType else type(owner).__module__
    return function.__name__ in _NATIVE and module in ("_thread", "_queue")


def holds_tensor(values: Iterable[Any]) -> bool:
    level, seen = list(values), set[int]()
    for _ in range(_DEPTH):
        level = [x for x in level if id(x) not in seen and not issubclass(type(x), _NOT_HANDED)]
        if any(map(is_tensor, level)):
            return True
        seen.update(map(id, level))
        level = [part for value in level for part in _parts(value)]
    return False


def _parts(value: Any) -> list[Any]:
    if type(value) is types.FunctionType:  # its globals would lead to everything
        return [value.__closure__, value.__defaults__, value.__kwdefaults__]
    return gc.get_referents(value)
