"""The table of memberships under one or both fits, a block of rows at a time."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from bayesmix.data.tables import as_frame, is_dask
from bayesmix.mixture.components import BACKGROUND_NAME, NO_CLUSTER
from bayesmix.mixture.estimator import MixtureEstimator
from bayesmix.mixture.predictor import Predictor

if TYPE_CHECKING:
    from bayesmix.bayes.fitted import FittedPosterior

BLOCK = 100_000  # Rows scored at a time
_SHOWN = 10


def blocks_of(X: Any) -> Iterator[Any]:
    """A table's rows in blocks, or a Dask collection's partitions."""
    if is_dask(X):
        from bayesmix.em.partitioned import partitions

        return filter(len, (part.compute() for part, _ in partitions(X, None)))
    frame = as_frame(X)
    return (frame.iloc[first : first + BLOCK] for first in range(0, len(frame), BLOCK))


def memberships_of(
    fits: Mapping[str, MixtureEstimator], values: np.ndarray, labels: pd.Index, ci_prob: float, new: bool = False
) -> pd.DataFrame:
    """A line for each row of `values`. Rows that are `new` also get their densities, and `atypical`."""
    main: dict[str, Any] = {}
    detail: dict[str, Any] = {}
    for name, fit in fits.items():
        clusters = fit.clusters()
        parts = ["", "_lower", "_upper"]
        if fit.mixture_.n_draws > 1:
            figures = cast("FittedPosterior", fit).membership_intervals(values, ci_prob)
        else:
            figures = Predictor(clusters, fit.n_jobs).probabilities(values)[..., None]
        best = figures[..., 0].argmax(axis=1)
        main[f"{name}_cluster"] = clusters.labels[best]
        if fit.header_.groups:
            main[f"{name}_name"] = np.array([*fit.cluster_names_, None], object)[clusters.labels[best]]
        for part, column in zip(parts, figures[np.arange(len(values)), best].T, strict=False):
            main[f"{name}{part or '_probability'}"] = column
        if fit.approximate_:
            main[f"{name}_approximate"] = True
        for label, columns in zip(clusters.labels, figures.transpose(1, 2, 0), strict=True):
            stem = f"{name}_p_{BACKGROUND_NAME}" if label == NO_CLUSTER else f"{name}_p{label}"
            detail |= {stem + part: column for part, column in zip(parts, columns, strict=False)}
    header = next(iter(fits.values())).header_
    if new:
        rows = header.frame(values)
        main |= {f"{name}_log_density": fit.score_samples(rows) for name, fit in fits.items()}
        main["atypical"] = np.any([fit.atypical(rows) for fit in fits.values()], axis=0)
    return pd.DataFrame(
        main | {"missing_cells": np.isnan(values[:, : len(header.columns)]).sum(axis=1)} | detail, labels
    )


def flattened(table: pd.DataFrame) -> pd.DataFrame:
    """A table of memberships for a file: to six decimals, with the rows' labels as its first columns."""
    names = [str(name or "label") for name in table.index.names]
    names = [f"id_{name}" if name in (*table, *names[place + 1 :]) else name for place, name in enumerate(names)]
    return table.round(6).rename_axis(names).reset_index()


class Tally:
    """What a summary says of the memberships: how many rows have each pair of labels, and the most uncertain rows."""

    def __init__(self, names: list[str]) -> None:
        self._labels, self._probability = [f"{name}_cluster" for name in names], f"{names[-1]}_probability"
        self._counts: Counter[tuple[int, ...]] = Counter()
        self.uncertain = pd.DataFrame()

    def add(self, block: pd.DataFrame, empty: np.ndarray) -> pd.DataFrame:
        """Count a block, whose `empty` rows have no observed cell, and hand it on."""
        self._counts.update(block[self._labels].value_counts().to_dict())
        lowest = flattened(block.loc[~empty, :"missing_cells"].round(6).nsmallest(_SHOWN, self._probability))
        earlier = [self.uncertain] if len(self.uncertain) else []
        self.uncertain = pd.concat([*earlier, lowest], ignore_index=True).nsmallest(_SHOWN, self._probability)
        return block

    def counts(self) -> pd.Series:
        """The number of rows for each combination of the fits' labels."""
        return pd.Series(self._counts, name="rows").rename_axis(self._labels).sort_index()
