"""Which value of the graph each of a capture's tensors is, and what else is known of it."""

import contextlib
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from tenon._bridge import private, quantised
from tenon._bridge.private import OpOverload
from tenon._bridge.writer import Value
from tenon._core.errors import cannot_capture
from tenon._core.guards import constant_source
from tenon._native import GradientNeeded
from tenon._record.memory import Memories, Memory, layout_of
from tenon._record.numbers import Expression, Numbers, is_number
from tenon._record.shapes import Shapes
from tenon._record.undo import Undo

Sizes = frozenset[Expression]


@dataclass
class Tracked:
    """A tensor that the graph has a value for. It is held weakly, as the code itself holds it."""

    tensor: weakref.ref[torch.Tensor]
    value: Value
    is_input: bool
    # What its shape depends on, beside the signature: counters, or the data of tensors.
    shaped_by: Sizes = frozenset()
    # Whether it came from `detach`, directly or through views.
    is_detached: bool = False


def tensors_in(values: Any) -> list[torch.Tensor]:
    if issubclass(type(values), list | tuple | deque):
        return [tensor for value in values for tensor in tensors_in(value)]
    return [values] if isinstance(values, torch.Tensor) else []


class Tensors:
    def __init__(self, numbers: Numbers, undo: Undo, any_sizes: bool) -> None:
        self.numbers = numbers
        self.writer = numbers.writer
        self.follower = numbers.follower
        self.refuse = self.follower.refuse
        self.undo = undo
        self.shapes = Shapes(numbers, self.value_of, any_sizes)
        self.uses_cuda = False
        # Stands for the unknown sizes of a result such as that of `nonzero`.
        self.by_data: Sizes = frozenset([Expression(numbers, None, from_data=True)])
        self._tracked: dict[int, Tracked] = {}
        self._memories = Memories()
        # The ids of the quantised weights that have been checked.
        self._checked: set[int] = set()
        # By id, the arguments that nothing should refer to after the run.
        self._arguments: dict[int, weakref.ref[torch.Tensor]] = {}

    @contextlib.contextmanager
    def keeping_values(self) -> Iterator[None]:
        """A write gives a tensor a new value of the graph. After the block it has the old one."""
        before = dict(self._tracked)
        try:
            yield
        finally:
            self._tracked.update({key: x for key, x in before.items() if x.tensor() is not None})

    def memory_of(self, tensor: torch.Tensor) -> Memory:
        return self._memories.find_or_add(tensor, Memory())

    def allow_keeping(self, argument: torch.Tensor) -> None:
        self._arguments.pop(id(argument), None)

    def find(self, tensor: torch.Tensor) -> Tracked | None:
        tracked = self._tracked.get(id(tensor))
        return tracked if tracked and tracked.tensor() is tensor else None

    def _remember(self, tensor: torch.Tensor, tracked: Tracked, if_new: Memory) -> Value:
        self._tracked[id(tensor)] = tracked
        self.uses_cuda |= tensor.is_cuda
        memory = self._memories.find_or_add(tensor, if_new)
        if memory.tensors is not None:
            memory.tensors[layout_of(tensor)] = tracked
        return tracked.value

    def add_argument(self, alias: torch.Tensor, name: str, leaf: int, is_private: bool) -> None:
        """`is_private` is whether only the capture has the tensor and its storage object."""
        tracked = Tracked(weakref.ref(alias), self.writer.add_input(name, "Tensor", leaf), True)
        self._remember(alias, tracked, Memory(is_input=True, tensors={} if is_private else None))
        if is_private:
            self._arguments[id(alias)] = tracked.tensor

    def _add_captured(self, tensor: torch.Tensor) -> Value:
        """For a tensor that is no argument. The capture later finds the place that it came from."""
        known = self.follower.state.known.get(id(tensor))
        if known is None and self.follower.exchange:
            raise self.refuse(self.follower.exchange)
        name = known.name if known else "captured"
        value = self.writer.add_input(name, "Tensor", constant_source(tensor))
        self.undo.note_input(tensor)
        tracked = Tracked(weakref.ref(tensor), value, True)
        return self._remember(tensor, tracked, Memory(is_input=True, tensors=None))

    def _add_rewrapped(self, tensor: torch.Tensor, original: Tracked | None) -> Value:
        if original is None:
            raise self.refuse(cannot_capture("makes a tensor by means that PyTorch does not show"))
        operands = [original.value, type(tensor)]
        value = self.writer.call_python(torch.Tensor.as_subclass, operands, "Tensor")
        tracked = Tracked(weakref.ref(tensor), value, False, original.shaped_by)
        return self._remember(tensor, tracked, Memory())

    def value_of(self, operand: Any) -> Any:
        """The operand for the writer. A tensor that is met for the first time becomes an input."""
        if isinstance(operand, list | tuple):
            return [self.value_of(item) for item in operand]
        if is_number(operand):
            return self.numbers.write(operand)
        if not isinstance(operand, torch.Tensor):
            return operand
        if tracked := self.find(operand):
            return tracked.value
        memory = self._memories.find(operand)
        if memory is None or memory.tensors is None:
            return self._add_captured(operand)
        return self._add_rewrapped(operand, memory.tensors.get(layout_of(operand)))

    def is_constant(self, tensor: torch.Tensor) -> bool:
        memory = self._memories.find(tensor)
        return memory is not None and memory.is_constant

    def is_input(self, tensor: torch.Tensor) -> bool:
        tracked = self.find(tensor)
        return tracked is None or tracked.is_input

    def shape_causes(self, values: Any) -> Sizes:
        """The numbers, not yet pinned, on which the shapes of these tensors depend."""
        found = (self.find(tensor) for tensor in tensors_in(values))
        return frozenset(x for each in found if each for x in each.shaped_by if not x.is_pinned)

    def note_shape_depends_on(self, tensor: torch.Tensor, size: Expression) -> None:
        self._tracked[id(tensor)].shaped_by |= {size}

    def fix_shapes(self, tensors: Any) -> bool:
        """Makes the tensors' layouts the same in every call. False if one depends on data."""
        for tensor in tensors_in(tensors) if self.shapes.vary else ():
            self.shapes.expect_layout(tensor)
        return self.pin_causes(tensors, None)

    def pin_causes(self, tensors: Any, reason: str | None) -> bool:
        """Pins the numbers that decide the tensors' shapes. One that depends on data cannot be
        pinned: with a `reason` the capture is then refused, and without one this returns False."""
        shape_causes = self.shape_causes(tensors)
        for size in shape_causes:
            if reason or not size.from_data:
                size.pin(reason or "")
        return not any(size.from_data for size in shape_causes)

    def fix_offset(self, tensor: torch.Tensor) -> bool:
        """Makes the tensor start at the same place of its storage in every call, if it can."""
        self.shapes.give_up("reads where a tensor starts")
        self.value_of(tensor)
        memory = self.memory_of(tensor)
        for tracked in self._tracked.values():
            base = tracked.tensor() if tracked.is_input else None
            if base is not None and self._memories.find(base) is memory:
                offset = torch.Tensor.storage_offset
                self.follower.state.watch_tensor_attribute(base, offset, offset(base))
        return not memory.has_positions and self.fix_shapes([tensor])

    def watch_requires_grad(self, tensor: torch.Tensor) -> None:
        state = self.follower.state
        if id(tensor) in state.known or id(tensor) in self.follower.reach.walk.argument_tensors:
            state.watch_tensor_attribute(tensor, "requires_grad", tensor.requires_grad)

    def has_survivors(self) -> bool:
        """Whether something still refers to a tensor that varies from call to call."""
        views = [x.tensor for x in self._tracked.values() if not x.is_input]
        tensors = (reference() for reference in (*self._arguments.values(), *views))
        # `nn.Parameter` keeps a tensor's memory in an object that the recorder never sees.
        return self._memories.has_computed() or any(
            x is not None and not self.is_constant(x) for x in tensors
        )

    def autograd_step(self, result: Any) -> Callable[[torch.Tensor], torch.Tensor] | None:
        """What gives a result of the graph, which knows no autograd, eager's `requires_grad`."""
        tracked = self.find(result) if isinstance(result, torch.Tensor) else None
        memory = self._memories.find(result) if tracked else None
        if tracked is None or memory is None or tracked.is_input:
            return None
        if memory.is_input:
            return torch.Tensor.detach if tracked.is_detached else None
        return torch.Tensor.requires_grad_ if result.requires_grad else None

    def check_quantised(self, weight: torch.Tensor) -> None:
        tracked, known = self.find(weight), self.follower.state.known.get(id(weight))
        if id(weight) not in self._checked and (known or tracked):
            self._checked.add(id(weight))
            with private.without_dispatch_modes():
                quantised.check_weight(self.name_of(weight), weight)

    def name_of(self, tensor: torch.Tensor) -> str:
        """Of a weight or an argument."""
        known = self.follower.state.known.get(id(tensor))
        return known.name if known else str(self.value_of(tensor).name)

    def check_gradient(self, tensor: torch.Tensor) -> None:
        if tensor.requires_grad and torch.is_grad_enabled():
            error = GradientNeeded(self.value_of(tensor).name)
            if id(tensor) not in self._arguments:
                vars(error)["tensor"] = tensor if self.is_input(tensor) else None
            raise self.refuse(error)

    def runs_on_inner_tensors(self, tensor: torch.Tensor) -> bool:
        """Whether it is a quantised weight, or a subclass that the code has made."""
        if quantised.is_quantised(tensor):
            return True
        is_old = self.find(tensor) or id(tensor) in self.follower.state.known
        return private.has_own_dispatch(tensor) and not is_old

    def follow_detach(self, operator: OpOverload, inputs: list[torch.Tensor], result: Any) -> None:
        base = self.find(inputs[0]) if inputs else None
        if base is None or not (operator is torch.ops.aten.detach.default or base.is_detached):
            return
        for tensor in tensors_in(result):
            if self._memories.find(tensor) is self._memories.find(inputs[0]):
                self._tracked[id(tensor)].is_detached = True

    def track(self, result: Any, values: Any, is_constant: bool, shaped_by: Sizes) -> None:
        if isinstance(result, list | tuple):
            for item, value in zip(result, values, strict=True):
                self.track(item, value, is_constant, shaped_by)
        elif isinstance(result, torch.Tensor):
            known = self.find(result)
            is_input = known is not None and known.is_input
            tracked = Tracked(weakref.ref(result), values, is_input, shaped_by)
            self._remember(result, tracked, Memory(is_constant=is_constant))
        elif result is not None and not is_constant:
            raise self.refuse(cannot_capture("calls an operator that returns tensors and numbers"))
