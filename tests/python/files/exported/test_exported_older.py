"""The .pt2 files of PyTorch 2.5 to 2.8. Those releases wrote them, with tests/models/write.py."""

import collections
import io
import pickle
import re
import runpy
import struct
import types
import zipfile
from pathlib import Path

import pytest
import torch

import tenon
from exported_files import PROGRAM, assert_same_leaves, edited, saved, zipped

MODELS = Path(__file__).parents[3] / "models"
models = types.SimpleNamespace(**runpy.run_path(str(MODELS / "write.py")))
WEIGHTS = {"2.5": "serialized_state_dict.pt", "2.8": "data/weights/model.pt"}


def written(name):
    return (MODELS / f"{name}.pt2").read_bytes()


def entries_in(release):
    with zipfile.ZipFile(io.BytesIO(written(f"varied-{release}"))) as archive:
        return {name.removeprefix("archive/"): archive.read(name) for name in archive.namelist()}


def with_weights(release, weights):
    if not isinstance(weights, bytes):
        torch.save(weights, file := io.BytesIO())
        weights = file.getvalue()
    return zipped(entries_in(release) | {WEIGHTS[release]: weights})


@torch.no_grad()
def assert_runs_as_eager(file, calls=((4, 9), (4, -9), (7, 0))):
    ours, eager = tenon.load(file, strict=True), models.Varied()
    for size, level in calls:
        inputs = models.varied_inputs(size, level)
        result = ours(*inputs, scale=2)
        assert list(result) == ["logits", "more"]
        assert_same_leaves(result, eager(*inputs, scale=2))
    return ours


@pytest.mark.parametrize("form", ["", "-decomposed"])
@pytest.mark.parametrize("release", models.OLDER_RELEASES)
def test_a_file_runs_as_its_model_does(release, form):
    model = assert_runs_as_eager(written(f"varied-{release}{form}"))
    assert model.input_names == ["ids", "arg_1" if release == "2.5" else "batch", "scale"]


@pytest.mark.parametrize("release", models.OLDER_RELEASES)
def test_constraints_are_checked(release):
    model = tenon.load(written(f"varied-{release}"))
    with pytest.raises(RuntimeError, match=r"dimension 0 is (10|9|21), but .* at most"):
        model(*models.varied_inputs(10), scale=2)
    with pytest.raises(RuntimeError, match="but the export ties it to dimension 0 of"):
        model(models.varied_inputs(4)[0], models.varied_inputs(5)[1], scale=2)
    with pytest.raises(RuntimeError, match="it is 3, but the export has 2 baked in"):
        model(*models.varied_inputs(4), scale=3)


def test_arguments_go_by_position_where_the_file_does_not_say():
    def forward(self, x):
        moved = torch.ops.aten.to.dtype_layout(x, device="cpu", pin_memory=False, copy=True)
        return torch.addmm(moved, x, x, alpha=2).prod(dtype=torch.float64), x.prod(1)

    def forget_kinds(program):
        for node in program["graph_module"]["graph"]["nodes"]:
            for argument in node["inputs"]:
                del argument["kind"]

    x = models.numbers(3, 3)
    file = saved(forward, x)
    model = tenon.load(edited(file, PROGRAM, forget_kinds), strict=True)
    assert_same_leaves(model(x), forward(None, x))
    named = {name for names in re.findall('keywords="(.*?)"', str(model)) for name in names.split()}
    assert {"device", "alpha", "dtype"} <= named
    assert not named & {"self", "mat1", "mat2", "dim"}


def test_scan_with_its_own_dim_and_reverse():
    start, x = torch.randn(3), torch.randn(3, 4)
    carry, rows = start, []
    for column in reversed(x.unbind(1)):
        rows.insert(0, carry - column)
        carry = carry / 2 + column
    model = tenon.load(written("backwards-2.6"), strict=True)
    assert_same_leaves(model(start, x), (carry, torch.stack(rows)))


@pytest.mark.parametrize("release", WEIGHTS)
def test_a_state_dict_with_attributes(release):
    weights = models.Varied().state_dict(keep_vars=True)
    assert isinstance(weights, collections.OrderedDict) and weights._metadata
    weights["seen"].dynamic_dimensions = {0}
    weights["embed"].is_initialised = True
    assert_runs_as_eager(with_weights(release, weights), calls=[(4, 9)])


class Printing:
    def __reduce__(self):
        return print, ("this was run",)


@pytest.mark.parametrize("release", WEIGHTS)
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"embed": Printing()}, "names __builtin__.print. Tenon runs no pickles"),
        (pickle.dumps({}), "is not what torch.save writes"),
        ([torch.ones(1)], "does not hold a dict"),
        ({1: torch.ones(1)}, "has a key that is not a name"),
        (dict.fromkeys(["embed", "head.weight"], 1), "'(embed|head.weight)' is not a tensor"),
        ({}, "uses the weight '.*', which the file does not list"),
        (b"", "uses the weight '.*', which the file does not list"),
        (b"PK" + bytes(99), "truncated or damaged"),
    ],
    ids=["code", "bare", "list", "key", "number", "none", "empty", "damaged"],
)
def test_weights_that_tenon_cannot_read(release, weights, message, capfd):
    with pytest.raises((NotImplementedError, ValueError, SyntaxError), match=message):
        tenon.load(with_weights(release, weights))
    assert not capfd.readouterr().out


def test_an_inner_archive_counts_towards_the_limit_on_inflation():
    inner, size = io.BytesIO(), 0x12345
    with zipfile.ZipFile(inner, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data.pkl", bytes(size))
    bomb = inner.getvalue().replace(struct.pack("<I", size), struct.pack("<I", 1 << 30))
    with pytest.raises(NotImplementedError, match="inflates to more than Tenon's limit"):
        tenon.load(with_weights("2.5", bomb))
