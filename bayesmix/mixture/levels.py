"""Discrete variables inside the kernel: each row's level adds its log probability under each component.

The components run along the lines of the arrays, so that one vector serves eight. Line 0 is that of no level.
"""

from typing import NamedTuple

from bayesmix.data.chunk import Chunk
from bayesmix.jit.compiled import Floats, internal
from bayesmix.jit.simd import SHORT, load_short, splat_short, store
from bayesmix.mixture.linalg import aligned_zeros, whole_vectors


class Levels(NamedTuple):
    """The levels' log probabilities and summed responsibilities, and a line for each row of a block."""

    logs: Floats
    counts: Floats
    by_row: Floats


@internal
def prepare_levels(log_levels: Floats, rows: int) -> Levels:
    """The record for blocks of so many rows, from the log probabilities (components, levels)."""
    components, size = log_levels.shape
    lanes = whole_vectors(components) * (size > 0)
    logs = aligned_zeros(size + 1, lanes)
    for k in range(components):
        for level in range(size):
            logs[level + 1, k] = log_levels[k, level]
    return Levels(logs, aligned_zeros(size + 1, lanes), aligned_zeros(rows, lanes))


@internal
def score_levels(chunk: Chunk, first: int, rows: int, padded: int, levels: Levels) -> None:
    """Write the summed log probabilities of the rows from `first` on. The padding repeats the last row."""
    codes, (logs, _, by_row) = chunk.codes, levels
    for lane in range(0, logs.shape[1], SHORT):
        for row in range(padded):
            score, at = splat_short(0.0), first + min(row, rows - 1)
            for line in range(len(codes) - len(chunk.limits)):
                score = score + load_short(logs, codes[line, at], lane)
            store(by_row, row, lane, score)


@internal
def count_levels(
    chunk: Chunk, first: int, rows: int, responsibilities: Floats, components: int, levels: Levels
) -> None:
    """Add those rows' responsibilities to their levels."""
    codes, (_, counts, by_row) = chunk.codes, levels
    for k in range(components * (counts.shape[1] > 0)):
        for row in range(rows):
            by_row[row, k] = responsibilities[k, row]
    for lane in range(0, counts.shape[1], SHORT):
        for row in range(rows):
            shares = load_short(by_row, row, lane)
            for line in range(len(codes) - len(chunk.limits)):
                code = codes[line, first + row]
                store(counts, code, lane, load_short(counts, code, lane) + shares)
