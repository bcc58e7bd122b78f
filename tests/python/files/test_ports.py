"""What a model says of its inputs, its outputs and itself, before any run."""

import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch import Tensor, nn
from torch.export import Dim

import tenon
from commands import CC, COMMAND, ROOT, in_scratch_directory, run  # noqa: F401
from commands import tenon as command
from tenon import Dimension

EXTRA_FILES = {"labels.txt": "cat\ndog\n", "more/naïve.json": "{}", "empty": ""}


class Nested(nn.Module):
    def forward(self, x, batch, scale: int = 4):
        logits = x * scale + batch["mask"].sum() + batch["free"].sum()
        return {"logits": logits, "more": (torch.cat([x, x]), x.flatten(), x.shape[0], None)}


class Pair(NamedTuple):
    low: Tensor
    high: Tensor


class Scripted(nn.Module):
    def forward(self, pair: Pair, bias: Tensor | None = None, steps: int = 2) -> Pair:
        return Pair(pair.low + steps, pair.high if bias is None else bias)

    @torch.jit.export
    def growing(self, x: Tensor) -> dict[str, Tensor]:
        result = {"a": x}
        result["b"] = x
        return result

    @torch.jit.export
    def metadata(self) -> str:
        return "my own"


class Traced(nn.Module):
    def forward(self, x, batch):
        return {"scores": x @ batch["weight"], "best": x.argmax(1)}


def arguments(rows=2, columns=5):
    batch = {"mask": torch.ones(rows, 2 * columns, dtype=torch.bool), "free": torch.ones(7)}
    return torch.ones(rows, columns), batch


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    rows, columns = Dim("rows", min=1, max=64), Dim("columns", min=3, max=100)
    batch = {"mask": {0: rows, 1: 2 * columns}, "free": {0: Dim.AUTO}}
    shapes = {0: rows, 1: columns}, batch, None
    program = torch.export.export(Nested(), (*arguments(), 4), dynamic_shapes=shapes)
    program.graph_module.meta["custom"] = {"author": "me", "rates": [8000, 16000]}
    path = tmp_path_factory.mktemp("ports") / "nested.pt2"
    torch.export.save(program, path, extra_files=EXTRA_FILES)
    return path


@pytest.fixture
def traced():
    module = torch.jit.trace(
        Traced(), (torch.ones(2, 3), {"weight": torch.ones(3, 4)}), strict=False
    )
    module.save("traced.pt", _extra_files=EXTRA_FILES)
    return "traced.pt"


def shapes_of(ports):
    return {name: (port.dtype, port.shape) for name, port in ports.items()}


def test_an_export_has_names_dtypes_and_ranges(exported):
    model = tenon.load(exported)
    rows, columns = model.inputs["x"].shape
    assert (rows.min, rows.max, columns.min, columns.max) == (1, 64, 3, 100)
    free = model.inputs["batch.free"].shape[0]
    assert shapes_of(model.inputs) == {
        "x": ("float32", (rows, columns)),
        "batch.mask": ("bool", (rows, Dimension(f"2*{columns.name}", 6, 200))),
        "batch.free": ("float32", (Dimension(free.name, 0, None),)),
        "scale": (None, None),
    }
    assert len({rows.name, columns.name, free.name}) == 3
    assert shapes_of(model.outputs) == {
        "logits": ("float32", (rows, columns)),
        "more.0": ("float32", (Dimension(f"2*{rows.name}", 2, 128), columns)),
        "more.1": ("float32", (Dimension(None, 0, None),)),
        "more.2": (None, None),
        "more.3": (None, None),
    }
    assert [port.type for port in model.outputs.values()] == [*["Tensor"] * 3, "int", "None"]
    assert not model.inputs["x"].is_example


def test_the_ranges_are_those_that_a_call_keeps_to(exported):
    model = tenon.load(exported)
    rows, columns = model.inputs["x"].shape
    for sizes in (rows.min, columns.min), (rows.max, columns.max):
        assert model(*arguments(*sizes))["logits"].shape == sizes
    for sizes in (rows.min - 1, 5), (rows.max + 1, 5), (2, columns.min - 1), (2, columns.max + 1):
        with pytest.raises(RuntimeError, match=r"\n  x: expected float32\[s\d+: 1..64, s\d+: 3.."):
            model(*arguments(*sizes))


