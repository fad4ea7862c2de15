"""Linear algebra for small matrices, as plain loops that other compiled code can call.

They have none of LAPACK's overhead, and Numba compiles them far faster than array expressions.
"""

import math

import numpy as np

from bayesmix.jit.compiled import Floats, compiled, internal
from bayesmix.jit.simd import SHORT, fma, load_rest, load_short, splat_short, store, store_first, total


@internal
def whole_vectors(count: int) -> int:
    """A length, padded to whole short vectors."""
    return (count + SHORT - 1) // SHORT * SHORT


@internal
def aligned(lines: int, length: int) -> Floats:
    """An uninitialised array that starts on a cache line. A vector that straddles two is slow to read back."""
    flat = np.empty(lines * length + 8)
    skip = (-np.int64(flat.ctypes.data) % 64) // 8
    return flat[skip : skip + lines * length].reshape((lines, length))


@internal
def aligned_zeros(lines: int, length: int) -> Floats:
    """The same, of zeros."""
    out = aligned(lines, length)
    out.fill(0.0)
    return out


@internal
def pad(matrix: Floats, out: Floats) -> Floats:
    """Copy a matrix into `out`, whose lines are whole vectors, with zeros after each line."""
    for i in range(len(matrix)):
        for j in range(0, out.shape[1], SHORT):
            store(out, i, j, load_rest(matrix, i, j))
    return out


@internal
def dot(a: Floats, i: int, b: Floats, j: int, count: int) -> float:
    """``a[i, :count] @ b[j, :count]``."""
    whole, result = count // SHORT * SHORT, 0.0
    if whole:
        lanes = splat_short(0.0)
        for m in range(0, whole, SHORT):
            lanes = fma(load_short(a, i, m), load_short(b, j, m), lanes)
        result = total(lanes)
    for m in range(whole, count):
        result += a[i, m] * b[j, m]
    return result


@internal
def add_line(target: Floats, i: int, factor: float, source: Floats, j: int, count: int) -> None:
    """``target[i, :count] += factor * source[j, :count]``."""
    whole = count // SHORT * SHORT
    for m in range(0, whole, SHORT):
        store(target, i, m, fma(splat_short(factor), load_short(source, j, m), load_short(target, i, m)))
    for m in range(whole, count):
        target[i, m] += factor * source[j, m]


@internal
def turn_lines(matrix: Floats, p: int, q: int, cosine: float, sine: float) -> None:
    """Rotate lines p and q in place, so that p turns towards q."""
    whole, cosines, sines = matrix.shape[1] // SHORT * SHORT, splat_short(cosine), splat_short(sine)
    for m in range(0, whole, SHORT):
        upper, lower = load_short(matrix, p, m), load_short(matrix, q, m)
        store(matrix, p, m, fma(cosines, upper, sines * lower))
        store(matrix, q, m, cosines * lower - sines * upper)
    for m in range(whole, matrix.shape[1]):
        u, v = matrix[p, m], matrix[q, m]
        matrix[p, m], matrix[q, m] = cosine * u + sine * v, cosine * v - sine * u


@compiled
def cholesky(a: np.ndarray) -> np.ndarray:
    """The lower Cholesky factor of `a` (d, d), from its lower triangle; all NaN unless `a` is positive definite."""
    d = len(a)
    lower = np.zeros((d, d))
    for j in range(d):
        square = a[j, j] - dot(lower, j, lower, j, j)
        if not 0 < square < math.inf:
            lower.fill(math.nan)
            break
        lower[j, j] = math.sqrt(square)
        reciprocal = 1 / lower[j, j]
        for i in range(j + 1, d):
            lower[i, j] = (a[i, j] - dot(lower, i, lower, j, j)) * reciprocal
    return lower


@compiled
def invert_lower(lower: np.ndarray) -> np.ndarray:
    """The inverse of a lower triangular matrix (d, d)."""
    d = len(lower)
    inverse = np.zeros((d, d))
    for i in range(d):
        inverse[i, i] = reciprocal = 1 / lower[i, i]
        for j in range(0, i, SHORT):
            lanes = splat_short(0.0)
            for m in range(j, i):
                lanes = fma(splat_short(lower[i, m]), load_rest(inverse, m, j), lanes)
            store_first(inverse, i, j, lanes * splat_short(-reciprocal), i - j)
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


@internal
def multiply(a: Floats, b: Floats, out: Floats) -> None:
    """``out[:] = a @ b``, for an `out` that is neither. Four lines at a time share each load of `b`."""
    lines, columns = out.shape
    for i in range(0, lines, 4):
        second, third, fourth = min(i + 1, lines - 1), min(i + 2, lines - 1), min(i + 3, lines - 1)
        for j in range(0, columns, SHORT):
            one = two = three = four = splat_short(0.0)
            for m in range(len(b)):
                part = load_rest(b, m, j)
                one, two = fma(splat_short(a[i, m]), part, one), fma(splat_short(a[second, m]), part, two)
                three, four = fma(splat_short(a[third, m]), part, three), fma(splat_short(a[fourth, m]), part, four)
            store_first(out, i, j, one, columns - j)
            store_first(out, second, j, two, columns - j)
            store_first(out, third, j, three, columns - j)
            store_first(out, fourth, j, four, columns - j)


