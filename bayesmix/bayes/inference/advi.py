"""One run of PyMC's ADVI (Kucukelbir, Tran, Ranganath, Gelman and Blei 2017) from one partition.

Two things keep it quick and steady. The run sees only the partition's clusters; the surplus components keep their
exact conditional prior. And it works in coordinates whitened, block by block, by the curvature at the start, so that
one step size suits every parameter and the mean-field family is not hurt by correlated columns.
"""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pytensor
from pymc.variational.approximations import FullRank, MeanField
from pymc.variational.inference import KLqp
from pymc.variational.updates import adam
from scipy import sparse

from bayesmix.bayes.density.coordinates import layout_of, to_state
from bayesmix.bayes.density.log_density import log_likelihood, log_posterior, log_prior
from bayesmix.bayes.density.records import ScaledPrior
from bayesmix.bayes.density.weights import log_weights_of
from bayesmix.bayes.draws import offsets_of
from bayesmix.bayes.inference.curvature import curvature, roots, stick_deviations
from bayesmix.bayes.ops import INTERPRETED, flat_model
from bayesmix.bayes.settings import builds_graph, own_settings
from bayesmix.data.prepare import Data

_WINDOW = 100  # Steps averaged before the ELBO is first looked at. Smaller steps get longer windows.
_PLATEAUS = 3
_TOLERANCE = 0.1  # Nats.
EMPTIED = 0.2  # Rows. A component that holds even one has a weight of about 0.56 of a row.


