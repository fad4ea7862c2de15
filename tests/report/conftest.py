"""A few fits that all tests of the comparison, the plots and the report share."""

import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm

QUICK = {"draws": 250, "tune": 150, "chains": 2, "max_extensions": 1, "random_state": 0, "n_jobs": 1}


@pytest.fixture(scope="session")
def awkward():
    """Three groups, two of them close, with missing cells, an empty row, repeated ids and names that look like code."""
    rng = np.random.default_rng(0)
    groups = np.repeat([0, 1, 2], [70, 50, 30])
    values = np.array([[0, 0, 0], [5, 0, 0], [0, 12, 6]])[groups] + rng.normal(size=(150, 3))
    values[[3, 80, 140], [0, 1, 2]] = values[5] = np.nan
    ids = pd.Index([f"$<i>{row % 100}^$" for row in range(150)], name="<id>")
    X = pd.DataFrame(values * [1, 1000, 0.01], ids, ["cost $ per $_{", "<script>alert(1)</script>", "depth"])
    search = bm.select(X, range(1, 5), ["EEI", "VVV"], random_state=0)
    bayes = bm.BayesianGaussianMixture(**QUICK).fit(X)
    assert bayes.converged_ and bayes.n_clusters_ == 3 == len(search.best.weights_)
    return SimpleNamespace(X=X, groups=groups, search=search, bayes=bayes)


@pytest.fixture(scope="session")
def flawed(awkward):
    """An ADVI fit of one column, a NUTS fit that stopped too soon, and an EM fit with noise."""
    column = awkward.X.iloc[:, 1]
    with warnings.catch_warnings(action="ignore"):
        advi = bm.BayesianGaussianMixture(inference="advi", draws=200, random_state=0).fit(column)
        short = bm.BayesianGaussianMixture(**QUICK | {"draws": 15, "tune": 20, "max_extensions": 0}).fit(awkward.X)
    X = awkward.X.copy()
    X.iloc[:4] = np.random.default_rng(1).choice([-15, 25], (4, 3)) * [1, 1000, 0.01]
    noisy = bm.GaussianMixture(3, "EEI", noise=True, random_state=0).fit(X)
    assert not short.converged_ and (noisy.predict(X)[:4] == -1).all()
    return SimpleNamespace(column=column, advi=advi, short=short, noisy=noisy, noisy_X=X)
