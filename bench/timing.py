"""The one timing loop, which every contender goes through."""

import contextlib
import gc
import os
import statistics
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

# Long enough to drown the cost of reading the clock, and of refilling caches after another's turn.
ROUND_SECONDS = 0.01

# Far longer than any pool spins by default before its threads sleep.
IDLE_DEADLINE_SECONDS = 5

# Just under the largest block whose release moves glibc's thresholds.
LARGE_BLOCK_BYTES = 32 * 2**20 - 2**16


def settle_allocator() -> None:
    """Puts malloc in the state that it reaches in any process that has run for a while.

    glibc maps and unmaps each large block, at a page fault for every 4 KiB, until one as large has
    been freed. Without this, a case's time would depend on which cases had run before it.
    """
    torch.empty(LARGE_BLOCK_BYTES, dtype=torch.uint8)


def race(
    contenders: Mapping[str, Callable[..., Any]], args: Sequence[Any], rounds: int, *, isolate: bool
) -> dict[str, float]:
    """The median seconds for one call of each contender.

    With `isolate`, a turn waits for the threads of the last to sleep, and begins with a call that
    is not timed, which wakes the contender's own threads and brings its weights back into cache.
    """

    def take_turn(name: str) -> Callable[..., Any]:
        if isolate:
            _wait_for_idle_threads()
            contenders[name](*args)
        return contenders[name]

    with without_collection(), _core_reserved() if isolate else contextlib.nullcontext():
        calls = {name: _calls_per_round(take_turn(name), args) for name in contenders}
        return medians_in_turn(
            contenders, rounds, lambda name: _time(take_turn(name), args, calls[name]) / calls[name]
        )


def medians_in_turn(
    contenders: Iterable[str], rounds: int, seconds_of: Callable[[str], float]
) -> dict[str, float]:
    """Contenders take turns, so that a change in the machine's speed falls on all. A different one
    starts each round, so that none is always first."""
    names = list(contenders)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for round_number in range(rounds):
        first = round_number % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(seconds_of(name))
    return {name: statistics.median(samples[name]) for name in names}


def total_in_turn(
    contenders: Mapping[str, Callable[[Any], Any]], requests: Sequence[Any], turn: int
) -> dict[str, float]:
    """The seconds that each contender takes for all the requests, which it meets only once, `turn`
    at a time. Each turn but the first begins by repeating the last request, off the clock."""
    totals = dict.fromkeys(contenders, 0.0)
    with without_collection(), _core_reserved():
        for first in range(0, len(requests), turn):
            for name, serve in contenders.items():
                _wait_for_idle_threads()
                if first:
                    serve(requests[first - 1])
                totals[name] += sum(_time(serve, [x], 1) for x in requests[first : first + turn])
    return totals


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@contextlib.contextmanager
def _core_reserved() -> Iterator[None]:
    """Gives this thread a core that no other thread of the process may use.

    Linux may wake a pool's thread on the core of its waker. The two then spin in turn at each
    barrier, and each waits a whole time slice for the other.
    """
    cores = os.sched_getaffinity(0)
    reserved = {min(cores)} if torch.get_num_threads() > 1 and len(cores) > 1 else set()
    _set_cores(reserved or cores, cores - reserved)
    try:
        yield
    finally:
        _set_cores(cores, cores)


def _set_cores(own: set[int], others: set[int]) -> None:
    os.sched_setaffinity(0, own)
    for thread in _other_threads():
        with contextlib.suppress(ProcessLookupError):  # it has ended
            os.sched_setaffinity(thread, others)


def _other_threads() -> set[int]:
    return set(map(int, os.listdir("/proc/self/task"))) - {threading.get_native_id()}


def _wait_for_idle_threads() -> None:
    """A pool spins for a while after its work, and would take a core from another pool."""
    deadline = time.monotonic() + IDLE_DEADLINE_SECONDS
    while any(map(_is_running, _other_threads())):
        if time.monotonic() > deadline:
            raise SystemExit(
                "bench: idle threads keep spinning, and would slow whichever peer is being timed. "
                "Unset OMP_WAIT_POLICY and GOMP_SPINCOUNT."
            )
        time.sleep(0.001)


def _is_running(thread: int) -> bool:
    try:
        return "\nState:\tR" in Path(f"/proc/self/task/{thread}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):  # it has ended
        return False


def _time(function: Callable[..., Any], args: Sequence[Any], calls: int) -> float:
    """Each result is dropped at once, so allocating and freeing it are both on the clock."""
    start = time.perf_counter()
    for _ in range(calls):
        function(*args)
    return time.perf_counter() - start


def _calls_per_round(function: Callable[..., Any], args: Sequence[Any]) -> int:
    """Also warms the function up."""
    calls = 1
    while _time(function, args, calls) < ROUND_SECONDS:
        calls *= 2
    return calls
