"""Simulated tables, one for each draw, as ArviZ takes them."""

import numpy as np
import xarray as xr

from bayesmix.mixture.records import Mixture
from bayesmix.mixture.simulation import simulate


def replicate(
    mixture: Mixture,
    variables: xr.Dataset,
    n: int,
    along: dict[str, list[str]],
    rng: np.random.Generator,
    keep_sizes: bool = False,
) -> xr.Dataset:
    """A table of ``n`` new rows for each draw, labelled like its ArviZ group; optionally with that draw's sizes.

    `along` has the dimension of a row's cells, with its labels.
    """
    tables = np.empty((mixture.n_draws, n, mixture.width))
    for draw, (table, sizes) in enumerate(zip(tables, mixture.sizes.astype(int), strict=True)):
        labels = rng.permutation(np.repeat([*range(len(sizes)), -1], [*sizes, n - sizes.sum()])) if keep_sizes else None
        table[:] = simulate(mixture, draw, n, rng, labels)[0]
    dims = ("chain", "draw", "row", *along)
    tables = tables.reshape(*variables["weights"].shape[:2], *tables.shape[1:])
    return xr.Dataset({"x": (dims, tables)}, {name: variables[name] for name in ("chain", "draw")} | along)
