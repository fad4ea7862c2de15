"""What the EM and Bayesian estimators share: all that follows from a fitted `Mixture`."""

from collections.abc import Callable
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.special import entr
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted

from bayesmix.core.arguments import check_integer, check_number, generator
from bayesmix.core.display import joined, listed
from bayesmix.core.notices import warn
from bayesmix.data.filling import filled_frame
from bayesmix.data.labels import Header, Naming
from bayesmix.data.tables import as_pandas, is_dask, with_labels
from bayesmix.data.weights import read_weights
from bayesmix.mixture.components import BACKGROUND_NAME
from bayesmix.mixture.forms import Form
from bayesmix.mixture.imputation import Imputer
from bayesmix.mixture.outliers import SHARES, atypical_above, exceeded, surprise
from bayesmix.mixture.predictor import Predictor, assignments
from bayesmix.mixture.records import Mixture
from bayesmix.mixture.simulation import predictive_rows
from bayesmix.mixture.specification import Specification
from bayesmix.mixture.structures import resolve, shaped

_MOST_IMPUTING = 2000  # Draws, up to 10 columns. Each pattern of gaps costs their square, so wider tables get fewer.


def read_only(getter: Callable[[Any], Any]) -> Any:
    """A fitted parameter that refuses writes, which could not reach the criteria or the draws behind it."""

    def get(fit: Any) -> Any:
        check_is_fitted(fit)
        if isinstance(value := getter(fit), np.ndarray):
            value = value.view()
            value.flags.writeable = False
        return value

    def refuse(fit: Any, _: Any) -> None:
        raise AttributeError(
            f"{getter.__name__} is a result of the fit and cannot be set. To renumber the clusters, use "
            ".reordered(order). To start from other parameters, use weights_init, means_init and precisions_init."
        )

    return property(get, refuse, doc=getter.__doc__)


