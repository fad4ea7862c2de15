"""`select`: fit every structure with every count of components, and choose by an information criterion."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import pandas as pd

from bayesmix.core.arguments import check_choice, check_components, check_integer, generator, worker_count
from bayesmix.core.display import Summary
from bayesmix.core.isolation import isolated
from bayesmix.core.notices import warn
from bayesmix.core.parallel import workers
from bayesmix.core.progress import progress_bar
from bayesmix.data.chunk import Chunk
from bayesmix.data.prepare import count_distinct
from bayesmix.data.weights import READINGS
from bayesmix.em.assessment import IDENTICAL, REASONS, cell_criteria, has_twins, n_parameters
from bayesmix.em.estimator import GaussianMixture
from bayesmix.em.problem import Problem, read_input
from bayesmix.em.search.cells import Cell
from bayesmix.em.search.grid import ROUNDS
from bayesmix.em.search.stages import FIRST_COUNTS, MOST_COUNTED, Stages
from bayesmix.mixture.structures import CODES, resolve

CRITERIA = ("bic", "icl", "aic")
_COLUMNS = ["covariance_type", "n_components", "log_likelihood", "n_parameters", "bic", "aic", "icl", "status"]


@dataclass(frozen=True, repr=False, eq=False)
class Search:
    """The result of `select`.

    Attributes
    ----------
    best : GaussianMixture
    table : DataFrame
        A row for each cell. A failed cell has NaN criteria and its reason in `status`; the others have "ok".
    criterion : str
    notes : list of str
        What the user should know of the search, beyond `best.notes_`.
    """

    best: GaussianMixture
    table: pd.DataFrame
    criterion: str
    notes: list[str]
    _cells: dict[tuple[str, int], Cell]
    _build: Callable[[Cell], GaussianMixture]

    def model(self, covariance_type: str, n_components: int) -> GaussianMixture:
        """The fitted estimator of one cell."""
        key = resolve(covariance_type, self.best.n_features_in_).code, n_components
        if key not in self._cells:
            status = self.table.set_index(_COLUMNS[:2])["status"].get(key, "it was not in the search")
            raise ValueError(f"There is no fit of {key[0]} with {n_components} components: {status}.")
        return self.best if key == (self.best.structure_, self.best.n_clusters_) else self._build(self._cells[key])

    def wide(self, criterion: str | None = None) -> pd.DataFrame:
        """A criterion (lower is better) with a row for each count and a column for each structure.

        It is NaN where a model failed, or was not tried.
        """
        name = check_choice("criterion", criterion or self.criterion, CRITERIA)
        wide = self.table.pivot(index="n_components", columns="covariance_type", values=name)
        return wide[self.table["covariance_type"].unique()].rename_axis(columns=f"{name.upper()} (lower is better)")

    def top(self, n: int = 3, criterion: str | None = None) -> pd.DataFrame:
        """The best `n` cells, with each one's `difference` from the first."""
        name = check_choice("criterion", criterion or self.criterion, CRITERIA)
        top = self.table.dropna(subset=name).sort_values(name, kind="stable").head(check_integer("n", n))
        return top.drop(columns="status").assign(difference=top[name] - top[name].min()).reset_index(drop=True)

    def summary(self) -> Summary:
        """The choice in words, above the best three cells."""
        failed, k = int((self.table["status"] != "ok").sum()), len(self.best.weights_)
        lines = [
            f"Best by {self.criterion.upper()} (lower is better): {self.best.structure_} with {k} "
            f"component{'s' * (k > 1)}",
            f"{len(self.table)} models tried" + (f"; {failed} failed, see table['status']" if failed else ""),
            *([READINGS[self.best.weight_type_]] if self.best.weight_type_ else []),
            *self.notes,
            *self.best.notes_,
        ]
        top = self.top()
        return Summary(lines, top.set_axis(pd.RangeIndex(1, len(top) + 1)))

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


