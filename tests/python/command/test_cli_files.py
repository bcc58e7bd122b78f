"""The `tenon` command on model files: methods, state, and named and nested inputs and results."""

import re

import numpy as np
import pytest
import torch
from torch import Tensor, nn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from commands import IDENTITY, SCALE, inputs, model, refusal, results, saved, tenon
from saved_models import Nested, ShortCache, Tally, exported, nested_arguments, scripted


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_info_lists_weights_methods_and_defaults():
    path = scripted(Tally(), "tally.pt")
    text = tenon("info", path).stdout
    assert text.startswith("format: TorchScript ")
    assert "  weight : float32[3]\n" in text
    assert "method: forward (uses state)\ninputs: 2\n  x : Tensor\n  scale : float = 2.0\n" in text
    assert "method: weights\n" in text
    assert re.findall("method: (.*)", tenon("info", path, "--method", "weights").stdout) == [
        "weights"
    ]


def test_methods_defaults_and_inputs_by_name():
    path, x = scripted(Tally(), "tally.pt"), np.ones(3, np.float32)
    assert results(path, x)[0].tolist() == [2, 4, 6]
    assert results(path, "scale=3", "x=input0.npy")[0].tolist() == [3, 6, 9]
    assert results(path, x, flags=["--method", "weights"])[1].tolist() == [2, 3]
    assert re.search("no method 'rest'; it has .*reset", refusal("run", path, "--method", "rest"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["f32:4", "q=1"], "has no input called 'q'"),
        (["f32:4", "x=f32:4"], "input 'x' was given twice"),
        (["p=1"], "takes 2 inputs, but --input was given 1 time"),
        (["{a}", "1"], "'a' has no key"),
        (["{a=1", "1"], "should end with the '}'"),
    ],
)
def test_inputs_that_do_not_match(words, message):
    assert message in refusal("run", model(SCALE), *inputs(*words))


def test_a_file_whose_name_has_an_equals_sign():
    np.save("x=1.npy", np.arange(2))
    assert results(model(IDENTITY), "x=1.npy")[0].tolist() == [0, 1]


def test_the_notation_of_dicts_and_strings():
    graph = model("graph(%x : Any):\n  return (%x)\n")
    given = """{a=1, "b=,]" = ("x,y)", None), 3={}, nan=[f32:2]}"""
    listed = """x = {"a": 1, "b=,]": ("x,y)", None), 3: {}, "nan": [float32[2]]}\n"""
    assert listed in tenon("explain", graph, "--input", given).stdout


def test_nested_inputs_and_results():
    args, kwargs = nested_arguments()
    path = exported(Nested(), "nested.pt2", args, kwargs)
    for name, tensor in zip("abxys", tree_leaves((args, kwargs)), strict=True):
        np.save(name, tensor)
    words = inputs("shift=s.npy", "(a.npy,b.npy)", "{y=y.npy,x=x.npy}")
    assert tenon("run", path, *words, "--output", "out").stdout.splitlines() == [
        'out/0.npy: float32[2, 3] is result["sum"]',
        'out/1.npy: float32[4] is result["rest"][0]',
        'out/2.npy: int64[] is result["rest"][1][0]',
        'out/3.npy: float32[2, 3] is result["rest"][1][1]',
    ]
    expected = tree_leaves(Nested()(*args, **kwargs))
    assert_close([torch.from_numpy(array) for array in saved().values()], expected)
    made_up = tenon("bench", path, "--rounds", "1").stdout
    assert 'named = {"x": float32[4], "y": int64[2, 3]}, shift = float32[1]\n' in made_up
    assert "checked: 17 values" in made_up


@pytest.mark.parametrize(("rows", "largest"), [(10, None), (2, 1), (1, 0)])
def test_made_up_integers_are_valid_indices(rows, largest):
    path = exported(nn.Embedding(rows, 4), "table.pt2", (torch.zeros(2, 16, dtype=torch.int64),))
    for command in ["bench", "--rounds", "1"], ["explain"], ["run", "--input", "i64:2x16"]:
        note = tenon(*command, path).stderr
        assert note == "" if largest is None else f"integers are at most {largest}" in note
    assert "out of" in refusal("run", path, *inputs(np.full((2, 16), rows)))


def test_bench_checks_two_calls_and_never_fills_the_state():
    path = scripted(ShortCache(), "cache.pt")
    text = tenon("bench", path, "--input", "f32:4", "--rounds", "2").stdout
    assert "checked: 8 values" in text and "the state that the first left" in text


def test_text_from_a_file_is_neither_a_path_nor_a_control_sequence(tmp_path):
    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.key = "../\x1b[2J\n\x9bé"
            self.register_buffer("a\x1b[2Jb", torch.ones(1))

        def forward(self, x: Tensor, fails: bool = False):
            if fails:
                raise ValueError(self.key)
            return {self.key: x}

    path = scripted(Odd(), "odd.pt")
    listing = tenon("run", path, "--input", "f32:2", "--output", "out").stdout
    assert listing == 'out/0.npy: float32[2] is result["../\\x1b[2J\\x0a\\xc2\\x9bé"]\n'
    assert sorted(file.name for file in tmp_path.rglob("*")) == ["0.npy", "odd.pt", "out"]
    for text in tenon("info", path).stdout, refusal("run", path, *inputs("f32:2", True)):
        assert "\\x1b[2J" in text and "\x1b" not in text


def test_bench_does_not_interpret_a_large_model():
    path = scripted(nn.Conv2d(64, 64, 3), "large.pt")
    text = tenon("bench", path, "--input", "f32:1x64x258x258", "--rounds", "1").stdout
    assert "checked: 4194304 values against one kernel per operator" in text
