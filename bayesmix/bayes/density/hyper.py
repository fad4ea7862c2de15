"""The learnt scalars of the prior. Each is a floor plus a gamma variable, whose logarithm stands in the vector."""

import math

import numpy as np

from bayesmix.bayes.density.coordinates import layout_of
from bayesmix.bayes.density.records import ScaledPrior, State
from bayesmix.bayes.density.scalars import log_gamma_density
from bayesmix.jit.compiled import Floats, internal


@internal
def write_hyper_priors(prior: ScaledPrior, vector: Floats, out: Floats) -> None:
    """Write each learnt scalar's log prior density to its place in `out`."""
    at = layout_of(prior).hyper
    for i in range(len(prior.hyper)):
        hyper = prior.hyper[i]
        if hyper.learnt:
            out[i] = log_gamma_density(vector[at], hyper.shape, hyper.rate) - vector[at]
            at += 1


@internal
def pull_hyper_priors(prior: ScaledPrior, vector: Floats, gradient: Floats) -> float:
    """Add the gradient of those densities and of their log Jacobian, and return the latter."""
    at, log_jacobian = layout_of(prior).hyper, 0.0
    for i in range(len(prior.hyper)):
        hyper = prior.hyper[i]
        if hyper.learnt:
            log_jacobian += vector[at]
            gradient[at] += hyper.shape - hyper.rate * math.exp(vector[at])
            at += 1
    return log_jacobian


@internal
def draw_hyper(prior: ScaledPrior, state: State, rng: np.random.Generator) -> None:
    """Draw every learnt scalar from its prior."""
    for i in range(len(prior.hyper)):
        hyper = prior.hyper[i]
        if hyper.learnt:
            state.hyper[i] = hyper.floor + rng.standard_gamma(hyper.shape) / hyper.rate


@internal
def propose_hyper(prior: ScaledPrior, state: State, which: int, rng: np.random.Generator) -> tuple[float, float]:
    """A random-walk step, of random size, for a learnt hyperparameter, and the log ratio of its hyperprior."""
    _, _, shape, rate, floor = prior.hyper[which]
    before = math.log(state.hyper[which] - floor)
    after = before + rng.standard_normal() * math.exp(1 - 3 * rng.random())
    return floor + math.exp(after), log_gamma_density(after, shape, rate) - log_gamma_density(before, shape, rate)
