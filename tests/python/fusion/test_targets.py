"""Generated code and the interpreter give the same bits for pointwise work, on any input."""

import pytest
import torch

import tenon
from oracle import environment

UNARY = [
    "exp",
    "expm1",
    "log",
    "log1p",
    "tanh",
    "sigmoid",
    "erf",
    "sin",
    "cos",
    "sqrt",
    "floor",
    "round",
    "abs",
    "neg",
    "sign",
    "tan",
    "lgamma",
    "log2",
    "erfinv",
    "asinh",
    "relu",
]
BINARY = [
    "add",
    "mul",
    "div",
    "pow",
    "fmod",
    "remainder",
    "atan2",
    "maximum",
    "copysign",
    "lt",
    "eq",
]
INTEGER = [
    "add",
    "mul",
    "floor_divide",
    "remainder",
    "minimum",
    "bitwise_left_shift",
    "bitwise_right_shift",
    "le",
]
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]


def operand(dtype):
    """Random bits, which reach every exponent, and then as many ordinary numbers."""
    bits = torch.randint(256, (2001 * dtype.itemsize,), dtype=torch.uint8).view(dtype)
    return torch.cat([bits, (torch.randn(2000) * 10).long().to(dtype), torch.randn(2000).to(dtype)])


def everything(x, y):
    casts = [x.to(dtype) for dtype in (*FLOATS, *INTEGERS, torch.bool)]
    if not x.is_floating_point():
        return casts + [getattr(torch, name)(x, y | 1) for name in INTEGER]
    results = [getattr(torch, name)(x) for name in UNARY]
    return casts + results + [getattr(torch, name)(x, y) for name in BINARY]


def canonical_bytes(x):
    """NaNs are all alike."""
    return (x.masked_fill(x.isnan(), torch.nan) if x.is_floating_point() else x).view(torch.uint8)


@pytest.mark.parametrize("level", ["", "x86-64-v2"])
@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_the_targets_agree_bit_for_bit(dtype, level):
    x, y = operand(dtype), operand(dtype).roll(1000)
    results = []
    for target in ("cpu", "interpreter"):
        with environment(TENON_TARGET=target, TENON_CPU=level):
            results.append(tenon.jit(everything, strict=True)(x, y))
    for index, (compiled, interpreted) in enumerate(zip(*results, strict=True)):
        assert torch.equal(canonical_bytes(compiled), canonical_bytes(interpreted)), index
