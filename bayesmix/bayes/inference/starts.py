"""Starting points: partitions of the rows, and parameters drawn given them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesmix.bayes.density.coordinates import to_state, to_vector
from bayesmix.bayes.density.records import NOISE, TAIL, Observed, ScaledPrior, State
from bayesmix.bayes.density.state import blank_state
from bayesmix.bayes.draws import offsets_of
from bayesmix.bayes.jump.groups import tally
from bayesmix.bayes.jump.labels import draw_labels
from bayesmix.bayes.jump.modes import modes_of
from bayesmix.bayes.jump.step import draw_given_labels, jump
from bayesmix.bayes.jump.strays import draw_latent
from bayesmix.bayes.priors import Priors
from bayesmix.core.notices import quietly
from bayesmix.data.chunk import Chunk
from bayesmix.data.prepare import Data
from bayesmix.em.search.selection import select
from bayesmix.em.starts.partitions import k_means
from bayesmix.mixture.simulation import draw_components

_PILOT_ROWS = 10_000  # Starts are sought on at most this many rows.
_PILOT_SWEEPS = 300
_LEAN = ("VVI", "EEE")
_BIC_MARGIN = 100  # A count that trails by more is not worth a run of ADVI.


def observed(prior: ScaledPrior, rows: Chunk) -> Observed:
    """The rows for one chain, with a missing cell at its column's mean until it is first drawn."""
    offsets, filled = offsets_of(prior, rows), np.nan_to_num(np.array(rows.columns.T, order="C"), copy=False)
    offsets = np.array(np.broadcast_to(offsets, (len(offsets), rows.stop))) if offsets.size else offsets
    strays = np.zeros(rows.stop * prior.hyper[NOISE].learnt)
    return Observed(rows, filled, np.ascontiguousarray(offsets), np.ones(rows.stop), strays)


def drawn_labels(prior: ScaledPrior, state: State, data: Data, rng: np.random.Generator) -> np.ndarray:
    """Labels given the parameters, with -1 for noise."""
    labels = draw_labels(prior, state, data.chunk, offsets_of(prior, data.chunk), rng)
    return np.where(labels < prior.slots, labels, -1)


def labels_from(table: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Labels drawn from memberships (n, count). What a row's memberships lack of one is its chance of -1."""
    labels = draw_components(np.vstack([table.T, np.maximum(1 - table.sum(axis=1), 0).round(9)]), rng)
    return np.where(labels < table.shape[1], labels, -1)


def draw_start(
    prior: ScaledPrior, data: Data, labels: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A vector drawn from near the posterior given the labels, and the slot sizes. The largest cluster comes first."""
    state, rows = blank_state(prior), observed(prior, data.chunk)
    ranks = np.argsort(np.argsort(-np.bincount(labels[labels >= 0]), kind="stable"))
    labels = np.append(ranks, prior.slots)[labels]
    groups = tally(prior, rows, labels)
    for step in range(40):
        draw_given_labels(prior, state, groups, step < 10, rng)
        if data.missing or prior.hyper[TAIL].learnt or prior.hyper[NOISE].learnt:
            draw_latent(prior, state, rows, labels, rng)
            groups = tally(prior, rows, labels)
    return to_vector(prior, state), groups.sizes


def _pilot(data: Data, rng: np.random.Generator) -> np.ndarray:
    n = data.columns.shape[1]
    return data.columns if n <= _PILOT_ROWS else data.columns.take(rng.choice(n, _PILOT_ROWS, replace=False), axis=1)


def scattered_labels(data: Data, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each row's nearest of ``count`` k-means++ seeds."""
    n = data.columns.shape[1]
    return k_means(np.nan_to_num(data.columns), np.ones(n), rng.random((min(count, n), 2)), 0)


def em_memberships(
    priors: Priors, data: Data, code: str, counts: Sequence[int], most: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Membership probabilities (n, count) under EM's fits of one structure, at the best ``most`` counts."""
    form: dict[str, Any] = {"family": "t" if priors.tail_degrees else "gaussian", "noise": bool(priors.noise_odds)}
    with quietly():  # EM's advice is not about the fit that the user asked for.
        try:
            search = select(_pilot(data, rng).T, counts, [code], random_state=rng, n_jobs=1, progress=False, **form)
        except ValueError:  # The prior can fit data on which plain EM is singular.
            return []
        top = search.top(most)
        fits = [search.model(code, count) for count in top["n_components"][top["difference"] < _BIC_MARGIN]]
        return [fit.predict_proba(data.columns.T)[:, : fit.n_clusters_] for fit in fits]


def _most_clusters(priors: Priors, data: Data) -> int:
    """The most clusters to start from. With only a row or two in each, nothing would hold their covariances up."""
    return min(priors.n_components, max(2, data.columns.shape[1] // 5))


def chain_labels(priors: Priors, data: Data, chain: int, chains: int, rng: np.random.Generator) -> np.ndarray:
    """Where a chain starts.

    If the count is inferred, the chains' counts run from one to ``n_components``, so that their agreement is evidence.
    Otherwise each chain starts from its own run of EM.
    """
    count = priors.n_components
    if priors.weights != "dirichlet_distribution":
        count = _most_clusters(priors, data)
        count = round(count ** (chain / (chains - 1))) if chains > 1 else count
    elif found := em_memberships(priors, data, priors.covariance_type, [count], 1, rng):
        return labels_from(found[0], rng)
    return scattered_labels(data, count, rng)


def candidate_labels(priors: Priors, data: Data, rng: np.random.Generator) -> list[np.ndarray]:
    """Partitions for ADVI to compare: EM's, and the ends of two short jump chains.

    Where rows are few for the columns, BIC charges full covariances for far more than the prior does, and EM fits them
    to accidents. So the partitions of two lean structures stand beside those of the model's own.
    """
    from sklearn.metrics import adjusted_rand_score  # Slow to import, and NUTS does without it.

    prior, most = priors.record(), priors.n_components
    inferred = priors.weights != "dirichlet_distribution"
    counts = range(1 if inferred else most, most + 1)
    tables = em_memberships(priors, data, priors.covariance_type, counts, 3, rng)
    for code in _LEAN:
        for table in em_memberships(priors, data, code, counts, 1, rng):
            tables += [table] * all(adjusted_rand_score(table.argmax(1), other.argmax(1)) < 0.9 for other in tables)
    found = [labels_from(table, rng) for table in tables]
    pilot = replace(data, columns=_pilot(data, rng))
    rows = observed(prior, pilot.chunk)
    for count in (1, _most_clusters(priors, data)) if inferred else (most, most):
        vector, sizes = draw_start(prior, pilot, scattered_labels(pilot, count, rng), rng)
        for _ in range(_PILOT_SWEEPS // 10):  # In short goes, between which Ctrl-C is heard.
            path = jump(prior, vector, sizes, rows, 1, 10, modes_of([]), rng)
            vector, sizes = path.vectors[0], path.sizes[0]
        found.append(drawn_labels(prior, to_state(prior, vector), data, rng))
    return found
