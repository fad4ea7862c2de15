"""Making, copying and reading a `State`, and drawing one from the prior."""

import math

import numpy as np

from bayesmix.bayes.density.levels import draw_levels
from bayesmix.bayes.density.orientation import draw_axes
from bayesmix.bayes.density.parts import draw_form, draw_form_from_prior, draw_volume_from_prior, typical_volume
from bayesmix.bayes.density.records import (
    CONCENTRATION,
    DEGREES,
    FIXED_AXES,
    FULL,
    MEAN_PRECISION,
    NOISE,
    OWN_AXES,
    SHARED_AXES,
    TAIL,
    ScaledPrior,
    State,
)
from bayesmix.bayes.density.weights import draw_logits, log_weights_of, stick_count
from bayesmix.jit.compiled import Floats, compiled, internal
from bayesmix.mixture.linalg import assign, identity, inner, inverse, root, sandwich, times, transposed
from bayesmix.mixture.records import Factored


@compiled
def blank_state(prior: ScaledPrior) -> State:
    """A state with the fixed values in place, and identity matrices and zeros elsewhere."""
    slots, d = prior.slots, prior.d
    forms, axes, hyper = np.zeros((slots, d, d)), np.zeros((slots, d, d)), np.zeros(len(prior.hyper))
    for k in range(slots):
        for i in range(d):
            forms[k, i, i] = 1.0
        assign(axes[k], prior.frame)
    for i in range(len(prior.hyper)):
        hyper[i] = prior.hyper[i].value
    logits, log_levels = np.zeros(stick_count(prior)), np.zeros((slots, prior.bounds[-1] + prior.named))
    return State(logits, np.zeros((slots, d)), np.zeros(slots), forms, axes, prior.center.copy(), hyper, log_levels)


@internal
def copied(state: State) -> State:
    """A state whose covariances and hyperparameters can change without changing the original's."""
    volumes, forms, axes = state.log_volumes.copy(), state.forms.copy(), state.axes.copy()
    return State(
        state.logits, state.means, volumes, forms, axes, state.center.copy(), state.hyper.copy(), state.log_levels
    )


@internal
def copy_slot(target: State, to: int, source: State, k: int) -> None:
    """Copy one slot's covariance."""
    target.log_volumes[to] = source.log_volumes[k]
    assign(target.forms[to], source.forms[k])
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
    return prior.family != FULL and prior.rotation == FIXED_AXES


@internal
def along_axes(prior: ScaledPrior, axes: Floats, matrix: Floats) -> Floats:
    """A matrix of the data's columns, expressed along a component's axes."""
    return matrix if prior.rotation == FIXED_AXES else sandwich(axes, matrix)


@internal
def precision_of(prior: ScaledPrior, state: State, k: int) -> Floats:
    """The inverse covariance of a slot."""
    precision = times(math.exp(-state.log_volumes[k]), state.forms[k])
    return precision if prior.rotation == FIXED_AXES else sandwich(transposed(state.axes[k]), precision)


@internal
def factors_of(prior: ScaledPrior, state: State) -> Floats:
    """Every slot's precision factor, as the kernel takes them."""
    factors = np.zeros(state.forms.shape)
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


@compiled
def refresh_empty(prior: ScaledPrior, state: State, sizes: Floats, rng: np.random.Generator) -> None:
    """Draw what each empty slot has of its own from the prior."""
    degrees = state.hyper[DEGREES]
    for k in range(prior.slots):
        if sizes[k] > 0:
            continue
        if prior.rotation == OWN_AXES:
            assign(state.axes[k], draw_axes(prior.frame, rng))
        if prior.own_form:
            assign(state.forms[k], draw_form_from_prior(prior, state.center, degrees, rng))
        if prior.own_volume:
            typical = typical_volume(prior, state.center, state.forms[k])
            state.log_volumes[k] = draw_volume_from_prior(prior, typical, degrees, rng)
        draw_mean(prior, state, k, sizes[k], prior.mean[0], rng)
        draw_levels(prior, k, sizes[:0], state.log_levels[k], rng)


@compiled
def draw_from_prior(prior: ScaledPrior, rng: np.random.Generator) -> State:
    """An independent draw of every parameter."""
    state, sizes = blank_state(prior), np.zeros(prior.slots)
    for i in range(len(prior.hyper)):
        if prior.hyper[i].learnt:
            state.hyper[i] = prior.hyper[i].floor + rng.standard_gamma(prior.hyper[i].shape) / prior.hyper[i].rate
    if prior.center_degrees > 0:
        scale = times(prior.center_degrees, inverse(prior.center))
        shape = draw_form(prior.family, scale, prior.center_degrees, rng)
        size = 2 * rng.standard_gamma(prior.center_degrees * prior.d / 2) / inner(scale, shape)
        assign(state.center, times(size, shape))
    if prior.d:
        degrees = state.hyper[DEGREES]
        axes = draw_axes(prior.frame, rng) if prior.rotation == SHARED_AXES else identity(prior.d)
        form = draw_form_from_prior(prior, state.center, degrees, rng)
        log_volume = draw_volume_from_prior(prior, typical_volume(prior, state.center, form), degrees, rng)
        for k in range(prior.slots):
            state.log_volumes[k] = log_volume
            assign(state.forms[k], form)
            assign(state.axes[k], axes)
    refresh_empty(prior, state, sizes, rng)
    draw_logits(prior, state.hyper[CONCENTRATION], sizes, state.logits, rng)
    return state
