"""The one pass over the rows: a mixture's log-likelihood and sufficient statistics.

The statistics are EM's E-step (Dempster, Laird and Rubin 1977) and give the log-likelihood's exact gradient. They add
across rows, so threads and partitions each take a share. All functions here are single-threaded and can be called from
other compiled code.

*Offsets* are terms that are added to each row's log density under each component: a (K, rows) array for the rows of
a chunk, a (K, 1) array for all of them alike, or an empty one. A background's density enters in this way. So do
the levels of discrete variables, whose offsets are made here a block at a time.
"""

import math

import numpy as np

from bayesmix.data.chunk import Chunk
from bayesmix.jit.compiled import compiled, internal
from bayesmix.jit.simd import (
    LANES,
    WIDTH,
    add_quarters,
    exp,
    fma,
    is_below,
    load,
    load_repeated,
    load_stacked,
    log,
    maximum,
    splat,
    store,
    total,
)
from bayesmix.mixture.levels import count_levels, prepare_levels, score_levels
from bayesmix.mixture.linalg import aligned
from bayesmix.mixture.missing import (
    HALF_LOG_2PI,
    OF_CONSTANT,
    OF_DISTANCE,
    OF_SCALE,
    OF_TAIL_SLOPE,
    add_conditional_covariances,
    fill_block,
    find_gaps,
    prepare_gaps,
)
from bayesmix.mixture.records import Factored, RowTerms, Statistics
from bayesmix.mixture.tails import tail_constant, thicken, weigh_scales, write_cell_terms

BLOCK = 256  # Rows worked on together, few enough to stay in the processor's nearest caches.
_STRIDE = BLOCK + 8  # Not a power of two, so that the lines of a block do not compete for the same cache sets.
_FAINT, _LOST = -20.0, 40.0  # A log weight worth testing; and a log ratio that double precision cannot show.


@internal
def _workspace(lines: int) -> np.ndarray:
    return aligned(lines, _STRIDE)


@internal
def _add_line(target: np.ndarray, line: int, source: np.ndarray, other: int, padded: int) -> None:
    for row in range(0, padded, WIDTH):
        store(target, line, row, load(target, line, row) + load(source, other, row))


@internal
def _score(
    block: np.ndarray,
    top: int,
    padded: int,
    k: int,
    constant: float,
    centres: np.ndarray,
    factors: np.ndarray,
    diagonal: bool,
    scores: np.ndarray,
) -> None:
    """Write ``constant - |F x - F mean|^2 / 2`` to ``scores[k]``, for the data from line `top` of the block."""
    _, d, width = factors.shape
    for row in range(0, padded, WIDTH):
        distance = splat(0.0)
        if diagonal:
            for i in range(d):
                z = fma(splat(factors[k, i, min(i, width - 1)]), load(block, top + i, row), splat(centres[k, i]))
                distance = fma(z, z, distance)
        else:
            if d % 2:
                z = fma(splat(factors[k, 0, 0]), load(block, top, row), splat(centres[k, 0]))
                distance = z * z
            # Two lines of the factor at a time share each load of the data.
            for i in range(d % 2, d, 2):
                upper = splat(centres[k, i])
                lower = fma(splat(factors[k, i + 1, i + 1]), load(block, top + i + 1, row), splat(centres[k, i + 1]))
                for j in range(i + 1):
                    x = load(block, top + j, row)
                    upper = fma(splat(factors[k, i, j]), x, upper)
                    lower = fma(splat(factors[k, i + 1, j]), x, lower)
                distance = fma(lower, lower, fma(upper, upper, distance))
        store(scores, k, row, fma(distance, splat(-0.5), splat(constant)))


@internal
def _least_best(scores: np.ndarray, live: np.ndarray, alive: int, padded: int) -> float:
    """The least over the rows of their best score among the first `alive` of the `live` components."""
    least, line, depth = math.inf, len(scores) - 1, splat(-math.inf)
    for row in range(0, padded, WIDTH):
        largest = splat(-math.inf)
        for place in range(alive):
            largest = maximum(load(scores, live[place], row), largest)
        depth = maximum(splat(0.0) - largest, depth)
    store(scores, line, 0, depth)
    for row in range(WIDTH):
        least = min(least, -scores[line, row])
    return least


