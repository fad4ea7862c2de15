"""Columns that add nothing to the others: constants, sums and differences, and products, ratios and powers."""

from collections.abc import Iterator

import numpy as np

from bayesmix.core.display import listed
from bayesmix.data.degeneracy import find_too_wide
from bayesmix.data.dependence import Dependence, find_dependence, printed_step
from bayesmix.data.description import Description, is_constant, summarise
from bayesmix.data.rounding import thin


def _linear(values: np.ndarray, names: list[str]) -> Dependence | None:
    summaries = summarise(values.T, np.zeros(0), names)
    return find_dependence(values, summaries.typical, summaries.deviations, summaries.resolution)


def _multiplicative(values: np.ndarray, names: list[str]) -> Dependence | None:
    """A linear relation between the logs of the positive columns. A rounding step is relative there."""
    places = np.flatnonzero(np.nanmin(values, axis=0) > 0)
    if len(places) < 2:
        return None
    values, names = values[:, places], [names[place] for place in places]
    steps = np.maximum(summarise(values.T, np.zeros(0), names).resolution, [printed_step(own) for own in values.T])
    # A step counts for most at the smallest values. The median keeps a few of those from passing any relation.
    relative, logs = steps / np.nanmedian(values, axis=0), np.log(values)
    summaries = summarise(logs.T, np.zeros(0), names)
    found = find_dependence(logs, summaries.typical, summaries.deviations, relative)
    return found and Dependence(int(places[found.column]), places[found.others].tolist(), found.is_exact)


def _dependent(values: np.ndarray, names: list[str]) -> Iterator[tuple[str, str]]:
    """Take out one column of each relation in turn, and yield its name and the reason."""
    for find, relation in ((_linear, "a linear function"), (_multiplicative, "a product of powers")):
        while len(names) > 1 and not find_too_wide(values.T) and (found := find(values, names)):
            # Any column of the relation could go. That with the most gaps loses least, and otherwise the last goes.
            related = [found.column, *reversed(found.others)]
            column = related[np.isnan(values[:, related]).sum(axis=0).argmax()]
            others = listed(names[place] for place in sorted(related) if place != column)
            yield names[column], f"{'' if found.is_exact else 'up to rounding, '}{relation} of {others}"
            values, names = np.delete(values, column, axis=1), names[:column] + names[column + 1 :]


def _constants(values: np.ndarray, names: list[str]) -> dict[str, str]:
    """The columns that do not vary, each with the reason."""
    lows, highs = np.fmin.reduce(values), np.fmax.reduce(values)
    extremes = zip(names, lows, highs, strict=True)
    return {name: f"always {low:g}" for name, low, high in extremes if np.isnan(low) or is_constant(low, high)}


def derived_columns(description: Description, is_sample: bool = False) -> dict[str, str]:
    """The numeric columns that the others determine, each with the reason. At least one column is left.

    A table that `is_sample` of the rows cannot show that a column is constant.
    """
    table = description.table
    values = table.values[:, : len(table.names)]
    values = values[description.weights > 0] if len(description.weights) else values
    if not values.size or np.isnan(values).all(axis=0).any():  # An empty column is likely a mistake, and is refused.
        return {}
    reasons = _constants(values, table.names)
    if len(reasons) == len(table.header.columns) or (reasons and is_sample):
        return {}
    names = [name for name in table.names if name not in reasons]
    values = values[:, [name in names for name in table.names]] if reasons else values
    # Independence in a sample of the rows proves it for all of them.
    sample = thin(values.T).T
    if len(sample) < len(values) and not _constants(sample, names) and not any(_dependent(sample, names)):
        return reasons
    return reasons | dict(_dependent(values, names))
