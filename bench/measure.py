"""One row of a table: prepare Tenon and its peers for a case, check their results, time them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

import tenon

from . import workloads
from .agreement import assert_agrees, in_float64
from .peers import PEERS, Function
from .timing import race

TENON = "tenon"


@dataclass(frozen=True)
class Case:
    name: str
    # Gives the function or module, and its arguments, which it must not write to. They are built
    # late, because the arguments of all cases would not fit in memory together.
    build: Callable[[], tuple[Function, Sequence[Any]]]


@dataclass
class Row:
    name: str
    seconds: dict[str, float] = field(default_factory=dict)  # of one call, by contender
    launches: int = 0  # Tenon's, in one call
    failure: str | None = None  # why Tenon gave no result, or a wrong one; nothing was timed
    doubts: list[str] = field(default_factory=list)  # peers whose results disagree with eager

    @property
    def speedup(self) -> float:
        """Over the fastest peer."""
        best = min(seconds for name, seconds in self.seconds.items() if name != TENON)
        return best / self.seconds[TENON]


def kernel_case(name: str, size: str) -> Case:
    function, make_inputs = workloads.KERNELS[name]
    return Case(name, lambda: (function, make_inputs(*workloads.SIZES[size])))


@torch.no_grad()
def measure(case: Case, peers: Sequence[str], rounds: int) -> Row:
    torch.manual_seed(0)
    function, args = case.build()
    expected = function(*args)

    def check(contender: Function) -> None:
        # The first call compiles; the second takes the path that is timed.
        for _ in range(2):
            assert_agrees(contender(*args), expected, lambda: in_float64(function, args))

    row = Row(case.name)
    contenders: dict[str, Function] = {TENON: tenon.jit(function, strict=True)}
    try:
        check(contenders[TENON])
    except Exception as error:  # reported under the table, so that the other cases still run
        row.failure = f"{type(error).__name__}: {error}"
        return row
    row.launches = _count_launches(contenders[TENON], args)

    for peer in peers:
        contenders[peer] = PEERS[peer].prepare(function)
        try:
            if contenders[peer] is not function:
                check(contenders[peer])
        except AssertionError:
            # It is timed all the same: leaving it out could only flatter Tenon.
            row.doubts.append(peer)
    row.seconds = race(contenders, args, rounds)
    return row


def _count_launches(compiled: Function, args: Sequence[Any]) -> int:
    before = tenon.stats()["kernel_launches"]
    compiled(*args)
    return tenon.stats()["kernel_launches"] - before
