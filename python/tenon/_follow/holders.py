"""Holders: the dicts, lists, cells and arrays that existed before a capture, and what they held.

A holder remembers each value when a lookup first touches it. Afterwards it can say what the code
changed, put the old values back, and describe a watch under which later calls find them again.
"""

import threading
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tenon._guards import ABSENT, Entry, Kind, Place, Rule, Watch
from tenon._native import same_value

# Says how a later call's value at a key must resemble this one.
Rules = Callable[["Holder", Any, Any], Entry]


class Change(NamedTuple):
    """Something that the code did, and that a later call repeats with `write(value)`."""

    write: Callable[[Any], None]
    value: Any
    places: tuple[Place, ...] = ()


class Holder:
    """The attributes of an object that keeps them in no dict, such as a cell."""

    def __init__(self, owner: Any, name: str) -> None:
        self.owner = owner
        self.name = name
        # Each key that has been touched, with its value or ABSENT.
        self.before: dict[Any, Any] = {}
        self.stand_ins: dict[Any, Any] = {}
        # The keys that the code may have read, and those that it may have assigned.
        self.loaded: set[Any] = set()
        self.stored: set[Any] = set()
        # Whether it may have read them all, and whether it may have changed any.
        self.is_whole = False
        self.is_open = False
        # Whether it belongs to PyTorch or to Python itself. Those keep caches, and the flags that a
        # capture itself sets, so what counts is how they are when the capture has ended.
        self.is_librarys = False

    def get(self, key: Any) -> Any:
        try:
            return getattr(self.owner, key)
        except Exception:  # an empty cell raises ValueError
            return ABSENT

    def put(self, key: Any, value: Any) -> None:
        if value is not ABSENT:
            self._assigner.__setattr__(self.owner, key, value)
        elif self.get(key) is not ABSENT:
            self._assigner.__delattr__(self.owner, key)

    @property
    def _assigner(self) -> Any:
        """The class's own `__setattr__` has been followed, and must not run again."""
        return threading.local if isinstance(self.owner, threading.local) else object

    def touch(self, key: Any) -> bool:
        """Returns whether this is the first time."""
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
        return self.is_open or key in self.stored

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
        put = type(self)(self.owner, self.name).put  # which holds none of this run's values
        return Change(lambda value: put(key, value), self.get(key), (self.place(key),))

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


class Table(Holder):
    """A dict: an object's attributes, a module's globals, or one of the program's own."""

    def __init__(self, owner: Any, name: str) -> None:
        super().__init__(owner, name)
        self._base: Any = OrderedDict if isinstance(owner, OrderedDict) else dict
        self._order: list[Any] = []

    def get(self, key: Any) -> Any:
        return dict.get(self.owner, key, ABSENT)

    def put(self, key: Any, value: Any) -> None:
        if value is ABSENT:
            self._base.pop(self.owner, key, None)
        else:
            self._base.__setitem__(self.owner, key, value)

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
                changes.append(Change(Table(self.owner, self.name).reorder, order))
            self.reorder(self._order)
        return changes, is_all_ours

    def refresh(self) -> None:
        self._order = self.keys() if self.is_whole else []
        self.before = dict.fromkeys(self._order, ABSENT) | self.before
        super().refresh()

    def reorder(self, keys: list[Any]) -> None:
        if self.keys() != keys:
            for key in keys:
                self.put(key, self._base.pop(self.owner, key, ABSENT))

    def watches(self, rules: Rules) -> list[Watch]:
        watches: list[Watch] = []
        if self.is_whole:
            self.before = {key: self.before[key] for key in self._order}
            keys = self._order if type(self.owner) is dict else list(self.owner)
            watches.append((Kind.ITEMS, self.owner, tuple((None, Rule.SAME, key) for key in keys)))
        if self.before:
            watches.append((Kind.KEYS, self.owner, self.entries(rules)))
        return watches


