"""Drawing each row's component, and the missing cells that go with it."""

import math

import numpy as np

from bayesmix.bayes.density.records import (
    CONCENTRATION,
    MEAN_PRECISION,
    NOISE,
    TAIL,
    Observed,
    ScaledPrior,
    State,
)
from bayesmix.bayes.density.state import factored, factors_of, is_diagonal, precision_of, prior_mean
from bayesmix.bayes.density.weights import expected_weights, total_of
from bayesmix.data.chunk import Chunk
from bayesmix.jit.compiled import Floats, Integers, borrowed, compiled, internal
from bayesmix.mixture.kernel import kernel_pass, rounding_penalty
from bayesmix.mixture.linalg import root
from bayesmix.mixture.records import RowTerms


@internal
def choose(weights: Floats, uniform: float) -> int:
    """The index that a uniform variable picks in proportion to ``weights``."""
    left, last = uniform * total_of(weights), 0
    for k in range(len(weights)):
        if weights[k] > 0:
            left, last = left - weights[k], k
            if left < 0:
                break
    return last


@internal
def offset_of(rows: Observed, row: int, k: int) -> float:
    """What a row's log weight in slot `k` has beyond the terms that `Groups` give, less a constant of the row's own."""
    if len(rows.strays) and k == len(rows.offsets) - 1:
        return rows.offsets[k, row] + rows.strays[row] - rows.filled.shape[1] / 2 * math.log(rows.scales[row])
    return rows.offsets[k, row] if rows.offsets.size else 0.0


@internal
def offset_gain(rows: Observed, row: int, old: int, new: int) -> float:
    """What that gains from one slot to another."""
    return offset_of(rows, row, new) - offset_of(rows, row, old)


@internal
def cluster_offset_gain(rows: Observed, labels: Integers, label: int, old: int, new: int) -> float:
    """The same for all the rows that have this label."""
    gain = 0.0
    for row in range(len(labels) if rows.offsets.size else 0):
        gain += offset_gain(rows, row, old, new) if labels[row] == label else 0.0
    return gain


@compiled
def draw_labels(prior: ScaledPrior, state: State, rows: Chunk, offsets: Floats, rng: np.random.Generator) -> Integers:
    """Labels given every parameter, from the observed cells."""
    n, mixture = rows.stop, factored(prior, state)
    weights = np.zeros(len(mixture.log_weights))
    terms, labels = RowTerms(np.zeros(0), np.empty((len(weights), n))), np.zeros(n, np.int64)
    kernel_pass(rows, mixture, offsets, terms, False)
    for row in range(n):
        for k in range(len(weights)):
            weights[k] = terms.responsibilities[k, row]
        labels[row] = choose(weights, rng.random())
    return labels


@internal
def draw_missing(
    prior: ScaledPrior, state: State, observed: Observed, labels: Integers, random: bool, rng: np.random.Generator
) -> None:
    """Fill the missing cells with draws from each row's component, or unless ``random`` with their means."""
    columns, rows = observed.chunk.columns, observed.filled
    d, gaps = prior.d, np.zeros(prior.d, np.int64)
    for k in range(prior.slots):
        precision = precision_of(prior, state, k)
        for row in range(len(labels)):
            count = 0
            for i in range(d * (labels[row] == k)):
                if math.isnan(columns[i, row]):
                    gaps[count] = i
                    count += 1
            if count == 0:
                continue
            block, shift = np.zeros((count, count)), np.zeros(count)
            for a in range(count):
                for b in range(count):
                    block[a, b] = precision[gaps[a], gaps[b]]
                for j in range(d):
                    if not math.isnan(columns[j, row]):
                        shift[a] -= precision[gaps[a], j] * (columns[j, row] - state.means[k, j])
            factor = root(block)
            for a in range(count - 1, -1, -1):
                for b in range(a + 1, count):
                    shift[a] -= factor[b, a] * shift[b]
                shift[a] /= factor[a, a]
            for a in range(count):
                shift[a] += rng.standard_normal() / math.sqrt(observed.scales[row]) if random else 0.0
                for b in range(a):
                    shift[a] -= factor[a, b] * shift[b]
                shift[a] /= factor[a, a]
                rows[row, gaps[a]] = state.means[k, gaps[a]] + shift[a]


