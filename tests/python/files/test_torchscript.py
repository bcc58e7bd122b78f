"""Whole models as TorchScript files, and what is said of files that cannot run."""

import functools

import numpy as np
import pytest
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

import commands
import models
import tenon
from agreement import assert_agrees, in_float64
from oracle import counting
from script_files import Both, edited, saved, script

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")

# PyTorch cannot script Hugging Face's code.
HUGGING_FACE = (
    *("minilm", "distilgpt2", "masked_bert", "llama", "t5", "vit", "whisper_encoder", "convnext"),
)
LARGE = ("minilm", "distilgpt2", "resnet18", "mobilenet_v2", "mobilenet_v3")


@pytest.fixture(autouse=True)
def inference_in_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with torch.no_grad():
        yield


class Example:
    def __init__(self, name):
        torch.manual_seed(0)
        self.name = name
        self.module, self.args = models.build(name)

    @functools.cached_property
    def traced(self):
        return torch.jit.trace(self.module, self.args, check_trace=False)

    @functools.cached_property
    def scripted(self):
        return torch.jit.script(self.module)

    def form(self, name):
        made = getattr(self, name.removeprefix("frozen_"))
        return torch.jit.freeze(made) if name.startswith("frozen_") else made

    def check(self, actual, expected, args):
        exact = functools.partial(in_float64, self.module, args)
        assert_agrees(tree_leaves(actual), tree_leaves(expected), exact)


@functools.lru_cache(maxsize=1)
def example_named(name):
    return Example(name)


def cases():
    for name in models.BUILDERS:
        forms = ["traced", "frozen_traced"]
        if name not in HUGGING_FACE:
            # A scripted recurrent layer has no `forward`, so PyTorch cannot freeze it.
            forms += ["scripted"] if name in models.RECURRENT else ["scripted", "frozen_scripted"]
        for form in forms:
            is_repeat = name in LARGE and form != "traced"
            yield pytest.param(name, form, marks=[pytest.mark.long] if is_repeat else [])


def spelled(value, name):
    """As the command takes it."""
    if isinstance(value, Tensor):
        np.save(f"{name}.npy", value)
        return f"{name}.npy"
    inside = ",".join(spelled(item, f"{name}_{i}") for i, item in enumerate(value))
    return f"({inside})" if isinstance(value, tuple) else f"[{inside}]"


@pytest.mark.parametrize(("name", "form"), list(cases()))
def test_model_runs_through_the_command(name, form, tmp_path):
    example = example_named(name)
    args = models.other_inputs(example.args)
    torch.jit.save(example.form(form), "model.pt")
    method = "forward__0" if name in models.RECURRENT and form == "scripted" else "forward"
    expected = tree_leaves(getattr(torch.jit.load("model.pt"), method)(*args))
    flags = [word for i, arg in enumerate(args) for word in ("--input", spelled(arg, f"in{i}"))]
    commands.tenon("run", "model.pt", "--method", method, "--strict", "--output", "out", *flags)
    (tmp_path / "model.pt").unlink()
    count = len(list((tmp_path / "out").iterdir()))
    example.check([torch.from_numpy(np.load(f"out/{i}.npy")) for i in range(count)], expected, args)


@pytest.mark.parametrize(
    "name",
    [
        *("masked_bert", "llama", "t5"),
        *(pytest.param(name, marks=pytest.mark.long) for name in ("minilm", "distilgpt2")),
    ],
)
def test_a_trace_is_one_region_at_any_length(name):
    example = example_named(name)
    both = Both(saved(example.traced))
    assert not both.has_state()
    for args in (example.args, tuple(arg[:, :5].contiguous() for arg in example.args)):
        with counting() as counts:
            actual = both.ours(*args)
        assert (counts["traces"], counts["host_ops"]) == (1, 0)
        example.check(actual, both.theirs(*args), args)


@pytest.mark.parametrize("name", ["vit", "whisper_encoder", "convnext"])
def test_a_trace_of_a_fixed_size_is_one_region(name):
    example = example_named(name)
    model = tenon.load(saved(example.traced), strict=True)
    with counting() as counts:
        model(*example.args)
    assert counts["traces"] == 1
    assert "%state" not in str(model)


