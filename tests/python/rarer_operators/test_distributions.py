"""Distributions with parameters have eager's layouts, errors and statistics."""

import math

import pytest
import torch
from torch import distributions

import tenon
from operands import evaluate, function_of
from oracle import check, threads

COUNT = 40_000
# Chance passes each of these about once in a million times.
FARTHEST = 2.7
DEVIATIONS = 5


def drawn(expression, **operands):
    function = function_of([expression], operands)
    return tenon.jit(function, strict=True)(*operands.values())[expression]


def distance(first, second):
    """Kolmogorov and Smirnov's, between two samples, in units of its spread under chance."""
    first, second = (x.flatten().double().sort().values for x in (first, second))
    points = torch.cat([first, second])
    below = [torch.searchsorted(x, points, right=True) / len(x) for x in (first, second)]
    return float((below[0] - below[1]).abs().max()) * math.sqrt(len(first) / 2)


def assert_counts(outcomes, chances):
    """Pearson's test, on the outcomes that should come at least 20 times."""
    counts = outcomes.flatten().long().bincount(minlength=len(chances))[: len(chances)]
    expected = chances * outcomes.numel()
    assert not counts[chances == 0].any()
    terms = ((counts - expected) ** 2 / expected)[expected >= 20]
    roots = (terms.mean() ** (1 / 3) - 1) / math.sqrt(2 / (9 * len(terms)))  # nearly normal
    assert len(terms) > 1 and roots < DEVIATIONS


DRAWS = """
    x.clone().cauchy_(1, 0.5)
    x.clone().geometric_(0.1)
    x.long().geometric_(0.7)
    x.clone().log_normal_(0.5, 0.25)
    x.bfloat16().log_normal_()
    F.rrelu(x - 1, training=True)
    F.rrelu(-x, 0.1, 0.9, training=True, inplace=True)
    torch.poisson(x * 20)
    torch.poisson(x.half())
    torch._standard_gamma(x * 3)
    torch._sample_dirichlet(x + 0.2)
    torch.multinomial(x, 200, True)
    torch.multinomial(x.cumsum(1) ** 4, 50)
"""


@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.float64, marks=pytest.mark.long)], ids=str
)
@pytest.mark.parametrize("expression", DRAWS.strip().split("\n    "))
def test_layout_and_distribution(expression, dtype):
    x = torch.rand(200, COUNT // 200, dtype=dtype).t()
    ours, theirs = drawn(expression, x=x), evaluate(expression, x=x)
    assert (ours.dtype, ours.shape, ours.stride()) == (theirs.dtype, theirs.shape, theirs.stride())
    assert distance(ours, theirs) < FARTHEST


def test_gamma_against_its_distribution_function():
    shapes = torch.tensor([0.05, 0.7, 1, 2.5, 40, 1e6], dtype=torch.float64)[:, None]
    x = drawn("torch._standard_gamma(a)", a=shapes.expand(-1, 5 * COUNT))
    for shares in torch.igamma(shapes, x):
        assert_counts(shares * 50, torch.full([50], 1 / 50))


def test_poisson_against_its_chances():
    rates = torch.tensor([0.02, 1, 9.9, 10, 37.5, 5000], dtype=torch.float64)
    x = drawn("torch.poisson(rates)", rates=rates[:, None].expand(-1, 5 * COUNT))
    for rate, counts in zip(rates, x, strict=True):
        chances = distributions.Poisson(rate).log_prob(torch.arange(6000.0).double()).exp()
        assert_counts(counts, chances)


def test_multinomial_against_its_chances():
    p = torch.tensor([0, 0.5, 0.3, 0, 0.15, 0.05, 0], dtype=torch.float64)
    weights = (p * 7).float()
    assert_counts(drawn("w.multinomial(200_000, True)", w=weights), p)
    assert_counts(drawn("w.multinomial(1)", w=weights.expand(COUNT, -1)), p)
    first, second = drawn("w.multinomial(2)", w=weights.expand(COUNT, -1)).t()
    pairs = (p[:, None] * p / (1 - p[:, None])).fill_diagonal_(0)
    assert_counts(first * len(p) + second, pairs.flatten())


def test_beta():
    def beta(a, b):
        return distributions.Beta(a, b, validate_args=False).sample()

    a, b = torch.full([COUNT], 0.5), torch.full([COUNT], 3.0)
    assert distance(tenon.jit(beta, strict=True)(a, b), beta(a, b)) < FARTHEST


def test_values_that_are_not_left_to_chance():
    shapes = torch.tensor([0, math.inf, math.nan])
    assert torch.equal(drawn("torch._standard_gamma(a)", a=shapes), torch._standard_gamma(shapes))
    assert not drawn("torch.poisson(x)", x=torch.zeros(99)).any()
    assert drawn("torch.poisson(x)", x=torch.zeros(0, 3)).shape == (0, 3)
    assert drawn("w.multinomial(3)", w=torch.tensor([0.0, 1, 0])).tolist() == [1, 0, 2]
    shares = drawn("torch._sample_dirichlet(a)", a=torch.full([99, 2], 1e-3))
    assert shares.min() > 0 and shares.max() < 1
    check(torch.nn.RReLU().eval(), torch.randn(4, 5).t(), kernels=1)


def test_rrelu_writes_the_slopes_that_it_used():
    x, noise = torch.randn(999), torch.zeros(999)
    y = drawn("aten.rrelu_with_noise(x, noise, 0.2, 0.4, True)", x=x, noise=noise)
    assert torch.equal(y, x * noise) and (noise[x > 0] == 1).all()
    assert 0.2 <= noise[x <= 0].min() < 0.21 and 0.39 < noise[x <= 0].max() <= 0.4


def test_draws_follow_the_seed_and_not_the_threads():
    compiled = tenon.jit(lambda x: (torch.poisson(x), torch.poisson(x)), strict=True)
    x, results = torch.full([COUNT], 30.0), []
    compiled(x)
    for count in 1, 2:
        with threads(count):
            torch.manual_seed(3)
            results.append(compiled(x))
    torch.testing.assert_close(*results, rtol=0, atol=0)
    assert not torch.equal(*results[0]) and not torch.equal(compiled(x)[0], results[0][0])


def test_a_huge_poisson_rate_gives_about_itself():
    rates = torch.tensor([1e30, torch.inf])
    torch.testing.assert_close(tenon.jit(lambda x: torch.poisson(x), strict=True)(rates), rates)
