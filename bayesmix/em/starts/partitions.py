"""Hard partitions from which EM starts: model-based agglomeration and k-means, on weighted points (m, d)."""

import math

import numpy as np

from bayesmix.jit.compiled import compiled, internal


@internal
def _merged_cost(
    weights: np.ndarray, means: np.ndarray, scatters: np.ndarray, a: int, b: int, offset: float, work: np.ndarray
) -> float:
    """``n log(|W / n| + (tr W + offset) / n)`` for the union of two clusters (Fraley 1998)."""
    d, n = means.shape[1], weights[a] + weights[b]
    pull, trace, determinant = weights[a] * weights[b] / n, 0.0, 1.0
    for i in range(d):
        gap = means[a, i] - means[b, i]
        trace += scatters[a, i, i] + scatters[b, i, i] + pull * gap * gap
    if n <= d:
        return n * math.log((trace + offset) / n)
    for i in range(d):
        gap = pull * (means[a, i] - means[b, i])
        for j in range(i + 1):
            work[i, j] = scatters[a, i, j] + scatters[b, i, j] + gap * (means[a, j] - means[b, j])
    for p in range(d):
        if not work[p, p] > 1e-12 * trace:
            determinant = 0.0
            break
        determinant *= work[p, p] / n
        reciprocal = 1 / work[p, p]
        for i in range(p + 1, d):
            multiple = work[i, p] * reciprocal
            for j in range(p + 1, i + 1):
                work[i, j] -= multiple * work[j, p]
    return n * math.log(determinant + (trace + offset) / n)


@compiled
def agglomerate(points: np.ndarray, offset: float) -> np.ndarray:
    """Merge clusters greedily by the classification likelihood of unconstrained Gaussians.

    Returns the merges (m - 1, 2) in order: the cluster that remains, and the one that joins it.
    """
    m, d = points.shape
    weights, means, scatters, work = np.zeros(m), np.zeros((m, d)), np.zeros((m, d, d)), np.zeros((d, d))
    costs, rises, nearest = np.zeros(m), np.zeros((m, m)), np.zeros(m, np.int64)
    merges = np.zeros((m - 1, 2), np.int64)
    for a in range(m):
        weights[a], costs[a] = 1.0, math.log(offset)
        for i in range(d):
            means[a, i] = points[a, i]
        rises[a, a], nearest[a] = math.inf, -1
        for b in range(a):
            rises[a, b] = rises[b, a] = _merged_cost(weights, means, scatters, a, b, offset, work) - costs[a] - costs[b]
    for step in range(m - 1):
        a = -1
        for c in range(m):
            if weights[c] > 0:
                if nearest[c] < 0:
                    nearest[c] = 0
                    for other in range(m):
                        if rises[c, other] < rises[c, nearest[c]]:
                            nearest[c] = other
                if a < 0 or rises[c, nearest[c]] < rises[a, nearest[a]]:
                    a = c
        b = nearest[a]
        merges[step, 0], merges[step, 1] = a, b
        costs[a] += costs[b] + rises[a, b]
        n = weights[a] + weights[b]
        for i in range(d):
            gap = weights[a] * weights[b] / n * (means[a, i] - means[b, i])
            for j in range(i + 1):
                scatters[a, i, j] += scatters[b, i, j] + gap * (means[a, j] - means[b, j])
        for i in range(d):
            means[a, i] += weights[b] / n * (means[b, i] - means[a, i])
        weights[a], weights[b] = n, 0.0
        for c in range(m):
            rises[c, b] = math.inf
            if c != a and weights[c] > 0:
                rise = _merged_cost(weights, means, scatters, a, c, offset, work) - costs[a] - costs[c]
                rises[a, c] = rises[c, a] = rise
                if nearest[c] == a or nearest[c] == b:
                    nearest[c] = -1
                elif rise < rises[c, nearest[c]]:
                    nearest[c] = a
        nearest[a] = -1
    return merges


@compiled
def cut(merges: np.ndarray, k: int) -> np.ndarray:
    """The labels (m,) at the stage of an agglomeration that has `k` clusters."""
    m = len(merges) + 1
    labels = np.zeros(m, np.int64)
    for step in range(m - 2, -1, -1):
        labels[merges[step, 1]] = m - 1 - step if step >= m - k else labels[merges[step, 0]]
    return labels


@internal
def _distances(columns: np.ndarray, centres: np.ndarray, k: int, out: np.ndarray) -> None:
    out.fill(0.0)
    for j in range(len(columns)):
        centre = centres[k, j]
        for row in range(len(out)):
            out[row] += (columns[j, row] - centre) * (columns[j, row] - centre)


@compiled
def k_means(columns: np.ndarray, weights: np.ndarray, uniforms: np.ndarray, rounds: int) -> np.ndarray:
    """Labels (m,) of the points in `columns` (d, m), by greedy k-means++ (Arthur and Vassilvitskii 2007) and Lloyd.

    `uniforms` (K, trials) holds the randomness: each centre is the best of so many trials.
    """
    d, m = columns.shape
    components, trials = uniforms.shape
    centres, labels = np.zeros((components, d)), np.zeros(m, np.int64)
    closest, distances = np.zeros(m), np.zeros(m)
    closest.fill(1e100)
    for k in range(components):
        mass, least, chosen = 0.0, math.inf, 0
        for row in range(m):
            mass += weights[row] * closest[row]
        for trial in range(trials + 1):
            pick = chosen  # The last round places the best trial.
            if trial < trials:
                pick, left = 0, uniforms[k, trial] * mass - weights[0] * closest[0]
                while left >= 0 and pick < m - 1:
                    pick += 1
                    left -= weights[pick] * closest[pick]
            for j in range(d):
                centres[k, j] = columns[j, pick]
            _distances(columns, centres, k, distances)
            potential = 0.0
            for row in range(m):
                potential += weights[row] * min(closest[row], distances[row])
            if potential < least and (k > 0 or trial == 0):
                least, chosen = potential, pick
        for row in range(m):
            if distances[row] < closest[row]:
                closest[row], labels[row] = distances[row], k
    for _ in range(rounds):
        sizes = np.zeros(components)
        centres.fill(0.0)
        for row in range(m):
            sizes[labels[row]] += weights[row]
            for j in range(d):
                centres[labels[row], j] += weights[row] * columns[j, row]
        closest.fill(math.inf)
        for k in range(components):
            for j in range(d):
                centres[k, j] /= sizes[k]
            _distances(columns, centres, k, distances)
            for row in range(m):
                closer = distances[row] < closest[row]
                labels[row] = k if closer else labels[row]
                closest[row] = distances[row] if closer else closest[row]
    return labels
