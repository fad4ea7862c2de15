"""A table of patterns with whole-number weights has the posterior of the rows that it stands for."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesmix as bm


@pytest.fixture(scope="module")
def patterns():
    rng = np.random.default_rng(0)
    answers = rng.random((600, 5)) < np.where(np.arange(600) % 3, 0.9, 0.15)[:, None]
    table = pd.DataFrame(np.where(answers, "yes", "no")).add_prefix("q").value_counts().reset_index()
    table.loc[len(table)] = ["no"] * 5 + [0]
    return table.drop(columns="count"), table["count"].to_numpy()


def test_the_draws_are_those_of_the_repeated_rows(patterns, tmp_path):
    X, counts = patterns
    estimator = bm.BayesianGaussianMixture(4, draws=200, tune=100, max_extensions=1, random_state=0)
    expected = estimator.fit(X.loc[X.index.repeat(counts)]).predict_proba(X)
    assert estimator.weight_type_ is None
    bm.save(estimator.fit(X, sample_weight=counts), tmp_path / "fit.nc")
    for fit in estimator, bm.load(tmp_path / "fit.nc"):
        assert_allclose(fit.predict_proba(X), expected, atol=1e-12)
        assert fit.weight_type_ == "frequency" and fit.was_fitted_to(X, counts) and not fit.was_fitted_to(X)
    with pytest.raises(ValueError, match="need their sample_weight"):
        bm.outcome_means(estimator, X, np.arange(len(X)) * 1.5)


def test_analyze_takes_them(patterns):
    X, counts = patterns
    analysis = bm.analyze(X, sample_weight=counts, random_state=0)
    assert analysis.converged and analysis.bayes.n_clusters_ == analysis.em.n_clusters_ == 2
    assert len(analysis.memberships()) == len(X)


def test_other_weights_are_refused_at_once(patterns):
    X, counts = patterns
    with pytest.raises(ValueError, match="whole-number frequencies"):
        bm.BayesianGaussianMixture().fit(X, sample_weight=counts / 7)
    with pytest.raises(MemoryError, match="Repeating the rows"):
        bm.BayesianGaussianMixture().fit(X, sample_weight=counts * 10**10)
