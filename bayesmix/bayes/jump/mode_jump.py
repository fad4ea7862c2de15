"""A move that replaces the whole partition with one drawn near a mode that some chain has visited.

Splits and merges change one cluster at a time, and cannot cross between modes whose intermediate partitions are all
poor. This is an independence Metropolis-Hastings move, so each mode gets its true weight, whatever share of the chains
found it. The modes are fixed before any draw is kept.
"""

import math

import numpy as np

from bayesmix.bayes.density.records import TAIL, Groups, Modes, Observed, ScaledPrior, State
from bayesmix.bayes.density.scalars import accepts
from bayesmix.bayes.density.state import adopt, copied
from bayesmix.bayes.density.weights import log_placing, place
from bayesmix.bayes.jump.groups import tally
from bayesmix.bayes.jump.labels import offset_of
from bayesmix.bayes.jump.transport import carry_shared, complete, move_weight
from bayesmix.jit.compiled import Floats, Integers, internal


@internal
def _log_proposal(
    prior: ScaledPrior, modes: Modes, m: int, labels: Integers, sizes: Floats, matching: Integers
) -> float:
    """The log probability that mode ``m`` proposes this partition.

    A mode keeps a proposal only if each cluster fits best the component that it was drawn from, so one labelling of the
    partition counts. ``matching`` is filled with it.
    """
    count, clusters = modes.counts[m], 0
    for size in sizes:
        if size > 0:
            clusters += 1
    if clusters != count:
        return -math.inf
    fits, total = np.zeros((len(sizes), count)), 0.0
    for row in range(len(labels)):
        if labels[row] == len(sizes):
            total += modes.log_shares[m, row, -1]
            continue
        for j in range(count):
            fits[labels[row], j] += modes.log_shares[m, row, j]
    for k in range(len(sizes)):
        if sizes[k] == 0:
            matching[k] = -1
            continue
        matching[k] = 0
        for j in range(1, count):
            if fits[k, j] > fits[k, matching[k]]:
                matching[k] = j
        total += fits[k, matching[k]] if k >= prior.named or matching[k] == k else -math.inf
        for other in range(k):
            if matching[other] == matching[k]:
                return -math.inf
    return total


@internal
def _log_reach(prior: ScaledPrior, modes: Modes, labels: Integers, sizes: Floats) -> float:
    """The log probability that the move proposes these labels, from any mode, up to a constant."""
    total, matching = -math.inf, np.zeros(prior.slots, np.int64)
    for m in range(len(modes.counts)):
        term = _log_proposal(prior, modes, m, labels, sizes, matching)
        if term > -math.inf:
            total = max(total, term) + math.log1p(math.exp(-abs(total - term)))
    return total + log_placing(prior, sizes)


@internal
def _distances(prior: ScaledPrior, modes: Modes, labels: Integers, sizes: Floats) -> Floats:
    """Each row's squared distance from its cluster, in the mode that is likeliest to propose these labels."""
    best, out, matching = -math.inf, np.zeros(len(labels)), np.zeros(prior.slots, np.int64)
    for m in range(len(modes.counts)):
        term = _log_proposal(prior, modes, m, labels, sizes, matching)
        if term > best:
            best = term
            for row in range(len(labels)):
                # A noise row's scale has mean 1, as at this distance.
                out[row] = prior.d if labels[row] == prior.slots else modes.distances[m, row, matching[labels[row]]]
    return out


@internal
def _carry_scales(
    prior: ScaledPrior, tail: float, modes: Modes, labels: Integers, sizes: Floats, proposed: Integers, scales: Floats
) -> float:
    """Rescale the rows' scales in place to suit the proposed labels, and return the log ratio with its Jacobian.

    Scales that were fitted to one partition would veto every other. The reverse move undoes this map.
    """
    new_sizes, gain = np.zeros(prior.slots + 1), 0.0
    for label in proposed:
        new_sizes[label] += 1
    before, after = _distances(prior, modes, labels, sizes), _distances(prior, modes, proposed, new_sizes[:-1])
    for row in range(len(labels)):
        ratio = (tail + before[row]) / (tail + after[row])
        gain += (tail + prior.d) / 2 * math.log(ratio) - tail / 2 * (ratio - 1) * scales[row]
        scales[row] *= ratio
    return gain


@internal
def jump_to_mode(
    prior: ScaledPrior,
    state: State,
    groups: Groups,
    rows: Observed,
    labels: Integers,
    modes: Modes,
    rng: np.random.Generator,
) -> Groups:
    """Try one move. ``state`` and ``labels`` change in place if it is accepted; the current statistics are returned."""
    gain = _log_reach(prior, modes, labels, groups.sizes)
    if gain == -math.inf:
        return groups
    m, proposed = int(rng.random() * len(modes.counts)), labels.copy()
    count, sizes, matching = modes.counts[m], np.zeros(prior.slots), np.zeros(prior.slots, np.int64)
    for row in range(len(labels)):
        left, j = rng.random() - modes.shares[m, row, -1], -1
        while left >= 0 and j < count - 1:
            j += 1
            left -= modes.shares[m, row, j]
        proposed[row] = prior.slots if j < 0 else j
        if j >= 0:
            sizes[j] += 1
    if _log_proposal(prior, modes, m, proposed, sizes, matching) == -math.inf:
        return groups
    for j in range(count):
        if matching[j] != j:
            return groups
    slots = place(prior, sizes, count, rng)
    for row in range(len(labels)):
        proposed[row] = slots[proposed[row]] if proposed[row] < prior.slots else prior.slots
    moved = Observed(rows.chunk, rows.filled, rows.offsets, rows.scales.copy(), rows.noise_log_weights)
    if modes.distances.shape[2]:
        gain += _carry_scales(prior, state.hyper[TAIL], modes, labels, groups.sizes, proposed, moved.scales)
    for row in range(len(labels) if rows.offsets.size else 0):
        gain += offset_of(moved, row, proposed[row]) - offset_of(rows, row, labels[row])
    after, trial = tally(prior, moved, proposed), copied(state)
    if not carry_shared(prior, trial, groups, after):
        return groups
    gain += move_weight(prior, trial, after, -1, -1, True, True, rng) - _log_reach(prior, modes, proposed, after.sizes)
    if not accepts(gain - move_weight(prior, state, groups, -1, -1, True, False, rng), rng):
        return groups
    for row in range(len(labels)):
        labels[row], rows.scales[row] = proposed[row], moved.scales[row]
    complete(prior, trial, after, -1, -1, True, rng)
    adopt(state, trial)
    return after
