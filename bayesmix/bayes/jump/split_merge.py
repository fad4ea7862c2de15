"""The split-merge move, which changes the number of clusters in one step, for every structure and prior.

Two rows are picked at random. If they share a cluster it is split around them by sequential allocation; otherwise their
clusters are merged (Jain and Neal 2007; Dahl 2003). The new clusters' own parts come from `propose_slot`. Some of
the moves also carry the shared parts along; see `bayesmix.bayes.jump.transport`.
"""

import math

import numpy as np

from bayesmix.bayes.density.means import prior_mean
from bayesmix.bayes.density.records import (
    DEGREES,
    MEAN_PRECISION,
    SHARED_AXES,
    Groups,
    Observed,
    ScaledPrior,
    State,
    Sweep,
)
from bayesmix.bayes.density.scalars import accepts, total_of
from bayesmix.bayes.density.state import copied, is_diagonal
from bayesmix.bayes.density.weights import first_free_slot
from bayesmix.bayes.jump.allocation import Guide, allocate
from bayesmix.bayes.jump.conditionals import guiding_precision
from bayesmix.bayes.jump.groups import add_row, cluster_count, copy_of, tally, unite, vacate
from bayesmix.bayes.jump.labels import offset_gain
from bayesmix.bayes.jump.refill import adopt_rows, incomplete, proposed_rows, refill
from bayesmix.bayes.jump.seats import draw_seats, free_slot, relabelling_gain, seating_gain, take_seats
from bayesmix.bayes.jump.sweep import collapses
from bayesmix.bayes.jump.transport import carry_shared, has_shared_parts, move_weight
from bayesmix.jit.compiled import Floats, Integers, internal
from bayesmix.mixture.linalg import inverse, matmul, sandwich, times

_REFILLING = 0.25  # The share of moves that draw unseen cells afresh, which costs several times the rest.


@internal
def _partner(prior: ScaledPrior, rows: Observed, row: int, rng: np.random.Generator) -> int:
    """The nearest to a row of a few others, picked at random. Among many clusters only neighbours could be merged."""
    n, codes = len(rows.scales), rows.chunk.codes
    candidates = 1 if rng.random() < 0.5 else int(prior.slots ** rng.random())
    nearest, least = row, math.inf
    for _ in range(candidates):
        other, distance = (row + 1 + int(rng.random() * (n - 1))) % n, 0.0
        for i in range(prior.d):
            gap = rows.chunk.columns[i, row] - rows.chunk.columns[i, other]
            distance += 0.0 if math.isnan(gap) else gap * gap
        for line in range(len(codes)):
            distance += codes[line, row] != codes[line, other]
        if not distance >= least:
            nearest, least = other, distance
    return nearest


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
    prior: ScaledPrior, merged: State, groups: Groups, k: int, rows: Observed, members: Integers, sides: Integers,
    redraw: bool, floor: float, rng: np.random.Generator,
) -> float:  # fmt: skip
    """`allocate` under a guide drawn at random given the merged state, and so alike for a split and its reverse."""
    d, precision, degrees = prior.d, guiding_precision(prior, merged, groups, k), merged.hyper[DEGREES]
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
    plan: Sweep,
    rng: np.random.Generator,
) -> Groups:
    """Try one move around the row `second`, whose choice must not depend on the state, and a partner for it.

    ``state`` and ``labels`` change in place if it is accepted; the current statistics are returned.
    """
    first, gap = _partner(prior, rows, second, rng), np.zeros((1, prior.d))
    kept, other = labels[first], labels[second]
    if max(kept, other) == prior.slots:
        return groups
    splitting = kept == other
    if splitting:
        other = free_slot(prior, groups.sizes, rng)
    if other < first_free_slot(prior):
        return groups

    after, trial, gain = copy_of(groups), copied(state), 0.0
    members = sides = np.zeros(0, np.int64)
    if splitting:
        members = shuffled_members(labels, first, second, kept, kept, rng)
        sides = np.zeros(len(members), np.int64)
        gain -= _divide(prior, state, groups, kept, rows, members, sides, splitting, -math.inf, rng)
        vacate(after, kept)
        for m in range(len(members)):
            add_row(after, other if sides[m] else kept, rows, members[m], 1.0, gap)
    else:
        unite(after, kept, other, gap)

    moved, unseen = rows, members[:0]
    refills = rows.chunk.missing and collapses(prior, plan) and rng.random() < _REFILLING
    if refills:
        moved, proposed, is_member = proposed_rows(rows, refills), labels.copy(), np.zeros(len(labels))
        for row in range(len(labels)):
            is_member[row] = labels[row] in (kept, other)
            proposed[row] = kept if is_member[row] else labels[row]
        for m in range(len(members)):
            proposed[members[m]] = other if sides[m] else kept
        unseen = incomplete(rows, is_member)
        gain -= total_of(refill(prior, state, moved, proposed, unseen, refills, rng))
        after = tally(prior, moved, proposed)

    seats = draw_seats(prior, after.sizes, rng)
    destinations = seats.copy()
    destinations[other] = seats[kept]
    gain += seating_gain(prior, state, groups.sizes, after.sizes, seats) + relabelling_gain(rows, labels, destinations)
    for m in range(len(members)):
        gain += offset_gain(rows, members[m], seats[kept], seats[other]) if sides[m] else 0.0

    # The more clusters there are, the less two of them bear on the shared parts, and the more it costs to carry those.
    fewer = cluster_count(groups if splitting else after)
    carried = has_shared_parts(prior) and rng.random() < min(0.5, 2 / fewer)
    if carried and not carry_shared(prior, trial, groups, after, np.zeros((0, 0))):
        return groups
    gain += move_weight(prior, trial, after, kept, other, carried, True, rng)
    gain -= move_weight(prior, state, groups, kept, other, carried, False, rng)
    if refills:
        gain += total_of(refill(prior, trial, rows, labels, unseen, not refills, rng))
    if splitting:
        if not accepts(gain, rng):
            return groups
    else:
        # The reverse allocation's probability is at most one, so most merges are refused without visiting a row.
        needed = -rng.standard_exponential() - gain
        if not needed < 0:
            return groups
        members = shuffled_members(labels, first, second, kept, other, rng)
        sides = np.zeros(len(members), np.int64)
        for m in range(len(members)):
            sides[m] = labels[members[m]] == other
        if not _divide(prior, trial, after, kept, moved, members, sides, splitting, needed, rng) > needed:
            return groups
    for m in range(len(members)):
        labels[members[m]] = other if splitting and sides[m] else kept
    if refills:
        adopt_rows(rows, moved)
    return take_seats(state, trial, after, labels, seats)
