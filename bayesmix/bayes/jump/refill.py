"""New values for the unseen cells of rows that change clusters together.

Cells that were drawn to suit one partition would veto every other, above all where a cluster has none of a column and
its values there are arbitrary. So a move draws them afresh, each row from its new cluster's predictive density given
the rows before it: sequential imputation. The rows with the fewest unseen cells come first.
"""

import math

import numpy as np

from bayesmix.bayes.density.means import prior_mean
from bayesmix.bayes.density.records import DEGREES, MEAN_PRECISION, Groups, Observed, ScaledPrior, State
from bayesmix.bayes.density.scalars import accepts
from bayesmix.bayes.density.state import squared_distance
from bayesmix.bayes.jump.cells import condition_unseen, draw_above, list_unseen, mostly_unseen, weigh_as_noise
from bayesmix.bayes.jump.conditionals import posterior_scale, propose_slot
from bayesmix.bayes.jump.groups import tally
from bayesmix.jit.compiled import Floats, Integers, internal
from bayesmix.mixture.linalg import add_line, assign, dot, inverse
from bayesmix.mixture.missing import HALF_LOG_2PI


@internal
def proposed_rows(rows: Observed, with_cells: bool) -> Observed:
    """A copy in which a proposal may change the scales, and `with_cells` also the unseen cells."""
    if not with_cells:
        return Observed(rows.chunk, rows.filled, rows.offsets, rows.scales.copy(), rows.noise_log_weights)
    return Observed(rows.chunk, rows.filled.copy(), rows.offsets, rows.scales.copy(), rows.noise_log_weights.copy())


@internal
def _adopt_row(rows: Observed, accepted: Observed, row: int) -> None:
    rows.scales[row] = accepted.scales[row]
    for i in range(rows.filled.shape[1]):
        rows.filled[row, i] = accepted.filled[row, i]
    if len(rows.noise_log_weights):
        rows.noise_log_weights[row] = accepted.noise_log_weights[row]


@internal
def adopt_rows(rows: Observed, accepted: Observed) -> None:
    """Take over the scales and cells of an accepted proposal."""
    for row in range(len(rows.scales)):
        _adopt_row(rows, accepted, row)


@internal
def incomplete(rows: Observed, is_chosen: Floats) -> Integers:
    """Those of the chosen rows that have unseen cells, from the fewest to the most."""
    d, n = rows.chunk.columns.shape
    unseen, found, count = np.zeros(n), np.zeros(n, np.int64), 0
    for i in range(d):
        for row in range(n):
            unseen[row] += is_chosen[row] and math.isnan(rows.chunk.columns[i, row])
    for cells in range(1, d + 1):
        for row in range(n):
            if unseen[row] == cells:
                found[count] = row
                count += 1
    return found[:count]


@internal
def _learn(inverse_scale: Floats, mean: Floats, mass: float, point: Floats, scale: float, work: Floats) -> None:
    """Update a cluster's mean and inverse scale by one row. `work` (2, d) is room to work in."""
    d, weight = len(mean), scale * mass / (mass + scale)
    for i in range(d):
        work[0, i] = point[i] - mean[i]
        mean[i] += scale / (mass + scale) * work[0, i]
    for i in range(d):
        work[1, i] = dot(inverse_scale, i, work, 0, d)
    shrinkage = weight / (1 + weight * dot(work, 0, work, 1, d))
    for i in range(d):
        add_line(inverse_scale, i, -shrinkage * work[1, i], work, 1, d)


