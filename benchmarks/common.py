"""What the benchmarks share."""

import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def timed(action: Callable[[], Any], repeats: int = 3) -> tuple[float, Any]:
    """The least of several wall times, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = action()
        times.append(time.perf_counter() - start)
    return min(times), result


def show(title: str, header: list[str], lines: list[list[str]]) -> None:
    """Print a Markdown table."""
    print(f"\n### {title}\n")
    for line in [header, ["---"] * len(header), *lines]:
        print(f"| {' | '.join(line)} |", flush=True)


def groups(n: int, d: int, k: int, distance: float) -> tuple[np.ndarray, np.ndarray]:
    """Unit spheres whose centres lie about `distance` from the origin, and the centres."""
    rng = np.random.default_rng(0)
    centres = distance / np.sqrt(d) * rng.normal(size=(k, d))
    return rng.normal(size=(n, d)) + centres[rng.integers(0, k, n)], centres


def output(*command: str | Path) -> str:
    """What a command prints."""
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
