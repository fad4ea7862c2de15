"""The split-merge move, which changes the number of clusters in one step, for every structure and prior.

Two rows are picked at random. If they share a cluster it is split around them by sequential allocation; otherwise their
clusters are merged (Jain and Neal 2007; Dahl 2003). The new clusters' own parts come from `propose_slot`.

A shared covariance that was fitted to one broad cluster would veto every split. So half of the moves also carry the
shared parts and the typical covariance along, by the linear map that takes the old pooled scatter to the new. The map
is undone by the reverse move and preserves the measure of the priors, so it adds no Jacobian.
"""

import math

import numpy as np

from bayesmix.bayes.allocation import allocate
from bayesmix.bayes.conditionals import accepts, log_shared_prior, propose_slot, spread_of
from bayesmix.bayes.labels import choose
from bayesmix.bayes.matrices import (
    add,
    assign,
    diagonal_part,
    identity,
    inner,
    inverse,
    log_det,
    ranks,
    root,
    sandwich,
    times,
    transposed,
    unit,
)
from bayesmix.bayes.records import (
    CONCENTRATION,
    DEGREES,
    DIAGONAL,
    IDENTITY,
    MEAN_PRECISION,
    OWN_AXES,
    SHARED_AXES,
    Floats,
    Groups,
    Integers,
    Prior,
    State,
)
from bayesmix.bayes.state import adopt, along_axes, copied, is_diagonal, precision_of
from bayesmix.bayes.weights import expected_weights, log_allocation, total_of
from bayesmix.core.compiled import compiled, internal
from bayesmix.core.linalg import eigh, invert_lower, matmul


@internal
def _pooled(prior: Prior, state: State, groups: Groups) -> tuple[float, Floats]:
    """The log volume and the shape that the clusters' pooled scatter suggests."""
    d, pooled, volume = prior.d, np.zeros((prior.d, prior.d)), 0.0
    rank = ranks(state.forms[0])
    for k in range(prior.slots):
        if groups.sizes[k] == 0:
            continue
        spread = spread_of(prior, state, groups, k)
        if prior.rotation == OWN_AXES:
            values, spread = eigh(spread)[0], np.zeros((d, d))
            for i in range(d):
                spread[i, i] = values[rank[i]]
        elif prior.family == IDENTITY:
            spread = times(inner(spread, identity(d)) / d, identity(d))
        elif prior.family == DIAGONAL:
            spread = diagonal_part(along_axes(prior, state.axes[k], spread))
        add(pooled, 1.0, spread)
        # The ridge keeps a cluster of fewer rows than columns from having no volume.
        add(spread, 1e-6, prior.center)
        volume += math.exp(log_det(spread) / d)
    add(pooled, 1e-6, prior.center)
    return math.log(volume) if prior.own_form else log_det(pooled) / d, unit(pooled)


@internal
def _carry_shared(prior: Prior, trial: State, before: Groups, after: Groups) -> bool:
    """Map the shared parts of ``trial`` from one partition to another. False if the reverse would not undo it."""
    old_volume, old_shape = _pooled(prior, trial, before)
    new_volume, new_shape = _pooled(prior, trial, after)
    forward = matmul(invert_lower(root(old_shape)), root(new_shape))
    if prior.center_degrees > 0:
        assign(trial.center, times(math.exp(new_volume - old_volume), sandwich(forward, trial.center)))
    rank, form = ranks(trial.forms[0]), sandwich(transposed(invert_lower(forward)), trial.forms[0])
    for k in range(prior.slots):
        if not prior.own_volume:
            trial.log_volumes[k] += new_volume - old_volume
        if not prior.own_form:
            assign(trial.forms[k], form)
    new_rank, same = ranks(form), True
    for i in range(prior.d):
        same &= new_rank[i] == rank[i]
    return same or prior.rotation != OWN_AXES


@internal
def _weigh(
    prior: Prior, state: State, groups: Groups, kept: int, other: int, carried: bool, redraw: bool,
    rng: np.random.Generator,
) -> float:  # fmt: skip
    """The terms of the Metropolis-Hastings ratio that belong to one side of the move."""
    total = log_allocation(prior, state.hyper[CONCENTRATION], groups.sizes)
    if carried:
        total += log_shared_prior(prior, state)
    for k in range(prior.slots):
        changed = k in (kept, other)
        if groups.sizes[k] > 0 and (changed or carried):
            total += propose_slot(prior, state, groups, k, redraw, changed, rng)
    return total


@internal
def _vacancies(prior: Prior, state: State, sizes: Floats) -> Floats:
    """The odds of each empty slot to receive a new cluster."""
    odds = np.zeros(prior.slots)
    expected_weights(prior.process, state.hyper[CONCENTRATION], sizes, total_of(sizes), odds)
    for k in range(prior.slots):
        odds[k] *= sizes[k] == 0
    return odds