@internal
def refill(
    prior: ScaledPrior, state: State, rows: Observed, labels: Integers, members: Integers, redraw: bool,
    rng: np.random.Generator,
) -> Floats:  # fmt: skip
    """Draw the unseen cells of some rows, or without ``redraw`` follow them, and return their log density by label.

    The covariances must be full and conjugate. The predictive density is taken as normal.
    """
    d, others = prior.d, labels.copy()
    for row in members:
        others[row] = prior.slots
    groups, is_ready = tally(prior, rows, others), np.zeros(prior.slots)
    sizes, masses, means, inverse_scales, _ = groups
    gaps, centre, shift, sides, limits = np.zeros(d + 1, np.int64), np.zeros(d), np.zeros(d), np.zeros(d), np.zeros(d)
    factor, work, point, log_density = np.zeros((d, d)), np.zeros((2, d)), np.zeros(d), np.zeros(prior.slots + 1)
    for row in members:
        k, scale = labels[row], rows.scales[row]
        if k == prior.slots:
            log_density[k] += weigh_as_noise(prior, state, rows, row, redraw, rng)
            continue
        if not is_ready[k]:  # From here on the slot's statistics count the prior's rows too.
            assign(inverse_scales[k], inverse(posterior_scale(prior, state, state.center, groups, k)))
            share = masses[k] / (masses[k] + state.hyper[MEAN_PRECISION])
            for i in range(d):
                means[k, i] = share * means[k, i] + (1 - share) * prior_mean(prior, k)[i]
            is_ready[k], masses[k] = 1.0, masses[k] + state.hyper[MEAN_PRECISION]
        for i in range(d):
            point[i] = rows.filled[row, i]
        count = list_unseen(rows.chunk, row, sides, limits, gaps)
        distance = -condition_unseen(inverse_scales[k], means[k], point, gaps[:count], factor, centre)
        distance += squared_distance(inverse_scales[k], point, means[k])
        degrees = max(state.hyper[DEGREES] + sizes[k] - count, 1.0)
        spread = math.sqrt((1 / scale + 1 / masses[k] + max(distance, 0.0)) / degrees)
        for a in range(count - 1, -1, -1):
            column, side, rest = gaps[a], sides[gaps[a]], centre[a]
            for b in range(a + 1, count):
                rest -= factor[b, a] * shift[b]
            expected, deviation = means[k, column] + rest / factor[a, a], spread / factor[a, a]
            least = side * (limits[column] - expected) / deviation if side else -math.inf
            if redraw:
                z = side * draw_above(least, rng) if side else rng.standard_normal()
                rows.filled[row, column] = expected + deviation * z
            shift[a], z = rows.filled[row, column] - means[k, column], (rows.filled[row, column] - expected) / deviation
            log_density[k] -= z * z / 2 + HALF_LOG_2PI + math.log(deviation * math.erfc(least * math.sqrt(0.5)) / 2)
        _learn(inverse_scales[k], means[k], masses[k], rows.filled[row], scale, work)
        sizes[k] += 1
        masses[k] += scale
        if redraw and len(rows.noise_log_weights):
            weigh_as_noise(prior, state, rows, row, False, rng)
    for k in range(len(log_density)):  # A limit that is out of floating point's reach refuses the move.
        log_density[k] = log_density[k] if math.isfinite(log_density[k]) else math.nan
    return log_density


@internal
def renew_unseen(
    prior: ScaledPrior, state: State, groups: Groups, rows: Observed, labels: Integers, rng: np.random.Generator
) -> Groups:
    """Try new unseen cells for each cluster that lacks most of a column, and return the current statistics.

    Drawn in turn, such cells and their cluster's covariance would hold each other in place.
    """
    excess, is_chosen = mostly_unseen(rows.chunk, labels, prior.slots), np.zeros(len(labels))
    for row in range(len(labels)):
        for i in range(prior.d if labels[row] < prior.slots else 0):
            is_chosen[row] = is_chosen[row] or excess[labels[row], i] > 0
    members = incomplete(rows, is_chosen)
    redraw = len(members) > 0
    if not redraw:
        return groups
    moved = proposed_rows(rows, redraw)
    forward = refill(prior, state, moved, labels, members, redraw, rng)
    backward = refill(prior, state, rows, labels, members, not redraw, rng)
    after, is_accepted = tally(prior, moved, labels), np.zeros(prior.slots)
    for k in range(prior.slots):
        if groups.sizes[k] > 0:
            gain = backward[k] - forward[k] + propose_slot(prior, state, after, k, False, False, rng)
            is_accepted[k] = accepts(gain - propose_slot(prior, state, groups, k, False, False, rng), rng)
    for row in members:
        if is_accepted[labels[row]]:
            _adopt_row(rows, moved, row)
    return tally(prior, rows, labels)
