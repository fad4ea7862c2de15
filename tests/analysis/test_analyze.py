import html
import json
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import bayesmix as bm
from bayesmix.analysis import job
from bayesmix.cli import main
from bayesmix.core.notices import respelled

SEARCH = {"em_components": range(1, 5), "em_structures": ["VVV", "EEE"], "random_state": 0}


@pytest.fixture(scope="module")
def frame():
    """Three groups of one size, so that no order by weight would number two fits alike."""
    centres = np.repeat([[0, 0], [7, 0], [0, 7]], 40, axis=0)
    values = np.random.default_rng(0).normal(size=(120, 2)) + centres
    values[3, 0] = np.nan
    return pd.DataFrame(values, pd.Index([f"r{n}" for n in range(120)], name="id"), ["x", "y"])


@pytest.fixture(scope="module")
def analysis(frame):
    return bm.analyze(frame, known=np.repeat(list("abc"), 40), **SEARCH)


def test_it_is_the_search_and_the_bayesian_fit(frame, analysis):
    search = bm.select(frame, range(1, 5), ["VVV", "EEE"], random_state=0)
    pd.testing.assert_frame_equal(analysis.search.top(1)[list(search.top(1))], search.top(1))
    assert analysis.search.best is analysis.em
    assert_allclose(analysis.em.score_samples(frame), search.best.score_samples(frame))
    alone = bm.BayesianGaussianMixture(random_state=0).fit(frame)
    assert_allclose(analysis.bayes.score_samples(frame), alone.score_samples(frame))
    assert analysis.converged and analysis.seed == 0


def test_a_cluster_has_one_number_everywhere(frame, analysis, tmp_path):
    labels, table = analysis.bayes.predict(frame), analysis.memberships()
    assert_array_equal(analysis.em.predict(frame), labels)
    assert_allclose(analysis.em.means_, analysis.bayes.means_[:3], atol=0.1)
    assert table.index.equals(frame.index)
    for name, fit in analysis.fits.items():
        assert_array_equal(table[f"{name}_cluster"], labels)
        bm.save(fit, tmp_path / name)
        assert_array_equal(bm.load(tmp_path / name).predict(frame), labels)
    assert all((numbers == range(3)).all() for numbers in analysis.comparison.numbers.values())
    record = json.loads(json.dumps(analysis.to_dict(), allow_nan=False))
    assert [(line["em_cluster"], line["bayes_cluster"], line["rows"]) for line in record["rows_by_cluster"]] == [
        (k, k, (labels == k).sum()) for k in range(3)
    ]
    assert_allclose(record["em"]["means"], analysis.em.means_)


def test_the_command_line_gives_the_same(frame, analysis, tmp_path, capsys):
    frame.to_csv(tmp_path / "table.csv")
    options = ["--em-components", "1-4", "--em-structures", "VVV", "EEE", "--seed", "0", "--no-report"]
    assert main(["fit", str(tmp_path / "table.csv"), "--out", str(tmp_path / "out"), *options]) == 0
    written = pd.read_csv(tmp_path / "out/memberships.csv", index_col="id").drop(columns="row")
    pd.testing.assert_frame_equal(written, analysis.memberships(), atol=1e-6, check_dtype=False)
    fits = analysis.summary().partition("== Verdict ==")[2].partition("== Rows")[0].strip()
    assert "Most probable number of clusters: 3" in fits and fits in capsys.readouterr().out


def test_the_report_and_the_summary(analysis, tmp_path):
    page = html.unescape(analysis.write_report(tmp_path / "a.html", title="Three groups").read_text(encoding="utf-8"))
    assert "Three groups" in page and "seed was 0" in page
    assert repr(analysis) == analysis.summary() and "Most uncertain rows" in analysis._repr_html_()
    assert set(analysis.comparison.clusterings) >= {"Bayes", "EM"}


