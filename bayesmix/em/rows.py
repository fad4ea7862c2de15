"""The rows that EM passes over, when they are in memory. `bayesmix.em.partitioned` has their Dask counterpart."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from bayesmix.core.interrupts import check_interrupt
from bayesmix.core.parallel import Mapper, serial
from bayesmix.data.chunk import Chunk
from bayesmix.data.prepare import Data
from bayesmix.mixture.kernel import BLOCK, accumulate
from bayesmix.mixture.records import Factored, Statistics

type Offsets = Callable[[Chunk], np.ndarray]  # Makes the kernel's offsets a chunk at a time, so that memory stays flat.

_MOST_SORTED = 100_000
_OF_EACH_LEVEL = 10  # Rows in a sample


def divide(rows: Chunk) -> list[Chunk]:
    """Chunks of about a millisecond's work. They depend on the data alone, so no sum depends on the workers."""
    d, n = rows.columns.shape
    size = max(2**22 // (d * d + 50 + 2 * len(rows.codes)) // BLOCK, 8) * BLOCK
    return [rows._replace(start=start, stop=min(start + size, n)) for start in range(0, n, size)]


def _accumulate_each(mixtures: Sequence[tuple[Factored, Offsets]], part: Chunk) -> list[Statistics]:
    found = []
    for mixture, offsets in mixtures:
        check_interrupt()
        found.append(accumulate(part, mixture, offsets(part)))
    return found


def _add(first: list[Statistics], second: list[Statistics]) -> list[Statistics]:
    return [Statistics._make(map(operator.add, *pair)) for pair in zip(first, second, strict=True)]


def _draw(rate: float, variances: np.ndarray, least: np.ndarray, phase: float, part: Chunk) -> list[Chunk]:
    columns, weights = part.arrays()
    remoteness = np.nansum(np.square(columns) / variances[:, None], axis=0) / max(len(columns), 1)
    chances = rate * (2 + remoteness) / 3
    for line in part.level_codes:
        chances = np.maximum(chances, least[line])
    chances = np.minimum(chances * weights, 1)
    rows = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + phase), prepend=0))
    return [part.take(rows)._replace(weights=weights[rows] / chances[rows])]


class Rows:
    """Scaled rows, with sums over their parts.

    Attributes
    ----------
    n : float
        The total weight.
    count : int
        The number of rows held.
    whole : Chunk or None
        All the rows, if they are few enough for the compiled loop to pass over them on one thread.
    """

    def __init__(self, rows: Chunk) -> None:
        self.count, self.missing = rows.stop, rows.missing
        self.n = float(rows.weights.sum() if len(rows.weights) else self.count)
        self.parts: list[Any] = divide(rows)
        self.whole = rows if len(self.parts) <= 2 else None

    @staticmethod
    def from_data(data: Data) -> "Rows":
        """The informative rows. Unless they are many, they are sorted and duplicates become weights.

        That makes a fit independent of the rows' order, and the same for weights as for repeated rows. Sorting by
        missing cells first lets the kernel share its work among rows.
        """
        rows, columns, weights = data.chunk, data.columns, data.weights
        d, n = columns.shape
        useful = weights > 0 if len(weights) else np.ones(n, dtype=bool)
        pattern, position = np.zeros(n if data.missing else 0, np.float32), np.zeros(n if n <= _MOST_SORTED else 0)
        empty, numbers = np.full(n, data.missing or not d), np.random.default_rng(0).uniform(1, 2, d + len(data.codes))
        for column, number in zip(columns, numbers, strict=False):
            if data.missing:
                absent = np.isnan(column)
                pattern += np.float32(number) * absent
                empty &= absent
            if len(position):
                position += number * np.nan_to_num(column)
        for line, number in zip(data.codes, numbers[d:], strict=True):
            empty &= line == 0
            position += number * line[: len(position)]
        useful &= ~empty
        keys = [key for key in (position, pattern) if len(key)]
        if not keys and useful.all():
            return Rows(rows)
        order = np.lexsort(keys) if keys else np.arange(n)
        order = order if useful.all() else order[useful[order]]
        if not len(position):  # Too large to hold twice: rearrange in place.
            flat, rows = columns.reshape(-1), rows._replace(columns=columns[:0]).take(order)
            for j in range(d):
                flat[j * len(order) : (j + 1) * len(order)] = columns[j, order]
            return Rows(rows._replace(columns=flat[: d * len(order)].reshape(d, len(order))))
        bits = np.nan_to_num((rows := rows.take(order)).cells(), nan=np.inf)
        firsts = np.flatnonzero(np.append(True, (bits[:, 1:] != bits[:, :-1]).any(axis=0)))
        if len(firsts) < len(order):
            rows = rows.take(firsts)._replace(weights=np.add.reduceat(rows.arrays()[1], firsts))
        return Rows(rows._replace(missing=bool(np.isnan(rows.columns).any())))

    def reduce[T](self, function: Callable[[Chunk], T], combine: Callable[[T, T], T], mapper: Mapper = serial) -> T:
        """Apply `function` to every part, and combine the results in order."""
        total = None
        for first in range(0, len(self.parts), 32):  # In batches, which bounds the results that wait.
            for result in mapper(function, self.parts[first : first + 32]):
                total = result if total is None else combine(total, result)
        assert total is not None
        return total

    def statistics(self, mixtures: Sequence[tuple[Factored, Offsets]], mapper: Mapper = serial) -> list[Statistics]:
        """The kernel's statistics for several mixtures, from one pass over the rows."""
        return self.reduce(partial(_accumulate_each, mixtures), _add, mapper)

    def sample(self, size: int, variances: np.ndarray, shares: np.ndarray, rng: np.random.Generator) -> "Rows":
        """About `size` rows, weighted to stand for all, given the columns' variances and the levels' shares.

        Remote rows are drawn more often, so that a small, distant group is not missed (Bachem, Lucic and Krause 2018).
        So are those of a rare level.
        """
        if self.whole is not None and self.count <= 1.5 * size:
            return self
        rate = size / self.n if self.count > 1.5 * size else 1e100
        least = np.r_[0, _OF_EACH_LEVEL / (self.n * shares).clip(1e-100)]
        rows = Chunk.joined(self.reduce(partial(_draw, rate, variances, least, rng.random()), list.__add__))
        weights = rows.weights * (self.n / rows.weights.sum())
        return Rows(rows._replace(weights=weights, missing=self.missing)).on_one_thread()

    def on_one_thread(self) -> "Rows":
        """These rows, to be passed over whole however many they are."""
        self.whole = self.parts[0]._replace(stop=self.count)
        return self
