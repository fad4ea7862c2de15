"""Telling measurements from ids, dates and codes.

A column's values say what it can be, and its name only settles what they leave open. A name alone never takes out a
column whose values could not be what the name suggests.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesmix.data.categories import level_text
from bayesmix.files.numbers import NumberColumn
from bayesmix.files.tables import UNCALCULATED, FileTable

ROW_NUMBER, ID, CODES = "a row number", "an id", "codes for groups"

_FEW_CODES = 5  # Up to so many whole numbers among continuous columns are codes, whatever their name.
_SCALE_POINTS = 11  # The longest usual rating scale runs from 0 to 10.

# These are matched against a name's words, in lower case with single spaces.
_CASES = (
    "sample|subject|subj|participant|patient|respondent|individual|specimen|customer|case|record|row|obs|observation"
)
_NUMBERED = (
    f"{_CASES}|serial|user|item|line|plot|tag|account|acct|invoice|order|ticket|policy|client|member|employee|student"
    "|person|household|transaction|product|store|school|batch|lot|phone|card|reference|registration"
)
_NUMBER = "no|nr|nbr|num|number|nummer|numero|número|key|ref|index|idx"
_ID_NAME = re.compile(
    rf"(.* )?(id|uid|uuid|guid|identifier|({_NUMBERED}) ?(id|{_NUMBER}))( [0-9]+)?|id .*"
    rf"|{_CASES}|row ?names?|unnamed 0|seqn"
)
_PERHAPS_ID_NAME = re.compile(rf".*(id|ident|{_NUMBER})|id.*|(no|nr) .*|{_NUMBERED}|ssn|sku|mrn|isbn|ean|pk|sn")
_ENDS_IN_ID = re.compile(r".*(acid|lipid|paid|fluid|liquid|solid|humid|valid|oid|rapid|hybrid|grid|mid|\b[ab]id)")
_CODE_NAME = re.compile(
    r"(.* )?(label|class|cluster|group|category|type|region|zone|district|state|country|county|channel|segment|status"
    r"|target|species|variety|cultivar|sex|gender|race|ethnicity|site|treatment|condition|department|stratum|batch)"
)
_LONG_CODE_NAME = re.compile(r"(.* )?(code|zip|zipcode|postcode|postalcode|fips)")
_DATE_NAME = re.compile(r"(.* )?(\w*date|datetime|timestamp|dob|datum|fecha)( .*)?")
_YEAR_NAME = re.compile(r"(.* )?(year|yr)( .*)?")
# A name with a unit, a rate or a count in it is that of an amount.
_AMOUNT_NAME = re.compile(
    r"(.* )?(per|count|total|amount|size|rating|score|to date|(number|no|nr|num|lines) of|mm|cm|km|mg|kg|ml|kcal|ppm"
    r"|ppb|usd|eur|gbp)( .*)?|(n|num|number) (?!id$).*|.* in (the )?(class|group|cluster|year)"
)
_UNIT = re.compile(r"[(\[] *([^\W\d]{1,3}|[^)\]]*/[^\W\d]{1,4}[0-9²³]?) *[)\]]|[%°$€£]|/ ?(yr|year)")

_FIGURE = r"[+-]?[0-9]+([.,][0-9]+)*"
_DECORATED = (
    rf"[<>~$€£¥] ?{_FIGURE}|\({_FIGURE}\)|{_FIGURE} ?[-%‰$€£°]"
    rf"|{_FIGURE} [^0-9 ]{{1,8}}|{_FIGURE}[.,][0-9]+[a-zµ]{{1,3}}"
)


@dataclass
class _Column:
    """A column's name and its numbers, without the missing ones."""

    name: str
    scan: NumberColumn

    @cached_property
    def values(self) -> np.ndarray:
        values = self.scan.provisional.to_numpy()
        return values[np.isfinite(values)]

    @cached_property
    def levels(self) -> np.ndarray:
        return np.unique(self.values)

    @cached_property
    def whole(self) -> bool:
        return bool((self.values == np.rint(self.values)).all())

    @cached_property
    def words(self) -> str:
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z0-9])|(?<=ID)(?=[A-Z][a-z])", " ", self.name).replace("#", " no ")
        return " ".join(re.findall(r"[^\W_]+", spaced)).lower()

    def named(self, pattern: re.Pattern[str]) -> bool:
        return pattern.fullmatch(self.words) is not None

    @property
    def is_amount(self) -> bool:
        return self.named(_AMOUNT_NAME) or _UNIT.search(self.name) is not None

    def within(self, low: float, high: float) -> bool:
        return bool(low <= self.levels[0] and self.levels[-1] <= high)


def not_measured(table: FileTable, scans: Mapping[str, NumberColumn]) -> dict[str, str]:
    """For each of these columns that is no measurement, what it is instead."""
    columns = [_Column(name, scan) for name, scan in scans.items()]
    reasons = {column.name: reason for column in columns if (reason := _judge_alone(column, table))}
    rest = [column for column in columns if column.name not in reasons and column.values.size]
    return reasons | dict.fromkeys(_codes_among(rest, table.value_labels), CODES)


