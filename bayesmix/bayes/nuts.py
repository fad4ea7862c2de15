"""Chains that alternate PyMC's NUTS with the jump step, in parallel threads.

Threads work alike in scripts, notebooks and spawned processes, and share the data. The jump step and the kernel release
the GIL. Each chain has its own random stream, so a seed gives the same draws for any number of workers.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from itertools import count
from threading import Event, Lock
from typing import Any

import numpy as np
import pymc as pm

from bayesmix.bayes.density import log_likelihood
from bayesmix.bayes.draws import Run, log_jacobian
from bayesmix.bayes.jump import jump
from bayesmix.bayes.metric import ClusterMetric
from bayesmix.bayes.model import build_model
from bayesmix.bayes.ops import INTERPRETED
from bayesmix.bayes.priors import Priors
from bayesmix.bayes.records import Prior
from bayesmix.bayes.starts import chain_labels, rows_of, settle
from bayesmix.core.data import Data
from bayesmix.core.progress import progress_bar

# The jump step makes the long moves, so short trajectories give the most effective draws a second.
MAX_TREE_DEPTH = 4
_RELEARN_AT = (0.1, 0.3, 0.6)  # Shares of tuning after which the mass matrix is renewed.
# Up to this many rows, a sweep costs far less than the Python around a NUTS transition. A draw then takes several
# sweeps, and every second draw a transition.
_SMALL = 1000
_SKIPPED = {"diverging": False, "tree_size": 0, "mean_tree_accept": np.nan, "step_size_bar": np.nan}


class Chain:
    """One chain, which can be continued."""

    def __init__(
        self,
        model: pm.Model,
        prior: Prior,
        data: Data,
        start: tuple[np.ndarray, np.ndarray],
        target_accept: float,
        rng: np.random.Generator,
    ) -> None:
        self.prior, self.data, self.rng, (self.vector, self.sizes) = prior, data, rng, start
        self.rows = rows_of(data.columns)
        self.stride = 2 if data.columns.shape[1] <= _SMALL else 1
        self.metric = ClusterMetric(prior, rng.spawn(1)[0])
        self.nuts = pm.NUTS(
            model=model,
            potential=self.metric,
            max_treedepth=MAX_TREE_DEPTH,
            early_max_treedepth=MAX_TREE_DEPTH,
            target_accept=target_accept,
            step_scale=0.25 * len(self.vector) ** 0.25,
            initial_point={"parameters": self.vector},
            compile_kwargs={"mode": INTERPRETED},
            rng=rng.spawn(1)[0],
        )

    def _glide(self) -> dict[str, Any]:
        """One NUTS transition, refused if it ends where another mass matrix applies."""
        if not self.metric.follow(self.vector):
            return _SKIPPED
        point, (stats,) = self.nuts.step({"parameters": self.vector})
        if np.array_equal(self.metric.match(point["parameters"]), self.metric.starts):
            self.vector = point["parameters"]
        return stats

    def run(self, tune: int, draws: int, sweeps: int, turn: AbstractContextManager, tick: Callable[[], None]) -> Run:
        """Tune, then draw. ``turn`` is held while Python runs, and ``tick`` is called after each iteration."""
        columns, missing = self.data.columns, self.data.missing
        vectors, sizes = np.empty((draws, len(self.vector))), np.empty((draws, self.prior.slots), np.int64)
        stats: dict[str, list[Any]] = {name: [] for name in [*_SKIPPED, "log_likelihood"]}
        relearn = {0} | {int(share * tune) for share in _RELEARN_AT}
        for step in range(tune + draws):
            if step in relearn:
                self.metric.learn(self.vector, self.sizes)
                self.nuts.step_adapt.reset()
            self.nuts.tune, report = step < tune, _SKIPPED
            if step % self.stride == 0:
                with turn, np.errstate(all="ignore"):
                    report = self._glide()
            self.vector, self.sizes, _ = jump(self.prior, self.vector, columns, self.rows, missing, sweeps, self.rng)
            if step >= tune:
                vectors[step - tune], sizes[step - tune] = self.vector, self.sizes
                for name in _SKIPPED:
                    stats[name].append(report[name])
                stats["log_likelihood"].append(log_likelihood(self.prior, self.vector, columns, missing)[0])
            tick()
        return Run(vectors, sizes, {name: np.array(values) for name, values in stats.items()})


def run_chains(
    chains: list[Chain], tune: int, draws: int, sweeps: int, workers: int, advance: Callable[[], None]
) -> Run:
    """Advance every chain and stack their draws. An error or Ctrl-C stops all of them within an iteration."""
    stop, prior, cells = Event(), chains[0].prior, chains[0].data.columns.size

    def tick() -> None:
        if stop.is_set():
            raise InterruptedError
        advance()

    # On small data NUTS is mostly Python, and threads that pass the GIL back and forth are slower than taking turns.
    turn = Lock() if cells * prior.slots < 200_000 else nullcontext()
    with ThreadPoolExecutor(workers) as pool:
        try:
            runs = list(pool.map(lambda chain: chain.run(tune, draws, sweeps, turn, tick), chains))
        finally:
            stop.set()
    stats = {name: np.stack([run.stats[name] for run in runs]) for name in runs[0].stats}
    stats["acceptance_rate"], stats["step_size"] = stats.pop("mean_tree_accept"), stats.pop("step_size_bar")
    stats["n_steps"] = stats.pop("tree_size")
    return Run(np.stack([run.vectors for run in runs]), np.stack([run.sizes for run in runs]), stats)


def sample_nuts(
    priors: Priors,
    data: Data,
    values: np.ndarray,
    *,
    chains: int,
    tune: int,
    draws: int,
    target_accept: float,
    workers: int,
    progress: bool,
    rng: np.random.Generator,
) -> Iterator[Run]:
    """Yield ever more thorough runs of the same chains, for as long as the caller asks for another.

    Each run treats those before it as warm-up, and makes three times as many sweeps between draws.
    """
    prior, model, started = priors.record(), build_model(priors, values), []
    for number, stream in enumerate(rng.spawn(chains)):
        start = settle(prior, data, chain_labels(priors, data, number, chains, stream), stream)
        started.append(Chain(model, prior, data, start, target_accept, stream))
    sweeps = int(np.clip(_SMALL // data.columns.shape[1], 1, 4))
    for extension in count():
        title = f"Extending the chains ({extension})" if extension else f"Sampling {chains} chains"
        with progress_bar(title, chains * (tune + draws), progress) as advance:
            run = run_chains(started, tune, draws, sweeps, workers, advance)
        run.stats["log_likelihood"] += log_jacobian(data.columns, data.scale)
        run.stats["last_size"] = run.sizes[..., -1]
        run.stats["sweeps"] = np.full((chains, draws), sweeps)
        yield run
        sweeps, tune = 3 * sweeps, min(tune, max(200, tune // 4))
