"""The count's table, a truncation that rises, combined clusters, and runs that are stopped or cut short."""

import json
import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats

import bayesmix as bm
from bayesmix.cli import main
from bayesmix.core import progress
from bayesmix.posterior.diagnostics import Diagnosis

QUICK = {"draws": 200, "tune": 150, "random_state": 0}
SEARCH = ["--em-components", "1-3", "--em-structures", "VVV", "--seed", "0", "--no-report"]
pytestmark = pytest.mark.filterwarnings("ignore:The Bayesian fit did not")


def groups(sizes, gap=9.0):
    labels = np.repeat(range(len(sizes)), sizes)
    return np.random.default_rng(0).normal(size=(len(labels), 2)) + gap * np.array(divmod(labels, 4)).T


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(np.exp(groups([60, 40], 5) / 2), columns=["x", "y"]).to_csv("table.csv", index=False)
    return "table.csv"


def test_the_count_of_large_clusters_leaves_out_a_stray_row():
    fit = bm.BayesianGaussianMixture(**QUICK).fit(np.vstack([groups([60, 50]), [[25, 25]]]))
    table = fit.n_clusters_table()
    assert (table["probability"].idxmax(), table["large_probability"].idxmax(), table.attrs["min_size"]) == (3, 2, 3)
    assert_allclose(table["probability"][fit.n_clusters_proba_.index], fit.n_clusters_proba_)
    # Under a Dirichlet process, P(one cluster) is the product of i / (concentration + i), and P(two) follows from it.
    steps = np.arange(1, 111)
    assert table["prior"][2] == pytest.approx(np.prod(steps / (0.02 + steps)) * 0.02 * (1 / steps).sum(), abs=0.004)
    independent = np.sqrt(table["probability"] * (1 - table["probability"]) / 800)
    assert table["mcse"].between(0.5 * independent, 5 * independent).all()


def test_only_the_default_truncation_rises():
    rows = groups([15] * 12, 15)
    raised, given = (bm.BayesianGaussianMixture(count, "EII", **QUICK).fit(rows) for count in (None, 10))
    assert (raised.n_clusters_, len(raised.weights_), raised.converged_) == (12, 20, True)
    assert not given.converged_ and len(given.weights_) == 10


@pytest.mark.slow
def test_small_samples_mostly_show_two_clear_groups_and_leave_one_whole():
    rng, found = np.random.default_rng(0), {0: [], 6: []}
    for gap, counts in found.items():
        for n, d in [(30, 2), (40, 3), (60, 5), (80, 6)] * 10:
            rows = rng.normal(size=(n, d)) + gap / d**0.5 * (np.arange(n) % 2)[:, None]
            counts.append(bm.BayesianGaussianMixture(chains=2, max_extensions=0, **QUICK).fit(rows).n_clusters_)
    # The aim is nine in ten right, under which fewer than 31 of 40 has a chance of 0.005.
    assert min(found[0].count(1), found[6].count(2)) >= 31


def test_sensitivity_varies_all_three_priors():
    table = bm.BayesianGaussianMixture(4, chains=2, max_extensions=0, **QUICK).sensitivity(groups([40, 30]))
    assert list(table.index.unique("prior")) == ["concentration", "mean_precision", "covariance_share"]
    assert_allclose(table.drop(columns="converged").sum(axis=1), 1)
    assert len(table.drop_duplicates()) > 4 and (table[2].drop("concentration") > 0.5).all()


@pytest.mark.parametrize("seed", range(20))
def test_two_clusters_are_combined_just_when_their_density_has_one_peak(seed):
    rng = np.random.default_rng(seed)
    x = np.r_[rng.normal(0, 1, 3000), rng.normal(rng.uniform(1.5, 4), rng.uniform(0.3, 2), rng.integers(500, 3000))]
    fit, grid = bm.GaussianMixture(2, random_state=0).fit(x), np.linspace(-3, 8, 5000)
    density = fit.weights_ @ stats.norm.pdf(grid, fit.means_, np.sqrt(fit.covariances_[:, 0]))
    assert bm.combine(fit).n_clusters_ == len(signal.find_peaks(density)[0])


def test_combined_memberships_are_summed_within_each_draw():
    rng = np.random.default_rng(0)
    rows = np.r_[rng.normal(0, 0.4, (200, 2)), rng.normal(0, 2.5, (200, 2)), rng.normal(8, 1, (150, 2))]
    fixed = {"weight_concentration_prior_type": "dirichlet_distribution"}
    combined = bm.combine(fit := bm.BayesianGaussianMixture(3, **fixed, **QUICK).fit(rows))
    assert combined.groups == [[0, 1], [2]] and "0 and 1 share a mode" in repr(combined)
    assert_allclose(combined.predict_proba()[:, 0], fit.predict_proba()[:, :2].sum(axis=1))
    assert (combined.predict() == np.repeat([0, 1], [400, 150])).mean() > 0.98
    ours, theirs = combined.membership().query("cluster == 0"), fit.membership().query("cluster == 2")
    assert_allclose(ours[["lower", "upper"]], 1 - theirs[["upper", "lower"]].to_numpy(), atol=1e-12)
    with pytest.raises(ValueError, match="Bayesian"):
        bm.combine(bm.GaussianMixture(3, random_state=0).fit(rows), rows).membership()


