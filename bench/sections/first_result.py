"""The time to a workload's first result, in a new process whose caches are empty."""

import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

import tenon

from .. import printing
from ..agreement import assert_agrees, in_float64
from ..measure import TENON, Row, kernel_case, model_case, noting_error, quietly
from ..peers import Arguments, Function, compile_with_inductor
from ..settings import defaults_with_cache, in_new_process

INDUCTOR = "inductor"
TENON_STARTING = "tenon with its start"
SIZE = "cache"

# Tenon's times are short enough for noise to spoil one. Inductor's take seconds, and it runs once.
TENON_PROCESSES = 3


class Case(NamedTuple):
    name: str
    is_model: bool


class Outcome(NamedTuple):
    start_seconds: float  # for a first, unrelated function
    seconds: float
    disagreement: str | None


def _first_call_of_tenon(function: Function, args: Arguments) -> Function:
    compiled = tenon.jit(function, strict=True, freeze=isinstance(function, torch.nn.Module))
    compiled(*args)
    return compiled


def _first_call_of_inductor(function: Function, args: Arguments) -> Function:
    return compile_with_inductor(function, args, compile_threads=torch.get_num_threads())


_FIRST_CALLS: dict[str, Callable[[Function, Arguments], Function]] = {
    TENON: _first_call_of_tenon,
    INDUCTOR: _first_call_of_inductor,
}


def measure(case: Case, peers: Sequence[str], rounds: int) -> Row:
    row = Row(case.name)
    with noting_error(row, TENON):
        outcomes = [_run_apart(TENON, case) for _ in range(min(rounds, TENON_PROCESSES))]
        for outcome in outcomes:
            if outcome.disagreement:
                raise AssertionError(outcome.disagreement)
        row.seconds[TENON] = statistics.median(x.seconds for x in outcomes)
        row.seconds[TENON_STARTING] = statistics.median(
            x.start_seconds + x.seconds for x in outcomes
        )
    for name in peers:
        with noting_error(row, name):
            outcome = _run_apart(name, case)
            row.seconds[name] = outcome.seconds
            if outcome.disagreement:
                row.disagreeing.append(name)
    return row


def _run_apart(contender: str, case: Case) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        variables = defaults_with_cache(f"{folder}/tenon")
        variables["TORCHINDUCTOR_CACHE_DIR"] = f"{folder}/inductor"
        return in_new_process(variables, _run, contender, case)


def _unrelated(x: torch.Tensor) -> torch.Tensor:
    return x.cos() + 1


def _run(contender: str, case: Case) -> Outcome:
    """A tiny function goes first. It takes the one-time start: late imports, loading LLVM, and
    Inductor's trials of the C++ compiler."""
    torch.manual_seed(0)
    workload = model_case(case.name) if case.is_model else kernel_case(case.name, SIZE)
    function, args = workload.build()
    first_call = _FIRST_CALLS[contender]
    with quietly():
        start = time.perf_counter()
        first_call(_unrelated, (torch.ones(67),))
        started = time.perf_counter()
        compiled = first_call(function, args)
        end = time.perf_counter()
        disagreement = None
        try:
            assert_agrees(compiled(*args), function(*args), lambda: in_float64(function, args))
        except AssertionError as error:
            disagreement = str(error)
    return Outcome(started - start, end - started, disagreement)


def table(title: str, rows: Sequence[Row], peers: Sequence[str]) -> str:
    contenders = [*peers, TENON, TENON_STARTING]
    lines = [["", *contenders, "speed-up"]]
    for row in rows:
        speedup = printing.ratio_cell(row.speedup())
        lines.append([row.name, *(printing.time_cell(row, name) for name in contenders), speedup])
    blanks = [""] * len(contenders)
    lines += [
        ["geomean", *blanks, printing.geomean(rows, peers)],
        ["lowest", *blanks, printing.lowest(rows)],
    ]
    return printing.section(title, lines, printing.notes(rows))
