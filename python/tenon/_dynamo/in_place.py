"""Turns AOTAutograd's functional updates of an input back into the writes that they were.

For `cache[:, :, position] = key`, AOTAutograd makes an updated copy of the whole cache, has later
operators read that, and ends the graph by copying it all into the input. Written in place, as the
user's own code had it, the same update stores one row.
"""

import operator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from tenon._bridge import private
from tenon._bridge.private import OpOverload
from tenon._dynamo.marks import CONTENTS_OF

_aten = torch.ops.aten

# Each has an in-place form with the same overloads.
_INDEXED = {
    _aten.index_put,
    _aten.index_copy,
    _aten.index_add,
    _aten.index_fill,
    _aten.scatter,
    _aten.scatter_add,
    _aten.scatter_reduce,
}
# `(base, part, *place)`, and the view of `(base, *place)` that gets the part.
_OF_VIEWS = {_aten.select_scatter: _aten.select.int, _aten.slice_scatter: _aten.slice.Tensor}
_READS_NO_ELEMENTS = {_aten.sym_size, _aten.sym_stride, _aten.sym_numel, _aten.sym_storage_offset}


def restore_writes(graph: Graph) -> None:
    """For inference only: a backward graph may need a copy that the forward graph made."""
    for write in graph.find_nodes(op="call_function", target=_aten.copy_.default):
        target: Any = write.args[0]
        updates = _updates_leading_to(write)
        if updates and _only_the_latest_is_read(write, updates) and _nothing_moves(write, updates):
            for update in updates:
                _write_in_place(update, target)
            # This copies nothing, but still marks the input as written.
            write.args = (target, target)


def order_writes(graph: Graph) -> None:
    """Writes each input wherever the user's code did, so that a write stands if a later operator
    raises. Where none can, the tracer stores only the last contents."""
    last_writes = graph.find_nodes(op="call_function", target=_aten.copy_.default)
    _add_earlier_writes(graph, {write.args[0]: write for write in last_writes})
    _advance(graph, last_writes)


def _add_earlier_writes(graph: Graph, last_writes: dict[Any, Node]) -> None:
    """An input that needs gradients has no last write: AOTAutograd makes it after the graph."""
    order = {node: position for position, node in enumerate(graph.nodes)}
    inputs = {repr(node.meta.get("desc")): node for node in graph.find_nodes(op="placeholder")}
    for contents in order:
        for name in contents.meta.get(CONTENTS_OF, ()):
            target = inputs.get(name)
            last = last_writes.get(target)
            if not target or (last and last.args[1] in (contents, target)):
                continue
            readers = _readers(target) - ({last, graph.output_node()} if last else set())
            if all(order.get(reader, 0) <= order[contents] for reader in readers):
                with graph.inserting_after(contents):
                    write = graph.call_function(_aten.copy_.default, (target, contents))
                write.meta = {**contents.meta, "val": target.meta["val"]}


def _advance(graph: Graph, last_writes: list[Node]) -> None:
    """Moves each from the end of the graph to where its contents are computed."""
    order = {node: position for position, node in enumerate(graph.nodes)}
    for write in last_writes:
        target, contents = write.args[:2]
        # A copy from an input stays, and so keeps its order with any write to that input.
        if _is_input(target) and isinstance(contents, Node) and not _is_input(_owner(contents)):
            readers = _readers(target) - {write, graph.output_node()}
            last = max([contents, *readers], key=order.__getitem__)
            if order[last] < order[write]:
                last.append(write)


def _is_input(node: Any) -> bool:
    return isinstance(node, Node) and node.op == "placeholder"


def _readers(node: Any) -> set[Node]:
    """All that use its memory, directly or through views."""
    users = {user for user in node.users if _family(user) not in _READS_NO_ELEMENTS}
    return users.union(*map(_readers, filter(_is_view, users)))


def _family(node: Node) -> Any:
    return getattr(node.target, "overloadpacket", None)


