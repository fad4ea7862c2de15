"""Outcomes and covariates as the user passes them, matched with the clustered rows."""

from typing import Any

import numpy as np
import pandas as pd

from bayesmix.data.categories import read_numbers
from bayesmix.data.tables import as_frame, as_pandas, by_row


def beside_rows(name: str, value: Any, X: Any) -> pd.DataFrame:
    """Columns with an entry for each row of `X`. They are matched by index if both sides have one, else by position."""
    parts = value.values() if isinstance(value, dict) else [value]
    has_index = any(isinstance(part, pd.Series | pd.DataFrame) for part in parts)
    table, index = as_pandas(value), as_frame(X).index
    if isinstance(table, pd.DataFrame) and not has_index and len(table) == len(index):
        return table.set_axis(index)  # The index that the conversion made up must not reorder the rows.
    return pd.DataFrame(by_row(name, table, X))


def finite_numbers(column: pd.Series, name: str) -> np.ndarray:
    """A column as floats, with NaN for a missing cell."""
    values = read_numbers(column, name)
    if np.isinf(values).any():
        raise ValueError(f"Column {name!r} is infinite in row {column.index[np.isinf(values)][0]}. Correct the cell.")
    return values