@internal
def sweep_labels(
    prior: ScaledPrior, state: State, observed: Observed, labels: Integers, rng: np.random.Generator
) -> None:
    """One Gibbs pass over the labels with the weights and means integrated out.

    Only the covariances are held fixed, so the pass is the same for every structure, and a row can found a cluster in
    an empty slot wherever it lies (compare algorithm 8 of Neal 2000). Empty slots first enter by an upper bound on
    their weight, and are evaluated only when that bound is drawn.
    """
    state, labels, observed = borrowed((state, labels, observed))
    slots, d, pull, rows, scales = prior.slots, prior.d, state.hyper[MEAN_PRECISION], observed.filled, observed.scales
    heavy, masses, penalties = prior.hyper[TAIL].learnt, np.zeros(slots + 1), np.zeros(slots)
    width, options = 1 if is_diagonal(prior) else d, slots + prior.hyper[NOISE].learnt
    factors, sizes, sums = factors_of(prior, state), np.zeros(slots + 1), np.zeros((slots + 1, d))
    for row in range(len(labels)):
        sizes[labels[row]] += 1
        masses[labels[row]] += scales[row]
        for i in range(d):
            sums[labels[row], i] += scales[row] * rows[row, i]
    peaks, heights, scores = np.zeros(slots + 1), np.zeros(slots + 1), np.zeros(slots + 1)
    shares, weights, gap = np.ones(slots + 1), np.zeros(slots + 1), np.zeros(d)
    for k in range(slots):
        penalties[k] = rounding_penalty(factors[k], False, prior.rounding)
        peaks[k] = -d / 2 * state.log_volumes[k] - penalties[k]
        heights[k] = peaks[k] - d / 2 * math.log1p(1 / (pull + sizes[k]))
        for i in range(d):
            sums[k, i] += pull * prior_mean(prior, k, i)
    process, concentration = prior.process, state.hyper[CONCENTRATION]
    for row in range(len(labels)):
        old = new = labels[row]
        height, scale = heights[old], scales[row]
        sizes[old] -= 1
        masses[old] = masses[old] - scale if sizes[old] else 0.0
        heights[old] = peaks[old] - d / 2 * math.log1p(1 / (pull + sizes[old]))
        for i in range(d):
            sums[old, i] -= scale * rows[row, i]
        if heavy:  # The heights then differ from row to row.
            vacant = math.log1p(scale / pull)
            for k in range(slots):
                widening = math.log1p(scale / (pull + masses[k])) if sizes[k] else vacant
                heights[k] = peaks[k] - (scale - 1) * penalties[k] - d / 2 * widening
        expected_weights(process, concentration, sizes[:slots], len(labels) - 1 - sizes[slots], shares)
        bounded = -1
        for attempt in range(2):
            top, scores[slots] = -math.inf, 0.0
            for k in range(slots):
                scores[k] = heights[k]
                if sizes[k] > 0 or attempt:
                    share, distance = 1 / (pull + masses[k]), 0.0
                    for i in range(d):
                        gap[i] = rows[row, i] - sums[k, i] * share
                        along = 0.0
                        for j in range(max(i + 1 - width, 0), i + 1):
                            along += factors[k, i, j] * gap[j]
                        distance += along * along
                    scores[k] -= scale * distance / (2 + 2 * scale * share)
            if attempt and rng.standard_exponential() > heights[bounded] - scores[bounded]:
                break
            for k in range(options):
                scores[k] += offset_of(observed, row, k)
                top = max(top, scores[k])
            for k in range(options):
                weights[k] = shares[k] * math.exp(scores[k] - top)
            new = bounded = choose(weights, rng.random())
            if sizes[new] > 0 or new == slots:
                break
        labels[row] = new
        sizes[new] += 1
        masses[new] += scale
        heights[new] = height if new == old else peaks[new] - d / 2 * math.log1p(1 / (pull + sizes[new]))
        for i in range(d):
            sums[new, i] += scale * rows[row, i]
