"""What the benchmark prints: the machine, progress, and tables in Markdown."""

import importlib.metadata
import os
import platform
import statistics
import sys
import textwrap
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import torch

from .measure import TENON, TENON_BACKEND, TENON_LIVE, Row
from .peers import PEERS

# A peer's error is cut to this length, because it can hold a whole graph.
REASON_CHARACTERS = 300


class Progress:
    """Says what is being measured, on standard error, so that the tables can be redirected."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._started = 0
        self._start_time = time.monotonic()

    def start(self, what: str) -> None:
        self._started += 1
        elapsed = time.monotonic() - self._start_time
        line = f"[{self._started}/{self._total}, {elapsed:.0f} s] {what}"
        self.clear()
        print(line, end="" if sys.stderr.isatty() else "\n", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if sys.stderr.isatty():
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def describe_cpu() -> str:
    cores = len(os.sched_getaffinity(0))
    return f"{_cpu_name()}, {cores} logical cores, {torch.backends.cpu.get_cpu_capability()}"


def describe_run(rounds: int) -> str:
    return (
        f"{describe_cpu()}\n"
        f"Tenon {importlib.metadata.version('tenon-jit')}, PyTorch {torch.__version__}, "
        f"Python {platform.python_version()}\n"
        f"Medians of {rounds} interleaved rounds under no_grad; results are checked first.\n"
        "A speed-up is over the fastest peer; launches are Tenon's kernels in one call.\n"
        f"A module's weights are frozen for {TENON}, and not for {TENON_LIVE}.\n"
        f"{TENON_BACKEND} is torch.compile with Tenon's backend, and frozen weights."
    )


def speedup_table(title: str, rows: Sequence[Row], peers: Sequence[str]) -> str:
    return times_table(title, rows, [*peers, TENON], {"speed-up": peers})


def model_table(title: str, rows: Sequence[Row], peers: Sequence[str]) -> str:
    ratios = {f"over {peer}": [peer] for peer in ("eager", "inductor") if peer in peers}
    return times_table(title, rows, [*peers, TENON, TENON_LIVE], {**ratios, "speed-up": peers})


def summary(tables: Mapping[str, Sequence[Row]]) -> str:
    lines = [["", "geomean", "lowest"]]
    for title, rows in tables.items():
        lines.append([title, geomean(rows, PEERS), lowest(rows)])
    return section("Speed-up over the fastest peer", lines, [])


def times_table(
    title: str, rows: Sequence[Row], contenders: Sequence[str], ratios: Mapping[str, Sequence[str]]
) -> str:
    """Each of `ratios` is a heading, and the peers whose fastest it compares Tenon with."""
    columns = {heading: (peers, TENON) for heading, peers in ratios.items()}
    if any(TENON_BACKEND in {**row.seconds, **row.errors} for row in rows):
        contenders = [*contenders, TENON_BACKEND]
        columns["backend over inductor"] = ["inductor"], TENON_BACKEND
    lines = [["", *contenders, *columns, "launches"]]
    for row in rows:
        times = [time_cell(row, name) for name in contenders]
        speedups = [ratio_cell(row.speedup(*pair)) for pair in columns.values()]
        launches = "" if row.launches is None else str(row.launches)
        lines.append([row.name, *times, *speedups, launches])
    means = [geomean(rows, *pair) for pair in columns.values()]
    lines.append(["geomean", *[""] * len(contenders), *means, ""])
    return section(title, lines, notes(rows))


def section(title: str, lines: Sequence[Sequence[str]], remarks: Iterable[str]) -> str:
    return "\n\n".join([f"\n### {title}", markdown(lines), *remarks])


def time_cell(row: Row, contender: str) -> str:
    if contender in row.seconds:
        return duration(row.seconds[contender])
    return "cannot run" if contender in PEERS else "FAILED"


def ratio_cell(ratio: float | None) -> str:
    return f"{ratio:.2f}x" if ratio else ""


def geomean(rows: Sequence[Row], peers: Iterable[str], ours: str = TENON) -> str:
    speedups = [speedup for row in rows if (speedup := row.speedup(peers, ours))]
    # If a row failed, a mean of the others would pass for that of the whole table.
    if len(speedups) < len(rows):
        return "none"
    return f"{statistics.geometric_mean(speedups):.2f}x"


def lowest(rows: Sequence[Row]) -> str:
    speedups = [(speedup, row.name) for row in rows if (speedup := row.speedup())]
    return "{1} {0:.2f}x".format(*min(speedups)) if speedups else ""


def notes(rows: Sequence[Row]) -> Iterator[str]:
    for row in rows:
        for name, error in row.errors.items():
            if name in PEERS:
                reason = textwrap.shorten(error, REASON_CHARACTERS)
                yield f"{row.name}: {name} cannot run it:\n\n    {reason}"
            else:
                yield f"{row.name}: {name} failed:\n\n{textwrap.indent(error, '    ')}"
        for peer in row.disagreeing:
            yield f"{row.name}: the result from {peer} disagrees with PyTorch; it was timed anyway."


def duration(seconds: float) -> str:
    if seconds < 1e-6:
        return f"{seconds * 1e9:.0f} ns"
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def markdown(lines: Sequence[Sequence[str]]) -> str:
    """The first column is aligned left and the others right, as text and when rendered."""
    first, *others = (max(map(len, column)) for column in zip(*lines, strict=True))
    rule = ["-" * first, *(":".rjust(width, "-") for width in others)]
    return "\n".join(
        f"| {name.ljust(first)} | {' | '.join(map(str.rjust, cells, others))} |"
        for name, *cells in [lines[0], rule, *lines[1:]]
    )


def _cpu_name() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()
