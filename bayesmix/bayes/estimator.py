"""The Bayesian estimator: its arguments, the fit, and what can be asked before fitting.

PyMC is imported only where a model is built, so that a loaded fit predicts without it.
"""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import arviz_base  # noqa: F401 (its import inspects every loaded module, and so is quickest first)
import numpy as np
import pandas as pd
import xarray as xr
from sklearn.exceptions import ConvergenceWarning

from bayesmix.bayes.before_fitting import prior_predictive
from bayesmix.bayes.defaults import resolve_concentration, resolve_priors
from bayesmix.bayes.draws import Run, tree_of
from bayesmix.bayes.fitted import FittedPosterior, diagnosis_of
from bayesmix.bayes.partitions import partition_prior
from bayesmix.bayes.priors import Priors
from bayesmix.bayes.sensitivity import sensitivity_table
from bayesmix.bayes.tree import observed_data
from bayesmix.core.arguments import (
    INFERENCES,
    as_json,
    check_choice,
    check_integer,
    check_memory,
    check_number,
    generator,
    worker_count,
)
from bayesmix.core.deadline import Deadline, out_of_time, share_of_time, time_limit
from bayesmix.core.isolation import one_blas_thread
from bayesmix.core.notices import quietly, warn
from bayesmix.data.powers import Powers
from bayesmix.data.prepare import Data, prepare
from bayesmix.data.tables import Table, as_pandas, check_no_response, with_labels
from bayesmix.em.search.selection import select
from bayesmix.em.source import Source
from bayesmix.mixture.forms import Form
from bayesmix.mixture.structures import is_scale_free, resolve
from bayesmix.posterior.diagnostics import Diagnosis
from bayesmix.posterior.tables import count_probabilities, flagged
from bayesmix.sampling.extensions import TooFewComponents, until_converged

if TYPE_CHECKING:
    import pymc as pm

MAX_BAYES_COLUMNS = 100
MAX_BAYES_COMPONENTS = 200
TRUNCATIONS = (10, 20, 40)  # Tried in turn, where the user gives none.


