"""Local scales of the posterior, which precondition NUTS and ADVI.

Given the labels, the clusters' own parameters are independent of each other, and their information is known without
the rows: it is the curvature of the log posterior at statistics equal to their expectations.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesmix.bayes.density.coordinates import WARP, layout_of, pull_levels, pull_statistics, to_mixtures, to_state
from bayesmix.bayes.density.log_density import log_posterior, log_prior
from bayesmix.bayes.density.records import NOISE, TAIL, Observed, ScaledPrior

_STEP = 1e-6
_WEAKEST = 0.25  # No direction is taken to have a standard deviation above 2.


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
    hyper, n, d = blocks(layout.hyper, layout.size, 1)[0], sizes.sum(), prior.d
    # The rows also inform the tails and the noise, by about this much.
    from_rows = {
        TAIL: n * d * (d + 2) / (2 * (values[TAIL] + d + 1) ** 2),
        NOISE: n * values[NOISE] / (1 + values[NOISE]),
    }
    for place, which in enumerate(which for which, scalar in enumerate(prior.hyper) if scalar.learnt and len(hyper)):
        hyper[place, place] += from_rows.get(which, 0.0)
    return Curvature(own, blocks(layout.shared, layout.hyper, 1)[0], hyper)


def roots(information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Matrices ``narrow`` and ``wide``: ``narrow @ narrow.T`` is the information, and ``wide @ wide.T`` its inverse.

    The information is first made positive definite, in units that do not depend on the coordinates' scales.
    """
    scale = np.sqrt(np.maximum(np.abs(np.diagonal(information, axis1=-2, axis2=-1)), _WEAKEST))[..., :, None]
    values, vectors = np.linalg.eigh(information / scale / scale.mT)
    weakest = _WEAKEST * ((vectors / scale) ** 2).sum(axis=-2)
    values = np.sqrt(np.maximum(np.abs(values), np.clip(weakest, 1e-8, 1)))[..., None, :]
    return scale * vectors * values, vectors / scale / values


def stick_deviations(sizes: np.ndarray, sticks: int) -> np.ndarray:
    """The posterior standard deviation of each stick's coordinate, or 0 where no rows lie on one side of it."""
    here, later = sizes[:sticks], (sizes.sum() - np.cumsum(sizes))[:sticks]
    used = (here > 0) & (later > 0)
    here, later = np.maximum(here, 1), np.maximum(later, 1)
    return used * np.sqrt((1 / here + 1 / later) / (1 + (np.log(here / later) / WARP) ** 2))


def wide_directions(
    slope: Callable[[np.ndarray], np.ndarray], size: int, most: int, widest: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The directions (m, size) in which unknown labels leave the posterior wider, and its standard deviations there.

    `slope` is the gradient in coordinates that make the complete-data information the identity. The observed
    information falls short of that in few directions (Louis 1982), which Lanczos's method finds first.
    """
    (basis, images), direction = np.zeros((2, min(size, most), size)), rng.standard_normal(size)
    for step in range(len(basis)):
        for _ in range(2):
            direction -= direction @ basis.T @ basis
            direction /= np.linalg.norm(direction)
        basis[step], images[step] = (
            direction,
            np.nan_to_num(slope(-direction) - slope(direction), posinf=0, neginf=0) / 2,
        )
        direction, last = images[step] + 1e-6 * rng.standard_normal(size), slice(step - 9, step + 1)
        if step % 10 == 9 and np.linalg.eigvalsh(basis[last] @ images[last].T)[0] > 0.85:
            break
    products = basis[: step + 1] @ images[: step + 1].T
    values, vectors = np.linalg.eigh((products + products.T) / 2)
    return vectors.T[values < 0.9] @ basis[: step + 1], values[values < 0.9].clip(widest**-2) ** -0.5
