"""PyTensor's settings for this package's graphs, kept apart from the user's.

PyTensor has one configuration for the process. PyMC reads it as it builds a graph and as it samples, and changes it
for a while as it compiles.
"""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any

import pytensor
from pytensor.configparser import ConfigParam

from bayesmix.core.interrupts import uninterrupted
from bayesmix.core.isolation import own_warning_filters, replaced, shared

# The settings that would change a graph's precision or rewriting, or stop it. They take PyTensor's defaults.
_RESET = ("floatX", "warn_float64", "cast_policy", "on_", "optimizer", "optdb__", "check_stack_trace", "profile")
_DEFAULTS = {name: item.default for name, item in pytensor.config._config_var_dict.items() if name.startswith(_RESET)}
_building = threading.RLock()  # PyTensor's rewriters keep state between calls.


class _Thread(threading.local):
    settings: dict[str, Any] | None = None


_thread = _Thread()


@shared
def _settings_by_thread() -> AbstractContextManager[None]:
    read, write = ConfigParam.__get__, ConfigParam.__set__

    def get(item: Any, config: Any, *args: Any, **keywords: Any) -> Any:
        if config is not None and _thread.settings and item.name in _thread.settings:
            return _thread.settings[item.name]
        return read(item, config, *args, **keywords)

    def put(item: Any, config: Any, value: Any) -> None:
        if _thread.settings is None or not hasattr(item, "val"):  # A first value is the process's own.
            write(item, config, value)
        else:
            _thread.settings[item.name] = item.apply(value)

    return replaced(ConfigParam, __get__=get, __set__=put)


def own_settings[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Run a function in double precision, with its changes to PyTensor's settings kept from other threads.

    Ctrl-C waits for the next compiled call, since the callbacks that clear away old graphs would swallow it.
    """

    @wraps(function)
    def run(*args: P.args, **keywords: P.kwargs) -> T:
        outer = _thread.settings
        with _settings_by_thread(), own_warning_filters():
            try:
                _thread.settings = dict(_DEFAULTS)
                return uninterrupted(function, *args, **keywords)
            finally:
                _thread.settings = outer

    return run


def builds_graph[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """As `own_settings`, for a function that makes or compiles a graph, which one thread at a time may do."""

    @wraps(function)
    def run(*args: P.args, **keywords: P.kwargs) -> T:
        with _building:
            return function(*args, **keywords)

    return own_settings(run)
