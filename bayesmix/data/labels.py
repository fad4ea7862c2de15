"""Matching by the user's labels: a fit's columns in new rows, and arguments that are given by column or by row."""

from collections import Counter
from collections.abc import Iterable
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesmix.core.display import listed
from bayesmix.data.codebook import Entry, decoded

UNLABELLED_COLUMNS = "(position)"  # The name of a frame's column index where the frame only stands for an array.
_UNLABELLED_ROWS = "bayesmix: rows without labels"
LABEL = "(known label)"  # The column in which known labels travel with their rows.


def _check_unique(names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"More than one column is named {listed(repeated)}. Give each column its own name.")


class Naming(IntEnum):
    """How a table's columns are labelled: not at all, by names, or by pandas' default numbers. Files hold it."""

    NONE, NAMES, NUMBERS = 0, 1, 2


class Header(NamedTuple):
    """A table's columns. Unless they have names of their own, they are called x0, x1, and so on.

    Attributes
    ----------
    names : list of str
        The numeric columns.
    naming : Naming
    categories : dict
        The levels of each categorical column.
    order : list of str
        All columns in the table's order, if some are categorical.
    groups : list
        The known labels.
    codebook : dict
        For a fit to a file, what each column's codes stood for. New rows are read by it.
    set_aside : dict
        The position, in the table as it was given, of each column that others determine and the model leaves out.
    """

    names: list[str]
    naming: Naming
    categories: dict[str, list[Any]] = {}  # noqa: RUF012 (never written to)
    order: list[str] = []  # noqa: RUF012
    groups: list[Any] = []  # noqa: RUF012
    codebook: dict[str, Entry] = {}  # noqa: RUF012
    set_aside: dict[str, int] = {}  # noqa: RUF012

    @classmethod
    def of(cls, X: Any) -> Self:
        """The header of a data frame or a 2-D array, as if all its columns were numeric."""
        d, naming = X.shape[1], Naming.NONE
        if hasattr(X, "columns") and getattr(X.columns, "name", None) != UNLABELLED_COLUMNS:
            naming = Naming.NUMBERS if list(X.columns) == list(range(d)) else Naming.NAMES
        names = [str(name) for name in X.columns] if naming is Naming.NAMES else [f"x{j}" for j in range(d)]
        _check_unique(names)
        return cls(names, naming)

    @property
    def columns(self) -> list[str]:
        """All columns, in the table's order."""
        return self.order or self.names

    @property
    def coded(self) -> list[str]:
        """The columns as `Table.values` has them: numbers, categories, and any labels."""
        return [*self.names, *self.categories, *[LABEL] * bool(self.groups)]

    def place(self, argument: str, label: Any) -> int:
        """Where among the numeric columns the one is that an `argument` gives by its name or position.

        A position counts all of the table's columns from 0, and may be written as text, as the keys in a saved fit are.
        Where such numbers are themselves names of columns, no number is taken for a position.
        """
        name = str(label)
        by_position = {str(position): column for position, column in enumerate(self.columns)}
        if by_position.keys().isdisjoint(self.columns):
            name = by_position.get(name, name)
        if name in self.categories:
            raise ValueError(
                f"{argument} names the column {label!r}, which is categorical. The numeric ones are "
                f"{listed(self.names)}, and a position counts all columns from 0."
            )
        if name not in self.names:
            raise ValueError(f"{argument} names the column {label!r}, but the numeric ones are {listed(self.names)}.")
        return self.names.index(name)

    def frame(self, values: np.ndarray, index: pd.Index | None = None) -> pd.DataFrame:
        """The table that `Table.values` stand for."""
        table = pd.DataFrame(values, index, self.coded, copy=False)
        for name, levels in (self.categories | {LABEL: self.groups}).items():
            if levels:
                table[name] = pd.Categorical.from_codes(table[name].fillna(-1).astype(int), levels)
        labels = [LABEL] if self.groups and table[LABEL].notna().any() else []
        table = table[[*self.columns, *labels]] if self.coded != self.names else table
        if self.naming is Naming.NAMES:
            return table
        table = table.set_axis([*range(len(self.columns)), *labels], axis=1)
        return table.rename_axis(columns=UNLABELLED_COLUMNS) if self.naming is Naming.NONE else table

    def _find(self, names: list[str], labels: Iterable[Any], problem: str) -> list[int] | None:
        """Where each of these columns stands among `labels`, or None if only their order can tell."""
        found = [str(label) for label in labels]
        wanted = names if self.naming is Naming.NAMES else [name[1:] for name in names]
        absent = [name for name in wanted if name not in found]
        if self.naming is Naming.NONE or (self.naming is Naming.NUMBERS and sorted(found) != sorted(wanted)):
            return None
        if absent and found == [str(j) for j in range(len(found))]:
            return None
        if absent:
            raise ValueError(f"{problem} {listed(absent)}. The labels given are {listed(found)}.")
        _check_unique(name for name in found if name in wanted)
        return [found.index(name) for name in wanted]

    def positions(self, X: Any) -> list[int] | None:
        """Where the columns are in the table `X`, or None if it is matched by position."""
        if not hasattr(X, "columns") or getattr(X.columns, "name", None) == UNLABELLED_COLUMNS:
            return None
        return self._find(
            self.columns, (name for name in X.columns if name != LABEL), "The data lack the fitted column(s)"
        )

    def select(self, X: Any) -> Any:
        """The columns of `X` in this order, with any labels, and read by the `codebook`.

        Without names on both sides, the order is left as it is.
        """
        if (positions := self.positions(X)) is None and self.set_aside and np.ndim(X) == 2:
            X = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X).rename_axis(columns=UNLABELLED_COLUMNS)
            width = X.shape[1] - (LABEL in X.columns)
            if width == len(self.columns) + len(self.set_aside):
                positions = [position for position in range(width) if position not in self.set_aside.values()]
        if positions is not None:
            positions += [X.shape[1] - 1] * (LABEL in X.columns)
            X = X if positions == list(range(X.shape[1])) else X.iloc[:, positions]
        return self._decoded(X) if self.codebook else X

    def _decoded(self, X: Any) -> Any:
        """Rows in memory, whose columns are in this order, without the codes that the `codebook` explains."""
        if not isinstance(X, pd.DataFrame | np.ndarray | list) or np.ndim(X) not in (1, 2):
            return X
        table = X.copy() if isinstance(X, pd.DataFrame) else pd.DataFrame(X).rename_axis(columns=UNLABELLED_COLUMNS)
        names = [*self.columns, LABEL] if LABEL in table.columns else self.columns
        if len(names) != table.shape[1]:
            return X
        levels = self.categories | {LABEL: self.groups}
        for position, name in enumerate(names):
            if entry := self.codebook.get(name):
                table.isetitem(position, decoded(name, table.iloc[:, position], levels.get(name, []), entry))
        return table

    def arrange(self, name: str, value: Any, square: bool = False) -> Any:
        """An argument that has an entry for each column, in these columns' order if it is labelled.

        A Series or dict is matched by its labels, and a DataFrame by its columns, and if `square` by its rows too.
        """
        if isinstance(value, list | tuple):
            return [self.arrange(name, part, square) for part in value]
        if isinstance(value, dict):
            nested = any(isinstance(entry, dict | list) for entry in value.values())
            value = pd.DataFrame(value) if nested else pd.Series(value)
        if isinstance(value, pd.Series | pd.DataFrame):
            for axis in range(0 if square else value.ndim - 1, value.ndim):
                if positions := self._find(self.names, value.axes[axis], f"{name} has no entry for the column(s)"):
                    value = value.take(positions, axis=axis)
        return value


