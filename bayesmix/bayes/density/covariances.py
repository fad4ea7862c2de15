"""The prior on the covariances, by volume and shape, and draws from it.

Write ``P`` for the inverse of a shape. An inverse Wishart matrix with ``degrees`` degrees of freedom and scale
``degrees * center`` splits exactly into

    shape:            density proportional to trace(center @ P) ** (-degrees * d / 2)
    volume | shape:   InverseGamma(degrees * d / 2, degrees * trace(center @ P) / 2)

and so do independent inverse gamma variances, with a diagonal shape. Where one part is shared and the other is not, the
volume does not depend on the shape, and ``d * det(center) ** (1 / d)`` stands for the trace. The LKJ prior
(Lewandowski, Kurowicka and Joe 2009) with log-normal standard deviations splits in the same way.

Densities are per unit of log volume, and of the measure on shapes that linear maps of the data leave unchanged.
`bayesmix.bayes.density.covariance_gradient` has their derivatives.
"""

import math

import numpy as np

from bayesmix.bayes.density.orientation import draw_axes
from bayesmix.bayes.density.records import (
    DEGREES,
    FIXED_AXES,
    IDENTITY,
    OWN_AXES,
    SHARED_AXES,
    ScaledPrior,
    State,
)
from bayesmix.bayes.density.scalars import log_gamma_density
from bayesmix.bayes.density.state import entries_below
from bayesmix.jit.compiled import Floats, internal
from bayesmix.mixture.linalg import (
    assign,
    diagonal_ranks,
    identity,
    inner,
    inverse,
    invert_lower,
    log_det,
    matmul,
    root,
    times,
    transposed,
    unit,
)

# Under the LKJ prior, the variance of a log variance: each standard deviation is log-normal with sigma 1.
LOG_VARIANCE_SPREAD = 4.0


@internal
def log_shape_density(shape_kind: int, inverse_shape: Floats, scale: Floats, degrees: float) -> float:
    """The log density of a Wishart matrix with inverse scale ``scale``, once scaled to determinant one."""
    if shape_kind == IDENTITY:
        return 0.0
    d = len(inverse_shape)
    total = math.log(d) + math.lgamma(degrees * d / 2)
    total += degrees / 2 * (log_det(scale) - d * math.log(inner(scale, inverse_shape)))
    for i in range(d):
        lost = entries_below(shape_kind, i)
        total -= math.lgamma((degrees - lost) / 2) + lost / 2 * math.log(math.pi)
    return total


@internal
def draw_shape(shape_kind: int, scale: Floats, degrees: float, rng: np.random.Generator) -> Floats:
    """A draw from `log_shape_density`, by Bartlett's decomposition."""
    d = len(scale)
    if shape_kind == IDENTITY:
        return identity(d)
    if not degrees < math.inf:  # A gamma draw with a NaN shape never returns.
        return times(math.nan, scale)
    factor, lower, log_size = np.zeros((d, d)), invert_lower(root(scale)), 0.0
    for i in range(d):
        # The bound keeps a prior with barely enough degrees of freedom from drawing a numerically singular matrix.
        chi_square = 2 * rng.standard_gamma((degrees - entries_below(shape_kind, i)) / 2)
        factor[i, i] = math.sqrt(max(chi_square, 1e-10))
        log_size += math.log(factor[i, i] * lower[i, i]) / d
        for j in range(entries_below(shape_kind, i)):
            factor[i, j] = rng.standard_normal()
    factor = times(math.exp(-log_size), matmul(lower, factor))
    return matmul(factor, transposed(factor))


@internal
def log_variance_gaps(center: Floats, covariance: Floats) -> tuple[float, float, float]:
    """The sum of the log variances, and the mean and sum of squared deviations of their gaps from ``center``'s."""
    d = len(center)
    total = gaps = squares = 0.0
    for i in range(d):
        gap = math.log(covariance[i, i] / center[i, i])
        total += math.log(covariance[i, i])
        gaps += gap
        squares += gap * gap
    return total, gaps / d, squares - gaps * gaps / d


@internal
def log_shape_prior(prior: ScaledPrior, center: Floats, degrees: float, inverse_shape: Floats) -> float:
    """The prior log density of a shape."""
    if prior.eta == 0 or prior.shape_kind == IDENTITY:
        return log_shape_density(prior.shape_kind, inverse_shape, center, degrees)
    d = prior.d
    log_variances, _, squares = log_variance_gaps(center, inverse(inverse_shape))
    total = 0.5 * math.log(d) - (d - 1) / 2 * math.log(2 * math.pi * LOG_VARIANCE_SPREAD)
    for i in range(1, d):
        shape = prior.eta + (d - 1 - i) / 2
        total -= (d - i) * (0.5 * math.log(math.pi) + math.lgamma(shape) - math.lgamma(shape + 0.5))
    return total - (prior.eta + (d - 1) / 2) * log_variances - squares / (2 * LOG_VARIANCE_SPREAD)


@internal
def typical_volume(prior: ScaledPrior, center: Floats, inverse_shape: Floats) -> float:
    """The volume about which the prior is centred, given the shape."""
    if prior.own_volume != prior.own_shape:
        return math.exp(log_det(center) / prior.d)
    if prior.eta == 0:
        return inner(center, inverse_shape) / prior.d
    return math.exp(-log_variance_gaps(center, inverse(inverse_shape))[1])


@internal
def log_volume_prior(prior: ScaledPrior, typical: float, degrees: float, log_volume: float) -> float:
    """The prior log density of a log volume."""
    if prior.eta == 0:
        shape = degrees * prior.d / 2
        return log_gamma_density(-log_volume, shape, shape * typical)
    variance = LOG_VARIANCE_SPREAD / prior.d
    return -0.5 * (math.log(2 * math.pi * variance) + (log_volume - math.log(typical)) ** 2 / variance)


