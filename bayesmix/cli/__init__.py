"""The command line. Nothing heavy is imported until the arguments are known to be good."""

import io
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from bayesmix.cli.arguments import build_parser
from bayesmix.cli.terminal import FAILED, INTERRUPTED, tell, termination_as_interrupt


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = build_parser().parse_args(argv)
    signals: list[int] = []
    try:
        with termination_as_interrupt(signals), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: tell(f"warning: {message}")
            return import_module(f"bayesmix.cli.{arguments.command}").run(arguments)
    except KeyboardInterrupt as interruption:
        tell(f"interrupted. {str(interruption) or 'No results were written.'}")
        return 128 + signals[0] if signals else INTERRUPTED
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        tell(f"error: {where}{error.strerror or error}")
    except (ValueError, MemoryError) as error:
        tell(f"error: {str(error) or 'Out of memory.'}")
    return FAILED
