"""Categories, point masses and censored cells: the kernel and EM against independent answers, and both fits in use."""

import itertools
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from bayesmix.data.chunk import Chunk
from bayesmix.mixture.kernel import accumulate, kernel_pass
from bayesmix.mixture.noise import NO_OFFSETS
from bayesmix.mixture.records import Factored, RowTerms

pytestmark = pytest.mark.filterwarnings("ignore:In columns? '")
GROUPS = np.repeat([0, 1], [240, 160])


def gaussians(rng, k, d, diagonal=False):
    roots = rng.normal(size=(k, d, d))
    covariances = (roots @ roots.mT / d + np.eye(d)) * (np.eye(d) if diagonal else 1)
    return rng.dirichlet([3] * k), rng.normal(size=(k, d)), covariances


@pytest.mark.parametrize(("n", "d", "k"), [(5, 0, 1), (300, 0, 3), (300, 2, 11), (513, 3, 2)])
def test_levels_in_the_kernel(n, d, k):
    rng = np.random.default_rng(n + d)
    (weights, means, covariances), X = gaussians(rng, k, d), rng.normal(size=(n, d))
    levels = np.hstack([rng.dirichlet([1] * width, k) for width in (2, 5)])
    codes = (np.array([rng.integers(1, 3, n), rng.integers(3, 8, n)]) * (rng.random((2, n)) < 0.8)).astype(np.int32)
    logs = np.log(weights)[:, None] + np.log(np.c_[np.ones(k), levels])[:, codes].sum(axis=1)
    logs += [stats.multivariate_normal.logpdf(X, *own) for own in zip(means, covariances, strict=True)] if d else 0
    counts = np.arange(n) % 3 + 0.5
    rows, mixture = Chunk.of(X.T.copy(), counts, codes), Factored.of(weights, means, covariances, levels)
    found = accumulate(rows, mixture, NO_OFFSETS)
    assert found.log_likelihood == pytest.approx(counts @ special.logsumexp(logs, axis=0), rel=1e-12)
    marks = (codes[..., None] == np.arange(1, 8)).sum(axis=0)
    assert_allclose(found.levels, special.softmax(logs, axis=0) * counts @ marks, atol=1e-10)


def censored_density(x, sides, limits, mean, covariance):
    """The density of a row's observed cells, times the probability that the others lie beyond their limits."""
    seen, cut = ~np.isnan(x), sides != 0
    gain = covariance[np.ix_(cut, seen)] @ np.linalg.inv(covariance[np.ix_(seen, seen)])
    centre, spread = mean[cut] + gain @ (x - mean)[seen], covariance[np.ix_(cut, cut)] - gain @ covariance[seen][:, cut]
    density = stats.multivariate_normal.logpdf(x[seen], mean[seen], covariance[np.ix_(seen, seen)]) if seen.any() else 0
    beyond = sides[cut] * (centre - limits[cut])
    if np.count_nonzero(spread) == cut.sum():
        return density + stats.norm.logcdf(beyond / np.sqrt(np.diag(spread))).sum()
    return density + stats.multivariate_normal.logcdf(beyond, cov=spread * np.outer(sides[cut], sides[cut]))


def censored_rows(X, sides, limits):
    cut = sides * (X - limits) > 0
    bounds = np.c_[range(len(sides)), sides, limits][sides != 0].astype(float)
    X = np.where(cut, np.nan, X)
    return X, cut * sides, Chunk.of(X.T.copy(), None, np.array(cut.T[sides != 0], np.int32, order="C"), bounds)


