"""Widened kernels beside exact ones, for the same call."""

import functools
import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

import tenon

from .. import printing, workloads
from ..agreement import assert_agrees, in_float64
from ..measure import Row, noting_error
from ..peers import Arguments, Function
from ..settings import DEFAULT_WIDENING, NEVER_WIDEN, environment
from ..timing import race
from . import encoder, lengths

EXACT = "exact"
WIDENED = "widened"

LENGTHS = (17, 32, 64, 100, 128, 256, 384, 512)
SIZE = "cache"
# They differ from that size, and from each other, in both dimensions. `rotary` needs the columns to
# be a multiple of 64.
OTHER_SIZES = ((48, 768), (80, 1280), (56, 1152), (72, 896))


class Case(NamedTuple):
    name: str
    # Gives the eager function or module, and the arguments to time.
    build: Callable[[], tuple[Function, Arguments]]
    # Each makes a new contender. The second calls it with other shapes first.
    fresh: Callable[[], Function]
    used: Callable[[], Function]


@dataclass
class WideningRow(Row):
    # The call's kernels, and how many of them the widened contender has widened.
    kernels: int = 0
    widened: int = 0

    @property
    def slowdown(self) -> float | None:
        return None if self.errors else self.seconds[WIDENED] / self.seconds[EXACT]


def kernel_case(name: str) -> Case:
    function, make_inputs = workloads.KERNELS[name]

    def fresh() -> Function:
        compiled: Function = tenon.jit(function, strict=True)
        return compiled

    def used() -> Function:
        compiled = fresh()
        for size in OTHER_SIZES:
            compiled(*make_inputs(*size))
        return compiled

    return Case(name, lambda: (function, make_inputs(*workloads.SIZES[SIZE])), fresh, used)


def length_case(length: int) -> Case:
    return Case(
        f"length {length}",
        lambda: (encoder.module(), (encoder.tokens(length),)),
        lambda: tenon.load(encoder.model_file(), strict=True),
        lambda: lengths.load_and_use(encoder.model_file(), lengths.FIRST_LENGTHS),
    )


@torch.no_grad()
def measure(case: Case, peers: Sequence[str], rounds: int) -> WideningRow:
    torch.manual_seed(0)
    function, args = case.build()
    expected = function(*args)
    in_double = functools.cache(lambda: in_float64(function, args))

    row = WideningRow(case.name)
    contenders = {}
    makers = {EXACT: (NEVER_WIDEN, case.fresh), WIDENED: (DEFAULT_WIDENING, case.used)}
    for name, (variables, make) in makers.items():
        with noting_error(row, name), environment(variables):
            contender = make()
            # The first call plans; the second takes the path that is timed.
            for _ in range(2):
                assert_agrees(contender(*args), expected, in_double)
            contenders[name] = contender
    if WIDENED in contenders:
        kernels = re.findall(r"^kernel \d+: .*", tenon.explain(contenders[WIDENED], *args), re.M)
        row.kernels, row.widened = len(kernels), sum(", widened" in line for line in kernels)
    is_module = isinstance(function, torch.nn.Module)
    row.seconds = race(contenders, args, rounds, isolate=is_module) if contenders else {}
    return row


def table(title: str, rows: Sequence[WideningRow], peers: Sequence[str]) -> str:
    lines = [["", EXACT, WIDENED, f"{WIDENED} / {EXACT}", f"kernels {WIDENED}"]]
    for row in rows:
        times = [printing.time_cell(row, name) for name in (EXACT, WIDENED)]
        ratio = f"{row.slowdown:.2f}" if row.slowdown else ""
        lines.append([row.name, *times, ratio, f"{row.widened} of {row.kernels}"])
    ratios = [(row.slowdown, row.name) for row in rows if row.slowdown]
    if len(ratios) == len(rows):
        worst, name = max(ratios)
        mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
        lines.append(["geomean", "", "", f"{mean:.2f}", ""])
        lines.append([f"worst: {name}", "", "", f"{worst:.2f}", ""])
    return printing.section(title, lines, printing.notes(rows))
