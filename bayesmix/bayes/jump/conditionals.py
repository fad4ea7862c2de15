"""Updates of the covariances and hyperparameters given the labels.

The means, the weights and whatever empty slots have of their own are integrated out throughout. The jump step draws
them afresh when it ends.
"""

import math

import numpy as np

from bayesmix.bayes.density.covariances import (
    draw_shape,
    holds_part,
    log_center_prior,
    log_covariance_prior,
    log_shape_density,
    typical_volume,
)
from bayesmix.bayes.density.hyper import propose_hyper
from bayesmix.bayes.density.means import log_mean_factor, spread_of
from bayesmix.bayes.density.orientation import propose_axes, sweep_axes
from bayesmix.bayes.density.records import (
    DEGREES,
    FIXED_AXES,
    IDENTITY,
    OWN_AXES,
    Groups,
    ScaledPrior,
    State,
)
from bayesmix.bayes.density.scalars import accepts
from bayesmix.bayes.density.state import adopt, along_axes, copied, copy_slot, is_conjugate, is_diagonal, precision_of
from bayesmix.bayes.jump.covariance_proposals import matched_degrees, propose_parts
from bayesmix.jit.compiled import Floats, internal
from bayesmix.mixture.linalg import (
    add,
    assign,
    diagonal_part,
    eigh,
    identity,
    inner,
    inverse,
    log_det,
    times,
    turn_columns,
    unit,
)


@internal
def posterior_scale(prior: ScaledPrior, state: State, center: Floats, groups: Groups, k: int) -> Floats:
    """The inverse Wishart scale of a slot's covariance given its rows, under this typical covariance."""
    scale = spread_of(prior, state, groups, k)
    add(scale, state.hyper[DEGREES], center)
    return scale


@internal
def guiding_precision(prior: ScaledPrior, state: State, groups: Groups, k: int) -> Floats:
    """A slot's precision, for a proposal to lean on. One that is integrated out is replaced by its expected value."""
    if not is_conjugate(prior):
        return precision_of(prior, state, k)
    scale = posterior_scale(prior, state, state.center, groups, k)
    return times(state.hyper[DEGREES] + groups.sizes[k], inverse(diagonal_part(scale) if is_diagonal(prior) else scale))


@internal
def propose_slot(
    prior: ScaledPrior, state: State, groups: Groups, k: int, redraw: bool, turn: bool, rng: np.random.Generator
) -> float:
    """Propose in place, or without ``redraw`` only weigh, what slot ``k`` has of its own; see `propose_parts`.

    Own axes take part only with ``turn``, and otherwise count as fixed.
    """
    d, size, degrees = prior.d, groups.sizes[k], state.hyper[DEGREES]
    spread, log_weight = spread_of(prior, state, groups, k), log_mean_factor(prior, state, groups, k)
    if turn and prior.rotation == OWN_AXES:
        volume = math.exp(state.log_volumes[k])
        if prior.own_volume:
            along, precisions = eigh(spread)[0], eigh(state.inverse_shapes[k])[0]
            volume = degrees * typical_volume(prior, state.center, state.inverse_shapes[k]) / (degrees + size)
            for i in range(d):
                volume += along[i] * precisions[d - 1 - i] / (d * (degrees + size))
        ratio, axes = propose_axes(spread, times(1 / volume, state.inverse_shapes[k]), state.axes[k], redraw, rng)
        log_weight += ratio
        assign(state.axes[k], axes)
    spread = along_axes(prior, state.axes[k], spread)
    weight, log_volume, inverse_shape = propose_parts(
        prior, state.center, degrees, size, spread, state.log_volumes[k], state.inverse_shapes[k],
        prior.own_volume, prior.own_shape, redraw, rng,
    )  # fmt: skip
    state.log_volumes[k] = log_volume
    assign(state.inverse_shapes[k], inverse_shape)
    return log_weight + weight


