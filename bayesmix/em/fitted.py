"""All that a fitted EM mixture can do. It reads the public attributes only, so a saved fit needs nothing else."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from bayesmix.core.arguments import check_integer, generator
from bayesmix.core.estimator import MixtureBase
from bayesmix.core.linalg import precision_factors
from bayesmix.core.simulation import simulate
from bayesmix.core.structures import resolve, shaped
from bayesmix.core.tables import as_pandas, has_names, is_dask, match_columns, read_weights
from bayesmix.em.assessment import criteria
from bayesmix.em.density import Density
from bayesmix.em.summary import Summary

type Parameters = tuple[np.ndarray, np.ndarray, np.ndarray]  # Weights (the noise's last), means and full covariances


class FittedMixture(MixtureBase):
    """The prediction half of `GaussianMixture`. Given a Dask collection, the row-wise methods return a lazy array."""

    covariance_type: str
    random_state: Any
    n_jobs: int | None
    weights_: np.ndarray
    means_: np.ndarray
    covariances_: np.ndarray
    full_covariances_: np.ndarray
    structure_: str
    noise_weight_: float
    noise_widths_: np.ndarray
    noise_center_: np.ndarray
    log_likelihood_: float
    criteria_: dict[str, float]
    n_parameters_: int
    n_samples_: float
    n_iter_: int
    n_starts_: int
    n_best_starts_: int
    converged_: bool
    status_: str
    notes_: list[str]

    def _parameters(self) -> Parameters:
        weights = np.append(self.weights_, self.noise_weight_) if len(self.noise_widths_) else self.weights_
        return weights, self.means_, self.full_covariances_

    def _density(self) -> Density:
        check_is_fitted(self)
        diagonal = resolve(self.structure_, self.n_features_in_).diagonal
        return Density(*self._parameters(), self.noise_widths_, diagonal, self.n_jobs)

    def _on_rows(self, function: Callable[[np.ndarray], np.ndarray], X: Any) -> np.ndarray:
        if not is_dask(X):
            return function(self._rows(X)[0])
        from bayesmix.em.partitioned import map_rows

        if hasattr(self, "feature_names_in_") and has_names(X):
            X = match_columns(X, self._column_names())
        return map_rows(X, partial(self._on_rows, function), function(np.array(self.means_[:1]))[:0])

    def _labels(self, probabilities: np.ndarray) -> np.ndarray:
        labels = probabilities.argmax(axis=1)
        return np.where(labels == len(self.weights_), -1, labels)

    def predict(self, X: Any = None) -> np.ndarray:
        """Each row's most probable component, or -1 for noise, (n,)."""
        return self._on_rows(self._density().labels, X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Membership probabilities (n, K), given each row's observed cells. A noise component adds a last column."""
        return self._on_rows(self._density().probabilities, X)

    def score_samples(self, X: Any) -> np.ndarray:
        """The log density of each row's observed cells, (n,)."""
        return self._on_rows(self._density().log_densities, X)

    def score(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log density of the rows that have an observed cell."""
        log_likelihood, _, n = self._totals(X, sample_weight).tolist()
        return log_likelihood / n if n else 0.0

    def impute(self, X: Any) -> Any:
        """`X` with each missing cell replaced by its mean given the row's other cells. A DataFrame keeps its labels."""
        values = self._on_rows(partial(self._density().imputed, self.noise_center_), X)
        if not isinstance(frame := as_pandas(X), pd.DataFrame):
            return values
        if not (hasattr(self, "feature_names_in_") and has_names(frame)):
            return pd.DataFrame(values, frame.index, frame.columns)
        frame, found = frame.copy(), [str(name) for name in frame.columns]
        for name, column in zip(self._column_names(), values.T, strict=True):
            frame.isetitem(found.index(name), column)
        return frame

    def _totals(self, X: Any, sample_weight: Any, is_part: bool = False) -> np.ndarray:
        if not is_dask(X):
            values, labels = self._rows(X)
            return self._density().totals(values, read_weights(sample_weight, labels, is_part))
        from bayesmix.em.partitioned import add_over

        return add_over(X, sample_weight, lambda part, weights: self._totals(part, weights, True))

    def _criteria(self, X: Any, sample_weight: Any) -> dict[str, float]:
        check_is_fitted(self)
        if X is None:
            return self.criteria_
        log_likelihood, classification, n = self._totals(X, sample_weight).tolist()
        return criteria(log_likelihood, classification, self.n_parameters_, n)

    def bic(self, X: Any = None, sample_weight: Any = None) -> float:
        """The Bayesian information criterion on `X`, or on the fitted rows. Lower is better."""
        return self._criteria(X, sample_weight)["bic"]

    def aic(self, X: Any = None, sample_weight: Any = None) -> float:
        """Akaike's information criterion on `X`, or on the fitted rows. Lower is better."""
        return self._criteria(X, sample_weight)["aic"]

    def icl(self, X: Any = None, sample_weight: Any = None) -> float:
        """The BIC less twice the summed log probabilities of the rows' own labels. Lower is better."""
        return self._criteria(X, sample_weight)["icl"]

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Rows (n, d) drawn from the mixture, and their components (n,). By default the fit's own seed is used."""
        check_is_fitted(self)
        rng = generator(self.random_state if random_state is None else random_state)
        (k, d), weights = self.means_.shape, np.append(self.weights_, self.noise_weight_)
        X, labels = simulate(weights, self.means_, self.full_covariances_, check_integer("n_samples", n_samples), rng)
        if (noise := labels == k).any():
            X[noise] = self.noise_center_ + self.noise_widths_ * rng.uniform(-0.5, 0.5, (noise.sum(), d))
        return X, np.where(noise, -1, labels)

    @property
    def precisions_cholesky_(self) -> np.ndarray:
        """Upper triangular U with precision ``U @ U.T``, in the shape of `covariances_`."""
        return shaped(precision_factors(self.full_covariances_).mT, self.covariance_type)

    @property
    def precisions_(self) -> np.ndarray:
        """The inverse covariances, in the shape of `covariances_`."""
        factors = precision_factors(self.full_covariances_)
        return shaped(factors.mT @ factors, self.covariance_type)

    @property
    def lower_bound_(self) -> float:
        """The mean log-likelihood of the fitted rows, under scikit-learn's name."""
        return self.log_likelihood_ / self.n_samples_

    def summary(self) -> Summary:
        """The model, its criteria and its convergence, above each component's weight, size, means and deviations."""
        check_is_fitted(self)
        k, names = len(self.weights_), self._column_names()
        noise = " and noise" if len(self.noise_widths_) else ""
        lines = [
            f"Gaussian mixture by EM: {self.structure_} with {k} component{'s' * (k > 1)}{noise}, "
            f"on {self.n_samples_:,.10g} rows",
            f"Log-likelihood {self.log_likelihood_:.3f} with {self.n_parameters_} parameters",
            ", ".join(f"{name.upper()} {value:.2f}" for name, value in self.criteria_.items()) + " (lower is better)",
            f"{'Converged' if self.converged_ else 'NOT converged'} after {self.n_iter_} passes; "
            f"{self.n_best_starts_} of {self.n_starts_} starts reached this optimum",
            *self.notes_,
        ]
        deviations = np.sqrt(np.diagonal(self.full_covariances_, axis1=1, axis2=2))
        labels = ["weight", "size", *(f"{what} {name}" for what in ("mean", "sd") for name in names)]
        values = np.column_stack([self.weights_, self.weights_ * self.n_samples_, self.means_, deviations])
        table = pd.DataFrame(values.T, labels, pd.RangeIndex(k, name="component"))
        if noise:
            table[-1] = pd.Series({"weight": self.noise_weight_, "size": self.noise_weight_ * self.n_samples_})
        return Summary(lines, table)
