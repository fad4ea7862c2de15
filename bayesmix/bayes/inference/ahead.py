"""Compiling the sampler on another core, while a machine's first analysis compiles and runs EM."""

from contextlib import AbstractContextManager

import numpy as np

from bayesmix.bayes.density.coordinates import layout_of, to_mixtures, to_state
from bayesmix.bayes.density.log_density import log_likelihood, log_posterior, log_prior, prior_terms, pull_statistics
from bayesmix.bayes.draws import offsets_of
from bayesmix.bayes.estimator import BayesianGaussianMixture
from bayesmix.bayes.inference.curvature import curvature
from bayesmix.bayes.inference.starts import draw_start
from bayesmix.bayes.jump.step import jump
from bayesmix.data.prepare import prepare
from bayesmix.data.tables import read_table
from bayesmix.jit.compiled import compiling_elsewhere


def rehearse() -> None:
    """Call the sampler's compiled functions on a few rows, in the order in which a fit needs them."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(20, 2))
    prior, data = BayesianGaussianMixture().resolve_priors(rows).record(), prepare(read_table(rows), True)
    vector, sizes = draw_start(prior, data, np.zeros(20, np.int64), rng)
    curvature(prior, vector, sizes)
    log_posterior(prior, vector, data.chunk, offsets_of(prior, data.chunk))
    prior_terms(prior, vector[None], sizes[None])


def compiling_ahead() -> AbstractContextManager[None]:
    """While open, another process compiles whatever of that the cache lacks."""
    return compiling_elsewhere(
        rehearse, [layout_of, jump, to_mixtures, to_state, log_prior, pull_statistics, log_likelihood, prior_terms]
    )
