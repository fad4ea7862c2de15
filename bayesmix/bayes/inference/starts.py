"""Starting points: partitions of the rows, and parameters drawn given them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from bayesmix.bayes.density.coordinates import layout_of, to_state
from bayesmix.bayes.density.records import NOISE, Observed, ScaledPrior, State
from bayesmix.bayes.draws import offsets_of
from bayesmix.bayes.jump.labels import draw_labels
from bayesmix.bayes.jump.modes import are_alike, modes_of
from bayesmix.bayes.jump.step import NOT_HELD, jump
from bayesmix.bayes.priors import Priors
from bayesmix.core.deadline import out_of_time
from bayesmix.core.notices import quietly
from bayesmix.data.chunk import Chunk
from bayesmix.data.prepare import Data
from bayesmix.data.tables import Table
from bayesmix.em.estimator import GaussianMixture
from bayesmix.em.search.result import Search
from bayesmix.em.search.selection import select
from bayesmix.em.starts.partitions import k_means
from bayesmix.mixture.predictor import Predictor
from bayesmix.mixture.simulation import draw_components

_PILOT_ROWS = 10_000  # Starts are sought on at most this many rows.
_CHAIN_ROWS, _PILOT_SWEEPS = 2000, 200
_LEAN = ("VVI", "EEE")
_BIC_MARGIN, _MOST_RIVALS = 100, 3
MOST_PARAMETERS = 600  # Of a rival or a dart. More gain too much by chance, and are together too far from normal.


def observed(prior: ScaledPrior, rows: Chunk) -> Observed:
    """The rows for one chain, with a missing cell at its column's mean or its limit until it is first drawn."""
    offsets, filled = offsets_of(prior, rows), np.nan_to_num(np.array(rows.at_limits().T, order="C"), copy=False)
    offsets = np.array(np.broadcast_to(offsets, (len(offsets), rows.stop))) if offsets.size else offsets
    strays = np.zeros(rows.stop * prior.hyper[NOISE].learnt)
    return Observed(rows, filled, np.ascontiguousarray(offsets), np.ones(rows.stop), strays)


def drawn_labels(prior: ScaledPrior, state: State, data: Data, rng: np.random.Generator) -> np.ndarray:
    """Labels given the parameters, with -1 for noise."""
    labels = draw_labels(prior, state, data.chunk, offsets_of(prior, data.chunk), rng)[0]
    return np.where(labels < prior.slots, labels, -1)


