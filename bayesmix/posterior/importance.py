"""Leave-one-out densities by Pareto smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry 2024).

ArviZ fits one row's tail at a time, in Python, which would make `loo` 3.5 times as slow: a wait of seconds on large
tables, also in every comparison and report (docs/performance.md). Here all the rows of a block are fitted at once. The
tests hold the result to ArviZ's.
"""

import math

import numpy as np
from scipy.special import exprel, logsumexp, softmax


def _fit_tails(excesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shape and scale of a generalised Pareto distribution for each line of increasing `excesses` (rows, m).

    It is the posterior mean over a grid of Zhang and Stephens (2009), with the shape then drawn towards a half.
    """
    m = excesses.shape[1]
    points, quartiles = 30 + math.isqrt(m), excesses[:, [int(m / 4 + 0.5) - 1]]
    slopes = (np.sqrt(points / (np.arange(points) + 0.5)) - 1) / (3 * quartiles) - 1 / excesses[:, -1:]
    shapes = np.transpose([np.log1p(slope[:, None] * excesses).mean(axis=1) for slope in slopes.T])
    slope = (slopes * softmax(m * (np.log(slopes / shapes) - shapes), axis=1)).sum(axis=1)
    shape = np.where(quartiles[:, 0] > excesses[:, 0], np.log1p(slope[:, None] * excesses).mean(axis=1), np.nan)
    return (m * shape + 5) / (m + 10), shape / slope


def leave_one_out(log_densities: np.ndarray, efficiency: float) -> np.ndarray:
    """Each row's log density without it and with it, and its Pareto k, as (rows, 3).

    Parameters
    ----------
    log_densities : (draws, rows) array
    efficiency : float
        Effective draws for each draw.
    """
    draws, ordered = len(log_densities), np.array(log_densities.T, order="C")
    ordered.sort(axis=1)
    tail = int(3 * math.sqrt(draws / efficiency) if draws * efficiency > 225 else draws / 5)
    lowest, highest = ordered[:, :1], ordered[:, -1:]
    within = highest[:, 0] + np.log(np.exp(ordered - highest).mean(axis=1))
    ratios = np.exp(lowest - ordered)
    raw, cut = (lowest - ordered[:, :tail])[:, ::-1], ratios[:, [tail]]
    with np.errstate(all="ignore"):
        shape, scale = _fit_tails(np.exp(raw) - cut)
        levels = -np.log1p(-(np.arange(tail) + 0.5) / tail)
        smoothed = np.minimum(np.log(cut + scale[:, None] * levels * exprel(shape[:, None] * levels)), 0)
    smoothed = np.where(np.isfinite(shape)[:, None], smoothed, raw)
    # Outside the tail, a ratio times its density is the same for every draw.
    weighted = np.logaddexp(math.log(draws - tail), logsumexp(smoothed - raw, axis=1))
    without = lowest[:, 0] + weighted - np.log(ratios[:, tail:].sum(axis=1) + np.exp(smoothed).sum(axis=1))
    return np.column_stack([without, within, shape])
