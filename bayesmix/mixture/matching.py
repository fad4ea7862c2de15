"""Pairing the clusters of two labellings of the same rows, so that most rows agree (Kuhn 1955)."""

import numpy as np
from scipy.optimize import linear_sum_assignment


def shared_rows(first: np.ndarray, second: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """The cross-table of two labellings (n,) with these numbers of clusters. A negative label is in no cluster."""
    both = (first >= 0) & (second >= 0)
    return np.bincount(first[both] * shape[1] + second[both], minlength=shape[0] * shape[1]).reshape(shape)


def paired(shared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lines and columns of a cross-table that are paired, by increasing line.

    There are as many pairs as the smaller side has clusters, so some may share no row.
    """
    return linear_sum_assignment(shared, maximize=True)


def orders_alike(shared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order of each side's clusters, in which the pairs come first and stand at the same places."""
    lines, columns = paired(shared)
    other_lines = np.setdiff1d(np.arange(shared.shape[0]), lines)
    other_columns = np.setdiff1d(np.arange(shared.shape[1]), columns)
    return np.concatenate([lines, other_lines]), np.concatenate([columns, other_columns])
