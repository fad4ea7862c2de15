"""`compare`: any number of fits and clusterings of the same rows, side by side."""

from collections.abc import Iterable, Mapping
from itertools import combinations, permutations
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics

from bayesmix.bayes.estimator import BayesianGaussianMixture
from bayesmix.comparison.clusterings import (
    UNLABELLED,
    Clustering,
    caveat_of,
    is_mixture,
    marked,
    match,
    method_of,
    read_clustering,
    read_known,
    renumbered,
)
from bayesmix.comparison.confidence import doubted_rows
from bayesmix.comparison.parameters import estimates_of, joined_estimates, parameter_text
from bayesmix.comparison.scores import predictive_table
from bayesmix.core.arguments import check_choice, check_integer, check_number, generator
from bayesmix.core.display import CaveatFrame, Printed, Section, counted, joined, level
from bayesmix.data.labels import in_row_order, row_labels
from bayesmix.data.tables import as_frame
from bayesmix.em.estimator import GaussianMixture
from bayesmix.mixture.components import NO_CLUSTER
from bayesmix.mixture.matching import shared_rows

SURE, DOUBT = 0.95, 0.8
_ROWS_SHOWN, _PARAMETERS_SHOWN, _CLUSTERS_SHOWN = 5, 40, 12


def _first(table: pd.DataFrame, most: int, source: str) -> tuple[pd.DataFrame | None, tuple[str, ...]]:
    """The top of a table for printing, and where the rest is."""
    more = (f"The first {most} lines; {source} has all {len(table):,}.",) * (len(table) > most)
    return table.head(most) if len(table) else None, more


