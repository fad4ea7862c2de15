"""The weights in the PyMC model, under each partition prior."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmix.bayes.partitions import DirichletProcess, SymmetricDirichlet
from bayesmix.bayes.priors import Priors
from bayesmix.bayes.variables.scalars import scalar_variable
from bayesmix.pymc.laws import Law


class KnownFirst(Law):
    """A truncated Dirichlet process's `k` weights, given that its first `named` components are different clusters."""

    name, signature, transform = "KnownFirstStickBreaking", "()->(k)", pm.distributions.transforms.simplex

    def __init__(self, named: int, k: int) -> None:
        self.later = np.maximum(named - 1 - np.arange(k - 1), 0).astype(float)

    def support_point(self, concentration: Any) -> Any:
        return pt.as_tensor_variable(np.full(len(self.later) + 1, 1 / (len(self.later) + 1)))

    def logp(self, value: Any, concentration: Any) -> Any:
        shapes, logs = concentration + self.later, pt.log(pt.cumsum(value[::-1])[::-1])  # Of what each stick has left
        return (pt.log(shapes) + (shapes - 1) * (logs[1:] - logs[:-1]) - logs[:-1]).sum()

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *parameters: np.ndarray) -> np.ndarray:
        sticks = np.insert(
            rng.beta(1, parameters[0] + self.later, (*shape[:-1], len(self.later))), len(self.later), 1, -1
        )
        return sticks * np.cumprod(np.insert(1 - sticks[..., :-1], 0, 1, -1), axis=-1)


def weights_variable(priors: Priors) -> Any:
    """The weights, and any learnt concentration."""
    concentration, k = scalar_variable("concentration", priors.concentration), priors.n_components
    if k == 1:
        return pm.Deterministic("weights", pt.ones(1), dims="cluster")
    match priors.partition:
        case SymmetricDirichlet():
            return pm.Dirichlet("weights", concentration * np.ones(k), size=(), dims="cluster")
        case DirichletProcess() if priors.named:
            return KnownFirst(priors.named, k).variable("weights", concentration, dims="cluster")
        case DirichletProcess():
            return pm.StickBreakingWeights("weights", concentration, k - 1, size=(), dims="cluster")
    raise NotImplementedError(f"The prior {priors.weights!r} has no PyMC variable.")
