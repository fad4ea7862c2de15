import errno
import io
import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import bayesmix as bm
from bayesmix.analysis import job
from bayesmix.cli import fit as fit_command
from bayesmix.cli import main
from bayesmix.results import memberships

QUICK_EM = ["--method", "em", "--em-components", "1-3", "--em-structures", "vvv", "EEE", "--seed", "0", "--no-report"]
QUICK_BAYES = ["--em-components", "2", "--em-structures", "VVV", "--seed", "0", "--no-report", "--draws", "10"]


@pytest.fixture
def table(tmp_path, monkeypatch):
    """Two clear groups in table.csv, in an otherwise empty working folder."""
    monkeypatch.chdir(tmp_path)
    values = np.random.default_rng(0).normal(size=(80, 2)) + 8 * np.repeat([0, 1], [50, 30])[:, None]
    frame = pd.DataFrame({"name": ["=1+1", *(f"{n:03}" for n in range(79))], "x": values[:, 0], "y": values[:, 1]})
    frame.loc[5, "x"] = np.nan
    frame.to_csv("table.csv", index=False)
    return frame


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_help_imports_no_numerical_library():
    code = "import sys, bayesmix.cli as c; c.build_parser().format_help(); assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_public_name_exists():
    assert all(getattr(bm, name) for name in bm.__all__)


def test_the_penguins_from_file_to_results_and_predictions(tmp_path, capsys):
    penguins = bm.datasets.load_penguins()
    assert main(["fit", str(penguins.path), "--out", str(tmp_path), "--seed", "1", "--known", "species"]) == 0
    printed = capsys.readouterr().out
    for phrase in [
        "year (a year)",
        "Best by BIC",
        "Most probable number of clusters: 3",
        "Converged",
        "Most uncertain",
    ]:
        assert phrase in printed
    assert sorted(contents(tmp_path)) == ["bayes.nc", "em.nc", "memberships.csv", "report.html", "summary.json"]
    assert "Chinstrap" in (tmp_path / "report.html").read_text(encoding="utf-8")
    summary = json.loads((tmp_path / "summary.json").read_text(), parse_constant=pytest.fail)
    assert summary["converged"] and summary["columns"] == list(penguins.data)

    rows = pd.read_csv(tmp_path / "memberships.csv")
    assert_array_equal(rows["missing_cells"], penguins.data.isna().sum(axis=1))
    assert pd.crosstab(rows["bayes_cluster"], penguins.target).max(axis=1).sum() > 0.95 * len(rows)
    intervals = bm.load(tmp_path / "bayes.nc").membership().query("cluster == 1")
    columns = ["bayes_p1", "bayes_p1_lower", "bayes_p1_upper"]
    assert_allclose(rows[columns], intervals[["mean", "lower", "upper"]], atol=1e-6)

    penguins.frame.iloc[:, ::-1].to_excel(tmp_path / "new.xlsx", index=False)
    assert main(["predict", str(tmp_path), str(tmp_path / "new.xlsx")]) == 0
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(capsys.readouterr().out))[list(rows)], rows)


def test_ids_and_labels_reach_the_table_in_blocks(table, monkeypatch):
    monkeypatch.setattr(memberships, "BLOCK", 30)
    assert main(["fit", "table.csv", *QUICK_EM]) == 0
    rows = pd.read_csv("bayesmix-results/memberships.csv")
    assert rows["name"].tolist() == ["'=1+1", *table["name"][1:]]
    assert_array_equal(rows["row"], range(1, 81))
    assert_array_equal(rows["em_cluster"], np.repeat([0, 1], [50, 30]))


def test_a_fit_that_did_not_converge_says_so_everywhere(table, tmp_path, capsys):
    options = ["--structure", "best", "--weight-prior", "sparse-dirichlet", "--concentration", "1", "20", "--tune", "9"]
    assert main(["fit", "table.csv", "--out", "out", *QUICK_BAYES, *options]) == 3
    assert "NOT converged" in capsys.readouterr().out
    assert json.loads((tmp_path / "out/summary.json").read_text())["converged"] is False
    fit = bm.load("out/bayes.nc")
    assert (fit.weight_concentration_prior_type, fit.covariance_type) == ("sparse_dirichlet", "VVV")
    assert list(fit.weight_concentration_prior) == [1, 20]
    assert main(["predict", "out/bayes.nc", "table.csv"]) == 3


