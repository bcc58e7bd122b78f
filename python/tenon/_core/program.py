"""What every front end shares: options, and turning Graph text or a file into a Program."""

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tenon._native import Program

_INT_MAX = 2**31 - 1
# The numbers of `tenon_option`.
_STRICT, _FUSE, _DEFAULT_DTYPE, _EXACT_SHAPES, _FREEZE, _MAP_FILE, _DEVICE = 0, 1, 3, 4, 6, 7, 8
_PRECISION, _EVAL, _THREADS = 9, 10, 11
# In the order of `tenon_precision`.
_PRECISIONS = (None, "highest", "high", "medium")


@dataclass(frozen=True)
class Options:
    strict: bool = False
    freeze: bool = False
    fuse: bool = True
    exact_shapes: int | None = None
    precision: str | None = None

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
        if self.precision not in _PRECISIONS:
            error = ValueError if isinstance(self.precision, str) else TypeError
            raise error(
                "Tenon's option precision must be 'highest', 'high', 'medium' or None, "
                f"not {self.precision!r}"
            )


class Host(NamedTuple):
    """What a program asks of the framework around it."""

    # As tenon.h numbers it.
    default_dtype: Callable[[], int]
    # From a node's name, overload and keywords, and whether its tensors are NumPy's, a function
    # that runs the node. None if there is none.
    find_operator: Callable[[str, str | None, list[str], bool], Callable[..., Any] | None]
    # From a custom operator's name, and an operand's position and keyword, whether it is only read.
    only_reads: Callable[[str, int, str | None], bool] | None = None


def _find_operator(
    host: Host, name: str, overload: str | None, keywords: str | None, numpy: bool
) -> Callable[..., Any] | None:
    if name in ("prim::Print", "aten::_print"):
        return print
    return host.find_operator(name, overload, (keywords or "").split(), numpy)


def make_program(
    content: str | bytes | None,
    name: str,
    options: Options,
    host: Host,
    frozen: Mapping[int, Any] | None = None,
    sharer: Program | None = None,
    *,
    freeze_constants: bool = True,
    mmap: bool = False,
    eval: bool = False,
    device: int | None = None,
    threads: int = 0,
) -> Program:
    """`content` is Graph text, a file's bytes, or None to load the file called `name`. `frozen` has
    the tensors for the inputs that become constants. With `freeze_constants`, those and the
    content's own are folded and packed. `device` is numbered as in tenon.h."""
    # Assigning to `.data`, as `Module.to` does, would free memory that only the tensor holds.
    held = {index: (x, x.untyped_storage()) for index, x in (frozen or {}).items()}
    settings = {
        _STRICT: options.strict,
        _FUSE: options.fuse,
        _DEFAULT_DTYPE: host.default_dtype(),
        _FREEZE: freeze_constants,
        _MAP_FILE: mmap,
        _EVAL: eval,
        _THREADS: threads,
        _PRECISION: _PRECISIONS.index(options.precision),
    }
    if options.exact_shapes is not None:
        settings[_EXACT_SHAPES] = min(options.exact_shapes, _INT_MAX)
    if device is not None:
        settings[_DEVICE] = device
    find = functools.partial(_find_operator, host)
    return Program(content, os.fsencode(name), settings, find, host.only_reads, held, sharer)
