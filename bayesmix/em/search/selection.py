"""`select`: fit every structure with every count of components, and choose by an information criterion."""

from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

import pandas as pd

from bayesmix.core import deadline
from bayesmix.core.arguments import check_choice, check_components, check_integer, generator, worker_count
from bayesmix.core.notices import warn
from bayesmix.core.parallel import workers
from bayesmix.data.tables import as_pandas, with_labels
from bayesmix.em.search.forms import Searcher
from bayesmix.em.search.result import CRITERIA, Search, search_of
from bayesmix.em.search.stages import FIRST_COUNTS, MOST_COUNTED
from bayesmix.em.source import Source
from bayesmix.mixture.forms import Form
from bayesmix.mixture.structures import CODES


def select(
    X: Any,
    n_components: int | Iterable[int] | None = None,
    covariance_types: str | Iterable[str] | None = None,
    criterion: str = "bic",
    random_state: Any = None,
    *,
    labels: Any = None,
    sample_weight: Any = None,
    weight_type: str = "auto",
    family: str | Iterable[str] = "gaussian",
    transform: Any = None,
    noise: Any = False,
    heaps: Any = True,
    staged: bool = False,
    time_limit: float | None = None,
    prior: Any = None,
    n_init: int = 4,
    tol: float = 1e-6,
    max_iter: int = 1000,
    n_jobs: int | None = -1,
    progress: bool = True,
) -> Search:
    """Fit a grid of Gaussian mixtures by EM and choose the best, as mclust does (Scrucca et al. 2016).

    Parameters
    ----------
    X : (n, d) array or DataFrame, in memory or in Dask; a Series or 1-D array is one column
    n_components : int or iterable of int, optional
        The counts to try. By default 1 to 9, and up to 40 where the data call for more; or with several `labels`, as
        many.
    covariance_types : str or iterable of str, optional
        By default all 14 structures, or E and V for one column.
    criterion : {"bic", "icl", "aic", "sabic"}
    family, transform, noise
        As for `GaussianMixture`. Lists widen the search to every combination, and add these columns to the table.
    staged : bool
        Whether to try the other combinations on a few structures first, and to leave the first one only for a clear
        lead: 20 points of the criterion for another transform, and 10 for another family or for noise, or more if
        much is noise. Models that trail far behind after a first round are then left at its rough fit.
    time_limit : float, optional
        The seconds after which the search stops, with the best model so far. That does not count as converged.
    n_init : int
        Fresh starts for each cell, which also starts from the solutions of neighbouring cells.
    tol : float
        As for `GaussianMixture`. The three leading cells get more starts, and a ten-thousandth of it.
    progress : bool
        Whether to show a progress bar in a terminal or notebook.
    random_state, labels, sample_weight, weight_type, heaps, prior, max_iter, n_jobs
        As for `GaussianMixture`.
    """
    reading = {"weight_type": weight_type, "heaps": heaps}
    source = Source.of(with_labels(as_pandas(X), labels), sample_weight, reading)
    named = len(source.groups)
    n_components = named if named > 1 and n_components is None else n_components
    counts = FIRST_COUNTS if n_components is None else as_list("n_components", n_components)
    counts = sorted({check_components(k) for k in counts})
    counts = [k for k in counts if k >= named] or counts
    types = CODES if covariance_types is None else as_list("covariance_types", covariance_types)
    check_choice("criterion", criterion, CRITERIA)
    check_integer("n_init", n_init)
    worker_count(n_jobs)
    arguments = {"family": family, "transform": transform, "noise": noise}
    choices = product(*(as_list(name, value) for name, value in arguments.items()))
    forms = [Form.of(*choice) for choice in choices]
    forms = list({tuple(form.labels.values()): form for form in forms}.values())  # Each only once
    most, rng = MOST_COUNTED if n_components is None else counts[-1], generator(random_state)
    options: dict[str, Any] = {"prior": prior, "tol": tol, "max_iter": max_iter}
    with deadline.time_limit(time_limit) as limit, workers(n_jobs) as mapper:
        searcher = Searcher(
            source,
            counts,
            most,
            types,
            criterion,
            n_init,
            options,
            rng,
            deadline.keeping_deadline(mapper),
            n_jobs,
            progress,
            staged,
        )
        outcomes = searcher.staged(forms) if staged else searcher.every(forms)
    options = options | reading | {"random_state": random_state, "n_jobs": n_jobs}
    labelled = any(map(_is_list, arguments.values()))
    search = search_of(outcomes, searcher, options, staged, labelled, limit.cut_short)
    for note in search.notes + search.best.notes_:
        warn(note)
    if search.best.n_clusters_ == most > counts[0]:
        search.notes.append("The best count is the largest that was tried, so a larger one may be better.")
    return search


def _is_list(value: Any) -> bool:
    by_column = isinstance(value, Mapping) or (isinstance(value, pd.Series) and value.index.inferred_type == "string")
    return isinstance(value, Iterable) and not isinstance(value, str) and not by_column


def as_list(name: str, value: Any) -> list[Any]:
    """An argument that is one value or several, as a list."""
    values = list(value) if _is_list(value) else [value]
    if not values:
        raise ValueError(f"{name} is empty.")
    return values
