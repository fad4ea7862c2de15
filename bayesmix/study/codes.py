"""Codes for a missing value, such as -999, in an outcome or a covariate.

Real outcomes pile up on odd values: death is scored -1, and a stay is cut off at 365 days. Dropping them removes the
rows that matter most. So a value is dropped only if it is unmistakably a code, and any other that looks like one is
kept and named.
"""

import re

import numpy as np

from bayesmix.core.display import counted, joined

_NINES = re.compile(r"-?9+[789](\.9+)?")  # 99, -999, 9998, 999.9
_MOST_CODES = 3  # At one end of a column, as for "does not apply", "does not know" and "refused"


def _is_nines(values: np.ndarray) -> np.ndarray:
    """Which values are written as a run of nines, of which the last may be a 7 or an 8."""
    matches = [_NINES.fullmatch(np.format_float_positional(value, 3, trim="-")) for value in values]
    return np.array([match is not None for match in matches], bool)


def unmistakable_codes(values: np.ndarray) -> np.ndarray:
    """Those of a column's sorted distinct `values` that can only be codes.

    Such a value is a run of nines. It is either negative where no other value is, or it lies beyond the other values
    by more than three times their range. One of two digits, which more often is real, must lie ten ranges beyond them.
    """
    is_candidate = np.isin(np.abs(np.trunc(values)) % 100, [97, 98, 99])  # Spares writing out every value.
    is_candidate[is_candidate] = _is_nines(values[is_candidate])
    candidates, others = values[is_candidate], values[~is_candidate]
    if len(others) < 2:
        return np.zeros(0)
    distances = np.maximum(others[0] - candidates, candidates - others[-1])
    ranges = np.where(np.abs(candidates) < 100, 10, 3)
    is_far = distances > ranges * np.ptp(others)
    has_wrong_sign = (candidates < 0) & (others[0] >= 0)
    return candidates[is_far | has_wrong_sign]


def possible_codes(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Those of a column's sorted distinct `values`, which have these `counts`, that may be codes or may be real.

    They are up to three values at either end, each a repeated whole number or a run of nines. They are either the only
    negative values, or are parted from the others by half of those others' range and by more than two usual steps.
    """
    found: set[float] = set()
    for number in range(1, min(_MOST_CODES, len(values) - 2) + 1):
        for end, rest in (slice(number), slice(number, None)), (slice(-number, None), slice(-number)):
            outer, others = values[end], values[rest]
            is_repeated = (counts[end] > 1) & (outer % 1 == 0) & (outer != 0)
            if not (is_repeated | _is_nines(outer)).all():
                continue
            gap = max(others[0] - outer[-1], outer[0] - others[-1])
            is_apart = gap >= np.ptp(others) / 2 and gap > 2 * np.median(np.diff(others))
            has_wrong_sign = outer[-1] < 0 <= others[0] and len(others) > 2 * number
            if is_apart or has_wrong_sign:
                found.update(outer.tolist())
    return np.array(sorted(found))


def read_codes(name: str, column: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The column (n,) with NaN for each unmistakable code, and notes on what was dropped and on what was kept."""

    def described(codes: np.ndarray) -> str:
        return joined([f"{code:.10g} ({counted(int((column == code).sum()), 'row')})" for code in codes])

    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    dropped = unmistakable_codes(values)
    is_kept = ~np.isin(values, dropped)
    doubtful = possible_codes(values[is_kept], counts[is_kept])
    notes = []
    if len(dropped):
        notes.append(
            f"Column {name!r} holds {described(dropped)}, far outside its other values and taken for missing. A fit "
            "with heaps=False (--no-heaps) takes every value as it is."
        )
    if len(doubtful):
        notes.append(
            f"Column {name!r} holds {described(doubtful)}, apart from its other values but taken as real. If a value "
            "is a code for missing, replace it by NaN, or on the command line give it to --missing."
        )
    return np.where(np.isin(column, dropped), np.nan, column), notes
