"""A local search for the partition of least expected variation of information (Dahl, Johnson and Mueller 2022).

With ``f(n) = n log2 n``, the variation of information (Meila 2007) between partitions ``c`` and ``z`` of N rows is::

    VI(c, z) = [sum_k f(n_k) + sum_l f(m_l) - 2 sum_kl f(n_kl)] / N

for cluster sizes ``n_k`` and ``m_l`` and cross-table ``n_kl``. The search keeps one cross-table per draw, so it
minimises the exact average over draws, not the lower bound from the similarity matrix, in time and memory that are
linear in the rows.
"""

import copy
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bayesmix.jit.compiled import compiled, internal

_SPARE_CLUSTERS = 20  # The estimate may have this many more clusters than any draw.
_SCREENING_CELLS = 2_000_000  # Above this many draws x rows, starts are compared on thinned draws.
TOLERANCE = 1e-9


class Candidate:
    """A partition with its cross-tables against all draws, stacked as (clusters of all draws, own clusters)."""

    def __init__(self, codes: NDArray, n_clusters: NDArray[np.intp], capacity: int) -> None:
        n_rows = len(codes)
        self.codes = codes
        self.offsets = np.cumsum(n_clusters) - n_clusters
        self.f = np.arange(n_rows + 2) * np.log2(np.arange(n_rows + 2).clip(1))
        self.assigned = np.full(n_rows, -1)
        self.sizes = np.zeros(capacity, np.intp)
        self.tables = np.zeros((n_clusters.sum(), capacity), np.int32)

    def moved(self, rows: NDArray[np.intp], clusters: ArrayLike) -> "Candidate":
        """A copy with these rows in other clusters; -1 leaves a row unassigned."""
        new = copy.copy(self)
        new.assigned, new.sizes, new.tables = self.assigned.copy(), self.sizes.copy(), self.tables.copy()
        targets = np.full(len(rows), clusters, np.intp)
        _move(new.codes, new.offsets, new.assigned, new.sizes, new.tables, rows, targets)
        return new

    def descend(self, rows: NDArray[np.intp]) -> "Candidate":
        """Move each of these rows to its best cluster until none moves."""
        while _sweep(self.codes, self.offsets, self.assigned, self.sizes, self.tables, rows, np.diff(self.f)):
            pass
        return self

    def cost(self, clusters: list[int]) -> float:
        """The terms of N E[VI] that these clusters would contribute if they were one."""
        joint = self.f[self.tables[:, clusters].sum(axis=1)].sum()
        return self.f[self.sizes[clusters].sum()] - 2 * joint / len(self.offsets)

    def distances(self) -> NDArray[np.float64]:
        """Variation of information to each draw."""
        terms = self.f[self.tables.sum(axis=1)] - 2 * self.f[self.tables].sum(axis=1)
        return (self.f[self.sizes].sum() + np.add.reduceat(terms, self.offsets)).clip(0) / len(self.assigned)

    def loss(self) -> float:
        return float(self.distances().mean())


