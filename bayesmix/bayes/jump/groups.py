"""The sufficient statistics of each slot's rows, and their changes as rows move."""

import numpy as np

from bayesmix.bayes.density.records import Groups, Observed, ScaledPrior
from bayesmix.bayes.density.state import is_diagonal
from bayesmix.jit.compiled import Floats, Integers, compiled, internal


@compiled
def tally(prior: ScaledPrior, observed: Observed, labels: Integers) -> Groups:
    """The statistics of every slot's rows."""
    rows, scales = observed.filled, observed.scales
    slots, d, width = prior.slots, prior.d, 1 if is_diagonal(prior) else prior.d
    sizes, masses, means, scatters = np.zeros(slots), np.zeros(slots), np.zeros((slots, d)), np.zeros((slots, d, d))
    for row in range(len(labels)):
        if labels[row] == slots:
            continue
        sizes[labels[row]] += 1
        masses[labels[row]] += scales[row]
        for i in range(d):
            means[labels[row], i] += scales[row] * rows[row, i]
    for k in range(slots):
        for i in range(d * (sizes[k] > 0)):
            means[k, i] /= masses[k]
    for row in range(len(labels)):
        k = labels[row]
        for i in range(d * (k < slots)):
            gap = scales[row] * (rows[row, i] - means[k, i])
            for j in range(max(i + 1 - width, 0), i + 1):
                scatters[k, i, j] += gap * (rows[row, j] - means[k, j])
    for k in range(slots):
        for i in range(d):
            for j in range(i):
                scatters[k, j, i] = scatters[k, i, j]
    return Groups(sizes, masses, means, scatters)


@internal
def add_rows(groups: Groups, k: int, size: float, mass: float, mean: Floats, gap: Floats) -> None:
    """Add ``size`` rows of this ``mass`` that all lie at ``mean`` to a slot's statistics (Welford's update)."""
    share = mass / (groups.masses[k] + mass)
    for i in range(len(mean)):
        gap[i] = mean[i] - groups.means[k, i]
        groups.means[k, i] += share * gap[i]
    for i in range(len(mean)):
        weighted = groups.masses[k] * share * gap[i]
        for j in range(len(mean)):
            groups.scatters[k, i, j] += weighted * gap[j]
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