@isolated
def select(
    X: Any,
    n_components: int | Iterable[int] | None = None,
    covariance_types: str | Iterable[str] | None = None,
    criterion: str = "bic",
    random_state: Any = None,
    *,
    sample_weight: Any = None,
    weight_type: str = "auto",
    noise: bool | float = False,
    prior: Any = None,
    n_init: int = 4,
    tol: float = 1e-6,
    max_iter: int = 1000,
    n_jobs: int | None = -1,
    progress: bool = True,
) -> Search:
    """Fit a grid of Gaussian mixtures by EM and choose the best, as mclust does (Scrucca et al. 2016).

    Parameters
    ----------
    X : (n, d) array or DataFrame, in memory or in Dask; a Series or 1-D array is one column
    n_components : int or iterable of int, optional
        The counts to try. By default 1 to 9, and up to 40 where the data call for more.
    covariance_types : str or iterable of str, optional
        By default all 14 structures, or E and V for one column.
    criterion : {"bic", "icl", "aic"}
    n_init : int
        Fresh starts for each cell, which also starts from the solutions of neighbouring cells.
    tol : float
        As for `GaussianMixture`. The three leading cells get more starts, and a ten-thousandth of it.
    progress : bool
        Whether to show a progress bar in a terminal or notebook.
    random_state, sample_weight, weight_type, noise, prior, max_iter, n_jobs
        As for `GaussianMixture`.
    """
    counts = FIRST_COUNTS if n_components is None else _listed("n_components", n_components)
    counts = sorted({check_components(k) for k in counts})
    types = CODES if covariance_types is None else _listed("covariance_types", covariance_types)
    check_choice("criterion", criterion, CRITERIA)
    check_integer("n_init", n_init)
    worker_count(n_jobs)
    rng = generator(random_state)
    # One scale for all columns suits every structure, so the rows are held once.
    data, *_ = checked = read_input(X, False, sample_weight, weight_type, counts[0])
    structures = list(dict.fromkeys(resolve(name, data.d) for name in types))
    allowed = [s for s in structures if s.diagonal or prior or not data.singular]
    # Diagonal structures would spend components on an exact linear relation, and so give a false count.
    if not allowed or (data.collinear and len(allowed) < len(structures)):
        raise ValueError(data.singular)
    options: dict[str, Any] = {"noise": noise, "prior": prior, "tol": tol, "max_iter": max_iter}
    problem = Problem(checked, counts[-1], not all(s.diagonal for s in allowed), rng, **options)
    assert problem.sample.whole is not None
    most = MOST_COUNTED if n_components is None else counts[-1]
    distinct = count_distinct(problem.sample.whole.columns, most)
    refused = {(s.code, k): f"only {distinct} distinct rows" for s in structures for k in counts if k > distinct}
    refused |= {(s.code, k): data.singular for s in structures if s not in allowed for k in counts}
    cells = [Cell(s, k) for s in allowed for k in counts if k <= distinct]
    problem.check_memory(15 * worker_count(n_jobs), counts[-1], len(cells))

    with workers(n_jobs) as mapper, progress_bar("EM search", (ROUNDS + 1) * len(cells), progress) as advance:
        stages = Stages(problem, criterion, n_init, rng, mapper, n_jobs)
        cells = stages.run(cells, min(most, distinct), advance)

    fitted = {(cell.structure, cell.k): cell for cell in cells}
    cells = [
        fitted.get((s, k), Cell(s, k))
        for s in structures
        for k in range(1, most + 1)
        if k in counts or (s, k) in fitted
    ]
    table = pd.DataFrame([_record(problem, cell, refused) for cell in cells], columns=_COLUMNS)
    usable = {(c.structure.code, c.k): c for c, status in zip(cells, table["status"], strict=True) if status == "ok"}
    if not usable:
        raise ValueError(
            f"No model could be fitted; most often {table['status'].mode()[0]}. {data.remote}".rstrip()
            + " Try fewer components, simpler covariance_types, prior='conjugate' or a higher max_iter."
        )
    options |= {"weight_type": weight_type, "random_state": random_state, "n_jobs": n_jobs}
    build = partial(_estimator, copy(problem), problem.survey, options)
    best = build(cells[table[criterion].round(7).idxmin()])  # Of equal models, the simplest comes first.
    notes = [data.singular] if len(allowed) < len(structures) else []
    leader = min(cells, key=stages.value)
    if not leader.best.converged and stages.value(leader) < best.criteria_[criterion] - 1e-6:
        notes.append(
            f"EM did not converge for {leader.structure.code} with {leader.k} components, which would have won. "
            "Raise max_iter."
        )
    for note in notes + best.notes_:
        warn(note)
    if best.n_clusters_ == most > counts[0]:
        notes.append("The best count is the largest that was tried, so a larger one may be better.")
    return Search(best, table, criterion, notes, usable, build)


def _estimator(problem: Problem, survey: Chunk, options: dict[str, Any], cell: Cell) -> GaussianMixture:
    return GaussianMixture(cell.k, cell.structure.code, **options)._adopt(problem, cell, survey)


def _listed(name: str, value: Any) -> list[Any]:
    values = [value] if isinstance(value, str | Integral) or not isinstance(value, Iterable) else list(value)
    if not values:
        raise ValueError(f"{name} is empty.")
    return values


def _record(problem: Problem, cell: Cell, refused: dict[tuple[str, int], str]) -> dict[str, Any]:
    """A cell's line in the table."""
    record = {
        "covariance_type": cell.structure.code,
        "n_components": cell.k,
        "n_parameters": n_parameters(problem, cell),
    }
    if not cell.sound:
        return record | {"status": refused.get((cell.structure.code, cell.k)) or REASONS[cell.best.verdict]}
    record["log_likelihood"] = problem.log_likelihood(cell.best.log_likelihood)
    if has_twins(problem, cell):
        return record | {"status": IDENTICAL}
    if not cell.best.converged:
        return record | {"status": f"not converged in {cell.best.passes} passes"}
    return record | cell_criteria(problem, cell) | {"status": "ok"}