class MixtureEstimator(DensityMixin, BaseEstimator):
    """A fitted mixture's answers. A subclass fits, and hands its draws to `_set_mixture`; EM has one draw."""

    method: ClassVar[str]  # "em" or "bayes"
    covariance_type: str
    random_state: Any
    n_jobs: int | None
    structure_: str
    converged_: bool
    approximate_: bool
    n_clusters_: int
    outlier_cuts_: np.ndarray  # The surprise under the estimate that `SHARES` of the fitted rows exceed.

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def transform(self) -> Any:
        """The argument. scikit-learn takes whatever has this attribute for a transformer, so None is not shown."""
        if (value := vars(self)["transform"]) is None:
            raise AttributeError("This estimator has transform=None. get_params()['transform'] gives it in every case.")
        return value

    @transform.setter
    def transform(self, value: Any) -> None:
        self.__dict__["transform"] = value

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The estimator's arguments."""
        return {name: vars(self)[name] for name in self._get_param_names()}

    def _form(self) -> Form:
        return Form.of(*(vars(self)[name] for name in Form._fields))

    @read_only
    def form_(self) -> Form:
        """The `family`, `transform` and `noise` of the fit."""
        return self._form()

    @read_only
    def specification_(self) -> Specification:
        """The stated model: all that was detected or chosen, by which the fit reads every later row."""
        mixture = self._mixture
        return Specification(
            header=self.header_,
            coding=mixture.coding,
            powers=mixture.powers,
            form=self._form(),
            structure=resolve(self.structure_, len(self.header_.names)),
            n_components=mixture.weights.shape[1],
            **self._choices(),
        )

    def _choices(self) -> dict[str, Any]:
        """The `infers_count`, `rounding` and `weight_type` of the specification."""
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_mixture")

    def _forget(self) -> None:
        """Drop any earlier fit, so that a fit that fails or is interrupted leaves the estimator unfitted."""
        private = ("_mixture", "_estimate", "_local", "_derived")
        for name in [name for name in vars(self) if name in private or (name.endswith("_") and name[0] != "_")]:
            delattr(self, name)

    def _set_mixture(self, header: Header, mixture: Mixture, estimate: Mixture) -> None:
        """Become fitted, with these draws and the one `estimate` that sums them up."""
        self.header_, self.n_features_in_ = header, len(header.columns)
        if header.naming is Naming.NAMES:
            self.feature_names_in_ = np.array(header.columns, dtype=object)
        self._estimate, self._local, self._mixture = estimate, estimate.local(), mixture

    @read_only
    def mixture_(self) -> Mixture:
        """Every draw of the parameters."""
        return self._mixture

    @read_only
    def weights_(self) -> np.ndarray:
        """The components' weights, (K,)."""
        return self._estimate.weights[0]

    @read_only
    def means_(self) -> np.ndarray:
        """The components' means, or under a `transform` their medians, (K, d)."""
        return self._local.means[0]

    @read_only
    def full_covariances_(self) -> np.ndarray:
        """The components' covariances, (K, d, d). For Student's t they are scale matrices; see also `Mixture.local`."""
        return self._local.covariances[0]

    @read_only
    def covariances_(self) -> np.ndarray:
        """The same, in scikit-learn's shape if `covariance_type` is one of its names."""
        return self._shaped(self.full_covariances_)

    def _shaped(self, matrices: np.ndarray) -> np.ndarray:
        """Powers stretch each cluster and column differently, so that no matrix is then shared or spherical."""
        kept = not self._mixture.powers or self.covariance_type == "diag"
        return shaped(matrices, self.covariance_type) if kept else matrices

    @read_only
    def tail_degrees_(self) -> float:
        """The degrees of freedom of Student-t components; infinite for Gaussian ones."""
        return np.inf if self._mixture.tails is None else float(np.median(self._mixture.tails))

    @read_only
    def powers_(self) -> pd.DataFrame:
        """The `power` and `shift` of each column that is transformed. A log has power 0."""
        powers, names = self._mixture.powers, pd.Index(self.header_.names, name="column")
        table = (
            {"power": powers.powers, "shift": powers.shifts} if powers else dict.fromkeys(["power", "shift"], np.nan)
        )
        return pd.DataFrame(table, names).dropna()

    @read_only
    def noise_weight_(self) -> float:
        """What `weights_` lack of one: the weight of any noise component."""
        return self._estimate.background_weight

    @read_only
    def noise_center_(self) -> np.ndarray:
        """The centre of the noise component's box, (d,); empty without one."""
        return self._local.noise.center if self._local.noise else np.zeros(0)

    @read_only
    def noise_widths_(self) -> np.ndarray:
        """The sides of that box."""
        return self._local.noise.widths if self._local.noise else np.zeros(0)

    @read_only
    def level_probabilities_(self) -> pd.DataFrame:
        """Each level's probability in each cluster, by `column` and `level`. A column's point masses are levels too."""
        coding, clusters = self._mixture.coding, pd.RangeIndex(self.n_clusters_, name="cluster")
        index = coding.index if coding else pd.MultiIndex.from_arrays([[], []], names=["column", "level"])
        return pd.DataFrame(self._estimate.all_levels[0, : len(clusters), : len(index)].T, index, clusters)

    @read_only
    def heaps_(self) -> pd.DataFrame:
        """A line for each heaped value: its `column`, the `value`, the `kind` of its treatment, and its `rows`."""
        heaps = self._mixture.coding.heaps if self._mixture.coding else []
        lines = [(self.header_.names[heap.column], heap.value, heap.kind, heap.rows) for heap in heaps]
        return pd.DataFrame(lines, columns=["column", "value", "kind", "rows"])

    @read_only
    def cluster_names_(self) -> np.ndarray:
        """Each component's known label, or None, (K,)."""
        return np.array(self._estimate.names, dtype=object)

    def clusters(self, n_clusters: int | None = None) -> Mixture:
        """The draws in which a component's number means one cluster, without the surplus components."""
        return self.mixture_

    def reordered(self, order: Any) -> Self:
        """A copy of the fit whose cluster ``k`` is this one's cluster ``order[k]``."""
        check_is_fitted(self)
        if sorted(order := list(order)) != list(range(self.n_clusters_)):
            raise ValueError(f"order must list each of the clusters 0 to {self.n_clusters_ - 1} once; got {order}.")
        return copy(self) if order == sorted(order) else copy(self)._reorder(np.array(order, int))

    def _reorder(self, order: np.ndarray) -> Self:
        raise NotImplementedError

    def describe(self) -> str:
        """A few words on how the fit was made."""
        raise NotImplementedError

    def _model_words(self) -> str:
        """The structure's code, and how the clusters depart from Gaussians."""
        words = [self.structure_]
        if self.mixture_.tails is not None:
            words.append("t")
        if self.mixture_.powers:
            words.append("on powers")
        if self.mixture_.background:
            words.append(f"with {BACKGROUND_NAME}")
        return " ".join(words)

    def form_lines(self) -> list[str]:
        """A sentence on each way in which the clusters depart from Gaussians."""
        lines = []
        if len(table := self.powers_):
            shifts = [f" after adding {shift:.3g}" if shift else "" for shift in table["shift"]]
            parts = [
                f"{name} {power:.2f}{shift}"
                for (name, power), shift in zip(table["power"].items(), shifts, strict=True)
            ]
            lines.append(
                f"Centres are medians, since the columns have Box-Cox powers (0 is a log): {', '.join(parts)}."
            )
        lines += self.mixture_.family.sentences()
        if self.mixture_.background:
            lines.append(f"{BACKGROUND_NAME.capitalize()} (cluster -1) has weight {self.noise_weight_:.3f}.")
        return lines

    def name_lines(self) -> list[str]:
        """A sentence on the clusters that known labels name, if any do."""
        names = [f"{k} is {name!r}" for k, name in enumerate(self.cluster_names_) if name is not None]
        return [f"By the known labels, cluster {joined(names)}."] if names else []

    def heap_lines(self) -> list[str]:
        """A sentence on each heaped value, and how it was treated."""
        return self.mixture_.coding.sentences() if self.mixture_.coding else []

    def was_fitted_to(self, X: Any) -> bool:
        """Whether these are the fitted rows, in any order, and they were not weighted."""
        raise NotImplementedError

    def read_rows(self, X: Any) -> tuple[np.ndarray, pd.Index]:
        """The fitted columns of `X` as numbers that must not be written to, and the rows' labels.

        Categories and any known labels come last, as their places among the levels. ``header_.frame`` undoes that.
        """
        check_is_fitted(self)
        if X is None:
            raise ValueError("An EM fit does not keep its rows. Pass them as X.")
        return self.specification_.read(X, type(self).__name__)

    def _on_rows(self, function: Callable[[np.ndarray], np.ndarray], X: Any, checked: bool = False) -> np.ndarray:
        """A function of the rows of `X`. If they are `checked`, atypical ones give a warning."""
        return function((self.checked_rows if checked else self.read_rows)(X)[0])

    def checked_rows(self, X: Any) -> tuple[np.ndarray, pd.Index]:
        """As `read_rows`, for rows that are to get a cluster: even the farthest gets one, often with certainty."""
        values, labels = self.read_rows(X)
        if X is not None and (far := self._atypical(values)).any():
            warn(
                f"{far.sum():,} of {len(far):,} rows are atypical, far from every cluster, so their memberships mean "
                f"little: {listed(labels[far].tolist(), 5)}. Check their units and values; .atypical(X) marks them."
            )
        return values, labels

    def _rng(self, random_state: Any) -> np.random.Generator:
        return generator(self.random_state if random_state is None else random_state)

    def labelled(self, X: Any, labels: Any) -> Any:
        """The rows together with any known `labels`, in the form in which all of the fit's methods take them."""
        check_is_fitted(self)
        if labels is not None and not self.header_.groups:
            raise ValueError("This fit was made without labels, so it has no cluster of any name. Leave labels out.")
        if X is None and labels is not None:
            X = self.header_.frame(*self.read_rows(None))
        return with_labels(X, labels, self.header_.groups)

    def predict_proba(self, X: Any = None, *, labels: Any = None) -> np.ndarray:
        """Membership probabilities (n, K), given each row's observed cells and any known `labels`.

        A noise component adds a last column.
        """
        X = self.labelled(X, labels)
        return self._on_rows(Predictor(self.clusters(), self.n_jobs).probabilities, X, checked=True)

    def predict(self, X: Any = None, *, labels: Any = None) -> np.ndarray:
        """Each row's most probable cluster, or -1 for noise, (n,)."""
        X = self.labelled(X, labels)
        return self._on_rows(Predictor(self.clusters(), self.n_jobs).labels, X, checked=True)

    def fit_predict(self, X: Any, y: Any = None, **fit_options: Any) -> np.ndarray:
        """Fit, and return each row's most probable cluster, (n,)."""
        predictor = Predictor(self.fit(X, y, **fit_options).clusters(), self.n_jobs)
        return self._on_rows(predictor.labels, self.labelled(X, fit_options.get("labels")))

    def average_memberships(self, X: Any = None, sample_weight: Any = None) -> pd.DataFrame:
        """For the rows that are assigned to each cluster, their mean probability of each cluster."""
        values, clusters = self.read_rows(X)[0], self.clusters()
        weights = read_weights(sample_weight, values if X is None else as_pandas(X))
        weights = (weights if len(weights) else 1.0) * ~np.isnan(values).all(axis=1)
        shares = Predictor(clusters, self.n_jobs).probabilities(values)
        totals = pd.DataFrame(
            assignments(np.ascontiguousarray(shares.T * weights))[0], clusters.labels, clusters.labels
        )
        return totals.div(totals.sum(axis=1), axis=0).rename_axis(index="assigned", columns="cluster")

    def uncertainty(self, X: Any = None) -> np.ndarray:
        """One minus each row's largest membership probability, (n,)."""
        return 1 - self.predict_proba(X).max(axis=1)

    def entropy(self, X: Any = None) -> np.ndarray:
        """The entropy of each row's membership probabilities in nats, (n,). Its sum is the classification entropy."""
        return entr(self.predict_proba(X)).sum(axis=1)

    def assign(self, X: Any = None, threshold: float = 0.8) -> np.ndarray:
        """Each row's most probable cluster, or -1 where its probability is below `threshold`, (n,)."""
        check_number("threshold", threshold, 0, 1, closed=True)
        probabilities = self.predict_proba(X)
        labels = probabilities.argmax(axis=1)
        return np.where((probabilities.max(axis=1) >= threshold) & (labels < self.n_clusters_), labels, -1)

    def score_samples(self, X: Any = None) -> np.ndarray:
        """The log density of each row's observed cells, averaged over any posterior, (n,)."""
        return self._on_rows(Predictor(self.mixture_, self.n_jobs).log_density, X)

    def score(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log density of the rows."""
        densities = self.score_samples(X)
        weights = None if sample_weight is None else read_weights(sample_weight, densities if X is None else X)
        return float(np.average(densities, weights=weights))

    def _surprise(self, values: np.ndarray, every_draw: bool = True) -> np.ndarray:
        estimate = self._estimate.take(slice(None), slice(self.n_clusters_))
        return surprise(self._mixture if every_draw else estimate, estimate, values, self.n_jobs)

    def _fitted_cut(self, share: float) -> float:
        """The `_surprise` that this share of the fitted rows exceed."""
        return float(np.interp(share, SHARES, self.outlier_cuts_))

    def _atypical(self, values: np.ndarray) -> np.ndarray:
        return self._surprise(values, every_draw=False) > atypical_above(self.outlier_cuts_)

    def atypical(self, X: Any = None) -> np.ndarray:
        """Whether each row's density is far below those of the fitted rows, as in other units, (n,) booleans."""
        return self._on_rows(self._atypical, X)

    def outliers(self, X: Any = None, contamination: float = 0.05, reference: Any = None) -> np.ndarray:
        """Whether each row's density is as low as those of the least likely fitted rows, (n,) booleans.

        Parameters
        ----------
        contamination : float
            The share of the fitted rows that would be flagged.
        reference : array or DataFrame, optional
            Rows to judge against in place of the fitted ones.
        """
        check_is_fitted(self)
        share = check_number("contamination", contamination, 0, 1)
        if reference is None:
            cut = self._fitted_cut(share)
        else:
            cut = float(exceeded(self._surprise(self.read_rows(reference)[0]), share))
        return self._on_rows(lambda values: self._surprise(values) > cut, X)

    def _imputer(self) -> Imputer:
        draws, d = self.mixture_, max(self.mixture_.means.shape[-1], 10)
        return Imputer(draws.thinned(max(_MOST_IMPUTING * 100 // d**2, 200)))

    def impute(self, X: Any = None) -> Any:
        """`X` with each missing number at its mean given the row's other cells, and each category at its likeliest.

        A censored cell of the row counts by what it says: that its value lies beyond the limit. A DataFrame keeps its
        observed cells and its types, except that a column of whole numbers with a missing cell becomes floats.
        """
        check_is_fitted(self)
        X, header, imputer = as_pandas(X), self.header_, self._imputer()
        if isinstance(X, pd.DataFrame):
            values = self.read_rows(X)[0]
            return filled_frame(X, header, values, imputer.impute(values))
        if not header.categories or is_dask(X):
            return self._on_rows(imputer.impute, X)[:, : self.n_features_in_]
        frame = header.frame(*self.read_rows(None)) if X is None else pd.DataFrame(X)
        return MixtureEstimator.impute(self, frame).to_numpy()[:, : self.n_features_in_]

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[Any, np.ndarray]:
        """Independent rows from the fit, and their components (n,). By default the fit's own seed is used.

        The rows are an array (n, d), or a DataFrame if some columns are categorical.
        """
        rows, components = predictive_rows(
            self.mixture_, check_integer("n_samples", n_samples), self._rng(random_state)
        )
        return self.header_.frame(rows) if self.header_.categories else rows[:, : self.n_features_in_], components
