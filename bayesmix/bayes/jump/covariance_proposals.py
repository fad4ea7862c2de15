"""Proposals for the volume and shape of a covariance, given a cluster's rows.

They are exact draws where the prior is conjugate. `bayesmix.bayes.density.covariances` states the prior.
"""

import math

import numpy as np

from bayesmix.bayes.density.covariances import (
    LOG_VARIANCE_SPREAD,
    draw_shape,
    log_shape_density,
    log_shape_prior,
    log_volume_prior,
    typical_volume,
)
from bayesmix.bayes.density.records import DIAGONAL, FULL, IDENTITY, ScaledPrior
from bayesmix.bayes.density.scalars import log_gamma_density
from bayesmix.jit.compiled import Floats, internal
from bayesmix.mixture.linalg import add, diagonal_part, inner, inverse, log_det, times, unit


@internal
def matched_degrees(shape_kind: int, scale: Floats) -> float:
    """Degrees of freedom at which `log_shape_density` is closest to ``exp(-trace(scale @ inverse_shape) / 2)``."""
    d = len(scale)
    size = math.exp(log_det(scale) / d)
    return max(size + (d + 1) / 2, d + 0.0) if shape_kind == FULL else size + 1


@internal
def _shape_proposal(prior: ScaledPrior, center: Floats, degrees: float, scatter: Floats) -> tuple[Floats, float]:
    """Scale and degrees of freedom of a shape's proposal, given its scatter in units of the volume."""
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
    log_volume, inverse_shape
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
