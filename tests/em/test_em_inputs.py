"""Hard inputs give the right result, or a message that names the cause."""

import os
import signal
import subprocess
import sys
import threading
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from bayesmix import GaussianMixture, select
from bayesmix.mixture.structures import CODES

pytestmark = pytest.mark.filterwarnings("error")
SMALL_GRID = {"n_components": range(1, 6), "covariance_types": ["EII", "EEI", "VVI", "EEE", "VEV", "VVV"]}


def em(X, k=2, **options):
    return GaussianMixture(k, random_state=0, **options).fit(X)


@pytest.mark.parametrize(
    ("offset", "units", "dtype"),
    [(1e12, 1, "f8"), (0, 1e-100, "f8"), (0, 1e100, "f8"), (0, np.array([1e-9, 1, 1e9]), "f8"), (1e4, 1, "f4")],
)
def test_units_do_not_matter(spheres, offset, units, dtype):
    X = (spheres[20:] * units + offset).astype(dtype)
    fit, plain = em(X), em(spheres[20:])
    assert_array_equal(fit.predict(X), plain.predict(spheres[20:]))
    assert_allclose(fit.covariances_ / np.outer(units, units), plain.covariances_, atol=1e-3)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "Int64", "Float32", "object", "str"])
def test_types_do_not_matter(spheres, dtype):
    frame = pd.DataFrame(np.rint(spheres * 8 + 50).astype(int), index=["same"] * 300)
    assert_allclose(em(frame.astype(dtype)).bic(), em(frame.to_numpy(float)).bic())


def test_one_column_in_any_form(spheres):
    x = spheres[:, 0]
    for form in x, x.tolist(), pd.Series(x, name="length"), np.ma.masked_invalid(np.append(x, np.inf)):
        assert_allclose(em(form).bic(form), em(x[:, None]).bic())


def test_columns_are_matched_by_name(spheres):
    frame = pd.DataFrame(spheres * [1, -1, 3], columns=["a", "b", "c"])
    fit = em(frame)
    assert_array_equal(fit.predict_proba(frame[["c", "a", "b"]].assign(note="x")), fit.predict_proba(frame))
    with pytest.raises(ValueError, match=r"lack the fitted column.*'b'"):
        fit.predict(frame.rename(columns={"b": "B"}))


def test_rows_far_from_every_component_still_get_probabilities(spheres):
    with pytest.warns(UserWarning, match="2 of 2 rows are atypical"):
        assert_allclose(em(spheres).predict_proba([[1e300, 0, 0], [-1e6, 1e6, np.nan]]).sum(axis=1), 1)


@pytest.mark.parametrize("distance", [300, 1e5])
def test_groups_far_apart(spheres, groups, distance):
    X = spheres + distance * groups[:, None]
    best = select(X, random_state=0, **SMALL_GRID).best
    assert (best.covariance_type, best.n_components) == ("EII", 2)
    assert_allclose(np.sort(em(X).covariances_[:, 0, 0]), np.sort(spheres[:, 0].reshape(2, -1).var(axis=1)))


@pytest.mark.parametrize("value", [1e3, 1e8])
def test_one_far_outlier(spheres, groups, value):
    spheres[7] = value
    with pytest.warns(UserWarning, match="row 7, a far outlier"):
        assert adjusted_rand_score(groups, select(spheres, **SMALL_GRID, random_state=0).best.predict(spheres)) > 0.98
    with pytest.warns(ConvergenceWarning) as seen:
        assert not em(spheres).converged_
    assert "row 7" in str(seen[-1].message)
    assert np.flatnonzero(em(spheres, noise=True).predict(spheres) == -1).tolist() == [7]


def test_duplicates_do_not_become_a_spike(spheres):
    spheres[:60] = spheres[0]
    assert np.linalg.eigvalsh(select(spheres, **SMALL_GRID, random_state=0).best.covariances_).min() > 0.05


def test_collinear_columns(spheres, groups):
    frame = pd.DataFrame(spheres, columns=["a", "b", "c"]).eval("total = a + b")
    with pytest.raises(ValueError, match="'total' is collinear"):
        select(frame)
    with pytest.warns(ConvergenceWarning) as seen:
        fit = em(frame)
    assert "'total' is collinear" in str(seen[0].message)
    assert not fit.converged_
    assert adjusted_rand_score(groups, fit.predict(frame)) == 1


def test_too_few_rows_for_a_sound_fit_still_give_the_groups():
    X = [[1, 2], [1, 4], [1, 0], [10, 2], [10, 4], [10, 0]]
    with pytest.warns(ConvergenceWarning, match="too few rows"):
        assert adjusted_rand_score([0, 0, 0, 1, 1, 1], em(X).predict(X)) == 1