@pytest.mark.parametrize(("diagonal", "sides"), [(True, [1, -1, 1, 0]), (False, [0, 0, -1, 0]), (False, [1, 0, 0, 0])])
@pytest.mark.parametrize("far", [0, 40])
def test_censoring_is_exact_for_one_cell_or_independent_ones(diagonal, sides, far):
    rng, sides = np.random.default_rng(far), np.array(sides)
    (weights, means, covariances), limits = gaussians(rng, 3, 4, diagonal), rng.normal(size=4) / 2
    X, cuts, rows = censored_rows(np.where(rng.random((60, 4)) < 0.15, np.nan, rng.normal(size=(60, 4))), sides, limits)
    means -= far * sides

    def exact(means, covariances):
        parts = [
            [censored_density(x, cut, limits, *own) for own in zip(means, covariances, strict=True)]
            for x, cut in zip(X, cuts, strict=True)
        ]
        return special.logsumexp(parts + np.log(weights), axis=1).sum()

    found = accumulate(rows, Factored.of(weights, means, covariances)._replace(diagonal=diagonal), NO_OFFSETS)
    assert found.log_likelihood == pytest.approx(exact(means, covariances), rel=1e-10)
    # By Fisher's identity, the expected statistics give the likelihood's gradient.
    shift, change, precisions = 1e-5 * means, 1e-5 * gaussians(rng, 3, 4, diagonal)[2], np.linalg.inv(covariances)
    slope = (precisions @ found.sums[..., None] * shift[..., None]).sum()
    slope += (precisions @ (found.scatters - found.counts[:, None, None] * covariances) @ precisions * change).sum() / 2
    gap = exact(means + shift, covariances + change) - exact(means - shift, covariances - change)
    assert slope == pytest.approx(gap / 2, rel=1e-5)


@pytest.mark.parametrize("correlation", [-0.4, 0.3, 0.8])
def test_several_correlated_censored_cells_are_close_to_exact(correlation):
    covariance, sides, limits = correlation + (1 - correlation) * np.eye(3), np.ones(3), np.array([0.0, 0.5, -0.3])
    rng = np.random.default_rng(0)
    X, cuts, rows = censored_rows(rng.multivariate_normal(np.zeros(3), covariance, 100), sides, limits)
    terms = RowTerms(np.zeros(100), np.zeros((0, 0)))
    kernel_pass(rows, Factored.of(np.ones(1), np.zeros((1, 3)), covariance[None]), NO_OFFSETS, terms, False)
    exact = [censored_density(x, cut, limits, np.zeros(3), covariance) for x, cut in zip(X, cuts, strict=True)]
    assert_allclose(terms.log_densities, exact, atol=0.1)  # The bound that the manual states


@pytest.mark.parametrize("diagonal", [True, False])
@pytest.mark.parametrize(("tail", "far"), [(1.0, 0), (4.5, 0), (4.5, 30), (4.5, -30), (180.0, 3)])
def test_one_censored_cell_is_exact_under_students_t(diagonal, tail, far):
    rng, sides = np.random.default_rng(1), np.array([0, -1, 0])
    (weights, means, covariances), limits = gaussians(rng, 9, 3, diagonal), rng.normal(size=3) / 2
    X, cuts, rows = censored_rows(np.where(rng.random((20, 3)) < 0.2, np.nan, rng.normal(size=(20, 3))), sides, limits)
    means -= far * sides

    def log_density(x, cut, mean, covariance, tail):
        seen = ~np.isnan(x)
        gap, own = (x - mean)[seen], covariance[np.ix_(seen, seen)]
        total = stats.multivariate_t.logpdf(gap, shape=own, df=tail) if seen.any() else 0.0
        if not cut.any():
            return total
        slopes, degrees = np.linalg.solve(own, covariance[seen, 1]), tail + seen.sum()
        variance = (
            (covariance[1, 1] - slopes @ covariance[seen, 1]) * (tail + gap @ np.linalg.solve(own, gap)) / degrees
        )
        return total + stats.t.logcdf(limits[1], degrees, mean[1] + slopes @ gap, variance**0.5)

    def exact(means, covariances, tail):
        parts = [
            [log_density(x, cut, *own, tail) for own in zip(means, covariances, strict=True)]
            for x, cut in zip(X, cuts, strict=True)
        ]
        return special.logsumexp(parts + np.log(weights), axis=1).sum()

    found = accumulate(
        rows, Factored.of(weights, means, covariances, None, tail)._replace(diagonal=diagonal), NO_OFFSETS
    )
    # The trapezoidal rule's error is about exp(-2 pi 1.77 / 0.7) = 1e-7 a row at one degree of freedom.
    assert found.log_likelihood == pytest.approx(exact(means, covariances, tail), abs=20 * 1e-7)
    shift, change, precisions = 1e-5 * means, 1e-5 * gaussians(rng, 9, 3, diagonal)[2], np.linalg.inv(covariances)
    slope = (precisions @ found.sums[..., None] * shift[..., None]).sum() + 1e-5 * tail * found.tail_slope
    slope += (precisions @ (found.scatters - found.counts[:, None, None] * covariances) @ precisions * change).sum() / 2
    ends = [exact(means + sign * shift, covariances + sign * change, tail * (1 + sign * 1e-5)) for sign in (1, -1)]
    assert slope == pytest.approx((ends[0] - ends[1]) / 2, rel=1e-5)