def search(codes: NDArray, n_clusters: NDArray[np.intp], rng: np.random.Generator) -> Candidate:
    """The best partition found for draws ``codes`` (rows, draws) that have these numbers of clusters (draws,)."""
    n_rows, n_draws = codes.shape
    rows = np.arange(n_rows)
    capacity = min(n_rows, int(n_clusters.max()) + _SPARE_CLUSTERS)
    step = max(1, min(codes.size // _SCREENING_CELLS, n_draws // 100))
    blank = Candidate(np.ascontiguousarray(codes[:, ::step]), n_clusters[::step], capacity)
    n_starts = int(np.clip(_SCREENING_CELLS // blank.codes.size, 1, 8))

    tried = rng.permutation(n_draws)[: 12 * n_starts]
    best_draws = sorted(tried, key=lambda draw: blank.moved(rows, codes[:, draw]).loss())[:n_starts]
    # Placing unassigned rows builds a partition one row at a time.
    starts: list[ArrayLike] = [0, *(codes[:, draw] for draw in best_draws), *[-1] * n_starts]
    best = min((_improve(blank.moved(rows, start), rng) for start in starts), key=Candidate.loss)
    if step > 1:
        best = _improve(Candidate(codes, n_clusters, capacity).moved(rows, best.assigned), rng)
    return best


def _improve(candidate: Candidate, rng: np.random.Generator) -> Candidate:
    """Descend until no move of a row, merger or rebuilt cluster lowers the loss."""
    while True:
        loss = candidate.descend(rng.permutation(len(candidate.assigned))).loss()
        candidate = _rebuild(_merge(candidate), rng)
        if candidate.loss() > loss - TOLERANCE:
            return candidate


def _merge(candidate: Candidate) -> Candidate:
    while True:
        used = [int(cluster) for cluster in np.argsort(candidate.sizes) if candidate.sizes[cluster]]
        # Stray rows can be better off all together although no two of them are, so try the smallest few as well.
        groups = [*map(list, combinations(used, 2)), *(used[:count] for count in range(3, len(used) + 1))]
        apart = {cluster: candidate.cost([cluster]) for cluster in used}
        savings = [sum(apart[cluster] for cluster in group) - candidate.cost(group) for group in groups]
        if not groups or max(savings) <= TOLERANCE * len(candidate.assigned):
            return candidate
        *smaller, largest = groups[np.argmax(savings)]
        candidate = candidate.moved(np.flatnonzero(np.isin(candidate.assigned, smaller)), largest)


def _rebuild(candidate: Candidate, rng: np.random.Generator) -> Candidate:
    """Take each cluster apart, both row by row and as a random draw divides it, and keep what is better."""
    loss = candidate.loss()
    for cluster in np.flatnonzero(candidate.sizes > 1):
        rows = rng.permutation(np.flatnonzero(candidate.assigned == cluster))
        free = np.append(cluster, np.flatnonzero(candidate.sizes == 0))
        pieces = np.unique(candidate.codes[rows, rng.integers(len(candidate.offsets))], return_inverse=True)[1]
        trials = [candidate.moved(rows, clusters).descend(rows) for clusters in (-1, free[pieces % len(free)])]
        for trial in trials:
            if (trial_loss := trial.loss()) < loss - TOLERANCE:
                candidate, loss = trial, trial_loss
    return candidate


@internal
def _tally(codes: NDArray, offsets: NDArray, sizes: NDArray, tables: NDArray, cluster: int, change: int) -> None:
    """Add a row with these codes (draws,) to a cluster's counts, or take it away."""
    if cluster >= 0:
        sizes[cluster] += change
        for draw in range(len(offsets)):
            tables[offsets[draw] + codes[draw], cluster] += change


@compiled
def _move(
    codes: NDArray, offsets: NDArray, assigned: NDArray, sizes: NDArray, tables: NDArray, rows: NDArray, to: NDArray
) -> None:
    for index, row in enumerate(rows):
        _tally(codes[row], offsets, sizes, tables, assigned[row], -1)
        assigned[row] = to[index]
        _tally(codes[row], offsets, sizes, tables, assigned[row], 1)


@compiled
def _sweep(
    codes: NDArray, offsets: NDArray, assigned: NDArray, sizes: NDArray, tables: NDArray, rows: NDArray, gain: NDArray
) -> int:
    """Put each row where it adds least to the loss, given ``gain[n] = f(n + 1) - f(n)``. Returns how many moved."""
    n_moved = 0
    for row in rows:
        best = current = assigned[row]
        least = np.inf
        for cluster in range(len(sizes)):
            own = int(cluster == current)  # The row's own cluster is counted without it.
            joint = 0.0
            if sizes[cluster] > own:
                for draw in range(len(offsets)):
                    joint += gain[tables[offsets[draw] + codes[row, draw], cluster] - own]
            cost = gain[sizes[cluster] - own] - 2 * joint / len(offsets) - own * TOLERANCE
            if cost < least:
                best, least = cluster, cost
        if best != current:
            _tally(codes[row], offsets, sizes, tables, current, -1)
            _tally(codes[row], offsets, sizes, tables, best, 1)
            assigned[row] = best
            n_moved += 1
    return n_moved
