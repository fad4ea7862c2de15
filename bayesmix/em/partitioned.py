"""Rows in a Dask array or DataFrame. Statistics are added across partitions; only samples reach the client.

Nothing is persisted, so every pass reads its partitions afresh unless the user has persisted them. That is what lets
the data exceed the workers' memory, and lets Dask recompute the share of a worker that dies.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, Self

import dask
import dask.array
import numpy as np
import pandas as pd

from bayesmix.core.parallel import Mapper, serial
from bayesmix.data.chunk import Chunk
from bayesmix.data.coding import Coding, chunk_of
from bayesmix.data.labels import Header
from bayesmix.data.prepare import Data, prepare
from bayesmix.data.tables import Table, read_table
from bayesmix.data.transform import Transform
from bayesmix.data.weights import read_weights
from bayesmix.em.rows import Rows

_SURVEYED = 50_000  # Rows gathered for the checks of the data
_FAN_IN = 16


class PartitionedRows(Rows):
    """Rows whose parts are delayed."""

    def __init__(self, parts: list[Any], count: int, n: float, missing: bool) -> None:
        self.parts, self.count, self.n, self.missing, self.whole = parts, count, n, missing, None

    def reduce[T](self, function: Callable[[Chunk], T], combine: Callable[[T, T], T], mapper: Mapper = serial) -> T:
        """As `Rows.reduce`, on Dask's current scheduler."""
        shared = dask.delayed(function, traverse=False, pure=False)
        results = [dask.delayed(_apply, pure=False)(shared, part) for part in self.parts]
        while len(results) > 1:
            groups = [results[first : first + _FAN_IN] for first in range(0, len(results), _FAN_IN)]
            results = [dask.delayed(reduce, pure=False)(combine, group) for group in groups]
        return results[0].compute()


def _apply[T](function: Callable[[Chunk], T], part: Chunk) -> T:
    return function(part)


def _by_rows(X: Any) -> Any:
    """The collection with whole rows in each partition."""
    if not isinstance(X, dask.array.Array):
        return X.to_frame() if X.ndim == 1 else X
    if X.ndim not in (1, 2):
        raise ValueError(f"The data must be a table of rows and columns; got {X.ndim} dimensions.")
    return X[:, None] if X.ndim == 1 else X.rechunk({1: -1}) if X.numblocks[1] > 1 else X


def _own_partitions(X: Any) -> list[Any]:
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
    X = _by_rows(X)
    if sample_weight is None:
        return [(part, None) for part in (_own_partitions(X) if isinstance(X, dask.array.Array) else X.to_delayed())]
    if isinstance(X, dask.array.Array) and not np.isnan(X.shape[0]) and np.shape(sample_weight) == X.shape[:1]:
        sample_weight = dask.array.asarray(sample_weight).rechunk(X.chunks[:1])
    if not dask.is_dask_collection(sample_weight) or sample_weight.npartitions != X.npartitions:
        raise ValueError("sample_weight must be a Dask array or Series with the same partitions as the data.")
    return list(zip(_own_partitions(X), _own_partitions(sample_weight), strict=True))


def _informative(part: Any, sample_weight: Any, header: Header | None = None) -> tuple[Table, np.ndarray]:
    """A partition's rows that have weight and an observed cell, with their weights."""
    table = read_table(part, header)
    weights = np.ones(len(part)) if sample_weight is None else read_weights(sample_weight, part, partial=True)
    useful = (weights > 0) & ~np.isnan(table.values).all(axis=1)
    if useful.all():
        return table, weights
    return table._replace(values=table.values[useful], labels=table.labels[useful]), weights[useful]


def _survey(part: Any, sample_weight: Any, size: int) -> tuple[Table, np.ndarray, int, float, bool] | None:
    """A random sample that also has each column's extremes and levels, so that none of them is misjudged."""
    if not len(part):
        return None
    table, weights = _informative(part, sample_weight)
    values, n = table.values, len(weights)
    rows = [np.random.default_rng(0).choice(n, min(n, size), replace=False)]
    absent = np.isnan(values)
    for column in values.T[~absent.all(axis=0)]:
        rows.append(np.array([np.nanargmin(column), np.nanargmax(column)]))
    rows += [np.unique(column, return_index=True)[1] for column in values.T[len(table.names) :]]
    kept = np.unique(np.concatenate(rows))
    sample = table._replace(values=values[kept], labels=table.labels[kept])
    return sample, weights[kept], n, float(weights.sum()), bool(absent.any())


def _transformed(part: Any, sample_weight: Any, header: Header, transform: Transform, coding: Coding | None) -> Chunk:
    table, weights = _informative(part, sample_weight, header)
    return chunk_of(table.values, transform, coding, weights)


