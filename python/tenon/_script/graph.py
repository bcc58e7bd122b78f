"""Rewrites the graph of a scripted or traced function or module as Graph text.

PyTorch's own printing will not do: it rounds or omits tensor constants, and it does not name
overloads. A module's attributes become inputs, which are read from their owners on each call.
"""

import collections
import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tenon._bridge import cuda, private
from tenon._bridge.freeze import Freezer
from tenon._bridge.tensors import forward_mode_watch
from tenon._bridge.writer import GraphWriter, Value, literal, schema_type_text
from tenon._core.guards import Kind, Source, arrange_arguments, fetch
from tenon._core.trees import leaves
from tenon._native import Binding
from tenon._script.aliases import (
    changed_containers,
    is_changed_after,
    is_put_back,
    schema_of,
    written_values,
)

_MODE_QUERIES = ("aten::is_autocast_enabled", "aten::is_grad_enabled")
_AUTOCAST_QUERIES: dict[object, str] = {
    "cuda": "aten::is_autocast_enabled",
    "cpu": "aten::is_autocast_cpu_enabled",
}
# PyTorch's own context managers, whose blocks Tenon runs without making the object.
_MANAGER = re.compile(r"__torch__\.torch\..*\.(autocast|no_grad|record_function)")
# On floats, these are not Python's.
_DIVISIONS = ("aten::floordiv", "aten::remainder", "aten::divmod")


def _hooks_of(callee: object) -> list[Any]:
    return private.forward_hooks_of(callee) if isinstance(callee, torch.nn.Module) else []


def is_scripted(callee: object) -> bool:
    if isinstance(callee, torch.jit.ScriptModule):
        # Hooks are not part of the graph, so a module that has some is recorded like any other.
        return not any(_hooks_of(callee)) and private.scripted_forward(callee) is not None
    return isinstance(callee, torch.jit.ScriptFunction | torch.ScriptMethod)


@dataclass
class _Module:
    """A value of the graph that is the module, or one inside it."""

    owner: Any
    path: str


class _Modes:
    """Answers the operators of these names, for a graph that sets no mode itself."""

    is_autocast_enabled = False  # `bind` refuses the others

    @property
    def is_grad_enabled(self) -> bool:
        return torch.is_grad_enabled()


