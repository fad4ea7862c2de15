"""`analyze`: from a table to both fits, with one numbering of their clusters."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from bayesmix.analysis.choices import SEARCH_SEED, following, infers_count, search_choices
from bayesmix.analysis.columns import names_columns, without_derived
from bayesmix.analysis.result import Analysis
from bayesmix.comparison.clusterings import read_known
from bayesmix.core import deadline
from bayesmix.core.arguments import INFERENCES, check_choice, check_number, seed_of, worker_count
from bayesmix.core.notices import quietly, respelled, warn
from bayesmix.data.tables import as_pandas, with_labels
from bayesmix.em.estimator import GaussianMixture
from bayesmix.em.search.result import Search
from bayesmix.em.search.selection import select
from bayesmix.em.source import Source
from bayesmix.mixture.matching import orders_alike, shared_rows
from bayesmix.mixture.predictor import Predictor
from bayesmix.results.results import MOST_SCORED, RivalCount

if TYPE_CHECKING:
    from bayesmix.bayes.estimator import BayesianGaussianMixture

_MOST_RIVALS = 2  # Each takes a Bayesian fit.
# What the search's messages call the arguments that have other names here.
_EM_ARGUMENTS = {
    "n_components": "em_components",
    "covariance_type": "em_structures",
    "covariance_types": "em_structures",
    "max_iter": "em_max_iter",
    "prior='conjugate'": "em_prior=True",
    "table['status']": "search.table",
}


def analyze(
    X: Any,
    *,
    inference: str = "nuts",
    known: Any = None,
    labels: Any = None,
    outcomes: Any = None,
    covariates: Any = None,
    ci_prob: float = 0.95,
    em_components: int | Iterable[int] | None = None,
    em_structures: str | Iterable[str] | None = None,
    criterion: str = "bic",
    family: Any = "auto",
    transform: Any = "auto",
    noise: Any = "auto",
    heaps: Any = True,
    sensitivity: bool = False,
    time_limit: float | None = None,
    em_prior: Any = None,
    em_max_iter: int = 1000,
    sample_weight: Any = None,
    weight_type: str = "auto",
    random_state: Any = None,
    n_jobs: int | None = -1,
    progress: bool = True,
    on_search: Callable[[Analysis], object] | None = None,
    spelling: Mapping[str, str] | None = None,
    **options: Any,
) -> Analysis:
    """Search for the best mixture by EM, fit a Bayesian one, and give their clusters the same numbers.

    Parameters
    ----------
    X : (n, d) array or DataFrame; for ``inference="em"`` also a Dask collection
        A numeric column that is constant, or that others determine, is set aside with a warning.
    inference : {"nuts", "advi", "fullrank_advi", "em"}
        "em" leaves the Bayesian fit out.
    known : (n,) labels, optional
        Known groups, against which the fits are scored. They are never fitted.
    labels, heaps
        As for `GaussianMixture`, in both fits.
    outcomes, covariates : Series or DataFrame, optional
        Columns that are not clustered on, for `outcome_means` and `membership_regression` under the last fit.
    sensitivity : bool
        Whether to refit the Bayesian model under other priors, which takes eight more fits.
    ci_prob : float
        The probability of every interval.
    family, transform, noise
        The clusters' form, as for `GaussianMixture`, in both fits. A staged search chooses each that is "auto", and
        leaves plain Gaussian clusters only for a clear lead. With one count and one structure, "auto" is plain.
    time_limit : float, optional
        Seconds for the whole job, of which the search may take half if a Bayesian fit follows. A fit that is cut short
        says so, and does not count as converged.
    em_components, em_structures, criterion, em_prior, em_max_iter, sample_weight, weight_type
        The search's `n_components`, `covariance_types`, `criterion`, `prior`, `max_iter` and weights; see
        `select`. A Bayesian fit takes weights only as whole-number frequencies.
    random_state, n_jobs, progress
        Without a seed one is drawn, and kept as ``seed``. The search has a fixed seed of its own, so that every
        seed gives the same model.
    on_search : function, optional
        It is given the analysis by EM alone, before any sampling.
    spelling : dict, optional
        For a front end: its own names for these arguments, which errors and remedies then use.
    **options
        Arguments of `BayesianGaussianMixture`. ``covariance_type="best"`` takes the search's structure. Where all
        components are to be used, ``n_components`` is by default the search's count.
    """
    X, own = as_pandas(X), dict(spelling or {})
    spellings = {"em": own | {name: respelled(ours, own) for name, ours in _EM_ARGUMENTS.items()}, "bayes": own}
    with _stage(own):
        whole_job = deadline.time_limit(time_limit)
        ci_prob, seed = check_number("ci_prob", ci_prob, 0, 1), seed_of(random_state)
        shared: dict[str, Any] = {"random_state": seed, "n_jobs": n_jobs, "progress": progress, "heaps": heaps}
        X = with_labels(X, labels)
        if outcomes is not None or covariates is not None:
            from bayesmix.results.followups import read_followups

            outcomes, covariates = read_followups(X, outcomes, covariates)
        check_choice("inference", inference, (*INFERENCES, "em"))
        source = Source(X, sample_weight, weight_type, heaps)
        set_aside: dict[str, str] = {}
        if not names_columns(options | {"transform": transform, "heaps": heaps}):
            source, set_aside = without_derived(source)
            X = source.X
        bayes = _unfitted(source, inference, options | shared, options)
        if sensitivity and (bayes is None or not infers_count(bayes)):
            raise ValueError(
                "sensitivity=True is of the posterior of the count, so it needs a Bayesian fit that infers one."
            )
        read_known(known, X)
    with whole_job, _compiling_ahead(bayes is not None and worker_count(n_jobs) > 1) as meanwhile:
        with _stage(spellings["em"]), deadline.share_of_time(1 if bayes is None else 0.5):
            shared |= {"prior": em_prior, "max_iter": em_max_iter, "weight_type": weight_type}
            shared["random_state"] = SEARCH_SEED
            shared |= search_choices(X, em_components, em_structures, family=family, transform=transform, noise=noise)
            search = select(source, criterion=criterion, staged=True, **shared)
        given = {"known": known, "sample_weight": sample_weight, "outcomes": outcomes, "covariates": covariates}
        given |= {"ci_prob": ci_prob, "seed": seed, "spellings": spellings, "set_aside": set_aside}
        analysis = Analysis(X, search, search.best, None, numbered_alike=True, **given)
        for note in [*analysis.set_aside_lines(), *analysis.worded("em", [*search.notes, *search.best.notes_])]:
            warn(note)
        if on_search:
            on_search(analysis)
        if bayes is None:
            return analysis
        with _stage(own):
            meanwhile()
            bayes.set_params(**following(search, bayes)).fit(source)
            analysis = replace(
                analysis,
                rivals=_rival_counts(search, bayes, source),
                sensitivity=bayes.sensitivity(source) if sensitivity else None,
            )
    em, bayes = _numbered_alike(search.best, bayes)
    analysis = replace(analysis, search=replace(search, best=em), em=em, bayes=bayes)
    if not bayes.converged_:
        problems = analysis.worded("bayes", bayes.diagnose().problems)
        warn(" ".join(["The Bayesian fit did not converge.", *problems]), ConvergenceWarning)
    if analysis.sensitivity is not None and (note := analysis.sensitivity.attrs.get("cut_short")):
        warn(respelled(note, own), ConvergenceWarning)
    return analysis


def _rival_counts(search: Search, bayes: "BayesianGaussianMixture", source: Source) -> tuple[RivalCount, ...]:
    """The posterior of the count under each form that nearly won the search, from a fit of its own."""
    found = []
    for form, arguments, odds in search.rivals[:_MOST_RIVALS] if infers_count(bayes) and bayes.converged_ else ():
        if deadline.out_of_time():
            break
        fit = clone(bayes).set_params(**arguments).fit(source)
        found.append(RivalCount(str(form), odds, fit.n_clusters_proba_, fit.converged_))
    return tuple(found)


def _compiling_ahead(wanted: bool) -> AbstractContextManager[Callable[[], None]]:
    if not wanted:
        return nullcontext(lambda: None)
    from bayesmix.bayes.inference.ahead import compiling_ahead

    return compiling_ahead()


@contextmanager
def _stage(spelling: Mapping[str, str]) -> Iterator[None]:
    """Hold back a stage's warnings, which the analysis gives in its own words, and put its errors in those words."""
    try:
        with quietly():
            yield
    except (ValueError, MemoryError, FloatingPointError) as error:
        error.args = tuple(respelled(part, spelling) if isinstance(part, str) else part for part in error.args)
        raise


