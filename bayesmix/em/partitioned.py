"""Rows in a Dask array or DataFrame. Statistics are added across partitions; only samples reach the client.

Nothing is persisted, so every pass reads its partitions afresh unless the user has persisted them. That is what lets
the data exceed the workers' memory, and lets Dask recompute the share of a worker that dies.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from itertools import compress
from typing import Any, NamedTuple

import dask
import dask.array
import numpy as np

from bayesmix.core.parallel import Mapper, serial
from bayesmix.data.chunk import Chunk
from bayesmix.data.coding import Coding, Counts, chunk_of
from bayesmix.data.description import Description
from bayesmix.data.labels import Header
from bayesmix.data.prepare import Data
from bayesmix.data.tables import Table
from bayesmix.data.transform import Transform
from bayesmix.em.rows import Rows
from bayesmix.em.survey import combined, header_of, read_partition, sample_of


class PartitionedRows(Rows):
    """Rows whose parts are delayed."""

    def __init__(self, parts: list[Any], count: int, n: float, missing: bool) -> None:
        self.parts, self.count, self.n, self.missing, self.whole = parts, count, n, missing, None

    def reduce[T](self, function: Callable[[Chunk], T], combine: Callable[[T, T], T], mapper: Mapper = serial) -> T:
        """As `Rows.reduce`, on Dask's current scheduler."""
        shared = dask.delayed(function, traverse=False, pure=False)
        return combined([dask.delayed(_apply, pure=False)(shared, part) for part in self.parts], combine)


def _apply[T](function: Callable[[Chunk], T], part: Chunk) -> T:
    return function(part)


def by_rows(X: Any) -> Any:
    """The collection with whole rows in each partition."""
    if not isinstance(X, dask.array.Array):
        return X.to_frame() if X.ndim == 1 else X
    if X.ndim not in (1, 2):
        raise ValueError(f"The data must be a table of rows and columns; got {X.ndim} dimensions.")
    return X[:, None] if X.ndim == 1 else X.rechunk({1: -1}) if X.numblocks[1] > 1 else X


def own_partitions(X: Any) -> list[Any]:
    """A collection's partitions as its user sees them, delayed.

    Dask's optimiser merges Parquet partitions of which few columns are read, and they then match those of nothing else.
    Simplifying alone still leaves the other columns unread.
    """
    if isinstance(X, dask.array.Array):
        return list(np.ravel(X.to_delayed()))
    simple = X.simplify()
    return (simple if simple.npartitions == X.npartitions else X).to_delayed(optimize_graph=False)


def partitions(X: Any, sample_weight: Any) -> list[tuple[Any, Any]]:
    """Each partition of `X` with its weights, delayed."""
    X = by_rows(X)
    if sample_weight is None:
        return [(part, None) for part in (own_partitions(X) if isinstance(X, dask.array.Array) else X.to_delayed())]
    if isinstance(X, dask.array.Array) and not np.isnan(X.shape[0]) and np.shape(sample_weight) == X.shape[:1]:
        sample_weight = dask.array.asarray(sample_weight).rechunk(X.chunks[:1])
    if not dask.is_dask_collection(sample_weight) or sample_weight.npartitions != X.npartitions:
        raise ValueError("sample_weight must be a Dask array or Series with the same partitions as the data.")
    return list(zip(own_partitions(X), own_partitions(sample_weight), strict=True))


def _informative(table: Table, weights: np.ndarray, coding: Coding | None) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have an observed cell, with their weights."""
    cells = coding.without_codes(table.values) if coding else table.values
    is_empty = np.isnan(cells).all(axis=1)
    return (table.values[~is_empty], weights[~is_empty]) if is_empty.any() else (table.values, weights)


def _count(part: Any, sample_weight: Any, header: Header, coding: Coding | None) -> tuple[int, float, bool, Any]:
    """A partition's informative rows, their weight, whether a cell is missing, and the `Counts` of any coding."""
    table, weights = read_partition(part, sample_weight, header)
    counts = coding.count(table.values, weights) if coding and len(weights) else None
    values, weights = _informative(table, weights, coding)
    return len(weights), float(weights.sum()), bool(np.isnan(values).any()), counts


def _transformed(part: Any, sample_weight: Any, header: Header, transform: Transform, coding: Coding | None) -> Chunk:
    values, weights = _informative(*read_partition(part, sample_weight, header), coding)
    return chunk_of(values, transform, coding, weights)


class Survey(NamedTuple):
    """What one pass over a collection found.

    Attributes
    ----------
    description : Description
        Its table is a sample of the rows, and its coding's counts are those of all.
    parts : list
        The delayed partitions that have an informative row, each with its weights.
    n_rows, weight, missing
        The informative rows, their total weight, and whether any has a missing cell.
    """

    description: Description
    parts: list[tuple[Any, Any]]
    n_rows: int
    weight: float
    missing: bool

    def rows(self, data: Data) -> Rows:
        """All the rows, scaled as the sample is in `data`."""
        scale = dask.delayed(partial(_transformed, header=data.header, transform=data.transform, coding=data.coding))
        scaled = [scale(*part) for part in self.parts]
        return PartitionedRows(scaled, self.n_rows, self.weight, self.missing or data.missing)


def survey_partitions(X: Any, sample_weight: Any, describe: Callable[[Table, Any], Description]) -> Survey:
    """Describe a Dask collection from a sample of it, and then count all its rows."""
    parts = partitions(X, sample_weight)
    header, lengths = header_of(by_rows(X), [part for part, _ in parts])
    table, weights = sample_of(parts, lengths, header)
    description = describe(table, None if sample_weight is None else weights)
    parts = list(compress(parts, lengths))
    count = dask.delayed(partial(_count, header=header, coding=description.coding))
    rows, totals, missing, counts = zip(*dask.compute(*(count(*part) for part in parts)), strict=True)
    if description.coding:
        whole = Counts._make(map(sum, zip(*filter(None, counts), strict=True)))
        description = replace(description, coding=description.coding.with_counts(whole))
    return Survey(description, list(compress(parts, rows)), sum(rows), sum(totals), any(missing))


def add_over(X: Any, sample_weight: Any, function: Callable[[Any, Any], np.ndarray]) -> np.ndarray:
    """The sum of ``function(partition, weights)`` over the partitions that have rows."""
    guarded = dask.delayed(lambda part, weights: function(part, weights) if len(part) else 0.0)
    return reduce(np.add, dask.compute(*(guarded(*part) for part in partitions(X, sample_weight))))
