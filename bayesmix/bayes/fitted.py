"""Everything that a fitted Bayesian mixture answers from its draws. Nothing here needs PyMC."""

import json
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils.validation import check_is_fitted

from bayesmix.bayes.priors import Priors
from bayesmix.bayes.tree import draws_of, renumbered, row_coords, with_derived
from bayesmix.core.arguments import check_integer, check_memory, check_number
from bayesmix.data.labels import Header, Naming
from bayesmix.data.tables import as_pandas
from bayesmix.data.weights import read_weights
from bayesmix.mixture.estimator import MixtureEstimator, read_only
from bayesmix.mixture.identification import identification_problem
from bayesmix.mixture.outliers import SHARES, exceeded
from bayesmix.mixture.predictor import Predictor
from bayesmix.mixture.records import Mixture
from bayesmix.posterior.alignment import given_count, modal_count
from bayesmix.posterior.claims import Claims, judge_claims, usual_draws
from bayesmix.posterior.counts import count_table, least_size
from bayesmix.posterior.diagnostics import Diagnosis, diagnose_advi, diagnose_nuts
from bayesmix.posterior.partitions import BestPartition, best_partition, similarity_matrix
from bayesmix.posterior.replicates import replicate
from bayesmix.posterior.tables import (
    cell_table,
    count_probabilities,
    flagged,
    membership_table,
    parameter_table,
    spanning,
)


def diagnosis_of(tree: xr.DataTree, priors: Priors) -> Diagnosis:
    """The diagnostics that suit the way in which ``tree`` was made."""
    if "variational" in tree:
        diagnosis = diagnose_advi(tree, priors.partition)
    else:
        posterior = tree["posterior"].to_dataset()
        names = [own.parameter for own in priors.components] + tree.attrs.get("added", "").split("\n")
        others = posterior[[name for name in names if name in posterior]]
        draws = priors.mixture(posterior)
        is_blank = draws.take(np.flatnonzero(draws.counts == modal_count(draws))[::10]).is_blank
        diagnosis = diagnose_nuts(posterior, tree["sample_stats"].to_dataset(), priors.partition, others, is_blank)
    count = int(np.bincount(tree["posterior"]["n_clusters"].to_numpy().astype(int).ravel()).argmax())
    if unidentified := identification_problem(priors.coding, count):
        diagnosis.problems.insert(0, unidentified)
        diagnosis.is_unsound = True
    if tree.attrs.get("out_of_time"):
        diagnosis.mark_out_of_time()
    return diagnosis


