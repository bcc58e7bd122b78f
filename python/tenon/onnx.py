"""ONNX files through the interface of ONNX Runtime, so that one line makes the switch:

    import tenon.onnx as onnxruntime

It needs neither PyTorch nor the onnx package.
"""

import enum
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tenon._core import arrays  # noqa: F401  (it connects the extension to NumPy)
from tenon._core.cancellation import Cancellation
from tenon._core.origins import callers_stack_level
from tenon._core.ports import Dimension, Port, read_ports
from tenon._core.program import Host, Options, make_program
from tenon._native import Binding
from tenon._program import FLOAT32

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]

_CPU = "CPUExecutionProvider"
# No operator of an ONNX file is ever handed to PyTorch.
_NO_HOST = Host(lambda: FLOAT32, lambda *node: None)

_Providers = Sequence[str | tuple[str, Mapping[str, Any]]] | None


def get_available_providers() -> list[str]:
    return [_CPU]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """Has no effect: Tenon speaks only through Python's warnings."""


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class SessionOptions:
    """`intra_op_num_threads` is how many threads the session's kernels use; 0 is Tenon's default.
    The others tune what Tenon does not have, and so have no effect."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]


@dataclass(slots=True)
class RunOptions:
    """Setting `terminate`, from any thread, makes the runs that have these options raise
    `tenon.CancelledError` until it is unset. The others have no effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _cancellation: Cancellation = field(default_factory=Cancellation, repr=False)

    @property
    def terminate(self) -> bool:
        return self._cancellation.cancelled

    @terminate.setter
    def terminate(self, wanted: bool) -> None:
        if wanted:
            self._cancellation.cancel()
        elif self.terminate:
            self._cancellation = Cancellation()


class NodeArg(NamedTuple):
    """An input or an output. A size that the file leaves open is its name, or None."""

    name: str
    type: str  # "tensor(float)"
    shape: list[int | str | None]


class ModelMetadata(NamedTuple):
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """An ONNX model, from its path or its bytes. Several threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: _Providers = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **tuning: Any,
    ) -> None:
        self._source, self._options = path_or_bytes, sess_options or SessionOptions()
        content = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        name = os.fsdecode(path_or_bytes) if content is None else "model"
        if content is None:
            os.stat(name)  # for Python's own errors, such as FileNotFoundError
            self._source = os.path.abspath(name)
        threads = self._options.intra_op_num_threads
        self._program = make_program(content, name, Options(), _NO_HOST, threads=threads)
        if not (kind := self._program.describe()[0]).startswith("ONNX"):
            raise ValueError(f"{name} is {kind}, not ONNX; open it with tenon.load")
        self.set_providers(providers)
        self._inputs, self._outputs = (read_ports(self._program, x) for x in (False, True))
        self._input_names = [port.name for port in self._inputs]
        self._output_places = {port.name: i for i, port in enumerate(self._outputs)}
        count = len(self._inputs)
        self._call = Binding(self._program, count, tuple(range(count)), True)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them for None. Each call computes them all."""
        arguments = []
        for name in self._input_names:
            value = input_feed.get(name)
            if type(value) is not np.ndarray:
                break
            arguments.append(value)
        if not len(arguments) == len(input_feed) == len(self._input_names):
            arguments = self._convert(input_feed)
        if run_options is None:
            results = self._call(*arguments)
        else:
            with run_options._cancellation:
                results = self._call(*arguments)
        results = list(results) if type(results) is tuple else [results]
        if not output_names:
            return results
        try:
            places = map(self._output_places.__getitem__, output_names)
            return list(map(results.__getitem__, places))
        except KeyError as name:
            known = list(self._output_places)
            raise ValueError(f"the model has no output {name}; it has {known}") from None

    def _convert(self, feed: Mapping[str, Any]) -> list[Any]:
        """For a feed that is not simply one array for each input. A list or a number takes the
        input's dtype, but an array must have it already."""
        if unknown := [name for name in feed if name not in self._input_names]:
            raise ValueError(f"the model has no input {unknown[0]!r}; it has {self._input_names}")
        arguments = []
        for port in self._inputs:
            name, kind, dtype = port.name, port.type, port.dtype
            value = feed.get(name)
            if value is None and not kind.startswith("optional"):
                raise ValueError(f"the feed lacks the input {name!r}")
            if value is not None:
                is_sequence = "seq(" in kind
                value = [_array(x, dtype) for x in value] if is_sequence else _array(value, dtype)
            arguments.append(value)
        return arguments

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self._inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self._outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """There are none: a weight is a constant, even if the file lists it among its inputs."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        said = self._program.metadata(False)
        names = "producer_name", "graph_name", "domain", "doc_string", "graph_doc_string"
        fields: list[Any] = [said.get(name, "") for name in names]
        fields += int(said.get("model_version", 0)), self._program.metadata(True)
        return ModelMetadata(*fields)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [_CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_CPU: {}}

    def set_providers(
        self,
        providers: _Providers = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """A session runs on the CPU, and warns if any other provider is asked for."""
        names = [x if isinstance(x, str) else x[0] for x in providers or ()]
        if others := [name for name in names if name != _CPU]:
            message = f"tenon.onnx runs on the CPU, not on {', '.join(others)}"
            warnings.warn(message, stacklevel=callers_stack_level())

    def __reduce__(self) -> tuple[Any, ...]:
        return InferenceSession, (self._source, self._options)


def _node_arg(port: Port) -> NodeArg:
    shape = [size.name if isinstance(size, Dimension) else size for size in port.shape or ()]
    return NodeArg(port.name, port.type, shape)


def _array(value: Any, dtype: str | None) -> Any:
    return np.asarray(value, None if hasattr(value, "dtype") else dtype)
