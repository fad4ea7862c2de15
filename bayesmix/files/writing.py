"""Writing files so that a failure never replaces a good one, and so that the user's text stays text."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import pandas as pd

type PathLike = str | os.PathLike[str]


@contextmanager
def atomic_path(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Give a temporary path to write to, which takes the place of ``path`` only if the block ends without error."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {path.parent} does not exist.")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass overwrite=True to replace it.")
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".bayesmix-") as folder:
        temporary = Path(folder, path.name)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(path)


def spreadsheet_safe(frame: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before every name and text cell that a spreadsheet would run as a formula."""

    def as_text(values: pd.Series) -> pd.Series:
        if pd.api.types.is_numeric_dtype(values):
            return values
        text = values.astype("str")
        risky = text.str.match(r"\s*[=+\-@]|[\t\r]") & ~text.str.fullmatch(r"-[0-9]+(\.[0-9]+)?")
        return text.mask(risky, "'" + text)

    safe = pd.concat([as_text(values) for _, values in frame.items()], axis=1)
    return safe.set_axis(as_text(pd.Series(frame.columns)), axis=1)


def stream_csv(blocks: Iterable[pd.DataFrame], file: TextIO) -> None:
    """Write blocks of rows under one header, without their index, in a form that is safe to open in a spreadsheet."""
    for number, block in enumerate(blocks):
        spreadsheet_safe(block).to_csv(file, index=False, header=number == 0, lineterminator="\n")


def write_csv(table: pd.DataFrame | Iterable[pd.DataFrame], path: PathLike, overwrite: bool = False) -> None:
    """As `stream_csv`, to a UTF-8 file that appears whole or not at all."""
    with atomic_path(path, overwrite) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        stream_csv([table] if isinstance(table, pd.DataFrame) else table, file)
