"""torchvision's operators on boxes, and its deformable convolution."""

import math

import pytest
import torch
from torch import rand, randn
from torchvision import ops

import tenon
from exported_files import Both, saved
from oracle import check, compare, counting, saving_compile_time

raw = torch.ops.torchvision


def boxes(count, reach=40.0, side=20.0):
    corners = rand(count, 2) * reach
    return torch.cat([corners, corners + rand(count, 2) * side], 1)


def strict(function):
    return tenon.jit(function, strict=True)


# ---- nms ----


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("threshold", [-0.5, 0.0, 0.3, 0.7, 1.0])
def test_nms(threshold, dtype):
    for count in (0, 1, 5, 300):
        check(raw.nms, boxes(count).to(dtype), rand(count, dtype=dtype), threshold)


@pytest.mark.parametrize("threshold", [0.25, 1 / 3, 0.5])
def test_nms_with_equal_scores_and_overlaps_on_the_threshold(threshold):
    check(raw.nms, boxes(400, 6, 5).round(), torch.randint(4, (400,)).float(), threshold)


@pytest.mark.parametrize("threshold", [-0.5, 0.2])
@pytest.mark.parametrize("odd", [math.nan, math.inf, -math.inf, -30.0, 1e30])
def test_nms_with_odd_numbers(odd, threshold):
    given, scores = boxes(60), rand(60)
    given[rand(60, 4) < 0.1], scores[::7] = odd, odd
    check(raw.nms, given, scores, threshold)


def test_nms_with_strides():
    table = torch.cat([boxes(50), rand(50, 1)], 1).t().contiguous().t()
    check(lambda table: raw.nms(table[::2, :4], table[::2, 4], 0.4), table)


@pytest.mark.parametrize(
    ("given", "scores", "message"),
    [
        (rand(3, 5), rand(3), r"must be \[count, 4\]"),
        (rand(4), rand(1), r"must be \[count, 4\]"),
        (rand(3, 4), rand(2), "need a score each"),
        (rand(3, 4), rand(3, 1), "need a score each"),
        (rand(3, 4), rand(3).double(), "the scores are float64"),
        (rand(3, 4).long(), rand(3).long(), "Long|int64"),
    ],
)
def test_nms_refuses_what_eager_does(given, scores, message):
    with pytest.raises(RuntimeError):
        raw.nms(given, scores, 0.5)
    with pytest.raises(RuntimeError, match=message):
        from_text("nms", given, scores, 0.5)


def from_text(name, *args, results=1):
    """Calls the operator with no help from PyTorch, whose own checks would come first."""
    inputs = [f"%a{i}" for i in range(len(args))]
    outputs = [f"%y{i}" for i in range(results)]
    text = (
        f"graph({', '.join(f'{x} : Any' for x in inputs)}):\n"
        f" {', '.join(outputs)} = torchvision::{name}({', '.join(inputs)})\n"
        f" return ({', '.join(outputs)})"
    )
    return tenon.parse(text, strict=True)(*args)


# ---- Regions ----

# Each has the arguments that follow the scale and the grid of bins.
POOLINGS = [
    *[("roi_align", samples, aligned) for samples in (-1, 1, 2, 5) for aligned in (False, True)],
    *[("ps_roi_align", -1), ("ps_roi_align", 2), ("roi_pool",), ("ps_roi_pool",)],
]
each_pooling = pytest.mark.parametrize("pooling", POOLINGS, ids=str)


def pooled(pooling, scale=0.5):
    name, *rest = pooling
    return lambda x, regions: getattr(raw, name)(x, regions, scale, 3, 2, *rest)


def regions(count, images=2):
    """Some reach outside the image, and some are wholly outside."""
    return torch.cat([torch.randint(images, (count, 1)), boxes(count, 50, 30) - 12], 1)


@each_pooling
def test_pooling(pooling):
    x = randn(2, 30, 13, 17)
    check(pooled(pooling), x, regions(40))
    check(pooled(pooling, 0.3), x.double(), regions(9).double())
    check(pooled(pooling), x.contiguous(memory_format=torch.channels_last), regions(18)[::2])
    check(pooled(pooling, 1.0), x, regions(30).round())


