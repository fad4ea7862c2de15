"""One deadline covers a whole job. The clock is a fake one, which counts work and not seconds."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import bayesmix as bm
from bayesmix.bayes.inference import chain
from bayesmix.core import deadline
from bayesmix.em import loop

pytestmark = pytest.mark.filterwarnings("ignore:The time limit", "ignore:The Bayesian fit did not")
SEARCH = {"random_state": 0, "n_jobs": 1, "progress": False}
SHORT = {"draws": 100, "tune": 50, "chains": 2, "max_extensions": 0, **SEARCH}


def groups(n):
    return np.random.default_rng(0).normal(size=(n, 2)) + 7 * (np.arange(n) % 2)[:, None]


@pytest.fixture
def clock(monkeypatch):
    """A second passes with each call of EM's compiled loop, and with each batch of a chain's jump steps."""
    clock = SimpleNamespace(now=0)

    def ticking(function):
        def call(*arguments):
            clock.now += 1
            return function(*arguments)

        return call

    monkeypatch.setattr(deadline, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(loop, "iterate", ticking(loop.iterate))
    monkeypatch.setattr(chain, "jump", ticking(chain.jump))
    return clock


@pytest.mark.parametrize("n", [200, 3000], ids=["all rows", "a sample first"])
@pytest.mark.parametrize(
    "forms",
    [{}, {"family": "t"}, {"noise": [False, True]}, {"family": ["gaussian", "t"], "staged": True}],
    ids=["plain", "learnt", "every", "staged"],
)
def test_a_search_stops_wherever_the_limit_falls(clock, n, forms):
    X, options = groups(n), {"n_components": range(1, 4), "covariance_types": ["EII", "VVV"], **forms, **SEARCH}
    whole = bm.select(X, time_limit=1e6, **options)
    pd.testing.assert_frame_equal(whole.table, bm.select(X, **options).table)
    assert whole.best.converged_ and not whole.cut_short
    for limit in np.linspace(0.5, 0.95 * clock.now / 2, 8):
        clock.now = 0
        with pytest.warns(UserWarning, match="The time limit cut the search short"):
            search = bm.select(X, time_limit=limit, **options)
        assert clock.now <= limit + 5  # The calls that give some model, however late it is.
        assert search.cut_short and not search.best.converged_ and "Raise time_limit" in str(search)
        assert_allclose(search.best.log_likelihood_, search.best.score_samples(X).sum())


def test_a_fit_from_a_search_that_was_cut_short_says_so_when_it_is_loaded(clock, tmp_path):
    bm.save(bm.select(groups(200), time_limit=3, **SEARCH).best, tmp_path / "fit.nc")
    assert "NOT converged" in (summary := str(bm.load(tmp_path / "fit.nc").summary())) and "time limit" in summary


def test_a_search_that_ends_on_the_sample_does_not_take_its_largest_model(clock):
    X, options = groups(30_000), {"n_components": range(1, 7), "covariance_types": "VVV", **SEARCH}
    assert bm.select(X, time_limit=30, **options).best.n_clusters_ == 2


def test_workers_keep_the_deadline(clock):
    bm.select(groups(200), time_limit=20, **SEARCH | {"n_jobs": 2})
    assert clock.now <= 25


def test_sensitivity_shares_the_limit_of_the_job(clock, tmp_path):
    X, options = groups(100), {"em_components": range(1, 4), "em_structures": "VVV", "family": "gaussian", **SHORT}
    bm.analyze(X, time_limit=1e6, **options)
    limit, clock.now = 2.5 * clock.now, 0
    with pytest.warns(ConvergenceWarning, match="of the 8 refits"):
        analysis = bm.analyze(X, time_limit=limit, sensitivity=True, **options | {"draws": 400})
    assert clock.now <= limit + 30  # Each phase of the last refit makes ten draws.
    table = analysis.sensitivity
    skipped = table[table["refit"] == "not run"]
    assert len(skipped) and skipped.drop(columns=["converged", "refit"]).isna().all(axis=None)
    assert not table["converged"][table["refit"] != "finished"].any()
    assert "not run" in analysis.summary() and analysis.to_dict()["sensitivity"][-1]["refit"] == "not run"
    assert analysis.bayes.time_limit is None


def test_the_starts_of_a_bayesian_fit_keep_the_deadline(clock):
    fixed = {"weight_concentration_prior_type": "dirichlet_distribution", "transform": "power"}
    fit = bm.BayesianGaussianMixture(2, time_limit=1, **fixed, **SHORT | {"tune": 0, "draws": 1}).fit(groups(100) + 5)
    assert clock.now <= 15 and not fit.converged_


def test_chains_that_were_cut_short_do_not_pass_for_converged(clock):
    options = SHORT | {"draws": 1000, "tune": 100}
    whole = bm.BayesianGaussianMixture(4, time_limit=1e6, **options).fit(groups(100))
    limit, clock.now = 0.9 * clock.now, 0
    cut = bm.BayesianGaussianMixture(4, time_limit=limit, **options).fit(groups(100))
    assert whole.converged_ and not cut.converged_ and cut.mixture_.n_draws < whole.mixture_.n_draws
    for fit in (cut, bm.BayesianGaussianMixture.from_idata(cut.idata_)):
        assert fit.diagnose().problems == ["The time limit cut the fit short. Raise time_limit."]


def test_advi_stops_between_steps(clock):
    fit = bm.BayesianGaussianMixture(inference="advi", time_limit=1, **SEARCH).fit(groups(100))
    assert_array_equal(fit.idata_["variational"]["step"], [1])
    assert not fit.converged_ and fit.idata_["variational"].sizes["start"] == 1
