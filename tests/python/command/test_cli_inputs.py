"""Inputs from .npz and safetensors files, by the names that they have there."""

import re
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from onnx import helper
from torch import Tensor, nn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from commands import (
    COMMAND,
    IDENTITY,
    in_scratch_directory,  # noqa: F401
    inputs,
    model,
    refusal,
    results,
    tenon,
)
from saved_models import Nested, exported, nested_arguments, scripted

SUBTRACT = """graph(%a : Tensor, %b : Tensor, %alpha : int):
  %c : Tensor = aten::sub(%a, %b, %alpha)
  return (%c)
"""
A, B = np.array([10.0, 20.0]), np.array([1.0, 2.0])


def difference(*words):
    return results(model(SUBTRACT), *words)[0].tolist()


def save_safetensors(file, **arrays):
    file.write(safetensors.numpy.save({name: np.asarray(x) for name, x in arrays.items()}))


def write(path, save=np.savez, /, *by_position, **by_name):
    with Path(path).open("wb") as file:
        save(file, *by_position, **by_name)
    return path


every_format = pytest.mark.parametrize("save", [np.savez, np.savez_compressed, save_safetensors])


# ---- A whole file ----


@every_format
def test_tensors_go_to_the_inputs_of_their_names(save):
    assert difference(write("in", save, alpha=3, b=B, a=A)) == [7, 14]


def test_a_file_beside_other_inputs():
    write("b.npz", b=B)
    assert difference(write("ab.npz", b=B, a=A), 2) == [8, 16]
    assert difference("alpha=2", "ab.npz") == [8, 16]
    assert difference("b.npz", A, 2) == [8, 16]
    assert difference(write("a.safetensors", save_safetensors, a=A), "b.npz", 2) == [8, 16]


def test_arrays_without_names_go_by_position():
    assert difference(write("all.npz", np.savez, A, B, 3)) == [7, 14]
    assert difference(write("mixed.npz", np.savez, B, 3, a=A)) == [7, 14]
    assert difference(write("a.npz", np.savez, A), write("b.npz", np.savez, B), 3) == [7, 14]
    names = ", ".join(f"%x{i}" for i in range(12))
    graph = model(f"graph({names.replace(',', ' : int,')} : int):\n  return ({names})\n")
    tenon_lines = tenon("run", graph, "--input", write("many.npz", np.savez, *range(12))).stdout
    assert tenon_lines.splitlines() == [f"{i}: {i}" for i in range(12)]


def test_the_only_tensor_serves_the_only_input():
    assert results(model(IDENTITY), write("in.npz", image=A))[0].tolist() == [10, 20]


