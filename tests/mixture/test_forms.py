"""Student-t components, powers and noise, against SciPy, in both estimators."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, special, stats
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from bayesmix.data.chunk import Chunk
from bayesmix.mixture.kernel import accumulate
from bayesmix.mixture.noise import NO_OFFSETS
from bayesmix.mixture.records import Factored
from bayesmix.mixture.structures import CODES

GROUPS = np.repeat([0, 1], [180, 120])
QUICK = {"draws": 200, "tune": 150, "random_state": 0, "max_extensions": 0}
pytestmark = pytest.mark.filterwarnings("ignore:The Bayesian fit did not")


def table(kind, seed=0, missing=0.0):
    rng = np.random.default_rng(seed)
    spread = rng.multivariate_normal(np.zeros(3), 0.6 * np.eye(3) + 0.4, len(GROUPS))
    if "t" in kind:
        spread /= np.sqrt(rng.chisquare(4, (len(GROUPS), 1)) / 4)
    if "n" in kind:
        spread[::50] = rng.uniform(-30, 30, (6, 3))
    values = spread + [6, -5, 4] * GROUPS[:, None]
    values = np.exp(0.4 * values) if "s" in kind else values
    values = np.c_[np.exp(0.4 * values[:, 0]), np.cbrt(values[:, 1:] + 9)] if "r" in kind else values
    values[:, :2][rng.random((len(values), 2)) < missing] = np.nan
    return pd.DataFrame(values, columns=list("abc"))


def log_parts(values, weights, means, covariances, tail):
    """SciPy's log density of each row's observed cells in each weighted component, (n, K)."""

    def part(row, seen, mean, matrix):
        own = mean[seen], matrix[np.ix_(seen, seen)]
        return (stats.multivariate_t(*own, tail) if tail < np.inf else stats.multivariate_normal(*own)).logpdf(
            row[seen]
        )

    parts = [[part(row, ~np.isnan(row), *own) for own in zip(means, covariances, strict=True)] for row in values]
    return np.log(weights) + parts


def by_scipy(fit, frame, draw=0):
    """Each row's log density under one draw, with the transform and the noise written out."""
    values, jacobian, mixture = frame.to_numpy().copy(), 0.0, fit.mixture_
    for name, (power, shift) in fit.powers_.iterrows():
        j = list(frame).index(name)
        z = (values[:, j] + shift) / (unit := mixture.powers.units[j])
        values[:, j], jacobian = unit * special.boxcox(z, power), jacobian + np.nan_to_num((power - 1) * np.log(z))
    tail = np.inf if mixture.tails is None else mixture.tails[draw]
    parts = log_parts(values, *(array[draw] for array in mixture.take(slice(None), slice(2)).arrays[:3]), tail)
    if noise := mixture.noise:
        parts = np.c_[parts, np.log(noise.weights[draw]) - ~np.isnan(values) @ np.log(noise.widths)]
    return special.logsumexp(parts, axis=1) + jacobian


@pytest.mark.parametrize("seed", range(12))
def test_the_kernel_gives_scipys_t_and_its_gradient(seed):
    rng = np.random.default_rng(seed)
    n, d, tail = [7, 300][seed % 2], 1 + seed % 5, [1.0, 4.5, 150.0][seed % 3]
    values = rng.standard_t(2, (n, d))
    values[:, 1:][rng.random((n, d - 1)) < 0.3 * (seed % 4 > 1)] = np.nan
    weights, means, roots = rng.dirichlet([3, 3]), rng.normal(size=(2, d)), rng.normal(size=(2, d, d))
    covariances = roots @ roots.mT + np.eye(d)

    def exact(means=means, tail=tail):
        return special.logsumexp(log_parts(values, weights, means, covariances, tail), axis=1).sum()

    found = accumulate(Chunk.of(values.T.copy()), Factored.of(weights, means, covariances, tail=tail), NO_OFFSETS)
    assert found.log_likelihood == pytest.approx(exact(), rel=1e-11)
    assert found.tail_slope == pytest.approx((exact(tail=tail + 1e-4) - exact(tail=tail - 1e-4)) / 2e-4, abs=1e-4)
    step = 1e-5 * rng.normal(size=means.shape)
    slope = np.linalg.solve(covariances, found.sums[..., None])[..., 0]
    assert (slope * step).sum() == pytest.approx((exact(means + step) - exact(means - step)) / 2, rel=1e-5, abs=1e-10)


