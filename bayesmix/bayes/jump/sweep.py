"""One Gibbs pass over the labels, with the weights, the means and the levels' probabilities integrated out.

In many columns a covariance fits its own rows so closely that it holds them in place. So where full covariances are
conjugate they can be integrated out too, and a row's density in each cluster is Student's t (algorithm 3 of Neal 2000).
Otherwise they are held fixed, and an empty slot offers one from the prior (compare his algorithm 8).

The slots run along the lines of the arrays, so that several are scored at once.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesmix.bayes.density.components import label_count
from bayesmix.bayes.density.levels import has_known_label
from bayesmix.bayes.density.means import prior_mean
from bayesmix.bayes.density.records import (
    CONCENTRATION,
    DEGREES,
    MEAN_PRECISION,
    TAIL,
    Observed,
    ScaledPrior,
    State,
    Sweep,
)
from bayesmix.bayes.density.scalars import accepts, total_of
from bayesmix.bayes.density.state import factors_of, is_collapsible, is_diagonal
from bayesmix.bayes.density.weights import expected_weights
from bayesmix.bayes.jump.conditionals import posterior_scale
from bayesmix.bayes.jump.groups import tally
from bayesmix.bayes.jump.labels import offset_of
from bayesmix.jit.compiled import Floats, Integers, internal
from bayesmix.jit.simd import SHORT, exp, fma, load_short, log, maximum, splat_short, store, total
from bayesmix.mixture.kernel import rounding_penalty
from bayesmix.mixture.linalg import add_line, aligned_zeros, assign, cholesky, invert_lower, whole_vectors

_STRAY_SCALE = 0.15  # A row with a smaller scale lies far out in the tail of Student's t.
_STRAY_STEPS, _STRAY_STRIDE = 6, 1.5  # Of a random walk on the log of its scale

# Lines of numbers by slot. Each discrete variable has one of the last.
(
    _MASS,  # The rows' summed scales, with the mean precision
    _PEAK,  # The log density at the mean, for a row from outside
    _OWN_PEAK,  # What that gains for one of the slot's own rows
    _PENALTY,  # For a row's rounding error
    _DEGREES,  # Of an integrated covariance, given the rows
    _LOG_DET,  # Of its scale
    _LOSS,  # What the row's log density lacks of the peak
    _SCORE,  # The row's log density
    _WEIGHT,  # The row's conditional probability, but for a common factor
    _SEEN,  # The rows that have the variable, with the prior's
) = range(10)


class Slots(NamedTuple):
    """What the sweep keeps of each slot as the rows move.

    Attributes
    ----------
    sizes : (slots + 1,) array
    lines, sums, levels : arrays with the slots along their lines
        The numbers that are named above; the scaled rows' sum; and the rows of each level code. All count the prior's.
    factors : (d * width, lanes) array
        The factor of each precision, or of the inverse of each of the `scales`. A diagonal one has a width of 1.
    scales : (slots, d, d) array, or an empty one
        The inverse Wishart scale of each covariance given its rows, if that is integrated out.
    marks : (slots + 1, lanes) array
        Line k is 1 at slot k.
    shares, is_stale : (slots + 1, lanes) and (slots + 1,) arrays
        Line k has the expected weights without one of slot k's rows, unless it is stale.
    gaps : (d, SHORT) array
        Room to work in.
    """

    sizes: Floats
    lines: Floats
    sums: Floats
    levels: Floats
    factors: Floats
    scales: Floats
    marks: Floats
    shares: Floats
    is_stale: Floats
    gaps: Floats


@internal
def collapses(prior: ScaledPrior, plan: Sweep) -> bool:
    """Whether the sweep integrates the covariances out."""
    return plan.collapsed and is_collapsible(prior)


@internal
def _write_factor(prior: ScaledPrior, slots: Slots, k: int, factor: Floats) -> None:
    width = 1 if is_diagonal(prior) else prior.d
    slots.lines[_PENALTY, k] = rounding_penalty(factor, False, prior.rounding)
    for i in range(prior.d):
        for j in range(max(i + 1 - width, 0), i + 1):
            slots.factors[i * width + j % width, k] = factor[i, j]


@internal
def _write_predictive(prior: ScaledPrior, state: State, slots: Slots, k: int) -> None:
    """Work out a slot's predictive density from its size and its inverse Wishart scale."""
    d, degrees, lower, log_det = prior.d, state.hyper[DEGREES] + slots.sizes[k], cholesky(slots.scales[k]), 0.0
    for i in range(d):
        log_det += 2 * math.log(lower[i, i])
    _write_factor(prior, slots, k, invert_lower(lower))
    height = math.lgamma((degrees + 1) / 2) - math.lgamma((degrees + 1 - d) / 2)
    own_height = math.lgamma(degrees / 2) - math.lgamma((degrees - d) / 2) if slots.sizes[k] else height
    slots.lines[_PEAK, k], slots.lines[_OWN_PEAK, k] = height + (d * math.log(2) - log_det) / 2, own_height - height
    slots.lines[_DEGREES, k], slots.lines[_LOG_DET, k] = degrees, log_det


