"""This package's warnings, which its own callers can silence or reword without touching the process's filters."""

import os
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
# Text in quotation marks, which is the user's own; or a word that may be an argument, with any value.
_WORD = re.compile(r"(?<!\w)'[^']*'|\b(?P<name>[a-z_]+(?:\.table|\['\w+'\])?)(?:=(?P<value>'[^']*'|\w+))?(?!\w)")
_quiet = ContextVar("quiet", default=False)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's line that called the package."""
    if not _quiet.get():
        warnings.warn(message, category, skip_file_prefixes=(_PACKAGE,))


@contextmanager
def quietly() -> Iterator[None]:
    """Drop the warnings that `warn` gives in this thread, for work whose notes reach the user in another way."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


def respelled(message: str, spelling: Mapping[str, str]) -> str:
    """A message with other names for its arguments. After a name that starts with "--", a value follows a space.

    A plain word such as "draws" is an argument only after "Raise" or "Lower", or with a value.
    """

    def spell(word: re.Match[str]) -> str:
        name, value = word["name"], word["value"]
        if word[0] in spelling and not word[0].isalpha():
            return spelling[word[0]]
        if name not in spelling or not (value or re.search(r"(Raise|Lower) [^.]*$", message[: word.start()])):
            return word[0]
        if not (value and spelling[name].startswith("--")):
            return spelling[name] + f"={value}" * bool(value)
        return spelling[name] + f" {value.strip("'")}" * (value != "True")

    return _WORD.sub(spell, message)
