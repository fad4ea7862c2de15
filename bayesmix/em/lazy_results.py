"""Results for each row of a Dask collection, as a lazy Dask array that lines up with those rows."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import dask
import dask.array
import numpy as np
import pandas as pd
from dask.base import tokenize

from bayesmix.em.partitioned import by_rows, own_partitions

type RowFunction = Callable[[Any], np.ndarray]


def map_rows(X: Any, function: RowFunction, empty: np.ndarray) -> Any:
    """A lazy Dask array of `function` of each partition of `X`. `empty` is the function's result for no rows."""
    X = by_rows(X)
    guarded = partial(_unless_empty, function, empty)
    if isinstance(X, dask.array.Array):
        chunks = X.chunks[:1] + empty.shape[1:]
        return X.map_blocks(guarded, meta=empty, chunks=chunks, drop_axis=[1] if empty.ndim == 1 else None)
    apply = dask.delayed(guarded, pure=False)
    shape = (np.nan, *empty.shape[1:])
    blocks = [dask.array.from_delayed(apply(part), shape, meta=empty) for part in own_partitions(X)]
    return _FrameResults.of(dask.array.concatenate(blocks), X.copy(), guarded)


class _FrameResults(dask.array.Array):
    """A Dask array of results for a frame's rows, which ``assign`` can add to that frame.

    After a filter, Dask merges the frame's Parquet partitions but not those of an array assigned to it, and then fails.
    But ``assign`` calls a callable for its column, and a column that is derived from the frame is merged with it.
    """

    _frame: Any
    _function: RowFunction
    _original_name: str

    @classmethod
    def of(cls, array: Any, frame: Any, function: RowFunction) -> Self:
        """A copy of `array`, whose blocks are `function` of the partitions of `frame`."""
        results = cls(array.dask, array.name, array.chunks, dtype=array.dtype)
        results._frame = frame
        results._function = function
        results._original_name = array.name
        return results

    @property
    def _is_edited(self) -> bool:
        """Whether the user has written into the array, which renames it. It is then no function of the rows."""
        return self.name != self._original_name

    def __getitem__(self, index: Any) -> Any:
        result = super().__getitem__(index)
        match index:
            case (slice(start=None, stop=None, step=None), int(column)) if not self._is_edited:
                return self.of(result, self._frame, partial(_one_column, self._function, column))
        return result

    def __call__(self, frame: Any) -> Any:
        """The results as a column for `frame`."""
        if self.ndim > 1:
            raise ValueError("Only one column can be assigned at a time. Choose it with [:, number].")
        if not dask.is_dask_collection(frame):
            return self.compute()
        if self._is_edited or _sources(frame) != _sources(self._frame):
            return self.to_dask_dataframe(index=frame.index)
        return self._frame.map_partitions(partial(_as_series, self._function), meta=(None, self.dtype))


def _sources(frame: Any) -> set[str]:
    """A token for each file or table from which a Dask frame is derived."""
    return {tokenize(step) for step in frame.expr.walk() if not step.dependencies()}


def _unless_empty(function: RowFunction, empty: np.ndarray, part: Any) -> np.ndarray:
    return function(part) if len(part) else empty


def _one_column(function: RowFunction, column: int, part: Any) -> np.ndarray:
    return function(part)[:, column]


def _as_series(function: RowFunction, part: Any) -> pd.Series:
    return pd.Series(function(part), part.index)
