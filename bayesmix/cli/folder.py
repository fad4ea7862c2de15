"""The folder of results: checked before the fit, and changed only once the new results are whole."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bayesmix.cli.terminal import tell

MEMBERSHIPS, SUMMARY, REPORT = "memberships.csv", "summary.json", "report.html"
FITS = {"em": "em.nc", "bayes": "bayes.nc"}
_RESULTS = (SUMMARY, MEMBERSHIPS, REPORT, *FITS.values())


class ResultsFolder:
    """Where one run's results go. Other files in the folder are left alone."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path, self._overwrite = path, overwrite
        if path.exists() and not path.is_dir():
            raise ValueError(f"--out must be a folder, but {path} is a file.")
        if not overwrite and (earlier := self._earlier()):
            raise ValueError(
                f"{path} already holds results ({', '.join(earlier)}). "
                "Choose another folder with --out, or replace them with --overwrite."
            )
        if folders := [name for name in _RESULTS if (path / name).is_dir()]:
            raise ValueError(f"{path / folders[0]} is a folder, where a file of results must go. Choose another --out.")

    def _earlier(self) -> list[str]:
        return [name for name in _RESULTS if (self.path / name).exists()]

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
        """A folder to write into. If the block ends without error, its files replace all of the earlier results."""
        self.path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.path, prefix=".bayesmix-") as stage:
            yield Path(stage)
            if not self._overwrite and self._earlier():
                self.path = Path(tempfile.mkdtemp(dir=self.path, prefix="later-"))
                tell(f"warning: Another run wrote its results first, so these go to {self.path}.")
            # The summary goes first and comes back last, so a folder that has one holds one whole run.
            for name in _RESULTS:
                (self.path / name).unlink(missing_ok=True)
            for file in sorted(Path(stage).iterdir(), key=lambda file: file.name == SUMMARY):
                file.replace(self.path / file.name)


def _allocate(descriptor: int, n_bytes: int) -> None:
    try:
        os.posix_fallocate(descriptor, 0, n_bytes)
    except OSError as error:
        if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):  # Some file systems cannot hold space.
            raise
