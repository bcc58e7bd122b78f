"""A user's script, which tests/install runs and type-checks in a fresh environment.

python use_installed.py numpy    before PyTorch is there, beside the files of tests/models
python use_installed.py torch
"""

import importlib.util
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import assert_type

import numpy as np

import tenon


@contextmanager
def in_native_kernels(title: str) -> Iterator[None]:
    before = assert_type(tenon.stats(), dict[str, int])
    yield
    after = tenon.stats()
    assert after["kernel_launches"] > before["kernel_launches"], after
    assert after["interpreted_launches"] == after["host_ops"] == 0, after
    print(f"{title}: right, with interpreted_launches == 0")


def use_model_file(name: str) -> None:
    x = np.arange(72, dtype=np.float32).reshape(3, 24)
    sums = np.full(4, x.sum())  # the model's weights are all 1
    with in_native_kernels(f"tenon.load({name!r})"):
        peak, named = assert_type(tenon.load(name), tenon.Graph)(x)
        np.testing.assert_array_equal([peak, named["sums"]], [sums + 1, sums])

    assert shutil.which("tenon") == str(Path(sys.prefix, "bin", "tenon"))
    np.save("x.npy", x)
    command = ["tenon", "run", name, "--strict", "--input", "x.npy", "--output", f"{name}.out"]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    results = [np.load(f"{name}.out/{index}.npy") for index in range(2)]
    np.testing.assert_array_equal(results, [sums + 1, sums])
    print(f"tenon run {name}: right, under --strict, which forbids the interpreter")


def use_pytorch() -> None:
    import torch

    def swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.silu(gate) * up

    x = torch.randn(64, 32)
    with in_native_kernels("tenon.jit"):
        result = assert_type(tenon.jit(swiglu)(x, x), torch.Tensor)
        torch.testing.assert_close(result, swiglu(x, x))

    model = torch.nn.Sequential(torch.nn.Linear(32, 8), torch.nn.GELU(), torch.nn.LayerNorm(8))
    with in_native_kernels('torch.compile(backend="tenon")'), torch.no_grad():
        torch.testing.assert_close(torch.compile(model, backend="tenon")(x), model(x))


if __name__ == "__main__":
    assert Path(tenon.__file__).is_relative_to(sys.prefix), tenon.__file__
    if sys.argv[1] == "numpy":
        assert not importlib.util.find_spec("torch")
        use_model_file("running.pt2")
        use_model_file("running.pt")
    else:
        use_pytorch()
