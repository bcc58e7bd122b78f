"""Folded scales and Winograd's form change rounding, and never what is finite."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tenon
from commands import tenon as command
from exported_files import saved
from oracle import counting, environment
from serving import NO_LLVM, in_new_process

torch.manual_seed(0)  # for the weights below
INF, NAN = math.inf, math.nan
REDONE = "is done again"


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


def assert_like(found, expected):
    """Non-finite values must be the same. Rounding may differ by a little of the largest value."""
    largest = expected.double().nan_to_num(0, 0, 0).abs().max().item()
    share = 1e-5 if expected.itemsize > 2 else 2e-2
    torch.testing.assert_close(found, expected, rtol=0, atol=share * largest, equal_nan=True)


def frozen(function, **options):
    return tenon.jit(function, strict=True, freeze=True, **options)


# ---- Scales ----


def signs(*sizes):
    return torch.randn(sizes).sign()


def positive(*sizes):
    return torch.rand(sizes) + 0.5


def with_first(tensor, value):
    tensor[(0,) * tensor.dim()] = value
    return tensor


def cancelling(size):
    return torch.tensor([size, -size]).repeat(24, 16)


def v(size):
    return torch.linspace(0.9, 1.1, 40) * size


ONES = torch.ones(32, 40)
INFINITE_ROW = with_first(positive(24, 32), -INF)

# An input and a weight, or their sizes; then the vectors that the product is added to or scaled by.
LAYERS = {
    "weight overflows": (1e-6, 100, "*", v(1e37)),
    "weight overflows under a modest scale": (1e-6, 1e37, "*", v(1e3)),
    "weight underflows": (1e36, 1e-30, "*", v(1e-20)),
    "weight is subnormal": (1e36, 1e-30, "*", v(1e-10)),
    "weight underflows under an infinity": (INFINITE_ROW, 1e-30, "*", v(1e-20)),
    "sums overflow under a modest scale": (cancelling(2.0**123), ONES, "*+", v(64), v(1e37)),
    "sums overflow under a large scale": (cancelling(2.0**100), ONES, "*+", v(1e12), v(1e37)),
    "scales underflow together": (1e30, 1, "***", v(1e-30), v(1e-30), v(1e30)),
    "scales overflow together": (1e-30, 1, "**", v(1e30), v(1e30)),
    "shifts overflow together": (-5e36, ONES, "++*", v(2e38), v(2e38), v(0.5)),
    "mean overflows": (torch.full((24, 32), 2.0**120), ONES, "-*", ONES[0] * 2.0**125, v(100)),
    "zero scale": (INFINITE_ROW, 1, "*+", v(0), v(1)),
    "infinite scale": (1, signs(32, 40), "*", v(INF)),
    "one NaN scale": (1, 1, "*", with_first(v(1), NAN)),
    "infinite shift": (1, 1, "-*", v(INF), v(2)),
    "infinite weight": (1, with_first(signs(32, 40), -INF), "*+", v(2), v(1)),
    "infinite input": (INFINITE_ROW, signs(32, 40), "*+", v(2), v(1)),
}


def layer_case(name, dtype=torch.float32):
    x, weight, operators, *vectors = LAYERS[name]
    x = x if isinstance(x, torch.Tensor) else positive(24, 32) * x
    weight = weight if isinstance(weight, torch.Tensor) else positive(32, 40) * weight
    vectors = [vector.to(dtype) for vector in vectors]

    def after(y):
        for operator, vector in zip(operators, vectors, strict=True):
            y = {"*": torch.mul, "+": torch.add, "-": torch.sub}[operator](y, vector)
        return y

    return x.to(dtype), weight.to(dtype), after


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_what_follows_a_product(name, dtype):
    x, weight, after = layer_case(name, dtype)
    assert_like(frozen(lambda x: after(x @ weight))(x), after(x @ weight))


@pytest.mark.parametrize("name", LAYERS)
def test_what_follows_joined_products(name):
    x, weight, after = layer_case(name)
    other = positive(32, 16) / 64

    def layers(x):
        return (x @ other).t() * 1, after(x @ weight).t() * 1

    for found, expected in zip(frozen(layers)(x), layers(x), strict=True):
        assert_like(found, expected)


@pytest.mark.parametrize("sizes", [(1e-100, 1e306, 1e3), (1e300, 1e-300, 1e-100)], ids=str)
def test_float64_has_its_own_limits(sizes):
    x, weight, scale = positive(24, 32), positive(32, 40), v(1)
    x, weight, scale = (
        t.double() * size for t, size in zip((x, weight, scale), sizes, strict=True)
    )
    assert_like(frozen(lambda x: x @ weight * scale)(x), x @ weight * scale)


@pytest.mark.parametrize("groups", [1, 8])
def test_a_huge_batch_norm_after_a_convolution(groups):
    module = nn.Sequential(nn.Conv2d(8, 8, 3, groups=groups, bias=False), nn.BatchNorm2d(8)).eval()
    module[0].weight *= 100
    module[1].weight[3] = 1e38
    x = torch.randn(1, 8, 20, 20) * 1e-6
    assert_like(tenon.load(saved(module, x))(x), module(x))


def test_weights_are_checked_once_and_before_any_write():
    x, weight, after = layer_case("weight overflows")
    fast, count = frozen(lambda x, count: (count.add_(1), after(x @ weight))), torch.zeros(3)
    fast(x, count)
    with counting() as counts:
        assert_like(fast(x, count)[1], after(x @ weight))
    assert count.tolist() == [2] * 3 and counts["kernel_launches"] == 2 and not counts["traces"]


# ---- Winograd's form ----


WEIGHT, BIAS = signs(48, 48, 3, 3) * positive(48, 48, 3, 3) / 64, torch.randn(48)


def convolve(x, weight=WEIGHT, padding=1):
    return F.conv2d(x, weight, BIAS, padding=padding)


def image(value=None, place=(0, 5, 4, 7), sizes=(1, 48, 11, 12)):
    x = torch.randn(sizes)
    if value is not None:
        x[place] = value
    return x


def huge_stripes():
    """Rows two apart have opposite signs, so their difference overflows."""
    x = image()
    x[0, 0, 0::4], x[0, 0, 2::4] = 3e38, -3e38
    return x


def check_images(fast, function):
    for x in image(), image(INF), image(-INF), image(NAN), huge_stripes(), image():
        assert_like(fast(x), function(x))


@pytest.mark.parametrize(
    "function",
    [
        convolve,
        lambda x: convolve(x).relu(),
        lambda x: convolve(x).clamp(-1, 1).nan_to_num(7),
        lambda x: convolve(convolve(x).tanh()),
        lambda x: convolve(convolve(x).relu(), padding=0),
        lambda x: convolve(x.contiguous(memory_format=torch.channels_last)[:, :, 1:], padding=0),
    ],
    ids=["alone", "relu", "hidden", "first of two", "unpadded second", "unpadded view"],
)
def test_an_image_that_is_huge_or_not_finite(function):
    check_images(frozen(function), function)


@pytest.mark.parametrize("options", [{"exact_shapes": 0}, {"fuse": False}], ids=str)
def test_widened_or_unfused(options):
    fast = frozen(convolve, **options)
    check_images(fast, convolve)
    x = image(INF, sizes=(2, 48, 9, 17))
    assert_like(fast(x), convolve(x))


def test_in_the_interpreter():
    with environment(TENON_TARGET="interpreter"):
        check_images(frozen(convolve), convolve)


@pytest.mark.parametrize("padding", [0, 1])
def test_every_corner_is_watched(padding):
    fast, sizes = frozen(lambda x: convolve(x, padding=padding)), (2, 49, 30, 31)
    for place in (0, 0, 0, 0), (-1, 47, -1, -1), (0, 47, -1, 0), (-1, 0, 0, -1):
        x = image(INF, place, sizes)[:, :48]
        assert_like(fast(x), convolve(x, padding=padding))


def test_an_image_filled_with_a_number():
    def function(x, number):
        return convolve(torch.full_like(x, number), WEIGHT.abs(), 0)

    fast, weight = frozen(lambda x, n: convolve(torch.full_like(x, n), weight, 0)), WEIGHT.abs()
    for number in 1.0, INF, 2.0:
        assert_like(fast(image(), number), function(image(), number))


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("value", [INF, NAN, 3e38])
def test_a_weight_that_is_huge_or_not_finite(value, fuse):
    weight, x = WEIGHT.clone(), positive(1, 48, 11, 12) / 100
    weight[7, 3] = value
    fast = frozen(lambda x: convolve(x, weight, 0), fuse=fuse)
    assert_like(fast(x), convolve(x, weight, 0))


def test_only_the_call_that_needs_it_is_redone():
    fast, x = frozen(convolve), image()
    before = fast(x)
    assert REDONE in tenon.explain(fast, image(INF))
    with counting() as counts:
        assert torch.equal(fast(x), before)
        fast(image(NAN))
    assert counts["traces"] == 0 and REDONE not in tenon.explain(fast, x)


def test_weights_that_cannot_be_folded_leave_winograds_form():
    scale = torch.full((48, 1, 1), 1e30)
    pointwise = torch.randn(48, 48, 1, 1)
    report = tenon.explain(frozen(lambda x: F.conv2d(convolve(x), pointwise) * scale), image())
    assert f"over {16 * 6 * 6 * 48} elements" in report


@pytest.mark.parametrize("value", [None, INF])
def test_writes_to_inputs_happen_once(value):
    def function(x, count):
        count.add_(1)
        y = convolve(x).tanh()
        count.mul_(3)
        x.add_(convolve(y))
        count.add_(1)
        return convolve(x).tanh()

    x, fast = image(value), frozen(function)
    ours, theirs = (x.clone(), torch.ones(2)), (x, torch.ones(2))
    for found, expected in zip((fast(*ours), *ours), (function(*theirs), *theirs), strict=True):
        assert_like(found, expected)


def test_a_region_is_redone_with_the_same_random_numbers():
    fast, draws = frozen(lambda x: (torch.rand_like(x), convolve(x))), []
    for x in image(), image(INF):
        torch.manual_seed(0)
        draws.append((fast(x)[0], torch.rand(4)))
    torch.testing.assert_close(*draws, rtol=0, atol=0)


def test_an_index_that_only_winograds_form_would_spoil():
    table, weight = torch.arange(2.0), WEIGHT.abs()

    def function(x):
        return table[convolve(x, weight).isnan().long() * 5]

    assert_like(frozen(function)(image(INF)), function(image(INF)))


# ---- Files ----


def network(scale=1.0):
    layers = nn.Conv2d(48, 48, 3, padding=1), nn.ReLU(), nn.Conv2d(48, 8, 1), nn.BatchNorm2d(8)
    module = nn.Sequential(*layers).eval()
    module[3].weight *= scale
    return module


def test_a_bundle_has_the_kernels_for_other_values_and_other_weights(tmp_path):
    images = torch.stack([image(), image(-INF)])
    np.save(tmp_path / "images.npy", images)
    modules = {"plain": network(), "huge": network(1e30)}
    for name, module in modules.items():
        (tmp_path / name).write_bytes(saved(module, images[0]))
    tenon.load(tmp_path / "plain").save_bundle(tmp_path / "kernels", [(images[0],)])
    code = """
