"""Row and column labels as JSON, since netCDF holds only plain numbers and text."""

import datetime
import json
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

# For each tag: the type, its parts as plain values, and the way back. A subclass stands before its base.
_KINDS: dict[str, tuple[type, Callable[[Any], list[Any]], Callable[..., Any]]] = {
    "NA": (type(pd.NA), lambda _: [], lambda: pd.NA),
    "NaT": (type(pd.NaT), lambda _: [], lambda: pd.NaT),
    "tuple": (tuple, list, lambda *parts: parts),
    "datetime": (datetime.datetime, lambda label: [label.isoformat()], pd.Timestamp),
    "date": (datetime.date, lambda label: [label.isoformat()], datetime.date.fromisoformat),
    "time": (datetime.time, lambda label: [label.isoformat()], datetime.time.fromisoformat),
    "timedelta": (datetime.timedelta, lambda label: [str(pd.Timedelta(label))], pd.Timedelta),
    "period": (pd.Period, lambda label: [label.start_time, label.freqstr], pd.Period),
    "interval": (pd.Interval, lambda label: [label.left, label.right, label.closed], pd.Interval),
    "decimal": (Decimal, lambda label: [str(label)], Decimal),
    "uuid": (UUID, lambda label: [str(label)], UUID),
    "bytes": (bytes, lambda label: [label.hex()], bytes.fromhex),
}


def _tagged(label: Any) -> Any:
    label = label.item() if isinstance(label, np.number | np.bool_) else label
    if label is None or isinstance(label, str | int | float):
        return label
    for tag, (kind, parts, _) in _KINDS.items():
        if isinstance(label, kind):
            return [tag, *map(_tagged, parts(label))]
    return str(label)


def _untagged(value: Any) -> Any:
    return _KINDS[value[0]][2](*map(_untagged, value[1:])) if isinstance(value, list) else value


def encode(index: pd.Index) -> str:
    """The labels as JSON. One of a type that is not listed above becomes its text."""
    # A time zone need not have a name that pandas can read back; each label still has its offset.
    nameless = isinstance(index.dtype, pd.DatetimeTZDtype) and not pd.api.types.is_dtype_equal(
        str(index.dtype), index.dtype
    )
    return json.dumps({"dtype": "object" if nameless else str(index.dtype), "labels": [*map(_tagged, index)]})


def decode(text: str) -> pd.Index:
    """The labels that `encode` was given."""
    record = json.loads(text)
    return pd.Index([*map(_untagged, record["labels"])], dtype=record["dtype"], tupleize_cols=False)
