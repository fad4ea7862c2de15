"""Missing cells inside the kernel, as conditional expectations (Ghahramani and Jordan 1994).

With precision P and missing cells m, ``x_m | x_o`` is normal with covariance ``inv(P_mm)`` and mean
``mean_m - inv(P_mm) P_mo (x_o - mean_o)``. The density of the observed cells is the density of the filled row divided
by this conditional density at its mean. Rows in a run that lack the same cells share the inverse.

A missing cell has no rounding error of its own, but its conditional mean carries that of the observed cells. The kernel
treats every row as complete in this respect, and the functions here put the incomplete ones right.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayesmix.data.chunk import Chunk
from bayesmix.jit.compiled import Floats, Integers, internal
from bayesmix.jit.simd import SHORT, fma, load_short, log, splat_short, store, store_down
from bayesmix.mixture.censoring import Quadrature, Unseen, prepare_quadrature, truncate, truncate_over_scales
from bayesmix.mixture.linalg import aligned, aligned_zeros, precisions_of, whole_vectors
from bayesmix.mixture.records import Factored

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
_KEPT = 2**14  # Vectors: a megabyte
_CENSORED = 2
# What an incomplete row's terms lack, each with a line for every component: of its constant; of minus half its squared
# distance; and under Student's t, of its expected scale and of twice its derivative in the degrees of freedom.
OF_CONSTANT, OF_DISTANCE, OF_SCALE, OF_TAIL_SLOPE = range(4)


class Gaps(NamedTuple):
    """What a pass needs for incomplete rows. The components run along the lines, so that one vector serves eight.

    Attributes
    ----------
    cells : (block rows, d + 2) array
        Each row's missing cells and then its observed ones; how many are missing; and whether it starts a run. That is
        `_CENSORED` for a row with a censored cell, which is a run by itself.
    kept : (block rows, vectors across the components) array
        The line of `inverses` at which each row's ``inv(P_mm)`` starts. At line 0 is room for any that is not kept.
    means, precisions, added : (d, K), (d * d, K) and (d * d, K) arrays, padded to whole vectors
        `added` is what filling cells with their means leaves out of the scatters. Diagonal matrices have d lines.
    inverses, work : arrays of one vector a line
    cuts : (limits, 3) array
        One row's censored cells, as `truncate` takes them.
    quadrature : Quadrature
    """

    cells: Integers
    kept: Integers
    means: Floats
    precisions: Floats
    added: Floats
    inverses: Floats
    work: Floats
    cuts: Floats
    quadrature: Quadrature


@internal
def _most_gaps(chunk: Chunk) -> int:
    """The most missing cells in a row."""
    most = 0
    for row in range(chunk.start, chunk.stop):
        count = 0
        for j in range(len(chunk.columns)):
            count += math.isnan(chunk.columns[j, row])
        most = max(most, count)
    return most


@internal
def prepare_gaps(chunk: Chunk, mixture: Factored, rows: int) -> Gaps:
    """The record for blocks of so many rows; an empty one for none."""
    gaussians, d, width = mixture.factors.shape
    d, diagonal = d * (rows > 0), mixture.diagonal
    lines, lanes = d if diagonal else d * d, whole_vectors(gaussians)
    means, precisions = aligned_zeros(d, lanes), aligned_zeros(lines, lanes)
    matrices = mixture.factors if diagonal or not rows else precisions_of(mixture.factors)
    for k in range(gaussians):
        for i in range(d):
            means[i, k] = mixture.means[k, i]
            if diagonal:
                precisions[i, k] = matrices[k, i, min(i, width - 1)] ** 2
            for j in range(0 if diagonal else d):
                precisions[i * d + j, k] = matrices[k, i, j]
    cells, kept = np.empty((rows, d + 2), np.int64), np.empty((rows, lanes // SHORT), np.int64)
    room, most = min(rows * lines * lanes // SHORT, _KEPT), 0
    if rows and len(
        chunk.limits
    ):  # A truncated covariance cannot be worked out again from the precision, so all are kept.
        most = _most_gaps(chunk)
        room = rows * most * (1 if diagonal else most) * lanes // SHORT
    inverses, work = aligned(lines + room, SHORT), aligned_zeros(5 * d + 2, SHORT)
    quadrature = prepare_quadrature(mixture.tail, d, most if mixture.tail < math.inf else 0)
    added, cuts = aligned_zeros(lines, lanes), np.zeros((len(chunk.limits), 3))
    return Gaps(cells, kept, means, precisions, added, inverses, work, cuts, quadrature)


@internal
def find_gaps(chunk: Chunk, first: int, block: Floats, rows: int, cells: Integers) -> bool:
    """Fill `Gaps.cells` for the block that starts at row `first`, and say whether any cell is missing."""
    d, found = cells.shape[1] - 2, False
    for row in range(rows):
        count, other = 0, row == 0
        for j in range(d):  # Both ends are written, since a branch here could not be predicted.
            absent = math.isnan(block[j, row])
            cells[row, count] = cells[row, d - 1 - j + count] = j
            other |= absent != math.isnan(block[j, max(row - 1, 0)])
            count += absent
        cells[row, d], cells[row, d + 1] = count, other or (row > 0 and cells[row - 1, d + 1] == _CENSORED)
        for line in range(len(chunk.codes) - len(chunk.limits), len(chunk.codes)):
            if chunk.codes[line, min(first + row, chunk.stop - 1)]:
                cells[row, d + 1] = _CENSORED
        found |= count > 0
    return found


@internal
def _add_to(added: Floats, line: int, lane: int, factor: Any, value: Any) -> None:
    store(added, line, lane, fma(factor, value, load_short(added, line, lane)))


@internal
def _invert_part(gaps: Gaps, row: int, lane: int, diagonal: bool) -> Any:
    """Write ``inv(P_mm)`` by Gauss-Jordan sweeps. Returns minus the log conditional density at its mean."""
    cells, kept, precisions, inverses = gaps.cells, gaps.kept, gaps.precisions, gaps.inverses
    d, one, at = cells.shape[1] - 2, splat_short(1.0), kept[row, lane // SHORT]
    count, product = cells[row, d], one
    correction, coupled = splat_short(count * HALF_LOG_2PI), 0 if diagonal else count
    for a in range(coupled):
        line = cells[row, a] * d
        for b in range(count):
            store(inverses, at + a * count + b, 0, load_short(precisions, line + cells[row, b], lane))
    for p in range(count):
        own = at + p * coupled
        pivot = load_short(precisions, cells[row, p], lane) if diagonal else load_short(inverses, own + p, 0)
        product, reciprocal = product * pivot, one / pivot
        if p % 4 == 3 or p == count - 1:  # Squared, since rounding can leave the pivot of a singular matrix negative.
            correction, product = fma(splat_short(-0.25), log(product * product), correction), one
        for a in range(coupled):
            if a != p:
                line = at + a * count
                multiple = splat_short(0.0) - load_short(inverses, line + p, 0) * reciprocal
                for b in range(count):
                    _add_to(inverses, line + b, 0, multiple, load_short(inverses, own + b, 0))
                store(inverses, line + p, 0, multiple)
        for b in range(coupled):
            store(inverses, own + b, 0, load_short(inverses, own + b, 0) * reciprocal)
        store(inverses, own + p, 0, reciprocal)
    return correction


@internal
def _slope(gaps: Gaps, row: int, lane: int, a: int, j: int) -> Any:
    """How far the conditional mean of missing cell number `a` moves with the observed cell `j`."""
    d, slope, at = len(gaps.means), splat_short(0.0), gaps.kept[row, lane // SHORT]
    count = gaps.cells[row, d]
    for b in range(count):
        slope = slope - load_short(gaps.inverses, at + a * count + b, 0) * load_short(
            gaps.precisions, gaps.cells[row, b] * d + j, lane
        )
    return slope


@internal
def _relief(gaps: Gaps, row: int, lane: int, diagonal: bool, rounding: Floats) -> Any:
    """What a complete row's rounding penalty overstates of this one's."""
    d, relief = len(gaps.means), splat_short(0.0)
    for b in range(len(rounding)):
        j, count = gaps.cells[row, b], gaps.cells[row, d]
        half = splat_short(rounding[j] / 2)
        if b < count:
            relief = fma(half, load_short(gaps.precisions, j if diagonal else j * d + j, lane), relief)
        for a in range(count * (b >= count and rounding[j] > 0 and not diagonal)):
            relief = relief - half * _slope(gaps, row, lane, a, j) * load_short(
                gaps.precisions, gaps.cells[row, a] * d + j, lane
            )
    return relief


@internal
def _observed_distance(block: Floats, gaps: Gaps, row: int, lane: int, mixture: Factored) -> Any:
    """The squared distance of a row's observed cells, averaged over their rounding errors.

    The conditional means of its other cells are in the work lines from ``2 d + 2`` on.
    """
    cells, means, precisions, work = gaps.cells, gaps.means, gaps.precisions, gaps.work
    d, diagonal = len(means), mixture.diagonal
    count = cells[row, d]
    for place in range(d):
        j = cells[row, place]
        value = load_short(work, 2 * d + 2 + place, 0) if place < count else splat_short(block[j, row])
        store(work, j, 0, value - load_short(means, j, lane))
    distance = splat_short(-2.0) * load_short(work, 2 * d + 1, 0)  # What the rounding of missing cells would add
    for i in range(d):
        for j in range(i if diagonal else 0, i + 1 if diagonal else d):
            square = load_short(work, i, 0) * load_short(work, j, 0)
            if i == j and len(mixture.rounding):
                square = square + splat_short(mixture.rounding[i])
            distance = fma(square, load_short(precisions, i if diagonal else i * d + j, lane), distance)
    return distance


@internal
def _censor(
    chunk: Chunk, place: int, block: Floats, gaps: Gaps, row: int, lane: int, mixture: Factored
) -> tuple[Any, Any, Any, Any]:
    """Truncate the conditional distribution of the chunk's row at `place`, and return its four corrections.

    The means are in the work lines from ``2 d + 2`` on. The kernel will score the row at the new ones.
    """
    cells, kept, _, precisions, _, inverses, work, cuts, quadrature = gaps
    d, limits, diagonal, censored = len(gaps.means), chunk.limits, mixture.diagonal, 0
    count, top, before = cells[row, d], 2 * d + 2, 4 * d + 2
    for a in range(count):
        store(work, before + a, 0, load_short(work, top + a, 0))
    for m in range(len(limits)):
        for a in range(count if chunk.codes[len(chunk.codes) - len(limits) + m, place] else 0):
            if cells[row, a] == limits[m, 0]:
                cuts[censored, 0], cuts[censored, 1], cuts[censored, 2] = a, limits[m, 1], limits[m, 2]
                censored += 1
    unseen = Unseen(work, top, inverses, kept[row, lane // SHORT], count, diagonal)
    of_distance = of_scale = of_tail_slope = splat_short(0.0)
    if mixture.tail < math.inf:
        distance = _observed_distance(block, gaps, row, lane, mixture)
        log_chance, of_scale, of_tail_slope = truncate_over_scales(
            unseen, cuts, censored, mixture.tail, d - count, distance, quadrature
        )
    else:
        log_chance = truncate(unseen, cuts, censored)
    for a in range(count):
        shift = load_short(work, top + a, 0) - load_short(work, before + a, 0)
        store(work, before + a, 0, shift)
        pull = load_short(precisions, cells[row, a] * (1 if diagonal else d + 1), lane) * shift * splat_short(0.5)
        for b in range(0 if diagonal else a):
            pull = fma(
                load_short(precisions, cells[row, a] * d + cells[row, b], lane), load_short(work, before + b, 0), pull
            )
        of_distance = fma(pull, shift, of_distance)
    return log_chance, of_distance, of_scale, of_tail_slope


@internal
def fill_block(
    chunk: Chunk, first: int, block: Floats, height: int, rows: int, gaps: Gaps, mixture: Factored, scores: Floats
) -> None:
    """Fill the missing cells of each component's copy of the block, and write each row's corrections to `scores`.

    Of G components, line ``OF_DISTANCE * G + k`` of those is component k's, and likewise for the other corrections.
    Component k's copy starts at line ``(k + 1) * height`` of `block`.
    """
    cells, kept, means, precisions, _, inverses, work, _, _ = gaps
    (gaussians, d), diagonal, free, at = mixture.means.shape, mixture.diagonal, len(precisions), 0
    for lane in range(0, gaussians, SHORT):
        for row in range(rows):
            count = cells[row, d]
            coupled = 0 if diagonal else count
            if cells[row, d + 1]:
                at = free if free + count * max(coupled, 1) <= len(inverses) else 0
                kept[row, lane // SHORT], free = at, free + count * max(coupled, 1)
                store(work, 2 * d, 0, _invert_part(gaps, row, lane, diagonal))
                store(work, 2 * d + 1, 0, _relief(gaps, row, lane, diagonal, mixture.rounding))
            kept[row, lane // SHORT] = at
            # The work lines hold the deviations, zero where missing, and then their products with P_m.
            for j in range(d if coupled else 0):
                store(work, j, 0, splat_short(block[j, row]) - load_short(means, j, lane))
            for a in range(coupled):
                store(work, cells[row, a], 0, splat_short(0.0))
            for a in range(0, coupled, 2):
                second = min(a + 1, count - 1)
                upper, lower, above, below = (
                    splat_short(0.0),
                    splat_short(0.0),
                    cells[row, a] * d,
                    cells[row, second] * d,
                )
                for j in range(d):
                    upper = fma(load_short(precisions, above + j, lane), load_short(work, j, 0), upper)
                    lower = fma(load_short(precisions, below + j, lane), load_short(work, j, 0), lower)
                store(work, d + a, 0, upper)
                store(work, d + second, 0, lower)
            for a in range(count):
                value = load_short(means, cells[row, a], lane)
                for b in range(coupled):
                    value = value - load_short(inverses, at + a * count + b, 0) * load_short(work, d + b, 0)
                store(work, 2 * d + 2 + a, 0, value)
            of_constant, of_distance = load_short(work, 2 * d, 0), load_short(work, 2 * d + 1, 0)
            of_scale = of_tail_slope = splat_short(0.0)
            if cells[row, d + 1] == _CENSORED:
                place = min(first + row, chunk.stop - 1)
                log_chance, moved, of_scale, of_tail_slope = _censor(chunk, place, block, gaps, row, lane, mixture)
                of_constant, of_distance = of_constant + log_chance, of_distance + moved
            for a in range(count):
                top, value = (lane + 1) * height + cells[row, a], load_short(work, 2 * d + 2 + a, 0)
                store_down(block, top, row, height, value, gaussians - lane)
            store_down(scores, OF_CONSTANT * gaussians + lane, row, 1, of_constant, gaussians - lane)
            if len(mixture.rounding) or len(chunk.limits):
                store_down(scores, OF_DISTANCE * gaussians + lane, row, 1, of_distance, gaussians - lane)
            if mixture.tail < math.inf and len(chunk.limits):
                store_down(scores, OF_SCALE * gaussians + lane, row, 1, of_scale, gaussians - lane)
                store_down(scores, OF_TAIL_SLOPE * gaussians + lane, row, 1, of_tail_slope, gaussians - lane)


@internal
def add_conditional_covariances(
    rows: int, gaps: Gaps, mixture: Factored, responsibilities: Floats, scaled: Floats
) -> None:
    """Add a block's part to `Gaps.added`.

    The responsibilities times the rows' scales are in `scaled`. A row's scale cancels in its conditional covariance.
    """
    cells, kept, _, _, added, inverses, work, _, _ = gaps
    (gaussians, d), diagonal, rounding = mixture.means.shape, mixture.diagonal, mixture.rounding
    for lane in range(0, gaussians, SHORT):
        for row in range(rows):
            count = cells[row, d]
            for k in range(min(SHORT, gaussians - lane) * (count > 0)):
                goes_on = not cells[row, d + 1]
                work[2 * d, k] = responsibilities[lane + k, row] + (work[2 * d, k] if goes_on else 0.0)
                work[2 * d + 1, k] = scaled[lane + k, row] + (work[2 * d + 1, k] if goes_on else 0.0)
            if count == 0 or (row + 1 < rows and not cells[row + 1, d + 1]):
                continue
            at = kept[row, lane // SHORT]
            if at == 0:
                _invert_part(gaps, row, lane, diagonal)
            weight, mass = load_short(work, 2 * d, 0), load_short(work, 2 * d + 1, 0)
            for a in range(count):
                if diagonal:
                    _add_to(added, cells[row, a], lane, weight, load_short(inverses, at + a, 0))
                for b in range(0 if diagonal else a + 1):
                    _add_to(
                        added,
                        cells[row, a] * d + cells[row, b],
                        lane,
                        weight,
                        load_short(inverses, at + a * count + b, 0),
                    )
            for place in range(len(rounding)):
                j = cells[row, place]
                if place < count:
                    _add_to(added, j if diagonal else j * d + j, lane, mass, splat_short(-rounding[j]))
                for a in range(count * (place >= count and rounding[j] > 0 and not diagonal)):
                    store(work, a, 0, _slope(gaps, row, lane, a, j))
                    i, moved = cells[row, a], splat_short(rounding[j]) * load_short(work, a, 0)
                    _add_to(added, max(i, j) * d + min(i, j), lane, mass, moved)
                    for b in range(a + 1):
                        _add_to(added, i * d + cells[row, b], lane, mass * moved, load_short(work, b, 0))