class Comparison(Printed):
    """The result of `compare`. Print it, or take its tables.

    Clusters carry common numbers throughout: those of the first fit, and new ones for clusters that it lacks.
    Noise is -1.

    Attributes
    ----------
    overview : DataFrame
        A line for each fit: its `method`, `clusters`, their `sizes`, its `noise` and `unlabelled` rows, and its
        `caveat`, which says if it is approximate or did not converge.
    matching : DataFrame
        What each fit itself calls each cluster.
    labels : DataFrame
        Each row's cluster under each fit; missing where the fit gives none.
    agreement : DataFrame
        For each pair of fits, the `rows` that both label, the share that `agree`, and the adjusted Rand index `ari`.
    recovery : DataFrame or None
        With known groups, each fit's `ari`, `homogeneity`, `completeness` and `v_measure`.
    predictive : DataFrame
        For each fit with a density, its LOO and k-fold elpd (higher is better), its `difference` from the best with
        the standard error of that, and its `bic` (lower is better), which takes no part in the differences.
    notes : list of str
        How to read `predictive`.
    fits : dict
        The fitted estimators by name; None for bare labels.
    frame, clusterings, numbers
        The rows; and by name, each fit's own labels and probabilities, and the common numbers of its clusters.
    """

    def __init__(
        self, frame: pd.DataFrame, fits: Mapping[str, Any], known: Clustering | None, ci_prob: float,
        numbered_alike: bool = False, **scoring: Any,
    ) -> None:  # fmt: skip
        clusterings = {name: read_clustering(name, fit, frame) for name, fit in fits.items()}
        self.frame, self.clusterings, self._known, self.ci_prob = frame, clusterings, known, ci_prob
        own = [*clusterings.values()]
        numbers = [np.arange(len(clustering.names)) for clustering in own] if numbered_alike else match(own)
        self.numbers = dict(zip(clusterings, numbers, strict=True))
        self._common = {name: renumbered(own.labels, self.numbers[name]) for name, own in clusterings.items()}
        self.fits = {name: own.model for name, own in clusterings.items()}
        self.predictive, self.notes = predictive_table(self.fits, frame, **scoring)
        self.labels = pd.DataFrame(self._common, frame.index).astype("Int64").replace(UNLABELLED, pd.NA)
        own_names = {name: pd.Series(own.names, self.numbers[name], object) for name, own in clusterings.items()}
        self.matching = pd.DataFrame(own_names).sort_index().rename_axis("cluster")
        self.overview = self._by_fit({name: self._describe(name) for name in clusterings})
        pairs = pd.MultiIndex.from_tuples(combinations(clusterings, 2), names=["fit", "against"])
        agreement = pd.DataFrame([self._agree(*pair) for pair in pairs], pairs, ["rows", "agree", "ari"])
        self.agreement = self._with_caveats(agreement, self.fits)
        self.recovery = (
            None if known is None else self._by_fit({name: self._recover(name, known) for name in self.fits})
        )

    def _by_fit(self, lines: dict[str, dict[str, Any]]) -> pd.DataFrame:
        table = pd.DataFrame.from_dict(lines, orient="index").rename_axis("fit")
        return table.assign(caveat=[caveat_of(self.fits[name]) for name in lines])

    def _with_caveats(self, table: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
        """The table, made to say so when it is shown if any of these fits is approximate or did not converge."""
        if caveats := {name: caveat for name in names if (caveat := caveat_of(self.fits[name]))}:
            table = CaveatFrame(table)
            table.attrs["caveats"] = caveats
        return table

    def shown(self, name: str) -> str:
        """A fit's name with its caveat."""
        return marked(name, self.fits[name])

    def _describe(self, name: str) -> dict[str, Any]:
        labels = self._common[name]
        sizes = np.bincount(labels[labels >= 0], minlength=len(self.matching))
        return {
            "method": method_of(self.fits[name]),
            "clusters": len(self.numbers[name]),
            "sizes": tuple(sizes[: self.numbers[name].max(initial=-1) + 1].tolist()),
            "noise": int((labels == NO_CLUSTER).sum()),
            "unlabelled": int((labels == UNLABELLED).sum()),
        }

    def _agree(self, first: str, second: str) -> tuple[int, float, float]:
        a, b = _both_labelled(self._common[first], self._common[second])
        return (len(a), float((a == b).mean()), metrics.adjusted_rand_score(a, b)) if len(a) else (0, np.nan, np.nan)

    def _recover(self, name: str, known: Clustering) -> dict[str, Any]:
        truth, labels = _both_labelled(known.labels, self._common[name])
        scores = metrics.adjusted_rand_score(truth, labels), *metrics.homogeneity_completeness_v_measure(truth, labels)
        names = "ari", "homogeneity", "completeness", "v_measure"
        return {"rows": len(truth)} | dict(zip(names, scores if len(truth) else [np.nan] * 4, strict=True))

    def _named(self, name: str | None, kind: type) -> str:
        """The fit of this name, or else the first of this kind."""
        choices = [name for name, model in self.fits.items() if isinstance(model, kind)]
        if not choices:
            raise ValueError(f"This needs a {kind.__name__} among the fits.")
        return choices[0] if name is None else check_choice(f"The name of the {kind.__name__}", name, choices)

    def parameters(self) -> pd.DataFrame:
        """Weights, sizes, means, standard deviations and correlations of the bayesmix fits, by matched cluster.

        Each fit has an `estimate`, which is the posterior mean for a Bayesian fit. Bayesian fits and bootstraps also
        have `lower` and `upper`. Where a fit is not Gaussian, the lines are of medians and scales.
        """
        mixtures = {name: own for name, own in self.clusterings.items() if is_mixture(own.model)}
        if not mixtures:
            raise ValueError("Only bayesmix's own fits have parameters to compare.")
        tables = {name: estimates_of(own.model, self.ci_prob, own.bootstrap) for name, own in mixtures.items()}
        words = {plain: word for own in mixtures.values() for plain, word in own.model.mixture_.words.items()}
        return self._with_caveats(joined_estimates(tables, self.numbers).rename(words, level="parameter"), mixtures)

    def crosstab(self, first: str | None = None, second: str | None = None) -> pd.DataFrame:
        """How many rows have each pair of labels. By default of the first two fits; "known" names the known groups."""
        names = [*(labels := self._common | ({"known": self._known.labels} if self._known else {}))]
        first = names[0] if first is None else check_choice("first", first, names)
        others = [name for name in names if name != first] or names
        second = others[0] if second is None else check_choice("second", second, names)
        table = pd.crosstab(*_both_labelled(labels[first], labels[second]))
        for axis, name in enumerate((first, second)):
            if name in self.fits:
                table = table.rename_axis(self.shown(name), axis=axis)
            elif self._known:
                table = table.rename(dict(enumerate(self._known.names)), axis=axis).rename_axis(name, axis=axis)
        return table

    def splits(self) -> list[str]:
        """A sentence for each cluster of which another bayesmix fit makes several, with 80% of each inside it."""
        sentences = []
        for whole, finer in permutations([name for name, model in self.fits.items() if is_mixture(model)], 2):
            shared = shared_rows(self._common[whole], self._common[finer], (len(self.matching),) * 2)
            inside = (shared > 0) & (shared >= 0.8 * shared.sum(axis=0))
            for cluster in np.flatnonzero(inside.sum(axis=1) > 1):
                parts = joined(np.flatnonzero(inside[cluster]))
                sentences.append(f"{finer} splits cluster {cluster} of {whole} into its clusters {parts}.")
        return sentences

    def disagreements(self, *names: str) -> pd.DataFrame:
        """The rows that these fits, or all fits, label differently: each one's `cluster` and its `probability`.

        The rows on which the fits are surest come first.
        """
        names = tuple(check_choice("A fit's name", name, self.fits) for name in names or self.fits)
        labels = np.ma.masked_equal([self._common[name] for name in names], UNLABELLED)
        rows = np.flatnonzero((labels.max(axis=0) != labels.min(axis=0)).filled(False))
        certainty = np.array([self.clusterings[name].certainty[rows] for name in names])
        order = np.argsort(-np.nan_to_num(certainty, nan=1.0).min(axis=0), kind="stable")
        columns = {}
        for name, probabilities in zip(names, certainty, strict=True):
            columns[name, "cluster"] = self.labels[name].array[rows[order]]
            if self.clusterings[name].probabilities is not None:
                columns[name, "probability"] = probabilities[order]
        return self._with_caveats(pd.DataFrame(columns, self.frame.index[rows[order]]), names)

    def overconfident(
        self, em: str | None = None, bayes: str | None = None, sure: float = SURE, doubt: float = DOUBT
    ) -> pd.DataFrame:
        """The rows to which EM gives a probability of at least `sure`, but whose credible interval goes below `doubt`.

        Returns EM's `cluster` and `probability`, and the posterior `mean`, `lower` and `upper` for that cluster, with
        the lowest bound first. Where the Bayesian fit splits EM's cluster, the parts count together.
        """
        em, bayes = self._named(em, GaussianMixture), self._named(bayes, BayesianGaussianMixture)
        sure, doubt = (check_number(*pair, 0, 1, closed=True) for pair in (("sure", sure), ("doubt", doubt)))
        point, values = self.clusterings[em], self.fits[bayes].read_rows(self.frame)[0]
        posterior = doubted_rows(point, self.clusterings[bayes], values, sure, doubt, self.ci_prob)
        rows = posterior.index.to_numpy()
        own = pd.DataFrame({"cluster": self._common[em][rows], "probability": point.certainty[rows]}, rows)
        table = pd.concat({em: own, bayes: posterior}, axis=1).set_axis(self.frame.index[rows])
        return self._with_caveats(table, (em, bayes))

    def _marked(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table with a column group for each fit, with the caveats in its heading."""
        return table.rename(columns={name: self.shown(name) for name in self.fits}, level=0)

    def _sections(self) -> list[Section]:
        overview = self.overview.loc[:, (self.overview != 0).any() | (self.overview.columns == "clusters")]
        sizes = [
            ", ".join(map(str, n[:_CLUSTERS_SHOWN])) + ", ..." * (len(n) > _CLUSTERS_SHOWN) for n in overview.sizes
        ]
        first, *others = self.fits
        moved = [name for name in self.fits if self.clusterings[name].names != self.numbers[name].tolist()]
        matched = (f"Clusters are matched to those of {first}; .matching has each fit's own labels.",) * bool(moved)
        matched += tuple(self.splits()[:_ROWS_SHOWN])
        sections = [Section(f"Fits to {counted(len(self.frame), 'row')}", overview.assign(sizes=sizes), matched)]
        if others:
            pairs = self.agreement.rename(index={name: self.shown(name) for name in self.fits})
            sections.append(Section("Agreement (ari is the adjusted Rand index)", pairs))
            if max((table := self.crosstab()).shape) <= _CLUSTERS_SHOWN:
                sections.append(Section("Cross-table of labels", table))
        if self.recovery is not None:
            sections.append(Section("Against the known groups (1 is perfect)", self.recovery))
        if self.predictive.shape[1] > 1 or self.notes:
            title = "Predictive fit (elpd: higher is better. BIC: lower is better, and not comparable with elpd)"
            sections.append(Section(title, self.predictive, tuple(self.notes)))
        if any(map(is_mixture, self.fits.values())):
            text = parameter_text(self.parameters()).rename(columns=self.shown)
            title = f"Weights and centres, with {level(self.ci_prob)} intervals where a fit has them"
            sections.append(Section(title, *_first(text, _PARAMETERS_SHOWN, ".parameters()")))
        if others:
            rows = self._marked(self.disagreements())
            title = f"The fits disagree on {counted(len(rows), 'row')}"
            sections.append(Section(title, *_first(rows, _ROWS_SHOWN, ".disagreements()")))
        if {fit.method for fit in self.fits.values() if is_mixture(fit)} == {"em", "bayes"}:
            rows = self._marked(self.overconfident())
            title = (
                f"EM is overconfident on {counted(len(rows), 'row')} "
                f"(it gives at least {SURE}, and the credible interval reaches below {DOUBT})"
            )
            sections.append(Section(title, *_first(rows, _ROWS_SHOWN, ".overconfident()")))
        return sections


def _both_labelled(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    both = (first != UNLABELLED) & (second != UNLABELLED)
    return first[both], second[both]


def compare(
    X: Any,
    fits: Mapping[str, Any] | None = None,
    /,
    *,
    known: Any = None,
    ci_prob: float = 0.95,
    loo: bool = True,
    folds: int | None = 10,
    refit_bayes: bool = False,
    random_state: Any = 0,
    progress: bool = True,
    **named: Any,
) -> Comparison:
    """Put fits and clusterings of the same rows side by side: ``compare(X, em=search.best, bayes=bayes)``.

    Parameters
    ----------
    X : (n, d) array or DataFrame
    fits, **named
        The fits by name, as a dict or as keywords. Each is one of bayesmix's estimators; a search; a bootstrap, which
        gives EM intervals; a partition; a scikit-learn clusterer or pipeline; or a label for each row, with -1 for
        noise. An unfitted estimator is copied and fitted to `X`.
    known : (n,) labels, optional
        Known groups, against which every fit is scored. Missing values are allowed.
    ci_prob : float
        The probability of every interval.
    loo : bool
        Whether Bayesian fits get PSIS-LOO.
    folds : int or None
        The folds of cross-validation, or None for none.
    refit_bayes : bool
        Whether Bayesian fits are cross-validated too, which samples a posterior for each fold.
    random_state : None, int, Generator or RandomState
        Sets the folds, which all fits share.
    progress : bool
    """
    if fits is not None and not isinstance(fits, Mapping):
        raise TypeError("Give each fit a name, as in compare(X, em=search.best, bayes=bayes).")
    given = [*((str(name), fit) for name, fit in (fits or {}).items()), *named.items()]
    names = [name for name, _ in given] + ["known"]
    if not given or len(set(names)) < len(names):
        raise ValueError("Give one or more fits, each with a name of its own other than 'known'.")
    frame, ci_prob = as_frame(X), check_number("ci_prob", ci_prob, 0, 1)
    folds = None if folds is None else min(check_integer("folds", folds, 2), len(frame))
    seed = int(generator(random_state).integers(2**31)) if not isinstance(random_state, int) else random_state
    fits = {name: in_row_order(repr(name), fit, row_labels(X)) for name, fit in given}
    scoring: dict[str, Any] = {"loo": loo, "folds": folds, "refit_bayes": refit_bayes}
    return Comparison(frame, fits, read_known(known, X), ci_prob, seed=seed, progress=progress, **scoring)
