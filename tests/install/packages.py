"""The packages in dist/ that are tested, and the machines that they are run on.

scripts/test_install.sh sets ARCH, PLATFORM and DOWNLOADS, and fills that folder.
"""

import os
import re
import subprocess
from pathlib import Path

import numpy as np

from commands import ROOT, run

ARCH = os.environ["ARCH"]
PLATFORM = os.environ["PLATFORM"]
DOWNLOADS = Path(os.environ["DOWNLOADS"])
IS_EMULATED = os.uname().machine != ARCH

VERSION = re.search(r'TENON_VERSION "(.*)"', (ROOT / "include" / "tenon.h").read_text())[1]
WHEEL = ROOT / "dist" / f"tenon_jit-{VERSION}-cp311-abi3-{PLATFORM}.whl"
ARCHIVE = ROOT / "dist" / f"tenon-{VERSION}-linux-{ARCH}.tar.gz"

GENERATOR = "libtenon-llvm.so"
MODEL_FILES = ["net.pt2", "net.pt", "net.onnx"]
LICENSED = "GCC-runtime Jansson LLVM libdeflate minizip nanopb xxHash zlib zstd"

TRIPLE = f"{ARCH}-conda-linux-gnu"
OLD_CC = DOWNLOADS / ARCH / "compiler" / "bin" / f"{TRIPLE}-gcc"
OLD_GLIBC = DOWNLOADS / ARCH / "compiler" / TRIPLE / "sysroot"
BARE_PYTHON = DOWNLOADS / ARCH / "python" / "bin" / "python3"
# The Cortex-A57 has only ARMv8.0.
QEMU = ["qemu-aarch64", "-cpu", "cortex-a57", "-L"]


def run_under(runner, words, status, environment):
    done = subprocess.run(
        [*runner, *words],
        env={"PATH": os.environ["PATH"], "TENON_CACHE_MIB": "0"} | environment,
        capture_output=True,
        text=True,
        timeout=1200,
        check=False,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def on_this_machine(*words, status=0, **environment):
    """With the system's glibc; and its LLVM, unless the program is emulated."""
    runner = [*QEMU, f"/usr/{ARCH}-linux-gnu"] if IS_EMULATED else []
    return run_under(runner, words, status, environment)


def in_bare_root(scratch, *words, status=0, has_proc=True, **environment):
    """With no library but the oldest glibc's, and no other file but Python, wheels and `scratch`.

    An emulated program is not confined, but the machine has no libraries that it could load.
    """
    if IS_EMULATED:
        return run_under([*QEMU, OLD_GLIBC], words, status, environment)
    runner = ["bwrap", *["--proc", "/proc"] * has_proc, "--dev", "/dev", "--tmpfs", "/tmp"]
    runner += ["--ro-bind", OLD_GLIBC / "lib64", "/lib64", "--bind", scratch, scratch]
    for folder in (BARE_PYTHON.parents[1], DOWNLOADS / ARCH / "wheels", WHEEL):
        runner += ["--ro-bind", folder, folder]
    return run_under(runner, words, status, environment)


def generator_of(info):
    """What the output of `tenon info` says generates code."""
    return re.search(r"^code generator: (.*)$", info.stdout, re.MULTILINE)[1]


def assert_right(result, models):
    np.testing.assert_allclose(np.load(result), np.load(models / "y.npy"), rtol=1.3e-6, atol=1e-5)


def assert_compiled(stats):
    assert stats["kernels_compiled"] > 0 and stats["interpreted_launches"] == 0


def exports(library):
    symbols = run("readelf", "--dyn-syms", "--wide", library)
    return set(re.findall(r"(?:GLOBAL|WEAK|UNIQUE) +\w+ +\d+ (\S+)$", symbols, re.MULTILINE))


def assert_needs_only_glibc(binary):
    section = run("readelf", "--dynamic", binary)
    for name in re.findall(r"\(NEEDED\).*\[(.*)\]", section):
        assert re.fullmatch(r"(lib(c|m|dl|pthread)|ld-linux-[\w-]+)\.so\.\d", name), binary
    assert set(re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", section)) <= {"$ORIGIN/../lib"}


def assert_has_licences(folder):
    assert (folder / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    assert {path.suffix[1:] for path in folder.glob("LICENSE.*")} == set(LICENSED.split())
    assert all("Copyright" in path.read_text() for path in folder.glob("LICENSE.*"))
