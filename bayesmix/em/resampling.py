"""EM's own uncertainty by the bootstrap: intervals, cluster stability and a test for the number of components."""

from collections import Counter
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from bayesmix.core.arguments import check_components, check_integer, check_number, generator, tails
from bayesmix.core.notices import warn
from bayesmix.core.parallel import workers
from bayesmix.core.progress import progress_bar
from bayesmix.data.labels import row_labels, without_row_labels
from bayesmix.data.tables import as_pandas, read_table
from bayesmix.data.weights import read_weighting
from bayesmix.em.assessment import IDENTICAL
from bayesmix.em.estimator import GaussianMixture
from bayesmix.mixture.matching import paired
from bayesmix.mixture.predictor import Predictor
from bayesmix.mixture.records import Mixture
from bayesmix.mixture.simulation import simulate

_NO_START = dict.fromkeys(["weights_init", "means_init", "precisions_init", "labels_init"])


@dataclass(frozen=True, repr=False, eq=False)
class Bootstrap:
    """Refits to resampled rows, with their components numbered as in `fit`.

    Attributes
    ----------
    fit : GaussianMixture
    replicates : list of GaussianMixture
        The refits that converged.
    jaccard : (replicates, K) array
        Each cluster's Jaccard similarity to the closest cluster of each replicate.
    failures : dict
        How many replicates failed, by reason.
    rows : DataFrame
        The fitted rows.
    sample_weight : (n,) array or None
        What each of them counts for, if the fit was weighted.
    """

    fit: GaussianMixture
    replicates: list[GaussianMixture]
    jaccard: np.ndarray
    failures: dict[str, int]
    rows: pd.DataFrame
    sample_weight: np.ndarray | None = None

    @property
    def n_failed(self) -> int:
        """The number of replicates that failed, and so are in no interval."""
        return sum(self.failures.values())

    @property
    def mixture(self) -> Mixture:
        """The replicates' parameters, as draws."""
        return Mixture.joined([replicate.mixture_ for replicate in self.replicates])

    def parameters(self, ci_prob: float = 0.95) -> pd.DataFrame:
        """Percentile intervals, a line for each weight, mean, variance, covariance and level's probability.

        The columns are `parameter`, `cluster`, `column`, `estimate`, `se`, `lower` and `upper`.
        """
        names, clusters = self.fit.header_.names, range(self.fit.n_clusters_)
        first, second = np.triu_indices(len(names), 1)
        pairs = [f"{names[i]}, {names[j]}" for i, j in zip(first, second, strict=True)]
        centre = self.fit.mixture_.words.get("mean", "mean")
        levels = [f"{name} = {level}" for name, level in self.fit.level_probabilities_.index]
        kinds = {"weight": [""], centre: names, "variance": names, "covariance": pairs, "probability": levels}
        keys = [(kind, k, column) for kind, columns in kinds.items() for k in clusters for column in columns]

        def flat(fit: GaussianMixture) -> np.ndarray:
            matrices = fit.full_covariances_
            parts = fit.weights_, fit.means_, np.diagonal(matrices, axis1=1, axis2=2), matrices[:, first, second]
            return np.concatenate([part.ravel() for part in (*parts, fit.level_probabilities_.to_numpy().T)])

        draws = np.array([flat(replicate) for replicate in self.replicates])
        lower, upper = np.quantile(draws, tails(ci_prob), axis=0)
        table = pd.DataFrame(keys, columns=["parameter", "cluster", "column"])
        return table.assign(estimate=flat(self.fit), se=draws.std(axis=0, ddof=1), lower=lower, upper=upper)

    def membership(self, X: Any = None, ci_prob: float = 0.95) -> pd.DataFrame:
        """A line for each row and cluster: `row`, `cluster`, the fit's `estimate`, and `mean`, `lower` and `upper`."""
        values, labels = self.fit.checked_rows(self.rows if X is None else X)
        levels, estimates = tails(ci_prob), Predictor(self.fit.mixture_).probabilities(values)
        # Each replicate has its own powers and background, so they cannot go through one predictor.
        predictors = [Predictor(replicate.mixture_) for replicate in self.replicates]
        n, components = estimates.shape
        size, blocks = max(2**23 // (len(predictors) * components), 1), []
        for first in range(0, n, size):
            draws = np.array([predictor.probabilities(values[first : first + size]) for predictor in predictors])
            blocks.append([draws.mean(axis=0), *np.quantile(draws, levels, axis=0)])
        mean, lower, upper = (np.concatenate(parts).ravel() for parts in zip(*blocks, strict=True))
        clusters = np.tile(self.fit.mixture_.labels, n)
        table = pd.DataFrame({"row": labels.to_flat_index().repeat(components), "cluster": clusters})
        return table.assign(estimate=estimates.ravel(), mean=mean, lower=lower, upper=upper)

    def assign(self, X: Any = None, threshold: float = 0.8, ci_prob: float = 0.95) -> np.ndarray:
        """Each row's cluster, or -1 unless its whole membership interval is at or above `threshold`, (n,)."""
        check_number("threshold", threshold, 0, 1, closed=True)
        table = self.membership(X, ci_prob)
        estimate, lower = (
            table[name].to_numpy().reshape(-1, table["cluster"].nunique()) for name in ("estimate", "lower")
        )
        best = estimate.argmax(axis=1)
        return np.where(lower[np.arange(len(lower)), best] >= threshold, self.fit.mixture_.labels[best], -1)

    def stability(self) -> pd.DataFrame:
        """Each cluster's mean `jaccard` similarity, and how often it `dissolved` or was `recovered`.

        A cluster dissolves at a similarity of at most 0.5 and is recovered above 0.75 (Hennig 2007).
        """
        similarities = pd.DataFrame(self.jaccard).rename_axis(columns="cluster")
        present = similarities.count()
        shares = {
            "dissolved": (similarities <= 0.5).sum() / present,
            "recovered": (similarities > 0.75).sum() / present,
        }
        return pd.DataFrame({"jaccard": similarities.mean(), **shares})

    def __repr__(self) -> str:
        failed = "".join(f"; {count} failed: {reason}" for reason, count in self.failures.items())
        return f"Bootstrap of {len(self.replicates)} replicates{failed}\n\n{self.stability().round(3)}"


def _refit(
    template: GaussianMixture, X: Any, weights: Any, rng: np.random.Generator, also: Mixture | None = None
) -> GaussianMixture | str:
    """A converged fit from fresh starts, and from the parameters in `also`, or why there is none."""
    try:
        fit = clone(template).set_params(random_state=int(rng.integers(2**31)))._fit(X, weights, also)
    except ValueError as error:  # A resample can make a column constant.
        return str(error)
    # For a ratio test, a surplus component that repeats another is a result: the ratio is one.
    return fit if fit.converged_ or (also is None and fit.status_ == IDENTICAL) else fit.status_


def _redrawn(fit: GaussianMixture, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The rows' weights once what was sampled is drawn again: each counted observation, or each row with its weight."""
    units, worth = (weights > 0, weights) if fit.weight_type_ == "sampling" else (weights, 1)
    return worth * rng.multinomial(round(units.sum()), units / units.sum())


def nearby_refits(
    fit: GaussianMixture, X: Any, weights: np.ndarray, count: int, rng: np.random.Generator
) -> list[Mixture]:
    """A quick bootstrap of the fitted rows, in which each refit goes on from the fit and keeps its powers."""
    rows = fit.header_.frame(fit.read_rows(X)[0])
    settings = fit.specification_.column_arguments | fit.specification_.form_arguments
    settings |= {"n_components": fit.n_clusters_, "n_jobs": 1, "verbose": 0, "tol": 1e-7, "random_state": 0}

    def refit(stream: np.random.Generator) -> Mixture | str:
        template = copy(fit).set_params(warm_start=True, weight_type="frequency", **settings, **_NO_START)
        try:
            found = template._fit(rows, _redrawn(fit, weights, stream))
        except ValueError as error:
            return str(error)
        return found.mixture_ if found.converged_ else found.status_

    return _replicate(refit, count, "Bootstrap", rng, fit.n_jobs if len(rows) > 5000 else 1, False)[0]


def _resample(
    fit: GaussianMixture, template: GaussianMixture, values: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> tuple[GaussianMixture, np.ndarray] | str:
    """A replicate, with each cluster's Jaccard similarity to it."""
    counts = _redrawn(fit, weights, rng)
    # The rows that were not drawn stay in, with no weight, so that every level keeps its place.
    if isinstance(refit := _refit(template, fit.header_.frame(values), counts, rng, fit.mixture_), str):
        return refit
    values, counts = values[counts > 0], counts[counts > 0]
    k, (old, new) = fit.n_clusters_, (Predictor(model.mixture_).probabilities(values) for model in (fit, refit))
    order = paired((old.T * counts @ new)[:k, :k])[1]
    shared = np.zeros((old.shape[1], new.shape[1]))
    np.add.at(shared, (old.argmax(axis=1), new.argmax(axis=1)), 1)
    either = shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared
    return refit.reordered(order), np.where(
        shared.any(axis=1), (shared / np.maximum(either, 1))[:, :k].max(axis=1), np.nan
    )[:k]


def _replicate(
    task: Any, count: int, description: str, rng: np.random.Generator, n_jobs: int | None, progress: bool
) -> tuple[list[Any], dict[str, int]]:
    """The results of `count` tasks with their own generators, and the failures by reason."""
    results = []
    with workers(n_jobs) as mapper, progress_bar(description, count, progress) as advance:
        for result in mapper(task, rng.spawn(count)):
            results.append(result)
            advance()
    failures = dict(Counter(result for result in results if isinstance(result, str)).most_common())
    if (failed := sum(failures.values())) > 0.1 * count:
        message = f"{failed} of {count} bootstrap replicates failed, most often because {next(iter(failures))}."
        if count - failed < 2:
            raise ValueError(message)
        warn(f"{message} The results describe only the others.")
    return [result for result in results if not isinstance(result, str)], failures


def bootstrap(
    fit: GaussianMixture,
    X: Any,
    n_replicates: int = 500,
    *,
    labels: Any = None,
    sample_weight: Any = None,
    n_init: int = 3,
    random_state: Any = None,
    n_jobs: int | None = -1,
    progress: bool = True,
) -> Bootstrap:
    """Refit a mixture to rows drawn with replacement (O'Hagan et al. 2019).

    Parameters
    ----------
    fit : GaussianMixture
    X, labels, sample_weight
        What it was fitted to.
    n_replicates : int
    n_init : int
        Fresh starts for each replicate, beside the start from `fit`. Without them a replicate could not leave the
        fit's own optimum, and clusters would look more stable than they are.
    """
    if not isinstance(fit, GaussianMixture):
        raise ValueError(f"bootstrap needs a fitted GaussianMixture, such as select(X).best; got {type(fit).__name__}.")
    check_is_fitted(fit)
    check_integer("n_replicates", n_replicates, 2)
    values, index = fit.read_rows(rows := fit.labelled(as_pandas(X), labels))
    weights = read_weighting(sample_weight, as_pandas(X), fit.weight_type_ or "frequency").counts
    if not fit.was_fitted_to(rows, weights):
        raise ValueError(
            "bootstrap needs the rows that the fit was made from, and the same "
            + "labels and " * bool(fit.header_.groups)
            + "sample_weight"
            + (
                ": this fit was weighted."
                if fit.weight_type_ and weights is None
                else ". These give another likelihood."
            )
        )
    weights = np.ones(len(values)) if weights is None else weights
    settings: dict[str, Any] = {
        "n_init": check_integer("n_init", n_init),
        "n_jobs": 1,
        "verbose": 0,
        "warm_start": False,
    }
    settings |= fit.specification_.column_arguments | {"n_components": fit.n_clusters_}
    template = clone(fit).set_params(random_state=None, weight_type="frequency", **settings, **_NO_START)
    task = partial(_resample, fit, template, values, weights)
    results, failures = _replicate(task, n_replicates, "Bootstrap", generator(random_state), n_jobs, progress)
    replicates, jaccard = zip(*results, strict=True)
    rows = fit.header_.frame(np.array(values), index)
    rows = without_row_labels(rows) if row_labels(as_pandas(X)) is None else rows
    return Bootstrap(fit, list(replicates), np.array(jaccard), failures, rows, weights if fit.weight_type_ else None)


@dataclass(frozen=True, repr=False, eq=False)
class RatioTest:
    """The result of `bootstrap_lrt`.

    Attributes
    ----------
    n_components : int
        The first count that was not rejected, or the last that could be tested against.
    table : DataFrame
        A row for each test: `null`, `alternative`, `statistic`, `p_value`, `n_replicates` and `n_failed`.
    reason : str
        Why the tests stopped.
    """

    n_components: int
    table: pd.DataFrame
    reason: str

    def __repr__(self) -> str:
        title = f"Bootstrap likelihood-ratio test: {self.n_components} component(s), since {self.reason}"
        return f"{title}\n\n{self.table.round(4).to_string(index=False)}"


def _simulate(
    null: GaussianMixture, templates: list[GaussianMixture], absent: np.ndarray, rng: np.random.Generator
) -> float | str:
    values = null.header_.frame(np.where(absent, np.nan, simulate(null.mixture_, 0, len(absent), rng)[0]))
    likelihoods = []
    for template in templates:
        if isinstance(fit := _refit(template, values, None, rng), str):
            return fit
        likelihoods.append(fit.log_likelihood_)
    return max(2 * (likelihoods[1] - likelihoods[0]), 0.0)


def bootstrap_lrt(
    X: Any,
    covariance_type: str = "full",
    max_components: int = 9,
    n_replicates: int = 199,
    *,
    level: float = 0.05,
    sample_weight: Any = None,
    random_state: Any = None,
    n_jobs: int | None = -1,
    progress: bool = True,
    **options: Any,
) -> RatioTest:
    """Test one component against two, two against three, and so on, until a test does not reject (McLachlan 1987).

    Each test simulates data from the smaller mixture, with the same missing cells, and fits both mixtures to them just
    as to `X`. `options` go to `GaussianMixture`. Weights must be whole frequencies.

    If so many replicates fail that no p-value could reach `level`, as many again are drawn. If those do not suffice,
    this raises an error, since the test would accept whatever the data.
    """
    if check_components(max_components) < 2:
        raise ValueError("max_components must be at least 2.")
    if 1 / (check_integer("n_replicates", n_replicates, 2) + 1) > check_number("level", level, 0, 1):
        raise ValueError(f"n_replicates={n_replicates} is too few for any p-value to reach level={level}.")
    table, rng = read_table(X), generator(random_state)
    weights, reading, _ = read_weighting(sample_weight, as_pandas(X), options.get("weight_type", "auto"))
    if reading == "sampling" or (reading and (weights % 1).any()):
        raise ValueError("sample_weight must hold whole frequencies here, since data of the same size are simulated.")
    null = GaussianMixture(1, covariance_type, n_jobs=1, random_state=rng, **options)._fit(X := table.frame(), weights)
    if not null.converged_:
        raise ValueError(" ".join(null.notes_))
    absent = np.isnan(null.read_rows(X)[0]).repeat(weights.astype(int) if reading else 1, axis=0)
    options |= null.specification_.column_arguments
    templates = [GaussianMixture(k + 1, covariance_type, n_jobs=1, **options) for k in range(max_components)]
    records, reason = [], f"max_components is {max_components}"
    for k in range(1, max_components):
        if isinstance(alternative := _refit(templates[k], X, weights, rng), str):
            reason = f"{k + 1} could not be fitted ({alternative})"
            break
        statistic = max(2 * (alternative.log_likelihood_ - null.log_likelihood_), 0.0)
        task = partial(_simulate, null, templates[k - 1 : k + 1], absent)
        ratios, failures = _replicate(task, n_replicates, f"{k} against {k + 1}", rng, n_jobs, progress)
        n_failed = sum(failures.values())
        if 1 / (1 + len(ratios)) > level:  # No p-value could reject, so the replicates that failed are replaced.
            more, failures = _replicate(task, n_replicates, f"{k} against {k + 1}", rng, n_jobs, progress)
            ratios += more
            n_failed += sum(failures.values())
        if 1 / (1 + len(ratios)) > level:
            raise ValueError(
                f"Only {len(ratios)} of {len(ratios) + n_failed} replicates of {k} against {k + 1} components could be "
                f"fitted, too few for any p-value to reach level={level}. The others failed most often because "
                f"{next(iter(failures))}. Raise n_replicates, or use a simpler covariance_type."
            )
        p_value = (1 + sum(ratio >= statistic for ratio in ratios)) / (1 + len(ratios))
        records.append((k, k + 1, statistic, p_value, len(ratios), n_failed))
        if p_value > level:
            reason = f"{k + 1} do not fit better at level {level:g}"
            break
        null = alternative
    columns = ["null", "alternative", "statistic", "p_value", "n_replicates", "n_failed"]
    return RatioTest(len(null.weights_), pd.DataFrame(records, columns=columns), reason)