@compiled
def matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The product of `a` (p, q) and `b` (q, r)."""
    product = np.empty((a.shape[0], b.shape[1]))
    multiply(a, b, product)
    return product


@compiled
def eigh(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues (d,) in decreasing order and eigenvectors (d, d) in columns, of a positive semi-definite matrix.

    Cyclic Jacobi rotations, which keep small eigenvalues accurate when the columns' scales differ widely
    (Demmel and Veselic 1992). They turn the axes and their images under `a`, which touches only whole lines.
    """
    d, length = len(a), whole_vectors(len(a))
    images, axes, values, scales = (
        pad(a, aligned(d, length)),
        pad(identity(d), aligned(d, length)),
        np.zeros(d),
        np.zeros(d),
    )
    for i in range(d):
        values[i] = scales[i] = a[i, i]
    for _ in range(60):
        rotated = False
        for p in range(d - 1):
            for q in range(p + 1, d):
                off, half = dot(images, p, axes, q, length), (values[p] - values[q]) / 2
                if not off * off > 1e-29 * abs(scales[p] * scales[q]):  # It is then lost in the rounding of that sum.
                    continue
                rotated = True
                tangent = off / (half + math.copysign(math.sqrt(half * half + off * off), half))
                cosine = 1 / math.sqrt(1 + tangent * tangent)
                turn_lines(images, p, q, cosine, tangent * cosine)
                turn_lines(axes, p, q, cosine, tangent * cosine)
                shift = (scales[q] - scales[p]) * (tangent * cosine) ** 2
                values[p], values[q] = values[p] + tangent * off, values[q] - tangent * off
                scales[p], scales[q] = scales[p] + shift, scales[q] - shift
        if not rotated:
            break
    for i in range(d):
        while i > 0 and values[i] > values[i - 1]:
            values[i], values[i - 1] = values[i - 1], values[i]
            turn_lines(axes, i, i - 1, 0.0, 1.0)
            i -= 1
    return values, transposed(axes)


@internal
def precisions_of(factors: np.ndarray) -> np.ndarray:
    """``F.T @ F`` for each lower triangular factor (K, d, d)."""
    precisions = np.empty(factors.shape)
    for k in range(len(factors)):
        multiply(transposed(factors[k]), factors[k], precisions[k])
    return precisions


@internal
def turn_columns(matrix: Floats, i: int, j: int, angle: float) -> None:
    """Multiply on the right, in place, by the rotation that takes axis ``i`` towards axis ``j``."""
    cos, sin = math.cos(angle), math.sin(angle)
    for m in range(len(matrix)):
        matrix[m, i], matrix[m, j] = cos * matrix[m, i] + sin * matrix[m, j], cos * matrix[m, j] - sin * matrix[m, i]


@internal
def turn_rows(matrix: Floats, i: int, j: int, angle: float) -> None:
    """Multiply on the left, in place, by the transpose of that rotation."""
    turn_lines(matrix, i, j, math.cos(angle), math.sin(angle))


@internal
def identity(d: int) -> Floats:
    """The (d, d) identity."""
    out = np.zeros((d, d))
    for i in range(d):
        out[i, i] = 1.0
    return out


@internal
def assign(target: Floats, source: Floats) -> None:
    """Copy a square matrix into another."""
    d = len(source)
    for i in range(d):
        for j in range(0, d, SHORT):
            store_first(target, i, j, load_rest(source, i, j), d - j)


@internal
def add(target: Floats, factor: float, source: Floats) -> None:
    """Add ``factor * source`` to ``target`` in place."""
    for i in range(len(source)):
        add_line(target, i, factor, source, i, len(source))


@internal
def times(factor: float, matrix: Floats) -> Floats:
    """``factor * matrix``."""
    out, d = np.empty(matrix.shape), len(matrix)
    for i in range(d):
        for j in range(0, d, SHORT):
            store_first(out, i, j, splat_short(factor) * load_rest(matrix, i, j), d - j)
    return out


@internal
def transposed(matrix: Floats) -> Floats:
    """A contiguous transpose, of the square part of a matrix that is padded."""
    out = np.empty((len(matrix), len(matrix)))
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
    lanes = splat_short(0.0)
    for i in range(len(a)):
        for j in range(0, len(a), SHORT):
            lanes = fma(load_rest(a, i, j), load_rest(b, i, j), lanes)
    return total(lanes)


@internal
def sandwich(outer: Floats, middle: Floats) -> Floats:
    """``outer.T @ middle @ outer``."""
    return matmul(transposed(outer), matmul(middle, outer))


@internal
def _eliminated(matrix: Floats) -> Floats:
    """Gaussian elimination from the last line up, in the lower triangle. The lines are padded to whole vectors."""
    d = len(matrix)
    work = pad(matrix, aligned(d, whole_vectors(d)))
    for i in range(d - 1, 0, -1):
        reciprocal = -1 / work[i, i]
        for m in range(i - 1, -1, -1):
            multiple = splat_short(work[i, m] * reciprocal)
            for j in range(0, m + 1, SHORT):
                store(work, m, j, fma(multiple, load_short(work, i, j), load_short(work, m, j)))
    return work


@internal
def root(matrix: Floats) -> Floats:
    """The lower triangular ``r`` with ``r.T @ r == matrix``, the form in which the kernel takes a precision."""
    work, out = _eliminated(matrix), np.zeros(matrix.shape)
    for i in range(len(matrix)):
        for j in range(0, i + 1, SHORT):
            store_first(out, i, j, load_short(work, i, j) * splat_short(1 / math.sqrt(work[i, i])), i + 1 - j)
    return out


@internal
def log_det(matrix: Floats) -> float:
    """The log determinant of a positive definite matrix."""
    work, result, product = _eliminated(matrix), 0.0, 1.0
    for i in range(len(matrix)):
        product *= work[i, i]
        if not 1e-100 < product < 1e100:
            result, product = result + math.log(product), 1.0
    return result + math.log(product)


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
