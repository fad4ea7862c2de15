"""The passage between the user's units and the columns on which a mixture is computed."""

from typing import NamedTuple, Self

import numpy as np

from bayesmix.data.chunk import Chunk
from bayesmix.data.powers import Powers


class Transform(NamedTuple):
    """A map of each column by itself: any `powers`, and then ``(value - center) / scale``, both of shape (d,)."""

    center: np.ndarray
    scale: np.ndarray
    powers: Powers | None = None

    @property
    def linear(self) -> Self:
        """The last part alone, which starts from columns that have had their powers."""
        return self._replace(powers=None)

    def forward(self, values: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Values (..., d) in the user's units, transformed."""
        out = np.subtract(self.powers.forward(values) if self.powers else values, self.center, out=out)
        out /= self.scale
        return out

    def inverse(self, values: np.ndarray) -> np.ndarray:
        """Transformed values (..., d) in the user's units."""
        values = self.center + self.scale * values
        return self.powers.inverse(values) if self.powers else values

    def columns(self, values: np.ndarray) -> np.ndarray:
        """Rows (n, d) in the user's units as the kernel's columns (d, n)."""
        columns = np.array(values.T, dtype=float, order="C")
        self.forward(columns.T, out=columns.T)
        return columns

    def log_jacobian(self, rows: Chunk) -> np.ndarray:
        """What to add to the log density of each transformed row's observed cells to state it in the user's units."""
        bent = self.powers.log_slopes(self.inverse(rows.arrays()[0].T)).sum(axis=1) if self.powers else 0.0
        if not rows.missing:
            return np.full(rows.stop - rows.start, bent - np.log(self.scale).sum())
        return bent - np.log(self.scale) @ ~np.isnan(rows.arrays()[0])

    def total_log_jacobian(self, rows: Chunk) -> float:
        """The same for the rows' log-likelihood."""
        return float((self.log_jacobian(rows) * rows.arrays()[1]).sum())

    def stretch(self, at: np.ndarray | None = None) -> np.ndarray:
        """The user's units in one transformed unit, `at` some values (..., d) of the user's, or at the centre."""
        if not self.powers:
            return self.scale
        return self.scale * np.exp(-self.powers.log_slopes(self.powers.inverse(self.center) if at is None else at))

    def forward_covariances(self, covariances: np.ndarray, at: np.ndarray | None = None) -> np.ndarray:
        """Covariances (..., d, d) in the user's units, transformed by the slopes `at` their centres."""
        stretch = self.stretch(at)
        return covariances / (stretch[..., :, None] * stretch[..., None, :])

    def inverse_covariances(self, covariances: np.ndarray, at: np.ndarray | None = None) -> np.ndarray:
        """The inverse of `forward_covariances`."""
        stretch = self.stretch(at)
        return covariances * (stretch[..., :, None] * stretch[..., None, :])
