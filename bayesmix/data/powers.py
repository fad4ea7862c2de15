"""Logs and Box-Cox powers (Box and Cox 1964) of single columns, on which skewed groups become symmetric."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import boxcox, inv_boxcox

from bayesmix.core.thresholds import SHAPE_FEWEST_LEVELS, SHAPE_LARGEST_TIE
from bayesmix.data.labels import Header
from bayesmix.data.tables import Table
from bayesmix.data.tally import Tally

LARGEST_POWER = 3.0  # In size
MOST_LEARNT = 100  # Columns. Each costs a pass over the rows for every step of the powers.


class Powers(NamedTuple):
    """Each column's map ``unit * (z ** power - 1) / power``, where ``z = (value + shift) / unit``.

    Well beyond the fitted rows the map goes on as a straight line. So it takes the real line onto itself: every row
    has a density, and every point of a cluster a value.

    Attributes
    ----------
    powers : (d,) array
        0 for a log, and NaN for a column that is left as it is.
    shifts, units : (d,) arrays
        A log has unit 1. Any other power has the geometric mean, which keeps the column's scale whatever the power.
    lows, highs : (d,) arrays
        The range of `z` in the fitted rows.
    learnt : (d,) array of bool
    """

    powers: np.ndarray
    shifts: np.ndarray
    units: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    learnt: np.ndarray

    def take(self, columns: Any) -> Self:
        """The maps of some of the columns."""
        return type(self)(*(field[columns] for field in self))

    def at(self, learnt: np.ndarray | float) -> Self:
        """With these values for the learnt powers."""
        powers = self.powers.copy()
        powers[self.learnt] = learnt
        return self._replace(powers=powers)

    def _knots(self) -> tuple[np.ndarray, np.ndarray]:
        """Where the straight lines start: nearby on a side where the power flattens out, and otherwise far away."""
        return self.lows * np.where(self.powers > 1, 0.5, 1e-6), self.highs * np.where(self.powers < 0, 2, 1e9)

    def forward(self, values: np.ndarray) -> np.ndarray:
        """Values (..., d) in the user's units, transformed."""
        own, out = self.take(bent := ~np.isnan(self.powers)), np.array(values, dtype=float)
        inner = np.clip(z := (out[..., bent] + own.shifts) / own.units, *own._knots())
        out[..., bent] = own.units * (boxcox(inner, own.powers) + inner ** (own.powers - 1) * (z - inner))
        return out

    def inverse(self, values: np.ndarray) -> np.ndarray:
        """Transformed values (..., d) in the user's units."""
        own, out = self.take(bent := ~np.isnan(self.powers)), np.array(values, dtype=float)
        inner = np.clip(y := out[..., bent] / own.units, *boxcox(own._knots(), own.powers))
        z = np.clip(inv_boxcox(inner, own.powers), *own._knots())
        out[..., bent] = own.units * (z + z ** (1 - own.powers) * (y - inner)) - own.shifts
        return out

    def log_slopes(self, values: np.ndarray) -> np.ndarray:
        """The log derivative of `forward` at each cell (..., d), and 0 at a missing one."""
        inner = np.clip((values + self.shifts) / self.units, *self._knots())
        return np.nan_to_num((self.powers - 1) * np.log(inner), copy=False)

    def as_argument(self, names: list[str]) -> dict[str, str | float]:
        """The `transform` that gives these maps on the same rows, with nothing left to learn."""
        return {
            name: "log" if (power, unit) == (0, 1) else float(power)
            for name, power, unit in zip(names, self.powers, self.units, strict=True)
            if not np.isnan(power)
        }

    def words(self, j: int) -> str:
        """The map of column `j`, as in "under logs after adding 0.5"."""
        words = "under logs" if self.powers[j] == 0 else f"under the Box-Cox power {self.powers[j]:.2f}"
        return f"{words} after adding {self.shifts[j]:.3g}" if self.shifts[j] else words

    def to_dict(self) -> dict[str, list[Any]]:
        """Plain values for JSON."""
        return {name: [None if v != v else v for v in field.tolist()] for name, field in self._asdict().items()}

    @classmethod
    def from_dict(cls, values: dict[str, list[Any]]) -> Self:
        """The inverse of `to_dict`."""
        return cls(**{name: np.array(field, bool if name == "learnt" else float) for name, field in values.items()})


def read_choices(transform: Any, header: Header) -> list[Any]:
    """The `transform` argument as a choice for each column: None, "log", "power" or a number."""
    choices = dict.fromkeys(header.names, transform)
    if isinstance(transform, Mapping | pd.Series):
        choices = dict.fromkeys(header.names)
        for label, choice in transform.items():
            choices[header.names[header.place("transform", label)]] = choice
    for name, choice in choices.items():
        is_number = isinstance(choice, Real) and not isinstance(choice, bool)
        if choice is None or (isinstance(choice, str) and choice == "none") or (is_number and np.isnan(choice)):
            choices[name] = None
        elif not (
            abs(choice) <= LARGEST_POWER if is_number else isinstance(choice, str) and choice in ("log", "power")
        ):
            raise ValueError(
                f"transform must be None, 'log', 'power', a number from -{LARGEST_POWER:g} to {LARGEST_POWER:g}, or a "
                f"dict of these by column; got {choice!r}."
            )
    if (count := [*choices.values()].count("power")) > MOST_LEARNT:
        raise ValueError(
            f"Powers can be learnt for {MOST_LEARNT} columns, not {count}. Use transform='log', or a dict of columns."
        )
    return list(choices.values())


def read_powers(transform: Any, table: Table, weights: np.ndarray, edges: np.ndarray) -> Powers | None:
    """The maps that `transform` asks for on these numeric rows, with learnt powers at 1; None if no column has one.

    Each map also reaches to its column's `edges` (2, d), where any floor and ceiling begin.
    """
    if transform is None or isinstance(transform, Powers):
        return transform
    columns = zip(read_choices(transform, table.header), table.values.T, edges.T, strict=True)
    fields = [_column_map(choice, column, weights, own) for choice, column, own in columns]
    if all(np.isnan(own[0]) for own in fields):
        return None
    return Powers(*map(np.array, zip(*fields, strict=True)))


def shows_shape(counts: np.ndarray) -> bool:
    """Whether a column whose distinct values have these counts shows its shape, and not just its ties."""
    return len(counts) >= SHAPE_FEWEST_LEVELS and counts.max() <= SHAPE_LARGEST_TIE * counts.sum()


def _column_map(
    choice: Any, column: np.ndarray, weights: np.ndarray, edges: np.ndarray
) -> tuple[float, float, float, float, float, bool]:
    """One column's fields of `Powers`."""
    levels, counts = Tally.of(column[:0], np.zeros(0)) if choice is None else Tally.of(column, weights)
    shares, learnt = counts / counts.sum(), choice == "power"
    if len(levels) < 2 or (learnt and not shows_shape(shares)):
        return np.nan, 0.0, 1.0, 1.0, 1.0, False
    # A column that reaches zero starts, once shifted, at half the lower quartile of its other values' distances.
    low, high = np.fmin(levels[0], edges[0]), np.fmax(levels[-1], edges[1])
    shift = 0.0 if low > 0 else float(np.quantile(levels[1:] - low, 0.25) / 2 - low)
    unit = 1.0 if choice == "log" else float(np.exp(shares @ np.log(levels + shift)))
    power = 1.0 if learnt else 0.0 if choice == "log" else float(choice)
    return power, shift, unit, (low + shift) / unit, (high + shift) / unit, learnt
