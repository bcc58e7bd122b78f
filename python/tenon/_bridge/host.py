"""Finds the PyTorch operator that runs a node which Tenon lacks."""

import functools
import random
import re
import string
from collections.abc import Callable
from operator import call
from typing import Any, cast

import numpy as np
import torch

from tenon._bridge import private
from tenon._bridge.loans import Borrower, Loan
from tenon._core.arithmetic import NUMBER_FUNCTIONS
from tenon._core.arrays import refuse_device
from tenon._core.trees import map_leaves

Operator = Callable[..., Any]

# A node that calls its first operand, a Python function, with the others.
PYTHON_CALL = "python::call"

# The host is given copies of lists and dicts, so a change to one would be lost.
_WRITTEN_CONTAINER = re.compile(r"(\[\]|Dict\([^()]*\))\(\w!\)")
# Only TorchScript's interpreter can call an operator with any number of operands or results, or
# give it a future. From torch.ops, they crash.
_FOR_THE_INTERPRETER = re.compile(r"\.\.\.\) ->|-> \.\.\.$|\b(Future|Await)\(")
# Many operators of this namespace read the attributes of their node, and torch.ops gives them none.
# Nothing in a schema tells them apart, so these are the ones that are known not to.
_PLAIN_PRIMITIVES = re.compile(
    r"prim::(abs|data|device|dtype|grad|index|is_\w+|itemsize|layout|max|min|name|nbytes|rangelist"
    r"|requires_grad|type|AutogradAdd|IfThenElse|NumToTensor|ReductionSizes|StringIndex|TimePoint)"
)

# The Python types that each kind of schema type takes as they are, and then those that it converts.
_ACCEPTED: dict[str, tuple[tuple[type, ...], tuple[type, ...]]] = {
    "TensorType": ((torch.Tensor,), (int, float, bool)),
    "NumberType": ((int, float, bool, complex), ()),
    "IntType": ((int, torch.dtype, torch.layout, torch.memory_format), (bool,)),
    "SymIntType": ((int,), (bool,)),
    "FloatType": ((float,), (int,)),
    "ComplexType": ((complex,), ()),
    "BoolType": ((bool,), (int,)),
    "StringType": ((str,), ()),
    "DeviceObjType": ((str, torch.device), ()),
    "GeneratorType": ((torch.Generator,), ()),
    "NoneType": ((type(None),), ()),
    "TupleType": ((tuple,), ()),
    "DictType": ((dict,), ()),
}


def find_operator(
    name: str, overload: str | None, keywords: list[str], numpy: bool
) -> Operator | None:
    """A function from the node's operands to its results, or None if PyTorch has none either.

    `keywords` are the names of the last operands, where those were given by name.
    """
    if name in _IN_PYTHON:
        return _IN_PYTHON[name]
    # The TorchScript loader asks whether autograd would record this call. It never records arrays.
    if (name, overload) == ("aten::is_grad_enabled", "for_tensors"):
        return lambda: not numpy and torch.is_grad_enabled()
    namespace, _, short_name = name.partition("::")
    schemas = list(filter(_can_call, private.schemas_named(name)))
    if overload is not None:
        schemas = [schema for schema in schemas if schema.overload_name == overload]
    if not schemas:
        return None
    packet = getattr(getattr(torch.ops, namespace), short_name)
    overloads = [
        _Overload(getattr(packet, schema.overload_name or "default"), schema, keywords)
        for schema in schemas
    ]
    operator = overloads[0] if overload is not None else _Overloads(name, overloads)
    if numpy and name == "aten::manual_seed":
        return functools.partial(_seed_for_arrays, operator)
    return _with_borrower(operator, numpy)


def _with_borrower(operator: "_Overload | _Overloads", numpy: bool) -> Operator:
    """host.c calls the `borrower` instead if there are large weights, with a Loan for each."""

    def adapted(inner: Operator) -> Any:
        return functools.partial(_call_with_arrays, inner) if numpy else functools.partial(inner)

    function = adapted(operator)
    function.borrower = adapted(Borrower(operator, operator.schema_for))
    function.borrower.loan_type = Loan
    return cast(Operator, function)


def _can_call(schema: torch.FunctionSchema) -> bool:
    if schema.name.startswith("prim::") and not _PLAIN_PRIMITIVES.fullmatch(schema.name):
        return False
    text = str(schema)
    return not _WRITTEN_CONTAINER.search(text) and not _FOR_THE_INTERPRETER.search(text)


# torch.ops can call neither an operator with any number of arguments nor one on a list of any type.


def _format(template: str, *operands: Any) -> str:
    first, *pieces = template.split("{}")
    return first + "".join(f"{x}{piece}" for x, piece in zip(operands, pieces, strict=False))


def _print(template: str, values: tuple[Any, ...], named: dict[str, Any]) -> None:
    """The template comes from a file, so its fields may not reach into attributes or items."""
    print(_PlainFormatter().vformat(template, values, named))


class _PlainFormatter(string.Formatter):
    def get_field(self, field_name: str, args: Any, kwargs: Any) -> Any:
        if not re.fullmatch(r"\w+", field_name):
            raise NotImplementedError(f"Tenon prints only whole values, not {{{field_name}}}")
        return super().get_field(field_name, args, kwargs)


