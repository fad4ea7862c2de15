"""Putting imputed values into the user's own table, whose observed cells and types stay as they are."""

from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.notices import quietly
from bayesmix.data.categories import read_levels
from bayesmix.data.labels import Header


def _with_numbers(column: pd.Series, imputed: np.ndarray) -> pd.Series:
    """A numeric column with its imputed values. Only a column of floats can keep its type."""
    return pd.Series(imputed, column.index).astype(column.dtype if column.dtype.kind == "f" else float)


def _with_levels(column: pd.Series, levels: list[Any], imputed: np.ndarray) -> pd.Series:
    """A categorical column with the `imputed` level in each empty cell, spelt as the column spells it.

    A level that the fit has not met is not empty, and stays.
    """
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    spellings = pd.Series(column.cat.categories if is_category else column.dropna().unique(), dtype=object)
    with quietly():  # Any new level has been warned of.
        places = read_levels(spellings, levels, "")
    spelt = dict(enumerate(levels)) | dict(zip(places[::-1], spellings[::-1], strict=True))
    blanks = [cell for cell in spellings if isinstance(cell, str) and not cell.strip()]
    is_empty = (column.isna() | column.isin(blanks)).to_numpy()
    cells = pd.Series([spelt[place] for place in imputed], column.index)
    if is_category:
        new = [cell for cell in cells[is_empty].unique() if cell not in column.cat.categories]
        column = column.cat.add_categories(new)
    return column.mask(is_empty, cells.to_numpy()) if column.notna().any() or is_category else cells


def filled_frame(frame: pd.DataFrame, header: Header, values: np.ndarray, imputed: np.ndarray) -> pd.DataFrame:
    """A copy of `frame`, which a fit read as `values`, with the `imputed` ones in place of those that are NaN."""
    frame = frame.copy()
    positions = header.positions(frame) or range(len(header.columns))
    for position, name in zip(positions, header.columns, strict=True):
        place, column = header.coded.index(name), frame.iloc[:, position]
        if not np.isnan(values[:, place]).any():
            continue
        if name in header.categories:
            column = _with_levels(column, header.categories[name], imputed[:, place])
        else:
            column = _with_numbers(column, imputed[:, place])
        frame.isetitem(position, column.array)
    return frame
