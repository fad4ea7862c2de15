"""Missing cells inside the kernel, as conditional expectations (Ghahramani and Jordan 1994).

With precision P and missing cells m, ``x_m | x_o`` is normal with covariance ``inv(P_mm)`` and mean
``mean_m - inv(P_mm) P_mo (x_o - mean_o)``. The density of the observed cells is the density of the filled row divided
by this conditional density at its mean. Rows of a block that lack the same cells share the inverse.

A missing cell has no rounding error of its own, but its conditional mean carries that of the observed cells. The kernel
treats every row as complete in this respect, and the functions here put the incomplete ones right.
"""

import math

import numpy as np

from bayesmix.jit.compiled import internal
from bayesmix.mixture.records import Factored

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


@internal
def _invert_part(precisions: np.ndarray, k: int, cells: np.ndarray, count: int, inverse: np.ndarray) -> float:
    """Write ``inv(P_mm)`` by Gauss-Jordan sweeps. Returns minus the log conditional density at its mean."""
    for a in range(count):
        for b in range(count):
            inverse[a, b] = precisions[k, cells[a], cells[b]]
    correction = count * HALF_LOG_2PI
    for p in range(count):
        correction -= 0.5 * math.log(inverse[p, p])
        reciprocal = 1 / inverse[p, p]
        inverse[p, p] = 1.0
        for b in range(count):
            inverse[p, b] *= reciprocal
        for a in range(count):
            if a != p:
                multiple = inverse[a, p]
                inverse[a, p] = 0.0
                for b in range(count):
                    inverse[a, b] -= multiple * inverse[p, b]
    return correction


@internal
def _slopes(precision: np.ndarray, cells: np.ndarray, count: int, inverse: np.ndarray, j: int, out: np.ndarray) -> None:
    """Write how far each missing cell's conditional mean moves with the observed cell `j`."""
    for a in range(count):
        out[a] = 0.0
        for b in range(count):
            out[a] -= inverse[a, b] * precision[cells[b], j]


@internal
def _split_cells(block: np.ndarray, row: int, cells: np.ndarray) -> int:
    """List a row's missing cells at the front of `cells` and the observed ones behind. Returns the number missing."""
    count, back = 0, len(cells)
    for j in range(len(cells)):
        if math.isnan(block[j, row]):
            cells[count] = j
            count += 1
        else:
            back -= 1
            cells[back] = j
    return count


