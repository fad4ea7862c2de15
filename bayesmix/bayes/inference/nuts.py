"""Chains that alternate PyMC's NUTS with the jump step, in parallel threads.

Threads work alike in scripts, notebooks and spawned processes, and share the data. The jump step and the kernel release
the GIL. Each chain has its own random stream, so a seed gives the same draws for any number of workers.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, product
from threading import Lock
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pymc as pm

from bayesmix.bayes.density.coordinates import layout_of
from bayesmix.bayes.density.log_density import log_likelihood, log_posterior, log_prior
from bayesmix.bayes.density.records import Modes, Path, ScaledPrior
from bayesmix.bayes.draws import Run, offsets_of
from bayesmix.bayes.inference.darts import Darts, find_darts
from bayesmix.bayes.inference.effort import SMALL, Effort
from bayesmix.bayes.inference.metric import ClusterMetric
from bayesmix.bayes.inference.starts import chain_labels, draw_start, em_memberships, labels_from, observed
from bayesmix.bayes.jump.cells import mostly_unseen
from bayesmix.bayes.jump.modes import find_modes, modes_of
from bayesmix.bayes.jump.step import NOT_HELD, jump
from bayesmix.bayes.priors import Priors
from bayesmix.core.deadline import is_limited, keeping_deadline, out_of_time, share_of_time
from bayesmix.core.parallel import threads
from bayesmix.core.progress import progress_bar
from bayesmix.data.chunk import Chunk
from bayesmix.data.prepare import Data
from bayesmix.mixture.structures import resolve
from bayesmix.sampling.ops import INTERPRETED, flat_model
from bayesmix.sampling.settings import builds_graph, own_settings

# The jump step makes the long moves, so short trajectories give the most effective draws a second.
MAX_TREE_DEPTH = 4
_NARROW = 20  # Up to this many columns, a stride of jump steps is one call. Longer calls would keep Ctrl-C waiting.
_SHARED_CELLS = 200_000  # Rows x columns x components.
_SLOW = 4  # On many rows, a shorter stride than this means that clusters overlap.
_CLEAR_LEAD = 10.0  # In log-likelihood.
# Our name for each of PyMC's statistics, and its value in a draw that has no transition.
STATS = {
    "diverging": ("diverging", False),
    "energy": ("energy", np.nan),
    "mean_tree_accept": ("acceptance_rate", np.nan),
    "step_size_bar": ("step_size", np.nan),
    "tree_size": ("n_steps", 0),
}


class Phase(NamedTuple):
    """A stretch of iterations that every chain goes through before they next compare modes."""

    steps: int
    effort: Effort
    modes: Modes
    nuts: Literal["off", "tuning", "sampling"]
    darts: Darts | None = None  # One is thrown in each stride.


class Posterior:
    """A log density and its gradient as PyMC evaluates them, which one chain at a time may do."""

    @builds_graph
    def __init__(self, density: Callable[[np.ndarray], tuple[float, np.ndarray]], size: int) -> None:
        self.model, self.turn = flat_model(density, size), Lock()
        self.function = self.model.logp_dlogp_function(
            ravel_inputs=True, initial_point={"parameters": np.zeros(size)}, mode=INTERPRETED, trust_input=True
        )

    @classmethod
    def of(cls, prior: ScaledPrior, rows: Chunk) -> Self:
        """That of the built-in model."""
        offsets = offsets_of(prior, rows)
        return cls(lambda vector: log_posterior(prior, np.array(vector), rows, offsets), layout_of(prior).size)

    def nuts(self, vector: np.ndarray, **options: Any) -> pm.NUTS:
        """A sampler for a chain that is at this vector."""
        return pm.NUTS(model=self.model, logp_dlogp_func=self.function, initial_point={"parameters": vector}, **options)


class Chain:
    """One chain, which can be continued."""

    def __init__(
        self,
        posterior: Posterior,
        prior: ScaledPrior,
        data: Data,
        start: tuple[np.ndarray, np.ndarray],
        target_accept: float,
        rng: np.random.Generator,
    ) -> None:
        self.prior, self.rng, (self.vector, self.sizes) = prior, rng, start
        self.rows, self.labels = observed(prior, data.chunk), NOT_HELD
        self.metric = ClusterMetric(prior, rng.spawn(1)[0])
        self.posterior = posterior
        self.aim(target_accept)

    @builds_graph
    def aim(self, target_accept: float) -> None:
        """Start NUTS afresh, to be tuned to this acceptance rate."""
        self.nuts = self.posterior.nuts(
            self.vector,
            potential=self.metric,
            max_treedepth=MAX_TREE_DEPTH,
            early_max_treedepth=MAX_TREE_DEPTH,
            target_accept=target_accept,
            step_scale=0.25 * len(self.vector) ** 0.25,
            rng=self.rng.spawn(1)[0],
        )

    def refit(self, ridges: bool = False) -> None:
        """Fit the mass matrix to the present clusters, and any `ridges` between them, and forget the old step size."""
        lacking = self.rows.chunk.missing and (mostly_unseen(self.rows.chunk, self.labels, self.prior.slots) > 1).any()
        self.metric.learn(self.vector, self.sizes, self.rows if lacking else None)
        if ridges:
            rows, offsets = self.rows.chunk, self.rows.offsets
            self.metric.find_ridges(self.vector, lambda point: log_posterior(self.prior, point, rows, offsets)[1])
        self.nuts.step_adapt.reset()

    def nuts_step(self) -> dict[str, Any] | None:
        """One NUTS transition if any cluster is free to move, refused if it ends where another mass matrix applies."""
        with self.posterior.turn, np.errstate(all="ignore"):
            if not (self.metric.follow(self.vector) and np.isfinite(log_prior(self.prior, self.vector)[1]).all()):
                return None
            point, (stats,) = self.nuts.step({"parameters": self.vector})
        if np.array_equal(self.metric.match(point["parameters"]), self.metric.starts):
            self.vector = point["parameters"]
        return stats

    def jump(self, sweeps: np.ndarray, modes: Modes) -> Path:
        """The path of some jump steps from here, with so many sweeps in each."""
        return jump(self.prior, self.vector, self.sizes, self.rows, sweeps, modes, NOT_HELD, self.rng)

    @own_settings
    def run(self, phase: Phase, advance: Callable[[int], object]) -> Run:
        """Go through a phase. ``advance`` is told of the iterations made."""
        vectors, sizes = np.empty((phase.steps, len(self.vector))), np.empty((phase.steps, len(self.sizes)), np.int64)
        stats = {
            name: np.full(phase.steps, blank) for name, blank in [("total_log_likelihood", np.nan), *STATS.values()]
        }
        self.nuts.tune = phase.nuts == "tuning"
        stride, sweeps = phase.effort.stride, phase.effort.sweeps_by_step(phase.steps)
        batch = stride if self.prior.d <= _NARROW else 1
        for first in range(0, phase.steps, batch):
            if phase.darts and first % stride == 0:
                self.vector, self.sizes = phase.darts.move(self.vector, self.sizes, self.rng)
            if phase.nuts != "off" and first % stride == 0 and (report := self.nuts_step()):
                for theirs, (ours, _) in STATS.items():
                    stats[ours][first] = report[theirs]
            last = min(first + batch, phase.steps)
            path = self.jump(sweeps[first:last], phase.modes)
            vectors[first:last], sizes[first:last], stats["total_log_likelihood"][first:last], self.labels = path
            self.vector, self.sizes = path.vectors[-1], path.sizes[-1]
            advance(last - first)
        return Run(vectors, sizes, stats | {"sweeps": sweeps})


def _catch_up(chain: Chain, table: np.ndarray, data: Data, code: str, held: float) -> None:
    """In warm-up, move a chain whose log-likelihood is `held` to memberships (n, count) that BIC clearly prefers.

    A typical covariance that was learnt from broad clusters vetoes every move that would add a far narrower one. And
    among very many rows, the pieces of one cluster are slow to merge.
    """
    (n, offered), d, present = table.shape, chain.prior.d, int(np.count_nonzero(chain.sizes))
    extra = resolve(code, d).n_parameters(offered, d) - resolve(code, d).n_parameters(present, d)
    extra += (offered - present) * (data.coding.n_parameters if data.coding else 0)
    vector, sizes = draw_start(chain.prior, data, labels_from(table, chain.rng), chain.rng)
    lead = log_likelihood(chain.prior, vector, chain.rows.chunk, chain.rows.offsets)[0] - held
    if lead > extra * np.log(n) / 2 + _CLEAR_LEAD:
        chain.vector, chain.sizes = vector, sizes


def _joined(runs: list[Run], join: Callable[[list[np.ndarray]], np.ndarray]) -> Run:
    stats = {name: join([run.stats[name] for run in runs]) for name in runs[0].stats}
    return Run(join([run.vectors for run in runs]), join([run.sizes for run in runs]), stats)


def run_chains(chains: list[Chain], phase: Phase, workers: int, advance: Callable[[int], object]) -> Run:
    """Advance every chain and stack their draws. Ctrl-C stops all of them.

    Under a time limit they go in step, a few strides at a time, which changes no draw.
    """
    size, parts = phase.effort.period if is_limited() else max(phase.steps, 1), []
    with threads(workers) as mapper:
        for first in range(0, max(phase.steps, 1), size):
            part = phase._replace(steps=min(size, phase.steps - first))
            parts.append(_joined(list(mapper(partial(Chain.run, phase=part, advance=advance), chains)), np.stack))
            if first + size < phase.steps and out_of_time():
                break
    return _joined(parts, np.hstack) if len(parts) > 1 else parts[0]


def sample_nuts(
    priors: Priors,
    data: Data,
    *,
    chains: int,
    tune: int,
    draws: int,
    target_accept: float,
    workers: int,
    progress: bool,
    rng: np.random.Generator,
    nuts_every: int | None = None,
) -> Iterator[Run]:
    """Yield ever more thorough runs of the same chains, for as long as the caller asks for another.

    Each run treats those before it as warm-up, and makes three times as many moves between draws. After
    divergences it also takes smaller steps. Under a time limit, each phase has a share of the time that is left.
    """
    prior, (d, n), code = priors.record(), data.columns.shape, priors.covariance_type
    inferred, modes, shift = priors.weights != "dirichlet_distribution", modes_of([]), data.log_jacobian

    def start(number: int, stream: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return draw_start(prior, data, chain_labels(priors, data, number, chains, stream), stream)

    streams = rng.spawn(chains)
    with share_of_time(0.3), threads(workers if n > SMALL else 1) as mapper:
        starts = [start(0, streams[0])]  # This compiles, here where Ctrl-C is heard.
        starts += keeping_deadline(mapper)(lambda pair: start(*pair), [*enumerate(streams)][1:])
    # On small data NUTS is mostly Python, and threads that pass the GIL back and forth are slower than taking turns.
    shared = Posterior.of(prior, data.chunk) if n * (d + len(data.codes)) * prior.slots < _SHARED_CELLS else None
    started = [
        Chain(shared or Posterior.of(prior, data.chunk), prior, data, own, target_accept, stream)
        for own, stream in zip(starts, streams, strict=True)
    ]
    # Among many rows, a split seldom lands on a small cluster inside a large one, so EM suggests what it finds.
    suggested, effort = [], Effort.exploring(n, inferred)
    if n > SMALL and inferred and not out_of_time():
        with share_of_time(0.3):
            suggested = em_memberships(data.table, [code], range(1, prior.slots + 1), 3, rng, workers, **priors.form)
    for extension in count():
        # The chains first explore alone, by jumps. They then tune NUTS, with the modes that any of them has found.
        alone, together = 0 if extension else tune - 2 * tune // 5, 2 * tune // 5
        title = f"Extending the chains ({extension})" if extension else f"Sampling {chains} chains"
        with progress_bar(title, chains * (alone + together + draws), progress) as advance:
            go, run = partial(run_chains, started, workers=workers, advance=advance), None
            if alone and not out_of_time():
                with share_of_time(0.3):
                    run = go(Phase(alone, effort, modes, "off"))
                modes = find_modes(priors, run, data, suggested[:1])
                best = run.stats["total_log_likelihood"][:, run.sizes.shape[1] // 2 :].max(axis=1)
                for table, (chain, held) in product(suggested[:1], zip(started, best, strict=True)):
                    _catch_up(chain, table, data, code, held)
            stride = effort.stride if extension else Effort.after(run, n, inferred, nuts_every).stride
            darts, counts = None, {int((chain.sizes > n / 100).sum()) for chain in started}
            if n > SMALL and (stride < _SLOW or len(counts) > 1 or len(suggested) > 1) and not out_of_time():
                # The chains take up each other's modes, and then show how slowly Gibbs steps move there.
                with share_of_time(0.3):
                    darts = find_darts(prior, data, modes.tables + suggested, rng)
                    settle = partial(go, advance=lambda _: None)
                    settle(Phase(together // 5, effort._replace(stride=1), modes, "off", darts))
                    run = settle(Phase(together // 2, effort, modes, "off"))
                stride = min(stride, Effort.after(run, n, inferred, nuts_every).stride)
            for chain in started:
                chain.refit(ridges=n > SMALL and stride < _SLOW and not out_of_time())
            if together and out_of_time():
                together = 0
            with share_of_time(0.3):
                run = go(Phase(together, effort.tuning(stride), modes, "tuning", darts))
            darts = darts if darts and (extension or darts.has_rivals) else None
            if not extension:  # Only a run without NUTS could show the need for it. The count is best judged now.
                effort = Effort.after(run, n, inferred, nuts_every)._replace(stride=stride)
            run = go(Phase(draws, effort, modes, "sampling", darts))
        run.stats["total_log_likelihood"] += shift
        run.stats["last_size"] = run.sizes[..., -1]
        yield run
        effort, modes = effort.tripled(), find_modes(priors, run, data, suggested[:1])
        if run.stats["diverging"].any():
            target_accept = 1 - (1 - target_accept) / 3
            for chain in started:
                chain.aim(target_accept)
