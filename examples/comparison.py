"""What the examples share: running a compiled model beside eager PyTorch."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

import tenon

ROUNDS = 10

Model = Callable[[Any], Sequence[torch.Tensor]]


def compare(eager: Model, compiled: Model, argument: Any) -> tuple[Sequence[torch.Tensor], float]:
    """Prints the costs. Gives Tenon's results, and their largest difference from eager's."""
    first_call = milliseconds(compiled, argument)
    before = tenon.stats()
    results = compiled(argument)
    counts = {name: count - before[name] for name, count in tenon.stats().items()}
    pairs = zip(results, eager(argument), strict=True)
    difference = torch.stack([(ours - theirs).abs().max() for ours, theirs in pairs]).max()

    # The two take turns, so that a busy machine slows both alike.
    rounds = [[milliseconds(model, argument) for model in (eager, compiled)] for _ in range(ROUNDS)]
    eager_time, tenon_time = map(statistics.median, zip(*rounds, strict=True))
    print(f"first call: {first_call / 1000:.1f} s, {before['kernels_compiled']} kernels compiled")
    print(f"later calls: eager {eager_time:.1f} ms, Tenon {tenon_time:.1f} ms")
    print(
        f"each call: {counts['kernel_launches']} kernels launched, "
        f"{counts['host_ops']} operators handed back to PyTorch"
    )
    return results, difference.item()


def milliseconds(model: Model, argument: Any) -> float:
    start = time.perf_counter()
    model(argument)
    return 1000 * (time.perf_counter() - start)
