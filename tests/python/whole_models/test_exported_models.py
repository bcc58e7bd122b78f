"""Whole models, saved by torch.export.save, run through the command and agree with PyTorch."""

import functools
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

import models
from agreement import assert_agrees, in_float64
from commands import tenon
from exported_files import oracle, saved


def spelled(value, name):
    if isinstance(value, torch.Tensor):
        np.save(f"{name}.npy", value)
        return f"{name}.npy"
    return f"({','.join(spelled(item, f'{name}_{i}') for i, item in enumerate(value))})"


# Decomposing takes PyTorch longer than all the rest. So most of that is `long`.
ALWAYS_DECOMPOSED = {"recommender", "masked_bert", "convnext", "transformer_encoder"}


def cases():
    for name in models.BUILDERS:
        marks = () if name in ALWAYS_DECOMPOSED else pytest.mark.long
        yield pytest.param(name, False, id=f"{name}-default")
        yield pytest.param(name, True, id=f"{name}-decomposed", marks=marks)


@pytest.mark.parametrize(("name", "decomposed"), list(cases()))
def test_tenon_run(name, decomposed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module, example = models.build(name)
    file = saved(module, *example, decomposed=decomposed)
    Path("model.pt2").write_bytes(file)
    args = models.other_inputs(example)
    inputs = [word for i, arg in enumerate(args) for word in ("--input", spelled(arg, f"in{i}"))]
    tenon("run", "model.pt2", "--strict", "--output", "out", *inputs)
    Path("model.pt2").unlink()

    count = len(list(Path("out").iterdir()))
    actual = [torch.from_numpy(np.load(f"out/{i}.npy")) for i in range(count)]
    with torch.no_grad():
        exact = functools.partial(in_float64, module, args)
        assert_agrees(actual, tree_leaves(oracle(file)(*args)), exact)
