"""All the Python state that one capture has touched, and what the code changed in it."""

import collections
import contextlib
import gc
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from tenon._core.errors import CaptureError
from tenon._core.guards import Kind, Rule, Source, Steps, Watch, constant_source
from tenon._core.origins import is_library_module
from tenon._follow.history import History
from tenon._follow.holders import Change, Holder, Items, Origin
from tenon._native import own_dict, same_value

AnyHolder = TypeVar("AnyHolder", bound=Holder)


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
        # Why the capture serves only one call, if it does.
        self.single_use: str | None = None
        # Whether it may have done something that cannot be taken back, and so must not run again.
        self.is_irreversible = False
        # False once native code may have read any object's attributes or its address.
        self.opens_objects = True
        self.sets_precision = False  # the code changes PyTorch's precision for float32 products
        # For each function that uses `is`, the ids of the tensors that it may compare.
        self.compared: dict[object, dict[int, None]] = collections.defaultdict(dict)
        self.holders: dict[tuple[int, type], Holder] = {}
        # By the id of an object, the watch on its class and its `__dict__`.
        self.classes: dict[int, Watch] = {}
        # By a built-in function and its arguments, what it gave: see `watch_answer`.
        self.answers: dict[tuple[Any, ...], Any] = {}
        # By the id of an object, those that hold it for good: tuples, partials and the like.
        self.fixed_in: dict[int, set[int]] = collections.defaultdict(set)
        # The ids of the objects for which no other will do, whatever it holds.
        self.identified: set[int] = set()
        # The ids of those for which the code was given a decoy.
        self.decoyed: set[int] = set()
        # The ids of the known tensors that reached a function of PyTorch's.
        self.used_tensors: set[int] = set()
        # By id, the weights of torchao's whose attributes are followed.
        self.quantised: dict[int, Known] = {}
        # By a tensor's id and the name of an attribute that the code read, it and the value.
        self.tensor_attributes: dict[tuple[int, Any], tuple[torch.Tensor, Any]] = {}
        # By id, each input tensor with the items that its `__dict__` had.
        self.tensor_dicts: dict[int, tuple[torch.Tensor, Any]] = {}
        self._caches: dict[int, tuple[Known, list[Any]]] = {}

    # ---- While the code runs ----

    def meet(self, value: Any, name: str, origin: Origin) -> None:
        """Makes the value known. `origin` is that of the object in which it was found."""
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

    def holder(self, kind: type[AnyHolder], owner: Any, known: Known, *details: Any) -> AnyHolder:
        """`known` is the owner, or the object whose part it is."""
        # However a dict is reached, it has one holder.
        key = id(owner), dict if isinstance(owner, dict) and kind is not Holder else kind
        if key not in self.holders:
            self.holders[key] = kind(owner, known.name, known.origin, *details)
        return self.holders[key]  # type: ignore[return-value]

    def identify(self, values: Iterable[Any]) -> None:
        for value in values:
            self.identified.add(id(value))
            if issubclass(type(value), tuple | frozenset):
                self.identify(value)

    def watch_class(self, value: object) -> None:
        if id(value) not in self.classes:
            attributes = own_dict(value)
            rule = Rule.ANYTHING if attributes is None else Rule.SAME
            self.classes[id(value)] = Kind.CLASS, value, ((type(value), rule, attributes),)

    def watch_answer(self, question: Callable[..., Any], *arguments: object) -> None:
        """For state that only a built-in function can read."""
        self.identify([self.answers.setdefault((question, *arguments), question(*arguments))])

    def watch_setting(self, question: Callable[[], Any]) -> None:
        with contextlib.suppress(TypeError, RuntimeError):  # it takes arguments, or has no answer
            if type(question()) in (bool, int, str):
                self.watch_answer(question)

    def watch_tensor_attribute(self, tensor: torch.Tensor, name: Any, value: Any) -> None:
        """`name` may also be a method of Tensor, which gives the value."""
        self.identify([value])
        self.tensor_attributes.setdefault((id(tensor), name), (tensor, value))

    def note_use(self, tensor: torch.Tensor) -> None:
        """The code has asked something of the tensor, if only its shape."""
        if id(tensor) in self.known:
            self.used_tensors.add(id(tensor))

    def note_mutation(self, owner: object, method: str) -> None:
        """The code is about to call one of a container's own methods."""
        holder = self.holders.get((id(owner), dict)) or self.holders.get((id(owner), Items))
        if isinstance(holder, Items):
            holder.note_method(method)
        elif holder:
            holder.is_open = True

    def note_cache(self, cache: Known) -> None:
        if id(cache.value) not in self._caches and cache.origin is not Origin.LIBRARY:
            self.identify(_keys_in(cache.value))
            self._caches[id(cache.value)] = cache, _objects_in(cache.value)

    def serve_once(self, reason: str) -> None:
        """No guard can cover what the code has just done, so the next call is captured again."""
        self.single_use = self.single_use or reason

    def progress(self) -> list[Any]:
        """Differs between two moments if the code has changed any state in between."""
        return [
            (holder, key, id(holder.get(key)) if type(holder) is not Items else None)
            for holder in self.holders.values()
            if not holder.in_library
            for key in holder.changed_keys()
            if holder.is_ours(key) or type(holder) is Items
        ]

    # ---- After it has run ----

    def take_changes(self) -> list[Change]:
        """Puts back what the code changed, and takes the stand-ins away."""
        changes = []
        for cache, before in self._caches.values():
            # The next capture will find them there, and follow them.
            if not {*map(id, _objects_in(cache.value))} <= {*map(id, before)}:
                self.serve_once(f"adds objects to the cache of '{cache.name}'")
        for holder in self.holders.values():
            if holder.in_library:
                holder.refresh()
                continue
            taken, is_all = holder.take_changes()
            changes += taken
            if not is_all:
                self.is_irreversible = True
                self.serve_once(f"changes '{holder.name}' in a way that cannot be repeated")
        for _, value, ((kind, _, attributes),) in self.classes.values():
            if type(value) is not kind or own_dict(value) is not attributes:
                self.serve_once(f"changes the class or the __dict__ of a {kind.__name__}")
        for (question, *arguments), answer in self.answers.items():
            if not same_value(question(*arguments), answer):
                self.serve_once("changes a context variable or a setting of PyTorch's")
        return changes

    def place_of(self, tensor: object) -> Source | None:
        if tensor is None:
            return None
        spots = ((x, key) for x in self.holders.values() for key in x.before)
        found = (x.place(key) for x, key in spots if x.before[key] is tensor)
        return next(found, constant_source(tensor))


def _keys_in(cache: Any) -> list[Any]:
    parts = gc.get_referents(cache)
    return [*parts, *(key for part in parts if type(part) is dict for key in part)]


def _objects_in(cache: Any) -> list[Any]:
    """The results in a cache of functools that might change. With a limit on its size it holds
    them itself, and otherwise in a dict."""
    parts = [x for x in gc.get_referents(cache) if x is not own_dict(cache)]
    found = [*parts, *(item for part in parts if type(part) is dict for item in part.values())]
    found += [item for x in found if type(x) is tuple for item in x]
    return [x for x in found if type(x) in (list, dict, set) or own_dict(x) is not None]
