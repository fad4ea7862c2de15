"""What a cluster expects of a row.

Code that predicts, simulates or imputes asks here for the rows' expected values, and does not read a mean as one. The
kernel and the samplers gather sums of deviations from a constant, so a mean that varies by row must change those too.
"""

from typing import NamedTuple

import numpy as np


class ConstantMeans(NamedTuple):
    """One expected value for all of a cluster's rows. The `centres` are (..., clusters, d)."""

    centres: np.ndarray

    @staticmethod
    def n_parameters(k: int, d: int) -> int:
        """The free parameters in the means of `k` clusters in `d` columns."""
        return k * d

    def expected(self, rows: np.ndarray) -> np.ndarray:
        """What each cluster expects of the rows at these positions, (..., clusters, rows, d). It is only a view."""
        *leading, d = self.centres.shape
        return np.broadcast_to(self.centres[..., None, :], (*leading, len(rows), d))
