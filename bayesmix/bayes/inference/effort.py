"""How much of each kind of move a draw gets. It is set from the warm-up, and so is fixed while draws are kept."""

import math
from typing import NamedTuple, Self

import numpy as np

from bayesmix.bayes.draws import Run

# Up to this many rows, a sweep costs far less than the Python around a NUTS transition. Beyond it, a sweep costs
# several plain Gibbs steps.
SMALL = 1000
_SPARSEST = 20  # Draws from one costly move to the next
_CALM = 0.25  # A lag-one autocorrelation up to which Gibbs steps need little help
_STEADY = 0.98  # The share of draws with one count from which moves that change it are seldom accepted


def _autocorrelation(run: Run) -> float:
    """The largest at lag one, among the sorted sizes and the log-likelihood, in the later half of a run."""
    series = np.dstack([np.sort(run.sizes), run.stats["total_log_likelihood"]])[:, run.sizes.shape[1] // 2 :]
    series = series - series.mean(axis=1, keepdims=True)
    # A size that changes in only a few draws is that of a passing stray row, which NUTS does not move.
    by_chain = (series[:, 1:] * series[:, :-1]).mean(axis=1) / ((series**2).mean(axis=1) + 0.5)
    return float(np.quantile(by_chain, 0.5, axis=0, method="lower").max())  # Some chains may still be on their way.


class Effort(NamedTuple):
    """One draw in `every` has `sweeps` sweeps over the labels, and one in `stride` a NUTS transition."""

    sweeps: int
    every: int
    stride: int

    @classmethod
    def exploring(cls, n: int, inferred: bool) -> Self:
        """For the first part of warm-up on `n` rows, which has no NUTS. An `inferred` count takes more sweeps."""
        every = min(max(n // SMALL, 1), 5 if inferred else _SPARSEST)
        return cls(2 if inferred and 2 * n <= SMALL else 1, every, 10)

    @classmethod
    def after(cls, run: Run | None, n: int, inferred: bool, nuts_every: int | None) -> Self:
        """For the draws after a run. Sweeps are spaced where the count holds, and NUTS where clusters are apart."""
        every, stride, sparse = 1, min(max(2 * SMALL // n, 1), 10), min(max(n // SMALL, 1), _SPARSEST)
        if run is not None and run.sizes.shape[1] >= 20:
            counts = (run.sizes[:, run.sizes.shape[1] // 2 :] > 0).sum(axis=2).ravel()
            every = sparse if np.bincount(counts).max() >= _STEADY * len(counts) else 1
            # A transition costs some ten Gibbs steps, and is worth more the longer their memory.
            memory = _autocorrelation(run)
            stride = max(sparse, 10) if memory < _CALM else max(stride, round(10 * (1 - memory)) * (n > SMALL))
        return cls(min(max(SMALL // n, 1), 4) if inferred else 1, every, nuts_every or stride)

    def tuning(self, stride: int) -> Self:
        """With transitions enough to tune the step size, for draws that will have this `stride`."""
        return self._replace(stride=min(-(-stride // 3), 5))

    def tripled(self) -> Self:
        """With three times the moves between draws, or more."""
        return type(self)(self.sweeps * (3 if self.every == 1 else 1), -(-self.every // 6), -(-self.stride // 3))

    def sweeps_by_step(self, steps: int) -> np.ndarray:
        """The sweeps in each of so many draws."""
        return self.sweeps * (np.arange(steps) % self.every == 0)

    @property
    def period(self) -> int:
        """A number of draws, ten or more, after which the pattern repeats."""
        return (period := math.lcm(self.every, self.stride)) * -(-10 // period)
