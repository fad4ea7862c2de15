"""Writing files so that a failure never replaces a good one, and so that the user's text stays text."""

import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

import pandas as pd

from bayesmix.core.interrupts import uninterrupted

type PathLike = str | os.PathLike[str]

_SCRATCH = re.compile(r"(\.bayesmix-[0-9a-f]{16})(\.lock)?")


def real_path(path: PathLike) -> Path:
    """Where writing to ``path`` would write: past ``~``, ``..`` and symbolic links."""
    return Path(os.path.realpath(Path(path).expanduser()))


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[bool]:
    """Hold a lock that ends with its process, however that ends, and say whether it was had.

    It is not had if another holds it and ``wait`` is false, or in a folder that is read-only or has no locks.
    """
    from filelock import FileLock  # Only writers pay for the import.

    lock = FileLock(path, blocking=wait)
    try:
        with suppress(OSError):
            lock.acquire()
        yield lock.is_locked
    finally:
        if lock.is_locked:
            with suppress(OSError):  # A waiter sees that the file has gone, and makes another.
                path.unlink()
            lock.release()


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    """A private hidden folder for work in progress, locked while it is in use. Those of killed runs are cleared."""
    with suppress(OSError):
        for name in {found[1] for found in map(_SCRATCH.fullmatch, os.listdir(parent)) if found}:
            with locked(parent / f"{name}.lock", wait=False) as is_abandoned:
                if is_abandoned:
                    shutil.rmtree(parent / name, ignore_errors=True)
    folder = parent / f".bayesmix-{secrets.token_hex(8)}"
    with locked(Path(f"{folder}.lock")):
        try:
            folder.mkdir(0o700)
            yield folder
        finally:
            uninterrupted(shutil.rmtree, folder, ignore_errors=True)


def copy_permissions(old: Path, new: Path) -> None:
    """Give a file the owner, group, mode and access list of the one that it succeeds, as far as is allowed."""
    with suppress(OSError):  # There may be no old file, and some file systems have no permissions.
        status = old.stat()
        shutil.copystat(old, new)
        os.utime(new)
        if hasattr(os, "chown"):
            try:
                os.chown(new, -1, status.st_gid)
            except OSError:
                new.chmod(status.st_mode & ~0o070)  # What one group was allowed, another is not.
            os.chown(new, status.st_uid, -1)


def rescue(finished: Path, aside: Path) -> Path:
    """Move finished work that cannot take its place to ``aside``, or else to the system's temporary folder."""
    try:
        return finished.rename(aside)
    except OSError:
        return Path(shutil.move(finished, Path(tempfile.mkdtemp(prefix="bayesmix-"), aside.name)))


@contextmanager
def atomic_path(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Give a temporary path to write to, which takes the place of ``path`` only if the block ends without error.

    A symbolic link is written through, and a file that is replaced passes on its permissions.
    """
    path, target = Path(path).expanduser(), real_path(path)
    if path.exists() and not (path.is_dir() or path.is_file()):  # A pipe or a device has no contents to protect.
        yield path
        return
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent if path.is_symlink() else path.parent} does not exist.")
    if target.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass overwrite=True to replace it.")
    with scratch(target.parent) as folder:
        temporary = folder / target.name
        yield temporary
        uninterrupted(_put_in_place, temporary, target, overwrite)


def _put_in_place(temporary: Path, target: Path, overwrite: bool) -> None:
    with temporary.open("rb+") as written:
        os.fsync(written.fileno())
    copy_permissions(target, temporary)
    try:
        with locked(target.parent / ".bayesmix-file.lock"):
            if target.exists() and not overwrite:
                raise FileExistsError("something else has written it meanwhile")
            temporary.replace(target)
    except OSError as error:
        kept = rescue(temporary, target.with_stem(f"{target.stem}-{secrets.token_hex(4)}"))
        reason = error.strerror or error
        raise type(error)(f"Cannot write {target}: {reason}. The new file is kept as {kept}.") from error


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