class FittedPosterior(MixtureEstimator):
    """Predictions and summaries averaged over posterior draws.

    Whatever speaks of single clusters uses the draws with one number of clusters: ``n_clusters_``, unless the method's
    ``n_clusters`` asks for another. If the chains have stayed in different modes, intervals span them all.
    Densities, imputations and partitions use all draws. ``X=None`` means the fitted rows.
    """

    method = "bayes"

    def _restore(self, tree: xr.DataTree) -> Self:
        """Become fitted, with a finished tree."""
        self.priors_, self.changed_model_ = (
            Priors.from_dict(json.loads(tree.attrs["priors"])),
            "changed_model" in tree.attrs,
        )
        self.converged_, self.approximate_ = bool(tree.attrs["converged"]), "variational" in tree
        self.weight_type_ = tree.attrs.get("weight_type")
        self.structure_, draws = self.priors_.covariance_type, draws_of(tree, self.priors_)
        self.idata_ = with_derived(tree, self.priors_, draws)
        self.n_clusters_, self.n_clusters_proba_ = modal_count(draws), count_probabilities(draws.counts)
        if self.approximate_:
            self.n_clusters_proba_.name = "approximate probability"
        coding = self.priors_.coding
        header = coding.header if coding else Header(list(self.priors_.names), Naming(tree.attrs["named"]))
        self._derived: dict[str, Any] = {}  # What is worked out on first use.
        estimate = draws.take(draws.counts == self.n_clusters_).mean()
        estimate.means[:, self.n_clusters_ :] = estimate.covariances[:, self.n_clusters_ :] = np.nan
        self._set_mixture(header, draws, estimate)
        return self

    def _choices(self) -> dict[str, Any]:
        priors = self.priors_
        return {
            "infers_count": priors.partition.infers_count,
            "rounding": priors.resolution,
            "weight_type": self.weight_type_,
        }

    def _reorder(self, order: np.ndarray) -> Self:
        return self._restore(renumbered(self.idata_, order))

    def check_refittable(self, what: str) -> None:
        """Refuse to let `what` refit an estimator whose arguments do not state the whole of its model."""
        if getattr(self, "changed_model_", False):
            raise ValueError(
                f"{what} would refit this estimator without the changes to its model. Use loo, or arviz.psense_summary."
            )

    def describe(self) -> str:
        """A few words on how the fit was made."""
        words = f"Bayesian {self._model_words()}"
        if self.approximate_:
            words += " by ADVI"
        return f"{words}, changed" if self.changed_model_ else words

    def was_fitted_to(self, X: Any, sample_weight: Any = None) -> bool:
        """Whether these are the fitted rows, in any order, once each is repeated by any weight."""
        theirs, ours = (self.read_rows(rows)[0] for rows in (X, None))
        if sample_weight is not None:
            weights = read_weights(sample_weight, as_pandas(X))
            if (weights % 1).any() or weights.sum() != len(ours):
                return False
            theirs = theirs.repeat(weights.astype(int), axis=0)
        theirs, ours = np.sort(theirs, axis=0), np.sort(ours, axis=0)
        return np.array_equal(theirs, ours, equal_nan=True)

    def clusters(self, n_clusters: int | None = None) -> Mixture:
        """The aligned clusters of the draws that have ``n_clusters`` of them; by default, ``n_clusters_``."""
        draws = self.mixture_
        return given_count(draws, self.n_clusters_ if n_clusters is None else check_integer("n_clusters", n_clusters))

    def read_rows(self, X: Any) -> tuple[np.ndarray, pd.Index]:
        """The fitted columns of ``X``, or the fitted rows, as an array (n, d), and the rows' labels."""
        if X is not None:
            return super().read_rows(X)
        check_is_fitted(self)
        observed = self.idata_["observed_data"]["x"]
        return observed.to_numpy(), observed.get_index("row")

    @read_only
    def outlier_cuts_(self) -> np.ndarray:
        if "cuts" not in self._derived:
            self._derived["cuts"] = exceeded(self._surprise(self.read_rows(None)[0], every_draw=False), SHARES)
        return self._derived["cuts"]

    @read_only
    def n_transitions_(self) -> int:
        """How many of the draws had a NUTS transition."""
        return 0 if self.approximate_ else int((self.idata_["sample_stats"]["n_steps"] > 0).sum())

    def _fitted_cut(self, share: float) -> float:
        return float(exceeded(self._surprise(self.read_rows(None)[0]), share))

    def _marked(self, table: pd.DataFrame) -> pd.DataFrame:
        return flagged(table, self.approximate_)

    def predict_proba(self, X: Any = None, n_clusters: int | None = None, *, labels: Any = None) -> np.ndarray:
        """Posterior mean membership probabilities, (n, n_components). The columns after the clusters are zero.

        A noise component adds a last column.
        """
        clusters = self.clusters(n_clusters)
        count = clusters.weights.shape[1]
        probabilities = Predictor(clusters, self.n_jobs).probabilities(self.checked_rows(self.labelled(X, labels))[0])
        surplus = np.zeros((len(probabilities), len(self.weights_) - count))
        return np.hstack([probabilities[:, :count], surplus, probabilities[:, count:]])

    def n_clusters_table(self, min_size: int | None = None) -> pd.DataFrame:
        """Each count's `probability`, its Monte Carlo error `mcse`, and its `prior`.

        The same three follow as `large_...` for the count of clusters with at least ``min_size`` rows: by default 1%
        of the rows, and no fewer than 3.
        """
        n, priors = len(self.read_rows(None)[0]), self.priors_
        rng = np.random.default_rng(0)
        before = priors.partition.draw_sizes(priors.n_components, priors.concentration, n, rng, priors.named)
        min_size = least_size(n) if min_size is None else check_integer("min_size", min_size)
        table = self._marked(count_table(self.idata_["posterior"]["sizes"].to_numpy(), before, min_size))
        table.attrs["min_size"] = min_size
        return table

    def log_likelihood_draws(self, X: Any = None, max_draws: int | None = None) -> np.ndarray:
        """Each row's log density under each draw, (draws, n), with the chains one after another.

        For large data, pass the rows in blocks or thin the draws evenly with ``max_draws``.
        """
        draws, values = self.mixture_, self.read_rows(X)[0]
        draws = draws if max_draws is None else draws.thinned(check_integer("max_draws", max_draws))
        check_memory(8 * draws.n_draws * len(values), "The table of densities", "Pass fewer rows or max_draws.")
        return Predictor(draws).evaluate(values, False).log_densities

    def membership(self, X: Any = None, ci_prob: float = 0.95, n_clusters: int | None = None) -> pd.DataFrame:
        """The probability that each row belongs to each cluster, with an equal-tailed credible interval.

        Returns one line per row and cluster: ``row``, ``cluster``, ``mean``, ``lower`` and ``upper``.
        """
        values, index = self.checked_rows(X)
        intervals = self.membership_intervals(values, ci_prob, n_clusters)
        return self._marked(membership_table(intervals, index, self.clusters(n_clusters).labels))

    def assign(self, X: Any = None, threshold: float = 0.8, ci_prob: float | None = None) -> np.ndarray:
        """Each row's most probable cluster, or -1 where its probability is below ``threshold``, (n,).

        With ``ci_prob``, a row is also left unassigned if the credible interval reaches below the threshold.
        """
        labels = super().assign(X, threshold)
        if ci_prob is not None:
            lower = self.membership_intervals(self.read_rows(X)[0], ci_prob)[..., 1]
            labels[lower[np.arange(len(labels)), labels] < threshold] = -1
        return labels

    def summary(self, ci_prob: float = 0.95, n_clusters: int | None = None) -> pd.DataFrame:
        """Each cluster's weight, size, means, standard deviations and correlations, with credible intervals."""
        table = parameter_table(self.clusters(n_clusters), self.header_.names, ci_prob)
        for draws in self._alternatives(n_clusters):
            table = spanning(table, draws.take(slice(None), slice(self.n_clusters_)), self.header_.names, ci_prob)
        return self._marked(table.rename(self.mixture_.words, level="parameter"))

    def diagnose(self) -> Diagnosis:
        """Whether the fit converged and, if not, what to do."""
        check_is_fitted(self)
        if "diagnosis" not in self._derived:
            diagnosis = self._measures()
            if self._is_unsettled():
                established = " ".join([self.claims().sentence(), *self.claims().alternative_sentences()])
                diagnosis = replace(diagnosis, problems=[established, *diagnosis.problems])
            self._derived["diagnosis"] = diagnosis
        return self._derived["diagnosis"]

    def _measures(self) -> Diagnosis:
        """The diagnosis of the fit as a whole."""
        if "measures" not in self._derived:
            self._derived["measures"] = diagnosis_of(self.idata_, self.priors_)
        return self._derived["measures"]

    def _is_unsettled(self) -> bool:
        """Whether the chains have failed to mix."""
        return not self.converged_ and self._measures().slow_mixing and self.idata_["posterior"].sizes["chain"] > 1

    def claims(self) -> Claims:
        """A verdict on the count of sizeable clusters, on each cluster and on each fitted row's membership.

        A fit that has not converged as a whole may still have established most of these.
        """
        check_is_fitted(self)
        if self.approximate_:
            raise ValueError("claims() compares chains, and an ADVI fit has none. Use inference='nuts'.")
        if "claims" not in self._derived:
            chains, (values, index) = self.idata_["posterior"].sizes["chain"], self.read_rows(None)
            self._derived["claims"] = judge_claims(self.mixture_, chains, values, index, self._measures())
        return self._derived["claims"]

    def _alternatives(self, n_clusters: int | None) -> list[Mixture]:
        """The draws of each mode in which some chains have stayed apart, unless a count was asked for."""
        if n_clusters is not None or not self._is_unsettled():
            return []
        groups, chains = self.claims().alternatives["chains"], self.idata_["posterior"].sizes["chain"]
        return [usual_draws(self.mixture_, chains, group) for group in groups] if len(groups) > 1 else []

    def membership_intervals(self, values: np.ndarray, ci_prob: float, n_clusters: int | None = None) -> np.ndarray:
        """The mean and bounds (rows, labels, 3) of the memberships of rows as `read_rows` gives them."""
        clusters = self.clusters(n_clusters)
        intervals = Predictor(clusters, self.n_jobs).intervals(values, ci_prob)
        for draws in self._alternatives(n_clusters):
            # The background's label, -1, is also its place. Clusters that only this mode has are not listed.
            own = Predictor(draws, self.n_jobs).intervals(values, ci_prob)[:, clusters.labels]
            intervals[..., 1] = np.minimum(intervals[..., 1], own[..., 1])
            intervals[..., 2] = np.maximum(intervals[..., 2], own[..., 2])
        return intervals

    def impute(self, X: Any = None) -> Any:
        """``X`` with each missing cell at its posterior mean. A DataFrame keeps all else as it is."""
        if X is None and hasattr(self, "feature_names_in_"):
            return super().impute(self.header_.frame(*self.read_rows(None)))[self.header_.columns]
        return super().impute(X)

    def impute_intervals(self, X: Any = None, ci_prob: float = 0.95, random_state: Any = None) -> pd.DataFrame:
        """One line per missing number: ``row``, ``column``, and its predictive ``mean``, ``lower`` and ``upper``."""
        values, index = self.read_rows(X)
        predictor, ci_prob = self._imputer(), check_number("ci_prob", ci_prob, 0, 1)
        bounds, d = predictor.cell_bounds(values, ci_prob, self._rng(random_state)), len(self.header_.names)
        cells = np.array([predictor.impute(values)[:, :d], *bounds])
        return self._marked(cell_table(cells, np.isnan(values[:, :d]), index, self.header_.names))

    def sample_posterior_predictive(self, draws: int = 100, random_state: Any = None) -> xr.DataTree:
        """Replicates of the fitted table, one for each of about ``draws`` posterior draws, as an ArviZ tree."""
        (values, index), posterior = self.read_rows(None), self.idata_["posterior"].to_dataset()
        step = max(1, posterior["n_clusters"].size // check_integer("draws", draws))
        thinned = self.idata_.isel(draw=slice(None, None, step), missing_dims="ignore")
        posterior = thinned["posterior"].to_dataset()
        check_memory(8 * posterior["n_clusters"].size * values.size, "The replicates", "Ask for fewer draws.")
        tables = replicate(
            draws_of(thinned, self.priors_), posterior, len(values), row_coords(self.priors_), self._rng(random_state)
        )
        tables = tables.assign_coords(row=index)
        observed = self.idata_["observed_data"].to_dataset()
        return xr.DataTree.from_dict(
            {"posterior": posterior, "posterior_predictive": tables, "observed_data": observed}
        )

    def sample_labels(self, X: Any = None, draws: int = 1000, random_state: Any = None) -> np.ndarray:
        """Posterior draws of the partition of the rows, (draws, n), from draws of every count. Noise is -1."""
        predictor = Predictor(self.mixture_.thinned(check_integer("draws", draws)))
        labels = predictor.draw_labels(self.read_rows(X)[0], self._rng(random_state))
        return predictor.mixture.labels.astype(labels.dtype)[labels]

    def similarity_matrix(self, X: Any = None, draws: int = 1000, random_state: Any = None) -> np.ndarray:
        """The posterior probability that two rows share a cluster, (n, n). For large data, pass some of the rows."""
        return similarity_matrix(self.sample_labels(X, draws, random_state))

    def partition(
        self, X: Any = None, ci_prob: float = 0.95, draws: int = 1000, random_state: Any = None
    ) -> BestPartition:
        """The partition that minimises the expected variation of information, with its credible ball."""
        return best_partition(self.sample_labels(X, draws, random_state), ci_prob)