class Target:
    """A log density of vectors, as one of whitened points: a vector is ``start + forward @ point``."""

    minibatch = False

    def __init__(self, density: Callable[..., Any], start: np.ndarray, forward: Any, log_jacobian: float) -> None:
        self.density, self.start, self.forward, self.log_jacobian = density, start, forward, log_jacobian
        self.backward = forward.T.tocsr() if sparse.issparse(forward) else forward.T

    def vector(self, point: np.ndarray) -> np.ndarray:
        """The model's vector at a whitened point."""
        return self.start + self.forward @ point

    def value(self, point: np.ndarray) -> float:
        """The log density."""
        return self.density(self.vector(point))[0] + self.log_jacobian

    def estimate(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        """An unbiased estimate of `density`."""
        return self.density(vector)

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """That estimate of the log density and its gradient."""
        value, gradient = self.estimate(self.vector(point))
        gradient = self.backward @ gradient
        return value + self.log_jacobian, gradient if np.isfinite(value + gradient.sum()) else -point

    def goes_on_from(self, point: np.ndarray) -> bool:
        """Take note of where a run has got to, and say whether it is worth going on."""
        return True


class MixtureTarget(Target):
    """The built-in model's posterior.

    A minibatch estimate is corrected by its own error at an anchor where the full value is known (Johnson and Zhang
    2013). Plain rescaling would leave noise far above the posterior's width.
    """

    def __init__(
        self, prior: ScaledPrior, data: Data, start: np.ndarray, sizes: np.ndarray, batch: int, rng: np.random.Generator
    ) -> None:
        self.prior, self.data, self.batch, self.rng = prior, data, batch, rng
        information, sticks = curvature(prior, start, sizes), stick_deviations(sizes, layout_of(prior).sticks)
        blocks = [np.diag(np.where(sticks > 0, sticks, 1.5)), *roots(information.own)[1]]
        blocks += [roots(information.shared)[1], roots(information.hyper)[1]]
        forward = sparse.block_diag([sparse.coo_array(block) for block in blocks], format="csr")
        density = partial(log_posterior, prior, rows=data.chunk, offsets=offsets_of(prior, data.chunk))
        super().__init__(density, start, forward, sum(np.linalg.slogdet(block)[1] for block in blocks))
        self.minibatch = batch < data.columns.shape[1]
        self.goes_on_from(np.zeros(len(start)))

    def sizes(self, point: np.ndarray) -> np.ndarray:
        """The rows that each component's weight stands for."""
        logits = to_state(self.prior, self.vector(point)).logits
        return self.data.columns.shape[1] * np.exp(log_weights_of(logits, self.prior.slots))

    def _likelihood(self, vector: np.ndarray, columns: np.ndarray) -> tuple[float, np.ndarray]:
        rows = self.data.chunk._replace(columns=columns, stop=columns.shape[1])
        return log_likelihood(self.prior, vector, rows, offsets_of(self.prior, rows))

    def goes_on_from(self, point: np.ndarray) -> bool:
        """Move the anchor of the minibatch correction here. A run ends when a component has emptied."""
        if self.minibatch:
            self.anchor = self.vector(point)
            self.exact = self._likelihood(self.anchor, self.data.columns)
        return bool(self.sizes(point).min() >= EMPTIED)

    def estimate(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        if not self.minibatch:
            return self.density(vector)
        n = self.data.columns.shape[1]
        columns = self.data.columns.take(self.rng.integers(n, size=self.batch), axis=1)
        terms = self._likelihood(vector, columns), self._likelihood(self.anchor, columns), self.exact
        value, gradient = (
            before + exact + (here - there) * n / self.batch
            for before, here, there, exact in zip(log_prior(self.prior, vector), *terms, strict=True)
        )
        return value, gradient


class Approximation(NamedTuple):
    """A fitted Gaussian in whitened coordinates, with the ELBO after each window of steps."""

    target: Any
    mean: np.ndarray
    factor: Any
    steps: list[int]
    path: list[float]
    settled: bool

    def points(self, noise: np.ndarray) -> np.ndarray:
        """Draws from standard normal ``noise`` (draws, size)."""
        return self.mean + (self.factor @ noise.T).T

    def log_ratios(self, noise: np.ndarray) -> np.ndarray:
        """Log posterior minus log approximation at those draws. Their mean is the ELBO."""
        log_q = -(noise**2 + math.log(2 * math.pi)).sum(axis=1) / 2 - np.log(self.factor.diagonal()).sum()
        return np.array([self.target.value(point) for point in self.points(noise)]) - log_q


@builds_graph
def _compile(target: Target, full_rank: bool, rate: Any, seed: int) -> tuple[Callable[[], Any], list[Any]]:
    """PyMC's update step, and the variational parameters that it changes, set to a standard normal."""
    size = len(target.start)
    unit = math.log(math.e - 1)  # PyMC's scales are the softplus of its parameters.
    spread = unit * np.eye(size)[np.tril_indices(size)] if full_rank else np.full(size, unit)
    parameters = {"mu": pytensor.shared(np.zeros(size)), "L_tril" if full_rank else "rho": pytensor.shared(spread)}

    def optimizer(gradients: list[Any], variables: list[Any]) -> dict[Any, Any]:
        # The noise of a full factor's many entries adds up, so they take smaller steps.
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
def optimise(
    target: Target, full_rank: bool, max_iter: int, rng: np.random.Generator, deadline: float = math.inf
) -> Approximation:
    """Run Adam until the ELBO has stopped rising at three successively smaller step sizes, or a component empties.

    The iterates of a window are averaged, and the ELBO of that average is estimated from all rows with the same random
    numbers each time, so that a change in it is a change in the fit.
    """
    size, rate = len(target.start), pytensor.shared(0.1)
    step, parameters = _compile(target, full_rank, rate, int(rng.integers(2**30)))
    noise = rng.standard_normal((8 if target.minibatch else 32, size))
    steps, path, plateaus, before = [0], [], 0, None
    while True:
        window = min(round(_WINDOW * (0.1 / rate.get_value()) ** 0.6), max_iter - steps[-1])
        totals = [np.zeros_like(parameter.get_value()) for parameter in parameters]
        for _ in range(window):
            step()
            for total, parameter in zip(totals, parameters, strict=True):
                total += parameter.get_value(borrow=True)
        fit = Approximation(target, totals[0] / window, _factor(totals[1] / window, size, full_rank), [], [], False)
        ratios = (fit.log_ratios(noise) + fit.log_ratios(-noise)) / 2
        if before is not None and window >= _WINDOW:
            gains = ratios - before
            error = 2 * gains.std() / math.sqrt(len(gains))
            if gains.mean() < _TOLERANCE + error:
                # A fall, or a change lost in noise, calls for smaller steps but is no sign of having arrived.
                plateaus += abs(gains.mean()) + error < 1 + size / 100
                rate.set_value(max(rate.get_value() / 3, 0.003))
        before = ratios
        steps.append(steps[-1] + window)
        path.append(float(ratios.mean()))
        spent = steps[-1] >= max_iter or time.monotonic() > deadline
        if plateaus == _PLATEAUS or spent or not target.goes_on_from(fit.mean):
            return fit._replace(steps=steps[1:], path=path, settled=plateaus == _PLATEAUS)
