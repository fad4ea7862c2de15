"""Tests that an outcome does not differ between the clusters."""

from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from bayesmix.study.steps import Estimate

_FEWEST_EXPECTED = 5  # In a cell, for the chi-square distribution to serve
_RANDOM_TABLES = 9999


class Omnibus(NamedTuple):
    """A test's result. `key` names its statistic in a table's `attrs`, and `source` any simulation of its p-value."""

    name: str
    key: str
    statistic: float
    degrees_of_freedom: int
    p_value: float
    source: str = ""

    @property
    def attrs(self) -> dict[str, Any]:
        """The figures, for a table's `attrs`."""
        return {self.key: self.statistic, "degrees_of_freedom": self.degrees_of_freedom, "p_value": self.p_value}

    def __str__(self) -> str:
        figures = f"{self.statistic:.1f} on {self.degrees_of_freedom} df, p = {self.p_value:.2g}"
        return f"{self.name} of no difference: {figures}{self.source}."


def equal_means(estimate: Estimate, sizes: np.ndarray, step: float, fraction: float) -> Omnibus:
    """Wald's test for the means (K,) of clusters with these effective `sizes`.

    An outcome that moves by a `step`, and whose common mean lies a `fraction` of the way from one value to the next,
    has a variance of at least ``step**2 * fraction * (1 - fraction)``. No cluster is credited with less, even if all
    of its rows happen to be alike.
    """
    least = step**2 * fraction * (1 - fraction) / sizes
    shortfall = (least - estimate.covariance.diagonal()).clip(0)
    covariance = estimate.covariance + np.diag(shortfall + estimate.rounding**2)
    each = np.eye(len(sizes))
    gaps = Estimate(estimate.values, covariance).combined(each[1:] - each[0])
    statistic = float(gaps.values @ np.linalg.solve(gaps.covariance, gaps.values))
    freedom = len(sizes) - 1
    return Omnibus("Wald test", "wald", statistic, freedom, float(stats.chi2.sf(statistic, freedom)))


def equal_shares(assigned: np.ndarray, levels: np.ndarray, weights: np.ndarray, spreads: np.ndarray) -> Omnibus:
    """Pearson's test that the rows' `levels` (n,) are independent of the clusters (n,) to which they are `assigned`.

    If the clusters have the same shares, then so have the assigned groups, however many rows are misclassified. So the
    test needs no correction. Where a cell expects few rows, the p-value comes from random tables with the same margins.
    """
    table = _effective_counts(assigned, levels, weights, spreads)
    found = stats.chi2_contingency(table, correction=False)
    test = Omnibus("Pearson's test", "chi_square", float(found.statistic), int(found.dof), float(found.pvalue))
    if found.expected_freq.min() >= _FEWEST_EXPECTED:
        return test
    counts = table.round().astype(int)
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    if min(counts.shape) < 2:
        return test._replace(p_value=1.0)
    method = stats.MonteCarloMethod(n_resamples=_RANDOM_TABLES, batch=1000, rng=np.random.default_rng(0))
    p_value = stats.chi2_contingency(counts, correction=False, method=method).pvalue
    return test._replace(p_value=float(p_value), source=f" from {_RANDOM_TABLES:,} random tables")


def _effective_counts(assigned: np.ndarray, levels: np.ndarray, weights: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """The table of the clusters by the levels that occur, shrunk to what any sampling weights leave of its information.

    Each cluster has Kish's effective size. Weights that go with the level change the variance further, by a factor that
    is averaged over the levels as in Rao and Scott's first-order correction.
    """
    places = tuple(np.unique(codes, return_inverse=True)[1] for codes in (assigned, levels))
    totals, squares = np.zeros((2, places[0].max() + 1, places[1].max() + 1))
    np.add.at(totals, places, weights)
    np.add.at(squares, places, spreads)
    table = totals * (totals.sum(axis=1) / squares.sum(axis=1))[:, None]
    if table.shape[1] == 1:
        return table
    shares, square_shares = totals.sum(axis=0) / totals.sum(), squares.sum(axis=0) / squares.sum()
    variances = square_shares * (1 - shares) ** 2 + (1 - square_shares) * shares**2
    design_effect = (variances / shares).sum() / (len(shares) - 1)
    return table / design_effect
