"""Runs test_cuda.py with no GPU: PyTorch's own CUDA tensors, streams, graphs and allocator, over
cuda_runtime.c and the stand-in driver that TENON_STAND_IN names."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent
STAND_IN = os.environ.get("TENON_STAND_IN")
HEADERS = Path(os.environ.get("TENON_CUDA_HOME") or "/usr/local/cuda", "include")


@pytest.mark.skipif(not STAND_IN, reason="TENON_STAND_IN does not name the stand-in")
@pytest.mark.skipif(
    not (torch.version.cuda or "").startswith("13."), reason="needs PyTorch for CUDA 13"
)
@pytest.mark.skipif(not (HEADERS / "cuda_runtime_api.h").exists(), reason="needs TENON_CUDA_HOME")
@pytest.mark.skipif(torch.cuda.is_available(), reason="test_cuda.py runs on the GPU itself")
def test_pytorch_on_the_stand_in(tmp_path):
    stand_in, runtime = os.path.abspath(STAND_IN), tmp_path / "libcuda.so.1"
    flags = ["-std=c11", "-shared", "-fPIC", f"-I{HEADERS}"]
    flags += ["-idirafter", HERE.parents[1] / "cuda/wheel_headers"]
    links = [f"-Wl,-soname,{runtime.name}", f"-Wl,-rpath,{os.path.dirname(stand_in)}", stand_in]
    subprocess.run(["cc", *flags, HERE / "cuda_runtime.c", *links, "-o", runtime], check=True)
    names = ("TENON_STAND_IN", "TENON_CUDA_DRIVER", "TENON_NVRTC", "TENON_CUBLASLT")
    variables = dict.fromkeys(names, stand_in) | {"LD_PRELOAD": str(runtime)}
    # The real NVRTC would take our libcuda.so.1 for the driver, and call into it.
    variables["STAND_IN_COMPILE"] = "none"
    child = subprocess.run(
        [sys.executable, "-m", "pytest", "-rs", "-p", "no:cacheprovider", HERE / "test_cuda.py"],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert child.returncode == 0, child.stdout
    assert "CUDA device" not in child.stdout, "the tests found no device, and were skipped"