def test_more_columns_than_rows():
    X = np.random.default_rng(0).normal(size=(30, 200)) + 2 * (np.arange(30) < 15)[:, None]
    with pytest.warns(UserWarning, match="200 columns but only 30 distinct rows"):
        search = select(X, random_state=0)
    assert (search.best.covariance_type, search.best.n_components) == ("EII", 2)
    assert search.wide()["VVV"].isna().all()


@pytest.mark.parametrize(("n", "d", "deviation"), [(500, 3, 1.0), (3000, 2, 0.7), (20_000, 1, 0.8)])
def test_rating_scales_give_no_spike(n, d, deviation):
    X = np.clip(np.rint(3 + deviation * np.random.default_rng(1).normal(size=(n, d))), 1, 5) * 20
    assert np.linalg.eigvalsh(select(X, **SMALL_GRID, random_state=0).best.covariances_).min() > 0.15 * 400
    assert np.linalg.eigvalsh(GaussianMixture(5, random_state=0)._fit(X).covariances_).min() >= 400 / 12


def test_real_groups_may_lie_on_one_level(spheres, groups):
    X = np.c_[spheres[:, :2] - 3 * groups[:, None], groups]
    with pytest.warns(UserWarning, match="rounded too coarsely"):
        fits = em(X), select(X, **SMALL_GRID, random_state=0).best
    for fit in fits:
        assert adjusted_rand_score(groups, fit.predict(X)) > 0.95
        assert fit.covariances_[:, 2, 2].min() > 0.07
        assert_allclose(fit.bic(), fit.bic(X))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_components", 0),
        ("n_components", 2.5),
        ("n_components", 5000),
        ("covariance_type", "vvv"),
        ("covariance_type", "V"),
        ("n_init", 0),
        ("tol", np.nan),
        ("max_iter", None),
        ("noise", -1),
        ("reg_covar", -1),
        ("weight_type", "survey"),
        ("init_params", "ward"),
        ("random_state", "seed"),
        ("n_jobs", 0),
        ("prior", "flat"),
        ("prior", {"mean": [0, 0]}),
        ("prior", {"scale": np.ones((3, 3))}),
        ("prior", {"degrees_of_freedom": 1}),
        ("weights_init", [0.9, 0.9]),
        ("means_init", np.zeros((3, 3))),
        ("precisions_init", -np.ones((2, 1, 1)) * np.eye(3)),
        ("labels_init", np.arange(300) % 3),
        ("labels_init", [0, 1]),
    ],
)
def test_wrong_arguments_are_named(spheres, name, value):
    with pytest.raises(ValueError, match=name):
        GaussianMixture(2).set_params(**{name: value}).fit(spheres)


@pytest.mark.parametrize("seed", range(60))
def test_random_problems_give_sound_numbers_or_say_why_not(seed):
    rng = np.random.default_rng(seed)
    n, d, k = rng.choice([8, 30, 200]), rng.integers(1, 7), rng.integers(1, 5)
    X = (
        rng.standard_t(rng.choice([2, 50]), (n, d))
        + 10 ** rng.uniform(0, 3) * rng.normal(size=(k, d))[np.arange(n) % k]
    )
    X = (np.rint(X) if seed % 3 == 0 else X) * 10.0 ** rng.uniform(-6, 6, d if seed % 2 else 1)
    X[2:][rng.random((n - 2, d)) < rng.choice([0, 0.3])] = np.nan
    options = {"noise": seed % 5 == 0, "prior": "conjugate" if seed % 7 == 0 else None, "n_init": 3}
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always", UserWarning)
        fit = em(X, k, covariance_type=CODES[seed % 14], **options)
    assert fit.converged_ or any(issubclass(warning.category, ConvergenceWarning) for warning in seen)
    assert_allclose(fit.predict_proba(X).sum(axis=1), 1)
    assert_allclose(fit.score_samples(X).sum(), fit.log_likelihood_, atol=1e-5 if fit.converged_ else 0.1)
    assert np.isfinite(fit.impute(X)).all()


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_work_beyond_a_memory_cap_is_refused():
    script = """
import resource, numpy as np, psutil, bayesmix as bm
estimator, X = bm.GaussianMixture(50), np.random.default_rng(0).normal(size=(1000, 400))
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**29,) * 2)
estimator.fit(X)
"""
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "MemoryError: EM with 50 components of 400 columns needs about" in error


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
@pytest.mark.parametrize("n", [2000, 200_000])
def test_an_interrupt_leaves_no_thread_and_no_fit(n):
    endless = GaussianMixture(4, tol=0, max_iter=10**9, n_init=2, n_jobs=2)
    X = np.random.default_rng(0).normal(size=(n, 3))
    GaussianMixture(2)._fit(X[:100])  # Compile first.
    timer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        endless.fit(X)
    assert not hasattr(endless, "weights_")
    assert not any(thread.name.startswith("bayesmix") for thread in threading.enumerate())
