"""Fitting any PyMC model around a `GaussianMixture`: starts from EM, aligned clusters, memberships and a verdict."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from sklearn.exceptions import ConvergenceWarning

from bayesmix.core import deadline
from bayesmix.core.arguments import check_integer, check_number, generator
from bayesmix.core.isolation import one_blas_thread
from bayesmix.core.notices import warn
from bayesmix.data.tables import read_table
from bayesmix.mixture.predictor import Predictor, intervals_of
from bayesmix.posterior.alignment import alignment, permuted
from bayesmix.posterior.diagnostics import Diagnosis, diagnose_nuts
from bayesmix.posterior.groups import arrays_of, by_chain
from bayesmix.posterior.tables import membership_table, parameter_table
from bayesmix.pymc.chains import sample_model
from bayesmix.pymc.flat import Draws, FlatModel
from bayesmix.sampling.driver import STAGE_SHARE
from bayesmix.sampling.extensions import until_converged
from bayesmix.sampling.starts import fixed_labels

_STRUCTURES = ("VVV", "EEE", "VVI")  # EM starts from the best of these.
_MOST_SWAPPED = 0.01
_BLOCK_CELLS = 2**22


def model_coords(model: pm.Model) -> dict[str, Any]:
    """The labels of a model's dimensions, where it has any."""
    return {name: pd.Index(labels, tupleize_cols=False) for name, labels in model.coords.items() if labels is not None}


