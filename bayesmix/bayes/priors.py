"""The prior as the user states and reads it: checked, completed from the data, and in the user's units."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesmix.bayes.density.records import (
    DIAGONAL,
    FIXED_AXES,
    FULL,
    IDENTITY,
    OWN_AXES,
    SHARED_AXES,
    Hyper,
    ScaledPrior,
)
from bayesmix.bayes.hyperpriors import Gamma, stated
from bayesmix.bayes.partitions import PartitionPrior, partition_prior
from bayesmix.data.chunk import Chunk
from bayesmix.data.coding import Coding, chunk_of, noise_terms, stated_heaps
from bayesmix.data.powers import Powers
from bayesmix.data.rounding import dither
from bayesmix.data.transform import Transform
from bayesmix.mixture.records import Mixture, Noise
from bayesmix.mixture.structures import Structure, resolve

_SCALARS = ("concentration", "mean_precision", "degrees_of_freedom", "tail_degrees", "noise_odds")


def default_level_strength(shares: np.ndarray) -> float:
    """The Dirichlet parameter for levels with these shares of all rows: 1, unless they are many and even.

    A uniform prior expects uneven probabilities, and would average several clusters to make even ones.
    """
    return float(max(1, min(len(shares) / 12, shares.mean() ** 2 / (shares.var() + 1e-12))))


def shape_and_rotation(structure: Structure) -> tuple[int, int]:
    """The kind of shape, and who owns the axes."""
    if structure.shape == "I":
        return IDENTITY, FIXED_AXES
    if structure.orientation == structure.shape:
        return FULL, FIXED_AXES
    return DIAGONAL, {"I": FIXED_AXES, "E": SHARED_AXES, "V": OWN_AXES}[structure.orientation]


@dataclass(frozen=True, repr=False)
class Priors:
    """Every prior of a Bayesian mixture, in the user's units after any powers. Print it to read the model.

    Attributes
    ----------
    covariance_type, n_components, weights
        The structure's code, the number of components and the kind of weight prior.
    concentration, mean_precision, degrees_of_freedom : float or Gamma
        Fixed, or learnt under a hyperprior.
    mean : (d,) or (n_components, d) array
    typical_covariance : (d, d) array
        The inverse-Wishart scale over the degrees of freedom, or its prior mean if it is learnt. Under the LKJ prior,
        its diagonal holds the median variances.
    typical_degrees : float
        Degrees of freedom of the Wishart hyperprior on the typical covariance, or 0 if that is fixed.
    lkj_eta : float
        0 for the Wishart family.
    resolution : (d,) array
        The rounding step that the likelihood allows for in each column.
    dithered : bool
        Whether it does so by spreading tied values over their steps, as where cells are missing.
    tail_degrees, noise_odds : Gamma or None
        The degrees of freedom of Student-t components, and the noise component's weight over all the others'.
    noise_box : (2, d) array, or (2, 0)
        That component's centre and sides.
    names, transform
        The columns, and how they are transformed and standardised for sampling.
    coding : Coding or None
        Any categories, heaps and known labels.
    level_strength : float or None
        The parameter of the symmetric Dirichlet prior on each discrete variable's probabilities in each cluster, if
        given.
    """

    covariance_type: str
    n_components: int
    weights: str
    concentration: float | Gamma
    mean_precision: float | Gamma
    degrees_of_freedom: float | Gamma
    mean: np.ndarray
    typical_covariance: np.ndarray
    typical_degrees: float
    lkj_eta: float
    resolution: np.ndarray
    dithered: bool
    names: tuple[str, ...]
    transform: Transform
    tail_degrees: Gamma | None
    noise_odds: Gamma | None
    noise_box: np.ndarray
    coding: Coding | None = None
    level_strength: float | None = None

    @property
    def partition(self) -> PartitionPrior:
        """The kind of prior on the weights."""
        return partition_prior(self.weights)

    @property
    def named(self) -> int:
        """The number of known labels."""
        return len(self.coding.header.groups) if self.coding else 0

    @property
    def level_strengths(self) -> list[np.ndarray]:
        """Each discrete variable's Dirichlet prior."""
        parts = np.split(self.coding.shares, self.coding.bounds[1:])[:-1] if self.coding else []
        return [np.full(len(shares), float(self.level_strength or default_level_strength(shares))) for shares in parts]

    @property
    def structure(self) -> Structure:
        """The covariance structure."""
        return resolve(self.covariance_type, len(self.names))

    @property
    def hyperparameters(self) -> dict[str, float | Gamma]:
        """The scalars that may be learnt, by their names in the posterior."""
        absent = {"tail_degrees": np.inf, "noise_odds": 0.0}
        return {name: getattr(self, name) or absent[name] for name in _SCALARS}

    @property
    def form(self) -> dict[str, Any]:
        """The `family`, `transform`, `noise` and `heaps` of the same model by EM, with nothing left to find."""
        powers = self.transform.powers and self.transform.powers.as_argument(list(self.names))
        form = {"family": "t" if self.tail_degrees else "gaussian", "transform": powers, "noise": bool(self.noise_odds)}
        return form | {"heaps": stated_heaps(self.coding)}

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        fields = {name: value for name, value in vars(self).items() if name != "transform"} | self.transform._asdict()
        fields["powers"] = self.transform.powers and self.transform.powers.to_dict()
        fields["coding"] = self.coding and self.coding.to_dict()
        return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in fields.items()}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        fields: dict[str, Any] = dict(values, names=tuple(values["names"]))
        for name in _SCALARS:
            fields[name] = Gamma(*values[name]) if isinstance(values[name], list | tuple) else values[name]
        for name in ("mean", "typical_covariance", "resolution", "center", "scale", "noise_box"):
            fields[name] = np.array(values[name], dtype=float)
        fields["typical_covariance"] = fields["typical_covariance"].reshape(2 * [len(fields["names"])])
        fields["coding"] = values["coding"] and Coding.from_dict(values["coding"])
        center, scale, powers = (fields.pop(name) for name in Transform._fields)
        return cls(transform=Transform(center, scale, powers and Powers.from_dict(powers)), **fields)

    def mixture(self, posterior: Any) -> Mixture:
        """The draws of an ArviZ group of this model, with its chains joined."""
        tails, odds = (getattr(self, name) and posterior[name].to_numpy().ravel() for name in _SCALARS[-2:])
        noise = None if odds is None else Noise(odds / (1 + odds), *self.noise_box)
        draws = Mixture.of(posterior)._replace(
            noise=noise, tails=tails, powers=self.transform.powers, coding=self.coding
        )
        return draws._replace(levels=draws.means[..., :0]) if self.coding and draws.levels is None else draws

    def chunk(self, values: np.ndarray) -> Chunk:
        """Rows in the user's units as those on which the likelihood is computed."""
        rows = chunk_of(values, self.transform, self.coding)
        dither(rows.columns, self.dithered * self.resolution / self.transform.scale)
        return rows

    def record(self) -> ScaledPrior:
        """The same model on the standardised scale, for the compiled code."""
        d, structure = len(self.names), self.structure
        shape_kind, rotation = shape_and_rotation(structure)
        linear, box = self.transform.linear, self.noise_box
        center, frame = linear.forward_covariances(self.typical_covariance), np.eye(d)
        if rotation != FIXED_AXES:
            values, vectors = np.linalg.eigh(center)
            if self.typical_degrees:
                values[:] = values.mean()
            center, frame = np.diag(np.maximum(values[::-1], 1e-14 * values[-1])), vectors[:, ::-1].copy()
        elif shape_kind != FULL:
            center = np.diag(np.diag(center)) if shape_kind == DIAGONAL else np.trace(center) / max(d, 1) * np.eye(d)
        hyper = tuple(
            Hyper(value.floor + value.shape / value.rate, True, *map(float, value))
            if isinstance(value, Gamma)
            else Hyper(float(value), False, 0.0, 0.0, 0.0)
            for value in self.hyperparameters.values()
        )
        own_volume = structure.volume == "V"
        return ScaledPrior(
            slots=self.n_components,
            truncation=self.n_components,
            d=d,
            shape_kind=shape_kind,
            rotation=rotation,
            own_volume=own_volume,
            own_shape=own_volume if shape_kind == IDENTITY else structure.shape == "V",
            partition=self.partition.code,
            eta=float(self.lkj_eta),
            center_degrees=float(self.typical_degrees),
            hyper=hyper,
            mean=np.atleast_2d(linear.forward(self.mean)),
            center=np.ascontiguousarray(center),
            frame=frame,
            rounding=(self.resolution / self.transform.scale) ** 2 / 12 * (not self.dithered),
            box=np.array([linear.forward(box[0]), box[1] / linear.scale]) if box.size else np.zeros((2, 0)),
            bounds=self.coding.bounds if self.coding else np.zeros(1, np.int64),
            named=self.named,
            level_strengths=np.concatenate([np.zeros(0), *self.level_strengths]),
            noise_levels=noise_terms(self.coding),
        )

    def statements(self) -> dict[str, str]:
        """What is assumed of each quantity, after "~" for a distribution or "=" for a fixed value."""
        lines = {
            "weights": f"~ {self.partition.words(self.named)}, {self.n_components} components",
            "concentration": stated(self.concentration),
        }
        if self.coding and self.coding.variables:
            parts = zip(self.coding.variables, self.level_strengths, strict=True)
            by_strength = pd.Series({name: f"{own[0]:.3g}" for name, own in parts})
            listed = [
                f"Dirichlet({own}) for {', '.join(names.index)}" for own, names in by_strength.groupby(by_strength)
            ]
            lines["levels"] = f"~ in each cluster, {'; '.join(listed)}"
        return lines | self._numeric_statements() if self.names else lines

    def _numeric_statements(self) -> dict[str, str]:
        def listed(values: np.ndarray) -> str:
            return ", ".join(f"{name} {value:.5g}" for name, value in zip(self.names, values, strict=True))

        structure, words = self.structure, {"E": "shared", "V": "per cluster", "I": "fixed"}
        lines = {
            "means": "~ Normal(prior mean, covariance / mean precision)",
            "prior mean": "= " + "; ".join(map(listed, np.atleast_2d(self.mean))),
            "mean precision": stated(self.mean_precision),
            "structure": f"= {structure.code}: volume {words[structure.volume]}, shape {words[structure.shape]}, "
            f"orientation {words[structure.orientation]}",
        }
        deviations = listed(np.sqrt(np.diag(self.typical_covariance)))
        if self.lkj_eta:
            lines["covariances"] = f"~ LKJ({self.lkj_eta:g}) correlations, LogNormal(log median, 1) standard deviations"
            lines["median deviations"] = f"= {deviations}"
        else:
            lines["covariances"] = "~ InverseWishart(degrees of freedom, degrees of freedom x typical), in parts"
            lines["degrees of freedom"] = stated(self.degrees_of_freedom)
            learnt = f"~ Wishart({self.typical_degrees:g}), whose mean has" if self.typical_degrees else "= fixed, with"
            lines["typical covariance"] = f"{learnt} standard deviations {deviations}"
        if self.tail_degrees:
            lines["components"] = f"= Student's t, with degrees of freedom ~ {self.tail_degrees}"
        if self.noise_odds:
            lines["odds of noise"] = f"~ {self.noise_odds}, uniform on a box with sides {listed(self.noise_box[1])}"
        if powers := self.transform.powers:
            lines["Box-Cox powers"] = f"= {listed(powers.powers).replace(' nan', ' none')}; all else is on their scale"
        if self.resolution.any():
            lines["rounding steps"] = f"= {listed(self.resolution)}"
        return lines

    def __repr__(self) -> str:
        return "\n".join(f"{name:<19}{text}" for name, text in self.statements().items())
