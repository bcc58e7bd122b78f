"""Makes the programs of one callable from Graph text, and decides what `freeze=True` freezes.

A frozen input becomes a constant of the program, so that what depends only on weights is computed
once. Each call checks the tensor's *stamp* (stamp.c), which changes when it is written or moved.
The front end then asks for a program again, and an input that keeps changing is left live.
"""

import collections
import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from tenon._bridge.host import find_operator
from tenon._bridge.tensors import address_of, default_dtype
from tenon._core.guards import Source, constant_of, fetch
from tenon._core.program import Host, Options, make_program
from tenon._native import Program, note_step, stamp_of

# An input that has been changed or replaced this often is no weight, and stays live from then on.
_MOST_CHANGES = 16
_PYTORCH = Host(default_dtype, find_operator)

# Dynamo makes a graph for each shape, and they have nothing in common but the weights that they are
# given. By the stamps of those weights, a program whose packed copies a new one can share.
_sharers: weakref.WeakValueDictionary[frozenset[object], Program] = weakref.WeakValueDictionary()


def stop_sharing() -> None:
    _sharers.clear()


class Frozen(NamedTuple):
    program: Program
    # Of the inputs that stay live.
    sources: tuple[Source, ...]
    # For a binding's `stamps`.
    stamps: tuple[tuple[Source, Any], ...]


class Freezer:
    """Captures that differ only in shapes or in the values of inputs write the same text, and get
    the same program, with its plans and kernels. Different programs share what is computed from the
    weights, and count their shapes together, so that kernels widen across captures."""

    def __init__(self, name: str, options: Options) -> None:
        self.name = name
        self.options = options
        self._listeners: list[weakref.WeakMethod[Callable[[], None]]] = []
        self._programs: weakref.WeakValueDictionary[tuple[object, ...], Program]
        self._programs = weakref.WeakValueDictionary()
        # For each program, the places that its constants came from, with their stamps.
        self._stamps: weakref.WeakKeyDictionary[Program, list[tuple[Source, Any]]]
        self._stamps = weakref.WeakKeyDictionary()
        # What any capture changes is state, even for the captures that only read it.
        self._written: set[int] = set()
        self._assigned: set[object] = set()
        self._changes: collections.Counter[object] = collections.Counter()

    def program(
        self,
        text: str,
        sources: Sequence[Source],
        *,
        weights: Mapping[int, torch.Tensor] | None = None,
        written: Iterable[Any] = (),
        assigned: Iterable[tuple[object, str]] = (),
        live: Iterable[int] = (),
    ) -> Frozen:
        """Any tensor that a source finds in a place may be frozen, unless `live` has its id. Of the
        call's own leaves only `weights` are, which has them by index. The graph writes the tensors
        `written`, and rebinds the places `assigned`."""
        chosen: dict[int, torch.Tensor] = {}
        if self.options.freeze:
            _count_optimiser_steps()
            chosen = self._choose(sources, set(live), written, assigned)
        stamps = [(sources[i], stamp_of(tensor)) for i, tensor in chosen.items()]
        if weights:
            chosen |= {
                i: weights[x] for i, x in enumerate(sources) if type(x) is int and x in weights
            }
            key = frozenset(map(stamp_of, weights.values()))
            program = _sharers[key] = self._make(text, chosen, _sharers.get(key))
        else:
            program = self._find_or_make(text, chosen)
        self._stamps[program] = stamps
        rest = tuple(source for i, source in enumerate(sources) if i not in chosen)
        return Frozen(program, rest, tuple((sources[i], x) for i, x in chosen.items()))

    def keep_highest_precision(self) -> None:
        """For code that changes PyTorch's precision as it runs. A program reads that setting once
        in a call, and so would round a product that the code meant to keep exact."""
        if self.options.precision is None:
            self.options = dataclasses.replace(self.options, precision="highest")

    def note_change(self, source: Source) -> None:
        self._changes[_identity(source)] += 1

    def keeps_changing(self, source: Source) -> bool:
        return self._changes[_identity(source)] >= _MOST_CHANGES

    def thaw(self) -> None:
        """Later programs will share nothing with earlier ones."""
        self._programs.clear()
        self._stamps.clear()
        for listener in list(self._listeners):
            if method := listener():
                method()

    def on_thaw(self, method: Callable[[], None]) -> None:
        """Whatever holds the old programs must let them go."""
        self._listeners = [*(x for x in self._listeners if x()), weakref.WeakMethod(method)]

    def forget_plans(self) -> None:
        for program in list(self._programs.values()):
            program.forget_plans()

    def _make(self, text: str, chosen: Mapping[int, Any], sharer: Program | None) -> Program:
        return make_program(text, self.name, self.options, _PYTORCH, chosen, sharer)

    def _find_or_make(self, text: str, chosen: Mapping[int, Any]) -> Program:
        constants = ((index, id(x)) for index, x in chosen.items())
        key = text, default_dtype(), self.options, *constants
        program = self._programs.get(key)
        if program is None:
            sharer = next(iter(self._programs.values()), None)
            program = self._programs[key] = self._make(text, chosen, sharer)
        return program

    def _choose(
        self,
        sources: Sequence[Source],
        live: set[int],
        written: Iterable[Any],
        assigned: Iterable[tuple[object, str]],
    ) -> dict[int, torch.Tensor]:
        """By input, the tensors in places that are weights, and not data or state."""
        found = enumerate(map(fetch, sources))
        tensors = {i: x for i, x in found if id(x) not in live and stamp_of(x)}
        memories = {address_of(tensor) for tensor in written if stamp_of(tensor)}
        self._written |= memories & set(map(address_of, tensors.values()))
        self._assigned |= {(id(owner), key) for owner, key in assigned}
        self._thaw_if_changed()
        return {
            i: tensor
            for i, tensor in tensors.items()
            if not (tensor.requires_grad and torch.is_grad_enabled())
            and not self._is_state(sources[i], tensor)
        }

    def _thaw_if_changed(self) -> None:
        frozen = [pair for pairs in self._stamps.values() for pair in pairs]
        changed = {_identity(x) for x, stamp in frozen if stamp_of(fetch(x)) != stamp}
        self._changes.update(changed)
        if changed or any(self._is_state(source, fetch(source)) for source, _ in frozen):
            self.thaw()

    def _is_state(self, place: Any, tensor: torch.Tensor) -> bool:
        owner, key = place
        return (
            (id(owner), key) in self._assigned
            or address_of(tensor) in self._written
            or self.keeps_changing(place)
        )


@functools.cache
def _count_optimiser_steps() -> None:
    """A fused optimiser leaves version counters alone, and may change just a row of a weight."""
    register_optimizer_step_post_hook(_note_step)


def _note_step(optimiser: torch.optim.Optimizer, args: object, kwargs: object) -> None:
    # A compiled step counts its writes.
    if not torch.compiler.is_dynamo_compiling():
        tensors = (x for group in optimiser.param_groups for x in group["params"])
        note_step([x for x in tensors if x.requires_grad or x.grad is not None])


def _identity(source: Source) -> object:
    """The same for each capture that finds a tensor in this leaf or place, or in no place."""
    if isinstance(source, int):
        return source
    owner, key = source
    constant = constant_of(source)
    return id(owner if constant is None else constant), key
