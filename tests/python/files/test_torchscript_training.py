"""Models that were saved in training mode: `eval`, and what the command says of them."""

import copy
import os
import pickle
import warnings

import numpy as np
import pytest
import torch
from torch import Tensor, nn
from torch.testing import assert_close

import commands
import tenon
from commands import in_scratch_directory  # noqa: F401

X = torch.linspace(-2, 2, 64).view(8, 8)


class Net(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8) if norm else nn.Tanh())
        self.drop = nn.Dropout()
        self.requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        return self.drop(self.layers(x))

    @torch.jit.export
    def mode(self) -> bool:
        return self.drop.training


def scripted(norm=False, path="model.pt"):
    """Gives the path, and what the model computes in eval mode."""
    net = Net(norm)
    torch.jit.script(net).save(path)
    return path, net.eval()(X)


def fixed(form, net):
    net = nn.Sequential(*net.children()).train(net.training)
    if form == "exported":
        torch.export.save(torch.export.export(net, (X,)), "model.pt2")
        return "model.pt2"
    traced = torch.jit.trace(net, X, check_trace=False)
    (torch.jit.freeze(traced.eval()) if form == "frozen" else traced).save("model.pt")
    return "model.pt"


@pytest.mark.parametrize("norm", [False, True])
def test_eval_reaches_every_method_and_shallow_copy_but_no_deep_one(norm):
    path, expected = scripted(norm)
    model = tenon.load(path, strict=True)
    mode, shallow, deep = model.mode, copy.copy(model), copy.deepcopy(model)
    assert model.training
    assert mode()
    assert model.eval() is model
    assert not any([model.training, mode(), shallow.mode(), copy.deepcopy(model).mode()])
    assert_close(model(X), expected)
    assert "%state" not in str(model)
    assert deep.mode()
    assert (deep(X) == 0).any()
    assert_close(pickle.loads(pickle.dumps(model))(X), expected)


def test_eval_after_calls():
    path, expected = scripted()
    model = tenon.load(path)
    assert (model(X) == 0).any()
    assert_close(model.eval()(X), expected)


def test_eval_does_not_lose_what_calls_did_to_the_state():
    model = tenon.load(scripted(norm=True)[0])
    model(X)
    for called in model, copy.deepcopy(model):
        with pytest.raises(RuntimeError, match="load it again, and call eval"):
            called.eval()
        assert called.training


@pytest.mark.parametrize("is_replaced", [False, True])
def test_eval_of_a_mapped_file(is_replaced):
    path, expected = scripted()
    model = tenon.load(path, mmap=True)
    if is_replaced:
        os.replace(scripted(path="other.pt")[0], path)
    assert_close(model.eval()(X), expected)
    assert_close(pickle.loads(pickle.dumps(model))(X), expected)


def test_a_bundle_is_for_one_mode():
    path, expected = scripted()
    commands.tenon("compile", path, "--eval", "--input", "f32:8x8", "-o", "eval.tenon")
    assert_close(tenon.load(path, eval=True, bundle="eval.tenon", strict=True)(X), expected)
    with pytest.raises(NotImplementedError, match="or with the option eval"):
        tenon.load(path, bundle="eval.tenon", strict=True)


@pytest.mark.parametrize("form", ["traced", "frozen", "exported"])
def test_eval_warns_where_training_is_written_into_the_program(form):
    path = fixed(form, Net(norm=False))
    for load in lambda: tenon.load(path).eval(), lambda: tenon.load(path, eval=True):
        with pytest.warns(RuntimeWarning, match="still works as in training"):
            assert load().training
    assert "mode: training, which is written into" in commands.tenon("info", path).stdout


@pytest.mark.parametrize("form", ["traced", "frozen", "exported"])
def test_eval_is_silent_for_a_file_in_eval_mode(form):
    net = Net(norm=True).eval()
    net.layers.append(nn.BatchNorm1d(8, affine=False, track_running_stats=False).eval())
    path = fixed(form, net)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert not tenon.load(path, eval=True).eval().training


def test_batch_statistics_count_as_training():
    assert tenon.load(fixed("exported", nn.Sequential(nn.BatchNorm1d(8)))).training


def test_the_command_shows_the_mode_and_takes_eval():
    path, expected = scripted(norm=True)
    assert "mode: training, as it was saved; --eval" in commands.tenon("info", path).stdout
    text = commands.tenon("info", path, "--eval").stdout
    assert "mode: eval\n" in text
    assert "uses state" not in text
    actual = commands.results(path, X, flags=["--eval"])[0]
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def test_bench_checks_dropout_and_says_what_it_times():
    words = "bench", scripted(norm=True)[0], "--input", "f32:8x8", "--rounds", "1"
    done = commands.tenon(*words)
    assert "checked: 128 values" in done.stdout
    assert "saved in training mode, and is timed in it; for inference, add --eval" in done.stderr
    assert commands.tenon(*words, "--eval").stderr == ""
