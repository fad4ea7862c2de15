"""The rows that a command works on: a file in memory, or a folder of Parquet files that stays on disk."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.tables import listed
from bayesmix.files.columns import Measurements, measurements
from bayesmix.files.numbers import as_text
from bayesmix.files.tables import PARQUET, ReadOptions, from_frame, read_table

_BLOCK = 100_000  # Rows scored and written at a time
_SURVEYED_PARTS, _SURVEYED_ROWS = 20, 1000


@dataclass(frozen=True)
class Source:
    """Rows to fit or score.

    Attributes
    ----------
    found : Measurements
        The choice of columns. For a folder its data are only the rows from which the choice was made.
    folder : Dask DataFrame or None
    """

    found: Measurements
    n_rows: int
    folder: Any = None

    @property
    def columns(self) -> list[str]:
        return list(self.found.data)

    @property
    def data(self) -> Any:
        return self.found.data if self.folder is None else self.folder[self.columns]

    @property
    def weights(self) -> Any:
        weights = self.found.weights
        return weights if self.folder is None or weights is None else self.folder[weights.name]

    def blocks(self) -> Iterator[pd.DataFrame]:
        """The measurements a block at a time, indexed as ``found.data`` is."""
        if self.folder is None:
            yield from (self.found.data.iloc[first : first + _BLOCK] for first in range(0, self.n_rows, _BLOCK))
            return
        id_column = self.found.id_column
        for lazy in self.folder[self.columns + ([id_column] if id_column else [])].partitions:
            if len(part := lazy.compute()):
                yield part[self.columns].set_axis(as_text(part[id_column]) if id_column else part.index)

    def describe(self) -> list[str]:
        """Which columns are used, which are left out and why, and how the file was read."""
        lines = [f"Rows: {self.n_rows:,}", f"Columns used: {', '.join(self.columns)}"]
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
    options = ReadOptions(**{option.name: getattr(arguments, option.name) for option in fields(ReadOptions)})
    path = Path(arguments.file)
    if not path.is_dir():
        table = read_table(arguments.file, options)
    elif not any(file.suffix.lower() in PARQUET for file in path.rglob("*")):
        raise ValueError(f"{path} is a folder with no Parquet files. Give a file, or a folder of Parquet files.")
    elif gather:
        table = from_frame(_read_folder(path).compute(), options)
    else:
        return _open_folder(path, options, choice | {"id_column": arguments.id})
    found = measurements(table, id_column=arguments.id, **choice)
    return Source(found, len(found.data))


def scheduler(address: str | None) -> AbstractContextManager[object]:
    """While open, Dask works on the cluster at this address, or on this machine's threads if there is none."""
    if address is None:
        return nullcontext()
    _dask_dataframe()
    from distributed import Client

    return Client(address)


def _dask_dataframe() -> Any:
    try:
        import dask.dataframe
    except ImportError as error:
        message = "A folder of Parquet files needs Dask. In bayesmix's source folder, run: pip install '.[dask]'"
        raise ValueError(message) from error
    return dask.dataframe


def _read_folder(path: Path) -> Any:
    frame = _dask_dataframe().read_parquet(path.resolve())
    return frame if frame.index.name in (None, *frame.columns) else frame.reset_index()


def _open_folder(path: Path, options: ReadOptions, choice: dict[str, Any]) -> Source:
    if options.missing or options.skip_rows:
        raise ValueError("--missing and --skip-rows do not apply to a folder of Parquet files, which is read as it is.")
    frame = _read_folder(path)
    spread: Sequence[int] = np.unique(np.linspace(0, frame.npartitions - 1, _SURVEYED_PARTS).astype(int)).tolist()
    sample = frame.partitions[spread].map_partitions(pd.DataFrame.head, _SURVEYED_ROWS).compute()
    table = from_frame(sample.reset_index(drop=True), options)
    found = measurements(table, **choice)
    frame = frame.rename(columns=dict(zip(frame.columns, table.cells, strict=True)))
    if text := [name for name in found.data if frame.dtypes[name].kind not in "iuf"]:
        raise ValueError(f"Column {listed(text)} is not stored as numbers. Convert it, or leave it out with --exclude.")
    note = f"The columns were chosen from the first rows of {len(spread)} of the {frame.npartitions} partitions."
    return Source(replace(found, notes=[note]), len(frame), frame)
