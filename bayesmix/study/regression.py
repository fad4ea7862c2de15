"""Covariates' effect on membership, by the maximum-likelihood three-step method (Vermunt 2010).

Each row's assigned cluster is an indicator of its true one, with error rates that the memberships give. The multinomial
logit is fitted to the true cluster through those rates.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from statsmodels.base.model import LikelihoodModel

from bayesmix.core.arguments import check_integer, check_number
from bayesmix.core.display import listed
from bayesmix.core.notices import warn
from bayesmix.core.thresholds import SEPARATED_ERROR
from bayesmix.study.design import read_design
from bayesmix.study.steps import Estimate, Measurement

_RIDGE = 1e-4  # On the log odds for a standard deviation of a term, which keeps them finite under separation.


def _whitened(design: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Orthogonal terms of unit mean square, and the matrix that takes their coefficients to those of the design."""
    values = design.to_numpy()
    if len(values) <= values.shape[1]:
        raise ValueError(f"{values.shape[1]} terms are too many for the {len(values)} rows that have every covariate.")
    axes, upper = np.linalg.qr(values)
    if (repeated := np.abs(upper.diagonal()) <= 1e-10 * np.linalg.norm(values, axis=0)).any():
        raise ValueError(
            f"The term {design.columns[repeated.argmax()]!r} is constant, or a linear function of the terms before it. "
            "Leave it out."
        )
    return axes * len(values) ** 0.5, np.linalg.inv(upper) * len(values) ** 0.5


