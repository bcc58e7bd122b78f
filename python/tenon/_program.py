"""Programs for `load` and `parse`, which use PyTorch only if it is there and a graph needs it."""

import sys
from collections.abc import Callable
from typing import Any

from tenon._core import locks
from tenon._core.program import Host, Options, make_program
from tenon._native import Program

FLOAT32 = 6  # as tenon.h numbers it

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
        return FLOAT32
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


def _only_reads(name: str, position: int, keyword: str | None) -> bool:
    """Whether every overload of the operator is known to neither write this operand nor return a
    view of it. Nobody can have registered the operator before PyTorch is imported."""
    if sys.modules.get("torch") is None:
        return False
    with locks.importing:
        from tenon._bridge import private
    schemas = private.schemas_named(name)
    arguments = [
        argument
        for schema in schemas
        for index, argument in enumerate(schema.arguments)
        if (argument.name == keyword if keyword else index == position and not argument.kwarg_only)
    ]
    is_plain = bool(arguments) and not any(argument.alias_info for argument in arguments)
    return is_plain and all(map(private.declares_writes, schemas))


def device_name(device: object) -> str | None:
    """Gives "cpu" or "cuda:N" for any of its names. The CPU needs no PyTorch."""
    if device is None or (isinstance(device, str) and device == "cpu"):
        return device
    try:
        with locks.importing:
            from tenon._bridge import cuda
    except ImportError as error:
        raise ValueError(f"Tenon's device is 'cpu' without PyTorch, not {device!r}") from error
    return cuda.name_with_index(device)


def _device_number(name: str) -> int:
    if name == "cpu":
        return 0
    with locks.importing:
        from tenon._bridge import tensors
    return tensors.device_number(name)


def read_program(
    content: str | bytes | None,
    name: str,
    options: Options,
    mmap: bool,
    device: str | None,
    eval: bool,
) -> Program:
    host = Host(default_dtype, _find_operator, _only_reads)
    number = None if device is None else _device_number(device)
    return make_program(
        content,
        name,
        options,
        host,
        freeze_constants=options.freeze,
        mmap=mmap,
        eval=eval,
        device=number,
    )
