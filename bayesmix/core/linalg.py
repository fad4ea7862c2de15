"""Linear algebra for small matrices, as plain loops that other compiled code can call without LAPACK's overhead."""

import math

import numpy as np

from bayesmix.core.compiled import compiled


@compiled
def cholesky(a: np.ndarray) -> np.ndarray:
    """The lower Cholesky factor of `a` (d, d), from its lower triangle; all NaN unless `a` is positive definite."""
    d = len(a)
    lower = np.zeros((d, d))
    for i in range(d):
        for j in range(i + 1):
            value = a[i, j]
            for m in range(j):
                value -= lower[i, m] * lower[j, m]
            if j < i:
                lower[i, j] = value / lower[j, j]
            elif 0 < value < math.inf:
                lower[i, i] = math.sqrt(value)
            else:
                lower.fill(math.nan)
                return lower
    return lower


@compiled
def invert_lower(lower: np.ndarray) -> np.ndarray:
    """The inverse of a lower triangular matrix (d, d)."""
    d = len(lower)
    inverse = np.zeros((d, d))
    for i in range(d):
        for m in range(i):
            value = lower[i, m]
            for j in range(m + 1):
                inverse[i, j] -= value * inverse[m, j]
        inverse[i, i] = 1.0
        reciprocal = 1 / lower[i, i]
        for j in range(i + 1):
            inverse[i, j] *= reciprocal
    return inverse


@compiled
def _factor_each(covariances: np.ndarray) -> np.ndarray:
    factors = np.zeros(covariances.shape)
    for k in range(len(covariances)):
        factor = invert_lower(cholesky(covariances[k]))
        for i in range(len(factor)):
            for j in range(i + 1):
                factors[k, i, j] = factor[i, j]
    return factors


def precision_factors(covariances: np.ndarray) -> np.ndarray:
    """The kernel's factors of `covariances` (..., d, d), with NaN where one is numerically singular."""
    stack = np.array(covariances, order="C").reshape(-1, *covariances.shape[-2:])
    return _factor_each(stack).reshape(covariances.shape)


@compiled
def matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The product of `a` (p, q) and `b` (q, r)."""
    product = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for m in range(a.shape[1]):
            value = a[i, m]
            for j in range(b.shape[1]):
                product[i, j] += value * b[m, j]
    return product


@compiled
def eigh(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues (d,) in decreasing order and eigenvectors (d, d) in columns, of a symmetric matrix.

    Cyclic Jacobi rotations, which keep small eigenvalues accurate when the columns' scales differ widely
    (Demmel and Veselic 1992).
    """
    d = len(a)
    work, axes = np.zeros((d, d)), np.zeros((d, d))
    for i in range(d):
        axes[i, i] = 1.0
        for j in range(d):
            work[i, j] = a[i, j]
    for _ in range(60):
        rotated = False
        for p in range(d - 1):
            for q in range(p + 1, d):
                off, first, second = work[p, q], work[p, p], work[q, q]
                if not off * off > 1e-30 * abs(first * second):
                    continue
                rotated = True
                half = (second - first) / 2
                tangent = off / (half + math.copysign(math.sqrt(half * half + off * off), half))
                cosine = 1 / math.sqrt(1 + tangent * tangent)
                sine = tangent * cosine
                for m in range(d):
                    u, v = work[p, m], work[q, m]
                    work[p, m], work[q, m] = cosine * u - sine * v, sine * u + cosine * v
                    u, v = axes[m, p], axes[m, q]
                    axes[m, p], axes[m, q] = cosine * u - sine * v, sine * u + cosine * v
                work[p, p], work[q, q] = first - tangent * off, second + tangent * off
                work[p, q] = work[q, p] = 0.0
                for m in range(d):
                    work[m, p], work[m, q] = work[p, m], work[q, m]
        if not rotated:
            break
    values = np.zeros(d)
    for i in range(d):
        values[i] = work[i, i]
        j = i
        while j > 0 and values[j] > values[j - 1]:
            values[j], values[j - 1] = values[j - 1], values[j]
            for m in range(d):
                axes[m, j], axes[m, j - 1] = axes[m, j - 1], axes[m, j]
            j -= 1
    return values, axes
