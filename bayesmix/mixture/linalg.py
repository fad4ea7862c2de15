"""Linear algebra for small matrices, as plain loops that other compiled code can call.

They have none of LAPACK's overhead, and Numba compiles them far faster than array expressions.
"""

import math

import numpy as np

from bayesmix.jit.compiled import Floats, compiled, internal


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
        assign(factors[k], invert_lower(cholesky(covariances[k])))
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
    work, axes = a.copy(), identity(d)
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


@internal
def precisions_of(factors: np.ndarray) -> np.ndarray:
    """``F.T @ F`` for each lower triangular factor (K, d, d)."""
    components, d, _ = factors.shape
    precisions = np.zeros((components, d, d))
    for k in range(components):
        for m in range(d):
            for i in range(m + 1):
                for j in range(m + 1):
                    precisions[k, i, j] += factors[k, m, i] * factors[k, m, j]
    return precisions


@compiled
def multiply(left: np.ndarray, a: int, right: np.ndarray, b: int, out: np.ndarray, c: int) -> None:
    """``out[c] = left[a] @ right[b].T``, for square matrices in stacks, in 2 x 2 tiles."""
    d = out.shape[1]
    for i in range(0, d, 2):
        below = min(i + 1, d - 1)
        for j in range(0, d, 2):
            beside = min(j + 1, d - 1)
            first = second = third = fourth = 0.0
            for m in range(d):
                upper, lower, u, v = left[a, i, m], left[a, below, m], right[b, j, m], right[b, beside, m]
                first, second = first + upper * u, second + upper * v
                third, fourth = third + lower * u, fourth + lower * v
            out[c, i, j], out[c, i, beside], out[c, below, j], out[c, below, beside] = first, second, third, fourth


@internal
def turn_columns(matrix: Floats, i: int, j: int, angle: float) -> None:
    """Multiply on the right, in place, by the rotation that takes axis ``i`` towards axis ``j``."""
    cos, sin = math.cos(angle), math.sin(angle)
    for m in range(len(matrix)):
        matrix[m, i], matrix[m, j] = cos * matrix[m, i] + sin * matrix[m, j], cos * matrix[m, j] - sin * matrix[m, i]


@internal
def turn_rows(matrix: Floats, i: int, j: int, angle: float) -> None:
    """Multiply on the left, in place, by the transpose of that rotation."""
    cos, sin = math.cos(angle), math.sin(angle)
    for m in range(len(matrix)):
        matrix[i, m], matrix[j, m] = cos * matrix[i, m] + sin * matrix[j, m], cos * matrix[j, m] - sin * matrix[i, m]


@internal
def identity(d: int) -> Floats:
    """The (d, d) identity."""
    out = np.zeros((d, d))
    for i in range(d):
        out[i, i] = 1.0
    return out


@internal
def assign(target: Floats, source: Floats) -> None:
    """Copy a matrix into another."""
    for i in range(len(source)):
        for j in range(len(source)):
            target[i, j] = source[i, j]


@internal
def add(target: Floats, factor: float, source: Floats) -> None:
    """Add ``factor * source`` to ``target`` in place."""
    for i in range(len(source)):
        for j in range(len(source)):
            target[i, j] += factor * source[i, j]


@internal
def times(factor: float, matrix: Floats) -> Floats:
    """``factor * matrix``."""
    out = np.zeros(matrix.shape)
    add(out, factor, matrix)
    return out


@internal
def transposed(matrix: Floats) -> Floats:
    """A contiguous transpose."""
    out = np.zeros(matrix.shape)
    for i in range(len(matrix)):
        for j in range(len(matrix)):
            out[i, j] = matrix[j, i]
    return out


@internal
def diagonal_part(matrix: Floats) -> Floats:
    """The matrix with zeros off its diagonal."""
    out = np.zeros(matrix.shape)
    for i in range(len(matrix)):
        out[i, i] = matrix[i, i]
    return out


@internal
def inner(a: Floats, b: Floats) -> float:
    """``trace(a @ b.T)``."""
    total = 0.0
    for i in range(len(a)):
        for j in range(len(a)):
            total += a[i, j] * b[i, j]
    return total


@internal
def sandwich(outer: Floats, middle: Floats) -> Floats:
    """``outer.T @ middle @ outer``."""
    return matmul(transposed(outer), matmul(middle, outer))


@internal
def root(matrix: Floats) -> Floats:
    """The lower triangular ``r`` with ``r.T @ r == matrix``, the form in which the kernel takes a precision."""
    d = len(matrix)
    out = np.zeros((d, d))
    for i in range(d - 1, -1, -1):
        for j in range(i, -1, -1):
            rest = matrix[i, j]
            for m in range(i + 1, d):
                rest -= out[m, i] * out[m, j]
            out[i, j] = math.sqrt(rest) if i == j else rest / out[i, i]
    return out


@internal
def log_det(matrix: Floats) -> float:
    """The log determinant of a positive definite matrix."""
    factor, total = root(matrix), 0.0
    for i in range(len(matrix)):
        total += math.log(factor[i, i])
    return 2 * total


@internal
def inverse(matrix: Floats) -> Floats:
    """The inverse of a positive definite matrix."""
    factor = invert_lower(root(matrix))
    return matmul(factor, transposed(factor))


@internal
def unit(matrix: Floats) -> Floats:
    """A positive definite matrix scaled to determinant one."""
    return times(math.exp(-log_det(matrix) / len(matrix)), matrix)


@internal
def diagonal_ranks(matrix: Floats) -> np.ndarray:
    """The rank of each diagonal entry, from 0 for the smallest."""
    d = len(matrix)
    out = np.zeros(d, np.int64)
    for i in range(d):
        for j in range(d):
            out[i] += matrix[j, j] < matrix[i, i] or (matrix[j, j] == matrix[i, i] and j < i)
    return out
