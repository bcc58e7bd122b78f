"""What runs `make gpu-check` tells each kind of result apart, and loses none when it is killed."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from gpu_check.journal import CRASHED, FAILED, PASSED, UNDECIDED, Journal

from on_device import REFUSED

ROOT = Path(__file__).parents[3]

pytestmark = [
    pytest.mark.skipif("TENON_STAND_IN" not in os.environ, reason="needs TENON_STAND_IN"),
    pytest.mark.skipif(
        not (torch.version.cuda or "").startswith("13."), reason="needs PyTorch for CUDA 13"
    ),
]

TESTS = """
import os, time, pytest, torch, tenon
from oracle import check, compare, environment, saving_compile_time

x = torch.ones(3, 3)

def test_generated():
    with saving_compile_time():
        check(torch.neg, x)

def test_wrong():
    compare(tenon.jit(torch.neg), torch.abs, (x,))

def test_interpreted():
    with environment(TENON_TARGET="interpreter"):
        check(torch.neg, x)

@pytest.mark.interprets
def test_marked():
    test_interpreted()

def test_refused():
    check(torch.mm, x.long(), x.long())

def test_left_to_pytorch():
    # The result is never written, and is unlike anything that its memory has held.
    check(torch.special.airy_ai, torch.arange(9.0, 0, -1), strict=False)

def test_crash():
    os.kill(os.getpid(), 11)

def test_hang():
    time.sleep(int(os.environ["SLEEP"]))

def test_last():
    pass
"""
BEFORE_THE_KILL = {
    "generated": (PASSED, 1, 0),
    "wrong": (FAILED, 1, 0),
    "interpreted": (FAILED, 0, 1),
    "marked": (PASSED, 0, 1),
    "refused": (PASSED, 0, 0),
    "left_to_pytorch": (UNDECIDED, 0, 0),
    "crash": (CRASHED, None, None),
}


def start(folder, *options, sleep):
    tests = f"-c {ROOT / 'pyproject.toml'} -p conftest {folder / 'test_sample.py'}"
    command = [ROOT / "scripts/over_stand_in.sh", sys.executable, "-m", "gpu_check", *options]
    command += [f"--results={folder / 'results'}", "--stages=rest", f"--tests={tests}"]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests/python"), "SLEEP": str(sleep)}
    return subprocess.Popen(command, env=environment, start_new_session=True)


def ends(results):
    return {name.partition("::test_")[2]: end for name, end in Journal(results).ended.items()}


def test_a_killed_check_keeps_its_results_and_can_go_on(tmp_path):
    (tmp_path / "test_sample.py").write_text(TESTS)
    results = tmp_path / "results"
    summary, check = results / "summary.md", start(tmp_path, sleep=600)
    try:
        deadline = time.monotonic() + 300
        while not (summary.exists() and "test_hang" in summary.read_text()):
            assert check.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)
    finally:
        os.killpg(check.pid, signal.SIGKILL)
        check.wait()

    kept = ends(results)
    found = {k: (x["outcome"], x.get("generated"), x.get("interpreted")) for k, x in kept.items()}
    assert found == BEFORE_THE_KILL
    assert [kind for kind, _ in kept["refused"]["notes"]] == [REFUSED]
    for words in "3 passed, 2 failed, 1 crashed", "2 not run", "2 of generated code, and 2 interp":
        assert words in summary.read_text()
    failures = (results / "failures.txt").read_text()
    for words in "in test_wrong", "not close", "no mark asks", "Segmentation", "in test_crash":
        assert words in failures

    with open(results / "journal.jsonl", "a") as journal:
        journal.write('{"test": "cut sh')
    assert start(tmp_path, "--resume", sleep=0).wait() == 1
    after = ends(results)
    assert [after.pop(name)["outcome"] for name in ("hang", "last")] == [PASSED, PASSED]
    assert after == kept
    assert (results / "failures.txt").read_text() == failures
