"""The rows' own moments, and the box over which a noise component is uniform."""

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
    """The centre and sides (2, d) of the noise component's box in scaled units, or (2, 0) without noise.

    The box spans each column's values. It reaches past a floor or a ceiling just so far that noise is censored there as
    often as all rows are. If `noise` is a number, the box keeps those proportions and has that volume.
    """
    if not noise:
        return np.zeros((2, 0))
    if not data.d:
        raise ValueError("noise=True needs a numeric column, in which a row can stray. Leave it out.")
    ends = rows.reduce(_extent, _widen)
    beyond, is_limit = np.zeros((2, data.d)), np.zeros((2, data.d), bool)
    for column, side, limit, share in data.limits:
        end = int(side > 0), int(column)
        ends[end], beyond[end], is_limit[end] = limit, share, True
    widths = (ends[1] - ends[0]) / (1 - beyond.sum(axis=0))
    if noise is not True:
        is_free = ~is_limit.all(axis=0)
        if not is_free.any():
            raise ValueError(
                f"noise={noise:g} states a volume, but every column's floor and ceiling fix it. Use noise=True."
            )
        log_excess = np.log(noise) - np.log(widths * data.transform.stretch()).sum()
        widths[is_free] *= np.exp(log_excess / is_free.sum())
    from_floor = ends[0] + widths * (0.5 - beyond[0])
    from_ceiling = ends[1] - widths * (0.5 - beyond[1])
    center = np.select([is_limit[0], is_limit[1]], [from_floor, from_ceiling], ends.mean(axis=0))
    return np.array([center, widths])


def _extent(part: Chunk) -> np.ndarray:
    """The least and greatest value (2, d) of each column."""
    columns = part.arrays()[0]
    return np.array([np.fmin.reduce(columns, axis=1, initial=np.nan), np.fmax.reduce(columns, axis=1, initial=np.nan)])


def _widen(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.array([np.fmin(first[0], second[0]), np.fmax(first[1], second[1])])