def in_row_order(name: str, value: Any, rows: pd.Index | None) -> Any:
    """A pandas table in the order of the labelled `rows`: by its index where that covers them. All else is kept."""
    if not isinstance(value, pd.Series | pd.DataFrame) or rows is None or value.index.equals(rows):
        return value
    own, wanted = value.index.to_flat_index(), rows.to_flat_index()
    if own.is_unique and (places := own.get_indexer(wanted)).min(initial=0) >= 0:
        return value.iloc[places]
    if not any(side.equals(pd.RangeIndex(len(side))) for side in (own, wanted)):
        raise ValueError(f"The index of {name} is not that of X. To match by position, pass its .to_numpy().")
    return value


def row_labels(X: Any) -> pd.Index | None:
    """The index of a pandas table. The rows of an array have no labels, even once it has been made a frame."""
    if not isinstance(X, pd.Series | pd.DataFrame):
        return None
    stands_for_array = isinstance(X, pd.DataFrame) and X.columns.name == UNLABELLED_COLUMNS
    is_made_up = stands_for_array or _UNLABELLED_ROWS in X.attrs
    return None if is_made_up and X.index.equals(pd.RangeIndex(len(X))) else X.index


def without_row_labels(frame: pd.DataFrame) -> pd.DataFrame:
    """A new frame of rows that came with no index, marked so that arguments are matched to them by position."""
    frame.attrs[_UNLABELLED_ROWS] = True
    return frame
