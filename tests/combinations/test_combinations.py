"""What must hold of every combination of features. `features.py` has the cases."""

import itertools
import json
import pickle
from contextlib import nullcontext
from functools import partial

import numpy as np
import pandas as pd
import pytest
from features import (
    CASES,
    CODE,
    CORRELATION,
    DEGREES,
    GAP,
    LEVEL_PROBABILITIES,
    LEVELS,
    NAMES,
    REFUSED,
    ROWS,
    Case,
    all_pairs,
    analyzed,
    as_given,
    covering,
    fit_to,
    fitted,
    simulate,
)
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import bayesmix as bm
from bayesmix.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
DRAWN = 200_000


@pytest.fixture(params=CASES, scope="module")
def case(request):
    return request.param


def test_every_two_features_meet():
    assert set().union(*(case.pairs for case in covering())) == all_pairs()


@pytest.mark.parametrize(("pair", "words"), REFUSED.items(), ids=str)
def test_the_other_pairs_are_refused(pair, words):
    with pytest.raises((ValueError, TypeError), match=words):
        analyzed(Case(**dict(pair)))


def quadrature(case, fit, name, column):
    """Points and weights that integrate over a column's range, with its heaps; and the bin of each point."""
    if name == "kind":
        return np.array(LEVELS), np.ones(3), lambda cells: pd.Index(LEVELS).get_indexer(cells)
    heaps = fit.heaps_.query("column == @name and kind != 'missing'").set_index("value")["kind"]
    inner = np.sort(column[~column.isin([*heaps.index, CODE])].dropna())
    # A limit begins halfway to the nearest value.
    ends = {"floor": inner[0], "ceiling": inner[-1]}
    ends |= {kind: (value + ends[kind]) / 2 for value, kind in heaps.items() if kind in ends}
    edges = np.r_[ends["floor"], inner[np.linspace(0, len(inner) - 1, 7).astype(int)[1:-1]], ends["ceiling"]]
    # Each stretch has at most a twelfth of the rows, and is no longer than 1.5 on the latent scale.
    latent = case.latent(edges[[0, -1]])
    cuts = np.unique([*edges, *case.recorded(np.arange(*latent, 1.5))[1:], *inner[25::50]])
    nodes, weights = np.polynomial.legendre.leggauss(4)
    points = (cuts[:-1, None] + np.diff(cuts)[:, None] * (nodes + 1) / 2).ravel()

    def bins(cells):
        inside = np.where((edges[0] <= cells) & (cells <= edges[-1]), np.searchsorted(edges[1:-1], cells), -1)
        return np.where(np.isin(cells, heaps.index), 6, inside)

    return np.r_[points, heaps.index], np.r_[np.outer(np.diff(cuts) / 2, weights).ravel(), [1] * len(heaps)], bins


def test_total_probability_is_one_and_samples_follow_the_density(case):
    """The density is integrated over cells that fill the table's range, and samples give what lies outside it."""
    fit, X = fitted(case), simulate(case).X
    points, weights, binnings = zip(*(quadrature(case, fit, name, X[name]) for name in X), strict=True)
    grid = pd.DataFrame(itertools.product(*points), columns=X.columns)
    masses = np.exp(fit.score_samples(grid)) * np.prod(list(itertools.product(*weights)), axis=1)
    drawn = pd.DataFrame(fit.sample(DRAWN, random_state=0)[0], columns=X.columns)

    def cells(table):
        return [bins(table[name].to_numpy()) for name, bins in zip(X, binnings, strict=True)]

    expected = pd.Series(masses).groupby(cells(grid)).sum()
    is_inside = np.min(cells(drawn), axis=0) >= 0
    found = pd.Series(is_inside).groupby(cells(drawn)).sum().reindex(expected.index, fill_value=0) / DRAWN
    outside = 1 - is_inside.mean()
    # Two correlated censored cells have the approximation of the manual, which is within 0.1 of their log probability.
    slack = 0.1 * expected * np.array([key[-2:] == (6, 6) if case.heaps == "ceilings" else 0 for key in expected.index])
    assert abs(expected.sum() + outside - 1) < 4.5 * np.sqrt((outside + 1 / DRAWN) / DRAWN) + slack.sum()
    assert (abs(found - expected) < 4.5 * np.sqrt((expected + 4 / DRAWN) / DRAWN) + slack).all()


