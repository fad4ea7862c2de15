"""`Search`: the table of a finished search, its choice, and the reason for that."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from bayesmix.core.arguments import check_choice, check_integer
from bayesmix.core.display import Summary
from bayesmix.core.parallel import threads
from bayesmix.core.thresholds import CLOSE_FORM_LAG
from bayesmix.data.chunk import Chunk
from bayesmix.data.weights import READINGS
from bayesmix.em.assessment import IDENTICAL, REASONS, SEPARATION, cell_criteria, has_twins, n_parameters, separation
from bayesmix.em.estimator import GaussianMixture
from bayesmix.em.problem import Problem
from bayesmix.em.search.cells import Cell
from bayesmix.em.search.forms import NO_TIME, Grid, Outcome, Searcher
from bayesmix.mixture.forms import Form
from bayesmix.mixture.identification import NOT_IDENTIFIED, identification_problem
from bayesmix.mixture.structures import resolve

CRITERIA = ("bic", "icl", "aic", "sabic")
CUT_SHORT = "cut short by the time limit"
ROUGHLY = "far behind, so fitted roughly"
_UNCONVERGED = "not converged"
_COLUMNS = [
    "covariance_type",
    "n_components",
    "log_likelihood",
    "n_parameters",
    "bic",
    "aic",
    "icl",
    "sabic",
    *SEPARATION,
    "status",
]


class Rival(NamedTuple):
    """A `form` that nearly won: the estimator's `arguments` that state it, and its `odds` against the chosen form."""

    form: Form
    arguments: dict[str, Any]
    odds: float


