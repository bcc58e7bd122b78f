"""What a call does in Python around its graph: it makes the result from the graph's outputs, and
repeats the changes that the code made to Python's state."""

import collections
import copy
import enum
import functools
import gc
import types
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np
import torch

from tenon._bridge import quantised
from tenon._core.guards import ABSENT
from tenon._follow import decoys
from tenon._follow.history import History
from tenon._follow.holders import Change, Holder
from tenon._follow.kinds import is_mutable, parts_of
from tenon._follow.state import is_tensor
from tenon._follow.unrepeatable import Unrepeatable, original_of
from tenon._native import own_dict
from tenon._record.numbers import is_number

# The objects that one call has made so far, by their numbers.
Made = dict[int, Any]
# Makes a value from the outputs of a run. It holds none, so that a capture keeps no tensor alive.
Builder = Callable[[Sequence[Any], Made], Any]

# What a result may refer to, but never holds as its own data.
_SHARED = (type, types.ModuleType, torch.nn.Module, enum.Enum)
_MUTABLE = (dict, list, set, collections.deque, bytearray, np.ndarray)
# How to make an object, and then how to fill it. The second may lead back to the object.
Recipe = tuple[Builder, Callable[[Any, Sequence[Any], Made], object] | None]


class Template:
    """Splits values into the graph's outputs, and functions that rebuild the rest around them."""

    def __init__(
        self,
        known: Container[int],
        arguments: Container[int],
        is_input: Callable[[torch.Tensor], bool],
    ) -> None:
        self.outputs: list[Any] = []
        # By id, the objects that existed before the call and are used as they are. A call may have
        # its own in place of one.
        self.kept: dict[int, Any] = {}
        # The arrays among the new objects that lie in the memory of others.
        self.views: list[Any] = []
        # What new objects hold that cannot be taken apart.
        self.hidden: list[Any] = []
        # The new objects that hold nothing which varies. The first call uses these very ones, with
        # whatever else refers to them.
        self.originals: Made = {}
        # False if something cannot be made again, so that only the first call may use it.
        self.is_complete = True
        self.has_quantised = False  # such a tensor is made again with the sizes that it has now
        # The ids of the closures whose cells are being taken apart.
        self._closures: set[int] = set()
        self._known = known
        self._arguments = arguments
        self._is_input = is_input
        # By id, each new object and its builder, and the ids of those that vary.
        self._added: dict[int, tuple[Any, Builder]] = {}
        self._varying: set[int] = set()
        self._variable_count = self._kept_count = 0

    def keep(self, value: Any) -> Builder:
        kept, number = self.kept, id(value)
        kept[number] = value
        self._kept_count += not issubclass(type(value), _SHARED)
        return lambda outputs, made: made[number] if number in made else kept[number]

    def add(self, value: Any) -> Builder:
        value = original_of(decoys.original_of(value))
        kind, number = type(value), id(value)
        if kind in (type(None), bool, int, float, str, bytes) or value is ABSENT:
            return _constant(value)
        if kind is tuple and (number not in self._known or _holds_tensor(value)):
            return _sequence([self.add(item) for item in value])
        if number in self._closures:  # it calls itself, and cannot be made before its cells
            self.is_complete = False
            return _constant(value)
        if number in self._added:
            self._variable_count += number not in self.originals and number in self._varying
            return self._added[number][1]
        if (number in self._known and not _holds_tensor(value)) or issubclass(kind, _SHARED):
            return self.keep(value)
        count = self._variable_count
        self._added[number] = value, _made(number)  # for the way back to it, in a cycle
        self._varying.add(number)
        recipe = self._recipe(value)
        builder = _once(number, *recipe) if recipe else _constant(value)
        self._added[number] = value, builder
        if self._variable_count == count:
            self.originals[number] = value
        return builder

    def _recipe(self, value: Any) -> Recipe | None:
        """None if every call can use this very object."""
        kind = type(value)
        is_old = id(value) in self._known or id(value) in self._arguments
        if quantised.is_quantised(value) and not is_old:  # the graph has only its inner tensors
            self.has_quantised = True
            make, inner = quantised.taken_apart(value)
            return _call(make, self.add(inner)), None
        if is_tensor(value) or is_number(value):
            return self._output(value)
        if kind is Unrepeatable:
            self._variable_count += 1
            return _call(value.function, self.add(value.operands)), None
        if kind in (list, dict):
            items = self.add(tuple(value.items() if kind is dict else value))
            return _call(kind, _constant(())), _filler(
                dict.update if kind is dict else list.extend, items
            )
        if kind.__module__ == "torch.return_types":  # a short way, since small calls give these
            items = self.add(tuple(value))
            return (lambda outputs, made: kind(items(outputs, made))), None
        if kind is types.MethodType:
            return _call(types.MethodType, self.add((value.__func__, value.__self__))), None
        if kind is types.FunctionType and value.__closure__:
            rebuild = functools.partial(_closure, value.__code__, value.__globals__)
            parts = value.__defaults__, value.__kwdefaults__, value.__closure__, dict(vars(value))
            self._closures.add(id(value))
            make = _call(rebuild, self.add(parts))
            self._closures.remove(id(value))
            return make, None
        if kind is types.CellType:
            content = Holder(value).get("cell_contents")
            return _call(types.CellType, _constant(())), _filler(_fill_cell, self.add(content))
        if issubclass(kind, np.ndarray) and value.base is not None:
            self.views.append(value)
        self.is_complete &= kind is not types.GeneratorType
        if kind is types.FunctionType:
            self._hide([value.__defaults__, value.__kwdefaults__])
            return None
        return self._object(value)

    def _hide(self, parts: list[Any]) -> None:
        seen = set()
        for part in parts:
            is_own = id(part) not in self._known and type(part) in (tuple, list, dict)
            if is_own and id(part) not in seen:
                seen.add(id(part))
                parts += gc.get_referents(part)
        self.hidden += parts

    def _output(self, value: Any) -> Recipe:
        self._variable_count += 1
        self.outputs.append(value)
        index = len(self.outputs) - 1
        has_attributes = is_tensor(value) and vars(value) and not self._is_input(value)
        fill = _filler(_set_state, self.add(dict(vars(value)))) if has_attributes else None
        return (lambda outputs, made: outputs[index]), fill

    def _object(self, value: Any) -> Recipe | None:
        """Named tuples, dataclasses and the like are taken apart as pickle would do it."""
        kind: Any = type(value)
        try:
            recipe = value.__reduce_ex__(4)
        except TypeError:
            self._hide(parts_of(value))
            return None
        if isinstance(recipe, str):
            return None
        state, items, pairs = (*recipe[2:], None, None, None)[:3]
        fill = _fill_object
        # `__getstate__` may leave out what is not worth saving.
        if kind.__reduce__ is object.__reduce__ and all(map(is_mutable, kind.__mro__[:-1])):
            state, fill = object.__getstate__(value), _fill_plain_object
        count = self._variable_count + self._kept_count
        make = _call(recipe[0], self.add(tuple(recipe[1])))
        parts = self.add(
            (
                copy.copy(state) if type(state) is dict else state,
                tuple(items or ()),
                tuple(pairs or ()),
            )
        )
        can_change = (
            isinstance(value, _MUTABLE) or hasattr(kind, "__next__") or own_dict(value) is not None
        )
        can_differ = self._variable_count + self._kept_count > count
        return (make, _filler(fill, parts)) if can_change or can_differ else None


