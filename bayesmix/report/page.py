"""`write_report`: one HTML page that needs no other file and no network."""

from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from bayesmix import __version__
from bayesmix.comparison.display import counted
from bayesmix.core.isolation import isolated
from bayesmix.files.writing import PathLike, atomic_path
from bayesmix.report import exhibits, wording
from bayesmix.report.analysis import Analysis


@isolated
def write_report(
    path: PathLike,
    X: Any,
    *,
    search: Any = None,
    bayes: Any = None,
    title: str = "Cluster analysis",
    notes: Iterable[str] = (),
    left_out: Mapping[str, str] | None = None,
    known: Any = None,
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
    sample_weight : (n,) array, optional
        The weights that EM was given.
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
    with atomic_path(path, overwrite) as temporary:
        analysis = Analysis.of(X, search, bayes, known, sample_weight, ci_prob)
        loader = PackageLoader("bayesmix.report", ".")
        pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
        n, d = analysis.values.shape
        page = pages.get_template("page.html").render(
            title=title,
            byline=f"{counted(n, 'row')} · {counted(d, 'column')} · {date.today()} · bayesmix {__version__}",
            alerts=wording.alerts(analysis),
            headline=wording.headline(analysis),
            answer=wording.answer(analysis),
            clusters=exhibits.clusters(analysis),
            diagnostics=wording.diagnostics(analysis),
            chain_pictures=exhibits.chain_pictures(analysis),
            convergence=exhibits.convergence_table(analysis),
            pictures=exhibits.pictures(analysis),
            listings=exhibits.listings(analysis),
            columns=exhibits.columns(analysis),
            notes=[notes] if isinstance(notes, str) else list(notes),
            left_out=left_out or {},
            priors=analysis.bayes and repr(analysis.bayes.priors_),
            methods=wording.methods(analysis, seed),
        )
        temporary.write_text(page, encoding="utf-8", errors="replace")
    return Path(path).expanduser()
