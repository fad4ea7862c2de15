"""Packed starts for EM: from a partition, or from a neighbouring fit by a split or a merge (after Ueda et al. 2000)."""

import math

import numpy as np

from bayesmix.em.model import Packing, variance_at, width_of
from bayesmix.jit.compiled import compiled, internal
from bayesmix.mixture.linalg import cholesky


@compiled
def from_labels(
    points: np.ndarray, marks: np.ndarray, weights: np.ndarray, labels: np.ndarray, out: np.ndarray
) -> None:
    """Write to the zeroed, packed `out` each labelled group's moments of `points` (m, d) and level `marks` (m, L).

    Label -1 is skipped.
    """
    (m, d), start = points.shape, out.shape[1] - marks.shape[1]
    width, total = width_of(Packing(d, marks.shape[1]), out.shape[1]), 0.0
    for row in range(m):
        k = labels[row]
        if k >= 0:
            total += weights[row]
            out[k, 0] += weights[row]
            for i in range(d):
                out[k, 1 + i] += weights[row] / out[k, 0] * (points[row, i] - out[k, 1 + i])
            for i in range(marks.shape[1]):
                out[k, start + i] += weights[row] / out[k, 0] * (marks[row, i] - out[k, start + i])
    for row in range(m):
        k = labels[row]
        if k >= 0:
            for i in range(d):
                gap = weights[row] / out[k, 0] * (points[row, i] - out[k, 1 + i])
                for j in range(width):
                    column = i if width == 1 else j
                    out[k, 1 + d + i * width + j] += gap * (points[row, column] - out[k, 1 + column])
    for k in range(len(out)):
        out[k, 0] /= total


@compiled
def soften(starts: np.ndarray, components: int, packing: Packing, row: float, least: np.ndarray) -> None:
    """Make packed starts positive definite, in place, by giving each component a little of the pooled variances.

    `row` is the weight of that share, and `least` (d,) is added to it. The levels get a little of the pooled
    probabilities, since EM is slow to leave zero.
    """
    count, _, length = starts.shape
    for start in range(count):
        for place in range(length - packing.levels, length):
            pooled = 0.0
            for k in range(components):
                pooled += starts[start, k, 0] * starts[start, k, place]
            for k in range(components):
                starts[start, k, place] += 0.02 * (pooled - starts[start, k, place])
        for j in range(packing.d):
            place, pooled = variance_at(packing, length, j), 0.0
            for k in range(components):
                pooled += starts[start, k, 0] * starts[start, k, place]
            for k in range(components):
                starts[start, k, place] += least[j] + pooled * row / (starts[start, k, 0] + row)


@compiled
def splits(moments: np.ndarray, components: int, packing: Packing, variances: np.ndarray) -> np.ndarray:
    """For each component, a start in which it is cut in two across its longest axis, in units of `variances` (d,)."""
    lines, length = moments.shape
    d, width = packing.d, width_of(packing, length)
    starts, axis, image = np.zeros((components, lines + 1, length)), np.zeros(d), np.zeros(d)
    for k in range(components):
        for line in range(lines + 1):
            for i in range(length):
                starts[k, line, i] = moments[line - 1 if line else k, i]
        widest = 0
        for j in range(d):
            own, other = moments[k, variance_at(packing, length, j)], moments[k, variance_at(packing, length, widest)]
            widest = j if own / variances[j] > other / variances[widest] else widest
        axis.fill(0.0)
        axis[widest] = 1.0
        for _ in range(8):  # Power iteration, which leaves one standard deviation along the axis in `image`.
            spread = 1e-300
            for i in range(d):
                image[i] = 0.0
                for j in range(width):
                    image[i] += moments[k, 1 + d + i * width + j] * axis[i if width == 1 else j]
                spread += image[i] * axis[i]
            for i in range(d):
                image[i] /= math.sqrt(spread)
                axis[i] = image[i] / variances[i]
        for line, shift in ((0, 0.8), (k + 1, -0.8)):  # The mean of half a Gaussian
            starts[k, line, 0] /= 2
            for i in range(d):
                starts[k, line, 1 + i] += shift * image[i]
                for j in range(width):
                    starts[k, line, 1 + d + i * width + j] -= shift * shift * image[i] * image[i if width == 1 else j]
    return starts


def splits_by_levels(moments: np.ndarray, components: int, levels: int) -> np.ndarray:
    """For each component, a start in which it is two whose levels differ in a fixed but patternless way."""
    tilts = np.random.default_rng(components).uniform(-0.7, 0.7, (components, levels))
    starts = np.array([np.vstack([line, moments]) for line in moments[:components]])
    for k, start in enumerate(starts):
        start[[0, k + 1], 0] /= 2
        start[[0, k + 1], -levels:] *= 1 + np.outer([1, -1], tilts[k])
    return starts


@internal
def _unite(moments: np.ndarray, a: int, b: int, packing: Packing, out: np.ndarray) -> None:
    d, width = packing.d, width_of(packing, len(out))
    out[0] = moments[a, 0] + moments[b, 0]
    share = moments[b, 0] / out[0]
    for i in range(1, len(out)):
        out[i] = moments[a, i] + share * (moments[b, i] - moments[a, i])
    for i in range(d):
        gap = share * (1 - share) * (moments[a, 1 + i] - moments[b, 1 + i])
        for j in range(width):
            column = 1 + (i if width == 1 else j)
            out[1 + d + i * width + j] += gap * (moments[a, column] - moments[b, column])


@internal
def _entropy(line: np.ndarray, packing: Packing) -> float:
    """A packed component's share of the negative classification log-likelihood."""
    d, value, end = packing.d, -math.log(line[0]), len(line) - packing.levels
    for level in range(end, len(line)):
        value -= line[level] * math.log(max(line[level], 1e-300))
    lower = cholesky(line[1 + d : end].reshape((d, d))) if end > 1 + 2 * d else np.zeros((0, 0))
    for j in range(d):
        value += math.log(lower[j, j]) if len(lower) else 0.5 * math.log(line[1 + d + j])
    return line[0] * value


@compiled
def merges(moments: np.ndarray, components: int, packing: Packing, count: int) -> np.ndarray:
    """Up to `count` starts, in each of which one of the most similar pairs of components is united."""
    lines, length = moments.shape
    starts = np.zeros((min(count, components * (components - 1) // 2), lines - 1, length))
    losses, entropies, united = np.zeros((components, components)), np.zeros(components), np.zeros(length)
    for a in range(components):
        entropies[a] = _entropy(moments[a], packing)
        for b in range(a):
            _unite(moments, a, b, packing, united)
            loss = _entropy(united, packing) - entropies[a] - entropies[b]
            losses[a, b] = loss if math.isfinite(loss) else 1e100
    for start in range(len(starts)):
        first, second = components - 1, 0
        for a in range(components):
            for b in range(a):
                if losses[a, b] < losses[first, second]:
                    first, second = a, b
        losses[first, second] = math.inf
        for line in range(lines - 1):
            for i in range(length):
                starts[start, line, i] = moments[line + (line >= first), i]
        _unite(moments, first, second, packing, starts[start, second])
    return starts
