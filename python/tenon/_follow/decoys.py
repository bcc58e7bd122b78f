"""Finds out that the code does not use a native object which an argument holds.

Such an object cannot be opened, so each new one would need a capture. But often it only comes
along, as a tokeniser's records do with the tensors that it made. So a *decoy* takes its place for
one run. If nothing has touched that by the end, any other object of the type will do as well.
Otherwise the code is run again with the real one.
"""

import enum
import functools
from typing import Any

import torch

from tenon._follow.kinds import ATOMS, can_open
from tenon._follow.unrepeatable import is_generator_class


class Decoy:
    """It passes each use on, because other threads may come across it."""

    __slots__ = ("original", "touched")

    def __getattribute__(self, name: str) -> Any:
        return getattr(_touch(self), name)


def _touch(decoy: Decoy) -> Any:
    original = object.__getattribute__(decoy, "original")
    object.__getattribute__(decoy, "touched").add(id(original))
    return original


def decoy_for(original: Any, touched: set[int]) -> Decoy:
    """Using it adds the original's id to `touched`."""
    kind: Any = type(original)
    decoy: Decoy = _decoy_class(kind)()
    object.__setattr__(decoy, "original", original)
    object.__setattr__(decoy, "touched", touched)
    return decoy


def original_of(value: Any) -> Any:
    return _touch(value) if issubclass(type(value), Decoy) else value


def is_opaque(value: Any) -> bool:
    kind = type(value)
    is_followed = kind in ATOMS or can_open(kind) or issubclass(kind, torch.Tensor | enum.Enum)
    return not (is_followed or callable(value) or is_generator_class(kind))


@functools.lru_cache(maxsize=64)
def _decoy_class(kind: Any) -> Any:
    """Python looks for operators in the class."""

    def passing(name: str) -> Any:
        return lambda decoy, *args, **kwargs: getattr(_touch(decoy), name)(*args, **kwargs)

    own = {"__class__", "__new__", "__init__", "__del__", "__getattribute__", "__init_subclass__"}
    names = [
        x for x in dir(kind) if x[:2] == "__" and x not in own and callable(getattr(kind, x, None))
    ]
    return type(kind.__name__, (Decoy,), {"__slots__": (), **{x: passing(x) for x in names}})
