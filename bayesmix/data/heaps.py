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
from bayesmix.data.labels import Header, Naming
from bayesmix.data.rounding import item_step, thin

MISSING, MASS, FLOOR, CEILING = KINDS = ("missing", "mass", "floor", "ceiling")
_TREATMENTS = {
    MISSING: "lies far outside the other values, and is taken for a missing cell",
    MASS: "is a point mass, with a probability in each cluster",
    FLOOR: "is a floor: the true values are taken to lie below those that were measured",
    CEILING: "is a ceiling: the true values are taken to lie above those that were measured",
}
_FEWEST_LEVELS, _MANY_LEVELS, _FEWEST_ROWS = 7, 30, 8
_LEAST_SHARE, _SCALE_END = 0.005, 0.05
_USUAL_CODE = re.compile(r"-?(9+[6-9]|7{2,}|8{2,}|9{2,}\.9+)")


class Heap(NamedTuple):
    """The `rows` that lie within `reach` of one `value` of a numeric `column`, and how they are treated.

    A rounded value stands for a stretch, so a floor or ceiling begins at its `edge`, halfway to the next value.
    """

    column: int
    value: float
    kind: str
    edge: float
    rows: int
    reach: float = 0.0

    def holds(self, values: np.ndarray) -> np.ndarray:
        """Which rows of `values` (n, columns) lie on the heap."""
        return np.abs(values[:, self.column] - self.value) <= self.reach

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
    bar = bar if len(counts) >= _MANY_LEVELS else np.maximum(bar, 4 * rival)
    for end, (own, *others), near in (0, levels[:7], counts[1:7].max()), (-1, levels[:-8:-1], counts[-7:-1].max()):
        if abs(own - others[0]) > 2 * abs(others[0] - others[-1]):
            bar[end] = min(bar[end], _FEWEST_ROWS)
        if len(counts) >= _MANY_LEVELS:  # Where a tail should thin out, less stands out.
            bar[end] = min(bar[end], 2 * near + 3 * near**0.5)
    return (counts >= bar) & (counts >= _LEAST_SHARE * counts.sum())


def _is_limit(distances: np.ndarray, counts: np.ndarray, share: float, is_zero: bool) -> bool:
    """Whether the other values run up to a heap at one end, as a censored normal's would.

    They lie at these sorted `distances` from it. Zeros beside skewed amounts are no floor, but a state of their own.
    """
    parts = np.array([0, 0.1, 0.5, 0.95])
    quantiles = np.interp(parts[1:], (counts.cumsum() - counts / 2) / counts.sum(), distances)
    near, middle, far = np.diff(quantiles, prepend=0) / np.diff(ndtri(share + (1 - share) * parts))
    return bool(near <= 1.6 * middle and far <= 1.5 * middle if is_zero else near <= 2.5 * middle)


def _most_repeated(rows: np.ndarray, weights: np.ndarray) -> float:
    """The count or weight of the commonest of some rows."""
    kinds = np.unique(np.nan_to_num(rows), axis=0, return_inverse=True)[1]
    return float(np.bincount(kinds, weights if len(weights) else None).max())


def _find(j: int, values: np.ndarray, weights: np.ndarray) -> list[Heap]:
    """The heaps of column `j` of some rows. Their edges and rows are left to fill in."""
    kept = ~np.isnan(values[:, j]) & (weights > 0 if len(weights) else True)
    column, weights = values[kept, j], weights[kept] if len(weights) else weights
    levels, ties = np.unique(column, return_counts=True)
    counts: np.ndarray = np.bincount(np.searchsorted(levels, column), weights) if len(weights) else ties
    if len(levels) < 3:
        return []
    codes = _codes(levels, counts)
    found = [Heap(j, value, MISSING, value, 0) for value in levels[codes].tolist()]
    levels, counts, reaches = _gathered(levels[~codes], counts[~codes])
    if len(levels) < _FEWEST_LEVELS or counts.max() < 5:
        return found
    heaped = _stands_out(levels, counts)
    if is_scale := bool(item_step(levels, counts)):  # Its inner whole numbers are rounding, and its ends are limits.
        is_full = (counts >= max(_FEWEST_ROWS, _SCALE_END * counts.sum())) & (levels % 1 == 0)
        heaped |= is_full
        heaped[1:-1] = False
    elif heaped.any() and (values.shape[1] > 1 or len(weights)):
        others = counts.astype(float)  # One row that is repeated or heavy makes no heap, unless of zeros or codes.
        for place in np.flatnonzero(heaped & ((levels > 0) | (levels % 1 > 0)) & (reaches == 0)):
            own = column == levels[place]
            others[place] -= _most_repeated(values[kept][own], weights[own] if len(weights) else weights) - 1
        heaped &= _stands_out(levels, others)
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


