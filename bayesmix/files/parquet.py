"""Parquet files, and folders of them as Spark, Hive, Dask and Arrow leave them.

A folder is described by its files alone. A summary in ``_metadata`` goes stale when a file is added or replaced, and
the first file need not have every column.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from bayesmix.core.display import listed
from bayesmix.data.codebook import Entry, is_missing
from bayesmix.files.numbers import as_text, stated_missing
from bayesmix.files.tables import FileTable, ReadOptions, reading, tidy_name

_KIND = "a Parquet file"
_PIECE_ROWS = 1_000_000  # A larger file is cut between its row groups.
_SURVEYED_PIECES, _SURVEYED_ROWS = 20, 10_000
_TELLING_VALUES = 12  # One more than the longest rating scale has


def read_parquet(raw: bytes, name: str, options: ReadOptions) -> FileTable:
    """The table in one Parquet file's bytes."""
    with reading(name, _KIND):
        file = pq.ParquetFile(pa.BufferReader(raw))
        frame = _to_frame(_with_index(file.read(), file.schema_arrow, 0))
    return FileTable.from_frame(frame, options)


def _with_index(rows: pa.Table, schema: pa.Schema, first: int) -> pa.Table:
    """The rows with a pandas index as their first columns, unless it is unnamed and only counts them."""
    for index in reversed((schema.pandas_metadata or {}).get("index_columns", [])):
        if isinstance(index, dict):  # A range is stored as its ends.
            if index["name"] is not None:
                values = index["start"] + index["step"] * np.arange(first, first + len(rows))
                rows = rows.add_column(0, str(index["name"]), pa.array(values))
        elif index in rows.column_names:
            column, rows = rows[index], rows.drop_columns(index)
            if not (index.startswith("__") and pa.types.is_integer(column.type)):
                rows = rows.add_column(0, index, column)
    return rows.rename_columns(["index" if name == "__index_level_0__" else name for name in rows.column_names])


def _to_frame(rows: pa.Table) -> pd.DataFrame:
    return pd.DataFrame(dict(enumerate(map(_to_series, rows.columns)))).set_axis(rows.column_names, axis=1)


def _to_series(column: pa.ChunkedArray) -> pd.Series:
    """A column as numbers, dates or text, whatever its type."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _to_series(column.cast(kind.value_type))
    if pa.types.is_integer(kind):  # Floats would round long ids where one is missing.
        return pd.Series(pd.array(column, pd.ArrowDtype(kind))).convert_dtypes(dtype_backend="numpy_nullable")
    if pa.types.is_floating(kind):  # The type tells how nearly a cell can hold a code such as 99.9.
        return column.to_pandas()
    if _is_numeric(kind):  # Only by way of its text does a decimal become the nearest float.
        return column.cast(pa.string()).cast(pa.float64()).to_pandas()
    if pa.types.is_timestamp(kind) or kind in (pa.string(), pa.large_string()):
        return column.to_pandas()
    return pd.Series([None if cell is None else _printed(cell) for cell in column.to_pylist()], dtype="str")


def _printed(cell: object) -> str:
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)


def _is_numeric(kind: pa.DataType) -> bool:
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
    return any(check(kind) for check in checks)


@dataclass(frozen=True)
class Piece:
    """Consecutive row groups of one file.

    Attributes
    ----------
    path : Path
    groups : range
    first, n_rows : int
        The position of the first row in the file, and the number of rows.
    names : dict
        For each of the folder's columns that the file has, its name there.
    keys : dict
        The values that folders such as ``year=2024`` give to every row.
    """

    path: Path
    groups: range
    first: int
    n_rows: int
    names: dict[str, str]
    keys: dict[str, str | None]

    def read(self, columns: Sequence[str], limit: int | None = None) -> pd.DataFrame:
        """These columns, of all rows or the first ``limit``. A column that the file lacks is missing."""
        with reading(self.path, _KIND), pq.ParquetFile(self.path) as file:
            wanted = [self.names[name] for name in columns if name in self.names]
            stored = [name for name in file.schema_arrow.names if name in wanted or name == "__index_level_0__"]
            if limit and stored:
                rows = pa.Table.from_batches([next(file.iter_batches(limit, self.groups, stored))])
            else:
                rows = file.read_row_groups(self.groups, stored).slice(0, limit or self.n_rows)
            found = _to_frame(_with_index(rows, file.schema_arrow, self.first))
        cells = {
            name: found[self.names[name]] if name in self.names else self.keys.get(name) or np.nan for name in columns
        }
        return pd.DataFrame(cells, index=pd.RangeIndex(len(rows)))

    def numbers(self, columns: Sequence[str], codebook: Mapping[str, Entry]) -> pd.DataFrame:
        """These columns as floats, with NaN for the codebook's marks of a missing cell."""
        cells = self.read(columns)
        for name in set(columns) & set(codebook):
            cells[name] = cells[name].mask(is_missing(cells[name], codebook[name]))
        return cells.astype(float)


