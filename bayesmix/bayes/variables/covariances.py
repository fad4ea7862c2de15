"""The covariances in the PyMC model, by volume, shape and orientation.

`bayesmix.bayes.density.covariances` has the prior. A shape is a matrix of determinant one, or its diagonal. Its density
is per unit of the measure that linear maps of the data leave unchanged, and an orientation's per unit of Haar measure.
"""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from scipy import stats

from bayesmix.bayes.covariances import part_dimensions
from bayesmix.bayes.density.covariances import LOG_VARIANCE_SPREAD
from bayesmix.bayes.density.records import FULL, IDENTITY
from bayesmix.bayes.priors import Priors
from bayesmix.bayes.variables.scalars import scalar_variable
from bayesmix.posterior.groups import DIMENSIONS
from bayesmix.pymc.laws import Law


def _diagonal(matrices: Any) -> Any:
    """The diagonals of matrices (..., d, d)."""
    return pt.diagonal(matrices, axis1=-2, axis2=-1)


def _log_det(matrices: Any, full: bool) -> Any:
    """The log determinants of positive definite matrices, which unless `full` are given by their diagonals."""
    return 2 * pt.log(_diagonal(pt.linalg.cholesky(matrices))).sum(axis=-1) if full else pt.log(matrices).sum(axis=-1)


def _trace_ratio(typical: Any, shapes: Any, full: bool) -> Any:
    """``trace(typical @ inverse(shapes))``."""
    if not full:
        return (typical / shapes).sum(axis=-1)
    solved = pt.linalg.solve_triangular(pt.linalg.cholesky(shapes), pt.linalg.cholesky(typical), lower=True, b_ndim=2)
    return (solved**2).sum(axis=(-2, -1))


def _strictly_lower(entries: Any, d: int) -> Any:
    return pt.zeros((*tuple(entries.shape)[:-1], d, d))[..., *np.tril_indices(d, -1)].set(entries)


class _ShapeTransform(Transform):
    """A shape is ``L @ diag(exp(s)) @ L.T``, with ``s`` summing to zero and ``L`` unit lower triangular."""

    name = "shape"

    def __init__(self, d: int, full: bool) -> None:
        self.d, self.full, self.ndim_supp = d, full, 2 if full else 1

    def forward(self, value: Any, *inputs: Any) -> Any:
        if not self.full:
            return pt.log(value[..., :-1])
        factor = pt.linalg.cholesky(value)
        pivots = _diagonal(factor)
        below = (factor / pivots[..., None, :])[..., *np.tril_indices(self.d, -1)]
        return pt.concatenate([2 * pt.log(pivots[..., :-1]), below], axis=-1)

    def backward(self, value: Any, *inputs: Any) -> Any:
        logs = value[..., : self.d - 1]
        pivots = pt.exp(pt.concatenate([logs, -logs.sum(axis=-1, keepdims=True)], axis=-1))
        if not self.full:
            return pivots
        lower = np.eye(self.d) + _strictly_lower(value[..., self.d - 1 :], self.d)
        return (lower * pivots[..., None, :]) @ lower.mT

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        powers = np.arange(self.d - 1.0, 0, -1) if self.full else np.zeros(self.d - 1)
        return (value[..., : self.d - 1] * powers).sum(axis=-1)


def _unit(matrices: np.ndarray) -> np.ndarray:
    return matrices * np.exp(-np.linalg.slogdet(matrices)[1] / matrices.shape[-1])[..., None, None]


class InverseWishartShape(Law):
    """An inverse Wishart matrix, or independent inverse gamma variances, scaled to determinant one."""

    name = "InverseWishartShape"

    def __init__(self, d: int, full: bool) -> None:
        self.d, self.full, self.transform = d, full, _ShapeTransform(d, full)
        self.signature = "(),(d,d)->(d,d)" if full else "(),(d)->(d)"

    def support_point(self, degrees: Any, typical: Any) -> Any:
        return typical * pt.exp(-_log_det(typical, self.full) / self.d)

    def logp(self, value: Any, degrees: Any, typical: Any) -> Any:
        d, lost = self.d, np.arange(self.d) if self.full else np.zeros(self.d)
        constant = math.log(d) + pt.gammaln(degrees * d / 2) - lost.sum() / 2 * math.log(math.pi)
        gap = _log_det(typical, self.full) - d * pt.log(_trace_ratio(typical, value, self.full))
        return constant - pt.gammaln((degrees - lost) / 2).sum() + degrees / 2 * gap

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *parameters: np.ndarray) -> np.ndarray:
        degrees, typical = parameters
        if self.full:
            return _unit(stats.invwishart.rvs(float(degrees), typical, math.prod(shape[:-2]), rng))
        logs = np.log(typical / rng.chisquare(degrees, shape).clip(1e-10))
        return np.exp(logs - logs.mean(axis=-1, keepdims=True))


