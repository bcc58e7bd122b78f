"""Python's ints grow, so a program that means those fails where 64 bits would wrap."""

import pytest
import torch

import tenon
from exported_files import saved
from oracle import counting

FORMULAS = {
    "sum": (lambda n: (n + n) // 4, 2**62 - 1, 2**62),
    "difference": (lambda n: (-5 - n) // 4, 2**63 - 5, 2**63 - 4),
    "product": (lambda n: n * n % 1000, 3037000499, 3037000500),
    "product that wraps to zero": (lambda n: n * n // 8, 5, 2**32),
    "negation": (lambda n: -n // 4, 1 - 2**63, -(2**63)),
    "shift": (lambda n: (n << 40) // 8, 2**23 - 1, 2**23),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_an_exported_program_is_right_or_fails(name):
    formula, fits, overflows = FORMULAS[name]
    model = tenon.load(saved(lambda _, n: formula(n.item()), torch.tensor(3)), strict=True)
    assert model(torch.tensor(3)) == formula(3)
    with counting() as counts:
        assert model(torch.tensor(fits)) == formula(fits)
    assert counts["traces"] == 0
    with pytest.raises(RuntimeError, match="does not fit the 64 bits"):
        model(torch.tensor(overflows))


def test_torchscript_wraps():
    @torch.jit.script
    def square(n: int) -> int:
        return n * n

    assert tenon.parse(str(square.graph))(2**32 + 1) == square(2**32 + 1) == 2**33 + 1
