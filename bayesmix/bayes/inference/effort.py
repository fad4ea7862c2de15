"""How often each costly move is worth making. That is set from the warm-up, and so is fixed while draws are kept.

The number of rows enters only as a cost. Whether a move is needed is measured on the chains' draws.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from bayesmix.bayes.inference.catalogue import later_half
from bayesmix.core.thresholds import CREEPING_AUTOCORRELATION
from bayesmix.sampling.moves import Record

# At about this many rows, a sweep costs as much as the fixed overhead of a draw.
_SWEEP_ROWS = 1000
_SPARSEST = 20  # Draws from one costly move to the next
_FEWEST_DRAWS = 20  # From which anything is measured
_CALM = 0.25  # Up to this lag-one autocorrelation, Gibbs steps need little help.
_STEADY = 0.98  # The share of draws with one count from which moves that change it are seldom accepted


def autocorrelation(record: Record) -> float:
    """The largest at lag one among the sorted sizes and the log-likelihood, or NaN if the run is too short."""
    if record["sizes"].shape[1] < _FEWEST_DRAWS:
        return math.nan
    series = later_half(np.dstack([np.sort(record["sizes"]), record["total_log_likelihood"]]))
    series = series - series.mean(axis=1, keepdims=True)
    # A size that changes in only a few draws is that of a passing stray row, which NUTS does not move.
    by_chain = (series[:, 1:] * series[:, :-1]).mean(axis=1) / ((series**2).mean(axis=1) + 0.5)
    return float(np.quantile(by_chain, 0.5, axis=0, method="lower").max())  # Some chains may still be on their way.


def is_creeping(record: Record) -> bool:
    """Whether the Gibbs steps of a run without NUTS moved slowly, as they do where clusters overlap."""
    return autocorrelation(record) > CREEPING_AUTOCORRELATION


def _is_steady(record: Record) -> bool:
    """Whether nearly all later draws of a run have one count."""
    if record["sizes"].shape[1] < _FEWEST_DRAWS:
        return False
    counts = (later_half(record["sizes"]) > 0).sum(axis=2).ravel()
    return bool(np.bincount(counts).max() >= _STEADY * len(counts))


def _within(value: int, most: int) -> int:
    return min(max(value, 1), most)


def is_calm(record: Record) -> bool:
    """Whether the Gibbs steps of a run without NUTS forgot their past so quickly that they need no help."""
    return autocorrelation(record) < _CALM


def nuts_spacing(record: Record, n: int) -> int:
    """The draws from one NUTS transition to the next, after a run without any on `n` rows.

    A transition costs some ten Gibbs steps, and is worth more the longer their memory. On few rows it is mostly Python,
    and costs more than that.
    """
    memory, affordable = autocorrelation(record), _within(2 * _SWEEP_ROWS // n, 10)
    if math.isnan(memory):
        return affordable
    if memory < _CALM:
        return max(_within(n // _SWEEP_ROWS, _SPARSEST), 10)
    return max(affordable, round(10 * (1 - memory)))


class Effort(NamedTuple):
    """One draw in `sweep_every` has so many `sweeps` over the labels, and one in `nuts_every` any NUTS transition."""

    sweeps: int
    sweep_every: int
    nuts_every: int
    has_nuts: bool = False

    @classmethod
    def exploring(cls, n: int, infers_count: bool) -> Self:
        """For warm-up on `n` rows. Finding the count takes more sweeps."""
        sweeps = 2 if infers_count and 2 * n <= _SWEEP_ROWS else 1
        return cls(sweeps, _within(n // _SWEEP_ROWS, 5 if infers_count else _SPARSEST), 10)

    def sampling(self, warm_up: Record, n: int, infers_count: bool) -> Self:
        """For the draws that are kept. Sweeps are spaced if they are costly and the count held in warm-up."""
        sweeps = _within(_SWEEP_ROWS // n, 4) if infers_count else 1
        sweep_every = _within(n // _SWEEP_ROWS, _SPARSEST) if _is_steady(warm_up) else 1
        return self._replace(sweeps=sweeps, sweep_every=sweep_every)

    def tuning(self) -> Self:
        """With transitions enough to tune the step size."""
        return self._replace(nuts_every=min(math.ceil(self.nuts_every / 3), 5))

    def tripled(self) -> Self:
        """With three times the moves between draws, or more."""
        sweeps = 3 * self.sweeps if self.sweep_every == 1 else self.sweeps
        sweep_every, nuts_every = math.ceil(self.sweep_every / 6), math.ceil(self.nuts_every / 3)
        return self._replace(sweeps=sweeps, sweep_every=sweep_every, nuts_every=nuts_every)