@each_pooling
def test_pooling_of_empty_and_reversed_boxes(pooling):
    x, given = randn(2, 6, 13, 17), regions(12)
    check(pooled(pooling), x, given[:0])
    check(pooled(pooling), x, given[:, [0, 1, 2, 1, 2]])
    check(pooled(pooling), x, given[:, [0, 1, 2, 1, 4]])
    if pooling != ("roi_align", -1, True):  # where eager may ask for a negative amount of memory
        check(pooled(pooling), x, given[:, [0, 3, 4, 1, 2]])


@pytest.mark.parametrize("pooling", [("roi_align", 2, True), ("roi_pool",)], ids=str)
def test_pooling_in_float16(pooling):
    check(pooled(pooling), randn(2, 6, 13, 17).half(), regions(20).half())


def test_roi_pool_passes_over_nan():
    x = randn(2, 5, 13, 17)
    x[rand(x.shape) < 0.6] = math.nan
    check(pooled(("roi_pool",)), x, regions(30), exact=True)


@pytest.mark.parametrize(
    ("column", "number", "message"),
    [
        (0, 2, "box 1 is for image 2, but the batch has 2"),
        (0, -1, "box 1 is for image -1"),
        (0, math.nan, "box 1 is for image"),
        (1, math.nan, "box 1 has a corner that is not finite"),
        (4, math.inf, "box 1 has a corner that is not finite"),
        (4, 1e30, "samples across each bin"),
    ],
)
def test_a_box_that_eager_would_read_outside_the_images_for_is_refused(column, number, message):
    given = regions(3)
    given[1, column] = number
    with pytest.raises(RuntimeError, match=message):
        from_text("roi_align", randn(2, 3, 8, 8), given, 1.0, 2, 2, -1, False)


def test_pooling_reads_nothing_for_distant_boxes_or_from_empty_images():
    distant = torch.tensor([[0, 1e20, 1e20, 2e20, 2e20], [0, -2e20, -2e20, -1e20, -1e20]])
    for x, given in [(randn(1, 4, 8, 8), distant), (randn(1, 4, 0, 8), regions(5, 1))]:
        assert not from_text("roi_align", x, given, 1.0, 2, 2, 2, False).any()
        for name in ("roi_pool", "ps_roi_pool"):
            assert not from_text(name, x, given, 1.0, 2, 2, results=2)[0].any()


@pytest.mark.parametrize(
    ("x", "given", "height", "message"),
    [
        (randn(4, 8, 8), rand(1, 5), 2, "a batch of images"),
        (randn(1, 4, 8, 8), rand(1, 4), 2, r"must be \[count, 5\]"),
        (randn(1, 4, 8, 8), rand(1, 5).double(), 2, "the boxes are float64"),
        (randn(1, 4, 8, 8), rand(1, 5), -1, "negative"),
        (randn(1, 4, 8, 8), rand(1, 5), 3, "cannot be shared evenly"),
        (randn(1, 4, 8, 8), rand(1, 5), 0, "cannot be shared evenly"),
    ],
)
def test_pooling_refuses_wrong_sizes(x, given, height, message):
    with pytest.raises(RuntimeError, match=message):
        from_text("ps_roi_pool", x, given, 1.0, height, 2, results=2)


def test_other_numbers_of_boxes_compile_nothing():
    def function(x, given, scores):
        return raw.roi_align(x, given, 0.5, 2, 2, 2, False), raw.nms(given[:, 1:], scores, 0.5)

    compiled, x = strict(function), randn(2, 3, 8, 8)
    with counting() as counts:
        for count in (3, 0, 11, 1):
            compare(compiled, function, (x, regions(count), rand(count)))
    assert counts["kernel_launches"] == 0


