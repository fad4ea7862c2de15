"""Workbooks, statistical packages' files, Parquet folders and compressed files."""

import bz2
import datetime
import gzip
import io
import lzma
import zipfile
from contextlib import suppress

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayesmix.cli.arguments import build_parser
from bayesmix.cli.source import open_source
from bayesmix.em.partitioned import partitions
from bayesmix.files import parquet

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)).round(3), columns=list("abc"))
TEXT = FRAME.to_csv(index=False).encode()


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def sheet_of(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(list(row))
    return book, book.active


def saved(book):
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


ROWS = [list(FRAME), *FRAME.to_numpy().tolist()]
WRITERS = {
    ".csv.gz": lambda path: path.write_bytes(gzip.compress(TEXT)),
    ".csv.bz2": lambda path: path.write_bytes(bz2.compress(TEXT)),
    ".csv.xz": lambda path: path.write_bytes(lzma.compress(TEXT)),
    ".csv.zst": lambda path: path.write_bytes(pa.compress(TEXT, "zstd", asbytes=True)),
    ".zip": lambda path: path.write_bytes(zipped({"in/t.csv": TEXT, "__MACOSX/in/._t.csv": "x"})),
    ".tar.gz": lambda path: FRAME.to_csv(path, index=False),
    ".xlsx": lambda path: path.write_bytes(saved(sheet_of(ROWS)[0])),
    ".parquet": FRAME.to_parquet,
    ".dta": lambda path: FRAME.to_stata(path, write_index=False),
    ".dta.gz": lambda path: FRAME.to_stata(path, write_index=False),
    ".sav": lambda path: pyreadstat.write_sav(FRAME, path),
    ".zsav": lambda path: pyreadstat.write_sav(FRAME, path, compress=True),
    ".por": lambda path: pyreadstat.write_por(FRAME, path),
    ".xpt": lambda path: pyreadstat.write_xport(FRAME, path),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_is_read_and_its_damage_is_reported(read, tmp_path, suffix):
    assert_allclose(read(WRITERS[suffix], suffix).data, FRAME)
    raw = (tmp_path / f"table{suffix}").read_bytes()
    with pytest.raises(ValueError, match="is damaged"):
        read(raw[: len(raw) // 2 + 3], suffix)
    for start in range(12, len(raw), len(raw) // 4):
        with suppress(ValueError):  # Formats without a checksum cannot show every change.
            read(raw[:start] + b"\xff" * 48 + raw[start + 48 :], suffix)


def test_content_wins_over_a_wrong_extension(read):
    for content, suffix in [(gzip.compress(TEXT), ".csv"), (TEXT, ".gz"), (TEXT, ".xls"), (FRAME.to_parquet(), ".dat")]:
        assert_array_equal(read(content, suffix).data, FRAME)


def test_an_archive_of_several_files_names_them(read):
    with pytest.raises(ValueError, match=r"'x\.csv', 'y\.csv'"):
        read(zipped({"x.csv": TEXT, "y.csv": TEXT}), ".zip")


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_by_name(read, state):
    book, _ = sheet_of(ROWS)
    old = book.create_sheet("old", 0)
    for row in ROWS[:20]:
        old.append(row)
    old.sheet_state, book.active = state, 1
    assert_array_equal(read(saved(book), ".xlsx").data, FRAME)
    assert len(read(saved(book), ".xlsx", sheet="old").data) == 19


def test_merged_cells_take_the_value_shown(read):
    book, sheet = sheet_of([["Survey"], ["size", None, "c"], ["a", "b"], *ROWS[1:], [], ["Measured by Ann"]])
    for cells in ["A1:C1", "A2:B2", "C2:C3", "A4:A6", "B8:C8"]:
        sheet.merge_cells(cells)
    expected = FRAME.copy()
    expected.loc[:2, "a"], expected.loc[4, "c"] = FRAME["a"][0], FRAME["b"][4]
    pd.testing.assert_frame_equal(read(saved(book), ".xlsx").data.reset_index(drop=True), expected)


def with_formulas(n_rows, stored=b"<v />", kind=b""):
    book, sheet = sheet_of(ROWS)
    for row in range(2, 2 + n_rows):
        sheet[f"C{row}"] = "=1+1"
    with zipfile.ZipFile(io.BytesIO(saved(book))) as parts:
        members = {name: parts.read(name).replace(b"<v></v>", b"<v />") for name in parts.namelist()}
    return zipped(
        {name: xml.replace(b"><f>1+1</f><v />", kind + b"><f>1+1</f>" + stored) for name, xml in members.items()}
    )


@pytest.mark.parametrize("stored", [b"<v />", b"<v>0</v>"])
@pytest.mark.parametrize("n_rows", [1, 40])
def test_uncalculated_formulas_are_not_missing_cells(read, n_rows, stored):
    with pytest.raises(ValueError, match="'c' has formulas that were never calculated, in row 2"):
        read(with_formulas(n_rows, stored), ".xlsx")
    assert_array_equal(read(with_formulas(n_rows, stored), ".xlsx", {"exclude": ["c"]}).data, FRAME[["a", "b"]])


def test_calculated_formulas_give_their_values(read):
    assert read(with_formulas(1, b"<v>2</v>"), ".xlsx").data["c"][1] == 2
    assert np.isnan(read(with_formulas(1, kind=b' t="str"'), ".xlsx").data["c"][1])


def open_document(first):
    def number(value, more=""):
        return f'<table:table-cell office:value-type="float" office:value="{value}" {more}/>'

    rows = [number(1.5, 'table:number-rows-spanned="2"') + first, "<table:covered-table-cell/>" + number(3.5)]
    rows.append(number(7.5) + number(4.25))
    spaces = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table"))
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    content = (
        f'<office:document-content {spaces}><office:body><office:spreadsheet><table:table table:name="S">{body}'
        "</table:table></office:spreadsheet></office:body></office:document-content>"
    )
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    return zipped({"mimetype": kind, "META-INF/manifest.xml": "<manifest/>", "content.xml": content})


def test_merged_cells_and_formulas_in_open_document(read):
    found = read(open_document('<table:table-cell office:value-type="float" office:value="2.5"/>'), ".ods")
    assert_array_equal(found.data, [[1.5, 2.5], [1.5, 3.5], [7.5, 4.25]])
    with pytest.raises(ValueError, match="never calculated"):
        read(open_document('<table:table-cell table:formula="of:=1+1"/>'), ".ods", header_row=0)


@pytest.mark.parametrize("suffix", [".sav", ".dta"])
def test_labels_missing_codes_and_dates_of_statistical_packages(read, suffix):
    rng = np.random.default_rng(1)
    frame = FRAME.assign(
        id=np.arange(40.0) * 3,
        job=rng.integers(1, 9, 40),
        q1=rng.integers(1, 4, 40),
        q2=rng.integers(1, 4, 40),
        seen=[datetime.date(2024, 1, 1 + n % 28) for n in range(40)],
    )
    frame.loc[0, "a"] = -9
    answers = {1: "no", 2: "perhaps", 3: "yes"}
    labels = {"job": {n: f"job {n}" for n in range(1, 9)}, "q1": answers, "q2": answers, "a": {-9: "Refused"}}

    def write(path):
        if suffix == ".sav":
            coded = frame.assign(b=[99, *frame["b"][1:]])
            pyreadstat.write_sav(coded, path, variable_value_labels=labels, missing_ranges={"b": [99]})
        else:
            coded = frame.assign(b=["a", *frame["b"][1:]])
            pyreadstat.write_dta(coded, path, variable_value_labels=labels, missing_user_values={"b": ["a"]})

    found = read(write, suffix)
    assert found.left_out == {"id": "an id", "job": "codes for groups", "seen": "a date"}
    assert list(found.data.index[:2]) == ["0", "3"]
    assert found.data.isna().sum().to_dict() == {"a": 1, "b": 1, "c": 0, "q1": 0, "q2": 0}
    assert list(read(write, suffix, {"known": "job"}).known) == [f"job {n}" for n in frame["job"]]


def open_folder(path, **choice):
    return open_source(build_parser().parse_args(["fit", str(path)]), **choice)


def write_parts(folder, parts):
    for name, part in parts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        part.to_parquet(folder / name)


def assert_rows(folder, expected):
    source = open_folder(folder)
    assert source.n_rows == len(expected)
    for rows in [source.data.compute(), pd.concat(source.blocks()), open_folder(folder, gather=True).data]:
        assert list(rows) == list(expected)
        assert_array_equal(rows, expected)
    return source


def test_a_folder_is_its_visible_files_in_order(tmp_path):
    parts = {"part-2.parquet": FRAME[:10], "part-10.PARQUET": FRAME[10:20], "part-11": FRAME[20:30]}
    parts |= {"part-12.pq": FRAME[30:].rename(columns=str.upper).iloc[:, ::-1], "part-13.parquet": FRAME[:0]}
    write_parts(tmp_path, parts | dict.fromkeys(["_temporary/0/x.parquet", ".x.parquet", ".trash/x.parquet"], FRAME))
    (tmp_path / "_SUCCESS").touch()
    stale = pq.read_metadata(tmp_path / "part-2.parquet")
    stale.set_file_path("part-2.parquet")
    stale.write_metadata_file(tmp_path / "_metadata")
    assert_rows(tmp_path, FRAME)


def test_a_column_absent_from_some_files_is_missing_there(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_SURVEYED_PIECES", 1)
    monkeypatch.setattr(parquet, "_SURVEYED_ROWS", 15)
    write_parts(tmp_path, {"0.parquet": FRAME[:20].drop(columns="c"), "1.parquet": FRAME[20:]})
    source = assert_rows(tmp_path, FRAME.assign(c=FRAME["c"][20:]))
    assert "'c' is absent from '0.parquet'" in source.found.notes[0]


def test_unused_columns_of_any_type_and_subfolders_do_no_harm(tmp_path):
    odd = FRAME.assign(blob=[bytes([255, n]) for n in range(40)], tags=[[1, 2]] * 40, more=[{"x": 1}] * 40, ok=True)
    write_parts(tmp_path, {f"day={n + 1}/0.parquet": odd[5 * n : 5 * n + 5] for n in range(8)})
    assert assert_rows(tmp_path, FRAME).found.left_out["day"] == "names the subfolders"


def test_a_folders_weights_and_ids_follow_its_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_PIECE_ROWS", 10)
    frame = FRAME.assign(w=1 + np.arange(40) % 3).set_axis(pd.RangeIndex(100, 140, name="id"))
    frame.to_parquet(tmp_path / "0.parquet", row_group_size=5)
    source = open_folder(tmp_path, weights="w")
    parts = partitions(source.data, source.weights)
    assert len(parts) == 4
    assert_array_equal(pd.concat([weights.compute() for _, weights in parts]), frame["w"])
    assert list(pd.concat(source.blocks()).index.get_level_values(0)) == list(map(str, frame.index))


def test_a_folders_faulty_file_is_named(tmp_path):
    write_parts(tmp_path, {"0.parquet": FRAME, "1.parquet": FRAME.astype({"b": str})})
    with pytest.raises(ValueError, match=r"'b' is not stored as numbers in 1\.parquet"):
        open_folder(tmp_path)
    (tmp_path / "1.parquet").write_bytes(b"PAR1")
    with pytest.raises(ValueError, match=r"1\.parquet is damaged"):
        open_folder(tmp_path)


def test_a_large_folder_has_the_columns_and_cells_of_one_file(read, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_SURVEYED_PIECES", 2)
    monkeypatch.setattr(parquet, "_SURVEYED_ROWS", 10)
    frame = pd.concat([FRAME] * 3, ignore_index=True).astype({"a": "float32"})
    rare = (frame.index >= 55) & (frame.index < 75)
    frame = frame.assign(
        late=frame["b"].where(rare), flat=frame["c"].where(rare, 0), few=frame["b"].where(rare, frame.index % 3), one=1
    )
    frame.loc[[3, 60], "a"] = np.float32(99.9)
    write_parts(tmp_path / "parts", {f"{n}.parquet": frame[40 * n : 40 * n + 40] for n in range(3)})
    whole = read(frame.to_parquet, ".parquet", missing=["99.9"])
    source = open_source(build_parser().parse_args(["fit", str(tmp_path / "parts"), "--missing", "99.9"]))
    assert source.found.left_out == whole.left_out == {"one": "constant"} and whole.data["a"].isna().sum() == 2
    assert_array_equal(source.data.compute(), whole.data)
    assert_array_equal(pd.concat(source.blocks()), whole.data)


def test_a_level_is_the_same_in_parts_of_different_types(tmp_path):
    codes = [[1, 2] * 5, [1.0, 2.5] * 5, ["1", "2"] * 5, [None] * 10]
    write_parts(tmp_path, {f"{n}.parquet": FRAME[:10].assign(q=own) for n, own in enumerate(codes)})
    assert open_folder(tmp_path, categorical=["q"]).data["q"].value_counts().to_dict() == {1: 15, 2: 10, 2.5: 5}


def test_a_folders_row_of_totals_is_not_fitted(tmp_path):
    write_parts(tmp_path, {"0.parquet": FRAME, "1.parquet": FRAME.sum().to_frame().T})
    with pytest.raises(ValueError, match=r"holds totals.*--skip-rows 41"):
        open_folder(tmp_path)
