"""What the benchmark prints: the machine, progress, and tables in Markdown."""

import importlib.metadata
import os
import platform
import statistics
import sys
import textwrap
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import torch

from .measure import TENON, Row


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


def describe_run(rounds: int) -> str:
    cores = len(os.sched_getaffinity(0))
    return (
        f"{_cpu_name()}, {cores} logical cores, {torch.backends.cpu.get_cpu_capability()}\n"
        f"Tenon {importlib.metadata.version('tenon-jit')}, PyTorch {torch.__version__}, "
        f"Python {platform.python_version()}\n"
        f"Medians of {rounds} interleaved rounds under no_grad; results are checked first.\n"
        "A speed-up is over the fastest peer; launches are Tenon's kernels in one call."
    )


def table(title: str, rows: Sequence[Row], peers: Sequence[str]) -> str:
    contenders = [*peers, TENON]
    lines = [["", *contenders, "speed-up", "launches"]]
    for row in rows:
        if row.failure:
            lines.append([row.name, *[""] * len(peers), "FAILED", "", ""])
        else:
            times = [_duration(row.seconds[name]) for name in contenders]
            lines.append([row.name, *times, f"{row.speedup:.2f}x", str(row.launches)])
    lines.append(["geomean", *[""] * len(contenders), _geomean(rows), ""])
    return "\n\n".join([f"\n### {title}", _markdown(lines), *_notes(rows)])


def summary(tables: Mapping[str, Sequence[Row]]) -> str:
    lines = [["", "geomean", "lowest"]]
    for title, rows in tables.items():
        lowest = min((row for row in rows if row.seconds), key=lambda r: r.speedup, default=None)
        described = f"{lowest.name} {lowest.speedup:.2f}x" if lowest else ""
        lines.append([title, _geomean(rows), described])
    return f"\n### Speed-up over the fastest peer\n\n{_markdown(lines)}"


def _geomean(rows: Sequence[Row]) -> str:
    # A mean over the survivors would look like a result.
    if any(row.failure for row in rows):
        return "none"
    return f"{statistics.geometric_mean(row.speedup for row in rows):.2f}x"


def _notes(rows: Sequence[Row]) -> Iterator[str]:
    for row in rows:
        if row.failure:
            yield f"{row.name} failed:\n\n{textwrap.indent(row.failure, '    ')}"
        for peer in row.doubts:
            yield f"{row.name}: the result from {peer} disagrees with eager; it was timed anyway."


def _duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def _markdown(lines: Sequence[Sequence[str]]) -> str:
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
