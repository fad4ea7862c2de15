"""Describing a table that lies in Dask partitions as it would be described in memory, from a few passes over it.

The first pass settles which columns are categorical, and their levels. The second gathers a sample, on which the data
are checked and their kinds are found. It also has each column's outermost values, since a code may be in a single row.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype, union_categoricals

from bayesmix.data.categories import MOST_LEVELS
from bayesmix.data.labels import Header
from bayesmix.data.tables import Table, read_table, with_categories
from bayesmix.data.weights import read_weights

_SAMPLED = 50_000  # Rows
_TYPICAL = 10_000  # Cells that stand for a text column
_FAN_IN = 16
# At each end of a column: three codes, a limit and the value next to it. No rule for a code asks for more rows.
_OUTER_VALUES, _OUTER_ROWS = 5, 5


def combined[T](results: list[Any], combine: Callable[[T, T], T]) -> T:
    """Compute delayed results, and combine them in order on the workers."""
    while len(results) > 1:
        groups = [results[first : first + _FAN_IN] for first in range(0, len(results), _FAN_IN)]
        results = [dask.delayed(reduce, pure=False)(combine, group) for group in groups]
    return results[0].compute()


def read_partition(part: Any, sample_weight: Any, header: Header) -> tuple[Table, np.ndarray]:
    """A partition's rows that have any weight, and their weights."""
    table = read_table(part, header)
    weights = np.ones(len(part)) if sample_weight is None else read_weights(sample_weight, part, partial=True)
    if weights.all():
        return table, weights
    return table._replace(values=table.values[weights > 0], labels=table.labels[weights > 0]), weights[weights > 0]


def _census(part: Any) -> tuple[int, dict[int, Any]]:
    """A partition's rows, and by position the values of each column that is not numeric, with their counts."""
    found: dict[int, Any] = {}
    for position, (_, column) in enumerate(pd.DataFrame(part).items()):
        if isinstance(column.dtype, pd.CategoricalDtype):
            found[position] = column.array.unique()
        elif not is_numeric_dtype(column):
            counts = column.value_counts(sort=False)
            step = max(len(counts) // (2 * MOST_LEVELS), 1)  # What is left is still too many for categories.
            found[position] = counts.iloc[::step] * step
    return len(part), found


def _typical(parts: list[Any]) -> pd.Series:
    """A short column that has all the values which the partitions' `_census` found, in about their proportions."""
    if all(isinstance(part, pd.Categorical) for part in parts):
        return pd.Series(union_categoricals([part for part in parts if len(part)] or parts, ignore_order=True))
    counts = pd.concat(parts).groupby(level=0, sort=False).sum()
    repeats = np.ceil(counts * min(_TYPICAL / max(counts.sum(), 1), 1)).astype(int)
    return pd.Series(counts.index.repeat(repeats))


def header_of(X: Any, parts: list[Any]) -> tuple[Header, list[int]]:
    """The columns of a collection with these delayed partitions, and each partition's number of rows."""
    lengths, found = zip(*dask.compute(*map(dask.delayed(_census), parts)), strict=True)
    header = Header.of(X)
    positions = sorted({position for own in found for position in own})
    columns = {header.names[j]: _typical([own[j] for own in found if j in own]) for j in positions}
    return with_categories(header, columns), list(lengths)


class _Rows(NamedTuple):
    """Rows of the sample, where `is_drawn`, and others that are outermost so far."""

    values: np.ndarray
    weights: np.ndarray
    labels: np.ndarray
    is_drawn: np.ndarray

    def needed(self) -> "_Rows":
        """The rows that were drawn, and a few of those that have each of a column's outermost values."""
        kept = self.is_drawn.copy()
        for column in self.values.T if not kept.all() else ():
            levels = np.unique(column[~np.isnan(column)])
            for value in np.union1d(levels[:_OUTER_VALUES], levels[-_OUTER_VALUES:]):
                kept[np.flatnonzero(column == value)[:_OUTER_ROWS]] = True
        return _Rows(*(array[kept] for array in self))

    def joined(self, other: "_Rows") -> "_Rows":
        return _Rows(*map(np.concatenate, zip(self, other, strict=True))).needed()


def _draw(part: Any, sample_weight: Any, header: Header, number: int, rate: float) -> _Rows:
    table, weights = read_partition(part, sample_weight, header)
    is_drawn = np.random.default_rng(number).random(len(weights)) < rate
    rows = _Rows(table.values, weights, np.arange(len(weights)), is_drawn).needed()
    labels = [f"{label} of partition {number}" for label in table.labels[rows.labels]]
    return rows._replace(labels=np.array(labels, dtype=object))


def sample_of(parts: list[tuple[Any, Any]], lengths: list[int], header: Header) -> tuple[Table, np.ndarray]:
    """A sample of delayed partitions with their weights: all the rows, if they are few."""
    rate = _SAMPLED / max(sum(lengths), 1)
    draw = dask.delayed(_draw, pure=False)
    fixed = dask.delayed(header, traverse=False, pure=False)
    drawn = [draw(*part, fixed, number, rate) for number, part in enumerate(parts) if lengths[number]]
    rows: _Rows | None = combined(drawn, _Rows.joined) if drawn else None
    if rows is None or not len(rows.values):
        raise ValueError("The data have no rows.")
    return Table(rows.values, header, pd.Index(rows.labels)), rows.weights
