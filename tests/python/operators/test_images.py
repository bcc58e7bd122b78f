"""Pooling, padding, upsampling and group norm."""

import math
import re

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode

from on_device import call_whole
from operands import (
    DTYPES,
    FLOATS,
    LAYOUTS,
    check_all,
    defined,
    evaluate,
    function_of,
    sample,
    script,
)
from oracle import check, compare, eager_on_gpu, environment, saving_compile_time
from pytorch_versions import errors_like
from tenon._dynamo.rewrites import _RESAMPLINGS, _backward_of, without_rewrites

MAXIMA = [
    "F.max_pool2d(x, 3, 2, 1)",
    "F.max_pool2d(x, (1, 2), (2, 3), (0, 1), (1, 2), ceil_mode=True, return_indices=True)",
    "F.max_pool2d(x, 5, 1, 2, return_indices=True)",
    "F.adaptive_max_pool2d(x, (4, 3), return_indices=True)",
    "F.max_pool1d(x[:, :, 0], 3, 2, 1)",
    "F.max_pool1d(x[:, :, 0], 2, return_indices=True)",
    "F.max_pool3d(x[:, :, None], (1, 3, 2), 2, (0, 1, 1))",
]
AVERAGES = [
    "F.avg_pool2d(x, (1, 2))",
    "F.avg_pool2d(x, 3, 2, 1, ceil_mode=True)",
    "F.avg_pool2d(x, 5, 3, 2, ceil_mode=True, count_include_pad=False)",
    "F.avg_pool2d(x, 2, 1, 1, divisor_override=3)",
    "F.adaptive_avg_pool2d(x, 1)",
    "F.adaptive_avg_pool2d(x, (4, 11))",
    "F.avg_pool1d(x[:, :, 0], 3, 2, 1)",
    "F.adaptive_avg_pool3d(x[:, :, None], 2)",
]
PADDING = [
    "F.pad(x, (1, 2, 0, 3, 1, 0), value=1.5)",
    "F.pad(x, (-1, 2, 1, -1))",
    "F.pad(x, (-1, -2))",
    *(f"F.pad(x, (3, 1, 0, 0), '{mode}')" for mode in ["reflect", "replicate", "circular"]),
    *(f"F.pad(x, (-2, 3, 0, 0), '{mode}')" for mode in ["reflect", "replicate", "circular"]),
    "F.pad(x, (1, 0, 2, 4), 'replicate')",
    "aten.reflection_pad1d(x[:, :, 0], (2, 7))",
    "aten.replication_pad3d(x[:, :, None], (1, 1, 0, 2, 1, 0))",
]
NEAREST = [
    "F.interpolate(x, scale_factor=(3, 2))",
    "F.interpolate(x, scale_factor=(1.7, 2.1))",
    "F.interpolate(x, scale_factor=(140.3, 2.1))",
    "F.interpolate(x, (5, 3), mode='nearest-exact')",
    "F.interpolate(x[:, :, 0], scale_factor=41)",
    "F.interpolate(x[:, :, None], scale_factor=2, mode='nearest-exact')",
    "F.pixel_shuffle(x, 2)",
    "F.pixel_unshuffle(F.pixel_shuffle(x, 2), 2)",
]
INTERPOLATION = [
    "F.interpolate(x, scale_factor=(2, 1.3), mode='bilinear')",
    "F.interpolate(x, (9, 5), mode='bilinear', align_corners=True)",
    "F.interpolate(x, (4, 13), mode='bicubic')",
    "F.interpolate(x[:, :, 0], 300, mode='linear')",
    "F.interpolate(x[:, :, None], (1, 2, 9), mode='trilinear')",
]
GROUP_NORM = [
    "F.group_norm(x, 2)",
    "F.group_norm(x, 4, w, b, 1e-3)",
    "F.group_norm(x[:, :, 0], 1, None, b)",
]
FAMILIES = {
    "maxima": MAXIMA,
    "averages": AVERAGES,
    "padding": PADDING,
    "nearest": NEAREST,
    "interpolation": INTERPOLATION,
    "group_norm": GROUP_NORM,
}
MOVES = MAXIMA + PADDING + NEAREST
SUMS = AVERAGES + INTERPOLATION + GROUP_NORM


def operands(layout="contiguous", dtype=torch.float32):
    vectors = {"w": sample(12, dtype=dtype), "b": sample(12, dtype=dtype)}
    return {"x": LAYOUTS[layout](sample(2, 12, 7, 8, dtype=dtype)), **vectors}


