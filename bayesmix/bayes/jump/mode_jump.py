"""A move that exchanges one mode's way of dividing a region of the rows for another's.

Splits and merges must find a division afresh each time, and cannot cross between modes whose intermediate partitions
are all poor. This move takes two modes from a catalogue, and a region in which they differ. If the chain divides that
region as one of them does, it proposes the other's division, and leaves the other clusters as they are. So each region
is settled on its own, where a whole partition of many clusters would never be accepted.

It is a Metropolis-Hastings move, so each mode gets its true weight, whatever share of the chains found it. The modes,
the region and its anchors are picked without a look at the chain, and serve the reverse move too. The catalogue is
fixed before any draw is kept.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesmix.bayes.density.records import TAIL, Groups, Modes, Observed, ScaledPrior, State, Sweep
from bayesmix.bayes.density.scalars import accepts, choose, total_of
from bayesmix.bayes.density.state import copied
from bayesmix.bayes.density.weights import first_free_slot
from bayesmix.bayes.jump.groups import tally
from bayesmix.bayes.jump.labels import offset_of
from bayesmix.bayes.jump.refill import adopt_rows, incomplete, proposed_rows, refill
from bayesmix.bayes.jump.regions import draw_anchors
from bayesmix.bayes.jump.seats import draw_seats, free_slot, relabelling_gain, seating_gain, take_seats
from bayesmix.bayes.jump.sweep import collapses
from bayesmix.bayes.jump.transport import carry_shared, has_shared_parts, move_weight
from bayesmix.jit.compiled import Floats, Integers, internal
from bayesmix.mixture.linalg import add, times

_REFILLING = 0.75  # The share of moves that draw unseen cells afresh. Where those are few, they may as well stay.


class Side(NamedTuple):
    """The region as one mode divides it, in the labels on that side of the move.

    Attributes
    ----------
    mode : int
    labels : (n,) array
    slots : (largest count + 1,) array
        The slot of each of the mode's clusters in the region, and -1 for the others.
    clusters : (slots + 1,) array
        The inverse of that.
    inside : (n,) array
        Each row's probability under the mode of lying in the region.
    """

    mode: int
    labels: Integers
    slots: Integers
    clusters: Integers
    inside: Floats


@internal
def _side(prior: ScaledPrior, modes: Modes, mode: int, labels: Integers) -> Side:
    """A side with no clusters yet."""
    slots, clusters = np.zeros(modes.shares.shape[2], np.int64), np.zeros(prior.slots + 1, np.int64)
    slots.fill(-1)
    clusters.fill(-1)
    return Side(mode, labels, slots, clusters, np.zeros(len(labels)))


@internal
def _matches(prior: ScaledPrior, modes: Modes, side: Side, anchors: Integers) -> bool:
    """Whether the side's labels group the anchors as its mode does. If so, its slots and clusters are filled in."""
    noise, named = len(side.slots) - 1, first_free_slot(prior)
    for row in anchors:
        cluster, slot = modes.labels[side.mode, row], side.labels[row]
        if (cluster == noise) != (slot == prior.slots):
            return False
        if cluster == noise:
            continue
        if min(cluster, slot) < named and cluster != slot:
            return False
        if side.slots[cluster] < 0 and side.clusters[slot] < 0:
            side.slots[cluster], side.clusters[slot] = slot, cluster
        if side.slots[cluster] != slot:
            return False
    return True


@internal
def _seat_anchors(
    prior: ScaledPrior, modes: Modes, old: Side, new: Side, sizes: Floats, anchors: Integers, rng: np.random.Generator
) -> bool:
    """Give the new side's clusters slots, and the anchors their labels. False if too few slots are free."""
    noise, taken = len(new.slots) - 1, sizes.copy()
    for k in range(prior.slots):
        taken[k] = 0.0 if old.clusters[k] >= 0 else taken[k]
    for row in anchors:
        cluster = modes.labels[new.mode, row]
        if cluster != noise and new.slots[cluster] < 0:
            slot = cluster if cluster < first_free_slot(prior) else free_slot(prior, taken, rng)
            if slot < 0 or taken[slot] > 0:
                return False
            new.slots[cluster], new.clusters[slot], taken[slot] = slot, cluster, 1.0
        new.labels[row] = prior.slots if cluster == noise else new.slots[cluster]
    return True


