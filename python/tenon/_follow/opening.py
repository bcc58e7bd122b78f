"""Lets a capture serve other objects that hold the same as the ones which it met.

A capture follows real objects, and its guards name them. Some will be different in the next call:
an argument, a tuple that the code replaces, a list that it only appends to. Those are *opened*,
with whatever is found through them alone. Each call finds its own by a *path*, such as
`cache.layers[3]`, and the guards, sources and changes then apply to what it has found.

All other objects stay *closed*, and must be the very same. That goes for one which the code can
also reach through a closed object, or whose address it may have used.
"""

import collections
import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from tenon._core.guards import Path, Slot
from tenon._follow.holders import Change, Holder, Items, Origin, Parts, Scripted
from tenon._follow.kinds import can_open
from tenon._follow.state import Known, State
from tenon._native import is_new, own_dict


class _Link(NamedTuple):
    """One way to an object: `function(parent, *keys)`."""

    parent: Any
    function: Callable[..., Any] | None  # None if no path can go this way
    keys: tuple[Any, ...] = ()
    # Whether the place holds another object from time to time, so that a path may start there.
    is_start: bool = False


class Opening:
    """Use it only after `State.take_changes`, when all is again as the code found it."""

    def __init__(self, state: State, changes: list[Change]) -> None:
        self._state = state
        self._steps = state.steps
        self._assigned = {(id(owner), key) for change in changes for owner, key in change.places}
        # By the id of an object that could be opened, the ways to it.
        self._links: dict[int, list[_Link]] = collections.defaultdict(list)
        # By the id of any object, those that it leads to.
        self._children: dict[int, list[tuple[Any, _Link]]] = collections.defaultdict(list)
        self._can_open: Callable[[Any], bool] = functools.cache(can_open)

    def open(self, arguments: list[tuple[Any, Slot]], copied: Iterable[tuple[Any, Path]]) -> None:
        """Adds the paths and their guards. `arguments` are the objects among the call's leaves, and
        `copied` the lists and dicts around those, if the code has changed any list or dict."""
        for child, link in self._all_links():
            if id(child) in self._state.known and self._can_open(type(child)):
                self._links[id(child)].append(link)
                self._children[id(link.parent)].append((child, link))
        starts = [
            (x, link) for pairs in self._children.values() for x, link in pairs if link.is_start
        ]
        opened = self._choose([value for value, _ in (*arguments, *starts)])
        waiting: collections.deque[tuple[Any, Slot]] = collections.deque()
        for value, leaf in arguments:
            if id(value) in opened:
                waiting.append((value, leaf))
            else:
                self._require_same(leaf, value)
        waiting += [
            (x, self._follow(link))
            for x, link in starts
            if id(x) in opened and id(link.parent) not in opened
        ]
        while waiting:
            waiting += self._enter(*waiting.popleft(), opened)
        distinct = {id(x): (x, self._steps.found[id(x)]) for x in opened.values()}
        for value, path in copied:
            if id(value) in distinct:
                self._require_same(path, distinct[id(value)][1])
            elif id(value) in self._state.known:
                self._require_same(path, value)
            else:
                distinct[id(value)] = value, path
        self._guard_distinct(list(distinct.values()))

    def _all_links(self) -> Iterator[tuple[Any, _Link]]:
        state = self._state
        for holder in state.holders.values():
            is_hidden = isinstance(holder, Scripted) or isinstance(holder.owner, set)
            function = None if is_hidden else holder.getter()
            for key, value in holder.before.items():
                if self._can_open(type(value)):
                    is_start = bool(function) and self._is_start(holder, key, value)
                    yield value, _Link(holder.owner, function, (key,), is_start)
        for number, known in state.known.items():
            if (attributes := own_dict(known.value)) is not None:
                yield attributes, _Link(known.value, own_dict)
            for whole in state.fixed_in.get(number, ()):
                parent: Any = state.known[whole].value if whole in state.known else None
                if issubclass(type(parent), tuple):
                    places = (i for i, x in enumerate(tuple.__iter__(parent)) if x is known.value)
                    yield from (
                        (known.value, _Link(parent, tuple.__getitem__, (i,))) for i in places
                    )
                else:
                    yield known.value, _Link(None, None)

    def _is_start(self, holder: Holder, key: Any, value: Any) -> bool:
        if holder.in_library:
            return False
        items = self._state.holders.get((id(value), Items))
        return (
            self._state.history.varies(holder, key, id(value))
            or (id(holder.owner), key) in self._assigned
            or (items is not None and not items.is_whole)
        )

    def _choose(self, starts: list[Any]) -> dict[int, Any]:
        """By id, all that the starts lead to, less what must stay closed."""
        known = self._state.known
        reached = {id(x): x for x in starts if id(x) in known and self._can_open(type(x))}
        waiting = list(reached)
        for number in waiting:
            new = {id(x): x for x, _ in self._children.get(number, ()) if id(x) not in reached}
            reached |= new
            waiting += new
        while waiting:
            number = waiting.pop()
            if number in reached and self._must_stay_closed(known[number], reached):
                del reached[number]
                waiting += [id(child) for child, _ in self._children.get(number, ())]
        return reached

    def _must_stay_closed(self, known: Known, opened: dict[int, Any]) -> bool:
        state = self._state
        is_hidden = not state.opens_objects and not issubclass(
            type(known.value), tuple | list | dict
        )
        if is_hidden or id(known.value) in state.identified or known.origin is Origin.LIBRARY:
            return True
        return not all(
            link.function and (link.is_start or id(link.parent) in opened)
            for link in self._links.get(id(known.value), ())
        )

    def _follow(self, link: _Link) -> Path:
        assert link.function
        parent = self._steps.found.get(id(link.parent), link.parent)
        return self._steps.add_path(link.function, parent, *link.keys)

    def _require_same(self, slot: Slot, other: Any) -> None:
        self._steps.require(self._steps.add_path(operator.is_, slot, other), True)

    def _enter(self, value: Any, slot: Slot, opened: dict[int, Any]) -> list[tuple[Any, Slot]]:
        """A path has come to the object. Returns the objects that it goes on to."""
        state, steps = self._state, self._steps
        if id(value) in steps.found:  # it was one object here, so it must be one in every call
            self._require_same(slot, steps.found[id(value)])
            return []
        steps.found[id(value)] = slot
        steps.require(steps.add_path(type, slot), type(value))
        state.classes.pop(id(value), None)
        if issubclass(type(value), collections.deque):
            steps.require(steps.add_path(getattr, slot, "maxlen"), value.maxlen)
        if issubclass(type(value), tuple):
            for item in state.holder(Parts, value, state.known[id(value)]).before.values():
                state.fixed_in[id(item)].discard(id(value))
        further: list[tuple[Any, Slot]] = []
        for child, link in self._children.get(id(value), ()):
            if id(child) in opened:
                further.append((child, self._follow(link)))
            elif link.function is own_dict:  # a watch covers the other links
                self._require_same(self._follow(link), child)
        return further

    def _guard_distinct(self, found: list[tuple[Any, Slot]]) -> None:
        """What were different objects here must be so in every call, or a change to one would show
        in the other."""
        found = [(value, slot) for value, slot in found if type(value) is not tuple]
        if not found:
            return
        steps, kinds = self._steps, {type(value) for value, _ in found}
        known = self._state.known.items()
        closed = frozenset(i for i, x in known if type(x.value) in kinds and i not in steps.found)
        # The ids stand for those objects only while they live.
        seen = steps.add(_new_set, tuple(self._state.known[i].value for i in closed))
        for _, slot in found:
            steps.require(steps.add(is_new, slot, seen, closed), True)


def _new_set(kept_alive: object) -> set[int]:
    return set()
