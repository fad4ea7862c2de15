"""Text files: decoding them, finding what stands between the cells, and cutting the lines into a grid."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from bs4 import UnicodeDammit

from bayesmix.core.display import listed
from bayesmix.files.layout import take_table
from bayesmix.files.numbers import is_number
from bayesmix.files.tables import SPACES, FileTable, ReadOptions

_DELIMITERS = ("\t", ";", "|", ",", SPACES, None)  # The first wins a tie; None leaves each line whole.
_SAMPLED_LINES = 300
_RULE = r"[-=+|: \t]*(---|===)[-=+|: \t]*|```.*"  # Lines drawn across a table or around it
_ROWS = pa.large_list(pa.large_string())


def read_delimited(raw: bytes, options: ReadOptions) -> FileTable:
    """The table in a text file's bytes."""
    table = FileTable(pd.DataFrame(), options)
    text = _decode(raw, table)
    lines = _sample(text, options)
    table.delimiter = options.delimiter or _find_delimiter(lines, options)
    if table.delimiter is None and (cut := next((line for line in lines if re.search("[0-9][, ][0-9]", line)), None)):
        table.notes.append(f"Read lines such as {cut!r} as one cell; if they hold several, give the --delimiter.")
    rows = _split(text, table.delimiter)
    width = _Trial.of(lines, table.delimiter).width
    comments = _comments(rows, table.delimiter, width, options.levels)
    table.cells = _grid(rows, [*comments, *options.skip_rows])
    if table.delimiter == "\t":
        _close_doubled_tabs(table)
    elif table.delimiter == SPACES:
        _read_by_position(table, text, width)
    take_table(table, comments)
    return table


def _decode(raw: bytes, table: FileTable) -> str:
    """The text, with Unix line ends."""
    if not raw.lstrip(b"\xef\xbb\xbf\xff\xfe"):
        raise ValueError("The file is empty.")
    if encoding := table.options.encoding:
        try:
            text = raw.decode(encoding).removeprefix("\N{BYTE ORDER MARK}")
        except (UnicodeError, LookupError) as error:
            raise ValueError(f"The file is not text in {encoding} ({error}). Give another --encoding.") from error
    else:
        decoded = UnicodeDammit(raw, user_encodings=["utf-8", "cp1252"])
        text, encoding = decoded.unicode_markup or "", str(decoded.original_encoding)
        if not encoding.startswith("utf"):
            table.notes.append(f"Read the text as {encoding}; if names look wrong, give its --encoding.")
    start = text[:5000]
    if len(re.findall(r"[\x00-\x08\x0e-\x19]", start)) > 0.03 * len(start):
        raise ValueError(
            "The file is not text, or not in UTF-8 or Windows-1252. Give a text, Excel, Parquet, Stata, SPSS or SAS "
            "file with its usual extension, or name the text's --encoding, such as utf-16-le."
        )
    # DOS programs, Mplus among them, end a file with Ctrl-Z, and fixed-width exports pad cells with NUL.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "").rstrip("\x1a\n")


def _sample(text: str, options: ReadOptions) -> list[str]:
    """The first lines that may belong to the table."""
    numbered = enumerate(text[:1_000_000].split("\n"), start=1)
    first = options.header_row or 1
    lines = [line for row, line in numbered if row >= first and row not in options.skip_rows and line.strip()]
    plain = [line for line in lines if not re.fullmatch(rf"\s*#.*|{_RULE}", line)]
    return (plain if len(plain) > 1 else lines)[:_SAMPLED_LINES]


@dataclass(frozen=True)
class _Trial:
    """What one delimiter makes of the first lines.

    Attributes
    ----------
    rows : list of list of str
    width : int
        The commonest number of cells in a row with numbers.
    digits : int
        How many digits lie in cells that are numbers. A wrong delimiter cuts numbers apart or leaves them joined.
    header : list of str or None
        The row above the first that holds a number.
    """

    rows: list[list[str]]
    width: int
    digits: int
    header: list[str] | None

    @classmethod
    def of(cls, lines: list[str], delimiter: str | None) -> "_Trial":
        rows = [_cells(line, delimiter) for line in lines]
        numbers = [[cell for cell in row if is_number(cell) and cell[-1] != ","] for row in rows]
        data = [place for place, found in enumerate(numbers) if found] or range(len(rows) > 1, len(rows))
        widths = Counter(len(rows[place]) for place in data)
        digits = sum(len(re.sub("[^0-9]", "", "".join(found))) for found in numbers)
        header = rows[data[0] - 1] if data and data[0] else None
        return cls(rows, max(widths, key=lambda width: (widths[width], width), default=1), digits, header)

    @property
    def fits_header(self) -> bool:
        return self.header is not None and len(self.header) == self.width

    def has(self, pattern: str) -> bool:
        """Whether a cell that is not a number holds this pattern."""
        return any(re.search(pattern, cell) and not is_number(cell) for row in self.rows for cell in row)