def test_advi_is_marked_approximate(table, tmp_path, capsys):
    options = ["--method", "advi", "--weight-prior", "dirichlet_distribution", "--draws", "200"]
    main(["fit", "table.csv", "--out", "out", *QUICK_BAYES, *options])
    assert "intervals (approximate)" in capsys.readouterr().out
    bayes = json.loads((tmp_path / "out/summary.json").read_text())["bayes"]
    assert bayes["approximate"] and bayes["n_components"] == 2
    assert pd.read_csv("out/memberships.csv")["bayes_approximate"].all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "absent.csv"], "absent.csv: No such file"),
        (["fit", "table.csv", "--columns", "z"], "no column 'z'"),
        (["fit", "table.csv", "--columns", "name", "x"], "'=1+1' in row 2"),
        (["fit", "table.csv", "--structure", "XYZ"], "VVV"),
        (["fit", "table.csv", "--seed", "-1"], "--seed"),
        (["fit", "table.csv", "--em-components", "9-1"], "--em-components"),
        (["fit", "table.csv", "--method", "em", "--draws", "5"], "--draws belongs to the Bayesian fit"),
        (["fit", "table.csv", "--weights", "y"], "not negative"),
        (["fit", "table.csv", "--out", "table.csv"], "is a file"),
        (["fit", "table.csv", "--out", "table.csv/inside"], "Cannot write results"),
        (["fit", "."], "no Parquet files"),
        (["predict", "table.csv", "table.csv"], "not a saved bayesmix fit"),
        (["predict", ".", "table.csv"], "no saved fit"),
    ],
)
def test_an_error_is_one_line_and_comes_before_any_fit(table, tmp_path, capsys, monkeypatch, arguments, message):
    monkeypatch.setattr(job, "select", None)
    with pytest.raises(SystemExit) as exit:
        sys.exit(main(arguments))
    (line,) = capsys.readouterr().err.splitlines()
    assert exit.value.code in (1, 2) and message in line
    assert list(contents(tmp_path)) == ["table.csv"]


def test_results_are_replaced_only_when_asked_and_then_as_a_whole(table, tmp_path, capsys):
    out = tmp_path / "bayesmix-results"
    out.mkdir()
    (out / "bayes.nc").write_text("an earlier fit")
    (out / "notes.txt").write_text("mine")
    assert main(["fit", "table.csv", *QUICK_EM]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert main(["fit", "table.csv", *QUICK_EM, "--overwrite"]) == 0
    assert sorted(contents(out)) == ["em.nc", "memberships.csv", "notes.txt", "summary.json"]
    assert main(["predict", str(out), "table.csv", "--out", str(out / "notes.txt")]) == 1
    assert (out / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(("failure", "status"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "Disk full"), 1)])
@pytest.mark.parametrize("step", ["analyze", "write_csv"])
def test_a_run_that_stops_leaves_the_earlier_results(table, tmp_path, monkeypatch, step, failure, status):
    def stop(*_, **__):
        raise failure

    main(["fit", "table.csv", *QUICK_EM])
    before = contents(tmp_path / "bayesmix-results")
    monkeypatch.setattr(fit_command, step, stop)
    assert main(["fit", "table.csv", *QUICK_EM, "--columns", "y", "--overwrite"]) == status
    assert contents(tmp_path / "bayesmix-results") == before


def test_a_full_disk_is_found_before_fitting(table, monkeypatch, capsys):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1e6))
    monkeypatch.setattr(job, "select", None)
    assert main(["fit", "table.csv", *QUICK_EM]) == 1
    assert "1 MB is free" in capsys.readouterr().err


def test_results_that_appear_during_a_run_are_kept(table, tmp_path, monkeypatch):
    def select(*arguments, **options):
        (tmp_path / "out/summary.json").write_text("another run")
        return bm.select(*arguments, **options)

    monkeypatch.setattr(job, "select", select)
    assert main(["fit", "table.csv", "--out", "out", *QUICK_EM]) == 0
    assert (tmp_path / "out/summary.json").read_text() == "another run"
    assert len(list(tmp_path.glob("out/later-*/summary.json"))) == 1


