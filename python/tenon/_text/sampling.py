"""Chooses the next token from its logits."""

import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Sampler:
    """With no setting, or a temperature of 0, it takes the likeliest token."""

    def __init__(
        self, temperature: float | None, top_k: int | None, top_p: float | None, seed: int | None
    ) -> None:
        if temperature is not None and not 0 <= temperature < math.inf:
            raise ValueError(f"temperature must be a finite number from 0 up, not {temperature!r}")
        if top_k is not None and not (isinstance(top_k, numbers.Integral) and top_k >= 1):
            raise ValueError(f"top_k must be a whole number from 1 up, not {top_k!r}")
        if top_p is not None and not 0 < top_p <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1, not {top_p!r}")
        if temperature is None:
            temperature = 0.0 if top_k is top_p is seed is None else 1.0
        self._temperature, self._top_k, self._top_p = temperature, top_k and int(top_k), top_p
        self._random = np.random.default_rng(seed) if temperature else None

    def choose(self, logits: NDArray[Any]) -> int:
        best = int(logits.argmax())
        if not math.isfinite(logits[best]):
            raise FloatingPointError(f"the model's largest logit is {logits[best]}")
        if self._random is None:
            return best
        tokens = np.arange(len(logits))
        if self._top_k is not None and self._top_k < len(logits):
            tokens = np.flatnonzero(logits >= np.partition(logits, -self._top_k)[-self._top_k])
        with np.errstate(over="ignore"):
            weights = np.exp((logits[tokens].astype(np.float64) - logits[best]) / self._temperature)
        if self._top_p is not None and self._top_p < 1:
            kept = _nucleus(weights / weights.sum(), self._top_p)
            tokens, weights = tokens[kept], weights[kept]
        totals = weights.cumsum()
        return int(tokens[totals.searchsorted(self._random.random() * totals[-1], "right")])


def _nucleus(chances: NDArray[Any], share: float) -> NDArray[Any]:
    """The places of the fewest chances that add up to the share. Sorting a whole vocabulary would
    take a good part of a step, so those are left out first that could not matter even together."""
    likely = np.flatnonzero(chances >= (1 - share) / len(chances))
    order = likely[np.argsort(-chances[likely], kind="stable")]
    return order[: chances[order].cumsum().searchsorted(share) + 1]
