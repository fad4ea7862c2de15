"""Making, copying and reading a `State`."""

import math

import numpy as np

from bayesmix.bayes.density.records import (
    FIXED_AXES,
    FULL,
    ScaledPrior,
    State,
)
from bayesmix.bayes.density.weights import stick_count
from bayesmix.jit.compiled import Floats, compiled, internal
from bayesmix.mixture.linalg import assign, root, sandwich, times, transposed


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
def is_conjugate(prior: ScaledPrior) -> bool:
    """Whether a cluster's own covariance can be drawn exactly, and so be integrated out."""
    return prior.eta == 0 and prior.own_volume and prior.own_shape


@internal
def is_collapsible(prior: ScaledPrior) -> bool:
    """Whether every cluster has a full covariance of its own under an inverse Wishart prior."""
    return is_conjugate(prior) and prior.shape_kind == FULL and prior.d > 0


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
def squared_distance(precision: Floats, point: Floats, mean: Floats) -> float:
    """The squared Mahalanobis distance of a point from a mean."""
    total = 0.0
    for i in range(len(mean)):
        gap = point[i] - mean[i]
        half = precision[i, i] * gap / 2
        for j in range(i):
            half += precision[i, j] * (point[j] - mean[j])
        total += 2 * gap * half
    return total


@internal
def entries_below(shape_kind: int, i: int) -> int:
    """How many free entries line `i` of a shape's triangular factor has before its diagonal."""
    return i if shape_kind == FULL else 0
