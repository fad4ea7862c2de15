"""Summaries of a posterior over partitions that do not depend on cluster labels (Wade and Ghahramani 2018)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bayesmix.jit.compiled import compiled
from bayesmix.posterior.partition_search import TOLERANCE, search

MAX_SIMILARITY_ROWS = 30_000  # A 7.2 GB matrix.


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
    best = search(codes, n_clusters, np.random.default_rng(0))
    distances = best.distances()
    radius = float(np.quantile(distances, ci_prob, method="inverted_cdf"))
    ball = np.flatnonzero(distances <= radius + TOLERANCE)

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


@compiled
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
