"""Carrying the parameters from one partition to another, for the moves that propose a new partition.

A shared covariance that was fitted to one broad cluster would veto every split. So the shared parts and the typical
covariance follow the linear map that takes the old pooled scatter to the new. The reverse move undoes the map, and it
preserves the measure of the priors, so it adds no Jacobian.
"""

import math

import numpy as np

from bayesmix.bayes.density.levels import level_evidence
from bayesmix.bayes.density.means import spread_of
from bayesmix.bayes.density.records import (
    DEGREES,
    DIAGONAL,
    IDENTITY,
    OWN_AXES,
    SHARED_AXES,
    Groups,
    ScaledPrior,
    State,
)
from bayesmix.bayes.density.state import along_axes, is_collapsible, is_conjugate
from bayesmix.bayes.jump.conditionals import log_shared_prior, posterior_scale, propose_slot
from bayesmix.jit.compiled import Floats, internal
from bayesmix.mixture.linalg import (
    add,
    assign,
    diagonal_part,
    diagonal_ranks,
    eigh,
    identity,
    inner,
    inverse,
    invert_lower,
    log_det,
    matmul,
    root,
    sandwich,
    times,
    transposed,
    unit,
)

_CENTER_STEPS = 3


@internal
def _principal_axes(prior: ScaledPrior, state: State, groups: Groups) -> Floats:
    """The eigenvectors of the pooled scatter, signed like the prior's frame so that they change smoothly."""
    pooled = np.zeros((prior.d, prior.d))
    for k in range(prior.slots):
        add(pooled, 1.0, spread_of(prior, state, groups, k))
    vectors = eigh(pooled)[1]
    overlaps = matmul(transposed(prior.frame), vectors)
    for j in range(prior.d):
        for i in range(prior.d):
            vectors[i, j] *= math.copysign(1.0, overlaps[j, j])
    return vectors


@internal
def _pooled(prior: ScaledPrior, state: State, groups: Groups) -> tuple[float, Floats]:
    """The log volume and the shape that the clusters' pooled scatter suggests."""
    d, pooled, volume = prior.d, np.zeros((prior.d, prior.d)), 0.0
    rank = diagonal_ranks(state.inverse_shapes[0])
    for k in range(prior.slots):
        if groups.sizes[k] == 0:
            continue
        spread = spread_of(prior, state, groups, k)
        if prior.rotation == OWN_AXES:
            values, spread = eigh(spread)[0], np.zeros((d, d))
            for i in range(d):
                spread[i, i] = values[rank[i]]
        elif prior.shape_kind == IDENTITY:
            spread = times(inner(spread, identity(d)) / d, identity(d))
        elif prior.shape_kind == DIAGONAL:
            spread = diagonal_part(along_axes(prior, state.axes[k], spread))
        add(pooled, 1.0, spread)
        # The ridge keeps a cluster of fewer rows than columns from having no volume.
        add(spread, 1e-6, prior.center)
        volume += math.exp(log_det(spread) / d)
    add(pooled, 1e-6, prior.center)
    return math.log(volume) if prior.own_shape else log_det(pooled) / d, unit(pooled)


@internal
def _fitted_center(prior: ScaledPrior, state: State, groups: Groups, start: Floats) -> tuple[float, Floats]:
    """The log volume and shape of the typical covariance that suits some conjugate clusters, by EM from a `start`."""
    center, degrees, hyper_scale = start, state.hyper[DEGREES], times(prior.center_degrees, inverse(prior.center))
    for _ in range(_CENTER_STEPS):
        precisions, count = hyper_scale.copy(), prior.center_degrees
        for k in range(prior.slots):
            if groups.sizes[k] > 0:
                scale = posterior_scale(prior, state, center, groups, k)
                add(precisions, degrees * (degrees + groups.sizes[k]), inverse(scale))
                count += degrees
        center = times(count, inverse(precisions))
    return log_det(center) / prior.d, unit(center)


@internal
def _suggested(prior: ScaledPrior, state: State, groups: Groups, reference: Floats) -> tuple[float, Floats]:
    """The log volume and the shape that a partition suggests for what the clusters share."""
    if len(reference) and is_collapsible(prior):
        return _fitted_center(prior, state, groups, reference)
    return _pooled(prior, state, groups)


@internal
def has_shared_parts(prior: ScaledPrior) -> bool:
    """Whether the clusters' covariances have anything in common that is learnt."""
    return prior.d > 0 and (prior.center_degrees > 0 or not (prior.own_volume and prior.own_shape))


@internal
def carry_shared(prior: ScaledPrior, trial: State, before: Groups, after: Groups, reference: Floats) -> bool:
    """Map the shared parts of ``trial`` from one partition to another. False if the reverse would not undo it.

    `reference` (d, d) is a typical covariance that suits both roughly, or is empty. The reverse move must use the same.
    """
    old_volume, old_shape = _suggested(prior, trial, before, reference)
    if prior.rotation == SHARED_AXES:
        turn = matmul(_principal_axes(prior, trial, after), transposed(_principal_axes(prior, trial, before)))
        axes = matmul(turn, trial.axes[0])
        for k in range(prior.slots):
            assign(trial.axes[k], axes)
    new_volume, new_shape = _suggested(prior, trial, after, reference)
    forward = matmul(invert_lower(root(old_shape)), root(new_shape))
    if prior.center_degrees > 0:
        assign(trial.center, times(math.exp(new_volume - old_volume), sandwich(forward, trial.center)))
    rank, inverse_shape = (
        diagonal_ranks(trial.inverse_shapes[0]),
        sandwich(transposed(invert_lower(forward)), trial.inverse_shapes[0]),
    )
    for k in range(prior.slots):
        if not prior.own_volume:
            trial.log_volumes[k] += new_volume - old_volume
        if not prior.own_shape:
            assign(trial.inverse_shapes[k], inverse_shape)
    new_rank, same = diagonal_ranks(inverse_shape), True
    for i in range(prior.d):
        same &= new_rank[i] == rank[i]
    return same or prior.rotation != OWN_AXES


@internal
def move_weight(
    prior: ScaledPrior, state: State, groups: Groups, kept: int, other: int, carried: bool, redraw: bool,
    rng: np.random.Generator,
) -> float:  # fmt: skip
    """The log terms of the Metropolis-Hastings ratio that belong to one side of a move.

    ``kept`` and ``other`` are the slots whose rows change, or -1 if all do. With ``redraw`` their own parts are drawn,
    unless they are conjugate: those stay integrated out until the sweep ends. The prior of the labels is left to
    `bayesmix.bayes.jump.seats`.
    """
    total = 0.0
    if carried:
        total += log_shared_prior(prior, state)
    for k in range(prior.slots):
        changed = kept < 0 or k in (kept, other)
        if groups.sizes[k] > 0 and changed:
            total += level_evidence(prior, k, groups.levels[k])
        if groups.sizes[k] > 0 and (changed or carried) and prior.d:
            total += propose_slot(prior, state, groups, k, redraw and not is_conjugate(prior), changed, rng)
    return total
