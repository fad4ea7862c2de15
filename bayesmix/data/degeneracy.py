"""Tables on which a fit would degenerate: too few distinct rows, a column that others determine, or a far outlier."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.thresholds import REMOTE_DEVIATIONS
from bayesmix.data.dependence import find_dependence
from bayesmix.data.description import Summaries
from bayesmix.data.rounding import SAMPLE, thin
from bayesmix.data.tables import Table

_FARTHEST = 1e9  # In typical deviations. Beyond this, centring costs the other rows too many of their digits.


def count_distinct(columns: np.ndarray, enough: int) -> int:
    """The number of distinct rows with an observed cell in `columns` (d, n), counted no further than `enough`."""
    seen: set[bytes] = set()
    first, size = 0, 2 * enough
    while first < columns.shape[1] and len(seen) < enough:
        rows = pd.DataFrame(np.nan_to_num(columns[:, first : first + size].T, nan=np.inf) + 0.0)
        seen.update(row.tobytes() for row in (rows.drop_duplicates() if first else rows).to_numpy())
        seen.discard(np.full(len(columns), np.inf).tobytes())
        first, size = first + size, SAMPLE
    return min(len(seen), enough)


def check_distinct(columns: np.ndarray, n_components: int) -> None:
    """Refuse more components than distinct rows."""
    if n_components > 1 and (distinct := count_distinct(columns, n_components)) < n_components:
        raise ValueError(
            f"The data have only {distinct} distinct rows, fewer than n_components={n_components}. Ask for fewer."
        )


def find_outlier(columns: np.ndarray, counted: Any, typical: np.ndarray, table: Table) -> str:
    """Name the farthest cell if it stands almost alone, and refuse one that is too far to compute with."""
    message, farthest = "", REMOTE_DEVIATIONS
    for j, column in enumerate(columns):
        values = column[counted]
        if np.nanmax(values) - np.nanmin(values) <= farthest * typical[j]:
            continue
        distances = np.abs(values - np.nanmedian(thin(values))) / typical[j]
        place = np.nanargmax(np.nan_to_num(distances))
        row, distance = np.arange(len(column))[counted][place], distances[place]
        cell = f"Column {table.names[j]!r} is {table.values[row, j]:g} in row {table.labels[row]}"
        if distance > _FARTHEST:
            raise ValueError(
                f"{cell}, an outlier too far from the other values to fit beside them. "
                "If it is a code for a missing cell, make it NaN."
            )
        if distance > farthest and (distances > distance / 2).sum() <= min(3, len(values) / 10):
            message, farthest = f"{cell}, a far outlier.", distance
    return message


def find_too_wide(columns: np.ndarray) -> str:
    """A sentence on `columns` (d, n) that have too few rows for a full covariance; otherwise nothing."""
    d = len(columns)
    if d <= 1 or (distinct := count_distinct(columns, d + 1)) > d:
        return ""
    return (
        f"The data have {d} columns but only {distinct} distinct rows, too few to estimate a full covariance. "
        "Use fewer columns, a diagonal covariance_type or a prior."
    )


def find_collinear(values: np.ndarray, summaries: Summaries, names: list[str]) -> str:
    """A sentence on a column of `values` (n, d) that the others determine; otherwise nothing."""
    _, deviations, resolution, typical = summaries
    find = partial(find_dependence, typical=typical, deviations=deviations, resolution=resolution)
    # Independence in a sample of the rows proves it for all of them; dependence does not.
    if len(values) > SAMPLE and not find(thin(values.T).T):
        return ""
    dependence = find(values)
    return dependence.sentence(names) if dependence else ""
