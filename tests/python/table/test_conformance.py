"""A seeded part of OpInfo. It runs in a process of its own, since importing it changes PyTorch."""

import os
import re
import subprocess
import sys

import pytest
import torch

from commands import ROOT
from oracle import compare


def run(*arguments):
    script = ROOT / "tests/python/support/conformance.py"
    done = subprocess.run(
        [sys.executable, script, *arguments, "--jobs", "1"],
        env={**os.environ, "PYTHONPATH": str(ROOT / "bench")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return map(int, re.search(r": (\d+) agree, (\d+)", done.stdout).groups())


def test_a_sample_of_opinfo_has_no_wrong_result():
    agreeing, refused = run("--share", "0.06", "--samples", "4", "--without", "gradients")
    assert agreeing > refused


@pytest.mark.long
def test_a_sample_of_opinfo_has_no_wrong_gradient():
    agreeing, refused = run("--share", "0.06", "--samples", "4", "--ways", "gradients")
    assert agreeing > refused


def test_all_of_opinfos_bad_inputs_raise_eagers_errors():
    agreeing, refused = run("--ways", "errors")
    assert agreeing > refused


@pytest.mark.long
def test_attention_agrees_on_strided_inputs():
    entry = "nn.functional.multi_head_attention_forward"
    assert list(run("--ways", "strided", "--entries", entry)) == [1, 0]


def test_eagers_answer_for_another_layout_excuses_only_rounding():
    def by_layout(x):
        """Like a kernel that loses more on dense tensors. In float64 the two are close."""
        return (x + 1e4) - 1e4 if x.is_contiguous() else x + 0

    def reads_gaps(x):
        return x.as_strided([5], [1]) + 0

    strided = torch.rand(20)[::2]
    dense = [strided.contiguous()]
    compare(lambda x: by_layout(x.contiguous()), by_layout, [strided], twins=dense)
    for ours, function in [
        (lambda x: x + 0.01, by_layout),
        (lambda x: reads_gaps(x.contiguous()), reads_gaps),
    ]:
        with pytest.raises(AssertionError):
            compare(ours, function, [strided], twins=dense)