class ClassTable(Table):
    """A class's own attributes. Python caches those, and must be told of each change."""

    def __init__(self, owner: Any, name: str, kind: type) -> None:
        super().__init__(owner, name)
        self._kind = kind

    def put(self, key: Any, value: Any) -> None:
        if value is not ABSENT:
            type.__setattr__(self._kind, key, value)
        elif key in self.owner:
            type.__delattr__(self._kind, key)

    def _change(self, key: Any) -> Change:
        put = ClassTable(self.owner, self.name, self._kind).put
        return Change(lambda value: put(key, value), self.get(key), (self.place(key),))


class Items(Holder):
    """A list, a deque or a set. Its keys are positions."""

    def __init__(self, owner: Any, name: str) -> None:
        super().__init__(owner, name)
        self._base: Any = next(base for base in (list, deque, set) if isinstance(owner, base))
        # While the code only appends to a list, nothing in it matters: just where it has appended.
        self.appended: list[int] = []
        self._length = self._base.__len__(owner)

    def current(self) -> list[Any]:
        return list(self._base.__iter__(self.owner))

    def get(self, key: Any) -> Any:
        if self._base is set:  # which has no positions to assign to
            return self.shown(key)
        return self._base.__getitem__(self.owner, key) if key < len(self.owner) else ABSENT

    def put(self, key: Any, value: Any) -> None:
        self._base.__setitem__(self.owner, key, value)

    def touch_all(self) -> list[Any]:
        if self.is_whole:
            return []
        kept = [item for i, item in enumerate(self.current()) if i not in self.appended]
        self.before, self.is_whole = dict(enumerate(kept)), True
        return list(self.before)

    def changed_keys(self) -> list[Any]:
        if not self.is_whole:
            return list(self.appended)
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
        refill, items = Items(self.owner, self.name).refill, self.current()
        refill(self.before.values())
        return [Change(refill, items, tuple(map(self.place, self.before)))], True

    def _take_appended(self) -> tuple[list[Change], bool]:
        owner = self.owner
        is_all_ours = len(owner) == self._length + len(self.appended)
        items = [list.pop(owner, i) for i in reversed(self.appended) if i < len(owner)][::-1]
        return [Change(lambda new: list.extend(owner, new), items)] if items else [], is_all_ours

    def refresh(self) -> None:
        self.remove_stand_ins()
        self.before = dict(enumerate(self.current())) if self.is_whole else {}

    def refill(self, items: Iterable[Any]) -> None:
        if self._base is list:
            list.__setitem__(self.owner, slice(None), items)
        else:
            self._base.clear(self.owner)
            (set.update if self._base is set else deque.extend)(self.owner, items)

    def remove_stand_ins(self) -> None:
        originals = {id(stand_in): self.before[i] for i, stand_in in self.stand_ins.items()}
        for index, item in enumerate(self.current() if originals else ()):
            if id(item) in originals:
                self.put(index, originals[id(item)])

    def watches(self, rules: Rules) -> list[Watch]:
        if self._base is set:  # refilling it may have changed its order
            self.before = dict(enumerate(self.current()))
        return [(Kind.ITEMS, self.owner, self.entries(rules))] if self.is_whole else []


class Scripted(Holder):
    """The attributes of a scripted module, which are kept in C++. Each reading of a list makes a
    new one, so only Python can compare them."""

    def get(self, key: Any) -> Any:
        return _as_tuples(self.owner.getattr(key))

    def put(self, key: Any, value: Any) -> None:
        self.owner.setattr(key, value)

    def is_ours(self, key: Any) -> bool:
        return not isinstance(self.get(key), tuple)

    def watches(self, rules: Rules) -> list[Watch]:
        return []

    def check(self, rules: Rules) -> Callable[[], bool]:
        get, entries = Scripted(self.owner, self.name).get, self.entries(rules)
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

    def __init__(self, owner: Any, name: str) -> None:
        super().__init__(owner, name)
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
