"""The Bayesian estimator as users meet it."""

import pickle
import signal
import subprocess
import sys

import arviz as az
import numpy as np
import pandas as pd
import pytest
from bayes_support import quick, two_groups
from scipy import stats
from scipy.special import logsumexp, softmax, stirling2
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from bayesmix import BayesianGaussianMixture, GaussianMixture
from bayesmix.jit.compiled import compilations


@pytest.fixture(scope="module")
def frame():
    rows = two_groups(gap=3)[0] * [1e-3, 50] + [2000, 0]
    rows[[3, 70], [0, 1]] = rows[5] = np.nan
    return pd.DataFrame(rows, [f"r{i % 90}" for i in range(100)], ["a", "b"])


@pytest.fixture(scope="module")
def fit(frame):
    return quick(weight_concentration_prior=0.3, n_components=8, draws=300).fit(frame)


def log_parts(draws, row):
    """SciPy's log weight plus log density of a row's observed cells, (draws, components)."""
    seen = ~np.isnan(row)
    densities = [
        stats.multivariate_normal.logpdf(
            row[seen], mean[seen], stats.Covariance.from_cholesky(np.linalg.cholesky(covariance[np.ix_(seen, seen)]))
        )
        for mean, covariance in zip(draws.means.reshape(-1, 2), draws.covariances.reshape(-1, 2, 2), strict=True)
    ]
    with np.errstate(divide="ignore"):
        return np.log(draws.weights) + np.reshape(densities, draws.weights.shape)


def test_memberships_and_density_match_scipy(fit, frame):
    draws = fit.mixture_
    parts = log_parts(draws, frame.to_numpy()[3])
    shares = softmax(parts[draws.counts == 2, :2], axis=1)
    table = fit.membership(ci_prob=0.8)
    assert list(table) == ["row", "cluster", "mean", "lower", "upper"]
    assert list(table["row"][::2]) == list(frame.index)
    expected = np.c_[shares.mean(axis=0), np.quantile(shares, [0.1, 0.9], axis=0).T]
    np.testing.assert_allclose(table.iloc[6:8, 2:], expected, atol=1e-9)
    np.testing.assert_allclose(fit.predict_proba(frame[["b", "a"]])[3], np.r_[expected[:, 0], [0] * 6], atol=1e-9)
    assert fit.score_samples(frame)[3] == pytest.approx(logsumexp(parts) - np.log(len(parts)))
    np.testing.assert_allclose(fit.predict_proba()[5, :2], fit.weights_[:2], atol=0.01)


@pytest.mark.parametrize("method", ["predict", "uncertainty", "entropy", "score", "outliers"])
def test_the_fitted_rows_are_the_default(fit, frame, method):
    np.testing.assert_array_equal(getattr(fit, method)(), getattr(fit, method)(frame))
    with pytest.raises(ValueError, match="does not keep its rows"):
        getattr(GaussianMixture().fit(frame), method)()


def test_another_count_can_be_summarised(fit):
    assert fit.summary(n_clusters=3).index.unique("cluster").tolist() == [0, 1, 2]
    np.testing.assert_allclose(fit.membership(n_clusters=3)["mean"].to_numpy().reshape(-1, 3).sum(axis=1), 1)
    with pytest.raises(ValueError, match="No draw has n_clusters=50"):
        fit.membership(n_clusters=50)


def test_idata_works_in_arviz_and_rebuilds_the_fit(fit, frame):
    assert fit.idata_["posterior"]["covariances"].dims == ("chain", "draw", "cluster", "feature", "feature_bis")
    assert az.summary(fit.idata_, var_names="means", coords={"cluster": [0]}).shape[0] == 2
    assert fit.n_clusters_proba_.sum() == pytest.approx(1)
    for copy in (BayesianGaussianMixture.from_idata(fit.idata_), pickle.loads(pickle.dumps(fit))):
        pd.testing.assert_frame_equal(copy.membership(frame), fit.membership())
        assert copy.get_params() == fit.get_params()


def test_stored_log_likelihood_is_in_the_users_units(fit):
    stored = fit.idata_["sample_stats"]["total_log_likelihood"].to_numpy().ravel()
    np.testing.assert_allclose(fit.log_likelihood_draws().sum(axis=1), stored, rtol=1e-8)


