"""The rows that fit no Gaussian cluster: the scales of Student-t components, and the noise component.

Given each row's scale, the clusters are Gaussians with known row precisions, so every conjugate move stands. Noise is
one more label, with no parameters. So that a move can take a row into it or out of it, a noise row has a scale from the
prior and missing cells from a standard normal, which changes nothing else (Carlin and Chib 1995). A censored
cell comes from the half of one that starts at its limit.
"""

import math

import numpy as np

from bayesmix.bayes.density.records import NOISE, TAIL, Observed, ScaledPrior, State
from bayesmix.bayes.density.scalars import accepts
from bayesmix.bayes.density.state import factors_of
from bayesmix.bayes.jump.cells import draw_missing, find_limits, shift_unseen
from bayesmix.bayes.jump.conditionals import propose_hyper
from bayesmix.jit.compiled import Floats, Integers, internal
from bayesmix.mixture.kernel import rounding_penalty
from bayesmix.mixture.missing import HALF_LOG_2PI
from bayesmix.mixture.tails import tail_constant


@internal
def _log_tail_likelihood(tail: float, distances: Floats, members: int, d: int) -> float:
    """The log density of so many rows of clusters, as far as it depends on the degrees of freedom."""
    total = members * tail_constant(tail, d)
    for distance in distances:
        total -= (tail + d) / 2 * math.log1p(distance / tail)
    return total


@internal
def _update_tails(prior: ScaledPrior, state: State, rows: Observed, labels: Integers, rng: np.random.Generator) -> None:
    """Update the degrees of freedom with the scales integrated out, since many would pin them; then draw those."""
    factors, penalties = factors_of(prior, state), np.zeros(prior.slots)
    d, distances, members = prior.d, np.zeros(len(labels)), 0
    for k in range(prior.slots):
        penalties[k] = 2 * rounding_penalty(factors[k], False, prior.rounding)
    for row in range(len(labels)):
        k = labels[row]
        if k == prior.slots:
            continue
        members += 1
        distances[row] = penalties[k]
        for i in range(d):
            along = 0.0
            for j in range(i + 1):
                along += factors[k, i, j] * (rows.filled[row, j] - state.means[k, j])
            distances[row] += along * along
    current = _log_tail_likelihood(state.hyper[TAIL], distances, members, d)
    for _ in range(3):
        tail, gain = propose_hyper(prior, state, TAIL, rng)
        trial = _log_tail_likelihood(tail, distances, members, d)
        if accepts(gain + trial - current, rng):
            state.hyper[TAIL], current = tail, trial
    tail = state.hyper[TAIL]
    for row in range(len(labels)):
        cells = 0 if labels[row] == prior.slots else d
        rows.scales[row] = 2 * rng.standard_gamma((tail + cells) / 2) / (tail + distances[row])


@internal
def _update_noise(prior: ScaledPrior, state: State, rows: Observed, labels: Integers, rng: np.random.Generator) -> None:
    """Update the odds of noise, draw the missing cells of its rows, and weigh every row as noise."""
    n, strays = len(labels), 0
    for label in labels:
        strays += label == prior.slots
    for _ in range(10):
        old, (new, gain) = state.hyper[NOISE], propose_hyper(prior, state, NOISE, rng)
        if accepts(gain + strays * math.log(new / old) - n * (math.log1p(new) - math.log1p(old)), rng):
            state.hyper[NOISE] = new
    whole = math.log(state.hyper[NOISE]) + prior.d * HALF_LOG_2PI
    sides, limits = np.zeros(prior.d), np.zeros(prior.d)
    for row in range(n):
        rows.noise_log_weights[row] = whole
        find_limits(rows.chunk, row, sides, limits)
        for i in range(prior.d * rows.chunk.missing):
            if math.isnan(rows.chunk.columns[i, row]):
                origin = limits[i] if sides[i] else 0.0
                if labels[row] == prior.slots:
                    z = rng.standard_normal()
                    rows.filled[row, i] = origin + (sides[i] * abs(z) if sides[i] else z)
                rows.noise_log_weights[row] += (
                    abs(sides[i]) * math.log(2) - HALF_LOG_2PI - (rows.filled[row, i] - origin) ** 2 / 2
                )


@internal
def draw_latent(prior: ScaledPrior, state: State, rows: Observed, labels: Integers, rng: np.random.Generator) -> None:
    """Draw what is unseen of each row given its label: its missing cells, and then any scale."""
    if rows.chunk.missing:
        draw_missing(prior, state, rows, labels, rng)
    if prior.hyper[TAIL].learnt:
        _update_tails(prior, state, rows, labels, rng)
    if rows.chunk.missing:
        shift_unseen(prior, state, rows, labels, rng)
    if prior.hyper[NOISE].learnt:
        _update_noise(prior, state, rows, labels, rng)
