"""What a fitted file said of its cells, by which new rows are read in the same way."""

from collections.abc import Iterable, Sequence
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from bayesmix.data.categories import as_number, level_text, places_among


class Entry(TypedDict, total=False):
    """One column's part of a codebook. Saved fits hold it as JSON, and a key that would say nothing is absent.

    Attributes
    ----------
    labels : dict
        The level that each code stands for. Codes are written as text.
    missing : list of str
        The words and codes that mark a missing cell.
    missing_ranges : list of [low, high]
        The ranges of such codes, with their ends.
    decimal : str
        The decimal mark, where a few rows could leave it in doubt.
    thousands : bool
        Whether the other mark stood between thousands.
    """

    labels: dict[str, Any]
    missing: list[str]
    missing_ranges: list[list[float]]
    decimal: str
    thousands: bool


def _holds_code(numbers: pd.Series, codes: Iterable[float]) -> np.ndarray:
    """Which cells hold one of these codes, as nearly as their type can.

    In single precision 99.9 is 99.90000153, and it stays so when the column is later stored in double precision.
    """
    values = numbers.to_numpy(float, na_value=np.nan)
    stored = getattr(numbers.dtype, "numpy_dtype", numbers.dtype)
    forms = []
    with np.errstate(over="ignore"):
        for code in codes:
            forms.append(code)
            if code % 1:
                forms.append(float(np.float32(code)))
            if stored.kind == "f":
                forms.append(float(stored.type(code)))
    return np.isin(values, [form for form in forms if np.isfinite(form)])


def is_missing(cells: pd.Series, entry: Entry) -> np.ndarray:
    """Which cells the entry marks as missing. Words match in any letter case, and codes in any spelling."""
    words = [word.strip().lower() for word in entry.get("missing", [])]
    if cells.dtype.kind in "iuf":
        numbers, found = cells, np.zeros(len(cells), bool)
    else:
        text = cells.astype("str").str.strip().str.lower()
        numbers, found = pd.to_numeric(text, errors="coerce"), text.isin(words).to_numpy()
    found = found | _holds_code(numbers, [float(code) for code in map(as_number, words) if code is not None])
    for low, high in entry.get("missing_ranges", []):
        found = found | numbers.between(low, high).to_numpy(bool, na_value=False)
    return found


def check_unambiguous(name: str, cells: Sequence[Any], levels: list[Any], entry: Entry) -> None:
    """Refuse a cell that is one level's label and another's code, as where the codes 1, 2, 3 stand for 0, 1, 2."""
    labels = entry.get("labels", {})
    for cell, level, code in zip(cells, places_among(cells, levels), places_among(cells, [*labels]), strict=True):
        if level >= 0 and code >= 0 and (label := [*labels.values()][code]) != levels[level]:
            raise ValueError(
                f"In column {name!r}, {level_text(cell)} could be the label {levels[level]!r} or the code of "
                f"{label!r}. Give these rows in a file with value labels, or in Python give the labels as text."
            )


def decoded(name: str, column: pd.Series, levels: list[Any], entry: Entry) -> pd.Series:
    """A new column with each code's level in its place, and NaN for each mark of a missing cell.

    A numeric column has no `levels`. A cell that is already a level stays as it is.
    """
    if not levels:
        return column.mask(is_missing(column, entry))
    places, found = pd.factorize(column)
    cells, labels = list(np.asarray(found)), entry.get("labels", {})
    check_unambiguous(name, [cell for cell in cells if not isinstance(cell, str)], levels, entry)
    absent, codes = is_missing(pd.Series(np.asarray(found)), entry), places_among(cells, [*labels])
    meanings = np.array([*cells, None], dtype=object)
    for place in np.flatnonzero(places_among(cells, levels) < 0):
        if absent[place]:
            meanings[place] = None
        elif codes[place] >= 0:
            meanings[place] = [*labels.values()][codes[place]]
    return pd.Series(meanings[places], column.index, dtype=object, name=column.name)