@internal
def _weigh_region(modes: Modes, side: Side) -> None:
    """Fill in each row's probability of lying in the region."""
    for cluster in range(len(side.slots)):
        for row in range(len(side.labels) if side.slots[cluster] >= 0 else 0):
            side.inside[row] += modes.shares[side.mode, row, cluster]


@internal
def _relabel(
    prior: ScaledPrior, modes: Modes, old: Side, new: Side, anchors: Integers, redraw: bool, rng: np.random.Generator
) -> float:
    """Draw the new side's labels, or without ``redraw`` follow them, and return their log probability.

    Rows in the region are drawn from the new mode's memberships. A row crosses the region's border only as far as the
    two modes differ on it. One that leaves joins the present cluster of the delegate of a cluster that it picks in the
    new mode, and so no delegate crosses.
    """
    n, noise = len(old.labels), len(new.slots) - 1
    may_cross, is_anchor, destinations = np.ones(n), np.zeros(n), new.slots.copy()
    for row in anchors:
        is_anchor[row] = 1.0
    for side in (old, new):
        for cluster in range(noise):
            if side.slots[cluster] < 0 <= modes.delegates[side.mode, cluster]:
                may_cross[modes.delegates[side.mode, cluster]] = 0.0
    destinations[noise] = prior.slots
    for cluster in range(noise):
        delegate = modes.delegates[new.mode, cluster]
        if new.slots[cluster] < 0 <= delegate and old.clusters[old.labels[delegate]] < 0 and not is_anchor[delegate]:
            destinations[cluster] = old.labels[delegate]

    log_chance, chance, odds = 0.0, 1.0, np.zeros(noise + 1)
    for row in range(n):
        if is_anchor[row]:
            continue
        was_inside = old.clusters[old.labels[row]] >= 0
        if was_inside:
            staying = new.inside[row] / old.inside[row]
        else:
            staying = max(1 - new.inside[row], 1e-12) / max(1 - old.inside[row], 1e-12)
        staying = min(staying, 1.0) if may_cross[row] else 1.0
        if redraw:
            is_inside = was_inside == (staying == 1 or rng.random() < staying)
        else:
            is_inside = new.clusters[new.labels[row]] >= 0
        chance *= staying if is_inside == was_inside else 1 - staying
        if was_inside or is_inside:
            whole = mine = 0.0
            for cluster in range(noise + 1):
                odds[cluster] = modes.shares[new.mode, row, cluster] if (new.slots[cluster] >= 0) == is_inside else 0.0
                whole += odds[cluster]
            if redraw:
                new.labels[row] = destinations[choose(odds, rng.random())]
            if whole == 0 or new.labels[row] < 0:
                return -math.inf
            for cluster in range(noise + 1):
                mine += odds[cluster] if destinations[cluster] == new.labels[row] else 0.0
            chance *= mine / whole
        if chance < 1e-100:
            log_chance, chance = log_chance + math.log(chance), 1.0
    return log_chance + math.log(chance)


@internal
def _distance(prior: ScaledPrior, modes: Modes, side: Side, row: int) -> float:
    """A row's squared distance from its cluster in the side's mode, or NaN outside the region."""
    label = side.labels[row]
    if label == prior.slots:
        return prior.d  # A noise row's scale has mean 1, as at this distance.
    return modes.distances[side.mode, row, side.clusters[label]] if side.clusters[label] >= 0 else math.nan


