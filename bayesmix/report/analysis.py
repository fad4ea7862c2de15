"""What a report is about: the fits, the rows that it looks at, and their comparison."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesmix.bayes.estimator import BayesianGaussianMixture
from bayesmix.comparison.clusterings import Clustering, as_frame, read_labels
from bayesmix.comparison.fits import Comparison, compare
from bayesmix.core.arguments import check_number
from bayesmix.core.estimator import MixtureEstimator
from bayesmix.core.labels import in_row_order, row_labels
from bayesmix.core.notices import quietly
from bayesmix.core.weights import read_weights
from bayesmix.em.estimator import GaussianMixture
from bayesmix.em.search import Search
from bayesmix.report.rows import MAX_SEARCHED
from bayesmix.report.scene import MAX_POINTS, fitted, some_rows

EM, BAYES = "EM", "Bayes"


@dataclass(frozen=True, eq=False)
class Analysis:
    """The material of a report.

    Attributes
    ----------
    search, em, bayes
        Any of them may be None, but not both fits.
    values : (n, d) array
        All rows, in the columns of the main fit.
    frame : DataFrame
        The rows that are looked at one by one: all, or a sample of large data.
    drawn : DataFrame
        The rows for the figures: `frame`, or with weights a sample in proportion to them.
    comparison : Comparison
        Of the fits on `frame`, in the main fit's numbering.
    ci_prob : float
    """

    search: Search | None
    em: GaussianMixture | None
    bayes: BayesianGaussianMixture | None
    values: np.ndarray
    frame: pd.DataFrame
    drawn: pd.DataFrame
    comparison: Comparison
    ci_prob: float

    @classmethod
    def of(cls, X: Any, search: Any, bayes: Any, known: Any, sample_weight: Any, ci_prob: float) -> Self:
        """Check the arguments of `write_report`, and compare the fits."""
        em = None if search is None else fitted(search, GaussianMixture)
        bayes = None if bayes is None else fitted(bayes, BayesianGaussianMixture)
        fits = {name: fit for name, fit in {BAYES: bayes, EM: em}.items() if fit is not None}
        if not fits:
            raise ValueError("A report needs a fit: pass search=, bayes= or both.")
        ci_prob, whole = check_number("ci_prob", ci_prob, 0, 1), as_frame(X)
        values, rows = next(iter(fits.values())).read_rows(whole)[0], some_rows(len(whole), MAX_SEARCHED)
        if known is not None:
            groups = read_labels("known", in_row_order("known", known, row_labels(X)), len(whole))
            known = np.array([*groups.names, None, -1], dtype=object)[groups.labels[rows]]
        drawn = frame = whole.iloc[rows]
        if len(weights := read_weights(sample_weight, whole if row_labels(X) is not None else values)):
            # Systematic sampling gives each row exactly its copies when whole weights sum to at most MAX_POINTS.
            count, total = int(np.clip(round(weights.sum()), min(len(whole), MAX_POINTS), MAX_POINTS)), weights.sum()
            drawn = whole.iloc[np.searchsorted(weights.cumsum(), (np.arange(count) + 0.5) * total / count)]
        scored = len(fits) > 1 and len(rows) == len(whole)
        with quietly():  # The page has them, as notes.
            comparison = compare(frame, fits, known=known, ci_prob=ci_prob, loo=scored, folds=10 if scored else None)
        return cls(search if isinstance(search, Search) else None, em, bayes, values, frame, drawn, comparison, ci_prob)

    @property
    def main(self) -> MixtureEstimator:
        """The fit whose clusters the report describes: the Bayesian one, if there is one."""
        return next(iter(self.comparison.fits.values()))

    @property
    def clustering(self) -> Clustering:
        """The main fit's labels and probabilities for `frame`."""
        return next(iter(self.comparison._clusterings.values()))

    @property
    def frame_values(self) -> np.ndarray:
        """`frame` in the columns of the main fit."""
        return self.main.read_rows(self.frame)[0]

    @property
    def sampled(self) -> bool:
        """Whether `frame` is a sample."""
        return len(self.frame) < len(self.values)
