"""Summaries of a posterior over partitions that do not depend on how clusters are labelled.

With ``f(n) = n log2 n``, the variation of information (Meila 2007) between partitions ``c`` and ``z`` of N rows is::

    VI(c, z) = [sum_k f(n_k) + sum_l f(m_l) - 2 sum_kl f(n_kl)] / N

for cluster sizes ``n_k`` and ``m_l`` and cross-table ``n_kl``. The search keeps one cross-table per draw, so it
minimises the exact average over draws, not the lower bound from the similarity matrix, in time and memory that are
linear in the rows.

References
----------
Wade and Ghahramani (2018). Bayesian cluster analysis: point estimation and credible balls. Bayesian Analysis 13.
Dahl, Johnson and Mueller (2022). Search algorithms and loss functions for Bayesian clustering. JCGS 31.
"""

import copy
from dataclasses import dataclass
from itertools import combinations

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

MAX_SIMILARITY_ROWS = 30_000  # A 7.2 GB matrix.
_SPARE_CLUSTERS = 20  # The estimate may have this many more clusters than any draw.
_SCREENING_CELLS = 2_000_000  # Above this many draws x rows, starts are compared on thinned draws.
_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Partition:
    """Cluster ``labels`` of shape (rows,), numbered from 0 by decreasing size."""

    labels: NDArray[np.intp]

    @property
    def sizes(self) -> NDArray[np.intp]:
        return np.bincount(self.labels)

    @property
    def n_clusters(self) -> int:
        return len(self.sizes)

    def __repr__(self) -> str:
        return f"{self.n_clusters} cluster{'s' * (self.n_clusters > 1)} ({', '.join(map(str, self.sizes))} rows)"


@dataclass(frozen=True, eq=False, repr=False)
class Bound(Partition):
    """A draw on the edge of the credible ball, at ``distance`` bits from the best partition."""

    distance: float

    def __repr__(self) -> str:
        return f"{super().__repr__()}, {self.distance:.3f} bits away"


@dataclass(frozen=True, eq=False, repr=False)
class BestPartition(Partition):
    """The partition with the least expected variation of information, and its credible ball.

    Attributes
    ----------
    labels : ndarray of shape (rows,)
        Clusters, numbered from 0 by decreasing size.
    expected_loss : float
        Mean variation of information to the draws, in bits.
    ci_prob, radius : float
        The smallest ball about the partition that holds ``ci_prob`` of the draws has this radius, in bits.
    horizontal_bound : Bound
        The farthest draw in the ball.
    upper_bound, lower_bound : Bound
        The vertical bounds: the farthest of the ball's draws with the fewest clusters, and with the most.
        Where several draws tie for a bound, the first stands for them.
    """

    expected_loss: float
    ci_prob: float
    radius: float
    horizontal_bound: Bound
    upper_bound: Bound
    lower_bound: Bound

    def __repr__(self) -> str:
        return (
            f"Best partition: {super().__repr__()}\n"
            f"Expected variation of information: {self.expected_loss:.3f} bits\n"
            f"{100 * self.ci_prob:g}% credible ball: radius {self.radius:.3f} bits\n"
            f"  horizontal bound (farthest):            {self.horizontal_bound}\n"
            f"  upper vertical bound (fewest clusters): {self.upper_bound}\n"
            f"  lower vertical bound (most clusters):   {self.lower_bound}"
        )


def similarity_matrix(labels: ArrayLike) -> NDArray[np.float64]:
    """Share of draws in which each pair of rows is in the same cluster.

    Parameters
    ----------
    labels : integer array of shape (draws, rows)

    Returns
    -------
    ndarray of shape (rows, rows)
    """
    labels = _checked(labels)
    n_rows = labels.shape[1]
    if n_rows > MAX_SIMILARITY_ROWS:
        raise ValueError(
            f"The similarity matrix of {n_rows:,} rows would take {8e-9 * n_rows**2:,.0f} GB. Choose at most "
            f"{MAX_SIMILARITY_ROWS:,} rows; the best partition needs no such matrix and has no such limit."
        )
    return _share_together(_encode(labels)[0])


