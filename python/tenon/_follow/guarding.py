"""Turns the state that a capture has touched into guards, and into sources for its tensors."""

import collections
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch

from tenon._core.errors import cannot_capture
from tenon._core.guards import ABSENT, Entry, Rule, Slot, Source, Watch, constant_source
from tenon._follow.holders import Holder, Scripted
from tenon._follow.state import State, is_tensor
from tenon._native import same_value

# A function that has more tensors than this is taken to compare other things with `is`.
_MOST_COMPARED = 8


class Guarding:
    """Use it only after `Opening`."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._steps = state.steps
        # By the id of a tensor, each place or step that gives it.
        self._sources: dict[int, list[Source]] = collections.defaultdict(list)

    def guards(self, leaves: dict[int, Slot]) -> tuple[list[Watch], list[Callable[[], bool]]]:
        """Adds steps, and returns watches and checks. `leaves` has the slots of tensor arguments,
        by id."""
        for holder in self._state.holders.values():
            for key, value in holder.before.items():
                if is_tensor(value) and id(value) not in self._state.quantised:
                    self._sources[id(value)].append(holder.place(key))
        self._guard_tensor_attributes(leaves)
        self._guard_ties(leaves)
        self._guard_distinct(leaves)
        for question, answer in self._state.answers.items():
            self._steps.require(self._steps.add(*question), answer)

        def rules(holder: Holder, key: Any, value: Any) -> Entry:
            is_opened = id(value) in self._steps.found
            is_loose = is_opened or (is_tensor(value) and not self._is_fixed(value))
            if is_loose or key in holder.loose:
                return key, Rule.TYPE, type(value)
            return key, Rule.SAME, value

        holders = self._state.holders.values()
        watches = [
            *self._state.classes.values(),
            *(self._steps.final_watch(x) for each in holders for x in each.watches(rules)),
        ]
        return watches, [holder.check(rules) for holder in holders if isinstance(holder, Scripted)]

    def source_of(self, tensor: torch.Tensor) -> Source | None:
        """After `guards`: where each call finds the tensor. None if it is always this one."""
        sources = self._sources.get(id(tensor))
        return sources[0] if sources else None

    def guard_layouts(self, inputs: Iterable[object]) -> None:
        """A binding checks the layouts of its inputs. Other tensors that the code looked at become
        the results of steps, which it checks too. A quantised weight keeps its layout."""
        for number in self._state.used_tensors - {*map(id, inputs), *self._state.quantised}:
            self._slot_of(self._state.known[number].value)

    def _is_fixed(self, tensor: object) -> bool:
        """Whether a tuple or the like holds it, where no later call could find another."""
        return bool(self._state.fixed_in.get(id(tensor)))

    def _slot_of(self, tensor: torch.Tensor, source: Source | None = None) -> Slot:
        source = self.source_of(tensor) if source is None else source
        if source is None:
            return self._steps.add(operator.getitem, (tensor,), 0)
        return Slot(source) if isinstance(source, int) else self._steps.fetch(source)

    def _guard_ties(self, leaves: dict[int, Slot]) -> None:
        """One tensor may be in several places, as tied weights are. A recording cannot tell which
        of them the code read, so in later calls they must all still hold one tensor."""
        # These are arguments that the code got as they are, and can also reach by another way.
        for number in leaves.keys() & self._state.known.keys():
            self._sources[number][:0] = [leaves[number]]
            if len(self._sources[number]) == 1:
                self._sources[number].append(constant_source(self._state.known[number].value))
        for number, sources in self._sources.items():
            tensor = self._state.known[number].value if number in self._state.known else None
            if tensor is not None and len(sources) > 1:
                first, *others = [self._slot_of(tensor, source) for source in sources]
                for other in others:
                    self._steps.require(self._steps.add(operator.is_, first, other), True)

    def _guard_distinct(self, leaves: dict[int, Slot]) -> None:
        """Tensors that the code may have compared with `is` must stay different objects."""
        groups = (group for group in self._state.compared.values() if len(group) <= _MOST_COMPARED)
        pairs = {pair for group in groups for pair in itertools.combinations(sorted(group), 2)}
        for pair in pairs:
            if set(pair) <= leaves.keys():  # the signature tells two arguments apart
                continue
            slots = [
                leaves[x] if x in leaves else self._slot_of(self._state.known[x].value)
                for x in pair
            ]
            self._steps.require(self._steps.add(operator.is_, *slots), False)

    def _guard_tensor_attributes(self, leaves: dict[int, Slot]) -> None:
        for (number, name), (tensor, value) in self._state.tensor_attributes.items():
            owner = leaves[number] if number in leaves else self._slot_of(tensor)
            call = (getattr, owner, name, ABSENT) if type(name) is str else (name, owner)
            slot = self._steps.add(*call)
            if is_tensor(value) and not self._is_fixed(value):
                self._sources[id(value)].append(slot)
            else:
                self._steps.require(slot, value)
        self._state.tensor_attributes.clear()
        while self._state.tensor_dicts:
            tensor, before = self._state.tensor_dicts.popitem()[1]
            if not same_value(tuple(vars(tensor).items()), before):
                raise cannot_capture("assigns to an attribute of a tensor that outlives the call")
