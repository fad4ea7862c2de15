"""Running chains on for as long as that has a prospect of making them agree."""

import time
from collections.abc import Callable, Iterator

import xarray as xr

from bayesmix.core.deadline import Deadline, out_of_time
from bayesmix.posterior.diagnostics import Diagnosis


class TooFewComponents(Exception):
    """The warm-up has shown that the truncation cuts the count off, so no draws are worth keeping."""


def until_converged(
    trees: Iterator[xr.DataTree],
    diagnose: Callable[[xr.DataTree], Diagnosis],
    most: int,
    limit: Deadline,
    is_last: bool = True,
) -> tuple[xr.DataTree, Diagnosis]:
    """The first of ever more thorough runs that converges, or else the last that is worth making, up to `most` more.

    Unless this model `is_last` to be tried, a count that is cut off ends the work. `limit` is that of the whole fit.
    """
    earlier, began = None, time.monotonic()
    for extension, tree in enumerate(trees):
        tree.attrs["out_of_time"] = int(limit.cut_short)
        diagnosis = diagnose(tree)
        hopeful = diagnosis.slow_mixing and diagnosis.is_closing(earlier) and (is_last or not diagnosis.truncated)
        if not hopeful or extension == most or limit.cut_short:
            break
        # An extension takes about three times as long, and one that was cut short would lose draws.
        now = time.monotonic()
        if out_of_time(needed=3 * (now - began)):
            tree.attrs["out_of_time"] = 1
            diagnosis = diagnose(tree)
            break
        earlier, began = diagnosis, now
    return tree, diagnosis
