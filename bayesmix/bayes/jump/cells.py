"""Drawing a row's missing and censored cells given its component."""

import math

import numpy as np

from bayesmix.bayes.density.records import Observed, ScaledPrior, State
from bayesmix.bayes.density.state import precision_of
from bayesmix.data.chunk import Chunk
from bayesmix.jit.compiled import Floats, Integers, internal
from bayesmix.mixture.linalg import assign, dot

_MOST_TRIES = 1000


@internal
def find_limits(chunk: Chunk, row: int, sides: Floats, limits: Floats) -> None:
    """Write each of a row's cells' side, which is 0 unless it is censored, and its limit."""
    if len(chunk.limits):
        sides.fill(0.0)
    for m in range(len(chunk.limits)):
        if chunk.codes[len(chunk.codes) - len(chunk.limits) + m, row]:
            sides[int(chunk.limits[m, 0])], limits[int(chunk.limits[m, 0])] = chunk.limits[m, 1], chunk.limits[m, 2]


@internal
def _draw_above(least: float, rng: np.random.Generator) -> float:
    """A standard normal variable that is at least so large, by rejection (Robert 1995)."""
    rate = (least + math.sqrt(least * least + 4)) / 2
    while least < math.inf:
        z = rng.standard_normal() if least < 0 else least + rng.standard_exponential() / rate
        if z >= least if least < 0 else (z - rate) ** 2 <= 2 * rng.standard_exponential():
            return z
    return math.nan


@internal
def draw_missing(
    prior: ScaledPrior, state: State, observed: Observed, labels: Integers, random: bool, rng: np.random.Generator
) -> None:
    """Fill the missing cells with draws from each row's component, or unless ``random`` with their means.

    Censored cells are drawn first, each beyond its limit given those before it. Keeping them with the probability that
    the later ones had of lying there makes that an exact draw.
    """
    columns, rows, d = observed.chunk.columns, observed.filled, prior.d
    gaps, centre, shift, sides, limits = np.zeros(d + 1, np.int64), np.zeros(d), np.zeros(d), np.zeros(d), np.zeros(d)
    factor, precisions = np.zeros((d, d)), np.empty(state.forms.shape)
    for k in range(prior.slots):
        assign(precisions[k], precision_of(prior, state, k))
    for row in range(len(labels)):
        k, count, spread = labels[row], 0, random / math.sqrt(observed.scales[row])
        find_limits(observed.chunk, row, sides, limits)
        for is_censored in range((1 + (len(observed.chunk.limits) > 0)) * (k < prior.slots)):
            for i in range(d):
                gaps[count] = i
                count += math.isnan(columns[i, row]) and abs(sides[i]) == is_censored
        for a in range(count):
            rows[row, gaps[a]] = state.means[k, gaps[a]]
        for a in range(count):  # The Cholesky factor of the missing cells' precision, and a forward substitution
            rest = 0.0
            for j in range(d):
                rest -= precisions[k, gaps[a], j] * (rows[row, j] - state.means[k, j])
            for b in range(a + 1):
                entry = precisions[k, gaps[a], gaps[b]] - dot(factor, a, factor, b, b)
                factor[a, b] = entry / factor[b, b] if b < a else math.sqrt(entry)
                rest -= factor[a, b] * centre[b] if b < a else 0.0
            centre[a] = rest / factor[a, a]
        a, tries = count - 1, 0
        while a >= 0:
            rest, side = centre[a], sides[gaps[a]]
            for b in range(a + 1, count):
                rest -= factor[b, a] * shift[b]
            if side:
                least = side * ((limits[gaps[a]] - state.means[k, gaps[a]]) * factor[a, a] - rest)
                if a < count - 1 and tries < _MOST_TRIES and 2 * rng.random() > math.erfc(least * math.sqrt(0.5)):
                    a, tries = count - 1, tries + 1
                    continue
                rest += side * _draw_above(least, rng)
            elif random:
                rest += spread * rng.standard_normal()
            shift[a] = rest / factor[a, a]
            a -= 1
        for a in range(count):
            rows[row, gaps[a]] += shift[a]
