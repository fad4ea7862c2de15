"""What the compiled EM loop knows of a model, the packed form of a mixture, and the rules for a sound fit.

A mixture, or the moments from which an M-step makes one, is *packed* with a line per component: its weight, its mean
(d) and its covariance (d * d, or d for a diagonal one). A noise component is a last line that holds only a weight.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesmix.core.compiled import compiled, internal
from bayesmix.core.linalg import cholesky, invert_lower
from bayesmix.em.maximize import fit_covariances

SOUND, NEAR_EMPTY, COLLAPSED, THIN = 0, 1, 2, 3

ROUNDING_VARIANCE = 1 / 12  # What rounding adds to a variance, in squared steps.
_THINNEST = 1 / (
    2 * math.pi
)  # Below this variance a Gaussian gives one level of a rounded column a probability over 1.
_SPURIOUS = 1e-3  # A handful of rows with this share of the other components' variance lie together by chance.


class Model(NamedTuple):
    """A structure with its prior and limits, in scaled units."""

    components: int  # Gaussian ones
    volume: int
    shape: int
    orientation: int
    n: float  # The rows' total weight
    min_count: float  # A smaller component is near-empty.
    floors: np.ndarray  # (d,) A smaller conditional variance has collapsed.
    least_share: float  # So has one that is a smaller share of its column's variance.
    steps: np.ndarray  # (d,) The squared resolution, below which a component is thin.
    ridge: np.ndarray  # (d,) The variance of a blur on every row, or empty.
    log_widths: np.ndarray  # (d,) The sides of the noise component's box, or empty.
    prior_mean: np.ndarray  # (d,) or empty for no prior
    prior_shrinkage: float
    prior_count: float
    prior_scatter: np.ndarray  # (d, d) or (d, 1)


def pack(weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Pack weights (K, or K + 1 with noise), means (K, d) and covariances (K, d, d) or (K, d, 1)."""
    packed = np.zeros((len(weights), 1 + means.shape[1] + covariances[0].size))
    packed[:, 0] = weights
    packed[: len(means), 1:] = np.hstack([means, covariances.reshape(len(means), -1)])
    return packed