class _Misclassified(LikelihoodModel):
    """A multinomial logit whose response is seen only through each row's likelihood (n, classes) under each class."""

    def __init__(self, likelihoods: np.ndarray, terms: np.ndarray, weights: np.ndarray) -> None:
        super().__init__(likelihoods, terms, hasconst=False)
        self.weights = weights

    def _shares(self, params: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The classes' probabilities before and after the response, without the first's; and the rows' likelihoods."""
        before = softmax(np.pad(self.exog @ params.reshape(-1, self.exog.shape[1]).T, ((0, 0), (1, 0))), axis=1)
        totals = (joint := before * self.endog).sum(axis=1, keepdims=True).clip(1e-300)
        return before[:, 1:], joint[:, 1:] / totals, totals[:, 0]

    def _by_term(self, shares: np.ndarray) -> np.ndarray:
        return (shares[:, :, None] * self.exog[:, None]).reshape(len(shares), -1)

    def loglike(self, params: np.ndarray) -> float:
        return self.weights @ np.log(self._shares(params)[2]) - _RIDGE * params @ params / 2

    def score_obs(self, params: np.ndarray) -> np.ndarray:
        before, after, _ = self._shares(params)
        return self._by_term(after - before)

    def score(self, params: np.ndarray) -> np.ndarray:
        return self.weights @ self.score_obs(params) - _RIDGE * params

    def hessian(self, params: np.ndarray) -> np.ndarray:
        before, after, _ = self._shares(params)
        wide, count = [self._by_term(shares) for shares in (before, after)], before.shape[1]
        own = np.tile((wide[1] - wide[0]).T * self.weights @ self.exog, count) * np.kron(
            np.eye(count), np.ones((self.exog.shape[1],) * 2)
        )
        return (
            own + wide[0].T * self.weights @ wide[0] - wide[1].T * self.weights @ wide[1] - _RIDGE * np.eye(len(params))
        )


def _sandwich(bread: np.ndarray, scores: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """The covariance under sampling weights, from the inverse information and the rows' scores.

    Along a direction that separates clusters the scores vanish, so that the sandwich alone would claim precision where
    the likelihood is flat. There the inverse information is kept.
    """
    variances, axes = np.linalg.eigh(bread)
    flat = np.where(variances > SEPARATED_ERROR**2, variances, 0)
    return bread @ (scores.T * spreads @ scores) @ bread + axes * flat @ axes.T


def _separated(found: Estimate, clusters: list[int], n_terms: int) -> list[int]:
    """The clusters for which the rows leave some combination of the whitened coefficients unbounded."""
    blocks = (slice(place * n_terms, (place + 1) * n_terms) for place in range(len(clusters)))
    largest = (np.linalg.eigvalsh(found.covariance[block, block])[-1] for block in blocks)
    return [cluster for cluster, variance in zip(clusters, largest, strict=True) if variance > SEPARATED_ERROR**2]


def regression_table(
    measurement: Measurement, design: pd.DataFrame, ci_prob: float, reference: int = 0
) -> pd.DataFrame:
    """The table of `membership_regression`, from the result of `read_design`."""
    count, weights = measurement.fit.n_clusters_, measurement.weights
    others = [k for k in range(count) if k != check_integer("reference", reference, 0, count - 1)]
    used = measurement.observed(np.isin(range(len(weights)), design.index), "every covariate")
    terms, back = _whitened(design.loc[np.flatnonzero(used)])
    start = np.zeros((len(measurement.fit.clusters().labels) - 1) * terms.shape[1])

    def regress(shares: np.ndarray) -> Estimate:
        shares = shares[:, [reference, *others, *range(count, shares.shape[1])]] * weights[:, None]
        assigned = np.eye(shares.shape[1])[shares.argmax(axis=1)]
        rates = assigned.T @ shares / shares.sum(axis=0).clip(1e-300)
        model = _Misclassified(assigned[used] @ rates, terms, weights[used])
        options = {"min_method": "trust-exact", "maxiter": 200, "gtol": 1e-7, "skip_hessian": True}
        start[:] = model.fit(start, method="minimize", disp=False, warn_convergence=False, **options).params
        covariance = np.linalg.inv(-model.hessian(start))
        if (measurement.spreads != weights).any():
            covariance = _sandwich(covariance, model.score_obs(start), measurement.spreads[used])
        return Estimate(start.copy(), covariance)

    found = measurement.estimate(regress) if others else Estimate(start, np.zeros((len(start),) * 2))
    classes = np.eye(len(others), len(start) // terms.shape[1])
    columns = found.combined(np.kron(classes, back)).columns("estimate", ci_prob)
    table = pd.DataFrame(
        {"cluster": np.repeat(others, terms.shape[1]).astype(int), "term": [*design] * len(others)} | columns
    )
    with np.errstate(over="ignore"):
        table = measurement.noted(
            table.assign(odds_ratio=np.exp(table["estimate"])), "the ML three-step method", used, design.attrs["notes"]
        )
    table.attrs["note"] = f"Log odds against cluster {reference}. {table.attrs['note']}"
    if lost := _separated(found, others, terms.shape[1]):
        doubt = (
            f"The covariates all but separate cluster {listed(lost)} from cluster {reference}, so some log odds have "
            "no finite estimate. Join rare levels, or use fewer terms."
        )
        warn(doubt)
        table.attrs["note"] += f" {doubt}"
    return table


def membership_regression(
    fit: Any, X: Any, covariates: Any, *, formula: str | None = None, reference: int = 0, ci_prob: float = 0.95,
    **options: Any,
) -> pd.DataFrame:  # fmt: skip
    """The multinomial log odds of each cluster against cluster 0, on covariates that were not clustered on.

    Returns a line for each `cluster` and `term`: `estimate`, `se`, `lower`, `upper`, `p_value` and `odds_ratio`.

    Parameters
    ----------
    fit, X, ci_prob, **options
        As for `outcome_means`.
    covariates : DataFrame, Series or array
        Text and `category` columns are contrasted with their first level. A row that lacks a covariate is left out of
        this step, with a warning.
    formula : str, optional
        Terms of those columns in Formulaic's notation, such as ``"age * sex + np.log(income)"``. By default, and as
        ``"."``, their sum. Only the columns that it names count, and a row must have all of those.
    reference : int
        The cluster that the others are set against.
    """
    check_number("ci_prob", ci_prob, 0, 1)
    measurement = Measurement.of(fit, X, **options)
    return regression_table(
        measurement, read_design(covariates, measurement.rows, formula, measurement), ci_prob, reference
    )
