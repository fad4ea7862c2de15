"""The folder of results: checked before the fit, and changed only once the new results are whole.

Several files cannot be replaced in one step. So the swap holds the folder's lock, deletes nothing, and keeps both runs'
files in a journal, from whose state it can be finished or undone, also by the next run:

========== ==========================================================================================
``new``     The new files that are not yet in the folder.
``leaving`` The old files, while some may still be in the folder.
``old``     The same, renamed once all have left. From then on, any result in the folder is a new one.
========== ==========================================================================================
"""

import errno
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bayesmix.cli.terminal import tell
from bayesmix.core.interrupts import uninterrupted
from bayesmix.files.writing import atomic_path, copy_permissions, locked, real_path, rescue, scratch

MEMBERSHIPS, SUMMARY, REPORT = "memberships.csv", "summary.json", "report.html"
FITS = {"em": "em.nc", "bayes": "bayes.nc"}
# The summary leaves first and arrives last, so a folder that has one holds one whole run.
RESULTS = (SUMMARY, MEMBERSHIPS, REPORT, *FITS.values())
SO_FAR = "em-so-far"  # Where EM's results wait beside an earlier run's.
_JOURNAL, _LOCK = ".bayesmix-swap", ".bayesmix-swap.lock"


@contextmanager
def at_rest(folder: Path) -> Iterator[None]:
    """While open, no other run changes the folder's results. A swap that was cut short is finished first."""
    with locked(folder / _LOCK):
        if (folder / _JOURNAL).exists():
            with scratch(folder) as work:
                uninterrupted(_swap, folder, work)
            tell(f"warning: A run was stopped while it put its results in {folder}. They are now in place.")
        yield


def _move(source: Path, destination: Path, names: Iterable[str]) -> None:
    for name in names:
        if os.path.lexists(source / name):
            (source / name).replace(destination / name)


def _swap(folder: Path, work: Path) -> None:
    """Take the journal forward to its end, and leave the old files in ``work / "old"``."""
    new, leaving, old = (folder / _JOURNAL / name for name in ("new", "leaving", "old"))
    if (new / SUMMARY).exists():
        if not old.exists():
            leaving.mkdir(exist_ok=True)
            _move(folder, leaving, RESULTS)
            leaving.rename(old)
        _move(new, folder, reversed(RESULTS))
    with suppress(OSError):  # The results are in place, and the next run can tidy up.
        _move(folder / _JOURNAL, work, ["old"])
        shutil.rmtree(folder / _JOURNAL)


def _undo(folder: Path) -> None:
    """Take the journal back to its start."""
    new, leaving, old = (folder / _JOURNAL / name for name in ("new", "leaving", "old"))
    if old.exists():
        _move(folder, new, RESULTS)
        old.rename(leaving)
    _move(leaving, folder, reversed(RESULTS))


def version_of(file: Path) -> tuple[int, int] | None:
    """Something that changes when the file is replaced."""
    with suppress(OSError):
        return (status := file.stat()).st_ino, status.st_mtime_ns
    return None