def read_partitions(X: Any, sample_weight: Any, **options: Any) -> tuple[Data, Rows]:
    """The checked description of a Dask collection, made from a sample, and its rows."""
    parts = partitions(X, sample_weight)
    size = -(-_SURVEYED // len(parts))
    surveys = dask.compute(*(dask.delayed(_survey)(*part, size) for part in parts))
    filled = [(part, survey) for part, survey in zip(parts, surveys, strict=True) if survey and survey[2]]
    if not filled:
        raise ValueError("The data have no rows.")
    tables, weights, counts, totals, missing = zip(*(survey for _, survey in filled), strict=True)
    numbered = [(number, survey[0]) for number, survey in enumerate(surveys) if survey and survey[2]]
    labels = [table.labels.astype(str) + f" of partition {number}" for number, table in numbered]
    frame = pd.concat([table.frame() for table in tables]).set_axis(labels[0].append(labels[1:]))
    # Each partition has met only some of a column's levels.
    kinds = [frame.columns[own.header.order.index(name)] for own in tables for name in own.header.categories]
    table = read_table(frame.astype(dict.fromkeys(kinds, "category")))
    data = prepare(table, weights=None if sample_weight is None else np.concatenate(weights), **options)
    to_chunk = partial(_transformed, header=data.header, transform=data.transform, coding=data.coding)
    scaled = [dask.delayed(to_chunk)(*part) for part, _ in filled]
    return data, PartitionedRows(scaled, sum(counts), sum(totals), any(missing) or data.missing)


def _unless_empty(function: Callable[[Any], np.ndarray], empty: np.ndarray, part: Any) -> np.ndarray:
    return function(part) if len(part) else empty


class _RowResults(dask.array.Array):
    """A Dask array of results for a frame's rows, which ``assign`` can add to that frame.

    After a filter, Dask merges the frame's Parquet partitions but not those of an array assigned to it, and then fails.
    But ``assign`` calls a callable for its column, and a column that is derived from the frame is merged with it.
    """

    _frame: Any
    _original_name: str
    _function: Callable[[Any], np.ndarray]

    @classmethod
    def of(cls, array: Any, frame: Any, function: Callable[[Any], np.ndarray]) -> Self:
        array.__class__, array._frame, array._function = cls, frame, function
        array._original_name = array.name
        return array

    def __getitem__(self, index: Any) -> Any:
        result, function = super().__getitem__(index), self._function
        match index:
            case (slice(start=None, stop=None, step=None), int(column)) if self.name == self._original_name:
                return self.of(result, self._frame, lambda part: function(part)[:, column])
        return result

    def __call__(self, frame: Any) -> Any:
        if self.ndim > 1:
            raise ValueError("Only one column can be assigned at a time. Choose it with [:, number].")
        if not dask.is_dask_collection(frame):
            return self.compute()
        # Writing into an array renames it, and it is then no longer the function of the rows.
        if self.name != self._original_name or _sources(frame) != _sources(self._frame):
            return self.to_dask_dataframe(index=frame.index)
        return self._frame.map_partitions(partial(_as_series, self._function), meta=(None, self.dtype))


def _sources(frame: Any) -> set[str]:
    return {step._name for step in frame.expr.walk() if not step.dependencies()}


def _as_series(function: Callable[[Any], np.ndarray], part: Any) -> pd.Series:
    return pd.Series(function(part), part.index)


def map_rows(X: Any, function: Callable[[Any], np.ndarray], empty: np.ndarray) -> Any:
    """A lazy Dask array of `function` of each partition. `empty` is its result for no rows."""
    X, guarded = _by_rows(X), partial(_unless_empty, function, empty)
    if not isinstance(X, dask.array.Array):
        apply, shape = dask.delayed(guarded, pure=False), (np.nan, *empty.shape[1:])
        blocks = [dask.array.from_delayed(apply(part), shape, meta=empty) for part in _own_partitions(X)]
        return _RowResults.of(dask.array.concatenate(blocks), X.copy(), guarded)
    chunks = X.chunks[:1] + empty.shape[1:]
    return X.map_blocks(guarded, meta=empty, chunks=chunks, drop_axis=[1] if empty.ndim == 1 else None)


def add_over(X: Any, sample_weight: Any, function: Callable[[Any, Any], np.ndarray]) -> np.ndarray:
    """The sum of ``function(partition, weights)`` over the partitions that have rows."""
    guarded = dask.delayed(lambda part, weights: function(part, weights) if len(part) else 0.0)
    return reduce(np.add, dask.compute(*(guarded(*part) for part in partitions(X, sample_weight))))
