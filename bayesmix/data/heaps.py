"""Values on which a column's rows pile up: codes for a missing cell, point masses, floors and ceilings."""

import re
from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.special import ndtri

from bayesmix.core.arguments import check_choice, check_number
from bayesmix.core.display import counted, joined
from bayesmix.core.thresholds import (
    HEAP_FEWEST_LEVELS,
    HEAP_FEWEST_ROWS,
    HEAP_LEAST_SHARE,
    HEAP_MANY_LEVELS,
    SCALE_END_SHARE,
)
from bayesmix.data.labels import Header
from bayesmix.data.rounding import item_step
from bayesmix.data.tally import Tally

MISSING, MASS, FLOOR, CEILING = KINDS = ("missing", "mass", "floor", "ceiling")
_TREATMENTS = {
    MISSING: "lies far outside the other values, and is taken for a missing cell",
    MASS: "is a point mass, with a probability in each cluster",
    FLOOR: "is a floor: the true values are taken to lie below those that were measured",
    CEILING: "is a ceiling: the true values are taken to lie above those that were measured",
}
_USUAL_CODE = re.compile(r"-?(9+[6-9]|7{2,}|8{2,}|9{2,}\.9+)")


def _in_other_precision(value: float) -> float:
    """A decimal such as 99.9 as single precision stores it, or the reverse. Any other value is left as it is."""
    with np.errstate(over="ignore"):
        single = np.float32(value)
    decimal = float(str(single))
    if value == decimal:
        return float(single)
    return decimal if value == float(single) and value % 1 else value


class Heap(NamedTuple):
    """The `rows` that lie within `reach` of one `value` of a numeric `column`, and how they are treated.

    A rounded value stands for a stretch, so a floor or ceiling begins at its `edge`, halfway to the next value.
    """

    column: int
    value: float
    kind: str
    edge: float
    rows: int = 0
    reach: float = 0.0

    def holds(self, values: np.ndarray) -> np.ndarray:
        """Which rows of `values` (n, columns) lie on the heap."""
        cells = values[:, self.column]
        return (np.abs(cells - self.value) <= self.reach) | (cells == _in_other_precision(self.value))

    @property
    def side(self) -> int:
        """-1 for a floor, 1 for a ceiling, and otherwise 0."""
        return (self.kind == CEILING) - (self.kind == FLOOR)


