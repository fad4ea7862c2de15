"""The sufficient statistics of each slot's rows, and their changes as rows move."""

import numpy as np

from bayesmix.bayes.density.records import Groups, Observed, ScaledPrior
from bayesmix.bayes.density.state import is_diagonal
from bayesmix.jit.compiled import Floats, Integers, internal
from bayesmix.jit.simd import SHORT, fma, load_rest, load_short, splat_short, store
from bayesmix.mixture.linalg import add_line, aligned_zeros, whole_vectors


@internal
def tally(prior: ScaledPrior, observed: Observed, labels: Integers) -> Groups:
    """The statistics of every slot's rows, from one pass that measures them from the slot's first row."""
    rows, scales, slots, d, diagonal = observed.filled, observed.scales, prior.slots, prior.d, is_diagonal(prior)
    sizes, masses, means, scatters = np.zeros(slots), np.zeros(slots), np.zeros((slots, d)), np.zeros((slots, d, d))
    firsts, sums = aligned_zeros(slots, whole_vectors(d)), aligned_zeros(slots, whole_vectors(d))
    products = aligned_zeros(slots * d, whole_vectors(d))
    for row in range(len(labels)):
        k = labels[row]
        if k == slots:
            continue
        for j in range(0, 0 if sizes[k] else d, SHORT):
            store(firsts, k, j, load_rest(rows, row, j))
        sizes[k] += 1
        masses[k] += scales[row]
        for j in range(0, d, SHORT):
            gap = load_rest(rows, row, j) - load_short(firsts, k, j)
            weighted = gap * splat_short(scales[row])
            store(sums, k, j, load_short(sums, k, j) + weighted)
            for i in range(1 if diagonal else d - j):
                other = gap if diagonal else splat_short(rows[row, j + i] - firsts[k, j + i])
                store(products, k * d + j + i, j, fma(weighted, other, load_short(products, k * d + j + i, j)))
    for k in range(slots):
        for i in range(d * (sizes[k] > 0)):
            shift = sums[k, i] / masses[k]
            means[k, i] = firsts[k, i] + shift
            for j in range(i if diagonal else 0, i + 1):
                line = k * d + (i // SHORT * SHORT if diagonal else i)
                scatters[k, i, j] = scatters[k, j, i] = products[line, j] - shift * sums[k, j]
    return Groups(sizes, masses, means, scatters)


@internal
def add_rows(groups: Groups, k: int, size: float, mass: float, mean: Floats, gap: Floats) -> None:
    """Add ``size`` rows of this ``mass`` that all lie at ``mean`` to a slot's statistics (Welford's update)."""
    share, scatter = mass / (groups.masses[k] + mass), groups.scatters[k]
    for i in range(len(mean)):
        gap[0, i] = mean[i] - groups.means[k, i]
        groups.means[k, i] += share * gap[0, i]
    for i in range(len(mean)):
        add_line(scatter, i, groups.masses[k] * share * gap[0, i], gap, 0, len(mean))
    groups.sizes[k] += size
    groups.masses[k] += mass


@internal
def copy_of(groups: Groups) -> Groups:
    return Groups(groups.sizes.copy(), groups.masses.copy(), groups.means.copy(), groups.scatters.copy())


@internal
def vacate(groups: Groups, k: int) -> None:
    groups.sizes[k] = groups.masses[k] = 0.0
    for i in range(groups.means.shape[1]):
        groups.means[k, i] = 0.0
        for j in range(groups.means.shape[1]):
            groups.scatters[k, i, j] = 0.0