@internal
def _count_row(slots: Slots, rows: Observed, row: int, k: int, sign: float) -> None:
    """Add a row to a slot's size, mass, sums and levels, or take it away."""
    for line in range(len(slots.lines) - _SEEN):
        code = rows.chunk.codes[line, row]
        if code:
            slots.levels[code, k] += sign
            slots.lines[_SEEN + line, k] += sign
    slots.sizes[k] += sign
    slots.lines[_MASS, k] += sign * rows.scales[row]
    for i in range(len(slots.sums)):
        slots.sums[i, k] += sign * rows.scales[row] * rows.filled[row, i]


@internal
def _move_row(prior: ScaledPrior, state: State, slots: Slots, rows: Observed, row: int, k: int, sign: float) -> None:
    """The same, together with the scale of a covariance that is integrated out."""
    slots.is_stale.fill(1.0)
    if not k < len(slots.scales):
        _count_row(slots, rows, row, k, sign)
        return
    d, scale, mass, signed = prior.d, slots.scales[k], slots.lines[_MASS, k], sign * rows.scales[row]
    gap = np.zeros((1, d))
    for i in range(d):
        gap[0, i] = rows.filled[row, i] - slots.sums[i, k] / mass
    _count_row(slots, rows, row, k, sign)
    for i in range(d):
        if slots.sizes[k]:
            add_line(scale, i, signed * mass / (mass + signed) * gap[0, i], gap, 0, d)
            scale[i, i] += signed * prior.rounding[i]
        else:  # Exactly the prior's, without the rounding errors of the rows that have come and gone
            scale[i].fill(0.0)
            add_line(scale, i, state.hyper[DEGREES], state.center, i, d)
            slots.lines[_MASS, k] = state.hyper[MEAN_PRECISION]
            slots.sums[i, k] = state.hyper[MEAN_PRECISION] * prior_mean(prior, k)[i]
    _write_predictive(prior, state, slots, k)


@internal
def _slots_of(prior: ScaledPrior, state: State, rows: Observed, labels: Integers, collapsed: bool) -> Slots:
    """The slots as they are under these labels."""
    count, d, variables, lanes = prior.slots, prior.d, len(prior.bounds) - 1, whole_vectors(prior.slots + 1)
    slots = Slots(
        np.zeros(count + 1),
        aligned_zeros(_SEEN + variables, lanes),
        aligned_zeros(d, lanes),
        aligned_zeros(prior.bounds[-1] + 1, lanes),
        aligned_zeros(d if is_diagonal(prior) else d * d, lanes),
        np.zeros((count if collapsed else 0, d, d)),
        aligned_zeros(count + 1, lanes),
        aligned_zeros(count + 1, lanes),
        np.ones(count + 1),
        aligned_zeros(d, SHORT),
    )
    for line in range(variables):
        first, last = prior.bounds[line], prior.bounds[line + 1]
        slots.lines[_SEEN + line].fill(prior.level_strengths[first] * (last - first))
        for level in range(first, last):
            slots.levels[level + 1].fill(prior.level_strengths[level])
    slots.lines[_MASS].fill(state.hyper[MEAN_PRECISION])
    for k in range(count):
        slots.marks[k, k] = 1.0
        for i in range(d):
            slots.sums[i, k] = state.hyper[MEAN_PRECISION] * prior_mean(prior, k)[i]
    for row in range(len(labels)):
        _count_row(slots, rows, row, labels[row], 1.0)
    if collapsed:
        groups = tally(prior, rows, labels)
        for k in range(count):
            assign(slots.scales[k], posterior_scale(prior, state, state.center, groups, k))
            _write_predictive(prior, state, slots, k)
    else:
        factors = factors_of(prior, state)
        for k in range(count):
            _write_factor(prior, slots, k, factors[k])
            slots.lines[_PEAK, k] = -d / 2 * state.log_volumes[k]
    return slots