@internal
def _normalise(scores: np.ndarray, live: np.ndarray, alive: int, padded: int) -> tuple[float, float]:
    """Turn the live scores into responsibilities times the row weights, which are in the last line but one.

    The last receives the log densities. Returns the classification log-likelihood, and what the log-likelihood has
    beyond it.
    """
    largest_sum, excess_sum, last = splat(0.0), splat(0.0), len(scores) - 1
    for row in range(0, padded, WIDTH):
        largest = load(scores, live[0], row)
        for place in range(1, alive):
            largest = maximum(load(scores, live[place], row), largest)
        density = splat(0.0)
        for place in range(alive):
            term = exp(load(scores, live[place], row) - largest)
            store(scores, live[place], row, term)
            density = density + term
        weight = load(scores, last - 1, row)
        largest_sum = fma(weight, largest, largest_sum)
        excess = log(density)
        excess_sum = fma(weight, excess, excess_sum)
        store(scores, last, row, largest + excess)
        share = weight / density
        for place in range(alive):
            store(scores, live[place], row, load(scores, live[place], row) * share)
    return total(largest_sum), total(excess_sum)


@internal
def _pick(scores: np.ndarray, live: np.ndarray, alive: int, rows: int, picks: np.ndarray) -> None:
    """Replace each uniform number in `picks` by the component on which it falls. The line of weights is used up."""
    line = len(scores) - 2
    for row in range(rows):
        scores[line, row] = picks[row]
    for row in range(0, rows, WIDTH):
        uniform, level, label = load(scores, line, row), splat(0.0), splat(live[0])
        for place in range(1, alive):
            level = level + load(scores, live[place - 1], row)
            label = fma(is_below(level, uniform), splat(live[place] - live[place - 1]), label)
        store(scores, line, row, label)
    for row in range(rows):
        picks[row] = scores[line, row]


@internal
def _add_moments(
    block: np.ndarray,
    top: int,
    padded: int,
    k: int,
    means: np.ndarray,
    diagonal: bool,
    responsibilities: np.ndarray,
    weighted: np.ndarray,
    sums: np.ndarray,
    products: np.ndarray,
) -> None:
    """Add component k's sums of ``r (x_i - mean_i)`` and, for j <= i, of ``r (x_i - mean_i) x_j``.

    With `diagonal` the products are the sums of ``r (x_i - mean_i)^2``, in column 0.
    """
    d = means.shape[1]
    for i in range(d):
        mean, first, second = splat(means[k, i]), splat(0.0), splat(0.0)
        for row in range(0, padded, WIDTH):
            deviation = load(block, top + i, row) - mean
            term = deviation * load(responsibilities, k, row)
            first = first + term
            if diagonal:
                second = fma(term, deviation, second)
            else:
                store(weighted, i, row, term)
        sums[k, i] += total(first)
        if diagonal:
            products[k * d + i, 0] += total(second)
    if diagonal:
        return
    # Tiles of two by four sums stay in registers.
    for j in range(0, d, 4):
        for i in range(j, d, 2):
            upper, lower, below = splat(0.0), splat(0.0), min(i + 1, d - 1)
            for row in range(0, padded, LANES):
                x = load_stacked(block, top + j, row)
                upper = fma(load_repeated(weighted, i, row), x, upper)
                lower = fma(load_repeated(weighted, below, row), x, lower)
            add_quarters(products, k * d + i, j, upper)
            if below > i:
                add_quarters(products, k * d + below, j, lower)


@internal
def rounding_penalty(factor: np.ndarray, diagonal: bool, rounding: np.ndarray) -> float:
    """What a complete row's log density loses when averaged over its rounding error: ``tr(precision @ error) / 2``."""
    loss = 0.0
    for i in range(len(rounding)):
        for j in range(i if diagonal else 0, i + 1):
            loss += factor[i, min(j, factor.shape[1] - 1)] ** 2 * rounding[j]
    return loss / 2


