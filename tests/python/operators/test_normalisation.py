"""Softmax and the norms."""

import math

import pytest
import torch
import torch.nn.functional as F

from operands import FLOATS, LAYOUTS, check_all, sample
from oracle import check

SOFTMAX = [f"x.{name}({dim})" for name in ("softmax", "log_softmax") for dim in (1, -1)]
NORMS = [
    "F.layer_norm(x, x.shape[2:])",
    "F.layer_norm(x[..., :3], [3], w, b, 1e-3)",
    "F.batch_norm(x, mean, var, w, b)",
    "F.batch_norm(x, None, None, None, b, training=True)",
    "F.instance_norm(x)",
]
TRACKING = [
    "F.batch_norm(x, mean, var, w, b, training=True, momentum=0.3)",
    "F.instance_norm(x, mean, var, w, b)",
    "F.instance_norm(x, mean, var, w, use_input_stats=False)",
]


def parameters(dtype=torch.float32):
    return {name: (torch.rand(3) + 1).to(dtype) for name in ("w", "b", "mean", "var")}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(layout, target):
    check_all(SOFTMAX + NORMS, x=LAYOUTS[layout](sample(2, 3, 4, 5)), **parameters())


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_dtype(dtype):
    check_all(SOFTMAX + NORMS, x=sample(2, 3, 4, 21, dtype=dtype), **parameters(dtype))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_float32_parameters_beside_a_16_bit_input(dtype):
    expressions = [*NORMS[1:3], "torch.native_layer_norm(x[..., :3], [3], w, b, 1e-5)"]
    check_all(expressions, x=sample(2, 3, 4, 5, dtype=dtype), **parameters())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("expression", TRACKING)
def test_running_statistics(expression, dtype, target):
    check_all([expression], x=sample(2, 3, 21, dtype=dtype), **parameters(dtype))


@pytest.mark.parametrize("training", [False, True])
def test_native_batch_norm_gives_its_statistics(training):
    names = ["native_batch_norm", "_native_batch_norm_legit_functional"]
    expressions = [f"aten.{name}(x, w, b, mean, var, {training}, 0.1, 1e-5)" for name in names]
    check_all(expressions, x=sample(4, 3, 5), **parameters())


def test_batch_norm_keeps_a_format_that_only_sizes_of_one_obscure():
    x = sample(36).as_strided((3, 3, 4, 1), (12, 1, 3, 19))
    check_all(["F.batch_norm(x, mean, var, w, b)"], x=x, **parameters())


def test_a_constant_channel_with_no_eps():
    expression = "aten.native_batch_norm(x, None, None, None, None, True, 0.1, 0.0)"
    check_all([expression], x=torch.ones(4, 3))


def test_empty_rows():
    check_all([*SOFTMAX, "torch.native_layer_norm(x, [0], None, None, 1e-5)"], x=sample(2, 0))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_softmax_of_masked_and_extreme_rows(dtype, target):
    x = sample(6, 21, dtype=dtype)
    x[0] = x[1, 2:] = -math.inf
    x[2, 20] = math.nan
    x[3, 0] = math.inf
    x[4] *= 5000
    check_all(["x.softmax(1)", "x.log_softmax(1)", "x.softmax(0)"], x=x)


def test_softmax_converts_first_and_takes_no_dimensions():
    expressions = ["x.softmax(0, torch.float64)", "x[0].log_softmax(0, torch.float32)"]
    check_all(expressions, x=sample(9, dtype=torch.int16))


@pytest.mark.parametrize("width", [7, 24, 300, 1001])
def test_layer_norm_of_equal_values_is_the_bias(width):
    rows = (torch.randn(50, 1) * 100).expand(50, width).contiguous()
    weight, bias = torch.randn(2, width)
    check(
        lambda x, w, b: F.layer_norm(x, (width,), w, b), rows, weight, bias, kernels=1, exact=True
    )