_IN_PYTHON: dict[str, Operator] = {
    **NUMBER_FUNCTIONS,
    PYTHON_CALL: call,
    "aten::format": _format,
    "higher_order::print": _print,
    "prim::tolist": lambda tensor, *declared_type: tensor.tolist(),
}


def _slice(
    items: list[Any], start: int | None = None, end: int | None = None, step: int = 1
) -> Any:
    return items[start:end:step]


class _Overload:
    """One overload, called as a node calls it: by position, but for the node's keywords."""

    def __init__(self, operator: Operator, schema: torch.FunctionSchema, named: list[str]) -> None:
        self.schema = schema
        self._operator = _slice if str(operator) == "aten.slice.t" else operator
        self._named = named
        self._keywords = [argument.name for argument in schema.arguments if argument.kwarg_only]
        self._positional_count = len(schema.arguments) - len(self._keywords)

    def __call__(self, *operands: Any) -> Any:
        # The graph already holds whatever casts autocast made when it was captured.
        if private.is_any_autocast_enabled():
            with private.without_autocast():
                return self(*operands)
        if self._keywords or self._named:
            positional, keywords = self._split(operands)
            keywords.update(zip(self._keywords, positional[self._positional_count :], strict=False))
            result = self._operator(*positional[: self._positional_count], **keywords)
        else:
            result = self._operator(*operands)
        return str(result) if type(result) is torch.device else result

    def schema_for(self, operands: tuple[Any, ...]) -> torch.FunctionSchema:
        return self.schema

    def _split(self, operands: tuple[Any, ...]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        count = len(operands) - len(self._named)
        return operands[:count], dict(zip(self._named, operands[count:], strict=False))

    def accepts(self, operands: tuple[Any, ...], converts: bool) -> bool:
        arguments = self.schema.arguments
        positional, given = self._split(operands)
        given.update(zip((argument.name for argument in arguments), positional, strict=False))
        return sum(argument.name in given for argument in arguments) == len(operands) and all(
            _fits(given[argument.name], argument.type, converts)
            if argument.name in given
            else argument.has_default_value()
            for argument in arguments
        )


class _Overloads:
    """Chooses by the operands' kinds, because TorchScript's text does not name overloads."""

    def __init__(self, name: str, overloads: list[_Overload]) -> None:
        self._name = name
        self._overloads = overloads
        self._chosen: dict[tuple[object, ...], _Overload] = {}

    def __call__(self, *operands: Any) -> Any:
        return self._overload_for(operands)(*operands)

    def schema_for(self, operands: tuple[Any, ...]) -> torch.FunctionSchema:
        return self._overload_for(operands).schema

    def _overload_for(self, operands: tuple[Any, ...]) -> _Overload:
        kinds = tuple(_kind(operand) for operand in operands)
        if kinds not in self._chosen:
            self._chosen[kinds] = self._choose(operands)
        return self._chosen[kinds]

    def _choose(self, operands: tuple[Any, ...]) -> _Overload:
        # Printed graphs give every argument, so the overload that needs fewest defaults is theirs.
        candidates = sorted(self._overloads, key=lambda overload: len(overload.schema.arguments))
        for converts in (False, True):
            for overload in candidates:
                if overload.accepts(operands, converts):
                    return overload
        given = ", ".join(type(operand).__name__ for operand in operands)
        schemas = "".join(f"\n    {overload.schema}" for overload in self._overloads)
        raise TypeError(f"{self._name} has no overload that takes ({given}). It has:{schemas}")


def _kind(operand: object) -> object:
    if isinstance(operand, list):
        return frozenset(_kind(item) for item in operand)
    return type(operand)


def _fits(operand: object, expected: Any, converts: bool) -> bool:
    kind = expected.kind()
    if kind == "OptionalType":
        return operand is None or _fits(operand, expected.getElementType(), converts)
    if kind == "ListType":
        if not isinstance(operand, list | tuple):  # `int[2] stride` also takes one int
            return converts and type(operand) is int and _fits(0, expected.getElementType(), False)
        return all(_fits(item, expected.getElementType(), converts) for item in operand)
    if kind not in _ACCEPTED:
        return kind in ("AnyType", "VarType")
    exact, converted = _ACCEPTED[kind]
    given = torch.Tensor if isinstance(operand, torch.Tensor) else type(operand)
    return given in exact or (converts and given in converted)


def _seed_for_arrays(manual_seed: Operator, *operands: Any) -> Any:
    """With arrays, the host's draws come from PyTorch's generator, but Tenon's from `random`."""
    if len(operands) == 1:  # the other overload seeds a Generator that it is given
        random.seed(operands[0])
    return manual_seed(*operands)


def _call_with_arrays(operator: Operator, *operands: Any) -> Any:
    """Runs the operator on tensors that share the arrays' memory."""
    arrays: dict[int, tuple[torch.Tensor, Any]] = {}

    def to_tensor(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        tensor = torch.from_numpy(value)
        arrays[id(tensor)] = tensor, value
        return tensor

    def to_array(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if not value.is_cpu:
            refuse_device(str(value.device))
        return arrays[id(value)][1] if id(value) in arrays else value.numpy()

    result = operator(*map_leaves(to_tensor, operands))
    if any(tensor.shape != array.shape for tensor, array in arrays.values()):
        raise NotImplementedError("a NumPy array cannot be reshaped in place; use PyTorch tensors")
    return map_leaves(to_array, result)