os.chdir(sys.argv[1])
for name in "plain", "huge":
    model = tenon.load(name, strict=True, bundle="kernels")
    np.save(name, np.stack([model(x) for x in np.load("images.npy")]))
report()
"""
    in_new_process(code, tmp_path, **NO_LLVM)
    for name, module in modules.items():
        found = torch.from_numpy(np.load(tmp_path / f"{name}.npy"))
        assert_like(found, torch.stack([module(x) for x in images]))


def is_frozen(model, *args):
    return "folded and packed once" in tenon.explain(model, *args)


def test_a_file_is_frozen_unless_it_is_asked_not_to_be(tmp_path):
    module, x, path = network(), image(), tmp_path / "model.pt2"
    path.write_bytes(saved(module, x))
    assert is_frozen(tenon.load(path), x)
    live = tenon.load(path, freeze=False)
    for model in live, copy.deepcopy(live), pickle.loads(pickle.dumps(live)):
        assert not is_frozen(model, x)
        assert f"over {16 * 6 * 6 * 48} elements" not in tenon.explain(model, x)
        assert_like(model(x), module(x))
    assert "folded and packed" in command("explain", path).stdout
    assert "folded and packed" not in command("explain", path, "--no-freeze").stdout


def test_text_is_frozen_unless_it_is_asked_not_to_be():
    text = """graph(%x : Tensor):
  %table : Float(3) = prim::Constant[value= 1 2 3 [ CPUFloatType{3} ]]()
  %powers : Tensor = aten::exp(%table)
  %y : Tensor = aten::mul(%x, %powers)
  return (%y)
"""
    x = torch.ones(3)
    assert is_frozen(tenon.parse(text), x) and not is_frozen(tenon.parse(text, freeze=False), x)
    assert_like(tenon.parse(text, freeze=False)(x), torch.arange(1.0, 4.0).exp())


def test_a_bundle_is_for_one_choice_of_freezing(tmp_path):
    content, x = saved(nn.Linear(8, 8), torch.ones(2, 8)), torch.ones(2, 8)
    tenon.load(content, freeze=False).save_bundle(tmp_path / "kernels", [(x,)])
    tenon.load(content, freeze=False, strict=True, bundle=tmp_path / "kernels")(x)
    with pytest.raises(NotImplementedError, match="freezing off"):
        tenon.load(content, strict=True, bundle=tmp_path / "kernels")