@pytest.mark.parametrize("correlation", [-0.4, 0, 0.8])
@pytest.mark.parametrize("tail", [3, 10])
def test_several_censored_cells_under_students_t_are_close_to_exact(correlation, tail):
    covariance, limits = correlation + (1 - correlation) * np.eye(3), np.array([0.5, 0.0, -0.3])
    _, _, rows = censored_rows(np.full((1, 3), 9.0), np.ones(3), limits)
    found = accumulate(rows, Factored.of(np.ones(1), np.zeros((1, 3)), covariance[None], None, float(tail)), NO_OFFSETS)
    exact = stats.multivariate_t.cdf(-limits, shape=covariance, df=tail, random_state=0)
    assert found.log_likelihood == pytest.approx(np.log(exact), abs=0.1)


@pytest.mark.parametrize(("sizes", "most"), [([2] * 3, 2), ([2] * 4, 2), ([2] * 5, 5), ([6, 6], 1), ([3] * 3, 3)])
def test_classes_that_the_columns_cannot_identify_do_not_pass(sizes, most):
    """Three classes on four binary items have fewer parameters than patterns, and yet are not (Goodman 1974)."""
    rng = np.random.default_rng(0)
    group = rng.random(1000) < 0.4
    X = pd.DataFrame({j: rng.binomial(size - 1, 0.2 + 0.6 * group) for j, size in enumerate(sizes)}).astype("category")
    table = bm.select(X, range(1, most + 2), random_state=0).table
    assert (table["status"] == "not identified").tolist() == [False] * most + [True]
    with pytest.warns(UserWarning, match=f"not identified.*Use at most {most},"):
        fit = bm.GaussianMixture(most + 1, random_state=0).fit(X)
    assert not fit.converged_ and fit.status_ == "not identified"
    with pytest.raises(ValueError, match="not identified"):
        bm.select(X, most + 1)


def test_a_posterior_of_classes_that_are_not_identified_does_not_pass():
    X = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (200, 3))).astype("category")
    fit = bm.BayesianGaussianMixture(3, weight_concentration_prior_type="dirichlet_distribution", draws=200)
    with pytest.warns(UserWarning, match="3 latent classes are not identified"):
        assert not fit.set_params(random_state=0, max_extensions=0).fit(X).converged_


@pytest.mark.parametrize(
    ("values", "names"), [([-1, 1], [-1, 1]), ([-2, -1], [-2, -1]), ([-1, 0], [0]), ([-1.0, 1.0], [-1, 1])]
)
def test_minus_one_is_a_label_only_in_a_coding_with_signs(values, names):
    X, labels = np.random.default_rng(0).normal(size=(400, 2)) + 3 * GROUPS[:, None], np.array(values)[GROUPS]
    with pytest.warns(UserWarning, match="-1 is taken for a group") if len(names) > 1 else nullcontext():
        fit = bm.GaussianMixture(random_state=0).fit(X, labels=labels)
    assert fit.cluster_names_.tolist() == names
    if len(names) > 1:
        assert (fit.predict(X[-5:], labels=[-1] * 5) == names.index(-1)).all()
        assert bm.compare(X, known=labels, fit=fit).overview["noise"].sum() == 0


