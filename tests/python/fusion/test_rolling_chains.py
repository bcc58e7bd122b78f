"""Large buffers between kernels exist one band at a time, and that changes no result."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tenon
from oracle import compare, counting, environment, explained, threads


class Applied(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def inverted_residual(stride=1, taps=3):
    middle = nn.Conv2d(96, 96, taps, stride, taps // 2, groups=96)
    return nn.Sequential(nn.Conv2d(16, 96, 1), nn.ReLU6(), middle, nn.ReLU6(), nn.Conv2d(96, 16, 1))


def pair(channels, **options):
    first, second = (nn.Conv2d(i, channels, 3, **options) for i in (8, channels))
    return nn.Sequential(first, nn.BatchNorm2d(channels), nn.SiLU(), second)


def gated(x, gate, up, down):
    return down(F.silu(gate(x)) * up(x))


def upsampled(x, grow, mix):
    return mix(torch.cat([grow(x), F.interpolate(x, scale_factor=2)], 1))


# The sizes are odd, so that the last band is short, and bands do not line up with the images.
CASES = {
    "feed-forward": lambda: (
        nn.Sequential(nn.Linear(48, 200), nn.GELU(), nn.Linear(200, 48)),
        (3, 1301, 48),
    ),
    "gated": lambda: (
        Applied(gated, nn.Linear(48, 192), nn.Linear(48, 192), nn.Linear(192, 48)),
        (4001, 48),
    ),
    "norm": lambda: (nn.Sequential(nn.LayerNorm(160), nn.Linear(160, 40)), (5003, 160)),
    "inverted residual": lambda: (inverted_residual(), (2, 16, 61, 70)),
    "with a stride": lambda: (inverted_residual(2, 5), (3, 16, 63, 56)),
    "two convolutions": lambda: (pair(12, padding=1), (2, 8, 161, 150)),
    "dilated": lambda: (pair(12, padding=(3, 1), dilation=(3, 2)), (1, 8, 301, 150)),
    "signals": lambda: (
        nn.Sequential(nn.Conv1d(4, 24, 7, padding=3), nn.ReLU(), nn.Conv1d(24, 8, 5, 3, 2)),
        (3, 4, 10_001),
    ),
    "pooled": lambda: (
        nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        (2, 3, 121, 99),
    ),
    "Winograd": lambda: (pair(32, padding=1), (3, 8, 78, 90)),
    "upsampled": lambda: (
        Applied(upsampled, nn.ConvTranspose2d(8, 8, 2, 2), nn.Conv2d(16, 8, 3, padding=1)),
        (1, 8, 101, 90),
    ),
}


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


def case(name):
    module, sizes = CASES[name]()
    return module.eval(), torch.randn(sizes)


def frozen(function):
    return tenon.jit(function, strict=True, freeze=True)


def passed(compiled, *args):
    return str(tenon.explain(compiled, *args)).count("on in bands of")


@pytest.mark.parametrize("name", CASES)
def test_results_are_eagers_on_any_number_of_threads(name):
    module, x = case(name)
    fast = frozen(module)
    compare(fast, module, (x,))
    assert passed(fast, x)
    with threads(1):
        expected = fast(x)
    with threads(5):
        assert torch.equal(fast(x), expected)


@pytest.mark.parametrize("name", ["gated", "inverted residual"])
def test_live_weights(name):
    module, x = case(name)
    fast = tenon.jit(module, strict=True)
    compare(fast, module, (x,))
    next(module.parameters()).mul_(2)
    compare(fast, module, (x,))
    assert passed(fast, x)


def test_in_the_interpreter():
    module, x = case("pooled")
    with environment(TENON_TARGET="interpreter"):
        compare(frozen(module), module, (x,))


def test_working_memory_does_not_grow_with_the_image():
    module, _ = case("Winograd")
    slab = explained(module, torch.randn(1, 8, 600, 200), freeze=True).slab
    assert slab < 600 * 200 * 32 * 4 * 1.5


@pytest.mark.parametrize("place", [(0, 0, 0, 0), (1, 3, 40, 7), (-1, -1, -1, -1)], ids=str)
def test_an_image_that_never_exists_whole_is_watched_for_winograds_sake(place):
    module, x = case("Winograd")
    module[2] = nn.ReLU()
    module[0].weight.abs_(), module[3].weight.abs_()
    fast = frozen(module)
    x[place] = math.inf
    torch.testing.assert_close(fast(x), module(x), rtol=1e-4, atol=1e-4)


def test_winograds_form_keeps_to_its_memory_with_fusion_off():
    layer, x = nn.Conv2d(32, 32, 3, padding=1), torch.randn(1, 32, 200, 200)
    assert explained(layer, x, freeze=True, fuse=False).slab < 2 * x.nbytes


def test_winograds_result_is_transposed_by_a_kernel_of_its_own():
    layer, x = nn.Conv2d(32, 32, 3), torch.randn(1, 32, 18, 18)
    assert "line up" in tenon.explain(frozen(layer), x)
    assert "line up" not in tenon.explain(frozen(layer), x.to(memory_format=torch.channels_last))


def test_a_buffer_that_is_also_a_result_is_stored_whole():
    module, x = case("feed-forward")

    def both(x):
        hidden = module[:2](x)
        return hidden, module[2](hidden)

    compare(frozen(both), both, (x,))


def test_a_kernel_does_not_wait_past_a_write_to_what_it_reads():
    module, x = case("feed-forward")

    def overwriting(x):
        hidden = module[:2](x)
        x.mul_(2)
        return x.add_(module[2](hidden))

    compare(frozen(overwriting), overwriting, (x,))


def test_sizes_that_vary_stop_compiling():
    module, _ = case("feed-forward")
    fast = frozen(module)
    for rows in 4000, 5000, 6001, 300, 7000:
        fast(torch.randn(rows, 48))
    with counting() as counts:
        compare(fast, module, (torch.randn(9001, 48),))
    assert not counts["kernels_compiled"]


@pytest.mark.parametrize(
    "taps, stride, width", [(3, 1, 14), (5, 1, 12), (5, 2, 16), (7, 1, 20), (3, 1, 11)]
)
def test_neighbouring_depthwise_sums_that_are_made_together(taps, stride, width):
    layer = nn.Conv2d(40, 40, taps, stride, taps // 2, groups=40)

    def function(x):
        y = layer(x)
        return y * torch.arange(y.shape[-1])

    compare(frozen(function), function, (torch.randn(2, 40, 9, width),))
