import gzip
import io
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from bayesmix.datasets import load_faithful, load_galaxies, load_iris, load_penguins
from bayesmix.files.columns import measurements
from bayesmix.files.numbers import NumberColumn
from bayesmix.files.tables import ReadOptions, read_table

CLEAN = "name,depth,mass\nZoë,1.5,3750\nBo,-2.25,980\nCy,,12050\nDi,4.125,3100\n"
VALUES = [[1.5, 3750], [-2.25, 980], [np.nan, 12050], [4.125, 3100]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, suffix=".csv", choice=None, **options):
        path = tmp_path / f"table{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return measurements(read_table(path, ReadOptions(**options)), **choice or {})

    return read


def workbook(**sheets):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer) as writer:
        for name, rows in sheets.items():
            pd.DataFrame(rows).to_excel(writer, sheet_name=name, header=False, index=False)
    return buffer.getvalue()


def assert_clean(found):
    assert_array_equal(found.data, VALUES)
    assert list(found.data) == ["depth", "mass"]
    assert list(found.data.index) == ["Zoë", "Bo", "Cy", "Di"]


SPELLINGS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("3750", "3.750").replace("12050", "12.050"),
    "thousands spaces": EUROPEAN.replace("12050", "12\N{NO-BREAK SPACE}050"),
    "thousands commas": CLEAN.replace("3750", '"3,750"'),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": EUROPEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title": "Survey of 2024, second visit\n\n" + CLEAN,
    "footnote": CLEAN + "\nSource: the survey\n",
    "padded title": "Survey;;\n;;\n" + EUROPEAN + ";;\n;;\n",
    "empty rows": CLEAN.replace("Bo", "\n  \n,,\nBo") + "\n\n",
    "padding": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "minus sign and exponent": CLEAN.replace("-2.25", "\N{MINUS SIGN}2.25").replace("980", "9.8E+02"),
    **{word: CLEAN.replace(",,", f",{word},") for word in ["NA", "n/a", "NaN", "NULL", ".", "-", "?", "#N/A"]},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_clean_result(read, spelling):
    assert_clean(read(SPELLINGS[spelling]))


def test_other_formats(read, monkeypatch):
    frame = pd.read_csv(io.StringIO(CLEAN))
    assert_clean(read(frame.convert_dtypes().to_parquet(), ".parquet"))
    assert_clean(read(frame.set_index("name").to_parquet(), ".parquet"))
    assert_clean(read(gzip.compress(CLEAN.encode()), ".csv.gz"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(EUROPEAN.encode())))
    assert_clean(measurements(read_table("-", ReadOptions())))


def test_workbook_with_notes_a_title_and_numbers_as_text(read):
    rows = [["Survey", None, None], [None] * 3, ["name", "depth", "mass"]]
    rows += [["Zoë", "1,5", 3750], ["Bo", -2.25, "980"], ["Cy", None, 12050], ["Di", 4.125, 3100]]
    content = workbook(about=[["Read me"]], data=rows)
    found = read(content, ".XLSX")
    assert_clean(found)
    assert "sheet 'data'" in found.notes[0]
    with pytest.raises(ValueError, match=r"no sheet 'Data'.*'about', 'data'"):
        read(content, ".xlsx", sheet="Data")


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        (CLEAN.replace(",,", ",lost,"), "'depth'.*'lost' in row 4", {"missing": ["lost"]}),
        (CLEAN.replace("mass\n", "mass\n,cm,g\n"), "--skip-rows 2", {"skip_rows": [2]}),
        ("# a, b, c\n" + CLEAN, "--header-row 2", {"header_row": 2}),
        (CLEAN + "Mean,1.1,4970\n", "Row 6 .* summary", {"skip_rows": [6]}),
        (CLEAN.replace(",,", ",NA,").replace(",", " "), "--delimiter", {"delimiter": " "}),
    ],
)
def test_a_message_names_the_cause_and_its_remedy_works(read, content, message, remedy):
    with pytest.raises(ValueError, match=message):
        read(content)
    assert_clean(read(content, **remedy))


@pytest.mark.parametrize(
    ("content", "suffix", "message"),
    [
        ("", ".csv", "empty"),
        ("a,b\n", ".csv", "no rows"),
        (CLEAN.replace("Bo", "Bo, junior"), ".csv", "Row 3 .* more cells"),
        (CLEAN.replace("Bo", '"Bo'), ".csv", "quotation mark"),
        (CLEAN.replace("980", "inf"), ".csv", "'inf' in row 3"),
        (CLEAN.replace("980", "1e999"), ".csv", "infinite in row 3"),
        (CLEAN.replace("1.5", '"1,5"'), ".csv", "'1,5' in row 2"),
        ("a,b\n" + "".join(f"{n}.5 mm,{n * n}\n" for n in range(9)), ".csv", "'a'.*'0.5 mm'"),
        ("x\n1,5\n2,25\n3,5\n", ".csv", "decimal marks"),
        (CLEAN, ".xlsx", "not a workbook"),
        (CLEAN, ".parquet", "not a Parquet file"),
        (CLEAN, ".gz", "not a gzip file"),
    ],
)
def test_refusals(read, content, suffix, message):
    with pytest.raises(ValueError, match=message):
        read(content, suffix)


