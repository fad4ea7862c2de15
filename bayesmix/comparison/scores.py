"""The table of predictive fit, in which every fit that has a density gets a line."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.bayes.estimator import BayesianGaussianMixture
from bayesmix.comparison.clusterings import caveat_of, is_mixture, rows_for
from bayesmix.comparison.predictive import has_density, kfold, pointwise_loo, total_and_error, values_for
from bayesmix.comparison.unseen import predictive_log_densities
from bayesmix.core.display import listed
from bayesmix.core.notices import warn

PARETO = "Pareto k is above"
_COLUMNS = [
    *("elpd_loo", "se_loo", "p_loo", "high_pareto_k", "elpd_kfold", "se_kfold", "log_density"),
    *("difference", "se_difference", "bic"),
]


@dataclass
class _Line:
    """One fit's figures, its terms for each row by method, and what should be said of them."""

    figures: dict[str, float] = field(default_factory=dict)
    pointwise: dict[str, np.ndarray] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def _add_loo(line: _Line, fit: BayesianGaussianMixture, values: np.ndarray, progress: bool) -> None:
    result = pointwise_loo(fit, values, progress)[0]
    high = result.n_data_points - int((result.pareto_k <= result.good_k).sum())
    line.pointwise["loo"] = result.elpd_i.to_numpy()
    line.figures |= {"elpd_loo": result.elpd, "se_loo": result.se, "p_loo": result.p, "high_pareto_k": high}
    if high:
        line.notes.append(
            f"{PARETO} {result.good_k:.2f} for {high:,} of {result.n_data_points:,} rows, so LOO may be too "
            "optimistic. k-fold cross-validation does not have this weakness."
        )


def _add_kfold(line: _Line, model: Any, frame: pd.DataFrame, folds: int, seed: int, progress: bool) -> None:
    result = kfold(model, frame, folds, seed, progress)
    line.pointwise["kfold"] = result.pointwise.to_numpy()
    line.figures |= {"elpd_kfold": result.elpd, "se_kfold": result.se}
    if result.n_unconverged:
        line.notes.append(f"{result.n_unconverged} of its {folds} refits did NOT converge.")


def _score(model: Any, frame: pd.DataFrame, loo: bool, folds: int | None, seed: int, progress: bool) -> _Line:
    line, values = _Line(), values_for(model, frame)
    if is_mixture(model) and not model.was_fitted_to(frame):  # scikit-learn keeps nothing to tell it by.
        terms = predictive_log_densities(model, frame)
        terms[np.isnan(values).all(axis=1) & np.isclose(terms, 0)] = np.nan  # These rows have no cell.
        line.pointwise["new"], line.figures["log_density"] = terms, total_and_error(terms)[0]
        line.notes.append(
            "It was fitted to other rows, or with weights, so it has the log density of X in place of LOO, k-fold and "
            "BIC. That measures prediction only if X is new to it."
        )
        return line
    if hasattr(model, "bic"):
        complete = ~np.isnan(values).any(axis=1)
        line.figures["bic"] = model.bic() if is_mixture(model) else model.bic(rows_for(model, frame[complete]))
        if not (is_mixture(model) or complete.all()):
            line.notes.append("Its figures are of the complete rows only.")
    try:
        if loo and hasattr(model, "log_likelihood_draws"):
            _add_loo(line, model, values, progress)
    except ValueError as error:
        line.notes.append(f"It has no LOO. {error}")
    try:
        if folds:
            _add_kfold(line, model, frame, folds, seed, progress)
    except ValueError as error:  # Leaving rows out can make a column constant.
        line.notes.append(f"It has no k-fold estimate, because a refit failed. {error}")
    return line


def _differences(lines: dict[str, _Line], models: dict[str, Any]) -> list[str]:
    """Set each fit's difference from the best, where all are on one footing, and say what that footing is."""
    scored = {name: line.pointwise for name, line in lines.items() if line.pointwise}
    if len(scored) < 2:
        return []
    shared = [method for method in ("kfold", "loo", "new") if all(method in terms for terms in scored.values())]
    chosen = {name: terms[shared[0] if shared else next(iter(terms))] for name, terms in scored.items()}
    named = {frozenset(models[name].feature_names_in_) for name in scored if hasattr(models[name], "feature_names_in_")}
    if len(named) > 1 or len({models[name].n_features_in_ for name in scored}) > 1:
        return ["The fits use different columns, so their densities cannot be compared."]
    categories = {frozenset(models[name].header_.categories if is_mixture(models[name]) else ()) for name in scored}
    if len(categories) > 1:
        return ["The fits treat different columns as categories, so their densities cannot be compared."]
    codings = [models[name].specification_.coding if is_mixture(models[name]) else None for name in scored]
    if len({frozenset(coding.special_values if coding else ()) for coding in codings}) > 1:
        return ["The fits treat different values as heaps, so their densities cannot be compared."]
    if len({np.isnan(terms).tobytes() for terms in chosen.values()}) > 1 or (
        not shared and any("new" in terms for terms in scored.values())
    ):
        return ["The fits were not made on the same rows, so no differences are given."]
    best = max(chosen, key=lambda name: (models[name].converged_, np.nansum(chosen[name])))
    for name, terms in chosen.items():
        lines[name].figures["difference"], lines[name].figures["se_difference"] = total_and_error(terms - chosen[best])
    if shared:
        return []
    return ["The differences set LOO against k-fold. k-fold fits to fewer rows, which costs it a little."]


def predictive_table(
    models: dict[str, Any],
    frame: pd.DataFrame,
    *,
    loo: bool = True,
    folds: int | None = None,
    refit_bayes: bool = False,
    seed: int = 0,
    progress: bool = True,
) -> tuple[pd.DataFrame, list[str]]:
    """A line for each model that has a density, in the order given, and sentences on how to read them."""
    lines = {}
    for name, model in models.items():
        if has_density(model):
            refit = refit_bayes or hasattr(model, "bic")  # Refitting a point estimate is cheap.
            lines[name] = _score(model, frame, loo, folds if refit else None, seed, progress)
    notes = _differences(lines, models)
    for note in dict.fromkeys(note for line in lines.values() for note in line.notes):
        notes.append(f"{listed(name for name, line in lines.items() if note in line.notes)}: {note}")
    if doubts := [note for note in notes if PARETO in note]:
        warn(" ".join(doubts))
    table = pd.DataFrame([line.figures for line in lines.values()], pd.Index(lines, name="fit"), _COLUMNS, dtype=float)
    return table.dropna(axis=1, how="all").assign(caveat=[caveat_of(models[name]) for name in lines]), notes
