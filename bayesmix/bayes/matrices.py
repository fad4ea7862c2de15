"""Small-matrix steps as plain loops, which Numba compiles far faster than array expressions."""

import math

import numpy as np

from bayesmix.bayes.records import Floats
from bayesmix.core.compiled import internal
from bayesmix.core.linalg import invert_lower, matmul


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
def ranks(matrix: Floats) -> np.ndarray:
    """The rank of each diagonal entry, from 0 for the smallest."""
    d = len(matrix)
    out = np.zeros(d, np.int64)
    for i in range(d):
        for j in range(d):
            out[i] += matrix[j, j] < matrix[i, i] or (matrix[j, j] == matrix[i, i] and j < i)
    return out
