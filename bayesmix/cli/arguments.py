"""The commands and their options. docs/command-line.md is their manual."""

import argparse
import codecs
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from bayesmix import __version__
from bayesmix.cli.terminal import BAD_USAGE

METHODS = ("nuts", "advi", "fullrank_advi", "em")
WEIGHT_PRIORS = ("dirichlet_process", "sparse_dirichlet", "dirichlet_distribution")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_USAGE, f"bayesmix: error: {message}. See '{self.prog} --help'.\n")


def _checked[T](convert: Callable[[str], T], holds: Callable[[T], object], wanted: str) -> Callable[[str], T]:
    def parse(text: str) -> T:
        try:
            if holds(value := convert(text)):
                return value
        except (ValueError, LookupError):
            pass
        raise argparse.ArgumentTypeError(f"expected {wanted}, not {text!r}")

    return parse


def _span(text: str) -> range:
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def _name(text: str) -> str:
    return text.lower().replace("-", "_")


def _structure(text: str) -> str:
    return text.upper() if re.fullmatch("(?i)[eiv]{1,3}", text) else text.lower()


def _named_kind(text: str) -> tuple[str, str | float]:
    name, _, kind = text.rpartition("=")
    return name, kind.lower() if kind.lower() in ("auto", "none", "log", "power") else float(kind)


_transform = _checked(_named_kind, lambda pair: pair[1] == pair[1], "none, log, power or a number, perhaps after NAME=")
_NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}
_count = _checked(int, lambda value: value > 0, "a whole number above 0")
_whole = _checked(int, lambda value: value >= 0, "a whole number, 0 or more")
_jobs = _checked(int, bool, "a whole number other than 0")
_positive = _checked(float, lambda value: 0 < value < math.inf, "a number above 0")
_probability = _checked(float, lambda value: 0 < value < 1, "a number between 0 and 1, such as 0.95")
_counts = _checked(_span, lambda span: span and span[0] > 0, "a count or a range, such as 3 or 1-9")
_encoding = _checked(str, codecs.lookup, "an encoding, such as utf-8 or cp1251")
_delimiter = _checked(
    lambda text: _NAMED_DELIMITERS.get(text, text),
    lambda text: len(text) == 1 and text not in '"\r\n',
    "one character, 'tab' or 'space'",
)


def build_parser() -> argparse.ArgumentParser:
    """The parser of ``bayesmix fit`` and ``bayesmix predict``."""
    parser = _Parser(prog="bayesmix", description="Cluster the rows of a table with Gaussian mixtures.")
    parser.add_argument("--version", action="version", version=f"bayesmix {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="{fit,predict}")

    fit = commands.add_parser(
        "fit",
        help="find clusters by EM and by Bayesian inference",
        usage="%(prog)s FILE [options]",
        description="Search for the best mixture by EM, then fit a Bayesian one that also weighs up how many clusters "
        "there are. Writes memberships.csv, summary.json, report.html and the saved fits. Exits with status 3 if a "
        "fit did not converge.",
    )
    _add_file(fit)
    add = fit.add_argument
    add("--exclude", nargs="+", action="extend", default=[], metavar="NAME", help="columns to leave out")
    add("--known", metavar="NAME", help="a column of known groups, for the report to set beside the clusters")
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "NAME"}
    add("--categorical", **several, help="columns of text or codes to cluster on as categories")
    add("--labels", metavar="NAME", help="a column of known clusters, in which the rows that have one stay")
    add("--outcome", dest="outcomes", **several, help="columns to compare between the clusters, and not to cluster on")
    add("--covariates", **several, help="columns on which to regress membership, and not to cluster on")
    add("--numeric", **several, help="outcomes or covariates to take as numbers, though the file calls them codes")
    add("--title", metavar="TEXT", help="the report's heading (default: the file's name)")
    add("--out", type=Path, default=Path("bayesmix-results"), metavar="DIR", help="default: %(default)s")
    add("--seed", type=_whole, metavar="N", help="repeats a result (default: drawn, and printed)")
    add("--method", "--inference", type=_name, choices=METHODS, help="nuts by default; em skips the Bayesian fit")
    add("--no-report", action="store_true", help="do not write report.html")
    add("--time-limit", type=_positive, metavar="SECONDS", help="for the whole job; a fit that is cut short says so")
    _add_form(fit)
    _add_search(fit)
    _add_bayes(fit)
    _add_reading(fit)

    predict = commands.add_parser(
        "predict",
        help="score new rows with a saved fit",
        usage="%(prog)s FIT FILE [options]",
        description="Give each row's cluster, membership probabilities and log density, as CSV. "
        "Columns are matched by name.",
    )
    predict.add_argument("fit", type=Path, metavar="FIT", help="a saved fit, or a folder that 'bayesmix fit' wrote")
    _add_file(predict)
    predict.add_argument("--out", type=Path, metavar="CSV", help="default: standard output")
    _add_reading(predict)
    return parser