def test_samples_and_imputations_stay_in_the_columns_ranges(case):
    fit, X = fitted(case), simulate(case).X
    filled = fit.impute(X)
    is_observed = X.notna() & X.ne(CODE)
    pd.testing.assert_frame_equal(filled.where(is_observed), X.where(is_observed))
    for table in pd.DataFrame(fit.sample(20_000, random_state=0)[0], columns=X.columns), filled:
        assert table.notna().all(axis=None) and not table.isin([CODE]).any(axis=None)
        assert not case.categories or set(table["kind"]) == set(LEVELS)
        for name, value, kind in case.heaped:
            assert {"floor": table[name].min(), "ceiling": table[name].max()}.get(kind, value) == value


def test_a_fit_recovers_the_mixture(case):
    fit, (_, _, labels, groups) = fitted(case), simulate(case)
    assert fit.converged_ and fit.n_clusters_ == 2
    assert fit.heaps_[["column", "value", "kind"]].to_numpy().tolist() == [list(heap) for heap in case.heaped]
    assert labels is None or fit.cluster_names_[:2].tolist() == NAMES
    sizes = np.bincount(groups[groups >= 0])
    # Weights, missing and censored cells and stray rows each add to the variance, together by up to a factor of two.
    errors = 4 * np.sqrt(2 / sizes)
    assert abs(fit.weights_[1] / fit.weights_[:2].sum() - sizes[1] / sizes.sum()) < 4 * 0.5 / ROWS**0.5
    assert (abs(case.latent(fit.means_[:2]) - [[0], [GAP]]) < errors[:, None]).all()
    slopes = 0.25 * fit.means_[:2] if case.transform else np.full((2, case.columns), 5)
    covariances = fit.full_covariances_[:2] / slopes[:, :, None] / slopes[:, None]
    expected = CORRELATION + (1 - CORRELATION) * np.eye(case.columns)
    # A variance has sampling variance 2 / n. A t's scale has 2 (v + 3) / (v n), and more if v is learnt: about 6 / n.
    assert (abs(covariances - expected) < (6 if case.family == "t" else 2) ** 0.5 * errors[:, None, None]).all()
    if case.categories:
        found = fit.level_probabilities_.loc["kind"].loc[LEVELS].to_numpy().T
        assert (abs(found - LEVEL_PROBABILITIES) < 0.5 * errors[:, None]).all()
    if not (case.family == "t" and case.noise):  # Otherwise either can stand in for the other.
        assert abs(fit.noise_weight_ - (groups < 0).mean()) < 4 * np.sqrt(2 * 0.06 / ROWS)
        assert abs(1 / fit.tail_degrees_ - (case.family == "t") / DEGREES) < 4 * 1.5 / ROWS**0.5


def lead_asked(form):
    """The points of BIC that the manual asks of a form over plain Gaussian clusters."""
    return 10 * (form.family == "t") + 20 * (form.transform is not None) + 10 * bool(form.noise)


def test_analyze_adds_no_feature_that_the_data_lack(case):
    analysis = analyzed(case)
    has_strays = case.family == "t" or case.noise  # Heavy tails and noise both give far rows.
    for fit in analysis.fits.values():
        assert has_strays or (fit.form_.family, fit.form_.noise) == ("gaussian", False)
        assert case.transform or fit.form_.transform is None
        assert fit.heaps_[["column", "value", "kind"]].to_numpy().tolist() == [list(heap) for heap in case.heaped]
    if analysis.em.n_clusters_ == 2:
        assert analysis.converged and analysis.main.n_clusters_ == 2
        return
    # Further clusters may stand in for a mild skew or tail, but only if the simulated form lacks a clear lead.
    true, chosen = fit_to(case._replace(inference="em"), simulate(case)), analysis.em
    assert true.bic() + lead_asked(true.form_) > chosen.bic() + lead_asked(chosen.form_)


def in_other_units(case, rows):
    """Under a transform, only a change of scale leaves the model as it is."""
    numbers = rows.X[case.numeric]
    changed = numbers * [100, 0.01][: case.columns] + (0 if case.transform else [-2e4, 30][: case.columns])
    return case, rows._replace(X=rows.X.assign(**changed.mask(numbers == CODE, 1e4 * CODE - 9999)))


