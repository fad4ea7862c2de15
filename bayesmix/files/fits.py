"""Saving and loading fits: one netCDF-4 file with a seal at its end. docs/saved-fits.md describes the format."""

import hashlib
import io
import json
import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import h5netcdf
import numpy as np
import xarray as xr

from bayesmix import __version__
from bayesmix.core.arguments import as_json
from bayesmix.core.notices import warn
from bayesmix.data.coding import Coding
from bayesmix.data.heaps import Heap
from bayesmix.data.labels import Header, Naming
from bayesmix.data.powers import Powers
from bayesmix.em.estimator import GaussianMixture
from bayesmix.files import labels
from bayesmix.files.writing import PathLike, atomic_path
from bayesmix.mixture.estimator import MixtureEstimator
from bayesmix.mixture.noise import Noise
from bayesmix.mixture.outliers import SHARES, simulated_cuts
from bayesmix.mixture.records import Mixture

if TYPE_CHECKING:
    from bayesmix.bayes.estimator import BayesianGaussianMixture

FORMAT_VERSION = 7
_SEAL = re.compile(rb"\nbayesmix fit, format (\d+), sha256 ([0-9a-f]{64})\n\Z")
_HDF5 = b"\x89HDF"
_HEADER, _LABELS = "bayesmix", "bayesmix_labels"
_ESTIMATORS = {"em": "GaussianMixture", "bayes": "BayesianGaussianMixture"}
_EM_ARRAYS = {
    "weights": ("component",),
    "means": ("component", "column"),
    "full_covariances": ("component", "column", "column_bis"),
    "noise_center": ("noise_column",),
    "noise_widths": ("noise_column",),
    "outlier_cuts": ("share",),
}
_EM_RESULTS = (
    *("structure", "noise_weight", "log_likelihood", "n_samples", "n_parameters", "criteria", "weight_type"),
    *("n_iter", "n_starts", "n_best_starts", "status", "notes", "converged"),
)


def save(fit: Any, path: PathLike, overwrite: bool = False) -> None:
    """Write a fitted estimator to one file, which every later release can load.

    The file appears whole or not at all. A Bayesian fit includes its draws and the fitted rows, and
    ``arviz.from_netcdf`` opens it as it is.

    Parameters
    ----------
    fit : GaussianMixture or BayesianGaussianMixture
    path : str or path
        The usual extension is ``.nc``.
    overwrite : bool
        Whether an existing file may be replaced.
    """
    if not isinstance(fit, MixtureEstimator):
        hint = " For the result of select, save its .best." if hasattr(fit, "best") else ""
        raise TypeError(f"save(fit, path) takes a fitted bayesmix estimator, not a {type(fit).__name__}.{hint}")
    if not fit.__sklearn_is_fitted__():
        raise ValueError("This estimator is not fitted, so there is nothing to save. Call fit first.")
    if isinstance(fit, GaussianMixture):
        tree = _em_tree(fit)
    else:
        from bayesmix.bayes.tree import stored

        tree = stored(cast(Any, fit).idata_)
    groups = {name: _with_plain_labels(group) for name, group in tree.to_dict().items()}
    header = {"format": FORMAT_VERSION, "estimator": _ESTIMATORS[fit.method], "written_by": __version__}
    groups["/"] = groups["/"].assign_attrs({_HEADER: json.dumps(header)})
    with atomic_path(path, overwrite) as temporary, temporary.open("wb") as file:
        file.write(content := _netcdf(groups))
        file.write(f"\nbayesmix fit, format {FORMAT_VERSION}, sha256 {hashlib.sha256(content).hexdigest()}\n".encode())


def load(path: PathLike) -> "GaussianMixture | BayesianGaussianMixture":
    """Read a fit that `save` wrote. No code from the file is run, and no model is compiled.

    Raises
    ------
    ValueError
        If the file is not a saved fit, is damaged, or is in a newer format.

    Warns
    -----
    UserWarning
        If an earlier release fitted the model wrongly, so that the data should be fitted again.
    """
    content = _unsealed(Path(path).expanduser())
    try:
        with xr.open_datatree(io.BytesIO(content), engine="h5netcdf") as opened:
            groups = {name: _with_own_labels(group.load()) for name, group in opened.to_dict().items()}
        tree = xr.DataTree.from_dict(groups)
        header = json.loads(tree.attrs.pop(_HEADER))
        if header["format"] == 1:
            _upgrade_format_1(tree)
        if header["format"] <= 2:
            _upgrade_format_2(tree)
        if header["format"] <= 4:
            _upgrade_format_4(tree)
        if header["format"] <= 5:
            _upgrade_format_5(tree)
        # What format 7 adds is absent where it does not apply, so format 6 is read as it is.
        fit: Any
        if header["estimator"] == _ESTIMATORS["em"]:
            fit = _em_fit(tree)
        else:
            from bayesmix.bayes.estimator import BayesianGaussianMixture

            fit = BayesianGaussianMixture.from_idata(_upgraded_format_3(tree) if header["format"] <= 3 else tree)
    except (KeyError, OSError, TypeError, ValueError) as error:
        raise ValueError(f"{path} does not hold a fit that bayesmix {__version__} can read ({error!r}).") from error
    noise, coding = fit.mixture_.noise, fit.mixture_.coding
    if noise and coding and (coding.censored_shares == 1).any():
        warn(
            f"{path} has a noise component beside a floor or a ceiling, as bayesmix 0.3 fitted them. That noise gave "
            "every censored cell probability 1, so it took rows from the clusters, and the weights, memberships and "
            "criteria are wrong. Fit the data again."
        )
    return fit