def test_one_t_component_is_scipys_estimate():
    x = stats.t(3.5, 10, 2).rvs(2000, random_state=0)
    fit, (tail, centre, scale) = bm.GaussianMixture(family="t").fit(x), stats.t.fit(x)
    assert fit.log_likelihood_ >= stats.t.logpdf(x, tail, centre, scale).sum() - 1e-3
    assert_allclose(
        [fit.tail_degrees_, fit.means_[0, 0], fit.covariances_[0, 0, 0] ** 0.5], [tail, centre, scale], 5e-3
    )
    assert fit.n_parameters_ == 3 and fit.converged_


def test_one_component_has_scipys_power():
    x = np.random.default_rng(0).gamma(2, size=500)
    fit = bm.GaussianMixture(transform="power").fit(x)
    assert fit.powers_["power"].item() == pytest.approx(stats.boxcox(x)[1], abs=2e-3)
    assert fit.n_parameters_ == 3 and fit.score_samples(x).sum() == pytest.approx(fit.log_likelihood_)


@pytest.mark.parametrize("code", ["EII", "VEV", "VVV"])
def test_a_log_is_the_fit_to_the_logs(code):
    frame = table("s")
    fit, plain = (bm.GaussianMixture(2, code, transform=how, random_state=0) for how in ("log", None))
    fit.fit(frame), plain.fit(np.log(frame))
    assert_allclose(fit.score_samples(frame), plain.score_samples(np.log(frame)) - np.log(frame).sum(axis=1), atol=1e-4)
    assert_allclose(fit.means_, np.exp(plain.means_), rtol=1e-4)
    assert fit.bic() == pytest.approx(plain.bic() + 2 * np.log(frame).sum(axis=None))
    assert "median a" in str(fit.summary()) and "mean a" not in str(fit.summary())


@pytest.mark.parametrize("code", CODES)
def test_every_structure_learns_its_form_with_missing_cells(code):
    frame = table("ts", missing=0.08)
    fit = bm.GaussianMixture(2, code, family="t", transform="power", n_init=3, random_state=0).fit(frame)
    assert fit.converged_ and adjusted_rand_score(GROUPS, fit.predict(frame)) > 0.9
    assert_allclose(fit.score_samples(frame[:40]), by_scipy(fit, frame[:40]), atol=1e-8)
    assert fit.score_samples(frame).sum() == pytest.approx(fit.log_likelihood_)
    # No nearby powers do better.
    for change in (-0.04, 0.04):
        near = (fit.powers_["power"] + [change, 0, -change]).to_dict()
        other = bm.GaussianMixture(2, code, family="t", transform=near, means_init=fit.means_).fit(frame)
        assert other.log_likelihood_ < fit.log_likelihood_ + 0.01


@pytest.mark.parametrize("power", [-1.5, -0.3, "log", 0.5, 2.5])
def test_the_density_is_proper_and_the_samples_follow_it(power):
    x = np.random.default_rng(0).gamma(3, size=400) - 1  # Negative values too
    fit = bm.GaussianMixture(2, transform=power, random_state=0).fit(x)
    rows = fit.sample(20_000)[0][:, 0]
    edges = np.quantile(rows, [0.02, 0.2, 0.5, 0.8, 0.98])
    for low, high, share in zip(edges, edges[1:], [0.18, 0.3, 0.3, 0.18], strict=False):
        grid = np.linspace(low, high, 20_001)
        assert integrate.trapezoid(np.exp(fit.score_samples(grid)), grid) == pytest.approx(share, abs=0.013)  # 4 errors
    far = np.array([-1e200, -50, 0, 1e9, 1e200])
    assert np.isfinite(rows).all() and not np.isnan(fit.score_samples(far)).any()
    powers = fit.mixture_.powers
    assert_allclose(powers.inverse(powers.forward(far[1:4, None]))[:, 0], far[1:4], rtol=1e-6, atol=1e-9)