def test_weights_equal_repeated_rows(table):
    weights = np.random.default_rng(1).integers(1, 4, len(table))
    table.assign(n=weights).to_csv("weighted.csv", index=False)
    table.loc[table.index.repeat(weights)].to_csv("repeated.csv", index=False)
    main(["fit", "weighted.csv", "--weights", "n", "--out", "weighted", *QUICK_EM])
    main(["fit", "repeated.csv", "--out", "repeated", *QUICK_EM])
    assert bm.load("weighted/em.nc").bic() == pytest.approx(bm.load("repeated/em.nc").bic(), abs=0.01)


@pytest.mark.parametrize(("options", "reading"), [([], "sampling"), (["--weight-type", "frequency"], "frequency")])
def test_the_reading_of_weights_is_said_and_can_be_chosen(table, capsys, options, reading):
    weights = np.random.default_rng(1).uniform(1, 3, len(table))
    table.assign(w=weights).to_csv("weighted.csv", index=False)
    main(["fit", "weighted.csv", "--weights", "w", "--out", "out", *QUICK_EM, *options])
    assert f"read as {reading[:7]}" in capsys.readouterr().out
    assert bm.load("out/em.nc").n_samples_ == pytest.approx(80 if reading == "sampling" else weights.sum())


def test_predict_marks_and_counts_atypical_rows(table, capsys):
    main(["fit", "table.csv", "--out", "out", *QUICK_EM])
    table.assign(y=table["y"].mask(table.index >= 77, 1000 * table["y"])).to_csv("new.csv", index=False)
    assert main(["predict", "out", "new.csv", "--out", "scored.csv"]) == 0
    assert capsys.readouterr().err.count("3 of 80 rows are atypical") == 1
    assert pd.read_csv("scored.csv")["atypical"].tolist() == [False] * 77 + [True] * 3


def test_many_groups_widen_the_search_and_the_truncation(table):
    x = np.random.default_rng(0).normal(size=240) + 30 * (np.arange(240) % 12)
    pd.DataFrame({"x": x}).to_csv("many.csv", index=False)
    main(["fit", "many.csv", "--out", "out", "--seed", "0", "--no-report", "--draws", "50", "--tune", "100"])
    assert bm.load("out/em.nc").n_components == 12 < len(bm.load("out/bayes.nc").weights_)


def test_a_folder_of_parquet_files_gives_the_single_files_result(table, tmp_path, capsys):
    (tmp_path / "parts").mkdir()
    for number, first in enumerate(range(0, 80, 20)):
        table.iloc[first : first + 20].to_parquet(f"parts/part.{number}.parquet", index=False)
    assert main(["fit", "table.csv", "--out", "whole", *QUICK_EM]) == 0
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, **loopback) as cluster:
        assert main(["fit", "parts", "--out", "parted", "--scheduler", cluster.scheduler_address, *QUICK_EM[2:]]) == 0
    whole = pd.read_csv("whole/memberships.csv")
    pd.testing.assert_frame_equal(pd.read_csv("parted/memberships.csv"), whole, atol=1e-4)
    assert main(["predict", "whole", "parts", "--out", "scored.csv"]) == 0
    pd.testing.assert_frame_equal(pd.read_csv("scored.csv")[list(whole)], whole)


def test_predict_needs_names_for_a_fit_made_on_an_array(table, capsys):
    fit = bm.GaussianMixture(2, random_state=0).fit(table[["y", "x"]].to_numpy())
    bm.save(fit, "fit.nc")
    assert main(["predict", "fit.nc", "table.csv"]) == 1
    assert main(["predict", "fit.nc", "table.csv", "--columns", "y", "x"]) == 0
    densities = pd.read_csv(io.StringIO(capsys.readouterr().out))["em_log_density"]
    assert_allclose(densities, fit.score_samples(table[["y", "x"]].to_numpy()), atol=1e-6)
