"""Weights in files beside the model."""

import os
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest

import tenon
from commands import in_scratch_directory, inputs  # noqa: F401
from commands import tenon as command
from onnx_models import assert_same, model_of, node, normal
from serving import NO_LLVM, in_new_process

X, WEIGHTS = normal(3, 128), {"w": normal(128, 256), "b": normal(256)}
NODES = [node("MatMul", ["x", "w"], ["p"]), node("Add", ["p", "b"], ["y"])]


def save(folder="model", weights=WEIGHTS, **options):
    Path(folder).mkdir(parents=True, exist_ok=True)
    model = onnx.load_from_string(model_of(NODES, {"x": X}, weights=weights))
    options = {"location": "data", "size_threshold": 0, **options}
    onnx.save(model, f"{folder}/model.onnx", save_as_external_data=True, **options)
    return Path(folder, "model.onnx")


def edited(path, **entries):
    """Changes what the file says of the data of `w`. None leaves an entry out."""
    model = onnx.load(path, load_external_data=False)
    said = model.graph.initializer[0].external_data
    entries = {entry.key: entry.value for entry in said} | entries
    del said[:]
    for key, value in entries.items():
        if value is not None:
            said.add(key=key, value=value)
    path.write_bytes(model.SerializeToString())
    return path


def assert_right(model):
    for _ in range(2):
        assert_same(model(X), X @ WEIGHTS["w"] + WEIGHTS["b"], 1e-4)


@pytest.mark.parametrize("in_one_file", [True, False])
@pytest.mark.parametrize("options", [{}, {"mmap": True}, {"freeze": False}])
def test_weights_beside_the_model(in_one_file, options):
    model = tenon.load(save(all_tensors_to_one_file=in_one_file), **options)
    os.chdir("/")
    assert_right(model)
    assert_right(pickle.loads(pickle.dumps(model)))


def test_an_odd_offset_in_a_subfolder_with_no_length():
    path = edited(save("."), location="./sub/w", offset="3", length=None)
    Path("sub").mkdir()
    Path("sub/w").write_bytes(b"odd" + WEIGHTS["w"].tobytes() + b"more")
    assert_right(tenon.load(path))


@pytest.mark.parametrize(
    ("entries", "error", "cause"),
    [
        ({"location": "gone"}, OSError, "'gone', which cannot be opened: No such file"),
        ({"location": "sub"}, OSError, "'sub', which is not an ordinary file"),
        ({"location": "pipe"}, OSError, "'pipe', which is not an ordinary file"),
        ({"location": None}, ValueError, "names no file"),
        ({"location": "../outside"}, NotImplementedError, "leaves the model's folder"),
        ({"location": "sub/../../outside"}, NotImplementedError, "leaves the model's folder"),
        ({"location": "link"}, NotImplementedError, "link that leads out"),
        ({"location": "up/outside"}, NotImplementedError, "link that leads out"),
        ({"location": "near"}, NotImplementedError, "link that leads out"),
        ({"offset": "2000"}, ValueError, "may be truncated"),
        ({"offset": "9" * 30}, ValueError, "may be truncated"),
        ({"offset": "-1"}, ValueError, "no count of bytes"),
        ({"length": "12x"}, ValueError, "no count of bytes"),
        ({"length": "12"}, ValueError, "call for 131072 bytes, but it has 12"),
    ],
)
def test_what_is_refused(entries, error, cause):
    path = edited(save(), **entries)
    save("model2")
    Path("outside").write_bytes(Path("model/data").read_bytes())
    Path("model/sub").mkdir()
    os.mkfifo("model/pipe")
    for name, target in ("link", "../outside"), ("up", ".."), ("near", "../model2/data"):
        Path("model", name).symlink_to(target)
    with pytest.raises(error, match=f"model.onnx: .*'w'.*{cause}"):
        tenon.load(path)


def test_an_absolute_path_is_refused_even_within_the_folder():
    with pytest.raises(NotImplementedError, match=r"'w'.*absolute path"):
        tenon.load(edited(save(), location=os.path.abspath("model/data")))


def test_bytes_have_no_folder():
    with pytest.raises(NotImplementedError, match=r"'w' is in the file 'data'.*by its path"):
        tenon.load(save(".").read_bytes())


@pytest.mark.parametrize(
    ("model_blob", "data_blob", "is_read"),
    [
        ("hub/models--a--b/blobs/1", "hub/models--a--b/blobs/2", True),
        ("hub/models--a--b/blobs/1", "hub/blobs/ab/2", True),
        ("hub/blobs/cd/1", "hub/models--a--b/blobs/2", True),
        ("hub/models--a--b/blobs/1", "hub/token", False),
        ("hub/models--a--b/blobs/1", "hub/models--c--d/blobs/2", False),
        (None, "hub/models--a--b/blobs/2", False),
    ],
)
def test_the_cache_of_hugging_face(model_blob, data_blob, is_read):
    path = save("hub/models--a--b/snapshots/main/onnx")
    for file, blob in (path, model_blob), (path.with_name("data"), data_blob):
        if blob:
            Path(blob).parent.mkdir(parents=True, exist_ok=True)
            file.rename(blob)
            file.symlink_to(os.path.relpath(blob, file.parent))
    if is_read:
        assert_right(tenon.load(path))
    else:
        with pytest.raises(NotImplementedError, match="link that leads out"):
            tenon.load(path)


def test_data_that_is_rewritten_is_an_error_and_not_a_crash():
    model = tenon.load(save())
    assert_right(model)
    Path("model/data").write_bytes(b"")
    with pytest.raises(OSError, match="data: the file has been rewritten"):
        model(X)


def test_a_packed_weight_leaves_none_of_its_file_in_memory():
    weights = {"w": np.ones((128, 1 << 15), np.float32), "b": np.float32(1)}
    model = tenon.load(save(weights=weights))
    assert_same(model(X)[:, 0], X.sum(1) + 1, 1e-4)
    mapping = Path("/proc/self/smaps").read_text().partition(os.path.realpath("model/data"))[2]
    resident = int(mapping.partition("Rss:")[2].split()[0]) << 10
    assert resident < weights["w"].nbytes / 8


def test_bundles():
    path = save()
    tenon.load(path).save_bundle("python.tenon", [(X,)])
    command("compile", path, "--input", "x=f32:3x128", "-o", "command.tenon")
    flags = "--strict", "--bundle", "python.tenon", "--output", "out"
    command("run", path, *inputs(X), *flags, **NO_LLVM)
    assert_right(lambda x: np.load("out/0.npy"))
    code = """
model = tenon.load("model/model.onnx", bundle="command.tenon", strict=True)
np.save("y", model(np.load("input0.npy")))
report()
"""
    assert not in_new_process(code)["has_llvm"]
    assert_right(lambda x: np.load("y.npy"))
