"""The prior's scalars in the PyMC model."""

from typing import Any

import numpy as np
import pymc as pm
from pymc.logprob.transforms import IntervalTransform

from bayesmix.bayes.hyperpriors import Gamma
from bayesmix.pymc.laws import Law


class ShiftedGamma(Law):
    """A gamma variable with this shape and rate, plus a floor."""

    name, signature = "ShiftedGamma", "(),(),()->()"
    transform = IntervalTransform(lambda *inputs: (inputs[-1], None))

    def support_point(self, shape: Any, rate: Any, floor: Any) -> Any:
        return floor + shape / rate

    def logp(self, value: Any, shape: Any, rate: Any, floor: Any) -> Any:
        return pm.logp(pm.Gamma.dist(shape, rate), value - floor)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *parameters: np.ndarray) -> np.ndarray:
        return np.asarray(parameters[2] + rng.gamma(parameters[0], 1 / parameters[1], shape))


def scalar_variable(name: str, prior: float | Gamma) -> Any:
    """A variable of this name if the scalar is learnt, and otherwise its value."""
    if not isinstance(prior, Gamma):
        return np.float64(prior)
    shape, rate, floor = np.array(prior)
    return ShiftedGamma().variable(name, shape, rate, floor) if floor else pm.Gamma(name, shape, rate)
