from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax
from sklearn import metrics, mixture
from sklearn.cluster import DBSCAN, AgglomerativeClustering, KMeans
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayesmix as bm
from bayesmix.core.display import rounded

pytestmark = pytest.mark.filterwarnings("ignore:.*Pareto")
BARE = {"loo": False, "folds": None}


@pytest.mark.parametrize("seed", range(10))
def test_matching_is_the_best_of_all_pairings(seed):
    rng = np.random.default_rng(seed)
    first, second = (rng.permutation(np.arange(40) % count) for count in rng.integers(1, 6, 2))
    result = bm.compare(np.zeros(40), first=first, second=second)
    best = max((np.array(order)[second] == first).mean() for order in permutations(range(5)))
    assert result.agreement["agree"].item() == pytest.approx(best)
    assert result.labels["first"].tolist() == first.tolist()
    assert result.matching["second"][result.labels["second"]].tolist() == second.tolist()
    assert len(result.disagreements()) == round(40 * (1 - best))
    assert result.crosstab().sum(axis=None) == 40


def test_surplus_clusters_are_matched_among_themselves_and_noise_with_nothing():
    fits = {"a": [0, 0, 0, 0, 0, 1, 1], "b": list("xxxyyzz"), "c": [9.0, 9, 9, 4, np.nan, -1, -1]}
    result = bm.compare(np.zeros(7), fits, known=[*"pppqqr", None])
    assert result.labels["b"].tolist() == [0, 0, 0, 2, 2, 1, 1]
    assert result.labels["c"].tolist() == [0, 0, 0, 2, pd.NA, -1, -1]
    assert result.overview.loc["c", ["clusters", "noise", "unlabelled"]].tolist() == [2, 2, 1]
    assert result.recovery["rows"].tolist() == [6, 6, 5]
    assert result.crosstab("known", "b").loc["q", 2] == 2
    assert "Agreement" in repr(result)


def test_series_are_matched_by_index():
    X = pd.DataFrame({"x": [1.0, 2, 3]}, list("abc"))
    assert bm.compare(X, a=pd.Series([1, 0, 0], list("cba"))).labels["a"].tolist() == [0, 0, 1]
    shuffled = pd.Series([1, 0, 0], [2, 1, 0])
    for rows in (X.to_numpy(), X.set_index("x", append=True)):  # Neither has that index, so position counts.
        labels = shuffled if isinstance(rows, np.ndarray) else shuffled.reset_index(drop=True)
        assert bm.compare(rows, a=labels).labels["a"].tolist() == [1, 0, 0]
    with pytest.raises(ValueError, match="index of 'a'"):
        bm.compare(X, a=pd.Series([1, 0, 0], list("xyz")))


def test_scikit_learn_estimators_join_in_with_missing_cells(awkward):
    X, complete = awkward.X, awkward.X.notna().all(axis=1).to_numpy()
    scaled = X / X.std()
    unfitted = KMeans(3, n_init=5, random_state=0)
    fits = {
        "em": awkward.search,
        "k-means": make_pipeline(StandardScaler(), unfitted),
        "imputed": make_pipeline(StandardScaler(), SimpleImputer(), unfitted),
        "ward": AgglomerativeClustering(3).fit(scaled[complete]),
        "dbscan": (dbscan := DBSCAN(0.4).fit(scaled[complete])),
        "sklearn": mixture.GaussianMixture(3, random_state=0).fit(X[complete]),
    }
    result = bm.compare(X, fits, known=awkward.groups, folds=3)
    assert not hasattr(unfitted, "labels_")
    assert result.overview["unlabelled"].tolist() == [0, 4, 0, 4, 4, 4]
    assert result.overview.loc["dbscan", "noise"] == (dbscan.labels_ == -1).sum() > 0
    truth = awkward.groups[complete]
    expected = (
        metrics.adjusted_rand_score(truth, dbscan.labels_),
        *metrics.homogeneity_completeness_v_measure(truth, dbscan.labels_),
    )
    assert result.recovery.loc["dbscan", "ari":"v_measure"].tolist() == pytest.approx(expected)
    assert result.predictive.index.tolist() == ["em", "sklearn"]
    assert "difference" not in result.predictive and "not made on the same rows" in repr(result)


