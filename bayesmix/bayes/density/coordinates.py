"""The unconstrained vector on which NUTS and ADVI work, and the chain rule back to it.

The vector holds the sticks, a block for each slot, the shared parts, and the learnt hyperparameters. Every value of it
keeps the structure's constraint exactly. A function named ``pull_...`` pulls a derivative back to the vector.

- A stick's logit is ``WARP * sinh(u / WARP)``: near-linear for used components, and logarithmic over the enormous range
  of surplus ones.
- An inverse shape is ``N.T @ diag(exp(s)) @ N`` with ``N`` unit lower triangular and ``s`` summing to zero.
- An angle is ``pi / 2 * tanh(u)``.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesmix.bayes.density.levels import free_levels, normalise_levels
from bayesmix.bayes.density.orientation import angles_from_axes, axes_from_angles
from bayesmix.bayes.density.records import DIAGONAL, FIXED_AXES, FULL, OWN_AXES, SHARED_AXES, ScaledPrior, State
from bayesmix.bayes.density.scalars import total_of
from bayesmix.bayes.density.state import along_axes, blank_state, entries_below, precision_of
from bayesmix.bayes.density.weights import log_weights_of, stick_count
from bayesmix.jit.compiled import Floats, compiled, internal
from bayesmix.mixture.linalg import (
    assign,
    inner,
    inverse,
    log_det,
    matmul,
    root,
    times,
    transposed,
    turn_columns,
    turn_rows,
    unit,
)

WARP = 3.0


class Layout(NamedTuple):
    """Where things are in the vector. Slot ``k``'s mean starts at ``sticks + k * block``."""

    sticks: int
    block: int
    shared: int
    hyper: int
    center: int
    size: int
    shape_size: int


@compiled
def layout_of(prior: ScaledPrior) -> Layout:
    """The layout of a model's vector."""
    d, sticks = prior.d, stick_count(prior)
    pairs = d * (d - 1) // 2
    shape_size = 0
    if prior.shape_kind == DIAGONAL:
        shape_size = d - 1
    elif prior.shape_kind == FULL:
        shape_size = d - 1 + pairs
    parts = (
        (min(d, 1), prior.own_volume),
        (shape_size, prior.own_shape),
        (0 if prior.rotation == FIXED_AXES else pairs, prior.rotation == OWN_AXES),
    )
    block, shared_size = d + free_levels(prior), 0
    for part_size, is_own in parts:
        if is_own:
            block += part_size
        else:
            shared_size += part_size
    shared = sticks + prior.slots * block
    hyper = center = shared + shared_size
    for i in range(len(prior.hyper)):
        if prior.hyper[i].learnt:
            center += 1
    size = center + 1 + shape_size if prior.center_degrees > 0 else center
    return Layout(sticks, block, shared, hyper, center, size, shape_size)


@internal
def places(prior: ScaledPrior, layout: Layout, k: int) -> tuple[int, int, int, int]:
    """Where slot ``k``'s mean, volume, shape and angles start. Shared parts have one place for all slots."""
    mean_at = layout.sticks + k * layout.block
    own, shared = mean_at + prior.d, layout.shared
    if prior.own_volume:
        volume_at, own = own, own + 1
    else:
        volume_at, shared = shared, shared + 1
    if prior.own_shape:
        shape_at, own = own, own + layout.shape_size
    else:
        shape_at, shared = shared, shared + layout.shape_size
    return mean_at, volume_at, shape_at, shared if prior.rotation == SHARED_AXES else own


@internal
def levels_at(prior: ScaledPrior, layout: Layout, k: int, variable: int) -> int:
    """Where in the vector level 0 would stand, if all were laid out as those of this variable in slot ``k`` are."""
    return layout.sticks + (k + 1) * layout.block - free_levels(prior) - variable - 1


@compiled
def pull_levels(prior: ScaledPrior, state: State, counts: Floats, gradient: Floats) -> None:
    """Add the gradient of ``sum(counts * log_levels)``."""
    layout = layout_of(prior)
    for k in range(prior.slots):
        for variable in range(len(prior.bounds) - 1):
            rows, at = 0.0, levels_at(prior, layout, k, variable)
            for level in range(prior.bounds[variable], prior.bounds[variable + 1]):
                rows += counts[k, level]
            for level in range(prior.bounds[variable] + 1, prior.bounds[variable + 1]):
                gradient[at + level] += counts[k, level] - rows * math.exp(state.log_levels[k, level])


@internal
def shape_root(shape_kind: int, d: int, vector: Floats, at: int) -> Floats:
    """``diag(exp(s / 2)) @ N`` of the inverse shape that starts at ``at``."""
    factor, last, below = np.zeros((d, d)), 0.0, at + d - 1
    for i in range(d):
        s = last if i == d - 1 else vector[at + i] if shape_kind >= DIAGONAL else 0.0
        last -= s
        factor[i, i] = math.exp(s / 2)
        for j in range(entries_below(shape_kind, i)):
            factor[i, j] = factor[i, i] * vector[below]
            below += 1
    return factor


