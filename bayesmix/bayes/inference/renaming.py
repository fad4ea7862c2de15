"""A move that gives a known label to another cluster.

A few labelled rows among overlapping clusters leave it open which cluster a label names, and each answer is a mode.
Moves of single rows cannot cross between them. This one exchanges the parameters and the unlabelled rows of a label's
slot with another's, while the labelled rows stay. It is a Metropolis move with the weights integrated out, so only the
labelled rows' density and the prior enter its ratio.
"""

from typing import NamedTuple, Self

import numpy as np

from bayesmix.bayes.components import offsets_of
from bayesmix.bayes.density.coordinates import WARP, Layout, layout_of, to_state
from bayesmix.bayes.density.log_density import log_likelihood, log_prior
from bayesmix.bayes.density.records import CONCENTRATION, ScaledPrior
from bayesmix.bayes.density.weights import draw_logits, log_allocation
from bayesmix.bayes.inference.chain import MixtureChain
from bayesmix.bayes.inference.starts import known_labels
from bayesmix.data.chunk import Chunk
from bayesmix.jit.compiled import Floats, compiled
from bayesmix.sampling.moves import Report

_PROPOSALS = 3  # Each costs a pass over the labelled rows, so together they cost far less than a NUTS transition.


@compiled
def _log_allocation(prior: ScaledPrior, concentration: float, sizes: Floats) -> float:
    return log_allocation(prior, concentration, sizes)


class Renaming(NamedTuple):
    """The move for the labelled `rows`, of which each slot has so many `known`."""

    prior: ScaledPrior
    layout: Layout
    rows: Chunk
    offsets: np.ndarray
    known: np.ndarray
    every: int = 1

    @classmethod
    def of(cls, prior: ScaledPrior, rows: Chunk) -> Self | None:
        """The move for a table, or None unless some of its rows are labelled and some are not."""
        labels = known_labels(prior, rows)
        places = np.flatnonzero(labels >= 0)
        if len(places) in (0, len(labels)) or prior.slots == 1:
            return None
        labelled = rows.take(places)
        known = np.bincount(labels[places], minlength=prior.slots).astype(float)
        return cls(prior, layout_of(prior), labelled, offsets_of(prior, labelled), known)

    def _log_target(self, vector: Floats, sizes: Floats, concentration: float) -> float:
        """The terms that an exchange can change. It leaves the vector's weights alone, so that their part cancels."""
        of_rows = log_likelihood(self.prior, vector, self.rows, self.offsets)[0]
        return of_rows + log_prior(self.prior, vector)[0] + _log_allocation(self.prior, concentration, sizes)

    def _partner_chances(self, name: int, sizes: Floats) -> Floats:
        """The probability that each slot is proposed to a label. An empty one seldom is."""
        odds = np.where(sizes > 0, 1, 0.1 / len(sizes))
        odds[name] = 0
        return odds / odds.sum()

    def _exchanged(self, vector: Floats, sizes: Floats, first: int, second: int) -> tuple[Floats, Floats]:
        order = np.arange(len(sizes))
        order[first], order[second] = second, first
        of_slots, vector = slice(self.layout.sticks, self.layout.shared), vector.copy()
        vector[of_slots] = vector[of_slots].reshape(len(sizes), -1)[order].ravel()
        return vector, (sizes - self.known)[order] + self.known

    @np.errstate(all="ignore")
    def move(self, vector: Floats, sizes: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """From a vector and the sizes that were drawn with it, the same after a few proposals."""
        concentration = to_state(self.prior, vector).hyper[CONCENTRATION]
        current = self._log_target(vector, sizes, concentration)
        for name in rng.integers(self.prior.named, size=_PROPOSALS):
            chances = self._partner_chances(name, sizes)
            partner = rng.choice(len(sizes), p=chances)
            new_vector, new_sizes = self._exchanged(vector, sizes, name, partner)
            proposed = self._log_target(new_vector, new_sizes, concentration)
            way_back = self._partner_chances(name, new_sizes)[partner] / chances[partner]
            if proposed - current + np.log(way_back) > -rng.standard_exponential():
                vector, sizes, current = new_vector, new_sizes, proposed
        logits = np.empty(self.layout.sticks)
        draw_logits(self.prior, concentration, sizes, logits, rng)
        return np.concatenate([WARP * np.arcsinh(logits / WARP), vector[self.layout.sticks :]]), sizes

    def step(self, chain: MixtureChain, draws: range) -> Report:
        """Make those proposals."""
        chain.vector, chain.sizes = self.move(chain.vector, chain.sizes, chain.rng)
        return {}