def _cells(line: str, delimiter: str | None) -> list[str]:
    """One line's cells, however it is quoted."""
    if delimiter is None:
        return [line.strip().strip('"')]
    line = " ".join(line.split()) if delimiter == SPACES else line
    if '"' not in line or len(line) > csv.field_size_limit():
        return [cell.strip() for cell in line.split(delimiter)]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _has_names(row: list[str], delimiter: str | None, options: ReadOptions) -> bool:
    """Whether this delimiter parts a row into the names that are sought. Spaces also part a title that has them."""
    return delimiter not in (SPACES, None) and len(row) > 1 and options.is_header(row)


def _find_delimiter(lines: list[str], options: ReadOptions) -> str | None:
    """The delimiter that leaves most numbers whole, and among equals one under which the header fits the rows."""
    trials = {delimiter: _Trial.of(lines, delimiter) for delimiter in _DELIMITERS}
    # A header with the names that are sought shows the delimiter, even above one row.
    named = [mark for mark, trial in trials.items() if any(_has_names(row, mark, options) for row in trial.rows)]
    if len(named) == 1:
        return named[0]
    whole = trials.pop(None)
    trials = {delimiter: trial for delimiter, trial in trials.items() if trial.width > 1}
    spaced = trials.pop(SPACES, None)
    best = max(trials, key=lambda mark: (trials[mark].digits, trials[mark].fits_header), default=None)
    chosen = trials.get(best, whole)

    if spaced and spaced.digits >= chosen.digits:
        # Spaces also free the numbers in text such as "Plot 12", so they need more than a higher count of digits.
        joined = spaced.digits > chosen.digits and (best is None or chosen.has(r"[0-9]\s+[-+.]?[0-9]"))
        thousands = best is None and whole.header is not None and not spaced.fits_header
        if joined or (spaced.fits_header and not chosen.fits_header) or (best is None and not thousands):
            return SPACES
    if best == "," and whole.digits >= chosen.digits > 0:
        # Lines such as 1,5 are two whole numbers or one with a decimal comma.
        if whole.header is not None:
            return None if options.decimal == "," or "," not in whole.header[0] else best
        if options.decimal == "," or any(len(row) == 1 or re.match("0[0-9]", row[1]) for row in chosen.rows):
            return None
    return best


def _split(text: str, delimiter: str | None) -> pa.Array:
    """A list of cells for each row. Only the lines up to the last quotation mark need the slower CSV parser."""
    if delimiter == SPACES and "#" in text:
        text = re.sub(r'(?m)^([^#"\n]*[0-9])[ \t]+#( .*)?$', r"\1", text)  # A remark after a row's last number
    if '"' in text and (opening := re.match(r"(?:[ \t]*(?:#[ #].*)?\n)+", text)):
        text = opening[0].replace('"', "") + text[opening.end() :]  # Quotation marks in comments need not be paired.
    end = (text.find("\n", text.rfind('"')) + 1 or len(text)) if '"' in text else 0
    blocks = _split_quoted(text[:end], delimiter)
    if end < len(text):
        lines = pc.split_pattern(pa.array([text[end:]], pa.large_string()), "\n").flatten()
        if delimiter == SPACES:
            blocks.append(pc.utf8_split_whitespace(pc.utf8_trim_whitespace(lines)).cast(_ROWS))
        else:
            blocks.append(pc.split_pattern(lines, delimiter or "\n").cast(_ROWS))
    return pa.concat_arrays(blocks) if blocks else pa.array([], _ROWS)


def _split_quoted(text: str, delimiter: str | None) -> list[pa.Array]:
    mark = delimiter or "\0"
    if delimiter == SPACES:
        text = "".join(" ".join(line.split()) + "\n" for line in io.StringIO(text))
    elif '" ' in text:
        text = re.sub(rf'(?m)" +(?={re.escape(mark)}|$)', '"', text)
    # Ditto marks in two rows would pair up, and make one cell of all that lies between them.
    ditto = rf'(?:^|{re.escape(mark)})"(?:{re.escape(mark)}[^"\n]*)?$'
    rows = csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=True, strict=True)
    try:
        blocks = [pa.array(block, _ROWS) for block in batched(rows, 2000)]
    except csv.Error as error:
        raise ValueError(f"A quotation mark on or before line {rows.line_num} is unmatched ({error}).") from error
    if sum(map(len, blocks)) < rows.line_num:
        counted = n_marks = 0
        for lone in re.finditer(ditto, text, re.MULTILINE):
            counted, n_marks = lone.start(), n_marks + text.count('"', counted, lone.start())
            if n_marks % 2 == 0:
                row = text.count("\n", 0, counted) + 1
                raise ValueError(f"Line {row} of the file has a cell with only a quotation mark. Write its value out.")
    return blocks


