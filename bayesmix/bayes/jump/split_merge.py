"""The split-merge move, which changes the number of clusters in one step, for every structure and prior.

Two rows are picked at random. If they share a cluster it is split around them by sequential allocation; otherwise their
clusters are merged (Jain and Neal 2007; Dahl 2003). The new clusters' own parts come from `propose_slot`. Half of
the moves also carry the shared parts along; see `bayesmix.bayes.jump.transport`.
"""

import math

import numpy as np

from bayesmix.bayes.density.means import prior_mean
from bayesmix.bayes.density.records import (
    CONCENTRATION,
    DEGREES,
    MEAN_PRECISION,
    SHARED_AXES,
    Groups,
    Observed,
    ScaledPrior,
    State,
)
from bayesmix.bayes.density.scalars import accepts, choose, total_of
from bayesmix.bayes.density.state import adopt, copied, is_diagonal, precision_of
from bayesmix.bayes.density.weights import expected_weights
from bayesmix.bayes.jump.allocation import Guide, allocate
from bayesmix.bayes.jump.groups import add_row, copy_of, unite, vacate
from bayesmix.bayes.jump.labels import cluster_offset_gain, offset_gain
from bayesmix.bayes.jump.transport import carry_shared, complete, move_weight
from bayesmix.jit.compiled import Floats, Integers, internal
from bayesmix.mixture.linalg import inverse, matmul, sandwich, times


@internal
def vacancies(prior: ScaledPrior, state: State, sizes: Floats) -> Floats:
    """The odds of each empty slot to receive a new cluster."""
    odds = np.zeros(prior.slots)
    expected_weights(prior, state.hyper[CONCENTRATION], sizes, total_of(sizes), odds)
    for k in range(prior.slots):
        if sizes[k] > 0:
            odds[k] = 0.0
    return odds


@internal
def shuffled_members(
    labels: Integers, first: int, second: int, kept: int, other: int, rng: np.random.Generator
) -> Integers:
    """Two rows, then in random order the rest of those that have either of two labels."""
    members, count = np.zeros(len(labels) + 1, np.int64), 2
    members[0], members[1] = first, second
    for row in range(len(labels)):
        if (labels[row] == kept or labels[row] == other) and row != first and row != second:
            place = 2 + int(rng.random() * (count - 1))
            members[count] = members[place]
            members[place] = row
            count += 1
    return members[:count]


@internal
def points_of(rows: Observed, members: Integers) -> Floats:
    """The filled cells (m, d) of these rows."""
    points = np.zeros((len(members), rows.filled.shape[1]))
    for m in range(len(members)):
        for i in range(points.shape[1]):
            points[m, i] = rows.filled[members[m], i]
    return points


@internal
def _divide(
    prior: ScaledPrior, merged: State, k: int, rows: Observed, members: Integers, sides: Integers, redraw: bool,
    floor: float, rng: np.random.Generator,
) -> float:  # fmt: skip
    """`allocate` under a guide drawn at random given the merged state, and so alike for a split and its reverse."""
    d, precision, degrees = prior.d, precision_of(prior, merged, k), merged.hyper[DEGREES]
    points, mean = points_of(rows, members), prior_mean(prior, k).copy()
    if prior.rotation == SHARED_AXES:
        points, mean = matmul(points, merged.axes[k]), matmul(mean.reshape(1, d), merged.axes[k])[0]
        precision = sandwich(merged.axes[k], precision)
    if rng.random() < 0.5 or prior.eta > 0:
        # A loose guide finds groups that look nothing like the cluster that hides them.
        precision, degrees = times(10 ** rng.random(), precision), (d + 2) * 10 ** rng.random()
    elif prior.own_shape:
        precision = inverse(merged.center)
    else:
        degrees = (d + 2) * 10 ** (1 + 3 * rng.random())
    diagonal = is_diagonal(prior) or prior.rotation == SHARED_AXES
    guide = Guide(mean, merged.hyper[MEAN_PRECISION], precision, degrees, diagonal, np.zeros(0))
    return allocate(prior, rows, members, points, sides, guide, redraw, floor, rng)


