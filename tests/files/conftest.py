import pytest

from bayesmix.files.columns import measurements
from bayesmix.files.formats import read_file
from bayesmix.files.tables import ReadOptions


@pytest.fixture
def read(tmp_path):
    """The measurements in a file of this text or these bytes, or in the file that ``content(path)`` writes."""

    def read(content, suffix=".csv", choice=None, **options):
        path = tmp_path / f"table{suffix}"
        if callable(content):
            content(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return measurements(read_file(path, ReadOptions(**options)), **choice or {})

    return read
