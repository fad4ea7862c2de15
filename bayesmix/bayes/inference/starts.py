"""Where the built-in model's chains and runs of ADVI begin, and parameters drawn given a partition."""

import numpy as np
from scipy.spatial.distance import cdist

from bayesmix.bayes.components import has_background, offsets_of
from bayesmix.bayes.density.coordinates import layout_of, to_state
from bayesmix.bayes.density.records import Observed, Path, ScaledPrior, State
from bayesmix.bayes.jump.labels import draw_labels
from bayesmix.bayes.jump.modes import sweep_of
from bayesmix.bayes.jump.step import NOT_HELD, jump
from bayesmix.bayes.priors import Priors
from bayesmix.core.deadline import out_of_time
from bayesmix.core.thresholds import CONTENDING_LAG, HOLDING_ROWS
from bayesmix.data.chunk import Chunk
from bayesmix.data.prepare import Data
from bayesmix.mixture.matching import paired, shared_rows
from bayesmix.sampling.starts import (
    Suggestion,
    are_alike,
    em_memberships,
    em_suggestions,
    fixed_labels,
    labels_from,
    pilot_rows,
    scattered_labels,
)

_CHAIN_ROWS, _PILOT_SWEEPS = 2000, 200  # Of the short chains that give ADVI starts
_LEAN = ("VVI", "EEE")
_ROWS_A_SQUARE = 10  # Rows are few up to so many times the square of the columns.


def holds_rows(prior: ScaledPrior, n: int) -> bool:
    """Whether `n` rows are so few for a cluster's parameters that those fit them closely, and hold them in place."""
    return bool(n <= HOLDING_ROWS * layout_of(prior).block)


def observed(prior: ScaledPrior, rows: Chunk) -> Observed:
    """The rows for one chain, with a missing cell at its column's mean or its limit until it is first drawn."""
    filled = np.nan_to_num(np.array(rows.at_limits().T, order="C"), copy=False)
    offsets = offsets_of(prior, rows)
    if offsets.size:
        offsets = np.array(np.broadcast_to(offsets, (len(offsets), rows.stop)))
    background_terms = np.zeros(rows.stop if has_background(prior) else 0)
    return Observed(rows, filled, np.ascontiguousarray(offsets), np.ones(rows.stop), background_terms)


def drawn_labels(prior: ScaledPrior, state: State, data: Data, rng: np.random.Generator) -> np.ndarray:
    """Labels given the parameters, with -1 for a row in no cluster."""
    labels = draw_labels(prior, state, data.chunk, offsets_of(prior, data.chunk), rng)[0]
    return np.where(labels < prior.slots, labels, -1)


def known_labels(prior: ScaledPrior, rows: Chunk) -> np.ndarray:
    """The slot of each row whose label is known, and -1 for the others."""
    if not prior.named:
        return np.full(rows.stop, -1)
    return np.maximum(rows.codes[len(prior.bounds) - 1].astype(np.int64) - prior.bounds[-1] - 1, -1)


