"""Drawing a row's missing and censored cells given its component."""

import math

import numpy as np

from bayesmix.bayes.density.means import mean_prior_slope
from bayesmix.bayes.density.records import MEAN_PRECISION, NOISE, TAIL, Observed, ScaledPrior, State
from bayesmix.bayes.density.state import precision_of, squared_distance
from bayesmix.data.chunk import Chunk
from bayesmix.jit.compiled import Floats, Integers, compiled, internal
from bayesmix.mixture.linalg import assign, dot
from bayesmix.mixture.missing import HALF_LOG_2PI

_MOST_TRIES = 1000
_MOSTLY = 0.7  # Of a cluster's cells in one column


@internal
def find_limits(chunk: Chunk, row: int, sides: Floats, limits: Floats) -> None:
    """Write each of a row's cells' side, which is 0 unless it is censored, and its limit."""
    if len(chunk.limits):
        sides.fill(0.0)
    for m in range(len(chunk.limits)):
        if chunk.codes[len(chunk.codes) - len(chunk.limits) + m, row]:
            sides[int(chunk.limits[m, 0])], limits[int(chunk.limits[m, 0])] = chunk.limits[m, 1], chunk.limits[m, 2]


@internal
def list_unseen(chunk: Chunk, row: int, sides: Floats, limits: Floats, gaps: Integers) -> int:
    """`find_limits`, and write to `gaps` the columns of a row's missing cells and then of its censored ones.

    Returns how many there are.
    """
    count = 0
    find_limits(chunk, row, sides, limits)
    for is_censored in range(2 if len(chunk.limits) else 1):
        for i in range(len(sides)):
            gaps[count] = i
            count += math.isnan(chunk.columns[i, row]) and abs(sides[i]) == is_censored
    return count


@internal
def condition_unseen(
    precision: Floats, mean: Floats, point: Floats, gaps: Integers, factor: Floats, centre: Floats
) -> float:
    """Put a point's cells in the columns `gaps` at the mean, and work out their distribution given the others.

    `factor` is filled with the Cholesky factor L of their precision, and `centre` with L.T times their expected shift.
    Returns the squared length of that, which the shift takes off the point's squared distance.
    """
    length = 0.0
    for column in gaps:
        point[column] = mean[column]
    for a in range(len(gaps)):
        rest = 0.0
        for j in range(len(mean)):
            rest -= precision[gaps[a], j] * (point[j] - mean[j])
        for b in range(a + 1):
            entry = precision[gaps[a], gaps[b]] - dot(factor, a, factor, b, b)
            factor[a, b] = entry / factor[b, b] if b < a else math.sqrt(entry)
            rest -= factor[a, b] * centre[b] if b < a else 0.0
        centre[a] = rest / factor[a, a]
        length += centre[a] ** 2
    return length


@internal
def weigh_as_noise(
    prior: ScaledPrior, state: State, rows: Observed, row: int, redraw: bool, rng: np.random.Generator
) -> float:
    """Write a row's log weight as noise, and return the log density that its unseen cells have there.

    With ``redraw`` they are first drawn from it; see `bayesmix.bayes.jump.noise`.
    """
    sides, limits, log_density = np.zeros(prior.d), np.zeros(prior.d), 0.0
    find_limits(rows.chunk, row, sides, limits)
    for i in range(prior.d):
        if not math.isnan(rows.chunk.columns[i, row]):
            continue
        origin = limits[i] if sides[i] else 0.0
        if redraw:
            z = rng.standard_normal()
            rows.filled[row, i] = origin + (sides[i] * abs(z) if sides[i] else z)
        log_height = math.log(2) - HALF_LOG_2PI if sides[i] else -HALF_LOG_2PI
        log_density += log_height - (rows.filled[row, i] - origin) ** 2 / 2
    rows.noise_log_weights[row] = math.log(state.hyper[NOISE]) + prior.d * HALF_LOG_2PI + log_density
    return log_density


@internal
def draw_above(least: float, rng: np.random.Generator) -> float:
    """A standard normal variable that is at least so large, by rejection (Robert 1995)."""
    rate = (least + math.sqrt(least * least + 4)) / 2
    while least < math.inf:
        z = rng.standard_normal() if least < 0 else least + rng.standard_exponential() / rate
        if z >= least if least < 0 else (z - rate) ** 2 <= 2 * rng.standard_exponential():
            return z
    return math.nan


@internal
def _draw_scale(shape: float, rate: float, least: float, rng: np.random.Generator) -> float:
    """A gamma scale, given that a normal variable of that precision is at least so large, by rejection."""
    if not (0 < rate < math.inf and least < math.inf):
        return math.nan
    excess = max(least, 0.0) ** 2 / 2
    while True:
        scale = rng.standard_gamma(shape) / (rate + excess)
        chance = math.erfc(least * math.sqrt(scale / 2)) / 2 if least > -math.inf else 1.0
        if excess * scale > 700 or rng.random() < (2 * chance * math.exp(excess * scale) if least > 0 else chance):
            return scale