@internal
def group_patterns(block: np.ndarray, d: int, rows: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Chain the incomplete rows of a block by the cells that they lack.

    Returns each pattern's first row, each row's successor (-1 ends a chain) and the number of patterns.
    """
    heads, following, keys = np.empty(rows, np.int64), np.empty(rows, np.int64), np.empty(rows, np.int64)
    patterns = 0
    for row in range(rows):
        key = 0
        for j in range(d):
            if math.isnan(block[j, row]):
                key |= 1 << (j % 62)
        if key == 0:
            continue
        found = -1
        for pattern in range(patterns):
            same = keys[pattern] == key
            if same and d > 62:
                for j in range(d):
                    same &= math.isnan(block[j, row]) == math.isnan(block[j, heads[pattern]])
            if same:
                found = pattern
                break
        if found < 0:
            heads[patterns], keys[patterns], following[row] = row, key, -1
            patterns += 1
        else:
            following[row], heads[found] = heads[found], row
    return heads, following, patterns


@internal
def fill_block(
    block: np.ndarray,
    height: int,
    groups: tuple[np.ndarray, np.ndarray, int],
    mixture: Factored,
    precisions: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Fill the missing cells of each component's copy of the block, and add each row's corrections to `scores`.

    Line k of those takes the correction of component k's constant, and line G + k that of its rounding penalty.
    Component k's copy starts at line ``(k + 1) * height`` of `block`. Diagonal `precisions` are the factors.
    """
    heads, following, patterns = groups
    means, diagonal, rounding = mixture.means, mixture.diagonal, mixture.rounding
    components, d = means.shape
    last = precisions.shape[2] - 1
    cells, pull = np.empty(d, np.int64), np.zeros(d)
    inverse = np.zeros((1, 1) if diagonal else (d, d))
    for pattern in range(patterns):
        count = _split_cells(block, heads[pattern], cells)
        for k in range(components):
            if diagonal:
                correction = 0.0
                for a in range(count):
                    correction += HALF_LOG_2PI - math.log(precisions[k, cells[a], min(cells[a], last)])
            else:
                correction = _invert_part(precisions, k, cells, count, inverse)
            coupled, relief = 0 if diagonal else count, 0.0
            for b in range(len(rounding)):
                j = cells[b]
                if b < count:
                    own = precisions[k, j, min(j, last)]
                    relief += rounding[j] * (own * own if diagonal else own) / 2
                elif coupled and rounding[j] > 0:
                    _slopes(precisions[k], cells, count, inverse, j, pull)
                    for a in range(count):
                        relief -= rounding[j] * pull[a] * precisions[k, cells[a], j] / 2
            row = heads[pattern]
            while row >= 0:
                for a in range(coupled):
                    value = 0.0
                    for b in range(count, d):
                        j = cells[b]
                        value += precisions[k, cells[a], j] * (block[j, row] - means[k, j])
                    pull[a] = value
                for a in range(count):
                    value = means[k, cells[a]]
                    for b in range(coupled):
                        value -= inverse[a, b] * pull[b]
                    block[(k + 1) * height + cells[a], row] = value
                scores[k, row] += correction
                scores[components + k, row] += relief
                row = following[row]


@internal
def add_conditional_covariances(
    block: np.ndarray,
    groups: tuple[np.ndarray, np.ndarray, int],
    mixture: Factored,
    precisions: np.ndarray,
    responsibilities: np.ndarray,
    scaled: np.ndarray,
    scatters: np.ndarray,
) -> None:
    """Add to `scatters` (K, d, d) what filling a cell with its mean leaves out.

    The responsibilities times the rows' scales are in `scaled`. A row's scale cancels in its conditional covariance.
    """
    heads, following, patterns = groups
    components, d, width = scatters.shape
    cells, slopes, diagonal, rounding = np.empty(d, np.int64), np.zeros(d), mixture.diagonal, mixture.rounding
    inverse = np.zeros((1, 1) if diagonal else (d, d))
    for pattern in range(patterns):
        count = _split_cells(block, heads[pattern], cells)
        for k in range(components):
            weight, mass, row = 0.0, 0.0, heads[pattern]
            while row >= 0:
                weight += responsibilities[k, row]
                mass += scaled[k, row]
                row = following[row]
            if weight == 0:
                continue
            if not diagonal:
                _invert_part(precisions, k, cells, count, inverse)
            for a in range(count):
                i = cells[a]
                if diagonal:
                    j = min(i, width - 1)
                    scatters[k, i, j] += weight / (precisions[k, i, j] * precisions[k, i, j])
                else:
                    for b in range(count):
                        scatters[k, i, cells[b]] += weight * inverse[a, b]
            for place in range(len(rounding)):
                j = cells[place]
                if place < count:
                    scatters[k, j, min(j, width - 1)] -= mass * rounding[j]
                elif not diagonal and rounding[j] > 0:
                    _slopes(precisions[k], cells, count, inverse, j, slopes)
                    for a in range(count):
                        scatters[k, max(cells[a], j), min(cells[a], j)] += mass * rounding[j] * slopes[a]
                        for b in range(count):
                            scatters[k, cells[a], cells[b]] += mass * rounding[j] * slopes[a] * slopes[b]


def conditionals(precisions: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How m missing cells, marked in `gaps` (d,), depend on the others under each of the `precisions` (..., d, d).

    Returns the slopes (..., m, d - m) on the others' deviations from their means, and the variances (..., m).
    Diagonal precisions may be (..., d, 1).
    """
    own = precisions[..., gaps, :]
    if own.shape[-1] == 1:
        return np.zeros((*own.shape[:-1], (~gaps).sum())), 1 / own[..., 0]
    covariances = np.linalg.inv(own[..., gaps])
    return -covariances @ own[..., ~gaps], np.diagonal(covariances, axis1=-2, axis2=-1)