def test_levels_0_and_1_stay_numbers_beside_a_boolean():
    X = pd.DataFrame({"flag": GROUPS == 1, "item": np.arange(400) % 2}).astype("category")
    table = bm.GaussianMixture().fit(X).level_probabilities_
    assert [repr(level) for _, level in table.index] == ["False", "True", "0", "1"]
    assert (table.loc[("flag", True), 0], table.loc[("item", 1), 0]) == pytest.approx((0.4, 0.5))


def test_numpys_numbers_as_keys_do_not_lose_a_fit(tmp_path):
    X = np.random.default_rng(0).normal(80, 15, (200, 2)).round().clip(1, 100)
    options = {"heaps": {np.int64(0): {np.int64(100): "ceiling"}}, "transform": {np.int32(1): np.float32(0.5)}}
    for fit in bm.GaussianMixture(**options), bm.BayesianGaussianMixture(1, inference="advi", draws=20, **options):
        bm.save(fit.fit(X), tmp_path / "fit.nc", overwrite=True)
        again = bm.load(tmp_path / "fit.nc").fit(X)
        assert again.heaps_["value"].tolist() == [100] and again.powers_.index.tolist() == ["x1"]


def test_one_censored_normal_is_scipys_estimate():
    x = np.random.default_rng(0).normal(10, 2, 1000).clip(8, 11.5)
    fit, inner = bm.GaussianMixture(tol=1e-12).fit(x), x[(x > 8) & (x < 11.5)]
    edges = [(8 + inner.min()) / 2] * (x == 8).sum(), [(11.5 + inner.max()) / 2] * (x == 11.5).sum()
    expected = stats.norm.fit(stats.CensoredData(inner, left=edges[0], right=edges[1]))
    assert_allclose([fit.means_.item(), fit.covariances_.item() ** 0.5], expected, atol=2e-4)
    assert fit.heaps_["kind"].tolist() == ["floor", "ceiling"]


def test_the_latent_classes_of_stouffer_and_toby():
    """Their 216 answers to four dilemmas, with Goodman's (1974) estimates."""
    answers = pd.DataFrame(itertools.product("+-", repeat=4), columns=list("ABCD"))
    counts = np.array([42, 23, 6, 25, 6, 24, 7, 38, 1, 4, 1, 6, 2, 9, 2, 20])
    search = bm.select(answers.loc[answers.index.repeat(counts)], range(1, 4), random_state=0)
    fit = search.best
    assert (fit.structure_, fit.n_components, fit.n_parameters_) == ("LCA", 2, 9)
    assert 2 * (counts @ np.log(counts / 216) - fit.log_likelihood_) == pytest.approx(2.720, abs=1e-3)
    assert_allclose(fit.weights_, [0.721, 0.279], atol=1e-3)
    expected = [[0.714, 0.993], [0.330, 0.940], [0.354, 0.927], [0.132, 0.769]]
    assert_allclose(fit.level_probabilities_.xs("+", level="level"), expected, atol=2e-3)
    weighted = bm.GaussianMixture(2, weight_type="frequency", random_state=0).fit(answers, sample_weight=counts)
    assert weighted.bic() == pytest.approx(fit.bic(), abs=1e-3)


