"""`freeze=True` for `jit`: which inputs of a graph become constants, and until when."""

import collections
import functools
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from tenon._guards import Source, constant_of, fetch
from tenon._memory import address_of
from tenon._native import Program, note_step, stamp_of
from tenon._program import ProgramCache

# An input that has been changed or replaced this often is no weight, and stays live from then on.
MOST_CHANGES = 16


class Frozen(NamedTuple):
    program: Program
    # Of the inputs that stay live.
    sources: tuple[Source, ...]
    # For `Guards.stamps`.
    stamps: tuple[tuple[Source, Any], ...] = ()


class Freezer:
    """Makes the programs of one callable, which share whatever is computed from its weights."""

    def __init__(self, programs: ProgramCache) -> None:
        self.programs = programs
        # Counts the times that all programs were given up. Their bindings must go too.
        self.thaw_count = 0
        self._stamps: weakref.WeakKeyDictionary[Program, list[tuple[Source, object]]]
        self._stamps = weakref.WeakKeyDictionary()
        # What any capture changes is state, even for the captures that only read it.
        self._written: set[int] = set()
        self._assigned: set[tuple[int, str]] = set()
        self._changes: collections.Counter[tuple[int, str]] = collections.Counter()

    def thaw(self) -> None:
        self.programs.clear()
        self._stamps.clear()
        self.thaw_count += 1

    def program(
        self,
        text: str,
        sources: Sequence[Source],
        written: Iterable[Any] = (),
        assigned: Iterable[tuple[object, str]] = (),
        live: Iterable[int] = (),
    ) -> Frozen:
        """The graph writes the tensors `written` and rebinds the places `assigned`. `live` has the
        ids of other tensors that must not be frozen."""
        if not self.programs.options.freeze:
            return Frozen(self.programs.get(text), tuple(sources))
        count_optimiser_steps()
        found = {i: fetch(source) for i, source in enumerate(sources)}
        excluded = set(live)
        tensors = {i: x for i, x in found.items() if id(x) not in excluded and stamp_of(x)}
        self._note_changes(tensors.values(), written, assigned)
        chosen = {
            i: tensor
            for i, tensor in tensors.items()
            if not (tensor.requires_grad and torch.is_grad_enabled())
            and not self._is_state(sources[i], tensor)
        }
        program = self.programs.get(text, chosen)
        self._stamps[program] = [(sources[i], stamp_of(tensor)) for i, tensor in chosen.items()]
        rest = tuple(source for i, source in enumerate(sources) if i not in chosen)
        return Frozen(program, rest, tuple((sources[i], x) for i, x in chosen.items()))

    def _note_changes(
        self, inputs: Iterable[Any], written: Iterable[Any], assigned: Iterable[tuple[object, str]]
    ) -> None:
        memories = {address_of(tensor) for tensor in written if stamp_of(tensor)}
        self._written |= memories & {address_of(tensor) for tensor in inputs}
        self._assigned |= {(id(owner), key) for owner, key in assigned}
        frozen = [pair for pairs in self._stamps.values() for pair in pairs]
        changed = {_identity(x) for x, stamp in frozen if stamp_of(fetch(x)) != stamp}
        self._changes.update(changed)
        if changed or any(self._is_state(source, fetch(source)) for source, _ in frozen):
            self.thaw()

    def _is_state(self, source: Any, tensor: torch.Tensor) -> bool:
        owner, key = source
        return (
            (id(owner), key) in self._assigned
            or address_of(tensor) in self._written
            or self._changes[_identity(source)] >= MOST_CHANGES
        )


@functools.cache
def count_optimiser_steps() -> None:
    """A fused optimiser leaves version counters alone, and may change just a row of a weight."""
    register_optimizer_step_post_hook(_note_step)


def _note_step(optimiser: torch.optim.Optimizer, args: object, kwargs: object) -> None:
    # A compiled step counts its writes.
    if not torch.compiler.is_dynamo_compiling():
        groups = optimiser.param_groups
        note_step(
            [
                x
                for group in groups
                for x in group["params"]
                if x.requires_grad or x.grad is not None
            ]
        )


def _identity(source: Any) -> tuple[int, str]:
    """The same for each capture that finds a tensor in this place, or in no module at all."""
    owner, key = source
    constant = constant_of(source)
    return id(owner if constant is None else constant), key
