"""How coarse the likelihood takes each column to be, so that tied values cannot form a spike.

The likelihood averages a row's log density over its rounding cell. That is never more than the cell's true probability
allows, so a component gains nothing by shrinking onto one level. For a row with missing cells that average is not
conjugate to the prior, so in a table that has any, the tied values themselves are spread over their cells.
"""

import numpy as np
from scipy.spatial import KDTree

from bayesmix.core.data import Data

_ROWS = 2000  # Whose nearest neighbours are found.


def _tie_counts(column: np.ndarray) -> np.ndarray:
    return np.unique(column[~np.isnan(column)], return_counts=True)[1]


def working_resolution(data: Data) -> np.ndarray:
    """Each column's rounding step in the user's units, (d,).

    A column with a value far more common than the others, as from repeated rows or many exact zeros, gets at least the
    usual gap to a row's nearest neighbour. Under a learnt prior the posterior would otherwise be improper.
    """
    ties = [_tie_counts(column) for column in data.columns]
    # Chance gives a rounded column's commonest level several times the rows of a typical one.
    ratios = np.where(data.resolution > 0, 12, 4)
    heaped = np.array([counts.max() / np.median(counts) for counts in ties]) >= ratios
    if not heaped.any():
        return data.resolution
    rows = np.unique(np.nan_to_num(data.columns.T * data.transform.scale / data.deviations), axis=0)
    rows = rows[:: -(-len(rows) // (10 * _ROWS))]
    some = rows[:: -(-len(rows) // _ROWS)]
    gaps = np.abs(some - rows[KDTree(rows).query(some, k=2)[1][:, 1]])
    spacing = np.array([np.median(gap[gap > 0]) if gap.any() else 0.0 for gap in gaps.T])
    return np.maximum(data.resolution, heaped * spacing * data.deviations)


def needed_resolution(data: Data, resolution: np.ndarray, scale: np.ndarray, degrees: float) -> np.ndarray:
    """``resolution`` in the columns where a fixed inverse-Wishart prior would not itself prevent a spike, or else 0."""
    most = np.array([_tie_counts(column).max() for column in data.columns])
    return resolution * (np.diag(scale) / (degrees + most) < resolution**2 / 12)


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