@pytest.mark.parametrize("separator", "/\\")
@pytest.mark.parametrize("folder", ["", "inputs/"])
def test_zipped_again(folder, separator):
    with zipfile.ZipFile(write("clean.npz", a=A, b=B, alpha=3)) as clean:
        entries = {folder + name: clean.read(name) for name in clean.namelist()}
    entries |= {folder + "desktop.ini": b"", "__MACOSX/._a.npy": b"\0", folder + "._b.npy": b"\0"}
    with zipfile.ZipFile("in.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in entries.items():
            archive.writestr(name.replace("/", separator), content)
    assert difference("in.npz") == [7, 14]
    assert difference("in.npz:b", "b=in.npz", 2) == [-1, -2]


def test_a_pipe_serves_every_size():
    content = Path(write("in.npz", a=A, b=B)).read_bytes()
    words = ["compile", model(SUBTRACT), *inputs("/dev/stdin", "1..3"), "-o", "bundle"]
    done = subprocess.run([COMMAND, *words], input=content, capture_output=True, check=False)
    assert b"bundle: 3 calls" in done.stdout, done.stderr


def test_two_inputs_from_one_tensor_share_no_memory():
    graph = model("""graph(%a : Tensor, %b : Tensor):
      %c : Tensor = aten::neg_(%a)
      return (%c, %b)""")
    write("in.npz", x=A)
    assert np.array(results(graph, "in.npz:x", "in.npz:x")).tolist() == [[-10, -20], [10, 20]]


# ---- One tensor of a file ----


@every_format
def test_picking(save):
    write("in:1", save, **{"a": A, "b": B, "serving/x:0": 2 * A})
    assert difference("b=in:1", "a=in:1", 1) == [9, 18]
    assert difference("in:1:serving/x:0", "b=in:1:a", 1) == [10, 20]
    assert difference("b=" + write("one", save, other=B), "a=in:1", 1) == [9, 18]
    assert "no tensor called 'c'; it has " in refusal("run", model(IDENTITY), "--input", "in:1:c")


def test_picking_within_brackets():
    graph = model("graph(%parts : Tensor[]):\n  return (%parts)\n")
    write("in.npz", a=A, b=B)
    parts = results(graph, f"[in.npz:b, {write('one.npz', x=A)}]")
    assert np.array(parts).tolist() == [[1, 2], [10, 20]]
    assert "pick one tensor, as in.npz:TENSOR" in refusal("run", graph, "--input", "[in.npz]")


def test_picking_beside_an_array_that_tenon_cannot_read():
    write("in.npz", a=A, b=B, text=["a sentence"])
    assert difference("a=in.npz", "in.npz:b", 1) == [9, 18]
    message = refusal("run", model(SUBTRACT), "--input", "in.npz")
    assert "in.npz:text: Tenon has no dtype for strings" in message


def test_text_stays_text_though_a_file_has_its_name():
    graph = model("graph(%x : str, %n : int):\n  return (%x, %n)\n")
    write("7", n=1)
    assert tenon("run", graph, *inputs(write("in.npz", x=A), 7)).stdout == '0: "in.npz"\n1: 7\n'


# ---- Dtypes and numbers ----


@pytest.mark.parametrize(
    "name",
    [
        "bool",
        "uint8",
        "int8",
        "int16",
        "int32",
        "int64",
        "float16",
        "bfloat16",
        "float32",
        "float64",
        "complex64",
    ],
)
def test_the_dtypes_of_safetensors(name):
    x = (torch.arange(6).view(2, 3) * 1.3).to(getattr(torch, name))
    safetensors.torch.save_file({"x": x}, "in.safetensors", {"format": "pt"})
    assert f"0: {name}[2, 3]" in tenon("run", model(IDENTITY), "--input", "in.safetensors").stdout
    (result,) = results(model(IDENTITY), "in.safetensors")
    assert torch.equal(torch.from_numpy(result).to(x.dtype), x)


@pytest.mark.parametrize(
    ("kind", "array", "printed"),
    [
        ("int", np.array(2**53 + 1), str(2**53 + 1)),
        ("int?", np.array(-3, np.int8), "-3"),
        ("float", np.array(0.1), "0.1"),
        ("float", np.array(1.5, np.float16), "1.5"),
        ("bool", np.array(True), "true"),
        ("complex", np.array(1 - 2j), "1-2j"),
        ("Scalar", np.array(2), "2"),
        ("int[]", np.array([4, 5]), "[4, 5]"),
        ("Tensor", np.array(2), "int64[]\n   2"),
    ],
)
def test_an_array_for_a_number(kind, array, printed):
    graph = model(f"graph(%x : {kind}):\n  return (%x)\n")
    assert tenon("run", graph, *inputs(array)).stdout == f"0: {printed}\n"
    assert tenon("run", graph, *inputs(write("in.npz", x=array))).stdout == f"0: {printed}\n"


@pytest.mark.parametrize("array", [np.array(1.5), np.array([1])])
def test_an_array_that_is_no_int(array):
    graph = model("graph(%x : int):\n  return (%x)\n")
    assert re.search("x.* int.*(float|Tensor)", refusal("run", graph, *inputs(array)))


def onnx_identity(dtype, shape):
    x, y = (helper.make_tensor_value_info(name, dtype, shape) for name in ("in/x:0", "y"))
    graph = helper.make_graph([helper.make_node("Identity", ["in/x:0"], ["y"])], "g", [x], [y])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), "model.onnx")
    return "model.onnx"


def test_a_saved_number_takes_the_dtype_that_the_file_asks_for():
    path = onnx_identity(onnx.TensorProto.FLOAT, [])
    Path("in/x").mkdir(parents=True)  # and yet in/x:0 is a name
    (result,) = results(path, "in/x:0=" + write("in.npz", **{"in/x:0": 0.1, "y": 2}))
    assert (result.dtype, result) == (np.float32, np.float32(0.1))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_numbers_are_rounded_to_16_bits_as_pytorch_does(dtype):
    numbers = [0.1, -0.3, 2047.5, 2049.0, 65519.0, 65520.0, 1e-7, 1e-40, 1e39, -np.inf, np.nan]
    expected = torch.tensor(numbers).to(dtype)
    path = exported(nn.Identity(), "model.pt2", (expected,))
    (result,) = results(path, str(numbers))
    assert_close(torch.from_numpy(result).to(dtype), expected, rtol=0, atol=0, equal_nan=True)


