"""Drawing parameters from the prior."""

import numpy as np

from bayesmix.bayes.density.levels import draw_levels
from bayesmix.bayes.density.orientation import draw_axes
from bayesmix.bayes.density.parts import draw_shape, draw_shape_from_prior, draw_volume_from_prior, typical_volume
from bayesmix.bayes.density.records import CONCENTRATION, DEGREES, OWN_AXES, SHARED_AXES, ScaledPrior, State
from bayesmix.bayes.density.state import blank_state, draw_mean
from bayesmix.bayes.density.weights import draw_logits
from bayesmix.jit.compiled import Floats, compiled
from bayesmix.mixture.linalg import assign, identity, inner, inverse, times


@compiled
def refresh_empty(prior: ScaledPrior, state: State, sizes: Floats, rng: np.random.Generator) -> None:
    """Draw what each empty slot has of its own from the prior."""
    degrees = state.hyper[DEGREES]
    for k in range(prior.slots):
        if sizes[k] > 0:
            continue
        if prior.rotation == OWN_AXES:
            assign(state.axes[k], draw_axes(prior.frame, rng))
        if prior.own_shape:
            assign(state.inverse_shapes[k], draw_shape_from_prior(prior, state.center, degrees, rng))
        if prior.own_volume:
            typical = typical_volume(prior, state.center, state.inverse_shapes[k])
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
        shape = draw_shape(prior.shape_kind, scale, prior.center_degrees, rng)
        size = 2 * rng.standard_gamma(prior.center_degrees * prior.d / 2) / inner(scale, shape)
        assign(state.center, times(size, shape))
    if prior.d:
        degrees = state.hyper[DEGREES]
        axes = draw_axes(prior.frame, rng) if prior.rotation == SHARED_AXES else identity(prior.d)
        inverse_shape = draw_shape_from_prior(prior, state.center, degrees, rng)
        log_volume = draw_volume_from_prior(prior, typical_volume(prior, state.center, inverse_shape), degrees, rng)
        for k in range(prior.slots):
            state.log_volumes[k] = log_volume
            assign(state.inverse_shapes[k], inverse_shape)
            assign(state.axes[k], axes)
    refresh_empty(prior, state, sizes, rng)
    draw_logits(prior, state.hyper[CONCENTRATION], sizes, state.logits, rng)
    return state
