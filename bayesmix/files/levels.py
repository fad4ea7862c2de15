"""From a column's cells to categories: those that a file has, or those that a fit already knows."""

from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.display import listed
from bayesmix.data.categories import as_number, gist, level_text, places_among
from bayesmix.data.codebook import Entry, check_unambiguous, is_missing
from bayesmix.files.numbers import as_text, stated_missing
from bayesmix.files.tables import FileTable

_NO_LEVEL = ["NA", "N/A", "#N/A", "NAN", "NULL", ".", "?"]  # "None" and "missing" may be answers.


def codes_of(table: FileTable, cells: pd.Series) -> pd.Series:
    """A column as text, with NaN where it is empty or where `--missing` names the code or its label."""
    codes, stated = as_text(cells), stated_missing(table.options.missing)
    absent = (codes == "").to_numpy()
    if stated["missing"]:
        labels = codes.map(table.value_labels.get(str(cells.name), {}))
        absent = absent | is_missing(cells, stated) | is_missing(labels, stated)
    return codes.mask(absent)


def is_nominal(table: FileTable, cells: pd.Series) -> bool:
    """Whether the file says that a column's numbers are codes: by calling it nominal, or by labelling them all."""
    measure, labels = table.measures.get(str(cells.name)), table.value_labels.get(str(cells.name), {})
    if measure is None or measure == "scale":
        return False
    codes = codes_of(table, cells).dropna().drop_duplicates()
    if measure == "nominal" and codes.str.fullmatch("-?[0-9]+").all():
        return True
    return bool(labels) and bool(codes.isin(list(labels)).all())


def labelled(table: FileTable, cells: pd.Series) -> pd.Series:
    """A column of a file with value labels as categories, in the order of its codes."""
    codes, labels = codes_of(table, cells), table.value_labels[str(cells.name)]
    found = _in_order(codes.dropna().unique().tolist())
    bare = [code for code in found if code not in labels]
    levels = [labels.get(code, code) for code in found]
    # A label must not pass for a code that has none.
    levels = [
        f"{level} ({code})" if code in labels and level in bare else level
        for code, level in zip(found, levels, strict=True)
    ]
    return _categorical(codes, dict(zip(found, levels, strict=True)))


def categories(table: FileTable, cells: pd.Series, notes: list[str]) -> pd.Series:
    """A column as categories. Without value labels, spellings with one `gist` are one level, under the commonest."""
    if table.value_labels.get(str(cells.name)):
        return labelled(table, cells)
    text = codes_of(table, cells)
    if (absent := text.str.upper().isin(_NO_LEVEL)).any():
        notes.append(f"In column {cells.name!r}, {listed(text[absent].unique())} counts as missing.")
    found = text[~absent].value_counts().index
    spellings = found.to_series().groupby(found.map(gist)).transform("first")
    if len(changed := spellings[spellings != spellings.index]):
        notes.append(f"Read {changed.index[0]!r} in column {cells.name!r} as {changed.iloc[0]!r}, and others alike.")
    kept = _in_order(spellings.unique().tolist())
    return _categorical(text.map(spellings), dict(zip(kept, _as_numbers(kept), strict=True)))


def fitted_categories(table: FileTable, cells: pd.Series, levels: list[Any], entry: Entry) -> pd.Series:
    """A column of new rows as text, for a fit with these `levels`. No cell's reading depends on another row.

    The fit itself then matches the text to its levels, or to the codes behind them.
    """
    name, text = str(cells.name), codes_of(table, cells)
    own, unanswered = [level_text(level) for level in levels], table.unanswered.get(name, {})
    labels = table.value_labels.get(name, {}) | unanswered
    if not labels:
        check_unambiguous(name, text.dropna().unique().tolist(), levels, entry)
    known_labels = np.count_nonzero(places_among([*labels.values()], levels) >= 0)
    known_codes = np.count_nonzero(places_among([*labels], levels) >= 0)
    # Two files may number the same labels differently, so codes serve only for a fit that was made from codes.
    by_codes = known_codes > known_labels and "labels" not in entry
    shown = text if by_codes else text.map(labels).astype("str").fillna(text)
    is_word = text.str.upper().isin(_NO_LEVEL) & ~text.isin([*labels, *entry.get("labels", {})])
    absent = (is_word | text.isin(list(unanswered))) & ~shown.isin(own)
    return shown.mask(absent).astype("category")


def _in_order(codes: list[str]) -> list[str]:
    """Codes by their size if all are numbers, and otherwise by the alphabet."""
    numbers = {code: number for code in codes if (number := as_number(code)) is not None}
    return sorted(sorted(codes), key=numbers.__getitem__) if len(numbers) == len(codes) else sorted(codes)


def _as_numbers(codes: list[str]) -> list[Any]:
    """Codes as numbers if that loses nothing. A code such as 01 or 1.10 keeps them all as text."""
    numbers = [as_number(code) for code in codes]
    is_plain = all(
        number is not None and code in (str(number), f"{number}.0") for code, number in zip(codes, numbers, strict=True)
    )
    return numbers if is_plain and len(set(numbers)) == len(codes) else codes


def _categorical(codes: pd.Series, levels: dict[str, Any]) -> pd.Series:
    """The level of each code, with the levels in the order given."""
    places = pd.Index(list(levels), dtype="str").get_indexer(codes.astype("str"))
    return pd.Series(pd.Categorical.from_codes(places, list(levels.values())), codes.index, name=codes.name)
