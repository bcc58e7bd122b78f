"""What every Python test gets: a fixed seed, no disk cache, and the option --device.

operators/       each family of operators, against eager
table/           the operator table as a whole: schemas, errors, and what is left to PyTorch
fusion/          what is fused, planned and generated, and the programs that try to break that
jit/             tenon.jit
backend/         torch.compile, and freezing by every way in
files/           Graph text, .pt2 files and TorchScript files
whole_models/    inference and training
runtime/         threads, memory, caches, bundles and profiles
command/         the `tenon` command
cuda/            the CUDA target
docs/            the manual's examples, and embedding as it describes it
support/         helpers, which any test may import by their bare names
"""

import os

import pytest
import torch

import on_device
import oracle
from oracle import environment

# No test sees what an earlier run compiled. Those that want a disk cache make their own.
os.environ["TENON_CACHE_MIB"] = "0"


def pytest_addoption(parser):
    parser.addoption(
        "--device", help="run Tenon's side of each test there: see support/on_device.py"
    )


def pytest_configure(config):
    if config.option.device:
        config.pluginmanager.register(on_device)
        oracle.counts_kernels = config.option.device == "cpu"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", "interpreter"])
def target(request):
    """Runs a test on generated code, and again on the interpreter."""
    with environment(TENON_TARGET=request.param):
        yield request.param
