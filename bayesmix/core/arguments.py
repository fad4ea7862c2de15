"""Checks of the user's arguments, and the limits beyond which a fit is refused."""

import dataclasses
import json
import math
import os
import secrets
from collections.abc import Collection, Mapping
from contextlib import suppress
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import psutil

INFERENCES = ("nuts", "advi", "fullrank_advi")

MAX_COLUMNS = 2000
MAX_COMPONENTS = 1000
CGROUP = Path("/sys/fs/cgroup")
# In each version of Linux's control groups: the limit, the use, and the part of that which is a cache of files.
_CONTAINER_FILES = [
    ("memory.max", "memory.current", "inactive_file"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "total_inactive_file"),
]


def check_integer(name: str, value: Any, minimum: int = 1, maximum: float = math.inf) -> int:
    """`value` as an int, or an error that names the argument."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        span = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
        raise ValueError(f"{name} must be a whole number {span}; got {value!r}.")
    return int(value)


def check_number(name: str, value: Any, low: float = 0.0, high: float = math.inf, *, closed: bool = False) -> float:
    """`value` as a finite float between `low` and `high`, which it may equal if `closed`."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (math.isfinite(number) and (low <= number <= high if closed else low < number < high)):
        span = f"{'of at least' if closed else 'above'} {low:g}"
        if high < math.inf:
            span += f" and {'at most' if closed else 'below'} {high:g}"
        raise ValueError(f"{name} must be a number {span}; got {value!r}.")
    return number


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """`value` if it is one of the choices."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value


def check_array(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """`value` as a finite float array of the given shape."""
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be an array of numbers with shape {shape}.") from None
    if array.shape != shape and not array.size == math.prod(shape) == 1:
        raise ValueError(f"{name} must have shape {shape}; got {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must hold finite numbers only.")
    return array.reshape(shape)


def check_positive_definite(name: str, value: Any, d: int) -> np.ndarray:
    """`value` as a symmetric positive definite (d, d) array, whatever the units of its columns."""
    matrix = check_array(name, value, (d, d))
    if (np.diag(matrix) > 0).all():
        deviations = np.sqrt(np.diag(matrix))
        correlations = matrix / np.outer(deviations, deviations)
        if np.allclose(correlations, correlations.T) and np.linalg.eigvalsh(correlations)[0] > 1e-14:
            return (matrix + matrix.T) / 2
    raise ValueError(f"{name} must be symmetric and positive definite.")


def check_components(value: Any) -> int:
    """`n_components` within its limit."""
    return check_integer("n_components", value, 1, MAX_COMPONENTS)


def tails(ci_prob: Any) -> np.ndarray:
    """The two quantiles that bound an equal-tailed interval of this probability."""
    return (1 + np.array([-1, 1]) * check_number("ci_prob", ci_prob, 0, 1)) / 2


def _json_value(value: Any) -> Any:
    """What JSON holds of a value that it has no form for: a prior's fields, an array's entries, or else null.

    A Series or DataFrame keeps the labels by which it is matched to the columns.
    """
    if dataclasses.is_dataclass(value):
        return vars(value)
    if hasattr(value, "to_dict") and hasattr(value, "axes"):
        return {str(label): entry for label, entry in value.items()}
    return np.asarray(value).tolist() if hasattr(value, "__array__") else None


def _with_plain_keys(value: Any) -> Any:
    """Nested dicts with keys that JSON takes, such as Python's numbers for NumPy's."""
    if not isinstance(value, Mapping):
        return value
    plain = {}
    for key, entry in value.items():
        key = key.item() if isinstance(key, np.generic) else key
        plain[key if isinstance(key, int | float) else str(key)] = _with_plain_keys(entry)
    return plain


def as_json(arguments: Mapping[str, Any]) -> str:
    """An estimator's arguments or results as JSON."""
    return json.dumps(_with_plain_keys(arguments), default=lambda value: _with_plain_keys(_json_value(value)))


def generator(random_state: Any) -> np.random.Generator:
    """A generator from None, a seed, a Generator or a RandomState. NumPy's global state is never used."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    if random_state is None or isinstance(random_state, np.random.Generator | np.random.SeedSequence):
        return np.random.default_rng(random_state)
    return np.random.default_rng(check_integer("random_state", random_state, 0))


def worker_count(n_jobs: Any) -> int:
    """The workers that `n_jobs` asks for, as in scikit-learn: None is one unless joblib is configured, -1 is all."""
    if n_jobs is not None and (isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a whole number other than 0 (-1 uses every core); got {n_jobs!r}.")
    workers = joblib.effective_n_jobs(n_jobs)
    # Inside a joblib or Dask worker this variable holds the process's share of the cores.
    share = os.environ.get("OMP_NUM_THREADS", "")
    return min(workers, max(int(share), 1)) if n_jobs is not None and n_jobs < 0 and share.isdigit() else workers


def available_memory() -> float:
    """Bytes that this process can still take: free memory, within any cap on its container or address space."""
    available = psutil.virtual_memory().available
    for limit, usage, cache in _CONTAINER_FILES:
        with suppress(OSError, ValueError, KeyError):  # There is no such container, or its limit is "max".
            stats = dict(line.split() for line in (CGROUP / limit).with_name("memory.stat").read_text().splitlines())
            used = int((CGROUP / usage).read_text()) - int(stats[cache])
            available = min(available, int((CGROUP / limit).read_text()) - used)
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        cap = process.rlimit(psutil.RLIMIT_AS)[0]
        if cap != psutil.RLIM_INFINITY:
            available = min(available, cap - process.memory_info().vms)
    return max(available, 0)


def check_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse, before allocating, work whose estimated memory is more than is available."""
    if n_bytes > 2**24 and n_bytes > (available := available_memory()):
        raise MemoryError(
            f"{what} needs about {n_bytes / 1e9:.2g} GB of memory, but {available / 1e9:.2g} GB is available. {remedy}"
        )


def seed_of(random_state: Any) -> int:
    """A number that a user can type to repeat the work: the one given, or else a short one that is drawn."""
    if random_state is None:
        return secrets.randbelow(10**6)
    rng = generator(random_state)
    return int(random_state if isinstance(random_state, Integral) else rng.integers(10**6))
