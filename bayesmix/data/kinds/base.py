"""What a column's cells say about a row, beyond being points on a line.

A plain numeric cell is the latent value itself, and needs no kind. Any other cell says one of three things:

- nothing, so that it is missing;
- that the latent value lies in an interval;
- which level of a discrete variable the row has. Each cluster has its own probabilities of those levels.

A kind overrides the answers that apply to it. `Coding` asks all of a table's kinds, and other code asks `Coding`.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np


class Interval(NamedTuple):
    """All values below (`side` -1) or above (`side` 1) an `edge`, and the `share` of a column's cells that say so."""

    side: int
    edge: float
    share: float


@dataclass(frozen=True)
class Kind:
    """One way in which the cells of a column are read.

    Throughout, `values` and `rows` are arrays (n, columns) in the layout of `Table.values`.

    Attributes
    ----------
    column : int
        The column's place in that layout.
    """

    column: int
    is_learnt: ClassVar[bool] = True  # Whether the fit learns the probabilities of any `levels`.
    is_missing: ClassVar[bool] = False  # Whether the cells that it `holds` say nothing.

    @property
    def levels(self) -> list[Any]:
        """The levels of the discrete variable that this kind adds, if it adds one."""
        return []

    @property
    def interval(self) -> Interval | None:
        """Where the latent value lies in the cells that it `holds`, if that is what they say."""
        return None

    def holds(self, values: np.ndarray) -> np.ndarray:
        """Which rows have a number in the column that is not the latent value, (n,) booleans."""
        return np.zeros(len(values), bool)

    def level_of(self, values: np.ndarray) -> np.ndarray:
        """Each row's place among the `levels`, or NaN where that is unknown, (n,)."""
        return np.full(len(values), np.nan)

    def continuous_share(self, probabilities: np.ndarray) -> np.ndarray:
        """The probability (...) that a cell shows its latent value, given those of the `levels` (..., levels)."""
        return np.ones(probabilities.shape[:-1])

    def record(self, rows: np.ndarray, level: np.ndarray) -> None:
        """Turn latent `rows` that have this `level` (n,) into what the user's table would hold, in place."""

    def impute(self, rows: np.ndarray, probabilities: np.ndarray) -> None:
        """Turn latent means into the best guess at the user's cells, in place, given the levels' (n, levels)."""
