"""Which slot each cluster takes, after a move that changes their number.

Where the prior treats all slots alike, a new cluster takes an empty one at random. Stick-breaking expects large
clusters first and no gaps, so it would veto most merges. There all clusters are seated afresh, in size-biased order.

*Seats* (slots,) are a permutation: the slot to which the contents of each slot go.
"""

import numpy as np

from bayesmix.bayes.density.records import CONCENTRATION, Groups, Observed, ScaledPrior, State
from bayesmix.bayes.density.scalars import choose, total_of
from bayesmix.bayes.density.state import adopt, copy_slot
from bayesmix.bayes.density.weights import first_free_slot, is_ordered, log_allocation, log_placing
from bayesmix.bayes.jump.groups import copy_group, copy_of
from bayesmix.bayes.jump.labels import offset_gain
from bayesmix.jit.compiled import Floats, Integers, internal


@internal
def free_slot(prior: ScaledPrior, sizes: Floats, rng: np.random.Generator) -> int:
    """An empty slot that no known label owns, picked at random; or -1 if there is none."""
    odds = np.zeros(prior.slots)
    for k in range(first_free_slot(prior), prior.slots):
        odds[k] = sizes[k] == 0
    return choose(odds, rng.random()) if total_of(odds) > 0 else -1


@internal
def draw_seats(prior: ScaledPrior, sizes: Floats, rng: np.random.Generator) -> Integers:
    """Seats for slots of these sizes. The known labels keep their own."""
    seats, waiting = np.zeros(prior.slots, np.int64), np.zeros(prior.slots)
    first = first_free_slot(prior) if is_ordered(prior) else prior.slots
    for k in range(prior.slots):
        seats[k], waiting[k] = k, sizes[k] if k >= first else 0.0
    seat = first
    while total_of(waiting) > 0:
        k = choose(waiting, rng.random())
        seats[k], waiting[k] = seat, 0.0
        seat += 1
    for k in range(first, prior.slots):
        if sizes[k] == 0:
            seats[k] = seat
            seat += 1
    return seats


@internal
def seating_gain(prior: ScaledPrior, state: State, before: Floats, after: Floats, seats: Integers) -> float:
    """The log ratio of the labels' prior and of the choice of slots, from the sizes before and after a move."""
    seated, concentration = np.zeros(prior.slots), state.hyper[CONCENTRATION]
    for k in range(prior.slots):
        seated[seats[k]] = after[k]
    gain = log_allocation(prior, concentration, seated) - log_placing(prior, seated)
    return gain - log_allocation(prior, concentration, before) + log_placing(prior, before)


@internal
def relabelling_gain(rows: Observed, labels: Integers, destinations: Integers) -> float:
    """What the rows' offsets gain if all the rows of each slot go to its destination."""
    gain = 0.0
    for row in range(len(labels) if rows.offsets.size else 0):
        if labels[row] < len(destinations):
            gain += offset_gain(rows, row, labels[row], destinations[labels[row]])
    return gain


@internal
def take_seats(state: State, accepted: State, groups: Groups, labels: Integers, seats: Integers) -> Groups:
    """Let `state` become an accepted proposal, move it and the labels to their seats, and return the statistics."""
    adopt(state, accepted)
    seated = copy_of(groups)
    for k in range(len(seats)):
        if seats[k] != k:
            copy_slot(state, seats[k], accepted, k)
            copy_group(seated, seats[k], groups, k)
    for row in range(len(labels)):
        if labels[row] < len(seats):
            labels[row] = seats[labels[row]]
    return seated
