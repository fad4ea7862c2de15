"""Held-out rows pay for a level, a point mass or a label that the fit has not met."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import bayesmix as bm
from bayesmix.comparison.unseen import predictive_log_densities
from bayesmix.data.tables import with_labels

pytestmark = pytest.mark.filterwarnings("ignore:In column", "ignore:The Bayesian fit did not")
X = np.random.default_rng(0).normal(size=24)


def normal_of_others(row):
    others = np.delete(X, row)
    return stats.norm.logpdf(X[row], others.mean(), others.std())


@pytest.mark.parametrize("is_fitted", [True, False])
@pytest.mark.parametrize("common", [["u", "v"], ["u"]], ids=["two levels remain", "one level remains"])
def test_a_level_that_a_fold_lacks_gets_the_rule_of_succession(common, is_fitted):
    table, model = pd.DataFrame({"x": X, "kind": ["rare", *np.resize(common, 23)]}), bm.GaussianMixture(1)
    terms = bm.kfold(model.fit(table) if is_fitted else model, table, folds=24).pointwise
    assert_allclose(terms[0], normal_of_others(0) - np.log(23 + len(common) + 1), rtol=1e-6)
    share = (table["kind"].drop(1) == "u").mean()
    assert_allclose(terms[1], normal_of_others(1) + np.log(share), rtol=1e-6)


def test_a_point_mass_that_a_fold_lacks():
    fit = bm.GaussianMixture(1, heaps={"x": {X[0]: "mass"}}).fit(table := pd.DataFrame({"x": X}))
    assert_allclose(bm.kfold(fit, table, folds=24).pointwise[0], -np.log(23 + 2), rtol=1e-6)


@pytest.mark.parametrize("estimator", ["em", "bayes"])
def test_the_density_with_new_levels_masses_and_labels_integrates_to_one(estimator):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=60) + np.resize([0, 6], 60), "kind": rng.choice(["u", "v"], 60)})
    options = {"heaps": {"x": {2.5: "mass"}}, "random_state": 0}
    model = bm.GaussianMixture(2, **options)
    if estimator == "bayes":
        model = bm.BayesianGaussianMixture(3, draws=20, tune=20, chains=1, **options)
    fit = model.fit(table, labels=np.resize(["a", "b"], 60))
    grid = np.sinh(np.linspace(-7, 7, 1500)) + 3
    rows = pd.MultiIndex.from_product([["u", "v", "new", "newer"], ["a", "b", "c"], [2.5, *grid]]).to_frame(index=False)
    frame = with_labels(pd.DataFrame({"x": rows[2], "kind": rows[0]}), rows[1])
    densities = np.exp(predictive_log_densities(fit, frame)).reshape(12, -1).sum(axis=0)
    assert densities[0] > 0.01
    assert_allclose(densities[0] + integrate.simpson(densities[1:], x=grid), 1, atol=1e-3)


@pytest.mark.filterwarnings("ignore:1 of 4 refits")  # It has a component to spare.
def test_a_label_that_a_fold_lacks_costs_its_row():
    table = pd.DataFrame({"x": np.r_[X, X + 8]})
    labels = np.array(["rare", *["a"] * 23, *["b"] * 24])
    fit = bm.GaussianMixture(3, "E", random_state=0).fit(table, labels=labels)
    terms = bm.kfold(fit, table, folds=4, labels=labels).pointwise
    assert terms[0] < stats.norm.logpdf(0, scale=0.5 * X.std()) - np.log(10)


def test_compare_charges_new_rows_for_a_new_level():
    table = pd.DataFrame({"x": X, "kind": np.resize(["u", "v"], 24)})
    new = pd.DataFrame({"x": [0.0, 1.0], "kind": ["u", "w"]})
    with pytest.warns(UserWarning, match="has not met"):
        found = bm.compare(new, em=bm.GaussianMixture(1).fit(table)).predictive["log_density"]["em"]
    assert_allclose(found, stats.norm.logpdf([0, 1], X.mean(), X.std()).sum() + np.log(0.5 * 26 / 27 / 27), rtol=1e-6)
