"""A progress bar on standard error, shown only in a terminal or a notebook."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


@contextmanager
def progress_bar(description: str, total: int, show: bool = True) -> Iterator[Callable[..., object]]:
    """Yield ``advance(steps=1)``, which any thread may call. The bar disappears at the end."""
    if not (show and (sys.stderr.isatty() or "ipykernel" in sys.modules)):
        yield lambda steps=1: None
        return
    layout = "{desc} {bar:30} {n_fmt}/{total_fmt} [{elapsed}]"
    with tqdm(desc=description, total=total, leave=False, bar_format=layout) as bar:
        yield lambda steps=1: bar.update(steps)