@internal
def _read_shape(shape_kind: int, d: int, vector: Floats, at: int) -> Floats:
    factor = shape_root(shape_kind, d, vector, at)
    return matmul(transposed(factor), factor)


@internal
def _write_shape(shape_kind: int, inverse_shape: Floats, vector: Floats, at: int) -> None:
    d = len(inverse_shape)
    factor, below = root(inverse_shape), at + d - 1
    for i in range(d):
        if shape_kind >= DIAGONAL and i < d - 1:
            vector[at + i] = 2 * math.log(factor[i, i])
        for j in range(entries_below(shape_kind, i)):
            vector[below] = factor[i, j] / factor[i, i]
            below += 1


@internal
def pull_shape(shape_kind: int, slope: Floats, vector: Floats, at: int, gradient: Floats) -> None:
    """Add to ``gradient`` the effect of ``slope``, a symmetric derivative with respect to an inverse shape."""
    d = len(slope)
    if shape_kind < DIAGONAL:
        return
    factor, below = shape_root(shape_kind, d, vector, at), at + d - 1
    pulled = matmul(factor, slope)
    for i in range(d):
        along = 0.0
        for j in range(i + 1):
            along += pulled[i, j] * factor[i, j]
        if i < d - 1:
            gradient[at + i] += along
        else:
            for j in range(i):
                gradient[at + j] -= along
        for j in range(entries_below(shape_kind, i)):
            gradient[below] += 2 * factor[i, i] * pulled[i, j]
            below += 1


@internal
def read_angles(d: int, vector: Floats, at: int) -> Floats:
    """The angles that start at ``at``, in the upper triangle of a (d, d) array."""
    angles = np.zeros((d, d))
    for i in range(d):
        for j in range(i + 1, d):
            angles[i, j] = math.pi / 2 * math.tanh(vector[at])
            at += 1
    return angles


@internal
def pull_angles(slope: Floats, vector: Floats, at: int, gradient: Floats) -> None:
    """Add to ``gradient`` the effect of ``slope``: the axes' transpose times a derivative with respect to them."""
    d = len(slope)
    at += d * (d - 1) // 2
    for i in range(d - 1, -1, -1):
        for j in range(d - 1, i, -1):
            at -= 1
            squashed = math.tanh(vector[at])
            gradient[at] += (slope[j, i] - slope[i, j]) * math.pi / 2 * (1 - squashed**2)
            turn_rows(slope, i, j, -math.pi / 2 * squashed)
            turn_columns(slope, i, j, -math.pi / 2 * squashed)


@compiled
def to_state(prior: ScaledPrior, vector: Floats) -> State:
    """The parameters that a vector stands for."""
    d, layout, state = prior.d, layout_of(prior), blank_state(prior)
    for k in range(layout.sticks):
        state.logits[k] = WARP * math.sinh(vector[k] / WARP)
    for k in range(prior.slots):
        mean_at, volume_at, shape_at, angles_at = places(prior, layout, k)
        for i in range(d):
            state.means[k, i] = vector[mean_at + i]
        for variable in range(len(prior.bounds) - 1):
            for level in range(prior.bounds[variable] + 1, prior.bounds[variable + 1]):
                state.log_levels[k, level] = vector[levels_at(prior, layout, k, variable) + level]
        normalise_levels(prior, k, state.log_levels[k])
        state.log_volumes[k] = vector[volume_at] if d else 0.0
        assign(state.inverse_shapes[k], _read_shape(prior.shape_kind, d, vector, shape_at))
        if prior.rotation != FIXED_AXES:
            assign(state.axes[k], axes_from_angles(prior.frame, read_angles(d, vector, angles_at)))
    at = layout.hyper
    for i in range(len(prior.hyper)):
        if prior.hyper[i].learnt:
            state.hyper[i] = prior.hyper[i].floor + math.exp(vector[at])
            at += 1
    if prior.center_degrees > 0:
        assign(state.center, times(math.exp(vector[at]), _read_shape(prior.shape_kind, d, vector, at + 1)))
    return state


