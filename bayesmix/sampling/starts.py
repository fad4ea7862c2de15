"""Partitions of the rows from which any sampler can start: EM's, and random ones.

Labels are (n,) arrays with -1 for a row that is in no cluster. Memberships are (n, count) arrays of probabilities, and
what a row's lack of one is its chance of that.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesmix.core.deadline import out_of_time
from bayesmix.core.notices import quietly
from bayesmix.core.thresholds import CONTENDING_LAG
from bayesmix.data.chunk import Chunk
from bayesmix.data.tables import Table
from bayesmix.em.search.result import Search
from bayesmix.em.search.selection import select
from bayesmix.em.starts.partitions import k_means
from bayesmix.mixture.matching import paired, shared_rows
from bayesmix.mixture.predictor import Predictor
from bayesmix.mixture.simulation import draw_components

MOST_PARAMETERS = 600  # Of a rival count or a dart. More gain too much by chance, and are together too far from normal.
_PILOT_ROWS = 10_000  # EM is run on at most this many rows.
_BIC_MARGIN = 100  # A fit that trails the best by more is not suggested, unless it pays when pooled.
_MOST_BY_BIC = 3
_MOST_EXTRA = 3  # The components that a suggestion may have beyond the best fit's


class Suggestion(NamedTuple):
    """A fit by EM that may lie at a mode of the posterior.

    Attributes
    ----------
    memberships : (n, count) array
    lag : float
        How far it trails, on the scale of BIC: behind the best BIC, or behind the best `_pooled_criterion` if that is
        less. It is 0 for the choices of both criteria, and for the counts between them.
    is_tied : bool
        Whether it was fitted with one covariance for all or a lean one, in place of the model's own structure.
    """

    memberships: np.ndarray
    lag: float
    is_tied: bool = False


def labels_from(memberships: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Labels drawn from memberships."""
    outside = np.maximum(1 - memberships.sum(axis=1), 0).round(9)
    labels = draw_components(np.vstack([memberships.T, outside]), rng)
    return np.where(labels < memberships.shape[1], labels, -1)


def are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two partitions have as many clusters, and put at least 99% of the rows in the same ones."""
    first_names, first = np.unique(first, return_inverse=True)
    second_names, second = np.unique(second, return_inverse=True)
    if len(first_names) != len(second_names):
        return False
    shared = shared_rows(first, second, (len(first_names), len(second_names)))
    return shared[paired(shared)].sum() >= 0.99 * len(first)


def pilot_rows(table: Table, rng: np.random.Generator, most: int = _PILOT_ROWS) -> np.ndarray:
    """The places of all rows, or of about so many of them, among which is one of each level."""
    n = len(table.values)
    if n <= most:
        return np.arange(n)
    firsts = [np.unique(column, return_index=True)[1] for column in table.values.T[len(table.names) :]]
    return np.unique(np.concatenate([rng.choice(n, most, replace=False), *firsts]))


def scattered_labels(rows: Chunk, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each row's nearest of ``count`` k-means++ seeds. A variable's levels stand at random on a line."""
    levels = [rng.standard_normal(line.max() + 1)[line] for line in rows.codes]
    points = np.ascontiguousarray(np.vstack([np.nan_to_num(rows.at_limits()), *levels]))
    return k_means(points, np.ones(rows.stop), rng.random((min(count, rows.stop), 2)), 0)


def _pooled_criterion(search: Search, cell: Any, table: Table) -> float:
    """The BIC on all rows of a line of a search's table, as it would be if the covariances were pooled.

    The prior pools covariances that are alike, so a further cluster may cost little more than its mean and weight,
    where BIC charges for it all. Every other parameter is charged only the 1 that it gains by chance.
    """
    mixture = search.model(cell.covariance_type, cell.n_components).mixture_
    charged_in_full = cell.n_components * (len(table.names) + 1)
    penalty = charged_in_full * np.log(len(table.values)) + cell.n_parameters - charged_in_full
    return penalty - 2 * Predictor(mixture).log_density(table.values).sum()


