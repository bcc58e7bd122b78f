"""What `make architectures` does not ask of detectors: the command, and streams of pictures."""

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

import commands
import tenon
from agreement import assert_agrees, in_float64
from oracle import counting

from .catalogue import build, save
from .detectors import picture

pytestmark = pytest.mark.long


@torch.no_grad()
def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module, args = build("faster_rcnn")
    file = save("faster_rcnn", module, args, tmp_path)
    commands.tenon("run", file, "--strict", "--output", "out", *commands.inputs(*args))
    actual = [torch.from_numpy(np.load(path)) for path in sorted((tmp_path / "out").iterdir())]
    assert_agrees(actual, tree_leaves(module(*args)), lambda: in_float64(module, args))


@torch.no_grad()
@pytest.mark.parametrize("name", ["faster_rcnn", "mask_rcnn", "keypoint_rcnn", "retinanet"])
def test_a_picture_without_objects(name, tmp_path):
    module, args = build(name)
    (module.inner if name == "retinanet" else module.inner.roi_heads).score_thresh = 1.0
    expected = module(*args)
    assert not len(expected["boxes"])
    model = tenon.load(save(name, module, args, tmp_path), strict=True)
    torch.testing.assert_close(model(*args), expected)


@torch.no_grad()
def test_a_stream_of_pictures_stops_compiling(tmp_path):
    module, args = build("faster_rcnn")
    model = tenon.load(save("faster_rcnn", module, args, tmp_path), strict=True)
    found, compiling = set(), []
    for index in range(60):
        with counting() as counts:
            found.add(len(model(picture())["boxes"]))
        if counts["kernels_compiled"]:
            compiling.append(index)
    assert len(found) > 5
    # A rare count, such as a single box at some level of the pyramid, may still be new later on.
    assert sum(index >= 20 for index in compiling) <= 2, compiling
