from io import BytesIO

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from scipy import stats

import bayesmix as bm
from bayesmix import plots
from bayesmix.plots.canvas import color
from bayesmix.plots.densities import marginal_densities
from bayesmix.plots.scene import bin_edges, separating_columns

BARE = {"loo": False, "folds": None}


@pytest.fixture(autouse=True)
def global_state_is_left_alone():
    settings, figures = dict.copy(mpl.rcParams), pyplot.get_fignums()
    yield
    assert (dict.copy(mpl.rcParams), pyplot.get_fignums()) == (settings, figures)


def text_of(figure):
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(image := BytesIO(), format="svg")
    return image.getvalue().decode()


def points(ax):
    return [part for part in ax.collections if isinstance(part, PathCollection)]


@pytest.mark.parametrize("columns", [0, [0, "depth"], None])
@pytest.mark.parametrize("plot", [plots.classification, plots.uncertainty, plots.density, plots.predictive_check])
def test_one_two_and_many_columns_with_dollar_signs(awkward, plot, columns):
    assert "cost $ per $_{" in text_of(plot(awkward.bayes, columns=columns))


def test_every_plot_says_when_a_fit_is_flawed(awkward, flawed):
    every = "classification uncertainty density predictive_check weights n_clusters membership similarity trace"
    for X, fit, caveat in ((awkward.X, flawed.short, "NOT converged"), (flawed.column, flawed.advi, "approximate")):
        figures = [getattr(plots, name)(fit) for name in every.split()]
        for figure in [*figures, plots.side_by_side(bm.compare(X, known_groups=awkward.groups, fit=fit, **BARE))]:
            assert caveat in " ".join(
                " ".join([figure.get_suptitle(), *(ax.get_title() for ax in figure.axes)]).split()
            )
    with pytest.raises(ValueError, match="NUTS"):
        plots.ranks(flawed.advi)


def test_ellipses_hold_their_share_and_colours_follow_the_matching(awkward):
    means = bm.GaussianMixture(3, random_state=0).fit(awkward.X).means_
    em = bm.GaussianMixture(3, means_init=means[[2, 0, 1]]).fit(awkward.X)
    ax = plots.classification(em, awkward.X, [0, 1], coverage=0.8, like=awkward.bayes).axes[0]
    assert [line.get_color() for line in ax.lines] == [color(2), color(0), color(1)]
    for line, mean, covariance in zip(ax.lines, em.means_[:, :2], em.full_covariances_[:, :2, :2], strict=True):
        gaps = line.get_xydata() - mean
        assert stats.chi2.cdf((gaps @ np.linalg.inv(covariance) * gaps).sum(axis=1), 2) == pytest.approx(0.8)


def test_marginal_densities_are_the_estimators_own(awkward, flawed):
    rows = awkward.X.dropna().to_numpy(copy=True)[::10]
    rows[:, 1] = np.nan
    for fit in (awkward.bayes, flawed.noisy):
        densities = marginal_densities(fit, [0, 2], rows[:, [0, 2]], 10_000).mean(axis=0)
        assert np.log(densities) == pytest.approx(fit.score_samples(rows), abs=1e-3)


def test_membership_shows_the_intervals_of_the_most_uncertain_rows(awkward):
    figure = plots.membership(awkward.bayes, n_rows=3, ci_prob=0.8, em=awkward.search)
    table = awkward.bayes.membership(awkward.X.dropna(how="all").reset_index(drop=True), 0.8)
    expected = table.loc[table.groupby("row")["mean"].idxmax()].nsmallest(3, "mean")
    segments = np.array(
        sorted((s for lines in figure.axes[0].collections for s in lines.get_segments()), key=lambda s: s[0, 1])
    )
    assert segments[..., 0] == pytest.approx(expected[["lower", "upper"]].to_numpy())
    assert "$&lt;i&gt;" in text_of(figure)


def test_em_with_noise_and_its_bootstrap(flawed):
    boot = bm.bootstrap(flawed.noisy, flawed.noisy_X, 10, random_state=0)
    assert "noise" in text_of(plots.classification(boot, flawed.noisy_X, [0, 1]))
    assert sum(bar.get_height() for bar in plots.weights(boot).axes[0].patches) == pytest.approx(1)
    assert "bootstrap interval" in plots.membership(boot).axes[0].get_xlabel()
    assert "densest 99%" not in text_of(plots.density(boot, flawed.noisy_X, [0, 1]))


def test_curves_bars_and_chains_hold_the_fits_figures(awkward):
    curves = {line.get_label(): line.get_ydata() for line in plots.criteria(awkward.search, "icl").axes[0].lines}
    np.testing.assert_array_equal(curves["VVV"], awkward.search.wide("icl")["VVV"])
    bars = plots.n_clusters(awkward.bayes, em=awkward.search, prior=True).axes[0].patches
    assert [bar.get_height() for bar in bars] == awkward.bayes.n_clusters_proba_.tolist()
    traces = [line.get_ydata() for line in plots.trace(awkward.bayes).axes[1].lines]
    np.testing.assert_array_equal(traces, awkward.bayes.idata_["sample_stats"]["total_log_likelihood"])
    assert all(ax.has_data() for ax in plots.ranks(awkward.bayes).axes)


def test_side_by_side_rings_moved_rows_and_not_merged_clusters(awkward):
    moved = awkward.bayes.predict(awkward.X)
    merged, moved[[0, 1]] = moved // 2, 2
    figure = plots.side_by_side(bm.compare(awkward.X, a=awkward.bayes, merged=merged, moved=moved, **BARE))
    assert [len(points(ax)[-1].get_offsets()) for ax in figure.axes] == [0, 0, 2]


def test_large_data_are_sampled_and_say_so(awkward):
    X = awkward.search.best.sample(50_000)[0]
    figure = plots.classification(awkward.search, X, [0, 1])
    assert sum(len(part.get_offsets()) for part in points(figure.axes[0])) == 5000
    assert "5,000 of 50,000" in figure.get_supxlabel()
    assert plots.similarity(awkward.bayes, X, max_rows=50).axes[0].images[0].get_array().shape == (50, 50)


def test_drawing_on_the_users_axes(awkward):
    left, right = (figure := Figure()).subfigures(1, 2)
    assert plots.classification(awkward.bayes, ax=left) is figure
    ax = right.subplots()
    assert plots.weights(awkward.bayes, ax=ax) is figure and ax.has_data()
    with pytest.raises(ValueError, match="several panels"):
        plots.classification(awkward.bayes, ax=ax)
    assert plots.criteria(awkward.search)._repr_png_().startswith(b"\x89PNG")


def test_default_columns_are_those_that_separate():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 8)) * np.arange(1, 9)
    X[:100, 2] += 30
    X[100:200, 6] += 70
    assert separating_columns(bm.GaussianMixture(3, "diag", random_state=0).fit(X), 2) == [2, 6]


@pytest.mark.parametrize("levels", [1, 5, 61, 1000])
def test_bins_cover_rounded_values_evenly(levels):
    counts = np.histogram(values := 1e6 + 0.1 * np.arange(levels), bin_edges(values))[0]
    assert counts.sum() == levels and len(set(counts[: max(len(counts) - 2, 1)])) == 1


def test_bad_arguments(awkward):
    with pytest.raises(ValueError, match="does not keep its rows"):
        plots.density(awkward.search)
    with pytest.raises(ValueError, match="no numeric column 'width'"):
        plots.density(awkward.bayes, columns="width")
    with pytest.raises(TypeError, match="BayesianGaussianMixture"):
        plots.n_clusters(awkward.search)
