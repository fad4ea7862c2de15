"""Student-t clusters in the jump step.

Each row multiplies its cluster's precision by a gamma scale. Given the scales, the clusters are Gaussians with known
row precisions, so every conjugate move stands. A row in no cluster has a scale from the prior.
"""

import math

import numpy as np

from bayesmix.bayes.density.hyper import propose_hyper
from bayesmix.bayes.density.records import TAIL, Observed, ScaledPrior, State
from bayesmix.bayes.density.scalars import accepts
from bayesmix.bayes.density.state import precision_of, squared_distance
from bayesmix.jit.compiled import Floats, Integers, internal
from bayesmix.mixture.kernel import rounding_penalty
from bayesmix.mixture.linalg import assign, root
from bayesmix.mixture.tails import tail_constant


@internal
def _log_tail_likelihood(tail: float, distances: Floats, members: int, d: int) -> float:
    """The log density of so many rows of clusters, as far as it depends on the degrees of freedom."""
    total = members * tail_constant(tail, d)
    for distance in distances:
        total -= (tail + d) / 2 * math.log1p(distance / tail)
    return total


@internal
def update_tails(prior: ScaledPrior, state: State, rows: Observed, labels: Integers, rng: np.random.Generator) -> None:
    """Update the degrees of freedom with the scales integrated out, since many would pin them; then draw those."""
    d, precisions, penalties = prior.d, np.empty(state.inverse_shapes.shape), np.zeros(prior.slots)
    for k in range(prior.slots):
        assign(precisions[k], precision_of(prior, state, k))
        penalties[k] = 2 * rounding_penalty(root(precisions[k]), False, prior.rounding)
    distances, members = np.zeros(len(labels)), 0
    for row in range(len(labels)):
        k = labels[row]
        if k < prior.slots:
            members += 1
            distances[row] = penalties[k] + squared_distance(precisions[k], rows.filled[row], state.means[k])
    current = _log_tail_likelihood(state.hyper[TAIL], distances, members, d)
    for _ in range(3):
        tail, gain = propose_hyper(prior, state, TAIL, rng)
        trial = _log_tail_likelihood(tail, distances, members, d)
        if accepts(gain + trial - current, rng):
            state.hyper[TAIL], current = tail, trial
    tail = state.hyper[TAIL]
    for row in range(len(labels)):
        cells = d if labels[row] < prior.slots else 0
        rows.scales[row] = 2 * rng.standard_gamma((tail + cells) / 2) / (tail + distances[row])
