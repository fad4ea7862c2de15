"""EM beside mclust and scikit-learn in one run, as Markdown tables: ``python -m benchmarks.em [CSV ...]``.

The mclust rows need ``Rscript`` with mclust on the PATH, and take the gvhd data from that package. Each CSV file of
numeric columns adds a search. Times are the best of a few runs, after compilation.
"""

import os
import platform
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pandas as pd
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning

import bayesmix as bm
from bayesmix.data.chunk import Chunk
from bayesmix.datasets import load_iris
from bayesmix.jit.simd import WIDTH, fma, load, total
from bayesmix.mixture.kernel import accumulate
from bayesmix.mixture.records import NO_OFFSETS, Factored
from benchmarks.common import groups, output, show, timed

SEARCH = """
suppressMessages(library(mclust)); X <- read.csv(commandArgs(TRUE)[1]); set.seed(1); seconds <- c()
while (length(seconds) < 3 && sum(seconds) < 10)
  seconds <- c(seconds, system.time(B <- mclustBIC(X, verbose = FALSE))[3])
cat(min(seconds), format(-max(B, na.rm = TRUE), digits = 12))
"""
GVHD = 'data(GvHD, package = "mclust"); write.csv(GvHD.pos, commandArgs(TRUE)[1], row.names = FALSE)'
MEMORY = """
import resource, numpy as np, bayesmix as bm
X = np.random.default_rng(0).normal(size=(10_000_000, 10))
for k in range(5):
    X[k::5, k] += 5
assert bm.GaussianMixture(5, random_state=0).fit(X).converged_
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / X.nbytes)
"""


def searches(folder: Path) -> None:
    """The default search beside mclust's."""
    load_iris().data.to_csv(folder / "iris.csv", index=False)
    output("Rscript", "-e", GVHD, folder / "gvhd.csv")
    (folder / "search.R").write_text(SEARCH)
    lines = []
    for path in [folder / "iris.csv", folder / "gvhd.csv", *map(Path, sys.argv[1:])]:
        X = pd.read_csv(path)
        theirs, their_bic = map(float, output("Rscript", folder / "search.R", path).split())
        search = partial(bm.select, X, random_state=0, progress=False)
        (one, _), (ours, found) = timed(partial(search, n_jobs=1)), timed(search, 5)
        times = [f"{theirs:.2f}", f"{ours:.2f}", f"{theirs / ours:.1f}x", f"{theirs / one:.1f}x"]
        lines.append([f"{path.stem}, {len(X):,} x {X.shape[1]}", *times, f"{their_bic:.2f}", f"{found.best.bic():.2f}"])
    header = ["Data", "mclust (s)", "bayesmix (s)", "Ratio", "On one thread", "mclust's BIC", "Our BIC"]
    show("Default search (lower BIC is better)", header, lines)


def per_iteration(make: Callable[..., Any], X: np.ndarray, long: int, repeats: int) -> tuple[float, Any]:
    """Seconds for one more iteration, as the difference between a long and a short run, and the long run's fit."""
    (few, _), (many, fit) = (timed(partial(make(max_iter=count).fit, X), repeats) for count in (2, long))
    return (many - few) / (long - 2), fit


def iterations() -> None:
    """An iteration beside scikit-learn's, from one start."""
    lines = []
    for n, d in (200_000, 10), (20_000, 50):
        X, _ = groups(n, d, 10, 1.5)
        start = {"weights_init": np.full(10, 0.1), "means_init": X[:10], "precisions_init": np.array([np.eye(d)] * 10)}
        peer = partial(mixture.GaussianMixture, 10, tol=0, init_params="random_from_data", **start)
        own = partial(bm.GaussianMixture, 10, tol=0, **start)
        theirs, their_fit = per_iteration(peer, X, 12, 2)
        (ours, _), (one, _) = per_iteration(own, X, 52, 3), per_iteration(partial(own, n_jobs=1), X, 52, 2)
        # Our first pass only evaluates the start, so 13 passes make 12 updates.
        their_score, score = their_fit.score(X), own(max_iter=13).fit(X).score(X)
        times = [f"{1e3 * theirs:.0f}", f"{1e3 * ours:.1f}", f"{theirs / ours:.0f}x", f"{theirs / one:.0f}x"]
        lines.append([f"{n:,} x {d}", *times, f"{their_score:.4f}", f"{score:.4f}"])
    header = ["Data", "scikit-learn (ms)", "bayesmix (ms)", "Ratio", "On one thread", "Its score", "Our score"]
    show("EM iteration, 10 full components (score: mean log-likelihood after 12 updates from one start)", header, lines)


