"""Installs on this machine, which has PyTorch and other LLVMs. None is emulated."""

import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from packages import GENERATOR, IS_EMULATED, WHEEL, generator_of, on_this_machine

from commands import ROOT, run

pytestmark = pytest.mark.skipif(IS_EMULATED, reason="the machine's own packages are for x86-64")

SYSTEM_LLVM = "libLLVM.so.19.1"

# Each other LLVM is global, so its names could take the place of any that Tenon's looks up.
AMONG_OTHERS = f"""
import ctypes, os, sys, numpy as np, tenon

def use_others():
    sys.setdlopenflags(os.RTLD_GLOBAL | os.RTLD_NOW)
    from triton._C.libtriton import llvm
    llvm.init_targets()
    assert llvm.context()
    system = ctypes.CDLL("{SYSTEM_LLVM}", os.RTLD_GLOBAL | os.RTLD_DEEPBIND)
    system.LLVMInitializeX86TargetInfo()
    assert system.LLVMGetTargetFromName(b"x86-64")

def use_tenon():
    model = tenon.load(sys.argv[1] + "/net.pt2", strict=True, fuse=not tenon.stats()["traces"])
    before = tenon.stats()["kernels_compiled"]
    y = model(np.load(sys.argv[1] + "/x.npy"))
    np.testing.assert_allclose(y, np.load(sys.argv[1] + "/y.npy"), rtol=1.3e-6, atol=1e-5)
    assert tenon.stats()["kernels_compiled"] > before

for step in sys.argv[2:]:
    globals()["use_" + step]()
assert "{GENERATOR}" in open("/proc/self/maps").read()
"""


def install(folder, requirement):
    """A fresh environment, beside the files that scripts/use_installed.py needs."""
    run(sys.executable, "-m", "venv", folder / "environment")
    run(folder / "environment" / "bin" / "pip", "install", requirement)
    for path in [*ROOT.glob("tests/models/running.pt*"), ROOT / "scripts" / "use_installed.py"]:
        shutil.copy(path, folder)
    return folder / "environment" / "bin"


def borrow_packages(scripts):
    """Links all that .venv has but Tenon, to save downloading PyTorch again."""
    borrowed = scripts.parent / "borrowed"
    borrowed.mkdir()
    for path in Path(torch.__file__).parents[1].iterdir():
        if "tenon" not in path.name.lower():
            (borrowed / path.name).symlink_to(path)
    (next(scripts.parent.glob("lib/*/site-packages")) / "borrowed.pth").write_text(str(borrowed))


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    found = install(tmp_path_factory.mktemp("wheel"), WHEEL)
    borrow_packages(found)
    return found


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_a_users_script(origin, tmp_path, monkeypatch):
    commit = run("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    scripts = install(tmp_path, WHEEL if origin == "wheel" else f"git+file://{ROOT}@{commit}")
    generator = generator_of(on_this_machine(scripts / "tenon", "info"))
    assert (GENERATOR if origin == "wheel" else "libLLVM") in generator

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(scripts), prepend=":")
    on_this_machine("python", "use_installed.py", "numpy")
    borrow_packages(scripts)
    on_this_machine("python", "use_installed.py", "torch")
    flags = ["--strict", "--python-executable", scripts / "python"]
    run(sys.executable, "-m", "mypy", *flags, "use_installed.py")


@pytest.mark.parametrize("steps", ["others tenon others", "tenon others tenon"])
def test_other_llvms_in_the_process(steps, scripts, models):
    on_this_machine(scripts / "python", "-c", AMONG_OTHERS, models, *steps.split())


def test_the_machine_code_is_that_of_the_systems_llvm(scripts, models):
    """Which shows that the passes in packaging/generator do what LLVM's own LLVMRunPasses does."""

    def listing(model, **variables):
        cpus = "v2,v3,v4,aarch64"
        words = [scripts / "tenon", "compile", *model, "--cpu", cpus, "-o", scripts / "bundle"]
        done = on_this_machine(*words, TENON_DUMP="assembly", **variables)
        return sorted(re.split(r"^; ---- assembly$", done.stderr, flags=re.MULTILINE))

    graphs = [[path] for path in ROOT.glob("examples/graphs/*.ir")]
    for model in [[models / "net.pt2"], *graphs]:
        own = listing(model)
        assert len(own) > 4 and own == listing(model, TENON_LLVM=SYSTEM_LLVM)