@internal
def log_center_prior(prior: ScaledPrior, center: Floats) -> float:
    """The Wishart hyperprior of the typical covariance, split into volume and shape like any other.

    It is 0 where that is fixed.
    """
    if prior.center_degrees == 0:
        return 0.0
    log_size, scale = log_det(center) / prior.d, times(prior.center_degrees, inverse(prior.center))
    shape = times(math.exp(-log_size), center)
    return log_shape_density(prior.shape_kind, shape, scale, prior.center_degrees) + log_gamma_density(
        log_size, prior.center_degrees * prior.d / 2, inner(scale, shape) / 2
    )


@internal
def draw_shape_from_prior(prior: ScaledPrior, center: Floats, degrees: float, rng: np.random.Generator) -> Floats:
    """A draw from `log_shape_prior`."""
    if prior.eta == 0 or prior.shape_kind == IDENTITY:
        return draw_shape(prior.shape_kind, center, degrees, rng)
    # The correlations of a Wishart matrix with an identity scale are LKJ.
    d = prior.d
    matrix = draw_shape(prior.shape_kind, identity(d), 2 * prior.eta + d - 1, rng)
    for i in range(d):
        stretch = math.sqrt(center[i, i] / matrix[i, i] * math.exp(LOG_VARIANCE_SPREAD**0.5 * rng.standard_normal()))
        for j in range(d):
            matrix[i, j] *= stretch
            matrix[j, i] *= stretch
    return unit(inverse(matrix))


@internal
def draw_volume_from_prior(prior: ScaledPrior, typical: float, degrees: float, rng: np.random.Generator) -> float:
    """A draw from `log_volume_prior`."""
    if prior.eta == 0:
        shape = degrees * prior.d / 2
        return math.log(shape * typical / max(rng.standard_gamma(shape), 1e-100))
    return math.log(typical) + math.sqrt(LOG_VARIANCE_SPREAD / prior.d) * rng.standard_normal()


@internal
def holds_part(is_own: bool, sizes: Floats, k: int) -> bool:
    """Whether slot `k`'s copy of a part counts: each cluster's if it has its own, or else the first slot's."""
    return sizes[k] > 0 if is_own else k == 0


@internal
def log_covariance_prior(prior: ScaledPrior, state: State, sizes: Floats) -> float:
    """The log prior density of the shared volume and shape, and of those of the slots that have rows."""
    if prior.d == 0:
        return 0.0
    total, degrees = 0.0, state.hyper[DEGREES]
    for k in range(prior.slots):
        if holds_part(prior.own_shape, sizes, k):
            total += log_shape_prior(prior, state.center, degrees, state.inverse_shapes[k])
        if holds_part(prior.own_volume, sizes, k):
            typical = typical_volume(prior, state.center, state.inverse_shapes[k])
            total += log_volume_prior(prior, typical, degrees, state.log_volumes[k])
    return total


@internal
def draw_shared_parts(prior: ScaledPrior, state: State, rng: np.random.Generator) -> None:
    """Draw from the prior a learnt typical covariance, and then one covariance that every slot takes."""
    if prior.d == 0:
        return
    if prior.center_degrees > 0:
        scale = times(prior.center_degrees, inverse(prior.center))
        shape = draw_shape(prior.shape_kind, scale, prior.center_degrees, rng)
        size = 2 * rng.standard_gamma(prior.center_degrees * prior.d / 2) / inner(scale, shape)
        assign(state.center, times(size, shape))
    degrees = state.hyper[DEGREES]
    axes = draw_axes(prior.frame, rng) if prior.rotation == SHARED_AXES else identity(prior.d)
    inverse_shape = draw_shape_from_prior(prior, state.center, degrees, rng)
    log_volume = draw_volume_from_prior(prior, typical_volume(prior, state.center, inverse_shape), degrees, rng)
    for k in range(prior.slots):
        state.log_volumes[k] = log_volume
        assign(state.inverse_shapes[k], inverse_shape)
        assign(state.axes[k], axes)


@internal
def draw_own_parts(prior: ScaledPrior, state: State, k: int, rng: np.random.Generator) -> None:
    """Draw from the prior the parts of its covariance that slot `k` does not share."""
    degrees = state.hyper[DEGREES]
    if prior.rotation == OWN_AXES:
        assign(state.axes[k], draw_axes(prior.frame, rng))
    if prior.own_shape:
        assign(state.inverse_shapes[k], draw_shape_from_prior(prior, state.center, degrees, rng))
    if prior.own_volume:
        typical = typical_volume(prior, state.center, state.inverse_shapes[k])
        state.log_volumes[k] = draw_volume_from_prior(prior, typical, degrees, rng)


@internal
def ordered_center(prior: ScaledPrior, state: State, log_weights: Floats, sizes: Floats) -> Floats:
    """The typical covariance. Axes that turn have no order, so they are put in that of decreasing pooled variance."""
    if prior.rotation == FIXED_AXES:
        return state.center
    d = prior.d
    negated, center = np.zeros((d, d)), np.zeros((d, d))
    for k in range(prior.slots):
        if sizes[k] > 0:
            for i in range(d):
                negated[i, i] -= math.exp(log_weights[k] + state.log_volumes[k]) / state.inverse_shapes[k, i, i]
    ranks = diagonal_ranks(negated)
    for i in range(d):
        for j in range(d):
            center[ranks[i], ranks[j]] = state.center[i, j]
    return center