@numba.njit
def multiply_adds(rounds: int, values: np.ndarray) -> float:
    """Nothing but independent multiply-adds in registers, ``3 * WIDTH`` a round."""
    multiple, a, b, c = load(values, 0, 0), load(values, 1, 0), load(values, 2, 0), load(values, 3, 0)
    for _ in range(rounds):
        a, b, c = fma(a, multiple, multiple), fma(b, multiple, multiple), fma(c, multiple, multiple)
    return total(a + b + c)


def kernel() -> None:
    """The arithmetic that the two triangular products need, over what one core can do."""
    peak = 2 * 3 * WIDTH * 10**7 / timed(partial(multiply_adds, 10**7, np.full((4, WIDTH), 0.5)), 5)[0]
    lines = []
    for n, d in (9_000, 4), (200_000, 10), (20_000, 50):
        X, centres = groups(n, d, 10, 1.5)
        mixtures = (Factored.of(np.ones(10), centres, np.array([ones] * 10)) for ones in (np.eye(d), np.ones((d, 1))))
        rows = Chunk.of(X.T.copy())
        full, diagonal = (timed(partial(accumulate, rows, mixture, NO_OFFSETS), 10)[0] for mixture in mixtures)
        rate = 10 * n * 2 * d * (d + 3) / full
        lines.append(
            [f"{n:,} x {d}", f"{1e3 * full:.2f}", f"{rate / 1e9:.0f}", f"{rate / peak:.0%}", f"{1e3 * diagonal:.2f}"]
        )
    header = ["Data", "Full (ms)", "GFLOP/s", "Share of peak", "Diagonal (ms)"]
    show(
        f"Kernel on one core, 10 components (2d(d + 3) operations a row each; peak {peak / 1e9:.0f} GFLOP/s)",
        header,
        lines,
    )


def growth() -> None:
    """Default fits and searches as the rows grow."""
    lines = []
    for n in 10_000, 100_000, 1_000_000:
        X, _ = groups(n, 10, 5, 4.0)
        seconds, fit = timed(partial(bm.GaussianMixture(5, random_state=0).fit, X))
        search, found = timed(partial(bm.select, X, range(1, 7), random_state=0, progress=False), 1)
        choice = f"{found.best.structure_}, {found.best.n_components}"
        lines.append([f"{n:,}", f"{seconds:.2f}", str(fit.n_iter_), f"{search:.1f}", choice])
    header = ["Rows", "Fit, 5 full components (s)", "Passes", "Search, 1 to 6 components (s)", "Choice"]
    show("Growth, five spheres in 10 columns", header, lines)
    if sys.platform == "linux":
        ratio = float(output(sys.executable, "-c", MEMORY))
        print(f"\nA default fit to 10,000,000 x 10 peaks at {ratio:.2f} times the data's size, the data included.")


def main() -> None:
    """Run every benchmark."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    print(f"bayesmix {bm.__version__} on {platform.machine()} with {os.cpu_count()} cores")
    bm.select(load_iris().data, progress=False)
    if shutil.which("Rscript"):
        with tempfile.TemporaryDirectory() as folder:
            searches(Path(folder))
    else:
        print("\nRscript is not on the PATH, so the searches beside mclust are left out.")
    iterations()
    kernel()
    growth()


if __name__ == "__main__":
    main()
