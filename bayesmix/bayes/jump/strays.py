"""The rows that fit no Gaussian cluster: the scales of Student-t components, and the noise component.

Given each row's scale and which rows are noise, the others follow a Gaussian mixture with known row precisions. So
every conjugate move stands.
"""

import math

import numpy as np

from bayesmix.bayes.density.records import NOISE, TAIL, Modes, Observed, ScaledPrior, State
from bayesmix.bayes.density.state import factors_of
from bayesmix.bayes.jump.conditionals import accepts, propose_hyper
from bayesmix.bayes.jump.labels import draw_missing
from bayesmix.data.chunk import Chunk
from bayesmix.jit.compiled import Floats, Integers, compiled, internal
from bayesmix.mixture.kernel import rounding_penalty
from bayesmix.mixture.tails import tail_constant


@internal
def _log_tail_likelihood(tail: float, distances: Floats, cells: Integers, d: int) -> float:
    total, counts = 0.0, np.zeros(d + 1)
    for row in range(len(cells)):
        total -= (tail + cells[row]) / 2 * math.log1p(distances[row] / tail)
        counts[cells[row]] += 1
    for m in range(d + 1):
        total += counts[m] * tail_constant(tail, m) if counts[m] else 0.0
    return total


@compiled
def draw_latent(prior: ScaledPrior, state: State, rows: Observed, labels: Integers, rng: np.random.Generator) -> None:
    """Draw what is unseen of each row given its label: any scale, and then its missing cells.

    The degrees of freedom move first, with the scales integrated out, since many scales would pin them.
    """
    d, n = prior.d, len(labels)
    if prior.hyper[TAIL].learnt:
        if rows.chunk.missing:
            draw_missing(prior, state, rows, labels, False, rng)
        factors, penalties = factors_of(prior, state), np.zeros(prior.slots)
        distances, cells = np.zeros(n), np.zeros(n, np.int64)
        for k in range(prior.slots):
            penalties[k] = 2 * rounding_penalty(factors[k], False, prior.rounding)
        for row in range(n):
            k = labels[row]
            distances[row] = penalties[k]
            for i in range(d):
                along = 0.0
                for j in range(i + 1):
                    along += factors[k, i, j] * (rows.filled[row, j] - state.means[k, j])
                distances[row] += along * along
                cells[row] += not math.isnan(rows.chunk.columns[i, row])
        current = _log_tail_likelihood(state.hyper[TAIL], distances, cells, d)
        for _ in range(3):
            tail, gain = propose_hyper(prior, state, TAIL, rng)
            trial = _log_tail_likelihood(tail, distances, cells, d)
            if accepts(gain + trial - current, rng):
                state.hyper[TAIL], current = tail, trial
        tail = state.hyper[TAIL]
        for row in range(n):
            rows.scales[row] = 2 * rng.standard_gamma((tail + cells[row]) / 2) / (tail + distances[row])
    if rows.chunk.missing:
        draw_missing(prior, state, rows, labels, True, rng)


@compiled
def update_noise(prior: ScaledPrior, state: State, strays: int, n: int, rng: np.random.Generator) -> None:
    """Update the odds of noise, given that so many of `n` rows are noise."""
    for _ in range(10):
        old, (new, gain) = state.hyper[NOISE], propose_hyper(prior, state, NOISE, rng)
        if accepts(gain + strays * math.log(new / old) - n * (math.log1p(new) - math.log1p(old)), rng):
            state.hyper[NOISE] = new


@internal
def _taken(table: Floats, kept: Integers) -> Floats:
    """Some of the columns of a table, which may have none."""
    out = np.zeros((len(table), len(kept)))
    for line in range(len(table)):
        for place in range(len(kept)):
            out[line, place] = table[line, kept[place]]
    return out


@internal
def without_noise(
    prior: ScaledPrior, rows: Observed, modes: Modes, labels: Integers
) -> tuple[Integers, Observed, Modes, Integers]:
    """The positions of the rows that are not noise, and their part of the rows, the modes and the labels."""
    kept, n = np.zeros(len(labels), np.int64), 0
    for row in range(len(labels)):
        kept[n] = row
        n += labels[row] < prior.slots
    kept, own, filled, scales = kept[:n], np.zeros(n, np.int64), np.zeros((n, prior.d)), np.zeros(n)
    shape = (len(modes.counts), n, modes.shares.shape[2])
    shares, log_shares, doubt = np.zeros(shape), np.zeros(shape), np.zeros(n if len(modes.doubt) else 0)
    distances = np.zeros((shape[0], n, modes.distances.shape[2]))
    for place in range(n):
        row = kept[place]
        own[place], scales[place] = labels[row], 1.0
        for i in range(prior.d):
            filled[place, i] = rows.filled[row, i]
        for m in range(shape[0]):
            doubt[place] = modes.doubt[row]
            for j in range(shape[2]):
                shares[m, place, j], log_shares[m, place, j] = modes.shares[m, row, j], modes.log_shares[m, row, j]
            for j in range(distances.shape[2]):
                distances[m, place, j] = modes.distances[m, row, j]
    chunk = Chunk(_taken(rows.chunk.columns, kept), rows.chunk.weights, rows.chunk.missing, 0, n)
    part = Observed(chunk, filled, _taken(rows.offsets, kept), scales)
    return kept, part, Modes(modes.counts, shares, log_shares, distances, doubt), own
