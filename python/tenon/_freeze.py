"""`freeze=True` for `jit`: which inputs of a graph become constants, and until when."""

import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch

from tenon._native import Program, stamp_of
from tenon._program import ProgramCache, Source, constant_source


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
        return Frozen(program, rest, _sentinel(sources, chosen))

    def _note_changes(
        self, inputs: Iterable[Any], written: Iterable[Any], assigned: Iterable[tuple[object, str]]
    ) -> None:
        memories = {_memory_of(tensor) for tensor in written if stamp_of(tensor)}
        self._written |= memories & {_memory_of(tensor) for tensor in inputs}
        self._assigned |= {(id(owner), key) for owner, key in assigned}
        for source, stamp in [pair for pairs in self._stamps.values() for pair in pairs]:
            tensor = fetch(source)
            if stamp_of(tensor) != stamp or self._is_state(source, tensor):
                self.thaw()
                return

    def _is_state(self, source: Any, tensor: torch.Tensor) -> bool:
        owner, key = source
        return (id(owner), key) in self._assigned or _memory_of(tensor) in self._written


def fetch(source: Source) -> Any:
    """What a place holds now. None for a leaf, which is another with each call."""
    if isinstance(source, int):
        return None
    owner, key = source
    return owner.get(key) if isinstance(owner, dict) else getattr(owner, key, None)


def _memory_of(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _sentinel(sources: Sequence[Any], frozen: dict[int, Any]) -> tuple[tuple[Source, Any], ...]:
    """Checking every weight would slow each call. Loading, training, converting or moving a model
    changes all of them, so one is enough to notice that."""
    if not frozen:
        return ()
    index = max(frozen, key=lambda i: (frozen[i].is_floating_point(), frozen[i].numel()))
    # Reading a scripted module's attribute takes longer than a small call.
    is_quick = isinstance(sources[index][0], dict)
    return ((sources[index] if is_quick else constant_source(frozen[index]), frozen[index]),)