@dataclass(frozen=True, repr=False, eq=False)
class Search:
    """The result of `select`.

    Attributes
    ----------
    best : GaussianMixture
    table : DataFrame
        A row for each cell. A failed cell has NaN criteria and its reason in `status`; the others have "ok".
        In a search that was cut short, the leading cell has its criteria even if it has not converged.
        In a staged one, so has a cell that was left far behind after a few passes, and its status says so.
    criterion : str
    notes : list of str
        What the user should know of the search, beyond `best.notes_`.
    forms : DataFrame
        A row for each form that was tried, with its best model, whether it was `chosen`, and its `status`.
    reason : str
        Why that form was chosen, if there were several.
    cut_short : bool
        Whether a time limit left any of the search undone. `best` then does not count as converged.
    rivals : list of Rival
        The other forms that come close, from the closest on.
    """

    best: GaussianMixture
    table: pd.DataFrame
    criterion: str
    notes: list[str]
    forms: pd.DataFrame
    reason: str
    cut_short: bool
    rivals: list[Rival]
    _fits: dict[tuple[Any, ...], Callable[[], GaussianMixture]]  # By the form's labels, the structure and the count

    def _lines(self, form: Form | None = None) -> pd.DataFrame:
        """The table's lines of a form, or of the chosen one."""
        labels = (form or self.best.form_).labels
        chosen = [self.table[name] == label for name, label in labels.items() if name in self.table]
        return self.table[pd.concat(chosen, axis=1).all(axis=1)] if chosen else self.table

    def model(self, covariance_type: str, n_components: int, **form: Any) -> GaussianMixture:
        """The fitted estimator of one cell. The arguments of its `form` are by default those of `best`."""
        own = self.best.form_
        key = resolve(covariance_type, len(self.best.header_.names)).code, n_components
        wanted = Form.of(**own._asdict() | form)
        if (build := self._fits.get((*wanted.labels.values(), *key))) is None:
            status = self._lines(wanted).set_index(_COLUMNS[:2])["status"].get(key, "ok")
            status = "it was not in the search" if status == "ok" else status
            raise ValueError(f"There is no fit of {key[0]} with {n_components} components: {status}.")
        return self.best if wanted == own and key == (self.best.structure_, self.best.n_clusters_) else build()

    def wide(self, criterion: str | None = None) -> pd.DataFrame:
        """A criterion (lower is better) with a row for each count and a column for each structure, in the chosen form.

        It is NaN where a model failed, or was not tried.
        """
        name = check_choice("criterion", criterion or self.criterion, CRITERIA)
        wide = self._lines().pivot(index="n_components", columns="covariance_type", values=name)
        return wide[self.table["covariance_type"].unique()].rename_axis(columns=f"{name.upper()} (lower is better)")

    def top(self, n: int = 3, criterion: str | None = None) -> pd.DataFrame:
        """The best `n` cells of the chosen form, with each one's `difference` from the first."""
        name = check_choice("criterion", criterion or self.criterion, CRITERIA)
        top = self._lines().dropna(subset=name).sort_values(name, kind="stable").head(check_integer("n", n))
        return top.drop(columns="status").assign(difference=top[name] - top[name].min()).reset_index(drop=True)

    def summary(self) -> Summary:
        """The choice in words, above the best three cells."""
        tried, k = self.table[self.table["status"] != NO_TIME], len(self.best.weights_)
        failed = int(tried[self.criterion].isna().sum())
        lines = [
            f"Best by {self.criterion.upper()} (lower is better): {self.best.structure_} with {k} "
            f"component{'s' * (k > 1)}",
            f"{len(tried)} models tried" + (f"; {failed} failed, see table['status']" if failed else ""),
            *[self.reason] * bool(self.reason),
            *self.best.form_lines(),
            *([READINGS[self.best.weight_type_]] if self.best.weight_type_ else []),
            *self.notes,
            *self.best.notes_,
        ]
        others = [name for name in ("aic", "icl", "sabic") if name != self.criterion]
        top = self.top().drop(columns=[*Form._fields, *others, "lowest_membership"], errors="ignore")
        return Summary(lines, top.set_axis(pd.RangeIndex(1, len(top) + 1)))

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def search_of(
    outcomes: list[Outcome], searcher: Searcher, options: dict[str, Any], staged: bool, labelled: bool, cut_short: bool
) -> Search:
    """The table and the choice. The table names the forms if it is `labelled`."""
    criterion, first = searcher.criterion, outcomes[0]
    tables, lines, fits = [], [], dict[tuple[Any, ...], Callable[[], GaussianMixture]]()
    for outcome in outcomes:
        form, grid, pilot, failure = outcome
        line = form.labels | {"status": failure or "no model could be fitted"}
        if grid:
            table, usable = _table_of(grid, searcher.counts, searcher.n_jobs, cut_short)
            tables.append(table.assign(**form.labels) if labelled else table)
            problem = grid.stages.problem
            build = partial(_estimator, copy(problem), problem.survey, options | form._asdict())
            fits |= {(*form.labels.values(), c.structure.code, c.k): partial(build, c) for c in usable}
            if usable:  # Of equal models, the simplest comes first.
                line |= table.loc[table[criterion].round(7).idxmin(), [*_COLUMNS[:2], criterion, "status"]].to_dict()
        elif pilot:
            model = pilot.structure.code, pilot.mixture.weights.shape[1], pilot.criteria[criterion], "tried in part"
            line |= dict(zip([*_COLUMNS[:2], criterion, "status"], model, strict=True))
        lines.append(line | {"lead_asked": round(outcome.lead(first)) if staged else 0})
    table = pd.concat(tables, ignore_index=True)
    forms = pd.DataFrame(lines, columns=[*Form._fields, *_COLUMNS[:2], criterion, "lead_asked", "status"])
    if not fits:
        remote = outcomes[0].grid.stages.problem.data.remote if outcomes[0].grid else ""
        raise ValueError(
            f"No model could be fitted; most often {table['status'].mode()[0]}. {remote}".rstrip()
            + " Try fewer components, simpler covariance_types, prior='conjugate' or a higher max_iter."
        )
    place = (forms[criterion] + forms["lead_asked"])[forms["status"].isin(["ok", CUT_SHORT])].round(7).idxmin()
    best, grid = fits[tuple(lines[place][name] for name in [*Form._fields, *_COLUMNS[:2]])](), outcomes[place].grid
    assert grid is not None
    data, leader = grid.stages.problem.data, grid.leader
    notes = [data.singular] if data.singular and data.singular in grid.refused.values() else []
    if cut_short:
        _mark_cut_short(best, table)
    elif not leader.best.converged and grid.stages.value(leader) < best.criteria_[criterion] - 1e-6:
        notes.append(
            f"EM did not converge for {leader.structure.code} with {leader.k} components, which would have won. "
            "Raise max_iter."
        )
    forms = forms.astype({"n_components": "Int64"}).assign(chosen=forms.index == place)
    reason, rivals = _reason(outcomes, forms, place, criterion), _rivals(outcomes, forms, place, criterion, best)
    return Search(best, table, criterion, notes, forms, reason, cut_short, rivals, fits)


def _rivals(
    outcomes: list[Outcome], forms: pd.DataFrame, place: int, criterion: str, best: GaussianMixture
) -> list[Rival]:
    """The forms that come close to the one at this place. A lead counts as prior odds.

    One that was tried in part only is not taken to be ahead.
    """
    charged = (forms[criterion] + forms["lead_asked"]).astype(float)
    lags, rivals = (charged - charged[place]).drop(place).clip(lower=0).sort_values(), []
    for other, lag in lags[lags < CLOSE_FORM_LAG].items():
        form, mixture = outcomes[other].form, outcomes[other].best
        powers = mixture.powers.as_argument(best.header_.names) if mixture and mixture.powers else None
        rivals.append(Rival(form, form._asdict() | {"transform": powers}, math.exp(-lag / 2)))
    return rivals


