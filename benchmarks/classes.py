"""Latent classes and the three-step methods beside StepMix: ``python -m benchmarks.classes``.

It needs ``pip install stepmix``.
"""

import warnings
from importlib.util import find_spec

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import sem

import bayesmix as bm
from benchmarks.common import show, timed

QUIET = {"random_state": 0, "verbose": 0, "progress_bar": 0}


def latent_classes(n: int, items: int, levels: int, k: int, numbers: int, lacking: float) -> list[str]:
    """Ten starts each, on simulated answers with perhaps some numeric columns."""
    from stepmix import StepMix

    rng = np.random.default_rng(n)
    classes, chances = rng.integers(k, size=n), rng.dirichlet([1.0] * levels, (k, items))
    answers = (chances[classes].cumsum(axis=2) < rng.random((n, items, 1))).sum(axis=2).astype(float)
    table = np.c_[answers, rng.normal(size=(n, numbers)) + rng.normal(size=(k, numbers))[classes]]
    table[rng.random(table.shape) < lacking] = np.nan
    nan = "_nan" * (lacking > 0)
    parts = {"answers": {"model": ("binary" if levels == 2 else "categorical") + nan, "n_columns": items}}
    parts |= {"numbers": {"model": "gaussian_diag" + nan, "n_columns": numbers}} if numbers else {}
    theirs, peer = timed(lambda: StepMix(k, measurement=parts, n_init=10, **QUIET).fit(table), 1)
    frame = pd.DataFrame(table).astype(dict.fromkeys(range(items), "category"))
    ours, fit = timed(lambda: bm.GaussianMixture(k, "VVI", random_state=0).fit(frame))
    name = f"{n:,} x {items} of {levels} levels" + f", {numbers} numbers" * bool(numbers) + ", missing" * (lacking > 0)
    scores = f"{peer.score(table) * n:.2f}", f"{fit.log_likelihood_:.2f}"
    return [name, str(k), f"{theirs:.2f}", f"{ours:.3f}", f"{theirs / ours:.0f}x", *scores]


def three_steps(seed: int, n: int = 1000) -> list[list[float]]:
    """For each method: a true contrast of 2, whether its 95% interval covers, and the same for a slope of 1."""
    from stepmix import StepMix

    rng = np.random.default_rng(seed)
    groups = rng.random(n) < expit((age := rng.normal(size=n)) - 0.9)
    X, outcome = rng.normal(size=(n, 3)) + 1.25 * groups[:, None], 2 * groups + rng.normal(size=n)
    fixed = {"weight_concentration_prior_type": "dirichlet_distribution", "draws": 300, "tune": 100, "progress": False}
    em = bm.GaussianMixture(2, "VVI", random_state=0).fit(X)
    lines = [[np.diff(pd.Series(outcome).groupby(em.predict(X)).mean()).item(), np.nan, np.nan, np.nan]]
    for fit in em, bm.BayesianGaussianMixture(2, "VVI", random_state=0, **fixed).fit(X):
        contrast, slope = bm.outcome_contrasts(fit, X, outcome).iloc[0], bm.membership_regression(fit, X, age).iloc[1]
        covered = contrast["lower"] < 2 < contrast["upper"], slope["lower"] < 1 < slope["upper"]
        lines.append([contrast["difference"], covered[0], slope["estimate"], covered[1]])
    shared = {"measurement": "gaussian_diag", "n_steps": 3, "n_init": 2} | QUIET
    means = StepMix(2, structural="gaussian_diag", correction="BCH", assignment="soft", **shared).fit(
        X, outcome[:, None]
    )
    newton = {"method": "newton-raphson", "max_iter": 1, "lr": 1.0}
    slopes = StepMix(2, structural="covariate", structural_params=newton, correction="ML", **shared).fit(
        X, age[:, None]
    )
    gaps = (
        np.ptp(means.get_parameters()["structural"]["means"]),
        np.ptp(slopes.get_parameters()["structural"]["beta"][:, 1]),
    )
    return [*lines, [gaps[0], np.nan, gaps[1], np.nan]]


def main() -> None:
    """Print two Markdown tables."""
    jobs = [(200, 7, 2, 3, 0, 0), (2000, 12, 2, 4, 0, 0.05), (5000, 8, 4, 5, 4, 0), (50_000, 20, 3, 6, 0, 0)]
    header = ["Data", "Classes", "StepMix (s)", "bayesmix (s)", "Ratio", "Its log-likelihood", "Ours"]
    show("Latent classes", header, [latent_classes(*job) for job in jobs])
    found, lines = np.array([three_steps(seed) for seed in range(100)], float), []
    for name, own in zip(["Rows assigned first", "EM", "NUTS", "StepMix"], found.swapaxes(0, 1), strict=True):
        cells = zip(own.mean(axis=0), sem(own), ["{:.2f} ± {:.2f}", "{:.0%} ± {:.0%}"] * 2, strict=True)
        lines.append([name, *(form.format(mean, error) if mean == mean else "" for mean, error, form in cells)])
    show("Three steps", ["Method", "Contrast (2)", "Covered", "Slope (1)", "Covered"], lines)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if find_spec("stepmix"):
        main()
    else:
        print("Skipped: this needs stepmix.")
