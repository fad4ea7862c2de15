"""Memory checks inside a container."""

import pytest

from bayesmix.core import arguments


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": "3000000000", "memory.current": "2990000000", "memory.stat": "anon 5\ninactive_file 40000000"},
        {
            "memory/memory.limit_in_bytes": "3000000000",
            "memory/memory.usage_in_bytes": "2990000000",
            "memory/memory.stat": "total_inactive_file 40000000",
        },
    ],
)
def test_a_containers_limit_counts_and_its_cache_of_files_does_not(files, tmp_path, monkeypatch):
    (tmp_path / "memory").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(arguments, "CGROUP", tmp_path)
    with pytest.raises(MemoryError, match=r"but 0\.05 GB is available"):
        arguments.check_memory(6e7, "It", "")
    (tmp_path / next(iter(files))).write_text("max\n")
    assert arguments.available_memory() > 6e7
