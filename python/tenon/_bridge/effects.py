"""What an operator does to its arguments besides reading them.

PyTorch's schemas leave some effects out: `dropout` may return its argument, and `batch_norm` writes
its running statistics. Tenon's operator table has those, so this asks both.
"""

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tenon import _native


class Effect(enum.IntFlag):
    """The bits of `tenon_effect`."""

    WRITTEN = 1
    WRITTEN_IN_TRAINING = 2
    EDITED = 4
    ALIASED = 8
    COLLECTED = 16


# The numbers of `tenon_kind`. An argument of any other type may be of several kinds.
_KINDS = {
    "BoolType": 1,
    "IntType": 2,
    "StringType": 4,
    "TensorType": 5,
    "ListType": 6,
    "DictType": 9,
}
_ANY_KIND = 8
_TRAINING_FLAGS = ("training", "use_input_stats")


@functools.cache
def _ask_table(name: str, kinds: bytes) -> tuple[Effect, ...]:
    return tuple(map(Effect, _native.operator_effects(name, kinds)))


def table_effects(schema: torch.FunctionSchema) -> tuple[Effect, ...]:
    """For each argument, what Tenon knows. Of a custom operator, only the schema can tell."""
    if not schema.name.startswith("aten::"):
        return (Effect(0),) * len(schema.arguments)
    kinds = bytes(_KINDS.get(argument.type.kind(), _ANY_KIND) for argument in schema.arguments)
    return _ask_table(schema.name, kinds)


def written_operands(
    schema: torch.FunctionSchema, operands: Sequence[Any], may_be_true: Callable[[Any], bool]
) -> list[Any]:
    """Those that a call may write. `may_be_true` is asked of the flag that turns training on."""
    pairs = list(zip(schema.arguments, operands, strict=False))
    if schema.is_mutable:
        return [operand for argument, operand in pairs if argument.is_write]
    effects = table_effects(schema)
    writes = Effect.WRITTEN
    if any(effect & Effect.WRITTEN_IN_TRAINING for effect in effects):
        flags = [operand for argument, operand in pairs if argument.name in _TRAINING_FLAGS]
        if all(map(may_be_true, flags)):
            writes |= Effect.WRITTEN_IN_TRAINING
    return [x for x, effect in zip(operands, effects, strict=False) if effect & writes]