def _mark_cut_short(best: GaussianMixture, table: pd.DataFrame) -> None:
    """Say so in the chosen fit itself, which may be saved or shown without its search."""
    tried = int((table["status"] != NO_TIME).sum())
    note = (
        f"The time limit cut the search short, after {tried} of {len(table)} models. A model, start or form that was "
        "not tried may be better. Raise time_limit."
    )
    best.converged_, best.status_ = False, CUT_SHORT
    best.notes_ = [note, *(own for own in best.notes_ if "max_iter" not in own)]


def _table_of(grid: Grid, counts: list[int], n_jobs: int | None, cut_short: bool) -> tuple[pd.DataFrame, list[Cell]]:
    """A line for each cell that was asked for or added, and the cells that are usable."""
    fitted = {(cell.structure, cell.k): cell for cell in grid.cells}
    every = sorted({*counts, *(k for _, k in fitted)})
    cells = [fitted.get((s, k), Cell(s, k)) for s in grid.structures for k in every if k in counts or (s, k) in fitted]
    lines = [_record(grid.stages.problem, cell, grid.refused) for cell in cells]
    converged = [cell for line, cell in zip(lines, cells, strict=True) if line["status"] == "ok"]
    leader, best = grid.leader, min(converged, key=grid.stages.value, default=None)
    for line, cell in zip(lines, cells, strict=True):
        if best and line["status"].startswith(_UNCONVERGED) and grid.stages.is_hopeless(cell, best):
            line |= cell_criteria(grid.stages.problem, cell) | {"status": ROUGHLY}
    if cut_short and leader.sound:
        line = next(line for line, cell in zip(lines, cells, strict=True) if cell is leader)
        if line["status"] != "ok":  # It is the best that there was time for.
            line |= cell_criteria(grid.stages.problem, leader) | {"status": CUT_SHORT}
    usable = [place for place, line in enumerate(lines) if line["status"] in ("ok", CUT_SHORT)]
    with threads(n_jobs if grid.stages.problem.rows.whole is None else 1) as mapper:
        for place, figures in zip(
            usable, separation(grid.stages.problem, [cells[i] for i in usable], mapper), strict=True
        ):
            lines[place] |= figures
    return pd.DataFrame(lines, columns=_COLUMNS), [cells[place] for place in usable]


def _reason(outcomes: list[Outcome], forms: pd.DataFrame, place: int, criterion: str) -> str:
    """Why the form at this place was chosen."""
    if len(outcomes) == 1:
        return ""
    gains, name = forms[criterion][0] - forms[criterion], criterion.upper()
    text = f"Chose {outcomes[place].form}"
    if place and gains[place] < 1:
        text += f", since {outcomes[0].form} spend a cluster on a stray row or two"
    elif place and not math.isnan(gains[place]):
        text += f", which lower {name} by {gains[place]:,.0f} from {outcomes[0].form}"
    elif not place and gains.max() >= 1:
        rival = gains.idxmax()
        text += (
            f". {name} is {gains[rival]:,.0f} lower for {outcomes[rival].form}, short of the clear lead of "
            f"{forms['lead_asked'][rival]} that is asked"
        )
    elif not place:
        text += f", since no other form that was tried lowers {name}"
    failures = {outcome.failure: outcome.form for outcome in reversed(outcomes) if outcome.failure}
    return " ".join([f"{text}.", *(f"Left out {form}: {why.rstrip('.')}." for why, form in failures.items())])


def _estimator(problem: Problem, survey: Chunk, options: dict[str, Any], cell: Cell) -> GaussianMixture:
    return GaussianMixture(cell.k, cell.structure.code, **options)._adopt(problem, cell, survey)


def _record(problem: Problem, cell: Cell, refused: dict[tuple[str, int], str]) -> dict[str, Any]:
    """A cell's line in the table."""
    record = {
        "covariance_type": cell.structure.code,
        "n_components": cell.k,
        "n_parameters": n_parameters(problem, cell),
    }
    if not cell.solutions:
        return record | {"status": refused.get((cell.structure.code, cell.k), NO_TIME)}
    if not cell.sound:
        return record | {"status": REASONS[cell.best.verdict]}
    record["log_likelihood"] = problem.log_likelihood(cell.best.log_likelihood)
    if identification_problem(problem.data.coding, cell.k):
        return record | {"status": NOT_IDENTIFIED}
    if has_twins(problem, cell):
        return record | {"status": IDENTICAL}
    if not cell.best.converged:
        return record | {"status": f"{_UNCONVERGED} in {cell.best.passes} passes"}
    return record | cell_criteria(problem, cell) | {"status": "ok"}
