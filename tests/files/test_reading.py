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
from bayesmix.files.formats import read_file
from bayesmix.files.numbers import NumberColumn
from bayesmix.files.tables import ReadOptions

CLEAN = "name,depth,mass\nZoë,1.5,3750\nBo,-2.25,980\nCy,,12050\nDi,4.125,3100\n"
VALUES = [[1.5, 3750], [-2.25, 980], [np.nan, 12050], [4.125, 3100]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SPACED = CLEAN.replace(",,", ",NA,").replace(",", " ")
ALIGNED = """\
name   depth   mass
Zoë      1.5   3750
Bo     -2.25    980
Cy            12050
Di     4.125   3100
"""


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
    "spaces": SPACED,
    "spaces and decimal commas": SPACED.replace(".", ","),
    "spaces, a title and a footnote": "A survey of birds in two places\n" + SPACED + "Source: survey of 2024\n",
    "tabs and spaces mixed": SPACED.replace(" 3", "\t3").replace("Bo ", "  Bo\t "),
    "single spaces around a blank": CLEAN.replace(",", " "),
    "percent comments": "% two more words\n% from MATLAB\n" + SPACED,
    "dashes for units": CLEAN.replace("mass\n", "mass\n,-,-\n"),
    "units in brackets": CLEAN.replace("mass\n", "mass\n,(cm),[g]\n"),
    "aligned with a blank": ALIGNED,
    "aligned under a title": "Survey of birds\n\n" + ALIGNED + "\nEnd of listing\n",
    "aligned under comments": '# The "2024 survey, north\n#\n#' + SPACED.replace("Bo", "# again\nBo"),
    "remarks after rows": SPACED.replace("980", "980  # light, 2 days old"),
    "comments": "# a, b, c\n" + CLEAN.replace("Bo", "# checked, twice, 2024\nBo") + "# end\n",
    "commented header": "# Survey\n# " + CLEAN,
    "doubled tabs": CLEAN.replace(",", "\t").replace("Bo\t", "Bo\t\t"),
    "tabs that line up": SPACED.replace(" ", "\t\t").replace("4.125\t", "4.125"),
    "markdown": "|" + CLEAN.replace(",", " | ").replace("\n", " |\n| ").replace("| Zoë", "|---|--:|--:|\n| Zoë"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "separator line": "sep=;\n" + EUROPEAN,
    "group headings": "bird,size,size\n" + CLEAN,
    "export details": "Exported by,Ann,today\n\n" + CLEAN,
    "joined files": CLEAN.replace("Cy", "name,depth,mass\nCy"),
    "padded quotes": CLEAN.replace("Bo,", '"Bo" ,'),
    "dos ending": CLEAN + "\x1a",
    "fortran exponent": CLEAN.replace("980", "0.98D+03"),
    "dash as minus": CLEAN.replace("-", "\N{EN DASH}"),
    "padding": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "minus sign and exponent": CLEAN.replace("-2.25", "\N{MINUS SIGN}2.25").replace("980", "9.8E+02"),
    **{
        word: CLEAN.replace(",,", f",{word},")
        for word in ["NA", "n/a", "NaN", "NULL", ".", "-", "?", "#N/A", "*", ".a"]
    },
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
    assert_clean(measurements(read_file("-", ReadOptions())))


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
        (CLEAN + "Mean,1.1,4970\n", "Row 6 .* summary", {"skip_rows": [6]}),
        (SPACED.replace("Bo", "Al 7\nBo"), "Row 3 .* fewer than 3 cells.*--skip-rows 3", {"skip_rows": [3]}),
        (CLEAN.encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}),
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
        ("name,x\nAl,1,5\nBo,2,25\nCy,3,5\n", ".csv", "Row 2, 3, 4 .* more cells"),
        ("1.5,2\n2.5,7\n3,5,8\n4.5,1\n", ".csv", "Row 3 .* more cells"),
        ('site,x\nA,1.5\n",2.5\n",3.5\nB,4.5\n', ".csv", "Line 3 .* only a quotation mark"),
        ("3,2\n1.5,2.5,7\n2.5,7.5,4\n4.5,1.5,9\n", ".csv", "--skip-rows 1"),
        (b"\xef\xbb\xbf", ".csv", "empty"),
        ("# nothing yet\n", ".csv", "empty"),
        (bytes(range(256)), ".rds", "not text"),
        (CLEAN, ".xlsx", "not a workbook"),
        (CLEAN, ".parquet", "not a Parquet file"),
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
    assert "--encoding" in read(content).notes[0]
    assert read(content, encoding="cp1251").data["Длина, mm"].tolist() == [1.5, 3.1]


def test_repeated_names_keep_both_columns(read):
    assert list(read(CLEAN.replace("mass", "depth")).data) == ["depth", "depth (column 3)"]


def test_a_file_without_a_header_loses_no_row(read):
    content = CLEAN.split("\n", 1)[1]
    assert_array_equal(read(content).data, VALUES)
    assert "no header" in read(content).notes[0]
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
    found = measurements(read_file(dataset.path, ReadOptions()))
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


NUMBERS = np.random.default_rng(0).normal(3, 2, size=(30, 3)).round(2)


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("n_columns", [1, 2, 3])
@pytest.mark.parametrize(
    ("between", "mark"), [(",", "."), *((between, mark) for between in ";\t| " for mark in ".,")], ids=repr
)
def test_numbers_alone_under_any_delimiter_and_mark(read, between, mark, n_columns, header):
    frame = pd.DataFrame(NUMBERS, columns=list("abc")).iloc[:, :n_columns]
    found = read(frame.to_csv(sep=between, decimal=mark, header=header, index=False))
    assert_array_equal(found.data, frame)
    assert list(found.data) == (list(frame) if header else ["V1", "V2", "V3"][:n_columns])


@pytest.mark.parametrize("between", [" ", ",", "\t"])
@pytest.mark.parametrize("header", ["", "a b c", "a,b,c", "Run 7 of the model\na b c\n(m) (s) (g)"])
def test_numpy_savetxt(read, between, header):
    np.savetxt(text := io.StringIO(), NUMBERS, delimiter=between, header=header, footer="end")
    found = read(text.getvalue())
    assert_array_equal(found.data, NUMBERS)
    assert list(found.data) == (list("abc") if header else ["V1", "V2", "V3"])


@pytest.mark.parametrize("between", [" ", "\t", ";", ","])
@pytest.mark.parametrize("n_columns", [1, 2, 3])
@pytest.mark.parametrize("name", ['"{}"', '"car {}"', "{}"])
def test_r_write_table(read, between, n_columns, name):
    values = NUMBERS[:, :n_columns]
    rows = [['"a"', '"b"', '"c"'][:n_columns], *([name.format(n + 1), *map(str, row)] for n, row in enumerate(values))]
    found = read("\n".join(map(between.join, rows)))
    assert_array_equal(found.data, values)
    assert list(found.data) == list("abc")[:n_columns]
    assert found.data.index[0] == name.format(1).strip('"')


def test_first_rows_that_are_mostly_missing_are_data(read):
    values = NUMBERS.copy()
    values[0], values[1, 1:] = np.nan, np.nan
    for between, absent in [("\t", "."), (" ", "*"), (",", "NA")]:
        text = pd.DataFrame(values).to_csv(sep=between, na_rep=absent, header=False, index=False)
        assert_array_equal(read(text).data, values)
    assert_array_equal(read(pd.DataFrame(values[1:]).to_csv(header=False, index=False)).data, values[1:])


@pytest.mark.parametrize("padding", ["", "\t"])
def test_doubled_tabs_without_a_header_shift_nothing(read, padding):
    lines = [f"{a}\t\t{b}\t{c}" if n % 7 == 0 else f"{a}\t{b}\t{c}{padding}" for n, (a, b, c) in enumerate(NUMBERS)]
    assert_array_equal(read("\n".join(lines)).data, NUMBERS)


def test_empty_cells_between_tabs_stay_missing(read):
    values = np.where(np.arange(30)[:, None] % 3 == np.arange(3), np.nan, NUMBERS)
    assert_array_equal(read(pd.DataFrame(values).to_csv(sep="\t", header=False, index=False)).data, values)


def test_spaces_inside_cells_are_not_delimiters(read):
    frame = pd.DataFrame({"plot": [f"Plot {n + 1000}" for n in range(30)], "depth": NUMBERS[:, 0]})
    frame.loc[3, "plot"] = "Far north plot"
    for text in [frame.to_csv(index=False), frame.to_csv(index=False, sep="\t"), frame.to_string(index=False)]:
        found = read(text)
        assert_array_equal(found.data, NUMBERS[:, :1])
        assert list(found.data.index) == list(frame["plot"])
    assert read("mass\n12 050\n13 100\n980\n1 200\n").data["mass"].tolist() == [12050, 13100, 980, 1200]


@pytest.mark.parametrize("first", ["#{}", "# {}"])
def test_rows_that_start_with_a_hash_are_not_comments(read, first):
    text = "#,a,b,c\n" + "".join(f"{first.format(n)},{a},{b},{c}\n" for n, (a, b, c) in enumerate(NUMBERS))
    assert_array_equal(read(text).data[["a", "b", "c"]], NUMBERS)
    assert read("a,b\n1.5,2.5\n#N/A,3.5\n2.5,7.5\n").data["b"].tolist() == [2.5, 3.5, 7.5]


@pytest.mark.parametrize("names", [[0, 1, 2], [2019, 2020, 2021], ["Na", "K", "Ca"], ["x", 400, 450]])
@pytest.mark.parametrize("index", [True, False])
def test_names_that_look_like_data(read, names, index):
    found = read(pd.DataFrame(NUMBERS, columns=names).to_csv(index=index))
    assert_array_equal(found.data, NUMBERS)
    assert list(found.data) == list(map(str, names))


@pytest.mark.parametrize("first", ["400,410,435", "lost,2.5,3.25", "lost,gone,3.25"])
def test_a_first_row_that_could_be_either_is_never_guessed(read, first):
    with pytest.raises(ValueError, match=r"Row 1 .*--header-row 0.*--header-row 1"):
        read(first + "\n" + pd.DataFrame(NUMBERS).to_csv(header=False, index=False))


@pytest.mark.parametrize("name", ["€5", "Zoë", "\N{MINUS SIGN}x", "Дира", "℃"])
def test_valid_utf8_is_always_utf8(read, name):
    found = read(CLEAN.replace("Zoë", name))
    assert found.data.index[0] == name
    assert not found.notes
