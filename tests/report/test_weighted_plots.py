"""Plots and the report of weighted fits, and EM's marks beside a fit with another count."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesmix as bm
from bayesmix.comparison.clusterings import Clustering
from bayesmix.plots.rows import _matching_probabilities

rng = np.random.default_rng(0)
GROUP = np.arange(120) % 2
X = pd.DataFrame(rng.normal(size=(120, 2)) + 6 * GROUP[:, None], columns=["a", "b"])
X["kind"] = rng.choice(["u", "v", "w"], 120)
WEIGHTS = np.where(GROUP, 4, np.arange(120) % 3)


@pytest.fixture(scope="module")
def fit():
    return bm.GaussianMixture(2, random_state=0).fit(X, sample_weight=WEIGHTS)


def drawn(figure):
    """The coordinates of all lines and points."""
    axes = figure.axes[0]
    parts = [line.get_xydata() for line in axes.lines] + [own.get_offsets() for own in axes.collections]
    return np.concatenate([np.ravel(part) for part in parts])


@pytest.mark.parametrize("name", ["profile", "levels", "classification", "uncertainty", "density", "predictive_check"])
def test_a_weight_draws_as_repeated_rows_do(fit, name):
    plot, repeated = getattr(bm.plots, name), X.loc[X.index.repeat(WEIGHTS)]
    assert_allclose(drawn(plot(fit, X, sample_weight=WEIGHTS)), drawn(plot(fit, repeated)))
    assert "The fit is weighted" in " ".join(plot(fit, X).get_supxlabel().split())


def test_a_bootstrap_brings_its_weights(fit):
    refits = bm.bootstrap(fit, X, 5, sample_weight=WEIGHTS, random_state=0)
    for plot in (bm.plots.profile, bm.plots.levels):
        assert "bootstrap intervals" in plot(refits).get_supxlabel()


@pytest.mark.filterwarnings("ignore:The weights are not whole")
def test_sampling_weights_add_no_rows_to_a_check_of_the_model():
    weights = 100.5 * (1 + GROUP)
    fit = bm.GaussianMixture(2, random_state=0).fit(X, sample_weight=weights)
    assert bm.plots.predictive_check(fit, X, sample_weight=weights).axes[0].lines[0].get_ydata().sum() == len(X)


def clustering(probabilities):
    return Clustering(probabilities.argmax(axis=1), list(range(probabilities.shape[1])), probabilities)


def test_em_has_no_mark_where_its_clusters_do_not_match():
    def marks(own, other):
        other = 0.87 * np.eye(max(other) + 1)[other] + 0.13 / (max(other) + 1)
        return _matching_probabilities(clustering(np.eye(max(own) + 1)[own]), clustering(other), np.arange(len(own)))

    # EM's last cluster lies between the two, and its first two rows count towards the first.
    between = marks([0, 0, 0, 1, 1, 1, 0, 0, 1], [0, 0, 0, 1, 1, 1, 2, 2, 2])
    assert_allclose(between[5:], [0.87 + 0.13 / 3, 0.87 + 0.26 / 3, 0.87 + 0.26 / 3, np.nan])
    # EM merges two clusters, but for one row of the first.
    assert np.isnan(marks([0, 0, 0, 1, 1], [0, 0, 1, 0, 0])).all()
    # With the same clusters, a low mark is a real disagreement.
    assert_allclose(marks([0, 0, 0, 1, 1], [0, 0, 1, 1, 1])[2], 0.065)
