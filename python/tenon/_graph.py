"""`parse` and `load`: Graph text as a callable. Neither needs PyTorch."""

import importlib
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tenon._native import Binding, Dispatcher, Program
from tenon._program import (
    Options,
    Source,
    constant_source,
    default_dtype,
    forward_mode_guards,
    make_program,
)


class Graph(Dispatcher):
    """A graph that takes PyTorch tensors or NumPy arrays, by position or by name.

    It returns the same kind of array as it is given. `str` gives its Graph text.
    """

    __module__ = "tenon"

    def __init__(self, text: str | None, name: str, options: Options) -> None:
        super().__init__(specializes=False)
        self._name = name
        self._options = options
        self._program = make_program(text, name, options)
        self._text = text
        self._programs = {default_dtype(): self._program}

    @property
    def input_names(self) -> list[str]:
        """The keywords for the inputs. `%x.1` is called `x`, unless that is ambiguous."""
        names = self._program.input_names()
        stems = [name.partition(".")[0] for name in names]
        return [
            stem if stems.count(stem) == 1 else name
            for name, stem in zip(names, stems, strict=True)
        ]

    def __str__(self) -> str:
        return self._program.text()

    def __repr__(self) -> str:
        return f"<tenon.Graph {self._name}({', '.join(self.input_names)})>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph, (self._text, self._name, self._options)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Binding:
        sources = arrange_arguments(self._name, self.input_names, len(args), list(kwargs), {})
        uses_numpy = _uses_numpy([*args, *kwargs.values()])
        importlib.import_module("tenon._numpy" if uses_numpy else "tenon._torch")
        if default_dtype() not in self._programs:
            self._programs[default_dtype()] = make_program(self._text, self._name, self._options)
        program: Program = self._programs[default_dtype()]
        guards = None if uses_numpy else forward_mode_guards()
        return Binding(program, len(args) + len(kwargs), tuple(sources), guards, numpy=uses_numpy)

    def _call_while_traced(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise RuntimeError(
            f"{self._name} cannot run inside tenon.jit, torch.jit.trace, torch.func or a dispatch "
            "or function mode, which would not see what it computes"
        )


def arrange_arguments(
    callee: str,
    names: Sequence[str],
    positional_count: int,
    keywords: Sequence[str],
    defaults: Mapping[str, object],
) -> list[Source]:
    """For each parameter, its place among the call's positional and then keyword arguments."""
    if positional_count > len(names):
        raise TypeError(
            f"{callee} takes {len(names)} arguments ({', '.join(names)}), "
            f"but was given {positional_count}"
        )
    sources: dict[str, Source] = {name: constant_source(v) for name, v in defaults.items()}
    sources.update(zip(names, range(positional_count), strict=False))
    for index, keyword in enumerate(keywords, start=positional_count):
        if keyword not in names:
            raise TypeError(f"{callee} has no argument '{keyword}'; it takes {', '.join(names)}")
        if keyword in names[:positional_count]:
            raise TypeError(f"{callee} was given the argument '{keyword}' twice")
        sources[keyword] = index
    if missing := [name for name in names if name not in sources]:
        raise TypeError(
            f"{callee} takes {len(names)} arguments, but was not given {', '.join(missing)}"
        )
    return [sources[name] for name in names]


def _flatten(values: Sequence[object]) -> Iterator[object]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _flatten(value)
        else:
            yield value


def _uses_numpy(arguments: Sequence[object]) -> bool:
    """A call with no arrays at all gives tensors if the program has imported PyTorch."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    values = list(_flatten(arguments))
    has_arrays = numpy is not None and any(isinstance(value, numpy.ndarray) for value in values)
    has_tensors = torch is not None and any(isinstance(value, torch.Tensor) for value in values)
    if has_arrays and has_tensors:
        raise TypeError("the arguments mix PyTorch tensors and NumPy arrays; pass only one kind")
    return has_arrays or torch is None


def parse(text: str, *, strict: bool = False, freeze: bool = False, fuse: bool = True) -> Graph:
    """Reads Graph text, which is what PyTorch prints for a TorchScript graph.

    With `strict`, an operator that Tenon lacks is an error, and is not handed to PyTorch. With
    `fuse=False`, each operator is a kernel of its own.
    """
    if not isinstance(text, str):
        raise TypeError(f"tenon.parse takes Graph text as a str, not {type(text).__name__}")
    return Graph(text, "graph", Options(strict, freeze, fuse))


def load(
    path: str | os.PathLike[str], *, strict: bool = False, freeze: bool = False, fuse: bool = True
) -> Graph:
    """Reads a file of Graph text. The options are those of `parse`."""
    name = os.fsdecode(path)
    with open(name, "rb"):  # raises Python's own errors, such as FileNotFoundError
        return Graph(None, name, Options(strict, freeze, fuse))
