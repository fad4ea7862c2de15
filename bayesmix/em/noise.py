"""The rows' own moments, and from them the box over which a noise component is uniform."""

from functools import partial
from typing import Any

import numpy as np

from bayesmix.data.chunk import Chunk
from bayesmix.data.prepare import Data
from bayesmix.em.rows import Rows
from bayesmix.mixture.records import Factored, noise_offsets


def moments_of(rows: Rows, data: Data, full: bool) -> tuple[np.ndarray, np.ndarray]:
    """The scaled rows' mean and covariance. Missing cells count as independent of the observed ones."""
    variances = (data.deviations / data.transform.scale) ** 2
    standard = Factored.of(
        np.ones(1), np.zeros((1, data.d)), (np.diag(variances) if full else variances[:, None])[None]
    )
    _, _, (n,), _, (sums,), (scatter,), _, _ = rows.statistics(
        [(standard, partial(noise_offsets, np.zeros(0), np.zeros(0), 1))]
    )[0]
    mean = sums / n
    covariance = scatter - n * np.outer(mean, mean) if full else np.diag(scatter[:, 0] - n * mean**2)
    covariance /= n - 1 if n > 2 else n
    return mean, np.diag(np.diag(covariance)) if data.singular else covariance


def noise_box(rows: Rows, data: Data, noise: Any) -> np.ndarray:
    """The centre and sides (2, d) of a box with the scaled rows' proportions and the volume `noise`; (2, 0) for False.

    For True that is the smaller of the boxes around the rows along the columns and along the principal axes.
    """
    if noise and not data.d:
        raise ValueError("noise=True needs a numeric column, in which a row can stray. Leave it out.")
    if not noise:
        return np.zeros((2, 0))
    bounds = rows.reduce(partial(_extent, np.eye(data.d)), _widen)
    sides = np.log(np.ptp(bounds, axis=0))
    log_volume = sides.sum()
    if noise is not True:
        log_volume = np.log(noise) - np.log(data.transform.stretch()).sum()
    elif not (rows.missing or data.singular):
        relative = data.transform.scale / data.transform.scale.max()
        axes = relative[:, None] * np.linalg.eigh(moments_of(rows, data, True)[1] * np.outer(relative, relative))[1]
        extent = np.ptp(rows.reduce(partial(_extent, axes), _widen), axis=0)
        log_volume = min(log_volume, np.log(extent / relative).sum())
    return np.array([bounds.mean(axis=0), np.exp(sides + (log_volume - sides.sum()) / data.d)])


def _extent(axes: np.ndarray, part: Chunk) -> np.ndarray:
    """The least and greatest coordinates (2, d) along the axes, which must be the columns' if cells are missing."""
    columns = part.arrays()[0]
    scores = columns if part.missing else axes.T @ columns
    return np.array([np.fmin.reduce(scores, axis=1, initial=np.nan), np.fmax.reduce(scores, axis=1, initial=np.nan)])


def _widen(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.array([np.fmin(first[0], second[0]), np.fmax(first[1], second[1])])
