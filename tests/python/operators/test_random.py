"""Random operators have eager's layouts and distributions, fuse, and follow torch.manual_seed."""

import math
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tenon
from oracle import counting, environment, threads

COUNT = 40_000
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]


def seeded(fn, *args, seed=0):
    torch.manual_seed(seed)
    return fn(*args)


def distance(first, second):
    """Kolmogorov and Smirnov's, between two samples, in units of its spread under chance."""
    first, second = (x.flatten().double().sort().values for x in (first, second))
    points = torch.cat([first, second])
    below = [torch.searchsorted(x, points, right=True) / len(x) for x in (first, second)]
    return float((below[0] - below[1]).abs().max()) * math.sqrt(len(first) / 2)


# Chance passes this about once in a million times.
FARTHEST = 2.7

DRAWS = """
    torch.rand(x.shape, dtype=x.dtype)
    torch.rand_like(x)
    torch.randn(x.shape, dtype=x.dtype)
    torch.randn_like(x, memory_format=torch.contiguous_format)
    x.clone().uniform_(-3, 5)
    x.clone().normal_(2, 0.5)
    x.clone().exponential_(2)
    x.clone().bernoulli_(0.2)
    x.clone().bernoulli_(x[:1])
    torch.bernoulli(x)
    torch.bernoulli(x, 0.9)
    torch.normal(x)
    torch.normal(1.0, x)
    torch.normal(x[:1], x)
    torch.normal(1.0, 2.0, x.shape, dtype=x.dtype)
    torch.randint(7, x.shape)
    torch.randint(-5, 9, x.shape, dtype=torch.int8)
    torch.randint_like(x, 3, 100)
    F.dropout(x, 0.3)
    F.dropout(x, 1.0)
    F.dropout(x.clone(), 0.6, inplace=True)
    F.dropout1d(x[..., None], 0.5)
    torch.native_dropout(x, 0.3, True)[0]
    torch.native_dropout(x, 0.3, None)[1]
    F.alpha_dropout(x.round(), 0.2, True).mul(4).round()
    F.feature_alpha_dropout(x.round()[..., None], 0.4, True).mul(4).round()
"""


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("expression", DRAWS.strip().split("\n    "))
def test_layout_and_distribution(expression, dtype):
    fn = eval("lambda x: " + expression, {"torch": torch, "F": F})
    x = torch.rand(200, COUNT // 200).to(dtype).t()
    ours, theirs = tenon.jit(fn, strict=True)(x), fn(x)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert ours.squeeze().stride() == theirs.squeeze().stride()
    assert distance(ours, theirs) < FARTHEST


@pytest.mark.parametrize("dtype", FLOATS)
def test_fractions_stay_below_one(dtype):
    x = tenon.jit(torch.rand_like, strict=True)(torch.empty(1 << 20, dtype=dtype))
    assert 0 <= x.min() < 1e-4
    assert 0.99 < x.max() < 1


def noisy(x):
    return F.dropout(x + torch.randn_like(x), 0.25) * torch.rand_like(x)


def test_draws_fuse():
    with counting() as counts:
        tenon.jit(noisy, strict=True)(torch.ones(100, 33))
    assert counts["kernel_launches"] == 1


def test_the_seed_alone_decides_the_numbers():
    x = torch.ones(300_001)
    compiled = tenon.jit(noisy, strict=True)
    first, second = seeded(compiled, x), compiled(x)
    assert torch.equal(seeded(compiled, x), first)
    assert torch.equal(compiled(x), second)
    assert not torch.equal(first, second)
    assert not torch.equal(seeded(compiled, x, seed=1), first)
    for count in (1, 3):
        with threads(count):
            assert torch.equal(seeded(compiled, x), first)
    for options in ({"fuse": False}, {"exact_shapes": 0}, {"freeze": True}):
        assert torch.equal(seeded(tenon.jit(noisy, strict=True, **options), x), first)
    with environment(TENON_TARGET="interpreter"):
        assert torch.equal(seeded(tenon.jit(noisy, strict=True), x), first)


def test_draws_are_independent():
    compiled = tenon.jit(lambda x: (torch.rand_like(x), torch.rand_like(x)), strict=True)
    (a, b), (c, _) = compiled(torch.empty(COUNT)), compiled(torch.empty(COUNT))
    rows = torch.stack([a, b, c, a.roll(1), a.roll(8), a.roll(256)])
    assert (rows.corrcoef() - torch.eye(len(rows))).abs().max() < 5 / math.sqrt(COUNT)


def test_every_use_of_a_draw_sees_the_same_numbers(target):
    def fn(row, x):
        noise = torch.rand_like(row)
        return noise - noise, x + noise, noise.sum(), noise.flip(0)

    zeros, rows, total, flipped = tenon.jit(fn, strict=True)(torch.empty(50), torch.zeros(9, 50))
    assert not zeros.any()
    assert torch.equal(rows, flipped.flip(0).expand(9, 50))
    torch.testing.assert_close(total, flipped.sum())


def test_a_branch_on_one_draw_follows_it():
    def fn(x):
        chance = torch.rand(())
        return (chance, x + 1) if bool(chance < 0.5) else (chance, x - 1)

    compiled = tenon.jit(torch.jit.script(fn), strict=True)
    results = [compiled(torch.zeros(())) for _ in range(40)]
    assert all((chance < 0.5) == (step > 0) for chance, step in results)
    assert len({float(chance) for chance, _ in results}) == 40


def test_each_turn_of_a_long_loop_draws_afresh():
    def fn(x, turns: int):
        return torch.stack([torch.rand_like(x) for _ in range(turns)])

    rows = tenon.jit(torch.jit.script(fn), strict=True)(torch.empty(4), 100)
    assert len(rows.unique(dim=0)) == 100


def test_a_changing_probability_is_one_kernel():
    compiled = tenon.jit(torch.jit.script(dropped), strict=True)
    compiled(torch.ones(COUNT), 0.5)
    with counting() as counts:
        for p in (0.1, 0.9):
            assert (compiled(torch.ones(COUNT), p) == 0).float().mean() == pytest.approx(
                p, abs=0.01
            )
    assert counts["traces"] == 0


def dropped(x, p: float):
    return torch.dropout(x, p, True)


def test_empty_draws():
    compiled = tenon.jit(lambda x: (torch.randn_like(x), x.bernoulli(), noisy(x)), strict=True)
    assert [x.shape for x in compiled(torch.empty(0, 3))] == [(0, 3)] * 3


def test_permutations_are_equally_likely():
    compiled = tenon.jit(lambda: torch.randperm(3), strict=True)
    orders, counts = torch.stack([compiled() for _ in range(1200)]).unique(
        dim=0, return_counts=True
    )
    assert torch.equal(orders.sort().values, torch.arange(3).expand(6, 3))
    assert (counts - 200).abs().max() < 65


def test_dropout_in_attention_and_between_layers_keeps_the_mean():
    q, k, v = torch.randn(3, 1, 2, 6, 8)
    attend = tenon.jit(
        lambda *x: F.scaled_dot_product_attention(*x, dropout_p=0.3, is_causal=True), strict=True
    )
    samples = attend(*(x.expand(4000, -1, -1, -1) for x in (q, k, v)))
    exact = F.scaled_dot_product_attention(q, k, v, is_causal=True)[0]
    assert ((samples.mean(0) - exact).abs() < 5 * samples.std(0) / math.sqrt(4000)).all()

    layers = nn.RNN(4, 6, 2, dropout=0.5)
    x = torch.randn(1, 1, 4).expand(2, 8000, 4)
    with torch.no_grad():
        ours, theirs = tenon.jit(layers, strict=True)(x)[0], layers(x)[0]
    assert distance(ours[1, :, 0].round(decimals=3), theirs[1, :, 0].round(decimals=3)) < FARTHEST


@pytest.mark.parametrize(
    "expression",
    [
        "torch.rand_like(x.long())",
        "torch.bernoulli(x + 2)",
        "x.clone().bernoulli_(1.5)",
        "x.clone().bernoulli_(x.repeat(2))",
        "x.expand(2, 4).normal_()",
        "x.clone().uniform_(2.0, 1.0)",
        "x.clone().exponential_(0.0)",
        "torch.normal(x, x - 2)",
        "torch.randint(5, 5, (3,))",
        "torch.randperm(-1)",
    ],
)
def test_what_eager_refuses(expression):
    source = f"def fn(x):\n    return {expression}\n"
    x = torch.ones(4)
    with pytest.raises(RuntimeError):
        eval(expression, {"torch": torch, "x": x})
    graph = str(torch.jit.CompilationUnit(source).fn.graph)
    with pytest.raises(RuntimeError) as error:
        tenon.parse(graph, strict=True)(x)
    assert "no overload" not in str(error.value)


def test_arrays_follow_pythons_seed():
    compiled = tenon.parse(str(torch.jit.script(dropped).graph), strict=True)
    results = []
    for seed in (1, 1, 2):
        random.seed(seed)
        results.append(compiled(np.ones(100, np.float32), 0.5))
    assert (results[0] == results[1]).all()
    assert (results[0] != results[2]).any()


def test_a_generator_of_ones_own_is_left_to_pytorch():
    ours, theirs = (torch.Generator().manual_seed(1) for _ in range(2))
    actual = tenon.jit(lambda x: x + torch.rand(4, generator=ours))(torch.ones(4))
    assert torch.equal(actual, 1 + torch.rand(4, generator=theirs))
