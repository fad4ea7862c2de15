"""From a CSV, TSV, Excel or Parquet file to named columns of cells.

Libraries do the reading: charset-normalizer decodes text, DuckDB finds its delimiter, calamine opens workbooks and
Arrow opens Parquet. Rows keep the numbers that a spreadsheet shows, so that a message can point to a cell.
"""

import csv
import difflib
import gzip
import io
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import batched, zip_longest
from pathlib import Path

import charset_normalizer
import duckdb
import pandas as pd
from python_calamine import CalamineError

from bayesmix.core.tables import listed
from bayesmix.files.numbers import as_text, looks_numeric
from bayesmix.files.writing import PathLike

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq", ".parq")


@dataclass(frozen=True)
class ReadOptions:
    """What the user says about a file; the fields are the command line's options of the same names."""

    sheet: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    skip_rows: Sequence[int] = ()
    missing: Sequence[str] = ()


@dataclass
class Table:
    """Cells as the file holds them, indexed by the file's row numbers, with notes on how it was read."""

    cells: pd.DataFrame
    options: ReadOptions
    notes: list[str] = field(default_factory=list)
    unnamed: set[str] = field(default_factory=set)
    delimiter: str | None = None

    def find(self, name: str) -> str:
        """The column of this name, regardless of padding and, where that leaves no doubt, of letter case."""
        names = list(self.cells)
        if name in names:
            return name
        alike = [column for column in names if column.casefold() == " ".join(name.split()).casefold()]
        if len(alike) == 1:
            return alike[0]
        close = difflib.get_close_matches(name, names, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"Its columns are {listed(names, 20)}."
        raise ValueError(f"The file has no column {name!r}. {hint}")


def read_table(source: PathLike, options: ReadOptions) -> Table:
    """Read a file by its extension, or delimited text from standard input if ``source`` is ``"-"``."""
    path = Path(source)
    table = Table(pd.DataFrame(), options)
    if path.suffix.lower() in PARQUET:
        return from_frame(_read_parquet(path), options)
    if path.suffix.lower() in WORKBOOKS:
        _read_workbook(path, table)
    else:
        _read_text(sys.stdin.buffer.read() if source == "-" else _read_bytes(path), table)
    _take_header(table)
    return table


def from_frame(frame: pd.DataFrame, options: ReadOptions) -> Table:
    """A table from columns that already have names and types. Rows are numbered from 1."""
    if frame.empty:
        raise ValueError("The file has no rows of data.")
    if any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    cells = frame.set_axis(pd.RangeIndex(1, len(frame) + 1)).drop(list(options.skip_rows), errors="ignore")
    table = Table(cells, options)
    _name_columns(table, map(str, frame.columns))
    return table


def _read_parquet(path: Path) -> pd.DataFrame:
    with path.open("rb") as file:
        try:
            return pd.read_parquet(file)
        except (ValueError, OSError) as error:
            raise ValueError(f"{path} is damaged or is not a Parquet file ({error}).") from error


def _read_workbook(path: Path, table: Table) -> None:
    with path.open("rb") as file:
        try:
            sheets = pd.read_excel(file, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine")
        except CalamineError as error:
            raise ValueError(f"{path} is empty, damaged, locked by a password or not a workbook ({error}).") from error

    def holds_data(name: str) -> int:
        return min(10, sum(looks_numeric(column).sum() for _, column in sheets[name].head(100).items()))

    name = table.options.sheet or max(sheets, key=holds_data)
    if name not in sheets:
        raise ValueError(f"The workbook has no sheet {name!r}. Its sheets are {listed(sheets, 20)}.")
    if len(sheets) > 1 and not table.options.sheet:
        table.notes.append(f"Read sheet {name!r} of {listed(sheets)}; --sheet chooses another.")
    table.cells = sheets[name]


def _read_bytes(path: Path) -> bytes:
    try:
        return gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    except (EOFError, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is damaged or is not a gzip file ({error}).") from error


def _decode(raw: bytes, table: Table) -> str:
    if encoding := table.options.encoding:
        return raw.decode(encoding).removeprefix("\N{BYTE ORDER MARK}")
    decoded = charset_normalizer.from_bytes(raw, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10).best()
    if decoded is None:
        raise ValueError(
            "The file is not text in UTF-8, UTF-16 or Windows-1252. Give a CSV, TSV, Excel or Parquet file with its "
            "usual extension, or name the text's --encoding."
        )
    if decoded.encoding == "cp1252" and not raw.isascii():
        table.notes.append("Read the text as Windows-1252; if names look wrong, give its --encoding.")
    return str(decoded)


def _read_text(raw: bytes, table: Table) -> None:
    stream = io.StringIO(_decode(raw, table), newline=None)
    table.delimiter = table.options.delimiter or _delimiter("".join(stream.readlines(200_000)))
    stream.seek(0)
    rows = csv.reader(stream, delimiter=table.delimiter, skipinitialspace=True, strict=True)
    try:
        blocks = [pd.DataFrame(dict(enumerate(zip_longest(*block))), dtype="str") for block in batched(rows, 50_000)]
    except csv.Error as error:
        raise ValueError(f"A quotation mark on or before line {rows.line_num} is unmatched ({error}).") from error
    table.cells = pd.concat(blocks, ignore_index=True).astype("str") if blocks else pd.DataFrame()


def _delimiter(sample: str) -> str:
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        path = Path(folder, "sample.csv")
        path.write_text(sample, encoding="utf-8")
        query = "SELECT Delimiter FROM sniff_csv(?, header = false, null_padding = true, strict_mode = false)"
        try:
            return database.execute(query, [str(path)]).fetchall()[0][0]
        except duckdb.Error as error:
            raise ValueError("The file does not look like a table. If it is one, give its --delimiter.") from error


def _take_header(table: Table) -> None:
    """Set empty rows and any title aside, and name the columns. A line that ended early has NaN in its last cells."""
    grid = table.cells.set_axis(table.cells.index + 1).drop(list(table.options.skip_rows), errors="ignore")
    filled = grid.apply(lambda column: as_text(column) != "").astype(bool)
    grid, filled = grid[filled.any(axis=1)], filled.loc[filled.any(axis=1), filled.any()]
    if grid.empty:
        raise ValueError("The file is empty.")
    header = table.options.header_row
    if header is None:
        # A title stays at the left of the table, and a header spans it; only the row names' column may lack a name.
        body = filled.loc[:, filled.mean() >= min(0.5, filled.mean().max())]
        header = (body.iloc[:, int(body.shape[1] > 1) :].mean(axis=1) > 0.5).idxmax()
    if header and header not in grid.index:
        raise ValueError(f"--header-row is {header}, but that row is empty or skipped.")
    table.cells = grid.loc[header + 1 :, filled.columns]
    if table.cells.empty:
        raise ValueError("The file has a header but no rows of data.")
    if (above := grid.index[grid.index < header]).size:
        table.notes.append(f"Took row {header} as the header, and passed over row {listed(above)} above it.")
    if (empty := pd.RangeIndex(*table.cells.index[[0, -1]]).difference([*grid.index, *table.options.skip_rows])).size:
        table.notes.append(f"Passed over row {listed(empty)} of the file, where every cell is empty.")
    if not header:
        table.cells.columns = [f"V{position + 1}" for position in range(table.cells.shape[1])]
        return
    names = grid.loc[header, filled.columns]
    if table.delimiter == "," and not table.options.delimiter:
        _refuse_two_delimiters(grid.loc[header:].head(100))
    if table.options.header_row is None:
        _refuse_numbers_as_names(table, names, header)
    if table.delimiter:
        _check_row_lengths(table, names, filled.loc[header + 1 :])
    _name_columns(table, as_text(names))


def _refuse_two_delimiters(rows: pd.DataFrame) -> None:
    """Decimal commas under names such as "Mass, g" also cut every row into equally many cells."""
    for character, option in [(";", "';'"), ("\t", "tab")]:
        if all(character in "".join(row.dropna()) for _, row in rows.iterrows()):
            raise ValueError(
                f"Every row holds both commas and {character!r}. Say which stands between cells: "
                f"--delimiter {option} or --delimiter ,"
            )


def _refuse_numbers_as_names(table: Table, names: pd.Series, header: int) -> None:
    numeric = table.cells.head(100).apply(looks_numeric).any()
    if numeric.any() and looks_numeric(names)[numeric].mean() > 0.5:
        commas = " If its commas are decimal marks, pass --delimiter ';'." if table.delimiter == "," else ""
        raise ValueError(
            f"Row {header} of the file holds numbers where column names are expected. Pass --header-row 0 if the file "
            f"has no header, or --header-row {header} if these are the names.{commas if header > 1 else ''}"
        )


def _check_row_lengths(table: Table, names: pd.Series, filled: pd.DataFrame) -> None:
    long = filled.index[filled.loc[:, names.isna()].any(axis=1)]
    if long.size:
        raise ValueError(
            f"Row {listed(long)} of the file has more cells than the header has names. Put quotation marks around "
            f"cells that hold a {table.delimiter!r}, add the missing name, or give the right --delimiter."
        )
    lone = table.cells.iloc[:, 1:].isna().all(axis=1) & (names.notna().sum() > 1)
    footer = table.cells.index[lone[::-1].cummin()[::-1]]
    if 0 < footer.size < len(table.cells) and not looks_numeric(table.cells.loc[footer].iloc[:, 0]).any():
        table.cells = table.cells.drop(footer)
        table.notes.append(f"Passed over row {listed(footer)} of the file, a remark below the table.")
    short = table.cells.index[table.cells.loc[:, names.notna()].isna().any(axis=1)]
    if short.size:
        table.notes.append(f"Row {listed(short)} of the file ends early; the absent cells count as missing.")


def _name_columns(table: Table, names: Iterable[str]) -> None:
    columns: list[str] = []
    for position, padded in enumerate(names, start=1):
        name = " ".join(padded.split())
        if not name:
            table.unnamed.add(name := f"column {position}")
        if name in columns:
            table.notes.append(f"The name {name!r} is repeated, so {f'{name} (column {position})'!r} stands for one.")
            name = f"{name} (column {position})"
        columns.append(name)
    table.cells.columns = columns
