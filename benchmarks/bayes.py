"""The Bayesian fit beside a hand-written PyMC model, and its growth: ``python -m benchmarks.bayes``.

Every figure comes from a process of its own, so imports and peak memory count.
"""

import os
import resource
import sys
import tempfile
import time
from typing import Any
from unittest.mock import patch

from benchmarks.common import groups, output, show, timed


def _means_ess(tree: Any, clusters: int) -> tuple[float, float]:
    """The smallest ESS and largest R-hat of the clusters' means."""
    from arviz_stats.base import array_stats

    means = tree["posterior"]["means"].to_numpy()[:, :, :clusters]
    axes = {"chain_axis": 0, "draw_axis": 1}
    return array_stats.ess(means, **axes).min(), array_stats.rhat(means, **axes).max()


def by_hand() -> tuple[float, float]:
    """Three components on iris as PyMC's documentation would lead one to write them."""
    import numpy as np
    import pymc as pm

    from bayesmix.datasets import load_iris

    X = load_iris().data
    with pm.Model():
        weights, means = pm.Dirichlet("weights", np.ones(3)), pm.Normal("means", 0, 2, shape=(3, 4))
        factors = [pm.LKJCholeskyCov(f"cov{k}", n=4, eta=2, sd_dist=pm.HalfNormal.dist(1))[0] for k in range(3)]
        parts = [pm.MvNormal.dist(means[k], chol=factors[k]) for k in range(3)]
        pm.Mixture("x", weights, parts, observed=((X - X.mean()) / X.std()).to_numpy())
        return _means_ess(pm.sample(1000, tune=1000, chains=4, cores=2, random_seed=1, quiet=True), 3)


def ours(**options: Any) -> tuple[float, float]:
    """Iris, with four chains of 1,000 draws."""
    import bayesmix as bm

    fit = bm.BayesianGaussianMixture(random_state=0, **options).fit(bm.datasets.load_iris().data)
    assert fit.converged_
    table = fit.diagnose().table.filter(like="means", axis=0)
    return table["ess_bulk"].min(), table["r_hat"].max()


def large(n: int, d: int, inference: str, then: str = "") -> tuple[float, float, int]:
    """Seconds for the fit, or for what is asked of it then; peak gigabytes; and the count, or 0 if unconverged."""
    import bayesmix as bm

    X = groups(n, d, 4, 5.0)[0]
    draws = 4000 if then else 1000
    seconds, fit = timed(lambda: bm.BayesianGaussianMixture(inference=inference, draws=draws, random_state=0).fit(X), 1)
    if then:
        seconds = timed({"membership": fit.membership, "loo": lambda: bm.loo(fit)}[then], 1)[0]
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, fit.n_clusters_ * fit.converged_


def apart(call: str) -> tuple[float, list[float]]:
    """The wall time of a process that makes this call, and the numbers that it returns."""
    start = time.perf_counter()
    numbers = output(sys.executable, "-c", f"from benchmarks.bayes import *; print(*{call})").split()
    return time.perf_counter() - start, [float(number) for number in numbers]


def iris() -> None:
    """Whole processes, first with empty compile caches and then with warm ones."""
    calls = {
        "Hand-written PyMC, three components": "by_hand()",
        "bayesmix, three components": "ours(n_components=3, weight_concentration_prior_type='dirichlet_distribution')",
        "bayesmix, Dirichlet process, run next": "ours()",
    }
    lines, baseline = [], 0.0
    with tempfile.TemporaryDirectory() as folder:
        caches = {"NUMBA_CACHE_DIR": f"{folder}/numba", "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        for name, call in calls.items():
            with patch.dict(os.environ, caches):
                first, (warm, (ess, r_hat)) = apart(call)[0], apart(call)
            baseline = baseline or warm
            lines.append(
                [name, f"{first:.0f}", f"{warm:.1f}", f"{baseline / warm:.1f}x", f"{ess / warm:.2f}", f"{r_hat:.2f}"]
            )
    show("Iris, whole process", ["Fit", "First run (s)", "Warm (s)", "Ratio", "ESS a second", "R-hat"], lines)


def growth() -> None:
    """Default fits of four groups, and what is asked of a large one."""
    jobs = [(10_000, 4, "nuts", ""), *((n, 10, "advi", "") for n in (10_000, 100_000, 1_000_000))]
    jobs += [(100_000, 4, "advi", "membership"), (100_000, 4, "advi", "loo")]
    lines = []
    for n, d, inference, then in jobs:
        seconds, gigabytes, count = apart(f"large{n, d, inference, then}")[1]
        work = f"`{then}`, 4,000 draws" if then else inference.upper()
        lines.append([work, f"{n:,} x {d}", f"{seconds:.0f}", f"{gigabytes:.2f}", f"{count:.0f}"])
    show("Growth of the Bayesian fit", ["Work", "Data", "Seconds", "Peak memory (GB)", "Clusters found (of 4)"], lines)


if __name__ == "__main__":
    iris()
    growth()