def test_an_ambiguous_mark_is_never_guessed(read):
    content = "a;b\n1.234;7\n2.500;3\n9.100;5\n"
    with pytest.raises(ValueError, match=r"'1\.234'.*--decimal"):
        read(content)
    with pytest.raises(ValueError, match=r"'1\.234'.*--decimal"):
        read("a;b\n1.234;7.5\n2,5;3.5\n9.100;5.5\n")
    assert read(content, decimal=",").data["a"].tolist() == [1234, 2500, 9100]
    assert read(content, decimal=".").data["a"].tolist() == [1.234, 2.5, 9.1]


def test_commas_in_names_and_numbers_are_not_taken_for_the_delimiter(read):
    content = "Длина, mm;Mass, g\n1,5;2,5\n3,1;4,7\n".encode("cp1251")
    with pytest.raises(ValueError, match="--delimiter ';'"):
        read(content)
    assert read(content, delimiter=";", encoding="cp1251").data["Длина, mm"].tolist() == [1.5, 3.1]


def test_repeated_names_keep_both_columns(read):
    assert list(read(CLEAN.replace("mass", "depth")).data) == ["depth", "depth (column 3)"]


def test_a_file_without_a_header_loses_no_row(read):
    content = CLEAN.split("\n", 1)[1]
    with pytest.raises(ValueError, match="--header-row 0"):
        read(content)
    assert_array_equal(read(content, header_row=0).data, VALUES)


def test_what_is_passed_over_is_said(read):
    iris = load_iris().data.head(20)
    found = read(pd.concat([iris, iris.sum().to_frame().T]).to_csv(index=False))
    assert_array_equal(found.data, iris)
    assert "row 22" in found.notes[0]
    assert "row 3" in read(CLEAN.replace("Bo", ",,\nBo")).notes[0]
    assert "Row 3 of the file ends early" in read(CLEAN.replace(",980", "")).notes[0]


def test_numeric_codes_for_missing(read):
    assert_clean(read(CLEAN.replace(",,", ",-999.0,"), missing=["-999"]))


@pytest.mark.parametrize("load", [load_iris, load_faithful, load_galaxies, load_penguins])
def test_the_default_columns_are_the_measurements(load):
    dataset = load()
    found = measurements(read_table(dataset.path, ReadOptions()))
    pd.testing.assert_frame_equal(found.data.reset_index(drop=True), dataset.data)


def test_columns_that_are_not_measurements_are_left_out_with_a_reason(read):
    rng = np.random.default_rng(0)
    kept = {name: rng.integers(3, 40, 30) for name in ["years of school", "lipid", "body mass index", "egg number"]}
    others = {
        "patientID": (rng.integers(10**6, size=30), "an id"),
        "Sample Number": (rng.integers(9, size=30), "an id"),
        "n": (np.tile(np.arange(1, 16), 2), "a row number"),
        "shuffled": (rng.permutation(30), "a row number"),
        "tag": ([f"{n * n:04}" for n in range(30)], "an id"),
        "season": (rng.integers(2007, 2010, 30), "a year"),
        "Date Egg": (rng.integers(39000, 40000, 30), "a date"),
        "label": (rng.integers(3, size=30), "codes for groups"),
        "smoker": (rng.integers(2, size=30), "only two values"),
        "dose": (2.5, "constant"),
        "blank": (np.nan, "empty"),
        "island": (rng.choice(["Dream", "Biscoe"], 30), "text"),
    }
    frame = pd.DataFrame(kept | {name: values for name, (values, _) in others.items()}, index=np.arange(30) ** 2)
    found = read(frame.to_csv())
    assert list(found.data) == list(kept)
    assert found.left_out == {"column 1": "an id"} | {name: reason for name, (_, reason) in others.items()}
    assert list(read(frame.to_csv(), choice={"columns": ["Season,lipid"]}).data) == ["season", "lipid"]


def test_ids_stay_as_they_were_typed(read):
    found = read("key,x\n007,1.5\nNA,2.5\n1e3,4.0\n007,9.0\n", choice={"id_column": "key"})
    assert list(found.data.index) == ["007", "NA", "1e3", "007"]


def test_known_groups_are_never_clustered_on(read):
    found = read("kind,x\n3,1.5\nNA,2.5\n8,4.0\n5,9.0\n", choice={"known": "kind"})
    assert list(found.data) == ["x"]
    assert found.known.fillna("absent").tolist() == ["3", "absent", "8", "5"]


def test_a_wrong_name_gets_a_suggestion(read):
    with pytest.raises(ValueError, match="Did you mean 'depth'"):
        read(CLEAN, choice={"columns": ["dept"]})


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.sampled_from(".,"))
def test_numbers_survive_as_text_exactly(values, mark):
    cells = pd.Series([repr(value).replace(".", mark) for value in values], dtype="str")
    assert NumberColumn.scan(cells).values(mark).tolist() == values
