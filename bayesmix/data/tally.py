"""A column's distinct values with their counts. They are the same in any order of the rows, and for frequencies."""

from typing import NamedTuple, Self

import numpy as np


class Tally(NamedTuple):
    """The sorted distinct values of a column, its `levels`, and how many rows have each."""

    levels: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, column: np.ndarray, weights: np.ndarray) -> Self:
        """That of a column's observed cells that have any weight. Empty `weights` stand for ones."""
        is_counted = ~np.isnan(column)
        if not len(weights):
            return cls(*np.unique(column[is_counted], return_counts=True))
        is_counted &= weights > 0
        levels, places = np.unique(column[is_counted], return_inverse=True)
        return cls(levels, np.bincount(places, weights[is_counted]))

    def take(self, kept: np.ndarray) -> Self:
        """The tally of some of the levels."""
        return type(self)(self.levels[kept], self.counts[kept])