def _is_view(node: Node) -> bool:
    if isinstance(node.target, OpOverload):
        return bool(node.target.is_view) or _family(node) is _aten._unsafe_view
    return node.target is operator.getitem


def _owner(node: Any) -> Any:
    """The node whose memory this is."""
    while isinstance(node, Node) and _is_view(node):
        node = node.args[0]
    return node


def _updates_leading_to(write: Node) -> list[Node]:
    """Those that make, from the input itself, what is copied into it. They are in order."""
    versions = dict.fromkeys([write.args[0]])
    for node in write.graph.nodes:
        is_update = _family(node) in _INDEXED or _family(node) in _OF_VIEWS
        if is_update and _owner(node.args[0]) in versions:
            versions[node] = None
    needed = {_owner(write.args[1])}
    updates: list[Any] = list(versions)[1:]
    for update in reversed(updates):
        if update in needed:
            needed.update(map(_owner, update.args[: 2 if _family(update) in _OF_VIEWS else 1]))
    return [update for update in updates if update in needed]


def _only_the_latest_is_read(write: Node, updates: list[Node]) -> bool:
    """Whether no operator needs contents that an update in place would have overwritten."""
    latest = write.args[0]
    versions = {latest, *updates}
    for node in write.graph.nodes:
        if _is_view(node) or _family(node) in _READS_NO_ELEMENTS:
            continue
        read: list[Node] = []
        is_write = node in versions or node is write
        torch.fx.map_arg((node.args[is_write:], node.kwargs), read.append)
        if any(owner in versions and owner is not latest for owner in map(_owner, read)):
            return False
        latest = node if node in versions else latest
    return True


def _nothing_moves(write: Node, updates: list[Node]) -> bool:
    """Whether each copy that would be left out has the same elements on both sides. With `out=`,
    the input can be given an update of its own transpose, or one part of it another part."""
    target: Any = write.args[0]
    # What each version, and each view of one, becomes once the updates are in place.
    views = {target: target.meta["val"]}
    for node in write.graph.nodes:
        if node in updates:
            views[node] = views[node.args[0]]
        elif _is_view(node) and node.args[0] in views:
            try:
                views[node] = _apply(node.target, node.args, node.kwargs, views)
            except (RuntimeError, ValueError):  # a copy's strides allowed this view
                return False
    copies = [(views[target], views[write.args[1]])]
    for update in updates:
        base, part, *place = update.args
        if _family(update) in _OF_VIEWS and part in views:
            slot = _apply(_OF_VIEWS[_family(update)], (base, *place), update.kwargs, views)
            copies.append((slot, views[part]))
    return all(statically_known_true(sym_eq(_layout(a), _layout(b))) for a, b in copies)


def _apply(view: Any, args: Any, kwargs: Any, views: dict[Node, Any]) -> Any:
    args, kwargs = torch.fx.map_arg((args, kwargs), lambda x: views.get(x, x.meta["val"]))
    return view(*args, **kwargs)


def _layout(tensor: torch.Tensor) -> tuple[Any, ...]:
    """The stride of a dimension with one element means nothing."""
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    strides = [0 if statically_known_true(size == 1) else stride for size, stride in pairs]
    return tensor.storage_offset(), *tensor.shape, *strides


def _write_in_place(update: Any, target: Node) -> None:
    """The updates before it are in place already, so its base is a view of the target."""
    base, graph, family = update.args[0], update.graph, _family(update)
    update.replace_all_uses_with(base)
    if family in _INDEXED:
        update.target = getattr(
            getattr(_aten, f"{family.__name__}_"), private.overload_of(update.target)
        )
    elif _owner(update.args[1]) is target:
        graph.erase_node(update)
    else:
        part, *place = update.args[1:]
        with graph.inserting_before(update):
            view = graph.call_function(_OF_VIEWS[family], (base, *place), update.kwargs)
        view.meta = update.meta = {**update.meta, "val": part.meta["val"]}
        update.target, update.args, update.kwargs = _aten.copy_.default, (view, part), {}
