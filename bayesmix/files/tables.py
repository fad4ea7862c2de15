"""A file's table as named columns of cells, before anything is read as a number.

Rows keep the numbers that a spreadsheet shows, so that a message can point to a cell.
"""

import difflib
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import pandas as pd

from bayesmix.core.display import listed
from bayesmix.data.codebook import Entry

SPACES = " "  # As a delimiter: any run of spaces and tabs
UNCALCULATED = "(uncalculated formula)"  # Stands in a workbook's cell that has a formula and no value


@dataclass(frozen=True)
class ReadOptions:
    """What is known of a file beforehand.

    The fields are the command line's options of the same names, apart from two that a fit gives for new rows. Its
    columns' `names` show the header however few rows follow, and a row that holds one of its `levels` is no remark.
    """

    sheet: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    skip_rows: Sequence[int] = ()
    missing: Sequence[str] = ()
    names: Sequence[str] = ()
    levels: Sequence[str] = ()

    def is_header(self, cells: Iterable[str]) -> bool:
        """Whether a row has all the `names`, if there are any."""
        found = {tidy_name(cell).casefold() for cell in cells}
        return bool(self.names) and all(tidy_name(name).casefold() in found for name in self.names)


@dataclass
class FileTable:
    """Cells as the file holds them, with what is known of them.

    Attributes
    ----------
    cells : DataFrame
        Indexed by the file's row numbers, from 1. In text, a cell beyond the end of its line is NaN.
    options : ReadOptions
    notes : list of str
        How the file was read, for the user.
    delimiter : str or None
        None unless the file is text with several columns.
    unnamed : set of str
        The columns whose names were made up.
    declared : dict
        For columns that the file itself declares to be no measurement, what they are.
    value_labels : dict
        For columns of a Stata or SPSS file, the label of each code. Codes are written as text.
    unanswered : dict
        The same for labels such as "Refused", which surveys often give to codes without declaring them missing.
    missing_codes : dict
        For columns of an SPSS file, the values that it declares missing. Their cells are already NaN.
    measures : dict
        For columns of a statistical package's file: "nominal", "ordinal", "scale" or "unknown".
    """

    cells: pd.DataFrame
    options: ReadOptions
    notes: list[str] = field(default_factory=list)
    delimiter: str | None = None
    unnamed: set[str] = field(default_factory=set)
    declared: dict[str, str] = field(default_factory=dict)
    value_labels: dict[str, dict[str, str]] = field(default_factory=dict)
    unanswered: dict[str, dict[str, str]] = field(default_factory=dict)
    missing_codes: dict[str, Entry] = field(default_factory=dict)
    measures: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, options: ReadOptions) -> "FileTable":
        """A table from columns that already have names and types."""
        cells = frame.set_axis(pd.RangeIndex(1, len(frame) + 1)).drop(list(options.skip_rows), errors="ignore")
        if cells.empty:
            raise ValueError("The file has no rows of data.")
        table = cls(cells, options)
        table.name_columns(map(str, frame.columns))
        table.declared = {name: "a date" for name, kind in table.cells.dtypes.items() if kind.kind == "M"}
        return table

    def name_columns(self, names: Iterable[str]) -> None:
        """Give each column a name of its own, without padding."""
        columns: list[str] = []
        for position, padded in enumerate(names, start=1):
            if not (name := tidy_name(padded)):
                self.unnamed.add(name := f"column {position}")
            if name in columns:
                repeated, name = name, f"{name} (column {position})"
                self.notes.append(f"The name {repeated!r} is repeated, so {name!r} stands for one.")
            columns.append(name)
        self.cells.columns = columns

    def find(self, name: str) -> str:
        """The column of this name, regardless of padding and, where that leaves no doubt, of letter case."""
        names = list(self.cells)
        if name in names:
            return name
        alike = [column for column in names if column.casefold() == tidy_name(name).casefold()]
        if len(alike) == 1:
            return alike[0]
        close = difflib.get_close_matches(name, names, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"Its columns are {listed(names, 20)}."
        raise ValueError(f"The file has no column {name!r}. {hint}")


def tidy_name(name: str) -> str:
    """A name as it would be typed: macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


@contextmanager
def reading(name: object, kind: str) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into one message. They raise a dozen unrelated types."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit, MemoryError, ImportError, PermissionError):
        raise
    except BaseException as error:  # A panic in a Rust library is not an Exception.
        raise ValueError(f"{name} is damaged or is not {kind} ({str(error) or type(error).__name__}).") from error
