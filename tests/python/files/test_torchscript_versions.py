"""TorchScript files of old versions, in which some operators meant something else."""

import pytest
import torch
from torch import Tensor, nn, randn

from script_files import Both, edited, script


def divisions(a: Tensor, b: Tensor, n: int):
    return a / b, a / 2, a / 2.0, n / 2, torch.div(a, b, rounding_mode="floor")


@pytest.mark.parametrize("version", [3, 4])
def test_old_division(version):
    both = Both(edited(script(divisions), version=version))
    a, b = torch.tensor([7, -7]), torch.tensor([2, 4])
    assert both(a, b, 3)[0].is_floating_point() == (version >= 4)
    both(a.float(), b, 3)
    both(a, b.float(), 3)


def test_old_division_in_place():
    def function(a: Tensor):
        return a.div_(2)

    both = Both(edited(script(function), version=3))
    assert both(torch.tensor([7, -7])).tolist() == [3, -3]
    both(randn(2))


@pytest.mark.parametrize("version", [4, 5])
def test_old_full(version):
    def function(n: int, dtype: int | None):
        return torch.full([2], n), torch.full([2], n, dtype=dtype), torch.full([2], 1, dtype=3)

    both = Both(edited(script(function), version=version))
    assert both(3, None)[0].is_floating_point() == (version < 5)
    both(3, 4)


@pytest.mark.parametrize(("name", "version"), [("linspace", 7), ("logspace", 8)])
@pytest.mark.parametrize("rest", ["", ", None", ", dtype=7", ", steps"])
def test_old_steps(name, version, rest):
    def function(end: float, steps: int | None):
        return torch.linspace(0, end, 17)

    def edit(code):
        return code.replace("linspace(0, end, 17", f"{name}(0, end{rest}")

    both = Both(edited(script(function), edit, version), strict=False)
    assert len(both(1.5, None)) == 100
    both(1.5, 4)


@pytest.mark.parametrize("version", range(3, 11))
def test_every_version_opens(version):
    content = script(nn.Sequential(nn.Linear(3, 3), nn.GELU()))
    Both(edited(content, lambda code: "op_version_set = 1\n" + code, version))(randn(3))
