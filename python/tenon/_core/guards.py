"""What a Binding is told: where its inputs come from, and when it may be used again.

A call's *leaves* are the tensors, floats and objects inside its arguments. Other inputs are read
from *places* in Python's state, or computed by *steps*. A *watch* lists what one object must still
hold.
"""

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

from tenon._native import try_dict_versions

# An item of a dict or a list, or else an attribute.
Place = tuple[Any, Any]
# Where an input comes from: a leaf of the call or the result of a step, by index, or a place.
Source = int | Place

# What a place holds when it holds nothing.
ABSENT = object()


class _Constant(dict[str, object]):
    """The owner of a place that always holds the same object."""


def constant_source(value: object) -> Place:
    return _Constant(value=value), "value"


def constant_of(source: Source) -> object:
    """What a constant source holds, or None for another source."""
    owner = source[0] if isinstance(source, tuple) else None
    return owner["value"] if isinstance(owner, _Constant) else None


def fetch(source: Source) -> Any:
    """What a place holds now. None for a leaf or a step, which is another with each call."""
    if isinstance(source, int):
        return None
    owner, key = source
    if isinstance(owner, dict):
        return dict.get(owner, key)
    if isinstance(key, int):
        return owner[key] if key < len(owner) else None
    return getattr(owner, key, None)


def arrange_arguments(
    callee: str,
    names: Sequence[str],
    positional_count: int,
    keywords: Sequence[str],
    defaults: Mapping[str, object],
) -> list[Source]:
    """For each parameter, its place among the call's positional and then keyword arguments."""
    if positional_count > len(names):
        raise TypeError(
            f"{callee} takes {len(names)} arguments ({', '.join(names)}), "
            f"but was given {positional_count}"
        )
    sources: dict[str, Source] = {name: constant_source(v) for name, v in defaults.items()}
    sources.update(zip(names, range(positional_count), strict=False))
    for index, keyword in enumerate(keywords, start=positional_count):
        if keyword not in names:
            raise TypeError(f"{callee} has no argument '{keyword}'; it takes {', '.join(names)}")
        if keyword in names[:positional_count]:
            raise TypeError(f"{callee} was given the argument '{keyword}' twice")
        sources[keyword] = index
    if missing := [name for name in names if name not in sources]:
        raise TypeError(
            f"{callee} takes {len(names)} arguments, but was not given {', '.join(missing)}"
        )
    return [sources[name] for name in names]


class Kind(enum.IntEnum):
    """What a watch compares its entries with. The numbers are those of watch.c."""

    KEYS = 0  # the items of a dict that have the entries' keys
    ITEMS = 1  # all that iterating over the owner gives, in order
    ATTRIBUTES = 2  # the attributes that the entries' keys name
    CLASS = 3  # the owner's class with the entry's key, and its `__dict__` with the entry
    BYTES = 4  # the owner's buffer
    FIELD = 5  # one attribute of a cell or a function, which is quicker to check


class Rule(enum.IntEnum):
    SAME = 0  # the expected object, or an equal number, string or tuple
    TYPE = 1  # any object of exactly the expected type
    ANYTHING = 2
    ABSENT = 3


# A key, a rule, and what is expected.
Entry = tuple[Any, Rule, Any]
Watch = tuple[Kind, object, tuple[Entry, ...]]


class Slot(int):
    """The index of a leaf, or of a step's result."""


class Path(Slot):
    """That of a step which is taken before all others, and before the watches are checked."""


class Steps:
    """Calls of built-in functions that a binding makes before it runs (steps.c)."""

    def __init__(self, leaf_count: int) -> None:
        # By the id of an object, where each call has its own in place of that one.
        self.found: dict[int, Slot] = {}
        self._leaf_count = leaf_count
        self._paths: list[tuple[Any, ...]] = []
        self._steps: list[tuple[Any, ...]] = []

    @property
    def path_count(self) -> int:
        return len(self._paths)

    def add(self, function: Callable[..., Any], *arguments: object) -> Slot:
        """An argument is a Slot, or a constant."""
        self._steps.append((function, arguments))
        return Slot(self._leaf_count + len(self._steps) - 1)

    def add_path(self, function: Callable[..., Any] | None, *arguments: object) -> Path:
        """None for a function gives the call's arguments and keywords."""
        self._paths.append((function, arguments))
        return Path(self._leaf_count + len(self._paths) - 1)

    def fetch(self, place: Place) -> Slot:
        owner, key = place
        if isinstance(owner, dict):
            return self.add(dict.__getitem__, owner, key)
        return self.add(type(owner).__getitem__ if isinstance(key, int) else getattr, owner, key)

    def require(self, slot: Slot, expected: object) -> None:
        """A call in which the slot has another value does not fit the binding."""
        if slot < self._leaf_count:  # only a step can be checked, and such a leaf is a float
            slot = self.add(float.__float__, slot)
        steps, index = self._paths if type(slot) is Path else self._steps, slot - self._leaf_count
        steps[index] = (*steps[index][:2], expected)

    # ---- Once all paths have been added ----

    def index(self, slot: int) -> int:
        """Among a call's operands."""
        is_later = type(slot) is not Path and slot >= self._leaf_count
        return int(slot) + is_later * len(self._paths)

    def final_source(self, source: Source) -> Source:
        if isinstance(source, int):
            return self.index(source)
        return self.index(self.fetch(source)) if id(source[0]) in self.found else source

    def final_watch(self, watch: Watch) -> Watch:
        kind, owner, entries = watch
        return (
            kind,
            self.index(self.found[id(owner)]) if id(owner) in self.found else owner,
            entries,
        )

    def finish(self) -> tuple[tuple[Any, ...], ...]:
        def final(argument: object) -> object:
            found = self.found.get(id(argument), argument)
            return self.index(cast(Slot, found)) if type(found) in (Slot, Path) else (found,)

        return tuple(
            (function, tuple(map(final, arguments)), *expected)
            for function, arguments, *expected in (*self._paths, *self._steps)
        )


def all_of(checks: Iterable[Callable[[], bool] | None]) -> Callable[[], bool] | None:
    given = [check for check in checks if check]
    return (lambda: all(check() for check in given)) if given else None


def _try_dict_versions() -> None:
    """Watches skip a dict that Python says has not changed (versions.c). Python 3.13.0 misses an
    assigned attribute, so this tries one. If it goes unnoticed, watches skip nothing."""

    class Sample:
        value = 0

    def assign() -> None:
        sample.value += 1

    sample = Sample()
    attributes = vars(sample)
    for _ in range(20):  # Python gives code that has run often a shorter way
        assign()
    try_dict_versions(attributes, assign)


_try_dict_versions()
