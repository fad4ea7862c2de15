"""What a sampler returns, and its passage to aligned draws in the user's units."""

from typing import NamedTuple

import numpy as np

from bayesmix.bayes.coordinates import to_mixtures
from bayesmix.bayes.priors import Gamma, Priors
from bayesmix.bayes.records import Prior
from bayesmix.posterior.alignment import align, modal_count
from bayesmix.posterior.records import Draws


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


def mixtures_of(priors: Priors, prior: Prior, vectors: np.ndarray) -> tuple[np.ndarray, ...]:
    """Weights, means and covariances in the user's units, and hyperparameters, for ``vectors`` (draws, size)."""
    log_weights, means, covariances, hyper = to_mixtures(prior, vectors)
    covariances *= np.outer(priors.scale, priors.scale)
    return np.exp(log_weights), priors.center + priors.scale * means, covariances, hyper


def posterior_of(priors: Priors, run: Run) -> dict[str, np.ndarray]:
    """The posterior variables, each (chains, draws, ...), with components aligned on the most probable count."""
    shape = run.sizes.shape[:2]
    vectors = run.vectors.reshape(-1, run.vectors.shape[-1])
    weights, means, covariances, hyper = mixtures_of(priors, priors.record(), vectors)
    draws = Draws(weights, means, covariances, run.sizes.reshape(len(vectors), -1))
    draws = align(draws, modal_count(draws))
    variables = draws._asdict() | {"n_clusters": draws.counts, "parameters": vectors}
    for column, (name, value) in enumerate(priors.hyperparameters.items()):
        if isinstance(value, Gamma):
            variables[name] = hyper[:, column]
    return {name: values.reshape(*shape, *values.shape[1:]) for name, values in variables.items()}