def _codes(levels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Which levels are codes: up to three far ones at either end, like 999 or else repeated whole numbers."""

    def are_codes(outer: slice, gap: float, inner: np.ndarray) -> bool:
        values, span = levels[outer], inner[-1] - inner[0]
        if not len(values) or not values.all():
            return not len(values)
        most = counts[outer].max()
        if all(
            _USUAL_CODE.fullmatch(np.format_float_positional(value, 3, trim="-")) or (abs(value) == 9 and most >= 5)
            for value in values
        ):
            return bool(gap > span * (0.5 if most >= 3 else 3) and (most >= 2 or np.abs(values).min() >= 999))
        is_far = gap > span * (3 if values[-1] < 0 else 10) and values[0] != 1 and not (values % 1).any()
        return bool(is_far and counts[outer].min() >= 3 and len(inner) >= max(4, 2 * len(values) + 1))

    for low, high in sorted(product(range(4), repeat=2), key=sum, reverse=True):
        if len(inner := levels[low : (last := len(levels) - high)]) >= 2 and (
            are_codes(slice(low), inner[0] - levels[max(low - 1, 0)], inner)
            and are_codes(slice(last, None), levels[min(last, len(levels) - 1)] - inner[-1], inner)
        ):
            return (levels < inner[0]) | (levels > inner[-1])
    return np.zeros(len(levels), bool)


def _gathered(levels: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The levels and counts with each smeared value as one, and the levels' reach.

    A value that was filled in before the rows were rescaled, as to percentages, comes out all but equal in each of
    them.
    """
    gaps, spread = np.diff(levels), np.subtract(*levels[[3 * len(levels) // 4, len(levels) // 4]])
    firsts = np.flatnonzero(np.r_[True, gaps > 1e-3 * spread])
    lasts, around = np.r_[firsts[1:], len(levels)] - 1, np.r_[np.inf, gaps, np.inf]
    spans, apart = levels[lasts] - levels[firsts], np.minimum(around[firsts], around[lasts + 1])
    is_smeared = (lasts - firsts >= 7) & (20 * spans < apart) & (apart < spread / 2)
    if not 0 < (lasts - firsts)[is_smeared].sum() < len(levels) / 2:  # Or else the column is one of tight groups.
        return levels, counts, np.zeros(len(levels))
    is_inside = is_smeared.repeat(lasts - firsts + 1)
    firsts = np.union1d(firsts, np.flatnonzero(~is_inside))
    spans = np.maximum.reduceat(levels, firsts) - levels[firsts]
    return levels[firsts] + spans / 2, np.add.reduceat(counts, firsts), spans


def _stands_out(levels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Which levels have far more rows than any of their neighbours, or lie at one end with no neighbour near.

    The neighbours reach far enough to take in other round numbers, so that a liking for those makes no heap. The two
    ends are nobody's neighbours, or a floor could hide a ceiling.
    """
    reach, inner = max(10, len(counts) // 10), np.r_[0, counts[1:-1], 0]
    window = maximum_filter1d(np.pad(inner, reach), reach, origin=-(reach // 2), mode="constant")
    rival = np.maximum(window[: len(counts)], window[reach + 1 :][: len(counts)])
    bar = 2 * rival + 6 * np.sqrt(rival)
    bar = bar if len(counts) >= HEAP_MANY_LEVELS else np.maximum(bar, 4 * rival)
    for end, (own, *others), near in (0, levels[:7], counts[1:7].max()), (-1, levels[:-8:-1], counts[-7:-1].max()):
        if abs(own - others[0]) > 2 * abs(others[0] - others[-1]):
            bar[end] = min(bar[end], HEAP_FEWEST_ROWS)
        if len(counts) >= HEAP_MANY_LEVELS:  # Where a tail should thin out, less stands out.
            bar[end] = min(bar[end], 2 * near + 3 * near**0.5)
    return (counts >= bar) & (counts >= HEAP_LEAST_SHARE * counts.sum())


def _is_limit(distances: np.ndarray, counts: np.ndarray, share: float, is_zero: bool) -> bool:
    """Whether the other values run up to a heap at one end, as a censored normal's would.

    They lie at these sorted `distances` from it. Zeros beside skewed amounts are no floor, but a state of their own.
    """
    parts = np.array([0, 0.1, 0.5, 0.95])
    quantiles = np.interp(parts[1:], (counts.cumsum() - counts / 2) / counts.sum(), distances)
    near, middle, far = np.diff(quantiles, prepend=0) / np.diff(ndtri(share + (1 - share) * parts))
    return bool(near <= 1.6 * middle and far <= 1.5 * middle if is_zero else near <= 2.5 * middle)


def _copies(value: float, j: int, values: np.ndarray, weights: np.ndarray, tallies: list[Tally]) -> float:
    """How many of the rows that have this value in column `j` are only copies of one record.

    Equal rows are one record if they agree in several cells, and among those is a value that few other rows have. A
    column's ends prove nothing, since the rows at one ceiling are often those at another.
    """
    is_on = values[:, j] == value
    rows, kinds = np.unique(np.nan_to_num(values[is_on], nan=np.inf), axis=0, return_inverse=True)
    counts = np.bincount(kinds, weights[is_on] if len(weights) else None)
    row, count = rows[counts.argmax()], counts.max()
    measured, telling = 0, 0
    for cell, tally in zip(row, tallies, strict=True):
        for place in np.flatnonzero(tally.levels == cell):
            measured += 1
            if 0 < place < len(tally.levels) - 1 and count > tally.counts[place] / 2:
                telling += 1
    return float(count - 1) if measured > 1 and telling else 0.0


def _piles(j: int, values: np.ndarray, weights: np.ndarray, tallies: list[Tally]) -> list[Heap]:
    """The point masses, floors and ceilings of column `j`, given all columns' tallies without their codes."""
    if len(tallies[j].levels) < HEAP_FEWEST_LEVELS:
        return []
    levels, counts, reaches = _gathered(*tallies[j])
    if len(levels) < HEAP_FEWEST_LEVELS or counts.max() < 5:
        return []
    heaped, found = _stands_out(levels, counts), []
    if is_scale := bool(item_step(levels, counts)):  # Its inner whole numbers are rounding, and its ends are limits.
        is_full = (counts >= max(HEAP_FEWEST_ROWS, SCALE_END_SHARE * counts.sum())) & (levels % 1 == 0)
        heaped |= is_full
        heaped[1:-1] = False
    elif heaped.any():
        records = counts.astype(float)  # One record that is repeated makes no heap, unless of zeros or codes.
        for place in np.flatnonzero(heaped & ((levels > 0) | (levels % 1 > 0)) & (reaches == 0)):
            records[place] -= _copies(levels[place], j, values, weights, tallies)
        heaped &= _stands_out(levels, records)
    rest = levels[~heaped]
    for value, count, reach in zip(levels[heaped].tolist(), counts[heaped], reaches[heaped].tolist(), strict=True):
        kind, order = MASS, slice(None, None, 1 if value < rest[0] else -1)
        distances, edge = np.abs(rest[order] - value), value
        others_of = counts[~heaped][order], count / counts.sum(), value == 0
        if is_scale and distances[0] < 1:
            kind = FLOOR if value < rest[0] else CEILING
        elif value < 0 <= rest[0] and value % 1 == 0:
            kind = MISSING
        elif 0 < 2 * value <= rest[0] < 2.1 * value and _is_limit(distances - value, *others_of):
            kind, edge = FLOOR, 2 * value  # What is below a limit of detection is often recorded as half of it.
        elif value in (levels[0], levels[-1]) and _is_limit(distances, *others_of):
            kind = FLOOR if value < rest[0] else CEILING
        found.append(Heap(j, value, kind, edge, 0, reach))
    return found


def _found(values: np.ndarray, weights: np.ndarray) -> list[Heap]:
    """The heaps of numeric rows (n, d)."""
    found, tallies = [], []
    for j, column in enumerate(values.T):
        tally = Tally.of(column, weights)
        is_code = _codes(*tally)
        found += [Heap(j, value, MISSING, value) for value in tally.levels[is_code].tolist()]
        tallies.append(tally.take(~is_code) if is_code.any() else tally)
    for j in range(len(tallies)):
        found += _piles(j, values, weights, tallies)
    return found


def _stated(heaps: Any, header: Header, values: np.ndarray) -> list[Heap]:
    """The heaps that a dict states."""
    if not isinstance(heaps, Mapping) or not all(isinstance(kinds, Mapping) for kinds in heaps.values()):
        raise ValueError(f"heaps must be True, False, or a dict such as {{'pay': {{-9: 'missing'}}}}; got {heaps!r}.")
    found = []
    for label, kinds in heaps.items():
        j = header.place("heaps", label)
        for value, kind in kinds.items():
            value = check_number("A value in heaps", float(value) if isinstance(value, str) else value, -np.inf)
            with np.errstate(over="ignore"):
                cells, single = values[:, j], float(np.float32(value))
                is_single = np.array_equal(cells, cells.astype(np.float32), equal_nan=True)
            if is_single and value % 1 == 0 and (cells == single).any():  # Such a column holds 99999999 as 1e8.
                value = single
            found.append(Heap(j, value, check_choice("A kind in heaps", kind, KINDS), value))
    return found


def _with_edge(heap: Heap, others: np.ndarray) -> Heap:
    """A floor or ceiling with its edge, given the column's values off all heaps; or a point mass if it is no end."""
    nearest = heap.side * np.fmax.reduce(heap.side * others, initial=-np.inf)
    if not (np.isfinite(nearest) and heap.side * (nearest - heap.value) < 0):
        return heap._replace(kind=MASS)
    return heap if heap.edge != heap.value else heap._replace(edge=float(heap.value + nearest) / 2)


def read_heaps(heaps: Any, values: np.ndarray, header: Header, weights: np.ndarray) -> list[Heap]:
    """The heaps that the argument `heaps` finds or states in the numeric columns of `values` (n, columns).

    A list is another fit's, and is kept. Whole `weights` count as repeated rows. The heaps' `rows` are left for
    `Coding` to count.
    """
    if isinstance(heaps, list):
        return [Heap(*heap) for heap in heaps]
    is_stated = not isinstance(heaps, bool | np.bool_)
    if not (is_stated or heaps):
        return []
    values = values[:, : len(header.names)]
    if len(weights) and not weights.all():
        values, weights = values[weights > 0], weights[weights > 0]
    if (weights % 1).any():
        weights = np.zeros(0)
    found = sorted(_stated(heaps, header, values) if is_stated else _found(values, weights))
    for place, heap in enumerate(found):
        if not heap.side:
            continue
        is_heaped = np.any([own.holds(values) for own in found if own.column == heap.column], axis=0)
        others = values[~is_heaped, heap.column]
        if is_stated and (beyond := others[heap.side * (others - heap.value) > 0]).size:
            name, farthest = header.names[heap.column], beyond.max() if heap.side > 0 else beyond.min()
            raise ValueError(f"Column {name!r} reaches {farthest:g}, so {heap.value:g} is not its {heap.kind}.")
        found[place] = _with_edge(heap, others)
    return found


def _written(value: float) -> str:
    """A value as its user wrote it, whichever precision stored it."""
    return min(f"{value:.10g}", f"{_in_other_precision(value):.10g}", key=len)


def heap_lines(heaps: list[Heap], names: list[str]) -> list[str]:
    """A sentence on each value that is heaped, with its columns."""
    places: dict[tuple[str, str], list[str]] = {}
    for heap in heaps:
        value = f"{heap.value:.3g}, give or take {heap.reach:.1g}," if heap.reach else _written(heap.value)
        places.setdefault((value, heap.kind), []).append(f"{names[heap.column]!r} ({counted(heap.rows, 'row')})")
    return [
        f"In column{'s' * (len(columns) > 1)} {joined(columns)}, the value {value} {_TREATMENTS[kind]}."
        for (value, kind), columns in places.items()
    ]
