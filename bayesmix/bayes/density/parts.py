"""Priors on the volume and form of a covariance, and proposals for them given a cluster's rows.

An inverse Wishart matrix with ``degrees`` degrees of freedom and scale ``degrees * center`` splits exactly into

    form:            density proportional to trace(center @ form) ** (-degrees * d / 2)
    volume | form:   InverseGamma(degrees * d / 2, degrees * trace(center @ form) / 2)

and so do independent inverse gamma variances, with a diagonal form. Where one part is shared and the other is not, the
volume does not depend on the form, and ``d * det(center) ** (1 / d)`` stands for the trace. The LKJ prior (Lewandowski,
Kurowicka and Joe 2009) with log-normal standard deviations splits in the same way.

Densities are per unit of log volume, and of the measure on forms that linear maps of the data leave unchanged.
"""

import math

import numpy as np

from bayesmix.bayes.density.records import DIAGONAL, FULL, IDENTITY, ScaledPrior
from bayesmix.bayes.density.scalars import log_gamma_density
from bayesmix.jit.compiled import Floats, internal
from bayesmix.mixture.linalg import (
    add,
    diagonal_part,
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
        lost = i * (shape_kind == FULL)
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
        factor[i, i] = math.sqrt(max(2 * rng.standard_gamma((degrees - i * (shape_kind == FULL)) / 2), 1e-10))
        log_size += math.log(factor[i, i] * lower[i, i]) / d
        for j in range(i * (shape_kind == FULL)):
            factor[i, j] = rng.standard_normal()
    factor = times(math.exp(-log_size), matmul(lower, factor))
    return matmul(factor, transposed(factor))


@internal
def matched_degrees(shape_kind: int, scale: Floats) -> float:
    """Degrees of freedom at which `log_shape_density` is closest to ``exp(-trace(scale @ form) / 2)``."""
    d = len(scale)
    size = math.exp(log_det(scale) / d)
    return max(size + (d + 1) / 2, d + 0.0) if shape_kind == FULL else size + 1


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
    """The prior log density of a form."""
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
    """The volume about which the prior is centred, given the form."""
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
    """The Wishart hyperprior of the typical covariance, split into volume and form like any other."""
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
def _shape_proposal(prior: ScaledPrior, center: Floats, degrees: float, scatter: Floats) -> tuple[Floats, float]:
    """Scale and degrees of freedom of a form's proposal, given its scatter in units of the volume."""
    if prior.eta > 0:
        # LKJ shrinks correlations, so its nearest Wishart has the cluster's own variances.
        guide = times(2.0, unit(center))
        add(guide, 1.0, scatter)
        center = diagonal_part(guide)
    # A power of a trace is a gamma mixture of exponentials of it. Iterate to the mixing variable's typical value.
    mixing = degrees / (2 * math.exp(log_det(center) / prior.d))
    scale, matched = scatter, 0.0
    for _ in range(4):
        scale = times(mixing, center)
        add(scale, 1.0, scatter)
        matched = matched_degrees(prior.shape_kind, scale)
        mixing = degrees * prior.d / (matched * inner(center, inverse(scale)))
    return scale, matched


@internal
def _log_marginal(shape_kind: int, center: Floats, degrees: float, size: float, scale: Floats) -> float:
    """The log marginal likelihood of rows under a conjugate prior, which they update to this `scale`."""
    d, after = len(center), degrees + size
    total = (
        degrees / 2 * (log_det(center) + d * math.log(degrees))
        - after / 2 * log_det(scale)
        + size * d / 2 * math.log(2)
    )
    if shape_kind != FULL:
        return total + d * (math.lgamma(after / 2) - math.lgamma(degrees / 2))
    for i in range(0, d - 1, 2):  # By Legendre's formula, two gamma functions half a unit apart are one.
        total += math.lgamma(after - i - 1) - math.lgamma(degrees - i - 1) - size * math.log(2)
    return total + (math.lgamma((after - d + 1) / 2) - math.lgamma((degrees - d + 1) / 2) if d % 2 else 0.0)


@internal
def propose_parts(
    prior: ScaledPrior,
    center: Floats,
    degrees: float,
    size: float,
    scatter: Floats,
    log_volume: float,
    inverse_shape: Floats,
    free_volume: bool,
    free_shape: bool,
    redraw: bool,
    rng: np.random.Generator,
) -> tuple[float, float, Floats]:
    """Draw the free parts from close to their posterior given ``size`` rows with this scatter along the axes.

    Returns
    -------
    log_weight : float
        Log of prior times likelihood over proposal. For a conjugate prior it is the marginal likelihood, whatever was
        drawn; otherwise its ratios are the Metropolis-Hastings correction.
    log_volume, form
        The new parts, or without ``redraw`` the given ones, whose weight is then returned.
    """
    d, log_weight = prior.d, 0.0
    if free_shape and prior.shape_kind != IDENTITY:
        if prior.shape_kind == DIAGONAL:
            scatter = diagonal_part(scatter)
        scale, matched = times(degrees if prior.eta == 0 else 1.0, center), degrees + size
        add(scale, 1.0, scatter)
        if free_volume and prior.eta == 0:
            if redraw:
                inverse_shape = draw_shape(prior.shape_kind, scale, matched, rng)
                log_volume = math.log(inner(inverse_shape, scale) / 2 / rng.standard_gamma(matched * d / 2))
            return _log_marginal(prior.shape_kind, center, degrees, size, scale), log_volume, inverse_shape
        if not free_volume:
            scale, matched = _shape_proposal(prior, center, degrees, times(math.exp(-log_volume), scatter))
        else:
            volume = math.exp(log_det(scale) / d) / (size + 1)
            scale, matched = _shape_proposal(prior, center, degrees, times(1 / volume, scatter))
        if redraw:
            inverse_shape = draw_shape(prior.shape_kind, scale, matched, rng)
        log_weight += log_shape_prior(prior, center, degrees, inverse_shape) - log_shape_density(
            prior.shape_kind, inverse_shape, scale, matched
        )
    spread = inner(inverse_shape, scatter)
    if free_volume:
        typical = typical_volume(prior, center, inverse_shape)
        shape = size * d / 2
        if prior.eta > 0:
            # Centred between the rows' own volume and the prior's, and as wide as the likelihood alone.
            gap = math.log(max(spread / (size * d), 1e-3 * typical) / typical)
            rate = shape * typical * math.exp(gap * size / (size + 2 / LOG_VARIANCE_SPREAD))
        else:
            shape, rate = shape + degrees * d / 2, (degrees * d * typical + spread) / 2
        if redraw:
            log_volume = math.log(rate / rng.standard_gamma(shape))
        log_weight += log_volume_prior(prior, typical, degrees, log_volume) - log_gamma_density(
            -log_volume, shape, rate
        )
    return log_weight - size * d / 2 * log_volume - spread / 2 * math.exp(-log_volume), log_volume, inverse_shape
