"""Holders: the dicts, lists, cells and arrays that existed before a capture, and what they held.

A holder remembers each value when a lookup first touches it. Afterwards it can say what the code
changed, put the old values back, and describe a watch under which later calls find them again.
"""

import enum
import functools
import threading
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from tenon._core.guards import ABSENT, Entry, Kind, Place, Rule, Watch
from tenon._native import same_value

# Says how a later call's value at a key must resemble this one.
Rules = Callable[["Holder", Any, Any], Entry]


class Origin(enum.Enum):
    """How an object was first reached."""

    PROGRAM = enum.auto()
    # From an argument, with no module in between. A tensor there is no weight.
    ARGUMENT = enum.auto()
    # From PyTorch's or Python's own globals and classes, with nothing of the user's in between.
    LIBRARY = enum.auto()


class Change(NamedTuple):
    """Something that the code did, and that a later call repeats with `write(owner, value)`."""

    owner: object
    write: Callable[[Any, Any], None]
    value: Any
    places: tuple[Place, ...] = ()


class Holder:
    """This base class serves the attributes of an object that has no dict, such as a cell."""

    def __init__(self, owner: Any, name: str = "", origin: Origin = Origin.PROGRAM) -> None:
        self.owner = owner
        self.name = name
        self.origin = origin
        # Each key that has been touched, with its value or ABSENT.
        self.before: dict[Any, Any] = {}
        self.stand_ins: dict[Any, Any] = {}
        # The keys that the code may have read, and those that it may have assigned.
        self.loaded: set[Any] = set()
        self.assigned: set[Any] = set()
        # The keys where each call may find another object of the same type, since the code was
        # given a stand-in for it.
        self.loose: set[Any] = set()
        # Whether the code may have read all the keys, and whether it may have changed any of them.
        self.is_whole = False
        self.is_open = False
        # Whether it belongs to PyTorch or to Python itself. Those keep caches, and the flags that a
        # capture itself sets, so what counts is how they are when the capture has ended.
        self.in_library = origin is Origin.LIBRARY

    def get(self, key: Any) -> Any:
        try:
            return getattr(self.owner, key)
        except Exception:  # an empty cell raises ValueError
            return ABSENT

    def put(self, key: Any, value: Any) -> None:
        self.setter()(key, self.owner, value)

    def getter(self) -> Callable[[Any, Any], Any]:
        """A built-in function of an owner like this one, and a key."""
        return getattr

    def setter(self) -> Callable[[Any, Any, Any], None]:
        """A function of a key, an owner like this one, and a value."""
        return _set_attribute

    def touch(self, key: Any) -> bool:
        """Remembers what is at the key, unless it has already. Returns whether it had not."""
        if key in self.before:
            return False
        self.before[key] = ABSENT if self.is_whole else self.get(key)
        return True

    def stand_in(self, key: Any, value: Any) -> None:
        self.stand_ins[key] = value
        self.put(key, value)

    def shown(self, key: Any) -> Any:
        """What the code finds there, until it changes it."""
        return self.stand_ins.get(key, self.before.get(key, ABSENT))

    def changed_keys(self) -> list[Any]:
        return [key for key in self.before if not same_value(self.get(key), self.shown(key))]

    def is_ours(self, key: Any) -> bool:
        """Whether the followed code may have changed it, and not another thread or native code."""
        return self.is_open or key in self.assigned

    def take_changes(self) -> tuple[list[Change], bool]:
        """Puts back what the code changed, and returns that. Also says whether all was its work."""
        changed = self.changed_keys()
        ours = [key for key in changed if self.is_ours(key)]
        changes = [self._change(key) for key in ours]
        for key in ours:
            self.put(key, self.before.setdefault(key, ABSENT))
        self.remove_stand_ins()
        # A key that is assigned and never read may hold anything.
        for key in ours:
            if key not in self.loaded and not self.is_whole:
                del self.before[key]
        return changes, len(ours) == len(changed)

    def refresh(self) -> None:
        """Takes what is there now for what was there before."""
        self.remove_stand_ins()
        self.before = {key: self.get(key) for key in self.before}

    def _change(self, key: Any) -> Change:
        write = functools.partial(self.setter(), _plain(key))
        return Change(self.owner, write, self.get(key), (self.place(_plain(key)),))

    def remove_stand_ins(self) -> None:
        for key, stand_in in self.stand_ins.items():
            if self.get(key) is stand_in:
                self.put(key, self.before[key])

    def place(self, key: Any) -> Place:
        return self.owner, key

    def entries(self, rules: Rules) -> tuple[Entry, ...]:
        return tuple(
            (key, Rule.ABSENT, None) if value is ABSENT else rules(self, key, value)
            for key, value in self.before.items()
        )

    def watches(self, rules: Rules) -> list[Watch]:
        if type(self.owner) in (types.CellType, types.FunctionType):
            return [(Kind.FIELD, self.owner, (entry,)) for entry in self.entries(rules)]
        return [(Kind.ATTRIBUTES, self.owner, self.entries(rules))] if self.before else []


