"""The seed does not choose the model, a close choice shows in the count, and correlation does not become clusters."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_every_seed_gives_the_same_search():
    X = bm.datasets.load_iris().data.iloc[::3]
    first, second = (bm.analyze(X, inference="em", random_state=seed).search for seed in (1, 2))
    assert first.table.equals(second.table) and first.forms.equals(second.forms)


def test_a_form_that_nearly_wins_takes_part_in_the_count(tmp_path):
    """Under logs these rows are one group, and as they are they need two clusters, which are nearly as good."""
    quantiles = np.random.default_rng(0).normal(size=(200, 1))
    for skew in np.arange(0.2, 0.6, 0.01):
        X = np.exp(skew * quantiles)
        options = {"family": "gaussian", "noise": False, "transform": [None, "log"], "random_state": 0}
        if bm.analyze(X, inference="em", **options).search.rivals:
            break
    analysis = bm.analyze(X, **options)
    charged = analysis.search.forms["bic"] + analysis.search.forms["lead_asked"]
    table = analysis.counts_by_form
    assert len(table) == 2 and table["weight"].sum() == pytest.approx(1)
    assert table["weight"].iloc[1] / table["weight"].iloc[0] == pytest.approx(np.exp(-np.ptp(charged) / 2))
    assert_allclose(
        table.iloc[0][analysis.bayes.n_clusters_proba_.index].astype(float), analysis.bayes.n_clusters_proba_
    )
    assert analysis.n_clusters_proba[1] == pytest.approx((table["weight"] * table[1]).sum())
    assert "Averaged over the forms" in analysis.summary() and len(analysis.to_dict()["bayes"]["counts_by_form"]) == 2
    assert "Averaged over the forms" in analysis.write_report(tmp_path / "report.html").read_text()


@pytest.mark.parametrize("visits", [6, 10])
def test_a_few_people_on_one_growth_curve_are_one_cluster(visits):
    rng = np.random.default_rng(visits)
    X = (
        3 * rng.normal(size=(25, 1))
        + 0.7 * rng.normal(size=(25, 1)) * np.arange(visits)
        + rng.normal(size=(25, visits))
    )
    fit = bm.analyze(X, draws=300, random_state=0).bayes
    assert fit.structure_ == "VVV" and fit.n_clusters_table()["large_probability"].idxmax() == 1


def test_a_thrifty_search_finds_the_full_searchs_winner():
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(450, 8)) + 5 * np.eye(3, 8)[np.arange(450) % 3]) @ rng.normal(size=(8, 8))
    full, thrifty = (bm.select(X, range(1, 6), staged=staged, random_state=0) for staged in (False, True))
    assert thrifty.best.bic() == pytest.approx(full.best.bic(), abs=0.01) and thrifty.best.converged_
    rough = thrifty.table["status"].str.contains("roughly")
    assert rough.any() and (thrifty.table["bic"][rough] > thrifty.best.bic() + 0.4 * 450).all()


def correlated_groups(rng):
    """Six heavy-tailed groups in 16 correlated columns, each with a covariance and a spread of its own."""
    groups, mixing = np.arange(480) % 6, rng.normal(size=(16, 16))
    own = np.exp(rng.uniform(-0.5, 0.5, (6, 1, 1))) * (np.eye(16) + 0.15 * rng.normal(size=(6, 16, 16)))
    spread = np.einsum("ni,nij->nj", rng.normal(size=(480, 16)), own[groups]) / np.sqrt(rng.chisquare(8, (480, 1)) / 8)
    return (spread + 2.5 * rng.normal(size=(6, 16))[groups]) @ mixing, groups


def latent_classes(rng):
    """Eight classes in 35 columns of three levels, with some answers missing."""
    groups, shares = np.arange(560) % 8, rng.dirichlet([0.5] * 3, (8, 35))
    picks = (rng.random((560, 35, 1)) > shares[groups].cumsum(axis=2)).sum(axis=2)
    return pd.DataFrame(np.array(list("abc"))[picks]).mask(rng.random((560, 35)) < 0.05).add_prefix("q"), groups


@pytest.mark.slow
@pytest.mark.parametrize("simulate", [correlated_groups, latent_classes])
def test_many_groups_in_many_columns_converge_and_repeat(simulate):
    X, groups = simulate(np.random.default_rng(0))
    fits = [bm.analyze(X, random_state=seed).bayes for seed in (0, 1)]
    for fit in fits:
        assert fit.converged_ and fit.claims().count == groups.max() + 1
        assert adjusted_rand_score(groups, fit.predict(X)) > 0.95
    # Each probability has a standard error of at most 0.035.
    assert fits[0].n_clusters_proba_.sub(fits[1].n_clusters_proba_, fill_value=0).abs().max() < 4 * 0.035 * 2**0.5
