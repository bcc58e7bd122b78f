"""What `tenon info` says about whether a file will run, against what `tenon run` then does."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from commands import in_scratch_directory, inputs, model, refusal, tenon  # noqa: F401
from script_files import edited, script

LIBRARY = torch.library.Library("info", "DEF")
LIBRARY.define("scale(Tensor x, Tensor w) -> Tensor")
LIBRARY.impl("scale", lambda x, w: x * w, "CompositeExplicitAutograd")


def verdict(*words):
    """With the lines that explain it."""
    return re.search(r"(?s)\nruns: (.*)", tenon("info", *words).stdout)[1]


def scripted(function):
    torch.jit.script(function).save("model.pt")
    return "model.pt"


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def with_example(form, module, x):
    if form == "traced":
        torch.jit.trace(module, x).save("model.pt")
        return "model.pt"
    torch.export.save(torch.export.export(module, (x,)), "model.pt2")
    return "model.pt2"


@pytest.mark.parametrize("form", ["traced", "exported"])
def test_a_file_with_an_example_is_traced_without_compiling(form, tmp_path):
    path = with_example(form, nn.Sequential(nn.Linear(4, 3), nn.GELU()), torch.ones(2, 4))
    done = tenon("info", path, TENON_LLVM="/nonexistent", TENON_CACHE_DIR=str(tmp_path / "cache"))
    assert done.stdout.endswith("checked with: input = float32[2, 4]\nruns: yes\n")
    assert done.stderr == ""
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("form", ["traced", "exported"])
def test_arguments_that_a_lowering_refuses(form):
    module = Lambda(lambda x: F.interpolate(x, scale_factor=2.0, mode="bilinear"))
    path = with_example(form, module, torch.ones(1, 1, 2, 2, dtype=torch.uint8))
    why = refusal("run", path, *inputs("u8:1x1x2x2")).removeprefix("tenon: ")
    assert verdict(path) == f"no\n  {why}"


def test_a_scripted_file_needs_inputs():
    def product(x: Tensor) -> Tensor:
        return x @ x

    path = scripted(product)
    assert re.match(r"unknown\n.*give them with --input", verdict(path))
    assert verdict(path, *inputs("f32:3x3")) == "yes\n"
    assert re.match(r"no\n.*aten::matmul", verdict(path, *inputs("f32:3x4")))
    assert re.match(r"no\n.*must be Tensor", verdict(path, *inputs(3)))


def test_an_out_form_is_found_without_inputs():
    def into(x: Tensor) -> Tensor:
        return torch.add(x, x, out=torch.empty_like(x))

    text = tenon("info", scripted(into)).stdout
    assert re.search(r"cannot run:\n.*aten::add: out= forms are not lowered\nruns: no\n$", text)
    assert "aten::add" in refusal("run", "model.pt", *inputs("f32:2"))


def test_an_overload_that_no_row_takes():
    graph = """graph(%x : Tensor):
      %name : str = prim::Constant[value="rows"]()
      %y : Tensor = aten::softmax(%x, %name)
      return (%y)
    """
    assert "aten::softmax: none of Tenon's overloads" in tenon("info", model(graph)).stdout
    assert verdict("model.ir") == "no\n"


def test_a_method_that_cannot_be_compiled(tmp_path):
    def negate(x: Tensor) -> Tensor:
        return -x

    content = edited(script(negate), lambda code: code.replace("neg(x)", "neg(y)"))
    (tmp_path / "model.pt").write_bytes(content)
    assert re.search(r"'y' is not defined\nruns: no\n", tenon("info", "model.pt").stdout)


def test_a_missing_operator_in_a_branch_counts_only_if_it_is_reached():
    def sometimes(x: Tensor) -> Tensor:
        return torch.ops.info.scale(x, x) if x.dim() > 1 else x

    path = scripted(sometimes)
    assert "this operator (in a branch or a loop)\nruns: unknown" in tenon("info", path).stdout
    assert verdict(path, *inputs("f32:2")) == "yes\n"
    assert re.match(r"no\n.*info::scale", verdict(path, *inputs("f32:2x2")))


def test_what_follows_a_computed_value_is_only_a_guess():
    def branch(x: Tensor, lacks: bool) -> Tensor:
        if bool(x.sum() > 0) or not lacks:
            return x.sort()[0] * 2
        return torch.ops.info.scale(x, x)

    path = scripted(branch)
    assert re.match(
        r"probably\n  zeros stood for .*aten::Bool", verdict(path, *inputs("f32:2", False))
    )
    assert re.match(r"probably not\n.*info::scale", verdict(path, *inputs("f32:2", True)))


def test_an_error_that_zeros_cause_is_not_held_against_the_model():
    def positive(x: Tensor) -> Tensor:
        assert bool(x.abs().sum() > 0), "empty"
        return x

    assert re.match(r"unknown\n.*empty", verdict(scripted(positive), *inputs("f32:2")))


def test_loops():
    def counted(x: Tensor) -> Tensor:
        for _ in range(100):
            x = x.sin()
        return x

    def waiting(x: Tensor) -> Tensor:
        while not bool(x.sum() > 9):
            x = x + 1
        return x

    assert verdict(scripted(counted), *inputs("f32:2")).startswith("probably\n")
    assert re.match(r"unknown\n.*too long", verdict(scripted(waiting), *inputs("f32:2")))


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(2))

    def forward(self, x):
        return torch.ops.info.scale(x, self.weight)


@pytest.mark.parametrize("form", ["traced", "exported"])
def test_a_weight_that_goes_to_a_missing_operator_is_not_called_state(form):
    text = tenon("info", with_example(form, Scaled(), torch.ones(2))).stdout
    assert "method: forward\n" in text
    assert text.endswith("info::scale: Tenon does not have this operator\nruns: no\n")
