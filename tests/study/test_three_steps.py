"""Outcomes and covariates, against plain regressions where the clusters are certain and by simulation where not."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesmix as bm


def cohort(seed, n=1000, gap=1.25):
    """Two groups. At the default gap, about one row in eight is misclassified."""
    rng = np.random.default_rng(seed)
    age = rng.normal(size=n)
    groups = (rng.random(n) < special.expit(age - 0.9)).astype(int)
    return rng.normal(size=(n, 3)) + gap * groups[:, None], pd.Series(age, name="age"), 2 * groups + rng.normal(size=n)


def fitted(X, method, seed=0):
    if method == "em":
        return bm.GaussianMixture(2, "EII", random_state=seed).fit(X)
    options = {"weight_concentration_prior_type": "dirichlet_distribution", "draws": 300, "tune": 100}
    return bm.BayesianGaussianMixture(2, "EII", random_state=seed, **options).fit(X)


@pytest.fixture(scope="module")
def certain():
    rng = np.random.default_rng(0)
    extra = pd.DataFrame({"age (years)": rng.normal(50, 10, 600), "site": rng.choice(["north", "south"], 600)})
    groups = (
        rng.gumbel(size=(600, 3)) + np.array([1, 0.5, 0]) + np.outer(extra.iloc[:, 0] - 50, [0, 0.05, -0.03])
    ).argmax(1)
    X = rng.normal(size=(600, 2)) + 30 * groups[:, None]
    fit = bm.GaussianMixture(3, "EII", random_state=0).fit(X)
    return fit, X, fit.predict(X), extra


def test_with_certain_clusters_outcomes_are_plain_means(certain):
    fit, X, groups, extra = certain
    outcome = extra["age (years)"].mask(np.arange(600) % 10 == 0)
    with pytest.warns(UserWarning, match="60 rows without the outcome"):
        means, contrasts = bm.outcome_means(fit, X, outcome), bm.outcome_contrasts(fit, X, outcome)
    assert_allclose(means[["mean", "se"]], outcome.groupby(groups).agg(["mean", "sem"]), rtol=1e-6)
    welch = stats.ttest_ind(outcome[groups == 2], outcome[groups == 1], equal_var=False, nan_policy="omit")
    assert contrasts.loc[(2, 1), "difference"] / contrasts.loc[(2, 1), "se"] == pytest.approx(welch.statistic)
    shares = bm.outcome_means(fit, X, extra["site"])["mean"].unstack()
    assert_allclose(shares, pd.crosstab(groups, extra["site"], normalize="index"), atol=1e-9)


def test_with_certain_clusters_the_regression_is_a_multinomial_logit(certain):
    fit, X, groups, extra = certain
    table = bm.membership_regression(fit, X, extra)
    peer = sm.MNLogit(groups, np.c_[np.ones(600), extra.iloc[:, 0], extra["site"] == "south"]).fit(disp=False)
    assert table["term"].tolist() == ["Intercept", "age (years)", "site[T.south]"] * 2
    assert_allclose(table[["estimate", "se"]].T, [peer.params.T.ravel(), peer.bse.T.ravel()], rtol=1e-4)
    turned = bm.membership_regression(fit, X, extra, formula="`age (years)` + site", reference=1)
    assert_allclose(turned["estimate"][:3], -table["estimate"][:3], rtol=1e-4)


@pytest.mark.filterwarnings("ignore:.*without (the outcome|every covariate)")
@pytest.mark.parametrize("step", [bm.outcome_means, bm.membership_regression])
def test_a_code_in_an_outcome_or_covariate_is_missing(certain, step):
    fit, X, _, extra = certain
    age = extra["age (years)"].mask(np.arange(600) % 25 == 0)
    with pytest.warns(UserWarning, match="-999"):
        table = step(fit, X, age.fillna(-999))
    assert table.equals(step(fit, X, age)) and "-999" in str(table)


def test_frequencies_are_repeated_rows():
    X, age, outcome = cohort(0, 300)
    counts = np.arange(300) % 3 + 1
    long, short = np.arange(300).repeat(counts), {"sample_weight": counts, "n_replicates": 0}
    fit = fitted(X[long], "em")
    for step, values in (bm.outcome_means, outcome), (bm.membership_regression, age.to_numpy()):
        assert_allclose(step(fit, X, values, **short)["se"], step(fit, X[long], values[long], n_replicates=0)["se"])


@pytest.mark.parametrize(
    ("method", "replicates"),
    [("em", 20), ("bayes", 6), *(pytest.param(*own, marks=pytest.mark.slow) for own in [("em", 200), ("bayes", 100)])],
)
def test_estimates_are_not_shrunk_and_intervals_cover(method, replicates):
    lines = []
    for seed in range(replicates):
        X, age, outcome = cohort(seed)
        fit = fitted(X, method, seed)
        slope = bm.membership_regression(fit, X, age).iloc[1][["estimate", "se"]]
        lines.append([bm.outcome_contrasts(fit, X, outcome).iloc[0][["difference", "se"]], slope])
    estimates, errors = np.array(lines, float).T
    gaps = estimates - [[2], [1]]
    assert (np.abs(gaps.mean(axis=1)) < 4 * errors.mean(axis=1) / replicates**0.5).all()
    assert ((np.abs(gaps) < 1.96 * errors).sum(axis=1) >= stats.binom.ppf(0.001, replicates, 0.95)).all()


@pytest.mark.filterwarnings("ignore:.*without the outcome")
def test_bad_input_is_named(certain):
    fit, X, groups, extra = certain
    for step, values, message in [
        (bm.outcome_means, np.zeros(5), r"outcome.*600"),
        (bm.outcome_means, extra, "outcome must be one column"),
        (bm.outcome_means, pd.Series(np.where(groups == 2, np.nan, 1)), "No row of cluster 2 has the outcome"),
        (bm.membership_regression, extra.assign(twice=2 * extra.iloc[:, 0]), "'twice' is constant, or a linear"),
        (bm.membership_regression, extra.assign(name=[f"r{row}" for row in range(600)]), "'name'.*an id"),
    ]:
        with pytest.raises(ValueError, match=message):
            step(fit, X, values)
    with pytest.warns(UserWarning, match="all but separate"):
        bm.membership_regression(fit, X, pd.DataFrame({"giveaway": groups == 1}))
