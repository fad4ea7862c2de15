"""The bootstrap, against closed-form standard errors and data with known answers."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bayesmix import GaussianMixture, bootstrap, bootstrap_lrt
from bayesmix.em import resampling


def test_standard_errors_of_separate_groups(spheres):
    result = bootstrap(GaussianMixture(2, random_state=0).fit(spheres), spheres, 200, n_init=1, random_state=0)
    table = result.parameters().set_index("parameter")
    tolerance = 4 / np.sqrt(2 * 200)  # Four standard errors of a standard deviation from 200 replicates
    # The weights are equal, so these would be far larger if labels switched between replicates.
    assert_allclose(table.loc["weight", "se"], np.sqrt(0.25 / 300), rtol=tolerance)
    assert_allclose(table.loc["mean", "se"], np.sqrt(table.loc["variance", "estimate"] / 150), rtol=tolerance)
    assert (table["lower"] < table["estimate"]).all()
    assert (table["estimate"] < table["upper"]).all()
    assert result.n_failed == 0
    assert (result.stability()["jaccard"] > 0.99).all()


def test_a_group_cut_in_two_is_unstable_and_its_rows_are_in_doubt(spheres):
    frame = pd.DataFrame(spheres, index=[f"r{i}" for i in range(300)])
    fit = GaussianMixture(3, "EII", random_state=0).fit(frame)
    result = bootstrap(fit, frame, 40, random_state=0)
    assert result.stability()["jaccard"][0] > 0.9
    assert result.stability()["dissolved"][2] > 0.5
    table = result.membership()
    assert table["row"][:4].tolist() == ["r0", "r0", "r0", "r1"]
    assert_allclose(table.groupby("row")[["estimate", "mean"]].sum(), 1)
    assert (result.assign()[fit.predict(frame) == 2] == -1).all()


def test_a_seed_repeats_the_result_for_any_workers(iris):
    fit = GaussianMixture(2, noise=True, random_state=0).fit(iris.data)
    one, three = (bootstrap(fit, iris.data, 8, random_state=1, n_jobs=jobs) for jobs in (1, 3))
    pd.testing.assert_frame_equal(one.parameters(), three.parameters(), check_exact=True)
    assert one.membership(iris.data[:1])["cluster"].tolist() == [0, 1, -1]


def test_failed_replicates_are_counted(spheres):
    X = spheres[:155]
    with pytest.warns(UserWarning, match="bootstrap replicates failed"):
        result = bootstrap(GaussianMixture(2, random_state=0).fit(X), X, 30, n_init=1, random_state=0)
    assert result.n_failed == 30 - len(result.replicates) > 3


@pytest.mark.filterwarnings("ignore:.*replicates failed")
def test_the_ratio_test_stops_at_the_true_count(spheres):
    result = bootstrap_lrt(spheres, "EII", n_replicates=39, random_state=0, n_init=2)
    fits = [GaussianMixture(k, "EII").fit(spheres) for k in (1, 2)]
    assert result.n_components == 2
    assert result.table["p_value"][0] == 1 / (40 - result.table["n_failed"][0])
    assert_allclose(result.table["statistic"][0], 2 * (fits[1].log_likelihood_ - fits[0].log_likelihood_))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*replicates failed")
def test_the_ratio_test_keeps_its_level():
    samples = np.random.default_rng(0).normal(size=(200, 100))
    tests = [bootstrap_lrt(x, "E", 2, 19, level=0.2, random_state=i, n_init=2) for i, x in enumerate(samples)]
    assert abs(np.mean([test.n_components == 2 for test in tests]) - 0.2) < 3 * np.sqrt(0.2 * 0.8 / 200)


@pytest.mark.filterwarnings("ignore:. of 19 bootstrap replicates failed")
def test_a_ratio_test_never_accepts_for_want_of_replicates(monkeypatch):
    rows, simulate = np.random.default_rng(0).normal(size=100) + np.resize([0, 8], 100), resampling._simulate

    def with_failures(pattern):
        fails = itertools.cycle(pattern)
        monkeypatch.setattr(resampling, "_simulate", lambda *given: "it failed" if next(fails) else simulate(*given))
        return bootstrap_lrt(rows, max_components=2, n_replicates=19, random_state=0, n_jobs=1)

    result = with_failures([True] + [False] * 18)
    assert result.n_components == 2 and result.table["n_replicates"][0] + result.table["n_failed"][0] == 2 * 19
    with pytest.raises(ValueError, match="too few for any p-value"), pytest.warns(UserWarning, match="it failed"):
        with_failures([True, True, False])
