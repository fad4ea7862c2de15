"""How often 90% intervals hold the truth, by method: ``python -m benchmarks.coverage [REPLICATES]``.

Each replicate has 300 rows from two overlapping Gaussians, fitted with two components and otherwise default priors.
For a skewed case the rows are exponentiated, and the fit learns powers, which it then holds at EM's values.
"""

import sys

import numpy as np
from joblib import Parallel, delayed
from scipy.special import softmax
from scipy.stats import multivariate_normal, sem

import bayesmix as bm
from bayesmix.bayes.estimator import INFERENCES
from bayesmix.mixture.records import Mixture
from bayesmix.mixture.simulation import simulate
from benchmarks.common import show

WEIGHTS, MEANS = np.array([0.65, 0.35]), np.array([[0.0, 0.0], [2.5, 2.0]])
COVARIANCES = np.array([[[1.0, -0.3], [-0.3, 1.0]], [[1.3, 0.4], [0.4, 0.7]]])


def replicate(inference: str, skewed: bool, seed: int) -> list[float]:
    """The coverage of doubtful rows' memberships, their mean width, and the coverage of the weight and the means."""
    X = simulate(
        Mixture(WEIGHTS[None], MEANS[None], COVARIANCES[None], WEIGHTS[None]), 0, 300, np.random.default_rng(seed)
    )[0]
    densities = [multivariate_normal(*parameters).logpdf(X) for parameters in zip(MEANS, COVARIANCES, strict=True)]
    truth = softmax(np.transpose(densities) + np.log(WEIGHTS), axis=1)[:, 0]
    options = {"weight_concentration_prior_type": "dirichlet_distribution", "draws": 500, "tune": 200, "n_jobs": 1}
    centres = np.exp(MEANS / 2) if skewed else MEANS
    X, options["transform"] = (np.exp(X / 2), "power") if skewed else (X, None)
    fit = bm.BayesianGaussianMixture(2, inference=inference, random_state=seed, progress=False, **options).fit(X)
    order, doubtful = fit.predict(centres), (truth > 0.05) & (truth < 0.95)
    rows = fit.membership(ci_prob=0.9).query(f"cluster == {order[0]}")[doubtful]
    summary = fit.summary(0.9).rename({"median": "mean"}).sort_index()
    parts = [(rows, truth[doubtful]), (summary.loc[order[0], "weight"], WEIGHTS[0])]
    parts += [(summary.loc[cluster, "mean"], mean) for cluster, mean in zip(order, centres, strict=True)]
    covered = [((table["lower"] <= value) & (value <= table["upper"])).mean() for table, value in parts]
    return [covered[0], (rows["upper"] - rows["lower"]).mean(), covered[1], np.mean(covered[2:])]


def main(replicates: int) -> None:
    """Print a Markdown table, with standard errors over the replicates."""
    lines = []
    for inference, skewed in [*((inference, False) for inference in INFERENCES), ("nuts", True)]:
        table = np.array(Parallel(-1)(delayed(replicate)(inference, skewed, seed) for seed in range(replicates)))
        cells = [f"{mean:.0%} ± {error:.0%}" for mean, error in zip(table.mean(axis=0), sem(table), strict=True)]
        lines.append([f"`{inference}`" + ", skewed" * skewed, cells[0], f"{table[:, 1].mean():.2f}", *cells[2:]])
    show("Coverage of 90% intervals", ["Method", "Memberships", "Their width", "Weight", "Centres"], lines)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 40)
