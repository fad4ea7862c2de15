"""The components that are not plain Gaussians, as users state and read their priors: Student's t and noise.

Each adds one learnt scalar. Code outside passes those around by name, and asks here what they mean. The compiled side
is in `bayesmix.bayes.density.components` and `bayesmix.bayes.jump.components`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from bayesmix.bayes.density.records import NOISE, TAIL, ScaledPrior
from bayesmix.bayes.hyperpriors import Gamma
from bayesmix.data.chunk import Chunk
from bayesmix.data.prepare import Data
from bayesmix.em.noise import noise_box
from bayesmix.em.rows import Rows
from bayesmix.mixture.forms import Form
from bayesmix.mixture.noise import Noise, noise_offsets, noise_terms
from bayesmix.mixture.records import Mixture

if TYPE_CHECKING:
    from bayesmix.bayes.priors import Priors


class Component(ABC):
    """One way in which a mixture departs from Gaussian clusters.

    Attributes
    ----------
    parameter : str
        Its scalar's name in the posterior, and that of the field of `Priors` which has its hyperprior or None.
    place : int
        Where the compiled code keeps that scalar among the hyperparameters.
    absent : float
        The scalar's value in a mixture that lacks this component.
    """

    parameter: ClassVar[str]
    place: ClassVar[int]
    absent: ClassVar[float]

    @abstractmethod
    def resolve(self, form: Form, data: Data) -> dict[str, Any]:
        """Its fields of `Priors`, whether or not the form has it."""

    @abstractmethod
    def arguments(self, priors: "Priors") -> dict[str, Any]:
        """The estimators' arguments that ask for it, or leave it out, as these priors do."""

    @abstractmethod
    def statements(self, priors: "Priors") -> dict[str, str]:
        """Its lines of `Priors.statements`."""

    @abstractmethod
    def added_to(self, mixture: Mixture, values: np.ndarray, box: np.ndarray) -> Mixture:
        """The mixture with this component, given its scalar's value in each draw."""

    @abstractmethod
    def values_in(self, mixture: Mixture) -> np.ndarray | None:
        """Its scalar in each draw of a mixture, or None if the mixture lacks it."""


class StudentTails(Component):
    """Student-t clusters, which share their degrees of freedom."""

    parameter, place, absent = "tail_degrees", TAIL, np.inf

    def resolve(self, form: Form, data: Data) -> dict[str, Any]:
        if form.family != "t":
            return {"tail_degrees": None}
        if not data.d:
            raise ValueError("family='t' needs a numeric column. Leave it out.")
        return {"tail_degrees": Gamma(2.0, 0.1, 1.0)}

    def arguments(self, priors: "Priors") -> dict[str, Any]:
        return {"family": "t" if priors.tail_degrees else "gaussian"}

    def statements(self, priors: "Priors") -> dict[str, str]:
        return {"components": f"= Student's t, with degrees of freedom ~ {priors.tail_degrees}"}

    def added_to(self, mixture: Mixture, values: np.ndarray, box: np.ndarray) -> Mixture:
        return mixture._replace(tails=values)

    def values_in(self, mixture: Mixture) -> np.ndarray | None:
        return mixture.tails


class UniformNoise(Component):
    """A component that is uniform on a box. Its scalar is its weight over that of all the clusters."""

    parameter, place, absent = "noise_odds", NOISE, 0.0

    def resolve(self, form: Form, data: Data) -> dict[str, Any]:
        if not form.noise:
            return {"noise_odds": None, "noise_box": np.zeros((2, 0))}
        center, sides = noise_box(Rows(data.chunk), data, form.noise)
        box = np.array([data.transform.linear.inverse(center), sides * data.transform.scale])
        return {"noise_odds": Gamma(1.0, 20.0), "noise_box": box}

    def arguments(self, priors: "Priors") -> dict[str, Any]:
        return {"noise": bool(priors.noise_odds)}

    def statements(self, priors: "Priors") -> dict[str, str]:
        sides = priors.by_column(priors.noise_box[1])
        return {"odds of noise": f"~ {priors.noise_odds}, uniform on a box with sides {sides}"}

    def added_to(self, mixture: Mixture, values: np.ndarray, box: np.ndarray) -> Mixture:
        return mixture._replace(noise=Noise(values / (1 + values), *box))

    def values_in(self, mixture: Mixture) -> np.ndarray | None:
        return mixture.noise.weights / (1 - mixture.noise.weights) if mixture.noise else None


COMPONENTS = (StudentTails(), UniformNoise())


def resolve_components(options: dict[str, Any], data: Data) -> dict[str, Any]:
    """The components' fields of `Priors`, from the estimator's arguments."""
    form = Form.of(options["family"], options["transform"], options["noise"])
    fields: dict[str, Any] = {}
    for component in COMPONENTS:
        fields |= component.resolve(form, data)
    return fields


def with_components(mixture: Mixture, scalars: Mapping[str, np.ndarray], box: np.ndarray) -> Mixture:
    """The mixture with each component whose scalar has draws in `scalars`. The clusters' weights stay as they are."""
    for component in COMPONENTS:
        if component.parameter in scalars:
            mixture = component.added_to(mixture, scalars[component.parameter], box)
    return mixture


def scalars_in(mixture: Mixture) -> dict[str, np.ndarray]:
    """The `scalars` from which `with_components` gives this mixture."""
    found = {component.parameter: component.values_in(mixture) for component in COMPONENTS}
    return {name: values for name, values in found.items() if values is not None}


def has_background(prior: ScaledPrior) -> bool:
    """Whether a row may be in no cluster."""
    return prior.hyper[NOISE].learnt


def offsets_of(prior: ScaledPrior, rows: Chunk) -> np.ndarray:
    """The kernel's offsets for these rows."""
    return noise_offsets(prior.box[1], prior.noise_levels, prior.slots, rows)


def information_from_rows(prior: ScaledPrior, hyper: np.ndarray, n: float) -> dict[int, float]:
    """About how much `n` rows add to the curvature of each component's scalar, by its place among the `hyper`."""
    d = prior.d
    return {
        TAIL: n * d * (d + 2) / (2 * (hyper[TAIL] + d + 1) ** 2),
        NOISE: n * hyper[NOISE] / (1 + hyper[NOISE]),
    }


def cluster_share(scalars: Mapping[str, np.ndarray]) -> np.ndarray:
    """The weight that the other components leave to the clusters in each draw, with a last axis of length one."""
    return 1 / (1 + np.expand_dims(scalars.get("noise_odds", 0.0), -1))


def scalars_of(prior: ScaledPrior, hyper: np.ndarray) -> dict[str, np.ndarray]:
    """The scalars of the model's components by name, from values (..., 5) of the compiled hyperparameters."""
    return {own.parameter: hyper[..., own.place] for own in COMPONENTS if prior.hyper[own.place].learnt}


def scaled_components(priors: "Priors") -> dict[str, Any]:
    """The components' fields of `ScaledPrior`."""
    linear, box = priors.transform.linear, priors.noise_box
    box = np.array([linear.forward(box[0]), box[1] / linear.scale]) if box.size else np.zeros((2, 0))
    return {"box": box, "noise_levels": noise_terms(priors.coding)}
