"""Complex numbers in TorchScript files, and in the command."""

import re

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import commands
from commands import IDENTITY, in_scratch_directory, inputs, model, results  # noqa: F401
from script_files import Both, saved, script

X = torch.linspace(-1, 2, 4)
Z = torch.complex(X, X.flip(0))


def test_literals():
    def literals(x: Tensor):
        return x * 1j + (2.5 - 3e-7j), x - complex(1e20, -1e30), -1j, [3j, 4 + 0j]

    Both(script(literals))(X)


def test_literals_that_are_not_finite():
    def extremes():
        inf, nan = float("inf"), float("nan")
        return [complex(inf, nan), complex(-inf, inf), complex(nan, -inf)]

    assert str(Both(script(extremes)).ours()) == str(extremes())


class Rotate(nn.Module):
    def forward(self, x: Tensor, z: complex = 1 + 2j):
        return x * z, z


@pytest.mark.parametrize("rest", [(), (0.5 - 1j,), (2.0,), (3,)])
def test_an_input_has_a_default_and_takes_real_numbers(rest):
    Both(script(Rotate()))(X, *rest)


def test_isinstance():
    def kind(x: complex | float):
        return isinstance(x, complex)

    both = Both(script(kind))
    both(1j)
    both(1.0)


def test_a_number_that_a_branch_chooses():
    def choose(x: Tensor, turns: bool):
        return x * (1j if turns else complex(float(x.size(0)), 1.0))

    both = Both(script(choose))
    both(Z, True)
    both(Z, False)


class Saved(nn.Module):
    roots: list[complex]

    def __init__(self):
        super().__init__()
        self.turn, self.roots = 1.5 - 2j, [1j, -1 + 0j]
        self.weight = nn.Parameter(Z.clone())

    def forward(self, x: Tensor, i: int):
        self.turn = self.roots[i]
        return x * self.weight * self.turn, self.roots


def test_attributes_and_weights():
    both = Both(script(Saved()))
    both(X, 0)
    both(X, 1)


def test_a_trace_keeps_its_number_as_a_tensor():
    Both(saved(torch.jit.trace(lambda x: x * (1 + 2j) + 1j, X)))(X)


@pytest.mark.parametrize(("prefix", "dtype"), [("c64", np.complex64), ("c128", np.complex128)])
def test_the_command_makes_up_prints_and_saves_tensors(prefix, dtype):
    (z,) = results(model(IDENTITY), f"{prefix}:4x8")
    assert (z.dtype, z.shape) == (dtype, (4, 8))
    assert len(np.unique([z.real, z.imag])) == 64
    head, line = commands.tenon("run", "model.ir", *inputs(z.T)).stdout.splitlines()
    shown = re.fullmatch(r".*\[8, 4\]  magnitudes:  min (.*)  max (.*)  mean (.*)", head).groups()
    np.testing.assert_allclose(
        [*map(float, shown)], [f(abs(z)) for f in (np.min, np.max, np.mean)], 1e-6
    )
    np.testing.assert_allclose([*map(complex, line.split()[:8])], z.T.flatten()[:8], 1e-6)


@pytest.mark.parametrize("text", ["1.5-2j", "3j", "-1e-3+1e2j", "2"])
def test_the_command_takes_and_saves_numbers(text):
    torch.jit.script(Rotate()).save("model.pt")
    product, z = results("model.pt", X, text)
    np.testing.assert_allclose(product, X * complex(text), 1e-6)
    assert (z.dtype, z.item()) == (np.complex128, complex(text))


def test_the_command_shows_compares_and_refuses_numbers():
    torch.jit.script(Rotate()).save("model.pt")
    assert "  z : complex = 1+2j\n" in commands.tenon("info", "model.pt").stdout
    report = commands.tenon("bench", "model.pt", *inputs("c64:4x8"), "--rounds", "1").stdout
    assert "checked: 34 values" in report
    assert "'1 2j' is not a file" in commands.refusal("run", "model.pt", *inputs(X, "1 2j"))
