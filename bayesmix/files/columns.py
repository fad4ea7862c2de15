"""From a table's cells to the numbers that are clustered, with an account of what is left out."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.display import listed
from bayesmix.data.codebook import Entry, is_missing
from bayesmix.data.labels import LABEL, Header
from bayesmix.files.codebooks import entry_of
from bayesmix.files.levels import categories, codes_of, fitted_categories, is_nominal, labelled
from bayesmix.files.numbers import NumberColumn, as_text, stated_missing
from bayesmix.files.roles import ID, ROW_NUMBER, not_measured
from bayesmix.files.tables import UNCALCULATED, FileTable

_SUMMARY_ROW = r"(?i)((grand |sub)?totals?|sum|mean|average|median):?"
_TRUTH_VALUES = {"false": "0", "true": "1"}
_OTHER_MARK = {".": ",", ",": "."}


@dataclass(frozen=True)
class Measurements:
    """What is clustered, and an account of the rest of the file.

    Attributes
    ----------
    data : DataFrame of shape (rows, columns)
        Floats and categories, with NaN for missing cells. The index holds the user's ids, or else counts the rows from
        1.
    id_column : str or None
    weights : Series of shape (rows,) or None
    known, labels : Series of shape (rows,) or None
        The groups to compare with and those to fit, with NaN where there is none.
    outcomes, covariates : DataFrame or None
    left_out : dict
        The reason for each column that is not in ``data``.
    notes : list of str
    codebook : dict
        What a fit must keep of the columns in ``data`` and of any labels, to read new rows alike.
    """

    data: pd.DataFrame
    id_column: str | None
    weights: pd.Series | None
    known: pd.Series | None
    labels: pd.Series | None
    outcomes: pd.DataFrame | None
    covariates: pd.DataFrame | None
    left_out: dict[str, str]
    notes: list[str]
    codebook: dict[str, Entry] = field(default_factory=dict)


def measurements(
    table: FileTable,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    id_column: str | None = None,
    weights: str | None = None,
    known: str | None = None,
    labels: str | None = None,
    categorical: Sequence[str] = (),
    outcomes: Sequence[str] = (),
    covariates: Sequence[str] = (),
    numeric: Sequence[str] = (),
) -> Measurements:
    """The named ``columns`` or, by default, every column that looks like a measurement; and the ``categorical`` ones.

    An outcome or a covariate is categorical if it is named so, or holds text. So is one whose numbers the file
    declares to be codes, unless it is named as ``numeric``.
    """
    labels, categorical = labels and table.find(labels), _find_all(table, categorical)
    outcomes, covariates = _find_all(table, outcomes), _find_all(table, covariates)
    numeric = _find_all(table, numeric)
    if idle := [name for name in numeric if name in categorical or name not in outcomes + covariates]:
        raise ValueError(f"--numeric is for outcomes and covariates that are not --categorical, unlike {idle[0]!r}.")
    id_column, weights, known = (None if name is None else table.find(name) for name in (id_column, weights, known))
    chosen = None if columns is None else _find_all(table, columns)
    left_out = dict.fromkeys(_find_all(table, exclude), "excluded")
    roles: dict[Any, str] = {
        id_column: ID,
        weights: "the weights",
        known: "the known groups",
        labels: "the known labels",
    }
    roles.update(dict.fromkeys(covariates, "a covariate") | dict.fromkeys(outcomes, "an outcome"))
    left_out |= {name: role for name, role in roles.items() if name is not None}
    levelled = [name for name in categorical if name not in outcomes + covariates]
    if clash := [name for name in (*(chosen or ()), *levelled) if name in left_out]:
        raise ValueError(f"Column {clash[0]!r} cannot be both clustered on and {left_out[clash[0]]}.")

    notes = list(table.notes)
    table = _without_unanswered(table, list(table.cells), notes)
    scans = _without_totals(table, _scan(table, table.cells), notes)
    others = {
        name: scan for name, scan in scans.items() if name not in left_out and name not in (*(chosen or ()), *levelled)
    }
    left_out |= dict.fromkeys(others if chosen is not None else (), "not chosen") | not_measured(table, others)
    used = list(dict.fromkeys([*(chosen or ()), *(name for name in scans if name not in left_out)]))
    if not used:
        reasons = ", ".join(f"{name!r} ({reason})" for name, reason in list(left_out.items())[:8])
        remedy = "Choose some with --columns or --categorical" + (
            ", or give its --delimiter" if len(scans) == 1 else ""
        )
        raise ValueError(f"The file has no column of measurements: {reasons}. {remedy}.")

    cells = table.cells.loc[next(iter(scans.values())).stored.index]
    for name in [name for name in outcomes + covariates if name not in categorical + numeric]:
        if is_nominal(table, cells[name]):
            notes.append(f"The file says that {name!r} holds codes, so it is categorical; --numeric overrules that.")
            categorical.append(name)
        elif len(scans[name].words) > scans[name].provisional.count():
            categorical.append(name)
    measured = [name for name in (*used, *outcomes, *covariates, weights) if name and name not in categorical]
    levelled = list(dict.fromkeys([*categorical, *filter(None, [labels])]))
    marks = _decimal_marks(table, scans, dict.fromkeys(measured, Entry()), levelled)
    data = _numbers(table, scans, marks, notes).reindex(cells.index)
    for name in levelled:
        data[name] = categories(table, cells[name], notes)
    if labels and not data[labels].count():
        raise ValueError(f"Column {labels!r} is empty, so it has no known labels. Leave out --labels.")

    codebook = {name: entry_of(table, data[name], marks.get(name, ".")) for name in used}
    for name in set(used) & set(marks):
        codebook[name] |= _doubtful_marks(table, scans[name], marks[name])
    if labels:
        codebook[LABEL] = entry_of(table, data[labels], ".")
    codebook = {name: entry for name, entry in codebook.items() if entry}

    id_column = id_column or _evident_id(cells, left_out)
    data.index = _row_names(cells, id_column)
    left_out = {name: left_out[name] for name in scans if name in left_out}
    groups = _known_groups(table, cells[known]).set_axis(data.index) if known else None
    counts, named, after, before = (data[own] if own else None for own in (weights, labels, outcomes, covariates))
    return Measurements(data[used], id_column, counts, groups, named, after, before, left_out, notes, codebook)


def new_rows(table: FileTable, fitted: Header, columns: Sequence[str], id_column: str | None = None) -> Measurements:
    """The ``columns`` that stand for a fit's own, in its order, each read as the fit's was."""
    used, id_column = _find_all(table, columns), id_column and table.find(id_column)
    if len(used) != len(fitted.columns):
        raise ValueError(f"The fit has {len(fitted.columns)} columns, but these are {listed(used)}.")
    if id_column in used:
        raise ValueError(f"Column {id_column!r} cannot be both clustered on and {ID}.")
    own = dict(zip(used, fitted.columns, strict=True))
    entries = {name: fitted.codebook.get(own[name], Entry()) for name in used}
    levels = {name: fitted.categories[own[name]] for name in used if own[name] in fitted.categories}
    measured = {name: entry for name, entry in entries.items() if name not in levels}

    notes = list(table.notes)
    if words := {word: None for entry in entries.values() for word in entry.get("missing", [])}:
        notes.append(f"As in the fitted file, {listed(words)} counts as missing where it did there.")
    table = _without_unanswered(table, measured, notes)
    cells = table.cells.copy()
    for name, entry in measured.items():
        cells[name] = _as_fitted_numbers(cells[name], entry)
    scans = _without_totals(replace(table, cells=cells), _scan(table, cells), notes)
    cells = cells.loc[next(iter(scans.values())).stored.index]
    data = _numbers(table, scans, _decimal_marks(table, scans, measured, levels), notes).reindex(cells.index)
    for name in levels:
        data[name] = fitted_categories(table, cells[name], levels[name], entries[name])

    others = {name: scan for name, scan in scans.items() if name not in used}
    left_out = dict.fromkeys(others, "not chosen") | not_measured(table, others)
    left_out |= {id_column: ID} if id_column else {}
    id_column = id_column or _evident_id(cells, left_out)
    data.index = _row_names(cells, id_column)
    return Measurements(data[used], id_column, None, None, None, None, None, left_out, notes)


def _as_fitted_numbers(cells: pd.Series, entry: Entry) -> pd.Series:
    """A fit's numeric column without the fitted file's marks of a missing cell, and with 0 and 1 for booleans."""
    if cells.dtype.kind not in "iuf":
        truths = as_text(cells).str.lower().map(_TRUTH_VALUES)
        cells = cells.mask(truths.notna(), truths)
    return cells.mask(is_missing(cells, entry))


def _scan(table: FileTable, cells: pd.DataFrame) -> dict[str, NumberColumn]:
    return {name: NumberColumn.scan(column, table.options.missing) for name, column in cells.items()}


def _without_unanswered(table: FileTable, names: Collection[str], notes: list[str]) -> FileTable:
    """The table with NaN in these columns for each code that has a label such as "Refused"."""
    cells = table.cells.copy()
    for name in names:
        if labels := table.unanswered.get(name):
            codes = as_text(cells[name])
            if (absent := codes.isin(list(labels))).any():
                found = ", ".join(f"{code} ({labels[code]})" for code in codes[absent].unique())
                notes.append(f"In column {name!r}, {found} counts as missing.")
                cells[name] = cells[name].mask(absent)
    return replace(table, cells=cells)


def _find_all(table: FileTable, names: Sequence[str]) -> list[str]:
    """Each name once; one that is not a column may be a list of them with commas between."""
    parts = [part for name in names for part in ([name] if name in table.cells else name.split(",")) if part]
    return list(dict.fromkeys(map(table.find, parts)))


def _known_groups(table: FileTable, cells: pd.Series) -> pd.Series:
    """The groups to compare with, under their codes' labels where the file has any."""
    if table.value_labels.get(str(cells.name)):
        return labelled(table, cells)
    groups = codes_of(table, cells)
    return groups.mask(groups.isin(["NA", "N/A", "NaN"]))  # "None" may be a group.


