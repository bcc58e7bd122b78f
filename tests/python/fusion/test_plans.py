"""What a plan stores, and where: counted in launches and bytes, as `tenon.explain` gives them."""

import concurrent.futures
import functools
import multiprocessing
import os
import pathlib
import re
import subprocess
import sys
import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import tenon
from oracle import check, compare, explained, threads


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


def test_a_residual_stream_stays_in_one_buffer():
    def residuals(x, first, down, up):
        stream = x @ first
        for _ in range(4):
            stream = stream + (stream @ down).relu() @ up
        return stream @ down

    args = randn(96, 8), randn(8, 256), randn(256, 8) / 16, randn(8, 256) / 4
    check(residuals, *args)
    plan = explained(residuals, *args)
    assert plan.stores.count(96 * 256 * 4) == 5
    assert plan.slab == 96 * (256 + 8) * 4


def test_a_softmax_replaces_its_scores():
    def weigh(x, keys, values):
        return (x @ keys).softmax(1) @ values

    args = randn(64, 8), randn(8, 128), randn(128, 8)
    check(weigh, *args, kernels=3)
    assert explained(weigh, *args).slab == 64 * 128 * 4


def test_a_buffer_that_is_read_across_is_not_replaced():
    def mix(x, weight):
        square = x @ weight
        return (square.T + square @ weight) @ weight

    check(mix, *(torch.randint(-3, 4, (64, 64)).float() for _ in range(2)), exact=True)


@pytest.mark.parametrize("freeze", [False, True])
def test_products_write_straight_into_a_cat(freeze):
    narrow, wide, last = randn(32, 48), randn(32, 80), randn(160, 4)

    def branches(x):
        return torch.cat([(x @ narrow).relu(), (x @ wide).tanh(), x * 2], 1)

    x = randn(64, 32)
    check(branches, x, kernels=3, freeze=freeze)
    assert explained(branches, x, freeze=freeze).slab == 0
    assert explained(lambda x: branches(x) @ last, x, freeze=freeze).slab == 64 * 160 * 4


def test_a_network_of_convolutions_converts_its_layout_once_at_each_end():
    """The input is copied as it is padded. The last convolution stores in the result's order, as
    any does but Winograd's."""
    layers = [nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 32, 1)]
    layers += [nn.SiLU(), nn.Conv2d(32, 32, 3, 1, 1, groups=32), nn.ReLU6(), nn.Conv2d(32, 16, 2)]
    network, x = nn.Sequential(*layers).eval(), randn(2, 16, 40, 40)
    check(network, x, freeze=True)
    images = [size for size in explained(network, x, freeze=True).stores if size > x.nbytes / 2]
    assert len(images) == 1 + 4


@pytest.mark.parametrize("freeze", [False, True])
def test_the_windows_of_an_image_are_never_stored(freeze):
    network = nn.Sequential(nn.Conv2d(16, 16, 5, padding=2), nn.ReLU(), nn.Conv2d(16, 16, 5, 1, 2))
    x = randn(1, 16, 40, 40)
    padded_image = 16 * 44 * 44 * 4
    check(network, x, freeze=freeze)
    plan = explained(network, x, freeze=freeze)
    assert max(plan.stores) <= padded_image
    assert plan.slab <= 2 * padded_image


def by_hand(query, key, value):
    return (query @ key.mT / 8).softmax(-1) @ value


def masked_by_hand(query, key, value):
    hidden = torch.arange(key.shape[-2]) > torch.arange(query.shape[-2])[:, None]
    return (query @ key.mT * 0.125).masked_fill(hidden, -torch.inf).softmax(-1) @ value


@pytest.mark.parametrize("attend", [F.scaled_dot_product_attention, by_hand, masked_by_hand])
def test_long_attention_never_stores_its_scores(attend):
    args = randn(1, 2, 1001, 32), randn(1, 2, 777, 32), randn(1, 2, 777, 32)
    check(lambda *args: attend(*args), *args, kernels=1)
    scores = 2 * 1001 * 777 * 4
    assert explained(lambda *args: attend(*args), *args).slab < scores / 50


@pytest.mark.parametrize("freeze", [False, True])
def test_results_do_not_depend_on_the_threads(freeze):
    kernel, weight = randn(40, 24, 3, 3), randn(1000, 130)

    def layers(image, x, tokens):
        return F.conv2d(image, kernel), x @ weight, x[0] @ weight, by_hand(tokens, tokens, tokens)

    compiled = tenon.jit(layers, strict=True, freeze=freeze)
    args = randn(2, 24, 30, 31), randn(203, 1000), randn(3, 301, 24)
    results = []
    for count in (1, 2, 3):
        with threads(count):
            results.append(compiled(*args))
    torch.testing.assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