@dataclass(frozen=True)
class ParquetFolder:
    """The rows of every Parquet file in a folder, in the order of the files' names.

    Attributes
    ----------
    pieces : list of Piece
    columns : list of str
    not_numeric : dict
        For each column that some file does not store as numbers, the first such file.
    notes : list of str
    """

    pieces: list[Piece]
    columns: list[str]
    not_numeric: dict[str, str]
    notes: list[str]

    @classmethod
    def open(cls, folder: Path) -> "ParquetFolder":
        """Read the files' footers, and no rows."""
        paths, notes = _data_files(folder)
        pieces: list[Piece] = []
        spellings: dict[str, str] = {}
        not_numeric: dict[str, str] = {}
        for path in paths:
            with reading(path, _KIND), pq.ParquetFile(path) as file:
                schema = _with_index(file.schema_arrow.empty_table(), file.schema_arrow, 0).schema
                sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
            # Spark and SQL engines take names regardless of case, so one folder can hold both spellings.
            own = {tidy_name(name): name for name in schema.names}
            exact = len({name.casefold() for name in own}) < len(own)
            names = {spellings.setdefault(name if exact else name.casefold(), name): own[name] for name in own if name}
            pairs = [unquote(part).split("=", 1) for part in path.relative_to(folder).parent.parts if "=" in part]
            keys = {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}
            for name, stored in names.items():
                if any(sizes) and not _is_numeric(schema.types[schema.names.index(stored)]):
                    not_numeric.setdefault(name, str(path.relative_to(folder)))
            pieces.extend(_cut(Piece(path.resolve(), range(0), 0, 0, names, keys), sizes))
        if not pieces:
            raise ValueError(f"The Parquet files in {folder} have no rows of data.")
        columns = list(dict.fromkeys(name for piece in pieces for name in (*piece.names, *piece.keys)))
        for name in columns:
            if lacking := {piece.path.name: None for piece in pieces if name not in piece.names | piece.keys}:
                notes.append(f"Column {name!r} is absent from {listed(lacking, 3)}, and counts as missing there.")
        return cls(pieces, columns, not_numeric, notes)

    @property
    def n_rows(self) -> int:
        return sum(piece.n_rows for piece in self.pieces)

    @property
    def keys(self) -> set[str]:
        """The columns that the subfolders' names give."""
        return {key for piece in self.pieces for key in piece.keys if key not in piece.names}

    def gather(self, options: ReadOptions) -> FileTable:
        """Every row, in memory."""
        return self._table([piece.read(self.columns) for piece in self.pieces], options)

    def survey(self, options: ReadOptions, choosing: bool) -> FileTable:
        """Enough rows to know the columns by: the first of pieces spread over the folder, and some of every column.

        A column may look constant or empty in those. So for `choosing` among the columns, one pass over the folder
        adds the rows that show otherwise.
        """
        if self.n_rows <= _SURVEYED_PIECES * _SURVEYED_ROWS:
            return self.gather(options)
        places = set(np.linspace(0, len(self.pieces) - 1, _SURVEYED_PIECES).astype(int).tolist())
        for name in self.columns:
            places.add(next((place for place, piece in enumerate(self.pieces) if name in piece.names), 0))
        frames, telling = [], pd.DataFrame()
        numeric = [name for name in self.columns if name not in self.not_numeric and name not in self.keys]
        for place, piece in enumerate(self.pieces):
            rows = pd.RangeIndex(min(piece.n_rows, _SURVEYED_ROWS) if place in places else 0)
            if choosing:
                numbers = piece.numbers(numeric, dict.fromkeys(numeric, stated_missing(options.missing)))
                # The earlier pieces' rows are numbered below zero.
                both = pd.concat([telling, numbers]).set_axis(pd.RangeIndex(-len(telling), len(numbers)))
                telling = _telling_rows(both)
                rows = rows.union(telling.index[telling.index >= 0])
            if len(rows):
                limit = _SURVEYED_ROWS if rows.max() < _SURVEYED_ROWS else None
                frames.append(piece.read(self.columns, limit).loc[rows])
        table = self._table(frames, options)
        table.notes.append(f"The columns were chosen from {len(table.cells):,} of the {self.n_rows:,} rows.")
        return table

    def lazy(self, columns: list[str], codebook: Mapping[str, Entry]) -> Any:
        """These columns as a Dask DataFrame of floats, with one partition for each piece."""
        import dask
        import dask.dataframe

        parts = [dask.delayed(piece.numbers, pure=False)(columns, codebook) for piece in self.pieces]
        return dask.dataframe.from_delayed(parts, meta=pd.DataFrame(columns=columns, dtype=float), verify_meta=False)

    def _table(self, frames: list[pd.DataFrame], options: ReadOptions) -> FileTable:
        table = FileTable.from_frame(_joined(frames, options), options)
        table.notes[:0] = self.notes
        table.declared |= dict.fromkeys(self.keys, "names the subfolders")
        return table