class ScriptedGraph:
    def __init__(self, callee: Any) -> None:
        is_module = isinstance(callee, torch.jit.ScriptModule)
        function = private.scripted_forward(callee) if is_module else callee
        graph = self._graph = _with_casts(function.inlined_graph)
        self._name: str = function.name
        self._hooks = _hooks_of(callee)
        self._writer = GraphWriter()
        self._values: dict[int, Any] = {}
        assignments = graph.findAllNodes("prim::SetAttr")
        self._assigned = {x.s("name") for x in assignments if not _manager_of(x.inputsAt(0))}
        self._sets_modes = bool(graph.findAllNodes("aten::set_grad_enabled"))
        self._no_grad_depth = 0
        self._changed = changed_containers(graph)
        self._attributes: dict[str, Value] = {}
        self._parameters = self._add_inputs(function, list(graph.inputs()))
        self._add_nodes(graph)
        results = list(graph.outputs())
        self._text = self._writer.finish([self._value(result) for result in results])
        self._finish = _named_tuple_maker(results[0].type()) if len(results) == 1 else None

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], freezer: Freezer) -> Binding:
        if private.is_any_autocast_enabled():
            raise NotImplementedError(
                "tenon.jit cannot apply autocast to a TorchScript graph; give it the Python code"
            )
        names = [parameter.name for parameter in self._parameters]
        defaults = {p.name: p.default_value for p in self._parameters if p.has_default_value()}
        arguments = arrange_arguments(self._name, names, len(args), list(kwargs), defaults)
        sources: list[Source] = [*arguments, *self._writer.sources[len(arguments) :]]
        watches = (forward_mode_watch(), *((Kind.ITEMS, hooks, ()) for hooks in self._hooks))
        evaluating: list[Any] = []
        written = self._written_tensors(evaluating) if freezer.options.freeze else []
        defaulted = [id(fetch(source)) for source in arguments]
        frozen = freezer.program(self._text, sources, written=written, live=defaulted)
        return Binding(
            frozen.program,
            len(args) + len(kwargs),
            frozen.sources,
            watches=watches,
            stamps=frozen.stamps,
            check=functools.partial(_are_evaluating, evaluating) if evaluating else None,
            finish=self._finish,
        )

    def _written_tensors(self, evaluating: list[Any]) -> list[Any]:
        """The attributes and constants that a call may write, and the items of those. This holds
        while the modules that are added to `evaluating` stay in eval mode."""
        numbers = written_values(
            self._graph, lambda flag: self._truth(flag, evaluating) is not False
        )
        written = [self._values.get(number) for number in numbers]
        sources = [self._writer.source_of(value) for value in written if isinstance(value, Value)]
        return [leaf for source in sources if source for _, leaf in leaves(fetch(source))]

    def _truth(self, flag: Any, evaluating: list[Any]) -> bool | None:
        """The value of a bool that follows from modules being in eval mode, or else None."""
        node = flag.node()
        if node.kind() == "prim::Constant":
            return bool(flag.toIValue())
        if (
            node.kind() == "prim::If"
            and (truth := self._truth(node.input(), evaluating)) is not None
        ):
            taken = list(node.blocks())[0 if truth else 1]
            return self._truth(list(taken.outputs())[flag.offset()], evaluating)
        if node.kind() == "prim::GetAttr" and node.s("name") == "training":
            module = self._values[node.input().unique()]
            is_fixed = isinstance(module, _Module) and "training" not in self._assigned
            if is_fixed and not module.owner.getattr("training"):
                evaluating.append(module.owner)
                return False
        return None

    def _add_inputs(self, function: Any, inputs: list[Any]) -> list[Any]:
        parameters = list(function.schema.arguments)
        if isinstance(function, torch.ScriptMethod):
            self._values[inputs.pop(0).unique()] = _Module(function.owner, "self")
            del parameters[0]
        for index, (value, parameter) in enumerate(zip(inputs, parameters, strict=True)):
            type_text = schema_type_text(value.type())
            self._values[value.unique()] = self._writer.add_input(parameter.name, type_text, index)
        return parameters

    def _value(self, value: Any) -> Any:
        known = self._values[value.unique()]
        return known.owner if isinstance(known, _Module) else known

    def _destination(self, value: Any) -> Any:
        constant = value.toIValue() if value.type().kind() == "DeviceObjType" else None
        is_current = cuda.means_current_device(constant)
        return self._writer.destination(constant) if is_current else self._value(value)

    def _define(self, values: Sequence[Any], written: Sequence[Any]) -> None:
        self._values.update(zip((value.unique() for value in values), written, strict=False))

    def _add_nodes(self, block: Any) -> None:
        for node in block.nodes():
            place = re.search(r'File "(.*)", line (\d+)|^(.*)\((\d+)\): ', node.sourceRange(), re.M)
            path, line = (place[1] or place[3], place[2] or place[4]) if place else (None, 0)
            self._writer.set_place(path, int(line))
            self._define(list(node.outputs()), self._add_node(node))

    def _add_node(self, node: Any) -> Sequence[Any]:
        kind = node.kind()
        if kind == "prim::Constant":
            # Inlining leaves behind constants that name functions.
            return [self._constant(node.output().toIValue()) if node.hasUses() else None]
        if kind == "prim::ConstantMKLDNNTensor":
            return [self._constant(node.t("value").to_dense())]
        if self._skip_manager(node):
            return [None] * node.outputsSize()
        if kind == "prim::GetAttr":
            return [self._get_attribute(node)]
        if kind == "aten::is_grad_enabled" and self._no_grad_depth:
            return [self._constant(False)]
        if kind in _MODE_QUERIES and not self._sets_modes:
            name = kind.removeprefix("aten::")
            return [self._writer.add_input(name, "bool", (_Modes(), name))]
        if kind == "prim::PythonOp":
            raise NotImplementedError(f"tenon.jit cannot run TorchScript's call of {node.pyname()}")
        operands = [self._value(value) for value in node.inputs()]
        types = [schema_type_text(value.type()) for value in node.outputs()]
        if kind.startswith("aten::") and "Tensor" in types:
            operands = [self._destination(value) for value in node.inputs()]
        if kind == "prim::SetAttr":
            if is_changed_after(node):
                self._refuse_change(node)
            return [self._writer.call_python(_setter(node.s("name")), operands, "NoneType")]
        outputs = self._writer.nodes(kind, operands, types, _attributes(node))
        for index, block in enumerate(node.blocks()):
            inputs = [self._writer.new_value(schema_type_text(x.type())) for x in block.inputs()]
            self._define(list(block.inputs()), inputs)
            with self._writer.block(index, inputs) as results:
                self._add_nodes(block)
                results += [self._value(value) for value in block.outputs()]
        return outputs

    def _skip_manager(self, node: Any) -> bool:
        """Whether the node only makes, enters or exits one of PyTorch's own context managers."""
        kind = node.kind()
        if kind == "aten::get_autocast_dtype":
            return all(_manager_of(use.user.inputsAt(0)) for use in node.output().uses())
        subjects = node.outputs() if kind == "prim::CreateObject" else node.inputs()
        manager = next(filter(None, map(_manager_of, subjects)), None)
        if manager is None:
            return False
        is_plain = kind in ("prim::CreateObject", "prim::SetAttr", "prim::Enter", "prim::Exit")
        if not is_plain or (manager == "no_grad" and self._sets_modes):
            raise NotImplementedError(
                f"tenon.jit runs a scripted {manager} only as a plain `with` block; "
                "give it the Python code"
            )
        if manager == "no_grad":
            self._no_grad_depth += (kind == "prim::Enter") - (kind == "prim::Exit")
        return True

    def _constant(self, value: Any) -> Value:
        if isinstance(value, tuple):
            return self._writer.make_tuple([self._constant(item) for item in value])
        return self._writer.operand(value)

    def _refuse_change(self, access: Any) -> None:
        """A module's lists and dicts are copied, both when they are read and when they are set."""
        module, name = self._values[access.inputsAt(0).unique()], access.s("name")
        path = f"{module.path}.{name}" if isinstance(module, _Module) else name
        raise NotImplementedError(f"tenon.jit cannot change the container {path} in place")

    def _get_attribute(self, node: Any) -> Any:
        module, name = self._values[node.input().unique()], node.s("name")
        type_text = schema_type_text(node.output().type())
        if node.output().unique() in self._changed and not is_put_back(node):
            self._refuse_change(node)
        if not isinstance(module, _Module) or name in self._assigned:
            return self._writer.call_python(getattr, [self._value(node.input()), name], type_text)
        path, item = f"{module.path}.{name}", module.owner.getattr(name)
        if isinstance(item, torch.ScriptModule):
            return _Module(item, path)
        if path not in self._attributes:
            self._attributes[path] = self._writer.add_input(path, type_text, (module.owner, name))
        return self._attributes[path]