@compiled
def to_vector(prior: ScaledPrior, state: State) -> Floats:
    """The inverse of `to_state`."""
    d, layout = prior.d, layout_of(prior)
    vector = np.zeros(layout.size)
    for k in range(layout.sticks):
        vector[k] = WARP * math.asinh(state.logits[k] / WARP)
    for k in range(prior.slots):
        mean_at, volume_at, shape_at, at = places(prior, layout, k)
        for i in range(d):
            vector[mean_at + i] = state.means[k, i]
        for variable in range(len(prior.bounds) - 1):
            first = state.log_levels[k, prior.bounds[variable]]
            for level in range(prior.bounds[variable] + 1, prior.bounds[variable + 1]):
                vector[levels_at(prior, layout, k, variable) + level] = state.log_levels[k, level] - first
        if d:
            vector[volume_at] = state.log_volumes[k]
        _write_shape(prior.shape_kind, state.inverse_shapes[k], vector, shape_at)
        if prior.rotation != FIXED_AXES:
            angles = angles_from_axes(prior.frame, state.axes[k])
            for i in range(d):
                for j in range(i + 1, d):
                    vector[at] = math.atanh(angles[i, j] * (2 - 1e-12) / math.pi)
                    at += 1
    at = layout.hyper
    for i in range(len(prior.hyper)):
        if prior.hyper[i].learnt:
            vector[at] = math.log(state.hyper[i] - prior.hyper[i].floor)
            at += 1
    if prior.center_degrees > 0:
        vector[at] = log_det(state.center) / d
        _write_shape(prior.shape_kind, unit(state.center), vector, at + 1)
    return vector


@compiled
def to_mixtures(prior: ScaledPrior, vectors: Floats) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """Log weights, means, covariances, hyperparameters and log level probabilities of each row of ``vectors``."""
    n, slots, d = len(vectors), prior.slots, prior.d
    log_weights, means, hyper = np.zeros((n, slots)), np.zeros((n, slots, d)), np.zeros((n, len(prior.hyper)))
    covariances, log_levels = np.zeros((n, slots, d, d)), np.zeros((n, slots, prior.bounds[-1] + prior.named))
    for s in range(n):
        state = to_state(prior, vectors[s])
        weights = log_weights_of(state.logits, slots)
        for k in range(slots):
            log_weights[s, k] = weights[k]
            for level in range(log_levels.shape[2]):
                log_levels[s, k, level] = state.log_levels[k, level]
            assign(covariances[s, k], inverse(precision_of(prior, state, k)))
            for i in range(d):
                means[s, k, i] = state.means[k, i]
        for i in range(len(prior.hyper)):
            hyper[s, i] = state.hyper[i]
    return log_weights, means, covariances, hyper, log_levels


@compiled
def pull_statistics(
    prior: ScaledPrior, vector: Floats, state: State, counts: Floats, sums: Floats, scatters: Floats, gradient: Floats
) -> None:
    """Add the gradient of Gaussian log densities whose rows have these statistics about the component means."""
    d, layout = prior.d, layout_of(prior)
    for k in range(prior.slots):
        if counts[k] == 0 or d == 0:
            continue
        mean_at, volume_at, shape_at, angles_at = places(prior, layout, k)
        precision = precision_of(prior, state, k)
        for i in range(d):
            for j in range(d):
                gradient[mean_at + i] += precision[i, j] * sums[k, j]
        slope = times(-0.5 * math.exp(-state.log_volumes[k]), along_axes(prior, state.axes[k], scatters[k]))
        gradient[volume_at] -= counts[k] * d / 2 + inner(slope, state.inverse_shapes[k])
        pull_shape(prior.shape_kind, slope, vector, shape_at, gradient)
        if prior.rotation != FIXED_AXES:
            pull_angles(times(2.0, matmul(slope, state.inverse_shapes[k])), vector, angles_at, gradient)


@internal
def pull_counts(vector: Floats, logits: Floats, counts: Floats, gradient: Floats) -> None:
    """Add the gradient of ``sum(counts * log_weights)``."""
    left = total_of(counts)
    for k in range(len(logits)):
        gradient[k] += (counts[k] - max(left, 0.0) / (1 + math.exp(-logits[k]))) * math.cosh(vector[k] / WARP)
        left -= counts[k]


@internal
def pull_logits(vector: Floats, slopes: Floats, gradient: Floats) -> float:
    """Add the effect of derivatives in the sticks' logits, and the gradient of their log Jacobian. Returns that."""
    log_jacobian = 0.0
    for k in range(len(slopes)):
        stretch = math.cosh(vector[k] / WARP)
        log_jacobian += math.log(stretch)
        gradient[k] += slopes[k] * stretch + math.tanh(vector[k] / WARP) / WARP
    return log_jacobian


@internal
def pull_hyper(prior: ScaledPrior, vector: Floats, slopes: Floats, gradient: Floats) -> None:
    """Add to ``gradient`` the effect of derivatives in the hyperparameters, of which only the learnt ones count."""
    at = layout_of(prior).hyper
    for i in range(len(prior.hyper)):
        if prior.hyper[i].learnt:
            gradient[at] += slopes[i] * math.exp(vector[at])
            at += 1


@internal
def pull_level_prior(prior: ScaledPrior, state: State, gradient: Floats) -> float:
    """Add the gradient of the levels' log prior and log Jacobian, and return the latter."""
    strengths, log_jacobian = np.zeros(state.log_levels.shape), 0.0
    for k in range(prior.slots):
        for level in range(len(prior.level_strengths)):
            strengths[k, level] = prior.level_strengths[level]
            log_jacobian += state.log_levels[k, level]
    pull_levels(prior, state, strengths, gradient)
    return log_jacobian
