"""What is found out about a table once, whichever models are then fitted to it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bayesmix.data.categories import check_levels
from bayesmix.data.chunk import NO_CODES
from bayesmix.data.coding import Coding
from bayesmix.data.rounding import resolution_of
from bayesmix.data.tables import Table
from bayesmix.data.tally import Tally


class Summaries(NamedTuple):
    """Of each numeric column, as (d,) arrays.

    Attributes
    ----------
    means, deviations
        The mean and the standard deviation.
    resolution
        The step to which the column is rounded; 0 where it is continuous.
    typical
        A typical distance from the median, which outliers do not inflate.
    """

    means: np.ndarray
    deviations: np.ndarray
    resolution: np.ndarray
    typical: np.ndarray


@dataclass(frozen=True, eq=False)
class Description:
    """A checked table with its coding.

    Attributes
    ----------
    table : Table
        With NaN for each code of a missing cell.
    weights : (n,) array, or an empty one for ones
    coding : Coding or None
        None for plain numbers.
    """

    table: Table
    weights: np.ndarray
    coding: Coding | None

    def split(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows' continuous part (n, d), and their `Chunk.codes`."""
        return self.coding.split(self.table.values) if self.coding else (self.table.values, NO_CODES)

    def repeated(self) -> Self:
        """The same without weights, and with each row as often as its weight, which must be a whole number."""
        if not len(self.weights):
            return self
        rows = np.repeat(np.arange(len(self.weights)), self.weights.astype(np.int64))
        table = self.table._replace(values=self.table.values[rows], labels=self.table.labels[rows])
        return replace(self, table=table, weights=np.zeros(0))

    @cached_property
    def summaries(self) -> Summaries:
        """Those of the continuous part, in the user's units."""
        return summarise(self.split()[0].T, self.weights, self.table.names)


def describe(table: Table, weights: np.ndarray | None = None, heaps: Any = False) -> Description:
    """Check a table for fitting, and find how its cells are to be read.

    Parameters
    ----------
    table : Table
    weights : (n,) array, optional
        Checked weights. Every check and summary treats them as repeated rows.
    heaps : bool or dict
        The user's argument.
    """
    n, header = len(table.values), table.header
    weights = np.zeros(0) if weights is None else weights
    if n == 1:
        raise ValueError("The data have 1 sample (row); a fit needs more. One variable goes in as one column.")
    for (name, levels), column in zip(header.categories.items(), table.values.T[len(header.names) :], strict=False):
        is_observed = ~np.isnan(column)
        rows = is_observed @ weights.clip(1) if len(weights) else is_observed.sum()
        check_levels(name, levels, round(rows))
    coding = Coding.of(table, weights, heaps)
    if coding:
        table = table._replace(values=coding.without_codes(table.values))
    return Description(table, weights, coding)


def summarise(columns: np.ndarray, weights: np.ndarray, names: list[str]) -> Summaries:
    """The summaries of `columns` (d, n). One that is empty or constant is refused."""
    found = [_summarise_column(column, weights, name) for column, name in zip(columns, names, strict=True)]
    return Summaries(*np.reshape(found, (len(names), 4)).T.copy())


def is_constant(low: float, high: float) -> bool:
    """Whether a column with these extremes varies by no more than floating point's own errors."""
    return bool(high - low <= 4 * np.spacing(max(abs(low), abs(high))))


def _summarise_column(column: np.ndarray, weights: np.ndarray, name: str) -> tuple[float, float, float, float]:
    """A column's mean, standard deviation, resolution, and a typical deviation that outliers do not inflate."""
    levels, counts = Tally.of(column, weights)
    if not len(levels):
        raise ValueError(f"Column {name!r} is empty: every cell is missing. Leave it out.")
    low, high = float(levels[0]), float(levels[-1])
    if is_constant(low, high):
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
