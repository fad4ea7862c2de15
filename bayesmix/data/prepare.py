"""Data made ready for fitting: checked for degeneracy, centred, scaled, and stored column by column."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesmix.data.categories import check_levels
from bayesmix.data.chunk import NO_CODES, NO_LIMITS, Chunk
from bayesmix.data.coding import Coding
from bayesmix.data.dependence import find_dependence
from bayesmix.data.heaps import read_heaps
from bayesmix.data.labels import Header
from bayesmix.data.powers import read_powers
from bayesmix.data.rounding import SAMPLE, resolution_of, thin
from bayesmix.data.tables import Table
from bayesmix.data.tally import Tally
from bayesmix.data.transform import Transform

_REMOTE = 15.0  # In typical deviations, so about ten standard deviations of a Gaussian.
_FARTHEST = 1e9  # Beyond this, centring costs the other rows too many of their digits.


@dataclass(frozen=True)
class Data:
    """Rows ready for the kernel.

    Attributes
    ----------
    columns : (d, n) array
        The numeric columns, transformed, with NaN for a cell that is missing or on a heap.
    codes, limits
        As in `Chunk`.
    coding : Coding or None
        None for plain numbers.
    values : (n, columns) array
        The rows as their `Table` has them, but with NaN for each code of a missing cell.
    transform : Transform
        By any powers, and the columns' means and standard deviations. "The user's units" below are after the powers.
        Unless the model is scale free, all columns share one scale:
        the root of the mean variance.
    header, index
        The labels of the columns and of the rows.
    missing : bool
    resolution : (d,) array
        The step to which each column is rounded, in the user's units; 0 where it is continuous.
    deviations : (d,) array
        The columns' standard deviations in the user's units.
    typical : (d,) array
        A typical distance from each column's median, which outliers do not inflate, in the user's units.
    weights : (n,) array, or an empty one for ones
    too_wide, collinear, remote : str
        Each is empty, or a sentence: on too few rows for a full covariance, on a column that others determine, and on a
        far outlier.
    """

    columns: np.ndarray
    codes: np.ndarray
    limits: np.ndarray
    coding: Coding | None
    values: np.ndarray
    transform: Transform
    header: Header
    index: pd.Index
    missing: bool
    resolution: np.ndarray
    deviations: np.ndarray
    typical: np.ndarray
    weights: np.ndarray
    too_wide: str
    collinear: str
    remote: str

    @property
    def d(self) -> int:
        """The number of numeric columns."""
        return len(self.header.names)

    @property
    def chunk(self) -> Chunk:
        """All the rows, as the kernel takes them."""
        return Chunk(self.columns, self.weights, self.missing, 0, self.columns.shape[1], self.codes, self.limits)

    @property
    def table(self) -> Table:
        """The rows in the user's units."""
        return Table(self.values, self.header, self.index)

    def take(self, rows: np.ndarray) -> Self:
        """The rows at these positions, described as all of them are."""
        own = self.chunk.take(rows)
        arrays: dict[str, Any] = {"columns": own.columns, "codes": own.codes, "weights": own.weights}
        return replace(self, values=self.values[rows], index=self.index[rows], **arrays)

    @property
    def log_jacobian(self) -> float:
        """What to add to the log-likelihood of `columns` to state it in the user's units."""
        return self.transform.total_log_jacobian(self.chunk)

    @property
    def singular(self) -> str:
        """Why the columns' covariance matrix is singular, with the remedy; empty if it is not."""
        return self.too_wide or self.collinear


