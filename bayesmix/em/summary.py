"""Sentences above a table, printed alike in a terminal and a notebook."""

from dataclasses import dataclass
from html import escape

import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """The `lines` of text and the `table`, which is rounded for display only."""

    lines: list[str]
    table: pd.DataFrame

    def __repr__(self) -> str:
        return "\n".join([*self.lines, "", self.table.to_string(float_format=_rounded)])

    def _repr_html_(self) -> str:
        return f"<p>{'<br>'.join(map(escape, self.lines))}</p>{self.table.to_html(float_format=_rounded)}"


def _rounded(value: float) -> str:
    return f"{value:.2f}" if 100 <= abs(value) < 1e12 else f"{value:.4g}"
