"""Censored cells inside the kernel: missing cells that are known to lie beyond a limit.

Given a row's observed cells, its missing ones are normal. Each censored cell in turn multiplies the row's density by
the probability of its tail, and the normal is replaced by the one with the truncated moments (Mendell and Elston 1974).
That is exact for one such cell in a row, and for a diagonal covariance.
"""

import math
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from bayesmix.jit.compiled import Floats, internal
from bayesmix.jit.simd import exp, fma, is_below, load_short, log, maximum, splat_short, store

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


@internal
def truncate(
    means: Floats, top: int, covariances: Floats, at: int, count: int, diagonal: bool, a: int, side: float, limit: float
) -> Any:
    """Condition a normal of `count` cells on its cell `a` lying on this `side` of a limit; return the log probability.

    Each line of the arrays is a vector across components. The means are the lines from `top` on, which are followed by
    as many to work in, and the covariances' entries, or else the variances, those from `at` on.
    """
    own, work = at + (a if diagonal else a * count + a), top + count
    reciprocal = splat_short(1.0) / load_short(covariances, own, 0)
    stretch = splat_short(side) * exp(log(reciprocal) * splat_short(0.5))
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
