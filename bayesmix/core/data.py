"""Data made ready for fitting: checked for degeneracy, centred, scaled, and stored column by column."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.structures import Structure, resolve
from bayesmix.core.tables import Table, listed, read_table, read_weights

_SAMPLE = 50_000  # Rows enough to show a column's resolution and typical spread.
_REMOTE = 15.0  # In typical deviations, so about ten standard deviations of a Gaussian.
_FARTHEST = 1e9  # Beyond this, centring costs the other rows too many of their digits.


@dataclass(frozen=True)
class Data:
    """Rows ready for the kernel. A value in the user's units is ``center + scale * column``.

    Attributes
    ----------
    columns : (d, n) array
        With NaN for a missing cell.
    center, scale : (d,) arrays
        The columns' means and standard deviations. Unless the structure is scale free, all columns share one scale:
        the root of the mean variance.
    names, index, named
        Column names (x0, x1, ... unless `named`) and row labels.
    missing : bool
    resolution : (d,) array
        The step to which each column is rounded, in the user's units; 0 where it is continuous.
    deviations : (d,) array
        The columns' standard deviations in the user's units.
    typical : (d,) array
        A typical distance from each column's median, which outliers do not inflate, in the user's units.
    singular : str
        Why the columns' covariance matrix is singular, with the remedy; empty if it is not.
    remote : str
        A sentence on a far outlier; empty if there is none.
    weights : (n,) array, or an empty one for ones
    """

    columns: np.ndarray
    center: np.ndarray
    scale: np.ndarray
    names: list[str]
    index: pd.Index
    missing: bool
    resolution: np.ndarray
    deviations: np.ndarray
    typical: np.ndarray
    named: bool = False
    singular: str = ""
    remote: str = ""
    weights: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @property
    def collinear(self) -> bool:
        """Whether the cause of `singular` is a linear relation, and not too few rows."""
        return self.singular.startswith("Column")


def prepare(
    X: Any,
    structure: Structure | str,
    sample_weight: Any = None,
    *,
    n_components: int = 1,
    allow_singular: bool = False,
) -> Data:
    """Check `X` for fitting, then centre and scale it as the structure allows.

    Parameters
    ----------
    X : array, Series, DataFrame or Table
    structure : Structure, or a `covariance_type`
    sample_weight : (n,) array, optional
        Frequency weights. Every check and summary treats them as repeated rows.
    n_components : int
        Data with fewer distinct rows are refused.
    allow_singular : bool
        Whether to report collinear columns, or too few rows for the columns, in `Data.singular` and not by an error.
        Diagonal structures always allow them.
    """
    table = X if isinstance(X, Table) else read_table(X)
    n, d = table.values.shape
    structure = resolve(structure, d) if isinstance(structure, str) else structure
    weights = read_weights(sample_weight, table.labels)
    if n == 1:
        raise ValueError("The data have 1 sample (row); a fit needs more. One variable goes in as one column.")
    columns = np.empty((d, n))
    for first in range(0, n, 4096):  # Transposing in blocks stays within the cache.
        columns[:, first : first + 4096] = table.values[first : first + 4096].T
    counted = weights > 0 if len(weights) and not weights.all() else slice(None)
    center, deviations, resolution, typical = np.transpose(
        [_describe(column[counted], weights[counted], name) for column, name in zip(columns, table.names, strict=True)]
    )
    scale = _common_scale(deviations, structure)
    columns -= center[:, None]
    columns /= scale[:, None]
    remote = _find_outlier(columns, counted, typical / scale, table)
    # Leaving out rows of no weight takes a copy, so of very many rows only a million are checked.
    kept = columns[:, counted if isinstance(counted, slice) else np.flatnonzero(counted)[:: 1 + n // (20 * _SAMPLE)]]
    _check_distinct(kept, n_components)
    singular = _find_singularity(kept, typical / scale, table.names)
    if singular and not (allow_singular or structure.diagonal):
        raise ValueError(singular)
    missing = any(np.isnan(column).any() for column in columns)
    return Data(
        columns,
        center.copy(),
        scale,
        table.names,
        table.labels,
        missing,
        resolution.copy(),
        deviations.copy(),
        typical.copy(),
        table.named,
        singular,
        remote,
        weights,
    )


def _common_scale(deviations: np.ndarray, structure: Structure) -> np.ndarray:
    """What to divide each column by, given its standard deviation (d,)."""
    if structure.scale_free:
        return deviations.copy()
    return np.full(len(deviations), math.hypot(*deviations) / math.sqrt(len(deviations)))


def count_distinct(columns: np.ndarray, enough: int) -> int:
    """The number of distinct rows with an observed cell in `columns` (d, n), counted no further than `enough`."""
    seen: set[bytes] = set()
    first, size = 0, 2 * enough
    while first < columns.shape[1] and len(seen) < enough:
        rows = pd.DataFrame(np.nan_to_num(columns[:, first : first + size].T, nan=np.inf) + 0.0)
        seen.update(row.tobytes() for row in (rows.drop_duplicates() if first else rows).to_numpy())
        seen.discard(np.full(len(columns), np.inf).tobytes())
        first, size = first + size, _SAMPLE
    return min(len(seen), enough)


def _check_distinct(columns: np.ndarray, n_components: int) -> None:
    """Refuse more components than distinct rows."""
    if n_components > 1 and (distinct := count_distinct(columns, n_components)) < n_components:
        raise ValueError(
            f"The data have only {distinct} distinct rows, fewer than n_components={n_components}. Ask for fewer."
        )


def _thin(values: np.ndarray) -> np.ndarray:
    """At most `_SAMPLE` of the rows, which are on the last axis. The choice is fixed but follows no period."""
    n = values.shape[-1]
    return values if n <= _SAMPLE else values[..., np.sort(np.random.default_rng(0).choice(n, _SAMPLE, replace=False))]


def _describe(column: np.ndarray, weights: np.ndarray, name: str) -> tuple[float, float, float, float]:
    """A column's mean, standard deviation, resolution, and a typical deviation that outliers do not inflate."""
    if (absent := np.isnan(column)).any():
        column, weights = column[~absent], weights[~absent] if len(weights) else weights
    if not len(column):
        raise ValueError(f"Column {name!r} is empty: every cell is missing. Leave it out.")
    low, high = float(column.min()), float(column.max())
    if high - low <= 4 * np.spacing(max(abs(low), abs(high))):
        raise ValueError(f"Column {name!r} is constant (always {low:g}), so it has no variance to fit. Leave it out.")
    if not 1e-140 < high - low < 1e140:
        raise ValueError(
            f"Column {name!r} runs from {low:g} to {high:g}, so its variance is beyond floating point. "
            "Change its units, or correct the extreme cell."
        )
    shares = weights if len(weights) else None
    levels, level = np.unique(_thin(column), return_inverse=True)
    counts = np.bincount(level, None if shares is None else _thin(shares))
    if len(column) <= _SAMPLE:  # Sums over sorted levels are the same to the last bit in any order of the rows.
        column, shares = levels, counts.astype(float)
    middle = levels[(len(levels) - 1) // 2]
    deviations = column - middle
    shift = np.average(deviations, weights=shares)
    deviations -= shift
    deviation = math.sqrt(np.average(np.square(deviations, out=deviations), weights=shares))
    if len(levels) == 1:
        return middle + shift, deviation, 0.0, deviation
    typical = np.sort(np.abs(levels - middle))[len(levels) // 2]
    return middle + shift, deviation, _resolution(levels, counts), typical


def _resolution(levels: np.ndarray, counts: np.ndarray) -> float:
    """The rounding step of a column with these sorted distinct values, or 0.

    It is the spacing of a grid that holds all the values. Failing that, as with transformed or unevenly spaced
    scales, it is the median gap between the common values, provided that most rows repeat a value.
    """
    gaps = np.diff(levels)
    gaps = gaps[gaps > max(1e-9 * gaps.max() / len(gaps), 4 * np.spacing(np.abs(levels).max()))]
    tied = counts.sum() >= max(2 * len(levels), 20)
    step = 0.0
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


def _find_outlier(columns: np.ndarray, counted: Any, typical: np.ndarray, table: Table) -> str:
    """Name the farthest cell if it stands almost alone, and refuse one that is too far to compute with."""
    message, farthest = "", _REMOTE
    for j, column in enumerate(columns):
        values = column[counted]
        if np.nanmax(values) - np.nanmin(values) <= farthest * typical[j]:
            continue
        distances = np.abs(values - np.nanmedian(_thin(values))) / typical[j]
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


def _find_singularity(columns: np.ndarray, typical: np.ndarray, names: list[str]) -> str:
    """Name a column that is a linear function of earlier ones on the complete rows, or say that rows are too few."""
    d, n = columns.shape
    if d == 1:
        return ""
    if (distinct := count_distinct(columns, d + 1)) <= d:
        return (
            f"The data have {d} columns but only {distinct} distinct rows, too few to estimate a full covariance. "
            "Use fewer columns, a diagonal covariance_type or a prior."
        )
    # Independence in a sample of the rows proves it for all of them; dependence does not.
    for part in [columns] if n <= _SAMPLE else [_thin(columns), columns]:
        if not (message := _find_collinear(part, typical, names)):
            break
    return message


def _find_collinear(columns: np.ndarray, typical: np.ndarray, names: list[str]) -> str:
    d, n = columns.shape
    middle = np.nan_to_num(pd.DataFrame(_thin(columns).T).median().to_numpy())
    products, complete = np.zeros((d + 1, d + 1)), 0
    for first in range(0, n, _SAMPLE):
        rows = (columns[:, first : first + _SAMPLE].T - middle) / typical
        rows = np.insert(rows[~np.isnan(rows).any(axis=1)], 0, 1.0, axis=1)
        # Scaling a row keeps the rank, and stops one far row from making all columns look alike.
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        products += rows.T @ rows
        complete += len(rows)
    if complete < n and complete < 2 * d + 2:
        return ""
    lengths = np.sqrt(np.diag(products))
    if not lengths.all():
        return ""
    products /= np.outer(lengths, lengths)
    lower = np.zeros_like(products)
    for j in range(d + 1):
        residual = products[j:, j] - lower[j:, :j] @ lower[j, :j]
        if residual[0] < 1e-12:
            slopes = np.linalg.solve(products[:j, :j], products[:j, j])[1:]
            if not (others := [names[i] for i in np.flatnonzero(np.abs(slopes) > 1e-4)]):
                return ""
            return (
                f"Column {names[j - 1]!r} is collinear: it is a linear function of {listed(others)}, so a full "
                "covariance is singular. Leave one of these columns out."
            )
        lower[j:, j] = residual / math.sqrt(residual[0])
    return ""
