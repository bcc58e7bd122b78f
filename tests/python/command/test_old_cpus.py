"""The command under qemu, which traps on any instruction that the emulated CPU lacks."""

import os
import platform

import numpy as np
import pytest
import torch
from torch import nn

import commands
from commands import COMMAND, in_scratch_directory, tenon  # noqa: F401
from exported_files import saved

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the command is not x86-64")

RUN = "run", "model.pt2", "--input", "x.npy", "--output", "out"


def on(cpu, *words, status=0, **environment):
    return commands.tenon(*words, status=status, runner=["qemu-x86_64", "-cpu", cpu], **environment)


@pytest.fixture
def expected():
    """Writes a model whose rounding takes SSE4.1, and its input."""
    module, x = nn.Sequential(nn.Linear(20, 24), nn.Softmax(1)), torch.randn(17, 20)
    module.register_forward_pre_hook(lambda _, args: args[0].floor())
    with open("model.pt2", "wb") as file:
        file.write(saved(module, x))
    np.save("x.npy", x)
    return module(x).detach().numpy()


def test_an_old_cpu_interprets_whatever_code_there_is(expected):
    cache = {"TENON_CACHE_DIR": "cache", "TENON_CACHE_MIB": "8"}
    tenon("compile", "model.pt2", "--cpu", "v2", "-o", "kernels")
    tenon(*RUN, TENON_CPU="x86-64-v2", **cache)
    for flags, warnings in ((), 1), (("--bundle", "kernels"), 2):
        os.remove("out/0.npy")
        message = on("qemu64", *RUN, *flags, **cache).stderr
        assert message.count("tenon: warning:") == message.count("needs x86-64-v2") == warnings
        assert "interpreter" in message
        np.testing.assert_allclose(np.load("out/0.npy"), expected, rtol=1e-5)


def test_an_old_cpu_says_what_it_cannot_do(expected):
    assert "needs x86-64-v2" in on("qemu64", *RUN, "--strict", status=1).stderr
    assert "below x86-64-v2" in on("qemu64", "compile", "model.pt2", "-o", "k", status=1).stderr
    assert "not a level" in on("qemu64", *RUN, status=1, TENON_CPU="x86-64-v2").stderr
    assert "code generator: none" in on("qemu64", "info").stdout


@pytest.mark.parametrize(
    ("cpu", "level"),
    [
        ("core2duo", "x86-64"),
        ("Nehalem,-popcnt", "x86-64"),
        ("Nehalem", "x86-64-v2"),
        ("Haswell,-f16c", "x86-64-v2"),
        ("Haswell,-movbe", "x86-64-v2"),
        ("Haswell,-abm", "x86-64-v2"),
        ("Haswell", "x86-64-v3"),
    ],
)
def test_a_level_needs_every_one_of_its_extensions(cpu, level):
    assert f"cpu: {level}," in on(cpu, "info", TENON_LLVM="/nonexistent").stdout
