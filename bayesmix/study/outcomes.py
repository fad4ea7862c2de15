"""An outcome's mean in each cluster, corrected for misclassification (Bolck, Croon and Hagenaars 2004).

If the outcome is independent of the clustered columns within a cluster, its expectation in a row is the clusters' means
weighted by the row's memberships. So the correction with proportional assignment (Vermunt 2010) is the regression of
the outcome on the memberships, with sandwich errors. It assumes nothing of the outcome's distribution.

The memberships hold for all rows, and not for those alone that have the outcome, of which one cluster may have lost
more. So two regressions are made on all rows: of the outcome with zero for a gap, and of whether there is an outcome.
A cluster's mean is the ratio of its two coefficients. Where the gaps follow the clustered cells instead (see `gaps`),
the memberships do hold for the rows that remain, and the others get no weight.
"""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesmix.core.arguments import check_number
from bayesmix.data.categories import check_levels, is_categorical, levels_of, read_levels
from bayesmix.study.columns import beside_rows, finite_numbers
from bayesmix.study.gaps import gaps_follow_cells
from bayesmix.study.intervals import Intervals, Scale
from bayesmix.study.omnibus import Omnibus, equal_means, equal_shares
from bayesmix.study.steps import Estimate, Measurement

_METHOD = "the BCH three-step method"


def read_outcome(outcome: Any, X: Any) -> tuple[str, np.ndarray, list[Any]]:
    """The outcome's name, its values (n,), and any levels. With levels, the values are places among them."""
    table = beside_rows("outcome", outcome, X)
    if table.shape[1] != 1:
        raise ValueError(f"outcome must be one column; got {table.shape[1]}. Take one at a time.")
    column = table.iloc[:, 0]
    name = "outcome" if column.name == 0 else str(column.name)  # pandas calls a nameless column 0.
    if not is_categorical(column):
        return name, finite_numbers(column, name), []
    levels = levels_of(column)
    check_levels(name, levels, column.count())
    return name, read_levels(column, levels, name), levels


class _Correction:
    """The BCH weights that follow from all rows' `memberships` (n, components), where only some rows are `used`.

    Attributes
    ----------
    projection : (n, components) array
        A column's coefficients on the memberships are ``(weights * column) @ projection``.
    retained : (components,) array
        The share of each component that has the outcome.
    """

    def __init__(self, measurement: Measurement, memberships: np.ndarray, used: np.ndarray) -> None:
        self.memberships, self.used, self.count = memberships, used, measurement.fit.n_clusters_
        self.weights, self.spreads = measurement.weights, measurement.spreads
        self.projection = memberships @ np.linalg.pinv(memberships.T * self.weights @ memberships, hermitian=True)
        self.retained = (self.weights * used) @ self.projection
        rows = (self.retained * (self.weights @ memberships))[: self.count]
        is_empty = rows < 0.5 * self.weights[used].min()
        if is_empty.any():
            raise ValueError(
                f"No row of cluster {is_empty.argmax()} has the outcome, as far as the memberships tell, so its mean "
                "there is unknown."
            )

    def sizes(self) -> np.ndarray:
        """The number of rows, of known cluster and equal weight, that would say as much of each cluster (K,)."""
        variances = self.spreads @ (self.projection**2 * self.memberships)
        return self.retained[: self.count] / variances[: self.count]

    def means(self, cells: np.ndarray, heeds_leverage: bool) -> Estimate:
        """The means of `cells` (n, columns), which are zero in unused rows, by cluster and then by column.

        Heeding leverage (HC2) makes a small cluster's variance unbiased, as dividing by n - 1 does.
        """
        totals = self.projection.T * self.weights @ cells
        retained = self.retained[: self.count]
        means = totals[: self.count] / retained[:, None]
        # By the delta method, a ratio's residual is the numerator's less the ratio times the denominator's.
        of_totals = cells - self.memberships @ totals
        of_retained = self.used - self.memberships @ self.retained
        residuals = of_totals[:, None, :] - of_retained[:, None, None] * means
        slopes = self.projection[:, : self.count] / retained
        if heeds_leverage:
            units = np.divide(self.spreads, self.weights, out=np.zeros(len(cells)), where=self.weights > 0)
            leverages = units * (self.projection * self.memberships).sum(axis=1)
            slopes = slopes / np.sqrt((1 - leverages[:, None] / retained).clip(0.01))
        influence = (slopes[:, :, None] * residuals).reshape(len(cells), -1)
        return Estimate(means.ravel(), influence.T * self.spreads @ influence)