def test_an_exported_file():
    def forward(self, x, given, scores, labels):
        kept = given[ops.nms(given[:, 1:], scores, 0.3)]
        return ops.roi_align(x, kept, 2).sum((2, 3)), labels.unique(return_counts=True)

    def arguments():
        return randn(2, 3, 40, 40), regions(30), rand(30), torch.randint(9, (12,))

    with saving_compile_time():
        model = Both(saved(forward, *arguments()))
    for _ in range(3):
        model(*arguments())


# ---- Deformable convolution ----


def deformable(x, weight, bands=1, has_mask=True, spread=2.0, **settings):
    sizes = torch.conv2d(x, weight, groups=x.shape[1] // weight.shape[1], **settings).shape[2:]
    taps = bands * weight.shape[2] * weight.shape[3]
    offset = (randn(len(x), 2 * taps, *sizes) * spread).to(x)
    mask = rand(len(x), taps, *sizes).to(x) if has_mask else None

    def function(x, offset, weight, bias, mask):
        return ops.deform_conv2d(x, offset, weight, bias, mask=mask, **settings)

    return function, x, offset, weight, randn(len(weight)).to(x) if has_mask else None, mask


def test_deformable_convolution():
    check(*deformable(randn(2, 16, 9, 11), randn(8, 16, 3, 3) / 12, padding=1))


@pytest.mark.parametrize(
    ("x", "weight", "settings"),
    [
        (randn(2, 4, 7, 6), randn(3, 4, 3, 2), {"has_mask": False}),
        (randn(2, 6, 7, 6), randn(4, 3, 3, 3), {"bands": 3, "padding": (2, 1)}),
        (randn(1, 4, 9, 9), randn(4, 1, 2, 3), {"bands": 2, "stride": (2, 3), "dilation": (3, 1)}),
        (randn(1, 2, 5, 5), randn(2, 2, 3, 3), {"spread": 0.0, "padding": 2}),
        (randn(1, 2, 5, 5), randn(2, 2, 1, 1), {"spread": 1e20}),
        (randn(0, 2, 5, 5), randn(2, 2, 3, 3), {}),
        (randn(1, 5, 6, 4).permute(0, 3, 1, 2), randn(2, 4, 3, 3), {}),
        (randn(1, 2, 5, 5).double(), randn(2, 2, 3, 3).double(), {}),
        (randn(1, 2, 5, 5).half(), randn(2, 2, 3, 3).half(), {}),
    ],
)
def test_forms_of_deformable_convolution(x, weight, settings):
    with saving_compile_time():
        check(*deformable(x, weight, **settings))


def test_a_tap_at_nan_reads_zero():
    x, weight, bias = randn(1, 2, 4, 4), randn(3, 2, 1, 1), randn(3)
    offset = torch.full((1, 2, 4, 4), math.nan)
    y = from_text("deform_conv2d", x, weight, offset, x, bias, 1, 1, 0, 0, 1, 1, 1, 1, False)
    assert torch.equal(y, bias[:, None, None].expand(1, 3, 4, 4))


@pytest.mark.parametrize(
    ("place", "wrong", "message"),
    [
        (0, randn(1, 3, 4, 4), "does not fit 3 channels"),
        (0, randn(1, 2, 2, 4), "larger than the padded image"),
        (1, randn(3, 2, 3), "4 dimensions"),
        (2, randn(1, 18, 2, 3), r"the offset must be float32 \[1, 18, 2, 2\]"),
        (3, randn(2, 9, 2, 2), r"the mask must be float32 \[1, 9, 2, 2\]"),
        (4, randn(2), "the bias has sizes"),
        (5, 0, "strides and dilations"),
        (11, 0, "in 0 groups"),
        (12, 0, "0 groups of offsets"),
    ],
)
def test_deformable_convolution_refuses_wrong_sizes(place, wrong, message):
    args = [randn(1, 2, 4, 4), randn(3, 2, 3, 3), randn(1, 18, 2, 2), rand(1, 9, 2, 2), randn(3)]
    args += [1, 1, 0, 0, 1, 1, 1, 1, True]
    args[place] = wrong
    with pytest.raises(RuntimeError, match=message):
        from_text("deform_conv2d", *args)