def _stated(heaps: Any, header: Header) -> list[Heap]:
    """The heaps that a dict states."""
    if not isinstance(heaps, Mapping) or not all(isinstance(values, Mapping) for values in heaps.values()):
        raise ValueError(f"heaps must be True, False, or a dict such as {{'pay': {{-9: 'missing'}}}}; got {heaps!r}.")
    found = []
    for label, values in heaps.items():
        for value, kind in values.items():
            value = check_number("A value in heaps", float(value) if isinstance(value, str) else value, -np.inf)
            kind = check_choice("A kind in heaps", kind, KINDS)
            found.append(Heap(header.place("heaps", label), value, kind, value, 0))
    return found


def read_heaps(heaps: Any, values: np.ndarray, header: Header, weights: np.ndarray, censoring: bool) -> list[Heap]:
    """The heaps that the argument `heaps` finds or states in the numeric columns of `values` (n, columns).

    A list is another fit's, and is kept. Whole `weights` count as repeated rows. Without `censoring`, a floor or a
    ceiling is a point mass.
    """
    if isinstance(heaps, list):
        return [Heap(*heap) for heap in heaps]
    found = [] if isinstance(heaps, bool | np.bool_) else _stated(heaps, header)
    weights, counted = (weights > 0) * 1.0 if (weights % 1).any() else weights, weights > 0 if len(weights) else True
    if isinstance(heaps, bool | np.bool_) and heaps:
        sample = thin(values[:, : len(header.names)].T).T
        found = [heap for j in range(sample.shape[1]) for heap in _find(j, sample, thin(weights))]
    done = []
    for heap in sorted(found):
        rows = heap.holds(values)
        heap = heap._replace(rows=int(weights[rows].sum() if len(weights) else rows.sum()))
        if heap.side:
            others = ~np.any([own.holds(values) for own in found if own.column == heap.column], axis=0) & counted
            nearest = heap.side * np.fmax.reduce(heap.side * values[others, heap.column], initial=-np.inf)
            if heap.side * (nearest - heap.value) > 0 and not isinstance(heaps, bool | np.bool_):
                name = header.names[heap.column]
                raise ValueError(f"Column {name!r} reaches {nearest:g}, so {heap.value:g} is not its {heap.kind}.")
            edge = heap.edge if heap.edge != heap.value else float(heap.value + nearest) / 2
            is_end = censoring and np.isfinite(nearest) and heap.side * (nearest - heap.value) < 0
            heap = heap._replace(edge=edge) if is_end else heap._replace(kind=MASS)
        done.append(heap)
    return done


def heap_lines(heaps: list[Heap], names: list[str]) -> list[str]:
    """A sentence on each value that is heaped, with its columns."""
    places: dict[tuple[str, str], list[str]] = {}
    for heap in heaps:
        value = f"{heap.value:.3g}, give or take {heap.reach:.1g}," if heap.reach else f"{heap.value:.10g}"
        places.setdefault((value, heap.kind), []).append(f"{names[heap.column]!r} ({counted(heap.rows, 'row')})")
    return [
        f"In column{'s' * (len(columns) > 1)} {joined(columns)}, the value {value} {_TREATMENTS[kind]}."
        for (value, kind), columns in places.items()
    ]


def without_codes(name: str, column: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """A lone column with NaN for each code of a missing cell, and a sentence on each."""
    found = read_heaps(True, column[:, None], Header([name], Naming.NAMES), np.zeros(0), False)
    codes = [heap for heap in found if heap.kind == MISSING]
    return np.where(np.isin(column, [heap.value for heap in codes]), np.nan, column), heap_lines(codes, [name])
