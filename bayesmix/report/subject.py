"""What a report is about: an analysis, and the rows of it that the page looks at."""

from bayesmix.data.labels import row_labels
from bayesmix.data.tables import as_frame
from bayesmix.data.weights import read_weighting
from bayesmix.plots.scene import some_rows
from bayesmix.results.results import MOST_SCORED, Results


class Subject:
    """The material of a report.

    Attributes
    ----------
    analysis : Results
    search, em, bayes, ci_prob, seed, worded
        The analysis's. Any of the first three may be None, but not both fits.
    counts : DataFrame or None
        The Bayesian fit's `n_clusters_table`.
    main : MixtureEstimator
        The fit whose clusters the report describes: the Bayesian one, if there is one.
    values : (n, columns) array
        All rows, in the columns of the main fit, without any known labels.
    frame, frame_values
        The rows that are looked at one by one: all, or if `sampled` some of large data.
    drawn, weights
        The rows for the figures, which are `frame` or with weights all rows; and those weights, or None.
    comparison, clustering
        Of the fits on `frame`, in the main fit's numbering; and the main fit's part of it.
    """

    def __init__(self, analysis: Results) -> None:
        self.search, self.em, self.bayes, self.worded = analysis.search, analysis.em, analysis.bayes, analysis.worded
        self.analysis, self.ci_prob, self.seed = analysis, analysis.ci_prob, analysis.seed
        whole, self.main, self.counts = as_frame(analysis.X), analysis.main, analysis.counts
        self.values, rows = (
            self.main.read_rows(whole)[0][:, : self.main.n_features_in_],
            some_rows(len(whole), MOST_SCORED),
        )
        self.sampled, self.frame_values = len(rows) < len(whole), self.values[rows]
        self.comparison = analysis.compare_rows(rows) if self.sampled else analysis.comparison
        self.clustering = next(iter(self.comparison.clusterings.values()))
        self.drawn = self.frame = self.comparison.frame
        self.weights = None
        if analysis.sample_weight is not None:
            rows_given = self.values if row_labels(analysis.X) is None else whole
            reading = getattr(self.em, "weight_type_", None) or "frequency"
            self.drawn, self.weights = whole, read_weighting(analysis.sample_weight, rows_given, reading).counts