@internal
def draw_missing(
    prior: ScaledPrior, state: State, observed: Observed, labels: Integers, rng: np.random.Generator
) -> None:
    """Fill the missing cells with draws from each row's component. Under Student's t, draw its scale with them.

    Censored cells are drawn first, each beyond its limit given those before it. Keeping them with the probability that
    the later ones had of lying there makes that an exact draw.
    """
    rows, d, tail = observed.filled, prior.d, state.hyper[TAIL]
    gaps, centre, shift, sides, limits = np.zeros(d + 1, np.int64), np.zeros(d), np.zeros(d), np.zeros(d), np.zeros(d)
    factor, precisions = np.zeros((d, d)), np.empty(state.inverse_shapes.shape)
    for k in range(prior.slots):
        assign(precisions[k], precision_of(prior, state, k))
    for row in range(len(labels)):
        k = labels[row]
        if k == prior.slots:
            continue
        count = list_unseen(observed.chunk, row, sides, limits, gaps)
        if count == 0:
            continue
        distance = -condition_unseen(precisions[k], state.means[k], rows[row], gaps[:count], factor, centre)
        if tail < math.inf:  # The squared distance of the observed cells
            distance += squared_distance(precisions[k], rows[row], state.means[k])
        a, tries = count - 1, 0
        while a >= 0:
            rest, side, least = centre[a], sides[gaps[a]], -math.inf
            for b in range(a + 1, count):
                rest -= factor[b, a] * shift[b]
            if side:
                least = side * ((limits[gaps[a]] - state.means[k, gaps[a]]) * factor[a, a] - rest)
            if tail < math.inf and a == count - 1:
                observed.scales[row] = _draw_scale((tail + d - count) / 2, (tail + max(distance, 0.0)) / 2, least, rng)
            spread = 1 / math.sqrt(observed.scales[row])
            if not side:
                rest += spread * rng.standard_normal()
            elif (
                a < count - 1 and tries < _MOST_TRIES and 2 * rng.random() > math.erfc(least / spread * math.sqrt(0.5))
            ):
                a, tries = count - 1, tries + 1
                continue
            else:
                rest += side * spread * draw_above(least / spread, rng)
            shift[a] = rest / factor[a, a]
            a -= 1
        for a in range(count):
            rows[row, gaps[a]] += shift[a]


@compiled
def mostly_unseen(chunk: Chunk, labels: Integers, slots: int) -> Floats:
    """Above 0 for each slot and column (slots, d) in which most cells are missing or on a heap."""
    excess = np.zeros((slots + 1, len(chunk.columns)))
    for j in range(len(chunk.columns)):
        for row in range(len(labels)):
            excess[labels[row], j] += math.isnan(chunk.columns[j, row]) - _MOSTLY
    return excess[:slots]


@internal
def shift_unseen(
    prior: ScaledPrior, state: State, observed: Observed, labels: Integers, rng: np.random.Generator
) -> None:
    """Move a cluster's mean in a column together with its drawn cells there, where those are most of them.

    Drawn in turn, the two would hold each other in place. The shift is normal (Liu and Sabatti 2000), and is refused if
    it would take a censored cell across its limit.
    """
    columns, rows, d = observed.chunk.columns, observed.filled, prior.d
    excess, sides, limits = mostly_unseen(observed.chunk, labels, prior.slots), np.zeros(d), np.zeros(d)
    for k in range(prior.slots):
        for j in range(d):
            if excess[k, j] <= 0:
                continue
            precision, low, high = precision_of(prior, state, k), -math.inf, math.inf
            mass, slope = state.hyper[MEAN_PRECISION], mean_prior_slope(prior, state, precision, k, j)
            for row in range(len(labels)):
                if labels[row] == k and math.isnan(columns[j, row]):
                    find_limits(observed.chunk, row, sides, limits)
                    low = max(low, limits[j] - rows[row, j]) if sides[j] > 0 else low
                    high = min(high, limits[j] - rows[row, j]) if sides[j] < 0 else high
                elif labels[row] == k:
                    mass += observed.scales[row]
                    for i in range(d):
                        slope += observed.scales[row] * precision[j, i] * (rows[row, i] - state.means[k, i])
            shift = (slope + math.sqrt(mass * precision[j, j]) * rng.standard_normal()) / (mass * precision[j, j])
            if low < shift < high:
                state.means[k, j] += shift
                for row in range(len(labels)):
                    if labels[row] == k and math.isnan(columns[j, row]):
                        rows[row, j] += shift