def _row_names(cells: pd.DataFrame, id_column: str | None) -> pd.Index:
    if id_column:
        return pd.Index(as_text(cells[id_column]), name=id_column)
    return pd.RangeIndex(1, len(cells) + 1, name="row")


def _evident_id(cells: pd.DataFrame, left_out: dict[str, str]) -> str | None:
    """A column that names every row once: an id, a row number, or text in the first column."""
    for position, name in enumerate(cells):
        if left_out.get(name) in (ID, ROW_NUMBER) or (position == 0 and left_out.get(name) == "text"):
            text = as_text(cells[name])
            if text.is_unique and (text != "").all():
                return name
    return None


def _without_totals(table: FileTable, scans: dict[str, NumberColumn], notes: list[str]) -> dict[str, NumberColumn]:
    """A last row that sums the others would pass for an outlier, so it is set aside.

    New rows for a fit may be few, and one column's sum then proves little, so all of several columns must agree.
    """
    cells = table.cells
    last = cells.index[-1]
    numbers = (scan.provisional.dropna() for scan in scans.values())
    columns = [values for values in numbers if len(values) > 5 and values.index[-1] == last]
    sums = [np.isclose(x[last], x.iloc[:-1].sum(), rtol=1e-4, atol=0) for x in columns if (x.iloc[:-1] != 0).sum() > 4]
    if sums and (len(sums) > 1 and all(sums) if table.options.names else np.mean(sums) >= 0.5):
        notes.append(f"Left out row {last} of the file, which holds the totals of the rows above it.")
        cells = cells.iloc[:-1]
        scans = _scan(table, cells)
    labels = as_text(cells.iloc[:, 0]) if cells.dtypes.iloc[0].kind not in "iuf" else pd.Series(dtype="str")
    for row, label in labels.tail(3).items():
        if re.fullmatch(_SUMMARY_ROW, label) and (labels == label).sum() == 1 and label not in table.options.levels:
            raise ValueError(f"Row {row} of the file is a summary ({label!r}). Remove it, or pass --skip-rows {row}.")
    return scans


