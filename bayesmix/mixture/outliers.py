"""How unusual a row is, on one scale for every set of observed cells.

Densities over different columns have different units, so they cannot be ranked against each other. But within one
Gaussian, twice the fall of the log density from its peak is chi-square. A row's *surprise* is that fall, measured from
the components' mean peak on the row's own columns, as a normal score (Wilson and Hilferty 1931). Among rows that have
the same cells, it ranks exactly as the density does. Under powers that is the density of the transformed columns, and
Student-t clusters count as Gaussians, since their own density hardly tells a far row from an absurd one.
"""

import numpy as np

from bayesmix.core.thresholds import ATYPICAL_LEAST_SURPRISE, ATYPICAL_SHARE
from bayesmix.mixture.predictor import Predictor
from bayesmix.mixture.records import Mixture
from bayesmix.mixture.simulation import simulate

# The shares of rows at which a fit that does not keep its rows remembers their surprise.
SHARES = np.r_[0, 1e-5, 1e-4, np.arange(1, 10) / 1000, np.arange(2, 40) / 200, np.arange(4, 21) / 20]


def surprise(mixture: Mixture, estimate: Mixture, values: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
    """Each row's surprise (n,) under a mixture that the one draw `estimate` sums up; -inf if it has no cell.

    A background is left out. Its constant density changes no rank, but would tie all the far rows.
    """
    coding, numbers = mixture.coding, values
    if coding:  # A label says nothing of how unusual a row is, and a censored cell has no height to fall from.
        values = values[:, : len(coding.header.columns)]
        numbers, codes = coding.split(values)
        values = coding.without_intervals(values)
    with np.errstate(over="ignore"):
        log_densities = Predictor(mixture.with_background(None)._replace(tails=None), n_jobs).log_density(values)
    log_densities -= mixture.powers.log_slopes(numbers).sum(axis=1) if mixture.powers else 0
    absent, weights = np.isnan(numbers), estimate.weights[0] / estimate.weights.sum()
    patterns, pattern_of = absent[:1], np.zeros(1, int)
    if absent.any():
        _, firsts, pattern_of = np.unique(np.packbits(absent, axis=1), axis=0, return_index=True, return_inverse=True)
        patterns = absent[firsts]
    # Each component as a draw of its own, at the origin, gives its height there.
    alone = Mixture(*estimate.arrays).map(lambda array: np.swapaxes(array[:, weights > 0], 0, 1), np.asarray)
    origin = np.where(patterns, np.nan, 0.0)
    peaks = Predictor(alone._replace(means=0 * alone.means)).evaluate(origin, False).log_densities
    peak = weights[weights > 0] @ peaks
    # Peaks of unequal height spread the fall further, as more columns would.
    cells, extra = (~patterns).sum(axis=1), 2 * weights[weights > 0] @ (peaks - peak) ** 2
    cells, extra, peak = cells[pattern_of], extra[pattern_of], peak[pattern_of]
    is_empty = cells == 0
    if coding and coding.variables:  # A discrete variable's log probability has a known mean and variance.
        seen, chances = (
            codes[: len(coding.variables)].T > 0,
            estimate.all_levels[0, : len(weights), : coding.bounds[-1]],
        )
        first, second = (
            weights @ np.add.reduceat(chances * np.log(chances.clip(1e-300)) ** power, coding.bounds[:-1], axis=1)
            for power in (1, 2)
        )
        peak, extra, is_empty = (
            peak + seen @ first,
            extra + 2 * seen @ (second - first**2),
            is_empty & ~seen.any(axis=1),
        )
    fall, degrees = 2 * (peak - log_densities) + extra, np.maximum(cells + extra, 1)
    scores = (np.cbrt(fall / degrees) - 1) * np.sqrt(4.5 * degrees) + np.sqrt(2 / (9 * degrees))
    return np.where(is_empty, -np.inf, scores)


def exceeded(scores: np.ndarray, shares: np.ndarray | float, weights: np.ndarray | None = None) -> np.ndarray:
    """The surprise that each of the `shares` of these rows exceeds."""
    order = np.argsort(-scores)[: np.isfinite(scores).sum()]
    if not len(order):
        raise ValueError("No reference row has an observed cell.")
    weights = np.ones(len(order)) if weights is None else weights[order]
    # The margin keeps a row that is itself the cut from passing it by a rounding error.
    return np.interp(shares, (weights.cumsum() - weights / 2) / weights.sum(), scores[order]) + 1e-6


def simulated_cuts(mixture: Mixture) -> np.ndarray:
    """The surprise that `SHARES` of an estimate's own rows exceed, for where nothing is known of any fitted rows."""
    return exceeded(surprise(mixture, mixture, simulate(mixture, 0, 20_000, np.random.default_rng(0))[0]), SHARES)


def atypical_above(cuts: np.ndarray) -> float:
    """The surprise that is far beyond the fitted rows', given theirs at `SHARES`."""
    return max(2 * float(np.interp(ATYPICAL_SHARE, SHARES, cuts)), ATYPICAL_LEAST_SURPRISE)
