"""Writes Graph text, one node at a time, for all three ways of capturing PyTorch code."""

import contextlib
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tenon._bridge import cuda, private
from tenon._bridge.host import PYTHON_CALL
from tenon._bridge.private import OpOverload
from tenon._bridge.tensors import DTYPE_NUMBERS
from tenon._core.guards import Source, constant_source

# TorchScript's numbers for the values of its enumerations. Others are passed as Python objects.
_ENUMERATIONS: dict[object, int] = {
    **dict(DTYPE_NUMBERS.items()),
    torch.strided: 0,
    torch.contiguous_format: 0,
    torch.preserve_format: 1,
    torch.channels_last: 2,
    torch.channels_last_3d: 3,
}
_TYPE_NAMES: list[tuple[Any, str]] = [
    (torch.Tensor, "Tensor"),
    (bool | torch.SymBool, "bool"),
    (int | torch.SymInt, "int"),
    (float | torch.SymFloat, "float"),
    (str, "str"),
    (type(None), "NoneType"),
]
_SCHEMA_TYPE_NAMES = {
    "TensorType": "Tensor",
    "BoolType": "bool",
    "SymBoolType": "bool",
    "IntType": "int",
    "SymIntType": "int",
    "FloatType": "float",
    "SymFloatType": "float",
    "NumberType": "Scalar",
    "StringType": "str",
    "DeviceObjType": "Device",
    "NoneType": "NoneType",
}
_INT64 = range(-(2**63), 2**63)


@dataclass(frozen=True, eq=False)
class Value:
    """A value of the graph that is being written."""

    name: str
    type: str

    def __str__(self) -> str:
        return f"%{self.name}"


def type_of(example: object) -> str:
    """The type in Graph text of a Python value."""
    return next((name for kinds, name in _TYPE_NAMES if isinstance(example, kinds)), "Any")


def schema_type_text(schema_type: Any) -> str:
    """The type in Graph text of one of TorchScript's types."""
    kind = schema_type.kind()
    if kind in ("ListType", "OptionalType"):
        suffix = "[]" if kind == "ListType" else "?"
        return schema_type_text(schema_type.getElementType()) + suffix
    if kind == "TupleType":
        return f"({', '.join(map(schema_type_text, schema_type.elements()))})"
    return _SCHEMA_TYPE_NAMES.get(kind, "Any")


def literal(value: object) -> str | None:
    """How an attribute spells the value, or None if it cannot."""
    if isinstance(value, int):
        return str(int(value)) if int(value) in _INT64 else None
    if isinstance(value, float):
        text = repr(float(value))
        is_negative_nan = text == "nan" and math.copysign(1.0, value) < 0
        return None if is_negative_nan else text
    if isinstance(value, str) and value.isascii() and value.isprintable():
        return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return None


def all_arguments(
    operator: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Any]:
    """The operator's arguments in the order of its schema, with the defaults filled in."""
    arguments = []
    parameters: list[Any] = private.schema_of(operator).arguments
    for index, argument in enumerate(parameters):
        given = index < len(args)
        value = args[index] if given else kwargs.get(argument.name, argument.default_value)
        if argument.N and type(value) is int:  # `int[2] stride` also takes one int
            value = [value] * argument.N
        arguments.append(value)
    return arguments


