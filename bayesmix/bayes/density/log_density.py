"""The log prior and log-likelihood of the unconstrained vector, each with its exact gradient.

By Fisher's identity the gradient of a mixture's log-likelihood is that of the expected complete-data log-likelihood, so
one pass of the kernel gives both.
"""

import math

import numpy as np

from bayesmix.bayes.density.coordinates import (
    WARP,
    layout_of,
    places,
    pull_counts,
    pull_levels,
    pull_shape,
    pull_statistics,
    read_angles,
    to_state,
)
from bayesmix.bayes.density.levels import log_level_prior
from bayesmix.bayes.density.orientation import log_haar
from bayesmix.bayes.density.parts import (
    LOG_VARIANCE_SPREAD,
    log_center_prior,
    log_shape_prior,
    log_variance_gaps,
    log_volume_prior,
    typical_volume,
)
from bayesmix.bayes.density.records import (
    CONCENTRATION,
    DEGREES,
    FIXED_AXES,
    FULL,
    IDENTITY,
    MEAN_PRECISION,
    NOISE,
    OWN_AXES,
    SHARED_AXES,
    TAIL,
    ScaledPrior,
    State,
)
from bayesmix.bayes.density.scalars import log_gamma_density, total_of
from bayesmix.bayes.density.state import factored, mean_distance, precision_of, prior_mean
from bayesmix.bayes.density.weights import log_cluster_weight_prior, log_stick_prior, log_weights_of
from bayesmix.data.chunk import Chunk
from bayesmix.jit.compiled import Floats, compiled, internal
from bayesmix.mixture.kernel import accumulate
from bayesmix.mixture.linalg import add, diagonal_ranks, inner, inverse, log_det, sandwich, times
from bayesmix.mixture.tails import digamma

PRIOR_TERMS = ("weights", "means", "covariances", "typical_covariance", "levels")


@compiled
def log_likelihood(prior: ScaledPrior, vector: Floats, rows: Chunk, offsets: Floats) -> tuple[float, Floats]:
    """The log-likelihood of the rows, labels summed out, and its gradient."""
    state, gradient = to_state(prior, vector), np.zeros(len(vector))
    value, _, counts, _, sums, scatters, tail_slope, levels = accumulate(rows, factored(prior, state), offsets)
    pull_statistics(prior, vector, state, counts, sums, scatters, gradient)
    pull_counts(vector, state.logits, counts[: prior.slots], gradient)
    pull_levels(prior, state, levels, gradient)
    at, odds = layout_of(prior).center - 1, state.hyper[NOISE]  # These two are the last of the learnt scalars.
    if prior.hyper[NOISE].learnt:
        gradient[at] += counts[prior.slots] - total_of(counts) * odds / (1 + odds)
        at -= 1
    if prior.hyper[TAIL].learnt:
        gradient[at] += tail_slope * math.exp(vector[at])
    return value, gradient


@internal
def _sticks(prior: ScaledPrior, vector: Floats, state: State, gradient: Floats, hyper_slope: Floats) -> float:
    slopes = np.zeros(len(state.logits))
    total = log_stick_prior(prior, state, slopes, hyper_slope)
    for k in range(len(slopes)):
        stretch = math.cosh(vector[k] / WARP)
        total += math.log(stretch)
        gradient[k] += slopes[k] * stretch + math.tanh(vector[k] / WARP) / WARP
    return total


@internal
def _means(prior: ScaledPrior, vector: Floats, state: State, gradient: Floats, hyper_slope: Floats) -> float:
    slots, d, rows = prior.slots, prior.d, state.hyper[MEAN_PRECISION]
    total, counts, sums, scatters = 0.0, np.zeros(slots), np.zeros((slots, d)), np.zeros((slots, d, d))
    for k in range(slots):
        counts[k] = 1.0
        for i in range(d):
            sums[k, i] = rows * (prior_mean(prior, k, i) - state.means[k, i])
            for j in range(d):
                scatters[k, i, j] = sums[k, i] * (prior_mean(prior, k, j) - state.means[k, j])
        distance = inner(precision_of(prior, state, k), scatters[k])
        total += d / 2 * (math.log(rows / (2 * math.pi)) - state.log_volumes[k]) - distance / 2
        hyper_slope[MEAN_PRECISION] += (d - distance) / (2 * rows)
    pull_statistics(prior, vector, state, counts, sums, scatters, gradient)
    return total