@internal
def split_or_merge(
    prior: ScaledPrior,
    state: State,
    groups: Groups,
    rows: Observed,
    labels: Integers,
    second: int,
    rng: np.random.Generator,
) -> Groups:
    """Try one move around the row `second`, whose choice must not depend on the state, and a row picked at random.

    ``state`` and ``labels`` change in place if it is accepted; the current statistics are returned.
    """
    n, gap = len(labels), np.zeros((1, prior.d))
    first = (second + 1 + int(rng.random() * (n - 1))) % n
    kept, other = labels[first], labels[second]
    if max(kept, other) == prior.slots:
        return groups
    splitting, trial = kept == other, copied(state)
    after = copy_of(groups)
    members = sides = np.zeros(0, np.int64)
    if splitting:
        odds = vacancies(prior, state, groups.sizes)
        if total_of(odds) == 0:
            return groups
        other, members = choose(odds, rng.random()), shuffled_members(labels, first, second, kept, kept, rng)
        sides = np.zeros(len(members), np.int64)
        gain = -_divide(prior, state, kept, rows, members, sides, splitting, -math.inf, rng)
        gain -= math.log(odds[other] / total_of(odds))
        vacate(after, kept)
        for m in range(len(members)):
            add_row(after, other if sides[m] else kept, rows, members[m], 1.0, gap)
            gain += offset_gain(rows, members[m], kept, other if sides[m] else kept)
    else:
        unite(after, kept, other, gap)
        odds = vacancies(prior, state, after.sizes)
        gain = math.log(odds[other] / total_of(odds)) + cluster_offset_gain(rows, labels, other, other, kept)

    carried = (prior.center_degrees > 0 or not (prior.own_volume and prior.own_shape)) and rng.random() < 0.5
    if carried and not carry_shared(prior, trial, groups, after):
        return groups
    gain += move_weight(prior, trial, after, kept, other, carried, True, rng)
    gain -= move_weight(prior, state, groups, kept, other, carried, False, rng)
    if splitting:
        if not accepts(gain, rng):
            return groups
        complete(prior, trial, after, kept, other, carried, rng)
    else:
        # The reverse allocation's probability is at most one, so most merges are refused without visiting a row.
        needed = -rng.standard_exponential() - gain
        if not needed < 0:
            return groups
        members = shuffled_members(labels, first, second, kept, other, rng)
        sides = np.zeros(len(members), np.int64)
        for m in range(len(members)):
            sides[m] = labels[members[m]] == other
        complete(prior, trial, after, kept, other, carried, rng)
        if not _divide(prior, trial, kept, rows, members, sides, splitting, needed, rng) > needed:
            return groups
    for m in range(len(members)):
        labels[members[m]] = other if splitting and sides[m] else kept
    adopt(state, trial)
    return after


@internal
def transfer_row(
    prior: ScaledPrior,
    state: State,
    groups: Groups,
    rows: Observed,
    labels: Integers,
    row: int,
    rng: np.random.Generator,
) -> Groups:
    """Try a row in another cluster, with new covariances for both.

    In many columns a small cluster's covariance fits its own rows so closely that the label sweep seldom moves one.
    """
    old, others = labels[row], np.zeros(prior.slots)
    for k in range(prior.slots):
        others[k] = groups.sizes[k] > 0 and k != old
    if old == prior.slots or groups.sizes[old] == 1 or total_of(others) == 0:
        return groups
    new, gap, trial = choose(others, rng.random()), np.zeros((1, prior.d)), copied(state)
    after = copy_of(groups)
    add_row(after, old, rows, row, -1.0, gap)
    add_row(after, new, rows, row, 1.0, gap)
    gain = move_weight(prior, trial, after, old, new, False, True, rng) + offset_gain(rows, row, old, new)
    if not accepts(gain - move_weight(prior, state, groups, old, new, False, False, rng), rng):
        return groups
    labels[row] = new
    complete(prior, trial, after, old, new, False, rng)
    adopt(state, trial)
    return after
