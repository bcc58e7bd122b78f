"""A whole process that runs a model file once: `tenon run`, beside Python with PyTorch."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from .. import printing
from ..measure import TENON, Row, noting_error
from ..settings import COMMAND, defaults_with_cache
from ..timing import race
from . import encoder

EAGER = "eager"
TENON_COLD = "tenon with an empty cache"

_SCRIPT = """
import sys, numpy, torch
model, tokens, output, threads = sys.argv[1:]
torch.set_num_threads(int(threads))
with torch.no_grad():
    result = torch.export.load(model).module()(torch.from_numpy(numpy.load(tokens)))
numpy.save(output, result.numpy())
"""


class Case(NamedTuple):
    name: str
    length: int


CASE = Case("length 32", 32)


def _run(command: Sequence[str], variables: Mapping[str, str]) -> None:
    done = subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} ended with status {done.returncode}: {done.stderr}")


def measure(case: Case, peers: Sequence[str], rounds: int) -> Row:
    model, threads = encoder.model_file(), str(torch.get_num_threads())
    row = Row(case.name)
    with tempfile.TemporaryDirectory() as folder:
        tokens, output = f"{folder}/tokens.npy", f"{folder}/0.npy"
        np.save(tokens, encoder.tokens(case.length).numpy())
        run = [str(COMMAND), "run", model, "--strict", "--threads", threads]
        run += ["--input", tokens, "--output", folder]
        warm = defaults_with_cache(f"{folder}/cache")
        offered: dict[str, Callable[[], None]] = {
            # It is strict, so it fails if it needs LLVM.
            TENON: lambda: _run(run, {**warm, "TENON_LLVM": f"{folder}/absent.so"}),
            TENON_COLD: lambda: _run(run, defaults_with_cache(tempfile.mkdtemp(dir=folder))),
            EAGER: lambda: _run(
                [sys.executable, "-c", _SCRIPT, model, tokens, output, threads], {}
            ),
        }
        contenders = {}
        for name in [TENON, TENON_COLD, *peers]:
            with noting_error(row, name):
                if name == TENON:
                    _run(run, warm)
                Path(output).unlink(missing_ok=True)
                offered[name]()
                encoder.check(np.load(output), case.length)
                contenders[name] = offered[name]
        row.seconds = race(contenders, (), rounds, isolate=False) if contenders else {}
    return row


def table(title: str, rows: Sequence[Row], peers: Sequence[str]) -> str:
    (row,) = rows
    lines = [[row.name, "time", "speed-up"]]
    for name in [*peers, TENON, TENON_COLD]:
        speedup = printing.ratio_cell(row.speedup(peers, name))
        lines.append([name, printing.time_cell(row, name), speedup])
    return printing.section(title, lines, printing.notes(rows))
