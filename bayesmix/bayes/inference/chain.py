"""A chain of the built-in model, and its two regular moves: a NUTS transition, and jump steps."""

from typing import Any, NamedTuple

import numpy as np

from bayesmix.bayes.components import offsets_of
from bayesmix.bayes.density.coordinates import layout_of
from bayesmix.bayes.density.log_density import log_posterior, log_prior
from bayesmix.bayes.density.records import ScaledPrior, Sweep
from bayesmix.bayes.inference.metric import ClusterMetric
from bayesmix.bayes.inference.starts import observed
from bayesmix.bayes.jump.cells import mostly_unseen
from bayesmix.bayes.jump.step import NOT_HELD, jump
from bayesmix.data.chunk import Chunk
from bayesmix.sampling.moves import Report
from bayesmix.sampling.nuts import BLANK_STATISTICS, Nuts, Posterior

# The jump step makes the long moves, so short trajectories give the most effective draws a second.
MAX_TREE_DEPTH = 4


def posterior_of(prior: ScaledPrior, rows: Chunk) -> Posterior:
    """The built-in model's log density, for NUTS."""
    offsets = offsets_of(prior, rows)
    return Posterior(lambda vector: log_posterior(prior, np.array(vector), rows, offsets), layout_of(prior).size)


class MixtureChain:
    """One chain, which can be continued.

    Attributes
    ----------
    vector : (size,) array
        The unconstrained parameters.
    sizes : (slots,) array
        The rows in each slot. They are a joint draw with the vector until NUTS moves that, and again after a jump step.
    """

    def __init__(
        self,
        posterior: Posterior,
        prior: ScaledPrior,
        rows: Chunk,
        start: tuple[np.ndarray, np.ndarray],
        rng: np.random.Generator,
    ) -> None:
        self.posterior, self.prior, self.rng = posterior, prior, rng
        self.vector, self.sizes = start
        self.rows = observed(prior, rows)
        self.labels = NOT_HELD
        self.metric = ClusterMetric(prior, rng.spawn(1)[0])

    def blanks(self) -> dict[str, Any]:
        """What is recorded of a draw."""
        state = {"vector": np.zeros(len(self.vector)), "sizes": np.zeros(len(self.sizes), np.int64)}
        return state | {"total_log_likelihood": np.nan} | BLANK_STATISTICS | {"sweeps": 0}

    def aim(self, target_accept: float) -> None:
        """Start NUTS afresh, to be tuned to this acceptance rate."""
        self.nuts = Nuts(
            self.posterior,
            self.vector,
            potential=self.metric,
            max_treedepth=MAX_TREE_DEPTH,
            early_max_treedepth=MAX_TREE_DEPTH,
            target_accept=target_accept,
            step_scale=0.25 * len(self.vector) ** 0.25,
            rng=self.rng.spawn(1)[0],
        )

    def fit_metric(self, ridges: bool) -> None:
        """Fit the mass matrix to the present clusters, and any `ridges` between them, and forget the old step size."""
        chunk, offsets = self.rows.chunk, self.rows.offsets
        lacks_cells = chunk.missing and (mostly_unseen(chunk, self.labels, self.prior.slots) > 1).any()
        self.metric.learn(self.vector, self.sizes, self.rows if lacks_cells else None)
        if ridges:
            self.metric.find_ridges(self.vector, lambda point: log_posterior(self.prior, point, chunk, offsets)[1])
        self.nuts.forget_step_size()


class Transition(NamedTuple):
    """A NUTS transition of the clusters that the mass matrix knows, with the labels summed out."""

    every: int
    tuning: bool

    def step(self, chain: MixtureChain, draws: range) -> Report:
        """Make it if any cluster is free to move, and refuse it if it ends where another mass matrix applies."""
        with chain.posterior.lock, np.errstate(all="ignore"):
            if not (chain.metric.follow(chain.vector) and np.isfinite(log_prior(chain.prior, chain.vector)[1]).all()):
                return {}
            vector, _, report = chain.nuts.transition(chain.vector, self.tuning)
        if np.array_equal(chain.metric.match(vector), chain.metric.starts):
            chain.vector = vector
        return report


class JumpSteps(NamedTuple):
    """A jump step for each draw, of which `every` are made in one compiled call.

    Each is a Gibbs step. One in `sweep_every` also has so many `sweeps` over the labels, by the `plan`. In a warm-up,
    the plan's power and slack may start elsewhere, and reach their exact values after so many `annealed` draws.
    """

    every: int
    sweeps: int
    sweep_every: int
    plan: Sweep
    annealed: int = 0

    def step(self, chain: MixtureChain, draws: range) -> Report:
        """Make these draws."""
        sweeps = np.array([0 if draw % self.sweep_every else self.sweeps for draw in draws], np.int64)
        left = max(1 - draws.start / self.annealed, 0.0) if self.annealed else 0.0
        plan = self.plan._replace(power=1 - (1 - self.plan.power) * left, slack=(self.plan.slack + 1) ** left - 1)
        if plan.slack:  # Every region needs its turns before the slack runs out.
            plan = plan._replace(mode_jumps=2 * plan.mode_jumps)
        path = jump(chain.prior, chain.vector, chain.sizes, chain.rows, sweeps, plan, NOT_HELD, chain.rng)
        chain.vector, chain.sizes, chain.labels = path.vectors[-1], path.sizes[-1], path.labels
        return {
            "vector": path.vectors,
            "sizes": path.sizes,
            "total_log_likelihood": path.log_likelihoods,
            "sweeps": sweeps,
        }
