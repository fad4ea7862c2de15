"""How a table's cells divide into a continuous part, intervals of it, and discrete variables.

`Coding` lists the table's kinds of column (see `kinds/base.py`) and asks each in turn. Within a cluster the discrete
variables are independent, and one table holds the probabilities of all their levels.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesmix.data.chunk import NO_CODES, NO_LIMITS, Chunk
from bayesmix.data.heaps import Heap, heap_lines, read_heaps
from bayesmix.data.kinds.base import Interval, Kind
from bayesmix.data.kinds.categorical import Category, KnownLabel
from bayesmix.data.kinds.heaped import kinds_of
from bayesmix.data.labels import LABEL, Header, Naming
from bayesmix.data.tables import Table
from bayesmix.data.transform import Transform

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
    """A table's columns, with all that was found or stated about their cells.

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
    def of(cls, table: Table, weights: np.ndarray, heaps: Any) -> Self | None:
        """The coding of a table under the user's argument `heaps`, or None if its cells are plain numbers."""
        header = table.header
        found = read_heaps(heaps, table.values, header, weights)
        if not (found or header.categories or header.groups or header.set_aside):
            return None
        blank = cls(header, found, np.zeros(0), np.zeros(sum(heap.side != 0 for heap in found)))
        return blank.with_counts(blank.count(table.values, weights))

    @cached_property
    def kinds(self) -> list[Kind]:
        """Every kind that the table has. Those with `levels` are in the order of the levels."""
        header = self.header
        kinds: list[Kind] = []
        for column, levels in enumerate(header.categories.values(), start=len(header.names)):
            kinds.append(Category(column, levels))
        kinds += kinds_of(self.heaps, self.censored_shares)
        if header.groups:
            kinds.append(KnownLabel(len(header.coded) - 1, header.groups))
        return kinds

    @cached_property
    def _discrete(self) -> list[Kind]:
        """The kinds that add a discrete variable."""
        return [kind for kind in self.kinds if kind.levels]

    @cached_property
    def _intervals(self) -> list[tuple[Kind, Interval]]:
        """The kinds whose cells are intervals, in the order in which the kernel takes a row's censored cells.

        Its approximation depends a little on that order. So the rarest go first, whatever the order of the columns.
        """
        pairs = [(kind, kind.interval) for kind in self.kinds if kind.interval]
        return sorted(pairs, key=lambda pair: pair[1].share)

    def learnt(self) -> Iterator[tuple[Kind, slice]]:
        """Each kind whose levels' probabilities are learnt, with the places of its levels among all."""
        for kind, (first, last) in zip(self._discrete, pairwise(self.bounds), strict=False):
            yield kind, slice(first, last)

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
        columns = np.array([heap.column for heap in self.heaps if heap.side], int)
        censored = counts.heaps[is_limit]
        cells = counts.measured + np.bincount(columns, censored, len(counts.measured))
        return replace(
            self,
            heaps=[heap._replace(rows=round(rows)) for heap, rows in zip(self.heaps, counts.heaps, strict=True)],
            shares=counts.levels / totals[variable_of].clip(1e-300),
            censored_shares=censored / cells[columns].clip(1e-300),
        )

    @cached_property
    def variables(self) -> dict[str, list[Any]]:
        """The levels of each variable whose probabilities are learnt."""
        return {self.header.coded[kind.column]: kind.levels for kind in self._discrete if kind.is_learnt}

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
        return len(self._discrete)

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
        return _blanked(values, [kind for kind in self.kinds if kind.is_missing])

    def without_intervals(self, values: np.ndarray) -> np.ndarray:
        """Rows with NaN in place of each cell that is an interval."""
        return _blanked(values, [kind for kind, _ in self._intervals])

    def without_levels(self, values: np.ndarray) -> np.ndarray:
        """Rows with NaN in place of each number that is a level of a discrete variable."""
        return _blanked(values, self._discrete)

    def split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The continuous part (n, d) of rows as a `Table` has them, and their `Chunk.codes`.

        Discrete columns that `values` lacks are missing.
        """
        values = self.without_codes(values)
        codes = [
            np.nan_to_num(kind.level_of(values) + first + 1)
            for kind, first in zip(self._discrete, self.bounds, strict=False)
        ]
        codes += [kind.holds(values) for kind, _ in self._intervals]
        numbers = values[:, : len(self.header.names)].copy()
        for kind in self.kinds:
            if kind.column < numbers.shape[1]:
                numbers[kind.holds(values), kind.column] = np.nan
        return numbers, np.array(codes, np.int32) if codes else NO_CODES

    def _whole_rows(self, numbers: np.ndarray) -> np.ndarray:
        """Rows that have these latent values (n, d) as they would be recorded, with no level yet."""
        rows = np.full((len(numbers), len(self.header.coded)), np.nan)
        rows[:, : numbers.shape[1]] = numbers
        for kind, _ in self._intervals:
            kind.record(rows, np.full(len(rows), np.nan))
        return rows

    def join(self, numbers: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Rows from their latent values (n, d) and each learnt variable's level from 0 or NaN, (n, variables)."""
        rows = self._whole_rows(numbers)
        for (kind, _), level in zip(self.learnt(), levels.T, strict=True):
            kind.record(rows, level)
        return rows

    def imputed(self, means: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """The best guess at rows' cells, from their latent means (n, d) and the levels' probabilities (n, size)."""
        rows = self._whole_rows(means)
        for kind, places in self.learnt():
            kind.impute(rows, probabilities[:, places])
        return rows

    def continuous_shares(self, probabilities: np.ndarray) -> np.ndarray:
        """The probability (..., d) that a numeric cell is no level of a discrete variable, given theirs (..., size)."""
        shares = np.ones((*probabilities.shape[:-1], len(self.header.names)))
        for kind, places in self.learnt():
            if kind.column < shares.shape[-1]:
                shares[..., kind.column] *= kind.continuous_share(probabilities[..., places])
        return shares

    def indicators(self, codes: np.ndarray) -> np.ndarray:
        """Which levels each row has, (rows, size). A missing cell has its variable's `shares`."""
        marks = np.zeros((codes.shape[1], self.size + 1))
        for line in codes[: self.lines]:
            marks[np.arange(len(line)), line] = 1
        for line, (first, last) in zip(codes, pairwise(self.bounds), strict=False):
            marks[line == 0, first + 1 : last + 1] = self.shares[first:last]
        return marks[:, 1:].copy()

    @property
    def edges(self) -> np.ndarray:
        """Where each numeric column's lowest and highest interval begins, or NaN, (2, d)."""
        edges = np.full((2, len(self.header.names)), np.nan)
        for kind, interval in self._intervals:
            edges[int(interval.side > 0), kind.column] = interval.edge
        return edges

    def limits(self, transform: Transform) -> np.ndarray:
        """`Chunk.limits` for columns under this transform."""
        ones = np.ones(len(self.header.names))
        found = [
            (kind.column, side, transform.forward(edge * ones)[kind.column], share)
            for kind, (side, edge, share) in self._intervals
        ]
        return np.array(found) if found else NO_LIMITS

    def marginal(self, columns: list[int]) -> tuple[Self, np.ndarray]:
        """The coding of some numeric columns alone, and the places of its levels among these."""
        heaps = [heap._replace(column=new) for new, j in enumerate(columns) for heap in self.heaps if heap.column == j]
        names, starts = [self.header.names[j] for j in columns], dict(zip(self.variables, self.bounds, strict=False))
        places = [starts[name] + i for name in names if name in starts for i in range(len(self.variables[name]))]
        censored_columns = [heap.column for heap in self.heaps if heap.side]
        limits = [place for j in columns for place, column in enumerate(censored_columns) if column == j]
        coding = type(self)(Header(names, Naming.NAMES), heaps, self.shares[places], self.censored_shares[limits])
        return coding, np.array(places, int)

    @property
    def special_values(self) -> list[tuple[str, float]]:
        """Each number that is not taken as it is, with its column. Densities compare only if these agree."""
        return [(self.header.names[heap.column], heap.value) for heap in self.heaps]

    def sentences(self) -> list[str]:
        """A sentence on each value that is not taken as it is."""
        return heap_lines(self.heaps, self.header.names)

    def notes(self) -> list[str]:
        """The same as one warning with the way out, if there is any such value."""
        if not self.heaps:
            return []
        return [" ".join([*self.sentences(), "With heaps=False, every value is taken as it is."])]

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


def _blanked(values: np.ndarray, kinds: list[Kind]) -> np.ndarray:
    """Rows with NaN for the cells that these kinds hold. They are copied only if there is any kind."""
    blanked = values.copy() if kinds else values
    for kind in kinds:
        if kind.column < values.shape[1]:
            blanked[kind.holds(values), kind.column] = np.nan
    return blanked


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


def column_arguments(coding: Coding | None) -> dict[str, Any]:
    """The estimator's arguments under which other rows of the same table are read in the same way."""
    return {"heaps": coding.heaps if coding else []}