def test_freezing_folds_batch_norm_into_the_weights():
    network = nn.Sequential(nn.Conv2d(8, 24, 3), nn.BatchNorm2d(24), nn.ReLU()).eval()
    for tensor in (*network[1].parameters(), *list(network[1].buffers())[:2]):
        tensor.uniform_(0.5, 2)
    x = randn(2, 8, 12, 12).to(memory_format=torch.channels_last)
    check(network, x, kernels=1, freeze=True)
    # The image, the weights and one shift are all that is left to load.
    kernel = tenon.explain(tenon.jit(network, freeze=True), x, kernels=True)
    assert len(re.findall(r"b\d+\[.*\]$", kernel, re.MULTILINE)) == 3, kernel


def test_weights_that_many_steps_share_are_not_copied_for_each_scale():
    weight, scales = randn(128, 128) / 16, randn(20, 128)

    def steps(x):
        for scale in scales:
            x = (x @ weight * scale).tanh()
        return x

    x = randn(24, 128)
    check(steps, x, kernels=20, freeze=True)
    assert explained(steps, x, freeze=True).constants == weight.nbytes


class SelfAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(64, 64) for _ in range(3))

    def forward(self, x):
        heads = (layer(x).unflatten(-1, (4, 16)).transpose(1, 2) for layer in self.projections)
        return F.scaled_dot_product_attention(*heads)


def test_freezing_joins_the_products_of_one_input():
    module, x = SelfAttention(), randn(2, 20, 64)
    live = check(module, x)["kernel_launches"]
    check(module, x, kernels=live - 2, freeze=True)


def resident_bytes():
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


@torch.no_grad()
def growth_at_each_shape():
    """The resident memory that each new shape adds, in copies of the weights."""
    layer = nn.Linear(4096, 4096)
    compiled = tenon.jit(layer, strict=True, freeze=True)
    grown = []
    for rows in (12, 30, 7):
        x = randn(rows, 4096)
        before = resident_bytes()
        compiled(x)
        grown.append((resident_bytes() - before) / layer.weight.nbytes)
    compare(compiled, layer, (x,))
    return grown


def test_a_second_shape_shares_the_packed_weights():
    """A new process has no freed memory to reuse, so each copy would be new resident memory."""
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, mp_context=spawn) as pool:
        grown = pool.submit(growth_at_each_shape).result()
    assert grown[0] > 0.9
    assert max(grown[1:]) < 0.25


def test_a_long_chain_of_folded_values_takes_little_memory():
    """If each were known by its whole history, the keys alone would take hundreds of megabytes."""
    turn = torch.eye(8).roll(1, 0)

    def steps(x):
        power = turn
        for _ in range(3000):
            power = power @ turn
            x = x + power
        return x

    before = resident_bytes()
    compiled = tenon.jit(steps, strict=True, freeze=True)
    compare(compiled, steps, (torch.zeros(8, 8),), exact=True)
    assert resident_bytes() - before < 100 << 20


def test_a_long_chain_of_folded_values_takes_little_stack():
    turn = torch.eye(8).roll(1, 0)

    def steps(x):
        return x + functools.reduce(torch.mm, [turn] * 3000)

    usual = threading.stack_size(512 << 10)
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        checked = thread.submit(check, steps, torch.zeros(8, 8), kernels=1, freeze=True)
        threading.stack_size(usual)
        checked.result()


def test_the_float64_rule_widens_a_modules_weights():
    layer = nn.Linear(4, 4)
    with pytest.raises(AssertionError, match="error against float64"):
        compare(lambda x: layer(x) + 1, layer, (randn(3, 4),))
    assert layer.weight.dtype == torch.float32


PRODUCT = """
import os, torch, tenon
tenon.jit(lambda x: ((x @ x).relu(), x.sum(0)), strict=True)(torch.randn(64, 64))
print(os.getpid())
"""


def test_the_perf_map_names_kernels():
    variables = os.environ | {"TENON_PERF_MAP": "1"}
    process = int(subprocess.check_output([sys.executable, "-c", PRODUCT], env=variables))
    path = pathlib.Path(f"/tmp/perf-{process}.map")
    lines = path.read_text().splitlines()
    path.unlink()
    names = [re.fullmatch(r"[0-9a-f]+ [0-9a-f]+ (\w+)", line)[1] for line in lines]
    assert "fused_sum" in names
    assert "fused_matmul_relu_epilogue" in names
    assert any(name.startswith("tile_float32_") for name in names)
