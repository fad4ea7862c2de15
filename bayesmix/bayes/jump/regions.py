"""Where two modes differ.

Two clusters, one of each mode, are *linked* if they have many rows in common. The links join the clusters into regions.
In a region of one link the modes agree. In any other, they divide the same rows in different ways.
"""

import numpy as np

from bayesmix.bayes.density.scalars import choose, total_of
from bayesmix.jit.compiled import Floats, Integers, compiled, internal

# The share of the smaller cluster's rows that makes a link. The fine one sees a few rows that change clusters together,
# and the coarse one keeps regions small where many such rows waver.
FINE, _COARSE = 0.05, 0.25
_FEWEST_LINKING = 3  # Rows, unless they are the most that a cluster has in common with any
_ALL_AT_ONCE = 0.15  # The share of moves that take every region in which the modes differ


@internal
def _links(first: Integers, second: Integers, noise: int, share: float) -> Floats:
    """A table (noise + 1, noise + 1) that is 1 for each link. A cluster is linked to noise if that has most of it."""
    shared, sizes, largest = np.zeros((noise + 1, noise + 1)), np.zeros((2, noise + 1)), np.zeros((2, noise + 1))
    for row in range(len(first)):
        shared[first[row], second[row]] += 1
    for i in range(noise + 1):
        for j in range(noise + 1):
            sizes[0, i] += shared[i, j]
            sizes[1, j] += shared[i, j]
            largest[0, i], largest[1, j] = max(largest[0, i], shared[i, j]), max(largest[1, j], shared[i, j])
    for i in range(noise + 1):
        for j in range(noise + 1):
            rows = shared[i, j]
            is_large = max(i, j) < noise and rows >= max(share * min(sizes[0, i], sizes[1, j]), _FEWEST_LINKING)
            is_largest = (i < noise and rows == largest[0, i]) or (j < noise and rows == largest[1, j])
            shared[i, j] = rows > 0 and (is_large or is_largest)
    return shared


@compiled
def differences(first: Integers, second: Integers, noise: int, share: float) -> Integers:
    """For each link between two modes' labels (n,), the number of its region if they differ there, and otherwise -1.

    `noise` is the label of noise, and is above every cluster's. The table is (noise + 1, noise + 1).
    """
    links, size = _links(first, second, noise, share), noise + 1
    regions = np.zeros(2 * size, np.int64)  # Of the first mode's clusters, and then of the second's
    for cluster in range(2 * size):
        regions[cluster] = cluster
    for i in range(noise):
        for j in range(noise):
            if links[i, j]:
                kept, joined = regions[i], regions[size + j]
                for cluster in range(2 * size):
                    regions[cluster] = kept if regions[cluster] == joined else regions[cluster]
    table, weights = np.zeros((size, size), np.int64), np.zeros(2 * size)
    for i in range(size):
        for j in range(size):
            table[i, j] = regions[i if i < noise else size + j]
            weights[table[i, j]] += links[i, j] * (2 if max(i, j) == noise else 1)
    for i in range(size):
        for j in range(size):
            table[i, j] = table[i, j] if links[i, j] and weights[table[i, j]] > 1 else -1
    return table


@internal
def draw_anchors(labels: Integers, shares: Floats, first: int, second: int, rng: np.random.Generator) -> Integers:
    """A row for each link of one region in which two modes differ, or of all. It belongs surely to both clusters."""
    size, share = shares.shape[2], FINE if rng.random() < 0.5 else _COARSE
    table, odds = differences(labels[first], labels[second], size - 1, share), np.zeros(2 * size)
    for i in range(size):
        for j in range(size):
            if table[i, j] >= 0:
                odds[table[i, j]] = 1.0
    if total_of(odds) == 0:
        return np.zeros(0, np.int64)
    region = -1 if rng.random() < _ALL_AT_ONCE else choose(odds, rng.random())
    places, seen = np.zeros((size, size), np.int64), np.zeros((size, size))
    anchors, count = np.zeros(size * size, np.int64), 0
    for row in range(labels.shape[1]):
        i, j = labels[first, row], labels[second, row]
        if table[i, j] < 0 or (region >= 0 and table[i, j] != region):
            continue
        if seen[i, j] == 0:
            places[i, j] = count
            count += 1
        sureness = (shares[first, row, i] * shares[second, row, j]) ** 8
        seen[i, j] += sureness
        if rng.random() * seen[i, j] <= sureness:
            anchors[places[i, j]] = row
    return anchors[:count]