def test_open_sizes_are_made_up():
    done = tenon("explain", onnx_identity(onnx.TensorProto.FLOAT, ["batch", 3, None]))
    assert done.stdout.startswith("inputs: in/x:0 = float32[1, 3, 1]\n")
    assert "leaves sizes open" in done.stderr


# ---- Containers ----


def test_names_fill_the_containers_of_an_export():
    args, kwargs = nested_arguments()
    path = exported(Nested(), "nested.pt2", args, kwargs)
    a, b, x, y, shift = (tensor.numpy() for tensor in tree_leaves((args, kwargs)))
    write("named.npz", y=y, x=x)
    write("pair.npz", np.savez, a, b)
    np.save("shift.npy", shift)
    for words in [
        [write("leaves.npz", np.savez, a, b, x, y, shift)],
        [write("all.npz", **{"pair.1": b, "pair.0": a, "named.x": x, "y": y, "shift": shift})],
        ["named=named.npz", "pair=pair.npz", "shift.npy"],
        ["named.y=named.npz", "x=named.npz", "pair.npz", "shift=shift.npy"],
    ]:
        ours = [torch.from_numpy(array) for array in results(path, *words)]
        assert_close(ours, tree_leaves(Nested()(*args, **kwargs)))
    assert "input 'pair' is a container" in refusal("run", path, *inputs(a, "named.npz", shift))
    assert "input 'named.x' is missing" in refusal("run", path, *inputs("pair.npz", "y=named.npz"))
    assert (
        '"x": float32[4], "y": int64[2, 3]' in tenon("explain", path, "--input", "x=f32:4").stdout
    )


class Batched(nn.Module):
    def forward(self, batch: dict[str, Tensor], scale: float = 1.0):
        return (batch["a"] - batch["b"]) * scale


def test_a_file_is_a_dict_whose_keys_the_model_does_not_fix():
    path = scripted(Batched(), "batched.pt")
    assert results(path, write("in.npz", b=B, a=A))[0].tolist() == [9, 18]
    assert results(path, "scale=2", "batch=in.npz")[0].tolist() == [18, 36]


# ---- Names that do not match ----


@pytest.mark.parametrize("command", ["run", "bench"])
@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"a": A, "alpha": 1}, "input 'b' is missing"),
        ({"a": A, "b": B, "alpha": 1, "mask": B}, "in.npz has 'mask', which matches no input"),
        ({"a": A, "B": B, "alpha": 1}, "in.npz has 'B', which matches no input"),
        ({"a": A, "arr_2": B}, "in.npz has 'arr_2', which matches no input"),
    ],
)
def test_both_sides_are_listed(command, arrays, cause):
    first, *rest = refusal(
        command, model(SUBTRACT), *inputs(write("in.npz", **arrays))
    ).splitlines()
    assert cause in first
    assert rest == [
        "in.npz has:",
        *(f"  {name} : {'float64[2]' if np.ndim(x) else 'int64[]'}" for name, x in arrays.items()),
        "model.ir takes:",
        "  a : Tensor",
        "  b : Tensor",
        "  alpha : int",
    ]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["in.npz", "a=f32:2", 1], "input 'a' was given twice"),
        (["in.npz", 1, 2], "no input is left for '2'"),
        (["alpha=in.npz"], "in.npz has no tensor called 'alpha'"),
        (["empty.npz"], "empty.npz has: nothing"),
        (["absent.npz:a"], "No such file"),
        (["model.zip"], "has no arrays as a .npz file does"),
    ],
)
def test_other_mistakes(words, cause):
    write("in.npz", a=A, b=B)
    write("empty.npz")
    scripted(nn.ReLU(), "model.zip")
    assert cause in refusal("run", model(SUBTRACT), *inputs(*words))


@every_format
def test_a_damaged_file(save):
    content = Path(write("in", save, x=np.arange(100))).read_bytes()
    Path("in").write_bytes(content[:-30])
    assert "truncated" in refusal("run", model(IDENTITY), "--input", "in")


def test_a_wrong_tensor_is_shown_beside_the_right_one():
    path = exported(nn.Linear(5, 2), "model.pt2", (torch.ones(2, 5),))
    message = refusal("run", path, *inputs(write("in.npz", input=np.ones((2, 4)))))
    assert "input: expected float32[2, 5], given float64[2, 4]" in message
