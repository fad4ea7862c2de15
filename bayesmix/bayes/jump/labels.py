"""Drawing each row's component given every parameter, and what a label adds to a row's weight."""

import numpy as np

from bayesmix.bayes.density.components import factored, latent_log_weight
from bayesmix.bayes.density.records import Observed, ScaledPrior, State
from bayesmix.data.chunk import Chunk
from bayesmix.jit.compiled import Floats, Integers, compiled, internal
from bayesmix.mixture.kernel import kernel_pass
from bayesmix.mixture.records import RowTerms


@internal
def offset_of(rows: Observed, row: int, k: int) -> float:
    """What a row's log weight in slot `k` has beyond the terms that `Groups` give, less a constant of the row's own."""
    return rows.offsets[k, row] + latent_log_weight(rows, row, k) if rows.offsets.size else 0.0


@internal
def offset_gain(rows: Observed, row: int, old: int, new: int) -> float:
    """What that gains from one slot to another."""
    return offset_of(rows, row, new) - offset_of(rows, row, old)


@internal
def cluster_offset_gain(rows: Observed, labels: Integers, label: int, old: int, new: int) -> float:
    """The same for all the rows that have this label."""
    gain = 0.0
    for row in range(len(labels) if rows.offsets.size else 0):
        gain += offset_gain(rows, row, old, new) if labels[row] == label else 0.0
    return gain


@compiled
def draw_labels(
    prior: ScaledPrior, state: State, rows: Chunk, offsets: Floats, rng: np.random.Generator
) -> tuple[Integers, float]:
    """Labels given every parameter, from the observed cells; and the log-likelihood."""
    terms, labels = RowTerms(np.zeros(0), np.zeros((0, 0)), np.empty(rows.stop)), np.empty(rows.stop, np.int64)
    for row in range(rows.stop):
        terms.picks[row] = rng.random()
    value = kernel_pass(rows, factored(prior, state), offsets, terms, False).log_likelihood
    for row in range(rows.stop):
        labels[row] = int(terms.picks[row])
    return labels, value
