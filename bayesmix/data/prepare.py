"""Data made ready for fitting: checked for degeneracy, centred, scaled, and stored column by column."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesmix.data.chunk import NO_LIMITS, Chunk
from bayesmix.data.coding import Coding
from bayesmix.data.degeneracy import check_distinct, find_collinear, find_outlier, find_too_wide
from bayesmix.data.description import Description, Summaries, describe, summarise
from bayesmix.data.labels import Header
from bayesmix.data.powers import Powers, read_powers
from bayesmix.data.rounding import SAMPLE, resolution_of
from bayesmix.data.tables import Table
from bayesmix.data.tally import Tally
from bayesmix.data.transform import Transform


@dataclass(frozen=True)
class Data:
    """Rows ready for the kernel.

    Attributes
    ----------
    columns : (d, n) array
        The numeric columns, transformed, with NaN for a cell that does not show its latent value.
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


def prepare(table: Table | Description, scale_free: bool, n_components: int = 1, powers: Any = None) -> Data:
    """Transform, centre and scale a table for one kind of model, and check that the model can be fitted to it.

    Parameters
    ----------
    table : Description, or a Table whose values are all taken as they are
    scale_free : bool
        Whether the model lets each column have a scale of its own.
    n_components : int
        Data with fewer distinct rows are refused.
    powers : optional
        The user's `transform`, or the `Powers` that were made from it.
    """
    description = table if isinstance(table, Description) else describe(table)
    table, weights, coding = description.table, description.weights, description.coding
    n, d, n_labels = len(table.values), len(table.names), len(table.header.groups)
    if n_labels > n_components:
        raise ValueError(f"labels name {n_labels} clusters, so n_components must be at least that; got {n_components}.")

    numbers, codes = description.split()
    continuous = table._replace(values=numbers)
    powers = read_powers(powers, continuous, weights, coding.edges if coding else np.full((2, d), np.nan))
    values = powers.forward(numbers) if powers else numbers
    columns = _transposed(values)
    summaries = _transformed_summaries(columns, continuous, weights, powers) if powers else description.summaries

    if scale_free:
        scale = summaries.deviations.copy()
    else:
        scale = np.full(d, math.hypot(*summaries.deviations) / math.sqrt(d or 1))
    transform = Transform(summaries.means.copy(), scale, powers)
    transform.linear.forward(columns.T, out=columns.T)

    counted: Any = slice(None)
    checked: Any = slice(None)
    if len(weights) and not weights.all():
        # Leaving out rows of no weight takes a copy, so of very many rows only a million are checked.
        counted = weights > 0
        checked = np.flatnonzero(counted)[:: 1 + n // (20 * SAMPLE)]
    remote = find_outlier(columns, counted, summaries.typical / scale, continuous)
    check_distinct(Chunk(columns, weights, True, 0, n, codes).cells()[:, checked], n_components)
    too_wide = find_too_wide(columns[:, checked])
    collinear = find_collinear(values[checked], summaries, table.names) if d > 1 and not too_wide else ""
    if powers:
        collinear = collinear.replace("collinear:", "collinear once transformed:", 1)
    return Data(
        columns=columns,
        codes=codes,
        limits=coding.limits(transform) if coding else NO_LIMITS,
        coding=coding,
        values=table.values,
        transform=transform,
        header=table.header,
        index=table.labels,
        missing=any(np.isnan(column).any() for column in columns),
        resolution=summaries.resolution.copy(),
        deviations=summaries.deviations.copy(),
        typical=summaries.typical.copy(),
        weights=weights,
        too_wide=too_wide,
        collinear=collinear,
        remote=remote,
    )


def _transposed(values: np.ndarray) -> np.ndarray:
    """Rows (n, d) as columns (d, n). Transposing in blocks stays within the processor's cache."""
    columns = np.empty(values.shape[::-1])
    for first in range(0, len(values), 4096):
        columns[:, first : first + 4096] = values[first : first + 4096].T
    return columns


def _transformed_summaries(columns: np.ndarray, table: Table, weights: np.ndarray, powers: Powers) -> Summaries:
    """The summaries of `columns` (d, n), which are those of `table` under the `powers`."""
    summaries = summarise(columns, weights, table.names)
    for j in np.flatnonzero(~np.isnan(powers.powers)):
        # A step's width changes along the column. Ties can form a spike where it is wide, so take one of those.
        tally = Tally.of(table.values[:, j], weights)
        log_slopes = powers.take(j).log_slopes(tally.levels)
        wide = np.quantile(log_slopes, 0.9, weights=tally.counts, method="inverted_cdf")
        summaries.resolution[j] = resolution_of(*tally) * np.exp(wide)
    return summaries
