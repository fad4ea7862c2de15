"""Known labels, stated mixtures, and the fit table."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import bayesmix as bm
from bayesmix.mixture.structures import CODES

IRIS = bm.datasets.load_iris()


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    names = np.repeat(["b", "a", "c"], [90, 40, 70])
    return rng.normal(size=(200, 3)) @ rng.normal(size=(3, 3)) + 2 * (names[:, None] == ["a", "b", "c"]), names


def test_with_every_row_labelled_it_is_discriminant_analysis(rows):
    X, names = rows
    linear, peer = bm.GaussianMixture(3, "EEE").fit(X, labels=names), LinearDiscriminantAnalysis(solver="lsqr")
    assert linear.cluster_names_.tolist() == ["a", "b", "c"]
    assert_allclose(linear.predict_proba(X), peer.fit(X, names).predict_proba(X), atol=1e-8)
    quadratic = bm.GaussianMixture(3, "VVV").fit(X, labels=names)
    assert_allclose(quadratic.covariances_, [np.cov(X[names == name].T, ddof=0) for name in "abc"], atol=1e-8)
    search = bm.select(X, labels=names)
    assert sorted(search.table["covariance_type"]) == sorted(CODES) and search.best.structure_ == "EEE"


def test_some_labels_give_the_semi_supervised_likelihood(rows):
    X, names = rows
    known = pd.Series(names).where(np.arange(200) % 4 == 0)
    fit = bm.GaussianMixture(3, "EEE", random_state=0).fit(X, labels=known)
    parts = [stats.multivariate_normal.pdf(X, *own) for own in zip(fit.means_, fit.covariances_, strict=True)]
    allowed = known.isna().to_numpy()[:, None] | (names[:, None] == fit.cluster_names_)
    joint = np.transpose(parts) * fit.weights_ * allowed
    assert fit.log_likelihood_ == pytest.approx(np.log(joint.sum(axis=1)).sum(), abs=1e-6)
    assert_allclose(fit.predict_proba(X, labels=known), shares := joint / joint.sum(axis=1, keepdims=True), atol=1e-9)
    assert_allclose(fit.means_, shares.T @ X / shares.sum(axis=0)[:, None], atol=1e-3)


@pytest.mark.parametrize("inference", ["nuts", "advi"])
def test_a_group_that_no_label_names_gets_a_cluster(inference, tmp_path):
    known = IRIS.target.where((np.arange(150) % 5 == 0) & (IRIS.target != "setosa"))
    fit = bm.BayesianGaussianMixture(inference=inference, draws=500, random_state=0).fit(IRIS.data, labels=known)
    assert fit.converged_ and fit.cluster_names_[:3].tolist() == ["versicolor", "virginica", None]
    bm.save(fit, tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc")
    found = pd.Series(loaded.cluster_names_[loaded.predict()]).fillna("setosa")
    assert (found == IRIS.target).mean() > 0.95 and (loaded.uncertainty()[known.notna()] == 0).all()


def test_a_class_of_one_row_and_a_lone_label(rows):
    X, names = rows
    assert_allclose(bm.select(X, labels=["d", *names[1:]]).best.means_[3], X[0])
    lone = bm.select(IRIS.data, labels=IRIS.target.where(np.arange(150) < 5), random_state=0).best
    assert lone.n_components > 1 and (lone.predict(IRIS.data) == 0).sum() == 50


def test_bad_labels(rows):
    X, names = rows
    with pytest.raises(ValueError, match="looks like an id"):
        bm.select(X, labels=range(200))
    with pytest.raises(ValueError, match="labels name 3 clusters, so n_components must be at least that"):
        bm.GaussianMixture(2).fit(X, labels=names)
    with pytest.raises(ValueError, match=r"labels.*200"):
        bm.select(X, labels=names[1:])
    with pytest.raises(ValueError, match="made without labels"):
        bm.GaussianMixture().fit(X).predict(X, labels=names)


def test_the_fit_table_and_the_average_memberships(rows):
    X = rows[0]
    search = bm.select(X, range(1, 4), ["EEE", "VVI"], random_state=0)
    for line in search.table.itertuples():
        fit = search.model(line.covariance_type, k := line.n_components)
        shares, assigned = fit.predict_proba(X), fit.predict(X)
        averages = np.array([shares[assigned == own].mean(axis=0) for own in range(k)])
        assert_allclose(fit.average_memberships(X), averages)
        entropy = 1 - special.entr(shares).sum() / (200 * np.log(k)) if k > 1 else 1
        sabic = line.n_parameters * np.log(202 / 24) - 2 * line.log_likelihood
        expected = [sabic, entropy, np.bincount(assigned).min() / 200, averages.diagonal().min()]
        assert_allclose(
            [line.sabic, line.relative_entropy, line.smallest_share, line.lowest_membership], expected, 1e-5
        )


def test_a_stated_mixture_scores_samples_and_saves(tmp_path):
    means, covariances = pd.DataFrame({"a": [0, 3.0], "b": [1, -2.0]}), [np.eye(2), [[2, 0.5], [0.5, 1]]]
    levels = {"q": {"yes": [0.9, 0.2], "no": [0.1, 0.8]}}
    stated = bm.GaussianMixture.from_parameters([0.3, 0.7], means, covariances, level_probabilities=levels)
    bm.save(stated, tmp_path / "fit.nc")
    rows, components = (stated := bm.load(tmp_path / "fit.nc")).sample(4000, random_state=0)
    parts = [stats.multivariate_normal.pdf(rows[["a", "b"]], means.loc[k], covariances[k]) for k in (0, 1)]
    joint = np.transpose(parts) * [0.3, 0.7] * [levels["q"][answer] for answer in rows["q"]]
    assert_allclose(stated.score_samples(rows), np.log(joint.sum(axis=1)))
    assert_array_equal(stated.predict(rows), joint.argmax(axis=1))
    assert components.mean() == pytest.approx(0.7, abs=4 * (0.21 / 4000) ** 0.5) and "stated" in str(stated.summary())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.5, 0.4], [[0], [1]], [1, 1]), "weights must be probabilities that sum to 1"),
        (([0.5, 0.5], [[0], [1], [2]], [1, 1]), "means"),
        (([1], [[0, 0]], [[[1, 2], [2, 1]]]), r"covariances\[0\]"),
        (([0.5, 0.5], np.eye(2), np.eye(2)), "could be one matrix or variances"),
    ],
)
def test_bad_parameters_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        bm.GaussianMixture.from_parameters(*arguments)


@pytest.mark.parametrize("kind", ["dict", "arrow", "bootstrap"])
def test_a_series_beside_rows_that_have_no_index_is_matched_by_position(kind):
    rng, groups = np.random.default_rng(0), np.arange(200) % 2
    columns = {"a": rng.normal(size=200) + 8 * groups, "b": rng.normal(size=200)}
    outcome = pd.Series(2.0 * groups + rng.normal(size=200), rng.permutation(200))
    fit = bm.GaussianMixture(2, "EEI", random_state=0).fit(columns)
    expected = bm.outcome_means(fit, columns, outcome.to_numpy(), n_replicates=0)["mean"]
    if kind == "bootstrap":
        found = bm.outcome_means(bm.bootstrap(fit, pd.DataFrame(columns).to_numpy(), 3, random_state=0), None, outcome)
    else:
        found = bm.outcome_means(fit, pa.table(columns) if kind == "arrow" else columns, outcome, n_replicates=0)
    np.testing.assert_allclose(found["mean"], expected)
