"""The cache of compiled code, across processes."""

import os
import subprocess
import sys

SCRIPT = """
import numpy as np
from bayesmix.core.compiled import compilations
from bayesmix.core.linalg import matmul
print(matmul(np.eye(2), np.ones((2, 2))).sum(), compilations.count > 0)
"""


def start(script=SCRIPT, **variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", script], env=os.environ | variables, text=True, **pipes)


def test_two_processes_share_a_cold_cache_and_a_third_compiles_nothing(tmp_path):
    results = [process.communicate() for process in [start(NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]]
    assert all(out.startswith("4.0") and err.count("compiling") == ("True" in out) for out, err in results)
    assert any("compiling" in err for _, err in results)
    assert start(NUMBA_CACHE_DIR=str(tmp_path)).communicate() == ("4.0 False\n", "")


def test_no_writable_cache_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": str(tmp_path / "file/x")}
    every_module = "import bayesmix as bm; [getattr(bm, name) for name in bm.__all__]"
    assert start(every_module + SCRIPT, **nowhere).communicate()[0] == "4.0 True\n"


def test_a_change_two_imports_away_reaches_the_cached_caller(tmp_path):
    (folder := tmp_path / "toy").mkdir()
    head = "from bayesmix.core.compiled import compiled, internal\n"
    (folder / "outer.py").write_text(f"{head}from toy.middle import g\n@compiled\ndef f(): return 10 * g()")
    (folder / "middle.py").write_text(f"{head}from toy.inner import VALUE\n@internal\ndef g(): return VALUE")
    script = f"import sys; sys.path.append({str(tmp_path)!r}); from toy.outer import f; "
    script += "print(f(), f.stats.cache_hits.total())"
    printed = []
    for value in (1, 1, 23):
        (folder / "inner.py").write_text(f"VALUE = {value}")
        printed.append(start(script).communicate()[0])
    assert printed == ["10 0\n", "10 1\n", "230 0\n"]


def test_cached_code_runs_without_the_compiler_and_can_still_be_linked(tmp_path):
    start(NUMBA_CACHE_DIR=str(tmp_path)).communicate()
    more = """
import sys, numba
print("numba.np.arrayobj" in sys.modules)
print(numba.njit(lambda a: matmul(a, a))(np.ones((3, 3))).sum(), compilations.count)
"""
    assert start(SCRIPT + more, NUMBA_CACHE_DIR=str(tmp_path)).communicate() == ("4.0 False\nFalse\n27.0 0\n", "")