def test_imputed_intervals_cover_the_hidden_cells():
    rng = np.random.default_rng(0)
    rows = two_groups(n=240)[0] @ [[1, 0.8], [0, 0.6]]
    hidden = rng.random(400) < 0.4
    partial = np.where(hidden[:, None] & [False, True], np.nan, rows)
    fit = quick().fit(partial)
    cells, truth = fit.impute_intervals(ci_prob=0.8), rows[hidden, 1]
    covered = ((cells["lower"] < truth) & (truth < cells["upper"])).mean()
    assert abs(covered - 0.8) < 3.5 * np.sqrt(0.16 / hidden.sum())
    filled = fit.impute(partial)
    np.testing.assert_array_equal(filled[~hidden], rows[~hidden])
    assert np.std(filled[hidden, 1] - truth) < 0.6 * (1 + 3.5 / np.sqrt(2 * hidden.sum()))


def test_predictive_draws_resemble_the_data(fit, frame):
    rows, _ = fit.sample(4000)
    tables = fit.sample_posterior_predictive(40)["posterior_predictive"]["x"]
    assert tables.shape == (4, 10, 100, 2)
    for drawn in (rows[:, 1], tables.sel(feature="b").to_numpy().ravel()):
        assert stats.ks_2samp(drawn, frame["b"].dropna()).pvalue > 0.01


def test_similarity_is_the_chance_of_sharing_a_cluster(fit, frame):
    draws = fit.mixture_
    first, second = (softmax(log_parts(draws, frame.to_numpy()[row]), axis=1) for row in (3, 70))
    found = fit.similarity_matrix(frame.iloc[[3, 70]], draws=1200)[0, 1]
    assert found == pytest.approx((first * second).sum(axis=1).mean(), abs=4 * 0.5 / 1200**0.5)


def test_an_interval_can_leave_a_row_unassigned(fit):
    table, by_mean, by_interval = fit.membership(), fit.assign(threshold=0.8), fit.assign(threshold=0.8, ci_prob=0.95)
    np.testing.assert_array_equal(by_interval >= 0, table["lower"].to_numpy().reshape(-1, 2).max(axis=1) >= 0.8)
    assert (by_interval < 0).sum() > (by_mean < 0).sum()


def test_prior_count_matches_the_closed_forms():
    process = BayesianGaussianMixture(60, weight_concentration_prior=1.0, random_state=0).n_clusters_prior(4)
    np.testing.assert_allclose(process, np.array([6, 11, 6, 1]) / 24, atol=0.006)  # Stirling numbers of the first kind.
    options = {"weight_concentration_prior_type": "dirichlet_distribution", "weight_concentration_prior": 1e9}
    even = BayesianGaussianMixture(3, random_state=0, **options).n_clusters_prior(4)
    np.testing.assert_allclose(even, stirling2(4, [1, 2, 3]) * [3, 6, 6] / 81, atol=0.006)


def test_prior_predictive_and_printed_priors_are_in_the_users_units(frame):
    stated = {"mean_prior": [7, 9], "mean_precision_prior": 2, "degrees_of_freedom_prior": 13}
    estimator = quick(2, covariance_prior=[10, 40], **stated)
    prior = estimator.sample_prior_predictive(frame, 1000)["prior"].to_dataset().isel(chain=0, cluster=0)
    for values, expected in [(prior["means"], [7, 9]), (prior["covariances"][:, 1], [0, 4])]:
        assert (np.abs(values.mean("draw") - expected) < 4 * stats.sem(values)).all()
    assert "a 7, b 9" in str(estimator.resolve_priors(frame))


def test_sensitivity_moves_the_count_with_the_concentration():
    table = quick(12).sensitivity(two_groups()[0], [0.001, 0.5])
    assert table.pop("converged").all()
    np.testing.assert_allclose(table.sum(axis=1), 1)
    assert table.loc[0.001, 2] > 0.98 > table.loc[0.5, 2]


def test_a_seed_repeats_for_any_workers_and_units_do_not_matter():
    rows, state = two_groups()[0], np.random.get_state()[1].copy()  # noqa: NPY002
    one, two = (quick(n_jobs=jobs).fit(rows) for jobs in (1, 2))
    assert one.idata_.equals(two.idata_)
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002
    before = compilations.count
    scaled = make_pipeline(StandardScaler(), quick(4)).fit(np.c_[rows * [1e-8, 1e8], rows[::-1, 0] ** 3])
    assert compilations.count == before
    assert scaled[-1].n_features_in_ == 3
    moved = quick().fit(rows * [1e-8, 1e8] + [0, 1e12])
    error = 4 * np.sqrt(2 / 40 / 300)
    np.testing.assert_allclose((moved.means_[:2] - [0, 1e12]) / [1e-8, 1e8], one.means_[:2], atol=error)


