"""The noise component in the jump step.

Noise is one more label, with no parameters. So that a move can take a row into it or out of it, a noise row has a scale
from the prior and missing cells from a standard normal, which changes nothing else (Carlin and Chib 1995). A censored
cell comes from the half of one that starts at its limit.
"""

import math

import numpy as np

from bayesmix.bayes.density.hyper import propose_hyper
from bayesmix.bayes.density.means import prior_mean
from bayesmix.bayes.density.records import MEAN_PRECISION, NOISE, Groups, Observed, ScaledPrior, State
from bayesmix.bayes.density.scalars import accepts, choose, total_of
from bayesmix.bayes.density.state import copied, is_diagonal
from bayesmix.bayes.density.weights import first_free_slot
from bayesmix.bayes.jump.allocation import Guide, allocate
from bayesmix.bayes.jump.cells import weigh_as_noise
from bayesmix.bayes.jump.conditionals import guiding_precision
from bayesmix.bayes.jump.groups import add_row, copy_of, vacate
from bayesmix.bayes.jump.labels import offset_gain
from bayesmix.bayes.jump.seats import draw_seats, free_slot, relabelling_gain, seating_gain, take_seats
from bayesmix.bayes.jump.split_merge import points_of, shuffled_members
from bayesmix.bayes.jump.transport import move_weight
from bayesmix.jit.compiled import Floats, Integers, internal
from bayesmix.mixture.linalg import log_det, times
from bayesmix.mixture.missing import HALF_LOG_2PI


@internal
def update_noise(prior: ScaledPrior, state: State, rows: Observed, labels: Integers, rng: np.random.Generator) -> None:
    """Update the odds of noise, draw the missing cells of its rows, and weigh every row as noise."""
    n, noise_rows = len(labels), 0
    for label in labels:
        if label == prior.slots:
            noise_rows += 1
    for _ in range(10):
        old = state.hyper[NOISE]
        new, gain = propose_hyper(prior, state, NOISE, rng)
        gain += noise_rows * math.log(new / old) - n * (math.log1p(new) - math.log1p(old))
        if accepts(gain, rng):
            state.hyper[NOISE] = new
    rows.noise_log_weights.fill(math.log(state.hyper[NOISE]) + prior.d * HALF_LOG_2PI)
    for row in range(n if rows.chunk.missing else 0):
        weigh_as_noise(prior, state, rows, row, labels[row] == prior.slots, rng)


@internal
def _row_with(labels: Integers, label: int, rank: int) -> int:
    """The row that has this rank among those with a label."""
    for row in range(len(labels)):
        if labels[row] == label:
            if rank == 0:
                return row
            rank -= 1
    return -1


@internal
def _guide(
    prior: ScaledPrior, state: State, groups: Groups, rows: Observed, members: Integers, k: int, others: Floats,
    rng: np.random.Generator,
) -> Guide:  # fmt: skip
    """A random guide for dividing rows between noise and slot `k`, whose spread is near one of the `others`'."""
    d, stretch = prior.d, 10 ** (1.5 * rng.random() - 0.5)
    precision = times(stretch, guiding_precision(prior, state, groups, choose(others, rng.random())))
    degrees, rivals = (d + 2) * 10 ** rng.random(), np.zeros(len(members))
    level = math.log(len(rows.scales)) - (log_det(precision) - d * math.log(degrees)) / 2
    for m in range(len(members)):
        rivals[m] = level + rows.offsets[prior.slots, members[m]] + rows.noise_log_weights[members[m]]
    return Guide(prior_mean(prior, k), state.hyper[MEAN_PRECISION], precision, degrees, is_diagonal(prior), rivals)


@internal
def gather_or_scatter(
    prior: ScaledPrior, state: State, groups: Groups, rows: Observed, labels: Integers, rng: np.random.Generator
) -> Groups:
    """Try to gather noise rows into a new cluster around one of them, or to turn a whole cluster into noise.

    One at a time, stray rows that lie together would seldom become a cluster or cease to be one.
    """
    noise, noise_rows = prior.slots, len(labels) - total_of(groups.sizes)
    gathering = rng.random() < 0.5
    others = np.zeros(prior.slots)  # Marks the clusters that stay as they are.
    for k in range(prior.slots):
        others[k] = groups.sizes[k] > 0
    k = free_slot(prior, groups.sizes, rng) if gathering else choose(others, rng.random())
    if k < first_free_slot(prior) or (gathering and noise_rows == 0):
        return groups
    others[k], size = 0.0, groups.sizes[k]
    if total_of(others) == 0:
        return groups
    after, trial = copy_of(groups), copied(state)
    vacate(after, k)
    # The log odds of the reverse choices over the forward ones when gathering, but for the cluster's size.
    choices = math.log((noise_rows + size) / (total_of(others) + 1))
    needed, seats = -math.inf, draw_seats(prior, after.sizes, rng)
    if not gathering:
        # The reverse allocation's probability is at most one, so most scatterings are refused without it.
        destinations = seats.copy()
        destinations[k] = noise
        gain = seating_gain(prior, state, groups.sizes, after.sizes, seats) - choices + math.log(size)
        gain += relabelling_gain(rows, labels, destinations)
        gain -= move_weight(prior, state, groups, k, k, False, False, rng)
        needed = -rng.standard_exponential() - gain
        if not needed < 0:
            return groups

    source, source_size = (noise, noise_rows) if gathering else (k, size)
    anchor = _row_with(labels, source, int(rng.random() * source_size))
    members = shuffled_members(labels, anchor, anchor, noise, k, rng)
    sides = np.zeros(len(members), np.int64)
    for m in range(len(members)):
        sides[m] = labels[members[m]] == k
    guide = _guide(prior, state, groups, rows, members, k, others, rng)
    log_proposal = allocate(prior, rows, members, points_of(rows, members), sides, guide, gathering, needed, rng)

    if gathering:
        gain, gap = choices - log_proposal, np.zeros((1, prior.d))
        for m in range(1, len(members)):
            if sides[m]:
                add_row(after, k, rows, members[m], 1.0, gap)
        seats = draw_seats(prior, after.sizes, rng)
        gain += seating_gain(prior, state, groups.sizes, after.sizes, seats) + relabelling_gain(rows, labels, seats)
        for m in range(1, len(members)):
            gain += offset_gain(rows, members[m], noise, seats[k]) if sides[m] else 0.0
        gain += move_weight(prior, trial, after, k, k, False, True, rng) - math.log(after.sizes[k])
        if not accepts(gain, rng):
            return groups
    elif not log_proposal > needed:
        return groups
    for m in range(1, len(members)):
        labels[members[m]] = k if gathering and sides[m] else noise
    return take_seats(state, trial, after, labels, seats)