def test_powers_do_not_depend_on_units_and_take_zeros():
    frame = table("s").assign(c=lambda f: (10 * f["c"] - 4).clip(lower=0).round(1), flag=np.arange(300) % 2)
    fit, other = (bm.GaussianMixture(2, transform="power", random_state=0).fit(f) for f in (frame, 1000 * frame))
    assert list(fit.powers_.index) == ["a", "b", "c"] and fit.powers_["shift"]["c"] > 0
    assert_allclose(other.powers_["power"], fit.powers_["power"], atol=0.01)
    assert_allclose(other.means_, 1000 * fit.means_, rtol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "cauchy"}, "family"),
        ({"transform": "sqrt"}, "transform must be"),
        ({"transform": 7}, "from -3 to 3"),
        ({"transform": {"z": "log"}}, "column 'z'"),
        ({"noise": -1}, "noise"),
    ],
)
@pytest.mark.parametrize("make", [bm.GaussianMixture, bm.BayesianGaussianMixture])
def test_wrong_forms_are_refused(make, options, message):
    with pytest.raises(ValueError, match=message):
        make(2, **options).fit(table(""))


def test_a_ratio_beside_its_parts_rules_out_powers():
    frame = table("s").assign(ratio=lambda f: f["a"] / f["b"])
    with pytest.raises(ValueError, match="'ratio' is collinear once transformed"):
        bm.GaussianMixture(2, transform="power").fit(frame)
    search = bm.select(frame, 2, "VVV", transform=[None, "power"])
    assert search.best.form_.transform is None and "'ratio' is collinear" in search.reason


def test_lists_widen_the_search():
    frame = table("s")
    search = bm.select(
        frame, [1, 2, 3], ["VVV", "EEE"], family=["gaussian", "t"], transform=[None, "log"], random_state=0
    )
    assert len(search.table) == 24 and {"family", "transform", "noise"} <= set(search.table)
    assert search.best.bic() == search.table["bic"].min() == search.forms["bic"].min()
    assert (search.best.transform, search.best.n_components) == ("log", 2)
    other = search.model("VVV", 3, family="t", transform=None)
    line = search.table.query(
        "family == 't' and transform == 'none' and covariance_type == 'VVV' and n_components == 3"
    )
    assert other.bic(frame) == pytest.approx(line["bic"].item()) and search.wide().shape == (3, 2)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("", ("gaussian", None, False)), ("t", ("t", None, False)), ("s", ("gaussian", "log", False)),
     ("r", ("gaussian", "power", False)), ("n", ("gaussian", None, True))],
)  # fmt: skip
def test_analyze_finds_the_form_and_the_count(kind, expected):
    analysis = bm.analyze(table(kind), inference="em", random_state=0)
    assert (analysis.em.form_, analysis.em.n_components) == (expected, 2)
    assert analysis.search.reason in analysis.summary()


def test_logs_are_not_tried_on_a_coarse_column():
    frame = table("s").assign(c=np.random.default_rng(0).poisson(2, len(GROUPS)) + 1)
    assert "log" not in bm.analyze(frame, inference="em", random_state=0).search.forms.to_string()


def test_every_chain_gathers_stray_rows_that_lie_together():
    frame = table("n")
    frame.iloc[1:5] = [-14, 15, 12] + 1.6 * np.random.default_rng(1).normal(size=(4, 3))
    fit = bm.BayesianGaussianMixture(noise=True, family="t", random_state=0, max_extensions=0).fit(frame)
    counts = fit.idata_["posterior"]["n_clusters"].to_numpy()
    assert fit.converged_ and (np.median(counts, axis=1) == 3).all() and (fit.predict()[1:5] == 2).all()


