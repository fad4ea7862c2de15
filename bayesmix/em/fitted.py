"""What a mixture fitted by EM answers beyond a posterior of one draw: its criteria, its summary, and rows in Dask."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from bayesmix.core.display import Summary, counted
from bayesmix.data.labels import Header
from bayesmix.data.tables import as_pandas, is_dask
from bayesmix.data.weights import READINGS, read_weighting, read_weights
from bayesmix.em.assessment import criteria
from bayesmix.mixture.components import BACKGROUND_NAME, NO_CLUSTER
from bayesmix.mixture.estimator import MixtureEstimator, read_only
from bayesmix.mixture.linalg import precision_factors
from bayesmix.mixture.predictor import Predictor
from bayesmix.mixture.records import Mixture, RowTerms


def _likelihoods(terms: RowTerms) -> np.ndarray:
    """Each row's log density, and that of its best component alone, (rows, 2)."""
    return np.column_stack([terms.log_densities[0], terms.log_densities[0] + np.log(terms.responsibilities[0].max(0))])


class FittedEstimate(MixtureEstimator):
    """The prediction half of `GaussianMixture`. Given a Dask collection, the row-wise methods return a lazy array."""

    method = "em"
    weight_type: str
    weight_type_: str | None
    rounding_: np.ndarray | None
    log_likelihood_: float
    criteria_: dict[str, float]
    n_parameters_: int
    n_samples_: float
    n_iter_: int
    n_starts_: int
    n_best_starts_: int
    status_: str
    notes_: list[str]

    def restore(self, header: Header, mixture: Mixture, outlier_cuts: np.ndarray) -> Self:
        """Become fitted, with this estimate in the user's units and the surprise that shares of its rows exceed."""
        self.outlier_cuts_, self.n_clusters_, self.approximate_ = outlier_cuts, mixture.weights.shape[1], False
        self._set_mixture(header, mixture, mixture)
        return self

    def _choices(self) -> dict[str, Any]:
        return {"infers_count": False, "rounding": self.rounding_, "weight_type": self.weight_type_}

    def _reorder(self, order: np.ndarray) -> Self:
        return self.restore(self.header_, self.mixture_.take(slice(None), order), self.outlier_cuts_)

    def describe(self) -> str:
        """A few words on how the fit was made."""
        return f"{self._model_words()} {'by EM' if self.n_starts_ else 'as stated'}"

    def was_fitted_to(self, X: Any, sample_weight: Any = None) -> bool:
        """Whether these are the fitted rows and weights, in any order, as far as the likelihood tells."""
        return bool(self.n_starts_) and math.isclose(
            self.bic(X, sample_weight), self.bic(), rel_tol=1e-6, abs_tol=1e-3 if self.converged_ else 1
        )

    def _on_rows(self, function: Callable[[np.ndarray], np.ndarray], X: Any, checked: bool = False) -> np.ndarray:
        if not is_dask(X):
            return super()._on_rows(function, X, checked)
        from bayesmix.em.lazy_results import map_rows

        empty = function(np.full((1, self.mixture_.width), np.nan))[:0]
        return map_rows(self.header_.select(X), partial(self._on_rows, function, checked=checked), empty)

    def score(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log density of the rows that have an observed cell."""
        log_likelihood, _, n = self._totals(X, sample_weight).tolist()
        return log_likelihood / n if n else 0.0

    def _totals(self, X: Any, sample_weight: Any, is_part: bool = False) -> np.ndarray:
        """Over rows with an observed cell: the log-likelihood, the classification log-likelihood and the weight."""
        if is_dask(X):
            from bayesmix.em.partitioned import add_over

            return add_over(X, sample_weight, lambda part, weights: self._totals(part, weights, True))
        values = self.read_rows(X)[0]
        weights = 1.0 if sample_weight is None else read_weights(sample_weight, as_pandas(X), is_part)
        weights = weights * ~np.isnan(values).all(axis=1)
        terms = Predictor(self.mixture_, self.n_jobs).summarise(values, True, _likelihoods)
        return np.append(weights @ terms, weights.sum())

    def _criteria(self, X: Any, sample_weight: Any) -> dict[str, float]:
        check_is_fitted(self)
        if X is None and not self.n_starts_:
            raise ValueError("This mixture was stated and not fitted, so it has no rows of its own. Pass some as X.")
        if X is None:
            return self.criteria_
        counts, _, design_effect = read_weighting(sample_weight, as_pandas(X), self.weight_type_ or self.weight_type)
        log_likelihood, classification, n = self._totals(X, counts).tolist()
        return criteria(log_likelihood, classification, self.n_parameters_, n, design_effect)

    def bic(self, X: Any = None, sample_weight: Any = None) -> float:
        """The Bayesian information criterion on `X`, or on the fitted rows. Lower is better."""
        return self._criteria(X, sample_weight)["bic"]

    def aic(self, X: Any = None, sample_weight: Any = None) -> float:
        """Akaike's information criterion on `X`, or on the fitted rows. Lower is better."""
        return self._criteria(X, sample_weight)["aic"]

    def icl(self, X: Any = None, sample_weight: Any = None) -> float:
        """The BIC less twice the summed log probabilities of the rows' own labels. Lower is better."""
        return self._criteria(X, sample_weight)["icl"]

    def sabic(self, X: Any = None, sample_weight: Any = None) -> float:
        """The sample-size-adjusted BIC, which counts n rows as (n + 2) / 24. Lower is better."""
        return self._criteria(X, sample_weight)["sabic"]

    @read_only
    def precisions_cholesky_(self) -> np.ndarray:
        """Upper triangular U with precision ``U @ U.T``, in the shape of `covariances_`."""
        return self._shaped(precision_factors(self.full_covariances_).mT)

    @read_only
    def precisions_(self) -> np.ndarray:
        """The inverse covariances, in the shape of `covariances_`."""
        factors = precision_factors(self.full_covariances_)
        return self._shaped(factors.mT @ factors)

    @property
    def lower_bound_(self) -> float:
        """The mean log-likelihood of the fitted rows, under scikit-learn's name."""
        return self.log_likelihood_ / self.n_samples_

    def summary(self) -> Summary:
        """The model, its criteria and its convergence, above each component's weight, size, means and deviations."""
        check_is_fitted(self)
        k, names, words = self.n_clusters_, self.header_.names, self.mixture_.words
        components = counted(k, "component")
        if self.mixture_.background:
            components += f" and {BACKGROUND_NAME}"
        lines = [
            f"Gaussian mixture by EM: {self.structure_} with {components}, on {self.n_samples_:,.10g} rows",
            f"Log-likelihood {self.log_likelihood_:.3f} with {self.n_parameters_} parameters",
            ", ".join(f"{name.upper()} {value:.2f}" for name, value in self.criteria_.items()) + " (lower is better)",
            f"{'Converged' if self.converged_ else 'NOT converged'} after {self.n_iter_} passes; "
            f"{self.n_best_starts_} of {self.n_starts_} starts reached this optimum",
        ]
        lines = lines if self.n_starts_ else [f"A stated mixture with {counted(k, 'component')}"]
        lines += [
            *([READINGS[self.weight_type_]] if self.weight_type_ else []),
            *self.form_lines(),
            *self.name_lines(),
            *self.notes_,
        ]
        _, (means,), (covariances,), _ = self.mixture_.local().measured().arrays
        deviations = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
        labels = ["weight", "size", *(f"{words.get(what, what)} {name}" for what in ("mean", "sd") for name in names)]
        levels = self.level_probabilities_
        labels += [f"P({name} = {level})" for name, level in levels.index]
        values = np.column_stack([self.weights_, self.weights_ * self.n_samples_, means, deviations, levels.T])
        table = pd.DataFrame(values.T, labels, pd.RangeIndex(k, name="component"))
        if self.mixture_.background:
            weight = self.mixture_.background_weight
            table[NO_CLUSTER] = pd.Series({"weight": weight, "size": weight * self.n_samples_})
        return Summary(lines, table if self.n_starts_ else table.drop("size"))
