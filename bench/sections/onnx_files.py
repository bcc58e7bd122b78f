"""Published ONNX files, beside ONNX Runtime on the same file and through the same interface."""

import functools
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

import tenon.onnx

from .. import published
from ..measure import TENON, Row, count_launches, noting_error
from ..peers import open_onnx_session
from ..published import File, feed_of
from ..settings import defaults_with_cache
from ..timing import medians_in_turn, race, total_in_turn

PEER = "onnxruntime"
CASES = published.FILES
ENCODERS = "minilm", "minilm_int8"

# The first few of the shuffled lengths are off the clock: by their end, Tenon has widened.
LENGTHS = range(8, 136)
WARMING_LENGTHS = 16
LENGTHS_IN_A_TURN = 8

# Importing is off the clock. PyTorch is not imported, so each has a pool of its own.
_FIRST_RESULT = """
import importlib, sys, time, numpy
module, path, inputs, threads = sys.argv[1:]
runtime, arrays = importlib.import_module(module), list(numpy.load(inputs).values())
start = time.perf_counter()
options = runtime.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = int(threads), 3
session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
session.run(None, {port.name: x for port, x in zip(session.get_inputs(), arrays)})
print(time.perf_counter() - start)
"""


def _sessions(row: Row, case: File, peers: Sequence[str], inputs: list[Any]) -> dict[str, Any]:
    """Tenon's is left out unless it agrees on these inputs."""
    sessions = {peer: open_onnx_session(case.path()) for peer in peers}
    with noting_error(row, TENON):
        options = tenon.onnx.SessionOptions(intra_op_num_threads=torch.get_num_threads())
        session = tenon.onnx.InferenceSession(case.path(), options)
        published.checker(case, open_onnx_session)(session, inputs)
        row.launches = count_launches(session.run, (None, feed_of(session, inputs)))
        sessions[TENON] = session
    return sessions


def measure(case: File, peers: Sequence[str], rounds: int) -> Row:
    row, inputs = Row(case.name), case.inputs()
    contenders = {
        name: functools.partial(session.run, None, feed_of(session, inputs))
        for name, session in _sessions(row, case, peers, inputs).items()
    }
    row.seconds = race(contenders, (), rounds, isolate=True) if contenders else {}
    return row


def measure_stream(case: File, peers: Sequence[str], rounds: int) -> Row:
    """The mean time for one sentence of a length that is new, with whatever that compiles."""
    row, lengths = Row(case.name), random.Random(0).sample(LENGTHS, len(LENGTHS))
    sessions = _sessions(row, case, peers, published.sentences(1, LENGTHS.stop))
    if not sessions:
        return row
    feeds = [feed_of(next(iter(sessions.values())), published.sentences(1, n)) for n in lengths]
    contenders = {name: functools.partial(session.run, None) for name, session in sessions.items()}
    for run in contenders.values():
        for feed in feeds[:WARMING_LENGTHS]:
            run(feed)
    timed = feeds[WARMING_LENGTHS:]
    seconds = total_in_turn(contenders, timed, LENGTHS_IN_A_TURN)
    row.seconds = {name: total / len(timed) for name, total in seconds.items()}
    if TENON in sessions:
        with noting_error(row, TENON):  # now that its kernels are the widened ones
            check = published.checker(case, open_onnx_session)
            check(sessions[TENON], published.sentences(1, lengths[-1]))
    return row


def measure_start(case: File, peers: Sequence[str], rounds: int) -> Row:
    """Each time is that of a new process. An earlier one has filled the disk cache."""
    row, modules = Row(case.name), {**{peer: peer for peer in peers}, TENON: "tenon.onnx"}
    with tempfile.TemporaryDirectory() as folder, noting_error(row, TENON):
        np.savez(inputs := f"{folder}/inputs.npz", *case.inputs())
        threads = str(torch.get_num_threads())
        variables = {"OPENBLAS_NUM_THREADS": "1", "TENON_NUM_THREADS": threads}
        environment = os.environ | variables | defaults_with_cache(f"{folder}/cache")
        arguments = case.path(), inputs, threads

        def seconds_of(name: str) -> float:
            command = [sys.executable, "-c", _FIRST_RESULT, modules[name], *arguments]
            return float(subprocess.check_output(command, env=environment))

        medians_in_turn(modules, 1, seconds_of)
        row.seconds = medians_in_turn(modules, rounds, seconds_of)
    return row
