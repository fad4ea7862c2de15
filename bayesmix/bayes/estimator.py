"""The Bayesian estimator: its arguments, the fit, and what can be asked before fitting.

PyMC is imported only where a model is built, so that a loaded fit predicts without it.
"""

import json
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

import arviz_base  # noqa: F401 (its import inspects every loaded module, and so is quickest first)
import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from bayesmix.bayes.before_fitting import prior_counts, prior_predictive
from bayesmix.bayes.draws import tree_of
from bayesmix.bayes.fitted import FittedPosterior, diagnosis_of
from bayesmix.bayes.priors import Priors, resolve_concentration, resolve_priors
from bayesmix.core.arguments import (
    check_choice,
    check_components,
    check_integer,
    check_memory,
    check_number,
    generator,
    json_value,
    worker_count,
)
from bayesmix.core.isolation import isolated, one_blas_thread
from bayesmix.core.notices import warn
from bayesmix.data.prepare import Data, prepare
from bayesmix.data.tables import Table, check_no_response, read_table
from bayesmix.mixture.structures import is_scale_free, resolve
from bayesmix.posterior.diagnostics import Diagnosis

if TYPE_CHECKING:
    import pymc as pm

INFERENCES = ("nuts", "advi", "fullrank_advi")
MAX_BAYES_COLUMNS = 100
MAX_BAYES_COMPONENTS = 200