@compiled
def kernel_pass(chunk: Chunk, mixture: Factored, offsets: np.ndarray, out: RowTerms, moments: bool) -> Statistics:
    """The statistics of a chunk of rows, and in `out` each row's own terms. Without `moments`, no counts or sums."""
    columns, row_weights, missing, start, stop, _, limits = chunk
    log_weights, means, factors, diagonal, rounding, tail, log_levels = mixture
    gaussians, d, width = factors.shape
    components, height = len(log_weights), (d + 3) // 4 * 4
    block = _workspace(height * (gaussians + 1 if missing else 1))
    scores, weighted = _workspace(components + 2), _workspace(d)
    counts, sums, scatters = np.zeros(components), np.zeros((gaussians, d)), np.zeros((gaussians, d, width))
    products = np.zeros((gaussians * d, 1 if diagonal else height))
    constants, centres, masses = np.zeros(gaussians), np.zeros((gaussians, d)), np.zeros(gaussians)
    heavy, penalties = tail < math.inf, np.zeros(gaussians)
    scaled = _workspace(2 * gaussians + 3) if heavy else scores  # The responsibilities times the rows' scales
    for k in range(gaussians):
        penalties[k] = rounding_penalty(factors[k], diagonal, rounding)
        constants[k] = log_weights[k] - (0.0 if heavy else penalties[k]) - d * HALF_LOG_2PI
        for i in range(d):
            pivot = factors[k, i, min(i, width - 1)]
            constants[k] += math.log(pivot)
            centres[k, i] = -pivot * means[k, i]
            for j in range(0 if diagonal else i):
                centres[k, i] -= factors[k, i, j] * means[k, j]
    gaps, live = prepare_gaps(chunk, mixture, BLOCK * missing), np.zeros(components, np.int64)
    levels, level_counts = prepare_levels(log_levels, BLOCK), np.zeros((gaussians, log_levels.shape[1]))
    corrections = _workspace(4 * gaussians) if missing else scores
    classification = excess = tail_slope = 0.0

    for first in range(start, stop, BLOCK):
        rows = min(BLOCK, stop - first)
        padded, whole = (rows + WIDTH - 1) // WIDTH * WIDTH, rows // WIDTH * WIDTH
        for j in range(d):
            for row in range(0, whole, WIDTH):
                store(block, j, row, load(columns, j, first + row))
            for row in range(whole, padded):  # The padding repeats the last row, with no weight.
                block[j, row] = columns[j, first + min(row, rows - 1)]
        for j in range(d, height):
            for row in range(0, padded, WIDTH):
                store(block, j, row, splat(0.0))
        incomplete = missing and find_gaps(chunk, first, block, padded, gaps.cells)
        if heavy and (missing or first == start):
            write_cell_terms(block, d, padded, missing, tail, scaled)
        if incomplete:
            for k in range(gaussians):
                for row in range(0, padded, WIDTH):
                    for j in range(height):
                        store(block, (k + 1) * height + j, row, load(block, j, row))
            fill_block(chunk, first, block, height, padded, gaps, mixture, corrections)
        score_levels(chunk, first, rows, padded, levels)

        # Components of next to no weight go last, and are left out if even their peak is lost in every row's density.
        # A row's own memberships must not depend on the rows beside it, so then none is left out.
        alive, floor = 0, math.nan
        for turn in range(2 * components):
            k = turn % components
            faint = log_weights[k] < _FAINT and k < gaussians and not (incomplete or len(out.responsibilities))
            if faint != (turn >= components):
                continue
            lost = log_weights[k] == -math.inf
            if faint and not lost:
                floor = floor if floor > -math.inf else _least_best(scores, live, alive, padded)
                lift = 0.0
                for row in range(min(rows, offsets.shape[1]) if k < len(offsets) else 0):
                    lift = max(lift, offsets[k, (first - start) * (offsets.shape[1] > 1) + row])
                lost = constants[k] + lift + (tail_constant(tail, d) if heavy else 0.0) < floor - _LOST
            if lost or k >= gaussians:
                for row in range(0, padded, WIDTH):
                    store(scores, k, row, splat(0.0 if lost else log_weights[k]))
                if lost:
                    continue
            else:
                top, constant = (k + 1) * height if incomplete else 0, -penalties[k] if heavy else constants[k]
                _score(block, top, padded, k, constant, centres, factors, diagonal, scores)
                if incomplete and (len(rounding) or len(limits)):
                    _add_line(scores, k, corrections, OF_DISTANCE * gaussians + k, padded)
                if heavy:
                    thicken(scores, k, padded, constants[k], tail, scaled)
                if incomplete:
                    _add_line(scores, k, corrections, OF_CONSTANT * gaussians + k, padded)
                if incomplete and heavy and len(limits):
                    _add_line(scaled, k, corrections, OF_SCALE * gaussians + k, padded)
                    _add_line(scaled, gaussians + k, corrections, OF_TAIL_SLOPE * gaussians + k, padded)
                for row in range(padded if log_levels.size else 0):
                    scores[k, row] += levels.by_row[row, k]
            live[alive], alive = k, alive + 1
            if k < len(offsets):
                for row in range(0, padded if offsets.shape[1] == 1 else whole, WIDTH):
                    offset = splat(offsets[k, 0]) if offsets.shape[1] == 1 else load(offsets, k, first - start + row)
                    store(scores, k, row, load(scores, k, row) + offset)
                for row in range(whole, padded if offsets.shape[1] > 1 else 0):
                    scores[k, row] += offsets[k, first - start + min(row, rows - 1)]

        for row in range(0, padded, WIDTH):
            store(scores, components, row, splat(1.0))
        for row in range(rows if len(row_weights) else 0):
            scores[components, row] = row_weights[first + row]
        for row in range(rows, padded):
            scores[components, row] = 0.0
        best, rest = _normalise(scores, live, alive, padded)
        classification += best
        excess += rest
        for row in range(rows if len(out.log_densities) else 0):
            out.log_densities[first - start + row] = scores[components + 1, row]
        for k in range(len(out.responsibilities)):
            target, source = out.responsibilities[k, first - start :], scores[k]
            for row in range(rows):
                target[row] = source[row]
        if len(out.picks):
            _pick(scores, live, alive, rows, out.picks[first - start :])
        if not moments:
            continue

        for k in live[:alive]:
            lanes = splat(0.0)
            for row in range(0, padded, WIDTH):
                lanes = lanes + load(scores, k, row)
            count = total(lanes)
            counts[k] += count
            if k < gaussians and count != 0:
                mass, slope = weigh_scales(scores, k, padded, scaled) if heavy else (count, 0.0)
                masses[k] += mass
                tail_slope += slope
                top = (k + 1) * height if incomplete else 0
                _add_moments(block, top, padded, k, means, diagonal, scaled, weighted, sums, products)
        if incomplete:
            add_conditional_covariances(rows, gaps, mixture, scores, scaled)
        count_levels(chunk, first, rows, scores, gaussians, levels)

    for k in range(gaussians):
        for level in range(log_levels.shape[1]):
            level_counts[k, level] = levels.counts[level + 1, k]
        for i in range(d if counts[k] != 0 else 0):
            if diagonal:
                scatters[k, i, min(i, width - 1)] += products[k * d + i, 0] + (gaps.added[i, k] if missing else 0.0)
            for j in range(0 if diagonal else i + 1):
                scatters[k, i, j] = products[k * d + i, j] - sums[k, i] * means[k, j]
                scatters[k, i, j] += gaps.added[i * d + j, k] if missing else 0.0
                scatters[k, j, i] = scatters[k, i, j]
            if len(rounding):
                scatters[k, i, min(i, width - 1)] += masses[k] * rounding[i]
    return Statistics(classification + excess, classification, counts, masses, sums, scatters, tail_slope, level_counts)


@compiled
def accumulate(chunk: Chunk, mixture: Factored, offsets: np.ndarray) -> Statistics:
    """The statistics of a chunk of rows."""
    return kernel_pass(chunk, mixture, offsets, RowTerms(np.zeros(0), np.zeros((0, 0)), np.zeros(0)), True)
