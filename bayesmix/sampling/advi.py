"""One run of PyMC's ADVI (Kucukelbir, Tran, Ranganath, Gelman and Blei 2017) from one partition.

Two things keep it quick and steady. The run sees only the partition's clusters; the surplus components keep their
exact conditional prior. And it starts at the mode, in coordinates whitened by the curvature there. One step size then
suits every parameter, and the mean-field family is hurt neither by correlated columns nor by overlapping clusters.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import pytensor
from pymc.variational.approximations import FullRank, MeanField
from pymc.variational.inference import KLqp
from pymc.variational.updates import adam
from scipy import sparse

from bayesmix.core.arguments import check_memory
from bayesmix.core.deadline import out_of_time
from bayesmix.sampling.ops import INTERPRETED, flat_model
from bayesmix.sampling.settings import builds_graph, own_settings
from bayesmix.sampling.target import Target

_WINDOW = 100  # Steps averaged before the ELBO is first looked at. Smaller steps get longer windows.
_PLATEAUS = 2
_TOLERANCE = 0.1  # Nats.


class Approximation(NamedTuple):
    """A fitted Gaussian in whitened coordinates, with the ELBO after each window of steps."""

    target: Any
    mean: np.ndarray
    factor: Any
    steps: list[int]
    path: list[float]
    settled: bool

    @classmethod
    def standard(cls, target: Target) -> Self:
        """The standard normal, from which a run starts."""
        return cls(target, np.zeros(len(target.start)), sparse.eye_array(len(target.start)), [0], [math.nan], False)

    def points(self, scores: np.ndarray) -> np.ndarray:
        """The draws that have these standard normal `scores` (draws, size)."""
        return self.mean + (self.factor @ scores.T).T

    def log_ratios(self, scores: np.ndarray) -> np.ndarray:
        """Log posterior minus log approximation at those draws. Their mean is the ELBO."""
        log_q = -(scores**2 + math.log(2 * math.pi)).sum(axis=1) / 2 - np.log(self.factor.diagonal()).sum()
        return np.array([self.target.value(point) for point in self.points(scores)]) - log_q

    def paired_log_ratios(self, scores: np.ndarray) -> np.ndarray:
        """The same, each averaged with that of the opposite draw."""
        return (self.log_ratios(scores) + self.log_ratios(-scores)) / 2


@builds_graph
def _compile(target: Target, full_rank: bool, rate: Any, seed: int) -> tuple[Callable[[], Any], list[Any]]:
    """PyMC's update step, and the variational parameters that it changes, set to a standard normal."""
    size = len(target.start)
    unit = math.log(math.e - 1)  # PyMC's scales are the softplus of its parameters.
    spread = unit * np.eye(size)[np.tril_indices(size)] if full_rank else np.full(size, unit)
    parameters = {"mu": pytensor.shared(np.zeros(size)), "L_tril" if full_rank else "rho": pytensor.shared(spread)}

    def optimizer(gradients: list[Any], variables: list[Any]) -> dict[Any, Any]:
        # The random errors of a full factor's many entries add up, so they take smaller steps.
        updates = {}
        for gradient, variable in zip(gradients, variables, strict=True):
            damping = min(1.0, 10 / size) if variable is parameters.get("L_tril") else 1.0
            updates.update(adam([gradient], [variable], learning_rate=rate * damping, beta2=0.99))
        return updates

    family = (FullRank if full_rank else MeanField)(model=flat_model(target, size), params=parameters, random_seed=seed)
    # Without score=True, PyMC does not advance the step's random stream.
    step = KLqp(family).objective.step_function(
        obj_optimizer=optimizer, score=True, compile_kwargs={"mode": INTERPRETED}
    )
    return step, list(parameters.values())


def _factor(spread: np.ndarray, size: int, full_rank: bool) -> Any:
    if not full_rank:
        return sparse.diags_array(np.logaddexp(0, spread))
    factor = np.zeros((size, size))
    factor[np.tril_indices(size)] = spread
    np.fill_diagonal(factor, np.logaddexp(0, factor.diagonal()))
    return factor


@own_settings
def optimise(target: Target, full_rank: bool, max_iter: int, rng: np.random.Generator) -> Approximation:
    """Run Adam until the ELBO has stopped rising at two successively smaller step sizes, or a component empties.

    The iterates of a window are averaged, and the ELBO of that average is estimated from all rows with the same random
    numbers each time, so that a change in it is a change in the fit.
    """
    size, rate = len(target.start), pytensor.shared(0.1)
    if full_rank:
        check_memory(80 * size**2, f"Full-rank ADVI on {size} parameters", "Use inference='advi'.")
    step, parameters = _compile(target, full_rank, rate, int(rng.integers(2**30)))
    scores = rng.standard_normal((4 if target.minibatch else 16, size))
    fit = Approximation.standard(target)
    steps, path, plateaus = [0], [], 0
    before = fit.paired_log_ratios(scores)
    target.goes_on_from(fit.mean)
    while True:
        window = min(round(_WINDOW * (0.1 / rate.get_value()) ** 0.6), max_iter - steps[-1])
        totals = [np.zeros_like(parameter.get_value()) for parameter in parameters]
        for made in range(window):
            if made and out_of_time():
                window = made
                break
            step()
            for total, parameter in zip(totals, parameters, strict=True):
                total += parameter.get_value(borrow=True)
        fit = Approximation(target, totals[0] / window, _factor(totals[1] / window, size, full_rank), [], [], False)
        ratios = fit.paired_log_ratios(scores)
        if window >= _WINDOW:
            gains = ratios - before
            error = 2 * gains.std() / math.sqrt(len(gains))
            if gains.mean() < _TOLERANCE + error:
                # A fall, or a change lost in its error, calls for smaller steps but is no sign of having arrived.
                if abs(gains.mean()) + error < 1 + size / 100:
                    plateaus += 1
                rate.set_value(max(rate.get_value() / 3, 0.003))
        before = ratios
        steps.append(steps[-1] + window)
        path.append(float(ratios.mean()))
        if plateaus == _PLATEAUS or steps[-1] >= max_iter or not target.goes_on_from(fit.mean) or out_of_time():
            return fit._replace(steps=steps[1:], path=path, settled=plateaus == _PLATEAUS)
