"""The rows that a command works on: a file in memory, or a folder of Parquet files that stays on disk."""

from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, fields, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayesmix.core.display import listed
from bayesmix.data.codebook import Entry
from bayesmix.data.labels import Header
from bayesmix.data.tables import with_labels
from bayesmix.files.columns import Measurements, measurements, new_rows
from bayesmix.files.formats import read_file
from bayesmix.files.numbers import as_text, stated_missing
from bayesmix.files.tables import FileTable, ReadOptions
from bayesmix.results.memberships import blocks_of

if TYPE_CHECKING:
    from bayesmix.files.parquet import ParquetFolder


@dataclass(frozen=True)
class Source:
    """Rows to fit or score.

    Attributes
    ----------
    found : Measurements
        The choice of columns. For a folder its data are only the rows from which the choice was made.
    n_rows : int
    folder : ParquetFolder or None
    missing : dict
        The marks of a missing cell in each of a folder's columns, which apply as its rows are read.
    """

    found: Measurements
    n_rows: int
    folder: "ParquetFolder | None" = None
    missing: dict[str, Entry] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return list(self.found.data)

    @property
    def data(self) -> Any:
        """A pandas DataFrame with any known labels, or for a folder a Dask one."""
        if self.folder is None:
            return with_labels(self.found.data, self.found.labels)
        return self.folder.lazy(self.columns, self.missing)

    @property
    def weights(self) -> Any:
        """None, or a Series of the same kind as ``data``."""
        weights = self.found.weights
        if self.folder is None or weights is None:
            return weights
        return self.folder.lazy([weights.name], self.missing)[weights.name]

    def blocks(self) -> Iterator[pd.DataFrame]:
        """The measurements a block at a time, indexed by any id and by ``row``, which counts the rows from 1."""
        done, name = 0, self.found.id_column
        parts: Iterable[Any] = blocks_of(self.data) if self.folder is None else self.folder.pieces
        for part in parts:
            block = part if self.folder is None else part.numbers(self.columns, self.missing)
            index = pd.RangeIndex(done + 1, (done := done + len(block)) + 1, name="row")
            if name:
                ids = block.index if self.folder is None else as_text(part.read([name])[name])
                index = pd.MultiIndex.from_arrays([ids, index], names=[name, "row"])
            yield block.set_axis(index)

    def describe(self) -> list[str]:
        """Which columns are used, which are left out and why, and how the file was read."""
        lines = [f"Rows: {self.n_rows:,}", f"Columns used: {', '.join(self.columns)}"]
        if categorical := [*self.found.data.select_dtypes("category")]:
            lines.append(f"Of these, categorical: {', '.join(categorical)}")
        left_out = [f"{name} ({reason})" for name, reason in self.found.left_out.items()]
        if left_out:
            lines.append(f"Columns left out: {', '.join(left_out)}")
        if self.found.id_column:
            lines.append(f"Rows are named by: {self.found.id_column}")
        absent = self.found.data.isna()
        if self.folder is None and (incomplete := absent.any(axis=1).sum()):
            lines.append(f"Rows with missing cells: {incomplete:,}; all are kept.")
            if (blank := absent.index[absent.all(axis=1)]).size:
                lines.append(f"Rows with no measurement, whose memberships are just the weights: {listed(blank)}")
        return lines + self.found.notes


def open_source(arguments: Namespace, gather: bool = False, **choice: Any) -> Source:
    """Read the command's FILE. ``choice`` goes to `measurements`; ``gather`` brings a folder's rows into memory."""
    # Only numbers are read a partition at a time.
    gather = gather or any(choice.get(name) for name in ("categorical", "labels", "outcomes", "covariates"))
    read = partial(measurements, id_column=arguments.id, **choice)
    return _open(arguments.file, _options(arguments), read, gather, choosing=choice.get("columns") is None)


def open_new_rows(arguments: Namespace, fitted: Header, columns: list[str]) -> Source:
    """Read the command's FILE for a fit, whose own columns these stand for."""
    read = partial(new_rows, fitted=fitted, columns=columns, id_column=arguments.id)
    levels = [str(level) for own in fitted.categories.values() for level in own]
    options = replace(_options(arguments), names=columns, levels=levels)
    return _open(arguments.file, options, read, gather=bool(fitted.categories), choosing=False)


def _options(arguments: Namespace) -> ReadOptions:
    names = [option.name for option in fields(ReadOptions)]
    return ReadOptions(**{name: value for name, value in vars(arguments).items() if name in names})


def _open(
    path: str, options: ReadOptions, read: Callable[[FileTable], Measurements], gather: bool, choosing: bool
) -> Source:
    """What `read` finds in a file or a folder. `choosing` says whether it has to choose the columns."""
    if not Path(path).is_dir():
        found = read(read_file(path, options))
        return Source(found, len(found.data))

    from bayesmix.files.parquet import ParquetFolder

    folder = ParquetFolder.open(Path(path))
    if gather or options.skip_rows:
        found = read(folder.gather(options))
        return Source(found, len(found.data))
    _require_dask()
    survey = folder.survey(options, choosing)
    found = read(survey)
    if len(found.data) < len(survey.cells):
        raise ValueError(f"The last row in {path} holds totals. Remove it, or pass --skip-rows {folder.n_rows}.")
    names = [*found.data, *([] if found.weights is None else [found.weights.name])]
    for name in names:
        if file := folder.not_numeric.get(name):
            raise ValueError(
                f"Column {name!r} is not stored as numbers in {file}. Convert it, or leave it out with --exclude."
            )
    missing = dict.fromkeys(names, stated_missing(options.missing)) if options.missing else {}
    return Source(found, folder.n_rows, folder, missing)


def scheduler(address: str | None) -> AbstractContextManager[object]:
    """While open, Dask works on the cluster at this address, or on this machine's threads if there is none."""
    if address is None:
        return nullcontext()
    _require_dask()
    from distributed import Client

    return Client(address)


def _require_dask() -> None:
    if not find_spec("dask"):
        raise ValueError(
            "A folder of Parquet files needs Dask. In bayesmix's source folder, run: pip install '.[dask]'"
        )
