"""A fit leaves the process's settings alone, and PyTensor's settings leave the fit alone."""

import os
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info

from bayesmix import BayesianGaussianMixture
from bayesmix.sampling.ops import INTERPRETED
from bayesmix.sampling.settings import own_settings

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


def process_state():
    """The settings of the whole process that a fit, or a library that it calls, changes for a while."""
    names = ("floatX", "warn_float64", "mode", "cxx", "traceback__limit", "optdb__max_use_ratio")
    return {
        "pytensor": {name: getattr(pytensor.config, name) for name in names},
        "filters": list(warnings.filters),
        "pools": {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()},
    }


def test_fits_in_threads_give_the_same_draws_and_leave_no_setting_behind():
    kinds = ["nuts", "advi"]
    expected = [draws(kind) for kind in kinds]
    with pytensor.config.change_flags(floatX="float32"), warnings.catch_warnings(record=True) as caught:
        before = process_state()
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(draws, 2 * kinds))
        assert process_state() == before
        warnings.warn("the user's own", stacklevel=1)
    assert str(caught[-1].message) == "the user's own"
    for theirs, ours in zip(found, 2 * expected, strict=True):
        assert_array_equal(theirs, ours)


def test_threads_sample_at_once_and_the_last_to_finish_restores_the_settings():
    both_inside, first_has_left = threading.Barrier(2, timeout=60), threading.Event()

    @own_settings
    def precision(is_last):
        both_inside.wait()
        if is_last:
            first_has_left.wait(60)
        return pytensor.config.floatX

    with pytensor.config.change_flags(floatX="float32"), ThreadPoolExecutor(1) as pool:
        last = pool.submit(precision, True)
        first = precision(False)
        first_has_left.set()
        assert (first, last.result(), pytensor.config.floatX) == ("float64", "float64", "float32")


def test_a_setting_that_the_user_changes_during_a_fit_is_kept():
    @own_settings
    def change():
        pytensor.config.on_opt_error = "raise"

    with pytensor.config.change_flags(on_opt_error="warn"):
        change()
        assert pytensor.config.on_opt_error == "raise"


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
