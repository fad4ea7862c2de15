"""The public distribution and its sampler, in models that users write."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.compile.mode import Mode
from pytensor.gradient import verify_grad
from scipy import stats
from scipy.special import expit, logsumexp, softmax
from sklearn.exceptions import ConvergenceWarning

import bayesmix as bm
from bayesmix.pymc.flat import FlatModel
from bayesmix.pymc.likelihood import MixtureTerms
from bayesmix.sampling.ops import INTERPRETED

MEANS, COVARIANCES = (
    np.array([[0.0, 1], [2, -1], [1, 3]]),
    np.array([[[1, 0.4], [0.4, 2]], [[3, -1], [-1, 1]], np.eye(2)]),
)
Mixture = bm.pymc.GaussianMixture


def by_scipy(rows, weights):
    parts = [
        [
            stats.multivariate_normal(mean[seen], matrix[np.ix_(seen, seen)]).logpdf(row[seen])
            for mean, matrix in zip(MEANS, COVARIANCES, strict=True)
        ]
        for row, seen in zip(rows, ~np.isnan(rows), strict=True)
    ]
    return logsumexp(np.log(weights) + parts, axis=1)


@pytest.mark.parametrize("by_row", [False, True])
def test_density_and_gradients_with_missing_cells(by_row):
    rng = np.random.default_rng(0)
    rows, logits, scores = rng.normal(size=(20, 2)), rng.normal(size=(20, 3) if by_row else 3), rng.normal(size=20)
    partial, weights = np.where(np.arange(40).reshape(20, 2) % 7 == 0, np.nan, rows), softmax(logits, axis=-1)
    found = pm.logp(Mixture.dist(weights, MEANS, COVARIANCES), partial).eval(mode=INTERPRETED)
    assert_allclose(found, by_scipy(partial, weights))

    def weighted(logits, means, covariances, value=partial):
        return pm.logp(Mixture.dist(pt.special.softmax(logits, axis=-1), means, covariances), value) @ scores

    verify_grad(weighted, [logits, MEANS, COVARIANCES], rng=rng, mode=INTERPRETED)
    verify_grad(weighted, [logits, MEANS, COVARIANCES, rows], rng=rng, mode=INTERPRETED)


def test_any_batch_of_rows():
    rows, weights = np.random.default_rng(0).normal(size=(2, 5, 2)), np.array([0.2, 0.3, 0.5])
    expected, law = by_scipy(rows.reshape(-1, 2), weights).reshape(2, 5), Mixture.dist(weights, MEANS, COVARIANCES)
    assert_allclose(pm.logp(law, rows).eval(mode=INTERPRETED), expected)
    assert_allclose(pm.logp(law, rows[0, 0]).eval(mode=INTERPRETED), expected[0, 0])


def test_draws_follow_each_rows_weights():
    drawn = pm.draw(Mixture.dist(np.eye(3), MEANS, COVARIANCES), 2000, random_seed=0, mode=INTERPRETED)
    for rows, mean, matrix in zip(drawn.swapaxes(0, 1), MEANS, COVARIANCES, strict=True):
        distances = np.einsum("ni,ij,nj->n", rows - mean, np.linalg.inv(matrix), rows - mean)
        assert stats.kstest(distances, stats.chi2(2).cdf).pvalue > 0.001
    assert pm.draw(Mixture.dist([0.5, 0.5], MEANS[:2], np.eye(2), size=(4, 7)), mode=INTERPRETED).shape == (4, 7, 2)


@pytest.mark.parametrize(
    "parameters",
    [
        ([0.5, 0.5], MEANS, COVARIANCES),
        (np.ones(3) / 3, MEANS[:, 0], COVARIANCES),
        (np.ones((9, 3)) / 3, MEANS, COVARIANCES),
    ],
)
def test_wrong_shapes_are_refused(parameters):
    with pm.Model(), pytest.raises(ValueError, match=r"weights must be \(K,\) or \(n, K\)"):
        Mixture("x", *parameters, observed=np.zeros((5, 2)))


@pytest.mark.parametrize("parameters", [(np.ones(3), MEANS, COVARIANCES), (np.ones(3) / 3, MEANS, -COVARIANCES)])
def test_impossible_parameters_have_no_density(parameters):
    with pytest.raises(pm.logprob.utils.ParameterValueError, match="sum to 1"):
        pm.logp(Mixture.dist(*parameters), np.zeros((5, 2))).eval(mode=INTERPRETED)


@pytest.fixture(scope="module")
def study():
    """Far-apart groups of unit variance, whose shares follow a covariate."""
    rng = np.random.default_rng(0)
    age = rng.normal(size=200)
    groups = rng.random(200) < expit(1.5 * age)
    frame = pd.DataFrame(rng.normal(size=(200, 2)) + 12 * groups[:, None], range(100, 300), ["a", "b"])
    frame.iloc[0, 0] = np.nan
    with pm.Model(coords={"person": frame.index, "measure": frame.columns}) as model:
        share = pm.math.sigmoid(pm.Normal("slope", 0, 2) * age)
        means = pm.Normal("mu", [[0], [10]], 3, shape=(2, 2), initval=np.array([[0.0, 0], [12, 12]]))
        Mixture("x", pt.stack([1 - share, share], axis=1), means, np.eye(2), observed=frame, dims=("person", "measure"))
    grid = np.linspace(-2, 6, 4001)
    logs = stats.norm(0, 2).logpdf(grid) + stats.bernoulli(expit(grid[:, None] * age)).logpmf(groups).sum(axis=1)
    return model, groups, softmax(logs) @ grid


def test_the_gradient_takes_one_pass(study):
    function = study[0].compile_fn([study[0].logp(), study[0].dlogp()], mode=Mode("py", "fast_run")).f
    assert sum(isinstance(node.op, MixtureTerms) for node in function.maker.fgraph.apply_nodes) == 1


def test_sample_gives_the_exact_posterior_and_the_models_numbering(study):
    model, groups, slope = study
    fit = bm.pymc.sample(model, draws=300, tune=200, random_state=0)
    found = az.summary(fit.idata_, "slope", round_to=9).iloc[0]
    assert fit.converged_ and abs(found["mean"] - slope) < 4 * found["mcse_mean"]
    assert (fit.predict() == groups).all() and az.loo(fit.idata_).n_data_points == 200
    assert fit.membership()["row"].iloc[0] == 100 and "slope" in fit.diagnose().table.index
    assert_allclose(fit.summary().loc[(1, "mean", "b"), "mean"], fit.idata_["posterior"]["mu"][..., 1, 1].mean())
    with pytest.warns(ConvergenceWarning, match="Raise time_limit"):
        assert not bm.pymc.sample(model, time_limit=1e-3).converged_


@pytest.mark.slow
@pytest.mark.filterwarnings("error:Numba will use object mode")
@pytest.mark.parametrize("sampler", ["pymc", "nutpie"])
def test_plain_pm_sample(study, sampler):
    model, _, slope = study
    idata = pm.sample(model=model, nuts_sampler=sampler, chains=2, cores=2, random_seed=0, progressbar=False)
    found = az.summary(idata, "slope", round_to=9).iloc[0]
    assert abs(found["mean"] - slope) < 4 * found["mcse_mean"]
    drawn = pm.sample_posterior_predictive(idata, model=model, random_seed=0, progressbar=False)
    assert abs((drawn["posterior_predictive"]["x"] > 6).mean() - 0.5) < 0.1


@pytest.mark.slow
def test_components_that_exchange_their_numbers_do_not_pass():
    with pm.Model():
        means = pm.Normal("mu", 0, 1, shape=(2, 1))
        Mixture("x", [0.5, 0.5], means, np.eye(1), observed=np.random.default_rng(0).normal(size=30))
        with pytest.warns(ConvergenceWarning, match="exchanged their numbers"):
            bm.pymc.sample(draws=300, random_state=0)


def test_a_model_without_one_mixture_is_refused():
    with pm.Model() as model:
        pm.Normal("x", pm.Normal("mu"), observed=[0.0])
    with pytest.raises(ValueError, match="exactly one observed"):
        bm.pymc.sample(model)


@pytest.mark.parametrize("place", ["potential", "parameter"])
def test_labels_hold_only_the_observed_rows(place):
    rng = np.random.default_rng(0)
    rows, others, labels = rng.normal(size=(12, 1)), rng.normal(size=(500, 1)), np.arange(12) % 3
    with pm.Model() as model:
        means = pm.Normal("means", 0, 5, shape=(3, 1))
        score = pm.logp(bm.pymc.GaussianMixture.dist(np.full(2, 0.5), means[:2], np.eye(1)), others).mean()
        shifted = means + score if place == "parameter" else means
        bm.pymc.GaussianMixture("x", np.full(3, 1 / 3), shifted, np.eye(1), observed=rows)
        if place == "potential":
            pm.Potential("earlier", score)
    flat, point = FlatModel(model), np.array([-1.0, 0.5, 2.0])
    score = np.log(stats.norm.pdf(others, point[:2]).mean(axis=1)).mean()
    shift, added = (score, 0) if place == "parameter" else (0, score)
    expected = (stats.norm.logpdf(rows[:, 0], point[labels] + shift) - np.log(3)).sum() + added
    with flat.given(labels):
        assert flat(point)[0] == pytest.approx(expected + stats.norm.logpdf(point, 0, 5).sum())
    for wrong in (labels[:5], labels + 1):
        with flat.given(wrong), pytest.raises(ValueError, match="label"):
            flat(point)


@pytest.mark.parametrize("shapes", [(3, 2, 2), (2, 3, 3), (2, 2, 3)])
def test_shapes_that_show_only_at_run_time_are_refused(shapes):
    symbols = pt.dvector(), pt.dmatrix(), pt.dtensor3()
    values = np.full(shapes[0], 1 / shapes[0]), np.zeros((shapes[1], 2)), np.tile(np.eye(2), (shapes[2], 1, 1))
    mixture = bm.pymc.GaussianMixture.dist(*symbols)
    for graph in (pm.logp(mixture, np.zeros((4, 2))), mixture):
        with pytest.raises(ValueError, match="weights"):
            graph.eval(dict(zip(symbols, values, strict=True)), mode="FAST_COMPILE")
