"""All the Python state that one capture has touched, and the guards that follow from it."""

import collections
import contextlib
import enum
import gc
import itertools
import operator
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from tenon._errors import CaptureError, cannot_capture
from tenon._follow.holders import Change, Holder, Items, Scripted
from tenon._guards import (
    ABSENT,
    Entry,
    Guards,
    Kind,
    Rule,
    Slot,
    Source,
    Steps,
    Watch,
    all_of,
    constant_source,
)
from tenon._native import own_dict, same_value
from tenon._origins import is_library_module

AnyHolder = TypeVar("AnyHolder", bound=Holder)
Spot = tuple[Holder, Any]

# Beyond this many items, a container is data rather than settings, and none is taken for a counter.
_MOST_SETTINGS = 256
# A function that has more tensors than this is taken to compare other things with `is`.
_MOST_COMPARED = 8
_MOST_REMEMBERED = 1 << 16


class History:
    """What the captures of one callable have found in each place, to tell which places vary.

    It knows owners only by their ids. Mistaking a place for one that varies does no harm.
    """

    def __init__(self) -> None:
        self._found: dict[tuple[int, Any], object] = {}
        # Turned off for code that can tell a stand-in from a number, or an alias from a tensor.
        self.allows_stand_ins = True
        self.is_capturing = False
        # Why the latest capture served only one call, if it did.
        self.single_use: str | None = None

    def varies(self, holder: Holder, key: Any, mark: object) -> bool:
        """Notes what is there now: a number, or an object's id."""
        if len(holder.before) > _MOST_SETTINGS or type(key) not in (int, str):
            return False
        if len(self._found) > _MOST_REMEMBERED:
            self._found.clear()
        place = id(holder.owner), key
        if not same_value(self._found.setdefault(place, mark), mark):
            self._found[place] = None  # which differs from every later mark
        return self._found[place] is None


class Origin(enum.Enum):
    """How an object was first reached."""

    PROGRAM = enum.auto()
    # From an argument, with no module in between. A tensor there is no weight.
    ARGUMENT = enum.auto()
    # From PyTorch's or Python's own globals and classes, with nothing of the user's in between.
    LIBRARY = enum.auto()


@dataclass(slots=True)
class Known:
    """An object that existed before the capture."""

    value: Any
    name: str
    origin: Origin


def is_tensor(value: object) -> bool:
    """`isinstance` would ask the object for its class, which can run its code."""
    return issubclass(type(value), torch.Tensor)


