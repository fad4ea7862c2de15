"""R-hat and the bulk effective sample size (Vehtari, Gelman, Simpson, Carpenter and Buerkner 2021), from ArviZ."""

from functools import cache
from typing import Any

import numpy as np
from scipy import fft, special, stats

_BLOCK = 64  # Quantities that are ranked at a time


def _autocovariances(values: np.ndarray, axis: int) -> np.ndarray:
    """The autocovariance along an axis, at every lag from zero."""
    draws = values.shape[axis]
    padded = fft.next_fast_len(2 * draws)
    spectrum = fft.rfft(values - values.mean(axis, keepdims=True), padded, axis)
    products = fft.irfft(spectrum.real**2 + spectrum.imag**2, padded, axis)
    return products.take(np.arange(draws), axis) / draws


@cache
def array_statistics() -> Any:
    """ArviZ's statistics of arrays, in a subclass that leaves the warning filters alone.

    Its own `autocov` silences every warning of the process while it lets other threads run. A thread that saved the
    filters meanwhile, as pandas often does, would put that silence back for good.
    """
    from arviz_stats.base.array import BaseArray  # Slow to import, and a loaded fit predicts without it.

    class Statistics(BaseArray):
        def autocov(self, ary: np.ndarray, axis: int = -1) -> np.ndarray:
            return _autocovariances(ary, axis)

    return Statistics()


def _normal_scores(values: np.ndarray) -> np.ndarray:
    """Each quantity's draws (quantities, chains, draws) as the normal scores of their ranks.

    ArviZ's own ranking takes one quantity at a time, which among thousands is most of a fit's time.
    """
    flat = values.reshape(len(values), -1)
    size, order = flat.shape[1], flat.argsort(axis=1)
    ranks = np.empty(flat.shape, np.int64)  # Doubled, so that the mean of tied ones is a whole number
    np.put_along_axis(ranks, order, 2 * np.arange(1, size + 1), axis=1)
    is_tied = (np.diff(np.take_along_axis(flat, order, axis=1), axis=1) == 0).any(axis=1)
    ranks[is_tied] = 2 * stats.rankdata(flat[is_tied], axis=1)
    scores = special.ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))
    return scores[ranks - 2].reshape(values.shape)


def _measure_some(values: np.ndarray) -> np.ndarray:
    """R-hat and bulk ESS (quantities, 2) of finite draws that vary."""
    statistics, half = array_statistics(), values.shape[2] // 2
    split = np.concatenate([values[..., :half], values[..., -half:]], axis=1)
    folded = np.abs(split - np.median(split, axis=(1, 2), keepdims=True))
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = _normal_scores(split)
        bulk, tail = (statistics.rhat(own, method="identity") for own in (scores, _normal_scores(folded)))
        # The halves are split again for the effective size, so they go back to their chains.
        sizes = statistics.ess(np.concatenate(np.split(scores, 2, axis=1), axis=2), method="mean")
    # Folding a count about its median can leave it constant, so a count's R-hat is the unfolded one.
    is_count = (values == np.rint(values)).all(axis=(1, 2))
    return np.column_stack([np.where(is_count, bulk, np.fmax(bulk, tail)), sizes])


def measure(values: np.ndarray) -> np.ndarray:
    """R-hat and bulk ESS (quantities, 2) of draws (quantities, chains, draws).

    What never varies is known exactly; what cannot be judged is NaN.
    """
    quantities, chains, draws = values.shape
    found = np.full((quantities, 2), np.nan)
    if chains < 2 or draws < 4:
        return found
    is_finite = np.isfinite(values).all(axis=(1, 2))
    is_constant = is_finite & (values == values[:, :1, :1]).all(axis=(1, 2))
    found[is_constant] = 1.0, chains * draws
    varying = np.flatnonzero(is_finite & ~is_constant)
    for first in range(0, len(varying), _BLOCK):
        block = varying[first : first + _BLOCK]
        found[block] = _measure_some(values[block].astype(float, copy=False))
    return found
