"""Rows as compiled code takes them."""

from typing import NamedTuple, Self

import numpy as np


class Chunk(NamedTuple):
    """The rows from `start` to `stop` of a table.

    Attributes
    ----------
    columns : (d, n) C-contiguous float64 array
        With NaN for a missing cell.
    weights : (n,) array, or an empty one for ones
    missing : bool
        Whether `columns` may hold NaN.
    start, stop : int
    """

    columns: np.ndarray
    weights: np.ndarray
    missing: bool
    start: int
    stop: int

    @classmethod
    def of(cls, columns: np.ndarray, weights: np.ndarray | None = None) -> Self:
        """All the rows of `columns` (d, n)."""
        weights = np.zeros(0) if weights is None else weights
        return cls(columns, weights, bool(np.isnan(columns).any()), 0, columns.shape[1])

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The chunk's own columns and weights."""
        rows = slice(self.start, self.stop)
        return self.columns[:, rows], self.weights[rows] if len(self.weights) else np.ones(self.stop - self.start)
