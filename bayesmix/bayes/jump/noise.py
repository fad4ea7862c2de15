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
from bayesmix.bayes.density.state import adopt, copied, is_diagonal, precision_of
from bayesmix.bayes.jump.allocation import Guide, allocate
from bayesmix.bayes.jump.cells import find_limits
from bayesmix.bayes.jump.groups import add_row, copy_of, vacate
from bayesmix.bayes.jump.labels import cluster_offset_gain, offset_gain
from bayesmix.bayes.jump.split_merge import points_of, shuffled_members, vacancies
from bayesmix.bayes.jump.transport import complete, move_weight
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
    if not rows.chunk.missing:
        return
    sides, limits = np.zeros(prior.d), np.zeros(prior.d)
    for row in range(n):
        find_limits(rows.chunk, row, sides, limits)
        for i in range(prior.d):
            if not math.isnan(rows.chunk.columns[i, row]):
                continue
            origin = limits[i] if sides[i] else 0.0
            if labels[row] == prior.slots:
                z = rng.standard_normal()
                rows.filled[row, i] = origin + (sides[i] * abs(z) if sides[i] else z)
            log_height = math.log(2) - HALF_LOG_2PI if sides[i] else -HALF_LOG_2PI
            rows.noise_log_weights[row] += log_height - (rows.filled[row, i] - origin) ** 2 / 2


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
    prior: ScaledPrior, state: State, rows: Observed, members: Integers, k: int, others: Floats,
    rng: np.random.Generator,
) -> Guide:  # fmt: skip
    """A random guide for dividing rows between noise and slot `k`, whose spread is near one of the `others`'."""
    d, stretch = prior.d, 10 ** (1.5 * rng.random() - 0.5)
    precision = times(stretch, precision_of(prior, state, choose(others, rng.random())))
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
    k = choose(vacancies(prior, state, groups.sizes) if gathering else others, rng.random())
    if gathering and (others[k] or noise_rows == 0):
        return groups
    others[k], size = 0.0, groups.sizes[k]
    if total_of(others) == 0:
        return groups
    after, trial = copy_of(groups), copied(state)
    vacate(after, k)
    odds = vacancies(prior, state, after.sizes)
    # The log odds of the reverse choices over the forward ones when gathering, but for the cluster's size.
    choices = math.log((noise_rows + size) * total_of(odds) / odds[k] / (total_of(others) + 1))
    needed = -math.inf
    if not gathering:
        # The reverse allocation's probability is at most one, so most scatterings are refused without it.
        gain = move_weight(prior, trial, after, k, k, False, True, rng) - choices + math.log(size)
        gain += cluster_offset_gain(rows, labels, k, k, noise)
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
    guide = _guide(prior, state, rows, members, k, others, rng)
    log_proposal = allocate(prior, rows, members, points_of(rows, members), sides, guide, gathering, needed, rng)

    if gathering:
        gain, gap = choices - log_proposal, np.zeros((1, prior.d))
        for m in range(1, len(members)):
            if sides[m]:
                add_row(after, k, rows, members[m], 1.0, gap)
                gain += offset_gain(rows, members[m], noise, k)
        gain += move_weight(prior, trial, after, k, k, False, True, rng) - math.log(after.sizes[k])
        gain -= move_weight(prior, state, groups, k, k, False, False, rng)
        if not accepts(gain, rng):
            return groups
    elif not log_proposal > needed:
        return groups
    for m in range(1, len(members)):
        labels[members[m]] = k if gathering and sides[m] else noise
    complete(prior, trial, after, k, k, False, rng)
    adopt(state, trial)
    return after
