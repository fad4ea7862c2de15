"""What a sampler returns, and its passage to aligned draws in the user's units."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import softmax

from bayesmix.bayes.density.coordinates import to_mixtures
from bayesmix.bayes.density.records import NOISE, TAIL, ScaledPrior, State
from bayesmix.bayes.density.weights import log_weights_of
from bayesmix.bayes.priors import Gamma, Priors
from bayesmix.data.chunk import Chunk
from bayesmix.mixture.records import Mixture, Noise, noise_offsets
from bayesmix.posterior.alignment import align, modal_count

_DIMENSIONS = {
    "weights": ("component",),
    "sizes": ("component",),
    "means": ("component", "column"),
    "medians": ("component", "column"),
    "covariances": ("component", "column", "column_bis"),
}


class Run(NamedTuple):
    """A sampler's output.

    Attributes
    ----------
    vectors : (chains, draws, size) array
        Unconstrained parameters.
    sizes : (chains, draws, components) array
        How many rows each component holds.
    stats : dict of (chains, draws) arrays
    """

    vectors: np.ndarray
    sizes: np.ndarray
    stats: dict[str, np.ndarray]


def offsets_of(prior: ScaledPrior, rows: Chunk) -> np.ndarray:
    """The kernel's offsets for these rows."""
    return noise_offsets(prior.box[1], prior.slots, rows)


def draw_sizes(prior: ScaledPrior, state: State, n: int, rng: np.random.Generator) -> np.ndarray:
    """How many of `n` new rows each slot gets. The rest are noise."""
    if odds := state.hyper[NOISE]:
        n = rng.binomial(n, 1 / (1 + odds))
    return rng.multinomial(n, softmax(log_weights_of(state.logits, prior.slots)))


def mixture_of(prior: ScaledPrior, vectors: np.ndarray, sizes: np.ndarray) -> tuple[Mixture, np.ndarray]:
    """The mixture in scaled units, and the hyperparameters, of ``vectors`` (draws, size) with these slot sizes."""
    log_weights, means, covariances, hyper = to_mixtures(prior, vectors)
    odds, tails = hyper[:, NOISE], hyper[:, TAIL] if prior.hyper[TAIL].learnt else None
    noise = Noise(odds / (1 + odds), *prior.box) if prior.hyper[NOISE].learnt else None
    return Mixture(np.exp(log_weights) / (1 + odds[:, None]), means, covariances, sizes, noise, tails), hyper


def variables_of(priors: Priors, run: Run, aligned: bool = True) -> xr.Dataset:
    """The draws with named dimensions, and with components aligned on the most probable count."""
    shape = run.sizes.shape[:2]
    vectors = run.vectors.reshape(-1, run.vectors.shape[-1])
    draws, hyper = mixture_of(priors.record(), vectors, run.sizes.reshape(len(vectors), -1))
    draws = draws.in_users_units(priors.transform)
    if aligned:
        draws = align(draws, modal_count(draws))
    variables = dict(zip(Mixture._fields, draws.arrays, strict=False)) | {"n_clusters": draws.counts}
    if draws.powers:
        variables["medians"] = draws.powers.inverse(draws.means)
    for column, (name, value) in enumerate(priors.hyperparameters.items()):
        if isinstance(value, Gamma):
            variables[name] = hyper[:, column]
    coords = {"chain": range(shape[0]), "draw": range(shape[1]), "component": range(priors.n_components)}
    return xr.Dataset(
        {
            name: (("chain", "draw", *_DIMENSIONS.get(name, ())), values.reshape(*shape, *values.shape[1:]))
            for name, values in variables.items()
        },
        coords | {"column": list(priors.names), "column_bis": list(priors.names)},
    )


def tree_of(priors: Priors, run: Run, values: np.ndarray, index: pd.Index) -> xr.DataTree:
    """The ArviZ tree of a run on the rows ``values`` (n, d)."""
    posterior = variables_of(priors, run)
    coords = {"row": index.to_flat_index().rename("row"), "column": list(priors.names)}
    groups = {"posterior": posterior, "observed_data": xr.Dataset({"x": (("row", "column"), values)}, coords)}
    if run.stats:
        stats = {name: (("chain", "draw"), stat) for name, stat in run.stats.items()}
        groups["sample_stats"] = xr.Dataset(stats, {"chain": posterior["chain"], "draw": posterior["draw"]})
    return xr.DataTree.from_dict(groups)