def unpack(packed: np.ndarray, k: int, d: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inverse of `pack`."""
    return packed[:, 0], packed[:k, 1 : 1 + d], packed[:k, 1 + d :].reshape(k, d, -1)


def convert(packed: np.ndarray, d: int, diagonal: bool) -> np.ndarray:
    """Packed mixtures (..., components, length) with diagonal or with full covariances."""
    length = 1 + d + (d if diagonal else d * d)
    if packed.shape[-1] == length:
        return packed
    kept = np.concatenate([np.arange(1 + d), np.arange(1 + d, 1 + d + d * d, d + 1)])
    if diagonal:
        return packed.take(kept, axis=-1)
    full = np.zeros((*packed.shape[:-1], length))
    full[..., kept] = packed
    return full


@internal
def variance_at(d: int, length: int, j: int) -> int:
    """Where column j's variance stands in a packed line of this length."""
    return 1 + d + (j if length == 1 + 2 * d else j * (d + 1))


@compiled
def maximize(
    moments: np.ndarray, model: Model, axes: np.ndarray, mixture: np.ndarray
) -> tuple[bool, float, np.ndarray, np.ndarray, np.ndarray]:
    """The M-step from packed `moments`, written to the packed `mixture`.

    Returns whether it is usable, its log prior density, and the kernel's log weights, means and factors. The prior is
    that of Fraley and Raftery (2007). A ridge makes EM maximise the likelihood's lower bound for blurred rows: each
    scatter gains the blur, and each log density loses ``tr(precision @ blur) / 2``.
    """
    components, d = model.components, len(model.floors)
    width = (moments.shape[1] - 1 - d) // d
    counts, means, scatters = np.zeros(components), np.zeros((components, d)), np.zeros((components, d, width))
    log_weights, factors, log_prior = np.zeros(len(moments)), np.zeros((components, d, width)), 0.0
    has_prior, total = len(model.prior_mean) > 0, 0.0
    for k in range(len(moments)):
        total += moments[k, 0]
    for k in range(len(moments)):
        mixture[k, 0] = moments[k, 0] / total
        if not (mixture[k, 0] > 1e-100 or (k == components and mixture[k, 0] >= 0)):
            return False, log_prior, log_weights, means, factors
        log_weights[k] = math.log(mixture[k, 0])
    for k in range(components):
        count = counts[k] = mixture[k, 0] * model.n
        for i in range(d):
            means[k, i] = moments[k, 1 + i]
            for j in range(width):
                scatters[k, i, j] = count * moments[k, 1 + d + i * width + j]
            if len(model.ridge):
                own = min(i, width - 1)
                scatters[k, i, own] += count * model.ridge[i] + 100 * model.least_share * scatters[k, i, own]
        if has_prior:
            pull = model.prior_shrinkage / (model.prior_shrinkage + count)
            counts[k] += model.prior_count
            for i in range(d):
                offset = moments[k, 1 + i] - model.prior_mean[i]
                means[k, i] -= pull * offset
                for j in range(width):
                    other = offset if width == 1 else moments[k, 1 + j] - model.prior_mean[j]
                    scatters[k, i, j] += model.prior_scatter[i, j] + pull * count * offset * other
    covariances = fit_covariances(scatters, counts, model.volume, model.shape, model.orientation, axes)

    for k in range(components):
        if width > 1:
            factor = invert_lower(cholesky(covariances[k]))
            for i in range(d):
                for j in range(i + 1):
                    factors[k, i, j] = factor[i, j]
        for i in range(d):
            own = min(i, width - 1)
            if width == 1:
                factors[k, i, 0] = 1 / math.sqrt(covariances[k, i, 0])
            # Half the rounding variance is far enough to give up; `judge` applies the exact rule at the end.
            floor = max(model.floors[i], 0.5 * ROUNDING_VARIANCE * model.steps[i])
            floor = max(floor, model.least_share * covariances[k, i, own])
            if not 0 < factors[k, i, own] * factors[k, i, own] * floor < 1:
                return False, log_prior, log_weights, means, factors
            mixture[k, 1 + i] = means[k, i]
            for j in range(width):
                mixture[k, 1 + d + i * width + j] = covariances[k, i, j]
            for j in range(own + 1 if len(model.ridge) else 0):
                log_weights[k] -= 0.5 * factors[k, i, j] * factors[k, i, j] * model.ridge[i if width == 1 else j]
            if has_prior:
                z = trace = 0.0
                for j in range(own + 1):
                    column = i if width == 1 else j
                    z += factors[k, i, j] * (means[k, column] - model.prior_mean[column])
                    for m in range(own + 1):
                        trace += factors[k, i, j] * model.prior_scatter[column, m] * factors[k, i, m]
                log_prior += model.prior_count * math.log(factors[k, i, own])
                log_prior -= 0.5 * (trace + model.prior_shrinkage * z * z)
    return True, log_prior, log_weights, means, factors


@internal
def _factor_less(mixture: np.ndarray, k: int, steps: np.ndarray, multiple: float) -> np.ndarray:
    """The factor of component k's covariance less ``multiple * diag(steps)``: (d, d), or (d, 1) for a diagonal one."""
    d = len(steps)
    width = (mixture.shape[1] - 1 - d) // d
    matrix = np.zeros((d, width))
    for i in range(d):
        for j in range(width):
            matrix[i, j] = mixture[k, 1 + d + i * width + j]
        matrix[i, min(i, width - 1)] -= multiple * steps[i]
        if width == 1:
            matrix[i, 0] = 1 / math.sqrt(matrix[i, 0])
    return matrix if width == 1 else invert_lower(cholesky(matrix))


@compiled
def judge(mixture: np.ndarray, model: Model, usable: bool) -> int:
    """SOUND, or what is wrong with a packed mixture, for which the M-step was `usable` or not.

    A near-empty component is sound only if it holds remote rows that no other component could explain.
    """
    components, d = model.components, len(model.floors)
    few, rounded, smallest = 0.0, False, math.inf
    for k in range(components):
        smallest = min(smallest, mixture[k, 0] * model.n)
        few += mixture[k, 0] if mixture[k, 0] * model.n < model.min_count else 0.0
    for j in range(d):
        rounded |= model.steps[j] > 0
    if not usable:
        return NEAR_EMPTY if components > 1 and not smallest >= model.min_count else THIN if rounded else COLLAPSED
    if components > 1 and (few > 0.05 or smallest < 0.01 * model.min_count / d):
        return NEAR_EMPTY
    log_pivots, typical, verdict = np.zeros((components, d)), np.zeros(d), SOUND
    for k in range(components):
        factor = _factor_less(mixture, k, model.steps, 0.0)
        width = factor.shape[1]
        for j in range(d):
            log_pivots[k, j] = -2 * math.log(factor[j, min(j, width - 1)])
            typical[j] += mixture[k, 0] * log_pivots[k, j]
            if mixture[k, variance_at(d, mixture.shape[1], j)] < _THINNEST * model.steps[j]:
                verdict = THIN
        if rounded and width > 1 and math.isnan(_factor_less(mixture, k, model.steps, ROUNDING_VARIANCE)[0, 0]):
            verdict = THIN
        for small in range(components):
            if small != k and mixture[small, 0] * model.n < model.min_count:
                distance = 0.0
                for i in range(d):
                    z = 0.0
                    for j in range(min(i + 1, width)):
                        column = i if width == 1 else j
                        z += factor[i, j] * (mixture[small, 1 + column] - mixture[k, 1 + column])
                    distance += z * z
                if mixture[k, 0] * model.n >= model.min_count and math.sqrt(distance) < 6 + math.sqrt(d):
                    return NEAR_EMPTY
    gaussian = 1 - mixture[components, 0] if len(mixture) > components else 1.0
    for k in range(components):
        for j in range(d if mixture[k, 0] * model.n < 2 * model.min_count else 0):
            if log_pivots[k, j] < typical[j] / gaussian + math.log(_SPURIOUS):
                return COLLAPSED
    return verdict
