"""Drawing each row's component."""

import math

import numpy as np

from bayesmix.bayes.density.components import factored, label_count, latent_log_weight
from bayesmix.bayes.density.levels import has_known_label
from bayesmix.bayes.density.means import prior_mean
from bayesmix.bayes.density.records import (
    CONCENTRATION,
    MEAN_PRECISION,
    Observed,
    ScaledPrior,
    State,
)
from bayesmix.bayes.density.state import factors_of, is_diagonal
from bayesmix.bayes.density.weights import expected_weights
from bayesmix.data.chunk import Chunk
from bayesmix.jit.compiled import Floats, Integers, compiled, internal
from bayesmix.jit.simd import SHORT, exp, fma, load_short, log, maximum, splat_short, store, total
from bayesmix.mixture.kernel import kernel_pass, rounding_penalty
from bayesmix.mixture.linalg import aligned_zeros, whole_vectors
from bayesmix.mixture.records import RowTerms

# Lines of numbers by slot. Each discrete variable has one of the last.
_MASS, _PEAK, _PENALTY, _SCORE, _SEEN = range(5)


@internal
def offset_of(rows: Observed, row: int, k: int) -> float:
    """What a row's log weight in slot `k` has beyond the terms that `Groups` give, less a constant of the row's own."""
    return rows.offsets[k, row] + latent_log_weight(rows, row, k) if rows.offsets.size else 0.0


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
def draw_labels(
    prior: ScaledPrior, state: State, rows: Chunk, offsets: Floats, rng: np.random.Generator
) -> tuple[Integers, float]:
    """Labels given every parameter, from the observed cells; and the log-likelihood."""
    terms, labels = RowTerms(np.zeros(0), np.zeros((0, 0)), np.empty(rows.stop)), np.empty(rows.stop, np.int64)
    for row in range(rows.stop):
        terms.picks[row] = rng.random()
    value = kernel_pass(rows, factored(prior, state), offsets, terms, False).log_likelihood
    for row in range(rows.stop):
        labels[row] = int(terms.picks[row])
    return labels, value


@internal
def _count_row(
    observed: Observed, row: int, k: int, sign: float, sizes: Floats, lines: Floats, sums: Floats, levels: Floats
) -> None:
    """Add a row to a slot's size, mass, sums and levels, or take it away."""
    for line in range(len(lines) - _SEEN):
        code = observed.chunk.codes[line, row]
        if code:
            levels[code, k] += sign
            lines[_SEEN + line, k] += sign
    sizes[k] += sign
    lines[_MASS, k] += sign * observed.scales[row]
    for i in range(len(sums)):
        sums[i, k] += sign * observed.scales[row] * observed.filled[row, i]


