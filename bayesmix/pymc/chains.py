"""PyMC's NUTS on a user's model, from EM's partitions and in whitened coordinates."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
from pymc.step_methods.hmc.quadpotential import QuadPotentialDiagAdapt

from bayesmix.bayes.inference.nuts import STATS, Posterior
from bayesmix.bayes.inference.target import Target
from bayesmix.core.deadline import out_of_time, share_of_time
from bayesmix.core.interrupts import check_interrupt
from bayesmix.core.progress import progress_bar
from bayesmix.pymc.flat import FlatModel
from bayesmix.pymc.modes import find_modes, whitened
from bayesmix.sampling.settings import builds_graph, own_settings

_NAMES = {theirs: ours for theirs, (ours, _) in STATS.items()} | {"model_logp": "lp"}


class _Chain:
    def __init__(self, target: Target, rng: np.random.Generator) -> None:
        self.target, self.rng, self.posterior = target, rng, Posterior(target, len(target.start))
        self.point = rng.standard_normal(len(target.start))
        while target.value(self.point) < target.value(0 * self.point) - 10 * len(self.point):
            self.point /= 2

    @builds_graph
    def aim(self, target_accept: float) -> None:
        """Start NUTS afresh, to be tuned to this acceptance rate."""
        size, (first, second) = len(self.point), self.rng.spawn(2)
        potential = QuadPotentialDiagAdapt(size, np.zeros(size), np.ones(size), 50, rng=first)
        self.nuts = self.posterior.nuts(self.point, potential=potential, target_accept=target_accept, rng=second)

    def step(self, transitions: int, tuning: bool) -> dict[str, Any]:
        """The statistics of the last of some transitions, which has diverged if any has."""
        self.nuts.tune, diverging = tuning, False
        for _ in range(transitions):
            check_interrupt()
            point, (stats,) = self.nuts.step({"parameters": self.point})
            self.point, diverging = point["parameters"], diverging or stats["diverging"]
        return {ours: stats[theirs] for theirs, ours in _NAMES.items()} | {
            "diverging": diverging,
            "vector": self.target.vector(self.point),
        }


@own_settings
def _run(chains: list[_Chain], steps: int, transitions: int, tuning: bool, advance: Any) -> dict[str, np.ndarray]:
    """Advance the chains in step, since a compiled graph serves one thread. The arrays are (chains, draws, ...)."""
    reports: list[list[dict[str, Any]]] = []
    with np.errstate(all="ignore"):
        while len(reports) < steps and (len(reports) < 4 or not out_of_time()):
            reports.append([chain.step(transitions, tuning) for chain in chains])
            advance(len(chains))
    names = reports[0][0] if reports else ()
    return {name: np.array([[own[name] for own in report] for report in reports]).swapaxes(0, 1) for name in names}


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
    """Yield ever more thorough runs of a chain from each partition: vectors (chains * draws, size), and statistics.

    Each run makes three times as many transitions between draws, and after divergences takes smaller steps.
    """
    with np.errstate(all="ignore"), share_of_time(0.4):
        modes = find_modes(flat, partitions, rng)
        chains = [
            _Chain(whitened(flat, mode), own) for (_, mode), own in zip(modes, rng.spawn(len(modes)), strict=True)
        ]
    for extension in count():
        title = f"Extending the chains ({extension})" if extension else f"Sampling {len(chains)} chains"
        with progress_bar(title, len(chains) * (tune + draws), progress) as advance:
            for chain in chains:
                chain.aim(target_accept)
            with share_of_time(0.4):
                _run(chains, tune, 1, True, advance)
            stats = _run(chains, draws, 3**extension, False, advance)
        yield np.concatenate(stats.pop("vector")), {name: values.ravel() for name, values in stats.items()}
        if stats["diverging"].any():
            target_accept = 1 - (1 - target_accept) / 3
