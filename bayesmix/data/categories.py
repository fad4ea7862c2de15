"""Telling numeric columns from categorical ones, and reading each kind as numbers."""

import unicodedata
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.display import counted, listed
from bayesmix.core.notices import warn

MOST_LEVELS = 1000


def is_categorical(column: pd.Series) -> bool:
    """Whether a column has pandas' `category` type, or is text. Numbers with a few stray words are not text."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if not (column.dtype == object or isinstance(column.dtype, pd.StringDtype)):
        return False
    cells = (cells := column.dropna())[:: 1 + len(cells) // 10_000]
    words = cells[pd.to_numeric(cells, errors="coerce").isna()].map(lambda cell: isinstance(cell, str) and cell.strip())
    return bool(words.astype(bool).sum() > len(cells) / 2)


def _plain(level: Any) -> Any:
    """A level as JSON can hold it. 1.0 and 1 are one level, and so is text with and without padding."""
    level = level.item() if isinstance(level, np.generic) else level
    if isinstance(level, float) and level.is_integer():
        return int(level)
    return level if isinstance(level, Real) else unicodedata.normalize("NFC", str(level).strip())


def gist(text: str) -> str:
    """What the spellings of one level share: all but letter case, width, spacing and a closing full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def levels_of(column: pd.Series) -> list[Any]:
    """The levels that occur: in the order of a `category`, or else sorted."""
    found = column.cat.remove_unused_categories().cat.categories if hasattr(column, "cat") else column.dropna().unique()
    levels = list({str(level): level for level in map(_plain, found) if level != ""}.values())
    return levels if hasattr(column, "cat") else sorted(levels, key=lambda level: (isinstance(level, str), level))


def read_levels(column: pd.Series, levels: list[Any], what: str) -> np.ndarray:
    """Each cell's place among the levels, which are matched as text. A new level gives NaN, and a warning."""
    cells, found = pd.factorize(column)
    texts = [str(_plain(level)) for level in found]
    known = {gist(str(level)): place for place, level in enumerate(levels)}
    known |= {str(level): place for place, level in enumerate(levels)}
    places = np.array([*(known.get(text, known.get(gist(text), -1)) for text in texts), -1])
    if new := [place for place, text in enumerate(texts) if places[place] < 0 and text]:
        warn(
            f"{what} has {listed(texts[place] for place in new)} in {counted(np.isin(cells, new).sum(), 'row')}. "
            "The fit has not met that, and takes it for a missing cell."
        )
    return np.where(places >= 0, places, np.nan)[cells]


def check_levels(name: str, levels: list[Any], cells: int) -> None:
    """Refuse a categorical column that cannot tell clusters apart, given the number of its observed cells."""
    if len(levels) < 2:
        found = f"constant (always {levels[0]!r})" if levels else "empty: every cell is missing"
        raise ValueError(f"Column {name!r} is {found}. Leave it out.")
    if len(levels) > max(cells / 2, 10) or len(levels) >= max(0.9 * cells, 5):
        raise ValueError(
            f"Column {name!r} has {len(levels):,} different levels in {cells:,} rows, such as {levels[0]!r}, so it "
            "looks like an id and not like categories. Leave it out, or convert it if it holds numbers or dates."
        )
    if len(levels) > MOST_LEVELS:
        raise ValueError(
            f"Column {name!r} has {len(levels):,} levels, and the limit is {MOST_LEVELS:,}. Join the rare ones, or "
            "leave it out."
        )


def read_numbers(column: pd.Series, name: str) -> np.ndarray:
    """A column as floats, or an error that names the first cell that is none."""
    kind = column.dtype
    if kind.kind == "c":
        raise ValueError(f"Complex data not supported: column {name!r}. Split it into real and imaginary parts.")
    if kind.kind in "mM" or isinstance(kind, pd.PeriodDtype | pd.IntervalDtype):
        raise ValueError(f"Column {name!r} has type {kind}, not numbers. Leave it out or convert it to numbers.")
    if kind.kind in "fiub":
        return column.to_numpy(dtype=float, na_value=np.nan)
    numbers = np.array(pd.to_numeric(column.astype(object), errors="coerce").to_numpy(dtype=float, na_value=np.nan))
    for row in np.flatnonzero(np.isnan(numbers) & column.notna().to_numpy()):
        cell = column.iloc[row]
        where = f"Column {name!r} holds {cell!r} in row {column.index[row]}, which is not a number"
        try:
            numbers[row] = float(cell)
        except ValueError:
            raise ValueError(
                f"{where}. Correct the cell (NaN marks a missing one), leave the column out, or before fitting give it "
                "the type 'category'."
            ) from None
        except TypeError as error:
            raise TypeError(f"{where}: {error}") from None
    return numbers
