"""Gives a host operator the large weights that lie in Tenon's memory, without a copy in each call.

One of PyTorch's own operators that only reads gets the memory itself. Any other might write to a
weight or keep it, whatever its schema says. So it gets a copy-on-write clone of one lasting copy.
"""

import ctypes
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from tenon._bridge import private, tensors
from tenon._bridge.effects import table_effects
from tenon._core.trees import leaves, map_leaves


@functools.lru_cache(maxsize=256)
def _bytes_type(size: int) -> Any:
    """ctypes would make the type again for each call, which takes longer than most operators."""
    return ctypes.c_char * size


@dataclass(eq=False, slots=True)
class Loan:
    """A constant of a model. native/program/host.c makes these."""

    address: int
    size: int  # in bytes
    dtype: str
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    owner: object  # keeps the memory alive

    def place(self) -> tuple[object, ...]:
        return self.address, self.dtype, self.sizes, self.strides

    def in_place(self) -> torch.Tensor:
        """It holds the owner, since a traceback or autograd may keep it beyond the call."""
        memory: Any = _bytes_type(self.size).from_address(self.address)
        memory.owner = self.owner
        flat = torch.frombuffer(memory, dtype=getattr(torch, self.dtype))
        return flat.as_strided(self.sizes, self.strides)


def _only_reads(schema: torch.FunctionSchema) -> bool:
    marked = any(argument.alias_info for argument in schema.arguments)
    return schema.name.startswith("aten::") and not marked and not any(table_effects(schema))


def _is_unobserved(operands: tuple[Any, ...]) -> bool:
    """A subclass would run its own code on every operand."""
    kinds = {type(x) for _, x in leaves(operands) if isinstance(x, torch.Tensor)}
    return kinds <= {torch.Tensor, torch.nn.Parameter}


def _apart_from(addresses: set[int], result: Any) -> Any:
    """Some operators build a result around an operand without saying so, as sparse tensors are."""
    if not isinstance(result, torch.Tensor):
        return result
    if not tensors.has_plain_storage(result):
        return result.clone()
    return tensors.copy_with_strides(result) if tensors.address_of(result) in addresses else result


def _is_intact(clone: torch.Tensor, kept: torch.Tensor) -> bool:
    if (clone.shape, clone.stride(), clone.dtype) != (kept.shape, kept.stride(), kept.dtype):
        return False
    if private.is_copy_on_write(clone) and not private.version_of(clone):
        return True
    return torch.equal(*(tensors.flat_memory(x).view(torch.uint8) for x in (clone, kept)))


class Borrower:
    """One node's operator, for calls that have loans among their operands."""

    def __init__(
        self,
        operator: Callable[..., Any],
        schema_for: Callable[[tuple[Any, ...]], torch.FunctionSchema],
    ) -> None:
        self._operator = operator
        self._schema_for = schema_for
        self._only_reads: dict[str, bool] = {}  # by overload
        self._kept: dict[tuple[object, ...], torch.Tensor] = {}  # of the latest call's loans

    def __call__(self, *operands: Any) -> Any:
        lent = {x: x.in_place() for _, x in leaves(operands) if type(x) is Loan}
        given = _replace(operands, lent)
        schema = self._schema_for(given)
        if schema.overload_name not in self._only_reads:
            self._only_reads[schema.overload_name] = _only_reads(schema)
        if self._only_reads[schema.overload_name] and _is_unobserved(given):
            addresses = {loan.address for loan in lent}
            return map_leaves(functools.partial(_apart_from, addresses), self._operator(*given))
        return self._call_with_clones(schema.name, operands, lent)

    def _call_with_clones(
        self, name: str, operands: tuple[Any, ...], lent: dict[Loan, torch.Tensor]
    ) -> Any:
        with torch.inference_mode(False):  # so that the clones count their writes
            earlier, kept = self._kept, {}
            for loan, tensor in lent.items():
                copy = earlier.get(loan.place())
                kept[loan.place()] = tensors.copy_with_strides(tensor) if copy is None else copy
            self._kept = kept
            clones = {loan: private.lazy_clone(kept[loan.place()]) for loan in lent}
        result = self._operator(*_replace(operands, clones))
        if name.startswith("aten::"):  # the loaders know what these write
            return result
        for position, operand in enumerate(operands):
            loans = (x for _, x in leaves(operand) if type(x) is Loan)
            if not all(_is_intact(clones[x], kept[x.place()]) for x in loans):
                raise RuntimeError(
                    f"{name} wrote to its operand {position}, which is a constant of the model; "
                    "if that is a weight, declare the write in the operator's schema"
                )
        return result


def _replace(operands: tuple[Any, ...], tensor_of: dict[Loan, torch.Tensor]) -> Any:
    return map_leaves(lambda x: tensor_of[x] if type(x) is Loan else x, operands)
