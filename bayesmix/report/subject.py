"""What a report is about: an analysis, and the rows of it that the page looks at."""

import numpy as np

from bayesmix.analysis.result import MOST_SCORED, Analysis
from bayesmix.data.labels import row_labels
from bayesmix.data.tables import as_frame
from bayesmix.data.weights import read_weights
from bayesmix.plots.scene import MAX_POINTS, some_rows


class Subject:
    """The material of a report.

    Attributes
    ----------
    analysis : Analysis
    search, em, bayes, ci_prob, seed, reasons, worded
        The analysis's. Any of the first three may be None, but not both fits.
    counts : DataFrame or None
        The Bayesian fit's `n_clusters_table`.
    main : MixtureEstimator
        The fit whose clusters the report describes: the Bayesian one, if there is one.
    values : (n, columns) array
        All rows, in the columns of the main fit, without any known labels.
    frame, frame_values
        The rows that are looked at one by one: all, or if `sampled` some of large data.
    drawn : DataFrame
        The rows for the figures: `frame`, or with weights a sample in proportion to them.
    comparison, clustering
        Of the fits on `frame`, in the main fit's numbering; and the main fit's part of it.
    """

    def __init__(self, analysis: Analysis) -> None:
        self.search, self.em, self.bayes, self.worded = analysis.search, analysis.em, analysis.bayes, analysis.worded
        self.analysis, self.ci_prob, self.seed, self.reasons = (
            analysis,
            analysis.ci_prob,
            analysis.seed,
            analysis.reasons,
        )
        whole, self.main, self.counts = as_frame(analysis.X), analysis.main, analysis.counts
        self.values, rows = (
            self.main.read_rows(whole)[0][:, : self.main.n_features_in_],
            some_rows(len(whole), MOST_SCORED),
        )
        self.sampled, self.frame_values = len(rows) < len(whole), self.values[rows]
        self.comparison = analysis.compare_rows(rows) if self.sampled else analysis.comparison
        self.clustering = next(iter(self.comparison.clusterings.values()))
        self.drawn = self.frame = self.comparison.frame
        weights = read_weights(analysis.sample_weight, self.values if row_labels(analysis.X) is None else whole)
        if len(weights):
            # Systematic sampling gives each row exactly its copies when whole weights sum to at most MAX_POINTS.
            count, total = int(np.clip(round(weights.sum()), min(len(whole), MAX_POINTS), MAX_POINTS)), weights.sum()
            self.drawn = whole.iloc[np.searchsorted(weights.cumsum(), (np.arange(count) + 0.5) * total / count)]
