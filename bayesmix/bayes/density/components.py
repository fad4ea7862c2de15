"""What Student's t and the noise component add to the mixture's density and to its gradient.

Each has one scalar: the degrees of freedom, and the odds of noise against all the clusters. Noise has the label after
the last slot's, and no Gaussian factor. `bayesmix.bayes.jump.components` has their moves.
"""

import math

import numpy as np

from bayesmix.bayes.density.records import NOISE, TAIL, Observed, ScaledPrior, State
from bayesmix.bayes.density.scalars import total_of
from bayesmix.bayes.density.state import factors_of, is_diagonal
from bayesmix.bayes.density.weights import log_weights_of
from bayesmix.jit.compiled import Floats, internal
from bayesmix.mixture.records import Factored, Statistics


@internal
def label_count(prior: ScaledPrior) -> int:
    """How many labels a row can take."""
    return prior.slots + 1 if prior.hyper[NOISE].learnt else prior.slots


@internal
def factored(prior: ScaledPrior, state: State) -> Factored:
    """The state's mixture as the kernel takes it."""
    odds, of_clusters = state.hyper[NOISE], log_weights_of(state.logits, prior.slots)
    log_weights = np.zeros(label_count(prior))
    for k in range(len(log_weights)):
        log_weights[k] = (of_clusters[k] if k < prior.slots else math.log(odds)) - math.log1p(odds)
    factors, tail = factors_of(prior, state), state.hyper[TAIL]
    return Factored(log_weights, state.means, factors, is_diagonal(prior), prior.rounding, tail, state.log_levels)


@internal
def component_slopes(prior: ScaledPrior, state: State, statistics: Statistics) -> Floats:
    """The log-likelihood's derivative in each hyperparameter. It depends on those of the components alone."""
    slopes = np.zeros(len(prior.hyper))
    slopes[TAIL] = statistics.tail_slope
    if prior.hyper[NOISE].learnt:
        odds, counts = state.hyper[NOISE], statistics.counts
        slopes[NOISE] = counts[prior.slots] / odds - total_of(counts) / (1 + odds)
    return slopes


@internal
def latent_log_weight(rows: Observed, row: int, label: int) -> float:
    """What a row's drawn cells and scale add to its log weight under a label, beyond the terms that `Groups` give."""
    if len(rows.noise_log_weights) and label == len(rows.offsets) - 1:
        return rows.noise_log_weights[row] - rows.filled.shape[1] / 2 * math.log(rows.scales[row])
    return 0.0
