"""The rows that EM passes over, when they are in memory. `bayesmix.em.partitioned` has their Dask counterpart."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesmix.core.data import Data
from bayesmix.core.kernel import BLOCK, sweep
from bayesmix.core.linalg import precision_factors
from bayesmix.core.parallel import Mapper, check_interrupt, serial

type Statistics = tuple[float, float, np.ndarray, np.ndarray, np.ndarray]

_MOST_SORTED = 100_000
_NOTHING = np.zeros((0, 0))


class Request(NamedTuple):
    """A mixture as the kernel takes it."""

    log_weights: np.ndarray
    means: np.ndarray
    factors: np.ndarray
    log_widths: np.ndarray

    @staticmethod
    def of(weights: np.ndarray, means: np.ndarray, covariances: np.ndarray, log_widths: np.ndarray) -> "Request":
        """From weights, means and covariances (K, d, d), or (K, d, 1) for diagonal ones."""
        factors = covariances**-0.5 if covariances.shape[2] == 1 else precision_factors(covariances)
        with np.errstate(divide="ignore"):
            return Request(np.log(weights), np.array(means, order="C"), np.ascontiguousarray(factors), log_widths)


class Part(NamedTuple):
    """The rows from `start` to `stop` of scaled `columns` (d, n), with `weights` (n,) or none."""

    columns: np.ndarray
    weights: np.ndarray
    missing: bool
    start: int
    stop: int

    def sweep(self, request: Request, out: np.ndarray = _NOTHING) -> Statistics:
        """The kernel's statistics, or its log densities in `out`."""
        check_interrupt()
        log_weights, means, factors, log_widths = request
        rows = self.columns, self.start, self.stop, self.weights
        return sweep(*rows, log_weights, means, factors, factors.shape[2] == 1, self.missing, log_widths, out)

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The part's own columns and weights."""
        rows = slice(self.start, self.stop)
        return self.columns[:, rows], self.weights[rows] if len(self.weights) else np.ones(self.stop - self.start)


def divide(columns: np.ndarray, weights: np.ndarray, missing: bool) -> list[Part]:
    """Parts of about a millisecond's work. They depend on the data alone, so no sum depends on the workers."""
    d, n = columns.shape
    size = max(2**22 // (d * d + 50) // BLOCK, 8) * BLOCK
    return [Part(columns, weights, missing, start, min(start + size, n)) for start in range(0, n, size)]


def _sweep_all(requests: Sequence[Request], part: Part) -> list[Statistics]:
    return [part.sweep(request) for request in requests]


def _add(first: list[Any], second: list[Any]) -> list[Any]:
    return [tuple(a + b for a, b in zip(*pair, strict=True)) for pair in zip(first, second, strict=True)]


def _draw(rate: float, variances: np.ndarray, phase: float, part: Part) -> list[tuple[np.ndarray, np.ndarray]]:
    columns, weights = part.arrays()
    remoteness = np.nansum(np.square(columns) / variances[:, None], axis=0) / len(columns)
    chances = np.minimum(rate * weights * (2 + remoteness) / 3, 1)
    rows = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + phase), prepend=0))
    return [(columns[:, rows], weights[rows] / chances[rows])]


class Rows:
    """Scaled rows, with sums over their parts.

    Attributes
    ----------
    n : float
        The total weight.
    count : int
        The number of rows held.
    whole : Part or None
        All the rows, if they are few enough for the compiled loop to pass over them on one thread.
    """

    def __init__(self, columns: np.ndarray, weights: np.ndarray, missing: bool) -> None:
        self.count, self.missing = columns.shape[1], missing
        self.n = float(weights.sum() if len(weights) else self.count)
        self.parts: list[Any] = divide(columns, weights, missing)
        self.whole = Part(columns, weights, missing, 0, self.count) if len(self.parts) <= 2 else None

    @staticmethod
    def from_data(data: Data) -> "Rows":
        """The informative rows. Unless they are many, they are sorted and duplicates become weights.

        That makes a fit independent of the rows' order, and the same for weights as for repeated rows. Sorting by
        missing cells first lets the kernel share its work among rows.
        """
        columns, weights = data.columns, data.weights
        d, n = columns.shape
        useful = weights > 0 if len(weights) else np.ones(n, dtype=bool)
        pattern, position = np.zeros(n if data.missing else 0, np.float32), np.zeros(n if n <= _MOST_SORTED else 0)
        empty = np.full(n, data.missing)
        for column, number in zip(columns, np.random.default_rng(0).uniform(1, 2, (d,)), strict=True):
            if data.missing:
                absent = np.isnan(column)
                pattern += np.float32(number) * absent
                empty &= absent
            if len(position):
                position += number * np.nan_to_num(column)
        useful &= ~empty
        keys = [key for key in (position, pattern) if len(key)]
        if not keys and useful.all():
            return Rows(columns, weights, False)
        order = np.lexsort(keys) if keys else np.arange(n)
        order = order if useful.all() else order[useful[order]]
        weights = weights[order] if len(weights) else weights
        if not len(position):  # Too large to hold twice: rearrange in place.
            flat = columns.reshape(-1)
            for j in range(d):
                flat[j * len(order) : (j + 1) * len(order)] = columns[j, order]
            return Rows(flat[: d * len(order)].reshape(d, -1), weights, data.missing)
        columns = columns.take(order, axis=1)
        bits = np.nan_to_num(columns, nan=np.inf)
        firsts = np.flatnonzero(np.append(True, (bits[:, 1:] != bits[:, :-1]).any(axis=0)))
        if len(firsts) < len(order):
            weights = np.add.reduceat(weights if len(weights) else np.ones(len(order)), firsts)
            columns = columns.take(firsts, axis=1)
        return Rows(columns, weights, bool(np.isnan(columns).any()))

    def reduce[T](self, function: Callable[[Part], T], combine: Callable[[T, T], T], mapper: Mapper = serial) -> T:
        """Apply `function` to every part, and combine the results in order."""
        total = None
        for first in range(0, len(self.parts), 32):  # In batches, which bounds the results that wait.
            for result in mapper(function, self.parts[first : first + 32]):
                total = result if total is None else combine(total, result)
        assert total is not None
        return total

    def statistics(self, requests: Sequence[Request], mapper: Mapper = serial) -> list[Statistics]:
        """The kernel's statistics for several mixtures, from one pass over the rows."""
        return self.reduce(partial(_sweep_all, requests), _add, mapper)

    def sample(self, size: int, variances: np.ndarray, rng: np.random.Generator) -> "Rows":
        """About `size` rows, weighted to stand for all.

        Remote rows are drawn more often, so that a small, distant group is not missed (Bachem, Lucic and Krause 2018).
        """
        if self.whole is not None and self.count <= 1.5 * size:
            return self
        rate = size / self.n if self.count > 1.5 * size else 1e100
        drawn = self.reduce(partial(_draw, rate, variances, rng.random()), list.__add__)
        columns, weights = (np.ascontiguousarray(np.hstack(arrays)) for arrays in zip(*drawn, strict=True))
        return Rows(columns, weights * (self.n / weights.sum()), self.missing).on_one_thread()

    def on_one_thread(self) -> "Rows":
        """These rows, to be passed over whole however many they are."""
        self.whole = self.parts[0]._replace(stop=self.count)
        return self
