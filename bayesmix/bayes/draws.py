"""What a sampler returns, and its passage to aligned draws in the user's units."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import softmax

from bayesmix.bayes.components import cluster_share, scalars_of, with_components
from bayesmix.bayes.covariances import part_dimensions, typical_draws
from bayesmix.bayes.density.coordinates import to_mixtures
from bayesmix.bayes.density.log_density import PRIOR_TERMS, prior_terms
from bayesmix.bayes.density.records import ScaledPrior, State
from bayesmix.bayes.density.weights import log_weights_of
from bayesmix.bayes.hyperpriors import Gamma
from bayesmix.bayes.priors import Priors
from bayesmix.bayes.tree import coords_of, hide_empty, observed_data
from bayesmix.data.coding import Coding
from bayesmix.mixture.records import Mixture
from bayesmix.posterior.alignment import align, modal_count
from bayesmix.posterior.groups import DIMENSIONS, arrays_of, by_chain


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


def draw_sizes(prior: ScaledPrior, state: State, n: int, rng: np.random.Generator) -> np.ndarray:
    """How many of `n` new rows each slot gets. The rest are in no cluster."""
    share = cluster_share(scalars_of(prior, state.hyper)).item()
    if share < 1:
        n = rng.binomial(n, share)
    return rng.multinomial(n, softmax(log_weights_of(state.logits, prior.slots)))


def mixture_of(
    prior: ScaledPrior, vectors: np.ndarray, sizes: np.ndarray, coding: Coding | None = None
) -> tuple[Mixture, np.ndarray]:
    """The mixture in scaled units, and the hyperparameters, of ``vectors`` (draws, size) with these slot sizes."""
    log_weights, means, covariances, hyper, log_levels = to_mixtures(prior, vectors)
    scalars = scalars_of(prior, hyper)
    weights = np.exp(log_weights) * cluster_share(scalars)
    clusters = Mixture(weights, means, covariances, sizes, levels=np.exp(log_levels) if coding else None, coding=coding)
    return with_components(clusters, scalars, prior.box), hyper


def variables_of(priors: Priors, run: Run, aligned: bool = True) -> tuple[xr.Dataset, xr.Dataset]:
    """The draws with named dimensions and components aligned on the most probable count; and their log priors."""
    prior, chains = priors.record(), len(run.sizes)
    vectors, sizes = np.concatenate(run.vectors), run.sizes.reshape(-1, prior.slots)
    draws, hyper = mixture_of(prior, vectors, sizes, priors.coding)
    draws = draws.in_users_units(priors.transform)
    if aligned:
        draws = align(draws, modal_count(draws), keep_numbers=priors.mean.ndim > 1)
    learnt = {name: isinstance(value, Gamma) for name, value in priors.hyperparameters.items()}
    arrays = arrays_of(draws) | {name: values for name, values in zip(learnt, hyper.T, strict=True) if learnt[name]}
    terms, typical = prior_terms(prior, vectors, sizes.astype(float))
    if prior.center_degrees:
        arrays["typical_covariance"] = typical_draws(priors, typical)
    by_name = {name: values for name, values in zip([*learnt, *PRIOR_TERMS], terms.T, strict=True) if name in arrays}
    return by_chain(arrays, chains, DIMENSIONS | part_dimensions(priors), coords_of(priors)), by_chain(by_name, chains)


def tree_of(priors: Priors, run: Run, values: np.ndarray, index: pd.Index) -> xr.DataTree:
    """The ArviZ tree of a run on these rows."""
    posterior, log_prior = variables_of(priors, run)
    groups = hide_empty(posterior) | {"observed_data": observed_data(values, index, priors)}
    if run.stats:
        stats = by_chain({name: stat.ravel() for name, stat in run.stats.items()}, len(run.sizes))
        stats["lp"] = stats["total_log_likelihood"] + sum(log_prior.values())
        # ArviZ takes `energy` for an unbroken series, and reports a healthy BFMI for one that holds NaN.
        stats = stats.rename(energy="transition_energy")
        if run.stats["n_steps"].all():
            stats["energy"] = stats["transition_energy"]
        groups |= {"sample_stats": stats, "log_prior": log_prior}
    return xr.DataTree.from_dict(groups)