@dataclass(frozen=True, eq=False)
class Outcome:
    """An outcome's mean, or each of its `levels`' shares, by cluster.

    Attributes
    ----------
    measurement : Measurement
    values : (n,) array
        As `read_outcome` gives them, without any codes.
    levels : list
    used : (n,) array of bool
    assigned : (n,) array
        Each row's most probable component.
    intervals : Intervals
        Of the means, by cluster and then by level.
    notes : list of str
    """

    measurement: Measurement
    values: np.ndarray
    levels: list[Any]
    used: np.ndarray
    assigned: np.ndarray
    intervals: Intervals
    notes: list[str]

    @classmethod
    def of(cls, measurement: Measurement, outcome: Any) -> Self:
        """The third step."""
        name, values, levels = read_outcome(outcome, measurement.rows)
        notes: list[str] = []
        if not levels:
            values, notes = measurement.decoded(name, values)
        used = measurement.observed(~np.isnan(values), "the outcome")
        cells = values[:, None] == np.arange(len(levels)) if levels else values[:, None]
        cells = np.where(used[:, None], cells, 0.0)
        scale = Scale.of(cells[used], measurement.weights[used])
        memberships = measurement.memberships()
        if gaps_follow_cells(measurement, memberships, used):
            weights, spreads = (np.where(used, own, 0.0) for own in (measurement.weights, measurement.spreads))
            measurement = replace(measurement, weights=weights, spreads=spreads)
            notes.append(
                "Which rows lack the outcome is taken to depend on their clustered cells, as BIC clearly shows."
            )
        elif measurement.weights[~used].any():
            notes.append("Which rows lack the outcome is taken to depend on their cluster alone.")

        def third_step(drawn: np.ndarray) -> Estimate:
            return _Correction(measurement, drawn, used).means(cells, heeds_leverage=not scale.is_binary)

        estimate = measurement.estimate(third_step)
        # Some BCH weights are negative, so by chance a rare event's share can be too.
        means = estimate.values.clip(scale.low, scale.high).reshape(-1, cells.shape[1])
        if levels:
            means /= means.sum(axis=1, keepdims=True)
        sizes = _Correction(measurement, memberships, used).sizes().repeat(cells.shape[1])
        intervals = Intervals(Estimate(means.ravel(), estimate.covariance), sizes, scale)
        return cls(measurement, values, levels, used, memberships.argmax(axis=1), intervals, notes)

    def _index(self, keys: list[tuple[int, ...]], names: list[str]) -> pd.Index:
        lines = [(*key, level) for key in keys for level in self.levels or [None]]
        index = pd.MultiIndex.from_tuples(lines, names=[*names, "level"])
        return index if self.levels else index.droplevel("level")

    def _omnibus(self) -> Omnibus:
        """The test of no difference between the clusters."""
        weights, spreads, scale = self.measurement.weights, self.measurement.spreads, self.intervals.scale
        if scale.is_binary:
            rows = self.used & (self.assigned < self.measurement.fit.n_clusters_)  # A background is no cluster.
            return equal_shares(self.assigned[rows], self.values[rows], weights[rows], spreads[rows])
        values = self.values[self.used]
        above_least = np.average(values, weights=weights[self.used]) - values.min()
        fraction = above_least / scale.step % 1 if scale.step else 0.0
        return equal_means(self.intervals.estimate, self.intervals.sizes, scale.step, fraction)

    def means(self, ci_prob: float) -> pd.DataFrame:
        """The table of `outcome_means`."""
        count = self.measurement.fit.n_clusters_
        table = pd.DataFrame(self.intervals.means(ci_prob), self._index([(k,) for k in range(count)], ["cluster"]))
        table = self.measurement.noted(table, _METHOD, self.used, self.notes)
        if count > 1:
            test = self._omnibus()
            table.attrs |= test.attrs
            table.attrs["note"] += f" {test}"
        return table

    def contrasts(self, ci_prob: float) -> pd.DataFrame:
        """The table of `outcome_contrasts`."""
        count = self.measurement.fit.n_clusters_
        pairs = [(later, earlier) for earlier, later in combinations(range(count), 2)]
        places = np.arange(len(self.intervals.sizes)).reshape(count, -1)
        first = places[[later for later, _ in pairs]].ravel()
        second = places[[earlier for _, earlier in pairs]].ravel()
        columns = self.intervals.differences(first, second, ci_prob)
        table = pd.DataFrame(columns, self._index([*pairs], ["cluster", "against"]))
        return self.measurement.noted(table, _METHOD, self.used, self.notes)


def outcome_means(fit: Any, X: Any, outcome: Any, *, ci_prob: float = 0.95, **options: Any) -> pd.DataFrame:
    """Each cluster's `mean` of an outcome that was not clustered on, with its `se`, `lower` and `upper`.

    A categorical outcome has a line for each cluster and `level`, with that level's share. The mean of a 0/1 or boolean
    outcome is a share too. The table's ``attrs["p_value"]`` is that of a test of no difference between the clusters.

    Parameters
    ----------
    fit : GaussianMixture, BayesianGaussianMixture, Search or Bootstrap
    X : (n, d) array or DataFrame
    outcome : (n,) array or Series
        Numbers, text or a `category`. A row whose outcome is missing is left out of this step, with a warning.
    ci_prob : float
    labels, sample_weight : (n,) arrays, optional
        As the fit was given them.
    n_replicates : int
        The quick bootstrap refits, 50 by default, by which an EM fit's own uncertainty enters; 0 for none.
    random_state : None, int, Generator or RandomState
        For those refits; 0 by default.
    """
    check_number("ci_prob", ci_prob, 0, 1)
    return Outcome.of(Measurement.of(fit, X, **options), outcome).means(ci_prob)


def outcome_contrasts(fit: Any, X: Any, outcome: Any, *, ci_prob: float = 0.95, **options: Any) -> pd.DataFrame:
    """The `difference` in those means of each `cluster` `against` each earlier one, with its interval and `p_value`.

    The arguments are those of `outcome_means`. The p-values are not adjusted for their number.
    """
    check_number("ci_prob", ci_prob, 0, 1)
    return Outcome.of(Measurement.of(fit, X, **options), outcome).contrasts(ci_prob)
