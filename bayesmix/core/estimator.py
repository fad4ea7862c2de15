"""What the EM and Bayesian estimators share: reading rows, and all that follows from probabilities and densities."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import entr
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted

from bayesmix.core.arguments import check_number
from bayesmix.core.data import Data
from bayesmix.core.tables import as_pandas, has_names, match_columns, read_table, read_weights


class MixtureBase(DensityMixin, BaseEstimator):
    """A mixture estimator. A subclass provides `fit`, `predict_proba` and `score_samples`."""

    n_features_in_: int
    feature_names_in_: np.ndarray

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "weights_")

    def _forget(self) -> None:
        """Drop any earlier fit, so that a fit that fails or is interrupted leaves the estimator unfitted."""
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)

    def _remember_columns(self, data: Data) -> None:
        self.n_features_in_ = len(data.names)
        if data.named:
            self.feature_names_in_ = np.array(data.names, dtype=object)

    def _column_names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", [f"x{j}" for j in range(self.n_features_in_)]))

    def _rows(self, X: Any) -> tuple[np.ndarray, pd.Index]:
        """Rows to predict (n, d), in the user's units, and their labels. The array must not be written to.

        Where both the fit and `X` have column names they are matched, and other columns are ignored.
        """
        check_is_fitted(self)
        if X is None:
            raise ValueError("An EM fit does not keep its rows. Pass them as X.")
        X = as_pandas(X)
        if hasattr(self, "feature_names_in_") and has_names(X):
            X = match_columns(X, self._column_names())
        table = read_table(X)
        if (d := table.values.shape[1]) != self.n_features_in_:
            hint = " Reshape your data: one row goes in as X.reshape(1, -1)." if d == 1 else ""
            raise ValueError(
                f"X has {d} features, but {type(self).__name__} is expecting {self.n_features_in_} features as "
                f"input.{hint}"
            )
        return table.values, table.labels

    def _labels(self, probabilities: np.ndarray) -> np.ndarray:
        """The label of each row's most probable component."""
        return probabilities.argmax(axis=1)

    def predict(self, X: Any = None) -> np.ndarray:
        """Each row's most probable component, (n,)."""
        return self._labels(self.predict_proba(X))

    def fit_predict(self, X: Any, y: Any = None, **fit_options: Any) -> np.ndarray:
        """Fit, and return each row's most probable component, (n,)."""
        return self.fit(X, y, **fit_options).predict(X)

    def uncertainty(self, X: Any = None) -> np.ndarray:
        """One minus each row's largest membership probability, (n,)."""
        return 1 - self.predict_proba(X).max(axis=1)

    def entropy(self, X: Any = None) -> np.ndarray:
        """The entropy of each row's membership probabilities in nats, (n,). Its sum is the classification entropy."""
        return entr(self.predict_proba(X)).sum(axis=1)

    def score(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log density of the rows."""
        densities = self.score_samples(X)
        if sample_weight is None:
            return float(densities.mean())
        return float(np.average(densities, weights=read_weights(sample_weight, self._rows(X)[1])))

    def assign(self, X: Any = None, threshold: float = 0.8) -> np.ndarray:
        """Each row's most probable component, or -1 where its probability is below `threshold`, (n,)."""
        check_number("threshold", threshold, 0, 1, closed=True)
        probabilities = self.predict_proba(X)
        return np.where(probabilities.max(axis=1) >= threshold, self._labels(probabilities), -1)

    def outliers(self, X: Any = None, contamination: float = 0.05, reference: Any = None) -> np.ndarray:
        """Flag the rows of lowest density, (n,) booleans.

        Parameters
        ----------
        contamination : float
            The share of rows to flag.
        reference : array or DataFrame, optional
            The rows that set the cut-off, such as the fitted ones when `X` is new. By default `X` itself.

        Notes
        -----
        Densities over different sets of columns have different units. A row with missing cells is therefore compared
        with the reference rows on the columns that it has.
        """
        check_number("contamination", contamination, 0, 1)
        values = self._rows(X)[0]
        others = values if reference is None else self._rows(reference)[0]
        densities = self.score_samples(values)
        patterns, pattern_of = np.unique(np.packbits(np.isnan(values), axis=1), axis=0, return_inverse=True)
        flagged = np.zeros(len(values), dtype=bool)
        for number, packed in enumerate(patterns):
            absent = np.unpackbits(packed, count=values.shape[1]).astype(bool)
            peers = others[~np.isnan(others[:, ~absent]).any(axis=1)]
            if len(peers) and not absent.all():
                if absent.any():  # A sample bounds the cost of many patterns.
                    peers = np.where(absent, np.nan, peers[:: max(1, len(peers) // 5000)])
                rows = pattern_of == number
                flagged[rows] = densities[rows] < np.quantile(self.score_samples(peers), contamination)
        return flagged
