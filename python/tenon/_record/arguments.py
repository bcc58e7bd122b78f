"""The lists and dicts among a call's arguments. The code is given copies, which hold stand-ins, and
each call repeats on its own what the code did to those."""

import collections
import functools
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

from tenon._core.errors import cannot_capture
from tenon._core.guards import Path
from tenon._core.trees import items_of
from tenon._follow.holders import Change, Holder, Items, Table
from tenon._follow.state import State
from tenon._native import own_dict


class _Copy(NamedTuple):
    copy: Any
    original: Any
    # The way to it from the call's arguments and keywords: each container's base, and a key.
    way: tuple[tuple[Any, Any], ...]


class Containers:
    def __init__(self, copies: tuple[Any, Any], originals: tuple[Any, Any]) -> None:
        """Each is a call's arguments and keywords."""
        self._copies = {id(x.copy): x for x in _pair(copies, originals, ()) if len(x.way) > 1}
        self._holders = [_holder_of(x.copy) for x in self._copies.values()]

    def originals(self) -> dict[int, Any]:
        """By the id of each copy."""
        return {number: x.original for number, x in self._copies.items()}

    def take_changes(self) -> list[Change]:
        return [change for holder in self._holders for change in holder.take_changes()[0]]

    def find(
        self, needed: Container[int], changes: list[Change], state: State
    ) -> list[tuple[Any, Path]]:
        """Adds paths to the copies whose ids are needed. If the code has changed any list or dict,
        it matters which of them are one object. This then returns the originals, with paths."""
        steps = state.steps
        changed = {id(x.owner) for x in changes if isinstance(x.owner, list | dict)}
        counts = collections.Counter(id(x.original) for x in self._copies.values())
        for number, (_, original, _) in self._copies.items():
            is_shared = counts[id(original)] > 1 or id(original) in state.known
            if is_shared and changed & {number, id(original)}:
                raise cannot_capture(
                    "changes a list or dict argument that it also has in another way"
                )

        @functools.cache
        def path(way: tuple[tuple[Any, Any], ...]) -> Path:
            if not way:
                return steps.add_path(None)
            function, key = way[-1]
            return steps.add_path(function, path(way[:-1]), key)

        for number, (_, original, way) in self._copies.items():
            if number in needed:
                steps.found[number] = path(way)
            if isinstance(original, collections.defaultdict):  # which no signature has
                steps.require(
                    steps.add_path(getattr, path(way), "default_factory"), original.default_factory
                )
        return [(x.original, path(x.way)) for x in self._copies.values()] if changed else []


def _pair(copy: Any, original: Any, way: tuple[tuple[Any, Any], ...]) -> Iterator[_Copy]:
    if (items := items_of(original)) is None:
        return
    base: Any = next(x for x in (dict, list, tuple) if issubclass(type(original), x))
    if base is not tuple:
        yield _Copy(copy, original, way)
        if way and (attributes := own_dict(original)) is not None:
            yield _Copy(own_dict(copy), attributes, (*way, (_attributes_of, None)))
    for key, item in items:
        yield from _pair(base.__getitem__(copy, key), item, (*way, (base.__getitem__, key)))


def _attributes_of(container: Any, key: None) -> Any:
    return own_dict(container)


def _holder_of(container: Any) -> Holder:
    holder = Table(container) if isinstance(container, dict) else Items(container)
    holder.touch_all()
    holder.is_open = True
    return holder
