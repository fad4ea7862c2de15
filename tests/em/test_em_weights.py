"""Sampling weights beside frequencies."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from bayesmix import GaussianMixture, bootstrap, bootstrap_lrt, kfold, select

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def weights():
    return 2500 * np.random.default_rng(1).lognormal(0, 1, 300)


def test_fractional_weights_are_sampling_weights_of_any_scale(spheres, weights):
    with pytest.warns(UserWarning, match="read as sampling weights"):
        search = select(spheres, sample_weight=weights, random_state=0)
    best = search.best
    assert (best.n_components, best.weight_type_) == (2, "sampling")
    assert "sampling weights" in str(search)
    scaled = weights / weights.mean()
    effect, log_likelihood = np.mean(scaled**2), scaled @ best.score_samples(spheres)
    assert_allclose([best.n_samples_, best.log_likelihood_], [300, log_likelihood])
    assert_allclose(best.bic(), effect * best.n_parameters_ * np.log(300 / effect) - 2 * log_likelihood)
    assert_allclose([best.bic(spheres, 1e-9 * weights), best.icl(spheres, weights)], [best.bic(), best.icl()])


def test_a_few_heavy_rows_do_not_make_a_cluster(spheres):
    options = {"weight_type": "sampling", "n_components": range(1, 5), "covariance_types": ["EII", "VVE", "VVV"]}
    samples = np.random.default_rng(0).lognormal(0, 1, (20, 300))
    counts = [select(spheres, sample_weight=w, random_state=0, **options).best.n_components for w in samples]
    assert counts.count(2) >= 18


def test_the_reading_can_be_chosen(spheres, weights):
    whole = np.ceil(weights)
    with pytest.warns(UserWarning, match="read as frequencies"):
        assert GaussianMixture().fit(spheres, sample_weight=whole).n_samples_ == whole.sum()
    for reading, given, total in ("sampling", whole, 300), ("frequency", weights, weights.sum()):
        fit = GaussianMixture(weight_type=reading).fit(spheres, sample_weight=given)
        assert_allclose([fit.n_samples_, *fit.means_[0]], [total, *np.average(spheres, 0, given)])
        assert reading[:7] in str(fit.summary())
    equal = GaussianMixture(weight_type="sampling").fit(spheres, sample_weight=np.full(300, 0.37))
    assert_allclose(equal.bic(), GaussianMixture().fit(spheres).bic())


def test_histogram_heights_are_named():
    centres = np.linspace(-3, 3, 25)
    with pytest.warns(UserWarning, match="histogram"):
        GaussianMixture().fit(centres, sample_weight=norm.pdf(centres))
    assert not GaussianMixture().fit(centres, sample_weight=np.ceil(1e4 * norm.pdf(centres))).notes_


def test_a_series_of_weights_follows_its_index(spheres):
    frame = pd.DataFrame(spheres).assign(w=1 + np.arange(300) // 100)
    shuffled = frame.sample(frac=1, random_state=0).drop(columns="w")
    fit = GaussianMixture().fit(shuffled, sample_weight=frame["w"])
    assert_allclose(fit.means_[0], np.average(spheres, 0, frame["w"]))
    assert_allclose(fit.bic(shuffled, frame["w"]), fit.bic())


def test_bootstrap_errors_are_those_of_a_weighted_mean(spheres):
    x, weights = spheres[:150, 0], 2500 * np.random.default_rng(1).lognormal(0, 0.5, 150)
    fit = GaussianMixture(weight_type="sampling").fit(x, sample_weight=weights)
    table = bootstrap(fit, x, 400, sample_weight=weights, random_state=0).parameters().set_index("parameter")
    linearised = np.linalg.norm(weights * (x - fit.means_[0])) / weights.sum()
    assert_allclose(table.loc["mean", "se"], linearised, rtol=4 / np.sqrt(2 * 400))


def test_a_weighted_fit_is_never_refitted_without_its_weights(spheres, weights):
    counts = np.repeat([4, 1], 150)
    fit = GaussianMixture(2, random_state=0).fit(spheres, sample_weight=counts)
    with pytest.raises(ValueError, match="this fit was weighted"):
        bootstrap(fit, spheres)
    with pytest.raises(ValueError, match="same sample_weight"):
        bootstrap(fit, spheres, sample_weight=counts[::-1])
    with pytest.raises(ValueError, match="was weighted"):
        kfold(fit, spheres)
    with pytest.raises(ValueError, match="whole frequencies"):
        bootstrap_lrt(spheres, sample_weight=weights)


def test_dask_weights_are_scaled_over_all_partitions(spheres, weights):
    array = pytest.importorskip("dask.array")
    lazy = GaussianMixture(weight_type="sampling").fit(
        array.from_array(spheres, 70), None, array.from_array(weights, 70)
    )
    assert_allclose(lazy.bic(), GaussianMixture(weight_type="sampling").fit(spheres, sample_weight=weights).bic())