class ModelFit:
    """The result of `sample`. Clusters have the numbers that the model's components have in most draws.

    Attributes
    ----------
    idata_ : xarray.DataTree
        `posterior` has the model's own variables as they were drawn, and `clusters` the mixture's aligned parameters.
    converged_ : bool
    model_ : pymc.Model
    """

    def __init__(self, flat: FlatModel, drawn: Draws, stats: dict[str, np.ndarray], chains: int) -> None:
        model, name, (n, d) = flat.model, flat.observed.name, flat.rows.shape
        dims, coords = model.named_vars_to_dims, model_coords(model)
        axes = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(dims.get(name, (None, None)))]
        self.model_, self._rows, self._index = model, flat.rows, pd.Index(coords.get(axes[0], range(n)))
        self._names = [str(label) for label in coords.get(axes[1], [f"x{j}" for j in range(d)])]
        order = alignment(drawn.mixture, flat.count, keep_numbers=True)
        self._swapped = float((order != np.arange(flat.count)).any(axis=1).mean())
        self._clusters, self._step, self._row_weights = permuted(drawn.mixture, order), drawn.step, drawn.row_weights
        if drawn.row_weights is not None:
            self._row_weights = np.take_along_axis(drawn.row_weights, order[:: drawn.step, None], axis=2)
        self._clusters = self._clusters._replace(sizes=(n * self._clusters.weights).clip(1e-300))
        features = dict.fromkeys(["feature", "feature_bis"], self._names)
        groups = {
            "posterior": by_chain(drawn.variables, chains, dims, coords),
            "clusters": by_chain(arrays_of(self._clusters), chains, coords=features).drop_vars(["sizes", "n_clusters"]),
            "sample_stats": by_chain(stats | {"total_log_likelihood": drawn.totals}, chains),
            "observed_data": xr.Dataset(
                {name: (axes, flat.rows)},
                {dim: coords.get(dim, range(size)) for dim, size in zip(axes, (n, d), strict=True)},
            ),
        }
        if drawn.pointwise is not None:
            pointwise = by_chain({name: drawn.pointwise}, chains, {name: axes}, coords)
            groups["log_likelihood"] = pointwise.isel({axes[0]: ~np.isnan(flat.rows).all(axis=1)})
        self.idata_ = xr.DataTree.from_dict(groups)
        own = groups["posterior"][[variable.name for variable in model.free_RVs]]
        clusters = by_chain(arrays_of(self._clusters), chains, coords=features)
        self._diagnosis = diagnose_nuts(clusters, groups["sample_stats"], None, own)
        if self._swapped > _MOST_SWAPPED:
            self._diagnosis.problems.append(
                f"The components exchanged their numbers in {self._swapped:.0%} of the draws, so the model's own "
                "variables mix clusters. Tell the components apart, by their priors or by an ordered transform."
            )

    @property
    def converged_(self) -> bool:
        """The verdict of `diagnose`."""
        return self._diagnosis.converged

    def diagnose(self) -> Diagnosis:
        """Whether the fit converged and, if not, what to do. The model's free variables are judged too."""
        return self._diagnosis

    def _shares(self) -> Iterator[np.ndarray]:
        """Each draw's memberships (draws, clusters, rows), a block of rows at a time."""
        clusters, weights = self._clusters.take(slice(None, None, self._step)), self._row_weights
        predictor = Predictor(clusters if weights is None else clusters._replace(weights=1 + 0 * clusters.weights))
        size = max(1, _BLOCK_CELLS // clusters.weights.size)
        for rows in (slice(first, first + size) for first in range(0, len(self._rows), size)):
            yield predictor.evaluate(self._rows[rows], True, None if weights is None else weights[:, rows].mT)[1]

    def predict_proba(self) -> np.ndarray:
        """Each row's posterior mean membership probabilities, (n, K)."""
        return np.concatenate([shares.mean(axis=0).T for shares in self._shares()])

    def predict(self) -> np.ndarray:
        """Each row's most probable cluster, (n,)."""
        return self._clusters.labels[self.predict_proba().argmax(axis=1)]

    def membership(self, ci_prob: float = 0.95) -> pd.DataFrame:
        """One line per row and cluster: ``row``, ``cluster``, ``mean``, ``lower`` and ``upper``."""
        intervals = np.concatenate([intervals_of(shares, ci_prob) for shares in self._shares()])
        return membership_table(intervals, self._index, self._clusters.labels)

    def summary(self, ci_prob: float = 0.95) -> pd.DataFrame:
        """Each cluster's mean weight, its means, standard deviations and correlations, with credible intervals."""
        return parameter_table(self._clusters, self._names, ci_prob).drop("size", level="parameter")


def sample(
    model: pm.Model | None = None,
    *,
    draws: int = 1000,
    tune: int = 500,
    chains: int = 4,
    max_extensions: int = 2,
    target_accept: float = 0.8,
    time_limit: float | None = None,
    random_state: Any = None,
    progress: bool = True,
) -> ModelFit:
    """Sample a model that holds one observed `GaussianMixture`, by NUTS. Warns unless it converges.

    Each chain starts from its own fit by EM. The number of components is the model's: NUTS alone cannot infer it.

    Parameters
    ----------
    model : pymc.Model, optional
        By default the one that is open.
    draws, tune, chains, max_extensions, target_accept, time_limit, random_state, progress
        As for `BayesianGaussianMixture`.
    """
    settings = {"draws": (draws, 1), "tune": (tune, 0), "chains": (chains, 1), "max_extensions": (max_extensions, 0)}
    for name, (value, least) in settings.items():
        check_integer(name, value, least)
    whole_fit = deadline.time_limit(time_limit)
    options: dict[str, Any] = {
        "target_accept": check_number("target_accept", target_accept, 0, 1),
        "progress": progress,
    }
    flat = FlatModel(pm.modelcontext(None) if model is None else model)
    rng = generator(random_state)
    fits: list[ModelFit] = []  # The latest only

    def trees() -> Iterator[xr.DataTree]:
        with deadline.share_of_time(STAGE_SHARE):
            table = read_table(flat.rows)
            partitions = [fixed_labels(table, _STRUCTURES, flat.count, rng, heaps=False) for _ in range(chains)]
        for vectors, stats in sample_model(flat, partitions, tune=tune, draws=draws, rng=rng, **options):
            fits[:] = [ModelFit(flat, flat.draws(vectors), stats, chains)]
            yield fits[0].idata_

    with whole_fit as limit, one_blas_thread():
        tree, diagnosis = until_converged(trees(), lambda _: fits[0].diagnose(), max_extensions, limit)
    if tree.attrs["out_of_time"]:
        diagnosis.mark_out_of_time()
    if not diagnosis.converged:
        warn(f"The fit did not converge. {' '.join(diagnosis.problems)}", ConvergenceWarning)
    return fits[0]