def prepare(
    table: Table,
    scale_free: bool,
    weights: np.ndarray | None = None,
    n_components: int = 1,
    powers: Any = None,
    heaps: Any = False,
) -> Data:
    """Check a table for fitting, then transform, centre and scale it.

    Parameters
    ----------
    table : Table
    scale_free : bool
        Whether the model lets each column have a scale of its own.
    weights : (n,) array, optional
        Checked weights. Every check and summary treats them as repeated rows.
    n_components : int
        Data with fewer distinct rows are refused.
    powers : optional
        The user's `transform`, or the `Powers` that were made from it.
    heaps : bool or dict
        The user's argument.
    """
    n, d, header = len(table.values), len(table.names), table.header
    weights = np.zeros(0) if weights is None else weights
    if n == 1:
        raise ValueError("The data have 1 sample (row); a fit needs more. One variable goes in as one column.")
    for (name, levels), column in zip(header.categories.items(), table.values.T[d:], strict=False):
        check_levels(name, levels, round(~np.isnan(column) @ (weights.clip(1) if len(weights) else np.ones(n))))
    if len(header.groups) > n_components:
        raise ValueError(
            f"labels name {len(header.groups)} clusters, so n_components must be at least that; got {n_components}."
        )
    found, edges = read_heaps(heaps, table.values, header, weights), np.full((2, d), np.nan)
    coding, whole, codes = Coding.of(header, found, table.values, weights), table.values, NO_CODES
    if coding:
        whole, (numbers, codes) = coding.without_codes(whole), coding.split(whole)
        table = table._replace(values=numbers)
    for heap in (heap for heap in found if heap.side):
        edges[int(heap.side > 0), heap.column] = heap.edge
    powers = read_powers(powers, table, weights, edges)
    columns, values = np.empty((d, n)), powers.forward(table.values) if powers else table.values
    for first in range(0, n, 4096):  # Transposing in blocks stays within the cache.
        columns[:, first : first + 4096] = values[first : first + 4096].T
    counted = weights > 0 if len(weights) and not weights.all() else slice(None)
    described = [_describe(own, weights, name) for own, name in zip(columns, table.names, strict=True)]
    center, deviations, resolution, typical = np.reshape(described, (d, 4)).T
    for j in np.flatnonzero(~np.isnan(powers.powers)) if powers else ():
        # A step's width changes along the column. Ties can form a spike where it is wide, so take one of those.
        tally = Tally.of(table.values[:, j], weights)
        log_slopes = powers.take(j).log_slopes(tally.levels)
        wide = np.quantile(log_slopes, 0.9, weights=tally.counts, method="inverted_cdf")
        resolution[j] = resolution_of(*tally) * np.exp(wide)
    scale = deviations.copy() if scale_free else np.full(d, math.hypot(*deviations) / math.sqrt(d or 1))
    transform = Transform(center.copy(), scale, powers)
    transform.linear.forward(columns.T, out=columns.T)
    remote = _find_outlier(columns, counted, typical / transform.scale, table)
    # Leaving out rows of no weight takes a copy, so of very many rows only a million are checked.
    kept = counted if isinstance(counted, slice) else np.flatnonzero(counted)[:: 1 + n // (20 * SAMPLE)]
    _check_distinct(Chunk(columns, weights, True, 0, n, codes).cells()[:, kept], n_components)
    too_wide, collinear = _find_too_wide(columns[:, kept]), ""
    if d > 1 and not too_wide:
        find = partial(
            find_dependence, typical=typical, deviations=deviations, resolution=resolution, names=table.names
        )
        # Independence in a sample of the rows proves it for all of them; dependence does not.
        collinear = (n <= SAMPLE or find(thin(values[kept].T).T)) and find(values[kept])
        collinear = collinear and collinear.replace("collinear:", "collinear once transformed:", int(bool(powers)))
    return Data(
        columns=columns,
        codes=codes,
        limits=coding.limits(transform) if coding else NO_LIMITS,
        coding=coding,
        values=whole,
        transform=transform,
        header=header,
        index=table.labels,
        missing=any(np.isnan(column).any() for column in columns),
        resolution=resolution.copy(),
        deviations=deviations.copy(),
        typical=typical.copy(),
        weights=weights,
        too_wide=too_wide,
        collinear=collinear,
        remote=remote,
    )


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


def _check_distinct(columns: np.ndarray, n_components: int) -> None:
    """Refuse more components than distinct rows."""
    if n_components > 1 and (distinct := count_distinct(columns, n_components)) < n_components:
        raise ValueError(
            f"The data have only {distinct} distinct rows, fewer than n_components={n_components}. Ask for fewer."
        )


def _describe(column: np.ndarray, weights: np.ndarray, name: str) -> tuple[float, float, float, float]:
    """A column's mean, standard deviation, resolution, and a typical deviation that outliers do not inflate."""
    levels, counts = Tally.of(column, weights)
    if not len(levels):
        raise ValueError(f"Column {name!r} is empty: every cell is missing. Leave it out.")
    low, high = float(levels[0]), float(levels[-1])
    if high - low <= 4 * np.spacing(max(abs(low), abs(high))):
        raise ValueError(f"Column {name!r} is constant (always {low:g}), so it has no variance to fit. Leave it out.")
    if not 1e-140 < high - low < 1e140:
        raise ValueError(
            f"Column {name!r} runs from {low:g} to {high:g}, so its variance is beyond floating point. "
            "Change its units, or correct the extreme cell."
        )
    # Sums over sorted levels are the same to the last bit in any order of the rows.
    middle = levels[(len(levels) - 1) // 2]
    deviations = levels - middle
    typical = np.partition(np.abs(deviations), len(levels) // 2)[len(levels) // 2]
    shift = np.average(deviations, weights=counts)
    deviations -= shift
    deviation = math.sqrt(np.average(np.square(deviations, out=deviations), weights=counts))
    return middle + shift, deviation, resolution_of(levels, counts), typical


def _find_outlier(columns: np.ndarray, counted: Any, typical: np.ndarray, table: Table) -> str:
    """Name the farthest cell if it stands almost alone, and refuse one that is too far to compute with."""
    message, farthest = "", _REMOTE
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


def _find_too_wide(columns: np.ndarray) -> str:
    d = len(columns)
    if d <= 1 or (distinct := count_distinct(columns, d + 1)) > d:
        return ""
    return (
        f"The data have {d} columns but only {distinct} distinct rows, too few to estimate a full covariance. "
        "Use fewer columns, a diagonal covariance_type or a prior."
    )
