"""Numbers as people write them: decimal points or commas, marks between thousands, and words for "missing"."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Number
from string import ascii_lowercase

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesmix.data.categories import as_number, level_text
from bayesmix.data.codebook import Entry, is_missing

MISSING = (
    *("", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "null", "none", "missing", "\\n"),
    *(".", "..", "?", "*", "-", "--", "\N{EN DASH}", "\N{EM DASH}"),
    *("#null!", "#div/0!", "#value!", "#ref!", "#name?", "#num!"),
    *(f".{letter}" for letter in ascii_lowercase),  # The further missing values of Stata and SAS
)
_SPACERS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_MINUS = "\N{MINUS SIGN}\N{EN DASH}\N{HYPHEN}\N{NON-BREAKING HYPHEN}"
_THOUSANDS = {".": f"[,{_SPACERS}]", ",": f"[.{_SPACERS}]"}
_EXPONENT = f"([eE][-+{_MINUS}]?[0-9]+|[dD][-+][0-9]+)?"  # Fortran writes D
_NUMBER = {
    mark: rf"[-+{_MINUS}]?(([0-9]+|[1-9][0-9]{{0,2}}({between}[0-9]{{3}})+)([{mark}][0-9]*)?|[{mark}][0-9]+){_EXPONENT}"
    for mark, between in _THOUSANDS.items()
}
_EITHER = re.compile("|".join(_NUMBER.values()))


def as_text(cells: pd.Series) -> pd.Series:
    """Cells as text without padding; an absent cell is empty. Codes that are stored as floats lose their ".0"."""
    text = cells.astype("str").fillna("").str.strip()
    if cells.dtype.kind == "f":
        values = cells.astype(float)
        whole = (values.abs() < 2**53) & (values % 1 == 0)
        text[whole] = values[whole].astype("int64").astype("str")
    return text


def is_number(text: str) -> bool:
    """Whether one cell, without padding, is a number under either decimal mark."""
    return _EITHER.fullmatch(text) is not None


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
    _values: dict[str, pd.Series] = field(default_factory=dict)

    @classmethod
    def scan(cls, cells: pd.Series, missing: Sequence[str] = ()) -> "NumberColumn":
        """Sort the cells. ``missing`` adds to the usual words for a missing cell."""
        if cells.dtype == object:
            is_stored = cells.map(lambda cell: isinstance(cell, Number) and not isinstance(cell, bool)).astype(bool)
        else:
            is_stored = pd.Series(cells.dtype.kind in "iuf", index=cells.index)
        stored = pd.Series(np.nan, index=cells.index)
        if is_stored.any():
            stored[is_stored] = cells[is_stored].to_numpy(float, na_value=np.nan)
            if missing:
                stored = stored.mask(is_missing(cells, stated_missing(missing)))
        text = as_text(cells[~is_stored])
        if (absent := text.str.lower().isin([*MISSING, *(word.strip().lower() for word in missing)])).any():
            text = text[~absent]
        if (plain := _plain_floats(text)) is None:
            return cls(stored, text, {mark: text.str.fullmatch(pattern) for mark, pattern in _NUMBER.items()})
        fits = {".": pd.Series(True, index=text.index), ",": text.str.fullmatch(_NUMBER[","])}
        return cls(stored, text, fits, {".": stored.fillna(plain)})

    @property
    def words(self) -> pd.Series:
        """The cells that are neither numbers nor missing."""
        return self.text[~(self.fits["."] | self.fits[","])]

    @property
    def evident_mark(self) -> str | None:
        """The decimal mark under which more cells are numbers, if there is one."""
        points, commas = self.fits["."].sum(), self.fits[","].sum()
        return None if points == commas else "." if points > commas else ","

    @property
    def provisional(self) -> pd.Series:
        """The column as floats under its own likeliest decimal mark."""
        return self.values(self.evident_mark or ".")

    def holding(self, mark: str) -> pd.Series:
        """The numbers that hold this character."""
        return self.text[(self.fits["."] | self.fits[","]) & self.text.str.contains(mark, regex=False)]

    def values(self, mark: str) -> pd.Series:
        """The column as floats under this decimal mark, with NaN for missing cells and for words."""
        if mark not in self._values:
            plain = self.text[self.fits[mark]].str.replace(_THOUSANDS[mark], "", regex=True).str.replace(",", ".")
            plain = plain.str.replace(f"[{_MINUS}]", "-", regex=True).str.replace("[dD]", "e", regex=True)
            self._values[mark] = self.stored.fillna(_floats(plain))
        return self._values[mark]


def stated_missing(words: Sequence[str], mark: str = ".") -> Entry:
    """The user's marks of a missing cell, with a plain spelling of any code such as 99,9 under this decimal mark."""
    if not (others := [word for word in words if as_number(word) is None]):
        return {"missing": list(words)}
    scan = NumberColumn.scan(pd.Series(others, dtype="str"))
    codes = scan.values(mark).fillna(scan.provisional).dropna()
    return {"missing": [*words, *map(level_text, codes)]}


def _floats(text: pd.Series) -> pd.Series:
    return pd.Series(np.asarray(pa.array(text).cast(pa.float64())), index=text.index)


def _plain_floats(text: pd.Series) -> pd.Series | None:
    """The values if every cell is written as programs write floats, which Arrow reads far faster than a pattern."""
    try:
        values = _floats(text)
    except pa.ArrowInvalid:
        return None
    return values if np.isfinite(values).all() else None
