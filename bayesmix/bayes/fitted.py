"""Everything that a fitted Bayesian mixture answers from its draws. Nothing here needs PyMC."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils.validation import check_is_fitted

from bayesmix.bayes.priors import Priors
from bayesmix.core.arguments import check_integer, check_memory, check_number, generator, worker_count
from bayesmix.core.estimator import MixtureBase
from bayesmix.core.structures import shaped
from bayesmix.posterior.alignment import given_count, modal_count
from bayesmix.posterior.diagnostics import Diagnosis, diagnose_advi, diagnose_nuts
from bayesmix.posterior.imputation import impute_cells
from bayesmix.posterior.partitions import BestPartition, best_partition, similarity_matrix
from bayesmix.posterior.predictive import Predictor, predictive_rows, replicate
from bayesmix.posterior.records import Draws, count_probabilities
from bayesmix.posterior.tables import ApproximateFrame, cell_table, membership_table, parameter_table


def diagnosis_of(tree: xr.DataTree, priors: Priors) -> Diagnosis:
    """The diagnostics that suit the way in which ``tree`` was made."""
    return (diagnose_advi if "variational" in tree else diagnose_nuts)(tree, priors.weights)


class FittedMixture(MixtureBase):
    """Predictions and summaries averaged over posterior draws.

    Whatever speaks of single clusters uses the draws with one number of clusters: ``n_clusters_``, unless the method's
    ``n_clusters`` asks for another. Densities, imputations and partitions use all draws.
    ``X=None`` means the fitted rows.
    """

    covariance_type: str
    n_jobs: int | None
    random_state: Any

    def _adopt(self, tree: xr.DataTree, priors: Priors, converged: bool) -> None:
        """Set the fitted attributes from a finished tree."""
        draws = Draws.of(tree["posterior"])
        self.idata_, self.priors_, self.converged_ = tree, priors, converged
        self.approximate_ = "variational" in tree
        self.n_clusters_, self.n_clusters_proba_ = modal_count(draws), count_probabilities(draws.counts)
        if self.approximate_:
            self.n_clusters_proba_.name = "approximate probability"
        modal = draws.take(draws.counts == self.n_clusters_)
        self.means_, self.full_covariances_ = modal.means.mean(axis=0), modal.covariances.mean(axis=0)
        self.covariances_ = shaped(self.full_covariances_, self.covariance_type)
        self.structure_, self.weights_ = priors.covariance_type, modal.weights.mean(axis=0)

    def _draws(self) -> Draws:
        check_is_fitted(self)
        return Draws.of(self.idata_["posterior"])

    def _clusters(self, n_clusters: int | None) -> Draws:
        draws = self._draws()
        return given_count(draws, self.n_clusters_ if n_clusters is None else check_integer("n_clusters", n_clusters))

    def _predictor(self, draws: Draws) -> Predictor:
        return Predictor(draws, worker_count(self.n_jobs))

    def _rows(self, X: Any) -> tuple[np.ndarray, pd.Index]:
        if X is not None:
            return super()._rows(X)
        check_is_fitted(self)
        observed = self.idata_["observed_data"]["x"]
        return observed.to_numpy(), observed.get_index("row")

    def _rng(self, random_state: Any) -> np.random.Generator:
        return generator(self.random_state if random_state is None else random_state)

    def _marked(self, table: pd.DataFrame) -> pd.DataFrame:
        table = ApproximateFrame(table) if self.approximate_ else table
        table.attrs["approximate"] = self.approximate_
        return table

    def predict_proba(self, X: Any = None, n_clusters: int | None = None) -> np.ndarray:
        """Posterior mean membership probabilities, (n, n_components). The columns after the clusters are zero."""
        probabilities = self._predictor(self._clusters(n_clusters)).probabilities(self._rows(X)[0])
        return np.pad(probabilities, [(0, 0), (0, len(self.weights_) - probabilities.shape[1])])

    def score_samples(self, X: Any = None) -> np.ndarray:
        """The log posterior predictive density of each row, (n,)."""
        return self._predictor(self._draws()).log_density(self._rows(X)[0])

    def log_likelihood_draws(self, X: Any = None, max_draws: int | None = None) -> np.ndarray:
        """Each row's log density under each draw, (draws, n), with the chains one after another.

        For large data, pass the rows in blocks or thin the draws evenly with ``max_draws``.
        """
        draws, values = self._draws(), self._rows(X)[0]
        draws = draws if max_draws is None else draws.thinned(check_integer("max_draws", max_draws))
        check_memory(8 * len(draws.weights) * len(values), "The table of densities", "Pass fewer rows or max_draws.")
        return self._predictor(draws).evaluate(values, False)[0]

    def membership(self, X: Any = None, ci_prob: float = 0.95, n_clusters: int | None = None) -> pd.DataFrame:
        """The probability that each row belongs to each cluster, with an equal-tailed credible interval.

        Returns one line per row and cluster: ``row``, ``cluster``, ``mean``, ``lower`` and ``upper``.
        """
        values, index = self._rows(X)
        predictor = self._predictor(self._clusters(n_clusters))
        return self._marked(membership_table(predictor.intervals(values, ci_prob), index))

    def assign(self, X: Any = None, threshold: float = 0.8, ci_prob: float | None = None) -> np.ndarray:
        """Each row's most probable cluster, or -1 where its probability is below ``threshold``, (n,).

        With ``ci_prob``, a row is also left unassigned if the credible interval reaches below the threshold.
        """
        labels = super().assign(X, threshold)
        if ci_prob is not None:
            lower = self.membership(X, ci_prob)["lower"].to_numpy().reshape(len(labels), -1)
            labels[lower[np.arange(len(labels)), labels] < threshold] = -1
        return labels

    def summary(self, ci_prob: float = 0.95, n_clusters: int | None = None) -> pd.DataFrame:
        """Each cluster's weight, size, means, standard deviations and correlations, with credible intervals."""
        return self._marked(parameter_table(self._clusters(n_clusters), self._column_names(), ci_prob))

    def diagnose(self) -> Diagnosis:
        """Whether the fit converged and, if not, what to do."""
        check_is_fitted(self)
        return diagnosis_of(self.idata_, self.priors_)

    def _imputed(self, values: np.ndarray, ci_prob: float, random_state: Any) -> np.ndarray:
        predictor = self._predictor(self._draws().thinned(2000))
        return impute_cells(predictor, values, check_number("ci_prob", ci_prob, 0, 1), self._rng(random_state))

    def impute(self, X: Any = None) -> Any:
        """The rows with each missing cell at its posterior mean. A DataFrame gives a DataFrame."""
        values, index = self._rows(X)
        filled = self._imputed(values, 0.5, 0)[0]
        named = hasattr(X, "columns") or (X is None and hasattr(self, "feature_names_in_"))
        return pd.DataFrame(filled, index, self._column_names()) if named else filled

    def impute_intervals(self, X: Any = None, ci_prob: float = 0.95, random_state: Any = None) -> pd.DataFrame:
        """One line per missing cell: ``row``, ``column``, and its predictive ``mean``, ``lower`` and ``upper``."""
        values, index = self._rows(X)
        cells = self._imputed(values, ci_prob, random_state)
        return self._marked(cell_table(cells, np.isnan(values), index, self._column_names()))

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Independent rows (n, d) from the posterior predictive distribution, and their components (n,)."""
        return predictive_rows(self._draws(), check_integer("n_samples", n_samples), self._rng(random_state))

    def sample_posterior_predictive(self, draws: int = 100, random_state: Any = None) -> xr.DataTree:
        """Replicates of the fitted table, one for each of about ``draws`` posterior draws, as an ArviZ tree."""
        (values, index), posterior = self._rows(None), self.idata_["posterior"].to_dataset()
        step = max(1, posterior["n_clusters"].size // check_integer("draws", draws))
        posterior = posterior.isel(draw=slice(None, None, step))
        check_memory(8 * posterior["n_clusters"].size * values.size, "The replicates", "Ask for fewer draws.")
        tables = replicate(posterior, len(values), self._rng(random_state)).assign_coords(row=index)
        observed = self.idata_["observed_data"].to_dataset()
        return xr.DataTree.from_dict(
            {"posterior": posterior, "posterior_predictive": tables, "observed_data": observed}
        )

    def sample_labels(self, X: Any = None, draws: int = 1000, random_state: Any = None) -> np.ndarray:
        """Posterior draws of the partition of the rows, (draws, n), from draws of every count."""
        predictor = self._predictor(self._draws().thinned(check_integer("draws", draws)))
        return predictor.labels(self._rows(X)[0], self._rng(random_state))

    def similarity_matrix(self, X: Any = None, draws: int = 1000, random_state: Any = None) -> np.ndarray:
        """The posterior probability that two rows share a cluster, (n, n). For large data, pass some of the rows."""
        return similarity_matrix(self.sample_labels(X, draws, random_state))

    def partition(
        self, X: Any = None, ci_prob: float = 0.95, draws: int = 1000, random_state: Any = None
    ) -> BestPartition:
        """The partition that minimises the expected variation of information, with its credible ball."""
        return best_partition(self.sample_labels(X, draws, random_state), ci_prob)
