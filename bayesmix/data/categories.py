"""Telling numeric columns from categorical ones, and reading each kind as numbers."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.display import counted, listed
from bayesmix.core.notices import warn

MOST_LEVELS = 1000
_NUMBER = re.compile(r"[-+]?([0-9]{1,300}\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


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


def level_text(level: Any) -> str:
    """The text by which a level or a code is known."""
    return str(_plain(level))


def as_number(text: str) -> int | float | None:
    """The number that a code spells, if it does. A whole number keeps all its digits."""
    if not _NUMBER.fullmatch(text) or not math.isfinite(float(text)):
        return None
    return int(text) if text.lstrip("+-").isdigit() else _plain(float(text))


def gist(text: str) -> str:
    """What the spellings of one level share: all but letter case, width, spacing and a closing full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def levels_of(column: pd.Series) -> list[Any]:
    """The levels that occur: in the order of a `category`, or else sorted."""
    found = column.cat.remove_unused_categories().cat.categories if hasattr(column, "cat") else column.dropna().unique()
    levels = list({str(level): level for level in map(_plain, found) if level != ""}.values())
    return levels if hasattr(column, "cat") else sorted(levels, key=lambda level: (isinstance(level, str), level))


def _value(text: str) -> Any:
    """What a level keeps when a program stores it in another type: 01 and True become 1, and a date gains a time."""
    text = gist(text).removesuffix(" 00:00:00")
    number = as_number({"false": "0", "true": "1"}.get(text, text))
    if number is None:
        return text
    return number if isinstance(number, int) else float(np.float32(number))


def places_among(cells: Sequence[Any], levels: list[Any]) -> np.ndarray:
    """The place of the level that each cell names, or -1.

    A cell names the level with the same text. Failing that, it names the only one with the same `gist`, or else the
    only one with the same value.
    """
    texts, places = [level_text(cell) for cell in cells], np.full(len(cells), -1)
    for key in (str, gist, _value):
        keys = [key(str(level)) for level in levels]
        uses = Counter(keys)
        known = {own: place for place, own in enumerate(keys) if uses[own] == 1}
        for unmatched in np.flatnonzero(places < 0):
            places[unmatched] = known.get(key(texts[unmatched]), -1)
    return places


def read_levels(column: pd.Series, levels: list[Any], what: str) -> np.ndarray:
    """Each cell's place among the levels. A new level gives NaN, and a warning."""
    cells, found = pd.factorize(column)
    texts = [level_text(level) for level in found]
    places = np.append(places_among(texts, levels), -1)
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
