"""Outcomes with few events or with gaps, against exact methods where the clusters are certain and by simulation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesmix as bm

pytestmark = pytest.mark.filterwarnings("ignore:.*without the outcome")


def stated(sizes, gap=40.0, seed=0):
    """A known mixture with rows of these groups. At the default gap every membership is certain."""
    means = gap * np.arange(len(sizes))[:, None]
    fit = bm.GaussianMixture.from_parameters(np.divide(sizes, sum(sizes)), means, np.ones((len(sizes), 1, 1)))
    groups = np.repeat(range(len(sizes)), sizes)
    return fit, means[groups] + np.random.default_rng(seed).normal(size=(len(groups), 1)), groups


def events(counts, sizes):
    return np.concatenate([np.arange(size) < count for count, size in zip(counts, sizes, strict=True)])


@pytest.mark.parametrize("counts", [(21, 0), (0, 1), (100, 15), (0, 0), (140, 6)])
@pytest.mark.parametrize("kind", [bool, int, "boolean"])
def test_a_share_has_the_exact_binomial_interval(counts, kind):
    fit, X, _ = stated(sizes := (285, 15))
    table = bm.outcome_means(fit, X, pd.Series(events(counts, sizes)).astype(kind), ci_prob=0.9)
    exact = [stats.binomtest(*own).proportion_ci(0.9) for own in zip(counts, sizes, strict=True)]
    assert_allclose(table[["lower", "upper"]], exact, atol=1e-7)


def test_two_values_are_a_share_however_they_are_coded():
    fit, X, _ = stated(sizes := (285, 15), gap=3)
    outcome = events((21, 0), sizes)
    plain, named = (bm.outcome_means(fit, X, own) for own in (outcome, np.where(outcome, "yes", "no")))
    coded = bm.outcome_means(fit, X, np.where(outcome, 5, 1))
    assert_allclose(named.xs("yes", level="level"), plain, atol=1e-9)
    assert_allclose(coded[["mean", "lower", "upper"]], 1 + 4 * plain[["mean", "lower", "upper"]], atol=1e-9)
    assert plain.attrs["p_value"] == named.attrs["p_value"] == coded.attrs["p_value"]


@pytest.mark.parametrize("counts", [(21, 0), (0, 1), (3, 2), (21, 7)])
def test_sparse_tables_get_exact_p_values_and_square_and_add_intervals(counts):
    fit, X, _ = stated(sizes := (285, 15))
    outcome = events(counts, sizes)
    possible = np.arange(16)
    distances = np.abs(possible - sum(counts) * 15 / 300)
    exact = stats.hypergeom.pmf(possible, 300, sum(counts), 15)[distances >= distances[counts[1]]].sum()
    p_value = bm.outcome_means(fit, X, outcome).attrs["p_value"]
    assert p_value == pytest.approx(exact, abs=4 * (exact * (1 - exact) / 9999) ** 0.5 + 1e-4)

    large, small = (stats.binomtest(*own) for own in zip(counts, sizes, strict=True))
    below = np.hypot(small.statistic - small.proportion_ci().low, large.proportion_ci().high - large.statistic)
    contrast = bm.outcome_contrasts(fit, X, outcome).iloc[0]
    assert contrast["lower"] == pytest.approx(small.statistic - large.statistic - below)
    touching = bm.outcome_contrasts(fit, X, outcome, ci_prob=1 - contrast["p_value"]).iloc[0]
    assert touching[["lower", "upper"]].abs().min() == pytest.approx(0, abs=1e-7)


def test_levels_that_part_the_clusters_get_pearsons_test():
    fit, X, groups = stated((100, 80, 60))
    outcome = pd.Series(2 * groups + np.arange(240) % 2, dtype="category")
    found = bm.outcome_means(fit, X, outcome).attrs
    peer = stats.chi2_contingency(pd.crosstab(groups, outcome))
    assert_allclose([found["chi_square"], found["degrees_of_freedom"], found["p_value"]], [480, 10, peer.pvalue])
    assert bm.outcome_means(fit, X, groups).attrs["p_value"] < 1e-20
    assert (bm.outcome_contrasts(fit, X, groups)["p_value"] < 1e-10).all()


def test_a_constant_outcome_differs_nowhere():
    fit, X, _ = stated((100, 80), gap=3)
    for outcome in np.zeros(180), np.full(180, 0.7):
        assert bm.outcome_means(fit, X, outcome).attrs["p_value"] > 0.99
        assert bm.outcome_contrasts(fit, X, outcome)["p_value"].item() == 1


@pytest.mark.parametrize("amounts", [np.arange(21) % 3 + 1, np.geomspace(10, 5000, 21)])
def test_amounts_that_are_all_zero_in_a_small_cluster_are_not_certain(amounts):
    fit, X, _ = stated((285, 15))
    outcome = np.r_[amounts, np.zeros(279)]
    table = bm.outcome_means(fit, X, outcome)
    assert_allclose(
        table.loc[1, ["lower", "upper"]] / amounts.mean(), stats.binomtest(0, 15).proportion_ci(), atol=1e-9
    )
    assert table.attrs["p_value"] > 0.05 and bm.outcome_contrasts(fit, X, outcome)["p_value"].item() > 0.05


def test_shares_stay_shares_under_misclassification():
    for seed in range(5):
        fit, X, groups = stated((200, 100), gap=1.5, seed=seed)
        outcome = np.where(groups, "c", np.where(np.arange(300) % 2, "a", "b"))
        table = bm.outcome_means(fit, X, outcome)
        assert (np.diff(table.assign(zero=0, one=1)[["zero", "lower", "mean", "upper", "one"]]) >= 0).all()
        means = table["mean"].unstack()
        assert_allclose(means.sum(axis=1), 1)
        assert_allclose(bm.outcome_contrasts(fit, X, outcome)["difference"], means.loc[1] - means.loc[0])


def test_gaps_leave_the_weights_of_all_rows():
    fit, X, groups = stated((1400, 600), gap=2)
    rng = np.random.default_rng(1)
    outcome, seen = 2 * groups + rng.normal(size=2000), rng.random(2000) > np.where(groups, 0.6, 0.1)
    shares = fit.predict_proba(X)
    weights = (shares @ np.linalg.inv(shares.T @ shares / shares.sum(axis=0)[:, None]))[seen]  # Vermunt (2010)
    found = bm.outcome_means(fit, X, np.where(seen, outcome, np.nan))["mean"]
    assert_allclose(found, outcome[seen] @ weights / weights.sum(axis=0))


def test_gaps_that_follow_a_clustered_column_leave_a_regression_on_the_other_rows():
    fit, X, groups = stated((1400, 600), gap=2)
    outcome, seen = 2 * groups + np.random.default_rng(1).normal(size=2000), X[:, 0] > 0.5
    found = bm.outcome_means(fit, X, np.where(seen, outcome, np.nan))
    peer = sm.OLS(outcome[seen], fit.predict_proba(X)[seen]).fit(cov_type="HC2")
    assert_allclose(found[["mean", "se"]].T, [peer.params, peer.bse])
    assert "clustered cells" in found.attrs["note"]


@pytest.mark.parametrize("cause", ["cluster", "clustered cells"])
def test_the_cause_of_gaps_is_found_in_categories_with_missing_cells(cause):
    rng, levels = np.random.default_rng(0), {"yes": [0.25, 0.75], "no": [0.75, 0.25]}
    items = dict.fromkeys("abc", levels)
    fit = bm.GaussianMixture.from_parameters([0.7, 0.3], pd.DataFrame({"x": [0, 1]}), [1, 1], level_probabilities=items)
    X, groups = fit.sample(5000, random_state=rng)
    lost = rng.random(5000) < np.where(groups if cause == "cluster" else X["a"] == "yes", 0.6, 0.1)
    X[["x", "b"]] = X[["x", "b"]].mask(rng.random((5000, 2)) < 0.1)
    found = bm.outcome_means(fit, X, np.where(lost, np.nan, rng.normal(2 * groups)))
    assert f"their {cause}" in found.attrs["note"] and (np.abs(found["mean"] - [0, 2]) < 4 * found["se"]).all()


def test_frequencies_are_repeated_rows_for_shares_with_gaps():
    fit, X, _ = stated((100, 12), gap=3)
    outcome = np.where(np.arange(112) % 7 == 0, np.nan, events((20, 2), (100, 12)))
    counts = np.arange(112) % 3
    long = np.arange(112).repeat(counts)
    short, repeated = (
        bm.outcome_means(fit, X, outcome, sample_weight=counts),
        bm.outcome_means(fit, X[long], outcome[long]),
    )
    assert_allclose(short, repeated, atol=1e-9)
    assert short.attrs["p_value"] == repeated.attrs["p_value"]


# The groups' sizes, their gap, the outcome's kind and means, the shares of it that are lost, and sampling weights.
# Without those shares, the loss follows the clustered column.
DESIGNS = {
    "rare event": ((285, 15), 40, "event", (0.07, 0.07), (0, 0), False),
    "very rare event": ((285, 15), 40, "event", (0.01, 0.01), (0, 0), False),
    "rare event, overlap": ((270, 30), 2.5, "event", (0.05, 0.05), (0, 0), False),
    "rare in one cluster": ((350, 150), 2, "event", (0.3, 0.01), (0, 0), False),
    "rare event, weights": ((270, 30), 4, "event", (0.1, 0.1), (0, 0), True),
    "common event, weights": ((300, 200), 2.5, "event", (0.4, 0.4), (0.1, 0.5), True),
    "rare counts": ((285, 15), 40, "count", (0.15, 0.15), (0, 0), False),
    "rare costs": ((285, 15), 40, "cost", (0.1, 0.1), (0, 0), False),
    "events lost": ((700, 300), 2, "event", (0.2, 0.6), (0.1, 0.6), False),
    "scores lost": ((700, 300), 2, "score", (0, 2), (0.1, 0.6), False),
    "scores lost by a column": ((700, 300), 2, "score", (0, 2), None, False),
    "equal scores lost, weights": ((700, 300), 2, "score", (5, 5), (0.1, 0.6), True),
}


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
def test_intervals_cover_and_tests_keep_their_size(design):
    sizes, gap, kind, truth, losses, is_weighted = DESIGNS[design]
    fit, n, replicates, errors = stated(sizes, gap)[0], sum(sizes), 400, []
    rng = np.random.default_rng(0)
    draw = {
        "event": lambda means: rng.binomial(1, means),
        "cost": lambda means: rng.binomial(1, means) * rng.gamma(4, 1 / 4, n),
        "count": rng.poisson,
        "score": rng.normal,
    }[kind]
    for _ in range(replicates):
        groups = rng.binomial(1, sizes[1] / n, n)
        X = rng.normal(gap * groups)[:, None]
        chances = np.take(losses, groups) if losses else special.expit(-X[:, 0])
        outcome = np.where(rng.random(n) < chances, np.nan, draw(np.take(truth, groups)))
        options = {"sample_weight": rng.lognormal(0, 0.7, n)} if is_weighted else {}
        means, contrast = (step(fit, X, outcome, **options) for step in (bm.outcome_means, bm.outcome_contrasts))
        limits, targets = pd.concat([means, contrast]), [*truth, truth[1] - truth[0]]
        is_false_alarm = truth[0] == truth[1] and means.attrs["p_value"] < 0.05
        errors.append([*((limits["lower"] > targets) | (limits["upper"] < targets)), is_false_alarm])
    assert (np.sum(errors, axis=0) <= stats.binom.ppf(0.999, replicates, 0.05)).all()
