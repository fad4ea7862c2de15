"""How coarse each column is, so that tied values cannot form a spike.

The likelihood averages a row's log density over its rounding cell. That is never more than the cell's true probability
allows, so a component gains nothing by shrinking onto one level. For a row with missing cells that average is not
conjugate to the Bayesian prior, so there the tied values themselves are spread over their cells.
"""

import math
from functools import lru_cache

import numpy as np
from scipy.spatial import KDTree

from bayesmix.core.thresholds import SCALE_LONGEST, SCALE_MOST_ITEMS

_ROWS = 2000  # Whose nearest neighbours are found.
SAMPLE = 50_000  # Rows enough to show a column's resolution and typical spread.
_UNSEEN_WAVE = 2.0  # In log-likelihood: about the rows times the squared amplitude of a wave in their density


def thin(values: np.ndarray) -> np.ndarray:
    """At most `SAMPLE` of the rows, which are on the last axis. The choice is fixed but follows no period."""
    return values if (n := values.shape[-1]) <= SAMPLE else values[..., _chosen(n)]


@lru_cache(4)
def _chosen(n: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(n, SAMPLE, replace=False))


def item_step(levels: np.ndarray, counts: np.ndarray) -> float:
    """The rounding step of a mean of whole ratings that has these sorted distinct values, or 0 if it is no such mean.

    Its finest gap says little: skipped items leave an uneven grid, and items that agree pile up on whole numbers. The
    mean of m independent ratings has the rounding error of a step of one over the root of m, and one row in m is a
    whole number. Where all items agree, the step and that share are both one. So the step is the root of that share.
    Among many rows it is widened towards one, until too little is left of the piles for clusters to gain by.
    """
    n, is_whole = counts.sum(), levels % 1 == 0
    if not (2 <= is_whole.sum() < len(levels) <= n / 4 and levels[-1] - levels[0] <= SCALE_LONGEST):
        return 0.0
    items = np.arange(1, SCALE_MOST_ITEMS + 1)[:, None]
    fits = np.abs(levels * items - np.rint(levels * items)) < 0.0051 * items  # As if printed to two decimals
    most = int(np.argmax(fits @ counts >= 0.9 * (fits @ counts).max())) + 1
    if most == 1 or not fits[:most].any(axis=0).all():
        return 0.0
    share = counts[is_whole].sum() / n
    inner = np.flatnonzero(is_whole[1:-1]) + 1
    piled = counts[inner].sum() > 2 * np.maximum(counts[inner - 1], counts[inner + 1]).sum()
    # A piled column with one decimal is more likely a measurement whose reader liked whole numbers.
    if not ((piled and most != 10) or not fits[most - 1].all()):
        return 0.0
    steps, wave = np.linspace(math.sqrt(share), 1, 50), abs(counts @ np.exp(2j * np.pi * levels)) / n
    return float(steps[np.argmax(n * (wave * np.sinc(steps)) ** 2 <= _UNSEEN_WAVE)])


def resolution_of(levels: np.ndarray, counts: np.ndarray) -> float:
    """The rounding step of a column with these sorted distinct values, or 0.

    It is the spacing of a grid that holds all the values. Failing that, as with transformed or unevenly spaced
    scales, it is the median gap between the common values, provided that most rows repeat a value.
    """
    if step := item_step(levels, counts):
        return step
    gaps = np.diff(levels)
    gaps = gaps[gaps > max(1e-9 * gaps.max() / len(gaps), 4 * np.spacing(np.abs(levels).max()))]
    tied = counts.sum() >= max(2 * len(levels), 20)
    if len(gaps) >= 5 or (tied and len(gaps)):
        near = gaps[gaps < 50 * gaps.min()]
        for divisor in range(1, 6):
            multiples = near * divisor / gaps.min()
            if len(near) >= len(gaps) / 2 and np.abs(multiples - np.rint(multiples)).max() < 0.02:
                step = float(near.sum() / np.rint(multiples).sum())
                break
    common = levels[counts >= counts.mean()]
    if tied and not step and len(common) > 1:
        step = float(np.quantile(np.diff(common), 0.5, method="lower"))
    return step


def tie_counts(column: np.ndarray) -> np.ndarray:
    """How often each distinct value of a column occurs."""
    return np.unique(column[~np.isnan(column)], return_counts=True)[1]


def working_steps(columns: np.ndarray, steps: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """The rounding steps (d,) of `columns` (d, n) that have these standard deviations, widened where values heap.

    A column with a value far more common than the others, as from repeated rows or many exact zeros, gets at least the
    usual gap to a row's nearest neighbour. Under a learnt prior the posterior would otherwise be improper.
    """
    ties = [tie_counts(column) for column in columns]
    # Chance gives a rounded column's commonest level several times the rows of a typical one.
    ratios = np.where(steps > 0, 12, 4)
    heaped = np.array([counts.max() / np.median(counts) for counts in ties]) >= ratios
    if not heaped.any():
        return steps
    rows = np.unique(np.nan_to_num(columns.T / deviations), axis=0)
    rows = rows[:: -(-len(rows) // (10 * _ROWS))]
    some = rows[:: -(-len(rows) // _ROWS)]
    gaps = np.abs(some - rows[KDTree(rows).query(some, k=2)[1][:, 1]])
    spacing = np.array([np.median(gap[gap > 0]) if gap.any() else 0.0 for gap in gaps.T])
    return np.maximum(steps, heaped * spacing * deviations)


def needed_steps(columns: np.ndarray, steps: np.ndarray, scale: np.ndarray, degrees: float) -> np.ndarray:
    """The steps of the columns in which a fixed inverse-Wishart prior would not itself prevent a spike, or else 0."""
    most = np.array([tie_counts(column).max() for column in columns])
    return steps * (np.diag(scale) / (degrees + most) < steps**2 / 12)


def dither(columns: np.ndarray, steps: np.ndarray) -> None:
    """Spread the rows that share a value evenly over its step (d,), in place and in a fixed but patternless order.

    A value's rows keep their mean, so this adds the rounding's variance to a column and next to no noise.
    """
    rng = np.random.default_rng(0)
    for column, step in zip(columns, steps, strict=True):
        if step:
            rows = rng.permutation(np.flatnonzero(~np.isnan(column)))
            rows = rows[np.argsort(column[rows], kind="stable")]
            _, firsts, counts = np.unique(column[rows], return_index=True, return_counts=True)
            places = np.arange(len(rows)) - firsts.repeat(counts) + 0.5
            column[rows] += step * (places / counts.repeat(counts) - 0.5)
