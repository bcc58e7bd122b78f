"""One matrix product, beside a loop that does as many operations at one core's peak rate."""

from collections.abc import Sequence

import torch

from .. import printing
from ..measure import TENON, TENON_LIVE, Case, Row
from .native import PEAK, peak_loop

ROWS, DEPTH, COLUMNS = 384, 768, 768
OPERATIONS = 2 * ROWS * DEPTH * COLUMNS


class Product(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(DEPTH, COLUMNS) / DEPTH**0.5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x @ self.weight


def product_case() -> Case:
    return Case(
        f"{ROWS} x {DEPTH} by {DEPTH} x {COLUMNS}",
        lambda: (Product().eval(), (torch.randn(ROWS, DEPTH),)),
        yardsticks={PEAK: peak_loop(OPERATIONS)},
    )


def table(title: str, rows: Sequence[Row], peers: Sequence[str]) -> str:
    (row,) = rows
    lines = [[row.name, "time", "GFLOP/s", "share of the peak"]]
    for name in [PEAK, *peers, TENON, TENON_LIVE]:
        rates = ["", ""]
        if seconds := row.seconds.get(name):
            rates = [f"{OPERATIONS / seconds / 1e9:.1f}", f"{row.seconds[PEAK] / seconds:.0%}"]
        lines.append([name, printing.time_cell(row, name), *rates])
    return printing.section(title, lines, printing.notes(rows))
