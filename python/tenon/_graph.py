"""`parse` and `load`: Graph text or a model file as a callable. Neither needs PyTorch."""

import copy
import io
import os
import stat
import sys
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple, Self

from tenon._core import locks
from tenon._core.errors import no_gradients
from tenon._core.guards import Watch, arrange_arguments
from tenon._core.ports import ExtraFiles, Port, read_ports
from tenon._core.program import Options
from tenon._core.trees import leaves
from tenon._native import Binding, Dispatcher, Program, State
from tenon._program import default_dtype, device_name, read_program

_Path = str | os.PathLike[str]
_Calls = Iterable[tuple[Any, ...]]

_TRAINING_SAVED = 1  # in `tenon_training`


class _Bundle(NamedTuple):
    name: bytes
    content: bytes


def _read_bundle(path: _Path) -> _Bundle:
    name = os.path.abspath(path)
    if not stat.S_ISREG(mode := os.stat(name).st_mode) and not stat.S_ISDIR(mode):
        raise OSError(f"{name}: a bundle must be an ordinary file")
    with open(name, "rb") as file:
        return _Bundle(os.fsencode(name), file.read())


def _stamp_of(path: str | None) -> tuple[int, ...] | None:
    if path is None or not os.path.exists(path):
        return None
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_mtime_ns


class _File:
    """What is shared by all the methods of a model, and by its copies. Once it is made, only a
    mapped one needs any file."""

    def __init__(
        self,
        content: str | bytes | None,
        name: str,
        options: Options,
        bundle: _Path | _Bundle | None,
        mmap: bool,
        device: object,
        eval: bool,
    ) -> None:
        self.device, self.eval = device_name(device), eval
        self._content, self.name, self.options = content, name, options
        self.bundle = bundle if isinstance(bundle, _Bundle | None) else _read_bundle(bundle)
        self.main = self._read(content, mmap)
        self.format, self.main_name, self.methods = self.main.describe()
        self._programs = {default_dtype(): self.main}
        # Where to find it again, whatever the working directory is by then.
        is_mapped = mmap and self.format != "Graph text" and os.path.isfile(name)
        is_mapped |= self.main.has_data_files()
        self.mapped_path = os.path.abspath(name) if is_mapped else None
        self._stamp = _stamp_of(self.mapped_path)

    def _read(self, content: str | bytes | None, mmap: bool = False) -> Program:
        program = read_program(content, self.name, self.options, mmap, self.device, self.eval)
        if self.bundle is not None:
            program.use_bundle(*self.bundle)
        return program

    def content(self) -> str | bytes:
        return self.main.file_content() if self._content is None else self._content

    def in_eval_mode(self) -> "_File":
        """The same file, read again. Another may have taken the place of a mapped one."""
        rest = self.options, self.bundle
        if self.mapped_path and _stamp_of(self.mapped_path) == self._stamp:
            return _File(None, self.mapped_path, *rest, True, self.device, True)
        return _File(self.content(), self.name, *rest, False, self.device, True)

    def new_state(self) -> State | None:
        return State(self.main) if any(self.methods.values()) else None

    def program(self, method: str, state: State | None) -> Program:
        # Only text is read again for another default dtype: a file's weights and state exist once.
        if self.format != "Graph text":
            return self.main.method(method, state)
        if default_dtype() not in self._programs:
            self._programs[default_dtype()] = self._read(self.content())
        return self._programs[default_dtype()]


class _Model:
    """What is shared by the Graphs for one model's methods, but not by its deep copies."""

    def __init__(self, file: _File, state: State | None) -> None:
        self.file, self.state = file, state
        self.has_used_state = False
        self.graphs: weakref.WeakSet[Graph] = weakref.WeakSet()


# These attributes of a Graph give way to a file's own method of the same name.
_DESCRIPTIONS: dict[str, Callable[[Program], object]] = {
    "inputs": lambda program: {port.name: port for port in read_ports(program, False)},
    "outputs": lambda program: {port.name: port for port in read_ports(program, True)},
    "metadata": lambda program: program.metadata(False) | program.metadata(True),
    "extra_files": ExtraFiles,
}


