"""The rule that no output of a run may be one of its inputs."""

import os
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from bayesmix.files.writing import real_path


def protect_inputs(outputs: Iterable[Path | TextIO], data: str, *others: Path) -> None:
    """Refuse an output that is, under any name, the command's FILE, a part of that folder, or one of the others."""
    inputs = {_identity(file) for file in (sys.stdin if data == "-" else Path(data), *others)}
    for output in outputs:
        if (identity := _identity(output)) and (identity in inputs or _is_part(identity, Path(data))):
            name = output if isinstance(output, Path) else "Standard output"
            raise ValueError(f"{name} is an input of this run, and must not be written over. Choose another --out.")


def _identity(file: Path | TextIO) -> tuple[int, int] | None:
    """The device and number of an ordinary file."""
    with suppress(OSError, ValueError, AttributeError):  # A file may be absent, and a stream closed or in memory.
        status = os.stat(real_path(file) if isinstance(file, Path) else file.fileno())
        return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
    return None


def _is_part(identity: tuple[int, int], folder: Path) -> bool:
    """Whether this is a Parquet file in the folder. Earlier results that lie among the parts may be replaced."""
    for parent, _, names in folder.walk(follow_symlinks=True):
        for file in (parent / name for name in names if _identity(parent / name) == identity):
            with file.open("rb") as opened:
                return opened.read(4) == b"PAR1"
    return False
