"""The installed library, as a C program outside the checkout uses it."""

import json
import os
import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest
import torch

from commands import CC, COMMAND, GELU, ROOT, gelu_tanh, run

PROJECT = """cmake_minimum_required(VERSION 3.20)
project(embedding C)
find_package(tenon 0.1 REQUIRED)
foreach(library tenon static)
  add_executable(with_${library} embed.c)
  target_link_libraries(with_${library} PRIVATE tenon::${library})
endforeach()
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Installed in one place and then moved, as a package is."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", COMMAND.parent, "--strip", "--prefix", folder / "staged")
    return (folder / "staged").rename(folder / "prefix")


@pytest.fixture(scope="module")
def libraries(prefix):
    return next(prefix.rglob("libtenon.so")).parent


@pytest.fixture(scope="module")
def assert_runs_models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.Linear(16, 10))
    x = torch.randn(2, 8)
    np.save(folder / "x.npy", x)
    torch.export.save(torch.export.export(module, (x,)), folder / "model.pt2")
    torch.jit.trace(module, x).save(folder / "model.pt")
    expected = module(x).detach()

    def check(program, **environment):
        for name in ("model.pt2", "model.pt"):
            words = run(program, folder / name, folder / "x.npy", **environment).split()
            assert int(words[1]) == expected.argmax()
            torch.testing.assert_close(torch.tensor(float(words[3])), expected.max())

    return check


@pytest.fixture
def source(tmp_path):
    return shutil.copy(ROOT / "examples" / "embed.c", tmp_path)


def needs_the_shared_library(program):
    return "libtenon.so" in run("readelf", "--dynamic", program)


@pytest.mark.parametrize("static", [False, True])
def test_pkg_config(static, libraries, source, tmp_path, assert_runs_models):
    query = ["pkg-config", "--cflags", "--libs", *["--static"] * static, "tenon"]
    flags = run(*query, PKG_CONFIG_PATH=str(libraries / "pkgconfig"))
    flags = flags.replace("-ltenon", "-l:libtenon.a") if static else flags
    run(CC, "-Wall", "-Werror", source, *shlex.split(flags), "-o", tmp_path / "embed")
    assert needs_the_shared_library(tmp_path / "embed") != static
    assert_runs_models(tmp_path / "embed", LD_LIBRARY_PATH=str(libraries))


def test_find_package(prefix, source, tmp_path, assert_runs_models):
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    build = tmp_path / "build"
    run("cmake", "-S", tmp_path, "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build)
    for name in ("tenon", "static"):
        assert needs_the_shared_library(build / f"with_{name}") == (name == "tenon")
        assert_runs_models(build / f"with_{name}")


@pytest.fixture(scope="module")
def fully_static(libraries, tmp_path_factory):
    """Runs GELU in a program that was linked with -static, and checks any result."""
    folder = tmp_path_factory.mktemp("static")
    query = ["pkg-config", "--cflags", "--libs", "--static", "tenon"]
    flags = shlex.split(run(*query, PKG_CONFIG_PATH=str(libraries / "pkgconfig")))
    run(CC, "-static", ROOT / "tests/install/client.c", *flags, "-o", folder / "client")
    x = torch.randn(4, 8)
    np.save(folder / "x.npy", x)

    def client(*options, status=0, **environment):
        words = [folder / "client", GELU, folder / "x.npy", folder / "y.npy", *options]
        environment["TENON_CACHE_MIB"] = "0"
        done = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        if status == 0:
            torch.testing.assert_close([torch.tensor(np.load(folder / "y.npy"))], gelu_tanh(x))
        return done

    return client


@pytest.mark.parametrize("environment", [{}, {"TENON_LLVM": "libLLVM.so.19.1"}])
def test_a_fully_static_program_says_why_it_has_no_llvm(fully_static, environment):
    reason = "a fully static program cannot open LLVM. Give it a bundle"
    done = fully_static(**environment)
    assert reason in done.stderr and json.loads(done.stdout)["interpreted_launches"]
    assert reason in fully_static("strict", status=1, **environment).stderr


def test_a_fully_static_program_says_why_it_has_no_gpu(fully_static):
    reason = "a fully static program cannot open the CUDA driver"
    assert reason in fully_static("cuda", status=1).stderr


def test_a_fully_static_program_runs_a_bundle(fully_static, tmp_path):
    run(COMMAND, "compile", GELU, "--input", "f32:4x8", "-o", tmp_path / "gelu.tenon")
    done = fully_static("strict", f"bundle={tmp_path}/gelu.tenon")
    assert json.loads(done.stdout)["kernels_loaded"] and not done.stderr


def code_generator(command, **environment):
    return re.search(r"code generator: (.*)", run(command, "info", **environment))[1]


def test_a_code_generator_beside_tenon_comes_before_the_systems(tmp_path):
    """Any LLVM serves under that name. `make test-install` has the real one."""
    command, own = shutil.copy(COMMAND, tmp_path), tmp_path / "libtenon-llvm.so"
    system = code_generator(command, TENON_LLVM="")
    own.write_text("damaged")
    assert code_generator(command, TENON_LLVM="") == system
    own.unlink()
    own.symlink_to(system)
    assert code_generator(command, TENON_LLVM="") == str(own)
    assert code_generator(command, TENON_LLVM=system) == system


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_strangers_code_generator_is_not_opened(tmp_path):
    for name in "build", "lib":
        (tmp_path / name).mkdir()
    command, planted = shutil.copy(COMMAND, tmp_path / "build"), tmp_path / "lib/libtenon-llvm.so"
    system = code_generator(command, TENON_LLVM="")
    planted.symlink_to(system)
    assert code_generator(command, TENON_LLVM="").endswith("/lib/libtenon-llvm.so")
    os.chown(planted.parent, 54321, -1)
    assert code_generator(command, TENON_LLVM="") == system


def test_the_command_is_installed(prefix):
    assert "aten::tanh" in run(
        prefix / "bin" / "tenon", "info", ROOT / "examples/graphs/gelu_tanh.ir"
    )


@pytest.mark.parametrize(("name", "table"), [("libtenon.so", "-D"), ("libtenon.a", "-g")])
def test_exactly_the_header_is_exported(name, table, prefix, libraries):
    header = (prefix / "include" / "tenon.h").read_text()
    declared = set(re.findall(r"^TENON_API [^(]*?(\w+)\(", header, re.MULTILINE))
    symbols = run("nm", table, "--defined-only", libraries / name)
    assert set(re.findall(r"^\w+ \w (\S+)$", symbols, re.MULTILINE)) == declared
    assert len(declared) > 100
    assert all(symbol.startswith("tenon_") for symbol in declared)


def test_the_stripped_library_is_under_two_megabytes(libraries):
    assert (libraries / "libtenon.so").stat().st_size < 2_000_000