def test_parameters_follow_the_matching(awkward):
    means = bm.GaussianMixture(3, "EEI", random_state=0).fit(awkward.X).means_
    em = bm.GaussianMixture(3, "EEI", means_init=means[[2, 0, 1]]).fit(awkward.X)
    boot = bm.bootstrap(em, awkward.X, 20, random_state=0)
    table = bm.compare(awkward.X, bayes=awkward.bayes, em=boot, **BARE).parameters()
    assert table["em", "estimate"].xs("weight", level=1).tolist() == pytest.approx(em.weights_[[1, 2, 0]])
    means = table.xs("mean", level="parameter")
    assert means["bayes", "estimate"].tolist() == pytest.approx(awkward.bayes.means_[:3].ravel())
    for name in ("em", "bayes"):
        assert means["em", "estimate"].between(means[name, "lower"], means[name, "upper"]).all()


def test_overconfident_rows_against_scipy(awkward):
    X = awkward.X.dropna().reset_index(drop=True)
    em, posterior = awkward.search.best, awkward.bayes.idata_["posterior"].to_dataset().stack(s=("chain", "draw"))
    posterior = posterior.isel(s=posterior["n_clusters"].to_numpy() == 3, cluster=slice(3)).transpose("s", ...)
    units = np.array([1, 1000, 0.01])
    scores = [
        [
            np.log(w) + stats.multivariate_normal.logpdf(X / units, m / units, c / np.outer(units, units))
            for w, m, c in zip(*draw, strict=True)
        ]
        for draw in zip(*(posterior[name].to_numpy() for name in ("weights", "means", "covariances")), strict=True)
    ]
    lower = np.quantile(softmax(scores, axis=1)[:, em.predict(X), X.index], 0.025, axis=0)
    expected = X.index[(em.predict_proba(X).max(axis=1) >= 0.9) & (lower < 0.97)]
    found = bm.compare(X, em=em, bayes=awkward.bayes, **BARE).overconfident(sure=0.9, doubt=0.97)
    assert sorted(found.index) == list(expected) and len(expected)
    assert found["bayes", "lower"].tolist() == pytest.approx(lower[found.index])


def test_a_split_cluster_is_not_overconfidence(awkward):
    labels = (awkward.groups == 2).astype(int)
    merged = bm.GaussianMixture(2, labels_init=labels).fit(awkward.X)
    result = bm.compare(awkward.X, em=merged, bayes=awkward.bayes, **BARE)
    assert result.splits() == ["bayes splits cluster 0 of em into its clusters 0 and 2."]
    assert len(result.disagreements()) > 40 and result.overconfident().empty


def test_caveats_are_in_every_section_that_shows_the_fit(awkward, flawed):
    for X, fit, caveat in ((awkward.X, flawed.short, "NOT converged"), (flawed.column, flawed.advi, "approximate")):
        result = bm.compare(X, em=bm.GaussianMixture(2, random_state=0), bayes=fit, known=awkward.groups, folds=2)
        tables = [block for block in repr(result).split("\n\n") if "\n" in block]
        assert len(tables) >= 6 and all(caveat in block for block in tables)
        for table in (result.parameters(), result.agreement, result.disagreements(), result.overconfident()):
            assert caveat in repr(table.round(2).head()) and caveat in table._repr_html_()


def test_noise_and_the_users_text_in_a_notebook(awkward, flawed):
    result = bm.compare(flawed.noisy_X, {"<b>": flawed.noisy}, bayes=awkward.bayes, **BARE)
    assert result.labels["<b>"].tolist() == flawed.noisy.predict(flawed.noisy_X).tolist()
    assert result.crosstab().loc[-1].sum() == result.overview.loc["<b>", "noise"] >= 4
    page = result._repr_html_()
    assert "&lt;script&gt;" in page and "<script>" not in page and "<i>" not in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "one or more fits"),
        ({"a": [0, 1]}, "2 labels, but X has 3 rows"),
        ({"a": "text"}, "must be a fit, an estimator"),
        ({"a": KMeans}, "must be a fit, an estimator"),
        ({"a": [0, 1, 1], "ci_prob": 95}, "ci_prob"),
        ({"a": [0, 1, 1], "folds": 1}, "folds"),
        ({"a": DBSCAN().fit(np.eye(5))}, "fitted to other rows"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bm.compare(np.eye(3), **arguments)


@pytest.mark.parametrize(
    ("value", "spread", "text"),
    [
        (3.14159, 0.5, "3.14"),
        (4201.7, 400, "4202"),
        (-0.001, 5, "0.0"),
        (1.2345e-9, 1e-10, "1.23e-09"),
        (np.nan, 1, ""),
    ],
)
def test_rounding(value, spread, text):
    assert rounded(value, spread) == text
