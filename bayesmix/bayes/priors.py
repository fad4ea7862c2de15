"""The record of a model's priors, in the user's units. It is saved with the fit, and it prints.

What its fields mean is left to `partitions`, `means`, `covariances` and `components` in this package.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesmix.bayes.components import COMPONENTS, Component, scaled_components, with_components
from bayesmix.bayes.covariances import covariance_statements, scaled_covariance_prior
from bayesmix.bayes.density.records import (
    ScaledPrior,
)
from bayesmix.bayes.hyperpriors import Gamma, compiled_hyper, stated
from bayesmix.bayes.means import mean_statements
from bayesmix.bayes.partitions import PartitionPrior, partition_prior
from bayesmix.data.chunk import Chunk
from bayesmix.data.coding import Coding, chunk_of, column_arguments
from bayesmix.data.powers import Powers
from bayesmix.data.rounding import dither
from bayesmix.data.transform import Transform
from bayesmix.mixture.records import Mixture
from bayesmix.mixture.structures import Structure, resolve

_CLUSTER_SCALARS = ("concentration", "mean_precision", "degrees_of_freedom")
_SCALARS = (*_CLUSTER_SCALARS, *(component.parameter for component in COMPONENTS))


def default_level_strength(shares: np.ndarray) -> float:
    """The Dirichlet parameter for levels with these shares of all rows: 1, unless they are many and even.

    A uniform prior expects uneven probabilities, and would average several clusters to make even ones.
    """
    return float(max(1, min(len(shares) / 12, shares.mean() ** 2 / (shares.var() + 1e-12))))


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
        How the cells are read, unless all are plain numbers.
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
    def components(self) -> list[Component]:
        """The ways in which the model departs from Gaussian clusters."""
        return [component for component in COMPONENTS if getattr(self, component.parameter)]

    @property
    def hyperparameters(self) -> dict[str, float | Gamma]:
        """The scalars that may be learnt, by their names in the posterior and in the compiled code's order."""
        scalars = {name: getattr(self, name) for name in _CLUSTER_SCALARS}
        return scalars | {own.parameter: getattr(self, own.parameter) or own.absent for own in COMPONENTS}

    @property
    def form(self) -> dict[str, Any]:
        """The arguments of the same form and columns for EM, with nothing left to find."""
        powers = self.transform.powers and self.transform.powers.as_argument(list(self.names))
        arguments = {"transform": powers} | column_arguments(self.coding)
        for component in COMPONENTS:
            arguments |= component.arguments(self)
        return arguments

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
        scalars = {own.parameter: posterior[own.parameter].to_numpy().ravel() for own in self.components}
        draws = Mixture.of(posterior)._replace(powers=self.transform.powers, coding=self.coding)
        draws = with_components(draws, scalars, self.noise_box)
        return draws._replace(levels=draws.means[..., :0]) if self.coding and draws.levels is None else draws

    def chunk(self, values: np.ndarray) -> Chunk:
        """Rows in the user's units as those on which the likelihood is computed."""
        rows = chunk_of(values, self.transform, self.coding)
        if self.dithered:
            dither(rows.columns, self.resolution / self.transform.scale)
        return rows

    def record(self) -> ScaledPrior:
        """The same model on the standardised scale, for the compiled code."""
        steps = self.resolution / self.transform.scale
        return ScaledPrior(
            slots=self.n_components,
            truncation=self.n_components,
            d=len(self.names),
            partition=self.partition.code,
            hyper=tuple(compiled_hyper(value) for value in self.hyperparameters.values()),
            mean=np.atleast_2d(self.transform.linear.forward(self.mean)),
            rounding=np.zeros_like(steps) if self.dithered else steps**2 / 12,
            bounds=self.coding.bounds if self.coding else np.zeros(1, np.int64),
            named=self.named,
            level_strengths=np.concatenate([np.zeros(0), *self.level_strengths]),
            **scaled_covariance_prior(self),
            **scaled_components(self),
        )

    def by_column(self, values: np.ndarray) -> str:
        """A number for each numeric column, in words."""
        return ", ".join(f"{name} {value:.5g}" for name, value in zip(self.names, values, strict=True))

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
        if not self.names:
            return lines
        lines |= mean_statements(self) | covariance_statements(self)
        for component in self.components:
            lines |= component.statements(self)
        if self.transform.powers:
            powers = self.by_column(self.transform.powers.powers).replace(" nan", " none")
            lines["Box-Cox powers"] = f"= {powers}; all else is on their scale"
        if self.resolution.any():
            lines["rounding steps"] = f"= {self.by_column(self.resolution)}"
        return lines

    def __repr__(self) -> str:
        return "\n".join(f"{name:<19}{text}" for name, text in self.statements().items())
