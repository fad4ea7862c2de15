"""Local scales of the posterior, which precondition NUTS and ADVI.

Given the labels, the clusters' own parameters are independent of each other, and their information is known without
the rows: it is the curvature of the log posterior at statistics equal to their expectations.
"""

from typing import NamedTuple

import numpy as np

from bayesmix.bayes.components import information_from_rows
from bayesmix.bayes.density.coordinates import WARP, layout_of, pull_levels, pull_statistics, to_mixtures, to_state
from bayesmix.bayes.density.log_density import log_posterior, log_prior
from bayesmix.bayes.density.records import Observed, ScaledPrior

_STEP = 1e-6


class Curvature(NamedTuple):
    """Information matrices: (slots, block, block) for the slots, one for the shared parts, one for the rest."""

    own: np.ndarray
    shared: np.ndarray
    hyper: np.ndarray


def curvature(
    prior: ScaledPrior, vector: np.ndarray, sizes: np.ndarray, widest: float = np.inf, rows: Observed | None = None
) -> Curvature:
    """The diagonal blocks of the complete-data information at ``vector``, for slots of these sizes.

    Of a block that is wider than `widest`, a slot's keeps only the mean, and any other nothing. Given the `rows`, it is
    their observed information, which is far less where a cluster lacks most of a column's cells.
    """
    layout = layout_of(prior)
    _, centres, covariances, (values,), (log_levels,) = to_mixtures(prior, vector[None])
    scatters = sizes[:, None, None] * covariances[0]

    def gradient(point: np.ndarray) -> np.ndarray:
        if rows is not None:
            return log_posterior(prior, point, rows.chunk, rows.offsets)[1]
        state, slope = to_state(prior, point), log_prior(prior, point)[1]
        gaps = centres[0] - state.means
        sums = sizes[:, None] * gaps
        pull_statistics(prior, point, state, sizes, sums, scatters + sums[:, :, None] * gaps[:, None, :], slope)
        pull_levels(prior, state, sizes[:, None] * np.exp(log_levels), slope)
        return slope

    def blocks(start: int, stop: int, count: int, least: int = 0) -> np.ndarray:
        # The blocks do not interact, so one difference serves the same coordinate of all of them.
        size = (stop - start) // count
        width = size if size <= widest else least
        out = np.empty((count, width, width))
        for j in range(width):
            step = np.zeros(len(vector))
            step[start + j : stop : size] = _STEP
            out[:, j] = (gradient(vector - step) - gradient(vector + step))[start:stop].reshape(count, size)[:, :width]
        return np.nan_to_num(out + out.mT, nan=0, posinf=0, neginf=0) / (4 * _STEP)

    own = blocks(layout.sticks, layout.shared, prior.slots, prior.d)
    hyper = blocks(layout.hyper, layout.size, 1)[0]
    from_rows = information_from_rows(prior, values, sizes.sum())
    for place, which in enumerate(which for which, scalar in enumerate(prior.hyper) if scalar.learnt and len(hyper)):
        hyper[place, place] += from_rows.get(which, 0.0)
    return Curvature(own, blocks(layout.shared, layout.hyper, 1)[0], hyper)


def stick_deviations(sizes: np.ndarray, sticks: int) -> np.ndarray:
    """The posterior standard deviation of each stick's coordinate, or 0 where no rows lie on one side of it."""
    here, later = sizes[:sticks], (sizes.sum() - np.cumsum(sizes))[:sticks]
    used = (here > 0) & (later > 0)
    here, later = np.maximum(here, 1), np.maximum(later, 1)
    variances = (1 / here + 1 / later) / (1 + (np.log(here / later) / WARP) ** 2)
    return np.where(used, np.sqrt(variances), 0.0)
