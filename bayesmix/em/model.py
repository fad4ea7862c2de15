"""What the compiled EM loop knows of a model, the packed form of a mixture, and the rules for a sound fit.

A mixture, or the moments from which an M-step makes one, is *packed* with a line per component: its weight, its mean
(d), its covariance (d * d, or d for a diagonal one) and the probabilities of any levels. A background is a last
line that holds only a weight.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayesmix.core.thresholds import SPURIOUS_VARIANCE_SHARE, THINNEST_VARIANCE
from bayesmix.data.coding import IMPOSSIBLE
from bayesmix.em.maximize import EQUAL, IDENTITY, VARYING, fit_covariances
from bayesmix.jit.compiled import compiled, internal
from bayesmix.mixture.linalg import assign, cholesky, invert_lower
from bayesmix.mixture.records import Factored

SOUND, NEAR_EMPTY, COLLAPSED, THIN = 0, 1, 2, 3

ROUNDING_VARIANCE = 1 / 12  # What rounding adds to a variance, in squared steps.
_RAREST = 1e-15  # A level's least probability, from which it can still grow.


class Packing(NamedTuple):
    """The numeric columns and the levels of a packed line."""

    d: int
    levels: int

    def length(self, diagonal: bool) -> int:
        """The length of a line."""
        return 1 + self.d + self.d * (1 if diagonal else self.d) + self.levels

    def unpack(self, packed: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The inverse of `pack`."""
        d, end = self.d, packed.shape[1] - self.levels
        covariances = packed[:k, 1 + d : end].reshape(k, d, (end - 1 - d) // max(d, 1))
        return packed[:, 0], packed[:k, 1 : 1 + d], covariances, packed[:k, end:]

    def convert(self, packed: np.ndarray, diagonal: bool) -> np.ndarray:
        """Packed mixtures (..., components, length) with diagonal or with full covariances."""
        if packed.shape[-1] == (length := self.length(diagonal)):
            return packed
        end = 1 + self.d + self.d**2
        kept = np.r_[: 1 + self.d, 1 + self.d : end : self.d + 1, end : end + self.levels]
        if diagonal:
            return packed.take(kept, axis=-1)
        full = np.zeros((*packed.shape[:-1], length))
        full[..., kept] = packed
        return full


class Model(NamedTuple):
    """A structure with its prior and limits, in scaled units."""

    components: int  # Gaussian ones
    packing: Packing
    bounds: np.ndarray  # Where each discrete variable's levels start, and then where those of any known labels do
    volume: int
    shape: int
    orientation: int
    tail: float  # The degrees of freedom of Student-t components, or infinity
    n: float  # The rows' total weight
    row: float  # The weight that counts as one row
    min_rows: float  # A smaller component is near-empty, unless it is remote.
    floors: np.ndarray  # (d,) A smaller variance, given the other columns, has collapsed.
    least_share: float  # So has one that is a smaller share of its column's variance.
    steps: np.ndarray  # (d,) The squared resolution, below which a component is thin.
    rounding: np.ndarray  # (d,) The variance of a blur on every observed cell, or empty.
    ridge: np.ndarray  # (d,) What the M-step adds to every variance, or empty.
    prior_mean: np.ndarray  # (d,) or empty for no prior
    prior_shrinkage: float
    prior_count: float
    prior_scatter: np.ndarray  # (d, d) or (d, 1)


def pack(weights: np.ndarray, means: np.ndarray, covariances: np.ndarray, levels: Any) -> np.ndarray:
    """Pack weights (K, and any background's), means (K, d), covariances (K, d, d) or (K, d, 1), and levels (K, L)."""
    lines = np.hstack([means, covariances.reshape(len(means), -1), levels])
    packed = np.zeros((len(weights), 1 + lines.shape[1]))
    packed[:, 0], packed[: len(means), 1:] = weights, lines
    return packed


@internal
def width_of(packing: Packing, length: int) -> int:
    """The entries that a packed line of this length has for each column's covariances: d, or 1."""
    return (length - 1 - packing.d - packing.levels) // max(packing.d, 1)


@internal
def variance_at(packing: Packing, length: int, j: int) -> int:
    """Where column j's variance stands in a packed line of this length."""
    return 1 + packing.d + (j if width_of(packing, length) == 1 else j * (packing.d + 1))


@internal
def _fit_levels(moments: np.ndarray, model: Model, mixture: np.ndarray, log_levels: np.ndarray) -> None:
    """The levels' part of the M-step. Each known label goes to the free component that has most of its rows."""
    (components, size), bounds = log_levels.shape, model.bounds
    start, free = moments.shape[1] - size, np.ones(components + size)
    for k in range(components):
        for variable in range(len(bounds) - 1):
            total = 0.0
            for level in range(bounds[variable], bounds[variable + 1]):
                total += max(moments[k, start + level], _RAREST)
            for level in range(bounds[variable], bounds[variable + 1]):
                mixture[k, start + level] = max(moments[k, start + level], _RAREST) / total
                log_levels[k, level] = math.log(mixture[k, start + level])
        for level in range(bounds[-1], size):
            mixture[k, start + level], log_levels[k, level] = 0.0, IMPOSSIBLE
    for _ in range(size - bounds[-1]):
        most, owner, label = -math.inf, 0, bounds[-1]
        for k in range(components):
            for level in range(bounds[-1], size):
                if free[k] and free[components + level] and moments[k, 0] * moments[k, start + level] > most:
                    most, owner, label = moments[k, 0] * moments[k, start + level], k, level
        mixture[owner, start + label], log_levels[owner, label] = 1.0, 0.0
        free[owner] = free[components + label] = 0.0


@compiled
def maximize(moments: np.ndarray, model: Model, axes: np.ndarray, mixture: np.ndarray) -> tuple[bool, float, Factored]:
    """The M-step from packed `moments`, written to the packed `mixture`.

    Returns whether it is usable, its log density under the prior of Fraley and Raftery (2007), and its kernel's form.
    """
    components, d = model.components, len(model.floors)
    width, log_levels = width_of(model.packing, moments.shape[1]), np.zeros((components, model.packing.levels))
    counts, means, scatters = np.zeros(components), np.zeros((components, d)), np.zeros((components, d, width))
    log_weights, factors, log_prior = np.zeros(len(moments)), np.zeros((components, d, width)), 0.0
    factored = Factored(
        log_weights, means, factors, model.orientation == IDENTITY, model.rounding, model.tail, log_levels
    )
    has_prior, total = len(model.prior_mean) > 0, 0.0
    for k in range(len(moments)):
        total += moments[k, 0]
    for k in range(len(moments)):
        mixture[k, 0] = moments[k, 0] / total
        if not (mixture[k, 0] > 1e-100 or (k == components and mixture[k, 0] >= 0)):
            return False, log_prior, factored
        log_weights[k] = math.log(mixture[k, 0])
    _fit_levels(moments, model, mixture, log_levels)
    for k in range(components):
        count = counts[k] = mixture[k, 0] * model.n
        for i in range(d):
            means[k, i] = moments[k, 1 + i]
            for j in range(width):
                scatters[k, i, j] = count * moments[k, 1 + d + i * width + j]
            own = min(i, width - 1)
            if len(model.rounding) or len(model.ridge):
                scatters[k, i, own] *= 1 + 100 * model.least_share
            if len(model.ridge):
                scatters[k, i, own] += count * model.ridge[i]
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
            assign(factors[k], invert_lower(cholesky(covariances[k])))
        for i in range(d):
            own = min(i, width - 1)
            if width == 1:
                factors[k, i, 0] = 1 / math.sqrt(covariances[k, i, 0])
            # Half the rounding variance is far enough to give up; `judge` applies the exact rule at the end.
            thin = 0.5 * ROUNDING_VARIANCE * model.steps[i]
            floor = max(model.floors[i], model.least_share * covariances[k, i, own])
            precision = 0.0  # Of the column given all the others, which shows a collapse in any direction.
            for j in range(i, d if width > 1 else i + 1):
                precision += factors[k, j, own] * factors[k, j, own]
            pivot = factors[k, i, own] * factors[k, i, own]
            if not (0 < precision * floor < 1 and pivot * thin < 1):
                return False, log_prior, factored
            mixture[k, 1 + i] = means[k, i]
            for j in range(width):
                mixture[k, 1 + d + i * width + j] = covariances[k, i, j]
            if has_prior:
                z = trace = 0.0
                for j in range(own + 1):
                    column = i if width == 1 else j
                    z += factors[k, i, j] * (means[k, column] - model.prior_mean[column])
                    for m in range(own + 1):
                        trace += factors[k, i, j] * model.prior_scatter[column, m] * factors[k, i, m]
                log_prior += model.prior_count * math.log(factors[k, i, own])
                log_prior -= 0.5 * (trace + model.prior_shrinkage * z * z)
    return True, log_prior, factored


@internal
def _factor_less(mixture: np.ndarray, k: int, model: Model, multiple: float, less: np.ndarray) -> np.ndarray:
    """The factor of component k's covariance less `multiple` times another, flat matrix, or times a diagonal (d,).

    It is (d, d), or (d, 1) for a diagonal covariance, and all NaN unless the difference is positive definite.
    """
    d, width = model.packing.d, width_of(model.packing, mixture.shape[1])
    matrix = np.zeros((d, width))
    for i in range(d):
        for j in range(width):
            other = less[i * width + j] if len(less) >= d * width else less[i] * (i == j)
            matrix[i, j] = mixture[k, 1 + d + i * width + j] - multiple * other
    if width > 1:
        return invert_lower(cholesky(matrix))
    for i in range(d):
        if not matrix[i, 0] > 0:
            matrix.fill(math.nan)
        matrix[i, 0] = 1 / math.sqrt(matrix[i, 0])
    return matrix


@internal
def _is_remote(mixture: np.ndarray, model: Model, small: int, k: int) -> bool:
    """Whether one component's mean is more than 6 + sqrt(d) of component k's standard deviations from its own.

    A covariance that rests on few rows is too thin in some direction, and EM cuts its rows across just that one. So
    the distance is discounted by the least ratio of deviations that chance gives (Marchenko and Pastur 1967).
    """
    d = len(model.floors)
    if d == 0:
        return False
    factor, distance = _factor_less(mixture, k, model, 0.0, model.steps), 0.0
    for i in range(d):
        z = 0.0
        for j in range(min(i + 1, factor.shape[1])):
            column = i if factor.shape[1] == 1 else j
            z += factor[i, j] * (mixture[small, 1 + column] - mixture[k, 1 + column])
        distance += z * z
    rows, sure = model.n / model.row + model.prior_count, 1.0
    own = mixture[k, 0] * model.n / model.row + model.prior_count
    # Each part of the covariance, with the columns that take part in its estimate along one direction.
    turning = float(d) if model.orientation != IDENTITY else 1.0
    for choice, columns in ((model.volume, 1 / d), (model.shape, turning), (model.orientation, turning)):
        if choice != IDENTITY:
            count, freedom = (rows, rows - model.components) if choice == EQUAL else (own, own - 1)
            sure = min(sure, (math.sqrt(max(freedom, 0.0)) - math.sqrt(columns)) / math.sqrt(count))
    return math.sqrt(distance) * sure > 6 + math.sqrt(d)


@compiled
def judge(mixture: np.ndarray, model: Model, usable: bool) -> int:
    """SOUND, or what is wrong with a packed mixture, for which the M-step was `usable` or not."""
    components, d = model.components, len(model.floors)
    rows, rounded, smallest = model.n / model.row, False, math.inf
    for k in range(components):
        smallest = min(smallest, mixture[k, 0] * rows)
    for j in range(d):
        rounded |= model.steps[j] > 0
    if not usable:
        return NEAR_EMPTY if components > 1 and not smallest >= model.min_rows else THIN if rounded else COLLAPSED
    if components > 1 and smallest < 0.01 * model.min_rows / max(d, 1):
        return NEAR_EMPTY
    for small in range(components):
        for k in range(components if mixture[small, 0] * rows < model.min_rows else 0):
            if k != small and not _is_remote(mixture, model, small, k):
                return NEAR_EMPTY
    verdict, shared = SOUND, VARYING not in (model.volume, model.shape, model.orientation)
    for k in range(components * (d > 0)):
        if components > 1 and not shared and mixture[k, 0] * rows < 2 * model.min_rows:
            heaviest = int(k == 0)
            for other in range(components):
                heaviest = other if other != k and mixture[other, 0] > mixture[heaviest, 0] else heaviest
            if math.isnan(_factor_less(mixture, k, model, SPURIOUS_VARIANCE_SHARE, mixture[heaviest, 1 + d :])[0, 0]):
                return COLLAPSED
        for j in range(d):
            if mixture[k, variance_at(model.packing, mixture.shape[1], j)] < THINNEST_VARIANCE * model.steps[j]:
                verdict = THIN
        if rounded and math.isnan(_factor_less(mixture, k, model, ROUNDING_VARIANCE, model.steps)[0, 0]):
            verdict = THIN
    return verdict
