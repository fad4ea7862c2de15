"""The table of memberships that both commands write, a block of rows at a time."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.cli.source import Source
from bayesmix.core.notices import quietly

_SHOWN = 10


def membership_blocks(
    source: Source, fits: Mapping[str, Any], ci_prob: float, density: bool = False
) -> Iterator[pd.DataFrame]:
    """One line per row, for the fits under the keys "em" and "bayes". The columns are those of the fits, in order."""
    done = 0
    for block in source.blocks():
        values = block.to_numpy(float, na_value=np.nan)
        main: dict[str, Any] = {}
        detail: dict[str, Any] = {}
        with quietly():  # Atypical rows have a column.
            if "em" in fits:
                _add_em(fits["em"], values, main, detail)
            if "bayes" in fits:
                _add_bayes(fits["bayes"], values, ci_prob, main, detail)
        if density:
            main |= {f"{name}_log_density": fit.score_samples(values) for name, fit in fits.items()}
            main["atypical"] = np.any([fit.atypical(values) for fit in fits.values()], axis=0)
        numbers = {"row": np.arange(len(block)) + done + 1}
        table = pd.DataFrame(numbers | main | {"missing_cells": np.isnan(values).sum(axis=1)} | detail).round(6)
        if name := source.found.id_column:
            table.insert(0, f"id_{name}" if name in table else name, block.index)
        done += len(block)
        yield table


def _add_em(fit: Any, values: np.ndarray, main: dict[str, Any], detail: dict[str, Any]) -> None:
    probabilities = fit.predict_proba(values)
    main |= {"em_cluster": fit.predict(values), "em_probability": probabilities.max(axis=1)}
    for cluster, column in enumerate(probabilities.T):
        detail[f"em_p{cluster}" if cluster < len(fit.weights_) else "em_p_noise"] = column


def _add_bayes(fit: Any, values: np.ndarray, ci_prob: float, main: dict[str, Any], detail: dict[str, Any]) -> None:
    long = fit.membership(values, ci_prob)
    intervals = long[["mean", "lower", "upper"]].to_numpy().reshape(len(values), -1, 3)
    main["bayes_cluster"] = labels = intervals[..., 0].argmax(axis=1)
    own = intervals[np.arange(len(values)), labels]
    main |= {"bayes_probability": own[:, 0], "bayes_lower": own[:, 1], "bayes_upper": own[:, 2]}
    if fit.approximate_:
        main["bayes_approximate"] = True
    for cluster, (mean, lower, upper) in enumerate(intervals.transpose(1, 2, 0)):
        name = f"bayes_p{cluster}"
        detail |= {name: mean, f"{name}_lower": lower, f"{name}_upper": upper}


class Tally:
    """What is printed of the memberships: how many rows have each pair of labels, and the most uncertain rows."""

    def __init__(self, names: list[str], n_columns: int) -> None:
        self._labels = [f"{name}_cluster" for name in names]
        self._probability = f"{names[-1]}_probability"
        self._n_columns = n_columns
        self._counts: Counter[tuple[int, ...]] = Counter()
        self.uncertain = pd.DataFrame()

    def add(self, block: pd.DataFrame) -> pd.DataFrame:
        """Count a block, and hand it on."""
        self._counts.update(block[self._labels].value_counts().to_dict())
        measured = block.loc[block["missing_cells"] < self._n_columns, :"missing_cells"]
        earlier = [self.uncertain] if len(self.uncertain) else []
        self.uncertain = pd.concat([*earlier, measured]).nsmallest(_SHOWN, self._probability)
        return block

    def counts(self) -> pd.Series:
        """The number of rows for each combination of the fits' labels."""
        return pd.Series(self._counts, name="rows").rename_axis(self._labels).sort_index()
