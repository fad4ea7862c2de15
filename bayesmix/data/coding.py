"""How a table's cells divide into a continuous part and discrete variables.

A categorical column is such a variable. So is whether a numeric cell lies on a point mass, in which case the continuous
part lacks that cell; and so is a known label, whose levels have probability one in their own cluster. Within a cluster
the variables are independent, and one table holds the probabilities of all their levels.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesmix.data.chunk import NO_CODES, NO_LIMITS, Chunk
from bayesmix.data.heaps import MASS, MISSING, Heap, heap_lines
from bayesmix.data.labels import LABEL, Header, Naming
from bayesmix.data.transform import Transform

OFF_HEAP = "other"
IMPOSSIBLE = -1e6  # The log probability of another cluster's label. Unlike minus infinity, it can be subtracted.


class Counts(NamedTuple):
    """Weighted numbers of rows, which add across the parts of a table.

    Attributes
    ----------
    rows : float
        Those that have an observed cell.
    levels : (size,) array
    heaps : (heaps,) array
    measured : (d,) array
        Those that have a value off every heap in each numeric column.
    """

    rows: float
    levels: np.ndarray
    heaps: np.ndarray
    measured: np.ndarray


@dataclass(frozen=True, eq=False)
class Coding:
    """A table's columns with their heaps.

    Attributes
    ----------
    header : Header
    heaps : list of Heap
    shares : (size,) array
        Each level's part of the fitted rows.
    censored_shares : (floors and ceilings,) array
        The part of its column's observed cells that lies at each.
    """

    header: Header
    heaps: list[Heap]
    shares: np.ndarray
    censored_shares: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def of(cls, header: Header, heaps: list[Heap], values: np.ndarray, weights: np.ndarray) -> Self | None:
        """The coding of these rows, or None if they are plain numbers."""
        if not (heaps or header.categories or header.groups):
            return None
        blank = cls(header, heaps, np.zeros(0), np.zeros(sum(heap.side != 0 for heap in heaps)))
        return blank.with_counts(blank.count(values, weights))

    def count(self, values: np.ndarray, weights: np.ndarray) -> Counts:
        """How many of some rows have each level and lie on each heap. Empty `weights` stand for ones."""
        weights = weights if len(weights) else np.ones(len(values))
        numbers, codes = self.split(values)
        levels = np.zeros(self.size + 1)
        for line in codes[: self.lines]:
            levels += np.bincount(line, weights, self.size + 1)
        on_heaps = np.array([weights @ heap.holds(values) for heap in self.heaps])
        is_informative = ~np.isnan(self.without_codes(values)).all(axis=1)
        return Counts(float(weights @ is_informative), levels[1:], on_heaps, weights @ ~np.isnan(numbers))

    def with_counts(self, counts: Counts) -> Self:
        """This coding with the shares, and the heaps' rows, of the rows that were counted."""
        variable_of = np.searchsorted(self.bounds, np.arange(self.size), side="right")
        totals = np.bincount(variable_of, counts.levels, self.lines + 1).astype(float)
        if self.header.groups:  # A label's share is of all rows, since most may have none.
            totals[self.lines] = counts.rows
        is_limit = np.array([heap.side != 0 for heap in self.heaps], bool)
        columns = np.array([heap.column for heap in self.limit_heaps], int)
        censored = counts.heaps[is_limit]
        cells = counts.measured + np.bincount(columns, censored, len(counts.measured))
        return replace(
            self,
            heaps=[heap._replace(rows=round(rows)) for heap, rows in zip(self.heaps, counts.heaps, strict=True)],
            shares=counts.levels / totals[variable_of].clip(1e-300),
            censored_shares=censored / cells[columns].clip(1e-300),
        )

    @property
    def limit_heaps(self) -> list[Heap]:
        """The floors and ceilings."""
        return [heap for heap in self.heaps if heap.side]

    @property
    def _limits_in_turn(self) -> list[tuple[Heap, float]]:
        """The same with their shares, in the order in which the kernel takes a row's censored cells.

        Its approximation depends a little on that order. So the rarest go first, whatever the order of the columns.
        """
        return sorted(zip(self.limit_heaps, self.censored_shares, strict=True), key=lambda pair: pair[1])

    @cached_property
    def masses(self) -> dict[int, list[float]]:
        """The point masses of each column that has any."""
        columns = sorted({heap.column for heap in self.heaps if heap.kind == MASS})
        return {j: [heap.value for heap in self.heaps if (heap.column, heap.kind) == (j, MASS)] for j in columns}

    @cached_property
    def variables(self) -> dict[str, list[Any]]:
        """The levels of each variable whose probabilities are learnt."""
        return self.header.categories | {
            self.header.names[j]: [OFF_HEAP, *(value if value % 1 else int(value) for value in values)]
            for j, values in self.masses.items()
        }

    @cached_property
    def bounds(self) -> np.ndarray:
        """Where each of those starts among all levels, and then where any known labels do."""
        return np.cumsum([0, *map(len, self.variables.values())])

    @property
    def size(self) -> int:
        """The number of levels, with the labels."""
        return int(self.bounds[-1]) + len(self.header.groups)

    @property
    def lines(self) -> int:
        """The number of variables, with the labels."""
        return len(self.variables) + bool(self.header.groups)

    @property
    def n_parameters(self) -> int:
        """The free probabilities of one cluster."""
        return int((self.shares[: self.bounds[-1]] > 0).sum()) - len(self.variables)

    @property
    def index(self) -> pd.MultiIndex:
        """The `column` and `level` of each learnt probability."""
        pairs = [(name, level) for name, levels in self.variables.items() for level in levels]
        column_codes, columns = pd.factorize(pd.Index([name for name, _ in pairs], dtype=object))
        # pandas would take 0 for False and 1 for True, so levels are told apart by their repr.
        level_codes = pd.factorize(pd.Index([repr(level) for _, level in pairs], dtype=object))[0]
        levels = pd.Index(list({repr(level): level for _, level in pairs}.values()), dtype=object)
        codes = [column_codes, level_codes]
        return pd.MultiIndex([columns, levels], codes, names=["column", "level"], verify_integrity=False)

    @property
    def level_names(self) -> list[str]:
        """All levels in words, the labels included."""
        return [f"{name} = {level}" for name, level in [*self.index, *((LABEL, own) for own in self.header.groups)]]

    def without_codes(self, values: np.ndarray) -> np.ndarray:
        """Rows with NaN in place of each code for a missing cell."""
        codes = [heap for heap in self.heaps if heap.kind == MISSING]
        values = values.copy() if codes else values
        for heap in codes:
            values[heap.holds(values), heap.column] = np.nan
        return values

    def split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The continuous part (n, d) of rows as a `Table` has them, and their `Chunk.codes`.

        Discrete columns that `values` lacks are missing.
        """
        (n, given), d, count = values.shape, len(self.header.names), len(self.header.categories)
        numbers, unknown = self.without_codes(values[:, :d]).copy(), np.full(n, np.nan)
        lines = [values[:, j] if j < given else unknown for j in range(d, d + count + bool(self.header.groups))]
        for place, j in enumerate(self.masses):
            own = [heap.holds(numbers) for heap in self.heaps if (heap.column, heap.kind) == (j, MASS)]
            lines.insert(count + place, np.arange(1, len(own) + 1) @ np.array(own) + 0 * numbers[:, j])
        lines = [np.nan_to_num(line + start + 1) for line, start in zip(lines, self.bounds, strict=False)]
        lines += [heap.holds(numbers) for heap, _ in self._limits_in_turn]
        for heap in self.heaps:
            numbers[heap.holds(numbers), heap.column] = np.nan
        return numbers, np.array(lines, np.int32) if lines else NO_CODES

    def join(self, numbers: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Rows from their continuous values (n, d) and each learnt variable's level from 0 or NaN, (n, variables)."""
        numbers, count = numbers.copy(), len(self.header.categories)
        for heap in self.limit_heaps:
            numbers[heap.side * (numbers[:, heap.column] - heap.edge) > 0, heap.column] = heap.value
        for (j, masses), own in zip(self.masses.items(), levels.T[count:], strict=True):
            numbers[own > 0, j] = np.array(masses)[own[own > 0].astype(int) - 1]
        return np.hstack([numbers, levels[:, :count], np.full((len(numbers), int(bool(self.header.groups))), np.nan)])

    def indicators(self, codes: np.ndarray) -> np.ndarray:
        """Which levels each row has, (rows, size). A missing cell has its variable's `shares`."""
        marks = np.zeros((codes.shape[1], self.size + 1))
        for line in codes[: self.lines]:
            marks[np.arange(len(line)), line] = 1
        for line, (first, last) in zip(codes, pairwise(self.bounds), strict=False):
            marks[line == 0, first + 1 : last + 1] = self.shares[first:last]
        return marks[:, 1:].copy()

    def limits(self, transform: Transform) -> np.ndarray:
        """`Chunk.limits` for columns under this transform."""
        ones = np.ones(len(self.header.names))
        found = [
            (heap.column, heap.side, transform.forward(heap.edge * ones)[heap.column], share)
            for heap, share in self._limits_in_turn
        ]
        return np.array(found) if found else NO_LIMITS

    def marginal(self, columns: list[int]) -> tuple[Self, np.ndarray]:
        """The coding of some numeric columns alone, and the places of its levels among these."""
        heaps = [heap._replace(column=new) for new, j in enumerate(columns) for heap in self.heaps if heap.column == j]
        names, starts = [self.header.names[j] for j in columns], dict(zip(self.variables, self.bounds, strict=False))
        places = [starts[name] + i for name in names if name in starts for i in range(len(self.variables[name]))]
        limits = [place for j in columns for place, heap in enumerate(self.limit_heaps) if heap.column == j]
        coding = type(self)(Header(names, Naming.NAMES), heaps, self.shares[places], self.censored_shares[limits])
        return coding, np.array(places, int)

    def heap_lines(self) -> list[str]:
        """A sentence on each heaped value."""
        return heap_lines(self.heaps, self.header.names)

    def heap_notes(self) -> list[str]:
        """The same as one warning with the way out, if there is any heap."""
        return [" ".join([*self.heap_lines(), "With heaps=False, every value is taken as it is."])] * bool(self.heaps)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        return {
            "header": self.header._asdict(),
            "heaps": [list(heap) for heap in self.heaps],
            "shares": self.shares.tolist(),
            "censored_shares": self.censored_shares.tolist(),
        }

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        header = Header(**values["header"] | {"naming": Naming(values["header"]["naming"])})
        heaps = [Heap(*heap) for heap in values["heaps"]]
        return cls(header, heaps, np.array(values["shares"], float), np.array(values["censored_shares"], float))