def _numbers(table: FileTable, scans: dict[str, NumberColumn], marks: dict[str, str], notes: list[str]) -> pd.DataFrame:
    """The columns that have these decimal marks, as floats. Every cell must be a finite number or missing."""
    strays = {name: scans[name].text[~scans[name].fits[mark]] for name, mark in marks.items()}
    if strays := {name: cells for name, cells in strays.items() if len(cells)}:
        raise ValueError(_describe_strays(table, strays, len(marks)))
    data = pd.DataFrame({name: scans[name].values(mark) for name, mark in marks.items()})
    for name, mark in marks.items():
        if (infinite := data.index[np.isinf(data[name])]).size:
            raise ValueError(f"Column {name!r} is infinite in row {listed(infinite)}. Correct or empty the cell.")
        if len(grouped := scans[name].holding(_OTHER_MARK[mark])):
            notes.append(f"Read {grouped.iloc[0]!r} in column {name!r} as {data[name][grouped.index[0]]:.15g}.")
        data[name] = data[name].mask(is_missing(data[name], stated_missing(table.options.missing, mark)))
    return data


def _decimal_marks(
    table: FileTable, scans: dict[str, NumberColumn], fitted: dict[str, Entry], levelled: Collection[str]
) -> dict[str, str]:
    """The decimal mark of each column in `fitted`, which holds what a fitted file showed of it, if anything."""
    numeric = [scan for name, scan in scans.items() if name not in levelled and len(scan.words) < len(scan.text) / 2]
    evident = {mark for scan in numeric if (mark := scan.evident_mark)}
    return {
        name: table.options.decimal or _decimal_mark(name, scans[name], evident, table, entry)
        for name, entry in fitted.items()
    }


