"""Finding the table in a grid of cells: its header, if it has one, and the titles and remarks around it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesmix.core.display import listed
from bayesmix.files.numbers import NumberColumn, as_text, is_number
from bayesmix.files.tables import SPACES, FileTable, ReadOptions

_TOP = 500  # Rows from which the layout is judged
_FRACTION = r"[-+]?[0-9]*[.,][0-9]+([eE].*)?"
_UNITS = r"\([^0-9].*\)|\[[^0-9].*\]"
_FOOTNOTE = re.compile(r"(?i)[*†(`]|(source|note)s?\b|[^0-9]*:( |$)")


def take_table(table: FileTable, comments: Mapping[int, list[str]] | None = None) -> None:
    """Cut ``table.cells`` down to the rows of data, name its columns, and note whatever was passed over.

    Parameters
    ----------
    table : FileTable
        Its cells are the whole grid, indexed by the file's row numbers.
    comments : mapping, optional
        For each row of text that was taken out as a comment, its cells, which may be the names.
    """
    options, comments = table.options, comments or {}
    grid = table.cells.drop(list(options.skip_rows), errors="ignore")
    filled = grid.apply(lambda column: as_text(column) != "").astype(bool)
    if not filled.any(axis=None):
        raise ValueError("The file is empty.")
    occupied = filled.any(axis=1)
    blank = grid.index[~occupied]
    grid, filled = (grid[occupied], filled[occupied]) if blank.size else (grid, filled)
    top = _Top.of(grid.head(_TOP), table)

    header = options.header_row
    if header is None:
        header = _row_of_names(top, options) or _find_header(top)
    if header and header not in grid.index and header not in comments:
        raise ValueError(f"--header-row is {header}, but that row is empty or skipped.")
    first = header + 1 if header else top.first_row_of_data()
    if not header and options.header_row is None:
        header = _commented_header(comments, first, top.width)
    names = list(as_text(grid.loc[header].dropna())) if header in grid.index else comments.get(header, [])
    if (above := grid.index[grid.index < first].difference([header])).size:
        taken = f"Took row {header} as the header, and passed" if header else "Passed"
        table.notes.append(f"{taken} over row {listed(above)} above {'it' if header else 'the table'}.")
    elif header in comments or (options.header_row is None and any(map(is_number, names))):
        table.notes.append(f"Took the names from row {header}; --header-row chooses another row, or 0 for none.")
    if remarks := [row for row in comments if row != header]:
        table.notes.append(f"Passed over the comments in row {listed(remarks)} of the file.")

    table.cells = grid.loc[first:]
    _drop_remarks(table, names, top.numeric, blank)
    if table.cells.empty:
        raise ValueError("The file has a header but no rows of data.")
    if (inner := blank[(blank > table.cells.index[0]) & (blank < table.cells.index[-1])]).size:
        table.notes.append(f"Passed over row {listed(inner)} of the file, where every cell is empty.")
    _name_columns(table, names, filled.loc[table.cells.index])


@dataclass(frozen=True)
class _Top:
    """The first rows of a grid.

    Attributes
    ----------
    text : DataFrame of str
    values : DataFrame of float
        The columns that hold mostly numbers, with NaN in their other cells.
    words : DataFrame of bool
        The cells of those columns that are neither numbers nor missing.
    lengths : Series of int
        How many cells each line has, empty ones included.
    """

    text: pd.DataFrame
    values: pd.DataFrame
    words: pd.DataFrame
    lengths: pd.Series

    @classmethod
    def of(cls, rows: pd.DataFrame, table: FileTable) -> "_Top":
        if table.delimiter == SPACES and not (marked := rows[0].str.fullmatch("[%/!;]+")).all():
            rows = rows[~marked]  # Other programs' comments, which spaces cut into cells like any row

        def shaped(cells: ArrayLike) -> pd.DataFrame:
            return pd.DataFrame(np.reshape(cells, rows.shape), index=rows.index, columns=rows.columns)

        cells = pd.Series(rows.fillna("").to_numpy().ravel()).astype("str")
        scan = NumberColumn.scan(cells, table.options.missing)
        values = shaped(scan.provisional.fillna(scan.values(".")).fillna(scan.values(",")).to_numpy())
        words = shaped(cells.index.isin(scan.words.index))
        lower = rows.index[len(rows) // 2 :]  # Clear of any titles
        numeric = values.loc[lower].count() >= words.loc[lower].sum().clip(lower=1)
        return cls(shaped(as_text(cells).to_numpy()), values.loc[:, numeric], words.loc[:, numeric], rows.count(axis=1))

    @property
    def numeric(self) -> pd.Index:
        return self.values.columns

    @property
    def width(self) -> int:
        return int(self.lengths.iloc[len(self.lengths) // 2 :].mode().max())

    @property
    def spanning(self) -> pd.Series:
        """A title stays at the left of the table, and a header spans it; only the row names' column may lack a name."""
        filled = self.text != ""
        shares = filled.iloc[len(filled) // 2 :].mean()
        body = filled.loc[:, shares >= min(0.5, shares.max())]
        return body.iloc[:, int(body.shape[1] > 1) :].mean(axis=1) > 0.5

    @property
    def like_data(self) -> pd.Series:
        """The rows with more numbers than words where the numbers belong."""
        return self.values.count(axis=1) > self.words.sum(axis=1)

    def short_header(self, first: int) -> int:
        """The row above the data if it names every column but one of row names, or else 0."""
        row = first - 1
        if row not in self.text.index or self.lengths[row] != self.width - 1 or self.like_data[row]:
            return 0
        labels = self.text.loc[first:, 0]
        return row if labels.is_unique and not labels.str.fullmatch(_FRACTION).any() else 0

    def first_row_of_data(self) -> int:
        """Where a table without a header starts. Its first rows may be mostly missing, or hold a stray word."""
        titles = ~self.spanning & ((self.lengths == 1) | self.words.any(axis=1) | (self.values.count(axis=1) == 0))
        return int((~titles).idxmax())


def _row_of_names(top: _Top, options: ReadOptions) -> int:
    """The first row that has the names that are sought, or 0."""
    rows = top.text.index[top.spanning] if options.names else []
    return int(next((row for row in rows if options.is_header(top.text.loc[row])), 0))


def _find_header(top: _Top) -> int:
    """The row of names, or 0 if the table starts with data."""
    spanning = top.spanning
    if not (data := top.text.index[spanning & top.like_data]).size:
        return int(spanning.idxmax())
    # Sodium is spelt like a missing value.
    worded = top.words.any(axis=1) | (top.text[top.numeric] == "Na").any(axis=1)
    rows = top.text.index[spanning & worded & (top.text.index < data[0])]
    if not (top.lengths[rows] == top.width).any() and (short := top.short_header(data[0])):
        return short
    if not rows.size:
        return int(data[0]) if _numbers_are_names(top, data[0]) else 0

    def merit(row: int) -> tuple[int, int, bool]:
        # Names differ from each other more than units or group headings do, and an empty row sets a title apart.
        names = set(top.text.loc[row, top.numeric]) - {""}
        adjoins = len(top.text.loc[row : data[0]]) == data[0] - row + 1
        return -max(0, top.lengths[row] - top.width - 1), len(names), adjoins

    header = int(max(rows, key=merit))
    numbers = top.values.loc[header].dropna()
    if (numbers % 1 != 0).any() and not _stands_apart(top, header):
        raise _doubtful_header(header)
    return header


def _stands_apart(top: _Top, row: int) -> bool:
    """Whether most of a row's numbers are far outside their columns, or whole where the others are not."""
    numbers = top.values.loc[row].dropna()
    below = top.values.loc[row + 1 :, numbers.index]
    span = below.max() - below.min()
    far = (numbers > below.max() + span) | (numbers < below.min() - span)
    whole = (numbers % 1 == 0) & ((below % 1 == 0).sum() < 0.05 * below.count())
    return len(below) >= 5 and (far | whole).mean() > 0.5


def _numbers_are_names(top: _Top, row: int) -> bool:
    """Whether a first row of numbers names the columns, as years or 0, 1, 2 do. It is data if nothing sets it apart."""
    steps = np.diff(top.values.loc[row].dropna())
    even = steps.size > 0 and steps[0] != 0 and np.allclose(steps, steps[0]) and (steps.size > 1 or steps[0] == 1)
    apart, worded = _stands_apart(top, row), top.words.loc[row].any()
    if sum(map(bool, (even, apart, worded))) >= 2:
        return True
    if apart or worded or (even and steps.size > 1):
        raise _doubtful_header(row)
    return False


def _doubtful_header(row: int) -> ValueError:
    return ValueError(
        f"Row {row} of the file holds numbers, and could be data or the names of the columns. Pass --header-row 0 if "
        f"the file has no header, or --header-row {row} if these are the names."
    )


def _commented_header(comments: Mapping[int, list[str]], first: int, width: int) -> int:
    """The last comment above the data that has a name for each column, or 0. Units in brackets are not names."""
    rows = [
        row
        for row, cells in comments.items()
        if row < first and len(cells) == width and all(re.match(r"[^\W\d]|#|\w+[^\W\d]", cell) for cell in cells)
    ]
    return max(rows, key=lambda row: (len(set(comments[row])), row), default=0)


def _drop_remarks(table: FileTable, names: list[str], numeric: pd.Index, blank: pd.Index) -> None:
    """Set aside a row of units, the lines below the table, and the header where files were joined end to end."""
    cells = table.cells
    if names and numeric.size and len(names) > numeric[0]:
        alike = cells[cells[numeric[0]] == names[numeric[0]]] if not is_number(names[numeric[0]]) else cells[:0]
        if again := [row for row, line in alike.iterrows() if list(as_text(line.dropna())) == names]:
            table.notes.append(f"Passed over row {listed(again)} of the file, which repeats the header.")
            cells = cells.drop(again)

    first = as_text(cells.iloc[0].dropna()) if names and len(cells) > 1 else pd.Series(dtype="str")
    units = first[first != ""]
    # Dashes stand for no unit if they lie under numbers alone, in a row that names no case.
    dashes = set(units) == {"-"} and units.index.isin(numeric).all() and len(units) < len(names)
    has_level = units.isin(table.options.levels).any()
    if len(units) and not has_level and (dashes or units.str.fullmatch(_UNITS).all()):
        table.notes.append(f"Passed over row {cells.index[0]} of the file, which gives the units.")
        cells = cells.iloc[1:]

    footer: list[int] = []
    for row in cells.index[:0:-1][:_TOP]:
        line = as_text(cells.loc[row].dropna())
        opening = line[line != ""].iloc[0]
        n_numbers = sum(map(is_number, line[line.index.isin(numeric)]))
        if n_numbers > (numeric.size / 2 if table.delimiter == SPACES else 0) or is_number(opening):
            break
        if line.isin(table.options.levels).any():
            break
        footer.insert(0, row)
    for start, row in enumerate(footer):
        # Without one of these signs, a row with no numbers is a case whose measurements are all missing.
        line = as_text(cells.loc[row].dropna())
        worded = NumberColumn.scan(line[line != ""].head(1), table.options.missing).words
        alone = table.delimiter and len(line) == 1
        if len(worded) and (alone or row - 1 in blank or _FOOTNOTE.match(worded.iloc[0])):
            table.notes.append(f"Passed over row {listed(footer[start:])} of the file, a remark below the table.")
            cells = cells.drop(footer[start:])
            break
    table.cells = cells


def _name_columns(table: FileTable, names: list[str], filled: pd.DataFrame) -> None:
    """Match the names, or V1, V2 and so on if there are none, to the columns that hold anything."""
    if table.delimiter:
        lengths = table.cells.notna().sum(axis=1)
        if names and _has_row_names(table, len(names), lengths):
            table.notes.append("The header is one name short, so the first column was taken to name the rows.")
            names = ["", *names]
        _check_lengths(table, names, lengths, filled)
    places = [place for place, name in enumerate(names) if name]
    table.cells = table.cells.reindex(columns=filled.columns[filled.any()].union(places))
    if names:
        table.name_columns(names[place] if place < len(names) else "" for place in table.cells)
        return
    # An empty column keeps its number, so that V3 is the same column in every file of a series.
    first = 0 if table.delimiter else table.cells.columns[0]
    table.cells.columns = [f"V{place - first + 1}" for place in table.cells]
    if table.options.header_row is None:
        row, called = table.cells.index[0], listed(table.cells, 3)
        table.notes.append(
            f"The file has no header: row {row} is data, and the columns are called {called}. "
            f"If that row holds the names, pass --header-row {row}."
        )


def _has_row_names(table: FileTable, n_names: int, lengths: pd.Series) -> bool:
    """Whether every row starts with a name that the header does not count, as R writes tables."""
    cells = table.cells
    if (lengths != n_names + 1).any() or (cells[n_names] == "").all() or not cells[0].is_unique:
        return False
    if cells[0].str.fullmatch(_FRACTION).all():
        return False
    digits = cells.iloc[:_TOP, : n_names + 1].apply(lambda column: column.str.fullmatch("-?[0-9]+").all()).to_numpy()
    # A comma inside a number also adds a cell to every row.
    return table.delimiter != "," or cells[0].iloc[0] == "1" or not (digits[1:] & digits[:-1]).any()


def _check_lengths(table: FileTable, names: list[str], lengths: pd.Series, filled: pd.DataFrame) -> None:
    width = len(names) or int(lengths.mode().max())
    if (long := filled.index[filled.iloc[:, width:].any(axis=1)]).size:
        between = "space" if table.delimiter == SPACES else repr(table.delimiter)
        raise ValueError(
            f"Row {listed(long)} of the file has more cells than the table's {width} columns. Put quotation marks "
            f"around cells that hold a {between}, add the missing name, or give the right --delimiter."
        )
    used = max([*np.flatnonzero(filled.any()), *np.flatnonzero([bool(name) for name in names])]) + 1
    if not (short := lengths.index[lengths < used]).size:
        return
    if not names and short.equals(lengths.index[:1]):
        raise ValueError(
            f"Row {short[0]} of the file is shorter than all the others, as a line that gives their number would be. "
            f"Pass --skip-rows {short[0]}, or write NA for its absent cells."
        )
    if table.delimiter == SPACES:
        raise ValueError(
            f"Row {listed(short)} of the file has fewer than {width} cells, and spaces do not show which are absent. "
            f"Write NA for each, put quotation marks around names that hold a space, or pass --skip-rows {short[0]}."
        )
    table.notes.append(f"Row {listed(short)} of the file ends early; the absent cells count as missing.")
