"""Rows as compiled code takes them."""

from typing import Any, NamedTuple, Self

import numpy as np

NO_CODES: np.ndarray = np.zeros((0, 0), np.int32)
NO_LIMITS: np.ndarray = np.zeros((0, 4))


class Chunk(NamedTuple):
    """The rows from `start` to `stop` of a table.

    Attributes
    ----------
    columns : (d, n) C-contiguous float64 array
        With NaN for a cell that does not show its latent value.
    weights : (n,) array, or an empty one for ones
    missing : bool
        Whether `columns` may hold NaN.
    start, stop : int
    codes : (lines, n) int32 array, or (0, 0)
        A line for each discrete variable, with each row's level counted from 1 over all variables, or 0 for none. Then
        a line for each of the `limits`, with 1 where the cell is censored there.
    limits : (m, 4) array
        Each floor's or ceiling's column, its side (-1 or 1), where it lies in the units of `columns`, and the share of
        the column's fitted cells that are censored there.
    """

    columns: np.ndarray
    weights: np.ndarray
    missing: bool
    start: int
    stop: int
    codes: np.ndarray = NO_CODES
    limits: np.ndarray = NO_LIMITS

    @classmethod
    def of(
        cls, columns: np.ndarray, weights: Any = None, codes: np.ndarray = NO_CODES, limits: np.ndarray = NO_LIMITS
    ) -> Self:
        """All the rows of `columns` (d, n)."""
        weights = np.zeros(0) if weights is None else weights
        return cls(columns, weights, bool(np.isnan(columns).any()), 0, columns.shape[1], codes, limits)

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """Whole chunks, one after another."""
        columns, weights, _, _, _, codes, limits = zip(*parts, strict=True)
        return cls.of(np.hstack(columns), np.hstack(weights), np.hstack(codes), limits[0])

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The chunk's own columns and weights."""
        rows = slice(self.start, self.stop)
        return self.columns[:, rows], self.weights[rows] if len(self.weights) else np.ones(self.stop - self.start)

    @property
    def own_codes(self) -> np.ndarray:
        """The chunk's own codes, (lines, rows)."""
        return self.codes[:, self.start : self.stop].reshape(len(self.codes), self.stop - self.start)

    @property
    def level_codes(self) -> np.ndarray:
        """The lines of those that belong to the discrete variables."""
        return self.own_codes[: len(self.codes) - len(self.limits)]

    @property
    def censored(self) -> np.ndarray:
        """Which rows are censored at each of the `limits`, (m, rows)."""
        return self.own_codes[len(self.codes) - len(self.limits) :] > 0

    def take(self, rows: np.ndarray) -> Self:
        """A copy of the rows at these positions in the chunk."""
        rows = rows + self.start
        return self._replace(
            columns=self.columns.take(rows, axis=1),
            weights=self.weights[rows] if len(self.weights) else self.weights,
            start=0,
            stop=len(rows),
            codes=self.codes.take(rows, axis=1) if len(self.codes) else self.codes,
        )

    def cells(self) -> np.ndarray:
        """All that tells the rows apart: their columns above their codes, with NaN where nothing is known."""
        columns, codes = self.arrays()[0], self.own_codes
        return np.vstack([columns, np.where(codes > 0, codes, np.nan)]) if len(codes) else columns

    def at_limits(self) -> np.ndarray:
        """The chunk's columns with each censored cell at its limit."""
        columns = self.arrays()[0].copy() if len(self.limits) else self.arrays()[0]
        for (column, _, limit, _), is_censored in zip(self.limits, self.censored, strict=True):
            columns[int(column), is_censored] = limit
        return columns
