"""One gradient of `bm.pymc.GaussianMixture` beside `pm.Mixture` of `MvNormal`s: ``python -m benchmarks.gradient``."""

from typing import Any

import numpy as np
import pymc as pm

import bayesmix as bm
from benchmarks.common import groups, show, timed


def model(rows: np.ndarray, ours: bool, k: int = 3) -> pm.Model:
    """Free weights, means and Cholesky factors."""
    d = rows.shape[1]
    with pm.Model() as built:
        weights, means = pm.Dirichlet("weights", np.ones(k)), pm.Normal("means", 0, 5, shape=(k, d))
        factors = [pm.LKJCholeskyCov(f"factor{j}", n=d, eta=2, sd_dist=pm.HalfNormal.dist(2))[0] for j in range(k)]
        if ours:
            bm.pymc.GaussianMixture("x", weights, means, pm.math.stack([own @ own.T for own in factors]), observed=rows)
        else:
            pm.Mixture("x", weights, [pm.MvNormal.dist(means[j], chol=factors[j]) for j in range(k)], observed=rows)
    return built


def gradient(built: pm.Model) -> tuple[float, Any]:
    """Microseconds for the log density and its gradient as NUTS calls them, and their values."""
    function = built.logp_dlogp_function(ravel_inputs=True, trust_input=True)
    function.set_extra_values({})
    size = sum(value.size for value in built.initial_point().values())
    point = 0.3 * np.random.default_rng(0).normal(size=size)
    seconds, results = timed(lambda: [function._pytensor_function(point) for _ in range(20)], 10)
    return seconds / 20 * 1e6, np.r_[results[-1][0], results[-1][1]]


if __name__ == "__main__":
    lines = []
    for n in (1000, 100_000):
        rows = groups(n, 4, 3, 5.0)[0]
        (theirs, expected), (ours, found) = gradient(model(rows, False)), gradient(model(rows, True))
        np.testing.assert_allclose(found, expected, rtol=1e-6)
        lines.append([f"{n:,} x 4", f"{theirs:,.0f}", f"{ours:,.0f}", f"{theirs / ours:.1f}x"])
    show("One gradient, three components", ["Data", "`pm.Mixture` (µs)", "bayesmix (µs)", "Ratio"], lines)
