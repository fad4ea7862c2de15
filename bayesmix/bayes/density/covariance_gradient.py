"""The gradient of the prior in `bayesmix.bayes.density.covariances`, and the Jacobians of its coordinates."""

import math

import numpy as np

from bayesmix.bayes.density.coordinates import layout_of, places, pull_shape, read_angles
from bayesmix.bayes.density.covariances import LOG_VARIANCE_SPREAD, log_variance_gaps, typical_volume
from bayesmix.bayes.density.orientation import log_haar
from bayesmix.bayes.density.records import DEGREES, FULL, IDENTITY, OWN_AXES, SHARED_AXES, ScaledPrior, State
from bayesmix.bayes.density.state import entries_below
from bayesmix.jit.compiled import Floats, internal
from bayesmix.mixture.linalg import add, inner, inverse, log_det, sandwich, times
from bayesmix.mixture.tails import digamma


@internal
def _pull_shape_jacobian(prior: ScaledPrior, vector: Floats, at: int, gradient: Floats) -> float:
    """The log Jacobian of the shape that starts at `at`. Adds its gradient."""
    if prior.shape_kind != FULL:
        return 0.0
    total = 0.0
    for i in range(prior.d - 1):
        total += (i + 1 - prior.d) * vector[at + i]
        gradient[at + i] += i + 1 - prior.d
    return total


@internal
def _pull_angle_jacobian(d: int, vector: Floats, at: int, gradient: Floats) -> float:
    """The log density, under uniform axes, of the angles that start at `at`. Adds its gradient."""
    angles = read_angles(d, vector, at)
    total = log_haar(angles)
    for i in range(d):
        for j in range(i + 1, d):
            stretch = math.pi / 2 / math.cosh(vector[at]) ** 2
            total += math.log(stretch)
            gradient[at] -= (j - i - 1) * math.tan(angles[i, j]) * stretch + 2 * math.tanh(vector[at])
            at += 1
    return total


@internal
def _wishart_slopes(
    prior: ScaledPrior, state: State, k: int, has_volume: bool, has_shape: bool, hyper_slopes: Floats
) -> tuple[float, float, float]:
    """Derivatives of a slot's inverse Wishart prior. That in the degrees of freedom is added to `hyper_slopes`.

    Returns those in the log volume, in ``trace(center @ inverse_shape)`` and in ``log(det(center))``.
    """
    d, center, degrees, inverse_shape = prior.d, state.center, state.hyper[DEGREES], state.inverse_shapes[k]
    gamma_shape, trace = degrees * d / 2, inner(center, inverse_shape)
    by_volume = by_trace = by_log_det = 0.0
    if has_shape and prior.shape_kind != IDENTITY:
        by_trace, by_log_det = -gamma_shape / trace, degrees / 2
        hyper_slopes[DEGREES] += (log_det(center) + d * (digamma(gamma_shape) - math.log(trace))) / 2
        for i in range(d):
            hyper_slopes[DEGREES] -= digamma((degrees - entries_below(prior.shape_kind, i)) / 2) / 2
    if has_volume:
        ratio = typical_volume(prior, center, inverse_shape) * math.exp(-state.log_volumes[k])
        by_volume = gamma_shape * (ratio - 1)
        hyper_slopes[DEGREES] += d / 2 * (math.log(gamma_shape * ratio) + 1 - ratio - digamma(gamma_shape))
        if prior.own_volume == prior.own_shape:
            by_trace -= by_volume / trace
        else:
            by_log_det -= by_volume / d
    return by_volume, by_trace, by_log_det


@internal
def _lkj_volume_slope(prior: ScaledPrior, state: State, k: int) -> float:
    """The derivative of a slot's LKJ prior in its log volume."""
    gap = state.log_volumes[k] - math.log(typical_volume(prior, state.center, state.inverse_shapes[k]))
    return -gap * prior.d / LOG_VARIANCE_SPREAD


@internal
def _lkj_shape_slope(prior: ScaledPrior, state: State, k: int, by_volume: float) -> Floats:
    """The derivative of a slot's LKJ prior in its inverse shape, given that in its log volume."""
    d, center, shape = prior.d, state.center, inverse(state.inverse_shapes[k])
    by_log_variance = -prior.eta - (d - 1) / 2
    if prior.own_volume == prior.own_shape:  # The typical volume then depends on the shape.
        by_log_variance += by_volume / d
    by_variance, mean_gap = np.zeros((d, d)), log_variance_gaps(center, shape)[1]
    for i in range(d):
        gap = math.log(shape[i, i] / center[i, i]) - mean_gap
        by_variance[i, i] = -(by_log_variance - gap / LOG_VARIANCE_SPREAD) / shape[i, i]
    return sandwich(shape, by_variance)


@internal
def _pull_center_prior(prior: ScaledPrior, vector: Floats, state: State, slope: Floats, gradient: Floats) -> float:
    """Add the gradient in a learnt typical covariance, given the clusters' `slope` in it. Returns its log Jacobian."""
    at = layout_of(prior).center
    add(slope, -prior.center_degrees / 2, inverse(prior.center))
    gradient[at] += prior.center_degrees * prior.d / 2 + inner(slope, state.center)
    pull_shape(prior.shape_kind, times(math.exp(vector[at]), slope), vector, at + 1, gradient)
    return _pull_shape_jacobian(prior, vector, at + 1, gradient)


@internal
def pull_covariance_prior(
    prior: ScaledPrior, vector: Floats, state: State, gradient: Floats, hyper_slopes: Floats
) -> float:
    """Add the gradient of the log prior and log Jacobian of every covariance and the typical one; return the latter."""
    if prior.d == 0:
        return 0.0
    d, layout, log_jacobian = prior.d, layout_of(prior), 0.0
    by_center, by_center_log_det = np.zeros((d, d)), 0.0
    for k in range(prior.slots):
        _, volume_at, shape_at, angles_at = places(prior, layout, k)
        has_volume, has_shape = prior.own_volume or k == 0, prior.own_shape or k == 0
        if prior.eta > 0:
            by_volume = _lkj_volume_slope(prior, state, k) if has_volume else 0.0
            by_trace = 0.0
        else:
            by_volume, by_trace, by_log_det = _wishart_slopes(prior, state, k, has_volume, has_shape, hyper_slopes)
            add(by_center, by_trace, state.inverse_shapes[k])
            by_center_log_det += by_log_det
        gradient[volume_at] += by_volume
        if has_shape:
            by_shape = _lkj_shape_slope(prior, state, k, by_volume) if prior.eta > 0 else times(by_trace, state.center)
            pull_shape(prior.shape_kind, by_shape, vector, shape_at, gradient)
            log_jacobian += _pull_shape_jacobian(prior, vector, shape_at, gradient)
        if prior.rotation == OWN_AXES or (prior.rotation == SHARED_AXES and k == 0):
            log_jacobian += _pull_angle_jacobian(d, vector, angles_at, gradient)
    if prior.center_degrees > 0:
        add(by_center, by_center_log_det, inverse(state.center))
        log_jacobian += _pull_center_prior(prior, vector, state, by_center, gradient)
    return log_jacobian
