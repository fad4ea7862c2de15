"""Every example runs, and shows what its first lines say that it shows."""

import re
import runpy
from pathlib import Path

import pytest

import bayesmix as bm

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.filterwarnings("ignore:.*Pareto", "error::sklearn.exceptions.ConvergenceWarning")


def iris(comparison, **_):
    assert comparison.overview["clusters"].to_dict() == {"em3": 3, "bayes": 3, "em": 2}
    assert comparison.recovery["ari"]["bayes"] > comparison.recovery["ari"]["em"]


def banknotes(search, bootstraps, **_):
    assert search.best.n_components == 3 and (bootstraps["three"].stability()["jaccard"] > 0.75).all()


def stretched_blobs(bayes, comparison, **_):
    assert (bayes.weights_ > 0.01).sum() == 4
    assert comparison.recovery["v_measure"]["bayes"] >= 0.97 > comparison.recovery["v_measure"]["kmeans"]


def two_moons(comparison, **_):
    assert comparison.recovery["ari"].idxmax() == "dbscan" and comparison.recovery["homogeneity"]["mixture"] > 0.95
    assert comparison.predictive["elpd_kfold"].idxmax() == "mixture"


def anomalies(noise, faulty, new, **_):
    assert noise[faulty].mean() > 0.5 and noise[~faulty].mean() < 0.02
    assert new["anomalous"].tolist() == [False, False, True]


def galaxies(fits, **_):
    assert fits["published"].n_clusters_proba_.max() < 0.5 < fits["default"].n_clusters_proba_.max()
    assert [fit.partition().n_clusters for fit in fits.values()] == [3, 3]


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_example(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = runpy.run_path(str(script), run_name="__main__")
    globals()[script.stem](**results)
    assert {path.name for path in tmp_path.iterdir()} == set(re.findall(r"[\w-]+\.png", results["__doc__"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(
            f"docs/{name}.md"
            for name in (
                "tutorial",
                "analysis",
                "forms",
                "comparing",
                "plots-and-report",
                "migrating",
                "pymc",
                "columns",
                "study",
            )
        ),
    ],
)
def test_the_code_in_the_manual_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks, names = re.findall(r"(?s)```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8")), {}
    assert blocks
    for block in blocks:
        exec(block, names)


def test_the_api_page_has_every_public_name():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    methods = {name for kind in (bm.GaussianMixture, bm.BayesianGaussianMixture) for name in dir(kind)}
    names = {name for name in {*bm.__all__, *bm.plots.__all__, *methods} if not re.match("_|set_|get_", name)}
    assert not {name for name in names if not re.search(rf"[`.]{name}\b", page)}
