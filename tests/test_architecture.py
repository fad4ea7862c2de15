"""The rules of docs/architecture.md."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import bayesmix

PACKAGE = Path(bayesmix.__file__).parent
SOURCES = sorted(PACKAGE.rglob("*.py"))
# From the bottom up. A place may import from its own line and from those before it.
TABLE = [
    "core jit",
    "data",
    "mixture",
    "em",
    "posterior",
    "sampling",
    "pymc",
    "bayes",
    "comparison study files datasets",
    "results plots",
    "report",
    "analysis",
    "cli __main__ __init__",
]
LEVELS = {place: level for level, line in enumerate(TABLE) for place in line.split()}


def imports(path):
    """The dotted names that a file imports anywhere, in functions and for annotations too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def name_of(path):
    return path.relative_to(PACKAGE).with_suffix("").as_posix()


def test_imports_point_down():
    upward = [
        f"{name_of(path)} imports {name}"
        for path in SOURCES
        for name in imports(path)
        if name.startswith("bayesmix.")
        and name != "bayesmix.__version__"
        and LEVELS[name.split(".")[1]] > LEVELS[name_of(path).split("/")[0]]
    ]
    assert not upward


def test_no_packages_import_each_other():
    """Within a line of the table too, however indirectly."""
    imported = {place: set() for place in LEVELS}
    for path in SOURCES:
        place = name_of(path).split("/")[0]
        others = {name.split(".")[1] for name in imports(path) if name.startswith("bayesmix.")}
        imported[place] |= others - {place, "__version__"}
    assert set(TopologicalSorter(imported).static_order()) == set(LEVELS)  # A cycle raises an error that names it.


def test_numbas_internals_are_only_in_the_tuned_route():
    def is_internal(name):
        return name.startswith(("numba.core", "numba.np")) and name != "numba.core.event"  # That one is documented.

    users = {name_of(path) for path in SOURCES if any(map(is_internal, imports(path)))}
    assert users == {"jit/caching", "jit/lending", "jit/linking"}


def test_the_upper_layers_read_only_public_members():
    private = [
        f"{name_of(path)}:{node.lineno} {node.attr}"
        for path in SOURCES
        if LEVELS[name_of(path).split("/")[0]] > LEVELS["bayes"]
        for tree in [ast.parse(path.read_text(encoding="utf-8"))]
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and not node.attr.startswith(("__", "_repr_", "_replace", "_asdict", "_fields"))
        and not (isinstance(node.value, ast.Name) and node.value.id in ("self", "cls"))
    ]
    assert not private


def test_no_test_imports_the_benchmarks():
    assert not [path for path in Path(__file__).parent.rglob("*.py") if any("benchmarks" in n for n in imports(path))]


@pytest.mark.parametrize("job", ["GaussianMixture(2).fit(X).predict(X)", "analyze(X, inference='em').summary()"])
def test_em_needs_neither_pymc_nor_matplotlib(job):
    code = (
        "import sys, numpy, bayesmix; X = numpy.random.default_rng(0).normal(size=(50, 2)); "
        f"bayesmix.{job}; assert not {{'pymc', 'pytensor', 'matplotlib'}} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
