"""Numbers as people write them: decimal points or commas, marks between thousands, and words for "missing"."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Number

import numpy as np
import pandas as pd

MISSING = (
    *("", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "null", "#null!", "none", "missing", "\\n"),
    *(".", "..", "?", "-", "--", "\N{EN DASH}", "\N{EM DASH}"),
)
_SPACERS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_THOUSANDS = {".": f"[,{_SPACERS}]", ",": f"[.{_SPACERS}]"}
_NUMBER = {
    mark: rf"[+-]?(([0-9]+|[1-9][0-9]{{0,2}}({between}[0-9]{{3}})+)([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][+-]?[0-9]+)?"
    for mark, between in _THOUSANDS.items()
}


def as_text(cells: pd.Series) -> pd.Series:
    """Cells as text without padding; an absent cell is empty."""
    return cells.astype("str").fillna("").str.strip()


def looks_numeric(cells: pd.Series) -> pd.Series:
    """Whether each cell is a number under either decimal mark."""
    return NumberColumn.scan(cells).is_number


@dataclass(frozen=True)
class NumberColumn:
    """A column's cells, sorted into missing ones, numbers and words before the decimal mark is settled.

    Attributes
    ----------
    stored : Series of float
        The cells that the file stores as numbers, and NaN elsewhere.
    text : Series of str
        The other cells, apart from the missing ones.
    fits : dict of Series of bool
        For each decimal mark, whether the cells of ``text`` are numbers under it.
    """

    stored: pd.Series
    text: pd.Series
    fits: dict[str, pd.Series]

    @classmethod
    def scan(cls, cells: pd.Series, missing: Sequence[str] = ()) -> "NumberColumn":
        if cells.dtype == object:
            is_stored = cells.map(lambda cell: isinstance(cell, Number) and not isinstance(cell, bool)).astype(bool)
        else:
            is_stored = pd.Series(cells.dtype.kind in "iuf", index=cells.index)
        stored = pd.Series(np.nan, index=cells.index)
        if is_stored.any():
            stored[is_stored] = cells[is_stored].to_numpy(float, na_value=np.nan)
        text = as_text(cells[~is_stored]).str.replace("\N{MINUS SIGN}", "-")
        text = text[~text.str.lower().isin([*MISSING, *(word.strip().lower() for word in missing)])]
        return cls(stored, text, {mark: text.str.fullmatch(pattern) for mark, pattern in _NUMBER.items()})

    @property
    def is_number(self) -> pd.Series:
        return self.stored.notna() | (self.fits["."] | self.fits[","]).reindex(self.stored.index, fill_value=False)

    @property
    def words(self) -> pd.Series:
        return self.text[~(self.fits["."] | self.fits[","])]

    @property
    def evident_mark(self) -> str | None:
        """The decimal mark under which more cells are numbers, if there is one."""
        points, commas = self.fits["."].sum(), self.fits[","].sum()
        return None if points == commas else "." if points > commas else ","

    def holding(self, mark: str) -> pd.Series:
        """The numbers that hold this character."""
        return self.text[(self.fits["."] | self.fits[","]) & self.text.str.contains(mark, regex=False)]

    def values(self, mark: str) -> pd.Series:
        """The column as floats under this decimal mark, with NaN for missing cells and for words."""
        plain = self.text[self.fits[mark]].str.replace(_THOUSANDS[mark], "", regex=True).str.replace(",", ".")
        return self.stored.fillna(plain.astype(float))
