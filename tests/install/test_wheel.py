"""The wheel: what is in it, and how it works where there is nothing but Python and an old glibc."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import pytest
from packages import (
    ARCH,
    BARE_PYTHON,
    DOWNLOADS,
    GENERATOR,
    MODEL_FILES,
    PLATFORM,
    WHEEL,
    assert_compiled,
    assert_has_licences,
    assert_needs_only_glibc,
    assert_right,
    exports,
    generator_of,
)

from commands import COMMAND, refusal, run

PIP = [DOWNLOADS / "python" / "bin" / "pip", "install", "--quiet", "--no-index", "--no-compile"]

RUN_MODEL = """
import json, sys, warnings, numpy as np, tenon
model, x, y = sys.argv[1:]
with warnings.catch_warnings(record=True) as caught:
    np.save(y, tenon.load(model)(np.load(x)))
mapped = {line.split(None, 5)[-1].strip() for line in open("/proc/self/maps")}
llvm = [path for path in mapped if "llvm" in path.rpartition("/")[2].lower()]
print(json.dumps(tenon.stats() | {"llvm": llvm, "warnings": [str(w.message) for w in caught]}))
"""


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    zipfile.ZipFile(WHEEL).extractall(folder)
    return folder


@pytest.fixture(scope="module")
def environment(bare, tmp_path_factory):
    """The bare root's own pip fills it, and so must accept the wheel's tag."""
    folder = tmp_path_factory.mktemp("wheel") / "an environment [1]"
    bare(BARE_PYTHON, "-m", "venv", "--without-pip", folder)
    pip = next(BARE_PYTHON.parents[1].glob("lib/python3.13/ensurepip/_bundled/pip-*.whl")) / "pip"
    wheels = DOWNLOADS / ARCH / "wheels"
    bare(folder / "bin" / "python", pip, *PIP[1:], "--find-links", wheels, WHEEL)
    return folder


@pytest.fixture(scope="module")
def package(environment):
    return environment / "lib" / "python3.13" / "site-packages" / "tenon"


@pytest.fixture
def python(bare, environment):
    # NumPy needs GCC's libraries, which this Python has beside it.
    libraries = str(BARE_PYTHON.parents[1] / "lib")
    return lambda *words, **variables: bare(
        environment / "bin" / "python", "-c", *words, LD_LIBRARY_PATH=libraries, **variables
    )


@pytest.fixture
def run_model(python, models, tmp_path):
    def check(name="net.pt2", **variables):
        done = python(RUN_MODEL, models / name, models / "x.npy", tmp_path / "y.npy", **variables)
        assert_right(tmp_path / "y.npy", models)
        return json.loads(done.stdout)

    return check


def test_auditwheel_agrees_with_the_tag():
    report = " ".join(run(DOWNLOADS / "python" / "bin" / "auditwheel", "show", WHEEL).split())
    oldest = re.search(rf'following platform tag: "manylinux_2_(\d+)_{ARCH}"', report)[1]
    assert int(oldest) <= int(PLATFORM.split("_")[2])


def test_it_is_under_thirty_megabytes():
    assert WHEEL.stat().st_size < 30_000_000


def test_it_needs_only_glibc(unpacked):
    binaries = [*unpacked.rglob("*.so"), *unpacked.glob("*.data/scripts/*")]
    assert len(binaries) == 3
    for binary in binaries:
        assert_needs_only_glibc(binary)


def test_each_library_exports_one_name(unpacked):
    assert exports(unpacked / "tenon" / GENERATOR) == {"tenon_llvm_function"}
    assert exports(unpacked / "tenon" / "_native.abi3.so") == {"PyInit__native"}


def test_it_has_the_licences(unpacked):
    assert_has_licences(next(unpacked.glob("*.dist-info/licenses")))


def test_the_root_is_bare(python):
    code = """
import ctypes, os, sys
print(os.confstr("CS_GNU_LIBC_VERSION"))
for name in sys.argv[1:]:
    try:
        print(ctypes.CDLL(name))
    except OSError:
        pass
"""
    absent = ["libLLVM.so.19.1", "libLLVM-15.so.1", "libminizip.so.1", "libjansson.so.4"]
    assert python(code, *absent).stdout == "glibc 2.28\n"


@pytest.mark.parametrize("name", MODEL_FILES)
def test_a_net_is_compiled(name, run_model, package):
    found = run_model(name)
    assert_compiled(found)
    assert found["llvm"] == [str(package / GENERATOR)] and not found["warnings"]


def test_a_warm_start_opens_no_llvm(run_model, tmp_path):
    cache = {"TENON_CACHE_MIB": "16", "TENON_CACHE_DIR": str(tmp_path / "cache")}
    assert_compiled(run_model(**cache))
    warm = run_model(**cache)
    assert warm["kernels_loaded"] and not (warm["llvm"] or warm["interpreted_launches"])


def test_a_bundle_for_each_architecture(python, models, tmp_path):
    """A build from source, for x86-64 and with no LLVM, can use what either wheel has written."""
    code = """
import sys, numpy as np, tenon
model, x, bundle, *cpus = sys.argv[1:]
tenon.load(model).save_bundle(bundle, [(np.load(x),)], cpus=cpus)
"""
    model, x = models / "net.pt2", models / "x.npy"
    python(code, model, x, tmp_path / "arm", "aarch64")
    python(code, model, x, tmp_path / "both", "aarch64", "x86-64-v2")
    assert "aarch64" in refusal(
        "run", model, "--input", x, "--strict", "--bundle", tmp_path / "arm"
    )
    flags = ["--strict", "--bundle", tmp_path / "both", "--output", tmp_path]
    run(COMMAND, "run", model, "--input", x, *flags, TENON_LLVM="/none", TENON_CACHE_MIB="0")
    assert_right(tmp_path / "0.npy", models)


def test_the_variable_names_another_llvm(run_model, package, tmp_path):
    other = shutil.copy(package / GENERATOR, tmp_path / "other-llvm.so")
    found = run_model(TENON_LLVM=str(other))
    assert_compiled(found)
    assert found["llvm"] == [str(other)]


def test_a_wrong_variable_is_named(run_model):
    found = run_model(TENON_LLVM="/absent")
    (warning,) = found["warnings"]
    assert found["interpreted_launches"] and "Unset TENON_LLVM" in warning and "apt" not in warning


@pytest.mark.parametrize("has_proc", [True, False])
def test_the_command_finds_the_package(has_proc, bare, environment, package, models, tmp_path):
    """Even by way of a link, which is how pipx installs it."""
    command = tmp_path / "tenon"
    command.symlink_to(environment / "bin" / "tenon")
    found = generator_of(bare(command, "info", has_proc=has_proc))
    assert Path(found).samefile(package / GENERATOR)
    flags = ["--strict", "--input", models / "x.npy", "--output", tmp_path]
    bare(command, "run", models / "net.onnx", *flags)
    assert_right(tmp_path / "0.npy", models)


def test_an_install_into_a_plain_folder(bare, tmp_path):
    run(*PIP, "--no-deps", "--platform", PLATFORM, "--target", tmp_path, WHEEL)
    found = generator_of(bare(tmp_path / "bin" / "tenon", "info"))
    assert Path(found).samefile(tmp_path / "tenon" / GENERATOR)
