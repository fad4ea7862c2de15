"""R-hat and effective sample sizes against ArviZ's."""

import warnings

import numpy as np
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from bayesmix.posterior.mixing import measure


@pytest.mark.parametrize("shape", [(2, 31), (4, 200), (4, 1001)])
def test_they_are_arvizs(shape):
    rng = np.random.default_rng(0)
    values = np.array(
        [lfilter([1], [1, -memory], rng.normal(size=shape)) for memory in (-0.5, 0, 0.5, 0.9, 0.5, 0.5, 0.5)]
    )
    values[4, 0] += 1  # One chain apart; one with another spread; and ties
    values[5, 0] *= 3
    values[6] = values[6].round() / 3
    expected = np.transpose([array_stats.rhat(values), array_stats.ess(values)])
    assert_allclose(measure(values), expected, rtol=1e-9)


def test_counts_constants_and_what_cannot_be_judged():
    values = np.random.default_rng(0).integers(2, 4, (4, 4, 100)).astype(float)
    values[1], values[2, 0, 0], values[3, 0, 0] = 3, np.nan, np.inf
    found = measure(values)
    assert_allclose(found[:2], [[array_stats.rhat(values[0], method="z_scale"), array_stats.ess(values[0])], [1, 400]])
    assert np.isnan(found[2:]).all() and np.isnan(measure(values[:1, :1])).all()


def test_chains_that_each_stay_at_a_count_of_their_own_have_not_mixed():
    r_hat, size = measure(np.repeat([[[2], [2], [3], [3]]], 100, axis=2))[0]
    assert r_hat > 100 and size < 10


def test_the_warning_filters_are_never_swapped(monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(warnings, "catch_warnings")
        found = measure(np.random.default_rng(0).normal(size=(1, 4, 100)))
    assert np.isfinite(found).all()