class State:
    def __init__(self, steps: Steps, history: History) -> None:
        self.steps = steps
        self.history = history
        self.known: dict[int, Known] = {}
        self.origins: dict[int, Origin] = {}  # by the id of a holder
        # Why the capture serves only one call, if it does.
        self.single_use: str | None = None
        # The keys whose numbers the code was given stand-ins for, by the id of their holder.
        self.lifted: set[tuple[int, Any]] = set()
        self._loose_logs: set[tuple[int, Any]] = set()
        # For each function that uses `is`, the ids of the tensors that it may compare.
        self.compared: dict[object, dict[int, None]] = collections.defaultdict(dict)
        self._holders: dict[tuple[int, type], Holder] = {}
        self._classes: dict[int, Watch] = {}
        self._answers: dict[tuple[Any, ...], Any] = {}
        # By the id of an object, those that hold it for good: tuples, partials and the like.
        self._fixed_in: dict[int, set[int]] = collections.defaultdict(set)
        self._used_tensors: set[int] = set()
        self._tensor_attributes: dict[tuple[int, Any], tuple[torch.Tensor, Any]] = {}
        self._tensor_dicts: dict[int, tuple[torch.Tensor, Any]] = {}
        self._caches: dict[int, tuple[Known, list[Any]]] = {}
        self._sources: dict[int, list[Source]] = collections.defaultdict(list)
        self._changed: list[Holder] = []

    # ---- While the code runs ----

    def meet(self, value: Any, name: str, origin: Origin) -> None:
        """`origin` is that of what holds it."""
        kind = type(value)
        if issubclass(kind, torch.nn.UninitializedParameter | torch.nn.UninitializedBuffer):
            raise CaptureError(f"'{name}' is not initialised: call the lazy module first")
        if issubclass(kind, type | types.ModuleType):
            title = value.__module__ if issubclass(kind, type) else vars(value).get("__name__")
            origin = Origin.LIBRARY if is_library_module(title) else Origin.PROGRAM
        elif issubclass(kind, torch.nn.Module):
            origin = Origin.PROGRAM
        elif origin is Origin.LIBRARY:
            maker = value.__module__ if kind is types.FunctionType else kind.__module__
            origin = Origin.LIBRARY if is_library_module(maker) else Origin.PROGRAM
        self.known[id(value)] = Known(value, name, origin)

    def note_fixed(self, part: Any, whole: Any) -> None:
        """For a part that can be neither replaced nor looked up."""
        self._fixed_in[id(part)].add(id(whole))

    def holder(self, kind: type[AnyHolder], owner: Any, known: Known, *details: Any) -> AnyHolder:
        """`known` is the owner, or the object whose part it is."""
        # However a dict is reached, it has one holder.
        key = id(owner), dict if isinstance(owner, dict) and kind is not Holder else kind
        if key not in self._holders:
            holder = self._holders[key] = kind(owner, known.name, *details)
            holder.is_librarys = known.origin is Origin.LIBRARY
            self.origins[id(holder)] = known.origin
        return self._holders[key]  # type: ignore[return-value]

    def watch_class(self, value: object) -> None:
        if id(value) not in self._classes:
            attributes = own_dict(value)
            rule = Rule.ANYTHING if attributes is None else Rule.SAME
            self._classes[id(value)] = Kind.CLASS, value, ((type(value), rule, attributes),)

    def watch_answer(self, question: Callable[..., Any], *arguments: object) -> None:
        """For state that only a built-in function can read."""
        self._answers.setdefault((question, *arguments), question(*arguments))

    def watch_setting(self, question: Callable[[], Any]) -> None:
        with contextlib.suppress(TypeError, RuntimeError):  # it takes arguments, or has no answer
            if type(question()) in (bool, int, str):
                self.watch_answer(question)

    def watch_tensor_attribute(self, tensor: torch.Tensor, name: Any, value: Any) -> None:
        """`name` may also be a method of Tensor, which gives the value."""
        self._tensor_attributes.setdefault((id(tensor), name), (tensor, value))

    def note_tensor_attributes(self, tensor: torch.Tensor) -> None:
        self._tensor_dicts.setdefault(id(tensor), (tensor, tuple(vars(tensor).items())))

    def note_use(self, tensor: torch.Tensor) -> None:
        """The code has asked something of the tensor, if only its shape."""
        if id(tensor) in self.known:
            self._used_tensors.add(id(tensor))

    def note_mutation(self, owner: object, method: str) -> None:
        """The code is about to call one of a container's own methods."""
        holder = self._holders.get((id(owner), dict)) or self._holders.get((id(owner), Items))
        if isinstance(holder, Items):
            holder.note_method(method)
        elif holder:
            holder.is_open = True

    def note_cache(self, cache: Known) -> None:
        if id(cache.value) not in self._caches and cache.origin is not Origin.LIBRARY:
            self._caches[id(cache.value)] = cache, _objects_in(cache.value)

    def serve_once(self, reason: str) -> None:
        self.single_use = self.single_use or reason

    def progress(self) -> list[Any]:
        """Differs between two moments if the code has changed any state in between."""
        return [
            (holder, key, id(holder.get(key)) if type(holder) is not Items else None)
            for holder in self._holders.values()
            if not holder.is_librarys
            for key in holder.changed_keys()
            if holder.is_ours(key) or type(holder) is Items
        ]

    # ---- After it has run ----

    def take_changes(self) -> list[Change]:
        """Puts back what the code changed, and takes the stand-ins away."""
        changes = []
        self._loosen_logs()
        for cache, before in self._caches.values():
            # The next capture will find them there, and follow them.
            if not {*map(id, _objects_in(cache.value))} <= {*map(id, before)}:
                self.serve_once(f"adds objects to the cache of '{cache.name}'")
        for holder in self._holders.values():
            if holder.is_librarys:
                holder.refresh()
                continue
            taken, is_all = holder.take_changes()
            changes += taken
            if taken:
                self._changed.append(holder)
            if not is_all:
                self.serve_once(f"changes '{holder.name}' in a way that cannot be repeated")
        for _, value, ((kind, _, attributes),) in self._classes.values():
            if type(value) is not kind or own_dict(value) is not attributes:
                self.serve_once(f"changes the class or the __dict__ of a {kind.__name__}")
        for (question, *arguments), answer in self._answers.items():
            if not same_value(question(*arguments), answer):
                self.serve_once("changes a context variable or a setting of PyTorch's")
        return changes

    def _loosen_logs(self) -> None:
        """The caller may put an empty list in place of one that the code only appends to."""
        logs = {
            id(x.owner): x
            for x in self._holders.values()
            if isinstance(x, Items) and not x.is_whole
        }
        spots: dict[int, list[Spot]] = collections.defaultdict(list)
        for holder in self._holders.values() if logs else ():
            for key, value in holder.before.items():
                if id(value) in logs and not holder.is_librarys:
                    spots[id(value)].append((holder, key))
        for number, ((holder, key), *others) in spots.items():
            if not others and not self._fixed_in.get(number) and not holder.is_ours(key):
                logs[number].found_at = holder.place(key)
                self._loose_logs.add((id(holder), key))

    def guards(self, changes: list[Change], kept: set[int], leaves: dict[int, Slot]) -> Guards:
        """`kept` has the ids of the objects that later calls return or store as they are, and
        `leaves` the slots of the arguments' tensors, by id."""
        opened = self._open_replaced_trees(changes, kept)
        for holder in self._holders.values():
            for key, value in holder.before.items():
                if value is not ABSENT and is_tensor(value) and id(holder.owner) not in opened:
                    self._sources[id(value)].append(holder.place(key))
        self._guard_tensor_attributes(leaves)
        self._guard_ties(leaves)
        self._guard_distinct(leaves)
        for question, answer in self._answers.items():
            self.steps.require(self.steps.add(*question), answer)

        def rules(holder: Holder, key: Any, value: Any) -> Entry:
            is_loose = id(value) in opened or (is_tensor(value) and not self._is_fixed(value))
            if (
                is_loose
                or (id(holder), key) in self.lifted
                or (id(holder), key) in self._loose_logs
            ):
                return key, Rule.TYPE, type(value)
            return key, Rule.SAME, value

        holders = [x for x in self._holders.values() if id(x.owner) not in opened]
        watches = [*self._classes.values(), *(x for each in holders for x in each.watches(rules))]
        checks = [holder.check(rules) for holder in holders if isinstance(holder, Scripted)]
        return Guards(tuple(watches), check=all_of(checks), is_reusable=not self.single_use)

    def source_of(self, tensor: torch.Tensor) -> Source | None:
        """After `guards`: where each call finds the tensor. None if it is always this one."""
        sources = self._sources.get(id(tensor))
        return sources[0] if sources else None

    def place_of(self, tensor: object) -> Source | None:
        if tensor is None:
            return None
        spots = ((x, key) for x in self._holders.values() for key in x.before)
        found = (x.place(key) for x, key in spots if x.before[key] is tensor)
        return next(found, constant_source(tensor))

    def guard_layouts(self, inputs: Iterable[object]) -> None:
        """A binding checks the layouts of its inputs. Other tensors that the code looked at become
        the results of steps, which it checks too."""
        for number in self._used_tensors - set(map(id, inputs)):
            self._slot_of(self.known[number].value)

    def _is_fixed(self, tensor: object) -> bool:
        return bool(self._fixed_in.get(id(tensor)))

    def _slot_of(self, tensor: torch.Tensor, source: Source | None = None) -> Slot:
        source = self.source_of(tensor) if source is None else source
        if source is None:
            return self.steps.add(operator.getitem, (tensor,), 0)
        return Slot(source) if isinstance(source, int) else self.steps.fetch(source)

    def _guard_ties(self, leaves: dict[int, Slot]) -> None:
        """A recording cannot tell which place a tensor was read from, so they must stay tied."""
        for number in leaves.keys() & self.known.keys():  # an argument that was given no alias
            self._sources[number][:0] = [leaves[number]]
            if len(self._sources[number]) == 1:
                self._sources[number].append(constant_source(self.known[number].value))
        for number, sources in self._sources.items():
            tensor = self.known[number].value if number in self.known else None
            if tensor is not None and len(sources) > 1:
                first, *others = [self._slot_of(tensor, source) for source in sources]
                for other in others:
                    self.steps.require(self.steps.add(operator.is_, first, other), True)

    def _guard_distinct(self, leaves: dict[int, Slot]) -> None:
        """The signature already tells the arguments apart."""
        groups = (group for group in self.compared.values() if len(group) <= _MOST_COMPARED)
        pairs = {pair for group in groups for pair in itertools.combinations(sorted(group), 2)}
        for pair in (pair for pair in pairs if not set(pair) <= leaves.keys()):
            slots = [leaves[x] if x in leaves else self._slot_of(self.known[x].value) for x in pair]
            self.steps.require(self.steps.add(operator.is_, *slots), False)

    def _guard_tensor_attributes(self, leaves: dict[int, Slot]) -> None:
        for (number, name), (tensor, value) in self._tensor_attributes.items():
            owner = leaves[number] if number in leaves else self._slot_of(tensor)
            call = (getattr, owner, name, ABSENT) if type(name) is str else (name, owner)
            slot = self.steps.add(*call)
            if is_tensor(value) and not self._is_fixed(value):
                self._sources[id(value)].append(slot)
            else:
                self.steps.require(slot, value)
        self._tensor_attributes.clear()
        while self._tensor_dicts:
            tensor, before = self._tensor_dicts.popitem()[1]
            if not same_value(tuple(vars(tensor).items()), before):
                raise cannot_capture("assigns to an attribute of a tensor that outlives the call")

    def _open_replaced_trees(self, changes: list[Change], kept: set[int]) -> set[int]:
        """A place such as `self.hidden = (h, c)` holds a new tuple after each call. Steps take that
        apart, so that its form is guarded and not its identity. Returns the containers' ids."""
        assigned = {(id(owner), key) for change in changes for owner, key in change.places}
        spots = [
            (holder, key)
            for holder in self._holders.values()
            for key, value in holder.before.items()
            if value is not ABSENT and _is_container(value)
        ]
        references = collections.Counter(id(holder.before[key]) for holder, key in spots)
        references.update({number: len(wholes) for number, wholes in self._fixed_in.items()})
        # A list that is changed, or has stand-ins in it, is needed as the object that it is.
        needed = kept | {id(x.owner) for x in self._holders.values() if x.stand_ins}
        needed |= {id(holder.owner) for holder in self._changed}
        needed |= {
            id(x.owner) for x in self._holders.values() if isinstance(x, Items) and x.found_at
        }
        opened: set[int] = set()
        for holder, key in spots:
            tree = holder.before[key]
            if id(tree) in opened or isinstance(holder, Scripted) or type(tree) is torch.Size:
                continue
            is_of_values = type(tree) is tuple and not _is_branch(tree)  # a watch compares those
            varies = (
                self.history.varies(holder, key, id(tree)) or (id(holder.owner), key) in assigned
            )
            if varies and not is_of_values and not holder.is_librarys:
                branches = _branches(tree)
                if all(references[id(x)] <= 1 and id(x) not in needed for x in branches):
                    opened.update(map(id, branches))
                    self._open(tree, self.steps.fetch(holder.place(key)))
        return opened

    def _open(self, tree: Any, slot: Slot) -> None:
        steps = self.steps
        if type(tree) is dict:
            steps.require(steps.add(tuple, slot), tuple(tree))
        else:
            steps.require(steps.add(len, slot), len(tree))
        for key, item in tree.items() if type(tree) is dict else enumerate(tree):
            self._fixed_in[id(item)].discard(id(tree))
            part = steps.add(operator.getitem, slot, key)
            if _is_branch(item):
                self._open(item, part)
            elif is_tensor(item) and not self._is_fixed(item):
                self._sources[id(item)].append(part)
            else:
                steps.require(part, item)


def _is_branch(value: Any) -> bool:
    """Whether it is a small tuple, list or dict that holds a tensor, directly or one level down."""
    return any(is_tensor(x) or any(map(is_tensor, _items(x))) for x in _items(value))


def _is_container(value: Any) -> bool:
    is_plain = type(value) in (list, dict) or issubclass(type(value), tuple)
    return is_plain and len(value) <= _MOST_SETTINGS


def _items(value: Any) -> Iterable[Any]:
    if not _is_container(value):
        return ()
    return value.values() if type(value) is dict else value


def _objects_in(cache: Any) -> list[Any]:
    """The results in a cache of functools that might change. With a limit on its size it holds
    them itself, and otherwise in a dict."""
    parts = [x for x in gc.get_referents(cache) if x is not own_dict(cache)]
    found = [*parts, *(item for part in parts if type(part) is dict for item in part.values())]
    found = [item for x in found for item in (x if type(x) is tuple else (x,))]
    return [x for x in found if type(x) in (list, dict, set) or own_dict(x) is not None]


def _branches(tree: Any) -> list[Any]:
    found = [tree]
    for branch in found:
        found += [x for x in _items(branch) if _is_branch(x) and all(x is not y for y in found)]
    return found
