"""What a call does in Python around its graph: it makes the result from the graph's outputs, and
repeats the changes that the code made to Python's state."""

import collections
import enum
import types
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np
import torch

from tenon import _locks
from tenon._follow.holders import Change
from tenon._follow.state import History, is_tensor
from tenon._follow.unrepeatable import Unrepeatable, original_of
from tenon._guards import ABSENT
from tenon._native import own_dict
from tenon._numbers import is_number

# The objects that one call has made so far, by their numbers.
Made = dict[int, Any]
# Makes a value from the outputs of a run. It holds none, so that a capture keeps no tensor alive.
Builder = Callable[[Sequence[Any], Made], Any]

# What a result may refer to, but never holds as its own data.
_SHARED = (type, types.FunctionType, types.MethodType, types.ModuleType, torch.nn.Module, enum.Enum)
_MUTABLE = (dict, list, set, collections.deque, bytearray, np.ndarray)


class Template:
    """Splits values into the graph's outputs, and functions that rebuild the rest around them."""

    def __init__(self, known: Container[int], is_input: Callable[[torch.Tensor], bool]) -> None:
        self.outputs: list[Any] = []
        # The ids of the objects that existed before the call, and are used as they are.
        self.kept: set[int] = set()
        self._known = known
        self._is_input = is_input
        # By id: each object and its builder, which is None while it is being taken apart.
        self._added: dict[int, tuple[Any, Builder | None]] = {}
        self._variable_count = 0

    def add(self, value: Any) -> Builder:
        value = original_of(value)
        kind = type(value)
        if kind in (type(None), bool, int, float, str, bytes) or value is ABSENT:
            return _constant(value)
        if kind is tuple:
            return _sequence(tuple, [self.add(item) for item in value])
        if id(value) in self._added:
            self._variable_count += 1
            return self._added[id(value)][1] or _constant(value)
        is_old = id(value) in self._known and not issubclass(kind, torch.Tensor | tuple)
        if is_old or issubclass(kind, _SHARED):
            self.kept.add(id(value))
            return _constant(value)
        self._added[id(value)] = value, None
        builder = self._add_new(value)
        self._added[id(value)] = value, builder
        return builder

    def _add_new(self, value: Any) -> Builder:
        kind = type(value)
        if is_tensor(value) or is_number(value):
            return self._add_output(value)
        if kind is Unrepeatable:
            self._variable_count += 1
            make = _call(value.function, self.add(value.operands))
        elif kind is list:
            make = _sequence(list, [self.add(item) for item in value])
        elif kind is dict:
            make = _sequence(dict, [self.add(pair) for pair in value.items()])
        elif (found := self._add_object(value)) is not None:
            make = found
        else:
            return _constant(value)
        return _once(id(value), make)

    def _add_output(self, value: Any) -> Builder:
        self._variable_count += 1
        self.outputs.append(value)
        output = _output(len(self.outputs) - 1)
        if is_tensor(value) and vars(value) and not self._is_input(value):
            return _once(id(value), _with_attributes(output, self.add(dict(vars(value)))))
        return output

    def _add_object(self, value: Any) -> Builder | None:
        """Named tuples, dataclasses and the like are taken apart as pickle would do it. None if
        every call can use this very object."""
        try:
            recipe = value.__reduce_ex__(4)
        except TypeError:
            return None
        if isinstance(recipe, str):
            return None
        make, arguments = recipe[:2]
        state, items, pairs = (*recipe[2:], None, None, None)[:3]
        count = self._variable_count
        parts = self.add((arguments, state, list(items or ()), list(pairs or ())))
        is_mutable = isinstance(value, _MUTABLE) or own_dict(value) is not None
        return _object(make, parts) if is_mutable or self._variable_count > count else None


def _output(index: int) -> Builder:
    return lambda outputs, made: outputs[index]


def _constant(value: object) -> Builder:
    return lambda outputs, made: value


def _sequence(make: Callable[[list[Any]], Any], items: list[Builder]) -> Builder:
    return lambda outputs, made: make([item(outputs, made) for item in items])


def _call(function: Callable[..., Any], operands: Builder) -> Builder:
    return lambda outputs, made: function(*operands(outputs, made))


def _once(number: int, make: Builder) -> Builder:
    """An object that is both stored and returned, say, is still one object."""

    def build(outputs: Sequence[Any], made: Made) -> Any:
        if number not in made:
            made[number] = make(outputs, made)
        return made[number]

    return build


def _with_attributes(output: Builder, attributes: Builder) -> Builder:
    def build(outputs: Sequence[Any], made: Made) -> Any:
        tensor = output(outputs, made)
        tensor.__dict__.update(attributes(outputs, made))
        return tensor

    return build


def _object(make: Callable[..., Any], parts: Builder) -> Builder:
    def build(outputs: Sequence[Any], made: Made) -> Any:
        arguments, state, items, pairs = parts(outputs, made)
        result = make(*arguments)
        if state is not None:
            _set_state(result, state)
        for item in items:
            result.append(item)
        for key, item in pairs:
            result[key] = item
        return result

    return build


def _set_state(target: Any, state: Any) -> None:
    if hasattr(target, "__setstate__"):
        target.__setstate__(state)
        return
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    if attributes:
        vars(target).update(attributes)
    for name, item in (slots or {}).items():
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
        # The call that was captured has made its draws.
        self._drawn = {id(draw): draw.example for draw in draws}
        self._result = template.add(result)
        self._stores = [(change.write, template.add(change.value)) for change in changes]
        self._history = history
        # By output, what gives it eager's `requires_grad`.
        self.autograd_steps: dict[int, Callable[[torch.Tensor], torch.Tensor]] = {}

    def start(self) -> Made:
        made, self._drawn = self._drawn, {}
        for draw in self._early_draws:
            draw((), made)
        return made

    def finish(self, outputs: Sequence[Any], made: Made | None = None) -> Any:
        made = {} if made is None else made
        if steps := self.autograd_steps:
            outputs = [steps[i](x) if i in steps else x for i, x in enumerate(outputs)]
        for draw in self._draws:
            draw(outputs, made)
        if self._stores and self._history.is_capturing:
            with _locks.capturing:  # which would take this thread's changes for its own
                pass
        for write, build in self._stores:
            write(build(outputs, made))
        return self._result(outputs, made)
