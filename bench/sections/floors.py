"""Each workload beside the least time that one core's memory or arithmetic allows."""

import contextlib
import mmap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.flop_counter import FlopCounterMode

import tenon

from .. import printing
from ..agreement import assert_agrees, in_float64
from ..measure import TENON, Case, Row, noting_error, quietly
from ..peers import Arguments, Function
from ..timing import race
from . import native

MEMCPY = "memcpy"
READ = "reading"

# Short work is repeated until it has moved this much, so that ctypes takes no part of the time.
LEAST_BYTES = 2**24
# A kernel that reads this many bytes for each that it writes is a reduction.
LEAST_REDUCTION = 16


@dataclass
class FloorRow(Row):
    @property
    def share(self) -> float | None:
        """Of the speed that the highest floor allows."""
        floors = [seconds for name, seconds in self.seconds.items() if name != TENON]
        return max(floors) / self.seconds[TENON] if TENON in self.seconds else None


def _in_huge_pages(tensor: torch.Tensor) -> torch.Tensor:
    """A copy. With small pages, the time to copy depends on where each happens to lie."""
    memory = mmap.mmap(-1, tensor.nbytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    memory.madvise(mmap.MADV_HUGEPAGE)
    flat = torch.frombuffer(memory, dtype=tensor.dtype)
    return flat.as_strided(tensor.shape, tensor.stride()).copy_(tensor)


def _block(size: int) -> torch.Tensor:
    return _in_huge_pages(torch.ones(size // 4))


def _graph_text(function: Function, args: Arguments, tensors: Sequence[torch.Tensor]) -> str:
    """The other arguments become constants."""

    def of_tensors(*given: torch.Tensor) -> object:
        rest = iter(given)
        return function(*(next(rest) if torch.is_tensor(arg) else arg for arg in args))

    with quietly():
        return str(torch.jit.trace(of_tensors, tuple(tensors), check_trace=False).graph)


def _race(contenders: Mapping[str, Function], times: int, rounds: int) -> dict[str, float]:
    seconds = race(contenders, (), rounds, isolate=True)
    return {name: total / times for name, total in seconds.items()}


@torch.no_grad()
def measure_kernel(case: Case, peers: Sequence[str], rounds: int) -> FloorRow:
    """memcpy moves as many bytes in all as the kernel must. A reduction only has to read them."""
    torch.manual_seed(0)
    function, args = case.build()
    inputs = [_in_huge_pages(arg) for arg in args if torch.is_tensor(arg)]
    expected = function(*args)
    results = tree_map(lambda result: _in_huge_pages(torch.zeros_like(result)), expected)
    read, written = (sum(t.nbytes for t in tree_leaves(part)) for part in (inputs, results))
    size = read + written
    times = max(1, LEAST_BYTES // size)
    row = FloorRow(case.name)
    with noting_error(row, TENON):
        text = _graph_text(function, args, inputs)
        with contextlib.closing(native.Instance(text, inputs, tree_leaves(results))) as instance:
            instance.run(2)
            assert_agrees(results, expected, lambda: in_float64(function, args))
            if written * LEAST_REDUCTION <= read:
                floor = {READ: native.read_loop(_block(size), times)}
            else:
                floor = {MEMCPY: native.copy_loop(_block(size // 2), _block(size // 2), times)}
            row.seconds = _race({**floor, TENON: lambda: instance.run(times)}, times, rounds)
    return row


# A kernel with one multiplication, so that all of its time is the call's.
_PRODUCT = "graph(%x, %y):\n  %z = aten::mul(%x, %y)\n  return (%z)\n"
_CALLS = 10_000
OWN_BUFFER, NEW_RESULT = "from C, into the caller's buffer", "from C, with a new result"
FROM_NUMPY, FROM_PYTORCH = "from Python, with NumPy", "from Python, with PyTorch"
CALL_CASES = [
    Case(name, lambda: (torch.mul, [torch.rand(1), torch.rand(1)]))
    for name in (OWN_BUFFER, NEW_RESULT, FROM_NUMPY, FROM_PYTORCH)
]


@torch.no_grad()
def measure_call(case: Case, peers: Sequence[str], rounds: int) -> Row:
    function, args = case.build()
    row = Row(case.name)
    with noting_error(row, TENON):
        if case.name in (FROM_NUMPY, FROM_PYTORCH):
            compiled = tenon.parse(_PRODUCT)
            given = [x.numpy() for x in args] if case.name == FROM_NUMPY else args
            assert compiled(*given).item() == function(*args).item()
            row.seconds = race({TENON: compiled}, given, rounds, isolate=False)
            return row
        outputs = [torch.zeros(1)] if case.name == OWN_BUFFER else []
        with contextlib.closing(native.Instance(_PRODUCT, args, outputs)) as instance:
            instance.run(2)
            assert all(torch.equal(output, function(*args)) for output in outputs)
            row.seconds = _race({TENON: lambda: instance.run(_CALLS)}, _CALLS, rounds)
    return row


def call_table(title: str, rows: Sequence[Row], peers: Sequence[str]) -> str:
    lines = [["", TENON], *([row.name, printing.time_cell(row, TENON)] for row in rows)]
    return printing.section(title, lines, printing.notes(rows))


def _weight_bytes(module: torch.nn.Module) -> int:
    """Only a few rows of an embedding are read."""
    tables = torch.nn.Embedding, torch.nn.EmbeddingBag
    parts = [part for part in module.modules() if not isinstance(part, tables)]
    return sum(weight.nbytes for part in parts for weight in part.parameters(recurse=False))


@torch.no_grad()
def measure_model(case: Case, peers: Sequence[str], rounds: int) -> FloorRow:
    """Only the weights are read. The arithmetic is that of the products and convolutions as PyTorch
    counts it, so Winograd's method and masked attention, which need less, can pass this floor."""
    torch.manual_seed(0)
    module, args = case.build()
    assert isinstance(module, torch.nn.Module)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        module(*args)
    size = _weight_bytes(module)
    times = max(1, LEAST_BYTES // max(size, 2**14))
    row = FloorRow(case.name)
    with noting_error(row, TENON):
        compiled = tenon.jit(module, strict=True, freeze=True)
        assert_agrees(compiled(*args), module(*args), lambda: in_float64(module, args))

        def run() -> None:
            for _ in range(times):
                compiled(*args)

        contenders = {
            READ: native.read_loop(_block(size), times),
            native.PEAK: native.peak_loop(counter.get_total_flops(), times),
            TENON: run,
        }
        row.seconds = _race(contenders, times, rounds)
    return row


def table(title: str, rows: Sequence[FloorRow], peers: Sequence[str]) -> str:
    floors = [name for name in (MEMCPY, READ, native.PEAK) if any(name in r.seconds for r in rows)]
    lines = [["", *floors, TENON, "share of the floor's speed"]]
    for row in rows:
        times = [
            printing.duration(row.seconds[name]) if name in row.seconds else "" for name in floors
        ]
        share = f"{row.share:.0%}" if row.share else ""
        lines.append([row.name, *times, printing.time_cell(row, TENON), share])
    return printing.section(title, lines, printing.notes(rows))
