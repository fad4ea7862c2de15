"""The tuned route through Numba beside the stock one, in CPU seconds on one thread, each from an empty cache."""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable

import bayesmix as bm
from benchmarks.common import groups, show

ONE_THREAD = {"n_jobs": 1, "random_state": 0}


def cpu_seconds(action: Callable[[], object]) -> float:
    start = time.process_time()
    action()
    return time.process_time() - start


def measure(is_cold: bool) -> dict[str, float]:
    """This process's first fits, and if they had nothing to compile, some later ones."""
    warnings.simplefilter("ignore")
    small, large = groups(150, 4, 3, 8)[0], groups(50_000, 10, 3, 8)[0]
    em = bm.GaussianMixture(3, **ONE_THREAD)
    bayes = bm.BayesianGaussianMixture(covariance_type="VVV", max_extensions=0, progress=False, **ONE_THREAD)
    state = "compiling" if is_cold else "from the cache"
    seconds = {
        f"First EM fit, {state}": cpu_seconds(lambda: em.fit(small)),
        f"Then a first Bayesian fit, {state}": cpu_seconds(lambda: bayes.fit(small)),
    }
    if not is_cold:
        later = {
            "`select`, 150 x 4": lambda: bm.select(small, **ONE_THREAD),
            "EM, 50,000 x 10": lambda: em.fit(large),
            "Bayesian fit, 150 x 4": lambda: bayes.fit(small),
        }
        seconds |= {name: min(cpu_seconds(action) for _ in range(3)) for name, action in later.items()}
    return seconds


def on_route(is_stock: bool) -> dict[str, float]:
    """What a process with an empty cache measures, and then a second one."""
    seconds: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as cache:
        settings = {"BAYESMIX_STOCK_NUMBA": str(int(is_stock)), "NUMBA_CACHE_DIR": cache, "OPENBLAS_NUM_THREADS": "1"}
        for state in ("cold", "warm"):
            command = [sys.executable, "-m", "benchmarks.routes", state]
            done = subprocess.run(command, env=os.environ | settings, capture_output=True, check=True)
            seconds |= json.loads(done.stdout)
    return seconds


def main() -> None:
    tuned, stock = on_route(is_stock=False), on_route(is_stock=True)
    lines = [[name, f"{tuned[name]:.2f}", f"{stock[name]:.2f}"] for name in tuned]
    show("The two routes through Numba", ["Work", "Tuned (s)", "Stock (s)"], lines)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(measure(is_cold=sys.argv[1] == "cold")))
    else:
        main()