def _add_file(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="text, Excel, Parquet, Stata, SPSS or SAS; a Parquet folder; - for standard input")
    add("--columns", nargs="+", action="extend", metavar="NAME", help="columns to use (default: the measurements)")
    add("--id", metavar="NAME", help="the column that names the rows")
    add("--overwrite", action="store_true", help="replace earlier results")
    add("--ci-prob", type=_probability, default=0.95, metavar="P", help="of credible intervals (default: %(default)s)")
    add("--jobs", type=_jobs, default=-1, metavar="N", help="cores to use (default: all)")


def _add_form(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the clusters' form, in both fits (default: chosen by the search)").add_argument
    add("--family", type=_name, choices=("auto", "gaussian", "t"), help="t has heavy tails")
    add(
        "--transform",
        action="append",
        type=_transform,
        metavar="[NAME=]KIND",
        help="none, log, power (learnt) or a Box-Cox power, for skewed columns; with NAME=, for one column",
    )
    add("--noise", action=argparse.BooleanOptionalAction, help="a uniform component for stray rows, labelled -1")
    add(
        "--no-heaps",
        dest="heaps",
        action="store_false",
        help="take repeated values, such as -999 or a ceiling, as they are",
    )


def _add_search(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the EM search").add_argument
    add("--em-components", nargs="+", type=_counts, metavar="K", help="default: 1-9, and up to 40 if need be")
    add("--em-structures", nargs="+", type=_structure, metavar="CODE", help="default: all 14, or E and V")
    add("--criterion", type=_name, choices=("bic", "icl", "aic", "sabic"), default="bic", help="default: %(default)s")
    add("--em-prior", action="store_true", help="regularise with a conjugate prior, where plain EM is singular")
    add("--em-max-iter", type=_count, default=1000, metavar="N", help="the most passes of a run (default: %(default)s)")
    add("--weights", metavar="NAME", help="a column of frequencies or, with --method em, sampling weights")
    add(
        "--weight-type",
        type=_name,
        choices=("auto", "frequency", "sampling"),
        default="auto",
        help="how to read --weights (default: whole numbers as frequencies, and others as sampling weights)",
    )
    add("--scheduler", metavar="ADDRESS", help="a Dask scheduler, for a folder of Parquet files")


def _add_bayes(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the Bayesian fit").add_argument
    add(
        "--structure",
        "--covariance-type",
        type=_structure,
        metavar="CODE",
        help="EII VII EEI VEI EVI VVI EEE VEE EVE VVE EEV VEV EVV VVV, E or V; or best, for EM's choice "
        "(default: VVV, or a leaner one if rows are few)",
    )
    add("--weight-prior", type=_name, choices=WEIGHT_PRIORS, help=f"default: {WEIGHT_PRIORS[0]}")
    add(
        "--components",
        type=_count,
        metavar="K",
        help="the most clusters (default: 10 or more); under dirichlet_distribution, their number (default: EM's)",
    )
    add("--concentration", nargs="+", type=_positive, metavar="A", help="a number, or a gamma prior's shape and rate")
    add("--covariance-prior", type=_name, choices=("wishart", "lkj"), help="default: wishart")
    add("--level-prior", type=_positive, metavar="A", help="the Dirichlet parameter of categories' levels")
    add("--sensitivity", action="store_true", default=None, help="refit under other priors, and report the counts")
    add("--draws", type=_count, metavar="N", help="draws kept from each chain")
    add("--tune", type=_whole, metavar="N", help="tuning iterations of each chain")
    add("--chains", type=_count, metavar="N", help="number of chains")
    add("--nuts-every", type=_count, metavar="N", help="one draw in N has a NUTS transition; 1 for all")
    add("--target-accept", type=_probability, metavar="P", help="raise it if NUTS diverges")
    add("--max-iter", type=_count, metavar="N", help="the most ADVI steps for one start")
    add("--batch-size", type=_count, metavar="N", help="rows in an ADVI minibatch")


def _add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading the file (seldom needed)").add_argument
    add("--missing", nargs="+", action="extend", default=[], metavar="WORD", help="more marks of a missing cell")
    add("--sheet", metavar="NAME", help="the workbook's sheet (default: the first visible one with data)")
    add("--header-row", type=_whole, metavar="N", help="the row that holds the names, or 0 for none")
    add("--skip-rows", nargs="+", action="extend", type=_count, default=[], metavar="N", help="rows to pass over")
    add("--delimiter", type=_delimiter, metavar="CHAR", help="one character, 'tab' or 'space'")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", type=_encoding, metavar="NAME", help="if it is not UTF-8, Windows-1252 or marked UTF-16")