def in_another_order(case, rows):
    return case, rows._replace(X=rows.X.iloc[:, ::-1]).take(np.random.default_rng(0).permutation(ROWS))


def with_other_weights(case, rows):
    """Weights of one for none, repeated rows for frequencies, and sampling weights in other units."""
    if case.weights == "frequency":
        return case._replace(weights=None), rows._replace(weights=None).take(np.arange(ROWS).repeat(rows.weights))
    return case, rows._replace(weights=np.ones(ROWS) if rows.weights is None else 1000 * rows.weights)


def stored_elsewhere(case, rows):
    return case._replace(dask=not case.dask), rows


@pytest.mark.parametrize("change", [in_other_units, in_another_order, with_other_weights, stored_elsewhere])
def test_a_change_that_means_nothing_changes_nothing(case, change):
    other, rows = change(case, simulate(case))
    if other.pairs & set(REFUSED):
        pytest.skip("This combination is refused.")
    fit, again = fitted(case), fit_to(other, rows)
    assert again.converged_ and again.n_clusters_ == 2
    assert sorted(again.heaps_["kind"]) == sorted(fit.heaps_["kind"])
    expected = fit.predict_proba(simulate(case).X)[rows.X.index]
    if case.inference == "em":  # The powers and tails are found to 1e-4 in log-likelihood, or 0.02 standard errors.
        assert_allclose(again.predict_proba(rows.X), expected, atol=0.02 * 0.5)
        if change is not in_other_units:
            assert again.bic() == pytest.approx(fit.bic(), abs=0.01)
    else:  # A converged fit has at least 100 effective draws.
        table = fit.membership(simulate(case).X)
        spread = (table["upper"] - table["lower"]).max() / 4
        assert_allclose(again.predict_proba(rows.X), expected, atol=4 * spread * np.sqrt(2 / 100))


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_saved_fit_the_command_and_python_agree_whichever_rows_are_beside(case, suffix, tmp_path):
    fit, X = fitted(case), simulate(case).X
    expected, densities = fit.predict_proba(X), fit.score_samples(X)
    bm.save(fit, tmp_path / "fit.nc")
    for copy in bm.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit)):
        assert_allclose(copy.predict_proba(X), expected, atol=1e-12)
        assert_allclose(copy.score_samples(X), densities, atol=1e-10)
    is_complete = X.notna().all(axis=1)
    choices = [X.index >= 0, X.index == is_complete.argmax()]
    choices += [X[name] == value for name, value, _ in case.heaped]
    choices += [X["kind"] == level for level in LEVELS] if case.categories else []
    names = [f"{fit.method}_p{name}" for name in [0, 1, "_noise"][: 2 + case.noise]]
    for chosen in choices:
        rows, path = X[chosen].rename_axis("id").reset_index(), tmp_path / f"rows{suffix}"
        rows.to_csv(path, index=False) if suffix == ".csv" else rows.to_parquet(path)
        words = ["predict", tmp_path / "fit.nc", path, "--id", "id", "--out", tmp_path / "out.csv", "--overwrite"]
        assert main([str(word) for word in words]) == 0
        scored = pd.read_csv(tmp_path / "out.csv")
        assert_allclose(scored[names], expected[chosen][:, [0, 1, -1][: len(names)]], atol=1e-6)
        assert_allclose(scored[f"{fit.method}_log_density"], densities[chosen], atol=1e-6)
        assert_allclose(fit.predict_proba(X[chosen]), expected[chosen], atol=1e-12)


def test_the_command_fits_as_python_does(case, tmp_path):
    (X, weights, labels, _), fit = simulate(case), fitted(case)
    X.assign(weight=weights, label=labels).dropna(axis=1, how="all").to_parquet(tmp_path / "rows.parquet")
    words = ["fit", tmp_path / "rows.parquet", "--out", tmp_path / "out", "--no-report", "--method", case.inference]
    words += ["--seed", 0, "--em-components", 2, "--em-structures", "VVV", "--family", case.family]
    words += ["--transform", case.transform or "none", "--noise" if case.noise else "--no-noise"]
    words += ["--categorical", "kind"] if case.categories else []
    words += ["--labels", "label"] if case.labels else []
    words += ["--weights", "weight", "--weight-type", case.weights] if case.weights else []
    words += [] if case.inference == "em" else ["--components", 5, "--draws", 400]
    assert main([str(word) for word in words]) == 0
    saved = bm.load(tmp_path / "out" / f"{fit.method}.nc")
    pd.testing.assert_frame_equal(saved.heaps_, fit.heaps_)
    assert_allclose(saved.weights_[:2], fit.weights_[:2], atol=0.5 / ROWS**0.5)  # Far within their uncertainty


