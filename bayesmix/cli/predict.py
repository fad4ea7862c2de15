"""``bayesmix predict``: the memberships of new rows under saved fits."""

import io
import sys
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pandas as pd

from bayesmix.cli.folder import FITS, at_rest, version_of
from bayesmix.cli.inputs import protect_inputs
from bayesmix.cli.source import open_new_rows
from bayesmix.cli.terminal import NOT_CONVERGED, OK, reader_may_leave, tell
from bayesmix.core.display import listed
from bayesmix.files.fits import load
from bayesmix.files.writing import real_path, stream_csv, write_csv
from bayesmix.results.memberships import flattened, memberships_of


def run(arguments: Namespace) -> int:
    saved = [arguments.fit, *(arguments.fit / name for name in FITS.values())]
    protect_inputs([arguments.out or sys.stdout], arguments.file, *saved)
    if arguments.out and real_path(arguments.out).is_file() and not arguments.overwrite:
        raise ValueError(f"{arguments.out} exists. Choose another --out, or replace it with --overwrite.")
    fits = _load(arguments.fit, arguments.jobs)
    first = next(iter(fits.values()))
    names = list(getattr(first, "feature_names_in_", []))
    if not names and not arguments.columns:
        raise ValueError(
            f"The fit was made without column names. Name its {first.n_features_in_} columns in order with --columns."
        )
    source = open_new_rows(arguments, first.header_, arguments.columns or names)
    if sorted(source.columns) == sorted(names) and source.columns != names:
        raise ValueError(f"--columns must follow the fit's order, {listed(names)}. Leave it out to match by name.")
    for line in source.describe():
        tell(line)
    atypical = []

    def scored(block: pd.DataFrame) -> pd.DataFrame:
        values = first.read_rows(block.set_axis(names or range(block.shape[1]), axis=1))[0]
        table = memberships_of(fits, values, block.index, arguments.ci_prob, new=True)
        atypical.append(table["atypical"].sum())
        return flattened(table)

    blocks = map(scored, source.blocks())
    if arguments.out:
        before = version_of(real_path(arguments.out))
        try:
            write_csv(blocks, arguments.out, arguments.overwrite)
        except KeyboardInterrupt:
            is_written = version_of(real_path(arguments.out)) != before
            raise KeyboardInterrupt(f"The results are in {arguments.out}." if is_written else "") from None
        tell(f"Wrote {arguments.out}")
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        with reader_may_leave():
            stream_csv(blocks, sys.stdout)
    if far := sum(atypical):
        tell(
            f"warning: {far:,} of {source.n_rows:,} rows are atypical, far from every cluster, so their memberships "
            "mean little. Check their units and values; the column 'atypical' marks them."
        )
    if all(fit.converged_ for fit in fits.values()):
        return OK
    tell("The saved fit did NOT converge, so do not rely on these results.")
    return NOT_CONVERGED


def _load(path: Path, n_jobs: int) -> dict[str, Any]:
    """The fit in a file, or the fits in a folder of results, under the keys "em" and "bayes"."""
    with at_rest(path) if path.is_dir() else nullcontext():
        paths = [path / name for name in FITS.values() if (path / name).exists()] if path.is_dir() else [path]
        fits = [load(path).set_params(n_jobs=n_jobs) for path in paths]
    if not fits:
        raise ValueError(f"The folder {path} holds no saved fit ({' or '.join(FITS.values())}).")
    if len({repr(fit.header_._replace(naming=0)) for fit in fits}) > 1:
        raise ValueError(f"The fits in {path} have different columns. Give the file of one of them.")
    return {fit.method: fit for fit in fits}
