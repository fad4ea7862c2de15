"""The noise component is a distribution, whatever the kinds of its columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesmix as bm

pytestmark = pytest.mark.filterwarnings("ignore:In columns? '")


def only_noise(fit):
    """The fit with all of its weight moved to the noise component."""
    mixture = fit.mixture_
    noise = mixture.noise._replace(weights=np.ones(1))
    return fit.restore(fit.header_, mixture._replace(weights=1e-300 * mixture.weights, noise=noise), fit.outlier_cuts_)


@pytest.mark.parametrize("transform", [None, "log", "power"])
@pytest.mark.parametrize(("low", "high"), [(9.5, np.inf), (0, 11), (9, 11.5)])
def test_noise_is_censored_as_often_as_all_rows_and_has_total_probability_one(low, high, transform):
    x = np.random.default_rng(0).normal(10, 1, 1000).clip(low, high)
    fit = only_noise(bm.GaussianMixture(noise=True, transform=transform).fit(x))
    limits = fit.heaps_["value"].to_numpy()
    shares = [(x == limit).mean() for limit in limits]
    assert_allclose(np.exp(fit.score_samples(limits)), shares)
    inner = x[~np.isin(x, limits)]
    grid = np.linspace((x.min() + inner.min()) / 2, (x.max() + inner.max()) / 2, 20_001)
    assert np.trapezoid(np.exp(fit.score_samples(grid)), grid) + sum(shares) == pytest.approx(1, abs=1e-4)
    drawn = fit.sample(20_000, random_state=0)[0]
    assert x.min() <= drawn.min() and drawn.max() <= x.max()
    assert_allclose([(drawn == limit).mean() for limit in limits], shares, atol=4 * 0.5 / 20_000**0.5)


def test_the_box_spans_correlated_columns_in_any_units():
    X = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.95], [0.95, 1]], 300)
    for units in [1, 1], [1000, 0.01]:
        fit = bm.GaussianMixture(noise=True).fit(X * units)
        assert_allclose(fit.noise_widths_, np.ptp(X * units, axis=0))
    drawn = only_noise(fit).sample(2000, random_state=0)[0] / units
    assert stats.kstest(drawn[:, 1], "uniform", (X[:, 1].min(), np.ptp(X[:, 1]))).pvalue > 0.001


def test_a_stated_volume_keeps_the_share_beyond_a_limit():
    X = np.random.default_rng(0).normal(10, 1, (1000, 2)).clip([9, 9], [11, np.inf])
    fit = only_noise(bm.GaussianMixture(noise=100.0).fit(X))
    assert fit.noise_widths_.prod() == pytest.approx(100)
    drawn = fit.sample(20_000, random_state=0)[0]
    assert_allclose((drawn == 9).mean(axis=0), (X == 9).mean(axis=0), atol=4 * 0.5 / 20_000**0.5)
    with pytest.raises(ValueError, match="floor and ceiling fix it"):
        bm.GaussianMixture(noise=100.0).fit(X[:, 0])


@pytest.mark.parametrize("inference", ["em", "nuts", "advi"])
def test_rows_at_a_ceiling_are_not_noise(inference):
    rng = np.random.default_rng(0)
    high = rng.random(500) < 0.5
    X = pd.DataFrame(np.minimum(55 + 25 * high[:, None] + 8 * rng.normal(size=(500, 3)), 90).round(1))
    if inference == "em":
        fit = bm.GaussianMixture(2, noise=True, random_state=0).fit(X)
    else:
        fit = bm.BayesianGaussianMixture(4, noise=True, inference=inference, draws=300, random_state=0).fit(X)
    assert len(fit.heaps_) == 3 and fit.n_clusters_ == 2
    assert fit.noise_weight_ < 0.02  # None of the rows is noise, and the prior's mean is 0.05.
    assert_allclose(np.sort(fit.weights_[:2]), np.sort([high.mean(), 1 - high.mean()]), atol=0.02)
