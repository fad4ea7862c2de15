"""Categories, heaps, labels, outcomes and covariates, from a file to the console, the results and the report."""

import html
import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesmix as bm
from bayesmix.cli import main

GROUPS = np.repeat([0, 1], [180, 120])
EM = ["--method", "em", "--em-components", "1-3", "--no-report", "--seed", "0"]


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    x, y, score = (rng.normal(size=(3, 300)) + 3 * GROUPS + 10).round(2)
    flips = rng.random((4, 300)) < 0.1
    frame = pd.DataFrame({"x": x, "y": np.where(rng.random(300) < 0.05, -999, y), "score": score})
    frame = frame.assign(**{f"q{j}": np.where(own ^ GROUPS, "=<b>yes", "no") for j, own in enumerate(flips)})
    frame["stage"] = pd.Series(np.where(GROUPS, "late", "early")).where(np.arange(300) % 10 == 0)
    frame.assign(age=rng.normal(50, 10, 300).round()).to_csv("table.csv", index=False)
    return pd.read_csv("table.csv")


def fit(*options):
    assert main(["fit", "table.csv", "--out", "out", "--overwrite", *options]) == 0
    return json.loads(Path("out/summary.json").read_text(encoding="utf-8"))


def test_a_whole_study(table, capsys):
    roles = ["--categorical", "q0", "q1", "--labels", "stage", "--outcome", "score", "q2", "--covariates", "age"]
    fixed = ["--weight-prior", "dirichlet_distribution", "--title", "Stages <I>", "--seed", "0", "--draws", "300"]
    summary, console = fit(*roles, *fixed), capsys.readouterr().out
    assert summary["columns"] == ["x", "y", "q0", "q1"] and summary["bayes"]["cluster_names"] == ["early", "late"]
    assert [heap["value"] for heap in summary["em"]["heaps"]] == [-999] and "--no-heaps" in console
    expected = bm.outcome_means(bm.load("out/bayes.nc"), None, table["score"])["mean"]
    assert_allclose([line["mean"] for line in summary["findings"][0]["table"]], expected)
    assert console.index("Converged") < console.index("q0 = no") < console.index("score by cluster")
    source = Path("out/report.html").read_text(encoding="utf-8")
    page = html.unescape(re.sub("<[^>]*>", " ", source))
    parts = ["Stages <I>", "Profiles.", "P(q0 = =<b>yes)", "Covariates of membership", "Dirichlet(1)", "Traces."]
    assert sorted(parts, key=page.index) == parts and "<b>yes" not in source
    assert "How many clusters" not in page and "P(2)" not in console
    assert (pd.read_csv("out/memberships.csv")["bayes_name"] == np.where(GROUPS, "late", "early")).mean() > 0.97

    table[:3].assign(q0=["no", "perhaps", None]).drop(columns="stage").to_csv("new.csv", index=False)
    assert main(["predict", "out", "new.csv"]) == 0
    printed = capsys.readouterr()
    assert pd.read_csv(io.StringIO(printed.out))["bayes_name"].tolist() == ["early"] * 3 and "'perhaps'" in printed.err


def test_text_is_left_out_unless_named_and_may_stand_alone(table):
    assert fit(*EM)["columns"] == ["x", "y", "score", "age"]
    answers = ["q0", "q1", "q2", "q3"]
    summary = fit("--columns", *answers, "--categorical", *answers, "--seed", "0", "--draws", "300")
    assert summary["em"]["covariance_type"] == "LCA" and summary["bayes"]["n_clusters"] == 2
    assert summary["em"]["bic"] == pytest.approx(bm.select(table[answers], random_state=0).best.bic(), abs=1e-3)


def test_untidy_spellings_are_one_level(table):
    expected, spellings = fit(*EM, "--categorical", "q0")["em"], ["No", " no ", "no.", "\uff4eo"]
    table.loc[table.index[table["q0"] == "no"][:4], "q0"] = spellings
    table.to_csv("table.csv", index=False)
    assert fit(*EM, "--categorical", "q0")["em"]["level_probabilities"] == expected["level_probabilities"]


def test_no_heaps(table):
    means = fit(*EM, "--no-heaps", "--no-noise", "--transform", "none", "--family", "gaussian")["em"]["means"]
    assert np.min(means) == pytest.approx(-999)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--categorical", "x"], "'x' has .* levels in 300 rows.*an id"),
        (["--outcome", "income"], "income"),
        (["--labels", "stage", "--em-components", "1", "--method", "em"], "labels name 2 clusters"),
        (["--sensitivity", "--method", "em"], "--sensitivity belongs to the Bayesian fit"),
    ],
)
def test_refusals(table, options, message, capsys):
    assert main(["fit", "table.csv", "--out", "out", *options]) == 1
    assert re.search(message, capsys.readouterr().err) and not Path("out").exists()