@pytest.fixture
def interpreted():
    with saving_compile_time():
        yield


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("family", FAMILIES)
def test_generated_code(family, layout):
    check_all(FAMILIES[family], **operands(layout))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(layout, interpreted):
    values = operands(layout)
    moves = [e for e in MOVES if layout != "empty" or "shuffle" not in e]
    check_all(moves, exact=True, **values)
    check_all(SUMS, **values)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(dtype, interpreted):
    values = operands("channels_last", dtype)
    expressions = MOVES + (SUMS if dtype in FLOATS else AVERAGES[:4])
    check_all(defined(expressions, **values), **values)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_one_image_without_a_batch(layout, interpreted):
    x = operands(layout)["x"][0]
    check_all([*MAXIMA[:4], *AVERAGES[:6], *PADDING[:10], *NEAREST[-2:]], x=x)
    check_all(["F.max_pool3d(x, 2)"], x=sample(3, 4, 5, 6).movedim(-1, 0))


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_nans_infinities_and_ties(layout, interpreted):
    x = sample(2, 12, 7, 8).round()
    x[torch.rand_like(x) < 0.1] = math.nan
    x[torch.rand_like(x) < 0.1] = math.inf
    x[0, :5] = -math.inf
    check_all(MAXIMA[:6] + AVERAGES + INTERPOLATION, x=LAYOUTS[layout](x))


@pytest.mark.parametrize("length", range(1, 14))
def test_adaptive_windows_of_every_proportion(length, interpreted):
    pools = [f"F.adaptive_avg_pool1d(x, {count})" for count in range(1, 14)]
    check_all(pools, x=sample(2, length))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_large_uneven_windows(dtype):
    x = sample(2, 7, 20, 23, dtype=dtype)
    x[0, 0, 6, 7], x[1, 2, 19, 22], x[1, 3, 0, 0] = torch.nan, torch.inf, -torch.inf
    pools = ["F.adaptive_avg_pool2d(x, (4, 3))", "F.adaptive_avg_pool3d(x.float(), 3)"]
    check_all(pools, x=x)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_group_norm_far_from_zero(layout, interpreted):
    values = operands(layout)
    values["x"] += 100
    native = "torch.native_group_norm(x, w, b, 2, 12, 56, 3, 1e-5)"
    check_all([*GROUP_NORM, native], **values)


def test_float32_parameters_beside_a_16_bit_group_norm(interpreted):
    values = operands() | {"x": sample(2, 12, 7, 8, dtype=torch.bfloat16)}
    check_all(["torch.native_group_norm(x, w, b, 2, 12, 56, 3, 1e-5)"], **values)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(
    "expression",
    [
        "F.max_pool2d(x.relu(), 3, 2, 1) + 1",
        "F.max_pool2d(x, 3, 2, 1, return_indices=True)[0]",
        "F.avg_pool2d(x * 2, 2).relu()",
        "F.adaptive_avg_pool2d(x.relu(), 1) * 2",
        "F.interpolate(x, scale_factor=2) + 1",
        "F.pixel_shuffle(x, 2).relu()",
    ],
)
def test_one_kernel_with_its_neighbours(expression, layout):
    check(lambda x: evaluate(expression, x=x), operands(layout)["x"], kernels=1)


def test_group_norm_is_one_kernel_with_the_channels_first():
    check(lambda x, w, b: F.silu(F.group_norm(x, 4, w, b)), *operands().values(), kernels=1)


@pytest.mark.parametrize(
    "expression",
    [MAXIMA[0], AVERAGES[5], PADDING[1], PADDING[3], NEAREST[0], INTERPOLATION[0], GROUP_NORM[1]],
)
def test_an_image_stays_channels_last_between_convolutions(expression, capfd):
    """With the channels first, some access would step by the pixels of an image in the middle."""
    pixels = set()

    def network(x, w, b, filters):
        before = F.conv2d(x, filters).relu()
        after = evaluate(expression, x=before, w=w, b=b)
        pixels.update(math.prod(image.shape[2:]) for image in (before, after))
        return F.conv2d(after, filters)

    x, filters = sample(1, 16, 15, 19), sample(16, 16, 3, 3) / 20
    with environment(TENON_DUMP="kernel"):
        check(network, x, sample(16), sample(16), filters)
    strides = {int(stride) for stride in re.findall(r"i\d+ \* (\d+)", capfd.readouterr().err)}
    assert 15 * 19 in strides
    assert not strides & pixels


@pytest.mark.parametrize("family", FAMILIES)
def test_through_torch_compile(family, interpreted):
    torch.compiler.reset()
    expressions = NEAREST if family == "nearest" else FAMILIES[family][:3]
    function = function_of(expressions, "xwb")
    compiled = torch.compile(function, backend="tenon", fullgraph=True, options={"strict": True})
    compare(compiled, function, tuple(operands().values()))