def test_a_broad_cluster_does_not_join_two_peaks():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(-2, 0.3, 2000), rng.normal(2, 0.3, 2000), rng.normal(0, 9, 1000)]
    assert bm.combine(bm.GaussianMixture(3, random_state=0).fit(x)).n_clusters_ == 2


@pytest.mark.parametrize("inference", ["nuts", "advi"])
def test_a_time_limit_that_has_passed_gives_an_unconverged_answer(inference):
    with pytest.warns(UserWarning, match="cut the search short"):
        analysis = bm.analyze(groups([60, 40]), inference=inference, time_limit=1e-6, random_state=0)
    assert not (analysis.em.converged_ or analysis.bayes.converged_ or analysis.converged)
    assert "Raise time_limit" in analysis.summary() and "left no room" in analysis.search.reason


def test_a_time_limit_that_is_not_reached_changes_no_draw():
    fits = [bm.BayesianGaussianMixture(4, time_limit=limit, **QUICK).fit(groups([60, 40])) for limit in (None, 1e6)]
    assert_array_equal(*(fit.mixture_.means for fit in fits))


def test_chains_are_extended_only_while_they_close():
    def run(r_hat, of_parameter=1.0):
        return Diagnosis(pd.DataFrame({"r_hat": [1.0, r_hat, of_parameter]}, ["n_clusters", "log_likelihood", "mean"]))

    assert run(1.5, of_parameter=2.5).is_closing(None) and run(2.5).is_closing(None)
    assert run(1.4).is_closing(None) and run(1.2).is_closing(run(1.5)) and run(1.04).is_closing(run(1.03))
    assert not run(1.45).is_closing(run(1.5)) and not run(np.inf).is_closing(run(np.inf))


def stop(*_, **__):
    raise KeyboardInterrupt


def test_stopping_the_sampler_keeps_ems_results(file, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(bm.BayesianGaussianMixture, "fit", stop)
    assert main(["fit", file, "--out", "out", *SEARCH]) == 130
    assert "EM's results are in out" in capsys.readouterr().err
    assert json.loads((tmp_path / "out/summary.json").read_text())["finished"] is False
    assert bm.load("out/em.nc").n_components == 2 and len(pd.read_csv("out/memberships.csv")) == 100


def test_unfinished_results_never_replace_finished_ones(file, tmp_path, monkeypatch):
    command = ["fit", file, "--out", "out", "--overwrite", "--draws", "50", "--tune", "50", *SEARCH]
    main(command)
    before = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    with monkeypatch.context() as patch:
        patch.setattr(bm.BayesianGaussianMixture, "fit", stop)
        assert main(command) == 130
    assert all((tmp_path / "out" / name).read_bytes() == content for name, content in before.items())
    assert bm.load("out/em-so-far/em.nc").converged_
    main(command)
    assert sorted(before) == sorted(path.name for path in (tmp_path / "out").iterdir())


def test_options_fix_the_form_in_both_fits(file, tmp_path):
    form = ["--family", "t", "--transform", "x=log", "--transform", "y=0.25", "--noise", "--time-limit", "600"]
    main(["fit", file, "--out", "out", "--draws", "50", "--tune", "50", *form, *SEARCH])
    summary = json.loads((tmp_path / "out/summary.json").read_text(), parse_constant=pytest.fail)
    for fit in (summary["em"], summary["bayes"]):
        assert fit["family"] == "t" and fit["noise_weight"] >= 0 and [p["power"] for p in fit["powers"]] == [0, 0.25]
    assert main(["predict", "out", file, "--out", "scored.csv"]) in (0, 3)
    assert "bayes_p_noise_upper" in pd.read_csv("scored.csv")
    plain = ["--family", "gaussian", "--transform", "none", "--no-noise", "--method", "em"]
    main(["fit", file, "--out", "plain", *plain, *SEARCH])
    assert bm.load("plain/em.nc").form_ == ("gaussian", None, False)


def test_a_log_gets_progress_in_lines(monkeypatch):
    clock, lines = iter([0, 1, 6, 7, 12]), []
    with progress.progress_in_lines(lines.append), monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: next(clock))
        with progress.progress_bar("Sampling", 4) as advance:
            for _ in range(4):
                advance()
    assert lines == ["Sampling: 50% after 6 s", "Sampling: 100% after 12 s"]