def best_partition(labels: ArrayLike, ci_prob: float = 0.95) -> BestPartition:
    """Search for the partition that minimises the expected variation of information, and give its credible ball.

    The search moves single rows, merges clusters and rebuilds them, from several starts. It is deterministic and is
    not confined to the partitions that were drawn. As with any local search, the global minimum is not guaranteed.

    Parameters
    ----------
    labels : integer array of shape (draws, rows)
        Each draw's clusters, under any numbering.
    ci_prob : float
        Posterior probability of the ball.
    """
    labels = _checked(labels)
    if not 0 < ci_prob <= 1:
        raise ValueError(f"ci_prob must lie between 0 and 1, such as 0.95; got {ci_prob!r}.")
    codes, n_clusters = _encode(labels)
    best = _search(codes, n_clusters, np.random.default_rng(0))
    distances = best.distances()
    radius = float(np.quantile(distances, ci_prob, method="inverted_cdf"))
    ball = np.flatnonzero(distances <= radius + _TOLERANCE)

    def farthest(draws: NDArray[np.intp]) -> Bound:
        draw = draws[distances[draws].argmax()]
        return Bound(_number_by_size(labels[draw]), float(distances[draw]))

    return BestPartition(
        labels=_number_by_size(best.assigned),
        expected_loss=float(distances.mean()),
        ci_prob=ci_prob,
        radius=radius,
        horizontal_bound=farthest(ball),
        upper_bound=farthest(ball[n_clusters[ball] == n_clusters[ball].min()]),
        lower_bound=farthest(ball[n_clusters[ball] == n_clusters[ball].max()]),
    )


def _checked(labels: ArrayLike) -> NDArray:
    labels = np.asarray(labels)
    if labels.ndim != 2 or labels.size == 0 or labels.dtype.kind not in "iu":
        raise ValueError(f"labels must be integers of shape (draws, rows); got {labels.dtype} of shape {labels.shape}.")
    return labels


def _encode(labels: NDArray) -> tuple[NDArray, NDArray[np.intp]]:
    """Each draw's clusters as 0, 1, ... in an array (rows, draws), and the number of clusters in each draw."""
    narrow = int(labels.max()) - int(labels.min()) < 256
    codes = np.empty(labels.shape[::-1], np.uint8 if narrow else np.int32)
    for index, draw in enumerate(labels):
        codes[:, index] = np.searchsorted(np.unique(draw), draw)
    return codes, codes.max(axis=0).astype(np.intp) + 1


def _number_by_size(labels: NDArray) -> NDArray[np.intp]:
    _, first, codes, sizes = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
    return np.argsort(np.lexsort((first, -sizes)))[codes]


class _Candidate:
    """A partition with its cross-tables against all draws, stacked as (clusters of all draws, own clusters)."""

    def __init__(self, codes: NDArray, n_clusters: NDArray[np.intp], capacity: int) -> None:
        n_rows = len(codes)
        self.codes = codes
        self.offsets = np.cumsum(n_clusters) - n_clusters
        self.f = np.arange(n_rows + 2) * np.log2(np.arange(n_rows + 2).clip(1))
        self.assigned = np.full(n_rows, -1)
        self.sizes = np.zeros(capacity, np.intp)
        self.tables = np.zeros((n_clusters.sum(), capacity), np.int32)

    def moved(self, rows: NDArray[np.intp], clusters: ArrayLike) -> "_Candidate":
        """A copy with these rows in other clusters; -1 leaves a row unassigned."""
        new = copy.copy(self)
        new.assigned, new.sizes, new.tables = self.assigned.copy(), self.sizes.copy(), self.tables.copy()
        targets = np.full(len(rows), clusters, np.intp)
        _move(new.codes, new.offsets, new.assigned, new.sizes, new.tables, rows, targets)
        return new

    def settle(self, rows: NDArray[np.intp]) -> "_Candidate":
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


