"""R-hat and the bulk effective sample size (Vehtari, Gelman, Simpson, Carpenter and Buerkner 2021), from ArviZ."""

from functools import cache
from typing import Any

import numpy as np
from scipy import fft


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


def _measure_one(draws: np.ndarray) -> tuple[float, float]:
    """R-hat and bulk ESS of one quantity's draws (chains, draws)."""
    if not np.isfinite(draws).all():
        return np.nan, np.nan
    if np.ptp(draws) == 0:
        return 1.0, draws.size
    # Folding a count about its median can leave it constant, so a count's R-hat is the unfolded one.
    is_count = (draws == np.rint(draws)).all()
    with np.errstate(divide="ignore", invalid="ignore"):
        return array_statistics().rhat(draws, method="z_scale" if is_count else "rank"), array_statistics().ess(draws)


def measure(values: np.ndarray) -> np.ndarray:
    """R-hat and bulk ESS (quantities, 2) of draws (quantities, chains, draws).

    What never varies is known exactly; what cannot be judged is NaN.
    """
    quantities, chains, draws = values.shape
    if chains < 2 or draws < 4:
        return np.full((quantities, 2), np.nan)
    return np.array([_measure_one(own) for own in values.astype(float, copy=False)], float).reshape(quantities, 2)