@internal
def log_shared_prior(prior: ScaledPrior, state: State) -> float:
    """The log prior of the shared parts and the typical covariance."""
    no_rows = np.zeros(prior.slots)
    return log_center_prior(prior, state.center) + log_covariance_prior(prior, state, no_rows)


@internal
def log_weight_of_all(
    prior: ScaledPrior, state: State, groups: Groups, redraw: bool, rng: np.random.Generator
) -> float:
    """The shared prior plus `propose_slot` for every cluster, with the axes fixed."""
    total = log_shared_prior(prior, state)
    for k in range(prior.slots):
        if groups.sizes[k] > 0:
            total += propose_slot(prior, state, groups, k, redraw, False, rng)
    return total


@internal
def update_own(prior: ScaledPrior, state: State, groups: Groups, force: bool, rng: np.random.Generator) -> None:
    """Update each cluster's own volume and shape, and then try new axes with them."""
    trial = state if is_conjugate(prior) else copied(state)
    for k in range(prior.slots):
        if groups.sizes[k] == 0:
            continue
        if is_conjugate(prior):
            propose_slot(prior, state, groups, k, True, False, rng)
            continue
        for stage in range(2 if prior.rotation == OWN_AXES else 1):
            copy_slot(trial, k, state, k)
            before = propose_slot(prior, trial, groups, k, False, stage > 0, rng)
            if accepts(propose_slot(prior, trial, groups, k, True, stage > 0, rng) - before, rng) or force:
                copy_slot(state, k, trial, k)


@internal
def update_axes(prior: ScaledPrior, state: State, groups: Groups, rng: np.random.Generator) -> None:
    """Gibbs draws of the axes, for each cluster or for all at once."""
    slots, d = prior.slots, prior.d
    spreads, precisions = np.zeros((slots, d, d)), np.zeros((slots, d))
    for k in range(slots):
        if groups.sizes[k] > 0:
            assign(spreads[k], along_axes(prior, state.axes[k], spread_of(prior, state, groups, k)))
            for i in range(d):
                precisions[k, i] = state.inverse_shapes[k, i, i] * math.exp(-state.log_volumes[k])
            if prior.rotation == OWN_AXES:
                sweep_axes(state.axes[k], spreads[k : k + 1], precisions[k : k + 1], rng)
    if prior.rotation != OWN_AXES:
        sweep_axes(state.axes[0], spreads, precisions, rng)
        for k in range(1, slots):
            assign(state.axes[k], state.axes[0])


@internal
def swap_axes(prior: ScaledPrior, state: State, groups: Groups, rng: np.random.Generator) -> None:
    """Exchange two axes together with their variances, which changes no covariance but may suit the prior better."""
    i = int(rng.random() * prior.d)
    j = (i + 1 + int(rng.random() * (prior.d - 1))) % prior.d
    trial = copied(state)
    for k in range(prior.slots):
        turn_columns(trial.axes[k], i, j, math.pi / 2)
        trial.inverse_shapes[k, i, i], trial.inverse_shapes[k, j, j] = (
            trial.inverse_shapes[k, j, j],
            trial.inverse_shapes[k, i, i],
        )
    gain = log_covariance_prior(prior, trial, groups.sizes) - log_covariance_prior(prior, state, groups.sizes)
    if accepts(gain, rng):
        adopt(state, trial)


