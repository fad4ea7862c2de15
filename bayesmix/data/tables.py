"""From whatever the user passes to float64 rows with their labels."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.core.arguments import MAX_COLUMNS, check_memory
from bayesmix.data.labels import UNLABELLED_COLUMNS, Header


class Table(NamedTuple):
    """Numeric rows in the user's units. `values` (n, d) may be the user's own array, so it is never written to."""

    values: np.ndarray
    header: Header
    labels: pd.Index

    @property
    def names(self) -> list[str]:
        """The columns' names."""
        return self.header.names


def as_pandas(X: Any) -> Any:
    """A Series or another library's data frame as a DataFrame; anything else unchanged."""
    if isinstance(X, pd.Series):
        return X.to_frame()
    if isinstance(X, dict) and not sparse.issparse(X):
        return pd.DataFrame(X)
    if hasattr(X, "columns") and hasattr(X, "to_pandas"):
        return X.to_pandas()
    return X


def is_dask(X: Any) -> bool:
    """Whether `X` is a Dask array, DataFrame or Series."""
    return hasattr(X, "__dask_graph__") and hasattr(X, "npartitions")


def read_table(X: Any) -> Table:
    """Check the types and shape of an array, Series or DataFrame. A 1-D input is one column."""
    X = as_pandas(X)
    if is_dask(X):
        raise TypeError("This needs rows in memory, not a Dask collection. Call .compute() on it or on a sample of it.")
    if sparse.issparse(X):
        raise TypeError("Sparse input is not supported: a Gaussian mixture needs dense data. Use X.toarray().")
    if not isinstance(X, pd.DataFrame):
        X = np.ma.filled(X.astype(float), np.nan) if np.ma.isMaskedArray(X) else np.asarray(X)
        if X.ndim not in (1, 2):
            raise ValueError(f"The data must be a table of rows and columns; got {X.ndim} dimensions.")
        X = X[:, None] if X.ndim == 1 else X
    _check_shape(*X.shape)
    names, _ = header = Header.of(X)
    if isinstance(X, np.ndarray) and X.dtype.kind in "fiub":
        values, labels = X.astype(float, copy=False), pd.RangeIndex(len(X))
    else:
        frame = pd.DataFrame(X)
        labels = frame.index
        if all(isinstance(kind, np.dtype) and kind.kind in "fiub" for kind in frame.dtypes):
            values = frame.to_numpy(dtype=float)
        else:
            values = np.array([_numbers(frame.iloc[:, j], name) for j, name in enumerate(names)]).T
    if (infinite := np.isinf(values)).any():
        row, column = np.argwhere(infinite)[0]
        raise ValueError(
            f"Column {names[column]!r} is infinite in row {labels[row]}. Correct the cell, or make it NaN (missing)."
        )
    return Table(values, header, labels)


def as_frame(X: Any) -> pd.DataFrame:
    """The user's rows with their labels. A DataFrame may keep columns that no fit uses."""
    X = as_pandas(X)
    if isinstance(X, pd.DataFrame) and not is_dask(X):
        return X
    return pd.DataFrame(read_table(X).values, copy=False).rename_axis(columns=UNLABELLED_COLUMNS)


def check_no_response(X: Any, y: Any) -> None:
    """Refuse ``fit(x, y)`` for two variables, which would cluster the first alone."""
    if y is not None and isinstance(X, np.ndarray) and X.ndim == 1:
        raise ValueError(
            "fit(X, y) got a 1-D X and a y, but y is never used. To cluster both, pass np.column_stack([X, y]); "
            "to cluster X alone, leave y out."
        )


def _check_shape(n: int, d: int) -> None:
    if d == 0:
        raise ValueError(f"The data have 0 feature(s) (shape=({n}, 0)) while a minimum of 1 is required.")
    if n == 0:
        raise ValueError("The data have no rows.")
    if d > MAX_COLUMNS:
        raise ValueError(
            f"The data have {d:,} columns and the limit is {MAX_COLUMNS:,}. If rows and columns are swapped, transpose "
            "them; otherwise choose columns or reduce them, by principal components for example."
        )
    check_memory(10 * n * d, f"Working on {n:,} rows of {d} columns", "Use fewer rows, or pass EM a Dask collection.")


def _numbers(column: pd.Series, name: str) -> np.ndarray:
    kind = column.dtype
    if kind.kind == "c":
        raise ValueError(f"Complex data not supported: column {name!r}. Split it into real and imaginary parts.")
    if kind.kind in "mM" or isinstance(kind, pd.CategoricalDtype | pd.PeriodDtype | pd.IntervalDtype):
        raise ValueError(f"Column {name!r} has type {kind}, not numbers. Leave it out or convert it to numbers.")
    if kind.kind in "fiub":
        return column.to_numpy(dtype=float, na_value=np.nan)
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    for row in np.flatnonzero(np.isnan(numbers) & column.notna().to_numpy()):
        cell = column.iloc[row]
        where = f"Column {name!r} holds {cell!r} in row {column.index[row]}, which is not a number"
        try:
            numbers[row] = float(cell)
        except ValueError:
            raise ValueError(f"{where}. Leave the column out, or correct the cell (NaN marks a missing one).") from None
        except TypeError as error:
            raise TypeError(f"{where}: {error}") from None
    return numbers