def noise_terms(coding: Coding | None) -> np.ndarray:
    """The log probability of each level code in a noise component, which has the fitted rows' shares and no label."""
    if not coding:
        return np.zeros(1)
    return np.r_[0, np.log(coding.shares[: coding.bounds[-1]].clip(1e-15)), [IMPOSSIBLE] * len(coding.header.groups)]


def chunk_of(values: np.ndarray, transform: Transform, coding: Coding | None, weights: Any = None) -> Chunk:
    """Rows in the user's units as the kernel takes them."""
    if not coding:
        return Chunk.of(transform.columns(values), weights)
    numbers, codes = coding.split(values)
    return Chunk.of(transform.columns(numbers), weights, codes, coding.limits(transform))


def values_of(rows: Chunk, transform: Transform, coding: Coding | None) -> np.ndarray:
    """The inverse of `chunk_of`, but for censored cells and known labels, which come back as missing."""
    numbers = transform.inverse(rows.arrays()[0].T)
    if not coding:
        return numbers
    codes = rows.own_codes[: len(coding.variables)].T
    return coding.join(numbers, np.where(codes > 0, codes - coding.bounds[:-1] - 1, np.nan))


def stated_heaps(coding: Coding | None) -> list[Heap]:
    """The `heaps` under which a fit to other rows of the same table has the same ones."""
    return coding.heaps if coding else []
