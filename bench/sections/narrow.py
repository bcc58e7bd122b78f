"""Models in int8 and bfloat16, beside peers at the same precision. Tenon runs .pt2 files."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

import tenon

from .. import printing
from ..agreement import assert_as_accurate, relative_error
from ..measure import TENON, Row, count_launches, noting_error, quietly
from ..narrow import encoders, runtimes
from ..narrow.encoders import BFLOAT16, INT8, Case
from ..narrow.files import reference_of
from ..peers import PEERS as ALL_PEERS
from ..peers import Function
from ..timing import race

PEERS = {INT8: ["onnxruntime", "openvino"], BFLOAT16: ["eager", "inductor", "openvino"]}
_RUNTIMES = {"onnxruntime": runtimes.onnx_runtime, "openvino": runtimes.openvino}


@dataclass
class NarrowRow(Row):
    # Each peer quantises in its own way, so none need agree with PyTorch. Instead, each
    # contender's error against the float32 model is printed.
    inaccuracy: dict[str, float] = field(default_factory=dict)


def has_bfloat16() -> bool:
    """Whether the CPU has instructions that multiply it."""
    return bool({"avx512_bf16", "amx_bf16", "bf16"} & {*Path("/proc/cpuinfo").read_text().split()})


def _prepare(peer: str, case: Case) -> tuple[Function, Sequence[Any]]:
    """Also gives the inputs, as the peer's users hold them."""
    if peer in _RUNTIMES:
        return _RUNTIMES[peer](case), [x.numpy() for x in case.model.checked()]
    module, inputs = encoders.narrow_module(case), case.inputs()
    return ALL_PEERS[peer].prepare(module.to(memory_format=torch.channels_last), inputs[:1]), inputs


@torch.no_grad()
def measure(case: Case, peers: Sequence[str], rounds: int) -> Row:
    path = encoders.model_file(case)
    reference = reference_of(path)
    row = NarrowRow(case.name)
    contenders: dict[str, Function] = {}
    with noting_error(row, TENON):
        model, tensors = tenon.load(path, strict=True), case.inputs()
        # The first call compiles; the later ones take the path that is timed.
        for _ in range(2):
            results = encoders.results(model, tensors)
            assert_as_accurate(results, *reference)
        row.inaccuracy[TENON] = relative_error(results, reference.original)
        row.launches = count_launches(model, tensors[:1])
        contenders[TENON] = functools.partial(model, tensors[0])
    for name in peers:
        with noting_error(row, name), quietly():
            prepared, inputs = _prepare(name, case)
            results = encoders.results(prepared, inputs)
            row.inaccuracy[name] = relative_error(results, reference.original)
            contenders[name] = functools.partial(prepared, inputs[0])
    row.seconds = race(contenders, (), rounds, isolate=True) if contenders else {}
    return row


def inaccuracies(rows: Sequence[NarrowRow]) -> Iterator[str]:
    for row in rows:
        if errors := [f"{name} {error:.1%}" for name, error in row.inaccuracy.items()]:
            yield f"{row.name}: errors against float32 are {', '.join(errors)}."


def table(title: str, rows: Sequence[NarrowRow], peers: Sequence[str]) -> str:
    return "\n\n".join([printing.speedup_table(title, rows, peers), *inaccuracies(rows)])