def _comments(rows: pa.Array, delimiter: str | None, width: int, levels: Sequence[str]) -> dict[int, list[str]]:
    """The rows that are comments or rules, each with the names that it would give as a header."""
    places = np.flatnonzero(pc.list_value_length(rows))
    firsts = rows.values.take(np.asarray(rows.offsets)[places])
    places = places[np.asarray(pc.match_substring_regex(firsts, r"^\s*(#|```|[+:]?(---|===)|$)"))]
    all_hashed = np.asarray(pc.starts_with(firsts, "#")).sum() >= max(2, len(firsts) - 1)
    comments = {}
    for place, cells in zip(places, rows.take(places).to_pylist(), strict=True):
        if cells[0].strip() in levels:
            continue
        line = (delimiter or "").join(cells).strip()
        # "#12" may be an id and "#N/A" a missing cell, so a row is data if it is like the others.
        like_data = len(cells) == width and (any(is_number(cell.strip()) for cell in cells) or "#N/A" in cells)
        if line.startswith("#") and not (like_data and (all_hashed or not re.match(r"#+\s", line))):
            bare = re.sub(r"(?i)^#+ *+(?!of |[,;|\t].*)((columns?|names|fields): *)?", "", line)
            tried = [_cells(text, mark) for mark in (delimiter, SPACES, ",") for text in (bare, bare.lstrip("#\t"))]
            comments[int(place) + 1] = next((names for names in tried if len(names) == width), tried[0])
        elif re.fullmatch(_RULE, line):
            comments[int(place) + 1] = []
    return comments


def _grid(rows: pa.Array, without: list[int]) -> pd.DataFrame:
    """The rows as columns of text, numbered from 0, under the file's row numbers. NaN lies beyond a line's end."""
    numbers = pd.RangeIndex(1, len(rows) + 1)
    kept = ~numbers.isin(without)
    offsets = np.asarray(rows.offsets)
    starts, lengths = offsets[:-1][kept], np.diff(offsets)[kept]
    columns = {
        place: pd.array(
            pc.utf8_trim_whitespace(rows.values.take(pa.array(starts + place, mask=lengths <= place))), "str"
        )
        for place in range(lengths.max(initial=0))
    }
    return pd.DataFrame(columns, index=numbers if kept.all() else numbers[kept])


def _close_doubled_tabs(table: FileTable) -> None:
    """Tabs typed to line up columns push cells beyond the table. Move them back where they fill its width exactly."""
    cells = table.cells
    filled = (cells.notna() & (cells != "")).to_numpy(bool)
    counts = filled.sum(axis=1)
    width = counts.max(initial=0)
    beyond = filled[:, width:].any(axis=1)
    ragged = cells[counts > 1].isna().any(axis=None)
    # An empty column also puts rows beyond the width, but it does so to most, and leaves the lines equally long.
    if beyond.sum() >= (counts > 1).sum() / 2 and not (ragged and (counts[counts > 1] == width).all()):
        return
    if (moved := beyond & (counts == width)).any():
        closed = cells[moved].to_numpy()[filled[moved]].reshape(-1, width)
        closed = pd.DataFrame(closed, index=cells.index[moved], dtype="str")
        table.cells = pd.concat([cells[~moved], closed]).sort_index()
        table.notes.append(f"Read the doubled tabs in row {listed(closed.index)} of the file as single ones.")


def _read_by_position(table: FileTable, text: str, width: int) -> None:
    """Where aligned columns hold blanks or text with spaces, a cell is known by its place in the line."""
    cells = table.cells[table.cells[0].fillna("") != ""] if table.cells.size else table.cells
    lengths = cells.count(axis=1)
    if lengths.nunique() <= 1 or '"' in text or not re.search("(?m)  |^ | $", text):
        return
    with_numbers = cells.apply(lambda column: column.str.fullmatch("[-+]?[.,]?[0-9][-+0-9.,eE]*")).any(axis=1)
    if not (data := np.flatnonzero(with_numbers)).size:
        return
    if lengths.iloc[data].nunique() == 1 and lengths.iloc[max(0, data[0] - 1)] <= width:
        return
    rows = cells.index[max(0, data[0] - 1) : data[-1] + 1]
    lines = text.expandtabs().split("\n")
    block = [lines[row - 1] for row in rows]
    if {line.count(" ") + 1 for line in block} == {lengths[rows].max()}:  # One space between cells, even empty ones
        aligned = pd.DataFrame([line.split(" ") for line in block], index=rows, dtype="str")
    else:
        stream = io.StringIO("\n".join(block))
        aligned = pd.read_fwf(stream, header=None, dtype="str", na_filter=False, infer_nrows=len(rows)).set_axis(rows)
    while data[0] and aligned.shape[1] > 2 and aligned.iat[0, 0] == "" and not aligned[0].is_unique:
        # The spaces in text such as "Plot 12" can line up too, and make a first column that has no name.
        aligned[1] = (aligned.pop(0) + " " + aligned[1]).str.strip()
        aligned.columns = aligned.columns - 1
    body = aligned.loc[cells.index[data[0]] :]
    if aligned.shape[1] > 1 and not body.apply(lambda cell: cell.str.contains(r"[0-9] +[-+.]?[0-9]")).any(axis=None):
        around = cells.index.difference(rows)
        remarks = pd.DataFrame({0: [lines[row - 1].strip() for row in around]}, index=around, dtype="str")
        table.cells = pd.concat([aligned, remarks, table.cells.drop(cells.index).iloc[:, :1]]).sort_index()
        table.notes.append("Read the cells by their positions in the lines; a blank counts as missing.")
