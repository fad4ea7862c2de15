"""Excel and OpenDocument workbooks, read as a person sees them.

calamine gives the values. It does not say which cells are formulas, nor which cells of an OpenDocument sheet are
merged, so those are looked up in the workbook's XML.
"""

import io
import re
from collections.abc import Iterator
from itertools import product
from posixpath import normpath
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile

import pandas as pd
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from bayesmix.core.display import listed
from bayesmix.files.layout import take_table
from bayesmix.files.numbers import is_number
from bayesmix.files.tables import UNCALCULATED, FileTable, ReadOptions, reading

type Place = tuple[int, int]  # Row and column, from 0
type Merged = list[tuple[Place, Place]]  # The first and last place of each range

_KIND = "a workbook, or it is locked by a password"
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def read_workbook(raw: bytes, name: str, options: ReadOptions) -> FileTable:
    """The table on the chosen sheet, or else on the first visible sheet with data."""
    table = FileTable(pd.DataFrame(), options)
    with reading(name, _KIND):
        book = CalamineWorkbook.from_filelike(io.BytesIO(raw))
    title = _choose_sheet(book, name, table)
    with reading(name, _KIND):
        parts = ZipFile(io.BytesIO(raw)) if raw.startswith(b"PK") else None
        open_document = parts is not None and "content.xml" in parts.namelist()
        sheet = book.get_sheet_by_name(title, load_merged_cells=not open_document)
        rows = _values(sheet)
        if parts and open_document:
            merged, formulas = _open_document_marks(parts, title)
        else:
            merged, formulas = sheet.merged_cell_ranges, _uncalculated(parts, title) if parts else []
    for row, column in formulas:
        rows.extend([] for _ in range(row + 1 - len(rows)))
        rows[row].extend([""] * (column + 1 - len(rows[row])))
        rows[row][column] = UNCALCULATED
    cells = pd.DataFrame(rows, dtype=object).fillna("")
    _spread_merged(cells, merged, table.notes)
    table.cells = cells.set_axis(cells.index + 1)
    take_table(table)
    return table


def _values(sheet: Any, n_rows: int | None = None) -> list[list[Any]]:
    """A sheet's rows from A1. Workbooks store every number as a float, and show the whole ones without ".0"."""
    rows = sheet.to_python(skip_empty_area=False, nrows=n_rows)
    return [[int(cell) if type(cell) is float and cell.is_integer() else cell for cell in row] for row in rows]


def _choose_sheet(book: CalamineWorkbook, name: str, table: FileTable) -> str:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    titles = [sheet.name for sheet in sheets]
    if (title := table.options.sheet) is not None:
        if title not in titles:
            raise ValueError(f"The workbook has no sheet {title!r}. Its sheets are {listed(titles, 20)}.")
        return title
    if not (visible := [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]):
        raise ValueError(f"The workbook has no visible sheet of cells. Choose among {listed(titles)} with --sheet.")

    def holds_data(title: str) -> int:
        with reading(name, _KIND):
            rows = _values(book.get_sheet_by_name(title, load_merged_cells=False), 100)
        return min(10, sum(is_number(str(cell).strip()) for row in rows for cell in row))

    title = max(visible, key=holds_data) if len(visible) > 1 else visible[0]
    if len(titles) > 1:
        hidden = [other for other in titles if other not in visible]
        aside = f" ({listed(hidden)} hidden)" if hidden else ""
        table.notes.append(f"Read sheet {title!r} of {listed(titles)}{aside}; --sheet chooses another.")
    return title


def _spread_merged(cells: pd.DataFrame, merged: Merged, notes: list[str]) -> None:
    """Give every cell of a merged range the value that it shows, which the file stores in the first alone."""
    values, spread = cells.to_numpy(copy=True), set()
    for (top, left), (bottom, right) in merged:
        if top >= len(values) or left >= values.shape[1] or values[top, left] == "":
            continue
        is_title = isinstance(values[top, left], str) and right > left and (values[top] != "").sum() == 1
        if not is_title:
            values[top : bottom + 1, left : right + 1] = values[top, left]
            spread.add(top + 1)
    if spread:
        cells.iloc[:, :] = values
        notes.append(f"Merged cells start in row {listed(sorted(spread))}; each cell takes the value that is shown.")


def _uncalculated(parts: ZipFile, title: str) -> list[Place]:
    """The formulas of an .xlsx sheet that no spreadsheet program has calculated.

    Libraries that write formulas store no value, or else store 0 for all and ask for a calculation on opening.
    """
    if "xl/workbook.xml" not in parts.namelist():
        return []
    book = ElementTree.fromstring(parts.read("xl/workbook.xml"))
    sheet = next(sheet for sheet in book.iterfind(".//{*}sheet") if sheet.get("name") == title)
    link = next(value for key, value in sheet.items() if key.endswith("}id"))
    links = ElementTree.fromstring(parts.read("xl/_rels/workbook.xml.rels"))
    target = next(entry.attrib["Target"] for entry in links if entry.get("Id") == link)
    content = parts.read(normpath(target if target.startswith("/") else f"/xl/{target}").lstrip("/"))
    if not re.search(rb"[<:]f[ >]", content):
        return []
    stored = dict(_formula_values(content))
    pending = any(entry.get("fullCalcOnLoad") in ("1", "true") for entry in book.iterfind("{*}calcPr"))
    if pending and set(stored.values()) <= {None, "0"}:
        return list(stored)
    return [place for place, value in stored.items() if value is None]


def _formula_values(content: bytes) -> Iterator[tuple[Place, str | None]]:
    """The place and stored value of each formula. One that gives empty text has been calculated."""
    row = -1
    for _, element in ElementTree.iterparse(io.BytesIO(content)):
        if not element.tag.endswith("}row"):
            continue
        row, column = int(element.get("r", row + 2)) - 1, -1
        for cell in element:
            letters = cell.get("r", "").rstrip("0123456789")
            number = sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1]))
            column = number - 1 if letters else column + 1
            if cell.find("{*}f") is not None:
                value = cell.findtext("{*}v")
                yield (row, column), value if value or cell.get("t") == "str" else None
        element.clear()


def _open_document_marks(parts: ZipFile, title: str) -> tuple[Merged, list[Place]]:
    """The merged ranges and the uncalculated formulas of an .ods sheet."""
    merged: Merged = []
    formulas: list[Place] = []
    content = parts.read("content.xml")
    if b"-spanned" not in content and b":formula" not in content:
        return merged, formulas

    def count(element: ElementTree.Element, what: str) -> int:
        return int(element.get(f"{_TABLE}number-{what}", 1))

    sheets = ElementTree.fromstring(content).iter(f"{_TABLE}table")
    row = 0
    for line in next(sheet for sheet in sheets if sheet.get(f"{_TABLE}name") == title).iter(f"{_TABLE}table-row"):
        column, n_rows = 0, count(line, "rows-repeated")
        for cell in line:
            height, width = count(cell, "rows-spanned"), count(cell, "columns-spanned")
            n_columns = count(cell, "columns-repeated")
            places = product(range(row, row + n_rows), range(column, column + n_columns))
            if f"{_TABLE}formula" in cell.attrib and not len(cell) and not any("value" in key for key in cell.attrib):
                formulas.extend(places)
            elif height * width > 1:
                merged.extend(((top, left), (top + height - 1, left + width - 1)) for top, left in places)
            column += n_columns
        row += n_rows
    return merged, formulas