def _judge_alone(column: _Column, table: FileTable) -> str | None:
    name, values, strays = column.name, column.values, column.scan.words
    if name in table.unnamed:
        return ID if name == table.cells.columns[0] else "no name"
    if not values.size and strays.empty:
        return "empty"
    if name in table.declared:
        return table.declared[name]
    if len(strays) > len(values):
        return _judge_text(column)
    if column.levels.size == 1 and strays.empty:
        return "constant"
    if _is_date(column):
        return "a date"
    if not column.whole:
        return None
    if column.named(_ID_NAME) and not column.is_amount:
        return ID
    if _is_year(column):
        return "a year"
    if _counts_rows(column):
        return ROW_NUMBER
    if _is_id(column):
        return ID
    if _is_named_code(column):
        return CODES
    return "only two values" if column.levels.size == 2 and len(values) >= 10 and strays.empty else None


def _judge_text(column: _Column) -> str | None:
    strays = column.scan.words
    if column.named(_ID_NAME) and not column.is_amount:
        return ID
    # Numbers with units, and formulas, are measurements that cannot be read, which is an error and not a reason.
    decorated = strays.head(1000).str.fullmatch(_DECORATED).mean() > 0.5 and strays.nunique() > 5
    if decorated or (strays == UNCALCULATED).mean() > 0.5:
        return None
    if column.values.size:
        return f"mostly text, such as {strays.iloc[0]!r} in row {strays.index[0]}"
    return "a date" if column.named(_DATE_NAME) else "text"


def _is_date(column: _Column) -> bool:
    """Dates written as numbers: 20240131, a spreadsheet's or a package's count of days, or Unix time."""
    if column.is_amount:
        return False
    levels = column.levels
    if column.whole and column.within(19000101, 21001231):
        return bool(np.isin(levels // 100 % 100, range(1, 13)).all() and np.isin(levels % 100, range(1, 32)).all())
    if column.named(_DATE_NAME):
        return column.words == "date" or column.within(1900, 2100) or column.within(5000, np.inf)
    # Few measurements stay between the day numbers of 2009 and 2031.
    return column.whole and levels.size >= 10 and column.within(40_000, 48_000) and not _has_id_name(column)


def _is_year(column: _Column) -> bool:
    return not column.is_amount and column.within(1000 if column.named(_YEAR_NAME) else 1900, 2100)


def _counts_rows(column: _Column) -> bool:
    """Numbers that count upwards, perhaps starting again, or a shuffle of them."""
    values = column.values
    shuffled = np.ptp(values) + 1 == column.levels.size == len(values) >= 10
    return len(values) >= 5 and bool(shuffled or (np.diff(values) == 1).mean() >= 0.8) and not column.is_amount


def _has_id_name(column: _Column) -> bool:
    return column.named(_ID_NAME) or (column.named(_PERHAPS_ID_NAME) and not column.named(_ENDS_IN_ID))


def _is_id(column: _Column) -> bool:
    """Whole numbers that were issued and not measured: they avoid repeats, and are ordered or of one length."""
    values, levels = column.values, column.levels
    if column.is_amount or levels[0] < 0:
        return False
    n = len(values)
    distinct = levels.size >= 0.9 * n
    padded = column.scan.text.str.fullmatch("0[0-9]+" if distinct else "0[0-9]{2,}").any()
    if padded or not distinct or n < 5:
        return bool(padded)
    digits = np.floor(np.log10(np.maximum(values, 1))) + 1
    # Measurements on a grid as fine as the finest step would show about so many repeats by chance.
    steps = np.diff(levels)
    expected_repeats = n / 2 / np.median(steps / np.gcd.reduce(steps.astype(np.int64))) if levels[-1] < 2**53 else 0
    avoids_repeats = levels.size == n and steps.min() < steps.max()
    if not _has_id_name(column):
        return bool(avoids_repeats and (expected_repeats > 30 or (n >= 20 and digits.min() == digits.max() >= 10)))
    one_length = digits.max() >= 4 and (digits == np.median(digits)).mean() >= 0.8
    ordered = (np.diff(values) >= 0).all()
    return bool(one_length or ordered or expected_repeats > 5 + 2 * (n - levels.size) or column.words.endswith("id"))


def _is_named_code(column: _Column) -> bool:
    """Repeated whole numbers under a name for groups."""
    if column.is_amount:
        return False
    n_levels = column.levels.size
    like_codes = n_levels <= _SCALE_POINTS or column.levels[0] <= 1 or " " not in column.words
    repeated = n_levels <= len(column.values) / 2
    return column.named(_LONG_CODE_NAME) or (column.named(_CODE_NAME) and like_codes and repeated)


def _codes_among(columns: list[_Column], labels: Mapping[str, dict[str, str]]) -> list[str]:
    """The columns of a few whole numbers that stand among continuous ones, and not among counts or ratings."""
    coarse = [column for column in columns if column.whole and column.levels.size <= _SCALE_POINTS]
    tops = Counter(column.levels[-1] for column in coarse if column.levels.size >= 4)
    scale = max((top for top, n_items in tops.items() if n_items >= 3), default=-np.inf)
    all_counts = all(column.whole for column in columns) and sum(column.levels[0] == 0 for column in columns) > 1
    answer_sets = Counter(frozenset(codes.items()) for codes in labels.values())

    def is_code(column: _Column) -> bool:
        levels = column.levels
        if not column.whole or column.is_amount or (levels.size >= 4 and levels[-1] <= scale):
            return False
        if (named := labels.get(column.name)) and all(level_text(level) in named for level in levels):
            return answer_sets[frozenset(named.items())] == 1  # The items of a questionnaire share their answers.
        if len(coarse) > len(columns) / 2 or (all_counts and levels[0] == 0):
            return False
        return levels.size <= min(_FEW_CODES, len(column.values) / 5)

    return [column.name for column in columns if is_code(column)]