def _unfitted(
    source: Source, inference: str, arguments: dict[str, Any], options: dict[str, Any]
) -> "BayesianGaussianMixture | None":
    """The Bayesian estimator, checked against the data so that a wrong argument fails before the search."""
    if inference == "em":
        if options:
            raise ValueError(f"The Bayesian fit's {next(iter(options))} has no effect with inference='em'.")
        return None
    from bayesmix.bayes.estimator import BayesianGaussianMixture

    bayes = BayesianGaussianMixture(inference=inference, **arguments)
    checked = copy(bayes).set_params(covariance_type="VVI") if bayes.covariance_type == "best" else bayes
    checked.resolve_priors(source)
    return bayes


def _numbered_alike(
    em: GaussianMixture, bayes: "BayesianGaussianMixture"
) -> "tuple[GaussianMixture, BayesianGaussianMixture]":
    """The fits with their clusters paired so that most rows agree. Pairs come first, in the Bayesian fit's order."""
    values = bayes.read_rows(None)[0]
    values = values[:: -(-len(values) // MOST_SCORED)]
    first, second = (Predictor(fit.clusters(), fit.n_jobs).labels(values) for fit in (bayes, em))
    shared = shared_rows(first, second, (bayes.n_clusters_, em.n_clusters_))
    named = np.arange(len(em.header_.groups))
    shared[named, named] += len(values)
    theirs, ours = orders_alike(shared)
    return em.reordered(ours), bayes.reordered(theirs)
