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


def read_file(source: PathLike, options: ReadOptions) -> FileTable:
    """The table in a file, or in standard input if ``source`` is ``"-"``."""
    name = "Standard input" if source == "-" else str(source)
    raw = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
    raw, suffix = _unpack(raw, name)
    if suffix in _PACKAGES:
        from bayesmix.files.packages import read_package

        return read_package(raw, name, *_PACKAGES[suffix], options)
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