def test_a_wrong_input_is_shown_beside_the_expected_one(exported, traced):
    x, batch = arguments()
    with pytest.raises(RuntimeError) as error:
        tenon.load(exported)(x.double(), batch | {"mask": batch["mask"][:1]})
    _, first, second = str(error.value).split("\n  ")
    assert first.startswith("x: expected float32[") and first.endswith("given float64[2, 5]")
    assert second.startswith("batch.mask: expected bool[") and second.endswith("given bool[1, 10]")
    with pytest.raises(
        RuntimeError, match=r"x: .* such as float32\[2, 3\], given float32\[3, 2\]$"
    ):
        tenon.load(traced)(torch.ones(3, 2), {"weight": torch.ones(3, 4)})


@pytest.mark.parametrize(
    ("batch", "complaint"),
    [
        (torch.ones(2), "input batch: it is not a dict"),
        ([1, 2], "input batch: it is not a dict"),
        ({"mask": 1, "free": torch.ones(1)}, r"input batch\['mask'\]: it is not a Tensor"),
    ],
)
def test_a_wrong_kind_within_an_argument_is_named(exported, batch, complaint):
    with pytest.raises(RuntimeError, match=rf"(?s){complaint}.*batch.mask: expected bool"):
        tenon.load(exported)(torch.ones(2, 5), batch)


def test_a_traced_file_has_its_example_and_what_follows_from_it(traced):
    model, launches = tenon.load(traced), tenon.stats()["kernel_launches"]
    assert shapes_of(model.inputs) == {
        "x": ("float32", (2, 3)),
        "batch.weight": ("float32", (3, 4)),
    }
    assert shapes_of(model.outputs) == {"scores": ("float32", (2, 4)), "best": ("int64", (2,))}
    assert all(port.is_example for port in [*model.inputs.values(), *model.outputs.values()])
    assert tenon.stats()["kernel_launches"] == launches


@pytest.mark.parametrize(
    ("function", "second", "rank"),
    [
        (lambda x, mask: x[mask], torch.ones(4, 5) > 0, 1),
        (lambda x, n: x[:n], torch.tensor(3), 2),
        (lambda x, n: x.topk(n)[0], torch.tensor(3), 2),
        (lambda x, n: torch.unique(x), torch.tensor(3), 1),
    ],
)
def test_sizes_that_follow_from_elements_stay_open(function, second, rank):
    module = type("Function", (nn.Module,), {"forward": lambda self, x, y: function(x, y)})()
    torch.jit.trace(module, (torch.randn(4, 5), second)).save("traced.pt")
    assert tenon.load("traced.pt").outputs["output"].shape == (Dimension(None, 0, None),) * rank


def test_a_wrong_dtype_for_a_convolution_is_shown_whoever_refuses_it():
    torch.jit.trace(nn.Conv2d(3, 4, 3), torch.ones(1, 3, 8, 8)).save("conv.pt")
    for strict in True, False:
        with pytest.raises(RuntimeError, match=r"float32\[1, 3, 8, 8\], given float64\[2, 3"):
            tenon.load("conv.pt", strict=strict)(np.ones((2, 3, 8, 8)))


def test_only_the_argument_that_is_out_of_range_is_blamed(exported):
    with pytest.raises(RuntimeError, match=r"\n  x: .* given float32\[70, 5\]$"):
        tenon.load(exported)(torch.ones(70, 5), arguments()[1])


def test_results_that_depend_on_data():
    class Counts(nn.Module):
        def forward(self, x):
            return x.unique(), x.sum().item()

    program = torch.export.export(Counts(), (torch.ones(3),), dynamic_shapes=[{0: Dim.AUTO}])
    torch.export.save(program, "counts.pt2")
    distinct, total = tenon.load("counts.pt2").outputs.values()
    assert distinct.shape[0].max is None and total.type == "float"


