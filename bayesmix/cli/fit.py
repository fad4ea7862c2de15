"""``bayesmix fit``: a file and options in; `analyze`; text and a folder of results out."""

import json
import sys
from argparse import Namespace
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from bayesmix.analysis.job import analyze
from bayesmix.analysis.result import Analysis
from bayesmix.cli.folder import FITS, MEMBERSHIPS, REPORT, RESULTS, SO_FAR, SUMMARY, ResultsFolder
from bayesmix.cli.inputs import protect_inputs
from bayesmix.cli.source import Source, open_source, scheduler
from bayesmix.cli.terminal import NOT_CONVERGED, OK, say, tell
from bayesmix.core.arguments import seed_of
from bayesmix.core.notices import quietly
from bayesmix.core.progress import progress_in_lines
from bayesmix.files.codebooks import with_codebook
from bayesmix.files.fits import save
from bayesmix.files.writing import atomic_path, write_csv
from bayesmix.results import answers
from bayesmix.results.memberships import flattened

# The options that go to `analyze`, with its names for them.
_BAYES_OPTIONS = {
    "structure": "covariance_type",
    "weight_prior": "weight_concentration_prior_type",
    "components": "n_components",
    "concentration": "weight_concentration_prior",
    "covariance_prior": "covariance_prior_type",
    **{name: name for name in ("level_prior", "sensitivity")},
    **{name: name for name in ("draws", "tune", "chains", "nuts_every", "target_accept", "max_iter", "batch_size")},
}
_OPTIONS = _BAYES_OPTIONS | {"method": "inference", "seed": "random_state", "jobs": "n_jobs"}
_OPTIONS |= {name: name for name in ("em_components", "em_structures", "em_prior", "em_max_iter", "criterion", "noise")}
_OPTIONS |= {name: name for name in ("weight_type", "ci_prob", "family", "transform", "time_limit", "heaps")}
_CHOICES = ("columns", "exclude", "weights", "known", "labels", "categorical", "outcomes", "covariates", "numeric")
_SPELLING = {name: f"--{option.replace('_', '-')}" for option, name in _OPTIONS.items()}
_SPELLING |= {"sample_weight": "--weights", "search.table": SUMMARY, "heaps=False": "--no-heaps"}


def run(arguments: Namespace) -> int:
    _complete(arguments)
    protect_inputs(
        [sys.stdout, *(arguments.out / place / name for place in ("", SO_FAR) for name in RESULTS)], arguments.file
    )
    folder = ResultsFolder(arguments.out, arguments.overwrite)
    try:
        # What would be warned of is printed with the answer.
        with scheduler(arguments.scheduler), quietly(), progress_in_lines(tell):
            converged = _run(arguments, folder).converged
    except KeyboardInterrupt:
        raise KeyboardInterrupt(folder.outcome) from None
    if not converged:
        tell("The fit did NOT converge, so do not rely on these results. The diagnostics say what to do.")
    return OK if converged else NOT_CONVERGED