def default_draws(chains: int, components: int, size: int) -> int:
    """The draws kept from each chain: 1,000, or in wide tables as many as hold 0.6 GB at this `size` a component."""
    return int(np.clip(6e8 / (8 * chains * components * size) // 10 * 10, 100, 1000))


class BayesianGaussianMixture(FittedPosterior):
    """A Gaussian mixture with a full posterior, by NUTS with exact jump moves or by ADVI.

    Parameters
    ----------
    n_components : int, optional
        The number of components; with shrinking weights, an upper bound on the number of clusters. By default 10,
        raised to 20 and then 40 if that bound proves too low.
    covariance_type : str
        One of mclust's codes, or "spherical", "diag", "tied" or "full".
    family, transform, noise, heaps
        As for `GaussianMixture`. The degrees of freedom and the noise's weight are sampled. Learnt powers are held at
        the values that EM finds for the best count of this structure.
    weight_concentration_prior_type : {"dirichlet_process", "sparse_dirichlet", "dirichlet_distribution"}
        The first two infer the number of clusters. The last is for a mixture whose components are all meant to be used.
    weight_concentration_prior : float or (shape, rate), optional
        The concentration, or its gamma hyperprior.
    mean_prior : (d,) or (n_components, d) array, optional
        A row for each cluster needs a fixed count, and gives the clusters their numbers.
        Here and in `covariance_prior`, a Series or DataFrame is matched to the columns by its labels.
    mean_precision_prior : float or (shape, rate), optional
        A component's mean is Normal(mean_prior, covariance / mean_precision_prior).
    degrees_of_freedom_prior : float or (shape, rate), optional
        A pair is the gamma hyperprior on what they have beyond d + 1, or beyond 1 unless the shape is full.
    covariance_prior : (d, d) array, (d,) array or float, optional
        A VVV covariance is InverseWishart(degrees_of_freedom_prior, covariance_prior); the other structures take their
        parts from it. Under LKJ, the diagonal holds the prior median variances. Priors left at None follow the data.
    covariance_prior_type : {"wishart", "lkj"}
        "lkj" has LKJ correlations and log-normal standard deviations, for EEE, VEE, EVV and VVV.
    lkj_eta : float
    level_prior : float, optional
        In each cluster, the probabilities of a column's levels or point masses are Dirichlet(level_prior). By default
        that is 1, or more for a column of over 12 levels that are about equally common.
    inference : {"nuts", "advi", "fullrank_advi"}
    draws, tune, chains : int
        Draws kept and tuning iterations for each NUTS chain. ADVI gives one chain of ``draws`` independent draws.
        By default 1,000 are kept, or from about 43 columns on as many as hold 0.6 GB of covariances.
    nuts_every : int, optional
        One draw in so many has a NUTS transition; all have a jump step. By default it follows the data.
    max_extensions : int
        How often chains that have not converged are run on, each time with three times the moves between draws.
    target_accept : float
        NUTS's target acceptance rate.
    max_iter : int
        The most ADVI steps for one start.
    batch_size : int, optional
        Rows in an ADVI minibatch. By default minibatches of 2,048 are used above 20,000 rows.
    time_limit : float, optional
        Seconds for a call of `fit` or `sensitivity`. A fit that is cut short does not count as converged.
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
        The components after them have NaN for their means and covariances.
    converged_, approximate_ : bool
        The verdict of `diagnose`, and whether the fit is by ADVI.
    changed_model_ : bool
        Whether `fit` was given a model that had been changed.
    priors_ : Priors
    idata_ : xarray.DataTree
        The aligned draws and the data, for ArviZ.
    model_ : pymc.Model
    """

    def __init__(
        self,
        n_components: int | None = None,
        covariance_type: str = "full",
        *,
        family: str = "gaussian",
        transform: Any = None,
        noise: bool | float = False,
        heaps: Any = True,
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | tuple[float, float] | None = None,
        mean_prior: Any = None,
        mean_precision_prior: float | tuple[float, float] | None = None,
        degrees_of_freedom_prior: float | tuple[float, float] | None = None,
        covariance_prior: Any = None,
        covariance_prior_type: str = "wishart",
        lkj_eta: float = 2.0,
        level_prior: float | None = None,
        inference: str = "nuts",
        draws: int | None = None,
        tune: int = 500,
        chains: int = 4,
        nuts_every: int | None = None,
        max_extensions: int = 3,
        target_accept: float = 0.8,
        max_iter: int = 20_000,
        batch_size: int | None = None,
        time_limit: float | None = None,
        random_state: Any = None,
        n_jobs: int | None = -1,
        progress: bool = True,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.family = family
        self.transform = transform
        self.noise = noise
        self.heaps = heaps
        self.weight_concentration_prior_type = weight_concentration_prior_type
        self.weight_concentration_prior = weight_concentration_prior
        self.mean_prior = mean_prior
        self.mean_precision_prior = mean_precision_prior
        self.degrees_of_freedom_prior = degrees_of_freedom_prior
        self.covariance_prior = covariance_prior
        self.covariance_prior_type = covariance_prior_type
        self.lkj_eta = lkj_eta
        self.level_prior = level_prior
        self.inference = inference
        self.draws = draws
        self.tune = tune
        self.chains = chains
        self.nuts_every = nuts_every
        self.max_extensions = max_extensions
        self.target_accept = target_accept
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.time_limit = time_limit
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def _resolve(self, X: Any) -> tuple[Table, Data, Priors]:
        """Check the arguments, the data and the priors. Plain Gaussian clusters need nothing compiled."""
        check_choice("inference", self.inference, INFERENCES)
        for name, least in {"tune": 0, "chains": 1, "max_extensions": 0, "max_iter": 1}.items():
            check_integer(name, getattr(self, name), least)
        check_number("target_accept", self.target_accept, 0, 1)
        for name in ("draws", "batch_size", "nuts_every"):
            if (value := getattr(self, name)) is not None:
                check_integer(name, value)
        if self.time_limit is not None:
            check_number("time_limit", self.time_limit)
        source = Source.of(X, None, self.get_params())
        table, form = source.repeated.table, self._form()
        components = self._components(len(table.header.groups))
        if (d := len(table.names)) > MAX_BAYES_COLUMNS:
            raise ValueError(
                f"The data have {d} columns, and a Bayesian fit takes at most {MAX_BAYES_COLUMNS}. "
                "Choose some of them, reduce them to principal components, or fit by EM."
            )
        structure = resolve(self.covariance_type, d)
        is_fixed = not partition_prior(self.weight_concentration_prior_type).infers_count
        needed = components if is_fixed else min(max(len(table.header.groups), 1), components)
        data = prepare(source.repeated, is_scale_free(structure.code), needed, form.transform)
        if (powers := data.transform.powers) and powers.learnt.any():
            powers = self._learnt_powers(source, form, structure.code, needed if is_fixed else None)
            data = prepare(source.repeated, is_scale_free(structure.code), needed, powers)
        if data.singular and self.covariance_prior is None and not structure.diagonal:
            raise ValueError(data.singular)
        priors = resolve_priors(self.get_params(), data, structure, components)
        return (
            data.table,
            replace(data, columns=priors.chunk(table.values).columns) if priors.dithered else data,
            priors,
        )

    def _components(self, named: int = 0) -> int:
        """The number of components, given that of the known labels."""
        count = max(TRUNCATIONS[0], named + 5)
        if named and not partition_prior(self.weight_concentration_prior_type).infers_count:
            count = named
        return check_integer(
            "n_components", count if self.n_components is None else self.n_components, 1, MAX_BAYES_COMPONENTS
        )

    def _learnt_powers(self, source: Source, form: Form, code: str, count: int | None) -> Powers | None:
        """The powers of EM's best fit of this structure. Its seed is fixed, so that the priors do not vary."""
        options: dict[str, Any] = {"random_state": 0, "n_jobs": self.n_jobs, "progress": self.progress}
        options |= form._asdict()
        counts = count or (self.n_components and range(1, min(self.n_components, TRUNCATIONS[0]) + 1))
        with quietly(), share_of_time(0.3):
            search = select(source, counts, code, **options)
        return search.best.mixture_.powers

    def _draws(self, data: Data, components: int) -> int:
        """The draws to keep from each chain. Raises `MemoryError` if they would not fit."""
        (d, n), chains = data.columns.shape, self.chains if self.inference == "nuts" else 1
        size = (d + 1) ** 2 + (data.coding.size if data.coding else 0)
        draws = self.draws or default_draws(chains, components, size)
        check_memory(
            8 * chains * (5 * draws * components * size + n * (3 * d + components + 4)),
            f"A posterior of {chains * draws} draws of {components} components in {d} columns",
            "Lower draws, chains or n_components.",
        )
        return draws

    def _truncations(self, data: Data, priors: Priors) -> list[int]:
        """The numbers of components to try in turn, for as long as they cut the count off."""
        counts = [priors.n_components]
        if self.n_components is None and priors.partition.infers_count:
            with suppress(MemoryError):  # A fit that was cut off then stands, and says so.
                for count in (count for count in TRUNCATIONS if count > priors.n_components):
                    self._draws(data, count)
                    counts.append(count)
        return counts

    def _sample(
        self,
        table: Table,
        data: Data,
        priors: Priors,
        changed: Any,
        rng: np.random.Generator,
        limit: Deadline,
        is_last: bool,
    ) -> tuple[xr.DataTree, Diagnosis]:
        """The posterior under these priors, or of a `changed` model. See `until_converged` for `is_last`."""
        values, draws = np.array(table.values), self._draws(data, priors.n_components)
        if changed:
            trees = self._changed_trees(changed, table, data, draws, rng)
        elif self.inference == "nuts":
            runs = self._nuts_runs(priors, data, draws, rng, may_widen=not is_last)
            trees = (tree_of(priors, run, values, table.labels) for run in runs)
        else:
            run, record = self._advi_run(priors, data, draws, rng)
            trees = iter([tree_of(priors, run, values, table.labels).assign(variational=xr.DataTree(record))])
        return until_converged(trees, partial(diagnosis_of, priors=priors), self.max_extensions, limit, is_last)

    def _nuts_runs(
        self, priors: Priors, data: Data, draws: int, rng: np.random.Generator, may_widen: bool
    ) -> Iterator[Run]:
        from bayesmix.bayes.inference.schedule import MixtureSchedule, Overrides, sample_nuts

        workers, overrides = worker_count(self.n_jobs), Overrides(nuts_every=self.nuts_every)
        schedule = MixtureSchedule(
            priors,
            data,
            chains=self.chains,
            tune=self.tune,
            draws=draws,
            workers=workers,
            rng=rng,
            overrides=overrides,
            may_widen=may_widen,
        )
        return sample_nuts(schedule, target_accept=self.target_accept, workers=workers, progress=self.progress)

    def _advi_run(self, priors: Priors, data: Data, draws: int, rng: np.random.Generator) -> tuple[Run, xr.Dataset]:
        from bayesmix.bayes.inference.variational import fit_advi

        return fit_advi(
            priors,
            data,
            full_rank=self.inference == "fullrank_advi",
            draws=draws,
            batch_size=self.batch_size,
            max_iter=self.max_iter,
            workers=worker_count(self.n_jobs),
            progress=self.progress,
            rng=rng,
        )

    def _changed_trees(
        self, changed: Any, table: Table, data: Data, draws: int, rng: np.random.Generator
    ) -> Iterator[xr.DataTree]:
        from bayesmix.bayes.changed import advi_trees, nuts_trees

        if self.inference == "nuts":
            options = {"tune": self.tune, "target_accept": self.target_accept, "progress": self.progress}
            return nuts_trees(changed, table, data, self.chains, rng, draws=draws, **options)
        full_rank = self.inference == "fullrank_advi"
        return advi_trees(changed, table, data, draws, rng, full_rank=full_rank, max_iter=self.max_iter)

    def _source(self, X: Any, labels: Any, sample_weight: Any) -> Source:
        return Source.of(with_labels(as_pandas(X), labels), sample_weight, self.get_params())

    def fit(
        self, X: Any, y: Any = None, model: "pm.Model | None" = None, labels: Any = None, sample_weight: Any = None
    ) -> Self:
        """Draw from the posterior given ``X``, in which NaN is a missing cell. Warns unless it converges.

        ``model`` is one from ``build_model(X)``. If it has been changed, the count must be fixed. ``labels`` (n,) are
        the rows' known clusters, with a missing value where that is unknown. ``sample_weight`` (n,) are whole-number
        frequencies. The fit is that of the rows repeated so often, and those are its fitted rows.
        """
        self._forget()
        check_no_response(X, y)
        with time_limit(self.time_limit) as limit:
            return self._fit(self._source(X, labels, sample_weight), model, limit)

    def _fit(self, source: Source, model: "pm.Model | None", limit: Deadline) -> Self:
        began, changed = time.monotonic(), None
        table, data, priors = self._resolve(source)
        if model is not None:
            from bayesmix.bayes.changed import checked_model

            changed = checked_model(model, priors, table)
        rng = generator(self.random_state)
        for note in source.notes + (data.coding.notes() if data.coding else []):
            warn(note)
        truncations = self._truncations(data, priors)
        # The matrices are small, and BLAS threads would only compete with the chains.
        with one_blas_thread():
            for count in truncations:
                priors, is_last = replace(priors, n_components=count), count == truncations[-1]
                try:
                    tree, diagnosis = self._sample(table, data, priors, changed, rng, limit, is_last)
                except TooFewComponents:
                    continue
                if is_last or not diagnosis.truncated or out_of_time(needed=time.monotonic() - began):
                    break
        if limit.cut_short and not tree.attrs["out_of_time"]:  # There was no time for more components.
            diagnosis.mark_out_of_time()
        tree.attrs.update(
            out_of_time=int(limit.cut_short),
            priors=json.dumps(priors.to_dict()),
            options=as_json(self.get_params()),
            named=int(data.header.naming),
            converged=int(diagnosis.converged),
        )
        if source.sample_weight is not None:
            tree.attrs["weight_type"] = "frequency"
        self._restore(tree)._derived |= {"measures": diagnosis} | ({"model": model} if changed else {})
        if not diagnosis.converged:
            message = f"The Bayesian fit did not converge. {' '.join(self.diagnose().problems)}"
            warn(message, ConvergenceWarning)
        return self

    @classmethod
    def from_idata(cls, idata: xr.DataTree) -> Self:
        """The fit whose ``idata_`` this is. No model is built."""
        return cls(**json.loads(idata.attrs["options"]))._restore(idata)

    @property
    def model_(self) -> "pm.Model":
        """The PyMC model of the fitted rows: the changed one that was given, or else one built anew on each access."""
        from bayesmix.bayes.model import build_model

        if not self.__sklearn_is_fitted__():
            raise AttributeError("model_ is that of the fitted rows. Before fitting, call build_model(X).")
        if not self.changed_model_:
            return build_model(self.priors_, *self.read_rows(None))
        if "model" not in self._derived:
            raise AttributeError("This fit was of a changed model, and a saved or copied fit does not keep that model.")
        return self._derived["model"]

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | {"_derived": {}} if "_derived" in state else state  # A PyMC model cannot be pickled.

    def resolve_priors(self, X: Any) -> Priors:
        """The priors that a fit to ``X`` would use."""
        return self._resolve(X)[2]

    def build_model(self, X: Any, labels: Any = None, sample_weight: Any = None) -> "pm.Model":
        """The PyMC model that a fit to ``X`` would sample."""
        from bayesmix.bayes.model import build_model

        table, _, priors = self._resolve(self._source(X, labels, sample_weight))
        return build_model(priors, table.values, table.labels)

    def sample_prior_predictive(self, X: Any, draws: int = 100) -> xr.DataTree:
        """Parameters from the priors for ``X``, and a table as large as ``X`` from each, as an ArviZ tree."""
        (table, _, priors), draws = self._resolve(X), check_integer("draws", draws)
        check_memory(8 * draws * table.values.size, "The simulated tables", "Ask for fewer draws.")
        tree = prior_predictive(priors, len(table.values), draws, generator(self.random_state))
        tree["observed_data"] = observed_data(table.values, pd.RangeIndex(len(table.values)), priors)
        return tree

    def n_clusters_prior(self, n_rows: int) -> pd.Series:
        """The prior of the number of clusters that the weight prior implies for this many rows."""
        partition, concentration = resolve_concentration(self.get_params())
        is_fitted, n_rows = self.__sklearn_is_fitted__(), check_integer("n_rows", n_rows)
        components, named = (self.priors_.n_components, self.priors_.named) if is_fitted else (self._components(), 0)
        sizes = partition.draw_sizes(components, concentration, n_rows, self._rng(None), named)
        return count_probabilities((sizes > 0).sum(axis=1))

    def sensitivity(
        self,
        X: Any,
        concentrations: Iterable[Any] | None = None,
        mean_precisions: Iterable[Any] | None = None,
        covariance_shares: Iterable[float] | None = None,
        labels: Any = None,
        sample_weight: Any = None,
    ) -> pd.DataFrame:
        """The posterior of the count under other priors, each from a fit of its own; this estimator is not changed.

        Returns a line for each fit, with a column per count and ``converged``. With no list given, all three priors are
        varied. Where more than one is, the lines are labelled by ``prior`` and ``value``.

        A ``time_limit`` is for all the fits together. If it is reached, the column ``refit`` says which of them were
        "finished", "cut short" or "not run".

        Parameters
        ----------
        concentrations, mean_precisions : numbers or (shape, rate) pairs, optional
            By default from a tenth to a hundred times this estimator's concentration, and a tenth and ten times its
            mean precision.
        covariance_shares : numbers, optional
            Each fixes the typical covariance at that share of the data's. By default 0.05 and 0.5.
        """
        self.check_refittable("sensitivity")
        X = self._source(X, labels, sample_weight)
        with time_limit(self.time_limit):
            table = sensitivity_table(self, X, self._resolve(X)[1:], concentrations, mean_precisions, covariance_shares)
        return flagged(table, self.inference != "nuts")
