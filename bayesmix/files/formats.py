"""From a file's name to its table: unpacking it, and handing it to the reader of its format.

Each reader's library is imported only when a file of its format is read.
"""

import bz2
import gzip
import io
import lzma
import re
import sys
import tarfile
from collections.abc import Callable
from pathlib import Path, PurePath
from zipfile import ZipFile

import pyarrow as pa

from bayesmix.core.display import listed
from bayesmix.files.tables import FileTable, ReadOptions, reading
from bayesmix.files.writing import PathLike

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".ods")  # An .xls file is known by its content, since many are really text.
_PARQUET = (".parquet", ".pq", ".parq")
_PACKAGES = {
    ".dta": ("a Stata file", "read_dta"),
    ".sav": ("an SPSS file", "read_sav"),
    ".zsav": ("an SPSS file", "read_sav"),
    ".por": ("an SPSS portable file", "read_por"),
    ".sas7bdat": ("a SAS file", "read_sas7bdat"),
    ".xpt": ("a SAS transport file", "read_xport"),
}
_ZIP, _OLE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# For each extension: the format's name, the pattern of its first bytes, and its decompressor.
_COMPRESSIONS: dict[str, tuple[str, bytes, Callable[[bytes], bytes]]] = {
    ".gz": ("a gzip file", rb"\x1f\x8b", gzip.decompress),
    ".bz2": ("a bzip2 file", rb"BZh[1-9]", bz2.decompress),
    ".xz": ("an xz file", rb"\xfd7zXZ", lzma.decompress),
    ".zst": ("a Zstandard file", rb"\x28\xb5\x2f\xfd", lambda raw: pa.input_stream(pa.py_buffer(raw), "zstd").read()),
}
# The display formats of dates and times in Stata, and in SPSS and SAS.
_DATE_FORMAT = re.compile(
    r"%-?[td].*|([AEJS]?DATE|D?TIME|YMDHMS|[QW]K?YR|MOYR|MONYY|YYQ|YYM|MMYY|DDMM|MMDD|WEEKDAT|WORDDAT|[BE]8601|IS8601).*"
)
_NO_ANSWER = re.compile(
    r"(?i)\W*[-0-9]*\W*(missing( (value|data))?|refus(ed|al)( to answer)?|(do not|don.?t) know|dk|n/?a|unknown|skipped"
    r"|no (answer|response|data)|not (applicable|answered|asked|available|ascertained|stated|known)|inapplicable)\W*"
)


def read_file(source: PathLike, options: ReadOptions) -> FileTable:
    """The table in a file, or in standard input if ``source`` is ``"-"``."""
    name = "Standard input" if source == "-" else str(source)
    raw = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
    raw, suffix = _unpack(raw, name)
    if suffix in _PACKAGES:
        return _read_package(raw, name, suffix, options)
    if suffix in _PARQUET or (raw.startswith(b"PAR1") and raw.endswith(b"PAR1")):
        from bayesmix.files.parquet import read_parquet

        return read_parquet(raw, name, options)
    if suffix in _WORKBOOKS or raw.startswith((_ZIP, _OLE)):
        from bayesmix.files.workbooks import read_workbook

        return read_workbook(raw, name, options)
    from bayesmix.files.delimited import read_delimited

    return read_delimited(raw, options)


def _unpack(raw: bytes, name: str) -> tuple[bytes, str]:
    """The content and the extension of what a compressed file or an archive holds, or of a plain file itself."""
    path = PurePath(name.lower())
    for suffix, (kind, start, decompress) in _COMPRESSIONS.items():
        if re.match(start, raw):
            with reading(name, kind):
                raw = decompress(raw)
        if path.suffix == suffix:  # Also where a browser has unpacked the file and kept its name
            path = path.with_suffix("")
    if path.suffix == ".zip":
        with reading(name, "a zip file"):
            archive = ZipFile(io.BytesIO(raw))
        member = _only_file([entry.filename for entry in archive.infolist() if not entry.is_dir()], name)
        with reading(name, "a zip file"):
            return archive.read(member), PurePath(member).suffix.lower()
    if path.suffix in (".tar", ".tgz"):
        with reading(name, "a tar file"), tarfile.open(fileobj=io.BytesIO(raw)) as tar:
            files = {entry.name: file.read() for entry in tar if (file := tar.extractfile(entry))}
        member = _only_file(list(files), name)
        return files[member], PurePath(member).suffix.lower()
    return raw, path.suffix


def _only_file(members: list[str], name: str) -> str:
    files = [member for member in members if not PurePath(member).name.startswith(".")]  # macOS adds its own.
    if len(files) != 1:
        raise ValueError(f"{name} holds {listed(files) or 'no file'}. Unpack it, and give the one file with the table.")
    return files[0]


def _read_package(raw: bytes, name: str, suffix: str, options: ReadOptions) -> FileTable:
    """A Stata, SPSS or SAS file. Codes stay numbers, and the values that the file declares missing are missing."""
    import pyreadstat

    kind, reader = _PACKAGES[suffix]
    encoding = {"encoding": options.encoding} if options.encoding and suffix != ".por" else {}
    with reading(name, f"{kind}, or its text needs an --encoding"):
        frame, about = getattr(pyreadstat, reader)(io.BytesIO(raw), **encoding)
    table = FileTable.from_frame(frame, options)
    for stored, column in zip(frame, list(table.cells), strict=True):
        if _DATE_FORMAT.fullmatch(about.original_variable_types.get(stored) or ""):
            table.declared[column] = "a date"
        labels = about.variable_value_labels.get(stored, {})
        if not labels or table.cells[column].dtype.kind not in "iuf":
            continue
        # Surveys often label such codes without declaring them missing.
        unanswered = {code: label for code, label in labels.items() if _NO_ANSWER.fullmatch(label)}
        table.value_labels[column] = {code: label for code, label in labels.items() if code not in unanswered}
        if (absent := table.cells[column].isin(list(unanswered))).any():
            codes = ", ".join(f"{code:g} ({unanswered[code]})" for code in table.cells[column][absent].unique())
            table.notes.append(f"In column {column!r}, {codes} counts as missing.")
            table.cells[column] = table.cells[column].mask(absent)
    return table