def _doubtful_marks(table: FileTable, scan: NumberColumn, mark: str) -> Entry:
    """What a few rows like these might not show of the column's marks."""
    if len(scan.holding(_OTHER_MARK[mark])):
        return {"decimal": mark, "thousands": True}
    if len(scan.holding(mark)) and (mark == "," or table.delimiter == ";"):
        return {"decimal": mark}
    return {}


def _decimal_mark(name: str, scan: NumberColumn, evident: set[str], table: FileTable, fitted: Entry) -> str:
    """The mark that the file, the column or else the fitted file makes evident, unless 1,234 leaves real doubt."""
    if len(evident) == 1:
        return next(iter(evident))
    mark = fitted.get("decimal")
    if mark and not scan.evident_mark and (fitted.get("thousands") or scan.holding(_OTHER_MARK[mark]).empty):
        return mark
    mark = scan.evident_mark or "."
    expects_commas = table.delimiter == ";" or (fitted.get("decimal") == "," and table.delimiter != ",")
    unsure = _OTHER_MARK[mark] + (mark if expects_commas and not scan.evident_mark else "")
    for character in unsure:
        for row, cell in scan.holding(character).items():
            if scan.fits["."][row] and scan.fits[","][row]:
                raise ValueError(
                    f"In column {name!r}, {cell!r} (row {row} of the file) could have a decimal mark or a mark between "
                    "thousands. Give the decimal mark: --decimal . or --decimal ,"
                )
    return mark


def _describe_strays(table: FileTable, strays: dict[str, pd.Series], n_columns: int) -> str:
    for name, cells in strays.items():
        if (formulas := cells.index[cells == UNCALCULATED]).size:
            return (
                f"Column {name!r} has formulas that were never calculated, in row {listed(formulas)} of the file. Open "
                "the workbook in a spreadsheet program and save it, or leave them out with --exclude or --skip-rows."
            )
    name, cells = next(iter(strays.items()))
    row, word = cells.index[0], cells.iloc[0]
    sharing = sum(row in other.index for other in strays.values())
    if len(cells) > len(table.cells) / 2:
        return (
            f"Column {name!r} does not hold plain numbers: row {row} of the file has {word!r}. Remove any units and "
            "signs from its cells, or leave the column out with --exclude."
        )
    if sharing > max(1, n_columns / 2) or (row == table.cells.index[0] and sharing == n_columns > 1):
        return (
            f"Row {row} of the file holds words, such as {word!r} in column {name!r}. Pass --skip-rows {row} if it is "
            f"a row of units or remarks, --header-row {row} if it is the header, or --missing {word!r}."
        )
    places = ", ".join(f"{cell!r} in row {number}" for number, cell in cells.head().items())
    more = f", and {len(cells) - 5:,} more" if len(cells) > 5 else ""
    others = f" So has column {listed(list(strays)[1:])}." if len(strays) > 1 else ""
    if cells.index.equals(table.cells.index[: len(cells)]):
        others += f" If row {cells.index[-1]} is the header, pass --header-row {cells.index[-1]}."
    return (
        f"Column {name!r} has cells that are not numbers: {places} of the file{more}.{others} Correct the cells, "
        f"pass --missing {word!r} if that means a missing value, or leave the column out with --exclude."
    )