@internal
def update_shared(prior: ScaledPrior, state: State, groups: Groups, force: bool, rng: np.random.Generator) -> None:
    """Update the shared volume and shape, by treating the pooled scatter as one cluster's."""
    d, pooled, size = prior.d, np.zeros((prior.d, prior.d)), 0.0
    for k in range(prior.slots):
        if groups.sizes[k] > 0:
            spread = along_axes(prior, state.axes[k], spread_of(prior, state, groups, k))
            if prior.own_shape:
                spread = times(inner(state.inverse_shapes[k], spread) / d, identity(d))
            add(pooled, math.exp(-state.log_volumes[k]) if prior.own_volume else 1.0, spread)
            size += groups.sizes[k]
    log_volume = 0.0 if prior.own_volume else state.log_volumes[0]
    inverse_shape = identity(d) if prior.own_shape else state.inverse_shapes[0].copy()
    gain = 0.0
    for stage in range(2):
        weight, log_volume, inverse_shape = propose_parts(
            prior, state.center, state.hyper[DEGREES], size, pooled, log_volume, inverse_shape,
            not prior.own_volume, not prior.own_shape, stage > 0, rng,
        )  # fmt: skip
        gain = weight - gain
    if accepts(gain, rng) or force:
        for k in range(prior.slots):
            if not prior.own_volume:
                state.log_volumes[k] = log_volume
            if not prior.own_shape:
                assign(state.inverse_shapes[k], inverse_shape)


@internal
def update_center(prior: ScaledPrior, state: State, groups: Groups, rng: np.random.Generator) -> None:
    """Update the typical covariance: its shape given its size, then its size."""
    d, degrees, together = prior.d, state.hyper[DEGREES], prior.own_volume == prior.own_shape
    size, shape = math.exp(log_det(state.center) / d), unit(state.center)
    hyper_scale = times(prior.center_degrees, inverse(prior.center))
    if prior.shape_kind != IDENTITY:
        scale = times(size, hyper_scale)
        for k in range(prior.slots):
            if holds_part(prior.own_shape, groups.sizes, k):
                # A shape with no volume of its own is completed to a Wishart matrix by a latent one.
                latent = 2 * rng.standard_gamma(degrees * d / 2) / inner(shape, state.inverse_shapes[k])
                add(
                    scale,
                    size * degrees * math.exp(-state.log_volumes[k]) if together else latent,
                    state.inverse_shapes[k],
                )
        matched = matched_degrees(prior.shape_kind, scale)
        trial = draw_shape(prior.shape_kind, scale, matched, rng)
        gain = (inner(scale, shape) - inner(scale, trial)) / 2
        gain += log_shape_density(prior.shape_kind, shape, scale, matched)
        if accepts(gain - log_shape_density(prior.shape_kind, trial, scale, matched), rng):
            shape = trial
    count, rate = prior.center_degrees, inner(hyper_scale, shape)
    for k in range(prior.slots):
        if holds_part(prior.own_volume, groups.sizes, k):
            count += degrees
            rate += (
                degrees * d * typical_volume(prior, shape, state.inverse_shapes[k]) * math.exp(-state.log_volumes[k])
            )
    assign(state.center, times(2 * rng.standard_gamma(count * d / 2) / rate, shape))


@internal
def update_degrees(prior: ScaledPrior, state: State, groups: Groups, rng: np.random.Generator) -> None:
    """Update the degrees of freedom together with the clusters' own parts, which would otherwise pin them.

    Conjugate parts are integrated out, so `update_own` must follow.
    """
    trial = copied(state)
    trial.hyper[DEGREES], gain = propose_hyper(prior, state, DEGREES, rng)
    gain += log_weight_of_all(prior, trial, groups, not is_conjugate(prior), rng)
    if accepts(gain - log_weight_of_all(prior, state, groups, False, rng), rng):
        adopt(state, trial)


@internal
def update_covariances(prior: ScaledPrior, state: State, groups: Groups, force: bool, rng: np.random.Generator) -> None:
    """One pass over the covariances and their hyperparameters. ``force`` accepts all, to leave a poor start."""
    if prior.rotation != FIXED_AXES:
        update_axes(prior, state, groups, rng)
        if prior.center_degrees == 0:  # A learnt prior treats all orders of the axes alike.
            swap_axes(prior, state, groups, rng)
    if prior.hyper[DEGREES].learnt:
        update_degrees(prior, state, groups, rng)
    update_own(prior, state, groups, force, rng)
    if not (prior.own_volume and prior.own_shape):
        update_shared(prior, state, groups, force, rng)
    if prior.center_degrees > 0:
        update_center(prior, state, groups, rng)
