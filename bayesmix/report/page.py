"""`write_report`: one HTML page that needs no other file and no network."""

from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from bayesmix import __version__
from bayesmix.bayes.estimator import BayesianGaussianMixture
from bayesmix.core.arguments import check_number
from bayesmix.core.display import counted
from bayesmix.core.notices import quietly
from bayesmix.data.tables import as_pandas, with_labels
from bayesmix.em.estimator import GaussianMixture
from bayesmix.em.search.result import Search
from bayesmix.files.writing import PathLike, atomic_path
from bayesmix.plots.scene import fitted
from bayesmix.report import exhibits, wording
from bayesmix.report.subject import Subject
from bayesmix.results.results import Results

_TITLE = "Cluster analysis"


def write_report(
    path: PathLike,
    X: Any,
    *,
    search: Any = None,
    bayes: Any = None,
    title: str = _TITLE,
    notes: Iterable[str] = (),
    left_out: Mapping[str, str] | None = None,
    known: Any = None,
    labels: Any = None,
    outcomes: Any = None,
    covariates: Any = None,
    sensitivity: Any = None,
    sample_weight: Any = None,
    ci_prob: float = 0.95,
    seed: int | None = None,
    overwrite: bool = False,
) -> Path:
    """Write the answer, diagnostics, figures, tables, priors and methods as one self-contained HTML page.

    Parameters
    ----------
    path : str or path
    X : (n, d) array or DataFrame
        The fitted rows. A DataFrame's index names them in the report.
    search : Search or GaussianMixture, optional
    bayes : BayesianGaussianMixture, optional
        At least one of the two fits is needed.
    title : str
    notes : iterable of str
        Sentences about the data, such as their source.
    left_out : dict, optional
        The columns that were not clustered on, each with the reason.
    known : (n,) labels, optional
        Known groups to score the fits against.
    labels, sample_weight : (n,) arrays, optional
        As the fits were given them.
    outcomes, covariates : Series or DataFrame, optional
        Columns that were not clustered on, for `outcome_means` and `membership_regression`.
    sensitivity : DataFrame, optional
        The result of ``bayes.sensitivity(X)``.
    ci_prob : float
        The probability of every interval.
    seed : int, optional
        The seed to state in the methods. By default each fit's ``random_state``.
    overwrite : bool
        Whether an existing file may be replaced. It is kept if anything fails.

    Returns
    -------
    Path
    """
    if search is None and bayes is None:
        raise ValueError("A report needs a fit: pass search=, bayes= or both.")
    em, bayes = (
        None if fit is None else fitted(fit, kind)
        for fit, kind in ((search, GaussianMixture), (bayes, BayesianGaussianMixture))
    )
    search, ci_prob = search if isinstance(search, Search) else None, check_number("ci_prob", ci_prob, 0, 1)
    X, more = with_labels(as_pandas(X), labels), {"sensitivity": sensitivity}
    if outcomes is not None or covariates is not None:
        from bayesmix.results.followups import read_followups

        more["outcomes"], more["covariates"] = read_followups(X, outcomes, covariates)
    analysis = Results(X, search, em, bayes, known, sample_weight, ci_prob, seed, **more)
    return write_page(path, analysis, title, notes, left_out, overwrite)


def write_page(
    path: PathLike,
    analysis: Results,
    title: str = _TITLE,
    notes: Iterable[str] = (),
    left_out: Mapping[str, str] | None = None,
    overwrite: bool = False,
) -> Path:
    """`write_report`, for fits that are already an analysis."""
    with atomic_path(path, overwrite) as temporary, quietly():
        subject = Subject(analysis)
        loader = PackageLoader("bayesmix.report", ".")
        pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
        n, d = subject.values.shape
        page = pages.get_template("page.html").render(
            title=title,
            byline=f"{counted(n, 'row')} · {counted(d, 'column')} · {date.today()} · bayesmix {__version__}",
            alerts=wording.alerts(subject),
            headline=wording.headline(subject),
            answer=wording.answer(subject),
            portraits=exhibits.portraits(subject),
            clusters=exhibits.clusters(subject),
            findings=list(exhibits.findings(subject)),
            diagnostics=wording.diagnostics(subject),
            chain_pictures=exhibits.chain_pictures(subject),
            convergence=exhibits.convergence_table(subject),
            pictures=exhibits.pictures(subject),
            listings=exhibits.listings(subject),
            columns=exhibits.columns(subject),
            notes=[notes] if isinstance(notes, str) else list(notes),
            left_out=left_out or {},
            priors=subject.bayes and repr(subject.bayes.priors_),
            prior_scale=subject.bayes and wording.prior_scale(subject.bayes),
            methods=wording.methods(subject),
        )
        temporary.write_text(page, encoding="utf-8", errors="replace")
    return Path(path).expanduser()