def _set_attribute(name: str, owner: Any, value: Any) -> None:
    """The class's own `__setattr__` has been followed, and must not run again."""
    base: Any = threading.local if isinstance(owner, threading.local) else object
    if value is not ABSENT:
        base.__setattr__(owner, name, value)
    elif Holder(owner).get(name) is not ABSENT:
        base.__delattr__(owner, name)


def _plain(key: Any) -> Any:
    """The key with numbers in place of their stand-ins. Using one as a key hashed it, so a guard
    already keeps its value the same."""
    if type(key) is tuple:
        return tuple(map(_plain, key))
    return key.example if issubclass(type(key), torch.SymInt | torch.SymFloat) else key


class Table(Holder):
    """A dict: an object's attributes, a module's globals, or one of the program's own."""

    def __init__(self, owner: Any, *details: Any) -> None:
        super().__init__(owner, *details)
        self._base: Any = OrderedDict if isinstance(owner, OrderedDict) else dict
        self._order: list[Any] = []

    def get(self, key: Any) -> Any:
        return dict.get(self.owner, key, ABSENT)

    def getter(self) -> Callable[[Any, Any], Any]:
        return dict.__getitem__

    def setter(self) -> Callable[[Any, Any, Any], None]:
        return functools.partial(_set_item, self._base)

    def keys(self) -> list[Any]:
        return list(self._base.keys(self.owner))

    def touch_all(self) -> list[Any]:
        """Returns the keys that are touched for the first time."""
        if self.is_whole:
            return []
        keys = self.keys()
        new = [key for key in keys if self.touch(key)]
        gone = [key for key in self.before if key not in self.owner]
        self._order = [key for key in (*keys, *gone) if self.before[key] is not ABSENT]
        self.is_whole = True
        return new

    def changed_keys(self) -> list[Any]:
        added = [key for key in self.keys() if key not in self.before] if self.is_whole else []
        changed = super().changed_keys() + added
        if len(changed) > 1:  # new keys must be added in the order in which the code added them
            places = {key: place for place, key in enumerate(self.keys())}
            changed.sort(key=lambda key: places.get(key, -1))
        return changed

    def take_changes(self) -> tuple[list[Change], bool]:
        order = self.keys() if self.is_whole and self.is_open else None
        changes, is_all_ours = super().take_changes()
        if order is not None:
            old, new = set(self._order), set(order)
            if order != [x for x in self._order if x in new] + [x for x in order if x not in old]:
                changes.append(Change(self.owner, _reorder, order))
            _reorder(self.owner, self._order)
        return changes, is_all_ours

    def refresh(self) -> None:
        self._order = self.keys() if self.is_whole else []
        self.before = dict.fromkeys(self._order, ABSENT) | self.before
        super().refresh()

    def watches(self, rules: Rules) -> list[Watch]:
        watches: list[Watch] = []
        if self.is_whole:
            self.before = {key: self.before[key] for key in self._order}
            keys = self._order if type(self.owner) is dict else list(self.owner)
            watches.append((Kind.ITEMS, self.owner, tuple((None, Rule.SAME, key) for key in keys)))
        if self.before:
            watches.append((Kind.KEYS, self.owner, self.entries(rules)))
        return watches


