"""The 14 covariance structures, as three choices each (Banfield and Raftery 1993; Celeux and Govaert 1995).

Component k has covariance ``volume_k * D_k @ A_k @ D_k.T``, where the shape ``A_k`` is diagonal with determinant one
and the orientation ``D_k`` is orthogonal. Each of the three is Equal across components, Varying, or the Identity.
"""

from dataclasses import dataclass

import numpy as np

from bayesmix.core.display import joined
from bayesmix.mixture.means import ConstantMeans

CODES = ("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV")
UNIVARIATE_CODES = ("E", "V")
NO_NUMBERS = "LCA"  # Latent class analysis: the code of a model whose columns are all categorical
SKLEARN_NAMES = {"spherical": "VII", "diag": "VVI", "tied": "EEE", "full": "VVV"}


@dataclass(frozen=True)
class Structure:
    """A covariance structure: mclust's code, and the letter E, V or I for each choice."""

    code: str
    volume: str
    shape: str
    orientation: str

    @property
    def diagonal(self) -> bool:
        """Whether the covariances are diagonal."""
        return self.orientation == "I"

    @property
    def spherical(self) -> bool:
        """Whether each covariance is a multiple of the identity."""
        return self.shape == "I"

    @property
    def shared(self) -> bool:
        """Whether all components have one covariance."""
        return "V" not in (self.volume, self.shape, self.orientation)

    @property
    def own_volume(self) -> bool:
        """Whether one component can shrink while the others stay as they are."""
        return self.volume == "V"

    @property
    def can_flatten(self) -> bool:
        """Whether one component can lose all spread in any direction, as it does on fewer rows than columns."""
        return not self.diagonal and "V" in (self.shape, self.orientation)

    def n_covariance_parameters(self, k: int, d: int) -> int:
        """The number of free parameters in `k` covariances of `d` columns."""
        if d == 0:
            return 0
        copies = {"I": 0, "E": 1, "V": k}
        return copies[self.volume] + copies[self.shape] * (d - 1) + copies[self.orientation] * d * (d - 1) // 2

    def n_parameters(self, k: int, d: int) -> int:
        """The number of free parameters of the whole mixture: weights, means and covariances."""
        return k - 1 + ConstantMeans.n_parameters(k, d) + self.n_covariance_parameters(k, d)

    def words(self, d: int) -> str:
        """What it says of the clusters, such as "differ in volume, and share their shape and orientation"."""
        letters, parts = {"spread": self.volume}, []
        if d > 1:
            letters = {"volume": self.volume, "shape": self.shape, "orientation": self.orientation}
        if d > 1 and self.diagonal:
            parts.append("are spherical" if self.spherical else "lie along the axes")
        for letter, verb in {"V": "differ in", "E": "share their"}.items():
            aspects = [aspect for aspect in letters if letters[aspect] == letter]
            if aspects:
                parts.append(f"{verb} {joined(aspects)}")
        return parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])}, and {parts[-1]}"


def resolve(covariance_type: str, d: int) -> Structure:
    """The structure that a code or a scikit-learn name stands for. With one numeric column each is E or V."""
    code = SKLEARN_NAMES.get(covariance_type, covariance_type) if isinstance(covariance_type, str) else None
    if code not in CODES + UNIVARIATE_CODES + (NO_NUMBERS,) * (d == 0):
        raise ValueError(
            f"covariance_type must be one of {', '.join([*SKLEARN_NAMES, *CODES])}, or E or V for one column; "
            f"got {covariance_type!r}."
        )
    if d == 0:
        return Structure(NO_NUMBERS, "E", "I", "I")
    if d == 1:
        return Structure(code[0], code[0], "I", "I")
    if code in UNIVARIATE_CODES:
        raise ValueError(
            f"covariance_type {code!r} is for one column, but the data have {d}. Use a code such as {code * 3!r}."
        )
    return Structure(code, code[0], code[1], code[2])


def is_scale_free(covariance_type: str) -> bool:
    """Whether scaling each column by its own factor leaves the model unchanged."""
    return covariance_type not in ("EII", "VII", "spherical", "EVE", "VVE", "EEV", "VEV")


def shaped(covariances: np.ndarray, covariance_type: str) -> np.ndarray:
    """Matrices (K, d, d) in scikit-learn's shape for its four names, and unchanged for a code."""
    match covariances.shape[-1] and covariance_type:
        case "spherical":
            return covariances[:, 0, 0].copy()
        case "diag":
            return np.diagonal(covariances, axis1=1, axis2=2).copy()
        case "tied":
            return covariances[0].copy()
    return covariances