class BayesianGaussianMixture(FittedPosterior):
    """A Gaussian mixture with a full posterior, by NUTS with exact jump moves or by ADVI.

    Parameters
    ----------
    n_components : int
        The number of components; with shrinking weights, an upper bound on the number of clusters.
    covariance_type : str
        One of mclust's codes, or "spherical", "diag", "tied" or "full".
    weight_concentration_prior_type : {"dirichlet_process", "sparse_dirichlet", "dirichlet_distribution"}
        The first two infer the number of clusters. The last is for a mixture whose components are all meant to be used.
    weight_concentration_prior : float or (shape, rate), optional
        The concentration, or its gamma hyperprior.
    mean_prior : (d,) array, optional
        Here and in `covariance_prior`, a Series or DataFrame is matched to the columns by its labels.
    mean_precision_prior : float or (shape, rate), optional
        A component's mean is Normal(mean_prior, covariance / mean_precision_prior).
    degrees_of_freedom_prior : float, optional
    covariance_prior : (d, d) array, (d,) array or float, optional
        A VVV covariance is InverseWishart(degrees_of_freedom_prior, covariance_prior); the other structures take their
        parts from it. Under LKJ, the diagonal holds the prior median variances. Priors left at None follow the data.
    covariance_prior_type : {"wishart", "lkj"}
        "lkj" has LKJ correlations and log-normal standard deviations, for EEE, VEE, EVV and VVV.
    lkj_eta : float
    inference : {"nuts", "advi", "fullrank_advi"}
    draws, tune, chains : int
        Draws kept and tuning iterations for each NUTS chain. ADVI gives one chain of ``draws`` independent draws.
    max_extensions : int
        How often chains that have not converged are run on, each time with three times the moves between draws.
    target_accept : float
        NUTS's target acceptance rate.
    max_iter : int
        The most ADVI steps for one start.
    batch_size : int, optional
        Rows in an ADVI minibatch. By default minibatches of 2,048 are used above 20,000 rows.
    random_state : int, Generator or RandomState, optional
    n_jobs : int, optional
        Threads for chains and predictions, as in scikit-learn. The result does not depend on it.
    progress : bool
        Show progress in a terminal or notebook.

    Attributes
    ----------
    n_clusters_proba_ : Series
        The posterior of the number of components that hold a row.
    n_clusters_ : int
        Its mode.
    weights_, means_, covariances_, full_covariances_ : arrays
        Posterior means given that count, for all ``n_components``. The clusters come first, by decreasing weight.
    converged_, approximate_ : bool
        The verdict of `diagnose`, and whether the fit is by ADVI.
    priors_ : Priors
    idata_ : xarray.DataTree
        The aligned draws and the data, for ArviZ.
    model_ : pymc.Model
    """

    def __init__(
        self,
        n_components: int = 10,
        covariance_type: str = "full",
        *,
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | tuple[float, float] | None = None,
        mean_prior: Any = None,
        mean_precision_prior: float | tuple[float, float] | None = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: Any = None,
        covariance_prior_type: str = "wishart",
        lkj_eta: float = 2.0,
        inference: str = "nuts",
        draws: int = 1000,
        tune: int = 500,
        chains: int = 4,
        max_extensions: int = 3,
        target_accept: float = 0.8,
        max_iter: int = 20_000,
        batch_size: int | None = None,
        random_state: Any = None,
        n_jobs: int | None = -1,
        progress: bool = True,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.weight_concentration_prior_type = weight_concentration_prior_type
        self.weight_concentration_prior = weight_concentration_prior
        self.mean_prior = mean_prior
        self.mean_precision_prior = mean_precision_prior
        self.degrees_of_freedom_prior = degrees_of_freedom_prior
        self.covariance_prior = covariance_prior
        self.covariance_prior_type = covariance_prior_type
        self.lkj_eta = lkj_eta
        self.inference = inference
        self.draws = draws
        self.tune = tune
        self.chains = chains
        self.max_extensions = max_extensions
        self.target_accept = target_accept
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def _resolve(self, X: Any) -> tuple[Table, Data, Priors]:
        """Check the arguments, the data and the priors, which needs nothing compiled."""
        check_choice("inference", self.inference, INFERENCES)
        for name, least in {"draws": 1, "tune": 0, "chains": 1, "max_extensions": 0, "max_iter": 1}.items():
            check_integer(name, getattr(self, name), least)
        check_number("target_accept", self.target_accept, 0, 1)
        if self.batch_size is not None:
            check_integer("batch_size", self.batch_size)
        components = check_integer("n_components", self.n_components, 1, MAX_BAYES_COMPONENTS)
        table = read_table(X)
        if (d := len(table.names)) > MAX_BAYES_COLUMNS:
            raise ValueError(
                f"The data have {d} columns, and a Bayesian fit takes at most {MAX_BAYES_COLUMNS}. "
                "Choose some of them, reduce them to principal components, or fit by EM."
            )
        structure = resolve(self.covariance_type, d)
        needed = components if self.weight_concentration_prior_type == "dirichlet_distribution" else 1
        data = prepare(table, is_scale_free(structure.code), n_components=needed)
        if data.singular and self.covariance_prior is None and not structure.diagonal:
            raise ValueError(data.singular)
        priors = resolve_priors(self.get_params(), data, structure)
        return table, replace(data, columns=priors.columns(table.values)) if priors.dithered else data, priors

    def _sample(self, table: Table, data: Data, priors: Priors) -> tuple[xr.DataTree, Diagnosis]:
        rng, workers, values = generator(self.random_state), worker_count(self.n_jobs), np.array(table.values)
        (n, d), chains = values.shape, self.chains if self.inference == "nuts" else 1
        check_memory(
            8 * chains * (5 * self.draws * self.n_components * (d + 1) ** 2 + n * (3 * d + self.n_components + 4)),
            f"A posterior of {chains * self.draws} draws of {self.n_components} components in {d} columns",
            "Lower draws, chains or n_components.",
        )
        shared: dict[str, Any] = {"draws": self.draws, "progress": self.progress, "rng": rng}
        if self.inference != "nuts":
            from bayesmix.bayes.inference.variational import fit_advi

            shared |= {"batch_size": self.batch_size, "max_iter": self.max_iter}
            run, record = fit_advi(priors, data, full_rank=self.inference == "fullrank_advi", **shared)
            tree = tree_of(priors, run, values, table.labels)
            tree["variational"] = record
            return tree, diagnosis_of(tree, priors)
        from bayesmix.bayes.inference.nuts import sample_nuts

        shared |= {"tune": self.tune, "target_accept": self.target_accept}
        runs = sample_nuts(priors, data, values, chains=self.chains, workers=workers, **shared)
        for run in islice(runs, self.max_extensions + 1):
            tree = tree_of(priors, run, values, table.labels)
            diagnosis = diagnosis_of(tree, priors)
            if not diagnosis.slow_mixing:
                break
        return tree, diagnosis

    @isolated
    def fit(self, X: Any, y: Any = None) -> Self:
        """Draw from the posterior given ``X``, in which NaN is a missing cell. Warns unless it converges."""
        self._forget()
        check_no_response(X, y)
        table, data, priors = self._resolve(X)
        # The matrices are small, and BLAS threads would only compete with the chains.
        with one_blas_thread():
            tree, diagnosis = self._sample(table, data, priors)
        tree.attrs.update(
            priors=json.dumps(priors.to_dict()),
            options=json.dumps(self.get_params(), default=json_value),
            named=int(data.header.naming),
            converged=int(diagnosis.converged),
        )
        self._restore(tree)._derived["diagnosis"] = diagnosis
        if not diagnosis.converged:
            message = f"The Bayesian fit did not converge. {' '.join(diagnosis.problems)}"
            warn(message, ConvergenceWarning)
        return self

    @classmethod
    def from_idata(cls, idata: xr.DataTree) -> Self:
        """The fit whose ``idata_`` this is. No model is built."""
        return cls(**json.loads(idata.attrs["options"]))._restore(idata)

    @property
    def model_(self) -> "pm.Model":
        """The PyMC model of the fitted rows, built anew on each access."""
        from bayesmix.bayes.model import build_model

        if not self.__sklearn_is_fitted__():
            raise AttributeError("model_ is that of the fitted rows. Before fitting, call build_model(X).")
        return build_model(self.priors_, self.read_rows(None)[0])

    def resolve_priors(self, X: Any) -> Priors:
        """The priors that a fit to ``X`` would use."""
        return self._resolve(X)[2]

    def build_model(self, X: Any) -> "pm.Model":
        """The PyMC model that a fit to ``X`` would sample."""
        from bayesmix.bayes.model import build_model

        table, _, priors = self._resolve(X)
        return build_model(priors, table.values)

    def sample_prior_predictive(self, X: Any, draws: int = 100) -> xr.DataTree:
        """Parameters from the priors for ``X``, and a table as large as ``X`` from each, as an ArviZ tree."""
        (table, _, priors), draws = self._resolve(X), check_integer("draws", draws)
        check_memory(8 * draws * table.values.size, "The simulated tables", "Ask for fewer draws.")
        tree = prior_predictive(priors, len(table.values), draws, generator(self.random_state))
        tree["observed_data"] = xr.Dataset({"x": (("row", "column"), table.values)}, {"column": table.names})
        return tree

    def n_clusters_prior(self, n_rows: int) -> pd.Series:
        """The prior of the number of clusters that the weight prior implies for this many rows."""
        weights, concentration = resolve_concentration(self.get_params())
        components, n_rows = check_components(self.n_components), check_integer("n_rows", n_rows)
        return prior_counts(weights, components, concentration, n_rows, generator(self.random_state))

    def sensitivity(self, X: Any, concentrations: Iterable[Any] | None = None) -> pd.DataFrame:
        """The posterior of the count under each concentration, from a fit of its own; this estimator is not changed.

        Returns a line per concentration, with a column per count and ``converged``. By default the concentrations run
        from a tenth of this estimator's to a hundred times it.
        """
        if concentrations is None:
            own = resolve_concentration(self.get_params())[1]
            concentrations = np.array([0.1, 1, 10, 100]) * (own if isinstance(own, float) else own.shape / own.rate)
        index = pd.Index(list(concentrations), name="concentration", tupleize_cols=False)
        lines, converged = [], []
        for concentration in index:
            fit = clone(self).set_params(weight_concentration_prior=concentration).fit(X)
            lines.append(fit.n_clusters_proba_)
            converged.append(fit.converged_)
        table = pd.DataFrame(lines, index).sort_index(axis=1).fillna(0.0)
        return fit._marked(table.assign(converged=converged))