def test_weights_are_listed_by_name():
    module = nn.Sequential(nn.Linear(3, 4), nn.Sequential(nn.BatchNorm1d(4))).eval()
    torch.jit.save(torch.jit.script(module), "model.pt")
    words = commands.tenon("info", "model.pt").stdout.split()
    assert set(module.state_dict()) <= {word.rstrip(":") for word in words}


def test_a_trace_knows_the_shapes_of_its_inputs():
    example = example_named("lstm")
    torch.jit.save(example.traced, "model.pt")
    assert "input = float32[3, 9, 24]" in commands.tenon("explain", "model.pt").stdout


# ---- What cannot run ----


class Two(nn.Module):
    def forward(self, x: Tensor):
        return x + 1

    @torch.jit.export
    def other(self, x: Tensor, n: int = 2):
        return torch.relu(x) * n


def with_other(body):
    """Two's file, with these lines at the start of `other`."""
    marker = "n: int=2) -> Tensor:\n"
    lines = "".join(f"    {line}\n" for line in body)
    return edited(script(Two()), lambda code: code.replace(marker, marker + lines))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (["y = x + 1"], r"code/__torch__.*py:\d+:\d+: expected the end of the line"),
        (["y = torch.mul(x, 0.+1.)"], "expected .j."),
        (["y = z"], r"py:\d+ \(Two.other\): 'z' is not defined"),
        (["y = __torch__.gone(x, )"], "__torch__.gone is not in the file"),
        (["y = CONSTANTS.c9"], "CONSTANTS.c9 is not in the file"),
        (["y = (self).forward(x, x, )"], "takes 2 arguments, but is given 3"),
        (["y = (self).forward()"], "needs the argument 'x'"),
        (["y = self.missing"], "no attribute 'missing'"),
        (["y = (self).other(x, )"], "nest deeper than the limit"),
        (["y = " + "[" * 10_000], "nest deeper than the limit"),
        (["y = x" + ".a" * 400], "nest deeper than the limit"),
        (["x = (x,)"] * 1000, "nest deeper than the limit"),
        (["y" * 2000 + " = x"], "longer than the limit"),
    ],
    ids=lambda value: value[0][:20] if isinstance(value, list) else "",
)
def test_a_bad_method_stops_no_other(body, message):
    model = tenon.load(with_other(body))
    assert model(torch.zeros(1)).item() == 1
    assert model.other.input_names == ["x", "n"]
    with pytest.raises(RuntimeError, match=message):
        model.other(torch.zeros(1))


def test_inlining_is_limited():
    doubling = (
        "".join(
            f"def f{i}(x: Tensor) -> Tensor:\n  return f{i + 1}(f{i + 1}(x, ), )\n"
            for i in range(60)
        )
        .replace("n f", "n __torch__.f")
        .replace("(f", "(__torch__.f")
    )

    def identity(x: Tensor):
        return torch.relu(x)

    def edit(code):
        last = "def f60(x: Tensor) -> Tensor:\n  return torch.relu(x)\n"
        return code.replace("torch.relu(", "__torch__.f0(") + doubling + last

    with pytest.raises(NotImplementedError, match=r"inlined.*limit of \d+ steps"):
        tenon.load(edited(script(identity), edit))


@pytest.mark.parametrize(
    ("version", "message"),
    [(2, "version 2.*save it again"), (11, "version 11.*newer Tenon"), ("x", "not a number")],
)
def test_other_versions_are_refused(version, message):
    with pytest.raises((NotImplementedError, ValueError), match=message):
        tenon.load(edited(script(Two()), version=version))


def test_a_module_needs_a_method_and_its_class():
    with pytest.raises(NotImplementedError, match="no methods"):
        tenon.load(script(nn.Module()))
    with pytest.raises(ValueError, match=r"class __torch__.*Two is missing"):
        tenon.load(edited(script(Two()), lambda code: code.replace("class Two", "class One")))
