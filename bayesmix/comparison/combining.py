"""`combine`: a second view of a fit, in which clusters that share a mode are one group."""

from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from bayesmix.comparison.clusterings import is_mixture, marked, unwrapped
from bayesmix.core.display import counted, joined
from bayesmix.data.tables import as_frame
from bayesmix.mixture.components import NO_CLUSTER
from bayesmix.mixture.estimator import MixtureEstimator
from bayesmix.mixture.predictor import Predictor
from bayesmix.mixture.records import Mixture, RowTerms
from bayesmix.posterior.tables import flagged, membership_table

# Places along a ridgeline, even in log odds, since unequal spreads push the dip towards one end.
_PLACES = 1 / (1 + np.exp(-np.linspace(-14, 14, 281)))


def _has_dip(pair: Mixture) -> bool:
    """Whether two components have two modes. Every mode lies on their ridgeline (Ray and Lindsay 2005)."""
    (means,), (covariances,) = pair.means, pair.covariances
    units = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2).mean(axis=0))
    first, second = np.linalg.inv(covariances / np.outer(units, units))
    pulls = _PLACES[:, None] * (second @ ((means[1] - means[0]) / units))
    steps = [
        np.linalg.solve(first + place * (second - first), pull) for place, pull in zip(_PLACES, pulls, strict=True)
    ]
    heights = Predictor(pair).log_density(means[0] + units * steps)
    rims = np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])
    return bool((rims - heights).max() > 1e-6)


def _commonest_levels(estimate: Mixture) -> list[tuple[Any, ...]]:
    """Each cluster's known label and the most probable level of each discrete variable, in which a mode lies too."""
    bounds = estimate.coding.bounds if estimate.coding else np.zeros(0, int)
    clusters = zip(estimate.names, estimate.all_levels[0], strict=True)
    return [(name, *(own[first:last].argmax() for first, last in pairwise(bounds))) for name, own in clusters]


def mode_groups(fit: MixtureEstimator) -> list[list[int]]:
    """The clusters by mode, with the heaviest group first.

    A cluster joins the nearest of the higher ones from which no dip parts it. So a broad cluster that lies under two
    peaks goes with one of them, and does not join the two.
    """
    estimate = fit.clusters().mean().with_background(None)._replace(powers=None)
    levels, estimate = _commonest_levels(estimate), estimate.continuous
    (weights,), (means,), (covariances,), _ = estimate.arrays
    heights = np.log(weights) - np.linalg.slogdet(covariances)[1] / 2
    order, parents, nearest = np.argsort(-heights, kind="stable").tolist(), {}, np.full(len(weights), np.inf)
    for higher, lower in combinations(order, 2):
        units = np.sqrt(np.diag(pooled := covariances[higher] + covariances[lower]))
        gap = (means[higher] - means[lower]) / units
        distance = gap @ np.linalg.solve(pooled / np.outer(units, units), gap)
        is_near = distance < nearest[lower] and levels[higher] == levels[lower]
        if is_near and not (len(gap) and _has_dip(estimate.take(slice(None), [higher, lower]))):
            parents[lower], nearest[lower] = higher, distance
    roots: dict[int, int] = {}
    for k in order:
        roots[k] = roots[parents[k]] if k in parents else k
    groups = [sorted(k for k in order if roots[k] == root) for root in order if roots[root] == root]
    return sorted(groups, key=lambda group: -weights[group].sum())


class _GroupPredictor(Predictor):
    """A predictor whose memberships are summed over groups of clusters, within each draw."""

    def __init__(self, fit: MixtureEstimator, groups: list[list[int]]) -> None:
        clusters = fit.clusters()
        super().__init__(clusters, fit.n_jobs)
        if clusters.background:
            groups = [*groups, [NO_CLUSTER]]
        self.members = np.array([np.isin(clusters.labels, group) for group in groups], float)
        self.numbers = np.array(
            [NO_CLUSTER if group == [NO_CLUSTER] else number for number, group in enumerate(groups)]
        )

    def evaluate(self, values: np.ndarray, memberships: bool, factors: np.ndarray | None = None) -> RowTerms:
        terms = super().evaluate(values, memberships, factors)
        return terms._replace(responsibilities=self.members @ terms.responsibilities) if memberships else terms


@dataclass(frozen=True, repr=False, eq=False)
class Combination:
    """The result of `combine`. In its methods, ``X=None`` means the rows that `combine` was given, or the fitted ones.

    Attributes
    ----------
    fit : GaussianMixture or BayesianGaussianMixture
    groups : list of lists
        The fit's clusters in each group. Groups are numbered from 0 by decreasing weight, and no cluster stays -1.
    """

    fit: MixtureEstimator
    groups: list[list[int]]
    rows: Any = None

    @property
    def n_clusters_(self) -> int:
        """The number of groups."""
        return len(self.groups)

    @property
    def weights_(self) -> np.ndarray:
        """The groups' weights."""
        return np.array([self.fit.weights_[group].sum() for group in self.groups])

    def _read(self, X: Any) -> tuple[_GroupPredictor, np.ndarray, pd.Index]:
        return _GroupPredictor(self.fit, self.groups), *self.fit.checked_rows(self.rows if X is None else as_frame(X))

    def predict_proba(self, X: Any = None) -> np.ndarray:
        """Each row's summed memberships, (n, groups). They are laid out like the fit's."""
        predictor, values, _ = self._read(X)
        return predictor.probabilities(values)

    def predict(self, X: Any = None) -> np.ndarray:
        """Each row's most probable group, or -1 for none, (n,)."""
        predictor, values, _ = self._read(X)
        return predictor.numbers[predictor.probabilities(values).argmax(axis=1)]

    def membership(self, X: Any = None, ci_prob: float = 0.95) -> pd.DataFrame:
        """A line for each row and group: `row`, `cluster`, and the posterior `mean`, `lower` and `upper`."""
        if self.fit.mixture_.n_draws == 1:
            raise ValueError("Intervals need a Bayesian fit. For a fit by EM, use predict_proba.")
        predictor, values, index = self._read(X)
        table = membership_table(predictor.intervals(values, ci_prob), index, predictor.numbers)
        return flagged(table, self.fit.approximate_)

    def __repr__(self) -> str:
        shared = [f"{joined(group)} share a mode" for group in self.groups if len(group) > 1]
        text = f"Clusters {'; '.join(shared)}" if shared else "No clusters share a mode"
        return marked(f"{text}, which leaves {counted(len(self.groups), 'group')}", self.fit) + "."


def combine(fit: Any, X: Any = None) -> Combination:
    """Join the clusters of a fit that no dip in the density parts (Hennig 2010).

    Parameters
    ----------
    fit : GaussianMixture, BayesianGaussianMixture or Search
        A posterior is judged at its mean, given the most probable count. Under a `transform` the density is that of
        the transformed columns.
    X : (n, d) array or DataFrame, optional
        The rows that the result's methods use by default.
    """
    if not is_mixture(model := unwrapped(fit)):
        raise TypeError(f"combine needs a fitted bayesmix estimator or a search; got {type(fit).__name__}.")
    check_is_fitted(model)
    if X is not None:
        model.read_rows(X := as_frame(X))
    return Combination(model, mode_groups(model), X)
