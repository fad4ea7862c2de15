"""Saving and loading fits: one netCDF-4 file with a seal at its end. docs/saved-fits.md describes the format."""

import hashlib
import io
import json
import re
from pathlib import Path
from typing import TYPE_CHECKING

import h5netcdf
import numpy as np
import xarray as xr

from bayesmix import __version__
from bayesmix.core.arguments import json_value
from bayesmix.core.estimator import MixtureBase
from bayesmix.core.structures import shaped
from bayesmix.em.estimator import GaussianMixture
from bayesmix.files import labels
from bayesmix.files.writing import PathLike, atomic_path

if TYPE_CHECKING:
    from bayesmix.bayes.estimator import BayesianGaussianMixture

FORMAT_VERSION = 1
_SEAL = re.compile(rb"\nbayesmix fit, format (\d+), sha256 ([0-9a-f]{64})\n\Z")
_HDF5 = b"\x89HDF"
_HEADER, _LABELS = "bayesmix", "bayesmix_labels"
_EM_ARRAYS = {
    "weights": ("component",),
    "means": ("component", "column"),
    "full_covariances": ("component", "column", "column_bis"),
    "noise_center": ("noise_column",),
    "noise_widths": ("noise_column",),
}


def save(fit: "GaussianMixture | BayesianGaussianMixture", path: PathLike, overwrite: bool = False) -> None:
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
    if not isinstance(fit, MixtureBase):
        hint = " For the result of select, save its .best." if hasattr(fit, "best") else ""
        raise TypeError(f"save(fit, path) takes a fitted bayesmix estimator, not a {type(fit).__name__}.{hint}")
    if not fit.__sklearn_is_fitted__():
        raise ValueError("This estimator is not fitted, so there is nothing to save. Call fit first.")
    if isinstance(fit, GaussianMixture):
        kind, tree = "GaussianMixture", _em_tree(fit)
    else:
        kind, tree = "BayesianGaussianMixture", fit.idata_
    groups = {name: _with_plain_labels(group) for name, group in tree.to_dict().items()}
    header = {"format": FORMAT_VERSION, "estimator": kind, "written_by": __version__}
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
    """
    content = _unsealed(Path(path).expanduser())
    try:
        with xr.open_datatree(io.BytesIO(content), engine="h5netcdf") as opened:
            groups = {name: _with_own_labels(group.load()) for name, group in opened.to_dict().items()}
        tree = xr.DataTree.from_dict(groups)
        if json.loads(tree.attrs.pop(_HEADER))["estimator"] == "GaussianMixture":
            return _em_fit(tree)
        from bayesmix.bayes.estimator import BayesianGaussianMixture

        return BayesianGaussianMixture.from_idata(tree)
    except (KeyError, OSError, TypeError, ValueError) as error:
        raise ValueError(f"{path} does not hold a fit that bayesmix {__version__} can read ({error!r}).") from error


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
    arrays = {name: (dims, getattr(fit, f"{name}_")) for name, dims in _EM_ARRAYS.items()}
    results = {
        name[:-1]: value
        for name, value in vars(fit).items()
        if name.endswith("_") and not isinstance(value, np.ndarray)
    }
    attrs = {
        "options": json.dumps(fit.get_params(deep=False), default=json_value),
        "results": json.dumps(results, default=json_value),
        "named": int(hasattr(fit, "feature_names_in_")),
    }
    return xr.DataTree.from_dict(
        {"/": xr.Dataset(attrs=attrs), "em": xr.Dataset(arrays, {"column": fit._column_names()})}
    )


def _em_fit(tree: xr.DataTree) -> GaussianMixture:
    fit, group = GaussianMixture(**json.loads(tree.attrs["options"])), tree["em"]
    results = json.loads(tree.attrs["results"]) | {name: group[name].to_numpy() for name in _EM_ARRAYS}
    for name, value in results.items():
        setattr(fit, f"{name}_", value)
    fit.covariances_ = shaped(fit.full_covariances_, fit.covariance_type)
    if tree.attrs["named"]:
        fit.feature_names_in_ = np.array(group["column"], dtype=object)
    return fit
