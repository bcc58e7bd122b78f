"""Takes nested arguments and results apart, and puts results together again."""

import copy
import enum
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from tenon._floats import FloatProxy

# Makes a result from the outputs of a run.
Builder = Callable[[Sequence[Any]], Any]

# What a result may refer to, but never holds as its own data.
_SHARED = (type, types.FunctionType, types.MethodType, types.ModuleType, torch.nn.Module, enum.Enum)


def _items(tree: Any) -> list[tuple[Any, Any]] | None:
    """A container's keys and items, in the order in which signature.c visits them."""
    if isinstance(tree, dict):
        return list(dict.items(tree))
    return list(enumerate(tree)) if isinstance(tree, list | tuple) else None


def leaves(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Everything inside nested tuples, lists and dicts, with a dotted name for each."""
    items = _items(tree)
    if items is None:
        yield path, tree
    for key, item in items or ():
        yield from leaves(item, f"{path}.{key}" if path else str(key))


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """A copy of the containers, with the function applied to what they hold."""
    items = _items(tree)
    if items is None:
        return function(tree)
    mapped = [map_leaves(function, item) for _, item in items]
    if isinstance(tree, tuple):
        if all(new is old for new, old in zip(mapped, tree, strict=True)):
            return tree
        return getattr(type(tree), "_make", type(tree))(mapped)
    result = copy.copy(tree)
    for (key, old), new in zip(items, mapped, strict=True):
        if new is not old:
            result[key] = new
    return result


class Template:
    """Splits results into the graph's outputs and functions that rebuild the rest around them.

    The functions hold no output, so that a capture keeps none of its tensors alive.
    """

    def __init__(self, shared: Sequence[object]) -> None:
        self.outputs: list[Any] = []
        # By id: objects that are returned as they are, and those that are being taken apart.
        self._whole = {id(item) for item in shared}

    def add(self, value: Any) -> Builder:
        if isinstance(value, torch.Tensor | FloatProxy):
            self.outputs.append(value)
            return _output(len(self.outputs) - 1)
        if id(value) in self._whole or isinstance(value, _SHARED):
            return _constant(value)
        self._whole.add(id(value))
        builder = self._add_container(value)
        self._whole.remove(id(value))
        return builder

    def _add_container(self, value: Any) -> Builder:
        if type(value) in (tuple, list):
            return _sequence(type(value), [self.add(item) for item in value])
        if type(value) is dict:
            return _sequence(dict, [self.add(pair) for pair in value.items()])
        if value is None or isinstance(value, int | float | str | bytes):
            return _constant(value)
        return self._add_object(value)

    def _add_object(self, value: Any) -> Builder:
        """Named tuples, dataclasses and the like are taken apart as pickle would do it."""
        try:
            recipe = value.__reduce_ex__(4)
        except TypeError:
            return _constant(value)
        if isinstance(recipe, str):
            return _constant(value)
        make, arguments = recipe[:2]
        state, items, pairs = (*recipe[2:], None, None, None)[:3]
        count = len(self.outputs)
        parts = self.add((arguments, state, list(items or ()), list(pairs or ())))
        return _constant(value) if len(self.outputs) == count else _object(make, parts)


def _output(index: int) -> Builder:
    return lambda outputs: outputs[index]


def _constant(value: object) -> Builder:
    return lambda outputs: value


def _sequence(make: Callable[[list[Any]], Any], items: list[Builder]) -> Builder:
    return lambda outputs: make([item(outputs) for item in items])


def _object(make: Callable[..., Any], parts: Builder) -> Builder:
    def build(outputs: Sequence[Any]) -> Any:
        arguments, state, items, pairs = parts(outputs)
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