def _named_first(prior: ScaledPrior, slots: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Slots (n,) in which each known label has the cluster that holds most of its rows. The others keep their order."""
    is_used = np.isin(range(prior.slots), slots)
    # A label that shares no row with any cluster still takes one that has rows, sooner than an empty slot.
    names, matched = paired(shared_rows(known, slots, (prior.named, prior.slots)) + np.where(is_used, 0.5, 0))
    ranks = np.arange(prior.slots) + prior.slots
    ranks[matched] = names
    ranked = np.where(known >= 0, known, np.where(slots >= 0, ranks[slots], -1))
    return np.where(ranked >= 0, np.searchsorted(np.unique(ranked[ranked >= 0]), ranked), -1)


def slots_for(prior: ScaledPrior, data: Data, labels: np.ndarray) -> np.ndarray:
    """Each row's slot, or -1 as in `labels`. The clusters go to their known labels or priors, or else by size."""
    names, places, sizes = np.unique(labels[labels >= 0], return_inverse=True, return_counts=True)
    if len(prior.mean) > 1:
        means = np.array([np.nan_to_num(data.columns[:, labels == name]).mean(axis=1) for name in names])
        _, by_cluster = paired(-cdist(means, prior.mean[: prior.slots], "sqeuclidean"))
    else:
        by_cluster = np.argsort(np.argsort(-sizes, kind="stable"))
    slots = np.full(len(labels), -1)
    slots[labels >= 0] = by_cluster[places]
    return _named_first(prior, slots, known_labels(prior, data.chunk)) if prior.named else slots


def draw_start(
    prior: ScaledPrior, data: Data, labels: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A vector drawn from near the posterior given the labels, and the slot sizes."""
    slots = slots_for(prior, data, labels)
    held = np.where(slots >= 0, slots, prior.slots)
    vector, sizes = np.zeros(layout_of(prior).size), np.zeros(prior.slots)
    path = jump(prior, vector, sizes, observed(prior, data.chunk), np.zeros(1, np.int64), sweep_of(), held, rng)
    return path.vectors[0], path.sizes[0]


def walk(
    prior: ScaledPrior,
    vector: np.ndarray,
    sizes: np.ndarray,
    rows: Observed,
    sweeps: list[int],
    rng: np.random.Generator,
) -> Path:
    """Jump steps outside any chain, with so many sweeps in each and no modes to jump to."""
    plan = sweep_of(holds_rows(prior, rows.chunk.stop))
    return jump(prior, vector, sizes, rows, np.array(sweeps, np.int64), plan, NOT_HELD, rng)


def _most_clusters(priors: Priors, data: Data) -> int:
    """The most clusters to start from. With only a row or two in each, nothing would hold their covariances up."""
    return min(priors.n_components, max(2, data.columns.shape[1] // 5))


def _possible_counts(priors: Priors) -> range:
    return range(1 if priors.partition.infers_count else priors.n_components, priors.n_components + 1)


def chain_labels(priors: Priors, data: Data, chain: int, chains: int, rng: np.random.Generator) -> np.ndarray:
    """Where a chain starts.

    If the count is inferred, the chains' counts run from one to ``n_components``, so that their agreement is evidence.
    Otherwise each chain starts from its own run of EM.
    """
    if not priors.partition.infers_count:
        return fixed_labels(data.table, [priors.covariance_type], priors.n_components, rng, **priors.form)
    most = _most_clusters(priors, data)
    count = round(most ** (chain / (chains - 1))) if chains > 1 else most
    return scattered_labels(data.chunk, count, rng)


def suggestions_for(
    priors: Priors, data: Data, rng: np.random.Generator, workers: int, most: int | None = None
) -> list[Suggestion]:
    """EM's fits of the same model, at the counts that the prior allows, or the first `most` of those."""
    counts = _possible_counts(priors)[:most]
    return em_suggestions(data.table, priors.covariance_type, counts, rng, workers, **priors.form)


def lean_suggestions(priors: Priors, data: Data, rng: np.random.Generator, workers: int) -> list[Suggestion]:
    """EM's best fits under two lean structures, if rows are few for the columns.

    BIC then charges full covariances for far more than the prior does, and EM fits them to accidents.
    """
    d, n = data.columns.shape
    codes = _LEAN if n < _ROWS_A_SQUARE * d * d else ()
    found = [
        em_memberships(data.table, [code], _possible_counts(priors), rng, workers, **priors.form) for code in codes
    ]
    return [Suggestion(memberships, CONTENDING_LAG, is_tied=True) for memberships in found if memberships is not None]


def _pilot_labels(prior: ScaledPrior, data: Data, pilot: Data, count: int, rng: np.random.Generator) -> np.ndarray:
    """Labels of all rows at the end of a short chain on the `pilot` rows, which starts from so many clusters."""
    vector, sizes = draw_start(prior, pilot, scattered_labels(pilot.chunk, count, rng), rng)
    rows = observed(prior, pilot.chunk)
    for _ in range(_PILOT_SWEEPS // 10):  # In short goes, between which Ctrl-C is heard.
        path = walk(prior, vector, sizes, rows, [10], rng)
        vector, sizes = path.vectors[0], path.sizes[0]
        if out_of_time():
            break
    return drawn_labels(prior, to_state(prior, vector), data, rng)


def candidate_labels(priors: Priors, data: Data, rng: np.random.Generator, workers: int) -> list[np.ndarray]:
    """Different partitions for ADVI to compare: EM's, and the ends of short jump chains."""
    fits = suggestions_for(priors, data, rng, workers) + lean_suggestions(priors, data, rng, workers)
    found = [labels_from(fit.memberships, rng) for fit in fits]
    pilot = data.take(pilot_rows(data.table, rng, _CHAIN_ROWS))
    counts = [1, _most_clusters(priors, data)] if priors.partition.infers_count else [priors.n_components]
    found += [_pilot_labels(priors.record(), data, pilot, count, rng) for count in counts]
    return [
        labels for place, labels in enumerate(found) if not any(are_alike(labels, other) for other in found[:place])
    ]
