"""What a length that it has not met costs a model: kernels compiled, and time in the first call.

Machine code is shared within a process, so each model is loaded in a process of its own.
"""

import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import tenon

from .. import printing
from ..measure import TENON, Row, noting_error
from ..settings import DEFAULT_WIDENING, in_new_process
from ..timing import settle_allocator, without_collection
from . import encoder

SHORTEST = 17
FIRST_LENGTHS = (24, 300, 57, 130, 41, 200)
TIMED_LENGTHS = 48


class Case(NamedTuple):
    name: str
    first_lengths: Sequence[int]


CASE = Case(f"after {', '.join(map(str, FIRST_LENGTHS))}", FIRST_LENGTHS)


@dataclass
class LengthsRow(Row):
    lengths: int = 0
    compiled: int = 0  # kernels, for all those lengths
    # By statistic: what the first call takes more than the second, and what the third does.
    extra_seconds: dict[str, float] = field(default_factory=dict)
    noise_seconds: dict[str, float] = field(default_factory=dict)


def measure(case: Case, peers: Sequence[str], rounds: int) -> LengthsRow:
    others = [n for n in range(SHORTEST, encoder.LONGEST + 1) if n not in case.first_lengths]
    random.Random(0).shuffle(others)
    timed = others[:TIMED_LENGTHS]
    row = LengthsRow(case.name, lengths=len(others))
    with noting_error(row, TENON):
        start = encoder.model_file(), case.first_lengths
        row.compiled, results = in_new_process(DEFAULT_WIDENING, _sweep, *start, others, timed)
        for length, result in results.items():
            encoder.check(result, length)
        samples = [in_new_process(DEFAULT_WIDENING, _time, *start, timed) for _ in range(rounds)]
        # Noise only ever adds time, while a stall of Tenon's recurs in every process.
        first, second, third = np.min(samples, axis=0).T
        row.extra_seconds, row.noise_seconds = _spread(first - second), _spread(third - second)
    return row


def _spread(seconds: NDArray[np.float64]) -> dict[str, float]:
    shares = {"median": 0.5, "90th percentile": 0.9, "worst": 1}
    return {name: float(np.quantile(seconds, share)) for name, share in shares.items()}


def load_and_use(path: str, lengths: Sequence[int]) -> tenon.Graph:
    model = tenon.load(path, strict=True)
    for length in lengths:
        model(encoder.tokens(length))
    return model


def _sweep(
    path: str, first_lengths: Sequence[int], lengths: Sequence[int], to_check: Sequence[int]
) -> tuple[int, Mapping[int, Any]]:
    """The number of kernels compiled, and some of the results."""
    model = load_and_use(path, first_lengths)
    before = tenon.stats()["kernels_compiled"]
    results = {}
    for length in lengths:
        result = model(encoder.tokens(length))
        if length in to_check:
            results[length] = result.numpy()
    return tenon.stats()["kernels_compiled"] - before, results


def _time(path: str, first_lengths: Sequence[int], lengths: Sequence[int]) -> list[list[float]]:
    """The seconds of the first three calls at each length."""
    settle_allocator()
    model = load_and_use(path, first_lengths)

    def time_call(length: int) -> float:
        tokens = encoder.tokens(length)
        start = time.perf_counter()
        model(tokens)
        return time.perf_counter() - start

    with without_collection():
        return [[time_call(length) for _ in range(3)] for length in lengths]


def table(title: str, rows: Sequence[LengthsRow], peers: Sequence[str]) -> str:
    (row,) = rows
    compiled = "FAILED" if row.failed else str(row.compiled)
    lines = [[row.name, "first call", "third call (noise)"]]
    lines.append([f"kernels compiled for {row.lengths} other lengths", compiled, ""])
    for statistic, seconds in row.extra_seconds.items():
        what = f"time over the second call, {statistic} of {TIMED_LENGTHS} lengths"
        lines.append(
            [what, *(f"{x * 1e3:.2f} ms" for x in (seconds, row.noise_seconds[statistic]))]
        )
    return printing.section(title, lines, printing.notes(rows))