class ResultsFolder:
    """Where one run's results go. Other files in the folder are left alone.

    Attributes
    ----------
    outcome : str
        Once there are finished results, a sentence that says where they are.
    """

    def __init__(self, path: Path, overwrite: bool) -> None:
        path = real_path(path) if ".." in path.parts or path.is_symlink() else path.expanduser()
        self.path, self._overwrite, self.outcome = path, overwrite, ""
        self._version: object = "none yet"
        if path.exists() and not path.is_dir():
            raise ValueError(f"--out must be a folder, but {path} is a file.")
        earlier = []
        if path.exists():
            with at_rest(path):
                earlier = self._earlier()
        if earlier and not overwrite:
            raise ValueError(
                f"{path} already holds results ({', '.join(earlier)}). "
                "Choose another folder with --out, or replace them with --overwrite."
            )
        if folders := [name for name in RESULTS if (path / name).is_dir()]:
            raise ValueError(f"{path / folders[0]} is a folder, where a file of results must go. Choose another --out.")

    def _earlier(self) -> list[str]:
        return [name for name in RESULTS if (self.path / name).exists()]

    def for_the_meantime(self) -> "ResultsFolder":
        """Where unfinished results can go: here, unless they would replace finished ones."""
        if not self._earlier():
            return self
        (self.path / SO_FAR).mkdir(0o700, exist_ok=True)  # The earlier results may be private.
        return ResultsFolder(self.path / SO_FAR, overwrite=True)

    def drop_the_meantime(self) -> None:
        """Remove the unfinished results that this or an earlier run set beside finished ones."""
        with suppress(OSError):
            for name in RESULTS:
                (self.path / SO_FAR / name).unlink(missing_ok=True)
            (self.path / SO_FAR).rmdir()

    @contextmanager
    def reserved(self, n_bytes: int) -> Iterator[None]:
        """Prove that the folder takes this many bytes, and hold the space while the block runs."""
        is_new = not self.path.exists()
        try:
            with self._placeholder(n_bytes):
                yield
        except BaseException:
            if is_new:
                with suppress(OSError):
                    self.path.rmdir()
            raise

    @contextmanager
    def _placeholder(self, n_bytes: int) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                file = stack.enter_context(tempfile.TemporaryFile(dir=self.path))
                if (free := shutil.disk_usage(self.path).free) < n_bytes:
                    raise OSError(f"they need about {n_bytes / 1e6:,.0f} MB, and {free / 1e6:,.0f} MB is free")
                if hasattr(os, "posix_fallocate"):
                    _allocate(file.fileno(), n_bytes)
            except OSError as error:
                reason = error.strerror or error
                raise OSError(f"Cannot write results to {self.path}: {reason}. Choose another --out.") from error
            yield

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """A folder to write into, for `publish`. Whatever is still in it at the end is discarded."""
        self.path.mkdir(parents=True, exist_ok=True)
        with scratch(self.path) as self._work:
            (stage := self._work / "journal" / "new").mkdir(parents=True)
            yield stage

    def publish(self) -> None:
        """Replace all of the earlier results with the staged files, or else none, and keep the staged files."""
        uninterrupted(self._publish)

    def _publish(self) -> None:
        folder, journal = self.path, self._work / "journal"
        aside = folder / f"later-{secrets.token_hex(4)}"
        with ExitStack() as stack:
            try:
                stack.enter_context(at_rest(folder))
                for file in (journal / "new").iterdir():
                    self._inherit(file, folder)
                if self._overwrite or not self._earlier() or version_of(folder / SUMMARY) == self._version:
                    journal = journal.rename(folder / _JOURNAL)
                    _swap(folder, self._work)
                else:
                    self.path = (journal / "new").rename(aside)
                    tell(f"warning: Another run wrote its results first, so these go to {aside}.")
            except BaseException as error:
                self.outcome = f"The old and new results are in {journal}. The next run will put the new in place."
                with suppress(OSError):
                    if journal == folder / _JOURNAL:
                        _undo(folder)
                    self.outcome = f"The new results are in {rescue(journal / 'new', aside)}."
                    shutil.rmtree(journal)
                if not isinstance(error, OSError):
                    raise
                reason = f"{Path(error.filename or folder).name}: {error.strerror or error}"
                raise OSError(f"Cannot replace the results in {folder} ({reason}). {self.outcome}") from error
            self.outcome = f"The results are in {self.path}."
            self._write_through_links(RESULTS)
            self._version = version_of(self.path / SUMMARY)

    @contextmanager
    def added(self, name: str) -> Iterator[Path]:
        """A path for one more file, which joins the published ones unless a later run has replaced those."""
        complete, self.outcome = self.outcome, f"The other results are in {self.path}, but {name} was not written."
        yield self._work / name
        with at_rest(self.path):
            if version_of(self.path / SUMMARY) != self._version:
                self.outcome = ""
                raise ValueError(f"Another run has since replaced this run's results in {self.path}.")
            uninterrupted(self._add, name, complete)

    def _add(self, name: str, outcome: str) -> None:
        old = self._work / "old"
        self._inherit(self._work / name, old if old.exists() else self.path)
        (self._work / name).replace(self.path / name)
        self.outcome = outcome
        self._write_through_links([name])

    def _earlier_file(self, folder: Path, name: str) -> Path:
        """An earlier result, which may since have been moved to ``folder``, or the file that it is a link to."""
        return self.path / (folder / name).readlink() if (folder / name).is_symlink() else folder / name

    def _inherit(self, file: Path, folder: Path) -> None:
        """Take the permissions of the earlier file of this name. A new kind of file is as private as the rows were."""
        earlier = (self._earlier_file(folder, name) for name in (file.name, MEMBERSHIPS, *RESULTS))
        if model := next(filter(Path.is_file, earlier), None):
            copy_permissions(model, file)

    def _write_through_links(self, names: Iterable[str]) -> None:
        """Where the earlier file was a symbolic link, send the new contents to its target and put the link back."""
        old = self._work / "old"
        for name in names:
            if (old / name).is_symlink() and (self.path / name).exists():
                try:
                    with atomic_path(self._earlier_file(old, name), overwrite=True) as temporary:
                        shutil.copyfile(self.path / name, temporary)
                    (old / name).replace(self.path / name)
                except OSError as error:
                    tell(f"warning: {self.path / name} is now a file, since its link could not be written. {error}")


def _allocate(descriptor: int, n_bytes: int) -> None:
    try:
        os.posix_fallocate(descriptor, 0, n_bytes)
    except OSError as error:
        if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):  # Some file systems cannot hold space.
            raise
