"""Numbers and tables as text, alike in a terminal, a notebook and the report."""

import math
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

# By the first word of a column's name. Other columns have three decimals.
_DECIMALS = dict.fromkeys(["aic", "bic", "icl", "sabic", "difference", "elbo", "elpd", "log", "p", "se"], 1) | {
    "high": 0,
    "ess": 0,
}


def listed(names: Iterable[Any], limit: int = 8) -> str:
    """Quoted names for a message."""
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:limit]) + (f" and {len(quoted) - limit} more" if len(quoted) > limit else "")


def counted(count: float | np.integer, noun: str) -> str:
    """A count and its noun, such as "1 row" or "2,000 rows"."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def joined(items: Iterable[Any], word: str = "and") -> str:
    """Such as "a, b and c"."""
    *rest, last = map(str, items)
    return f"{', '.join(rest)} {word} {last}" if rest else last


def percent(share: float) -> str:
    """A share in percent, never rounded to certainty."""
    return "over 99%" if share > 0.99 else "under 1%" if share < 0.01 else f"{share:.0%}"


def level(ci_prob: float) -> str:
    """An interval's probability in percent."""
    return f"{100 * ci_prob:g}%"


def rounded(value: float, spread: float) -> str:
    """`value` to the place of the second significant digit of `spread`."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else str(value)
    spread = spread if spread > 0 else abs(value) or 1
    decimals = 1 - math.floor(math.log10(spread))
    if -6 < decimals < 8:
        return f"{value:z.{max(decimals, 0)}f}"
    return f"{value:.{max(math.floor(math.log10(abs(value) or spread)) + decimals, 1)}e}"


def with_interval(value: float, lower: float, upper: float, spread: float) -> str:
    """Such as "0.44 (0.39, 0.49)", or the value alone if it has no bounds."""
    bounds = "" if math.isnan(lower) else f" ({rounded(lower, spread)}, {rounded(upper, spread)})"
    return rounded(value, spread) + bounds


def table_text(table: pd.DataFrame) -> pd.DataFrame:
    """Every cell as text, with blanks for missing values and without the columns that are blank throughout."""

    def column_text(name: Any, values: pd.Series) -> list[str]:
        decimals = _DECIMALS.get(str(name).split("_")[0], 3)
        return [
            "" if cell is pd.NA or cell != cell else f"{cell:z.{decimals}f}" if isinstance(cell, float) else str(cell)
            for cell in values.astype(object)
        ]

    cells = np.array([column_text(*column) for column in table.items()], dtype=object).T.reshape(table.shape)
    return pd.DataFrame(cells, table.index, table.columns).loc[:, (cells != "").any(axis=0)]


class NotedFrame(pd.DataFrame):
    """A DataFrame that shows a note under its figures, as do the frames derived from it."""

    @property
    def _constructor(self) -> type:
        return type(self)

    def _note(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{self._note()}"

    def _repr_html_(self) -> str:
        return f"{super()._repr_html_()}<p>{escape(self._note())}</p>"


class CaveatFrame(NotedFrame):
    """A table that shows the caveat of each fit in ``attrs["caveats"]``."""

    def _note(self) -> str:
        return " ".join(f"{name!r} is {caveat}." for name, caveat in self.attrs.get("caveats", {}).items())


class Text(str):
    """Lines that a terminal or a notebook shows as they are."""

    def __repr__(self) -> str:
        return self

    def _repr_html_(self) -> str:
        return f'<pre class="tex2jax_ignore mathjax_ignore">{escape(self)}</pre>'


class Section(NamedTuple):
    """A heading, a table, and sentences under it."""

    title: str
    table: pd.DataFrame | None = None
    notes: tuple[str, ...] = ()


class Printed:
    """A result that shows its sections in a terminal and in a notebook."""

    def _sections(self) -> list[Section]:
        raise NotImplementedError

    def __repr__(self) -> str:
        blocks = []
        for title, table, notes in self._sections():
            lines = [] if table is None else table_text(table).to_string().splitlines()
            lines += [line for note in notes for line in textwrap.wrap(note, 100)]
            blocks.append("\n".join([title, *(f"  {line}".rstrip() for line in lines)]))
        return "\n\n".join(blocks)

    def _repr_html_(self) -> str:
        blocks = []
        for title, table, notes in self._sections():
            blocks += [f"<p><b>{escape(title)}</b></p>", "" if table is None else table_text(table).to_html()]
            blocks += [f"<p>{escape(note)}</p>" for note in notes]
        # These classes keep a notebook from reading the user's dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(blocks)}</div>'


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """The `lines` of text and the `table`, which is rounded for display only."""

    lines: list[str]
    table: pd.DataFrame

    def __repr__(self) -> str:
        return "\n".join([*self.lines, "", self.table.to_string(float_format=figure)])

    def _repr_html_(self) -> str:
        return f"<p>{'<br>'.join(map(escape, self.lines))}</p>{self.table.to_html(float_format=figure)}"


def figure(value: float) -> str:
    """A number to four significant digits, or from 100 on to two decimals."""
    return f"{value:.2f}" if 100 <= abs(value) < 1e12 else f"{value:.4g}"