def _telling_rows(numbers: pd.DataFrame) -> pd.DataFrame:
    """The rows that show of each column its ends, whether it has few values, and whether they are whole."""
    rows = set()
    for _, column in numbers.items():
        if len(values := column.dropna()):
            rows |= {values.idxmin(), values.idxmax(), (values % 1).fillna(0).idxmax()}
            rows |= set(values.drop_duplicates().index[:_TELLING_VALUES])
    return numbers.loc[sorted(rows)]


def _joined(frames: list[pd.DataFrame], options: ReadOptions) -> pd.DataFrame:
    """The pieces' rows as one table. Where their types differ, no cell changes its meaning."""
    names, frames = frames[0].columns, [frame.dropna(axis=1, how="all") for frame in frames]
    for name in names:
        owners = [frame for frame in frames if name in frame]
        kinds = {frame[name].dtype for frame in owners}
        for frame in owners if len(kinds) > 1 else []:
            cells = frame[name].mask(is_missing(frame[name], stated_missing(options.missing)))
            frame[name] = cells.astype(float) if all(kind.kind in "iuf" for kind in kinds) else as_text(cells)
    return pd.concat(frames, ignore_index=True).reindex(columns=names)


def _cut(file: Piece, sizes: list[int]) -> Iterator[Piece]:
    """A file's row groups of these sizes, joined into pieces that have rows."""
    start = first = n_rows = 0
    for group, size in enumerate(sizes, start=1):
        n_rows += size
        if n_rows and (n_rows >= _PIECE_ROWS or group == len(sizes)):
            yield replace(file, groups=range(start, group), first=first, n_rows=n_rows)
            start, first, n_rows = group, first + n_rows, 0


def _data_files(folder: Path) -> tuple[list[Path], list[str]]:
    """The Parquet files, with part 2 before part 10, and a note on any other files."""
    if (folder / "_delta_log").is_dir():
        raise ValueError(f"{folder} is a Delta table, whose files hold deleted rows too. Export it as plain Parquet.")

    def shown(name: str) -> bool:  # Writers keep summaries, checksums and unfinished files under such names.
        return not name.startswith((".", "_")) or (name.startswith("_") and "=" in name)

    paths: list[Path] = []
    others: list[str] = []
    for parent, subfolders, names in folder.walk(on_error=_reraise, follow_symlinks=True):
        subfolders[:] = filter(shown, subfolders)
        for path in (parent / name for name in filter(shown, names)):
            if _is_parquet(path):
                paths.append(path)
            else:
                others.append(str(path.relative_to(folder)))
    if not paths:
        raise ValueError(f"{folder} is a folder with no Parquet files. Give a file, or a folder of Parquet files.")
    paths.sort(key=lambda path: re.sub("[0-9]+", lambda digits: digits[0].zfill(20), str(path).casefold()))
    return paths, [f"Passed over {listed(sorted(others), 3)}: not Parquet by name."] if others else []


def _is_parquet(path: Path) -> bool:
    """Hive and Athena give their files no extension."""
    if path.suffix or not path.is_file():
        return path.suffix.lower() in (".parquet", ".pq", ".parq")
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _reraise(error: OSError) -> None:
    raise error
