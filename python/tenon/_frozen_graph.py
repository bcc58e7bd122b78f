"""`freeze=True` for `torch.compile`.

Dynamo passes weights as arguments, and uses one graph for every module of a class, and for every
`torch.compile` of it. So a graph has a program for each set of weights that it meets, and each call
checks that they are unchanged. That costs little beside Dynamo's own guards.
"""

import collections
import functools
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch._dynamo.source import is_from_global_source, is_from_nonlocal_source
from torch._ops import OpOverload
from torch.fx import GraphModule, Node

from tenon._freeze import MOST_CHANGES, count_optimiser_steps
from tenon._guards import Guards, Source, fetch
from tenon._native import Binding, Program, stamp_of
from tenon._program import Options, make_program

# By the stamps of its weights, a program with which graphs for other shapes can share constants.
_sharers: weakref.WeakValueDictionary[frozenset[object], Program] = weakref.WeakValueDictionary()


def stop_sharing() -> None:
    _sharers.clear()


def mark_captured_inputs(module: GraphModule) -> None:
    """Gives globals and closures the mark that Dynamo gives to parameters and buffers, so that
    AOTAutograd lists them among the static inputs of its own graphs."""
    for node in module.graph.find_nodes(op="placeholder"):
        source = getattr(node.meta.get("grapharg"), "source", None)
        if source and (is_from_global_source(source) or is_from_nonlocal_source(source)):
            node.meta.setdefault("tensor_dict", {})["_dynamo_static_input_type"] = "unguarded"


def freezable_inputs(graph: GraphModule, static: Sequence[int], trains: bool) -> list[int]:
    return [
        index
        for index, node in enumerate(graph.graph.find_nodes(op="placeholder"))
        if index in static
        and isinstance(node.meta.get("val"), torch.Tensor)
        and not any(_may_write(user, node) for user in node.users)
        and not (trains and _requires_grad(node))
    ]


def _requires_grad(node: Node) -> bool:
    facts = node.meta.get("tensor_meta")
    return bool(node.meta["val"].requires_grad or (facts and facts.requires_grad))


def _may_write(user: Node, node: Node) -> bool:
    """The graph is functional, so only an input itself is ever written, and never a view of it."""
    if isinstance(user.target, OpOverload):
        return user.target._schema.is_mutable and user.args[0] is node
    return user.op != "output"


def _may_change_unseen(tensor: torch.Tensor) -> bool:
    """Another graph of the same code may write a buffer, and inference mode counts no writes."""
    return tensor.is_inference() and not isinstance(tensor, torch.nn.Parameter)


class FrozenGraph:
    def __init__(
        self, text: str, sources: Sequence[Source], freezable: list[int], options: Options
    ) -> None:
        count_optimiser_steps()
        self._text = text
        self._sources = sources
        self._freezable = freezable
        self._options = options
        self._changes: collections.Counter[int] = collections.Counter()
        # By the ids of the weights: their binding, their stamps, and weak references to them.
        self._entries: dict[tuple[int, ...], tuple[Binding, dict[int, object], list[Any]]] = {}

    def __call__(self, *inputs: Any) -> Any:
        entry = self._entries.get(self._key(inputs))
        result = entry[0](*inputs) if entry else NotImplemented
        while result is NotImplemented:
            result = self._freeze(inputs)(*inputs)
        return result

    def _key(self, inputs: Sequence[Any]) -> tuple[int, ...]:
        return tuple([id(inputs[index]) for index in self._freezable])

    def _freeze(self, inputs: Sequence[Any]) -> Binding:
        if stale := self._entries.pop(self._key(inputs), None):
            self._changes.update(i for i, old in stale[1].items() if stamp_of(inputs[i]) != old)
        kept = [
            index
            for index in self._freezable
            if self._changes[index] < MOST_CHANGES and not _may_change_unseen(inputs[index])
        ]
        if kept != self._freezable:
            self._freezable = kept
            self._entries.clear()
        key = self._key(inputs)
        stamps: dict[int, object] = {i: s for i in self._freezable if (s := stamp_of(inputs[i]))}
        # Dynamo's cache outlives a module, so it holds aliases, and only while the weights live.
        aliases = {index: inputs[index].detach() for index in stamps}
        watchers = [weakref.ref(inputs[i], functools.partial(self._drop, key, i)) for i in stamps]
        binding = self._bind(aliases, len(inputs), frozenset(stamps.values()))
        self._entries[key] = binding, stamps, watchers
        return binding

    def _drop(self, key: tuple[int, ...], index: int, reference: object) -> None:
        if self._entries.pop(key, None):
            self._changes[index] += 1

    def _bind(self, weights: dict[int, Any], input_count: int, state: frozenset[object]) -> Binding:
        literals = {i: x for i, source in enumerate(self._sources) if stamp_of(x := fetch(source))}
        frozen = weights | literals
        program = make_program(
            self._text, "torch.compile", self._options, frozen, _sharers.get(state)
        )
        # Graphs that have no weights are unrelated, and must not count their shapes together.
        if state:
            _sharers[state] = program
        sources = tuple(source for i, source in enumerate(self._sources) if i not in frozen)
        return Binding(program, input_count, sources, Guards(stamps=tuple(weights.items())))
