"""Decoding SmolLM2-135M a token at a time, beside llama.cpp and a loop that only reads memory.

Each contender is given the same tokens and gives all their logits. None samples."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

import tenon

from .. import printing
from ..agreement import assert_as_accurate, relative_error
from ..measure import TENON, Row, count_launches, noting_error
from ..narrow import decoders, llama
from ..narrow.decoders import PROMPT, TOKENS
from ..narrow.files import reference_of
from ..peers import Function
from ..timing import race
from .narrow import NarrowRow, inaccuracies
from .native import read_loop

LLAMA = "llama.cpp"
READING = "reading"
TIMED = range(PROMPT, TOKENS.numel())

# Gives the logits for the token at a position.
Step = Callable[[int], Any]


class Case(NamedTuple):
    name: str
    precision: str


CASES = [Case(f"decoding_{precision}", precision) for precision in llama.TYPES]


@dataclass
class DecodingRow(NarrowRow):
    bytes: dict[str, int] = field(default_factory=dict)  # that each must read for a token


def _all_logits(step: Step) -> torch.Tensor:
    """Leaves the prompt in the cache."""
    rows = [torch.as_tensor(step(position)).flatten().clone() for position in range(TIMED.stop)]
    return torch.stack(rows)[None]


def _timed(step: Step) -> Function:
    def decode() -> None:
        for position in TIMED:
            step(position)

    return decode


@contextlib.contextmanager
def _reading(size: int) -> Iterator[Function]:
    """Reads that many bytes for each token, in equal parts on as many threads as the others have.
    A buffer of the weights' size gains as much from the caches as the weights can."""
    threads = torch.get_num_threads()
    parts = [torch.ones(size // threads, dtype=torch.uint8) for _ in range(threads)]
    own, *others = (read_loop(part, len(TIMED)) for part in parts)
    with ThreadPoolExecutor(threads) as pool:

        def read() -> None:
            started = list(map(pool.submit, others))
            own()
            for future in started:
                future.result()

        read()  # starts the threads, so that the race finds them and gives them their cores
        yield read


@torch.no_grad()
def measure(case: Case, peers: Sequence[str], rounds: int) -> Row:
    path = decoders.model_file(case.precision)
    reference, size = reference_of(path), decoders.bytes_in(path).read_for_a_token
    row = DecodingRow(case.name, bytes={TENON: size, READING: size})
    tokens = TOKENS[0].tolist()
    arguments = [(torch.tensor([[x]]), torch.tensor([at])) for at, x in enumerate(tokens)]
    with contextlib.ExitStack() as stack:
        contenders = {READING: stack.enter_context(_reading(size))}
        with noting_error(row, TENON):
            model = tenon.load(path, strict=True)
            logits = _all_logits(lambda position: model(*arguments[position]))
            assert_as_accurate(logits, *reference)
            row.inaccuracy[TENON] = relative_error(logits, reference.original)
            row.launches = count_launches(model, arguments[-1])
            contenders[TENON] = _timed(lambda position: model(*arguments[position]))
        if LLAMA in peers:
            with noting_error(row, LLAMA):
                llama.require_vectors()
                decoder = stack.enter_context(contextlib.closing(llama.Decoder(case.precision)))
                logits = _all_logits(lambda position: decoder([tokens[position]], position))
                row.inaccuracy[LLAMA] = relative_error(logits, reference.original)
                row.bytes[LLAMA] = decoder.bytes
                contenders[LLAMA] = _timed(lambda position: decoder([tokens[position]], position))
        times = race(contenders, (), rounds, isolate=True)
    row.seconds = {name: seconds / len(TIMED) for name, seconds in times.items()}
    return row


def _cells(row: DecodingRow, name: str) -> list[str]:
    if name not in row.seconds:
        return [printing.time_cell(row, name), "", ""]
    rate, most = (row.bytes[each] / row.seconds[each] for each in (name, READING))
    return [f"{1 / row.seconds[name]:.1f}", f"{row.bytes[name] / 2**20:.0f}", f"{rate / most:.0%}"]


def table(title: str, rows: Sequence[DecodingRow], peers: Sequence[str]) -> str:
    names = [*peers, TENON]
    headings = [each for name in names for each in (f"{name}, tokens/s", "MiB", "of bandwidth")]
    lines = [["", *headings, "speed-up", "bandwidth", "launches"]]
    for row in rows:
        lines.append(
            [
                row.name,
                *(cell for name in names for cell in _cells(row, name)),
                printing.ratio_cell(row.speedup()),
                f"{row.bytes[READING] / row.seconds[READING] / 1e9:.1f} GB/s",
                str(row.launches or ""),
            ]
        )
    return printing.section(title, lines, [*printing.notes(rows), *inaccuracies(rows)])
