"""What a heaped value of a numeric column stands for: a missing cell, a state of its own, or a limit."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bayesmix.data.heaps import MASS, MISSING, Heap
from bayesmix.data.kinds.base import Interval, Kind

OFF_HEAP = "other"


@dataclass(frozen=True)
class MissingCode(Kind):
    """A value such as -999 that was typed in place of a missing cell."""

    heap: Heap
    is_missing: ClassVar[bool] = True

    def holds(self, values: np.ndarray) -> np.ndarray:
        """The rows that have the code."""
        return self.heap.holds(values)


@dataclass(frozen=True)
class PointMasses(Kind):
    """Values that have a probability of their own in each cluster, as zero has in a two-part model of spending."""

    heaps: list[Heap]

    @property
    def _values(self) -> np.ndarray:
        return np.array([heap.value for heap in self.heaps])

    @property
    def levels(self) -> list[Any]:
        """First the level of the cells that lie on no mass, and then each mass."""
        return [OFF_HEAP, *(heap.value if heap.value % 1 else int(heap.value) for heap in self.heaps)]

    def holds(self, values: np.ndarray) -> np.ndarray:
        """The rows that lie on any of the masses."""
        return self.level_of(values) > 0

    def level_of(self, values: np.ndarray) -> np.ndarray:
        """The mass on which each cell lies, counted from 1, or 0 for none."""
        level = np.where(np.isnan(values[:, self.column]), np.nan, 0.0)
        for place, heap in enumerate(self.heaps, start=1):
            level[heap.holds(values)] = place
        return level

    def continuous_share(self, probabilities: np.ndarray) -> np.ndarray:
        """The probability of lying on no mass."""
        return probabilities[..., 0]

    def record(self, rows: np.ndarray, level: np.ndarray) -> None:
        """Put each row that has a mass's level on that mass."""
        is_on_mass = level > 0
        rows[is_on_mass, self.column] = self._values[level[is_on_mass].astype(int) - 1]

    def impute(self, rows: np.ndarray, probabilities: np.ndarray) -> None:
        """Average the continuous part's mean with the masses."""
        rows[:, self.column] = probabilities[:, 0] * rows[:, self.column] + probabilities[:, 1:] @ self._values


@dataclass(frozen=True)
class Limit(Kind):
    """A floor or a ceiling, at which the latent value is censored (Tobin 1958)."""

    heap: Heap
    share: float

    @property
    def interval(self) -> Interval:
        """The values beyond the limit."""
        return Interval(self.heap.side, self.heap.edge, self.share)

    def holds(self, values: np.ndarray) -> np.ndarray:
        """The censored rows."""
        return self.heap.holds(values)

    def record(self, rows: np.ndarray, level: np.ndarray) -> None:
        """Record each value beyond the limit as the limit."""
        is_beyond = self.heap.side * (rows[:, self.column] - self.heap.edge) > 0
        rows[is_beyond, self.column] = self.heap.value


def kinds_of(heaps: list[Heap], censored_shares: np.ndarray) -> list[Kind]:
    """The kinds that treat a table's heaps. `censored_shares` has an entry for each floor and ceiling."""
    masses = [heap for heap in heaps if heap.kind == MASS]
    limits = [heap for heap in heaps if heap.side]
    kinds: list[Kind] = [MissingCode(heap.column, heap) for heap in heaps if heap.kind == MISSING]
    for column in sorted({heap.column for heap in masses}):
        kinds.append(PointMasses(column, [heap for heap in masses if heap.column == column]))
    kinds += [Limit(heap.column, heap, float(share)) for heap, share in zip(limits, censored_shares, strict=True)]
    return kinds
