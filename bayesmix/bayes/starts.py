"""Starting points: partitions from EM, and parameters drawn given them."""

import numpy as np
from sklearn.cluster import kmeans_plusplus
from sklearn.metrics import pairwise_distances_argmin

from bayesmix.bayes.coordinates import to_vector
from bayesmix.bayes.jump import draw_given_labels
from bayesmix.bayes.labels import draw_missing, tally
from bayesmix.bayes.records import Prior
from bayesmix.bayes.state import blank_state


def settle(
    prior: Prior, columns: np.ndarray, missing: bool, labels: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A vector drawn from near the posterior given the labels, and the slot sizes. The largest cluster comes first."""
    labels = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels].astype(np.int64)
    state, rows = blank_state(prior), rows_of(columns)
    groups = tally(prior, rows, labels)
    for step in range(40):
        draw_given_labels(prior, state, groups, step < 10, rng)
        if missing:
            draw_missing(prior, state, columns, labels, rows, rng)
            groups = tally(prior, rows, labels)
    return to_vector(prior, state), groups.sizes


def rows_of(columns: np.ndarray) -> np.ndarray:
    """A new (n, d) array of the data, with a missing cell at its column's mean until it is first drawn."""
    return np.nan_to_num(np.array(columns.T, order="C"), copy=False)


def scattered_labels(columns: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each row's nearest of ``count`` k-means++ seeds."""
    rows = rows_of(columns)
    return pairwise_distances_argmin(
        rows, kmeans_plusplus(rows, min(count, len(rows)), random_state=int(rng.integers(2**31)))[0]
    )