@internal
def _carry_scales(prior: ScaledPrior, tail: float, modes: Modes, old: Side, new: Side, scales: Floats) -> float:
    """Rescale the rows' scales in place to suit the new labels, and return the log ratio with its Jacobian.

    Scales that were fitted to one partition would veto every other. The reverse move undoes this map.
    """
    gain = 0.0
    for row in range(len(scales)):
        ratio = (tail + _distance(prior, modes, old, row)) / (tail + _distance(prior, modes, new, row))
        if ratio > 0:
            gain += (tail + prior.d) / 2 * math.log(ratio) - tail / 2 * (ratio - 1) * scales[row]
            scales[row] *= ratio
    return gain


@internal
def _involved(old: Side, new: Side) -> Floats:
    """1 for each row that is in the region on either side."""
    marks = np.zeros(len(old.labels))
    for row in range(len(marks)):
        marks[row] = old.clusters[old.labels[row]] >= 0 or new.clusters[new.labels[row]] >= 0
    return marks


@internal
def _reference(modes: Modes, first: int, second: int) -> Floats:
    """The mean of two modes' typical covariances, or an empty array if the catalogue has none."""
    if not len(modes.centers):
        return np.zeros((0, 0))
    reference = times(0.5, modes.centers[first])
    add(reference, 0.5, modes.centers[second])
    return reference


@internal
def jump_between_modes(
    prior: ScaledPrior,
    state: State,
    groups: Groups,
    rows: Observed,
    labels: Integers,
    plan: Sweep,
    rng: np.random.Generator,
) -> Groups:
    """Try one move. ``state`` and ``labels`` change in place if it is accepted; the current statistics are returned."""
    modes, count = plan.modes, len(plan.modes.labels)
    first = int(rng.random() * count)
    second = (first + 1 + int(rng.random() * (count - 1))) % count
    anchors = draw_anchors(modes.labels, modes.shares, first, second, rng)
    if not len(anchors):
        return groups
    old = _side(prior, modes, first, labels)
    if not _matches(prior, modes, old, anchors):
        old = _side(prior, modes, second, labels)
        if not _matches(prior, modes, old, anchors):
            return groups
    new = _side(prior, modes, first + second - old.mode, labels.copy())
    if not _seat_anchors(prior, modes, old, new, groups.sizes, anchors, rng):
        return groups

    _weigh_region(modes, old)
    _weigh_region(modes, new)
    gain = 0.0
    for is_forward in (True, False):
        source, target = (old, new) if is_forward else (new, old)
        log_chance = _relabel(prior, modes, source, target, anchors, is_forward, rng)
        if log_chance == -math.inf:
            return groups
        gain += -log_chance if is_forward else log_chance

    refills = rows.chunk.missing and collapses(prior, plan) and rng.random() < _REFILLING
    moved, members = proposed_rows(rows, refills), anchors[:0]
    if modes.distances.shape[2]:
        gain += _carry_scales(prior, state.hyper[TAIL], modes, old, new, moved.scales)
    if refills:
        members = incomplete(rows, _involved(old, new))
        gain -= total_of(refill(prior, state, moved, new.labels, members, refills, rng))
    for row in range(len(labels) if rows.offsets.size else 0):
        gain += offset_of(moved, row, new.labels[row]) - offset_of(rows, row, labels[row])
    after, trial = tally(prior, moved, new.labels), copied(state)
    seats = draw_seats(prior, after.sizes, rng)
    gain += seating_gain(prior, state, groups.sizes, after.sizes, seats) + relabelling_gain(moved, new.labels, seats)

    carried = has_shared_parts(prior)
    if carried and not carry_shared(prior, trial, groups, after, _reference(modes, first, second)):
        return groups
    gain += move_weight(prior, trial, after, -1, -1, carried, True, rng)
    gain -= move_weight(prior, state, groups, -1, -1, carried, False, rng)
    if refills:
        gain += total_of(refill(prior, trial, rows, labels, members, not refills, rng))
    if not accepts(gain + plan.slack, rng):
        return groups
    for row in range(len(labels)):
        labels[row] = new.labels[row]
    adopt_rows(rows, moved)
    return take_seats(state, trial, after, labels, seats)