@internal
def _shape_jacobian(prior: ScaledPrior, vector: Floats, at: int, gradient: Floats) -> float:
    total = 0.0
    for i in range((prior.d - 1) * (prior.shape_kind == FULL)):
        total += (i + 1 - prior.d) * vector[at + i]
        gradient[at + i] += i + 1 - prior.d
    return total


@internal
def _angles(d: int, vector: Floats, at: int, gradient: Floats) -> float:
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
    prior: ScaledPrior,
    state: State,
    k: int,
    has_volume: bool,
    has_shape: bool,
    center_slope: Floats,
    hyper_slope: Floats,
) -> tuple[float, Floats]:
    """Derivatives of a slot's prior: returned for its log volume and form, and added up for the hyperparameters."""
    d, center, degrees, inverse_shape = prior.d, state.center, state.hyper[DEGREES], state.inverse_shapes[k]
    shape, trace, slope = degrees * d / 2, inner(center, inverse_shape), np.zeros((d, d))
    by_volume = by_trace = by_log_det = 0.0
    if has_shape and prior.shape_kind != IDENTITY:
        by_trace, by_log_det = -shape / trace, degrees / 2
        hyper_slope[DEGREES] += (log_det(center) + d * (digamma(shape) - math.log(trace))) / 2
        for i in range(d):
            hyper_slope[DEGREES] -= digamma((degrees - i * (prior.shape_kind == FULL)) / 2) / 2
    if has_volume:
        ratio = typical_volume(prior, center, inverse_shape) * math.exp(-state.log_volumes[k])
        by_volume = shape * (ratio - 1)
        hyper_slope[DEGREES] += d / 2 * (math.log(shape * ratio) + 1 - ratio - digamma(shape))
        if prior.own_volume == prior.own_shape:
            by_trace -= by_volume / trace
        else:
            by_log_det -= by_volume / d
    add(slope, by_trace, center)
    if prior.center_degrees > 0:
        add(center_slope, by_trace, inverse_shape)
        add(center_slope, by_log_det, inverse(center))
    return by_volume, slope


@internal
def _lkj_slopes(prior: ScaledPrior, state: State, k: int, has_volume: bool, has_shape: bool) -> tuple[float, Floats]:
    """Derivatives of a slot's LKJ prior with respect to its log volume and form."""
    d, center, covariance = prior.d, state.center, inverse(state.inverse_shapes[k])
    by_volume, by_variance = 0.0, np.zeros((d, d))
    if has_volume:
        gap = state.log_volumes[k] - math.log(typical_volume(prior, center, state.inverse_shapes[k]))
        by_volume = -gap * d / LOG_VARIANCE_SPREAD
    mean_gap = log_variance_gaps(center, covariance)[1]
    for i in range(d * has_shape):
        gap = math.log(covariance[i, i] / center[i, i]) - mean_gap
        by_log = by_volume / d * (prior.own_volume == prior.own_shape) - prior.eta - (d - 1) / 2
        by_variance[i, i] = -(by_log - gap / LOG_VARIANCE_SPREAD) / covariance[i, i]
    return by_volume, sandwich(covariance, by_variance)