def test_em_reaches_the_optimum_of_a_likelihood_written_by_hand():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(400) < 0.2 + 0.4 * GROUPS, 0, rng.normal(10 + 3 * GROUPS).clip(max=13.5))
    answer = pd.Series(rng.random(400) < 0.2 + 0.6 * GROUPS).mask(rng.random(400) < 0.1)
    edge, yes = (13.5 + x[x < 13.5].max()) / 2, answer.to_numpy(float)[:, None]

    def loss(values):
        mean, sd, (zero, agree, weight) = values[:2], np.exp(values[2:4]), special.expit(values[4:].reshape(3, 2))
        part = np.where(x[:, None] == 13.5, stats.norm.sf(edge, mean, sd), stats.norm.pdf(x[:, None], mean, sd))
        part = np.where(x[:, None] == 0, zero, (1 - zero) * part) * np.select(
            [yes == 1, yes == 0], [agree, 1 - agree], 1
        )
        return -np.log(part @ [weight[0], 1 - weight[0]]).sum()

    best = optimize.minimize(loss, [10, 13, 0, 0, -1, 0, -1, 1, 0, 0])
    X = pd.DataFrame({"x": x, "answer": answer.astype("category")})
    fit = bm.GaussianMixture(2, "V", tol=1e-10, random_state=0).fit(X)
    assert fit.n_parameters_ == 9 and fit.log_likelihood_ == pytest.approx(-best.fun, abs=1e-4)
    assert fit.score_samples(X).sum() == pytest.approx(-best.fun, abs=1e-4)
    assert_allclose(fit.means_[:, 0], best.x[:2], atol=2e-3)


@pytest.fixture(scope="module")
def table():
    """Every kind of column."""
    rng = np.random.default_rng(1)
    a, b, c = (rng.normal(size=(3, 400)) + 3 * GROUPS + 10).round(2)
    answers = pd.Series(np.where((rng.random(400) < 0.15) ^ GROUPS, "yes", "no")).mask(rng.random(400) < 0.05)
    columns = {"q": answers, "capped": a.clip(max=13.5), "coded": np.where(rng.random(400) < 0.05, -999, b)}
    columns |= {"dose": c * (rng.random(400) < 0.8 - 0.5 * GROUPS), "site": pd.Categorical(rng.integers(1, 4, 400))}
    return pd.DataFrame(columns)


@pytest.fixture(scope="module", params=["em", "nuts", "advi"])
def fit(request, table):
    with pytest.warns(UserWarning, match="'capped'.*13.5 is a ceiling.*'coded'.*-999.*'dose'.*0 is a point mass"):
        if request.param == "em":
            return bm.select(table, range(1, 4), random_state=0).best
        return bm.BayesianGaussianMixture(5, inference=request.param, draws=300, random_state=0).fit(table)


def test_the_groups_and_their_parameters_are_found(fit, table):
    assert fit.converged_ and fit.n_clusters_ == 2 and adjusted_rand_score(GROUPS, fit.predict(table)) > 0.9
    assert_allclose(fit.means_[:2], [[10] * 3, [13] * 3], atol=4 / 48**0.5)  # The fewest cells are about 48.
    levels = fit.level_probabilities_.loc[[("q", "yes"), ("dose", 0)]]
    assert_allclose(levels, [[0.15, 0.85], [0.2, 0.7]], atol=4 * 0.5 / 160**0.5)
    assert "q = yes" in str(fit.summary()) and list(fit.feature_names_in_) == list(table)


def test_new_rows_in_any_spelling_and_with_new_levels(fit, table):
    expected = fit.predict_proba(table)
    assert_array_equal(fit.predict_proba(table.astype({"site": float, "q": "category"}).iloc[:, ::-1]), expected)
    assert_array_equal(fit.predict_proba(table.replace(-999, np.nan)), expected)
    with pytest.warns(UserWarning, match="'q' has 'maybe' in 2 rows.*missing cell"):
        assert_array_equal(fit.predict_proba(table[:2].assign(q="maybe")), fit.predict_proba(table[:2].assign(q=None)))


