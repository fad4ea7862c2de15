"""Censored cells inside the kernel: missing cells that are known to lie beyond a limit.

Given a row's observed cells, its missing ones are normal. Each censored cell in turn multiplies the row's density by
the probability of its tail, and the normal is replaced by the one with the truncated moments (Mendell and Elston 1974).
That is exact for one such cell in a row, and for a diagonal covariance.

Under Student's t that normal's precision is multiplied by the row's scale, which has a gamma distribution. The same
steps are then taken at each node of a quadrature over the scale.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from bayesmix.jit.compiled import Floats, internal
from bayesmix.jit.simd import SHORT, exp, fma, is_below, load_short, log, maximum, splat_short, store
from bayesmix.mixture.linalg import aligned_zeros
from bayesmix.mixture.tails import SCALE_NODES, digamma, write_scale_nodes

# (1 + 2 x) erfcx(x) is smooth in t = (x - c) / (x + c) for all x >= 0 (Shepherd and Laframboise 1981).
_C = 3.75
_SMOOTH = Chebyshev.interpolate(lambda t: (1 + 2 * (x := _C * (1 + t) / (1 - t))) * erfcx(x), 20)
_SERIES = np.ascontiguousarray(_SMOOTH.convert(kind=Polynomial).coef[::-1])


@internal
def _normal_tail(z: Any) -> tuple[Any, Any]:
    """``log Phi(z)`` and ``phi(z) / Phi(z)`` of a short vector."""
    zero, one = splat_short(0.0), splat_short(1.0)
    x, below = maximum(z, zero - z) * splat_short(math.sqrt(0.5)), is_below(z, zero)
    t, series = (x - splat_short(_C)) / (x + splat_short(_C)), zero
    for coefficient in _SERIES:
        series = fma(series, t, splat_short(coefficient))
    half, height = series / fma(x, splat_short(4.0), splat_short(2.0)), exp(zero - x * x)
    # Below zero, the probability and the density are both kept over `height`, which may underflow.
    mass, density = fma(below, half, (one - below) * (one - half * height)), fma(one - below, height, below)
    return log(mass) - below * x * x, density / mass * splat_short(1 / math.sqrt(2 * math.pi))


class Unseen(NamedTuple):
    """The normal distribution of a row's `size` unseen cells. Each line of its arrays is a vector across components.

    The means are the lines from `top` on, which are followed by as many to work in. The covariances' entries, or if
    `diagonal` the variances, are those from `at` on.
    """

    means: Floats
    top: int
    covariances: Floats
    at: int
    size: int
    diagonal: bool


class Quadrature(NamedTuple):
    """Room to integrate over a row's scale.

    Attributes
    ----------
    nodes : (d + 1, SCALE_NODES, 2) array
        For each number of observed cells, as `write_scale_nodes` gives them.
    start, sums : arrays of one vector a line
        The means and then the covariances before truncation, and their moments after it, summed over the nodes.
    """

    nodes: Floats
    start: Floats
    sums: Floats


@internal
def prepare_quadrature(tail: float, d: int, most: int) -> Quadrature:
    """The record for rows of `d` cells, of which at `most` so many are unseen. For 0 it is empty."""
    nodes = np.zeros((d + 1 if most else 0, SCALE_NODES, 2))
    for observed in range(d - most, d if most else 0):
        write_scale_nodes((tail + observed) / 2, nodes[observed])
    return Quadrature(nodes, aligned_zeros(most * (most + 2), SHORT), aligned_zeros(most * (most + 1), SHORT))


@internal
def _variance_line(cells: Unseen, a: int) -> int:
    return cells.at + (a if cells.diagonal else a * cells.size + a)


@internal
def _root(square: Any) -> Any:
    return exp(log(square) * splat_short(0.5))


@internal
def _truncate_cell(cells: Unseen, a: int, side: float, limit: float) -> Any:
    """Condition on cell `a` lying on this `side` of a limit, and return the log probability of that."""
    means, top, covariances, at, count, diagonal = cells
    own, work = _variance_line(cells, a), top + count
    reciprocal = splat_short(1.0) / load_short(covariances, own, 0)
    stretch = splat_short(side) * _root(reciprocal)
    z = (load_short(means, top + a, 0) - splat_short(limit)) * stretch
    log_chance, ratio = _normal_tail(z)
    # Far out, rounding could take away more than all of the variance.
    kept = maximum(splat_short(1.0) - maximum(ratio * (ratio + z), splat_short(0.0)), splat_short(1e-10))
    first, last, loss = a if diagonal else 0, a + 1 if diagonal else count, (kept - splat_short(1.0)) * reciprocal
    for b in range(first, last):
        along = load_short(covariances, own if diagonal else at + a * count + b, 0)
        store(means, work + b, 0, along)
        store(means, top + b, 0, fma(along, ratio * stretch, load_short(means, top + b, 0)))
    for b in range(first, last):
        step = load_short(means, work + b, 0) * loss
        for c in range(first, last):
            line = own if diagonal else at + b * count + c
            store(covariances, line, 0, fma(step, load_short(means, work + c, 0), load_short(covariances, line, 0)))
    return log_chance


@internal
def truncate(cells: Unseen, cuts: Floats, censored: int) -> Any:
    """Condition on the `censored` cells, in place, and return their log probability.

    The first lines of `cuts` have each one's place among the unseen cells, its side and its limit.
    """
    log_chance = splat_short(0.0)
    for m in range(censored):
        log_chance = log_chance + _truncate_cell(cells, int(cuts[m, 0]), cuts[m, 1], cuts[m, 2])
    return log_chance


@internal
def _least_likely(cells: Unseen, cuts: Floats, censored: int) -> Any:
    """The largest squared distance, in standard deviations, by which a mean falls short of its limit."""
    largest = splat_short(0.0)
    for m in range(censored):
        a = int(cuts[m, 0])
        short = splat_short(cuts[m, 1]) * (splat_short(cuts[m, 2]) - load_short(cells.means, cells.top + a, 0))
        short = maximum(short, splat_short(0.0))
        largest = maximum(short * short / load_short(cells.covariances, _variance_line(cells, a), 0), largest)
    return largest


@internal
def truncate_over_scales(
    cells: Unseen, cuts: Floats, censored: int, tail: float, observed: int, distance: Any, room: Quadrature
) -> tuple[Any, Any, Any]:
    """As `truncate` under Student's t, for a row whose `observed` cells are at this squared `distance`.

    The new means and covariances are weighted by the scale, as the kernel's statistics are. Returns the log
    probability, and what it adds to the expected scale and to twice the derivative in the degrees of freedom.
    """
    means, top, covariances, at, count, diagonal = cells
    (nodes, start, sums), entries = room, count if diagonal else count * count
    shape, rate = (tail + observed) / 2, (distance + splat_short(tail)) * splat_short(0.5)
    # A cell that is far beyond its mean calls for a small scale, so the nodes are those of a gamma of a higher rate.
    excess = _least_likely(cells, cuts, censored) * splat_short(0.5)
    reach, log_ratio = splat_short(1.0) / (rate + excess), log(rate / (rate + excess))
    root_reach, scaled = _root(reach), count + entries  # From `scaled` on are the means at one node, before truncation.
    for a in range(count):
        store(start, a, 0, load_short(means, top + a, 0))
        store(start, scaled + a, 0, load_short(means, top + a, 0))
    for entry in range(entries):
        store(start, count + entry, 0, load_short(covariances, at + entry, 0))
    for line in range(count + entries):
        store(sums, line, 0, splat_short(0.0))
    largest, total, scales, log_scales = splat_short(-1e300), splat_short(0.0), splat_short(0.0), splat_short(0.0)
    for node in range(SCALE_NODES):
        root, log_weight = nodes[observed, node, 0], nodes[observed, node, 1]
        root_scale = root_reach * splat_short(root)
        for m in range(censored):  # In units in which the covariances are unchanged, a limit is nearer or farther.
            a, limit = int(cuts[m, 0]), splat_short(cuts[m, 2])
            store(start, scaled + a, 0, fma(load_short(start, a, 0) - limit, root_scale, limit))
        for a in range(count):
            store(means, top + a, 0, load_short(start, scaled + a, 0))
        for entry in range(entries):
            store(covariances, at + entry, 0, load_short(start, count + entry, 0))
        height = truncate(cells, cuts, censored) + fma(excess, root_scale * root_scale, splat_short(log_weight))
        # The sums are kept relative to their largest term so far.
        before, largest = largest, maximum(height, largest)
        fade, weight = exp(before - largest), exp(height - largest)
        total = fma(total, fade, weight)
        scales = fma(scales, fade, weight * root_scale * root_scale)
        log_scales = fma(log_scales, fade, weight * splat_short(2 * math.log(root)))
        for a in range(count):
            shift = load_short(means, top + a, 0) - load_short(start, scaled + a, 0)
            store(means, top + a, 0, shift)
            store(sums, a, 0, fma(load_short(sums, a, 0), fade, weight * root_scale * shift))
            for b in range(a if diagonal else 0, a + 1):
                entry = a if diagonal else a * count + b
                square = fma(shift, load_short(means, top + b, 0), load_short(covariances, at + entry, 0))
                store(sums, count + entry, 0, fma(load_short(sums, count + entry, 0), fade, weight * square))
    for a in range(count):
        shift = load_short(sums, a, 0) / scales
        store(means, top + a, 0, load_short(start, a, 0) + shift)
        for b in range(a if diagonal else 0, a + 1):
            entry = a if diagonal else a * count + b
            spread = (load_short(sums, count + entry, 0) - shift * load_short(sums, b, 0)) / total
            store(covariances, at + entry, 0, spread)
            store(covariances, at + (a if diagonal else b * count + a), 0, spread)
    of_scale = scales / total - splat_short(shape) / rate
    of_log_scale = log_scales / total + log_ratio - splat_short(digamma(shape))
    return largest + log(total) + splat_short(shape) * log_ratio, of_scale, of_log_scale - of_scale