def _holds_tensor(value: Any) -> bool:
    return any(map(_holds_tensor, value)) if issubclass(type(value), tuple) else is_tensor(value)


def _constant(value: object) -> Builder:
    return lambda outputs, made: value


def _made(number: int) -> Builder:
    return lambda outputs, made: made[number]


def _sequence(items: list[Builder]) -> Builder:
    return lambda outputs, made: tuple([item(outputs, made) for item in items])


def _call(function: Callable[..., Any], operands: Builder) -> Builder:
    return lambda outputs, made: function(*operands(outputs, made))


def _filler(fill: Callable[[Any, Any], object], content: Builder) -> Any:
    return lambda target, outputs, made: fill(target, content(outputs, made))


def _once(number: int, make: Builder, fill: Any) -> Builder:
    """An object that is both assigned and returned, say, is still one object."""

    def build(outputs: Sequence[Any], made: Made) -> Any:
        if number not in made:
            made[number] = make(outputs, made)
            if fill:
                fill(made[number], outputs, made)
        return made[number]

    return build


def _closure(code: Any, names: Any, defaults: Any, keywords: Any, cells: Any, own: Any) -> Any:
    function = types.FunctionType(code, names, None, defaults, cells)
    function.__kwdefaults__, function.__dict__ = keywords, own
    return function


def _fill_cell(cell: Any, content: Any) -> None:
    if content is not ABSENT:
        cell.cell_contents = content


def _fill_object(target: Any, parts: Any) -> None:
    state, items, pairs = parts
    if state is not None:
        getattr(type(target), "__setstate__", _set_state)(target, state)
    for item in items:
        target.append(item)
    for key, item in pairs:
        target[key] = item


def _fill_plain_object(target: Any, parts: Any) -> None:
    _set_state(target, parts[0])


def _set_state(target: Any, state: Any) -> None:
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    if attributes:
        vars(target).update(attributes)
    if slots:
        for name, item in slots.items():
            object.__setattr__(target, name, item)


class Replay:
    """A binding's `start` and `finish`."""

    def __init__(
        self,
        template: Template,
        result: Any,
        changes: list[Change],
        draws: list[Unrepeatable],
        early_count: int,
        history: History,
    ) -> None:
        """The first `early_count` draws came before any operator, so a clock is read there."""
        self._draws: list[Builder] = []
        self._early_draws: list[Builder] = []
        for index, draw in enumerate(draws):
            self._draws.append(template.add(draw))
            if index < early_count and not template.outputs:
                self._early_draws.append(self._draws.pop())
        self._result = template.add(result)
        self._changes = [(x.write, template.keep(x.owner), template.add(x.value)) for x in changes]
        # The first call uses the objects and the draws that its capture has already made.
        self._first = template.originals | {id(draw): draw.example for draw in draws}
        self._lock = history.lock
        # The ids of the kept objects in whose place each call passes its own to `start`.
        self.passed: list[int] = []
        # By output, what gives it eager's `requires_grad`.
        self.autograd_steps: dict[int, Callable[[torch.Tensor], torch.Tensor]] = {}

    def start(self, *objects: Any) -> Made:
        made, self._first = self._first, {}
        if objects:
            made.update(zip(self.passed, objects, strict=True))
        for draw in self._early_draws:
            draw((), made)
        return made

    def finish(self, outputs: Sequence[Any], made: Made | None = None) -> Any:
        made = self.start() if made is None else made
        if steps := self.autograd_steps:
            outputs = [steps[i](x) if i in steps else x for i, x in enumerate(outputs)]
        for draw in self._draws:
            draw(outputs, made)
        if self._changes:
            with self._lock:
                for write, owner, build in self._changes:
                    write(owner(outputs, made), build(outputs, made))
        return self._result(outputs, made)
