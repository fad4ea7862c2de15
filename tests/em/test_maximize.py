"""Each M-step against a generic optimiser over volume, shape and orientation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from bayesmix.em.maximize import CHOICES, fit_covariances
from bayesmix.mixture.structures import CODES, resolve

K, D = 3, 3


def objective(covariances, scatters, counts):
    traces = np.trace(np.linalg.solve(covariances, scatters), axis1=1, axis2=2)
    return counts @ np.linalg.slogdet(covariances)[1] + traces.sum()


def build(free, code):
    """Covariances from unconstrained numbers: log volumes, log shapes and rotations."""
    parts = []
    for letter, size in zip(code, (1, D - 1, D * (D - 1) // 2), strict=True):
        copies = {"I": 0, "E": 1, "V": K}[letter]
        part, free = free[: copies * size], free[copies * size :]
        parts.append(np.broadcast_to(part.reshape(copies, size) if copies else 0.0, (K, size)))
    assert not len(free)
    variances = np.exp(parts[0] + np.c_[parts[1], -parts[1].sum(axis=1)])
    skew = np.zeros((K, D, D))
    skew[:, *np.triu_indices(D, 1)] = parts[2]
    axes = np.linalg.solve(np.eye(D) + skew - skew.mT, np.eye(D) - skew + skew.mT)  # Cayley's transform
    return axes * variances[:, None] @ axes.mT


@pytest.mark.parametrize("code", CODES)
def test_the_step_reaches_the_optimisers_minimum(code):
    rng, structure = np.random.default_rng(0), resolve(code, D)
    counts = np.array([20.0, 35.0, 50.0])
    rows = [rng.normal(size=(int(n), D)) @ (np.diag([3, 1.5, 1]) + 0.5 * rng.normal(size=(D, D))) for n in counts]
    scatters = np.array([x.T @ x for x in rows])
    given = np.diagonal(scatters, axis1=1, axis2=2)[..., None].copy() if structure.diagonal else scatters
    axes, values = np.zeros((K if code[2] == "V" else 1, D, D)), []
    for _ in range(30):  # The orientations carry over from step to step, as in EM.
        found = fit_covariances(given, counts, *(CHOICES[letter] for letter in code), axes)
        found = found * np.eye(D) if structure.diagonal else found
        values.append(objective(found, scatters, counts))
    assert np.diff(values).max() < 1e-9

    starts = 0.3 * rng.normal(size=(2, structure.n_covariance_parameters(K, D)))
    results = [minimize(lambda free: objective(build(free, code), scatters, counts), start) for start in starts]
    best = min(results, key=lambda result: result.fun)
    assert_allclose(values[-1], best.fun, atol=1e-6)
    assert_allclose(found, build(best.x, code), atol=2e-3)