def test_short_chains_warn_and_do_not_pass():
    with pytest.warns(ConvergenceWarning, match="Raise"):
        assert not quick(draws=10, max_extensions=0).fit(two_groups()[0]).converged_
    with pytest.warns(ConvergenceWarning, match="truncation is too low"):
        assert not quick(2).fit(two_groups()[0]).converged_


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inference": "gibbs"}, "inference must be"),
        ({"n_components": 500}, "n_components must be"),
        ({"draws": 0}, "draws must be"),
        ({"weight_concentration_prior_type": "dp"}, "weight_concentration_prior_type must be"),
        ({"weight_concentration_prior": (1, -1)}, "rate in weight_concentration_prior"),
        ({"weight_concentration_prior": (1, 1, 1)}, r"\(shape, rate\)"),
        ({"mean_prior": [0, 0, 0]}, r"mean_prior must have shape \(2,\)"),
        ({"mean_precision_prior": 0}, "mean_precision_prior must be"),
        ({"degrees_of_freedom_prior": 1}, "degrees_of_freedom_prior must be a number above 1"),
        ({"covariance_prior": [[1, 2], [2, 1]]}, "positive definite"),
        ({"covariance_prior": np.eye(3)}, "covariance_prior must have shape"),
        ({"covariance_prior_type": "lkj", "covariance_type": "VVI"}, "EEE, VEE, EVV or VVV"),
    ],
)
def test_wrong_arguments_are_named(options, message):
    estimator = quick(**options)
    with pytest.raises(ValueError, match=message):
        estimator.fit(two_groups()[0])
    with pytest.raises(NotFittedError):
        estimator.predict(two_groups()[0])


def test_limits_are_refused_at_once():
    with pytest.raises(ValueError, match="at most 100"):
        quick().fit(np.random.default_rng(0).normal(size=(200, 101)))
    with pytest.raises(MemoryError, match="Lower draws"):
        quick(draws=10**11).fit(two_groups()[0])


SCRIPT = """
import multiprocessing, threading
import numpy as np
import bayesmix as bm
from bayesmix.jit.compiled import compilations

multiprocessing.set_start_method("spawn")
rows = np.random.default_rng(0).normal(size=(70, 4))
fit = bm.BayesianGaussianMixture(7, "VEV", draws=200, tune=50, random_state=0).fit(rows)
print(fit.n_clusters_, compilations.count)
threads = threading.active_count()
threading.Timer(1, print, ["sampling"], {"flush": True}).start()
try:
    fit.set_params(tune=10**6).fit(rows)
except KeyboardInterrupt:
    print(hasattr(fit, "weights_"), threading.active_count() - threads)
"""


@pytest.mark.usefixtures("fit")
def test_a_plain_script_compiles_nothing_more_and_stops_on_ctrl_c(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-c", f"import runpy; runpy.run_path({str(tmp_path / 'script.py')!r}, None, '__main__')"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            lines = [process.stdout.readline(), process.stdout.readline()]
            process.send_signal(signal.SIGINT)
            assert [*lines, process.communicate(timeout=120)[0]] == ["1 0\n", "sampling\n", "False 0\n"]
        finally:
            process.kill()


@pytest.mark.filterwarnings("ignore")
def test_the_degrees_of_freedom_take_a_hyperprior():
    rows = np.random.default_rng(0).normal(size=(50, 8))
    assert quick(degrees_of_freedom_prior=(1, 1 / 18)).resolve_priors(rows).degrees_of_freedom == (1, 1 / 18, 9)
    assert quick().resolve_priors(rows).degrees_of_freedom == (1, 1 / 18, 9 + 28 / 8)
    with pytest.raises(ValueError, match="must be a number"):
        quick(degrees_of_freedom_prior=(1, 1), covariance_prior=1.0).resolve_priors(rows)


def test_scikit_learn_estimator_checks():
    by_chance = {"check_sample_weight_equivalence_on_dense_data": "It shuffles the rows, which gives other draws."}
    check_estimator(quick(3, draws=20, tune=20, chains=2, max_extensions=0), expected_failed_checks=by_chance)
