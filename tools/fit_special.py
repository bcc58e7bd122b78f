"""Fits the polynomials that the special functions use, and prints them as a C header:

    python tools/fit_special.py | clang-format --assume-filename=x.h \
        > src/ops/pointwise/coefficients.h

Each interpolates its function at Chebyshev points, with the fewest terms that are as exact as the
dtype. Rounding in the evaluation adds to that error. This needs mpmath, which PyTorch installs.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import mpmath as mp
import numpy as np

mp.mp.dps = 50
NODES = 64
ERRORS = {np.float32: 2.0**-25, np.float64: 2.0**-54}


@dataclasses.dataclass
class Fit:
    name: str
    meaning: str
    function: Callable[[Any], Any]
    low: float
    high: float
    is_centred: bool = True  # a series of positive terms loses less about 0
    has_zeros: bool = False  # so its error is measured against its greatest value
    dtypes: tuple[type, ...] = (np.float32, np.float64)


def of_square(function):
    return lambda v: function(mp.sqrt(v))


def of_inverse(function):
    return lambda v: function(1 / v)


def erfcx(x):
    return mp.erfc(x) * mp.exp(x * x)


def beyond(t):
    """The x that a normal number exceeds with a chance of exp(-t)."""
    return mp.findroot(lambda x: mp.log(mp.ncdf(-x)) + t, mp.sqrt(t))


def central_quantile(w):
    spread = mp.sqrt(-mp.expm1(-w))
    return beyond(-mp.log((1 - spread) / 2)) / spread


def hankel(n, x):
    """J + iY, without its turning and its decay."""
    turning = mp.expj(x - (2 * n + 1) * mp.pi / 4)
    return (mp.besselj(n, x) + 1j * mp.bessely(n, x)) * mp.sqrt(x) / turning


def bessel_fits(n):
    i, j, k, y = (functools.partial(f, n) for f in (mp.besseli, mp.besselj, mp.besselk, mp.bessely))
    over, times, sign = (" / x", " x", "-") if n else ("", "", "+")
    return [
        Fit(
            f"I{n}_NEAR",
            f"I{n}(x){over}, in x^2",
            of_square(lambda x: i(x) / x**n),
            0,
            64,
            is_centred=False,
        ),
        Fit(
            f"I{n}_FAR",
            f"I{n}(x) exp(-x) sqrt(x), in 1 / x",
            of_inverse(lambda x: i(x) * mp.exp(-x) * mp.sqrt(x)),
            0,
            1 / 8,
        ),
        Fit(
            f"K{n}_NEAR",
            f"(K{n}(x) {sign} log(x / 2) I{n}(x)){times}, in x^2",
            of_square(lambda x: (k(x) + (-1) ** n * mp.log(x / 2) * i(x)) * x**n),
            0,
            4,
            has_zeros=True,
        ),
        Fit(
            f"K{n}_FAR",
            f"K{n}(x) exp(x) sqrt(x), in 1 / x",
            of_inverse(lambda x: k(x) * mp.exp(x) * mp.sqrt(x)),
            0,
            1 / 2,
        ),
        Fit(
            f"J{n}_NEAR",
            f"J{n}(x){over}, in x^2",
            of_square(lambda x: j(x) / x**n),
            0,
            25,
            has_zeros=True,
            dtypes=(np.float32,),
        ),
        Fit(
            f"Y{n}_NEAR",
            f"(Y{n}(x) - 2 log(x) J{n}(x) / pi){times}, in x^2",
            of_square(lambda x: (y(x) - 2 / mp.pi * mp.log(x) * j(x)) * x**n),
            0,
            25,
            has_zeros=True,
            dtypes=(np.float32,),
        ),
        Fit(
            f"MODULUS{n}",
            f"|J{n}(x) + i Y{n}(x)| sqrt(x), in 1 / x",
            of_inverse(lambda x: abs(hankel(n, x))),
            0,
            1 / 5,
            dtypes=(np.float32,),
        ),
        Fit(
            f"PHASE{n}",
            f"arg(J{n}(x) + i Y{n}(x)) - x, in 1 / x",
            of_inverse(lambda x: mp.arg(hankel(n, x)) - (2 * n + 1) * mp.pi / 4),
            0,
            1 / 5,
            dtypes=(np.float32,),
        ),
    ]


FITS = [
    Fit(
        "DIGAMMA",
        "(digamma(x) - log(x)) x, in 1 / x",
        of_inverse(lambda x: (mp.digamma(x) - mp.log(x)) * x),
        0,
        1 / 2,
    ),
    Fit("TRIGAMMA", "trigamma(x) x, in 1 / x", of_inverse(lambda x: mp.psi(1, x) * x), 0, 1 / 2),
    Fit(
        "ERFCX",
        "erfcx(x) (x + 1/2), in 4 / (x + 4)",
        lambda v: erfcx(4 / v - 4) * (4 / v - 3.5),
        0,
        1,
    ),
    Fit("NDTRI_NEAR", "ndtri(p) / (2 p - 1), in w = -log(4 p (1 - p))", central_quantile, 0, 5),
    Fit(
        "NDTRI_FAR",
        "-ndtri(exp(-t)) / sqrt(t), in log(t)",
        lambda v: beyond(mp.exp(v)) / mp.exp(v / 2),
        1.8,
        6.7,
    ),
    *bessel_fits(0),
    *bessel_fits(1),
]


def chebyshev_series(fit):
    """Its coefficients, and the value against which to measure an error."""
    angles = [mp.pi * (k + 0.5) / NODES for k in range(NODES)]
    low, high = mp.mpf(fit.low), mp.mpf(fit.high)
    values = [fit.function(low + (high - low) * (1 + mp.cos(a)) / 2) for a in angles]
    series = [
        mp.fdot(values, [mp.cos(n * a) for a in angles]) * (2 if n else 1) / NODES
        for n in range(NODES)
    ]
    return series, (max if fit.has_zeros else min)(map(abs, values))


def in_powers(series, fit, centre):
    """The same polynomial in powers of v - centre, lowest first."""
    low, high = mp.mpf(fit.low), mp.mpf(fit.high)
    t = np.polynomial.Polynomial([(2 * centre - low - high) / (high - low), 2 / (high - low)])
    total, before, current = 0 * t, t, t**0
    for coefficient in series:
        total += current * coefficient
        before, current = current, 2 * t * current - before
    return total.coef


def main():
    print("// Generated by tools/fit_special.py, which says how. Do not edit.")
    print('#pragma once\n\n#include "ops/pointwise/special.h"')
    for fit in FITS:
        series, scale = chebyshev_series(fit)
        print(f"\n// {fit.meaning} from {fit.low} to {fit.high}")
        print(f"static const Fit {fit.name} = {{")
        for dtype in fit.dtypes:
            error = ERRORS[dtype]
            count = next(n for n in range(NODES) if sum(map(abs, series[n:])) < error * scale)
            centre = float(dtype((fit.low + fit.high) / 2 * fit.is_centred))
            terms = [str(dtype(float(x))) for x in in_powers(series[:count], fit, mp.mpf(centre))]
            print(f".{dtype.__name__} = {{{dtype(centre)!s}, {count}, {{{', '.join(terms)}}}}},")
        print("};")


if __name__ == "__main__":
    main()
