"""The schedule for a user's model: PyMC's NUTS alone, from EM's partitions and in whitened coordinates."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from pymc.step_methods.hmc.quadpotential import QuadPotentialDiagAdapt

from bayesmix.core.deadline import share_of_time
from bayesmix.core.interrupts import check_interrupt
from bayesmix.pymc.flat import FlatModel
from bayesmix.pymc.modes import find_modes
from bayesmix.sampling.driver import STAGE_SHARE, Runner, drive
from bayesmix.sampling.moves import Phase, Record, Report
from bayesmix.sampling.nuts import BLANK_STATISTICS, Nuts, Posterior
from bayesmix.sampling.target import Target, whitened

_LEAST_DRAWS = 4  # Between two looks at a deadline. One draw can take a thousand gradients.


class ModelChain:
    """One chain, at a whitened `point` of its own target."""

    def __init__(self, target: Target, rng: np.random.Generator) -> None:
        size = len(target.start)
        self.target, self.rng = target, rng
        self.posterior = Posterior(target, size)
        self.point = rng.standard_normal(size)
        lowest = target.value(np.zeros(size)) - 10 * size
        while target.value(self.point) < lowest:  # The posterior may be far from normal.
            self.point /= 2

    def blanks(self) -> dict[str, Any]:
        """What is recorded of a draw."""
        return BLANK_STATISTICS | {"lp": np.nan, "vector": np.zeros(len(self.point))}

    def aim(self, target_accept: float) -> None:
        """Start NUTS afresh, to be tuned to this acceptance rate."""
        size = len(self.point)
        for_momenta, for_trees = self.rng.spawn(2)
        potential = QuadPotentialDiagAdapt(size, np.zeros(size), np.ones(size), 50, rng=for_momenta)
        self.nuts = Nuts(self.posterior, self.point, potential=potential, target_accept=target_accept, rng=for_trees)


class Transitions(NamedTuple):
    """So many NUTS transitions for each draw. It has the last one's statistics, and has diverged if any has."""

    repeats: int
    tuning: bool
    every: int = 1

    def step(self, chain: ModelChain, draws: range) -> Report:
        """Make one draw."""
        diverging = np.array([False])
        for _ in range(self.repeats):
            check_interrupt()
            chain.point, log_density, report = chain.nuts.transition(chain.point, self.tuning)
            diverging |= report["diverging"]
        vector = chain.target.vector(chain.point)
        return report | {"diverging": diverging, "lp": np.array([log_density]), "vector": vector[None]}


class ModelSchedule:
    """Each run tunes NUTS and then samples."""

    def __init__(self, chains: list[ModelChain], tune: int, draws: int) -> None:
        self.chains, self.tune, self.draws = chains, tune, draws
        self.repeats = 1

    def planned_draws(self, is_extension: bool) -> int:
        """A chain's draws in any run."""
        return self.tune + self.draws

    def warm_up(self, runner: Runner) -> Phase:
        """Tune the step size and the scales."""
        runner.warm(Phase(self.tune, [Transitions(1, tuning=True)], _LEAST_DRAWS))
        return Phase(self.draws, [Transitions(self.repeats, tuning=False)], _LEAST_DRAWS)

    def extend(self, runner: Runner, earlier: Record) -> Phase:
        """Tune on, and triple the transitions."""
        self.repeats *= 3
        return self.warm_up(runner)


def sample_model(
    flat: FlatModel,
    partitions: list[np.ndarray],
    *,
    tune: int,
    draws: int,
    target_accept: float,
    progress: bool,
    rng: np.random.Generator,
) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
    """Yield ever more thorough runs of a chain from each partition: vectors (chains * draws, size), and statistics."""
    with np.errstate(all="ignore"), share_of_time(STAGE_SHARE):
        targets = [whitened(flat, mode) for _, mode in find_modes(flat, partitions, rng)]
        chains = [ModelChain(target, stream) for target, stream in zip(targets, rng.spawn(len(targets)), strict=True)]
    schedule = ModelSchedule(chains, tune, draws)
    # A compiled graph serves one thread.
    for record in drive(schedule, target_accept=target_accept, workers=1, progress=progress):
        vectors = np.concatenate(record.pop("vector"))
        yield vectors, {name: values.ravel() for name, values in record.items()}
