"""What both estimators must do alike with new rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesmix as bm

pytestmark = pytest.mark.filterwarnings("error")


def rows(n, seed):
    return (
        np.random.default_rng(seed).normal(size=(n, 3)) * [1, 1e-3, 50]
        + [5, -5e-3, 0] * (np.arange(n) % 3 == 0)[:, None]
    )


X = pd.DataFrame(rows(600, 0), columns=["a", "b", "c"])


def estimator(kind, **options):
    if kind == "em":
        return bm.GaussianMixture(2, random_state=0, **options)
    fixed = {"weight_concentration_prior_type": "dirichlet_distribution", "draws": 150, "tune": 100}
    return bm.BayesianGaussianMixture(2, random_state=0, **fixed, **options)


@pytest.fixture(scope="module", params=["em", "bayes"])
def kind(request):
    return request.param


@pytest.fixture(scope="module", params=["fitted", "loaded"])
def fit(request, kind, tmp_path_factory):
    fit, path = estimator(kind).fit(X), tmp_path_factory.mktemp("fits") / "fit.nc"
    bm.save(fit, path)
    return fit if request.param == "fitted" else bm.load(path)


def test_any_finite_row_gets_probabilities_and_a_warning(fit):
    far = np.array([[1e10, 0, 0], [-3.4e38, 0, np.nan], [0, 1e308, -1e308], [0, 0, 0]])
    with pytest.warns(UserWarning, match="3 of 4 rows are atypical.*0, 1, 2") as seen:
        assert_allclose(fit.predict_proba(far).sum(axis=1), 1)
    assert seen[0].filename == __file__
    assert (fit.score_samples(far)[:3] < -1e18).all()
    assert np.isfinite(fit.impute(far)).all()


def test_rows_in_other_units_are_atypical_and_new_rows_are_not(fit):
    new = rows(5000, 1)
    new[::7, 0] = new[::5, 2] = new[0] = np.nan
    assert not fit.atypical(new).any()
    assert fit.atypical(1000 * new)[1:].mean() > 0.99
    for method in "predict", "assign", "entropy", "uncertainty":
        with pytest.warns(UserWarning, match="atypical"):
            getattr(fit, method)(X * [1, 1000, 1])


def test_outliers_are_judged_against_the_fitted_rows(fit):
    assert_array_equal(np.flatnonzero(fit.outliers(X)), np.sort(fit.score_samples(X).argsort()[:30]))
    assert fit.outliers([[60, 0, 0]]).all()
    assert not fit.outliers(0.3 * X[1::3]).any()
    assert fit.outliers(X, reference=0.3 * X[1::3]).mean() > 0.5


@pytest.mark.parametrize("lacking", [[], [0], [1, 2]])
def test_the_share_flagged_does_not_depend_on_the_missing_cells(fit, lacking):
    new = rows(4000, 2)
    new[:, lacking] = np.nan
    # The cut rests on the 600 fitted rows.
    assert abs(fit.outliers(new, 0.1).mean() - 0.1) < 3 * np.sqrt(0.1 * 0.9 * (1 / 600 + 1 / 4000))


def test_outliers_of_a_fit_with_noise_are_its_farthest_rows():
    data = np.r_[X, np.random.default_rng(1).uniform(-200, 200, (200, 3)) * [1, 1e-3, 50]]
    flagged = estimator("em", noise=True).fit(data).outliers(data, 0.1)
    assert (flagged[:600].sum(), flagged[600:].sum()) == (0, 80)


def test_impute_changes_only_the_missing_cells(fit):
    new = X[["c", "a", "b"]].head(5).assign(b=np.nan, c=range(5), name=list("vwxyz")).set_axis(list("aabbc"))
    filled = fit.impute(new)
    pd.testing.assert_frame_equal(filled.assign(b=np.nan), new)
    assert_allclose(filled["b"], fit.impute(new[["a", "b", "c"]].to_numpy())[:, 1])


@pytest.mark.parametrize("name", ["weights_", "means_", "covariances_", "full_covariances_"])
def test_parameters_refuse_writes(fit, name):
    with pytest.raises(AttributeError, match="cannot be set"):
        setattr(fit, name, 2 * getattr(fit, name))
    with pytest.raises(ValueError, match="read-only"):
        getattr(fit, name)[0] *= 2


@pytest.mark.parametrize("labels", [[450, 520, 600], [0, 1, 2], [2, 1, 0], [0.5, 1.5, 2.5]])
def test_columns_labelled_by_numbers_are_matched(kind, labels, tmp_path):
    table = X.set_axis(labels, axis=1)
    bm.save(estimator(kind).fit(table), tmp_path / "fit.nc")
    fit = bm.load(tmp_path / "fit.nc")
    assert_array_equal(fit.predict_proba(table[labels[::-1]]), fit.predict_proba(X.to_numpy()))


def test_a_fit_to_an_array_reads_any_frame_by_position():
    fit = estimator("em").fit(X.to_numpy())
    assert_array_equal(fit.predict_proba(X.set_axis([2, 0, 1], axis=1)), fit.predict_proba(X.to_numpy()))


def test_bayesian_priors_are_read_by_name():
    backwards = X[["c", "b", "a"]]
    priors = estimator("bayes", mean_prior=backwards.max(), covariance_prior=backwards.cov()).resolve_priors(X)
    assert_allclose(priors.mean, X.max())
    assert_allclose(priors.typical_covariance * priors.degrees_of_freedom, X.cov())
    priors = estimator("bayes", covariance_prior=backwards.var()).resolve_priors(X)
    assert_allclose(np.diag(priors.typical_covariance) * priors.degrees_of_freedom, X.var())
    with pytest.raises(ValueError, match=r"mean_prior has no entry for the column.* 'b'"):
        estimator("bayes", mean_prior=pd.Series({"a": 1, "B": 2, "c": 3})).resolve_priors(X)