def test_samples_and_imputations_have_the_tables_kinds(fit, table):
    rows = fit.sample(20_000)[0]
    assert list(rows) == list(table) and rows["capped"].max() == 13.5
    # The code for missing is not reproduced. A posterior draws a few rows in 100,000 from its empty components.
    assert (rows["coded"] < 5).mean() < 1e-3
    for name, value in ("capped", 13.5), ("dose", 0), ("q", "yes"):
        assert (rows[name] == value).mean() == pytest.approx((table[name].dropna() == value).mean(), abs=0.03)
    filled, lacking = fit.impute(table), table["q"].isna()
    assert filled.notna().all(axis=None) and filled["coded"].between(6, 17).all()
    assert (filled["q"][lacking] == np.array(["no", "yes"])[fit.predict(table[lacking])]).all()
    pd.testing.assert_frame_equal(filled[["capped", "dose", "site"]], table[["capped", "dose", "site"]])


def test_saving_and_renumbering_keep_the_levels(fit, table, tmp_path):
    bm.save(fit.reordered([1, 0]), tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc")
    assert_allclose(loaded.predict_proba(table)[:, [1, 0]], fit.predict_proba(table)[:, :2], atol=1e-12)
    assert_allclose(loaded.level_probabilities_[[1, 0]], fit.level_probabilities_, atol=1e-12)
    pd.testing.assert_frame_equal(loaded.heaps_, fit.heaps_)


def test_the_bootstrap_of_one_class_is_binomial(table):
    X = table[["q", "site"]].dropna()
    line = bm.bootstrap(bm.GaussianMixture().fit(X), X, 400, random_state=0).parameters().set_index("column")
    share = (X["q"] == "yes").mean()
    error = (share * (1 - share) / len(X)) ** 0.5
    # A 2.5% quantile of 400 draws has a standard error of 0.13 deviations.
    assert_allclose(line[["lower", "upper"]].loc["q = yes"], share + error * np.array([-1.96, 1.96]), atol=0.55 * error)


@pytest.mark.parametrize("kind", ["mass", pytest.param("floor", marks=pytest.mark.slow)])
def test_a_cluster_that_lies_wholly_on_a_heap(kind):
    X = (np.random.default_rng(0).normal(size=(400, 3)) + 4 * GROUPS[:, None] + 10).round(2)
    X[:, 2] = X[:, 2] * (GROUPS == 0) if kind == "mass" else X[:, 2].clip(13.5)
    bayes = bm.BayesianGaussianMixture(random_state=0).fit(X)
    assert bayes.converged_ and bayes.n_clusters_ == 2 and bayes.heaps_["kind"].tolist() == [kind]
    if kind == "mass":
        unknown = bm.GaussianMixture(2, random_state=0).fit(X).summary().table.isna()
        assert unknown.index[unknown[1]].tolist() == ["mean x2", "sd x2"] and not unknown[0].any()
        assert bayes.summary().xs("mean", level="parameter")["mean"].isna().tolist() == [False] * 5 + [True]


def test_many_even_levels_make_no_clusters():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(400, 3)) + 3.5 * GROUPS[:, None]).add_prefix("x")
    fit = bm.BayesianGaussianMixture(draws=300, random_state=0).fit(X.assign(site=pd.Categorical(rng.choice(60, 400))))
    assert fit.n_clusters_ == 2 and "Dirichlet(5) for site" in str(fit.priors_)


def test_without_heaps_every_value_is_continuous(table):
    X = table[["capped", "coded", "dose"]]
    fit = bm.GaussianMixture(heaps=False).fit(X)
    assert fit.heaps_.empty and np.allclose(fit.means_[0], X.mean())


def test_a_dask_frame_gives_the_in_memory_fit(table):
    dd = pytest.importorskip("dask.dataframe")
    table = table.astype({"q": "category"})  # Its partitions differ in their groups.
    lazy, local = (bm.GaussianMixture(2, "VVI", random_state=0).fit(X) for X in (dd.from_pandas(table, 4), table))
    assert lazy.bic() == pytest.approx(local.bic(), abs=1e-2)
    assert_array_equal(lazy.predict(dd.from_pandas(table, 3)).compute(), local.predict(table))
