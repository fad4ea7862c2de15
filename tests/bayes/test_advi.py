"""ADVI against the exact evidence and posterior, and on the stretched blobs."""

import numpy as np
import pytest
from bayes_support import conjugate_update, log_evidence, quick, two_groups
from scipy.special import gammaln
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import v_measure_score

from bayesmix import BayesianGaussianMixture
from bayesmix.bayes.inference import variational
from bayesmix.mixture.structures import CODES

STATED = {"mean_prior": [0, 0], "mean_precision_prior": 0.01, "degrees_of_freedom_prior": 5, "covariance_prior": 3.0}


@pytest.mark.parametrize(
    ("inference", "weights", "batch_size"),
    [
        ("advi", "dirichlet_process", None),
        ("fullrank_advi", "sparse_dirichlet", None),
        ("advi", "sparse_dirichlet", 40),
    ],
)
def test_separated_groups_give_the_exact_evidence_and_posterior(inference, weights, batch_size):
    rows, groups = two_groups(n=300, gap=15)
    options = {"weight_concentration_prior_type": weights, "weight_concentration_prior": 0.05, "batch_size": batch_size}
    fit = quick(3, inference=inference, draws=1000, **options, **STATED).fit(rows)
    sizes = np.array([300, 200])
    if weights == "dirichlet_process":
        partition = 2 * np.log(0.05) + gammaln(sizes).sum() + gammaln(0.05) - gammaln(500.05)
    else:
        partition = np.log(6) + (gammaln(0.05 + sizes) - gammaln(0.05)).sum() + gammaln(0.15) - gammaln(500.15)
    evidence = partition + sum(log_evidence(fit.priors_, rows[groups == k]) for k in range(2))
    assert fit.converged_
    # A lower bound, and within a nat where the posterior is this close to Gaussian.
    assert -1 < fit.diagnose().table["elbo"].iloc[0] - evidence < 0.1
    mean, pull, degrees, scale = conjugate_update(fit.priors_, rows[groups == 0])
    deviations, found = np.sqrt(np.diag(scale) / (degrees - 3) / pull), fit.summary().loc[0].loc["mean"]
    assert np.abs((found["mean"] - mean) / deviations).max() < 0.3
    np.testing.assert_allclose(found["sd"], deviations, rtol=0.2)


@pytest.mark.parametrize("inference", ["advi", "nuts"])
def test_ten_components_shrink_to_the_four_stretched_blobs(inference):
    rows, groups = make_blobs(400, centers=4, cluster_std=0.6, random_state=0)
    rows = rows @ np.random.RandomState(13).randn(2, 2)
    fit = BayesianGaussianMixture(10, inference=inference, random_state=0).fit(rows)
    assert fit.converged_
    assert fit.n_clusters_ == (fit.weights_ > 0.01).sum() == 4
    assert v_measure_score(groups, fit.predict(rows)) >= 0.97


def test_a_start_with_a_surplus_cluster_ends_without_it(monkeypatch):
    rows, groups = two_groups(n=300)
    groups[:3] = 2
    monkeypatch.setattr(variational, "candidate_labels", lambda *_: [groups])
    fit = quick(inference="advi").fit(rows)
    assert fit.converged_
    assert fit.diagnose().table["n_clusters"].tolist() == [2]


@pytest.mark.slow
@pytest.mark.parametrize("code", CODES)
def test_every_structure(code):
    rows, groups = two_groups(d=3)
    inference = ["advi", "fullrank_advi"][CODES.index(code) % 2]
    fit = quick(covariance_type=code, inference=inference).fit(rows)
    assert fit.converged_
    np.testing.assert_array_equal(fit.predict(rows), groups)


def test_an_unfinished_fit_says_so_and_results_are_marked():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        fit = quick(3, inference="advi", max_iter=50).fit(two_groups()[0])
    assert not fit.converged_
    for shown in (fit.membership(), fit.membership().head(), fit.summary(), fit.n_clusters_proba_, fit.diagnose()):
        assert "approximate" in str(shown).lower()
    assert "r_hat" not in fit.diagnose().table


@pytest.mark.parametrize("seed", range(6))
def test_a_good_start_is_not_passed_over_before_it_is_optimised(seed):
    assert quick(covariance_type="EEE", inference="advi", random_state=seed).fit(two_groups(d=3)[0]).n_clusters_ == 2