@pytest.mark.parametrize("method", ["em", "bayes"])
def test_reordered_changes_only_the_numbers(frame, analysis, method):
    fit = analysis.fits[method]
    before = fit.predict_proba(frame)
    turned = fit.reordered([2, 0, 1])
    assert_allclose(turned.predict_proba(frame)[:, :3], before[:, [2, 0, 1]], atol=1e-12)
    assert_allclose(turned.means_[:3], fit.means_[[2, 0, 1]])
    assert_allclose(turned.covariances_[:3], fit.covariances_[[2, 0, 1]])
    assert_allclose(turned.score_samples(frame), fit.score_samples(frame))
    assert_array_equal(fit.predict_proba(frame), before)
    with pytest.raises(ValueError, match="order"):
        fit.reordered([0, 0, 1])


@pytest.mark.parametrize(("em_count", "bayes_count"), [(2, 3), (3, 2)])
def test_unequal_counts_share_the_numbers_that_they_can(em_count, bayes_count):
    X = np.random.default_rng(1).normal(size=180) + np.repeat([0, 6, 40], [70, 60, 50])
    bayes = {"n_components": bayes_count, "weight_concentration_prior_type": "dirichlet_distribution"}
    table = bm.analyze(X, em_components=em_count, random_state=0, **bayes).memberships()
    assert_array_equal(table["em_cluster"][130:], table["bayes_cluster"][130:])


def test_a_remedy_is_what_this_user_would_type(frame, tmp_path, capsys):
    with pytest.warns(ConvergenceWarning, match="Raise tune and draws"):
        analysis = bm.analyze(frame, draws=10, tune=10, max_extensions=0, **SEARCH)
    assert not analysis.converged and "NOT converged" in analysis.summary()
    frame.to_csv(tmp_path / "table.csv")
    main(["fit", str(tmp_path / "table.csv"), "--out", str(tmp_path / "out"), "--draws", "10", "--tune", "10"])
    report = html.unescape((tmp_path / "out/report.html").read_text(encoding="utf-8"))
    for text in (capsys.readouterr().out, report, (tmp_path / "out/summary.json").read_text()):
        assert "--draws" in text and "Raise tune" not in text and "Raise draws" not in text


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Raise max_iter.", "Raise --em-max-iter."),
        ("Raise tune and draws. It has 9 draws.", "Raise --tune and --draws. It has 9 draws."),
        ("Use noise=True, or covariance_type='VVI'.", "Use --noise, or --structure VVI."),
        ("Column 'max_iter' has noise.", "Column 'max_iter' has noise."),
    ],
)
def test_only_arguments_are_respelled(message, expected):
    spelling = {"max_iter": "--em-max-iter", "covariance_type": "--structure"}
    assert respelled(message, spelling | {name: f"--{name}" for name in ("tune", "draws", "noise")}) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inference": "gibbs"}, "inference"),
        ({"inference": "em", "draws": 5}, "draws has no effect"),
        ({"sample_weight": np.full(120, 0.5)}, "inference='em'"),
        ({"known": [1, 2]}, "2 labels"),
        ({"covariance_type": "XYZ"}, "VVV"),
        ({"ci_prob": 95}, "ci_prob"),
        ({"chains": 0}, "chains"),
        ({"drawz": 5}, "drawz"),
    ],
)
def test_a_wrong_argument_is_refused_before_the_search(frame, monkeypatch, options, message):
    monkeypatch.setattr(job, "select", None)
    with pytest.raises((ValueError, TypeError), match=message):
        bm.analyze(frame, **options)


def test_the_searchs_errors_name_this_functions_arguments(frame):
    with pytest.raises(ValueError, match="em_max_iter"):
        bm.analyze(frame, inference="em", em_max_iter=0)


def test_a_drawn_seed_repeats_the_analysis(frame):
    first = bm.analyze(frame, inference="em")
    assert (
        first.bayes is None and first.summary() == bm.analyze(frame, inference="em", random_state=first.seed).summary()
    )


def test_em_on_dask_rows(frame):
    with warnings.catch_warnings(action="error"):
        parted = bm.analyze(dd.from_pandas(frame, npartitions=3, sort=False), inference="em", **SEARCH)
    whole = bm.analyze(frame, inference="em", **SEARCH).memberships()
    assert_allclose(parted.memberships()["em_probability"], whole["em_probability"], atol=1e-4)
