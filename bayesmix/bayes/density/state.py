"""Making, copying and reading a `State`."""

import math

import numpy as np

from bayesmix.bayes.density.records import (
    FIXED_AXES,
    FULL,
    MEAN_PRECISION,
    NOISE,
    TAIL,
    ScaledPrior,
    State,
)
from bayesmix.bayes.density.weights import log_weights_of, stick_count
from bayesmix.jit.compiled import Floats, compiled, internal
from bayesmix.mixture.linalg import assign, root, sandwich, times, transposed
from bayesmix.mixture.records import Factored


@compiled
def blank_state(prior: ScaledPrior) -> State:
    """A state with the fixed values in place, and identity matrices and zeros elsewhere."""
    slots, d = prior.slots, prior.d
    inverse_shapes, axes, hyper = np.zeros((slots, d, d)), np.zeros((slots, d, d)), np.zeros(len(prior.hyper))
    for k in range(slots):
        for i in range(d):
            inverse_shapes[k, i, i] = 1.0
        assign(axes[k], prior.frame)
    for i in range(len(prior.hyper)):
        hyper[i] = prior.hyper[i].value
    logits, log_levels = np.zeros(stick_count(prior)), np.zeros((slots, prior.bounds[-1] + prior.named))
    return State(
        logits, np.zeros((slots, d)), np.zeros(slots), inverse_shapes, axes, prior.center.copy(), hyper, log_levels
    )


@internal
def copied(state: State) -> State:
    """A state whose covariances and hyperparameters can change without changing the original's."""
    volumes, inverse_shapes, axes = state.log_volumes.copy(), state.inverse_shapes.copy(), state.axes.copy()
    return State(
        state.logits,
        state.means,
        volumes,
        inverse_shapes,
        axes,
        state.center.copy(),
        state.hyper.copy(),
        state.log_levels,
    )


@internal
def copy_slot(target: State, to: int, source: State, k: int) -> None:
    """Copy one slot's covariance."""
    target.log_volumes[to] = source.log_volumes[k]
    assign(target.inverse_shapes[to], source.inverse_shapes[k])
    assign(target.axes[to], source.axes[k])


@internal
def adopt(state: State, accepted: State) -> None:
    """Take over the covariances and hyperparameters of an accepted proposal."""
    for k in range(len(state.log_volumes)):
        copy_slot(state, k, accepted, k)
    assign(state.center, accepted.center)
    for i in range(len(state.hyper)):
        state.hyper[i] = accepted.hyper[i]


@internal
def prior_mean(prior: ScaledPrior, k: int, i: int) -> float:
    """Entry `i` of the prior mean of slot `k`'s mean."""
    return prior.mean[min(k, len(prior.mean) - 1), i]


@internal
def mean_distance(prior: ScaledPrior, precision: Floats, mean: Floats, k: int) -> float:
    """The squared distance of a mean from slot `k`'s prior mean."""
    total = 0.0
    for i in range(prior.d):
        for j in range(prior.d):
            total += precision[i, j] * (mean[i] - prior_mean(prior, k, i)) * (mean[j] - prior_mean(prior, k, j))
    return total


@internal
def is_diagonal(prior: ScaledPrior) -> bool:
    """Whether every covariance is diagonal."""
    return prior.shape_kind != FULL and prior.rotation == FIXED_AXES


@internal
def along_axes(prior: ScaledPrior, axes: Floats, matrix: Floats) -> Floats:
    """A matrix of the data's columns, expressed along a component's axes."""
    return matrix if prior.rotation == FIXED_AXES else sandwich(axes, matrix)


@internal
def precision_of(prior: ScaledPrior, state: State, k: int) -> Floats:
    """The inverse covariance of a slot."""
    precision = times(math.exp(-state.log_volumes[k]), state.inverse_shapes[k])
    return precision if prior.rotation == FIXED_AXES else sandwich(transposed(state.axes[k]), precision)


@internal
def factors_of(prior: ScaledPrior, state: State) -> Floats:
    """Every slot's precision factor, as the kernel takes them."""
    factors = np.zeros(state.inverse_shapes.shape)
    for k in range(prior.slots):
        assign(factors[k], root(precision_of(prior, state, k)))
    return factors


@internal
def factored(prior: ScaledPrior, state: State) -> Factored:
    """The state's mixture as the kernel takes it."""
    odds, own = state.hyper[NOISE], log_weights_of(state.logits, prior.slots)
    log_weights, factors = np.zeros(prior.slots + prior.hyper[NOISE].learnt), factors_of(prior, state)
    for k in range(len(log_weights)):
        log_weights[k] = (own[k] if k < prior.slots else math.log(odds)) - math.log1p(odds)
    return Factored(
        log_weights, state.means, factors, is_diagonal(prior), prior.rounding, state.hyper[TAIL], state.log_levels
    )


@internal
def draw_mean(prior: ScaledPrior, state: State, k: int, mass: float, average: Floats, rng: np.random.Generator) -> None:
    """Draw a slot's mean given its covariance and rows of this ``mass`` and average."""
    factor, noise = root(precision_of(prior, state, k)), np.zeros(prior.d)
    rows = state.hyper[MEAN_PRECISION] + mass
    for i in range(prior.d):
        rest = rng.standard_normal() / math.sqrt(rows)
        for j in range(i):
            rest -= factor[i, j] * noise[j]
        noise[i] = rest / factor[i, i]
        state.means[k, i] = (1 - mass / rows) * prior_mean(prior, k, i) + mass / rows * average[i] + noise[i]
