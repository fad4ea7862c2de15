"""`compare_structures`: the Bayesian counterpart of the BIC table."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from bayesmix.bayes.estimator import BayesianGaussianMixture
from bayesmix.comparison.scores import predictive_table
from bayesmix.core.arguments import check_integer
from bayesmix.core.deadline import share_of_time, time_limit
from bayesmix.core.display import Printed, Section, listed
from bayesmix.core.notices import quietly, warn
from bayesmix.core.progress import progress_bar
from bayesmix.data.tables import as_frame, read_table
from bayesmix.mixture.structures import CODES, resolve


@dataclass(frozen=True, repr=False, eq=False)
class Ranking(Printed):
    """The result of `compare_structures`.

    Attributes
    ----------
    table : DataFrame
        A line for each structure, the best first: its most probable `n_clusters` and the `probability` of that, the
        columns of `Comparison.predictive`, and a `caveat`. Fits that did not converge come after those that did.
    fits : dict
        The fitted estimators by code.
    notes : list of str
    """

    table: pd.DataFrame
    fits: dict[str, BayesianGaussianMixture]
    notes: list[str]

    @property
    def best(self) -> BayesianGaussianMixture:
        """The fit at the top of the table."""
        return self.fits[self.table.index[0]]

    def _sections(self) -> list[Section]:
        title = "Bayesian fits by expected log predictive density (elpd: higher is better)"
        return [Section(title, self.table, tuple(self.notes))]


def compare_structures(
    X: Any,
    covariance_types: str | Iterable[str] | None = None,
    *,
    folds: int | None = None,
    progress: bool = True,
    **options: Any,
) -> Ranking:
    """Fit a Bayesian mixture with each covariance structure, and rank them by how well they predict new rows.

    Parameters
    ----------
    X : (n, d) array or DataFrame
    covariance_types : str or iterable of str, optional
        By default all 14 structures, or E and V for one column.
    folds : int, optional
        Rank by k-fold cross-validation, at the price of this many more fits of each structure, and not by PSIS-LOO.
    progress : bool
    **options
        Arguments of `BayesianGaussianMixture`, such as ``random_state`` or ``inference``. A ``time_limit`` is for all
        the fits together.
    """
    frame, types = as_frame(X), [covariance_types] if isinstance(covariance_types, str) else covariance_types
    d = len(read_table(frame).names)
    codes = list(dict.fromkeys(resolve(name, d).code for name in (CODES if types is None else types)))
    if not codes:
        raise ValueError("covariance_types is empty.")
    if folds is not None:
        check_integer("folds", folds, 2, len(frame))
    fits, refusals = {}, {}
    for code in codes:  # Every structure is checked before the first is sampled.
        fit = BayesianGaussianMixture(covariance_type=code, progress=False, **options)
        try:
            fit.resolve_priors(frame)
            fits[code] = fit
        except ValueError as error:
            refusals[code] = str(error)
    if not fits:
        raise ValueError(refusals[codes[0]])
    with time_limit(options.get("time_limit")):
        with share_of_time(1 / (1 + (folds or 0))), progress_bar("Structures", len(fits), progress) as advance:
            for done, fit in enumerate(fits.values()):
                with quietly(), share_of_time(1 / (len(fits) - done)):  # Its warnings are given once, below.
                    fit.fit(frame)
                advance()
        table, notes = predictive_table(fits, frame, folds=folds, refit_bayes=True, progress=progress)
    table.insert(0, "n_clusters", pd.array([fit.n_clusters_ for fit in fits.values()]))
    table.insert(1, "probability", [fit.n_clusters_proba_.max() for fit in fits.values()])
    ranked = next((name for name in ("difference", "elpd_kfold", "elpd_loo") if name in table), None)
    if ranked is None:
        raise ValueError(" ".join(notes))
    table = table.sort_values(ranked, ascending=False, kind="stable")
    unconverged = [code for code, fit in fits.items() if not fit.converged_]
    table = table.reindex([*sorted(table.index, key=lambda code: code in unconverged), *refusals])
    table.loc[list(refusals), "caveat"] = "not fitted"
    if "difference" in table:
        near = table.iloc[1:].query("-difference < 2 * se_difference").index.difference(unconverged, sort=False)
        notes[:0] = [f"Within two standard errors of the best: {', '.join(near)}."] * (len(near) > 0)
    if unconverged:
        notes.append(f"{listed(unconverged, 14)} did NOT converge; see .fits[code].diagnose().")
        warn(notes[-1], ConvergenceWarning)
    notes += [f"{code!r}: {reason}" for code, reason in refusals.items()]
    return Ranking(table.rename_axis("structure"), fits, notes)
