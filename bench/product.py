"""One matrix product, beside a loop that does as many operations at one core's peak rate."""

import ctypes
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import torch

from .measure import Case
from .peers import Function

ROWS, DEPTH, COLUMNS = 384, 768, 768
OPERATIONS = 2 * ROWS * DEPTH * COLUMNS
PEAK = "FMA peak of one core"


class Product(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(DEPTH, COLUMNS) / DEPTH**0.5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x @ self.weight


def product_case() -> Case:
    return Case(
        f"{ROWS} x {DEPTH} by {DEPTH} x {COLUMNS}",
        lambda: (Product().eval(), (torch.randn(ROWS, DEPTH),)),
        yardsticks={PEAK: _build_peak_loop()},
    )


def _build_peak_loop() -> Function:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    flags = ["-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/peak.so"
        source = Path(__file__).with_name("peak.c")
        subprocess.run([*compiler, *flags, source, "-o", library], check=True)
        loop = ctypes.CDLL(library).multiply_and_add
    loop.argtypes = ctypes.c_int64, ctypes.c_float
    loop.restype = ctypes.c_float
    # With a half, every chain settles at one: no infinities, and no slow subnormals.
    return lambda *inputs: loop(OPERATIONS, 0.5)
