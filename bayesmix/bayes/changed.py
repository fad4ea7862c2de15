"""Fitting a model that the user has changed. NUTS or ADVI then works on the model's own graph."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from bayesmix.bayes.components import scalars_in
from bayesmix.bayes.inference.starts import chain_labels
from bayesmix.bayes.inference.variational import Start, record_of
from bayesmix.bayes.model import TableLaw, is_changed
from bayesmix.bayes.priors import Priors
from bayesmix.bayes.tree import hide_empty, level_parts, observed_data
from bayesmix.data.prepare import Data
from bayesmix.data.tables import Table
from bayesmix.mixture.predictor import Predictor
from bayesmix.posterior.alignment import alignment, modal_count, permuted
from bayesmix.posterior.groups import DIMENSIONS, arrays_of, by_chain
from bayesmix.pymc.chains import sample_model
from bayesmix.pymc.fit import model_coords
from bayesmix.pymc.flat import FlatModel, observed_mixture, rows_of
from bayesmix.pymc.modes import find_modes
from bayesmix.sampling.advi import optimise
from bayesmix.sampling.target import whitened

_ADVI_STARTS = 4


def checked_model(model: Any, priors: Priors, table: Table) -> FlatModel | None:
    """The model ready for sampling, or None if it is the built-in one after all."""
    observed = observed_mixture(model)
    if not isinstance(law := observed.owner.op.law, TableLaw) or observed.owner.inputs[2].ndim != 1:
        raise ValueError(
            "model must come from build_model(X), with the same weights for all rows. For a model of your own, use "
            "bayesmix.pymc.sample."
        )
    if not np.array_equal(rows_of(model), table.values, equal_nan=True) or law.priors.to_dict() != priors.to_dict():
        raise ValueError(
            "This model was built from other rows or other arguments. Call this estimator's build_model(X)."
        )
    if not is_changed(model):
        return None
    if priors.named:
        raise ValueError("A changed model cannot take known labels. Leave out the labels, or the changes.")
    if priors.partition.infers_count:
        raise ValueError(
            "A changed model cannot infer the number of clusters, since the moves that change it are exact only for "
            "the built-in prior. Give n_components, with weight_concentration_prior_type='dirichlet_distribution', "
            "and compare counts by loo."
        )
    return FlatModel(model)


def _tree_of(
    flat: FlatModel,
    table: Table,
    vectors: np.ndarray,
    stats: dict[str, np.ndarray],
    chains: int,
    rng: np.random.Generator,
) -> xr.DataTree:
    drawn, dims = flat.draws(vectors), flat.model.named_vars_to_dims
    labels = Predictor(drawn.mixture).draw_labels(flat.rows, rng)
    mixture = drawn.mixture._replace(
        sizes=np.array([np.bincount(own, minlength=flat.count + 1)[: flat.count] for own in labels])
    )
    order = alignment(mixture, modal_count(mixture), keep_numbers=True)
    arrays = {
        name: values[np.arange(len(order))[:, None], order] if tuple(dims.get(name, ()))[:1] == ("cluster",) else values
        for name, values in drawn.variables.items()
    }
    mixture = permuted(mixture, order)
    arrays |= arrays_of(mixture)
    arrays |= scalars_in(mixture)
    groups = hide_empty(by_chain(arrays, chains, dims | DIMENSIONS, model_coords(flat.model)))
    groups["observed_data"] = observed_data(flat.rows, table.labels, flat.law.priors)
    if stats:
        groups["sample_stats"] = by_chain(stats | {"total_log_likelihood": drawn.totals}, chains)
    built_in = {
        *DIMENSIONS,
        "volumes",
        "shapes",
        "orientations",
        "typical_covariance",
        *flat.law.priors.hyperparameters,
        *level_parts(flat.law.priors),
    }
    added = [own.name for own in flat.model.free_RVs if own.name not in built_in]
    return xr.DataTree.from_dict(groups | {"/": xr.Dataset(attrs={"changed_model": 1, "added": "\n".join(added)})})


def nuts_trees(
    flat: FlatModel, table: Table, data: Data, chains: int, rng: np.random.Generator, **options: Any
) -> Iterator[xr.DataTree]:
    """The trees of ever more thorough runs."""
    partitions = [chain_labels(flat.law.priors, data, chain, chains, rng) for chain in range(chains)]
    for vectors, stats in sample_model(flat, partitions, rng=rng, **options):
        yield _tree_of(flat, table, vectors, stats, chains, rng)


def advi_trees(
    flat: FlatModel, table: Table, data: Data, draws: int, rng: np.random.Generator, **options: Any
) -> Iterator[xr.DataTree]:
    """The one tree of ADVI from the highest of a few modes."""
    partitions = [chain_labels(flat.law.priors, data, start, _ADVI_STARTS, rng) for start in range(_ADVI_STARTS)]
    with np.errstate(all="ignore"):
        _, mode = max(find_modes(flat, partitions, rng), key=lambda found: found[0])
        fit = optimise(whitened(flat, mode), rng=rng, **options)
        ratios = fit.log_ratios(rng.standard_normal((1000, len(mode))))
    vectors = np.array([fit.target.vector(point) for point in fit.points(rng.standard_normal((draws, len(mode))))])
    tree = _tree_of(flat, table, vectors, {}, 1, rng)
    tree["variational"] = record_of([Start(fit, flat.count, float(ratios.mean()), ratios, 0.0)], np.ones(1), 0.0)
    yield tree
