"""Snapshots of what lists, sets, arrays and slots hold, which the extension cannot watch."""

import collections
import operator
import types
from typing import Any

import numpy as np

_COLLECTIONS = (tuple, list, set, frozenset, collections.deque)
_BUFFERS = (np.ndarray, bytearray, memoryview)


def items_of(holder: Any) -> list[Any]:
    """The objects that it holds, other than in its `__dict__`."""
    if isinstance(holder, dict):
        return [*holder, *dict.values(holder)]
    if isinstance(holder, _COLLECTIONS):
        return list(holder)
    return [getattr(holder, name, None) for name in _slots(type(holder))]


def _slots(kind: type) -> list[str]:
    return [
        name
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    ]


def can_change(holder: object) -> bool:
    if isinstance(holder, tuple | frozenset):
        return False
    return isinstance(holder, (dict, *_COLLECTIONS, *_BUFFERS)) or bool(_slots(type(holder)))


def _data_of(holder: Any) -> object:
    if not isinstance(holder, _BUFFERS):
        return None
    array = np.asarray(holder)
    return array.dtype, array.shape, array.tobytes()


class Snapshot:
    def __init__(self, holder: object) -> None:
        self._holder = holder
        self._items = items_of(holder)
        self._data = _data_of(holder)

    def holds(self) -> bool:
        items = items_of(self._holder)
        return (
            len(items) == len(self._items)
            and all(map(operator.is_, items, self._items))
            and _data_of(self._holder) == self._data
        )
