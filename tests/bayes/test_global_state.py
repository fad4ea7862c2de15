"""A fit leaves the process's settings alone, and PyTensor's settings leave the fit alone."""

import os
import signal
import warnings
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pymc as pm
import pytensor
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info

from bayesmix import BayesianGaussianMixture
from bayesmix.sampling.ops import INTERPRETED

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(60, 2)) + 8 * np.repeat([0, 1], 30)[:, None]
SHORT = {"draws": 30, "tune": 30, "chains": 2, "max_extensions": 0, "max_iter": 100, "random_state": 0}


def estimator(inference="nuts", **options):
    fixed = {"weight_concentration_prior_type": "dirichlet_distribution", "inference": inference}
    return BayesianGaussianMixture(2, **SHORT | fixed | options)


def draws(inference):
    return estimator(inference).fit(X).idata_["posterior"]["means"].values


@pytest.mark.parametrize("inference", ["nuts", "advi", "fullrank_advi"])
def test_single_precision_in_pytensor_changes_no_draw(inference):
    with pytensor.config.change_flags(floatX="float32", warn_float64="raise", cast_policy="custom"):
        theirs = draws(inference)
        assert pytensor.config.floatX == "float32"
    assert_array_equal(theirs, draws(inference))


def test_single_precision_in_pytensor_does_not_change_the_model():
    def evaluated(model):
        point = {name: np.full(value.shape, 0.3) for name, value in model.initial_point().items()}
        assert {value.dtype for value in model.basic_RVs} == {"float64"}
        with model:
            means = pm.draw(model["means"], random_seed=0, mode=INTERPRETED)
        return np.r_[
            model.compile_logp(mode=INTERPRETED)(point),
            model.compile_dlogp(mode=INTERPRETED)(point),
            means.ravel(),
        ]

    with pytensor.config.change_flags(floatX="float32"):
        theirs = estimator().build_model(X)
    assert_allclose(evaluated(theirs), evaluated(estimator().build_model(X)), rtol=1e-12)


def test_fits_in_threads_give_the_same_draws_and_never_show_their_pytensor_settings():
    def settings():
        return tuple(getattr(pytensor.config, name) for name in ("floatX", "mode", "cxx", "traceback__limit"))

    kinds = ["nuts", "advi"]
    with pytensor.config.change_flags(floatX="float32"), ThreadPoolExecutor(4) as pool:
        seen, running = {settings()}, [pool.submit(draws, kind) for kind in 2 * kinds]
        while wait(running, 0.001).not_done:
            seen.add(settings())
        assert len(seen | {settings()}) == 1
    assert_array_equal([fit.result() for fit in running[::2]], 2 * [draws("nuts")])
    assert_array_equal([fit.result() for fit in running[1::2]], 2 * [draws("advi")])


@pytest.mark.skipif(os.name != "posix", reason="It sets a timer.")
@pytest.mark.parametrize(("inference", "n_jobs"), [("nuts", 1), ("nuts", 2), ("advi", 1)])
def test_an_interrupted_fit_raises_keyboard_interrupt_and_spoils_no_later_one(inference, n_jobs):
    expected, previous = draws(inference), signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in np.geomspace(0.005, 0.4, 6):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay, 5)
                estimator(inference, draws=100_000, n_jobs=n_jobs).fit(X)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert_array_equal(draws(inference), expected)


def test_fits_in_threads_silence_no_other_thread_and_leave_no_setting_behind():
    def pools():
        return {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}

    draws("nuts")
    with warnings.catch_warnings(record=True, action="always") as caught, ThreadPoolExecutor(4) as pool:
        before, given = (list(warnings.filters), pools()), 0
        running = [pool.submit(draws, kind) for kind in 2 * ["nuts", "advi"]]
        while wait(running, 0.0005).not_done:
            warnings.warn("the user's own", (UserWarning, RuntimeWarning)[given % 2], stacklevel=1)
            given += 1
        assert all(fit.result().size for fit in running) and (warnings.filters, pools()) == before
    assert sum("user's own" in str(warning.message) for warning in caught) == given
