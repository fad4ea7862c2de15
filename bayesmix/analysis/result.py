"""`Analysis`: what `analyze` returns."""

from pathlib import Path
from typing import Any

from bayesmix.files.writing import PathLike
from bayesmix.results.results import Results


class Analysis(Results):
    """The result of `analyze`. Print it, or write it as a page. `Results` lists its attributes."""

    def write_report(self, path: PathLike, **options: Any) -> Path:
        """Write the HTML page. The options are the `title`, `notes`, `left_out` and `overwrite` of `write_report`."""
        from bayesmix.report.page import write_page  # It needs matplotlib, which is slow to import.

        return write_page(path, self, **options)