@internal
def _weigh_row(
    prior: ScaledPrior, state: State, slots: Slots, rows: Observed, row: int, old: int, power: float
) -> tuple[float, float]:
    """Write the weight of each label for a row that is now in slot `old`, given the other rows.

    Returns their sum, and the log density by which they were scaled.
    """
    sizes, lines, sums, levels, factors, scales, marks, shares, is_stale, gaps = slots
    d, count, options, variables = prior.d, prior.slots, label_count(prior), len(prior.bounds) - 1
    width, scale, one = 1 if is_diagonal(prior) else d, splat_short(rows.scales[row]), splat_short(1.0)
    if is_stale[old]:
        sizes[old] -= 1
        others = len(rows.scales) - 1 - sizes[count]
        expected_weights(prior, state.hyper[CONCENTRATION], sizes[:count], others, shares[old])
        sizes[old] += 1
        is_stale[old], shares[old, count] = 0.0, options - count
    for lane in range(0, count, SHORT):
        mass, mine, distance = load_short(lines, _MASS, lane), load_short(marks, old, lane), splat_short(0.0)
        share = one / maximum(mass - scale * mine, splat_short(state.hyper[MEAN_PRECISION]))
        for i in range(d):
            gap = (splat_short(rows.filled[row, i]) * mass - load_short(sums, i, lane)) * share
            store(gaps, i, 0, gap)
            along = gap * load_short(factors, i * width + min(i, width - 1), lane)
            for j in range(i if width > 1 else 0):
                along = fma(load_short(factors, i * width + j, lane), load_short(gaps, j, 0), along)
            distance = fma(along, along, distance)
        widening, peak = fma(scale, share, one), load_short(lines, _PEAK, lane)
        half_distance, penalty = distance / widening * splat_short(0.5), load_short(lines, _PENALTY, lane)
        if len(scales):
            # The row would enlarge another slot's scale, and would shrink its own slot's by leaving.
            sign = one - mine - mine
            growth = maximum(fma(sign * scale, half_distance + half_distance, one), splat_short(1e-300))
            half_log_growth = fma(sign * splat_short(0.5), log(growth), penalty * scale)
            loss = (load_short(lines, _DEGREES, lane) + sign) * half_log_growth
            peak = fma(mine, load_short(lines, _OWN_PEAK, lane), peak)
            store(lines, _LOSS, lane, loss)
        else:
            loss = (half_distance + penalty) * scale
        score, chance = fma(log(widening), splat_short(-d / 2), peak) - loss, one
        for line in range(variables):
            code = rows.chunk.codes[line, row]
            if code:
                others = load_short(lines, _SEEN + line, lane) - mine
                chance = chance * (load_short(levels, code, lane) - mine) / others
            if line % 16 == 15 or line == variables - 1:
                score, chance = score + log(chance), one
        store(lines, _SCORE, lane, score)
    top = -math.inf
    for k in range(options):
        if rows.offsets.size:
            lines[_SCORE, k] = (lines[_SCORE, k] if k < count else 0.0) + offset_of(rows, row, k)
        top = lines[_SCORE, k] if lines[_SCORE, k] > top else top
    whole = 0.0
    for lane in range(0, options, SHORT):
        lag = maximum(splat_short(top) - load_short(lines, _SCORE, lane), splat_short(0.0))
        weights = exp(splat_short(-power) * lag) * load_short(shares, old, lane)
        store(lines, _WEIGHT, lane, weights)
        whole += total(weights)
    return whole, top


@internal
def _log_chance(slots: Slots, old: int, k: int, whole: float, top: float, power: float) -> float:
    """The log probability of label `k` for the row that was last weighed, from slot `old`."""
    return power * (slots.lines[_SCORE, k] - top) + math.log(slots.shares[old, k] / whole)


@internal
def _approximate_loss(slots: Slots, k: int, sign: float) -> float:
    """Minus the log evidence of an integrated covariance with the last row added or taken away, as it was weighed.

    It leaves out the terms that depend on the size alone.
    """
    if not k < len(slots.scales):
        return 0.0
    return (slots.lines[_DEGREES, k] + sign) * slots.lines[_LOG_DET, k] / 2 + sign * slots.lines[_LOSS, k]


@internal
def _exact_loss(slots: Slots, k: int) -> float:
    """The same as the slot now is."""
    return slots.lines[_DEGREES, k] * slots.lines[_LOG_DET, k] / 2 if k < len(slots.scales) else 0.0


@internal
def _draw_label(slots: Slots, options: int, likely: int, whole: float, rng: np.random.Generator) -> int:
    """A label for the row that was last weighed. A `likely` one is looked at first."""
    label, left = likely, whole * rng.random() - slots.lines[_WEIGHT, likely]
    for k in range(options if left > 0 else 0):
        if k != likely and left > 0 and slots.lines[_WEIGHT, k] > 0:
            label, left = k, left - slots.lines[_WEIGHT, k]
    return label


