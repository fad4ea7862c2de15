"""The sufficient statistics of each slot's rows, and their changes as rows move."""

import numpy as np

from bayesmix.bayes.density.records import Groups, Observed, ScaledPrior
from bayesmix.bayes.density.state import is_diagonal
from bayesmix.jit.compiled import Floats, Integers, internal
from bayesmix.jit.simd import SHORT, fma, load_rest, load_short, splat_short, store
from bayesmix.mixture.linalg import add, add_line, aligned_zeros, assign, whole_vectors


@internal
def tally(prior: ScaledPrior, observed: Observed, labels: Integers) -> Groups:
    """The statistics of every slot's rows, from one pass that measures them from the slot's first row."""
    rows, scales, slots, d, diagonal = observed.filled, observed.scales, prior.slots, prior.d, is_diagonal(prior)
    sizes, masses, means, scatters = np.zeros(slots), np.zeros(slots), np.zeros((slots, d)), np.zeros((slots, d, d))
    firsts, sums = aligned_zeros(slots, whole_vectors(d)), aligned_zeros(slots, whole_vectors(d))
    products, codes = aligned_zeros(slots * d, whole_vectors(d)), observed.chunk.codes
    levels = np.zeros((slots + 1, prior.bounds[-1] + prior.named + 1))
    for line in range(len(codes) - len(observed.chunk.limits)):
        for row in range(len(labels)):
            levels[labels[row], codes[line, row]] += 1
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
        if sizes[k] == 0:
            continue
        for i in range(d):
            shift = sums[k, i] / masses[k]
            means[k, i] = firsts[k, i] + shift
            for j in range(i if diagonal else 0, i + 1):
                line = k * d + (i // SHORT * SHORT if diagonal else i)
                scatters[k, i, j] = scatters[k, j, i] = products[line, j] - shift * sums[k, j]
    return Groups(sizes, masses, means, scatters, levels[:slots])


@internal
def _add_rows(groups: Groups, k: int, size: float, mass: float, mean: Floats, gap: Floats) -> None:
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
def add_row(groups: Groups, k: int, rows: Observed, row: int, sign: float, gap: Floats) -> None:
    """Add a row to a slot's statistics, or take it away. `gap` (1, d) is room to work in."""
    _add_rows(groups, k, sign, sign * rows.scales[row], rows.filled[row], gap)
    for line in range(len(rows.chunk.codes) - len(rows.chunk.limits)):
        groups.levels[k, rows.chunk.codes[line, row]] += sign


@internal
def unite(groups: Groups, kept: int, other: int, gap: Floats) -> None:
    """Move all the rows of one slot to another."""
    _add_rows(groups, kept, groups.sizes[other], groups.masses[other], groups.means[other], gap)
    add(groups.scatters[kept], 1.0, groups.scatters[other])
    add_line(groups.levels, kept, 1.0, groups.levels, other, groups.levels.shape[1])
    vacate(groups, other)


@internal
def copy_of(groups: Groups) -> Groups:
    return Groups(
        groups.sizes.copy(), groups.masses.copy(), groups.means.copy(), groups.scatters.copy(), groups.levels.copy()
    )


@internal
def cluster_count(groups: Groups) -> int:
    """The slots that have rows."""
    count = 0
    for size in groups.sizes:
        count += size > 0
    return count


@internal
def copy_group(target: Groups, to: int, source: Groups, k: int) -> None:
    """Copy one slot's statistics."""
    target.sizes[to], target.masses[to] = source.sizes[k], source.masses[k]
    assign(target.scatters[to], source.scatters[k])
    for i in range(source.means.shape[1]):
        target.means[to, i] = source.means[k, i]
    for level in range(source.levels.shape[1]):
        target.levels[to, level] = source.levels[k, level]


@internal
def vacate(groups: Groups, k: int) -> None:
    groups.sizes[k] = groups.masses[k] = 0.0
    groups.levels[k].fill(0.0)
    for i in range(groups.means.shape[1]):
        groups.means[k, i] = 0.0
        for j in range(groups.means.shape[1]):
            groups.scatters[k, i, j] = 0.0