def test_a_scripted_file_has_its_types():
    torch.jit.script(Scripted()).save("scripted.pt")
    model = tenon.load("scripted.pt")
    assert list(map(str, model.inputs.values())) == [
        "pair.low : Tensor",
        "pair.high : Tensor",
        "bias : Tensor?",
        "steps : int",
    ]
    assert list(map(str, model.outputs.values())) == ["low : Tensor", "high : Tensor"]
    assert list(map(str, model.growing.outputs.values())) == ["output : Dict(str, Tensor)"]
    assert model.metadata() == "my own"


def test_an_example_of_any_size_is_not_allocated():
    text = "graph(%x : Float(1000000, 1000000)):\n  %y : Tensor = aten::neg(%x)\n  return (%y)"
    assert str(tenon.parse(text).outputs["output"]) == "output : Tensor"


@pytest.mark.parametrize("mmap", [False, True])
def test_extra_files(exported, traced, mmap):
    for path in exported, traced:
        files = tenon.load(path, mmap=mmap).extra_files
        assert dict(files) == {name: text.encode() for name, text in EXTRA_FILES.items()}
        assert "other" not in files


def test_a_damaged_extra_file_stops_only_its_own_reading(traced):
    with zipfile.ZipFile(traced) as whole, zipfile.ZipFile("again.pt", "w") as again:
        for name in whole.namelist():
            again.writestr(name, whole.read(name))
    model = tenon.load(Path("again.pt").read_bytes().replace(b"cat\ndog", b"rat\ndog"))
    assert model(np.ones((1, 3)), {"weight": np.ones((3, 1))})["scores"] == 3
    with pytest.raises(ValueError, match=r"labels.txt.* checksum"):
        model.extra_files["labels.txt"]


def test_metadata(exported):
    assert tenon.load(exported).metadata == {
        "producer_name": "pytorch",
        "producer_version": torch.__version__,
        "author": "me",
        "rates": "[8000, 16000]",
    }


def test_info(exported):
    info, model = command("info", exported).stdout, tenon.load(exported)
    assert "extra file: labels.txt, 8 bytes\n" in info and "  author: me\n" in info
    assert f"inputs: 4\n  {model.inputs['x']}\n" in info and "  scale : int = 4\n" in info
    assert f"outputs: 5\n  {model.outputs['logits']}\n" in info


def test_c_fills_a_dict_by_name(exported):
    Path("main.c").write_text(r"""
#include <stdio.h>
#include <tenon.h>

int main(int count, char **words) {
    tenon_model *model;
    tenon_instance *it;
    float x[] = {1, 2, 3};
    bool mask[6] = {true, true};
    const char *labels;
    size_t length;
    if (tenon_model_load(words[1], NULL, &model) || tenon_instance_create(model, &it) ||
        tenon_value_set_tensor(tenon_instance_input(it, "batch.free"), TENON_FLOAT32, 1,
                               (int64_t[]){3}, NULL, x, NULL, NULL) ||
        tenon_value_set_tensor(tenon_instance_input(it, "batch.mask"), TENON_BOOL, 2,
                               (int64_t[]){1, 6}, NULL, mask, NULL, NULL) ||
        tenon_value_set_tensor(tenon_instance_input(it, "x"), TENON_FLOAT32, 2, (int64_t[]){1, 3},
                               NULL, x, NULL, NULL) ||
        tenon_instance_run(it) || tenon_model_extra_file(model, "labels.txt", &labels, &length))
        return puts(tenon_last_error());
    printf("%g %d %d %s", *(float *)tenon_value_data(tenon_instance_output(it, "logits")),
           (int)tenon_value_int(tenon_instance_output(it, "more.2")),
           (int)tenon_port_most_size(tenon_model_find_input(model, "batch.mask"), 0), labels);
}
""")
    folder = COMMAND.parent
    run(CC, "main.c", f"-I{ROOT}/include", f"-L{folder}", f"-Wl,-rpath,{folder}", "-ltenon")
    assert run("./a.out", exported) == "12 1 64 cat\ndog\n"
