"""From a table's cells to the numbers that are clustered, with an account of what is left out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.display import listed
from bayesmix.data.categories import gist
from bayesmix.files.numbers import NumberColumn, as_text
from bayesmix.files.roles import ID, ROW_NUMBER, not_measured
from bayesmix.files.tables import UNCALCULATED, FileTable

_SUMMARY_ROW = r"(?i)((grand |sub)?totals?|sum|mean|average|median):?"
_NO_LEVEL = ["", "NA", "N/A", "#N/A", "NAN", "NULL", ".", "?"]  # "None" and "missing" may be answers.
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
        The groups to compare with and those to fit, as text, with NaN where there is none.
    outcomes, covariates : DataFrame or None
    left_out : dict
        The reason for each column that is not in ``data``.
    notes : list of str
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
) -> Measurements:
    """The named ``columns`` or, by default, every column that looks like a measurement; and the ``categorical`` ones.

    An outcome or a covariate is categorical if it is named so, or holds text.
    """
    labels, categorical = labels and table.find(labels), _find_all(table, categorical)
    outcomes, covariates = _find_all(table, outcomes), _find_all(table, covariates)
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

    scans = {name: NumberColumn.scan(cells, table.options.missing) for name, cells in table.cells.items()}
    notes = list(table.notes)
    scans = _without_totals(table, scans, notes)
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

    categorical += [name for name in outcomes + covariates if len(scans[name].words) > scans[name].provisional.count()]
    numeric = [name for name in (*used, *outcomes, *covariates, weights) if name and name not in categorical]
    cells = table.cells.loc[next(iter(scans.values())).provisional.index]
    data = _numbers(table, scans, numeric, notes).reindex(cells.index)
    for name in dict.fromkeys([*categorical, *filter(None, [labels])]):
        data[name] = _categories(table, cells[name], notes)
    if labels and not data[labels].count():
        raise ValueError(f"Column {labels!r} is empty, so it has no known labels. Leave out --labels.")
    id_column = id_column or _evident_id(cells, left_out)
    if id_column:
        data.index = pd.Index(as_text(cells[id_column]), name=id_column)
    else:
        data.index = pd.RangeIndex(1, len(data) + 1, name="row")
    left_out = {name: left_out[name] for name in scans if name in left_out}
    groups = _as_shown(table, cells[known]).set_axis(data.index) if known else None
    if groups is not None:
        groups = groups.mask(groups.isin(["", "NA", "N/A", "NaN", *table.options.missing]))  # "None" may be a group.
    counts, named, after, before = (data[own] if own else None for own in (weights, labels, outcomes, covariates))
    return Measurements(data[used], id_column, counts, groups, named, after, before, left_out, notes)


def _find_all(table: FileTable, names: Sequence[str]) -> list[str]:
    """Each name once; one that is not a column may be a list of them with commas between."""
    parts = [part for name in names for part in ([name] if name in table.cells else name.split(",")) if part]
    return list(dict.fromkeys(map(table.find, parts)))


def _as_shown(table: FileTable, cells: pd.Series) -> pd.Series:
    """A column as text, with its codes' labels where the file has any."""
    if labels := table.value_labels.get(str(cells.name)):
        return cells.map(labels).astype("str").fillna(as_text(cells))
    return as_text(cells)


def _categories(table: FileTable, cells: pd.Series, notes: list[str]) -> pd.Series:
    """A column as categories. Spellings with one `gist` are one level, under the commonest."""
    text = _as_shown(table, cells)
    text = text.mask(
        text.str.upper().isin(_NO_LEVEL) | text.isin(table.options.missing) | as_text(cells).isin(table.options.missing)
    )
    spellings = (found := text.value_counts().index).to_series().groupby(found.map(gist)).transform("first")
    if len(changed := spellings[spellings != spellings.index]):
        notes.append(f"Read {changed.index[0]!r} in column {cells.name!r} as {changed.iloc[0]!r}, and others alike.")
    numbers = pd.to_numeric(spellings, errors="coerce")
    return text.map(numbers if numbers.notna().all() and numbers.is_unique else spellings).astype("category")


def _evident_id(cells: pd.DataFrame, left_out: dict[str, str]) -> str | None:
    """A column that names every row once: an id, a row number, or text in the first column."""
    for position, name in enumerate(cells):
        if left_out.get(name) in (ID, ROW_NUMBER) or (position == 0 and left_out.get(name) == "text"):
            text = as_text(cells[name])
            if text.is_unique and (text != "").all():
                return name
    return None


def _without_totals(table: FileTable, scans: dict[str, NumberColumn], notes: list[str]) -> dict[str, NumberColumn]:
    """A last row that sums the others would pass for an outlier, so it is set aside."""
    cells = table.cells
    last = cells.index[-1]
    numbers = (scan.provisional.dropna() for scan in scans.values())
    columns = [values for values in numbers if len(values) > 5 and values.index[-1] == last]
    sums = [np.isclose(x[last], x.iloc[:-1].sum(), rtol=1e-4, atol=0) for x in columns if (x.iloc[:-1] != 0).sum() > 4]
    if sums and np.mean(sums) >= 0.5:
        notes.append(f"Left out row {last} of the file, which holds the totals of the rows above it.")
        cells = cells.iloc[:-1]
        scans = {name: NumberColumn.scan(column, table.options.missing) for name, column in cells.items()}
    labels = as_text(cells.iloc[:, 0]) if cells.dtypes.iloc[0].kind not in "iuf" else pd.Series(dtype="str")
    for row, label in labels.tail(3).items():
        if re.fullmatch(_SUMMARY_ROW, label) and (labels == label).sum() == 1:
            raise ValueError(f"Row {row} of the file is a summary ({label!r}). Remove it, or pass --skip-rows {row}.")
    return scans


def _numbers(table: FileTable, scans: dict[str, NumberColumn], names: list[str], notes: list[str]) -> pd.DataFrame:
    """These columns as floats. Every cell must be a finite number or missing."""
    numeric = [scan for scan in scans.values() if len(scan.words) < len(scan.text) / 2]
    evident = {mark for scan in numeric if (mark := scan.evident_mark)}
    marks = {name: table.options.decimal or _decimal_mark(name, scans[name], evident, table) for name in names}
    strays = {name: scans[name].text[~scans[name].fits[mark]] for name, mark in marks.items()}
    if strays := {name: cells for name, cells in strays.items() if len(cells)}:
        raise ValueError(_describe_strays(table, strays, len(names)))
    data = pd.DataFrame({name: scans[name].values(mark) for name, mark in marks.items()})
    for name, mark in marks.items():
        if (infinite := data.index[np.isinf(data[name])]).size:
            raise ValueError(f"Column {name!r} is infinite in row {listed(infinite)}. Correct or empty the cell.")
        if len(grouped := scans[name].holding(_OTHER_MARK[mark])):
            notes.append(f"Read {grouped.iloc[0]!r} in column {name!r} as {data[name][grouped.index[0]]:.15g}.")
    codes = pd.to_numeric(pd.Series(table.options.missing, dtype=object), errors="coerce").dropna()
    return data.mask(data.isin(list(codes)))


def _decimal_mark(name: str, scan: NumberColumn, evident: set[str], table: FileTable) -> str:
    """The mark that the column or else the file makes evident, unless a number such as 1,234 leaves real doubt."""
    if len(evident) == 1:
        return next(iter(evident))
    mark = scan.evident_mark or "."
    unsure = _OTHER_MARK[mark] + (mark if table.delimiter == ";" and not scan.evident_mark else "")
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
