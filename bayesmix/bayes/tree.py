"""A posterior as an ArviZ tree, which ArviZ's and PyMC's own functions take as it is.

An empty component's parameters are a draw from the prior and would pass for a cluster's. So `posterior` has NaN in
their place, and the group `surplus` keeps them for predictive densities. What follows from the draws is computed on
first use and not saved.
"""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from bayesmix.bayes.covariances import part_dimensions, part_draws
from bayesmix.bayes.priors import Priors
from bayesmix.mixture.predictor import Predictor
from bayesmix.mixture.records import Mixture
from bayesmix.posterior.groups import DIMENSIONS, MOST_POINTWISE, SAMPLE

_OWN = ("means", "covariances", "levels")  # What an empty component draws from the prior
DERIVED = "bayesmix_derived"  # The attribute that marks what is computed on first use.
_PLACES = ("of_chain", "of_draw", "of_cluster")


def coords_of(priors: Priors) -> dict[str, Any]:
    """The labels along the dimensions of a model's parameters."""
    names = list(priors.names)
    axes = {"principal_axis": range(len(names))} if "orientations" in part_dimensions(priors) else {}
    coords: dict[str, Any] = {"cluster": range(priors.n_components), **axes}
    coords |= {"feature": names, "feature_bis": names} if names else {}
    coding = priors.coding
    if coding and coding.size:
        coords["level"] = coding.level_names
        coords |= {
            dim: [*map(str, own)]
            for (_, dim), own in zip(level_parts(priors).values(), coding.variables.values(), strict=True)
        }
    return coords


def level_parts(priors: Priors) -> dict[str, tuple[str, str]]:
    """The model's variable for each discrete one's probabilities, with its dimensions."""
    names = [name.replace("/", "_").replace("::", "_") for name in (priors.coding.variables if priors.coding else ())]
    return {f"levels_{name}": ("cluster", f"level_{name}") for name in names}


def row_coords(priors: Priors) -> dict[str, list[str]]:
    """The dimension along a row, with its labels. Categories and known labels are their places among the levels."""
    names = priors.coding.header.coded if priors.coding else list(priors.names)
    return {"feature" if len(names) == len(priors.names) else "variable": names}


def observed_data(values: np.ndarray, index: pd.Index, priors: Priors) -> xr.Dataset:
    """The group that holds the rows."""
    coords = {"row": index.to_flat_index().rename("row")} | row_coords(priors)
    return xr.Dataset({"x": (tuple(coords), values)}, coords)


def hide_empty(posterior: xr.Dataset) -> dict[str, xr.Dataset]:
    """The groups `posterior` and `surplus`, from draws of every component. Their arrays are written to."""
    empty, surplus = posterior["sizes"].to_numpy() == 0, {}
    for name in (name for name in _OWN if name in posterior):
        surplus[name] = ("empty", *DIMENSIONS[name][1:]), posterior[name].to_numpy()[empty]
    for name in {*_OWN, "medians"} & set(posterior):
        posterior[name].values[empty] = np.nan
    for name, dim, at in zip(_PLACES, (*SAMPLE, "cluster"), np.nonzero(empty), strict=True):
        surplus[name] = ("empty",), posterior[dim].to_numpy()[at].astype(np.int32)
    return {"posterior": posterior} | ({"surplus": xr.Dataset(surplus)} if empty.any() else {})


def draws_of(tree: xr.DataTree, priors: Priors) -> Mixture:
    """Every component of every draw in a tree, which may be any selection of a fit's chains and draws."""
    draws, posterior = priors.mixture(tree["posterior"]), tree["posterior"]
    if "surplus" not in tree:
        return draws
    surplus, indexes = tree["surplus"], [posterior.indexes[dim] for dim in (*SAMPLE, "cluster")]
    chain, draw, cluster = places = [own.get_indexer(surplus[name]) for own, name in zip(indexes, _PLACES, strict=True)]
    found = np.min(places, axis=0) >= 0
    kept = slice(None) if found.all() else found
    for name in (name for name in _OWN if name in surplus):
        draws = draws._replace(**{name: getattr(draws, name).copy()})
        getattr(draws, name)[(chain * len(indexes[1]) + draw)[kept], cluster[kept]] = surplus[name].to_numpy()[kept]
    return draws


