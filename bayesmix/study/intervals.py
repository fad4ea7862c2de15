"""Intervals for the clusters' means or shares that hold when a small cluster has few events, or none.

A standard error is zero where no row of a cluster has the event, so a normal interval would be a point. Each margin
here therefore has two parts, which add in squares: an exact binomial one (Clopper and Pearson 1934) at the cluster's
effective size, and a normal one for the rest of the variance. The margins of a difference are combined from those of
its two sides in the same way, by the "square and add" method (Newcombe 2013). With certain clusters and no weights, a
share's interval is Clopper and Pearson's.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import stats
from scipy.optimize.elementwise import find_root
from scipy.special import betaincinv

from bayesmix.study.steps import Estimate

_LARGEST_Z = 37.0  # Beyond it a normal tail's probability underflows.


class Scale(NamedTuple):
    """The values that an outcome takes.

    Attributes
    ----------
    low, high : float
        The limits of its mean, which may be infinite.
    step : float
        The least distance between two of its values. If most rows have the lowest value, as with costs that few incur,
        it is the mean distance of the other rows from that.
    """

    low: float
    high: float
    step: float

    @classmethod
    def of(cls, cells: np.ndarray, weights: np.ndarray) -> Self:
        """The scale of some `cells` (n, columns). Counts and amounts, which start at zero, have no negative mean."""
        values = np.unique(cells)
        if np.isin(values, [0, 1]).all():
            return cls(0.0, 1.0, 1.0)
        if len(values) == 1:
            return cls(-np.inf, np.inf, 0.0)
        if len(values) == 2:
            return cls(values[0], values[1], values[1] - values[0])
        is_above = cells[:, 0] > values[0]
        if weights[is_above].sum() < weights.sum() / 2:
            step = np.average(cells[is_above, 0], weights=weights[is_above]) - values[0]
        else:
            step = np.diff(values).min()
        return cls(0.0 if values[0] == 0 else -np.inf, np.inf, step)

    @property
    def is_binary(self) -> bool:
        """Whether there are just two values, so that a mean stands for the share of the higher."""
        return bool(np.isfinite(self.high))


def _exact_margin(shares: np.ndarray, sizes: np.ndarray, z: np.ndarray | float) -> np.ndarray:
    """How far Clopper and Pearson's lower limit lies below each share, at the level of the normal quantile `z`."""
    events = shares * sizes
    limits = betaincinv(events, sizes - events + 1, stats.norm.sf(z))
    return shares - np.nan_to_num(limits)  # With no event the limit is undefined, and stands for zero.


@dataclass(frozen=True, eq=False)
class Intervals:
    """An `estimate` of means (p,) on one `scale`, with the effective `sizes` (p,) of their clusters."""

    estimate: Estimate
    sizes: np.ndarray
    scale: Scale

    def _room(self, places: np.ndarray, side: np.ndarray | int) -> np.ndarray:
        """How far the scale reaches below (`side` -1) or above (+1) the means at these `places`."""
        means = self.estimate.values[places]
        return np.where(side < 0, means - self.scale.low, self.scale.high - means)

    def _squared_margins(self, places: np.ndarray, side: np.ndarray | int, z: np.ndarray | float) -> np.ndarray:
        """The squares of their margins on that side, at the level of the normal quantile `z`."""
        step, sizes, room = self.scale.step, self.sizes[places], self._room(places, side)
        variances = self.estimate.covariance.diagonal()[places]
        if self.scale.is_binary:
            shares = (room / step).clip(0, 1)
            variances = variances - step**2 * shares * (1 - shares) / sizes
        else:
            # However alike a cluster's rows are, a share of the cluster that they all missed may lie a step away.
            shares = np.ones(np.shape(room))
        exact = np.minimum(step * _exact_margin(shares, sizes, z), room)
        return exact**2 + z**2 * variances.clip(0)

    def _margins(self, places: np.ndarray, side: int, z: float) -> np.ndarray:
        """The margins themselves, which stop where the scale does."""
        return np.minimum(np.sqrt(self._squared_margins(places, side, z)), self._room(places, side))

    def _margins_of_differences(
        self, first: np.ndarray, second: np.ndarray, side: np.ndarray | int, z: np.ndarray | float
    ) -> np.ndarray:
        """The same for the means at the `first` places less those at the `second`."""
        squares = self._squared_margins(first, side, z) + self._squared_margins(second, -side, z)
        squares = squares - 2 * z**2 * self.estimate.covariance[first, second]
        return np.minimum(np.sqrt(squares.clip(0)), self._room(first, side) + self._room(second, -side))

    def _p_values(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """One minus the probability of the interval that just reaches zero, for each difference."""
        differences = self.estimate.values[first] - self.estimate.values[second]

        def overshoot(z: np.ndarray | float, lines: np.ndarray) -> np.ndarray:
            lines = lines.astype(int)
            towards_zero = np.where(differences[lines] > 0, -1, 1)
            margins = self._margins_of_differences(first[lines], second[lines], towards_zero, z)
            return margins - np.abs(differences[lines])

        lines = np.arange(len(differences))
        z = find_root(overshoot, (0.0, _LARGEST_Z), args=(lines,)).x
        is_nil = (overshoot(0.0, lines) >= 0) | np.isclose(differences, 0, atol=self.estimate.rounding)
        return np.select([is_nil, overshoot(_LARGEST_Z, lines) < 0], [1.0, 0.0], 2 * stats.norm.sf(z))

    def means(self, ci_prob: float) -> dict[str, np.ndarray]:
        """Each `mean`, with its `se`, `lower` and `upper`."""
        means, z = self.estimate.values, stats.norm.isf((1 - ci_prob) / 2)
        places = np.arange(len(means))
        lower, upper = (means + side * self._margins(places, side, z) for side in (-1, 1))
        return {"mean": means, "se": self.estimate.errors, "lower": lower, "upper": upper}

    def differences(self, first: np.ndarray, second: np.ndarray, ci_prob: float) -> dict[str, np.ndarray]:
        """The `difference` of the means at these places, with its `se`, `lower`, `upper` and two-sided `p_value`."""
        each, z = np.eye(len(self.sizes)), stats.norm.isf((1 - ci_prob) / 2)
        gaps = self.estimate.combined(each[first] - each[second])
        lower, upper = (gaps.values + side * self._margins_of_differences(first, second, side, z) for side in (-1, 1))
        p_values = self._p_values(first, second)
        return {"difference": gaps.values, "se": gaps.errors, "lower": lower, "upper": upper, "p_value": p_values}