def test_every_method_runs(case):
    fit, (X, weights, labels, groups) = fitted(case), simulate(case)
    given, rows = as_given(case, simulate(case))[0], fit.labelled(X, labels)
    for name in ("predict", "uncertainty", "entropy", "assign", "outliers", "atypical", "score_samples"):
        found = np.asarray(getattr(fit, name)(given))
        assert found.shape == (ROWS,) and np.isfinite(found).all()
        assert_allclose(found.astype(float), getattr(fit, name)(X), atol=1e-12)
    assert_allclose(fit.average_memberships(rows, weights).dropna().sum(axis=1), 1)
    assert_allclose(fit.reordered([1, 0]).predict_proba(X)[:, [1, 0]], fit.predict_proba(X)[:, :2], atol=1e-12)
    assert np.isfinite(fit.score(X)) and "weight" in str(fit.summary()) and fit.describe()
    assert bm.combine(fit, X).n_clusters_ == 2
    weighted = {} if weights is None else {"sample_weight": weights}
    assert fit.was_fitted_to(rows, **weighted)
    outcome = 2 * (groups == 1) + np.random.default_rng(0).normal(size=ROWS)
    options = {"labels": labels, "n_replicates": 3, **weighted}
    contrast = bm.outcome_contrasts(fit, X, outcome, **options).iloc[0]
    assert abs(contrast["difference"] - 2) < 4 * contrast["se"] < 1
    assert bm.membership_regression(fit, X, outcome, **options)["estimate"].iloc[1] > 0
    assert bm.compare(rows, known=groups, fit=fit).overview.loc["fit", "clusters"] == 2
    if case.inference == "em":
        assert bm.bootstrap(fit, X, 4, labels=labels, random_state=0, **weighted).parameters()["se"].notna().all()
        if weights is None:
            assert bm.kfold(fit, rows, folds=3).elpd < fit.log_likelihood_
        return
    fitted_rows = ROWS if weights is None else weights.sum()
    assert (
        len(fit.membership()) == fitted_rows * (2 + case.noise) and fit.n_clusters_table()["probability"].idxmax() == 2
    )
    assert fit.impute_intervals().eval("lower <= upper").all()
    assert len(fit.partition(draws=50).labels) == len(fit.similarity_matrix(draws=50)) == fitted_rows
    assert fit.sample_posterior_predictive(5)["posterior_predictive"]["x"].sizes["row"] == fitted_rows
    assert np.isfinite(bm.loo(fit).elpd)


def test_every_plot_and_the_report_run_or_refuse(case, tmp_path):
    analysis, (X, weights, labels, _) = analyzed(case), simulate(case)
    fit = analysis.main
    rows = fit.labelled(X, labels)
    weighted = {"sample_weight": weights}
    plots = {name: partial(getattr(bm.plots, name), fit) for name in bm.plots.__all__}
    for name in ("classification", "uncertainty", "density", "predictive_check", "profile", "levels"):
        plots[name] = partial(plots[name], rows, **weighted)
    plots["criteria"] = partial(bm.plots.criteria, analysis.search)
    plots["side_by_side"] = lambda: bm.plots.side_by_side(bm.compare(rows, **analysis.fits))
    refusals = {} if case.categories or case.heaps == "mass" else {"levels": "no categorical"}
    if case.inference == "em":
        refusals |= dict.fromkeys(["membership", "similarity", "n_clusters", "trace", "ranks"], "Bayesian")
    if case.inference == "advi":
        refusals["ranks"] = "chains"
    for name, plot in plots.items():
        with pytest.raises((ValueError, TypeError), match=refusals[name]) if name in refusals else nullcontext():
            assert isinstance(plot(), Figure)
    assert json.loads(json.dumps(analysis.to_dict()))["n_rows"] == len(analysis.memberships()) == ROWS
    assert "Verdict" in analysis.summary()
    with pytest.raises(TypeError, match="needs rows in memory") if case.dask else nullcontext():
        assert "<img" in analysis.write_report(tmp_path / "report.html").read_text()