def test_dask_gives_the_same_fit():
    frame, options = table("ts", missing=0.05), {"family": "t", "transform": "power", "noise": True, "random_state": 0}
    whole, parted = (bm.GaussianMixture(2, **options).fit(X) for X in (frame, dd.from_pandas(frame, npartitions=2)))
    assert parted.log_likelihood_ == pytest.approx(whole.log_likelihood_, abs=0.02)


def test_the_bootstrap_learns_the_powers_anew():
    frame = table("s")
    fit = bm.GaussianMixture(2, transform={"a": "power", "b": "log", "c": "log"}, random_state=0).fit(frame)
    result = bm.bootstrap(fit, frame, 12, random_state=0)
    medians = result.parameters().query("parameter == 'median'")
    assert len({replicate.powers_["power"].iloc[0] for replicate in result.replicates}) == 12
    assert ((medians["se"] / medians["estimate"]).between(0.01, 0.1)).all()


@pytest.fixture(scope="module", params=["nuts", "advi"])
def posterior(request):
    frame = table("ts", missing=0.05)
    frame.iloc[[5, 200]] = [[1e-4, 1e4, 1e-4], [1e5, 1e5, 1e-4]]
    form = {"family": "t", "transform": {"a": "power", "b": "log", "c": "log"}, "noise": True}
    return frame, bm.BayesianGaussianMixture(4, inference=request.param, **form, **QUICK).fit(frame)


def test_the_posterior_has_scipys_densities_and_the_groups(posterior):
    frame, fit = posterior
    draw = np.flatnonzero((fit.mixture_.counts == 2) & (fit.mixture_.weights[:, 2:].sum(axis=1) < 1e-12))[0]
    assert_allclose(fit.log_likelihood_draws(frame[:30])[draw], by_scipy(fit, frame[:30], draw), atol=1e-5)
    labels = fit.predict()
    assert fit.n_clusters_ == 2 and adjusted_rand_score(GROUPS, labels) > 0.9 and 2.5 < fit.tail_degrees_ < 12
    assert labels[5] == labels[200] == -1 and set(fit.membership()["cluster"]) == {0, 1, -1}
    assert fit.predict_proba().shape == (300, 5) and fit.weights_.sum() + fit.noise_weight_ == pytest.approx(1)
    assert_allclose(fit.means_[:2], np.exp(0.4 * np.array([[0, 0, 0], [6, -5, 4]])), rtol=0.2)
    assert "median" in fit.summary().index.unique("parameter") and "Student's t" in str(fit.priors_)
    assert (fit.sample_labels()[:, 5] == -1).mean() > 0.5


def test_every_form_is_saved_and_reported(posterior, tmp_path):
    frame, bayes = posterior
    em = bm.GaussianMixture(2, **bayes.form_._asdict(), random_state=0).fit(frame)
    for name, fit in {"em": em, "bayes": bayes}.items():
        bm.save(fit, tmp_path / name)
        loaded = bm.load(tmp_path / name)
        assert_array_equal(loaded.score_samples(frame), fit.score_samples(frame))
        assert_array_equal(loaded.sample(5)[0], fit.sample(5)[0])
        assert str(loaded.summary()) == str(fit.summary()) and loaded.form_ == fit.form_
    if not bayes.approximate_:
        page = bm.write_report(tmp_path / "report.html", frame, search=em, bayes=bayes).read_text(encoding="utf-8")
        assert "median a" in page and "Student-t mixture with" in page
        assert bayes.sample_posterior_predictive(3)["posterior_predictive"]["x"].notnull().all()


