"""Runs the `tenon` command and other programs. TENON_COMMAND replaces build/tenon."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

ROOT = Path(__file__).resolve().parents[3]
COMMAND = Path(os.environ.get("TENON_COMMAND", ROOT / "build" / "tenon")).resolve()
CC = os.environ.get("CC", "cc")
EXAMPLES = ROOT / "examples" / "graphs"
GELU = EXAMPLES / "gelu_tanh.ir"

IDENTITY = "graph(%x : Tensor):\n  return (%x)\n"
MULTIPLY = """graph(%a : Tensor, %b : Tensor):
  %c : Tensor = aten::mul(%a, %b)
  return (%c)
"""
SCALE = """graph(%x : Float(4, 8), %p : float):
  %y : Tensor = aten::mul(%x, %p)
  return (%y)
"""


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tenon(*words, status=0, runner=(), **environment):
    """Runs the command. A crash has a negative status, so it never passes for a refusal."""
    done = subprocess.run(
        [*runner, COMMAND, *words],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert done.returncode == status, done.stderr
    return done


def refusal(*words, status=1, **environment):
    message = tenon(*words, status=status, **environment).stderr
    assert message.startswith("tenon: ")
    return message


def model(text):
    Path("model.ir").write_text(text)
    return "model.ir"


def inputs(*values):
    """The flags that pass these values. Arrays and tensors go through files."""
    words = []
    for number, value in enumerate(values):
        is_array = isinstance(value, np.ndarray | torch.Tensor)
        if is_array:
            np.save(f"input{number}.npy", value)
        words += ["--input", f"input{number}.npy" if is_array else str(value)]
    return words


def saved():
    return {path.name: np.load(path) for path in sorted(Path("out").iterdir())}


def results(graph, *values, flags=()):
    assert tenon("run", graph, *inputs(*values), "--strict", "--output", "out", *flags).stderr == ""
    return list(saved().values())


def kernel_counts(report):
    """Fused, and with one kernel per operator, from the output of `tenon bench`."""
    return [int(count) for count in re.findall(r"(?:fused|per operator) +(\d+) +[\d.]+ .s", report)]


def gelu_tanh(x):
    return [torch.nn.functional.gelu(x, approximate="tanh")]


def run(*words, **environment):
    done = subprocess.run(
        words, env=os.environ | environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
