"""The names that code run by serving.py starts with. PyTorch is slow to import, so it is not."""

import json
import os
import sys
import warnings
from pathlib import Path

import numpy as np
from numpy.random import default_rng

import tenon

# A product, a reduction and pointwise work.
LAYER = """graph(%x : Tensor, %weight : Tensor):
  %first : int = prim::Constant[value=0]()
  %none : NoneType = prim::Constant()
  %product : Tensor = aten::matmul(%x, %weight)
  %bent : Tensor = aten::tanh(%product)
  %shares : Tensor = aten::softmax(%bent, %first, %none)
  %square : Tensor = aten::mul(%x, %x)
  return (%shares, %square)
"""

WARNINGS = []


def collect_warnings():
    warnings.simplefilter("always")
    warnings.showwarning = lambda message, *_: WARNINGS.append(str(message))


def layer_arguments(rows, width=24):
    random = default_rng(rows)
    return tuple(random.standard_normal(size, np.float32) for size in ((rows, 20), (20, width)))


def check_layer(model, *lengths, width=24):
    for rows in lengths:
        x, weight = layer_arguments(rows, width)
        shares, square = model(x, weight)
        exponentials = np.exp(np.tanh(x.astype(np.float64) @ weight))
        assert np.allclose(shares, exponentials / exponentials.sum(0), rtol=1e-4, atol=0)
        assert np.array_equal(square, x * x)


def resident_mib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def report(**findings):
    """Ends the code: the test gets these, the stats, and what else the process saw."""
    maps = Path("/proc/self/maps").read_text()
    has_llvm = "libLLVM" in maps or "libtenon-llvm" in maps
    facts = {"warnings": WARNINGS, "has_llvm": has_llvm, "has_torch": "torch" in sys.modules}
    print(json.dumps(tenon.stats() | facts | findings))
