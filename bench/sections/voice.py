"""A third party's model file with state: the Silero voice detector, fed speech chunk by chunk."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

import tenon

from .. import printing, speech
from ..measure import TENON, Row, count_launches, noting_error, quietly
from ..peers import open_onnx_session
from ..timing import race

TENON_NUMPY = "tenon-numpy"

# Each call hears the next chunk, round and round, and gives the probability that it is speech.
Stream = Callable[[], Any]


class Case(NamedTuple):
    name: str
    rate: int


CASES = [Case(f"{rate // 1000} kHz", rate) for rate in speech.CHUNK_SAMPLES]


def _stream(model: Callable[..., Any], rate: int, convert: Callable[..., Any]) -> Stream:
    chunks = itertools.cycle(map(convert, speech.chunks(rate)))
    return lambda: model(next(chunks), rate)


def _torchscript(rate: int) -> Stream:
    """Freezing leaves alone the attributes that the model assigns to."""
    frozen = torch.jit.freeze(torch.jit.load(speech.model_file("jit")).eval())
    return _stream(frozen, rate, torch.from_numpy)


def _onnx_runtime(rate: int) -> Stream:
    """This form of the model keeps nothing, so its caller passes back the state, and puts the end
    of the last chunk before the next. The package's own wrapper for that is slower."""
    session = open_onnx_session(str(speech.model_file("onnx")))
    context = speech.CHUNK_SAMPLES[rate] // 8
    window = np.zeros((1, context + speech.CHUNK_SAMPLES[rate]), np.float32)
    inputs = {"input": window, "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(rate)}
    outputs = [slot.name for slot in session.get_outputs()]

    def hear(chunk: Any, rate: int) -> Any:
        window[:, :context] = window[:, -context:]
        window[:, context:] = chunk
        probability, inputs["state"] = session.run(outputs, inputs)
        return probability

    return _stream(hear, rate, np.asarray)


PEERS = {"torchscript": _torchscript, "onnxruntime": _onnx_runtime}


@torch.no_grad()
def measure(case: Case, peers: Sequence[str], rounds: int) -> Row:
    path, rate = speech.model_file("jit"), case.rate

    def hear_all(stream: Stream) -> Any:
        return np.array([stream().item() for _ in speech.chunks(rate)])

    with quietly():
        expected = hear_all(_stream(torch.jit.load(path), rate, torch.from_numpy))

    def check(stream: Stream) -> None:
        np.testing.assert_allclose(hear_all(stream), expected, rtol=0, atol=speech.TOLERANCE)

    row = Row(case.name)
    contenders = {}
    converters: dict[str, Callable[..., Any]] = {TENON: torch.from_numpy, TENON_NUMPY: np.asarray}
    for name, convert in converters.items():
        with noting_error(row, name):
            stream = _stream(tenon.load(path, strict=True), rate, convert)
            check(stream)
            contenders[name] = stream
    if TENON in contenders:
        row.launches = count_launches(contenders[TENON], ())

    for name in peers:
        with noting_error(row, name), quietly():
            stream = PEERS[name](rate)
            try:
                check(stream)
            except AssertionError:
                row.disagreeing.append(name)
            contenders[name] = stream
    row.seconds = race(contenders, (), rounds, isolate=True) if contenders else {}
    return row


def table(title: str, rows: Sequence[Row], peers: Sequence[str]) -> str:
    ratios = {f"over {peer}": [peer] for peer in peers}
    return printing.times_table(title, rows, [*peers, TENON, TENON_NUMPY], ratios)
