"""Programs for `load` and `parse`, which use PyTorch only if it is there and a graph needs it."""

import sys
from collections.abc import Callable
from typing import Any

from tenon._core import locks
from tenon._core.program import Host, Options, make_program
from tenon._native import Program

_FLOAT32 = 6

# What scripted code asks about PyTorch's modes. None applies to arrays, so PyTorch is not imported.
_MODES_OF_ARRAYS: dict[str, Callable[..., Any]] = {
    "aten::is_grad_enabled": lambda: False,
    "aten::is_autocast_enabled": lambda *device: False,
    "aten::is_autocast_cpu_enabled": lambda: False,
    "aten::set_grad_enabled": lambda mode: None,
    "prim::requires_grad": lambda array: False,
}


def default_dtype() -> int:
    if sys.modules.get("torch") is None:
        return _FLOAT32
    with locks.importing:
        from tenon._bridge import tensors
    return tensors.default_dtype()


def _find_operator(
    name: str, overload: str | None, keywords: list[str], numpy: bool
) -> Callable[..., Any] | None:
    if numpy and name in _MODES_OF_ARRAYS:
        return _MODES_OF_ARRAYS[name]
    try:
        with locks.importing:
            from tenon._bridge import host
    except ImportError:  # without PyTorch, the library's error names the operator
        return None
    return host.find_operator(name, overload, keywords, numpy)


def read_program(content: str | bytes | None, name: str, options: Options, mmap: bool) -> Program:
    host = Host(default_dtype, _find_operator)
    return make_program(content, name, options, host, freeze_constants=options.freeze, mmap=mmap)
