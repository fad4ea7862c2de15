"""Sequential allocation (Dahl 2003): the proposal by which a cluster's rows are divided in two.

Rows join one of two growing groups in proportion to its size and its conjugate predictive density. That
model only guides the proposal, so it need not be the mixture's own, and any choice leaves the sampler exact.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesmix.bayes.density.levels import has_known_label
from bayesmix.bayes.density.records import Observed, ScaledPrior
from bayesmix.jit.compiled import Floats, Integers, internal
from bayesmix.jit.simd import SHORT, fma, load_rest, load_short, splat_short, store, total
from bayesmix.mixture.linalg import add_line, aligned_zeros, whole_vectors


class Guide(NamedTuple):
    """The model that guides an allocation.

    Attributes
    ----------
    mean, mean_precision, precision, degrees
        Its prior: the mean and its weight in rows, the inverse covariance and its weight in rows.
    diagonal : bool
        Whether the groups learn their variances only.
    rivals : (m,) array, or an empty one
        Each point's log weight in a first group that learns nothing, because it has no parameters.
    """

    mean: Floats
    mean_precision: float
    precision: Floats
    degrees: float
    diagonal: bool
    rivals: Floats


@internal
def allocate(
    prior: ScaledPrior, rows: Observed, members: Integers, points: Floats, sides: Integers, guide: Guide, redraw: bool,
    floor: float, rng: np.random.Generator,
) -> float:  # fmt: skip
    """Divide the points, or without ``redraw`` follow a given division, and return its log probability.

    Parameters
    ----------
    members, points : (m,) and (m, d) arrays
        The rows and their cells, in the order of allocation. The first two found the groups. A row with a known label
        stays with the first.
    sides : (m,) array
        0 or 1 for each point, filled in if ``redraw``.
    guide : Guide
    floor : float
        Stop, and return minus infinity, once the log probability falls below this.
    """
    mean, mean_precision, precision, degrees, diagonal, rivals = guide
    d, lanes = len(mean), whole_vectors(len(mean))
    sizes, heights, distances, scores = np.zeros(2), np.zeros(2), np.zeros(2), np.zeros(2)
    means, gaps, solved, inverses = (
        aligned_zeros(2, lanes),
        aligned_zeros(2, lanes),
        aligned_zeros(2, lanes),
        aligned_zeros(2 * d, lanes),
    )
    for side in range(2):
        for i in range(d):
            means[side, i] = mean[i]
            for j in range(i if diagonal else 0, i + 1 if diagonal else d):
                inverses[side * d + (0 if diagonal else i), j] = precision[i, j] / degrees
    half_log_dets, log_chance, codes, variables = np.zeros(2), 0.0, rows.chunk.codes, len(prior.bounds) - 1
    counts, seen = np.zeros((2, prior.bounds[-1] + 1)), np.zeros((2, variables))
    for m in range(len(points)):
        for side in range(2):
            distance = splat_short(0.0)
            for j in range(0, d, SHORT):
                store(gaps, side, j, load_rest(points, m, j) - load_short(means, side, j))
            for j in range(0, d, SHORT):
                along = load_short(gaps, side, j) * load_short(inverses, side * d, j) if diagonal else splat_short(0.0)
                for i in range(0 if diagonal else d):
                    along = fma(splat_short(gaps[side, i]), load_short(inverses, side * d + i, j), along)
                store(solved, side, j, along)
                distance = fma(along, load_short(gaps, side, j), distance)
            distances[side] = total(distance) * (mean_precision + sizes[side]) / (mean_precision + sizes[side] + 1)
            scores[side] = math.log(1 + distances[side])
        lead = heights[1] - (degrees + sizes[1] + 1) / 2 * scores[1]
        lead -= rivals[m] if len(rivals) else heights[0] - (degrees + sizes[0] + 1) / 2 * scores[0]
        odds = 1.0
        for line in range(variables):
            code, all_levels = codes[line, members[m]], prior.bounds[line + 1] - prior.bounds[line]
            for side in range(1 if len(rivals) else 0, 2 if code else 0):
                chance = (counts[side, code] + 1) / (seen[side, line] + all_levels)
                odds *= chance if side else 1 / chance
            if line % 16 == 15 or line == variables - 1:
                lead, odds = lead + math.log(odds), 1.0
        if has_known_label(prior, codes, members[m]):
            lead = -50.0
        if m < 2:
            sides[m] = m
        else:
            odds = math.exp(-abs(lead))
            if redraw:
                sides[m] = (rng.random() * (1 + odds) < 1) == (lead > 0)
            log_chance -= math.log(1 + odds)
            if sides[m] != (lead > 0):
                log_chance -= abs(lead)
            if log_chance < floor:
                return -math.inf
        side = sides[m]
        for line in range(variables):
            counts[side, codes[line, members[m]]] += 1
            seen[side, line] += codes[line, members[m]] > 0
        share = (mean_precision + sizes[side]) / (mean_precision + sizes[side] + 1)
        growth = 1.0
        add_line(means, side, 1 - share, gaps, side, lanes)
        for i in range(d):
            if diagonal:
                step = 1 + share * solved[side, i] * gaps[side, i]
                inverses[side * d, i] /= step
                growth *= step
            else:
                add_line(inverses, side * d + i, -share / (1 + distances[side]) * solved[side, i], solved, side, lanes)
        half_log_dets[side] += (math.log(growth) if diagonal else scores[side]) / 2
        sizes[side] += 1
        worth = (
            (degrees + sizes[side] - (0 if diagonal else d / 2))
            * (mean_precision + sizes[side])
            / (mean_precision + sizes[side] + 1)
        )
        heights[side] = math.log(sizes[side]) + d / 2 * math.log(worth) - half_log_dets[side]
    return log_chance
