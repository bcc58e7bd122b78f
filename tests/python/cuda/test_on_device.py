"""on_device.py really moves a call, and leaves the test with what eager would."""

import pytest
import torch

import tenon
from on_device import calling_on

pytestmark = pytest.mark.own_devices


def test_a_call_runs_on_copies_and_its_writes_and_aliases_come_back():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    weight, base = torch.full((2,), 3.0), torch.arange(6.0)
    home, seen = base.data_ptr(), []

    def function(x, y):
        seen.append((x.device.type, weight.device.type, x.stride()))
        with torch._C.DisableTorchFunction():
            seen.append(x.data_ptr() == home)
        return x.mul_(weight)[1:], y + torch.ones(2)

    with calling_on(device):
        view, fresh = tenon.jit(function, strict=True)(base[:4:2], base[1:3])
    assert seen == [(device, device, (2,)), False]
    assert base.tolist() == [0, 1, 6, 3, 4, 5]
    assert (view.data_ptr(), fresh.tolist()) == (home + 8, [2, 7])
    assert fresh.is_cpu and weight.is_cpu
