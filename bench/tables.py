"""A table of the benchmark, and the loop that fills and prints tables."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from . import printing
from .measure import Row, measure
from .settings import in_new_process


@dataclass(frozen=True)
class Table:
    title: str
    cases: Sequence[Any]  # each has a name
    peers: Sequence[str]
    format: Callable[[str, Sequence[Any], Sequence[str]], str]  # takes what `measure` gives
    measure: Callable[[Any, Sequence[str], int], Row] = measure
    variables: Mapping[str, str] = field(default_factory=dict)  # these need a process of their own
    most_threads: int = sys.maxsize
    label: str | None = None  # in the chart, for the tables that it shows


def measure_table(table: Table, title: str, rounds: int) -> list[Row]:
    progress = printing.Progress(len(table.cases))
    rows = []
    for case in table.cases:
        progress.start(f"{title}: {case.name}")
        rows.append(table.measure(case, table.peers, rounds))
    progress.clear()
    return rows


def measure_tables(
    tables: Sequence[Table], threads: int, rounds: int
) -> Iterator[tuple[Table, str, list[Row]]]:
    """Prints each table as soon as it is complete."""
    # Tenon runs its kernels on PyTorch's pool, and ONNX Runtime's is given the same size.
    torch.set_num_threads(threads)
    for table in tables:
        if threads > table.most_threads:
            continue
        title = f"{table.title}, {threads} thread{'' if threads == 1 else 's'}"
        if table.variables:
            rows = in_new_process(table.variables, measure_table, table, title, rounds)
        else:
            rows = measure_table(table, title, rounds)
        print(table.format(title, rows, table.peers), flush=True)
        yield table, title, rows
