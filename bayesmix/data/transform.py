"""The passage between the user's units and the columns on which a mixture is computed."""

from typing import NamedTuple

import numpy as np

from bayesmix.data.chunk import Chunk


class Transform(NamedTuple):
    """A map of each column by itself: ``(value - center) / scale``, with `center` and `scale` of shape (d,)."""

    center: np.ndarray
    scale: np.ndarray

    def forward(self, values: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Values (..., d) in the user's units, transformed."""
        out = np.subtract(values, self.center, out=out)
        out /= self.scale
        return out

    def inverse(self, values: np.ndarray) -> np.ndarray:
        """Transformed values (..., d) in the user's units."""
        return self.center + self.scale * values

    def columns(self, values: np.ndarray) -> np.ndarray:
        """Rows (n, d) in the user's units as the kernel's columns (d, n)."""
        columns = np.array(values.T, dtype=float, order="C")
        self.forward(columns.T, out=columns.T)
        return columns

    def log_jacobian(self, rows: Chunk) -> np.ndarray:
        """What to add to the log density of each transformed row's observed cells to state it in the user's units."""
        if not rows.missing:
            return np.full(rows.stop - rows.start, -np.log(self.scale).sum())
        return -np.log(self.scale) @ ~np.isnan(rows.arrays()[0])

    def total_log_jacobian(self, rows: Chunk) -> float:
        """The same for the rows' log-likelihood."""
        return float((self.log_jacobian(rows) * rows.arrays()[1]).sum())

    def forward_covariances(self, covariances: np.ndarray) -> np.ndarray:
        """Covariances (..., d, d) in the user's units, transformed."""
        return covariances / np.outer(self.scale, self.scale)

    def inverse_covariances(self, covariances: np.ndarray) -> np.ndarray:
        """Transformed covariances (..., d, d) in the user's units."""
        return covariances * np.outer(self.scale, self.scale)
