"""Columns that are discrete variables as they stand: categories, and the rows' known labels."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bayesmix.data.kinds.base import Kind


@dataclass(frozen=True)
class Category(Kind):
    """A categorical column, whose cells are already places among its `names`."""

    names: list[Any]

    @property
    def levels(self) -> list[Any]:
        """The categories."""
        return self.names

    def level_of(self, values: np.ndarray) -> np.ndarray:
        """The cells. Rows that have only the numeric columns lack every category."""
        if self.column >= values.shape[1]:
            return np.full(len(values), np.nan)
        return values[:, self.column]

    def record(self, rows: np.ndarray, level: np.ndarray) -> None:
        """Write the level."""
        rows[:, self.column] = level

    def impute(self, rows: np.ndarray, probabilities: np.ndarray) -> None:
        """Write the most probable level."""
        rows[:, self.column] = probabilities.argmax(axis=1)


@dataclass(frozen=True)
class KnownLabel(Category):
    """The rows' known clusters. Each label has probability one in its own cluster, and zero in any other."""

    is_learnt: ClassVar[bool] = False
