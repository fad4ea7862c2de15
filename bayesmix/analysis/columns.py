"""The columns that `analyze` sets aside, since they would make every full covariance singular and add nothing."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from bayesmix.data.derived import derived_columns
from bayesmix.data.labels import LABEL, Naming, row_labels, without_row_labels
from bayesmix.data.tables import as_frame, is_dask
from bayesmix.em.source import Source


def names_columns(arguments: Mapping[str, Any]) -> bool:
    """Whether some argument has an entry for each column, or for single ones. The columns must then stay as given."""
    for_single_ones = any(isinstance(arguments.get(name), Mapping | pd.Series) for name in ("transform", "heaps"))
    priors = (arguments.get(name) for name in ("mean_prior", "covariance_prior"))
    return for_single_ones or not all(map(pd.api.types.is_scalar, priors))


def without_derived(source: Source) -> tuple[Source, dict[str, str]]:
    """The rows without the columns that others determine, and the reason for each of those."""
    X, header = source.X, source.description.table.header
    if is_dask(X) and header.naming is not Naming.NAMES:
        return source, {}
    reasons = derived_columns(source.description, is_sample=is_dask(X))
    if not reasons:
        return source, {}
    positions = {name: header.columns.index(name) for name in reasons}
    if is_dask(X):
        kept = X.drop(columns=[X.columns[position] for position in positions.values()])
        return replace(source, X=kept, set_aside=positions), reasons
    # Columns without names are given those by which the messages know them, so that the others keep their numbers.
    frame = as_frame(X)
    names = [*header.columns, LABEL][: frame.shape[1]]
    frame = frame.set_axis(names, axis=1).drop(columns=list(reasons))
    frame = without_row_labels(frame) if row_labels(X) is None else frame
    return replace(source, X=frame, set_aside=positions), reasons
