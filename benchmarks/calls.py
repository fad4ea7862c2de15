"""Seconds for each public call and both commands: ``python -m benchmarks.calls [ROWSxCOLUMNS ...]``."""

import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayesmix as bm
from benchmarks.common import groups, output, show, timed


def times(n: int, d: int, folder: Path) -> dict[str, float]:
    """On four Gaussian groups."""
    X, found = pd.DataFrame(groups(n, d, 4, 6.0)[0]).add_prefix("x"), {}
    holes, seed = X.mask(np.random.default_rng(0).random(X.shape) < 0.05), {"random_state": 0}
    X.to_csv(table := folder / "table.csv", index=False)

    def run(name: str, call: Any, *args: Any, **keywords: Any) -> Any:
        found[name], result = timed(lambda: call(*args, **keywords), 1)
        print(f"{n} x {d}, {name}: {found[name]:.1f} s", file=sys.stderr, flush=True)
        return result

    search = run("`select`", bm.select, X, **seed)
    run("EM with t, powers and noise", bm.GaussianMixture(4, family="t", transform="power", noise=True, **seed).fit, X)
    run("`bootstrap`, 50 replicates", bm.bootstrap, search.best, X, 50, **seed)
    run("`kfold` of EM", bm.kfold, search.best, X)
    fit = run("NUTS", bm.BayesianGaussianMixture(**seed).fit, X)
    run("NUTS with t and noise", bm.BayesianGaussianMixture(family="t", noise=True, **seed).fit, X)
    run(
        "NUTS with a ceiling",
        bm.BayesianGaussianMixture(**seed).fit,
        X.clip(upper=X.quantile([0.9] + [1] * (d - 1)).to_numpy().diagonal()),
    )
    run("ADVI", bm.BayesianGaussianMixture(inference="advi", **seed).fit, X)
    for name in ("predict", "score_samples", "membership", "partition", "summary"):
        run(f"`{name}`", getattr(fit, name))
    run("`impute`, 1,000 rows", fit.impute, holes[:1000])
    run("`outcome_means`", bm.outcome_means, search.best, X, np.sin(np.arange(n)))
    run("`membership_regression`", bm.membership_regression, search.best, X, np.sin(np.arange(n)))
    run("`loo`", bm.loo, fit)
    run("`combine`", bm.combine, fit)
    run("`compare`", bm.compare, X, em=search.best, bayes=fit, loo=False)
    run("`write_report`", bm.write_report, folder / "report.html", X, search=search, bayes=fit, overwrite=True)
    run("`save` and `load`", lambda: bm.save(fit, folder / "fit.nc", True) or bm.load(folder / "fit.nc"))
    command = sys.executable, "-m", "bayesmix"
    run("`bayesmix predict`", output, *command, "predict", folder / "fit.nc", table)
    run("`bayesmix fit`", output, *command, "fit", table, "--seed", "0", "--out", folder / "out", "--overwrite")
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sizes = [tuple(map(int, size.split("x"))) for size in sys.argv[1:] or ["1000x3", "1000x30", "10000x10"]]
    with tempfile.TemporaryDirectory() as name:
        columns = {f"{n:,} x {d}": times(n, d, Path(name)) for n, d in sizes}
    lines = [[call, *(f"{seconds:.1f}" for seconds in line)] for call, line in pd.DataFrame(columns).iterrows()]
    show("Seconds for each call", ["Call", *columns], lines)
