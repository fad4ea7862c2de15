import html
import re
import shutil

import numpy as np
import pytest

import bayesmix as bm
from bayesmix.mixture.structures import CODES, resolve
from bayesmix.plots.scene import Scene
from bayesmix.report import exhibits, subject, wording

TITLE = "</title><script>document.title='run'</script>"
FLAGS = "gpu quic background-networking component-update sync"


def words(path):
    page = re.sub(r"(?s)<style>.*?</style>|<[^>]*>", " ", path.read_text(encoding="utf-8"))
    return " ".join(html.unescape(page).split())


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing is most of a report's time, and the plots have tests of their own."""
    monkeypatch.setattr(exhibits, "_picture", lambda draw, title, caption: exhibits.Picture("", 1, title, caption))


@pytest.fixture(scope="module")
def report(awkward, tmp_path_factory):
    return bm.write_report(
        tmp_path_factory.mktemp("report") / "report.html",
        awkward.X,
        search=awkward.search,
        bayes=awkward.bayes,
        title=TITLE,
        notes=["Read <b>as is</b>."],
        left_out={"<img src=x>": "it is text"},
        known=np.array(["<a>", "b", "c"])[awkward.groups],
    )


def test_the_answer_comes_first_and_the_diagnostics_last(awkward, report):
    text = words(report)
    parts = ["3 clusters, with", "The most uncertain rows", "concentration", "seed was 0", "Bayesian fit converged"]
    assert sorted(parts, key=text.index) == parts
    assert f"{awkward.search.best.bic():.1f}" in text and f"bayesmix {bm.__version__}" in text
    assert "For another 1 row nothing was measured" in text and "NOT converged" not in text


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_in_a_browser(report):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{name}" for name in FLAGS.split())]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page, requests, messages = browser.new_page(offline=True), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto(report.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()] and not messages
        assert page.title() == page.inner_text("h1") == TITLE
        assert page.locator("script, i, img[src=x]").count() == 0
        for text in (
            "<script>alert(1)</script>",
            "cost $ per $_{",
            "$<i>",
            "<id>",
            "<b>as is</b>",
            "<img src=x>",
            "<a>",
        ):
            assert text in page.inner_text("main")
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) >= 8 and min(widths) > 300
        table = page.locator("details", has_text="All parameters").locator("table")
        assert not table.is_visible()
        page.click("text=All parameters")
        assert table.is_visible()
        page.click("nav >> text=Methods")
        assert page.evaluate("scrollY") > 1000
        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        browser.close()


def test_flawed_fits_say_so_at_the_top(awkward, flawed, tmp_path, no_pictures):
    text = words(bm.write_report(tmp_path / "a.html", awkward.X, search=awkward.search, bayes=flawed.short))
    assert (
        text.index("did NOT converge") < text.index("No reliable answer") < text.index("The clusters (NOT converged)")
    )
    assert flawed.short.diagnose().problems[0] in text
    text = words(bm.write_report(tmp_path / "b.html", flawed.column, bayes=flawed.advi))
    assert text.index("approximate (ADVI)") < text.index("The clusters (") and "mean-field ADVI" in text


def test_em_alone_with_noise_and_on_a_sample(flawed, tmp_path, monkeypatch, no_pictures):
    monkeypatch.setattr(subject, "MOST_SCORED", 100)
    text = words(bm.write_report(tmp_path / "a.html", flawed.noisy_X, search=flawed.noisy, seed=7))
    assert "of the rows for noise" in text and "The fits use all 150 rows" in text and "seed was 7" in text
    assert "Priors" not in text


def test_weights_and_one_cluster(tmp_path):
    X, weights = np.arange(7.0), np.array([1, 6, 15, 20, 15, 6, 0])
    search = bm.select(X, 1, sample_weight=weights)
    analysis = bm.Analysis(X, search, search.best, None, sample_weight=weights)
    own = subject.Subject(analysis)
    assert Scene.of(own.main, own.drawn, sample_weight=own.weights).values[:, 0].tolist() == X.repeat(weights).tolist()
    text = words(bm.write_report(tmp_path / "a.html", X, search=search, sample_weight=weights))
    assert "The best model has 1 cluster " in text and "as often as its weight" in text


def test_an_earlier_report_is_never_lost(awkward, tmp_path):
    (path := tmp_path / "a.html").write_text("earlier")
    with pytest.raises(FileExistsError):
        bm.write_report(path, awkward.X, search=awkward.search)
    with pytest.raises(ValueError, match="needs a fit"):
        bm.write_report(path, awkward.X, overwrite=True)
    assert path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]


def test_every_structure_has_words_of_its_own():
    assert len({resolve(code, 2).words(2) for code in CODES}) == 14
    assert resolve("VEV", 2).words(2) == "differ in volume and orientation, and share their shape"


@pytest.mark.filterwarnings("ignore:The Bayesian fit did not")
def test_the_methods_state_the_scale_of_the_prior(awkward):
    X = np.random.default_rng(0).lognormal(5, size=40)
    logs = bm.BayesianGaussianMixture(2, transform="log", draws=10, tune=0, chains=1, random_state=0).fit(X)
    assert "after their Box-Cox transformation, the prior" in wording._bayes_methods(logs, 0.95)
    assert "In the units of the data, the prior" in wording._bayes_methods(awkward.bayes, 0.95)
