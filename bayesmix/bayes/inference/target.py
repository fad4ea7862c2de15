"""The built-in model's posterior around a mode, whitened by its complete-data information."""

from functools import partial
from typing import Self

import numpy as np
from scipy import sparse

from bayesmix.bayes.components import offsets_of
from bayesmix.bayes.density.coordinates import layout_of, to_state
from bayesmix.bayes.density.log_density import log_likelihood, log_posterior, log_prior
from bayesmix.bayes.density.records import ScaledPrior
from bayesmix.bayes.density.weights import log_weights_of
from bayesmix.bayes.inference.curvature import curvature, stick_deviations
from bayesmix.bayes.inference.starts import slots_for
from bayesmix.data.chunk import Chunk
from bayesmix.data.prepare import Data
from bayesmix.sampling.curvature import roots
from bayesmix.sampling.target import Target

EMPTIED = 0.2  # Rows. A component that holds even one has a weight of about 0.56 of a row.


def without_empty_slots(prior: ScaledPrior, data: Data, labels: np.ndarray) -> tuple[ScaledPrior, np.ndarray]:
    """The model in which only a partition's clusters have parameters, and that partition with any known labels."""
    slots = slots_for(prior._replace(slots=prior.truncation), data, labels)
    used = np.unique(slots[slots >= 0])
    if len(prior.mean) > 1:  # The priors of the clusters that have rows come first.
        prior = prior._replace(mean=prior.mean[np.r_[used, np.setdiff1d(range(prior.truncation), used)]])
    return prior._replace(slots=max(len(used), prior.named)), slots


class MixtureTarget(Target):
    """The built-in model's posterior, of which all but the hyperparameters are free.

    A minibatch estimate is corrected by its own error at an anchor where the full value is known (Johnson and Zhang
    2013). Plain rescaling would leave an error far above the posterior's width.
    """

    def __init__(
        self, prior: ScaledPrior, data: Data, start: np.ndarray, sizes: np.ndarray, batch: int, rng: np.random.Generator
    ) -> None:
        self.prior, self.data, self.batch, self.rng = prior, data, batch, rng
        self.minibatch = batch < data.columns.shape[1]
        layout, information = layout_of(prior), curvature(prior, start, sizes)
        sticks = stick_deviations(sizes, layout.sticks)
        blocks = [np.diag(np.where(sticks > 0, sticks, 1.5)), *roots(information.own)[1]]
        blocks += [roots(information.shared)[1], roots(information.hyper)[1]]
        forward = sparse.block_diag([sparse.coo_array(block) for block in blocks], format="csr")
        log_jacobian = sum(np.linalg.slogdet(block)[1] for block in blocks)
        density = partial(log_posterior, prior, rows=data.chunk, offsets=offsets_of(prior, data.chunk))
        super().__init__(density, start, forward, log_jacobian, np.arange(layout.size) < layout.hyper)

    @classmethod
    def at_mode(
        cls, prior: ScaledPrior, data: Data, start: np.ndarray, sizes: np.ndarray, batch: int, rng: np.random.Generator
    ) -> Self:
        """That around the mode which is nearest to `start`, given its hyperparameters."""
        target = cls(prior, data, start, sizes, batch, rng)
        target.climb()
        return target

    def sizes(self, point: np.ndarray) -> np.ndarray:
        """The rows that each component's weight stands for."""
        logits = to_state(self.prior, self.vector(point)).logits
        return self.data.columns.shape[1] * np.exp(log_weights_of(logits, self.prior.slots))

    def _likelihood(self, vector: np.ndarray, rows: Chunk) -> tuple[float, np.ndarray]:
        return log_likelihood(self.prior, vector, rows, offsets_of(self.prior, rows))

    def goes_on_from(self, point: np.ndarray) -> bool:
        """Move the anchor of the minibatch correction here. A run ends when a component has emptied."""
        if self.minibatch:
            self.anchor = self.vector(point)
            self.exact = self._likelihood(self.anchor, self.data.chunk)
        return bool(self.sizes(point).min() >= EMPTIED)

    def estimate(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        if not self.minibatch:
            return self.density(vector)
        n = self.data.columns.shape[1]
        rows = self.data.chunk.take(self.rng.integers(n, size=self.batch))
        of_prior, here, at_anchor = (
            log_prior(self.prior, vector),
            self._likelihood(vector, rows),
            self._likelihood(self.anchor, rows),
        )
        value = of_prior[0] + self.exact[0] + (here[0] - at_anchor[0]) * n / self.batch
        gradient = of_prior[1] + self.exact[1] + (here[1] - at_anchor[1]) * n / self.batch
        return value, gradient
