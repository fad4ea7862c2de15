"""The clusters' means: their prior, its gradient, their draws, and what is left when they are integrated out.

Given its covariance, a mean is normal about its prior mean, with that covariance over the mean precision. So the prior
counts as so many rows that lie at the prior mean.
"""

import math

import numpy as np

from bayesmix.bayes.density.coordinates import pull_statistics
from bayesmix.bayes.density.records import MEAN_PRECISION, Groups, ScaledPrior, State
from bayesmix.bayes.density.state import precision_of, squared_distance
from bayesmix.jit.compiled import Floats, internal
from bayesmix.mixture.linalg import root


@internal
def prior_mean(prior: ScaledPrior, k: int) -> Floats:
    """The prior mean (d,) of slot `k`'s mean."""
    return prior.mean[min(k, len(prior.mean) - 1)]


@internal
def has_mean_prior_by_slot(prior: ScaledPrior) -> bool:
    """Whether each slot has a prior mean of its own, which tells the slots apart."""
    return len(prior.mean) > 1


@internal
def _mean_distance(prior: ScaledPrior, state: State, k: int) -> float:
    """The squared distance of slot `k`'s mean from its prior mean."""
    return squared_distance(precision_of(prior, state, k), state.means[k], prior_mean(prior, k))


@internal
def log_mean_prior(prior: ScaledPrior, state: State, sizes: Floats) -> float:
    """The log prior density of the means of the slots that have rows."""
    total, mean_precision = 0.0, state.hyper[MEAN_PRECISION]
    log_height = math.log(mean_precision / (2 * math.pi))
    for k in range(prior.slots):
        if sizes[k] > 0:
            total += prior.d / 2 * (log_height - state.log_volumes[k])
            total -= mean_precision * _mean_distance(prior, state, k) / 2
    return total


@internal
def pull_mean_prior(prior: ScaledPrior, vector: Floats, state: State, gradient: Floats, hyper_slopes: Floats) -> None:
    """Add the gradient of every slot's `log_mean_prior`, and its derivative in the mean precision."""
    slots, d, mean_precision = prior.slots, prior.d, state.hyper[MEAN_PRECISION]
    sums, scatters = np.zeros((slots, d)), np.zeros((slots, d, d))
    for k in range(slots):
        expected = prior_mean(prior, k)
        for i in range(d):
            sums[k, i] = mean_precision * (expected[i] - state.means[k, i])
            for j in range(d):
                scatters[k, i, j] = sums[k, i] * (expected[j] - state.means[k, j])
        if prior.hyper[MEAN_PRECISION].learnt:
            hyper_slopes[MEAN_PRECISION] += (d / mean_precision - _mean_distance(prior, state, k)) / 2
    pull_statistics(prior, vector, state, np.ones(slots), sums, scatters, gradient)


@internal
def mean_prior_slope(prior: ScaledPrior, state: State, precision: Floats, k: int, j: int) -> float:
    """The derivative of `log_mean_prior` in entry `j` of slot `k`'s mean, given that slot's precision."""
    slope, expected = 0.0, prior_mean(prior, k)
    for i in range(prior.d):
        slope += state.hyper[MEAN_PRECISION] * precision[j, i] * (expected[i] - state.means[k, i])
    return slope


@internal
def mean_prior_gain(prior: ScaledPrior, state: State, k: int, old: int, new: int) -> float:
    """What the log prior of the mean in slot `k` gains when slot `new`'s prior replaces slot `old`'s."""
    if not has_mean_prior_by_slot(prior):
        return 0.0
    precision = precision_of(prior, state, k)
    before = squared_distance(precision, state.means[k], prior_mean(prior, old))
    after = squared_distance(precision, state.means[k], prior_mean(prior, new))
    return state.hyper[MEAN_PRECISION] * (before - after) / 2


@internal
def draw_mean(prior: ScaledPrior, state: State, k: int, mass: float, average: Floats, rng: np.random.Generator) -> None:
    """Draw a slot's mean given its covariance and rows of this ``mass`` and average. With no mass, from its prior."""
    factor, deviation = root(precision_of(prior, state, k)), np.zeros(prior.d)
    whole_mass, expected = state.hyper[MEAN_PRECISION] + mass, prior_mean(prior, k)
    share = mass / whole_mass
    for i in range(prior.d):
        rest = rng.standard_normal() / math.sqrt(whole_mass)
        for j in range(i):
            rest -= factor[i, j] * deviation[j]
        deviation[i] = rest / factor[i, i]
        state.means[k, i] = (1 - share) * expected[i] + share * average[i] + deviation[i]


@internal
def update_mean_precision(prior: ScaledPrior, state: State, sizes: Floats, rng: np.random.Generator) -> None:
    """Draw a learnt mean precision given the means of the slots that have rows."""
    hyper = prior.hyper[MEAN_PRECISION]
    if not hyper.learnt:
        return
    shape, rate = hyper.shape, hyper.rate
    for k in range(prior.slots):
        if sizes[k] > 0:
            shape += prior.d / 2
            rate += _mean_distance(prior, state, k) / 2
    state.hyper[MEAN_PRECISION] = rng.standard_gamma(shape) / rate


@internal
def spread_of(prior: ScaledPrior, state: State, groups: Groups, k: int) -> Floats:
    """A slot's scatter with its mean integrated out and its rows' rounding error added."""
    mass, mean_precision = groups.masses[k], state.hyper[MEAN_PRECISION]
    spread, expected = groups.scatters[k].copy(), prior_mean(prior, k)
    weight = mean_precision * mass / (mean_precision + mass)
    for i in range(prior.d):
        spread[i, i] += mass * prior.rounding[i]
        gap = weight * (groups.means[k, i] - expected[i])
        for j in range(prior.d):
            spread[i, j] += gap * (groups.means[k, j] - expected[j])
    return spread


@internal
def log_mean_factor(prior: ScaledPrior, state: State, groups: Groups, k: int) -> float:
    """The log of the factor by which integrating a slot's mean out multiplies the likelihood of `spread_of`."""
    mean_precision = state.hyper[MEAN_PRECISION]
    return prior.d / 2 * math.log(mean_precision / (mean_precision + groups.masses[k]))