@compiled
def log_prior(prior: ScaledPrior, vector: Floats) -> tuple[float, Floats]:
    """The normalised log prior density of the vector, and its gradient."""
    d, layout, state = prior.d, layout_of(prior), to_state(prior, vector)
    center, degrees = state.center, state.hyper[DEGREES]
    gradient, hyper_slope, center_slope = np.zeros(len(vector)), np.zeros(len(prior.hyper)), np.zeros((d, d))
    total = _sticks(prior, vector, state, gradient, hyper_slope) + _means(prior, vector, state, gradient, hyper_slope)
    strengths = np.zeros(state.log_levels.shape)
    for k in range(prior.slots):
        for level in range(len(prior.level_strengths)):
            strengths[k, level] = prior.level_strengths[level]
    pull_levels(prior, state, strengths, gradient)
    for k in range(prior.slots):
        total += log_level_prior(prior, state.log_levels[k], True)
    for k in range(prior.slots * (d > 0)):
        _, volume, inverse_shape, angles = places(prior, layout, k)
        has_volume, has_shape = prior.own_volume or k == 0, prior.own_shape or k == 0
        if has_volume:
            typical = typical_volume(prior, center, state.inverse_shapes[k])
            total += log_volume_prior(prior, typical, degrees, state.log_volumes[k])
        if has_shape:
            total += log_shape_prior(prior, center, degrees, state.inverse_shapes[k])
            total += _shape_jacobian(prior, vector, inverse_shape, gradient)
        if prior.rotation == OWN_AXES or (prior.rotation == SHARED_AXES and k == 0):
            total += _angles(d, vector, angles, gradient)
        if prior.eta > 0:
            by_volume, slope = _lkj_slopes(prior, state, k, has_volume, has_shape)
        else:
            by_volume, slope = _wishart_slopes(prior, state, k, has_volume, has_shape, center_slope, hyper_slope)
        gradient[volume] += by_volume
        pull_shape(prior.shape_kind, slope, vector, inverse_shape, gradient)
    at = layout.hyper
    for i in range(len(prior.hyper)):
        _, learnt, shape, rate, _ = prior.hyper[i]
        if learnt:
            total += log_gamma_density(vector[at], shape, rate)
            gradient[at] += shape + (hyper_slope[i] - rate) * math.exp(vector[at])
            at += 1
    if prior.center_degrees > 0:
        total += log_center_prior(prior, center) + _shape_jacobian(prior, vector, at + 1, gradient)
        add(center_slope, -prior.center_degrees / 2, inverse(prior.center))
        gradient[at] += prior.center_degrees * d / 2 + inner(center_slope, center)
        pull_shape(prior.shape_kind, times(math.exp(vector[at]), center_slope), vector, at + 1, gradient)
    return total, gradient


def log_posterior(prior: ScaledPrior, vector: Floats, rows: Chunk, offsets: Floats) -> tuple[float, Floats]:
    """The sum of `log_prior` and `log_likelihood`."""
    before, given = log_prior(prior, vector), log_likelihood(prior, vector, rows, offsets)
    return before[0] + given[0], before[1] + given[1]


@compiled
def prior_terms(prior: ScaledPrior, vectors: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """Each draw's log prior, by hyperparameter and then by `PRIOR_TERMS`; and its typical covariance.

    Empty components are left out. Along turning axes, the typical covariance has the order of their pooled variances.
    """
    d, first = prior.d, len(prior.hyper)
    terms, centers = np.zeros((len(vectors), first + 5)), np.zeros((len(vectors), d, d))
    for s in range(len(vectors)):
        state, pooled = to_state(prior, vectors[s]), np.zeros((d, d))
        concentration, mean_precision, degrees = (
            state.hyper[CONCENTRATION],
            state.hyper[MEAN_PRECISION],
            state.hyper[DEGREES],
        )
        for i in range(first):
            _, learnt, shape, rate, floor = prior.hyper[i]
            if learnt:
                excess = math.log(state.hyper[i] - floor)
                terms[s, i] = log_gamma_density(excess, shape, rate) - excess
        log_weights = log_weights_of(state.logits, prior.slots)
        terms[s, first] = log_cluster_weight_prior(prior, concentration, log_weights, sizes[s])
        for k in range(prior.slots):
            used, inverse_shape, log_volume = sizes[s, k] > 0, state.inverse_shapes[k], state.log_volumes[k]
            if used:
                terms[s, first + 4] += log_level_prior(prior, state.log_levels[k], False)
                distance = mean_distance(prior, precision_of(prior, state, k), state.means[k], k)
                terms[s, first + 1] += (
                    d / 2 * (math.log(mean_precision / (2 * math.pi)) - log_volume) - mean_precision * distance / 2
                )
                for i in range(d):
                    pooled[i, i] -= math.exp(log_weights[k] + log_volume) / inverse_shape[i, i]
            if d == 0:
                continue
            if used if prior.own_shape else k == 0:
                terms[s, first + 2] += log_shape_prior(prior, state.center, degrees, inverse_shape)
            if used if prior.own_volume else k == 0:
                typical = typical_volume(prior, state.center, inverse_shape)
                terms[s, first + 2] += log_volume_prior(prior, typical, degrees, log_volume)
        terms[s, first + 3] = log_center_prior(prior, state.center) if prior.center_degrees > 0 else 0.0
        ranks, turned = diagonal_ranks(pooled), prior.rotation != FIXED_AXES
        for i in range(d):
            for j in range(d):
                centers[s, ranks[i] if turned else i, ranks[j] if turned else j] = state.center[i, j]
    return terms, centers