@internal
def _is_stray(prior: ScaledPrior, slots: Slots, rows: Observed, row: int, label: int) -> bool:
    """Whether a row is noise, is alone in its cluster, or lies far out in its tail."""
    return label == prior.slots or slots.sizes[label] == 1 or rows.scales[row] < _STRAY_SCALE


@internal
def _move_stray(
    prior: ScaledPrior, state: State, slots: Slots, rows: Observed, row: int, old: int, rng: np.random.Generator
) -> int:
    """Under Student's t, update a stray row's scale with its label summed out, and return a new label.

    The row needs a small scale in a cluster's tail and an ordinary one elsewhere, so either alone would pin the other.
    The move is refused if the row would cease to be a stray, since its reverse would not be tried.
    """
    tail, before, aside = state.hyper[TAIL], rows.scales[row], prior.slots
    gain = _exact_loss(slots, old)
    _move_row(prior, state, slots, rows, row, old, -1.0)
    _move_row(prior, state, slots, rows, row, aside, 1.0)
    scale, height = before, -math.inf
    for step in range(_STRAY_STEPS + 1):
        rows.scales[row] = scale * math.exp(_STRAY_STRIDE * rng.standard_normal()) if step else scale
        whole, top = _weigh_row(prior, state, slots, rows, row, aside, 1.0)
        if not step:
            gain -= _approximate_loss(slots, old, 1.0)
        trial = top + math.log(whole) + (tail + prior.d) / 2 * math.log(rows.scales[row]) - tail / 2 * rows.scales[row]
        if accepts(trial - height, rng):
            scale, height = rows.scales[row], trial
    rows.scales[row] = scale
    whole, _ = _weigh_row(prior, state, slots, rows, row, aside, 1.0)
    new = _draw_label(slots, label_count(prior), old, whole, rng)
    gain += _approximate_loss(slots, new, 1.0)
    _move_row(prior, state, slots, rows, row, aside, -1.0)
    _move_row(prior, state, slots, rows, row, new, 1.0)
    if _is_stray(prior, slots, rows, row, new) and accepts(gain - _exact_loss(slots, new), rng):
        return new
    _move_row(prior, state, slots, rows, row, new, -1.0)
    rows.scales[row] = before
    _move_row(prior, state, slots, rows, row, old, 1.0)
    return old


@internal
def sweep_labels(
    prior: ScaledPrior, state: State, rows: Observed, labels: Integers, plan: Sweep, rng: np.random.Generator
) -> None:
    """Draw each label in turn given the others.

    A row's rounding error adds more than rank one to a scale, and is weighed to first order. So a rounded row's draw is
    only a proposal, which a Metropolis-Hastings step corrects.
    """
    collapsed, options, power = collapses(prior, plan), label_count(prior), plan.power
    slots, is_approximate = _slots_of(prior, state, rows, labels, collapsed), collapsed and total_of(prior.rounding) > 0
    lines = slots.lines
    for row in range(len(labels)):
        old = labels[row]
        if has_known_label(prior, rows.chunk.codes, row):
            if len(plan.memberships):
                plan.memberships[row, old] += 1
            continue
        if prior.hyper[TAIL].learnt and plan.splits and _is_stray(prior, slots, rows, row, old):
            old = labels[row] = _move_stray(prior, state, slots, rows, row, old, rng)
        # Nothing is written unless the row moves, so that the processor can work on several rows at once.
        whole, top = _weigh_row(prior, state, slots, rows, row, old, power)
        for k in range(options if len(plan.memberships) else 0):
            plan.memberships[row, k] += lines[_WEIGHT, k] / whole
        new = _draw_label(slots, options, old, whole, rng)
        if new == old:
            continue
        gain = 0.0
        if is_approximate:
            gain = power * (_approximate_loss(slots, old, -1.0) + _approximate_loss(slots, new, 1.0))
            gain -= _log_chance(slots, old, old, whole, top, power)
        _move_row(prior, state, slots, rows, row, old, -1.0)
        _move_row(prior, state, slots, rows, row, new, 1.0)
        if is_approximate:
            gain -= power * (_exact_loss(slots, old) + _exact_loss(slots, new))
            whole, top = _weigh_row(prior, state, slots, rows, row, new, power)
            if not accepts(gain + _log_chance(slots, new, old, whole, top, power), rng):
                _move_row(prior, state, slots, rows, row, new, -1.0)
                _move_row(prior, state, slots, rows, row, old, 1.0)
                continue
        labels[row] = new
