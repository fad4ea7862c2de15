"""PyMC's NUTS (Hoffman and Gelman 2014) on any function that gives a log density and its gradient."""

from threading import Lock
from typing import Any

import numpy as np
import pymc as pm

from bayesmix.sampling.curvature import Density
from bayesmix.sampling.ops import INTERPRETED, flat_model
from bayesmix.sampling.settings import builds_graph

# The statistics of a transition, with their values in a draw that has none.
BLANK_STATISTICS = {"diverging": False, "energy": np.nan, "acceptance_rate": np.nan, "step_size": np.nan, "n_steps": 0}
_PYMC_NAMES = {"acceptance_rate": "mean_tree_accept", "step_size": "step_size_bar", "n_steps": "tree_size"}


class Posterior:
    """A log density and its gradient as PyMC evaluates them. Chains that share one take turns by its `lock`."""

    @builds_graph
    def __init__(self, density: Density, size: int) -> None:
        self.model = flat_model(density, size)
        self.lock = Lock()
        self.function = self.model.logp_dlogp_function(
            ravel_inputs=True, initial_point={"parameters": np.zeros(size)}, mode=INTERPRETED, trust_input=True
        )


class Nuts:
    """The sampler of one chain that is at `point`. The `options` are those of `pymc.NUTS`."""

    @builds_graph
    def __init__(self, posterior: Posterior, point: np.ndarray, **options: Any) -> None:
        self._sampler = pm.NUTS(
            model=posterior.model, logp_dlogp_func=posterior.function, initial_point={"parameters": point}, **options
        )

    def forget_step_size(self) -> None:
        """Tune the step size from the beginning, as after a change of the mass matrix."""
        self._sampler.step_adapt.reset()

    @np.errstate(all="ignore")
    def transition(self, point: np.ndarray, tuning: bool) -> tuple[np.ndarray, float, dict[str, np.ndarray]]:
        """The next point, its log density, and the transition's statistics as a report of one draw."""
        self._sampler.tune = tuning
        moved, (statistics,) = self._sampler.step({"parameters": point})
        report = {name: np.array([statistics[_PYMC_NAMES.get(name, name)]]) for name in BLANK_STATISTICS}
        return moved["parameters"], float(statistics["model_logp"]), report