def _search(codes: NDArray, n_clusters: NDArray[np.intp], rng: np.random.Generator) -> _Candidate:
    n_rows, n_draws = codes.shape
    rows = np.arange(n_rows)
    capacity = min(n_rows, int(n_clusters.max()) + _SPARE_CLUSTERS)
    step = max(1, min(codes.size // _SCREENING_CELLS, n_draws // 100))
    blank = _Candidate(np.ascontiguousarray(codes[:, ::step]), n_clusters[::step], capacity)
    n_starts = int(np.clip(_SCREENING_CELLS // blank.codes.size, 1, 8))

    tried = rng.permutation(n_draws)[: 12 * n_starts]
    best_draws = sorted(tried, key=lambda draw: blank.moved(rows, codes[:, draw]).loss())[:n_starts]
    # Settling unassigned rows builds a partition one row at a time.
    starts: list[ArrayLike] = [0, *(codes[:, draw] for draw in best_draws), *[-1] * n_starts]
    best = min((_improve(blank.moved(rows, start), rng) for start in starts), key=_Candidate.loss)
    if step > 1:
        best = _improve(_Candidate(codes, n_clusters, capacity).moved(rows, best.assigned), rng)
    return best


def _improve(candidate: _Candidate, rng: np.random.Generator) -> _Candidate:
    """Descend until no move of a row, merger or rebuilt cluster lowers the loss."""
    while True:
        loss = candidate.settle(rng.permutation(len(candidate.assigned))).loss()
        candidate = _rebuild(_merge(candidate), rng)
        if candidate.loss() > loss - _TOLERANCE:
            return candidate


def _merge(candidate: _Candidate) -> _Candidate:
    while True:
        used = [int(cluster) for cluster in np.argsort(candidate.sizes) if candidate.sizes[cluster]]
        # Stray rows can be better off all together although no two of them are, so try the smallest few as well.
        groups = [*map(list, combinations(used, 2)), *(used[:count] for count in range(3, len(used) + 1))]
        apart = {cluster: candidate.cost([cluster]) for cluster in used}
        savings = [sum(apart[cluster] for cluster in group) - candidate.cost(group) for group in groups]
        if not groups or max(savings) <= _TOLERANCE * len(candidate.assigned):
            return candidate
        *smaller, largest = groups[np.argmax(savings)]
        candidate = candidate.moved(np.flatnonzero(np.isin(candidate.assigned, smaller)), largest)


def _rebuild(candidate: _Candidate, rng: np.random.Generator) -> _Candidate:
    """Take each cluster apart, both row by row and as a random draw divides it, and keep what is better."""
    loss = candidate.loss()
    for cluster in np.flatnonzero(candidate.sizes > 1):
        rows = rng.permutation(np.flatnonzero(candidate.assigned == cluster))
        free = np.append(cluster, np.flatnonzero(candidate.sizes == 0))
        pieces = np.unique(candidate.codes[rows, rng.integers(len(candidate.offsets))], return_inverse=True)[1]
        trials = [candidate.moved(rows, clusters).settle(rows) for clusters in (-1, free[pieces % len(free)])]
        for trial in trials:
            if (trial_loss := trial.loss()) < loss - _TOLERANCE:
                candidate, loss = trial, trial_loss
    return candidate


@numba.njit(cache=True, inline="always")
def _tally(codes: NDArray, offsets: NDArray, sizes: NDArray, tables: NDArray, cluster: int, change: int) -> None:
    """Add a row with these codes (draws,) to a cluster's counts, or take it away."""
    if cluster >= 0:
        sizes[cluster] += change
        for draw in range(len(offsets)):
            tables[offsets[draw] + codes[draw], cluster] += change


@numba.njit(cache=True, nogil=True)
def _move(
    codes: NDArray, offsets: NDArray, assigned: NDArray, sizes: NDArray, tables: NDArray, rows: NDArray, to: NDArray
) -> None:
    for index, row in enumerate(rows):
        _tally(codes[row], offsets, sizes, tables, assigned[row], -1)
        assigned[row] = to[index]
        _tally(codes[row], offsets, sizes, tables, assigned[row], 1)


@numba.njit(cache=True, nogil=True)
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
            cost = gain[sizes[cluster] - own] - 2 * joint / len(offsets) - own * _TOLERANCE
            if cost < least:
                best, least = cluster, cost
        if best != current:
            _tally(codes[row], offsets, sizes, tables, current, -1)
            _tally(codes[row], offsets, sizes, tables, best, 1)
            assigned[row] = best
            n_moved += 1
    return n_moved


@numba.njit(cache=True, nogil=True)
def _share_together(codes: NDArray) -> NDArray[np.float64]:
    n_rows, n_draws = codes.shape
    shares = np.empty((n_rows, n_rows))
    for first in range(n_rows):
        for second in range(first + 1):
            together = 0
            for draw in range(n_draws):
                together += codes[first, draw] == codes[second, draw]
            shares[first, second] = shares[second, first] = together / n_draws
    return shares
