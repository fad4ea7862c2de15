"""Matching by the user's labels: a fit's columns in new rows, and arguments that are given by column or by row."""

from collections import Counter
from collections.abc import Iterable
from enum import IntEnum
from typing import Any, NamedTuple, Self

import pandas as pd

from bayesmix.core.display import listed

UNLABELLED_COLUMNS = "position"  # The name of a frame's column index where the frame only stands for an array.


def _check_unique(names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"More than one column is named {listed(repeated)}. Give each column its own name.")


def _numbers(count: int) -> list[str]:
    return [str(j) for j in range(count)]


class Naming(IntEnum):
    """How a table's columns are labelled: not at all, by names, or by pandas' default numbers. Files hold it."""

    NONE, NAMES, NUMBERS = 0, 1, 2


class Header(NamedTuple):
    """A table's columns. Unless they have names of their own, they are called x0, x1, and so on."""

    names: list[str]
    naming: Naming

    @classmethod
    def of(cls, X: Any) -> Self:
        """The header of a data frame or a 2-D array."""
        d, naming = X.shape[1], Naming.NONE
        if hasattr(X, "columns") and getattr(X.columns, "name", None) != UNLABELLED_COLUMNS:
            naming = Naming.NUMBERS if list(X.columns) == list(range(d)) else Naming.NAMES
        names = [str(name) for name in X.columns] if naming is Naming.NAMES else [f"x{j}" for j in range(d)]
        _check_unique(names)
        return cls(names, naming)

    def _find(self, labels: Iterable[Any], problem: str) -> list[int] | None:
        """Where each of these columns stands among `labels`, or None if only their order can tell."""
        found = [str(label) for label in labels]
        wanted = self.names if self.naming is Naming.NAMES else _numbers(len(self.names))
        absent = [name for name in wanted if name not in found]
        if self.naming is Naming.NONE or (self.naming is Naming.NUMBERS and sorted(found) != sorted(wanted)):
            return None
        if absent and found == _numbers(len(found)):
            return None
        if absent:
            raise ValueError(f"{problem} {listed(absent)}. The labels given are {listed(found)}.")
        _check_unique(name for name in found if name in wanted)
        return [found.index(name) for name in wanted]

    def positions(self, X: Any) -> list[int] | None:
        """Where these columns are in the table `X`, or None if it is matched by position."""
        if not hasattr(X, "columns") or getattr(X.columns, "name", None) == UNLABELLED_COLUMNS:
            return None
        return self._find(X.columns, "The data lack the fitted column(s)")

    def select(self, X: Any) -> Any:
        """These columns of `X`, in this order. Without labels on both sides, `X` is left as it is."""
        positions = self.positions(X)
        return X if positions is None or positions == list(range(X.shape[1])) else X.iloc[:, positions]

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
                if positions := self._find(value.axes[axis], f"{name} has no entry for the column(s)"):
                    value = value.take(positions, axis=axis)
        return value


def in_row_order(name: str, value: Any, rows: pd.Index | None) -> Any:
    """A Series in the order of the labelled `rows`: by its index where that covers them. All else is unchanged."""
    if not isinstance(value, pd.Series) or rows is None or value.index.equals(rows):
        return value
    own, wanted = value.index.to_flat_index(), rows.to_flat_index()
    if own.is_unique and (places := own.get_indexer(wanted)).min(initial=0) >= 0:
        return value.iloc[places]
    if not any(side.equals(pd.RangeIndex(len(side))) for side in (own, wanted)):
        raise ValueError(f"The index of {name} is not that of X. To match by position, pass its .to_numpy().")
    return value


def row_labels(X: Any) -> pd.Index | None:
    """The index of a pandas table. The rows of an array have no labels."""
    return X.index if isinstance(X, pd.Series | pd.DataFrame) else None
