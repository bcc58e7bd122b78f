"""What every Python test gets: a fixed seed, no disk cache, and the option --device.

operators/       each family of operators, against eager
signals/, linalg/, experts/, detection/, sequences/, rarer_operators/
                 the same for the families beyond a network's own
table/           the operator table as a whole: schemas, errors, and what is left to PyTorch
fusion/          what is fused, planned and generated, and the programs that try to break that
jit/             tenon.jit
backend/         torch.compile, and freezing by every way in
files/           Graph text, .pt2 files and TorchScript files
onnx_files/      ONNX files, and tenon.onnx
quantised/       torchao's weights and PT2E's operators, by every way in
whole_models/    inference, generation and training
architectures/   the models of `make architectures`
runtime/         threads, memory, caches, bundles and profiles
command/         the `tenon` command
cuda/            the CUDA target
docs/            the manual's examples, and embedding as it describes it
gpu_check/       what runs these tests for `make gpu-check`, and keeps their results
support/         helpers, which any test may import by their bare names
"""

import gc
import os
import signal

import pytest
import torch

import device_selection
import on_device
from oracle import saving_compile_time
from pytorch_versions import publish_torchscript

# No test sees what an earlier run compiled. Those that want a disk cache make their own.
os.environ["TENON_CACHE_MIB"] = "0"
# Unless this is set before it loads, ONNX Runtime sends telemetry to Microsoft.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
publish_torchscript()
# A shell's background job ignores Ctrl-C, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Tracing makes millions of objects. At the default of 700, the collector mostly finds them alive.
gc.set_threshold(30_000)


def pytest_addoption(parser):
    parser.addoption(
        "--device", help="run Tenon's side of each test there: see support/on_device.py"
    )


def pytest_configure(config):
    if config.option.device:
        config.pluginmanager.register(device_selection)
        config.pluginmanager.register(on_device)
        on_device.device = config.option.device


@pytest.fixture(autouse=True, scope="module")
def survivors_frozen():
    """What outlives a file of tests is mostly PyTorch's own. Hiding it from the collector saves
    nearly a second in every full collection."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def seeded():
    """For each kind of device that is missing, `torch.manual_seed` formats a traceback."""
    seed = torch.manual_seed if torch.cuda.is_available() else torch.default_generator.manual_seed
    seed(0)


@pytest.fixture(params=["cpu", "interpreter"])
def target(request):
    """Runs a test on generated code, and again on the interpreter. --device drops the second."""
    with saving_compile_time(unless=request.param == "cpu"):
        yield request.param
