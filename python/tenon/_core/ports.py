"""How a model describes itself."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from tenon._native import Program


@dataclass(frozen=True)
class Dimension:
    """A size that may vary, from `min` to `max`. Those with one name are equal."""

    __module__ = "tenon"

    name: str | None
    min: int
    max: int | None


@dataclass(frozen=True)
class Port:
    """One tensor or number among a model's inputs or outputs. None stands for what is not known."""

    __module__ = "tenon"

    name: str  # "x", or within a container "batch.ids"
    type: str  # as the file's format spells it
    dtype: str | None  # "float32"
    shape: tuple[int | Dimension, ...] | None
    is_example: bool  # the dtype and shape are those of one call, and others may run too
    text: str = field(compare=False)

    def __repr__(self) -> str:
        return f"<tenon.Port {self.text}>"

    def __str__(self) -> str:
        return self.text


def _size(size: int | tuple[str | None, int, int | None]) -> int | Dimension:
    return size if isinstance(size, int) else Dimension(*size)


def read_ports(program: Program, are_outputs: bool) -> list[Port]:
    ports = []
    for name, kind, dtype, sizes, is_example, text in program.ports(are_outputs):
        shape = None if sizes is None else tuple(map(_size, sizes))
        ports.append(Port(name, kind, dtype, shape, is_example, text))
    return ports


class ExtraFiles(Mapping[str, bytes]):
    """Each is read when it is asked for."""

    def __init__(self, program: Program) -> None:
        self._program, self._names = program, program.extra_file_names()

    def __getitem__(self, name: str) -> bytes:
        if name not in self._names:
            raise KeyError(name)
        return self._program.extra_file(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<extra files {self._names}>"
