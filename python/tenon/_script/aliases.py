"""Which values of a TorchScript graph may be written, directly or through an alias."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from tenon._bridge import private
from tenon._bridge.effects import Effect, table_effects, written_operands

_IMMUTABLE = ("IntType", "FloatType", "BoolType", "NumberType", "StringType", "NoneType")
_SHARED = Effect.ALIASED | Effect.COLLECTED


def schema_of(node: Any) -> torch.FunctionSchema | None:
    text = node.schema()
    return None if text == "(no schema)" else private.parse_schema(text)


def written_values(graph: Any, is_training: Callable[[Any], bool]) -> set[int]:
    """Their `unique()` numbers. `is_training(value)` is false if that flag is known to be off."""
    groups = [group for node in _nodes(graph) if (group := _may_alias(node))]
    written = {x.unique() for node in _nodes(graph) for x in _writes(node, is_training)}
    while joined := [group for group in groups if group & written]:
        groups = [group for group in groups if not group & written]
        written.update(*joined)
    return written


def changed_containers(graph: Any) -> set[int]:
    """The `unique()` numbers of the lists and dicts that the graph may change, and of whatever it
    may have taken those from."""
    found: set[tuple[int, str]] = set()
    due = [
        (node.inputsAt(0), node.inputsAt(0).type().str())
        for node in _nodes(graph)
        if _changes_container(node)
    ]
    while due:
        value, changed = due.pop()
        if changed in value.type().str() and (value.unique(), changed) not in found:
            found.add((value.unique(), changed))
            due += [(source, changed) for source in _container_sources(value, changed)]
    return {number for number, _ in found}


def is_put_back(read: Any) -> bool:
    """Whether the last that happens to what a prim::GetAttr gives is that it is put back, as in
    `self.items += more`."""
    users = [use.user for use in read.output().uses()]
    users += [use.user for x in users if x.kind() == "aten::add_" for use in x.output().uses()]
    return any(
        assignment.kind() == "prim::SetAttr"
        and assignment.s("name") == read.s("name")
        and assignment.owningBlock() == read.owningBlock()
        and not any(user.isAfter(assignment) for user in users if _changes_container(user))
        for assignment in users
    )


def is_changed_after(assignment: Any) -> bool:
    """Whether the container that a prim::SetAttr assigns is changed afterwards."""
    users = [use.user for use in assignment.inputsAt(1).uses() if use.offset == 0]
    return any(_changes_container(user) and user.isAfter(assignment) for user in users)


def _changes_container(node: Any) -> bool:
    schema = schema_of(node)
    if schema is None or not schema.arguments or not schema.arguments[0].is_write:
        return False
    is_container = node.inputsAt(0).type().kind() in ("ListType", "DictType")
    # The schema of `_foreach_add_` marks a list as written too, but means the tensors in it.
    return is_container and not table_effects(schema)[0] & Effect.WRITTEN


def _container_sources(value: Any, changed: str) -> list[Any]:
    """Where the value, or a container of the type `changed` within it, may come from."""
    node, is_outer = value.node(), value.type().str() != changed
    users = [use.user for use in value.uses() if is_outer and use.offset == 0]
    sources = [x for user in users if _changes_container(user) for x in user.inputs()]
    if node.kind() == "prim::If":
        return sources + [list(block.outputs())[value.offset()] for block in node.blocks()]
    if node.kind() == "prim::Param":
        node = node.owningBlock().owningNode()
    if node is None:
        return sources
    schema = schema_of(node)
    if schema and not is_outer and _makes_container(schema):
        return sources
    if schema and not any(_is_generic(argument.type) for argument in schema.arguments):
        return sources
    return [*sources, *node.inputs(), *(x for block in node.blocks() for x in block.outputs())]


def _makes_container(schema: torch.FunctionSchema) -> bool:
    """Whether the result is always a new container, though it may have an operand's items."""
    return {effect & _SHARED for effect in table_effects(schema)} - {0} == {Effect.COLLECTED}


def _nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)


def _writes(node: Any, is_training: Callable[[Any], bool]) -> list[Any]:
    schema = schema_of(node)
    if schema is None:
        return []
    if not private.declares_writes(schema):
        return list(node.inputs())
    return written_operands(schema, list(node.inputs()), is_training)


def _may_alias(node: Any) -> set[int]:
    """The values that the node may make aliases, or containers, of each other."""
    schema, values = schema_of(node), list(node.inputs())
    if node.kind() == "prim::GetAttr":
        return set()
    # A custom operator's schema is not trusted to mark its views.
    if schema and schema.name.startswith("aten::"):
        values = [
            value
            for argument, effect, value in zip(
                schema.arguments, table_effects(schema), values, strict=False
            )
            if effect & _SHARED or argument.alias_info or _is_generic(argument.type)
        ]
    if not values and not list(node.blocks()):
        return set()
    values += node.outputs()
    for block in node.blocks():
        values += [*block.inputs(), *block.outputs()]
    return {value.unique() for value in values if value.type().kind() not in _IMMUTABLE}


def _is_generic(schema_type: Any) -> bool:
    """Operators on containers of any type pass the items on."""
    return schema_type.kind() == "VarType" or any(map(_is_generic, schema_type.containedTypes()))
