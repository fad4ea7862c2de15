"""Compiled code and its cache, across processes, on the stock route and on the tuned one."""

import os
import pickle
import subprocess
import sys

import numba
import numpy as np
import pytest

from bayesmix.jit import fingerprint
from bayesmix.jit.compilations import NOTICE
from bayesmix.jit.compiled import IS_TUNED
from bayesmix.jit.simd import load_short, total
from bayesmix.mixture.linalg import matmul

only_tuned = pytest.mark.skipif(not IS_TUNED, reason="Only the tuned route promises this.")

SCRIPT = """
import numpy as np
from bayesmix.jit.compiled import compilations
from bayesmix.mixture.linalg import matmul
print(matmul(np.eye(2), np.ones((2, 2))).sum(), compilations.count > 0)
"""


def start(script=SCRIPT, **variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", script], env=os.environ | variables, text=True, **pipes)


@pytest.fixture(params=["stock", pytest.param("tuned", marks=only_tuned)])
def either_route(request, monkeypatch):
    """The processes that a test starts take each route in turn."""
    monkeypatch.setenv("BAYESMIX_STOCK_NUMBA", "1" if request.param == "stock" else "0")


def test_an_untested_numba_takes_the_stock_route_and_gets_the_right_densities(tmp_path):
    script = """
import sys, numba, numpy as np
from scipy.stats import multivariate_normal
numba.__version__ = "0.999.0"
from bayesmix.jit.compiled import compiled
from bayesmix.jit.simd import exp, load_short, splat_short, store
from bayesmix.mixture.linalg import cholesky, invert_lower, matmul

@compiled
def densities(rows, covariance):
    factor, out = invert_lower(cholesky(covariance)), np.zeros((1, 8))
    whitened = matmul(factor, rows)
    first, second = load_short(whitened, 0, 0), load_short(whitened, 1, 0)
    scale = splat_short(factor[0, 0] * factor[1, 1] / (2 * np.pi))
    store(out, 0, 0, scale * exp(splat_short(-0.5) * (first * first + second * second)))
    return out[0]

rows, covariance = np.random.default_rng(0).normal(size=(2, 8)), np.array([[2.0, 0.5], [0.5, 1.0]])
print(np.allclose(densities(rows, covariance), multivariate_normal(cov=covariance).pdf(rows.T), rtol=1e-12, atol=0))
print([name for name in ("caching", "lending", "linking") if f"bayesmix.jit.{name}" in sys.modules])
"""
    assert start(script, NUMBA_CACHE_DIR=str(tmp_path)).communicate()[0] == "True\n[]\n"


def test_vectors_are_read_from_a_view_with_gaps_between_its_lines():
    matrix = np.arange(48.0).reshape(4, 12)
    line_total = numba.njit(lambda lines: total(load_short(lines, 1, 1)))
    assert line_total(matrix) == matrix[1, 1:9].sum()
    assert line_total(matrix[::2, 2:]) == matrix[2, 3:11].sum()


def test_a_compiled_function_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(matmul)) is matmul


def test_compiling_leaves_the_collector_and_the_warning_filters_as_they_were(tmp_path):
    script = """
import gc, warnings, numba, numpy as np
from bayesmix.mixture.linalg import matmul
numba.njit(lambda: np.ones(1))()
before = list(warnings.filters)
matmul(np.eye(2), np.eye(2))
print(gc.isenabled(), warnings.filters == before)
gc.disable()
matmul(np.eye(2), np.ones((4, 2))[::2])
print(gc.isenabled())
"""
    assert start(script, NUMBA_CACHE_DIR=str(tmp_path)).communicate()[0] == "True True\nFalse\n"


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


def test_a_cached_function_can_still_be_called_from_new_compiled_code(tmp_path):
    start(NUMBA_CACHE_DIR=str(tmp_path)).communicate()
    more = """
import numba
print(numba.njit(lambda a: matmul(a, a))(np.ones((3, 3))).sum(), compilations.count > 0)
"""
    assert start(SCRIPT + more, NUMBA_CACHE_DIR=str(tmp_path)).communicate() == (
        "4.0 False\n27.0 True\n",
        f"{NOTICE}\n",
    )


HEAD = "from bayesmix.jit.compiled import compiled, internal\n"


@pytest.fixture
def toy(tmp_path):
    """A package whose compiled `f` holds a constant from two imports away, and a way to run a script beside it."""
    (folder := tmp_path / "toy").mkdir()
    (folder / "outer.py").write_text(f"{HEAD}from . import middle\n@compiled\ndef f(x=10): return x * middle.g()")
    (folder / "middle.py").write_text(f"{HEAD}import toy.inner as i\n@internal\ndef g(): return i.VALUE")
    (folder / "inner.py").write_text("VALUE = 1")

    def run(before=""):
        script = f"import sys; sys.dont_write_bytecode = True; sys.path.append({str(tmp_path)!r})\n{before}\n"
        script += "from toy.outer import f; print(f(10), f.dispatcher.stats.cache_hits.total())"
        return start(script, NUMBA_CACHE_DIR="").communicate()[0].strip()

    return folder, run


def test_a_change_two_imports_away_reaches_the_cached_caller_and_no_other_change_does(toy, either_route):
    folder, run = toy
    assert run() == "10 0"
    (folder / "unrelated.py").write_text("VALUE = 5")
    assert run() == "10 1"
    (folder / "inner.py").write_text("VALUE = 2")
    assert run() == "20 0"


@pytest.mark.skipif(os.name != "posix", reason="It limits the size of files.")
def test_a_failed_write_neither_fails_the_call_nor_revives_old_code(toy, either_route):
    folder, run = toy
    run()
    (folder / "inner.py").write_text("VALUE = 2")
    assert run("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))") == "20 0"
    assert [run(), run()] == ["20 0", "20 1"]