def _netcdf(groups: dict[str, xr.Dataset]) -> memoryview:
    """The groups as netCDF, made in memory because HDF5 does not recover cleanly from a full disk."""
    buffer = io.BytesIO()
    with h5netcdf.File(buffer, "w") as root:
        for name, group in groups.items():
            # `to_netcdf` would ask any open Dask cluster for a lock on the buffer, which fails.
            group.dump_to_store(xr.backends.H5NetCDFStore(root, group=name, mode="w"))
    return buffer.getbuffer()


def _unsealed(path: Path) -> memoryview:
    """The file's netCDF part, checked before HDF5 sees it: a changed byte could crash HDF5 or pass unnoticed."""
    whole = path.read_bytes()
    seal = _SEAL.search(whole, max(0, len(whole) - 200))
    if seal is None and not whole.startswith(_HDF5):
        raise ValueError(f"{path} is not a saved bayesmix fit.")
    if seal is None:
        raise ValueError(f"{path} is damaged (cut short or rewritten), or was not written by bayesmix.save.")
    if (version := int(seal[1])) > FORMAT_VERSION:
        raise ValueError(
            f"{path} was saved by a newer bayesmix, in format {version}. Version {__version__} reads up to format "
            f"{FORMAT_VERSION}: upgrade bayesmix."
        )
    content = memoryview(whole)[: seal.start()]
    if hashlib.sha256(content).hexdigest() != seal[2].decode():
        raise ValueError(f"{path} is damaged: its checksum does not match. Restore it from a copy, or fit again.")
    return content


def _with_plain_labels(group: xr.Dataset) -> xr.Dataset:
    """Labels that are not numbers become text for other readers, and keep their exact form in an attribute."""
    for name, index in group.indexes.items():
        if not (isinstance(index.dtype, np.dtype) and index.dtype.kind in "iuf"):
            text = np.array([str(label).replace("\0", "") for label in index], dtype=object)
            group = group.assign_coords({name: (name, text, {_LABELS: labels.encode(index)})})
    return group


def _with_own_labels(group: xr.Dataset) -> xr.Dataset:
    encoded = {name: values.attrs[_LABELS] for name, values in group.coords.items() if _LABELS in values.attrs}
    return group.assign_coords({name: labels.decode(text).rename(name) for name, text in encoded.items()})


def _em_tree(fit: GaussianMixture) -> xr.DataTree:
    (weights,), (means,), (covariances,), _, noise, tails, powers, levels, coding = fit.mixture_
    box = (noise.center, noise.widths) if noise else (np.zeros(0),) * 2
    values = weights, means, covariances, *box, fit.outlier_cuts_
    arrays = {name: (dims, value) for (name, dims), value in zip(_EM_ARRAYS.items(), values, strict=True)}
    results = {name: getattr(fit, f"{name}_") for name in _EM_RESULTS}
    results |= {"tail_degrees": None if tails is None else tails[0], "powers": powers and powers.to_dict()}
    results |= {"rounding": fit.rounding_}
    results |= {"coding": coding and coding.to_dict(), "levels": None if levels is None else levels[0]}
    attrs = {
        "options": as_json(fit.get_params(deep=False)),
        "results": as_json(results),
        "named": int(fit.header_.naming),
    }
    group = xr.Dataset(arrays, {"column": fit.header_.names, "share": SHARES})
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), "em": group})


def _em_mixture(tree: xr.DataTree) -> Mixture:
    """The Gaussian part of an EM fit, with any noise."""
    group, results = tree["em"], json.loads(tree.attrs["results"])
    weights, means, covariances, center, widths = (group[name].to_numpy() for name in list(_EM_ARRAYS)[:5])
    noise = Noise(np.array([results["noise_weight"]]), center, widths) if len(widths) else None
    return Mixture(weights[None], means[None], covariances[None], (results["n_samples"] or 1) * weights[None], noise)