def _set_item(base: Any, key: Any, owner: Any, value: Any) -> None:
    if value is ABSENT:
        base.pop(owner, key, None)
    else:
        base.__setitem__(owner, key, value)


def _reorder(owner: Any, keys: list[Any]) -> None:
    base: Any = OrderedDict if isinstance(owner, OrderedDict) else dict
    if list(base.keys(owner)) != keys:
        for key in keys:
            _set_item(base, key, owner, base.pop(owner, key, ABSENT))


class ClassTable(Table):
    """A class's own attributes. Python caches those, and must be told of each change."""

    def __init__(self, owner: Any, name: str, origin: Origin, kind: type) -> None:
        super().__init__(owner, name, origin)
        self._kind = kind

    def setter(self) -> Callable[[Any, Any, Any], None]:
        return functools.partial(_set_in_class, self._kind)


def _set_in_class(kind: type, name: str, attributes: Any, value: Any) -> None:
    if value is not ABSENT:
        type.__setattr__(kind, name, value)
    elif name in attributes:
        type.__delattr__(kind, name)


class Parts(Holder):
    """A tuple, where the next call may have another."""

    def __init__(self, owner: Any, *details: Any) -> None:
        super().__init__(owner, *details)
        self.before = dict(enumerate(tuple.__iter__(owner)))

    def watches(self, rules: Rules) -> list[Watch]:
        return [(Kind.ITEMS, self.owner, self.entries(rules))]


class Items(Holder):
    """A list, a deque or a set. Its keys are positions."""

    def __init__(self, owner: Any, *details: Any) -> None:
        super().__init__(owner, *details)
        self._base: Any = next(base for base in (list, deque, set) if isinstance(owner, base))
        # If the code only appends, the older items need no guard. This counts its appends. It is
        # None after a method such as `extend`, when every item past the old length is the code's.
        self._added: int | None = 0
        # Another thread may be appending too, so in a list the positions count.
        self._positions: list[int] = []
        self._length = self._base.__len__(owner)
        # Adding to a full deque drops its first item.
        self._first = self.current() if self._base is deque else []

    def note_method(self, name: str) -> None:
        self.is_open = True
        if name == "append" and self._added is not None and not self.is_whole:
            self._added += 1
            self._positions.append(len(self.owner))
        elif not self.is_whole:
            self._added = None

    def _added_positions(self) -> list[int]:
        length = len(self.owner)
        if self._added is None:
            return list(range(self._length, length))
        if self._base is deque:
            return list(range(max(length - self._added, 0), length))
        return self._positions

    def current(self) -> list[Any]:
        return list(self._base.__iter__(self.owner))

    def get(self, key: Any) -> Any:
        if self._base is set:  # which has no positions to assign to
            return self.shown(key)
        return self._base.__getitem__(self.owner, key) if key < len(self.owner) else ABSENT

    def put(self, key: Any, value: Any) -> None:
        self._base.__setitem__(self.owner, key, value)

    def getter(self) -> Callable[[Any, Any], Any]:
        return self._base.__getitem__  # type: ignore[no-any-return]

    def touch_all(self) -> list[Any]:
        if self.is_whole:
            return []
        added = set(self._added_positions())
        kept = self._first or [item for i, item in enumerate(self.current()) if i not in added]
        self.before, self.is_whole = dict(enumerate(kept)), True
        return list(self.before)

    def changed_keys(self) -> list[Any]:
        if not self.is_whole:
            return self._added_positions()
        items = self.current()
        same = [i for i, item in enumerate(items) if same_value(item, self.shown(i))]
        return sorted({*range(len(items)), *self.before} - {*same})

    def take_changes(self) -> tuple[list[Change], bool]:
        if not self.is_whole:
            return self._take_appended()
        is_changed = bool(self.changed_keys())
        if not is_changed or not self.is_open:
            self.remove_stand_ins()
            return [], not is_changed
        items = self.current()
        self.refill(self.before.values())
        write = functools.partial(_refill, self._base)
        return [Change(self.owner, write, items, tuple(map(self.place, self.before)))], True

    def _take_appended(self) -> tuple[list[Change], bool]:
        owner, base = self.owner, self._base
        positions = [i for i in self._added_positions() if i < len(owner)]
        items = [self.get(i) for i in positions]
        if base is deque:
            is_all_ours = self._added is not None or owner.maxlen != len(owner)
            if is_all_ours:
                self.refill(self._first)
        else:
            is_all_ours = len(owner) == self._length + len(items)
            for index in reversed(positions):
                list.pop(owner, index)
        if not items or (base is deque and not is_all_ours):
            return [], is_all_ours
        return [Change(owner, base.extend, items)], is_all_ours

    def refresh(self) -> None:
        self.remove_stand_ins()
        self.before = dict(enumerate(self.current())) if self.is_whole else {}

    def refill(self, items: Iterable[Any]) -> None:
        _refill(self._base, self.owner, items)

    def remove_stand_ins(self) -> None:
        if not self.stand_ins:
            return
        originals = {id(stand_in): self.before[i] for i, stand_in in self.stand_ins.items()}
        for index, item in enumerate(self.current()):
            if id(item) in originals:
                self.put(index, originals[id(item)])

    def watches(self, rules: Rules) -> list[Watch]:
        if self._base is set:  # refilling it may have changed its order
            self.before = dict(enumerate(self.current()))
        return [(Kind.ITEMS, self.owner, self.entries(rules))] if self.is_whole else []