def renumbered(tree: xr.DataTree, order: np.ndarray) -> xr.DataTree:
    """A tree whose cluster ``k`` is this one's ``order[k]``."""
    tree = stored(tree)
    posterior = tree["posterior"].to_dataset()
    order = np.r_[order, len(order) : posterior.sizes["cluster"]]
    tree["posterior"] = posterior.isel(cluster=order).assign_coords(cluster=posterior["cluster"])
    if "surplus" in tree:
        tree["surplus"]["of_cluster"] = xr.Variable(
            "empty", np.argsort(order).astype(np.int32)[tree["surplus"]["of_cluster"]]
        )
    return tree


class _Later(BackendArray):
    """An array that is computed when it is first read."""

    def __init__(self, compute: Callable[[], np.ndarray], shape: tuple[int, ...]) -> None:
        self.compute, self.shape, self.dtype = compute, shape, np.dtype(float)

    @cached_property
    def values(self) -> np.ndarray:
        return self.compute().reshape(self.shape)

    def __getitem__(self, key: Any) -> np.ndarray:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, lambda at: np.asarray(self.values[at]))


def _later(compute: Callable[[], np.ndarray], dims: tuple[str, ...], sizes: Mapping[Any, int]) -> xr.Variable:
    array = _Later(compute, tuple(sizes[dim] for dim in (*SAMPLE, *dims)))
    return xr.Variable((*SAMPLE, *dims), indexing.LazilyIndexedArray(array), {DERIVED: 1})


def _pointwise(draws: Mixture, values: np.ndarray) -> np.ndarray:
    return Predictor(draws).evaluate(values, False).log_densities


def with_derived(tree: xr.DataTree, priors: Priors, draws: Mixture) -> xr.DataTree:
    """The tree with the covariances' parts and, unless it is too large, the log-likelihood of each row with a cell."""
    tree = stored(tree)
    posterior, dims = tree["posterior"].to_dataset(), part_dimensions(priors)
    if not tree.attrs.get("changed_model"):
        posterior = posterior.assign_coords(
            {name: labels for name, labels in coords_of(priors).items() if name not in posterior.coords}
        )
        names = [name for name in dims if name != "typical_covariance"]
        parts = {name: _later(partial(part_draws, draws, name, dims), dims[name], posterior.sizes) for name in names}
        for (name, own), places in zip(level_parts(priors).items(), pairwise(priors.record().bounds), strict=True):
            parts[name] = _later(partial(np.take, posterior["levels"].data, range(*places), -1), own, posterior.sizes)
        tree["posterior"] = posterior.assign(parts)
    rows = tree["observed_data"]["x"]
    rows = rows.isel(row=~np.isnan(rows.to_numpy()).all(axis=1))
    if "log_likelihood" not in tree and draws.n_draws * len(rows) <= MOST_POINTWISE:
        densities = _later(partial(_pointwise, draws, rows.to_numpy()), ("row",), {**posterior.sizes, **rows.sizes})
        coords = {"row": rows["row"]} | {dim: posterior[dim] for dim in SAMPLE}
        tree["log_likelihood"] = xr.Dataset({"x": densities}, coords)
    return tree


def stored(tree: xr.DataTree) -> xr.DataTree:
    """A copy of the tree without what `with_derived` adds."""
    groups = {}
    for path, group in tree.to_dict().items():
        kept = group.drop_vars([name for name, variable in group.items() if DERIVED in variable.attrs])
        if len(kept) or not len(group):
            groups[path] = kept
    return xr.DataTree.from_dict(groups)
