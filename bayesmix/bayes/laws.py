"""The built-in model's priors that PyMC lacks, such as those of a covariance's shape and orientation.

`bayesmix.bayes.density.covariances` derives them. A shape is a matrix of determinant one, or its diagonal. Its density
is per unit of the measure that linear maps of the data leave unchanged, and an orientation's per unit of Haar measure.
"""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import IntervalTransform, Transform
from scipy import stats

from bayesmix.bayes.density.covariances import LOG_VARIANCE_SPREAD
from bayesmix.pymc.laws import Law


def diagonal(matrices: Any) -> Any:
    """The diagonals of matrices (..., d, d)."""
    return pt.diagonal(matrices, axis1=-2, axis2=-1)


def log_det(matrices: Any, full: bool) -> Any:
    """The log determinants of positive definite matrices, which unless `full` are given by their diagonals."""
    return 2 * pt.log(diagonal(pt.linalg.cholesky(matrices))).sum(axis=-1) if full else pt.log(matrices).sum(axis=-1)


def trace_ratio(typical: Any, shapes: Any, full: bool) -> Any:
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
        self.d, self.full, self.ndim_supp = d, full, 1 + full

    def forward(self, value: Any, *inputs: Any) -> Any:
        if not self.full:
            return pt.log(value[..., :-1])
        pivots = diagonal(factor := pt.linalg.cholesky(value))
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
        return (value[..., : self.d - 1] * np.arange(self.d - 1.0, 0, -1) * int(self.full)).sum(axis=-1)


def _unit(matrices: np.ndarray) -> np.ndarray:
    return matrices * np.exp(-np.linalg.slogdet(matrices)[1] / matrices.shape[-1])[..., None, None]


class InverseWishartShape(Law):
    """An inverse Wishart matrix, or independent inverse gamma variances, scaled to determinant one."""

    name = "InverseWishartShape"

    def __init__(self, d: int, full: bool) -> None:
        self.d, self.full, self.transform = d, full, _ShapeTransform(d, full)
        self.signature = "(),(d,d)->(d,d)" if full else "(),(d)->(d)"

    def support_point(self, degrees: Any, typical: Any) -> Any:
        return typical * pt.exp(-log_det(typical, self.full) / self.d)

    def logp(self, value: Any, degrees: Any, typical: Any) -> Any:
        d, lost = self.d, np.arange(self.d) * self.full
        constant = math.log(d) + pt.gammaln(degrees * d / 2) - lost.sum() / 2 * math.log(math.pi)
        gap = log_det(typical, self.full) - d * pt.log(trace_ratio(typical, value, self.full))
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
        d, logs, rank = self.d, pt.log(diagonal(value)), np.arange(1, self.d)
        gaps, shapes = logs - pt.log(diagonal(typical)), eta + (d - 1 - rank) / 2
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
        return (lower := _strictly_lower(value, self.d)) - lower.mT

    def forward(self, value: Any, *inputs: Any) -> Any:
        turn, one = inputs[-1].T @ value, np.eye(self.d)
        return pt.linalg.solve(turn + one, turn - one, b_ndim=2)[..., *np.tril_indices(self.d, -1)]

    def backward(self, value: Any, *inputs: Any) -> Any:
        skew, one = self._skew(value), np.eye(self.d)
        return inputs[-1] @ pt.linalg.solve(one - skew, one + skew, b_ndim=2)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        skew = self._skew(value)
        return (1 - self.d) / 2 * log_det(np.eye(self.d) + skew.mT @ skew, True)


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


class ClusterMeans(Law):
    """Normal means (K, d) that start apart. ``pm.do`` would refuse a model that had an ``initval`` for that."""

    name, signature = "MvNormal", "(d),(d,d)->(d)"

    def __init__(self, start: np.ndarray) -> None:
        self.start = start

    def support_point(self, mean: Any, covariances: Any) -> Any:
        return pt.constant(self.start)

    def logp(self, value: Any, mean: Any, covariances: Any) -> Any:
        return pm.logp(pm.MvNormal.dist(mean, covariances), value)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *parameters: np.ndarray) -> np.ndarray:
        return parameters[0] + np.matvec(np.linalg.cholesky(parameters[1]), rng.standard_normal(shape))


class ShiftedGamma(Law):
    """A gamma variable with this shape and rate, plus a floor."""

    name, signature = "ShiftedGamma", "(),(),()->()"
    transform = IntervalTransform(lambda *inputs: (inputs[-1], None))

    def support_point(self, shape: Any, rate: Any, floor: Any) -> Any:
        return floor + shape / rate

    def logp(self, value: Any, shape: Any, rate: Any, floor: Any) -> Any:
        return pm.logp(pm.Gamma.dist(shape, rate), value - floor)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *parameters: np.ndarray) -> np.ndarray:
        return np.asarray(parameters[2] + rng.gamma(parameters[0], 1 / parameters[1], shape))


class KnownFirst(Law):
    """A truncated Dirichlet process's `k` weights, given that its first `named` components are different clusters."""

    name, signature, transform = "KnownFirstStickBreaking", "()->(k)", pm.distributions.transforms.simplex

    def __init__(self, named: int, k: int) -> None:
        self.later = np.maximum(named - 1 - np.arange(k - 1), 0).astype(float)

    def support_point(self, concentration: Any) -> Any:
        return pt.as_tensor_variable(np.full(len(self.later) + 1, 1 / (len(self.later) + 1)))

    def logp(self, value: Any, concentration: Any) -> Any:
        shapes, logs = concentration + self.later, pt.log(pt.cumsum(value[::-1])[::-1])  # Of what each stick has left
        return (pt.log(shapes) + (shapes - 1) * (logs[1:] - logs[:-1]) - logs[:-1]).sum()

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *parameters: np.ndarray) -> np.ndarray:
        sticks = np.insert(
            rng.beta(1, parameters[0] + self.later, (*shape[:-1], len(self.later))), len(self.later), 1, -1
        )
        return sticks * np.cumprod(np.insert(1 - sticks[..., :-1], 0, 1, -1), axis=-1)
