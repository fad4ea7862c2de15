"""From whatever the user passes to float64 rows with their labels."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.core.arguments import MAX_COLUMNS, check_memory
from bayesmix.core.notices import warn
from bayesmix.data.categories import is_categorical, levels_of, read_levels, read_numbers
from bayesmix.data.labels import LABEL, Header, in_row_order, row_labels, without_row_labels


class Table(NamedTuple):
    """Rows in the user's units.

    `values` (n, columns) has the numeric columns, and then each category's and any known label's place among its
    levels, with NaN for a missing cell. It may be the user's own array, so it is never written to.
    """

    values: np.ndarray
    header: Header
    labels: pd.Index

    @property
    def names(self) -> list[str]:
        """The numeric columns' names."""
        return self.header.names

    def frame(self, rows: Any = slice(None)) -> pd.DataFrame:
        """The rows, or some of them, as a table that reads the same."""
        return self.header.frame(self.values[rows], self.labels[rows])


def as_pandas(X: Any) -> Any:
    """A Series or another library's data frame as a DataFrame; anything else unchanged."""
    if isinstance(X, pd.Series):
        return X.to_frame()
    if isinstance(X, dict) and not sparse.issparse(X):
        has_index = any(isinstance(column, pd.Series | dict) for column in X.values())
        return pd.DataFrame(X) if has_index else without_row_labels(pd.DataFrame(X))
    if hasattr(X, "columns") and hasattr(X, "to_pandas"):
        return X.to_pandas() if hasattr(X, "index") else without_row_labels(X.to_pandas())
    return X


def is_dask(X: Any) -> bool:
    """Whether `X` is a Dask array, DataFrame or Series."""
    return hasattr(X, "__dask_graph__") and hasattr(X, "npartitions")


def with_categories(header: Header, columns: dict[str, pd.Series]) -> Header:
    """A header of numeric columns, in which those of the `columns` that are categorical have become so."""
    found = {name: levels_of(column) for name, column in columns.items() if is_categorical(column)}
    if not found:
        return header
    return Header([name for name in header.names if name not in found], header.naming, found, header.names)


def read_table(X: Any, fitted: Header | None = None) -> Table:
    """Check the types and shape of an array, Series or DataFrame. A 1-D input is one column.

    Given the header of a fit with as many columns, they are read as its own were.
    """
    X, known = as_pandas(X), None
    if is_dask(X):
        raise TypeError("This needs rows in memory, not a Dask collection. Call .compute() on it or on a sample of it.")
    if sparse.issparse(X):
        raise TypeError("Sparse input is not supported: a Gaussian mixture needs dense data. Use X.toarray().")
    if not isinstance(X, pd.DataFrame):
        X = np.ma.filled(X.astype(float), np.nan) if np.ma.isMaskedArray(X) else np.asarray(X)
        if X.ndim not in (1, 2):
            raise ValueError(f"The data must be a table of rows and columns; got {X.ndim} dimensions.")
        X = X[:, None] if X.ndim == 1 else X
    elif LABEL in X.columns:
        X, known = X.drop(columns=LABEL), X[LABEL]
    _check_shape(*X.shape)
    is_fitted = fitted is not None and len(fitted.columns) == X.shape[1]
    header = fitted if fitted and is_fitted else Header.of(X)
    labels = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(len(X))
    kinds = X.dtypes if isinstance(X, pd.DataFrame) else [X.dtype]
    if not header.categories and all(isinstance(kind, np.dtype) and kind.kind in "fiub" for kind in kinds):
        values = X.to_numpy(dtype=float) if isinstance(X, pd.DataFrame) else X.astype(float, copy=False)
    else:
        columns = dict(zip(header.columns, (column for _, column in pd.DataFrame(X).items()), strict=True))
        header = header if is_fitted else with_categories(header, columns)
        coded = [read_levels(columns[name], levels, f"Column {name!r}") for name, levels in header.categories.items()]
        values = np.array([read_numbers(columns[name], name) for name in header.names] + coded).T
    if known is not None and not is_fitted:
        header = header._replace(groups=levels_of(known))
    if header.groups:
        places = np.full(len(X), np.nan) if known is None else read_levels(known, header.groups, "labels")
        values = np.column_stack([values, places])
    if (infinite := np.isinf(values)).any():
        row, column = np.argwhere(infinite)[0]
        raise ValueError(
            f"Column {header.names[column]!r} is infinite in row {labels[row]}. Correct the cell, or make it NaN "
            "(missing)."
        )
    return Table(values, header, labels)


def as_frame(X: Any) -> pd.DataFrame:
    """The user's rows with their labels. A DataFrame may keep columns that no fit uses."""
    X = as_pandas(X)
    return X if isinstance(X, pd.DataFrame) and not is_dask(X) else read_table(X).frame()


def by_row(name: str, value: Any, X: Any) -> Any:
    """An argument with an entry or a line for each row of `X`, as a Series or DataFrame with the index of its rows."""
    index, value = as_frame(X).index, in_row_order(name, value, row_labels(as_pandas(X)))
    if isinstance(value, str):
        raise ValueError(f"{name} takes a column's values and not its name, as in table[{value!r}].")
    if not isinstance(value, pd.Series | pd.DataFrame):
        value = pd.Series(value) if np.ndim(value) == 1 else pd.DataFrame(value if np.ndim(value) else [])
    if len(value) != len(index):
        raise ValueError(f"{name} must have an entry for each of the {len(index):,} rows of X, but has {len(value):,}.")
    return value.set_axis(index)


def known_groups(X: Any) -> list[Any]:
    """The different labels that `with_labels` has given these rows."""
    return levels_of(X[LABEL]) if isinstance(X, pd.DataFrame) and LABEL in X.columns else []


def is_minus_one_a_group(labels: pd.Series) -> bool:
    """Whether -1 names a group, as in the codings -1, +1 and -2 to 2. Otherwise it is scikit-learn's mark of none."""
    values = set(pd.to_numeric(pd.Series(labels.dropna().unique(), dtype=object), errors="coerce").fillna(np.inf))
    return values == {-1, 1} or min(values, default=0) < -1


def with_labels(X: Any, labels: Any, groups: list[Any] | None = None) -> Any:
    """The rows with any known `labels` as a last column, in which form every reader of rows takes them.

    A fit's own `groups` settle whether -1 is one of them.
    """
    if labels is None:
        return X
    if is_dask(X):
        raise ValueError("labels need rows in memory, not a Dask collection. Call .compute() on it.")
    if (labels := by_row("labels", labels, X)).ndim != 1:
        raise ValueError("labels must be one column, with a missing value where a row's label is unknown.")
    if labels.nunique() > max(len(labels) / 2, 10):
        raise ValueError(
            f"labels has {labels.nunique():,} different values in {len(labels):,} rows, so it looks like an id. Give "
            "the rows' groups."
        )
    is_minus_one = labels.isin([-1])
    if not (is_minus_one_a_group(labels) if groups is None else -1 in groups):
        labels = labels.mask(is_minus_one)
    elif groups is None and is_minus_one.any():
        warn("The label -1 is taken for a group like the others. If it marks rows without a label, make it NaN.")
    return as_frame(X).assign(**{LABEL: labels.array})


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