@internal
def _members(labels: Integers, first: int, second: int, rng: np.random.Generator) -> Integers:
    """The rows in the clusters of two rows: those two, then the rest in random order."""
    members, count = np.zeros(len(labels), np.int64), 2
    members[0], members[1] = first, second
    for row in range(len(labels)):
        if (labels[row] == labels[first] or labels[row] == labels[second]) and row != first and row != second:
            place = 2 + int(rng.random() * (count - 1))
            members[count] = members[place]
            members[place] = row
            count += 1
    return members[:count]


@internal
def _divide(
    prior: Prior, merged: State, k: int, rows: Floats, members: Integers, sides: Integers, redraw: bool, floor: float,
    rng: np.random.Generator,
) -> float:  # fmt: skip
    """`allocate` under a guide drawn at random given the merged state, and so alike for a split and its reverse."""
    d, precision, degrees = prior.d, precision_of(prior, merged, k), merged.hyper[DEGREES]
    points, mean = np.zeros((len(members), d)), prior.mean.copy()
    for m in range(len(members)):
        for i in range(d):
            points[m, i] = rows[members[m], i]
    if prior.rotation == SHARED_AXES:
        points, mean = matmul(points, merged.axes[k]), matmul(mean.reshape(1, d), merged.axes[k])[0]
        precision = sandwich(merged.axes[k], precision)
    if rng.random() < 0.5 or prior.eta > 0:
        # A loose guide finds groups that look nothing like the cluster that hides them.
        precision, degrees = times(10 ** rng.random(), precision), (d + 2) * 10 ** rng.random()
    elif prior.own_form:
        precision = inverse(merged.center)
    else:
        degrees = (d + 2) * 10 ** (1 + 3 * rng.random())
    diagonal = is_diagonal(prior) or prior.rotation == SHARED_AXES
    return allocate(points, sides, mean, merged.hyper[MEAN_PRECISION], precision, degrees, diagonal, redraw, floor, rng)


@internal
def _absorb(groups: Groups, k: int, size: float, mean: Floats, gap: Floats) -> None:
    """Add ``size`` rows that all lie at ``mean`` to a slot's statistics (Welford's update)."""
    share = size / (groups.sizes[k] + size)
    for i in range(len(mean)):
        gap[i] = mean[i] - groups.means[k, i]
        groups.means[k, i] += share * gap[i]
    for i in range(len(mean)):
        weighted = groups.sizes[k] * share * gap[i]
        for j in range(len(mean)):
            groups.scatters[k, i, j] += weighted * gap[j]
    groups.sizes[k] += size


@internal
def _vacate(groups: Groups, k: int) -> None:
    groups.sizes[k] = 0.0
    for i in range(groups.means.shape[1]):
        groups.means[k, i] = 0.0
        for j in range(groups.means.shape[1]):
            groups.scatters[k, i, j] = 0.0


@compiled
def split_or_merge(
    prior: Prior, state: State, groups: Groups, rows: Floats, labels: Integers, rng: np.random.Generator
) -> Groups:
    """Try one move. ``state`` and ``labels`` change in place if it is accepted; the current statistics are returned."""
    n, gap = len(labels), np.zeros(prior.d)
    first = int(rng.random() * n)
    second = (first + 1 + int(rng.random() * (n - 1))) % n
    kept, other = labels[first], labels[second]
    splitting, trial = kept == other, copied(state)
    after = Groups(groups.sizes.copy(), groups.means.copy(), groups.scatters.copy())
    members = sides = np.zeros(0, np.int64)
    if splitting:
        odds = _vacancies(prior, state, groups.sizes)
        if total_of(odds) == 0:
            return groups
        other, members = choose(odds, rng.random()), _members(labels, first, second, rng)
        sides = np.zeros(len(members), np.int64)
        gain = -_divide(prior, state, kept, rows, members, sides, splitting, -math.inf, rng)
        gain -= math.log(odds[other] / total_of(odds))
        _vacate(after, kept)
        for m in range(len(members)):
            _absorb(after, other if sides[m] else kept, 1.0, rows[members[m]], gap)
    else:
        _absorb(after, kept, groups.sizes[other], groups.means[other], gap)
        add(after.scatters[kept], 1.0, groups.scatters[other])
        _vacate(after, other)
        odds = _vacancies(prior, state, after.sizes)
        gain = math.log(odds[other] / total_of(odds))

    carried = (prior.center_degrees > 0 or not (prior.own_volume and prior.own_form)) and rng.random() < 0.5
    if carried and not _carry_shared(prior, trial, groups, after):
        return groups
    gain += _weigh(prior, trial, after, kept, other, carried, True, rng)
    gain -= _weigh(prior, state, groups, kept, other, carried, False, rng)
    if splitting:
        if not accepts(gain, rng):
            return groups
    else:
        # The reverse allocation's probability is at most one, so most merges are refused without visiting a row.
        needed = -rng.standard_exponential() - gain
        if not needed < 0:
            return groups
        members = _members(labels, first, second, rng)
        sides = np.zeros(len(members), np.int64)
        for m in range(len(members)):
            sides[m] = labels[members[m]] == other
        if not _divide(prior, trial, kept, rows, members, sides, splitting, needed, rng) > needed:
            return groups
    for m in range(len(members)):
        labels[members[m]] = other if splitting and sides[m] else kept
    adopt(state, trial)
    return after
