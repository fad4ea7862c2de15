"""Chains that differ over a few rows still establish the rest, and the intervals span their modes."""

import json

import numpy as np
import pytest

import bayesmix as bm
from bayesmix.bayes.draws import Run, tree_of
from bayesmix.bayes.inference.starts import draw_start
from bayesmix.core.arguments import as_json
from bayesmix.data.prepare import prepare
from bayesmix.data.tables import read_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
GROUPS = np.repeat([0, 1, 2], [300, 200, 8])


@pytest.fixture(scope="module")
def rows():
    return np.random.default_rng(0).normal(size=(508, 2)) + np.array([[0, 0], [40, 0], [40, 12]])[GROUPS]


def fit_with_chains_at(rows, partitions):
    """A fit whose chains each draw the parameters given one partition, and never leave it."""
    estimator, rng = bm.BayesianGaussianMixture(6), np.random.default_rng(0)
    priors, data = estimator.resolve_priors(rows), prepare(read_table(rows), True)
    prior = priors.record()
    draws = [[draw_start(prior, data, labels, rng) for _ in range(300)] for labels in partitions]
    vectors, sizes = (np.array([[draw[part] for draw in chain] for chain in draws]) for part in range(2))
    zeros = np.zeros(sizes.shape[:2])
    stats = {"total_log_likelihood": rng.normal(size=zeros.shape), "diverging": zeros > 0, "energy": zeros}
    tree = tree_of(priors, Run(vectors, sizes, stats | {"n_steps": zeros, "last_size": zeros}), rows, data.index)
    options = as_json(estimator.get_params())
    tree.attrs.update(priors=json.dumps(priors.to_dict()), options=options, named=0, converged=0, out_of_time=0)
    return bm.BayesianGaussianMixture.from_idata(tree)


@pytest.fixture(scope="module")
def divided(rows):
    return fit_with_chains_at(rows, [GROUPS, GROUPS, GROUPS, GROUPS.clip(max=1)])


def test_each_claim_has_its_own_verdict(divided):
    claims = divided.claims()
    assert not divided.diagnose().converged and not claims.count_established
    assert claims.clusters["established"].tolist() == [True, False, False]
    assert claims.rows.tolist() == (GROUPS < 2).tolist()
    assert claims.alternatives["chains"].tolist() == [[0, 1, 2], [3]]
    assert claims.alternatives["sizes"].tolist() == [[300, 200, 8], [300, 208]]
    assert divided.diagnose().problems[0].startswith("Established: cluster 0; the memberships of 500 rows (98%).")


def test_intervals_span_the_modes(divided, rows):
    spanned, given = (divided.membership(n_clusters=count).set_index(["row", "cluster"]) for count in (None, 3))
    assert given.loc[(507, 2), "lower"] > 0.99 and spanned.loc[(507, 2), "lower"] < 0.01
    assert given.loc[(507, 1), "upper"] < 0.01 and spanned.loc[(507, 1), "upper"] > 0.99
    assert spanned.loc[(0, 0), "lower"] > 0.99 and divided.assign(ci_prob=0.95)[[0, 507]].tolist() == [0, -1]
    spanned, given = divided.summary(), divided.summary(n_clusters=3)
    assert spanned.loc[(1, "size", ""), ["lower", "upper"]].tolist() == [200, 208]
    assert spanned.loc[(2, "size", ""), ["lower", "upper"]].tolist() == [0, 8]
    assert spanned.loc[(1, "mean", "x1"), "upper"] > rows[300:, 1].mean() > given.loc[(1, "mean", "x1"), "upper"]
    assert spanned.loc[(2, "mean", "x1")].equals(given.loc[(2, "mean", "x1")])


def test_the_report_says_what_is_established(divided, rows, tmp_path):
    page = bm.write_report(tmp_path / "report.html", rows, bayes=divided).read_text()
    assert "did not converge, but 1 of 3 clusters is established" in page and "Chains 0, 1 and 2 hold" in page


def test_a_stray_row_leaves_the_sizeable_count_established(rows):
    with_stray = np.r_[GROUPS[:-1], 3]
    claims = fit_with_chains_at(rows, [GROUPS, GROUPS, GROUPS, with_stray]).claims()
    assert claims.count == 3 and claims.count_established and claims.clusters["established"][:2].all()


def test_a_converged_fit_establishes_everything_and_a_cut_one_nothing(rows):
    fit = bm.BayesianGaussianMixture(draws=300, random_state=0).fit(rows)
    claims = fit.claims()
    assert fit.converged_ and claims.count_established and claims.clusters["established"].all() and claims.rows.all()
    assert len(claims.alternatives) == 1
    tree = fit.idata_.copy()
    tree.attrs = tree.attrs | {"out_of_time": 1, "converged": 0}
    assert bm.BayesianGaussianMixture.from_idata(tree).claims().sentence().startswith("Established: nothing.")
