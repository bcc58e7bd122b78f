"""`freeze=True` for `jit`: which inputs of a graph become constants, and until when."""

import collections
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch

from tenon._native import Program, stamp_of
from tenon._program import ProgramCache, Source, constant_of, constant_source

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
        return Frozen(program, rest, tuple(_guarded(sources[i], x) for i, x in chosen.items()))

    def _note_changes(
        self, inputs: Iterable[Any], written: Iterable[Any], assigned: Iterable[tuple[object, str]]
    ) -> None:
        memories = {_memory_of(tensor) for tensor in written if stamp_of(tensor)}
        self._written |= memories & {_memory_of(tensor) for tensor in inputs}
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
            or _memory_of(tensor) in self._written
            or self._changes[_identity(source)] >= MOST_CHANGES
        )


def fetch(source: Source) -> Any:
    """What a place holds now. None for a leaf, which is another with each call."""
    if isinstance(source, int):
        return None
    owner, key = source
    return owner.get(key) if isinstance(owner, dict) else getattr(owner, key, None)


def _memory_of(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _guarded(source: Any, tensor: torch.Tensor) -> tuple[Source, Any]:
    """Each call checks every frozen tensor. Holding one is not enough to keep its memory, which
    `share_memory_` or resizing its storage frees."""
    # Reading a scripted module's attribute takes longer than a small call.
    return source if isinstance(source[0], dict) else constant_source(tensor), tensor


def _identity(source: Any) -> tuple[int, str]:
    """The same for each capture that finds a tensor in this place, or in no module at all."""
    owner, key = source
    constant = constant_of(source)
    return id(owner if constant is None else constant), key
