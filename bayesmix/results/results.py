"""`Results`: the fits of one table, with all that is said of them together."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bayesmix.comparison.clusterings import read_known
from bayesmix.comparison.combining import Combination, combine
from bayesmix.core.display import Text
from bayesmix.core.notices import quietly, respelled
from bayesmix.data.tables import as_frame
from bayesmix.em.estimator import GaussianMixture
from bayesmix.em.search.result import Search
from bayesmix.mixture.estimator import MixtureEstimator
from bayesmix.results import answers
from bayesmix.results.memberships import Tally, blocks_of, memberships_of

if TYPE_CHECKING:
    from bayesmix.bayes.estimator import BayesianGaussianMixture
    from bayesmix.comparison.fits import Comparison
    from bayesmix.results.followups import Finding
    from bayesmix.study.steps import Measurement

MOST_SCORED = 20_000  # With more rows, LOO and cross-validation would take longer than the fits.
NAMES = {"bayes": "Bayes", "em": "EM"}


class RivalCount(NamedTuple):
    """A `form` in words, its `odds` against the chosen one, the count's posterior under it, and that fit's verdict."""

    form: str
    odds: float
    probabilities: pd.Series
    converged: bool


@dataclass(repr=False, eq=False)
class Results:
    """The fits of one table.

    Attributes
    ----------
    X, known, sample_weight, ci_prob, outcomes, covariates
        As given. Any known labels are a last column of `X`.
    sensitivity : DataFrame or None
        The posterior of the count under other priors, if it was asked for.
    search : Search or None
    em : GaussianMixture or None
        The search's best fit.
    bayes : BayesianGaussianMixture or None
    seed : int or None
        The ``random_state`` that repeats the analysis.
    numbered_alike : bool
        Whether matching clusters have the same number in the fits themselves.
    set_aside : dict
        The columns that others determine and no fit uses, each with the reason. `X` lacks them.
    rivals : tuple of RivalCount
        The Bayesian count under each form that nearly won the search.
    spellings : dict
        For "em" and "bayes", what this user calls that fit's arguments.
    """

    X: Any
    search: Search | None
    em: GaussianMixture | None
    bayes: "BayesianGaussianMixture | None"
    known: Any = None
    sample_weight: Any = None
    ci_prob: float = 0.95
    seed: int | None = None
    numbered_alike: bool = False
    spellings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    set_aside: Mapping[str, str] = field(default_factory=dict)
    rivals: tuple[RivalCount, ...] = ()
    outcomes: pd.DataFrame | None = None
    covariates: pd.DataFrame | None = None
    sensitivity: pd.DataFrame | None = None

    @property
    def fits(self) -> dict[str, MixtureEstimator]:
        """The fits that were made, under "em" and "bayes"."""
        return {fit.method: fit for fit in (self.em, self.bayes) if fit is not None}

    @property
    def main(self) -> MixtureEstimator:
        """The Bayesian fit, or without one EM's."""
        return [*self.fits.values()][-1]

    @cached_property
    def counts(self) -> Any:
        """The Bayesian fit's `n_clusters_table`, if there is that fit."""
        return self.bayes and self.bayes.n_clusters_table()

    @cached_property
    def counts_by_form(self) -> pd.DataFrame | None:
        """For the chosen form and each rival: its `weight`, whether it `converged`, and each count's probability."""
        if self.bayes is None:
            return None
        chosen = self.search.best.form_ if self.search else self.bayes.form_
        forms = [RivalCount(str(chosen), 1.0, self.bayes.n_clusters_proba_, self.bayes.converged_), *self.rivals]
        names, odds = pd.Index([own.form for own in forms], name="form"), np.array([own.odds for own in forms])
        counts = pd.DataFrame([own.probabilities.to_dict() for own in forms], names).sort_index(axis=1).fillna(0.0)
        about = pd.DataFrame({"weight": odds / odds.sum(), "converged": [own.converged for own in forms]}, names)
        return about.join(counts)

    @property
    def n_clusters_proba(self) -> pd.Series | None:
        """The posterior of the count, averaged over the forms by their weights."""
        if (table := self.counts_by_form) is None:
            return None
        shares = table["weight"] @ table.drop(columns=["weight", "converged"])
        return pd.Series(shares.to_numpy(), pd.Index(shares.index, int, name="n_clusters"), name="probability")

    def set_aside_lines(self) -> list[str]:
        """A sentence on each column that was set aside."""
        return [f"Column {name!r} is set aside, since it is {why}." for name, why in self.set_aside.items()]

    @property
    def infers_count(self) -> bool:
        """Whether there is a Bayesian fit that was not told the number of clusters."""
        return self.bayes is not None and self.bayes.specification_.infers_count

    @cached_property
    def measurement(self) -> "Measurement":
        """The main fit with draws of its parameters, which for EM come from a quick bootstrap."""
        from bayesmix.study.steps import Measurement

        with quietly():
            try:
                return Measurement.of(self.main, self.X, None, self.sample_weight, random_state=self.seed or 0)
            except ValueError:  # Next to no refit converged. The tables' notes then say that they have none.
                return Measurement.of(self.main, self.X, None, self.sample_weight, 0)

    @cached_property
    def findings(self) -> "list[Finding]":
        """The tables of any outcomes and covariates, under the main fit."""
        if self.outcomes is None and self.covariates is None:
            return []
        from bayesmix.results.followups import findings  # It needs statsmodels, which is slow to import.

        return findings(self.measurement, self.outcomes, self.covariates, self.ci_prob)

    @cached_property
    def combinations(self) -> dict[str, Combination]:
        """Each fit's clusters by mode."""
        return {name: combine(fit) for name, fit in self.fits.items()}

    @property
    def converged(self) -> bool:
        """Whether every fit did."""
        return all(fit.converged_ for fit in self.fits.values())

    def worded(self, method: str, sentences: Iterable[str]) -> list[str]:
        """Sentences of the "em" or "bayes" fit, with their remedies as this user would type them."""
        return [respelled(sentence, self.spellings.get(method, {})) for sentence in sentences]

    @cached_property
    def comparison(self) -> "Comparison":
        """The fits side by side, as "Bayes" and "EM". Up to 20,000 rows it includes their predictive fit."""
        return self.compare_rows(slice(None))

    def compare_rows(self, rows: Any) -> "Comparison":
        """The same for the rows at some positions."""
        from bayesmix.comparison.fits import Comparison  # It needs ArviZ, which is slow to import.

        whole, fits = as_frame(self.X), {NAMES[method]: fit for method, fit in reversed(self.fits.items())}
        frame, known = whole.iloc[rows], read_known(self.known, self.X, rows)
        scored = len(fits) > 1 and len(frame) == len(whole) <= MOST_SCORED
        with quietly():  # The comparison has them as notes.
            folds = min(10, len(frame)) if scored else None
            return Comparison(frame, fits, known, self.ci_prob, self.numbered_alike, loo=scored, folds=folds)

    def membership_blocks(self, blocks: Iterable[pd.DataFrame] | None = None) -> Iterator[pd.DataFrame]:
        """`memberships` a block at a time, for a table too large to hold. `blocks` are the fitted rows, relabelled."""
        tally = Tally(list(self.fits))
        for block in blocks_of(self.X) if blocks is None else blocks:
            values, labels = self.main.read_rows(block)
            yield tally.add(memberships_of(self.fits, values, labels, self.ci_prob), np.isnan(values).all(axis=1))
        self.tally = tally

    @cached_property
    def tally(self) -> Tally:
        """The rows by cluster, and the most uncertain ones. Any full pass over the memberships leaves it behind."""
        for _ in self.membership_blocks():
            pass
        return vars(self)["tally"]

    def memberships(self) -> pd.DataFrame:
        """A line for each row, with the index of `X`: its cluster and probabilities under each fit, with intervals."""
        return pd.concat(list(self.membership_blocks()))

    def summary(self) -> Text:
        """Both answers, the diagnostics and the most uncertain rows, in words and tables."""
        parts = answers.choice_text(self), answers.fits_text(self), answers.findings_text(self), answers.rows_text(self)
        return Text("\n\n".join(filter(None, parts)))

    def to_dict(self) -> dict[str, Any]:
        """The same and more as plain values, which `json.dump` takes."""
        return answers.record(self)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
