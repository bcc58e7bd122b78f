"""Takes nested arguments and results apart."""

import copy
from collections.abc import Callable, Iterator
from typing import Any


def items_of(tree: Any) -> list[tuple[Any, Any]] | None:
    """A container's keys and items, in the order in which signature.c visits them."""
    kind = type(tree)  # `isinstance` would believe a stand-in
    if issubclass(kind, dict):
        return list(dict.items(tree))
    return list(enumerate(tree)) if issubclass(kind, list | tuple) else None


def leaves(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Everything inside nested tuples, lists and dicts, with a dotted name for each."""
    items = items_of(tree)
    if items is None:
        yield path, tree
        return
    for key, item in items:
        yield from leaves(item, f"{path}.{key}" if path else str(key))


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """A copy of the containers, with the function applied to what they hold."""
    items = items_of(tree)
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
