"""Each operator alone, beside eager. Fusion gains nothing here, so this looks for cliffs."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
import torchvision

from .. import printing
from ..measure import Case, Row
from ..operators import common, detection, linear_algebra, signals
from ..peers import Arguments, Function

_MODULES = {
    "torch": torch,
    "F": torch.nn.functional,
    "aten": torch.ops.aten,
    "torchvision": torchvision,
}


class Family(NamedTuple):
    name: str
    lines: Sequence[str]
    operands: Mapping[str, Callable[[], torch.Tensor]]

    def cases(self) -> list[Case]:
        return list(map(self._case, self.lines))

    def _case(self, line: str) -> Case:
        def build() -> tuple[Function, Arguments]:
            names = [x for x in compile(line, "line", "eval").co_names if x in self.operands]
            function = eval(f"lambda {', '.join(names)}: {line}", dict(_MODULES))
            return function, [self.operands[name]() for name in names]

        return Case(line.replace("|", "\\|"), build)


FAMILIES = [
    Family(name, lines, module.OPERANDS)
    for module in (common, signals, linear_algebra, detection)
    for name, lines in module.FAMILIES.items()
]


def table(title: str, rows: Sequence[Row], peers: Sequence[str]) -> str:
    """The slowest first."""
    ordered = sorted(rows, key=lambda row: row.speedup() or 0)
    return printing.speedup_table(title, ordered, peers)
