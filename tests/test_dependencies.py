"""pyproject.toml declares every library that the package imports."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
OPTIONAL = {"dask", "distributed"}  # Imported only for a user who has passed a Dask collection.
# Needed without an import of ours: the engine of h5netcdf, and the package that users call on a fit's `idata_`.
INDIRECT = {"h5py", "arviz"}


def normalised(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def declared(requirements):
    return {normalised(re.match(r"[\w.-]+", requirement)[0]) for requirement in requirements}


def imported():
    """The distributions that any module imports, also inside a function or for annotations."""
    modules = set()
    for path in (ROOT / "bayesmix").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module.partition(".")[0])
    distributions = packages_distributions()
    modules -= {"bayesmix", *sys.stdlib_module_names}
    return {normalised(distributions.get(module, [module])[0]) for module in modules}


def test_the_dependencies_are_what_the_package_imports():
    assert declared(PROJECT["dependencies"]) == (imported() - OPTIONAL) | INDIRECT
    assert declared(PROJECT["optional-dependencies"]["dask"]) == OPTIONAL