def labels_from(table: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Labels drawn from memberships (n, count). What a row's memberships lack of one is its chance of -1."""
    labels = draw_components(np.vstack([table.T, np.maximum(1 - table.sum(axis=1), 0).round(9)]), rng)
    return np.where(labels < table.shape[1], labels, -1)


def slots_for(prior: ScaledPrior, data: Data, labels: np.ndarray) -> np.ndarray:
    """Each row's slot, given labels with -1 for noise: the clusters go to their labels or priors, or else by size."""
    names, places, sizes = np.unique(labels[labels >= 0], return_inverse=True, return_counts=True)
    slots = np.argsort(np.argsort(-sizes, kind="stable"))
    if len(prior.mean) > 1:
        means = np.array([np.nan_to_num(data.columns[:, labels == name]).mean(axis=1) for name in names])
        slots = linear_sum_assignment(cdist(means, prior.mean[: prior.slots], "sqeuclidean"))[1]
    out = np.full(len(labels), prior.slots)
    out[labels >= 0] = slots[places]
    if not prior.named:
        return out
    known = data.codes[len(prior.bounds) - 1] - prior.bounds[-1] - 1
    shared, numbers = np.zeros((prior.named, prior.slots + 1)), np.arange(prior.slots + 1) + prior.slots
    np.add.at(shared, (known[known >= 0], out[known >= 0]), 1)
    named, matched = linear_sum_assignment(shared[:, :-1] + 0.5 * np.isin(range(prior.slots), out), maximize=True)
    numbers[matched] = named
    out = np.where(known >= 0, known, np.where(out < prior.slots, numbers[out], -1))
    return np.where(out < 0, prior.slots, np.searchsorted(np.unique(out[out >= 0]), out))


def draw_start(
    prior: ScaledPrior, data: Data, labels: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A vector drawn from near the posterior given the labels, and the slot sizes."""
    blank, held = (np.zeros(layout_of(prior).size), np.zeros(prior.slots)), slots_for(prior, data, labels)
    path = jump(prior, *blank, observed(prior, data.chunk), np.zeros(1, np.int64), modes_of([]), held, rng)
    return path.vectors[0], path.sizes[0]


def _pilot(table: Table, rng: np.random.Generator, most: int = _PILOT_ROWS) -> np.ndarray:
    """The places of all rows, or of about so many of them, among which is one of each level."""
    if (n := len(table.values)) <= most:
        return np.arange(n)
    firsts = [np.unique(column, return_index=True)[1] for column in table.values.T[len(table.names) :]]
    return np.unique(np.concatenate([rng.choice(n, most, replace=False), *firsts]))


def scattered_labels(rows: Chunk, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each row's nearest of ``count`` k-means++ seeds. A variable's levels stand at random on a line."""
    levels = [rng.standard_normal(line.max() + 1)[line] for line in rows.codes]
    points = np.ascontiguousarray(np.vstack([np.nan_to_num(rows.at_limits()), *levels]))
    return k_means(points, np.ones(rows.stop), rng.random((min(count, rows.stop), 2)), 0)


def _rivals(search: Search, table: Table) -> list[GaussianMixture]:
    """The best fit and the next counts, as far as they could pay on all rows if their covariances were pooled.

    The prior pools covariances that are alike, so a further cluster may cost little more than its mean and weight,
    where BIC charges for it all.
    """
    first, cells = search.best.n_components, search.table.dropna(subset="bic")
    cells = cells[cells["n_components"].between(first, first + _MOST_RIVALS)]
    cells = cells[cells["n_parameters"] <= MOST_PARAMETERS]
    fits = [*map(search.model, cells["covariance_type"], cells["n_components"])]
    means = cells["n_components"] * (len(table.names) + 1)
    charges = means * (np.log(len(table.values)) - 1) + cells["n_parameters"]
    gains = [2 * Predictor(fit.mixture_).log_density(table.values).sum() for fit in fits]
    return fits and fits[: np.argmax(gains - charges) + 1]


def em_memberships(
    table: Table, codes: Sequence[str], counts: Sequence[int], most: int, rng: np.random.Generator, n_jobs: int = 1,
    **form: Any,
) -> list[np.ndarray]:  # fmt: skip
    """Membership probabilities (n, count) under the best ``most`` of EM's fits, and with several, under `_rivals`."""
    with quietly():  # EM's advice is not about the fit that the user asked for.
        try:
            rows = table.frame(_pilot(table, rng))
            search = select(rows, counts, codes, random_state=rng, n_jobs=n_jobs, progress=False, **form)
        except ValueError:  # The prior can fit data on which plain EM is singular.
            return []
        top = search.top(most).loc[lambda lines: lines["difference"] < _BIC_MARGIN]
        fits = [*map(search.model, top["covariance_type"], top["n_components"])]
        if most > 1:
            fits += [fit for fit in _rivals(search, table) if fit.n_components not in set(top["n_components"])]
        return [Predictor(fit.mixture_).probabilities(table.values)[:, : fit.n_clusters_] for fit in fits]


def fixed_labels(table: Table, codes: Sequence[str], count: int, rng: np.random.Generator, **form: Any) -> np.ndarray:
    """Labels of so many clusters, from a run of EM where that succeeds."""
    found = em_memberships(table, codes, [count], 1, rng, **form)
    if found:
        return labels_from(found[0], rng)
    columns = (table.values - np.nanmean(table.values, axis=0)) / (np.nanstd(table.values, axis=0) + 1e-300)
    return scattered_labels(Chunk.of(columns.T), count, rng)


def _most_clusters(priors: Priors, data: Data) -> int:
    """The most clusters to start from. With only a row or two in each, nothing would hold their covariances up."""
    return min(priors.n_components, max(2, data.columns.shape[1] // 5))


def chain_labels(priors: Priors, data: Data, chain: int, chains: int, rng: np.random.Generator) -> np.ndarray:
    """Where a chain starts.

    If the count is inferred, the chains' counts run from one to ``n_components``, so that their agreement is evidence.
    Otherwise each chain starts from its own run of EM.
    """
    if priors.weights == "dirichlet_distribution":
        return fixed_labels(data.table, [priors.covariance_type], priors.n_components, rng, **priors.form)
    most = _most_clusters(priors, data)
    return scattered_labels(data.chunk, round(most ** (chain / (chains - 1))) if chains > 1 else most, rng)


def candidate_labels(priors: Priors, data: Data, rng: np.random.Generator, workers: int) -> list[np.ndarray]:
    """Partitions for ADVI to compare: EM's, and the ends of short jump chains.

    Where rows are few for the columns, BIC charges full covariances for far more than the prior does, and EM fits them
    to accidents. So the partitions of two lean structures stand beside those of the model's own.
    """
    prior, most, (d, n) = priors.record(), priors.n_components, data.columns.shape
    inferred = priors.weights != "dirichlet_distribution"
    search: Any = partial(
        em_memberships,
        data.table,
        counts=range(1 if inferred else most, most + 1),
        rng=rng,
        n_jobs=workers,
        **priors.form,
    )
    tables = search([priors.covariance_type], most=3)
    for code in _LEAN * (n < 10 * d * d):
        tables += search([code], most=1)
    found = [labels_from(table, rng) for table in tables]
    pilot = data.take(_pilot(data.table, rng, _CHAIN_ROWS))
    rows = observed(prior, pilot.chunk)
    for count in (1, _most_clusters(priors, data)) if inferred else (most,):
        vector, sizes = draw_start(prior, pilot, scattered_labels(pilot.chunk, count, rng), rng)
        for _ in range(_PILOT_SWEEPS // 10):  # In short goes, between which Ctrl-C is heard.
            path = jump(prior, vector, sizes, rows, np.array([10]), modes_of([]), NOT_HELD, rng)
            vector, sizes = path.vectors[0], path.sizes[0]
            if out_of_time():
                break
        found.append(drawn_labels(prior, to_state(prior, vector), data, rng))
    return [
        labels for place, labels in enumerate(found) if not any(are_alike(labels, other) for other in found[:place])
    ]
