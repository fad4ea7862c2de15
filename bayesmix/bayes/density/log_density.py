"""The log prior and log-likelihood of the unconstrained vector, each with its exact gradient.

By Fisher's identity the gradient of a mixture's log-likelihood is that of the expected complete-data log-likelihood, so
one pass of the kernel gives both. The prior is a sum of terms, each of which has a module of its own.
"""

import numpy as np

from bayesmix.bayes.density.components import component_slopes, factored
from bayesmix.bayes.density.coordinates import (
    pull_counts,
    pull_hyper,
    pull_level_prior,
    pull_levels,
    pull_logits,
    pull_statistics,
    to_state,
)
from bayesmix.bayes.density.covariance_gradient import pull_covariance_prior
from bayesmix.bayes.density.covariances import log_center_prior, log_covariance_prior, ordered_center
from bayesmix.bayes.density.hyper import pull_hyper_priors, write_hyper_priors
from bayesmix.bayes.density.levels import log_level_prior
from bayesmix.bayes.density.means import log_mean_prior, pull_mean_prior
from bayesmix.bayes.density.records import CONCENTRATION, ScaledPrior, State
from bayesmix.bayes.density.scalars import total_of
from bayesmix.bayes.density.weights import log_cluster_weight_prior, log_stick_prior, log_weights_of
from bayesmix.data.chunk import Chunk
from bayesmix.jit.compiled import Floats, compiled, internal
from bayesmix.mixture.kernel import accumulate
from bayesmix.mixture.linalg import assign

PRIOR_TERMS = ("weights", "means", "covariances", "typical_covariance", "levels")
_WEIGHTS, _MEANS, _COVARIANCES, _TYPICAL, _LEVELS = range(-len(PRIOR_TERMS), 0)  # They follow the hyperparameters'.


@compiled
def log_likelihood(prior: ScaledPrior, vector: Floats, rows: Chunk, offsets: Floats) -> tuple[float, Floats]:
    """The log-likelihood of the rows, labels summed out, and its gradient."""
    state, gradient = to_state(prior, vector), np.zeros(len(vector))
    statistics = accumulate(rows, factored(prior, state), offsets)
    pull_statistics(prior, vector, state, statistics.counts, statistics.sums, statistics.scatters, gradient)
    pull_counts(vector, state.logits, statistics.counts[: prior.slots], gradient)
    pull_levels(prior, state, statistics.levels, gradient)
    pull_hyper(prior, vector, component_slopes(prior, state, statistics), gradient)
    return statistics.log_likelihood, gradient


@internal
def _write_terms(prior: ScaledPrior, vector: Floats, state: State, sizes: Floats, terms: Floats) -> None:
    """Write every term of the log prior but the weights', leaving out what empty slots have of their own."""
    write_hyper_priors(prior, vector, terms)
    terms[_MEANS] = log_mean_prior(prior, state, sizes)
    terms[_COVARIANCES] = log_covariance_prior(prior, state, sizes)
    terms[_TYPICAL] = log_center_prior(prior, state.center)
    terms[_LEVELS] = log_level_prior(prior, state, sizes)


@compiled
def log_prior(prior: ScaledPrior, vector: Floats) -> tuple[float, Floats]:
    """The normalised log prior density of the vector, and its gradient."""
    state, gradient = to_state(prior, vector), np.zeros(len(vector))
    terms = np.zeros(len(prior.hyper) + len(PRIOR_TERMS))
    logit_slopes, hyper_slopes = np.zeros(len(state.logits)), np.zeros(len(prior.hyper))
    _write_terms(prior, vector, state, np.ones(prior.slots), terms)
    terms[_WEIGHTS] = log_stick_prior(prior, state, logit_slopes, hyper_slopes)

    log_jacobian = pull_logits(vector, logit_slopes, gradient)
    pull_mean_prior(prior, vector, state, gradient, hyper_slopes)
    log_jacobian += pull_covariance_prior(prior, vector, state, gradient, hyper_slopes)
    log_jacobian += pull_level_prior(prior, state, gradient)
    log_jacobian += pull_hyper_priors(prior, vector, gradient)
    pull_hyper(prior, vector, hyper_slopes, gradient)
    return total_of(terms) + log_jacobian, gradient


def log_posterior(prior: ScaledPrior, vector: Floats, rows: Chunk, offsets: Floats) -> tuple[float, Floats]:
    """The sum of `log_prior` and `log_likelihood`."""
    before, given = log_prior(prior, vector), log_likelihood(prior, vector, rows, offsets)
    return before[0] + given[0], before[1] + given[1]


@compiled
def prior_terms(prior: ScaledPrior, vectors: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """Each draw's log prior, by hyperparameter and then by `PRIOR_TERMS`; and its typical covariance.

    Empty components are left out, and so are the Jacobians of the vector's coordinates.
    """
    terms = np.zeros((len(vectors), len(prior.hyper) + len(PRIOR_TERMS)))
    centers = np.zeros((len(vectors), prior.d, prior.d))
    for s in range(len(vectors)):
        state = to_state(prior, vectors[s])
        log_weights = log_weights_of(state.logits, prior.slots)
        _write_terms(prior, vectors[s], state, sizes[s], terms[s])
        terms[s, _WEIGHTS] = log_cluster_weight_prior(prior, state.hyper[CONCENTRATION], log_weights, sizes[s])
        assign(centers[s], ordered_center(prior, state, log_weights, sizes[s]))
    return terms, centers
