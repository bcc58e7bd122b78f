"""Files from optimize_for_mobile. PyTorch 2.14 opens none, so the eager model is the oracle."""

import runpy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import commands
import tenon
from commands import in_scratch_directory  # noqa: F401
from script_files import edited, with_entry

FOLDER = commands.ROOT / "tests" / "mobile"
PATH = FOLDER / "layers.ptl"
WRITER = runpy.run_path(str(FOLDER / "write_mobile_files.py"))
EAGER = WRITER["layers"]().requires_grad_(False)
wave = WRITER["wave"]


@pytest.fixture(scope="module")
def model():
    return tenon.load(PATH, strict=True)


def test_packed_layers_agree_with_the_eager_model(model):
    x = wave(2, 2, 5, 4) * 8
    assert_close(model(x), EAGER(x))


def test_packed_weights_are_constants(model):
    assert "%state" not in str(model)
    text = commands.tenon("info", PATH).stdout
    assert "weights: 10, " in text
    assert "CONSTANTS.c1.weight : float32[4, 3, 3, 3]" in text
    assert "operators that Tenon lacks: 0" in text


def test_a_layer_that_is_packed_in_each_call(model):
    x, weight = wave(4, 3), wave(5, 3, phase=1)
    assert_close(model.project(x, weight), EAGER.project(x, weight))


def test_bundled_inputs_are_methods(model):
    assert model.get_num_bundled_inputs() == 2
    assert_close(model.get_all_bundled_inputs(), [(wave(1, 2, 4, 2),), (torch.ones(1, 2, 5, 5),)])


def test_the_command_runs_it():
    x = wave(2, 2, 5, 4) * 8
    np.testing.assert_allclose(commands.results(PATH, x)[0], EAGER(x), rtol=1e-5, atol=1e-5)


def test_a_layer_that_is_chosen_at_run_time():
    """One of the two has a clamp, and the other none."""
    branch = """    if torch.gt(torch.dim(x), 1):
      _8 = ops.prepacked.linear_clamp_prepack(weight, None, 0.)
    else:
      _8 = ops.prepacked.linear_clamp_prepack(weight)
"""
    line = "    _8 = ops.prepacked.linear_clamp_prepack(weight, None, 0.)\n"
    model = tenon.load(edited(PATH.read_bytes(), lambda code: code.replace(line, branch)))
    x, weight = wave(4, 3), wave(5, 3, phase=1)
    assert_close(model.project(x, weight), EAGER.project(x, weight))
    assert_close(model.project(x[0], weight), weight @ x[0])


def test_a_layer_with_the_wrong_parts_is_refused():
    content = with_entry(
        PATH.read_bytes(), "constants.pkl", lambda x: x.replace(b"\nLinearOp", b"\nConv2dOp")
    )
    with pytest.raises(ValueError, match=r"'CONSTANTS\.c4' does not have the parts of a Conv2dOp"):
        tenon.load(content)
