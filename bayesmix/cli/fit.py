"""``bayesmix fit``: from a file to both answers and a folder of results."""

import json
import secrets
import sys
from argparse import Namespace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesmix import __version__
from bayesmix.cli import answers
from bayesmix.cli.folder import FITS, MEMBERSHIPS, REPORT, RESULTS, SUMMARY, ResultsFolder
from bayesmix.cli.inputs import protect_inputs
from bayesmix.cli.memberships import Tally, membership_blocks
from bayesmix.cli.source import Source, open_source, scheduler
from bayesmix.cli.terminal import NOT_CONVERGED, OK, say, tell
from bayesmix.core.notices import quietly
from bayesmix.em.search import Search, select
from bayesmix.em.stages import FIRST_COUNTS
from bayesmix.files.fits import save
from bayesmix.files.writing import atomic_path, write_csv

if TYPE_CHECKING:
    from bayesmix.bayes.estimator import BayesianGaussianMixture

# The options of the Bayesian fit, with the estimator's names for them.
_BAYES_OPTIONS = {
    "structure": "covariance_type",
    "weight_prior": "weight_concentration_prior_type",
    "components": "n_components",
    "concentration": "weight_concentration_prior",
    "covariance_prior": "covariance_prior_type",
    **{name: name for name in ("draws", "tune", "chains", "target_accept", "max_iter", "batch_size")},
}


def run(arguments: Namespace) -> int:
    _settle(arguments)
    protect_inputs([sys.stdout, *(arguments.out / name for name in RESULTS)], arguments.file)
    folder = ResultsFolder(arguments.out, arguments.overwrite)
    try:
        return _run(arguments, folder)
    except KeyboardInterrupt:
        raise KeyboardInterrupt(folder.outcome) from None


def _run(arguments: Namespace, folder: ResultsFolder) -> int:
    with scheduler(arguments.scheduler):
        choice = {name: getattr(arguments, name) for name in ("columns", "exclude", "weights", "known")}
        source = open_source(arguments, gather=arguments.method != "em", **choice)
        say(f"== {_title(arguments)} ==", *source.describe(), f"Seed: {arguments.seed}")
        if source.folder is not None:
            say("The rows stay on disk, for EM alone. --method nuts or advi gathers them, for Bayes and the report.")
        bayes = None if arguments.method == "em" else _bayesian(arguments, source)
        with folder.reserved(_size_of_results(arguments, source, bayes)):
            search = _search(arguments, source)
            say(*answers.em_text(search))
            if bayes is not None:
                _fit_bayesian(bayes, arguments, source, search)
                say(*answers.bayes_text(bayes, arguments.ci_prob))
        fits = {"em": search.best} | ({} if bayes is None else {"bayes": bayes})
        written = [MEMBERSHIPS, SUMMARY, *(FITS[name] for name in fits)]
        with folder.staged() as stage:
            tally = _write_results(stage, arguments, source, search, fits)
            folder.publish()
            say(*answers.rows_text(tally))
            if source.folder is None and not arguments.no_report:
                _write_report(folder, arguments, source, search, bayes)
                written.insert(0, REPORT)
    say(f"Wrote {', '.join(written)} in {folder.path}")
    if all(fit.converged_ for fit in fits.values()):
        return OK
    tell("The fit did NOT converge, so do not rely on these results. The diagnostics say what to do.")
    return NOT_CONVERGED


def _title(arguments: Namespace) -> str:
    return "Standard input" if arguments.file == "-" else Path(arguments.file).resolve().name


def _settle(arguments: Namespace) -> None:
    """Fill in the defaults that depend on other options, and refuse options that would have no effect."""
    is_folder = Path(arguments.file).is_dir()
    bayesian = [f"--{name.replace('_', '-')}" for name in _BAYES_OPTIONS if getattr(arguments, name) is not None]
    arguments.method = arguments.method or ("em" if is_folder else "nuts")
    if arguments.method == "em" and bayesian:
        raise ValueError(
            f"{bayesian[0]} belongs to the Bayesian fit, which needs --method nuts, advi or fullrank_advi here. "
            "The search takes --em-structures and --em-components."
        )
    if arguments.weights and arguments.method != "em":
        raise ValueError("The Bayesian fit takes no weights. Add --method em, or repeat the rows in the file.")
    if arguments.weight_type != "auto" and not arguments.weights:
        raise ValueError("--weight-type says how to read --weights, which were not given.")
    if arguments.known and (arguments.no_report or (is_folder and arguments.method == "em")):
        raise ValueError("--known is for the report, which this run does not write. Use --exclude for that column.")
    if arguments.scheduler and not is_folder:
        raise ValueError("--scheduler is for a folder of Parquet files.")
    if arguments.concentration is not None:
        if len(values := arguments.concentration) > 2:
            raise ValueError("--concentration takes one number, or the shape and rate of a gamma prior.")
        arguments.concentration = tuple(values) if len(values) == 2 else values[0]
    if arguments.seed is None:
        arguments.seed = secrets.randbelow(10**6)


