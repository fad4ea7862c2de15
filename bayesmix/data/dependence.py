"""Columns that are linear functions of others, exactly or up to their rounding."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from bayesmix.core.display import listed
from bayesmix.core.thresholds import DEPENDENCE_FINE_SHARE, DEPENDENCE_LEAST_FREEDOM, DEPENDENCE_ROUNDING_SHARE

_BLOCK = 50_000
_EXACT = 1e-12  # The share of a column's sum of squares that floating point can leave unexplained.


class Dependence(NamedTuple):
    """A `column` that some `others` determine, by their places; `is_exact` unless that holds only up to rounding."""

    column: int
    others: list[int]
    is_exact: bool

    def sentence(self, names: list[str]) -> str:
        """Why a fit is refused, with the remedy."""
        return (
            f"Column {names[self.column]!r} is collinear: {'' if self.is_exact else 'up to rounding, '}it is a linear "
            f"function of {listed(names[i] for i in self.others)}, so a full covariance is singular. Leave one of "
            "these columns out."
        )


def printed_step(column: np.ndarray) -> float:
    """The root mean square step of a column's last digit, for as few decimals or significant digits as it shows."""
    values = column[np.isfinite(column) & (column != 0)][:1000]
    leading, squares = 10.0 ** np.floor(np.log10(np.abs(values))), np.zeros(len(values))
    for first in (leading, leading.max(initial=0)):
        for digits in range(7):
            units = values / (first * 10.0**-digits)
            if (np.abs(units - np.rint(units)) <= 2e-7 * np.abs(units)).all():  # Single precision may hold them.
                squares = np.maximum(squares, (first * 10.0**-digits) ** 2)
                break
    return math.sqrt(squares.mean()) if len(values) else 0.0


def find_dependence(
    values: np.ndarray, typical: np.ndarray, deviations: np.ndarray, resolution: np.ndarray
) -> Dependence | None:
    """The first column that the earlier ones determine on the complete rows of `values` (n, d), if there is one.

    Rounding to a step h leaves an error of variance h^2 / 12. A relation holds up to rounding if its residual variance
    is at most twice what the errors of its columns add up to. The other arguments are as in `Data`.
    """
    n, d = values.shape
    observed = [column[~np.isnan(column)] for column in values[:: 1 + n // _BLOCK].T]
    middle = np.array([np.median(cells) if len(cells) else 0.0 for cells in observed])
    products, complete = np.zeros((d + 1, d + 1)), 0
    for first in range(0, n, _BLOCK):
        rows = (values[first : first + _BLOCK] - middle) / typical
        rows = np.insert(rows[~np.isnan(rows).any(axis=1)], 0, 1.0, axis=1)
        # Scaling a row keeps the rank, and stops one far row from making all columns look alike.
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        products += rows.T @ rows
        complete += len(rows)
    if (complete < n and complete < 2 * d + 2) or not np.diag(products).all():
        return None
    lower, errors = np.zeros_like(products), np.zeros(0)
    for j in range(d + 1):
        residual = products[j:, j] - lower[j:, :j] @ lower[j, :j]
        share, freedom = residual[0] / products[j, j], complete - j
        if share < _EXACT or (share < DEPENDENCE_ROUNDING_SHARE and freedom >= DEPENDENCE_LEAST_FREEDOM):
            if not len(errors):
                errors = np.maximum(resolution, [printed_step(column) for column in values[:_BLOCK].T]) ** 2 / 12
                errors *= (errors < DEPENDENCE_FINE_SHARE * deviations**2) / typical**2
            slopes = solve_triangular(lower[:j, :j].T, lower[j, :j])[1:]
            variance = residual[0] / products[0, 0] * complete / max(freedom, 1)
            if share < _EXACT or variance < 2 * (errors[j - 1] + slopes**2 @ errors[: j - 1]):
                parts = np.abs(slopes) * np.sqrt(np.diag(products)[1:j] / products[j, j])
                others = np.flatnonzero(parts > max(1e-4, math.sqrt(max(share, 0)))).tolist()
                return Dependence(j - 1, others, bool(share < _EXACT)) if others else None
        lower[j:, j] = residual / math.sqrt(residual[0])
    return None