def test_imputations_are_scipys_conditional_t():
    frame = table("t")[GROUPS == 0]
    fit = bm.BayesianGaussianMixture(1, family="t", transform=None, **QUICK | {"draws": 500}).fit(frame)
    row = pd.DataFrame({"a": [np.nan], "b": [4.0], "c": [-3.0]})
    grid = np.linspace(-60, 60, 6001)
    densities = np.exp(fit.log_likelihood_draws(np.c_[grid, np.tile([4.0, -3.0], (len(grid), 1))]))
    levels = (densities / densities.sum(axis=1, keepdims=True)).mean(axis=0).cumsum()
    (cell,) = fit.impute_intervals(row, 0.8).itertuples()
    assert_allclose(
        np.interp([cell.lower, cell.upper], grid, levels), [0.1, 0.9], atol=0.027
    )  # 4 errors of 2,000 draws
    assert cell.mean == pytest.approx(optimize.brentq(lambda x: np.interp(x, grid, levels) - 0.5, -9, 9), abs=0.06)


def test_imputations_on_logs_are_medians():
    frame = table("s", missing=0.1)[GROUPS == 0]
    fit, plain = bm.GaussianMixture(transform="log").fit(frame), bm.GaussianMixture().fit(np.log(frame))
    assert_allclose(fit.impute(frame), np.exp(plain.impute(np.log(frame))), rtol=1e-4)
    assert_array_equal(fit.impute(frame)["c"], frame["c"])


@pytest.mark.slow
@pytest.mark.parametrize("inference", ["nuts", "advi"])
@pytest.mark.parametrize("code", CODES)
def test_every_structure_and_weight_prior_takes_every_form(code, inference):
    weights = ["dirichlet_process", "sparse_dirichlet", "dirichlet_distribution"][CODES.index(code) % 3]
    rng = np.random.default_rng(0)
    values = rng.standard_normal((300, 3)) / np.sqrt(rng.chisquare(6, (300, 1)) / 6) + [8, -7, 6] * GROUPS[:, None]
    values[::100] = [[40, 40, -30], [-35, 30, 40], [-30, -40, -35]]
    values[1::20, 0] = np.nan
    form = {"family": "t", "transform": "log", "noise": True, "weight_concentration_prior_type": weights}
    count = 2 if weights == "dirichlet_distribution" else 5
    fit = bm.BayesianGaussianMixture(count, code, inference=inference, random_state=0, **form).fit(np.exp(values / 5))
    assert fit.converged_ and fit.n_clusters_ == 2 and adjusted_rand_score(GROUPS, fit.predict()) > 0.95


@pytest.mark.parametrize("far", [25, 1e4, 1e7])
def test_one_gross_error_is_noise_and_not_a_cluster(far):
    rows = np.vstack([table(""), [far, 0, 0]])
    fit = bm.analyze(rows, inference="em", random_state=0).em
    assert fit.n_components == 2 and fit.predict(rows)[-1] == -1


@pytest.mark.parametrize("levels", [2, 5, 10**9])
def test_noise_is_not_chosen_to_hold_the_table(levels):
    rows = np.random.default_rng(0).integers(levels, size=(200, 3))
    assert bm.analyze(rows, inference="em", random_state=0).em.noise_weight_ <= 0.5


def test_cross_validation_keeps_a_transform_by_name():
    assert np.isfinite(bm.kfold(bm.GaussianMixture(2, transform={"b": "log"}), table("s"), 3).elpd)


def test_a_stated_model_stays_plain():
    stated = {"em_components": iter([2]), "em_structures": "VVV", "inference": "em", "random_state": 0}
    assert bm.analyze(table("s"), **stated).em.form_ == ("gaussian", None, False)


def test_noise_is_charged_for_the_ends_that_its_rows_set():
    rows = np.random.default_rng(0).normal(size=(300, 2))
    rows[:12] = np.random.default_rng(1).uniform(20, 60, (12, 2))
    rows[:6, 0], rows[6:12, 1] = rows[12:18, 0], rows[18:24, 1]
    search = bm.select(rows, 1, "EEE", noise=[False, True], staged=True, random_state=0)
    noise = search.best.predict_proba(rows)[:, -1]
    upper, lower = noise[rows.argmax(axis=0)], noise[rows.argmin(axis=0)]
    assert (upper > 0.99).all() and (lower < 0.5).all()
    assert search.forms["lead_asked"].tolist() == [0, round(10 + (upper + lower).sum() * np.log(noise.sum()))]