class LKJShape(InverseWishartShape):
    """LKJ correlations and log-normal standard deviations, scaled to determinant one."""

    name = "LKJShape"

    def logp(self, value: Any, eta: Any, typical: Any) -> Any:
        d, logs, rank = self.d, pt.log(_diagonal(value)), np.arange(1, self.d)
        gaps, shapes = logs - pt.log(_diagonal(typical)), eta + (d - 1 - rank) / 2
        constant = math.log(d) / 2 - (d - 1) / 2 * math.log(2 * math.pi * LOG_VARIANCE_SPREAD)
        constant -= ((d - rank) * (math.log(math.pi) / 2 + pt.gammaln(shapes) - pt.gammaln(shapes + 0.5))).sum()
        return constant - (eta + (d - 1) / 2) * logs.sum(axis=-1) - d * gaps.var(axis=-1) / (2 * LOG_VARIANCE_SPREAD)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *parameters: np.ndarray) -> np.ndarray:
        eta, typical = parameters
        # The correlations of a Wishart matrix with an identity scale are LKJ.
        matrices = stats.wishart.rvs(2 * eta + self.d - 1, np.eye(self.d), math.prod(shape[:-2]), rng).reshape(shape)
        variances = np.diag(typical) * rng.lognormal(0, LOG_VARIANCE_SPREAD**0.5, shape[:-1])
        stretch = np.sqrt(variances / np.diagonal(matrices, axis1=-2, axis2=-1))
        return _unit(matrices * stretch[..., None] * stretch[..., None, :])


class _CayleyTransform(Transform):
    """A rotation is ``frame @ inverse(I - A) @ (I + A)``, with ``A`` skew-symmetric."""

    name, ndim_supp = "cayley", 2

    def __init__(self, d: int) -> None:
        self.d = d

    def _skew(self, value: Any) -> Any:
        lower = _strictly_lower(value, self.d)
        return lower - lower.mT

    def forward(self, value: Any, *inputs: Any) -> Any:
        turn, one = inputs[-1].T @ value, np.eye(self.d)
        return pt.linalg.solve(turn + one, turn - one, b_ndim=2)[..., *np.tril_indices(self.d, -1)]

    def backward(self, value: Any, *inputs: Any) -> Any:
        skew, one = self._skew(value), np.eye(self.d)
        return inputs[-1] @ pt.linalg.solve(one - skew, one + skew, b_ndim=2)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        skew = self._skew(value)
        return (1 - self.d) / 2 * _log_det(np.eye(self.d) + skew.mT @ skew, True)


class UniformRotation(Law):
    """Axes that are uniform over rotations. Its parameter is the frame from which they are measured."""

    name, signature = "UniformRotation", "(d,d)->(d,d)"

    def __init__(self, d: int) -> None:
        self.transform = _CayleyTransform(d)

    def support_point(self, frame: Any) -> Any:
        return frame

    def logp(self, value: Any, frame: Any) -> Any:
        return pt.zeros_like(value[..., 0, 0])

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *parameters: np.ndarray) -> np.ndarray:
        return parameters[0] @ stats.special_ortho_group.rvs(shape[-1], math.prod(shape[:-2]), rng)


def _typical(priors: Priors, dims: tuple[str, ...]) -> Any:
    """The typical covariance: a matrix, or else its diagonal (d,)."""
    prior, name = priors.record(), "typical_covariance"
    center, degrees = priors.transform.linear.inverse_covariances(prior.center), np.float64(prior.center_degrees)
    if prior.shape_kind == FULL:
        return pm.Wishart(name, int(degrees), center / degrees, size=(), dims=dims) if degrees else pt.constant(center)
    if not degrees:
        return pt.constant(np.diag(center))
    if prior.shape_kind == IDENTITY:
        return pm.Gamma(name, degrees * prior.d / 2, degrees * prior.d / 2 / center[0, 0]) * np.ones(prior.d)
    return pm.Gamma(name, degrees / 2, degrees / 2 / np.diag(center), size=prior.d, dims=dims)


def covariances_variable(priors: Priors) -> Any:
    """The covariances (K, d, d), from a variable for each part that the structure has."""
    prior, dims = priors.record(), part_dimensions(priors)
    k, d, full, eta = prior.slots, prior.d, prior.shape_kind == FULL, np.float64(prior.eta)
    degrees = scalar_variable("degrees_of_freedom", priors.degrees_of_freedom)
    typical = _typical(priors, dims["typical_covariance"])
    where = {name: {"dims": own or None, "size": (k,) if "cluster" in own else ()} for name, own in dims.items()}
    shapes = pt.ones(d)
    if "shapes" in dims:
        law = (LKJShape if eta else InverseWishartShape)(d, full)
        shapes = law.variable("shapes", eta or degrees, typical, **where["shapes"])
    if prior.own_volume != prior.own_shape:
        volume = pt.exp(_log_det(typical, full) / d)
    elif eta and full:
        volume = pt.exp(pt.log(_diagonal(typical) / _diagonal(shapes)).mean(axis=-1))
    else:
        volume = _trace_ratio(typical, shapes, full) / d
    if eta:
        volumes = pm.LogNormal("volumes", pt.log(volume), np.sqrt(LOG_VARIANCE_SPREAD / d), **where["volumes"])
    else:
        volumes = pm.InverseGamma("volumes", degrees * d / 2, degrees * d / 2 * volume, **where["volumes"])
    if "orientations" in dims:
        axes = UniformRotation(d).variable("orientations", prior.frame, **where["orientations"])
        shapes = (axes * shapes[..., None, :]) @ axes.mT
    elif not full:
        shapes = shapes[..., None] * np.eye(d)
    covariances = pt.broadcast_to(volumes[..., None, None] * shapes, (k, d, d))
    return pm.Deterministic("covariances", covariances, dims=DIMENSIONS["covariances"])