def _run(arguments: Namespace, folder: ResultsFolder) -> Analysis:
    title = "Standard input" if arguments.file == "-" else Path(arguments.file).resolve().name
    choice = {name: getattr(arguments, name) for name in _CHOICES}
    source = open_source(arguments, gather=arguments.method != "em", **choice)
    say(f"== {title} ==", *source.describe(), f"Seed: {arguments.seed}")
    if source.folder is not None:
        say("The rows stay on disk, for EM alone. --method nuts or advi gathers them, for Bayes and the report.")
    given = {name: value for option, name in _OPTIONS.items() if (value := getattr(arguments, option)) is not None}
    given |= {"known": source.found.known, "sample_weight": source.weights, "spelling": _SPELLING}
    given |= {"outcomes": source.found.outcomes, "covariates": source.found.covariates}
    about: dict[str, Any] = {"notes": source.found.notes, "left_out": source.found.left_out}
    heading = {"file": title, "id_column": source.found.id_column, "columns_left_out": about["left_out"]}
    heading |= {"notes": about["notes"]}

    def keep_the_search(so_far: Analysis) -> None:
        say(answers.choice_text(so_far))
        if arguments.method != "em":
            with (meantime := folder.for_the_meantime()).staged() as stage:
                _write(replace(so_far, outcomes=None, covariates=None), source, heading | {"finished": False}, stage)
                meantime.publish()
                folder.outcome = f"EM's results are in {meantime.path}."
            say(f"{folder.outcome} The Bayesian fit follows.")

    try:
        with folder.reserved(_size_of_results(arguments, source)):
            analysis = analyze(source.data, on_search=keep_the_search, **given)
    except (ValueError, MemoryError, FloatingPointError) as error:
        raise ValueError(f"{str(error) or 'Out of memory.'} {folder.outcome}") from error
    say(answers.fits_text(analysis))
    written = [MEMBERSHIPS, SUMMARY, *(FITS[name] for name in analysis.fits)]
    with folder.staged() as stage:
        _write(analysis, source, heading | {"finished": True}, stage)
        folder.publish()
        folder.drop_the_meantime()
        if analysis.findings:
            say(answers.findings_text(analysis))
        say(answers.rows_text(analysis), "'row' counts the rows of data from 1.")
        # The report comes after the other results are in place, so that nothing that stops it can cost the fits.
        if source.folder is None and not arguments.no_report:
            try:
                with folder.added(REPORT) as path:
                    analysis.write_report(path, title=arguments.title or title, **about)
            except (OSError, ValueError, MemoryError) as error:
                raise ValueError(f"{folder.outcome} {error}") from error
            written.insert(0, REPORT)
    say(f"Wrote {', '.join(written)} in {folder.path}")
    return analysis


def _write(analysis: Analysis, source: Source, heading: dict[str, Any], stage: Path) -> None:
    """Write the fits, the memberships and the summary."""
    for name, fit in analysis.fits.items():
        save(with_codebook(fit, source.found.codebook), stage / FITS[name])
    write_csv(map(flattened, analysis.membership_blocks(source.blocks())), stage / MEMBERSHIPS)
    with atomic_path(stage / SUMMARY) as temporary:
        text = json.dumps(heading | analysis.to_dict(), indent=2, ensure_ascii=False)
        temporary.write_text(text + "\n", encoding="utf-8")


def _complete(arguments: Namespace) -> None:
    """Fill in the defaults that depend on other options, and refuse options that would have no effect."""
    is_folder = Path(arguments.file).is_dir()
    bayesian = [_SPELLING[name] for option, name in _BAYES_OPTIONS.items() if getattr(arguments, option) is not None]
    arguments.method = arguments.method or ("em" if is_folder else "nuts")
    if arguments.method == "em" and bayesian:
        raise ValueError(
            f"{bayesian[0]} belongs to the Bayesian fit, which needs --method nuts, advi or fullrank_advi here. "
            "The search takes --em-structures and --em-components."
        )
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
    if kinds := dict(arguments.transform or {}):
        if "" in kinds and len(kinds) > 1:
            raise ValueError("--transform takes one kind for all columns, or NAME=KIND for each of some; not both.")
        arguments.transform = kinds.get("", kinds)
    arguments.most_clusters = max(span[-1] for span in arguments.em_components or [[10]])
    arguments.em_components = arguments.em_components and chain.from_iterable(arguments.em_components)
    arguments.seed = seed_of(arguments.seed)


def _size_of_results(arguments: Namespace, source: Source) -> int:
    """A generous estimate of the bytes that the results will take."""
    d, clusters = len(source.columns), arguments.most_clusters
    per_row, fixed = 60 + 9 * clusters, 5_000_000 + 40 * clusters * d * d
    if arguments.method != "em":
        components = arguments.components or 10
        per_row += 80 + 8 * d + 27 * components
        per_draw = 20 * (arguments.chains or 4) * components * (d + 1) ** 2
        fixed += arguments.draws * per_draw if arguments.draws else min(1000 * per_draw, 1_500_000_000)
    return fixed + per_row * source.n_rows
