"""The first two of the three steps: a fit's uncertain parameters, and the rows' memberships under each draw of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.utils.validation import check_is_fitted

from bayesmix.comparison.clusterings import caveat_of, is_mixture, unwrapped
from bayesmix.core.arguments import check_integer, generator, tails
from bayesmix.core.display import NotedFrame, counted
from bayesmix.core.notices import warn
from bayesmix.data.tables import as_frame
from bayesmix.data.weights import read_weighting
from bayesmix.em.resampling import Bootstrap, nearby_refits
from bayesmix.mixture.estimator import MixtureEstimator
from bayesmix.mixture.predictor import Predictor
from bayesmix.mixture.records import Mixture
from bayesmix.study.codes import read_codes

_POSTERIOR_DRAWS = 100


class StudyFrame(NotedFrame):
    """A table that says how it was estimated, and from which rows."""

    def _note(self) -> str:
        return self.attrs.get("note", "")


class Estimate(NamedTuple):
    """Some quantities (p,) with their covariance (p, p)."""

    values: np.ndarray
    covariance: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        """Their standard errors."""
        return np.sqrt(self.covariance.diagonal().clip(0))

    @property
    def rounding(self) -> float:
        """A difference between two of them that the arithmetic alone could have made."""
        return 1e-12 * float(np.abs(self.values).max())

    def combined(self, matrix: np.ndarray) -> "Estimate":
        """Linear combinations of them."""
        return Estimate(matrix @ self.values, matrix @ self.covariance @ matrix.T)

    def columns(self, name: str, ci_prob: float) -> dict[str, np.ndarray]:
        """The values under this name, with `se`, `lower`, `upper` and the two-sided `p_value` against zero."""
        errors = self.errors
        lower, upper = self.values + np.outer(stats.norm.ppf(tails(ci_prob)), errors)
        p_values = 2 * stats.norm.sf(np.abs(self.values) / errors.clip(1e-300))
        return {name: self.values, "se": errors, "lower": lower, "upper": upper, "p_value": p_values}


@dataclass(frozen=True, eq=False)
class Measurement:
    """A fit with some rows.

    Attributes
    ----------
    fit : GaussianMixture or BayesianGaussianMixture
    rows : DataFrame
    values : array
        As `read_rows` gives them.
    weights, spreads : (n,) arrays
        What each row counts for in an estimate, and in its variance.
    draws : list of Mixture
        The posterior's, or the bootstrap's. There are none if the parameters are taken as known.
    """

    fit: MixtureEstimator
    rows: pd.DataFrame
    values: np.ndarray
    weights: np.ndarray
    spreads: np.ndarray
    draws: list[Mixture]

    @classmethod
    def of(
        cls,
        fit: Any,
        X: Any,
        labels: Any = None,
        sample_weight: Any = None,
        n_replicates: int = 50,
        random_state: Any = 0,
    ) -> Self:
        """From the arguments of `outcome_means`."""
        if not is_mixture(model := unwrapped(fit)):
            raise TypeError(
                f"This needs a fitted bayesmix estimator, a search or a bootstrap; got {type(fit).__name__}."
            )
        check_is_fitted(model)
        X = fit.rows if X is None and isinstance(fit, Bootstrap) else X
        rows = model.header_.frame(*model.read_rows(None)) if X is None else as_frame(X)
        values, reading = model.read_rows(rows := model.labelled(rows, labels))[0], getattr(model, "weight_type_", None)
        if reading and sample_weight is None and not model.was_fitted_to(rows):
            raise ValueError("This fit was weighted, so the rows need their sample_weight too.")
        counts, reading, _ = read_weighting(sample_weight, rows, reading or "auto")
        weights, draws = np.ones(len(rows)) if counts is None else counts, list[Mixture]()
        if isinstance(fit, Bootstrap):
            draws = [replicate.mixture_ for replicate in fit.replicates]
        elif model.method == "bayes":
            clusters = model.clusters().thinned(_POSTERIOR_DRAWS)
            draws = [clusters.take([draw]) for draw in range(clusters.n_draws)]
        elif check_integer("n_replicates", n_replicates, 0) > 1 and model.was_fitted_to(rows, sample_weight):
            draws = nearby_refits(model, rows, weights, n_replicates, generator(random_state))
        return cls(model, rows, values, weights, weights**2 if reading == "sampling" else weights, draws)

    def memberships(self) -> np.ndarray:
        """The rows' probabilities (n, components), averaged over any posterior."""
        return Predictor(self.fit.clusters().thinned(_POSTERIOR_DRAWS), self.fit.n_jobs).probabilities(self.values)

    def estimate(self, third_step: Callable[[np.ndarray], Estimate]) -> Estimate:
        """What a function makes of the memberships (n, components), with the variance between the draws added."""

        def under(mixture: Mixture) -> Estimate:
            return third_step(Predictor(mixture, self.fit.n_jobs).probabilities(self.values))

        own = [under(self.fit.mixture_)] if self.fit.method == "em" else []
        drawn = [under(draw) for draw in self.draws]
        values, within = (np.mean(parts, axis=0) for parts in zip(*own or drawn, strict=True))
        between = np.cov([one.values for one in drawn], rowvar=False) if len(drawn) > 1 else 0.0
        return Estimate(values, within + between)

    def decoded(self, name: str, column: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """An outcome or covariate without codes such as -999, unless the fit took its own as they are; and notes."""
        is_literal = self.fit.get_params()["heaps"] is False and getattr(self.fit, "n_starts_", None) != 0
        column, notes = (column, []) if is_literal else read_codes(name, column)
        for note in notes:
            warn(note)
        return column, notes

    def observed(self, is_observed: np.ndarray, what: str) -> np.ndarray:
        """Which rows take part in the third step, with a warning of those that lack `what`."""
        if not (used := is_observed & (self.weights > 0)).any():
            raise ValueError(f"No row has {what}.")
        if lacking := int((~is_observed).sum()):
            warn(f"{counted(lacking, 'row')} without {what} shaped the clusters, but take no part in this step.")
        return used

    def noted(self, table: pd.DataFrame, method: str, used: np.ndarray, more: list[str]) -> pd.DataFrame:
        """The table with a note on its method and its rows."""
        source = "the posterior" if self.fit.method == "bayes" else f"{len(self.draws)} bootstrap refits"
        notes = [
            *more,
            f"By {method}, on {used.sum():,} of {counted(len(used), 'row')}.",
            f"The intervals include the mixture's own uncertainty, from {source}."
            if self.draws
            else "The mixture's parameters are taken as known.",
        ]
        if caveat := caveat_of(self.fit):
            notes.append(f"The fit is {caveat}.")
        table = StudyFrame(table)
        table.attrs |= {"note": " ".join(notes), "n_rows": int(used.sum())}
        return table
