"""An outcome's mean in each cluster, corrected for misclassification (Bolck, Croon and Hagenaars 2004).

If the outcome is independent of the clustered columns within a cluster, its expectation in a row is the clusters' means
weighted by the row's memberships. So the correction with proportional assignment (Vermunt 2010) is the regression of
the outcome on the memberships, with sandwich errors. It assumes nothing of the outcome's distribution.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.regression.linear_model import WLS

from bayesmix.core.arguments import check_number
from bayesmix.core.isolation import isolated
from bayesmix.data.categories import check_levels, is_categorical, levels_of, read_levels, read_numbers
from bayesmix.data.tables import by_row
from bayesmix.study.steps import Estimate, Measurement

_METHOD = "the BCH three-step method"


def read_outcome(outcome: Any, X: Any) -> tuple[str, np.ndarray, list[Any]]:
    """The outcome's name; it as one column (n, 1), or as an indicator for each of its levels; and those levels."""
    if (column := by_row("outcome", outcome, X)).ndim == 2 and column.shape[1] != 1:
        raise ValueError(f"outcome must be one column; got {column.shape[1]}. Take one at a time.")
    column = column.iloc[:, 0] if column.ndim == 2 else column
    name = "outcome" if column.name is None else str(column.name)
    if is_categorical(column):
        check_levels(name, levels := levels_of(column), column.count())
        places = read_levels(column, levels, name)[:, None]
        return name, (places == range(len(levels))) + 0 * places, levels
    if np.isinf(values := read_numbers(column, name)).any():
        raise ValueError(f"Column {name!r} is infinite in row {column.index[np.isinf(values)][0]}. Correct the cell.")
    return name, values[:, None], []


@dataclass(frozen=True, eq=False)
class Outcome:
    """The `estimate` of an outcome's mean, or of each of its `levels`' shares, by cluster, from the rows `used`."""

    measurement: Measurement
    estimate: Estimate
    levels: list[Any]
    used: np.ndarray
    notes: list[str]

    @classmethod
    def of(cls, measurement: Measurement, outcome: Any) -> Self:
        """The third step."""
        (name, cells, levels), notes = read_outcome(outcome, measurement.rows), list[str]()
        if not levels:
            column, notes = measurement.decoded(name, cells[:, 0])
            cells = column[:, None]
        used = measurement.observed(~np.isnan(cells[:, 0]), "the outcome")
        cells, weights, spreads = cells[used], measurement.weights[used], measurement.spreads[used]
        count = measurement.fit.n_clusters_

        def regress(shares: np.ndarray) -> Estimate:
            if (thin := weights @ (shares := shares[used])[:, :count] < 0.5 * weights.min()).any():
                raise ValueError(f"No row of cluster {thin.argmax()} has the outcome, so its mean there is unknown.")
            found = WLS(cells, shares, weights).fit()
            means, pulls = found.params.reshape(shares.shape[1], -1), shares @ found.normalized_cov_params
            # Shrinking leverage out of the residuals (HC2) matters for a small cluster.
            residuals = (cells - shares @ means) / np.sqrt(1 - (pulls * shares).sum(axis=1) * spreads / weights).clip(
                0.1
            )[:, None]
            influence = (pulls[:, :count, None] * residuals[:, None]).reshape(len(cells), -1)
            return Estimate(means[:count].ravel(), influence.T * spreads @ influence)

        with np.errstate(invalid="ignore"):
            return cls(measurement, measurement.estimate(regress), levels, used, notes)

    def _index(self, keys: list[tuple[int, ...]], names: list[str]) -> pd.Index:
        lines = [(*key, level) for key in keys for level in self.levels or [None]]
        index = pd.MultiIndex.from_tuples(lines, names=[*names, "level"])
        return index if self.levels else index.droplevel("level")

    def _differences(self, pairs: list[tuple[int, int]]) -> Estimate:
        clusters = np.eye(self.measurement.fit.n_clusters_)
        signs = np.reshape([clusters[one] - clusters[other] for one, other in pairs], (-1, len(clusters)))
        return self.estimate.combined(np.kron(signs, np.eye(len(self.levels) or 1)))

    def means(self, ci_prob: float) -> pd.DataFrame:
        """The table of `outcome_means`."""
        count, columns = self.measurement.fit.n_clusters_, self.estimate.columns("mean", ci_prob)
        table = pd.DataFrame(columns, self._index([(k,) for k in range(count)], ["cluster"])).drop(columns="p_value")
        table = self.measurement.noted(table.clip(0, 1) if self.levels else table, _METHOD, self.used, self.notes)
        if count > 1:
            gaps = self._differences([(k, 0) for k in range(1, count)])
            freedom = (count - 1) * max(len(self.levels) - 1, 1)
            wald = float(gaps.values @ np.linalg.pinv(gaps.covariance, 1e-10, hermitian=True) @ gaps.values)
            p_value = float(stats.chi2.sf(wald, freedom))
            table.attrs |= {"wald": wald, "degrees_of_freedom": freedom, "p_value": p_value}
            table.attrs["note"] += f" Wald test of no difference: {wald:.1f} on {freedom} df, p = {p_value:.2g}."
        return table

    def contrasts(self, ci_prob: float) -> pd.DataFrame:
        """The table of `outcome_contrasts`."""
        pairs = [(later, earlier) for earlier, later in combinations(range(self.measurement.fit.n_clusters_), 2)]
        columns = self._differences(pairs).columns("difference", ci_prob)
        return self.measurement.noted(
            pd.DataFrame(columns, self._index([*pairs], ["cluster", "against"])), _METHOD, self.used, self.notes
        )


@isolated
def outcome_means(fit: Any, X: Any, outcome: Any, *, ci_prob: float = 0.95, **options: Any) -> pd.DataFrame:
    """Each cluster's `mean` of an outcome that was not clustered on, with its `se`, `lower` and `upper`.

    A categorical outcome has a line for each cluster and `level`, with that level's share.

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


@isolated
def outcome_contrasts(fit: Any, X: Any, outcome: Any, *, ci_prob: float = 0.95, **options: Any) -> pd.DataFrame:
    """The `difference` in those means of each `cluster` `against` each earlier one, with its interval and `p_value`.

    The arguments are those of `outcome_means`. The p-values are not adjusted for their number.
    """
    check_number("ci_prob", ci_prob, 0, 1)
    return Outcome.of(Measurement.of(fit, X, **options), outcome).contrasts(ci_prob)