class GraphWriter:
    """Collects a graph. An operand may be a Value, a Python constant, or a list of operands."""

    def __init__(self) -> None:
        self.sources: list[Source] = []
        self._inputs: list[Value] = []
        # Constants come before everything else, so that they are in scope in every block.
        self._constants: dict[str, Value] = {}
        self._objects: dict[int, Value] = {}
        self._current_device: Value | None = None
        self._lines: list[str] = []
        self._expectations: set[int] = set()  # the numbers of their lines
        self._names: set[str] = set()
        self._depth = 1
        self._comment = ""

    def set_place(self, path: str | None, line: int = 0) -> None:
        """Sets the source line that errors and explanations will quote for the next nodes."""
        name = "".join(c if c.isprintable() else "?" for c in os.path.basename(path or ""))
        self._comment = f" # {name}:{line}:0" if name else ""

    def new_value(self, type: str, hint: str = "") -> Value:
        stem = re.sub(r"[^A-Za-z0-9_.]", "_", hint).strip(".")
        name = stem if re.match("[A-Za-z_]", stem) else str(len(self._names))
        while name in self._names:
            name += f".{len(self._names)}"
        self._names.add(name)
        return Value(name, type)

    def add_input(self, hint: str, type: str, source: Source) -> Value:
        self._inputs.append(self.new_value(type, hint))
        self.sources.append(source)
        return self._inputs[-1]

    def source_of(self, value: Value) -> Source | None:
        return self.sources[self._inputs.index(value)] if value in self._inputs else None

    # ---- Operands ----

    def operand(self, value: Any) -> Value:
        if isinstance(value, Value):
            return value
        if isinstance(value, list | tuple):
            items = [self.operand(item) for item in value]
            return self.node("prim::ListConstruct", items, _list_type(items))
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            value = _ENUMERATIONS.get(value, value)
        if value is None:
            return self._constant("NoneType", "")
        is_device = isinstance(value, torch.device)
        text = literal(str(value) if is_device else value)
        if text is None or (is_device and value.type == "cuda" and not cuda.is_cuda(value)):
            return self._object(value)
        return self._constant("Device" if is_device else type_of(value), f"[value={text}]")

    def destination(self, operand: Any) -> Any:
        """An operand of an operator that makes tensors. The library needs a GPU's number, so a bare
        "cuda" becomes the current device."""
        if not cuda.means_current_device(operand):
            return operand
        if torch.cuda.device_count() == 1:
            return torch.device("cuda", 0)
        if self._current_device is None:
            source = cuda.CurrentDevice(), "name"
            self._current_device = self.add_input("current_device", "Device", source)
        return self._current_device

    def _constant(self, type: str, attributes: str) -> Value:
        definition = f"{type} = prim::Constant{attributes}()"
        if definition not in self._constants:
            self._constants[definition] = self.new_value(type)
        return self._constants[definition]

    def _object(self, value: object) -> Value:
        """What has no text form is an extra input. Its source keeps it, and so its id, alive."""
        if id(value) not in self._objects:
            type = "Any" if isinstance(value, int) else type_of(value)
            self._objects[id(value)] = self.add_input("constant", type, constant_source(value))
        return self._objects[id(value)]

    # ---- Nodes ----

    def nodes(
        self,
        name: str,
        operands: Sequence[Any],
        types: Sequence[str],
        attributes: Mapping[str, str] | None = None,
    ) -> list[Value]:
        """Writes a node with an output of each type. Attributes are already spelled."""
        inputs = _join([self.operand(operand) for operand in operands])
        outputs = [self.new_value(type) for type in types]
        listed = ", ".join(f"{key}={text}" for key, text in (attributes or {}).items())
        head = f"{name}[{listed}]" if listed else name
        self._write(f"{_declare(outputs)} = {head}({inputs}){self._comment}")
        return outputs

    def node(self, name: str, operands: Sequence[Any], type: str) -> Value:
        return self.nodes(name, operands, [type])[0]

    def expect(self, found: Any, expected: Any) -> None:
        """A call for which the two differ must be captured again."""
        self.nodes("python::expect", [found, expected], [])
        self._expectations.add(len(self._lines) - 1)

    def commit(self) -> None:
        """Comes before the first node that has an effect, in a graph with expectations."""
        self.nodes("python::commit", [], [])
        self._expectations.add(len(self._lines) - 1)

    def drop_expectations(self) -> None:
        self._lines = [x for i, x in enumerate(self._lines) if i not in self._expectations]

    def call(self, operator: OpOverload, arguments: Sequence[Any], example: Any) -> Any:
        """Writes an operator's node, and returns Values arranged like `example`, its result."""
        schema = private.schema_of(operator)
        types = [schema_type_text(result.type) for result in schema.returns]
        if operator.namespace == "aten" and "Tensor" in types:
            arguments = [self.destination(argument) for argument in arguments]
        outputs = self.nodes(
            schema.name, arguments, types, {"overload": f'"{schema.overload_name}"'}
        )
        if len(outputs) <= 1:
            return self.unpack(outputs[0], example) if outputs else None
        examples = [None] * len(outputs) if example is None else example
        return [self.unpack(output, item) for output, item in zip(outputs, examples, strict=True)]

    def call_python(
        self, function: Callable[..., Any], operands: Sequence[Any], type: str
    ) -> Value:
        return self.node(PYTHON_CALL, [function, *operands], type)

    def unpack(self, value: Value, example: Any) -> Any:
        """The value itself or, if the example is a list or tuple, a list of its items."""
        if not isinstance(example, list | tuple):
            return value
        is_list = value.type.endswith("[]") or isinstance(example, list)
        name = "prim::ListUnpack" if is_list else "prim::TupleUnpack"
        items = self.nodes(name, [value], ["Any" if x is None else type_of(x) for x in example])
        return [self.unpack(item, x) for item, x in zip(items, example, strict=True)]

    def make_tuple(self, operands: Sequence[Any]) -> Value:
        items = [self.operand(operand) for operand in operands]
        return self.node("prim::TupleConstruct", items, f"({', '.join(x.type for x in items)})")

    @contextlib.contextmanager
    def node_with_blocks(self, name: str, operands: Sequence[Any]) -> Iterator[list[Value]]:
        """For a node whose outputs are known only after its blocks. Append them to the list."""
        self.nodes(name, operands, [])
        index, outputs = len(self._lines) - 1, list[Value]()
        yield outputs
        self._lines[index] = (
            "  " * self._depth + _declare(outputs) + " " + self._lines[index].lstrip()
        )

    @contextlib.contextmanager
    def block(self, index: int, inputs: Sequence[Value]) -> Iterator[list[Any]]:
        """Writes a block of the latest node. Append what it yields to the list."""
        results: list[Any] = []
        self._depth += 1
        self._write(f"block{index}({_declare(inputs)}):")
        self._depth += 1
        yield results
        self._write(f"-> ({_join([self.operand(result) for result in results])})")
        self._depth -= 2

    def finish(self, results: Sequence[Any]) -> str:
        returned = _join([self.operand(result) for result in results])
        constants = [f"  {value} : {definition}" for definition, value in self._constants.items()]
        head = f"graph({_declare(self._inputs)}):"
        return "\n".join([head, *constants, *self._lines, f"  return ({returned})", ""])

    def _write(self, line: str) -> None:
        self._lines.append("  " * self._depth + line)


def _join(values: Sequence[Value]) -> str:
    return ", ".join(map(str, values))


def _declare(values: Sequence[Value]) -> str:
    return ", ".join(f"{value} : {value.type}" for value in values)


def _list_type(items: Sequence[Value]) -> str:
    types = {item.type for item in items} or {"int"}
    if types <= {"Tensor", "NoneType"}:
        return "Tensor?[]" if "NoneType" in types else "Tensor[]"
    return f"{types.pop()}[]" if len(types) == 1 else "Any[]"
