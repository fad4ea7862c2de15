"""How unusual a row is, on one scale for every set of observed cells.

Densities over different columns have different units, so they cannot be ranked against each other. But within one
Gaussian, twice the fall of the log density from its peak is chi-square. A row's *surprise* is that fall, measured from
the components' mean peak on the row's own columns, as a normal score (Wilson and Hilferty 1931). Among rows that have
the same cells, it ranks exactly as the density does. Under powers that is the density of the transformed columns, and
Student-t clusters count as Gaussians, since their own density hardly tells a far row from an absurd one.
"""

import numpy as np

from bayesmix.mixture.predictor import Predictor
from bayesmix.mixture.records import Mixture

# The shares of rows at which a fit that does not keep its rows remembers their surprise.
SHARES = np.r_[0, 1e-5, 1e-4, np.arange(1, 10) / 1000, np.arange(2, 40) / 200, np.arange(4, 21) / 20]
_RARE = 0.001


def surprise(mixture: Mixture, estimate: Mixture, values: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
    """Each row's surprise (n,) under a mixture that the one draw `estimate` sums up; -inf if it has no cell.

    Noise is left out. Its constant density changes no rank, but would tie all the far rows.
    """
    values = mixture.powers.forward(values) if mixture.powers else values
    mixture, estimate = Mixture(*mixture.arrays), Mixture(*estimate.arrays)
    absent, weights = np.isnan(values), estimate.weights[0] / estimate.weights.sum()
    patterns, pattern_of = absent[:1], np.zeros(1, int)
    if absent.any():
        _, firsts, pattern_of = np.unique(np.packbits(absent, axis=1), axis=0, return_index=True, return_inverse=True)
        patterns = absent[firsts]
    # Each component as a draw of its own, at the origin, gives its height there.
    alone = estimate.map(lambda array: np.swapaxes(array[:, weights > 0], 0, 1), np.asarray)
    origin = np.where(patterns, np.nan, 0.0)
    peaks = Predictor(alone._replace(means=0 * alone.means)).evaluate(origin, False).log_densities
    peak = weights[weights > 0] @ peaks
    # Peaks of unequal height spread the fall further, as more columns would.
    cells, extra = (~patterns).sum(axis=1), 2 * weights[weights > 0] @ (peaks - peak) ** 2
    cells, extra, peak = cells[pattern_of], extra[pattern_of], peak[pattern_of]
    fall = 2 * (peak - Predictor(mixture, n_jobs).log_density(values)) + extra
    degrees = np.maximum(cells + extra, 1)
    scores = (np.cbrt(fall / degrees) - 1) * np.sqrt(4.5 * degrees) + np.sqrt(2 / (9 * degrees))
    return np.where(cells > 0, scores, -np.inf)


def exceeded(scores: np.ndarray, shares: np.ndarray | float, weights: np.ndarray | None = None) -> np.ndarray:
    """The surprise that each of the `shares` of these rows exceeds."""
    order = np.argsort(-scores)[: np.isfinite(scores).sum()]
    if not len(order):
        raise ValueError("No reference row has an observed cell.")
    weights = np.ones(len(order)) if weights is None else weights[order]
    # The margin keeps a row that is itself the cut from passing it by a rounding error.
    return np.interp(shares, (weights.cumsum() - weights / 2) / weights.sum(), scores[order]) + 1e-6


def atypical_above(cuts: np.ndarray) -> float:
    """The surprise that is far beyond the fitted rows', given theirs at `SHARES`: twice the rarest thousandth's.

    It is never below 6, which a row from the mixture itself reaches about once in a billion.
    """
    return 2 * max(float(np.interp(_RARE, SHARES, cuts)), 3.0)