@only_tuned
def test_a_damaged_file_is_compiled_afresh(toy):
    folder, run = toy
    run()
    for file in (folder / "__pycache__").iterdir():
        file.write_bytes(file.read_bytes()[:500] + bytes(500) + file.read_bytes()[1000:])
    assert [run(), run()] == ["10 0", "10 1"]


def test_a_process_that_outlives_an_upgrade_leaves_no_old_code_for_the_next(toy, either_route):
    folder, run = toy
    upgrade = f"import time; time.sleep(0.05); open({str(folder / 'inner.py')!r}, 'w').write('VALUE = 2')"
    assert run(f"import toy.middle; {upgrade}") == "10 0"
    assert run() == "20 0"


@pytest.mark.parametrize(
    "source",
    [
        "import toy.deep.inner",
        "import os, toy.deep.inner as short",
        "import toy\nx = toy.deep.inner.VALUE",
        "from toy import deep as d\nx = d.inner.VALUE",
        "from toy.deep import inner",
        "from toy.deep import (\n    other,  # (first)\n    inner as i,\n)",
        "from toy.deep import other, \\\n    inner",
        "from toy.deep import *",
        "from ..deep.inner import VALUE",
        "from ..deep import inner",
        "from . import EXPORTED",
        "from toy import LAZY",
        "from .cycle import VALUE",
        "def late():\n    from toy.deep.inner import VALUE",
        "if True: import os; from toy.deep.inner import VALUE",
        '"""Prose from which to import (nothing."""\nfrom toy.deep.inner import VALUE\nx = (1)',
    ],
)
def test_every_form_of_import_is_followed(tmp_path, monkeypatch, source):
    files = {
        "__init__.py": "",
        "__init__.pyi": "from .deep.inner import VALUE as LAZY",
        "unrelated.py": "",
        "deep/__init__.py": "",
        "deep/inner.py": "VALUE = 1",
        "deep/other.py": "",
        "near/__init__.py": "from ..deep.inner import VALUE as EXPORTED" if "EXPORTED" in source else "",
        "near/cycle.py": "import toy.near.user\nfrom toy.deep.inner import VALUE",
        "near/user.py": source,
    }
    if "LAZY" not in source:
        del files["__init__.pyi"]
    monkeypatch.setattr(fingerprint, "_STARTED", float("inf"))

    def hashed(copy, changes):
        for name, text in (files | changes).items():
            (path := tmp_path / copy / "toy" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return fingerprint.fingerprint("toy.near.user", str(tmp_path / copy / "toy/near/user.py"))

    assert hashed("a", {}) == hashed("b", {"unrelated.py": "x = 1"}) != hashed("c", {"deep/inner.py": "VALUE = 2"})


@pytest.mark.skipif(os.name != "posix", reason="It sets a timer.")
def test_an_interrupt_at_any_moment_of_a_compiled_call_is_a_keyboard_interrupt(either_route):
    script = f"""{HEAD}
import collections, signal, warnings, numpy as np
Pair = collections.namedtuple("Pair", "a b")
f = compiled(lambda x, rng: Pair(x + rng.random(), x))
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
rng = np.random.default_rng(0)
def interrupt(delay):
    try:
        signal.setitimer(signal.ITIMER_REAL, delay)
        while True:
            f(np.ones(100), rng)
    except KeyboardInterrupt:
        pass
interrupt(0.01)
print(len(f.dispatcher.signatures), f(np.ones(1), rng).b)
for delay in rng.uniform(1e-4, 5e-4, 500):
    interrupt(delay)
print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""
    assert start(script).communicate(timeout=120)[0] == "0 [1.]\nTrue\n"


def test_other_compiled_code_gets_its_own_copy_of_what_an_entry_has_optimised(tmp_path):
    script = """
import numba, numpy as np
from bayesmix.mixture.linalg import eigh
matrix = np.diag([1.0, 3, 2])
print(eigh(matrix)[0], numba.njit(lambda a: eigh(a)[0] + eigh(2 * a)[0])(matrix))
"""
    assert start(script, NUMBA_CACHE_DIR=str(tmp_path)).communicate()[0] == "[3. 2. 1.] [9. 6. 3.]\n"


def test_lent_arguments_neither_leak_nor_die_early():
    script = f"""{HEAD}
import collections, numpy as np
from numba.core.runtime import rtsys
Pair = collections.namedtuple("Pair", "a b")
@internal
def part(pair, first):
    a, b = pair
    view, copy = a[0], b[np.arange(1)]
    return view if first else copy[0]
@compiled
def f(pair):
    kept = pair.b[1]
    for turn in range(3):
        kept = part(Pair(pair.a + turn, pair.b.copy()), turn != 1)
        other = np.full((2, 3), -1.0)
    return kept, pair.a[1], other
for _ in range(100):
    found = f(Pair(np.ones((2, 3)), np.zeros((2, 3))))
print(*found[:2])
del found
counts = rtsys.get_allocation_stats()
print(counts.mi_alloc - counts.mi_free)
"""
    assert start(script, NUMBA_NRT_STATS="1").communicate()[0] == "[3. 3. 3.] [1. 1. 1.]\n0\n"


@only_tuned
@pytest.mark.parametrize(("job", "expected"), [("f(1)", "10 1"), ("1 / 0", "10 0")])
def test_another_process_compiles_ahead_and_its_failure_costs_only_time(toy, job, expected):
    folder, run = toy
    (folder / "job.py").write_text(f"from toy.outer import f\ndef job(): {job}")
    ahead = "from bayesmix.jit.compiled import compiling_elsewhere; from toy.job import f, job\n"
    assert run(ahead + "with compiling_elsewhere(job, [f]): f(2)") == expected
