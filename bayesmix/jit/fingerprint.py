"""A hash of a module's source, and of all that it imports from its package, however indirectly.

Sources are read and not run, so a module that is imported late, or in a cycle, counts like any other.
"""

import ast
import hashlib
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

_STARTED = time.time()
# Only the import statements are parsed. Parsing whole modules would add a tenth of a second to every start.
_IMPORT = re.compile(r"(?:from\b[\w. \t]+?\bimport|import)\b(?:[ \t]*\((?:#.*|[\w\s,])*+\)|[\w.,* \t]+)")


def fingerprint(module: str, file: str) -> bytes:
    """The hash for the module of this name, whose source is in this file.

    Raises OSError if a source cannot be read, or has changed under this process, which may be running either version.
    """
    path = Path(file)
    root = str(path.parents[module.count(".") + (path.stem == "__init__")])
    digests, waiting = dict[str, bytes](), [(module, file)]
    while waiting:
        name, file = waiting.pop()
        if file not in digests:
            digests[file], imported = _read(root, name, file)
            waiting += imported
            status = os.stat(file)
            if any(_STARTED < changed <= time.time() for changed in (status.st_mtime, status.st_ctime)):
                raise OSError(f"{file} has changed since this process started.")
    return hashlib.sha256(b"".join(digests[file] for file in sorted(digests))).digest()


@cache
def _read(root: str, module: str, file: str) -> tuple[bytes, list[tuple[str, str]]]:
    """The hash of one file, and the name and file of each module of its package that it refers to."""
    source, is_package = Path(file).read_text("utf-8", "surrogateescape"), Path(file).stem == "__init__"
    if is_package and (stub := Path(file).with_suffix(".pyi")).exists():  # It lists the names that load lazily.
        source += "\n" + stub.read_text("utf-8")
    names = _references(source, module if is_package else module.rpartition(".")[0], root)
    found = {_home(root, name) for name in names if name.partition(".")[0] == module.partition(".")[0]}
    return hashlib.sha256(source.encode(errors="surrogateescape")).digest(), [home for home in found if home]


def _references(source: str, package: str, root: str) -> Iterator[str]:
    """The full dotted name of everything that the source imports, or reaches through a package that it imports."""
    for statement in _IMPORT.findall(source.replace("\\\n", " ")):
        if package.partition(".")[0] not in statement and not statement.removeprefix("from").lstrip().startswith("."):
            continue
        with suppress(SyntaxError, ImportError):  # Prose can look like an import.
            node = ast.parse(statement).body[0]
            assert isinstance(node, ast.Import | ast.ImportFrom)
            for alias in node.names:
                if isinstance(node, ast.ImportFrom):
                    name = f"{resolve_name('.' * node.level + (node.module or ''), package)}.{alias.name}"
                    bound, meaning = alias.asname or alias.name, name
                else:
                    name, top = alias.name, alias.name.partition(".")[0]
                    bound, meaning = (alias.asname, name) if alias.asname else (top, top)
                yield name
                if alias.name == "*":  # A package's `__all__` may name its modules.
                    parent = name.removesuffix(".*")
                    yield from (f"{parent}.{path.stem}" for path in Path(root, *parent.split(".")).glob("[!.]*"))
                elif os.path.isdir(os.path.join(root, *meaning.split("."))):
                    yield from (meaning + rest for rest in re.findall(rf"\b{bound}((?:\.\w+)+)", source))


@cache
def _home(root: str, name: str) -> tuple[str, str] | None:
    """The innermost module on the way to a dotted name, and its file."""
    *folders, last = name.split(".")
    folder = os.path.join(root, *folders)
    for file in (os.path.join(folder, last, "__init__.py"), os.path.join(folder, f"{last}.py")):
        # The listing tells `Mixture` from `mixture.py` where the file system does not.
        if os.path.isfile(file) and {last, f"{last}.py"} & set(os.listdir(folder)):
            return name, file
    return _home(root, ".".join(folders)) if folders else None
