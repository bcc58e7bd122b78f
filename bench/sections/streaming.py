"""SmolLM2-135M in int4, from a file of `tenon.export_decoder`, beside llama.cpp's Q4_0.

Both have a cache of 4,096 places in float16, which is llama.cpp's default dtype, are given the same
tokens, and give the logits that follow them. Neither samples.
"""

import contextlib
import functools
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

import tenon

from .. import pretrained, printing
from ..agreement import assert_as_accurate
from ..measure import TENON, Row, noting_error
from ..narrow import decoders, llama
from ..narrow.files import Reference, kept, reference_of
from ..settings import defaults_with_cache, in_new_process
from ..timing import medians_in_turn, race
from .decoding import LLAMA

SMALL_CACHE = "tenon with 128 places"
CONTEXT, SMALL_CONTEXT = 4096, 128
PROMPT, STEPS, WARM_UP = 512, 16, 6
TOKENS = pretrained.tokens(1, PROMPT + STEPS)[0].tolist()

# Gives the logits that follow some tokens at a position.
Model = Callable[[Sequence[int], int], Any]


class Case(NamedTuple):
    name: str
    measure: Callable[[Sequence[str], int], dict[str, float]]
    peer: str = LLAMA


def model_file(context: int) -> Path:
    def write(path: Path) -> None:
        model = pretrained.smollm2()
        decoders.quantise(model, "int4")
        logits = [
            x(torch.tensor([TOKENS])).logits[0, PROMPT - 1 :] for x in (model, pretrained.smollm2())
        ]
        torch.save(tuple(Reference(*(x.clone() for x in logits))), path.with_suffix(".reference"))
        tenon.export_decoder(model, None, path, context=context, cache_dtype=torch.float16)

    return kept(f"smollm2_int4_{context}.pt2", write)


@contextlib.contextmanager
def _opened(name: str) -> Iterator[Model]:
    if name == LLAMA:
        llama.require_vectors()
        with contextlib.closing(llama.Decoder("int4", CONTEXT)) as model:
            yield model
        return
    path = model_file(SMALL_CONTEXT if name == SMALL_CACHE else CONTEXT)
    conversation = tenon.Decoder(path, strict=True, mmap=True).conversation()

    def run(tokens: Sequence[int], position: int) -> Any:
        conversation.forget(position)
        return conversation.add(tokens)

    yield run


def _steps(model: Model, start: int) -> list[Any]:
    return [model([TOKENS[at]], at) for at in range(start, start + STEPS)]


def _check() -> None:
    with _opened(TENON) as model:
        rows = [model(TOKENS[:PROMPT], 0), *_steps(model, PROMPT)]
    assert_as_accurate(
        torch.stack(list(map(torch.from_numpy, rows))), *reference_of(model_file(CONTEXT))
    )


def _prompt(names: Sequence[str], rounds: int) -> dict[str, float]:
    """Each is a token shorter than the one before, so its length is new."""
    with contextlib.ExitStack() as stack:
        contenders = {}
        for name in names:
            model = stack.enter_context(_opened(name))
            lengths = itertools.count(PROMPT + WARM_UP, -1)
            contenders[name] = functools.partial(
                lambda m, n: m(TOKENS[: next(n)], 0), model, lengths
            )
            for _ in range(WARM_UP):
                contenders[name]()
        return race(contenders, (), rounds, isolate=True)


def _token(filled: int, names: Sequence[str], rounds: int) -> dict[str, float]:
    with contextlib.ExitStack() as stack:
        models = {name: stack.enter_context(_opened(name)) for name in names}
        for model in models.values():
            model(TOKENS[:filled], 0)
            _steps(model, filled)
        contenders = {name: functools.partial(_steps, x, filled) for name, x in models.items()}
        return {name: x / STEPS for name, x in race(contenders, (), rounds, isolate=True).items()}


def _load_and_answer(name: str, length: int) -> float:
    llama.library()  # neither's time includes its imports
    start = time.perf_counter()
    with _opened(name) as model:
        model(TOKENS[:length], 0)
        return time.perf_counter() - start


def _first_token(length: int, names: Sequence[str], rounds: int) -> dict[str, float]:
    def seconds_of(name: str) -> float:
        return in_new_process({}, _load_and_answer, name, length)

    seconds_of(TENON)  # fills the disk cache
    return medians_in_turn(names, min(rounds, 5), seconds_of)


CASES = [
    Case("prompt_of_512", _prompt),
    Case("token_after_512", functools.partial(_token, PROMPT)),
    Case("token_after_100", functools.partial(_token, 100), SMALL_CACHE),
    Case("first_token_of_512", functools.partial(_first_token, PROMPT)),
    Case("first_token_of_32", functools.partial(_first_token, 32)),
]


def measure(case: Case, peers: Sequence[str], rounds: int) -> Row:
    row = Row(case.name)
    names = [TENON, case.peer] if case.peer in (*peers, SMALL_CACHE) else [TENON]
    for name in names:  # makes the files
        with _opened(name):
            pass
    threads = {"TENON_NUM_THREADS": str(torch.get_num_threads())}
    with noting_error(row, TENON), tempfile.TemporaryDirectory() as folder:
        _check()
        variables = defaults_with_cache(folder) | threads
        row.seconds = in_new_process(variables, case.measure, names, rounds)
    return row


def table(title: str, rows: Sequence[Row], peers: Sequence[str]) -> str:
    lines = [["", "beside", "its time", TENON, "speed-up"]]
    for row in rows:
        other = next((name for name in row.seconds if name != TENON), None)
        theirs = printing.time_cell(row, other) if other else ""
        ratio = printing.ratio_cell(row.speedup([other] if other else []))
        lines.append([row.name, other or "", theirs, printing.time_cell(row, TENON), ratio])
    return printing.section(title, lines, printing.notes(rows))