class Graph(Dispatcher):
    """A graph, or a method of a model file, whose other methods are then its attributes.

    It takes PyTorch tensors or NumPy arrays, by position or by name, and returns the same kind of
    array. `str` gives its Graph text. `copy.deepcopy` gives a model with a state of its own.
    `inputs`, `outputs`, `metadata` and `extra_files` describe it before any call.
    """

    __module__ = "tenon"

    inputs: dict[str, Port]
    outputs: dict[str, Port]
    metadata: dict[str, str]
    extra_files: Mapping[str, bytes]

    def __init__(
        self,
        content: str | bytes | None,
        name: str,
        options: Options,
        bundle: _Path | _Bundle | None = None,
        method: str | None = None,
        mmap: bool = False,
        device: object = None,
        eval: bool = False,
    ) -> None:
        file = _File(content, name, options, bundle, mmap, device, eval)
        self._attach(_Model(file, file.new_state()), method or file.main_name)

    def _attach(self, model: _Model, method: str) -> None:
        file, state = model.file, model.state
        self._model, self._file, self._method, self._state = model, file, method, state
        self._name = file.name if method == file.main_name else f"{file.name}: {method}"
        self._program = file.program(method, state)
        super().__init__(specializes=False, locks=())
        model.graphs.add(self)

    @staticmethod
    def _of(model: _Model, method: str) -> "Graph":
        graph = Graph.__new__(Graph)
        graph._attach(model, method)
        return graph

    @property
    def training(self) -> bool:
        """Whether the model works as in training, as it does if it was saved in that mode."""
        return bool(self._program.training())

    def eval(self) -> Self:
        """Takes the model, with all its methods, out of training mode, and returns it.

        It warns where that cannot be done, as for dropout that was traced or exported. Call it
        before any method that uses the model's state.
        """
        model = self._model
        training = self._program.training()
        if training == _TRAINING_SAVED and model.has_used_state:
            raise RuntimeError(
                f"{self._file.name} has been called in training mode, and eval() would lose what "
                "that did to its state; load it again, and call eval() first"
            )
        if training == _TRAINING_SAVED:
            model.file = self._file.in_eval_mode()
            model.state = model.file.new_state()
            for graph in list(model.graphs):
                graph._attach(model, graph._method)
        elif training:
            warnings.warn(
                f"{self._file.name} still works as in training, since that is written into the "
                "program. If it was traced or exported so, call eval() on the model first, and "
                "save it again",
                RuntimeWarning,
                stacklevel=2,
            )
        return self

    @property
    def input_names(self) -> list[str]:
        """The keywords for the inputs. `%x.1` is called `x`, unless that is ambiguous. An
        ONNX file's are as it spells them."""
        names = self._program.input_names()
        if self._file.format.startswith("ONNX"):
            return names
        stems = [name.partition(".")[0] for name in names]
        return [
            stem if stems.count(stem) == 1 else name
            for name, stem in zip(names, stems, strict=True)
        ]

    @property
    def method_names(self) -> list[str]:
        return list(self._file.methods)

    def save_bundle(
        self, path: _Path, calls: _Calls | Mapping[str, _Calls], *, cpus: Iterable[str] = ()
    ) -> None:
        """Writes a file for `bundle=`: the kernels of some calls, and their general forms.

        Each call is a tuple of arguments, to which it may write as any call does. A mapping has
        calls by the name of their method. They run in order, on a copy of the state. `cpus` are
        levels such as "x86-64-v3" and "aarch64"; the default is this CPU's.
        """
        by_method = calls if isinstance(calls, Mapping) else {self._method: calls}
        levels = (cpus,) if isinstance(cpus, str) else tuple(cpus)
        program = self._file.program(self._method, self._state)
        program.save_bundle(os.fsencode(path), copy.deepcopy(self)._bind_each(by_method), levels)

    def _bind_each(self, calls: Mapping[str, _Calls]) -> Iterator[tuple[Binding, tuple[Any, ...]]]:
        for name, examples in calls.items():
            method = self._find_method(name)
            for args in examples:
                if not isinstance(args, tuple):
                    raise TypeError(
                        f"each call must be a tuple of arguments, not {type(args).__name__}"
                    )
                yield method._bind(args, {}, True), args

    def __getattr__(self, name: str) -> Any:
        # Python and PyTorch look for special names, which a file must not be able to answer.
        if name == "_file" or name.startswith("__"):
            raise AttributeError(name)
        if name in _DESCRIPTIONS and name not in self._file.methods:
            return _DESCRIPTIONS[name](self._program)
        return self._find_method(name)

    def _find_method(self, name: str) -> "Graph":
        if name not in self._file.methods:
            raise AttributeError(
                f"{self._file.name} has no method {name!r}; it has {self.method_names}"
            )
        method = vars(self)[name] = self._of(self._model, name)
        return method

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *_DESCRIPTIONS, *self._file.methods})

    def __str__(self) -> str:
        return self._program.text()

    def __repr__(self) -> str:
        return f"<tenon.Graph {self._name}({', '.join(self.input_names)})>"

    def __copy__(self) -> "Graph":
        return self._of(self._model, self._method)

    def __deepcopy__(self, copies: dict[int, Any]) -> "Graph":
        """Methods that are copied together go on sharing one state."""
        if id(self._model) not in copies:
            model = copies[id(self._model)] = _Model(self._file, self._file.new_state())
            if model.state is not None and self._state is not None:
                model.state.assign(self._state)
            model.has_used_state = self._model.has_used_state
        return self._of(copies[id(self._model)], self._method)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._state is not None:
            raise TypeError(
                f"{self._file.name} has state, which cannot be pickled; load it in each process"
            )
        file = self._file
        mmap = file.mapped_path is not None
        source = (None, file.mapped_path) if mmap else (file.content(), file.name)
        return Graph, (
            *source,
            file.options,
            file.bundle,
            self._method,
            mmap,
            file.device,
            file.eval,
        )

    def _rewind_to(self, other: "Graph") -> None:
        if self._state is not None and other._state is not None:
            self._state.assign(other._state)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], any_sizes: bool) -> Binding:
        uses_numpy = _uses_numpy([*args, *kwargs.values()])
        if uses_numpy and self._file.device not in (None, "cpu"):
            raise TypeError(
                f"{self._name} is on {self._file.device}, and NumPy arrays are only on the CPU; "
                "pass PyTorch tensors"
            )
        watches = _connect(uses_numpy)
        program = self._file.program(self._method, self._state)
        self._model.has_used_state |= self._file.methods[self._method]
        names = self.input_names
        defaults = {names[index]: x for index, x in program.defaults(uses_numpy).items()}
        sources = arrange_arguments(self._name, names, len(args), list(kwargs), defaults)
        return Binding(program, len(args) + len(kwargs), tuple(sources), uses_numpy, watches)

    def _call_with_gradients(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], reason: Exception
    ) -> Any:
        raise no_gradients(reason)

    def _call_while_traced(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise RuntimeError(
            f"{self._name} cannot run inside tenon.jit, torch.jit.trace, torch.func or a dispatch "
            "or function mode, which would not see what it computes"
        )


def _connect(uses_numpy: bool) -> tuple[Watch, ...]:
    """Importing a framework's module connects the extension to it. Returns its watches."""
    with locks.importing:
        if uses_numpy:
            from tenon._core import arrays  # noqa: F401

            return ()
        from tenon._bridge import tensors
    return (tensors.forward_mode_watch(),)


def _uses_numpy(arguments: Sequence[object]) -> bool:
    """A call with no arrays at all gives tensors if the program has imported PyTorch."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    values = [leaf for _, leaf in leaves(arguments)]
    has_arrays = numpy is not None and any(isinstance(value, numpy.ndarray) for value in values)
    has_tensors = torch is not None and any(isinstance(value, torch.Tensor) for value in values)
    if has_arrays and has_tensors:
        raise TypeError("the arguments mix PyTorch tensors and NumPy arrays; pass only one kind")
    return has_arrays or torch is None


def parse(
    text: str,
    *,
    strict: bool = False,
    freeze: bool = True,
    fuse: bool = True,
    exact_shapes: int | None = None,
    precision: str | None = None,
    bundle: _Path | None = None,
) -> Graph:
    """Reads Graph text, which is what PyTorch prints for a TorchScript graph.

    With `strict`, an operator that Tenon lacks is an error, and is not handed to PyTorch. With
    `freeze=False`, weights and other constants are not folded or packed. With `fuse=False`, each
    operator is a kernel of its own. `exact_shapes` is for how many shapes a kernel is compiled
    exactly, before it is widened to serve the rest. `precision="medium"` lets float32 products
    round their factors, and "highest" forbids it; None follows PyTorch's settings. `bundle` names a
    file of kernels from `Graph.save_bundle` or `tenon compile`. It is code: name only one that you
    trust.
    """
    if not isinstance(text, str):
        raise TypeError(f"tenon.parse takes Graph text as a str, not {type(text).__name__}")
    return Graph(text, "graph", Options(strict, freeze, fuse, exact_shapes, precision), bundle)


def _is_path(source: object) -> bool:
    """Bytes are a path unless they have a mark of a zip file, of ONNX or of lines of text."""
    if isinstance(source, bytes):
        return bool(source) and not any(mark in source for mark in (b"\0", b"\b", b"\n", b"graph("))
    return isinstance(source, str | os.PathLike)


def load(
    path: _Path | bytes | bytearray | memoryview | BinaryIO,
    *,
    strict: bool = False,
    freeze: bool = True,
    fuse: bool = True,
    exact_shapes: int | None = None,
    precision: str | None = None,
    bundle: _Path | None = None,
    mmap: bool = False,
    device: object = None,
    eval: bool = False,
) -> Graph:
    """Opens a .pt2, TorchScript or ONNX file, or Graph text, whichever the content is.

    `path` may also be an open file, or the content itself as bytes. The result runs `forward`, and
    has the model's other methods as attributes. It keeps a copy of the file, unless `mmap` is set:
    processes then share the file's memory, and it must not be rewritten while the model lives.
    `device`, such as "cuda", is where the weights and the state go, whichever one they were saved
    on; the default is the CPU. `eval=True` does what `Graph.eval` does, without reading the file
    twice. The other options are those of `parse`.
    """
    for option, value in ("mmap", mmap), ("eval", eval):
        if not isinstance(value, bool):
            raise TypeError(f"Tenon's option {option} must be True or False, not {value!r}")
    options = Options(strict, freeze, fuse, exact_shapes, precision)
    source: Any = path
    if _is_path(source):
        # This raises Python's own errors, such as FileNotFoundError. A pipe opens only once.
        if not stat.S_ISFIFO(os.stat(source).st_mode):
            open(source, "rb").close()
        return Graph(
            None, os.fsdecode(source), options, bundle, mmap=mmap, device=device, eval=eval
        )
    if mmap:
        raise ValueError("tenon.load can map only a file that is given by its path")
    name = getattr(source, "name", None)
    is_binary = hasattr(source, "read") and not isinstance(source, io.TextIOBase)
    content = source.read() if is_binary else source
    if not isinstance(content, bytes | bytearray | memoryview):
        raise TypeError(
            "tenon.load takes a path, bytes or a file opened in binary mode, "
            f"not {type(source).__name__}"
        )
    name = name if isinstance(name, str) else "model"
    return Graph(bytes(content), name, options, bundle, device=device, eval=eval)
