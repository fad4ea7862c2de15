import arviz as az
import numpy as np
import pytest
import xarray as xr
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

import bayesmix as bm
from bayesmix.comparison import predictive

pytestmark = pytest.mark.filterwarnings("ignore:.*Pareto")
ROWS = np.random.default_rng(2).normal(size=(40, 2)) @ np.array([[30.0, 0.1], [0, 0.2]]) + [1000, 0]


def test_loo_is_the_exact_leave_one_out_density_of_a_conjugate_model():
    mean, scale, pull, degrees = np.array([1000.0, 0]), np.diag([900.0, 0.04]), 0.5, 5
    priors = {"mean_precision_prior": pull, "degrees_of_freedom_prior": degrees, "covariance_prior": scale}
    fit = bm.BayesianGaussianMixture(1, mean_prior=mean, draws=500, tune=100, chains=2, random_state=0, **priors)
    exact = []
    for i, row in enumerate(ROWS):
        rest, n = np.delete(ROWS, i, axis=0), len(ROWS) - 1
        gap, nu = rest.mean(axis=0) - mean, degrees + n - 1
        scatter = scale + n * np.cov(rest.T, bias=True) + pull * n / (pull + n) * np.outer(gap, gap)
        shape = scatter * (pull + n + 1) / ((pull + n) * nu)
        exact.append(stats.multivariate_t.logpdf(row, mean + n / (pull + n) * gap, shape, nu))
    result, densities = bm.loo(fit.fit(ROWS)), fit.log_likelihood_draws()
    # The estimate is minus the log of a mean of 1 / density. This is its error, if half the draws are effective.
    errors = stats.variation(np.exp(-densities)) / np.sqrt(len(densities) / 2)
    assert (abs(result.elpd_i - exact) < 4 * errors).all()


def test_loo_in_blocks_is_arviz_on_the_whole(awkward, monkeypatch):
    fit, observed = awkward.bayes, awkward.X.notna().any(axis=1).to_numpy()
    densities = fit.log_likelihood_draws()[:, observed].reshape(2, 250, -1)
    tree = xr.DataTree.from_dict({"log_likelihood": xr.Dataset({"x": (("chain", "draw", "row"), densities)})})
    whole = az.loo(tree, pointwise=True, reff=predictive._relative_efficiency(fit))
    widths, original = [], predictive.leave_one_out
    monkeypatch.setattr("bayesmix.mixture.predictor._BLOCK_CELLS", 500 * 40)
    monkeypatch.setattr(predictive, "leave_one_out", lambda *own: widths.append(own[0].shape[1]) or original(*own))
    blocks = bm.loo(fit)
    assert max(widths) <= 40 and sum(widths) == blocks.n_data_points == 149
    assert (blocks.elpd, blocks.se, blocks.p) == pytest.approx((whole.elpd, whole.se, whole.p))
    assert blocks.pareto_k.to_numpy() == pytest.approx(whole.pareto_k.to_numpy())
    assert list(blocks.elpd_i["row"]) == list(awkward.X.index[observed])
    assert len(az.compare({"a": blocks, "b": whole})) == 2


def test_loo_passes_on_its_warnings(awkward, flawed):
    with pytest.warns(UserWarning) as caught:
        assert bm.loo(flawed.short).warning
    assert [word in str(w.message) for word, w in zip(("Pareto", "NOT converged"), caught, strict=True)] == [True, True]
    with pytest.warns(UserWarning, match="'short': Pareto k is above"):
        table = bm.compare(awkward.X, short=flawed.short).predictive
    assert table.loc["short", "high_pareto_k"] > 0


def test_kfold_with_a_fold_for_each_row_against_scipy():
    rests = [np.delete(ROWS, i, axis=0) for i in range(len(ROWS))]
    exact = [
        stats.multivariate_normal.logpdf(row, rest.mean(axis=0), np.cov(rest.T, bias=True))
        for row, rest in zip(ROWS, rests, strict=True)
    ]
    result = bm.kfold(bm.GaussianMixture(1), ROWS, len(ROWS))
    assert result.pointwise.tolist() == pytest.approx(exact)
    assert (result.elpd, result.se) == pytest.approx((sum(exact), np.std(exact, ddof=1) * np.sqrt(len(ROWS))))


def test_kfold_counts_refits_that_do_not_converge():
    with pytest.warns(ConvergenceWarning, match="3 of 3 refits"):
        result = bm.kfold(bm.GaussianMixture(2, max_iter=1, n_init=1), ROWS, 3)
    assert "NOT converge" in repr(result)


def test_differences_are_paired_and_leave_bic_out(awkward):
    X, em, one = awkward.X, awkward.search.best, awkward.search.model("VVV", 1)
    table = bm.compare(X.assign(extra="text"), one=one, em=em, folds=4, random_state=3).predictive
    gaps = (bm.kfold(one, X, 4, 3).pointwise - bm.kfold(em, X, 4, 3).pointwise).dropna()
    assert table["difference"].tolist() == pytest.approx([gaps.sum(), 0])
    assert table.loc["one", "se_difference"] == pytest.approx(gaps.std() * np.sqrt(149))
    assert table["bic"].tolist() == [one.bic(), em.bic()]
    table = bm.compare(X, em=em, bayes=awkward.bayes, folds=None).predictive
    assert "difference" not in table and np.isnan(table.loc["bayes", "bic"])


def test_reordered_rows_keep_loo_and_other_rows_get_their_density(awkward):
    fits = {"em": awkward.search.best, "bayes": awkward.bayes}
    table = bm.compare(awkward.X[::-1], fits, folds=None).predictive
    assert table.loc["bayes", "elpd_loo"] == pytest.approx(bm.loo(awkward.bayes).elpd)
    new = awkward.X[10:60] * 1.01
    table = bm.compare(new, fits).predictive
    assert table["log_density"].tolist() == pytest.approx([fit.score_samples(new).sum() for fit in fits.values()])
    assert not {"elpd_loo", "elpd_kfold", "bic"} & set(table)


def test_fits_of_different_columns_are_not_ranked(awkward):
    fewer = bm.GaussianMixture(3, random_state=0).fit(awkward.X.iloc[:, :2])
    result = bm.compare(awkward.X, em=awkward.search, fewer=fewer, folds=2)
    assert "difference" not in result.predictive and "different columns" in result.notes[0]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_bayesian_fit_is_cross_validated_on_request(awkward, flawed):
    result = bm.compare(awkward.X, em=awkward.search, bayes=flawed.short, folds=2, refit_bayes=True)
    table = result.predictive
    assert table["difference"].tolist() == pytest.approx(table["elpd_kfold"] - table.loc["em", "elpd_kfold"])
    assert "'bayes': 2 of its 2 refits did NOT converge." in result.notes


def test_structures_are_ranked_by_loo():
    options = {"n_components": 1, "draws": 250, "tune": 100, "chains": 2, "random_state": 0}
    ranking = bm.compare_structures(ROWS, ["EII", "diag", "VVI"], **options)
    assert ranking.table.index.tolist() == ["VVI", "EII"] and ranking.best is ranking.fits["VVI"]
    assert ranking.table["elpd_loo"].tolist() == pytest.approx([bm.loo(ranking.fits[c]).elpd for c in ("VVI", "EII")])
    with pytest.warns(ConvergenceWarning, match="'VVV' did NOT converge"):
        ranking = bm.compare_structures(ROWS, ["EII", "VVV"], covariance_prior_type="lkj", **options | {"chains": 1})
    assert ranking.table["caveat"].to_dict() == {"VVV": "NOT converged", "EII": "not fitted"}
    assert "free correlations" in " ".join(repr(ranking).split())