def _em_fit(tree: xr.DataTree) -> GaussianMixture:
    fit = GaussianMixture(**json.loads(tree.attrs["options"]))
    group, results = tree["em"], json.loads(tree.attrs["results"])
    for name in set(_EM_RESULTS) - {"noise_weight"}:
        setattr(fit, f"{name}_", results[name])
    fit.rounding_ = None if results["rounding"] is None else np.array(results["rounding"], float)
    header = Header(group["column"].to_numpy().tolist(), Naming(tree.attrs["named"]))
    tail, powers = results["tail_degrees"], results["powers"]
    mixture = _em_mixture(tree)._replace(tails=tail and np.array([tail]), powers=powers and Powers.from_dict(powers))
    if coding := results["coding"] and Coding.from_dict(results["coding"]):
        header, mixture = coding.header, mixture._replace(levels=np.array([results["levels"]], float), coding=coding)
    return fit.restore(header, mixture, group["outlier_cuts"].to_numpy())


def _upgrade_format_1(tree: xr.DataTree) -> None:
    """Add, in place, what format 2 holds beyond format 1."""
    if "em" in tree:
        tree.attrs["results"] = json.dumps(json.loads(tree.attrs["results"]) | {"weight_type": None})
        tree["em"]["outlier_cuts"] = xr.Variable("share", simulated_cuts(_em_mixture(tree)))
    else:
        tree.attrs["priors"] = json.dumps(json.loads(tree.attrs["priors"]) | {"dithered": False})
    if "variational" in tree:
        tree["variational"]["pareto_draws"] = 1000 if tree["observed_data"].sizes["row"] <= 20_000 else 100


def _upgrade_format_2(tree: xr.DataTree) -> None:
    """Add, in place, what format 3 holds beyond format 2: that the clusters are plain Gaussians."""
    name, added = "results", dict[str, Any](tail_degrees=None, powers=None)
    if "em" not in tree:
        name, added = "priors", added | {"noise_odds": None, "noise_box": [[], []]}
    tree.attrs[name] = json.dumps(json.loads(tree.attrs[name]) | added)


def _upgraded_format_3(tree: xr.DataTree) -> xr.DataTree:
    """A Bayesian tree as format 4 has it: under names that ArviZ leaves free, and with the empty components apart."""
    from bayesmix.bayes.tree import hide_empty

    names, groups = {"component": "cluster", "column": "feature", "column_bis": "feature_bis"}, {}
    for path, group in tree.to_dict().items():
        groups[path] = group.rename({old: new for old, new in names.items() if old in group.dims})
    posterior = groups.pop("/posterior").copy(deep=True)
    groups |= hide_empty(posterior.assign({name: posterior[name].astype(float) for name in ("sizes", "n_clusters")}))
    if "/sample_stats" in groups:
        groups["/sample_stats"] = groups["/sample_stats"].rename(log_likelihood="total_log_likelihood")
    return xr.DataTree.from_dict(groups)


def _upgrade_format_4(tree: xr.DataTree) -> None:
    """Add, in place, what format 5 holds beyond format 4: that all values were taken as continuous, and the SABIC."""
    tree.attrs["options"] = json.dumps(json.loads(tree.attrs["options"]) | {"heaps": False})
    record = json.loads(tree.attrs[name := "results" if "em" in tree else "priors"]) | {"coding": None}
    if "em" in tree:
        fall = -2 * record["log_likelihood"]
        charged = (record["criteria"]["aic"] - fall) / 2  # The parameters times any design effect
        rows = record["n_samples"] * record["n_parameters"] / charged
        record["criteria"]["sabic"] = fall + charged * math.log((rows + 2) / 24)
    tree.attrs[name] = json.dumps(record)


def _upgrade_format_5(tree: xr.DataTree) -> None:
    """Add, in place, what format 6 holds beyond format 5: the probability that noise gave a censored cell.

    EM's rounding steps were not recorded. The statistic `energy` goes. It was drawn at random, and so
    made every fit's BFMI look healthy.
    """
    if "sample_stats" in tree:
        tree["sample_stats"] = tree["sample_stats"].to_dataset().drop_vars("energy", errors="ignore")
    name = "results" if "em" in tree else "priors"
    record = json.loads(tree.attrs[name])
    if "em" in tree:
        record["rounding"] = None
    if coding := record["coding"]:
        coding["censored_shares"] = [1.0 for heap in coding["heaps"] if Heap(*heap).side]
    tree.attrs[name] = json.dumps(record)
