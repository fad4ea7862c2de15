"""The outcomes and covariates of an analysis, as tables under headings."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from bayesmix.core.notices import quietly
from bayesmix.data.tables import is_dask
from bayesmix.study.columns import beside_rows
from bayesmix.study.design import read_design
from bayesmix.study.outcomes import Outcome, read_outcome
from bayesmix.study.regression import regression_table
from bayesmix.study.steps import Measurement


class Finding(NamedTuple):
    """One table of a `kind` for some columns, or None where its `note` says why there is none."""

    kind: str
    columns: list[str]
    title: str
    table: pd.DataFrame | None
    note: str


def read_followups(X: Any, outcomes: Any, covariates: Any) -> tuple[pd.DataFrame | None, pd.DataFrame | None]:
    """The outcomes and the covariates as tables of the rows of `X`, checked so that a fault shows before any fit."""
    if is_dask(X):
        raise ValueError("outcomes and covariates need rows in memory, not a Dask collection.")
    if outcomes is not None:
        outcomes = beside_rows("outcomes", outcomes, X)
        if list(outcomes) == [0]:  # pandas calls a nameless column 0.
            outcomes = outcomes.set_axis(["outcome"], axis=1)
        for _, column in outcomes.items():
            read_outcome(column, outcomes)
    if covariates is not None:
        covariates = beside_rows("covariates", covariates, X)
        read_design(covariates, covariates)
    return outcomes, covariates


def _tried(titles: dict[str, str], columns: list[str], make: Callable[[], list[pd.DataFrame]]) -> Iterator[Finding]:
    """A failure of this last step must not cost the fits."""
    try:
        for (kind, title), table in zip(titles.items(), make(), strict=True):
            if len(table):
                yield Finding(kind, columns, title, table, table.attrs["note"])
    except ValueError as error:
        kind, title = next(iter(titles.items()))
        yield Finding(kind, columns, title, None, str(error))


def findings(measurement: Measurement, outcomes: Any, covariates: Any, ci_prob: float) -> list[Finding]:
    """Each outcome's means and contrasts, and the regression on the covariates."""

    def of_outcome(column: pd.Series) -> list[pd.DataFrame]:
        outcome = Outcome.of(measurement, column)
        return [outcome.means(ci_prob), outcome.contrasts(ci_prob)]

    def of_covariates() -> list[pd.DataFrame]:
        return [regression_table(measurement, read_design(covariates, measurement.rows, None, measurement), ci_prob)]

    found: list[Finding] = []
    with quietly():  # The tables' notes have it.
        for name, column in () if outcomes is None else outcomes.items():
            titles = {"outcome_means": f"{name} by cluster", "outcome_contrasts": f"Differences in {name}"}
            found += _tried(titles, [str(name)], partial(of_outcome, column))
        if covariates is not None:
            found += _tried(
                {"membership_regression": "Covariates of membership"}, [*map(str, covariates)], of_covariates
            )
    return found