def _manager_of(value: Any) -> str | None:
    is_object = value.type().kind() == "ClassType"
    match = _MANAGER.fullmatch(value.type().str()) if is_object else None
    return match[1] if match else None


def _with_casts(graph: Any) -> Any:
    """A scripted autocast block has no casts until PyTorch runs it. This adds the same ones."""
    objects = [node.output() for node in graph.findAllNodes("prim::CreateObject")]
    managers = [value for value in objects if _manager_of(value) == "autocast"]
    if not managers:
        return graph
    private.propagate_constants(graph)
    for manager in managers:
        setters = [use.user for use in manager.uses() if use.user.kind() == "prim::SetAttr"]
        fields = {node.s("name"): node.inputsAt(1).toIValue() for node in setters}
        query = _AUTOCAST_QUERIES.get(fields.get("device"))
        # PyTorch's pass crashes where the answer is yes.
        if query and fields.get("_enabled") and graph.findAllNodes(query):
            raise NotImplementedError(
                f"tenon.jit cannot run scripted code that turns on autocast and calls {query}; "
                "give it the Python code"
            )
    with private.without_autocast():
        private.insert_autocasts(graph)
    return graph


def _are_evaluating(modules: list[Any]) -> bool:
    return not any(module.getattr("training") for module in modules)


def _attributes(node: Any) -> dict[str, str]:
    attributes = {}
    for name in node.attributeNames():
        kind = node.kindOf(name)
        if kind in ("i", "f", "s") and (text := literal(getattr(node, kind)(name))):
            attributes[name] = text
    if node.kind() == "prim::isinstance":  # Python cannot read this attribute but as text
        types = re.findall(r"types=(\[.*\])\]\(%", str(node))[0]
        attributes["types"] = f'"{types}"'
        # The writer spells a union or a dict as Any, which says nothing of an empty container.
        if "Any" not in (declared := node.input().type().str()):
            attributes["declared"] = f'"[{declared}]"'
    if node.kind() in _DIVISIONS:
        attributes["script"] = "1"
    if schema := schema_of(node):
        attributes["overload"] = f'"{schema.overload_name}"'
    return attributes


def _setter(name: str) -> Callable[[Any, Any], None]:
    return lambda owner, value: owner.setattr(name, value)


def _named_tuple_maker(result_type: Any) -> Callable[..., Any] | None:
    """A graph's tuples have no field names, so Python adds them to the result."""
    text = result_type.str()
    fields = re.findall(r"(\w+) : ", text)
    if not text.startswith("NamedTuple(") or len(fields) != len(result_type.elements()):
        return None
    result_class = collections.namedtuple("Result", fields)  # type: ignore[misc]
    return lambda outputs, started: result_class(*outputs[0])
