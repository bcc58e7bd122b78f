"""What every front end shares: options, and turning Graph text into a Program."""

import os
import sys
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tenon import _locks
from tenon._native import Program

_FLOAT32 = 6
_INT_MAX = 2**31 - 1


@dataclass(frozen=True)
class Options:
    strict: bool = False
    freeze: bool = False
    fuse: bool = True
    exact_shapes: int | None = None

    def __post_init__(self) -> None:
        for name in ("strict", "freeze", "fuse"):
            value = getattr(self, name)
            if not isinstance(value, bool):
                raise TypeError(f"Tenon's option {name} must be True or False, not {value!r}")
        count = self.exact_shapes
        if count is not None and type(count) is not int:
            raise TypeError(f"Tenon's option exact_shapes must be an int or None, not {count!r}")
        if count is not None and count < 0:
            raise ValueError(f"Tenon's option exact_shapes must be 0 or more, not {count}")


def default_dtype() -> int:
    if "torch" not in sys.modules or sys.modules["torch"] is None:
        return _FLOAT32
    with _locks.importing:
        from tenon import _torch

    return _torch.DTYPE_NUMBERS[_torch.get_default_dtype()]


# What scripted code asks about PyTorch's modes. None applies to arrays, so PyTorch is not imported.
_MODES_OF_ARRAYS: dict[str, Callable[..., Any]] = {
    "aten::is_grad_enabled": lambda: False,
    "aten::is_autocast_enabled": lambda *device: False,
    "aten::is_autocast_cpu_enabled": lambda: False,
    "aten::set_grad_enabled": lambda mode: None,
    "prim::requires_grad": lambda array: False,
}


def _find_operator(
    name: str, overload: str | None, keywords: str | None, numpy: bool
) -> Callable[..., Any] | None:
    if name in ("prim::Print", "aten::_print"):
        return print
    if numpy and name in _MODES_OF_ARRAYS:
        return _MODES_OF_ARRAYS[name]
    try:
        with _locks.importing:
            from tenon import _host
    except ImportError:  # without PyTorch, the library's error names the operator
        return None
    return _host.find_operator(name, overload, (keywords or "").split(), numpy)


def make_program(
    content: str | bytes | None,
    name: str,
    options: Options,
    frozen: Mapping[int, Any] | None = None,
    sharer: Program | None = None,
    *,
    freeze_constants: bool = True,
    mmap: bool = False,
    exact_ints: bool = False,
) -> Program:
    """`content` is Graph text, a file's bytes, or None to load the file called `name`. `frozen` has
    the tensors for the inputs that become constants. With `freeze_constants`, those and the
    content's own are folded and packed. With `exact_ints`, the text's ints are Python's, which
    must not wrap."""
    # Assigning to `.data`, as `Module.to` does, would free memory that only the tensor holds.
    held = {index: (x, x.untyped_storage()) for index, x in (frozen or {}).items()}
    exact_shapes = -1 if options.exact_shapes is None else min(options.exact_shapes, _INT_MAX)
    settings = options.strict, options.fuse, exact_shapes, default_dtype()
    switches = freeze_constants, mmap, exact_ints
    return Program(content, os.fsencode(name), *settings, *switches, _find_operator, held, sharer)


class ProgramCache:
    """The programs of one callable. Captures that differ only in shapes or in the values of
    inputs write the same text, and sharing its program lets them share plans and kernels.
    Different programs count their shapes together, so that kernels widen across captures."""

    def __init__(self, name: str, options: Options, exact_ints: bool) -> None:
        self.name = name
        self._exact_ints = exact_ints
        self.options = options
        self._programs: weakref.WeakValueDictionary[tuple[object, ...], Program]
        self._programs = weakref.WeakValueDictionary()

    def get(self, text: str, frozen: Mapping[int, Any] | None = None) -> Program:
        key = text, default_dtype(), *((index, id(x)) for index, x in (frozen or {}).items())
        program = self._programs.get(key)
        if program is None:
            sharer = next(iter(self._programs.values()), None)
            program = make_program(
                text, self.name, self.options, frozen, sharer, exact_ints=self._exact_ints
            )
            self._programs[key] = program
        return program

    def forget_plans(self) -> None:
        for program in list(self._programs.values()):
            program.forget_plans()

    def clear(self) -> None:
        """Later programs will share nothing with earlier ones."""
        self._programs.clear()