def _pooled_criteria(search: Search, table: Table) -> dict[int, float]:
    """That criterion by count in a search of one structure, for the best count and the next few."""
    least, cells = search.best.n_components, search.table.dropna(subset="bic")
    cells = cells[cells["n_components"].between(least, least + _MOST_EXTRA)]
    cells = cells[cells["n_parameters"] <= MOST_PARAMETERS]
    return {cell.n_components: _pooled_criterion(search, cell, table) for cell in cells.itertuples()}


def _search(
    table: Table, codes: Sequence[str], counts: Sequence[int], rng: np.random.Generator, workers: int, **form: Any
) -> Search | None:
    """EM's search on the pilot rows, or None where it fails. The prior can fit data on which plain EM is singular."""
    try:
        rows = table.frame(pilot_rows(table, rng))
        return select(rows, counts, codes, random_state=rng, n_jobs=workers, progress=False, **form)
    except ValueError:
        return None


def _memberships(fit: Any, table: Table) -> np.ndarray:
    return Predictor(fit.mixture_).probabilities(table.values)[:, : fit.n_clusters_]


def _ranked(search: Search, pooled: dict[int, float], table: Table) -> list[Suggestion]:
    """A search's best fits by BIC, and then the counts up to the best by the `pooled` criterion."""
    top = search.top(_MOST_BY_BIC)
    top = top[top["difference"] < _BIC_MARGIN]
    lags = dict(zip(top["n_components"], top["difference"], strict=True))
    best = min(pooled, key=pooled.__getitem__, default=0)
    for count, criterion in pooled.items():
        if count <= best:
            lags[count] = 0.0
        elif count in lags:
            lags[count] = min(lags[count], criterion - pooled[best])
    code = top["covariance_type"].iloc[0]
    return [Suggestion(_memberships(search.model(code, count), table), lag) for count, lag in lags.items()]


def _tied_rival(tied: Search, least: int, to_beat: float, table: Table) -> list[Suggestion]:
    """The best fit of a search with one covariance that has more than `least` components, if it contends."""
    criteria = _pooled_criteria(tied, table)
    to_beat = min(to_beat, criteria.pop(least, to_beat))
    count = min(criteria, key=criteria.__getitem__, default=None)
    if count is None or criteria[count] >= to_beat + CONTENDING_LAG:
        return []
    fit = tied.model(tied.top(1)["covariance_type"].iloc[0], count)
    return [Suggestion(_memberships(fit, table), max(criteria[count] - to_beat, 0.0), is_tied=True)]


def em_suggestions(
    table: Table, code: str, counts: Sequence[int], rng: np.random.Generator, workers: int = 1, **form: Any
) -> list[Suggestion]:
    """EM's best fit of a structure, and then its rivals.

    A further component with a covariance of its own often fits a few rows by accident, and so hides a real split. So
    the next counts are also tried with one covariance for all.
    """
    with quietly():  # EM's advice is not about the fit that the user asked for.
        search = _search(table, [code], counts, rng, workers, **form)
        if search is None:
            return []
        least, pooled = search.best.n_components, _pooled_criteria(search, table)
        suggestions = _ranked(search, pooled, table)
        near = [count for count in counts if least <= count <= least + _MOST_EXTRA]
        if "V" in code and len(near) > 1 and least in pooled and not out_of_time():
            tied = _search(table, [code.replace("V", "E")], near, rng, workers, **form)
            suggestions += _tied_rival(tied, least, pooled[least], table) if tied is not None else []
        return suggestions


def em_memberships(
    table: Table, codes: Sequence[str], counts: Sequence[int], rng: np.random.Generator, workers: int = 1, **form: Any
) -> np.ndarray | None:
    """The memberships under EM's best fit, if there is one."""
    with quietly():
        search = _search(table, codes, counts, rng, workers, **form)
        return None if search is None else _memberships(search.best, table)


def fixed_labels(table: Table, codes: Sequence[str], count: int, rng: np.random.Generator, **form: Any) -> np.ndarray:
    """Labels of so many clusters, from a run of EM where that succeeds."""
    memberships = em_memberships(table, codes, [count], rng, **form)
    if memberships is not None:
        return labels_from(memberships, rng)
    columns = (table.values - np.nanmean(table.values, axis=0)) / (np.nanstd(table.values, axis=0) + 1e-300)
    return scattered_labels(Chunk.of(columns.T), count, rng)