@pytest.mark.parametrize("dynamic", [False, True])
def test_resampling_under_torch_compile_ignores_a_factor_where_eager_does(dynamic, interpreted):
    def resample(x):
        images = {"linear": x[:, :, 0, 0], "bilinear": x[:, :, 0], "trilinear": x}
        modes = [*images.items(), ("bicubic", x[:, :, 0])]
        modes += [(mode, y) for mode in ("nearest", "nearest-exact") for y in images.values()]
        factors = {"nearest": 2.1}
        return [F.interpolate(y, None, factors.get(mode, 1.1), mode) for mode, y in modes]

    torch.compiler.reset()
    compiled = torch.compile(
        resample, backend="tenon", fullgraph=True, dynamic=dynamic, options={"strict": True}
    )
    x = sample(2, 3, 4, 5, 6, dtype=torch.float64).requires_grad_()
    weights = [torch.randn_like(y) for y in resample(x)]

    def with_gradient(call):
        images = call(x)
        return images, torch.autograd.grad(images, x, weights)

    ours, theirs = (call_whole(with_gradient, call) for call in (compiled, resample))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("family", _RESAMPLINGS, ids=str)
def test_the_gradient_of_resampling(family, interpreted):
    backward, rank = _backward_of(family), int(family.__name__[-2])
    for factors, dtype, aligns_corners in [
        ((3.0, 2.1, 1.1), torch.float32, False),
        ((0.6, 1.7, 2.0), torch.float64, True),
        ((1.1, 1.1, 1.1), torch.bfloat16, False),
    ]:
        pixels, factors = [4, 5, 3][:rank], factors[:rank]
        output = [int(size * factor) for size, factor in zip(pixels, factors, strict=True)]
        corners = [aligns_corners] * ("nearest" not in family.__name__)
        gradient = sample(2, *output, 3, dtype=dtype).movedim(-1, 1)
        for layout in gradient, gradient.contiguous():
            check(backward, layout, output, [2, 3, *pixels], *corners, *factors)


@pytest.mark.parametrize("family", _RESAMPLINGS, ids=str)
def test_a_traced_gradient_of_resampling_has_eagers_strides(family):
    backward, rank = _backward_of(family), int(family.__name__[-2])
    corners = [False] * ("nearest" not in family.__name__)
    gradient = torch.ones(2, *[4] * rank, 3).movedim(-1, 1)
    sizes = [4] * rank, [2, 3, *[2] * rank]
    with FakeTensorMode() as mode, without_rewrites():
        traced = backward(mode.from_tensor(gradient), *sizes, *corners)
    assert traced.stride() == backward(gradient, *sizes, *corners).stride()


@pytest.mark.parametrize(
    "call",
    [
        "max_pool2d(x, [0, 2])",
        "max_pool2d(x, [2, 2], [0, 1])",
        "max_pool2d(x, [2, 2], [1, 1], [2, 0])",
        "max_pool2d(x, [9, 2])",
        "max_pool2d(x, [2, 2, 2])",
        "max_pool2d(x[:, :0], [2, 2])",
        "max_pool2d(x > 0, [2, 2])",
        "max_pool1d(x[0].long(), [2])",
        "avg_pool2d(x, [2, 2], [2, 2], [0, 0], False, True, 0)",
        "avg_pool2d(x.int(), [2, 2])",
        "adaptive_avg_pool2d(x, [2, -1])",
        "pad(x, [1, 1, 1])",
        "pad(x, [-5, -4])",
        "pad(x.to(torch.int8), [1, 1], 'constant', 300.0)",
        "pad(x, [8, 0, 0, 0], 'reflect')",
        "pad(x, [9, 0, 0, 0], 'circular')",
        "pad(x, [1, 1, 1, 1], 'replicate', 1.0)",
        "pad(x, [1, 1], 'reflect')",
        "pad(x, [1, 1, 1, 1], 'mirror')",
        "reflection_pad2d(x, [1, 1])",
        "upsample_nearest2d(x, [0, 4])",
        "upsample_nearest2d(x[0], [4, 4])",
        "upsample_nearest2d(x, [4, 4], [2.0, 2.0])",
        "upsample_bilinear2d(x.int(), [4, 4], False)",
        "pixel_shuffle(x, 3)",
        "pixel_shuffle(x, 0)",
        "pixel_unshuffle(x, 2)",
        "group_norm(x, 5)",
        "group_norm(x, 2, x[0, 0, 0])",
        "group_norm(x, 2, x[0, :, 0, 0].double())",
    ],
)
def test_errors(call):
    x = operands()["x"]
    with pytest.raises((RuntimeError, ValueError)) as expected:
        evaluate(f"aten.{call}", x=x)
    with pytest.raises(errors_like(expected.type)) as actual:
        script([f"return torch.ops.aten.{call}"], x=x)(x)
    assert actual.type in errors_like(expected.type)


@pytest.mark.parametrize(
    "expression",
    [
        "F.adaptive_avg_pool2d(x, (0, 2))",
        "F.max_pool2d(x, 1001, 1, 500)",
        "F.interpolate(x.to(torch.uint8), scale_factor=2, mode='bilinear')",
    ],
)
def test_forms_that_go_to_the_host(expression):
    function, x = function_of([expression], "x"), operands()["x"].abs()
    assert check(function, x, strict=False)["host_ops"] == 1 or eager_on_gpu(function, x).refusal
