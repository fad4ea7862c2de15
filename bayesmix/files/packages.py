"""Stata, SPSS and SAS files, with what they declare of their columns."""

import io
import re
from collections import Counter
from typing import Any

import pandas as pd
import pyreadstat

from bayesmix.data.categories import level_text
from bayesmix.data.codebook import Entry
from bayesmix.files.tables import FileTable, ReadOptions, reading

# The display formats of dates and times in Stata, and in SPSS and SAS.
_DATE_FORMAT = re.compile(
    r"%-?[td].*|([AEJS]?DATE|D?TIME|YMDHMS|[QW]K?YR|MOYR|MONYY|YYQ|YYM|MMYY|DDMM|MMDD|WEEKDAT|WORDDAT|[BE]8601|IS8601).*"
)
_NO_ANSWER = re.compile(
    r"(?i)\W*[-0-9]*\W*(missing( (value|data))?|refus(ed|al)( to answer)?|(do not|don.?t) know|dk|n/?a|unknown|skipped"
    r"|no (answer|response|data)|not (applicable|answered|asked|available|ascertained|stated|known)|inapplicable)\W*"
)


def read_package(raw: bytes, name: str, kind: str, reader: str, options: ReadOptions) -> FileTable:
    """The table that this `reader` of pyreadstat finds. Codes stay, apart from those that the file declares missing."""
    read = getattr(pyreadstat, reader)
    encoding = {"encoding": options.encoding} if options.encoding and reader != "read_por" else {}
    with reading(name, f"{kind}, or its text needs an --encoding"):
        frame, about = read(io.BytesIO(raw), **encoding)
        ranges = {}
        if reader == "read_sav":  # They are reported only by a reading that does not apply them.
            ranges = read(io.BytesIO(raw), metadataonly=True, user_missing=True, **encoding)[1].missing_ranges
    table = FileTable.from_frame(frame, options)
    for stored, column in zip(frame, list(table.cells), strict=True):
        storage = about.readstat_variable_types.get(stored)
        if _DATE_FORMAT.fullmatch(about.original_variable_types.get(stored) or ""):
            table.declared[column] = "a date"
            continue
        table.cells[column] = _as_stored(table.cells[column], storage)
        table.measures[column] = about.variable_measure.get(stored, "unknown")
        # Stata and SAS also label their missing values .a to .z, which arrive as letters.
        labels = {
            level_text(code): label.strip()
            for code, label in about.variable_value_labels.get(stored, {}).items()
            if isinstance(code, str) == (storage == "string") and label.strip()
        }
        table.missing_codes[column] = _missing_codes(ranges.get(stored, []), labels)
        if labels:
            table.unanswered[column] = {code: label for code, label in labels.items() if _NO_ANSWER.fullmatch(label)}
            table.value_labels[column] = _distinct(
                {code: label for code, label in labels.items() if code not in table.unanswered[column]}
            )
    return table


def _as_stored(cells: pd.Series, storage: str | None) -> pd.Series:
    """A column in the file's own type. pyreadstat widens floats, and gives objects for integers with a gap."""
    if storage == "float" and cells.dtype.kind == "f":
        return cells.astype("float32")
    if cells.dtype == object and pd.api.types.infer_dtype(cells) in ("integer", "integer-na", "floating", "empty"):
        return cells.astype(float)
    return cells


def _missing_codes(ranges: list[dict[str, Any]], labels: dict[str, str]) -> Entry:
    """The values that an SPSS file declares missing. A file of labels would show the single ones by their labels."""
    codes = [level_text(span["lo"]) for span in ranges if span["lo"] == span["hi"]]
    return {
        "missing": codes + [labels[code] for code in codes if code in labels],
        "missing_ranges": [[span["lo"], span["hi"]] for span in ranges if span["lo"] != span["hi"]],
    }


def _distinct(labels: dict[str, str]) -> dict[str, str]:
    """Different codes are different levels, so a label that several share is followed by the code."""
    uses = Counter(labels.values())
    return {code: label if uses[label] == 1 else f"{label} ({code})" for code, label in labels.items()}