def _bayesian(arguments: Namespace, source: Source) -> "BayesianGaussianMixture":
    """The unfitted estimator, checked against the data so that a wrong option fails before the search."""
    from bayesmix.bayes.estimator import BayesianGaussianMixture

    given = {name: value for option, name in _BAYES_OPTIONS.items() if (value := vars(arguments)[option]) is not None}
    if arguments.structure == "best":
        del given["covariance_type"]
    bayes = BayesianGaussianMixture(
        **given, inference=arguments.method, random_state=arguments.seed, n_jobs=arguments.jobs
    )
    if arguments.structure != "best":
        bayes.resolve_priors(source.data)
    return bayes


def _search(arguments: Namespace, source: Source) -> Search:
    with quietly():  # The notes are printed with the answer.
        return select(
            source.data,
            arguments.em_components and chain.from_iterable(arguments.em_components),
            arguments.em_structures,
            arguments.criterion,
            arguments.seed,
            sample_weight=source.weights,
            weight_type=arguments.weight_type,
            noise=arguments.noise,
            prior="conjugate" if arguments.em_prior else None,
            max_iter=arguments.em_max_iter,
            n_jobs=arguments.jobs,
        )


def _fit_bayesian(bayes: "BayesianGaussianMixture", arguments: Namespace, source: Source, search: Search) -> None:
    if arguments.structure == "best":
        bayes.set_params(covariance_type=search.best.structure_)
    if arguments.components is None:
        count = search.best.n_clusters_
        if arguments.weight_prior == "dirichlet_distribution":
            bayes.set_params(n_components=count)
        elif count >= bayes.n_components:  # The truncation would cut the count off.
            bayes.set_params(n_components=count + 5)
    with quietly():  # The diagnostics are printed in full.
        bayes.fit(source.data)


def _size_of_results(arguments: Namespace, source: Source, bayes: "BayesianGaussianMixture | None") -> int:
    """A generous estimate of the bytes that the results will take."""
    d, clusters = len(source.columns), max(span[-1] for span in arguments.em_components or [FIRST_COUNTS])
    per_row, fixed = 60 + 9 * clusters, 5_000_000 + 40 * clusters * d * d
    if bayes is not None:
        per_row += 80 + 8 * d + 27 * bayes.n_components
        fixed += 10 * bayes.chains * bayes.draws * bayes.n_components * (d + 1) ** 2
    return fixed + per_row * source.n_rows


def _write_results(stage: Path, arguments: Namespace, source: Source, search: Search, fits: dict[str, Any]) -> Tally:
    for name, fit in fits.items():
        save(fit, stage / FITS[name])
    tally = Tally(list(fits), len(source.columns))
    write_csv(map(tally.add, membership_blocks(source, fits, arguments.ci_prob)), stage / MEMBERSHIPS)
    summary = {
        "bayesmix_version": __version__,
        "file": _title(arguments),
        "seed": arguments.seed,
        "converged": all(fit.converged_ for fit in fits.values()),
        "n_rows": source.n_rows,
        "columns": source.columns,
        "columns_left_out": source.found.left_out,
        "id_column": source.found.id_column,
        "notes": source.found.notes,
        "em": answers.em_record(search),
        "bayes": answers.bayes_record(fits["bayes"], arguments.ci_prob) if "bayes" in fits else None,
        "rows_by_cluster": answers.records(tally.counts().reset_index()),
        "most_uncertain_rows": answers.records(tally.uncertain),
    }
    with atomic_path(stage / SUMMARY) as temporary:
        temporary.write_text(json.dumps(summary, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    return tally


def _write_report(
    folder: ResultsFolder, arguments: Namespace, source: Source, search: Search, bayes: "BayesianGaussianMixture | None"
) -> None:
    """The report comes after the other results are in place, so that nothing that stops it can cost the fits."""
    try:
        with folder.added(REPORT) as path:
            from bayesmix.report.page import write_report

            write_report(
                path,
                source.data,
                search=search,
                bayes=bayes,
                title=_title(arguments),
                notes=source.found.notes,
                left_out=source.found.left_out,
                known=source.found.known,
                sample_weight=source.weights,
                ci_prob=arguments.ci_prob,
                seed=arguments.seed,
            )
    except (OSError, ValueError, MemoryError) as error:
        raise ValueError(f"{folder.outcome} {error}") from error
