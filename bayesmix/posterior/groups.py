"""Arrays of draws as ArviZ groups, with the names of their dimensions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayesmix.mixture.records import Mixture

# ArviZ reserves the names `component` and `column`.
DIMENSIONS = {
    "weights": ("cluster",),
    "sizes": ("cluster",),
    "means": ("cluster", "feature"),
    "medians": ("cluster", "feature"),
    "covariances": ("cluster", "feature", "feature_bis"),
    "levels": ("cluster", "level"),
}
MOST_POINTWISE = 50_000_000  # Draws x rows
SAMPLE = ("chain", "draw")


def by_chain(
    arrays: Mapping[str, np.ndarray], chains: int, dims: Mapping[str, Any] = DIMENSIONS, coords: Mapping[str, Any] = {}
) -> xr.Dataset:
    """Arrays whose first axis holds the chains one after another, as an ArviZ group."""
    variables = {}
    for name, values in arrays.items():
        own = [*dims.get(name, ()), *[None] * values.ndim][: values.ndim - 1]
        own = [f"{name}_dim_{axis}" if dim is None else dim for axis, dim in enumerate(own)]
        variables[name] = (*SAMPLE, *own), values.reshape(chains, -1, *values.shape[1:])
    group = xr.Dataset(variables)
    return group.assign_coords({name: coords.get(str(name), range(size)) for name, size in group.sizes.items()})


def arrays_of(draws: Mixture) -> dict[str, np.ndarray]:
    """The variables that every posterior has. Counts are floats, since ArviZ cannot plot a constant integer."""
    arrays = dict(zip(Mixture._fields, draws.arrays, strict=False)) | {"n_clusters": draws.counts}
    arrays |= {"medians": draws.powers.inverse(draws.means)} if draws.powers else {}
    arrays |= {} if draws.levels is None else {"levels": draws.levels}
    return {name: values.astype(float, copy=False) for name, values in arrays.items() if values.size}