def _refill(base: Any, owner: Any, items: Iterable[Any]) -> None:
    if base is list:
        list.__setitem__(owner, slice(None), items)
    else:
        base.clear(owner)
        (set.update if base is set else deque.extend)(owner, items)


class Scripted(Holder):
    """The attributes of a scripted module, which are kept in C++. Each reading of a list makes a
    new one, so only Python can compare them."""

    def get(self, key: Any) -> Any:
        return _as_tuples(self.owner.getattr(key))

    def setter(self) -> Callable[[Any, Any, Any], None]:
        return lambda name, module, value: module.setattr(name, value)

    def is_ours(self, key: Any) -> bool:
        return not isinstance(self.get(key), tuple)

    def watches(self, rules: Rules) -> list[Watch]:
        return []

    def check(self, rules: Rules) -> Callable[[], bool]:
        get, entries = Scripted(self.owner).get, self.entries(rules)
        return lambda: all(
            same_value(get(key), expected) if rule is Rule.SAME else type(get(key)) is expected
            for key, rule, expected in entries
        )


def _as_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        value = list(value.items())
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value


class Bytes(Holder):
    """A NumPy array or another buffer. What the code writes there may come from a tensor, so it is
    neither put back nor repeated."""

    def __init__(self, owner: Any, *details: Any) -> None:
        super().__init__(owner, *details)
        self._content = _content_of(owner)
        for key in ("shape", "dtype"):
            self.touch(key)

    def take_changes(self) -> tuple[list[Change], bool]:
        return [], self._content is not None and _content_of(self.owner) == self._content

    def watches(self, rules: Rules) -> list[Watch]:
        content: list[Watch] = [
            (Kind.BYTES, self.owner, ((None, Rule.SAME, self._content or b""),))
        ]
        self.before = {key: value for key, value in self.before.items() if value is not ABSENT}
        return content + super().watches(rules)


def _content_of(buffer: Any) -> bytes | None:
    try:
        return memoryview(buffer).tobytes()
    except ValueError:  # NumPy gives no buffer for dates
        return None
