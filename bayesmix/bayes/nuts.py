"""Chains that alternate PyMC's NUTS with the jump step, in parallel threads.

Threads work alike in scripts, notebooks and spawned processes, and share the data. The jump step and the kernel release
the GIL. Each chain has its own random stream, so a seed gives the same draws for any number of workers.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import count
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import pymc as pm

from bayesmix.bayes.density import log_likelihood, log_prior
from bayesmix.bayes.draws import Run, log_jacobian
from bayesmix.bayes.jump import jump
from bayesmix.bayes.metric import ClusterMetric
from bayesmix.bayes.model import build_model
from bayesmix.bayes.modes import find_modes, modes_of
from bayesmix.bayes.ops import INTERPRETED
from bayesmix.bayes.priors import Priors
from bayesmix.bayes.records import Modes, Prior
from bayesmix.bayes.starts import chain_labels, rows_of, settle
from bayesmix.core.data import Data
from bayesmix.core.parallel import check_interrupt, threads
from bayesmix.core.progress import progress_bar

# The jump step makes the long moves, so short trajectories give the most effective draws a second.
MAX_TREE_DEPTH = 4
# Up to this many rows, a sweep costs far less than the Python around a NUTS transition. A draw then takes several
# sweeps where the count is inferred, and not every draw has a transition.
_SMALL = 1000
_SKIPPED = {"diverging": False, "tree_size": 0, "mean_tree_accept": np.nan, "step_size_bar": np.nan}


class Phase(NamedTuple):
    """A stretch of iterations that every chain goes through before they next compare modes."""

    steps: int
    tuning: bool
    sweeps: int
    stride: int  # Iterations from one NUTS transition to the next, or 0 for none.
    modes: Modes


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
        self.metric = ClusterMetric(prior, rng.spawn(1)[0])
        self.metric.learn(*start)
        self.model = model
        self.aim(target_accept)

    def aim(self, target_accept: float) -> None:
        """Start NUTS afresh, to be tuned to this acceptance rate."""
        self.nuts = pm.NUTS(
            model=self.model,
            potential=self.metric,
            max_treedepth=MAX_TREE_DEPTH,
            early_max_treedepth=MAX_TREE_DEPTH,
            target_accept=target_accept,
            step_scale=0.25 * len(self.vector) ** 0.25,
            initial_point={"parameters": self.vector},
            compile_kwargs={"mode": INTERPRETED},
            rng=self.rng.spawn(1)[0],
        )

    def _glide(self) -> dict[str, Any]:
        """One NUTS transition, refused if it ends where another mass matrix applies."""
        if not (self.metric.follow(self.vector) and np.isfinite(log_prior(self.prior, self.vector)[1]).all()):
            return _SKIPPED
        point, (stats,) = self.nuts.step({"parameters": self.vector})
        if np.array_equal(self.metric.match(point["parameters"]), self.metric.starts):
            self.vector = point["parameters"]
        return stats

    def _jump(self, sweeps: int, modes: Modes) -> float:
        """One jump step, and the log-likelihood after it. One that leaves floating point's reach is not taken."""
        prior, columns, missing = self.prior, self.data.columns, self.data.missing
        vector, sizes, _ = jump(prior, self.vector, columns, self.rows, missing, sweeps, modes, self.rng)
        value, gradient = log_likelihood(prior, vector, columns, missing)
        if np.isfinite(value + vector.sum() + gradient.sum()):
            self.vector, self.sizes = vector, sizes
            return value
        return log_likelihood(prior, self.vector, columns, missing)[0]

    def run(self, phase: Phase, turn: AbstractContextManager, advance: Callable[[], object]) -> Run:
        """Go through a phase. ``turn`` is held while Python runs, and ``advance`` is called after each iteration."""
        vectors, sizes = np.empty((phase.steps, len(self.vector))), np.empty((phase.steps, len(self.sizes)), np.int64)
        stats: dict[str, list[Any]] = {name: [] for name in [*_SKIPPED, "log_likelihood"]}
        self.nuts.tune = phase.tuning
        for step in range(phase.steps):
            if phase.tuning and phase.stride and step == 0:
                self.metric.learn(self.vector, self.sizes)
                self.nuts.step_adapt.reset()
            report = _SKIPPED
            with np.errstate(all="ignore"):
                if phase.stride and step % phase.stride == 0:
                    with turn:
                        report = self._glide()
                report = report | {"log_likelihood": self._jump(phase.sweeps, phase.modes)}
            vectors[step], sizes[step] = self.vector, self.sizes
            for name, values in stats.items():
                values.append(report[name])
            check_interrupt()
            advance()
        return Run(vectors, sizes, {name: np.array(values) for name, values in stats.items()})


def run_chains(chains: list[Chain], phase: Phase, workers: int, advance: Callable[[], object]) -> Run:
    """Advance every chain and stack their draws. Ctrl-C stops all of them within an iteration."""
    cells = chains[0].data.columns.size * chains[0].prior.slots
    # On small data NUTS is mostly Python, and threads that pass the GIL back and forth are slower than taking turns.
    turn = Lock() if cells < 200_000 else nullcontext()
    with threads(workers) as mapper:
        runs = list(mapper(lambda chain: chain.run(phase, turn, advance), chains))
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

    Each run treats those before it as warm-up, and makes three times as many moves between draws. After
    divergences it also takes smaller steps.
    """
    prior, model, started = priors.record(), build_model(priors, values), []
    for number, stream in enumerate(rng.spawn(chains)):
        start = settle(prior, data, chain_labels(priors, data, number, chains, stream), stream)
        started.append(Chain(model, prior, data, start, target_accept, stream))
    smallness = _SMALL // data.columns.shape[1]
    stride = int(np.clip(2 * smallness, 1, 10))
    sweeps = 1 if priors.weights == "dirichlet_distribution" else int(np.clip(smallness, 1, 4))
    modes, shift = modes_of([]), log_jacobian(data.columns, data.scale)
    # Whatever must be compiled is compiled here, since Ctrl-C cannot interrupt a worker thread.
    jump(prior, started[0].vector, data.columns, started[0].rows, data.missing, 0, modes, np.random.default_rng(0))
    log_likelihood(prior, started[0].vector, data.columns, data.missing)
    for extension in count():
        # The chains first explore alone, by jumps. They then tune NUTS, with the modes that any of them has found.
        alone, together = 0 if extension else tune - 2 * tune // 5, 2 * tune // 5
        title = f"Extending the chains ({extension})" if extension else f"Sampling {chains} chains"
        with progress_bar(title, chains * (alone + together + draws), progress) as advance:
            if alone:
                run = run_chains(started, Phase(alone, True, sweeps, 0, modes), workers, advance)
                modes = find_modes(prior, run, data.columns)
            run_chains(started, Phase(together, True, sweeps, -(-stride // 3), modes), workers, advance)
            run = run_chains(started, Phase(draws, False, sweeps, stride, modes), workers, advance)
        run.stats["log_likelihood"] += shift
        run.stats["last_size"] = run.sizes[..., -1]
        run.stats["sweeps"] = np.full((chains, draws), sweeps)
        yield run
        sweeps, stride, modes = 3 * sweeps, -(-stride // 3), find_modes(prior, run, data.columns)
        if run.stats["diverging"].any():
            target_accept = 1 - (1 - target_accept) / 3
            for chain in started:
                chain.aim(target_accept)
