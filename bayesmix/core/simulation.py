"""Rows drawn from a mixture."""

import numpy as np

from bayesmix.core.linalg import cholesky


def simulate(
    weights: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
    n: int,
    rng: np.random.Generator,
    labels: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """``n`` rows from one mixture, and their components, which are drawn unless given.

    The rows of a component that has a weight but no mean, as noise does, are left for the caller to replace.
    """
    if labels is None:
        labels = rng.choice(len(weights), n, p=weights / weights.sum())
    rows = rng.standard_normal((n, means.shape[1]))
    for k in np.unique(labels[labels < len(means)]):
        rows[labels == k] = means[k] + rows[labels == k] @ cholesky(np.array(covariances[k], order="C")).T
    return rows, labels
