"""`GaussianMixture` against mclust, scikit-learn and SciPy. mclust's figures are from version 6.1.3."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import multivariate_normal, norm
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from bayesmix import GaussianMixture
from bayesmix.mixture.structures import CODES, is_scale_free

# me(iris[, 1:4], code, unmap(iris$Species), control = emControl(tol = 1e-12))$loglik
FROM_SPECIES = {
    "EII": -401.802176, "VII": -384.314095, "EEI": -361.425522, "VEI": -339.468727, "EVI": -340.085581,
    "VVI": -306.860461, "EEE": -256.354043, "VEE": -237.560163, "EVE": -234.140235, "EEV": -214.850379,
    "VEV": -186.073283, "EVV": -205.535881, "VVV": -180.185477,
}  # fmt: skip


@pytest.mark.parametrize("code", CODES)
def test_every_structure_matches_mclust_and_keeps_its_constraint(iris, code):
    fit = GaussianMixture(3, code, labels_init=iris.target).fit(iris.data)
    if code == "VVE":  # mclust stops lower.
        assert fit.log_likelihood_ > -215.24087
    else:
        assert_allclose(fit.log_likelihood_, FROM_SPECIES[code], atol=1e-4)
    parts = zip(fit.weights_, fit.means_, fit.covariances_, strict=True)
    densities = sum(w * multivariate_normal(m, c).pdf(iris.data) for w, m, c in parts)
    assert_allclose(fit.score_samples(iris.data), np.log(densities), atol=1e-10)
    assert_allclose(fit.log_likelihood_, np.log(densities).sum())
    assert np.argsort(fit.means_[:, 2]).tolist() == [0, 1, 2]  # The species in alphabetical order

    C = fit.covariances_
    volumes = np.linalg.det(C) ** 0.25
    shapes = np.linalg.eigvalsh(C) / volumes[:, None]
    assert np.allclose(volumes, volumes[0]) == (code[0] == "E")
    assert np.allclose(shapes, shapes[0]) == (code[1] != "V")
    assert np.allclose(shapes, 1) == (code[1] == "I")
    assert np.allclose(C[0] @ C, C @ C[0]) == (code[2] != "V")
    assert np.allclose(C, C * np.eye(4)) == (code[2] == "I")


@pytest.mark.parametrize(
    ("code", "bic"), {"EII": 878.77, "VII": 853.82, "VEI": 779.16, "EEE": 632.97, "VEV": 562.56, "VVV": 580.84}.items()
)
def test_default_starts_reach_the_known_optima(iris, code, bic):
    fit = GaussianMixture(3, code, random_state=0).fit(iris.data)
    assert fit.bic(iris.data) <= bic
    assert fit.converged_
    assert (np.diff(fit.weights_) <= 0).all()
    assert 2 <= fit.n_best_starts_ <= fit.n_starts_ == 10


def test_criteria(iris):
    fit = GaussianMixture(3, "VEV", random_state=0).fit(iris.data)
    assert_allclose([fit.bic(), fit.icl()], [562.5507, 566.4401], atol=1e-3)
    assert_allclose([fit.bic(iris.data), fit.icl(iris.data)], [fit.bic(), fit.icl()])
    assert_allclose(fit.aic(iris.data), 2 * 38 - 2 * fit.log_likelihood_)
    assert "lower is better" in str(fit.summary())
    assert_allclose(fit.summary().table.loc["mean petal_width"], fit.means_[:, 3])


@pytest.mark.parametrize("code", CODES)
@pytest.mark.filterwarnings("ignore:EM did not converge")
def test_the_likelihood_never_falls(iris, code):
    X = iris.data + np.random.default_rng(0).uniform(-0.05, 0.05, iris.data.shape)
    fits = [GaussianMixture(4, code, n_init=1, tol=0, max_iter=i, random_state=0).fit(X) for i in range(1, 20, 2)]
    assert [fit.n_iter_ for fit in fits] == list(range(1, 20, 2))
    assert np.diff([fit.log_likelihood_ for fit in fits]).min() > -1e-9


@pytest.mark.parametrize("seed", range(4))
def test_overlapping_groups_run_to_the_optimum(seed):
    rng = np.random.default_rng(seed)
    x = np.r_[rng.normal(0, 1, 1500), rng.normal(1.8, 1, 500)]
    fit = GaussianMixture(2, "V", random_state=0).fit(x)

    def loss(p):
        return -np.log(expit(p[0]) * norm.pdf(x, p[1], p[3]) + expit(-p[0]) * norm.pdf(x, p[2], p[4])).sum()

    assert fit.log_likelihood_ > -minimize(loss, [1.1, 0, 1.8, 1, 1]).fun - 1e-4


@pytest.mark.parametrize("name", ["full", "tied", "diag", "spherical"])
def test_scikit_learn_names_give_its_results_in_its_shapes(spheres, name):
    theirs = mixture.GaussianMixture(2, covariance_type=name, reg_covar=0, tol=1e-12, random_state=0).fit(spheres[40:])
    start = {"weights_init": theirs.weights_, "means_init": theirs.means_, "precisions_init": theirs.precisions_}
    by_weight = GaussianMixture(2, name, random_state=0), np.argsort(-theirs.weights_)
    for ours, order in by_weight, (GaussianMixture(2, name, **start), [0, 1]):
        ours.fit(spheres[40:])
        for attribute in ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"):
            expected = getattr(theirs, attribute)
            shared = name == "tied" and attribute not in ("weights_", "means_")
            assert_allclose(getattr(ours, attribute), expected if shared else expected[order], atol=1e-6)
        assert_allclose(ours.bic(spheres), theirs.bic(spheres), atol=1e-4)
    assert ours.n_iter_ <= 5


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_estimator_checks():
    check_estimator(GaussianMixture())


def test_pipelines_and_grid_searches(spheres):
    pipeline = make_pipeline(StandardScaler(), GaussianMixture(covariance_type="EII", n_init=2, random_state=0))
    folds = KFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(pipeline, {"gaussianmixture__n_components": [1, 2]}, cv=folds).fit(spheres)
    assert search.best_params_ == {"gaussianmixture__n_components": 2}
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(spheres), search.predict(spheres))


def test_an_unfinished_fit_says_so(iris):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        fit = GaussianMixture(3, max_iter=3, random_state=0).fit(iris.data)
    assert not fit.converged_
    assert "NOT converged" in str(fit.summary())
    assert fit.set_params(warm_start=True, max_iter=200).fit(iris.data).converged_
    assert fit.n_starts_ == 1


def test_a_failed_fit_leaves_no_earlier_result(spheres):
    fit = GaussianMixture(2).fit(spheres)
    with pytest.raises(ValueError, match="constant"):
        fit.fit(spheres * [1, 0, 1])
    with pytest.raises(NotFittedError):
        fit.predict(spheres)


def test_samples_have_the_mixtures_moments(iris):
    fit = GaussianMixture(2, random_state=0).fit(iris.data)
    X, labels = fit.sample(20_000)
    assert abs((labels == 0).mean() - fit.weights_[0]) < 4 * np.sqrt(0.25 / 20_000)
    white = (X[labels == 1] - fit.means_[1]) @ fit.precisions_cholesky_[1]
    assert_allclose(white.T @ white / len(white), np.eye(4), atol=4 * np.sqrt(2 / len(white)))


def test_decisions(iris):
    fit = GaussianMixture(3, random_state=0).fit(iris.data)
    probabilities = fit.predict_proba(iris.data)
    doubtful = probabilities.max(axis=1) < 0.95
    assert doubtful.any()
    assert_array_equal(fit.assign(iris.data, 0.95), np.where(doubtful, -1, fit.predict(iris.data)))
    assert_allclose(fit.uncertainty(iris.data), 1 - probabilities.max(axis=1))
    assert_allclose(fit.entropy(iris.data), -(probabilities * np.log(probabilities + 1e-300)).sum(axis=1))
    assert set(np.flatnonzero(fit.outliers(iris.data, 0.04))) == set(fit.score_samples(iris.data).argsort()[:6])
    new = pd.DataFrame([[5, 3.4, 1.5, 0.2], [9, 1, 1, 3]], columns=iris.data.columns)
    assert fit.outliers(new, 0.04, reference=iris.data).tolist() == [False, True]


def test_missing_cells_do_not_make_a_row_an_outlier(spheres):
    X = spheres * 1e-3  # In small units every observed cell raises the density.
    fit = GaussianMixture(2, random_state=0).fit(X)
    X[0], X[1] = [0, np.nan, np.nan], [0.02, np.nan, np.nan]
    assert fit.outliers(X)[:2].tolist() == [False, True]


@pytest.mark.parametrize("n", [500, 140_000])
def test_the_result_does_not_depend_on_the_workers(n):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 4)) + 2 * rng.integers(0, 3, (n, 1))
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    one, three = (GaussianMixture(3, n_init=3, random_state=0, n_jobs=jobs).fit(X) for jobs in (1, 3))
    assert_array_equal(one.covariances_, three.covariances_)
    assert_array_equal(one.predict_proba(X), three.predict_proba(X))
    assert_allclose(one.log_likelihood_, one.score_samples(X).sum())
    assert_allclose(np.sort(one.means_[:, 0]), [0, 2, 4], atol=5 * np.sqrt(3 / n))
    assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


@pytest.mark.parametrize("code", CODES)
def test_only_eight_structures_are_free_of_the_columns_scales(iris, code):
    units = np.array([1e-3, 1, 10, 1e4])
    fits = [GaussianMixture(3, code, labels_init=iris.target)._fit(X) for X in (iris.data, iris.data * units)]
    unchanged = abs(fits[0].log_likelihood_ - fits[1].log_likelihood_ - 150 * np.log(units).sum()) < 1e-5
    assert unchanged == is_scale_free(code)


SCRIPT = """
import sys, numpy as np, bayesmix as bm
from bayesmix.jit.compiled import compilations
X = np.random.default_rng(0).normal(size=(200, int(sys.argv[1])))
X[0, 0] = np.nan
for k in (2, 3):
    bm.select(X, range(1, k + 1), noise=k == 3).best.predict_proba(X.astype("f4"))
    bm.GaussianMixture(k, prior="conjugate").fit(X, sample_weight=np.arange(200) % 3).sample(3)
print(compilations.count, any(name in sys.modules for name in ("pymc", "matplotlib", "dask")))
"""


def test_a_second_process_compiles_nothing_for_other_data():
    _, second = (subprocess.run([sys.executable, "-c", SCRIPT, d], capture_output=True, text=True) for d in "23")
    assert second.stdout.split() == ["0", "False"], second.stderr
    assert "compiling" not in second.stderr
