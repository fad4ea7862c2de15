"""Effective draws a second beside the compiled Gibbs sampler of R's bayesm: ``python -m benchmarks.gibbs``."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import bayesmix as bm
from bayesmix.posterior.mixing import measure
from benchmarks.common import groups, output, show, timed

SCRIPT = """
rows <- as.matrix(read.csv("{folder}/rows.csv", header = FALSE))
set.seed(0)
began <- Sys.time()
invisible(capture.output(chains <- lapply(1:4, function(chain) {{
  bayesm::rnmixGibbs(Data = list(y = rows), Prior = list(ncomp = {k}), Mcmc = list(R = 1500, nprint = 0))$nmix$compdraw
}})))
cat(difftime(Sys.time(), began, units = "secs"))
means <- lapply(chains, function(chain) lapply(tail(chain, 1000), function(draw) lapply(draw, `[[`, "mu")))
writeBin(unlist(means), "{folder}/means")
"""


def least_ess(means: np.ndarray, centres: np.ndarray) -> tuple[float, int]:
    """The least ESS of means (chains, draws, K, d) in the chains that found the groups, as if all had; and how many."""
    gaps = [cdist(centres, chain.mean(axis=0)) for chain in means]
    pairs = [linear_sum_assignment(gap) for gap in gaps]
    sound = np.array(
        [chain[:, pair[1]] for chain, gap, pair in zip(means, gaps, pairs, strict=True) if gap[pair].max() < 0.5]
    )
    if not len(sound):
        return np.nan, 0
    halves = sound.reshape(2 * len(sound), means.shape[1] // 2, -1)  # So that a lone chain can be judged too.
    return measure(halves.transpose(2, 0, 1))[:, 1].min() * len(means) / len(sound), len(sound)


def compare(n: int, d: int, k: int, distance: float) -> list[str]:
    """A line of the table."""
    rows, centres = groups(n, d, k, distance)
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(Path(folder, "rows.csv"), rows, delimiter=",")
        seconds = float(output("Rscript", "-e", SCRIPT.format(folder=folder, k=k)))
        theirs, sound = least_ess(np.fromfile(Path(folder, "means")).reshape(4, 1000, k, d), centres)
    estimator = bm.BayesianGaussianMixture(k, weight_concentration_prior_type="dirichlet_distribution", random_state=0)
    ours, fit = timed(lambda: estimator.fit(rows), 2)
    effective = least_ess(fit.idata_["posterior"]["means"].to_numpy(), centres)[0]
    figures = f"{seconds:.1f}", f"{theirs:,.0f}", f"{sound} of 4", f"{ours:.1f}", f"{effective:,.0f}"
    return [
        f"{n:,} x {d}, {k} groups {'apart' if distance > 3 else 'that overlap'}",
        *figures,
        f"{effective / ours / (theirs / seconds):.1f}x",
    ]


if __name__ == "__main__":
    if (
        not shutil.which("Rscript")
        or subprocess.run(["Rscript", "-e", "library(bayesm)"], capture_output=True).returncode
    ):
        print("Skipped: this needs Rscript with bayesm.")
    else:
        header = [
            "Data",
            "bayesm (s)",
            "Its ESS",
            "Its sound chains",
            "bayesmix (s)",
            "Our ESS",
            "Ratio of ESS a second",
        ]
        show(
            "Beside bayesm",
            header,
            [compare(*job) for job in [(500, 4, 3, 6.0), (20_000, 6, 4, 6.0), (5000, 3, 2, 2.0)]],
        )
