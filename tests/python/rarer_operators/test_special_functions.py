"""Special functions agree with eager at the edges, and with mpmath in between."""

import math

import mpmath
import pytest
import torch

import tenon
from operands import DTYPES, INTEGERS, check_all, defined, edge_values, function_of, sample
from oracle import check, saving_compile_time

SPECIAL = torch.special
WAVES = ["bessel_j0", "bessel_j1", "bessel_y0", "bessel_y1"]
UNARY = [
    *["digamma", "erfcx", "log_ndtr", "ndtr", "ndtri", "i0", "i0e", "i1", "i1e"],
    *[f"modified_bessel_{name}" for name in ("i0", "i1", "k0", "k1")],
    *["scaled_modified_bessel_k0", "scaled_modified_bessel_k1", "spherical_bessel_j0"],
]
POLYNOMIALS = [
    *[f"{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"],
    *["hermite_polynomial_h", "hermite_polynomial_he"],
    *["laguerre_polynomial_l", "legendre_polynomial_p"],
]


def calls(names, operands):
    return [f"torch.special.{name}({operands})" for name in names]


def each_element_agrees(expressions, **operands):
    """Unlike `check_all`, this lets no large error of eager's excuse one elsewhere."""
    function = function_of(expressions, operands)
    with saving_compile_time():
        ours = tenon.jit(function, strict=True)(*operands.values())
    torch.testing.assert_close(ours, function(*operands.values()), equal_nan=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_edge_values(dtype):
    x = edge_values(dtype)
    names = UNARY + (WAVES if dtype != torch.float64 else [])
    expressions = [*calls(names, "x"), *(f"x.polygamma({n})" for n in (0, 1, 2, 3))]
    with saving_compile_time():
        check_all(defined(expressions, x=x), x=x)


def scaled(function, order, sign):
    return lambda x: function(order, x) * mpmath.exp(sign * x)


def quantile(p):
    start = float(SPECIAL.ndtri(torch.tensor(float(p), dtype=torch.float64)))
    return mpmath.findroot(lambda x: mpmath.log(mpmath.ncdf(x) / p), start)


def spread(low, high, count=40):
    return torch.logspace(math.log10(low), math.log10(high), count, dtype=torch.float64)


# The points, and the size below which only the absolute error counts.
EXACT = {
    "digamma(x)": (mpmath.digamma, torch.cat([spread(1e-9, 1e9), -spread(0.07, 33.3)]), 4),
    "polygamma(1, x)": (lambda x: mpmath.psi(1, x), spread(1e-9, 1e9), 0),
    "polygamma(4, x)": (lambda x: mpmath.psi(4, x), spread(1e-5, 1e5), 0),
    "zeta(x, 0.75)": (lambda x: mpmath.zeta(x, 0.75), 1 + spread(1e-3, 200), 0),
    "zeta(3, x)": (lambda x: mpmath.zeta(3, x), spread(1e-3, 1e6), 0),
    "erfcx(x)": (
        lambda x: mpmath.erfc(x) * mpmath.exp(x * x),
        torch.cat([spread(1e-3, 1e6), -spread(0.01, 9)]),
        0,
    ),
    "log_ndtr(x)": (lambda x: mpmath.log(mpmath.ncdf(x)), 1 - spread(1e-2, 1e4), 0),
    "ndtri(x)": (quantile, torch.cat([spread(1e-37, 1e-3), spread(1e-3, 0.9999)]), 0.1),
    "i0e(x)": (scaled(mpmath.besseli, 0, -1), spread(1e-3, 1e4), 0),
    "i1e(x)": (scaled(mpmath.besseli, 1, -1), spread(1e-3, 1e4), 0),
    "scaled_modified_bessel_k0(x)": (scaled(mpmath.besselk, 0, 1), spread(1e-3, 1e4, 20), 0),
    "scaled_modified_bessel_k1(x)": (scaled(mpmath.besselk, 1, 1), spread(1e-3, 1e4, 20), 0),
    "bessel_j0(x)": (lambda x: mpmath.besselj(0, x), spread(0.01, 30), 1),
    "bessel_j1(x)": (lambda x: mpmath.besselj(1, x), spread(0.01, 30), 1),
    "bessel_y0(x)": (lambda x: mpmath.bessely(0, x), spread(0.01, 30, 20), 1),
    "bessel_y1(x)": (lambda x: mpmath.bessely(1, x), spread(0.01, 30, 20), 1),
}
MOST_EPSILONS = 8


@pytest.mark.parametrize("call", EXACT)
def test_accuracy(call):
    exact, points, floor = EXACT[call]
    points = points.float()
    with mpmath.workdps(25):
        expected = [float(exact(mpmath.mpf(x))) for x in points.tolist()]
    expected = torch.tensor(expected, dtype=torch.float64)
    compiled = tenon.jit(eval(f"lambda x: torch.special.{call}"), strict=True)
    for dtype in [torch.float32] + [torch.float64] * (not call.startswith("bessel")):
        error = (compiled(points.to(dtype)) - expected).abs() / expected.abs().clamp(min=floor)
        assert error.max() < MOST_EPSILONS * torch.finfo(dtype).eps


def test_they_fuse():
    check(lambda x: (x.digamma() + SPECIAL.i1e(x * 2)).relu(), sample(99).abs(), kernels=1)
    check(lambda x: SPECIAL.legendre_polynomial_p(x.tanh(), 5) + x, sample(99), kernels=1)


def test_float64_waves_go_to_the_host():
    assert check(SPECIAL.bessel_j0, sample(9).double() * 4, strict=False)["host_ops"] == 1


def test_in_place_and_under_other_names():
    names = "expit gammaln erf erfc erfinv exp2 expm1 log1p logit psi"
    others = ["softmax(x, 0)", "log_softmax(x, 0)", "logsumexp(x, 0)", "xlogy(2, x)"]
    writes = ["digamma_()", "polygamma_(2)", "i0_()", "igamma_(x)"]
    expressions = [
        *calls(names.split(), "x"),
        *(f"torch.special.{call}" for call in others),
        *(f"x.clone().{call}" for call in writes),
    ]
    with saving_compile_time():
        check_all(expressions, x=torch.rand(5, 7).t())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_zeta(dtype):
    s = torch.tensor([-1, 0.5, 1, 1.01, 2, 2.5, 3, 8, 30, math.nan], dtype=dtype)
    q = torch.tensor([-7.25, -3, -0.4, 0, 1e-3, 0.5, 1, 9, 1e4, 1e20, math.nan], dtype=dtype)
    each_element_agrees(calls(["zeta"], "s, q"), s=s[:, None], q=q)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
def test_incomplete_gamma(dtype):
    a = torch.tensor([-1, 0, 1e-3, 0.5, 1, 7, 30, 300, 990, 1010, 1e5, 1e12, math.inf, math.nan])
    near = a[:, None] + a[:, None].sqrt() * torch.linspace(-3, 3, 25)
    x = torch.cat([near, a.expand(len(a), -1)], 1)
    each_element_agrees(["a.igamma(x)", "a.igammac(x)"], a=a[:, None].to(dtype), x=x.to(dtype))


def test_polynomials():
    x = torch.tensor([-1.5, -1, -0.7, 0, 0.2, 0.5, 1, 3, math.inf, math.nan], dtype=torch.float64)
    n = torch.tensor([-3, -0.5, 0, 1, 2, 2.9, 7, 12, 25, 40], dtype=torch.float64)[:, None]
    degrees = ["n", "n[:-1]", "-1", "0", "1", "6", "33"]
    each_element_agrees([c for d in degrees for c in calls(POLYNOMIALS, f"x, {d}")], x=x, n=n)
    each_element_agrees(
        calls(POLYNOMIALS[:4] + POLYNOMIALS[-2:], "x, n"),
        x=x[1:7],
        n=torch.tensor([[1001], [5000]]),
    )


@pytest.mark.parametrize("most", [30, 60])
def test_polynomials_in_float32(most):
    x, n = torch.linspace(-1, 1, 41), torch.arange(most)[:, None]
    with saving_compile_time():
        check_all(calls(POLYNOMIALS[:4] + POLYNOMIALS[-2:], "x, n"), x=x, n=n)
        check_all(calls(POLYNOMIALS[-4:-2], "x, n"), x=x * 9, n=n[:20])


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_divisors_and_multiples(dtype):
    x = edge_values(dtype)
    x = x[x >= -torch.iinfo(dtype).max] if dtype.is_signed else x  # C leaves its size undefined
    with saving_compile_time():
        check_all(["x.gcd(y)", "x.lcm(y)", "y.clone().gcd_(y.flip(0))"], x=x[:, None], y=x)