@internal
def sweep_labels(
    prior: ScaledPrior, state: State, observed: Observed, labels: Integers, rng: np.random.Generator
) -> None:
    """One Gibbs pass over the labels with the weights, means and levels' probabilities integrated out.

    Only the covariances are held fixed, so the pass is the same for every structure, and a row can found a cluster in
    an empty slot wherever it lies (compare algorithm 8 of Neal 2000). The slots run along the lines of the arrays.
    """
    slots, d, mean_precision, rows, scales = (
        prior.slots,
        prior.d,
        state.hyper[MEAN_PRECISION],
        observed.filled,
        observed.scales,
    )
    codes, variables = observed.chunk.codes, len(prior.bounds) - 1
    width, lanes, options = 1 if is_diagonal(prior) else d, whole_vectors(slots + 1), label_count(prior)
    factors, sums, lines = (
        aligned_zeros(d * width, lanes),
        aligned_zeros(d, lanes),
        aligned_zeros(_SEEN + variables, lanes),
    )
    levels = aligned_zeros(prior.bounds[-1] + 1, lanes)  # With the prior's, as are the rows that have each variable.
    for line in range(variables):
        first, last = prior.bounds[line], prior.bounds[line + 1]
        lines[_SEEN + line].fill(prior.level_strengths[first] * (last - first))
        for level in range(first, last):
            levels[level + 1].fill(prior.level_strengths[level])
    # Line k of `own` marks slot k, and of `shares` has the weights without one of its rows, unless that is `stale`.
    own, shares, stale = aligned_zeros(slots + 1, lanes), aligned_zeros(slots + 1, lanes), np.ones(slots + 1)
    sizes, gaps, roots = np.zeros(slots + 1), aligned_zeros(d, SHORT), factors_of(prior, state)
    lines[_MASS].fill(mean_precision)
    for k in range(slots):
        own[k, k], lines[_PEAK, k] = 1.0, -d / 2 * state.log_volumes[k]
        lines[_PENALTY, k] = rounding_penalty(roots[k], False, prior.rounding)
        for i in range(d):
            sums[i, k] = mean_precision * prior_mean(prior, k)[i]
            for j in range(max(i + 1 - width, 0), i + 1):
                factors[i * width + j % width, k] = roots[k, i, j]
    for row in range(len(labels)):
        _count_row(observed, row, labels[row], 1.0, sizes, lines, sums, levels)
    for row in range(len(labels)):
        if has_known_label(prior, codes, row):
            continue
        # Nothing is written unless the row moves, so that the processor can work on several rows at once.
        old, scale, one = labels[row], splat_short(scales[row]), splat_short(1.0)
        if stale[old]:
            sizes[old] -= 1
            expected_weights(
                prior, state.hyper[CONCENTRATION], sizes[:slots], len(labels) - 1 - sizes[slots], shares[old]
            )
            sizes[old] += 1
            stale[old], shares[old, slots] = 0.0, options - slots
        for lane in range(0, slots, SHORT):
            mass, distance = load_short(lines, _MASS, lane), splat_short(0.0)
            share = one / maximum(mass - scale * load_short(own, old, lane), splat_short(mean_precision))
            for i in range(d):
                gap = (splat_short(rows[row, i]) * mass - load_short(sums, i, lane)) * share
                store(gaps, i, 0, gap)
                along = gap * load_short(factors, i * width + min(i, width - 1), lane)
                for j in range(i if width > 1 else 0):
                    along = fma(load_short(factors, i * width + j, lane), load_short(gaps, j, 0), along)
                distance = fma(along, along, distance)
            widening = fma(scale, share, one)
            loss = fma(distance / widening, splat_short(0.5), load_short(lines, _PENALTY, lane))
            score, chance = fma(log(widening), splat_short(-d / 2), load_short(lines, _PEAK, lane)) - loss * scale, one
            for line in range(variables):
                code = codes[line, row]
                if code:
                    mine = load_short(own, old, lane)
                    others = load_short(lines, _SEEN + line, lane) - mine
                    chance = chance * (load_short(levels, code, lane) - mine) / others
                if line % 16 == 15 or line == variables - 1:
                    score, chance = score + log(chance), one
            store(lines, _SCORE, lane, score)
        top = -math.inf
        for k in range(options):
            if observed.offsets.size:
                lines[_SCORE, k] = (lines[_SCORE, k] if k < slots else 0.0) + offset_of(observed, row, k)
            top = lines[_SCORE, k] if lines[_SCORE, k] > top else top
        left = 0.0
        for lane in range(0, options, SHORT):
            lead = splat_short(0.0) - maximum(splat_short(top) - load_short(lines, _SCORE, lane), splat_short(0.0))
            weights = exp(lead) * load_short(shares, old, lane)
            store(lines, _SCORE, lane, weights)
            left += total(weights)
        new, left = old, left * rng.random() - lines[_SCORE, old]
        for k in range(options if left > 0 else 0):
            if k != old and left > 0 and lines[_SCORE, k] > 0:
                new, left = k, left - lines[_SCORE, k]
        if new != old:
            labels[row] = new
            stale.fill(1.0)
            _count_row(observed, row, old, -1.0, sizes, lines, sums, levels)
            _count_row(observed, row, new, 1.0, sizes, lines, sums, levels)
