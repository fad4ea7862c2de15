"""The conjugate prior of Fraley and Raftery (2007), under which EM finds the posterior mode."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesmix.core.arguments import check_array, check_number, check_positive_definite
from bayesmix.core.data import Data
from bayesmix.core.structures import Structure


@dataclass(frozen=True)
class ConjugatePrior:
    """A prior that keeps covariances away from singularity, in the user's units.

    Each covariance is InverseWishart(`degrees_of_freedom`, `scale`), or inverse gamma for a variance, and each mean
    is Normal(`mean`, covariance / `shrinkage`).

    Parameters
    ----------
    mean : (d,) array, optional
        By default the data's mean.
    shrinkage : float
        The number of rows that the prior mean is worth.
    degrees_of_freedom : float, optional
        By default d + 2.
    scale : (d, d) array, optional
        By default the data's covariance over ``n_components ** (2 / d)``, or its diagonal if it is singular.
    """

    mean: Any = None
    shrinkage: float = 0.01
    degrees_of_freedom: float | None = None
    scale: Any = None

    def checked(self, d: int) -> "ConjugatePrior":
        """This prior as arrays and numbers for `d` columns, or an error that names the entry at fault."""
        freedom = d + 2 if self.degrees_of_freedom is None else self.degrees_of_freedom
        return ConjugatePrior(
            None if self.mean is None else check_array("The prior's mean", self.mean, (d,)),
            check_number("The prior's shrinkage", self.shrinkage, closed=True),
            check_number("The prior's degrees_of_freedom", freedom, d - 1),
            None if self.scale is None else check_positive_definite("The prior's scale", self.scale, d),
        )

    def terms(
        self, structure: Structure, k: int, data: Data, mean: np.ndarray, covariance: np.ndarray
    ) -> tuple[np.ndarray, float, float, np.ndarray]:
        """The mean, shrinkage, and count and scatter added to each component, given the scaled data's moments."""
        d = len(mean)
        scale = covariance / k ** (2 / d) if self.scale is None else self.scale / np.outer(data.scale, data.scale)
        freedom = float(self.degrees_of_freedom or 0)
        if structure.shape == "I":
            count, scatter = (freedom + 2) / d, np.full((d, 1), np.trace(scale) / d**2)
        elif structure.diagonal:
            count, scatter = freedom + 2, np.diag(scale)[:, None]
        else:
            count, scatter = freedom + d + 1, scale
        share = 1.0 if "V" in structure.code else 1 / k  # One shared covariance takes its prior once.
        centre = mean if self.mean is None else (self.mean - data.center) / data.scale
        return np.array(centre), self.shrinkage, share * count + (self.shrinkage > 0), share * scatter


def read_prior(prior: Any, d: int) -> ConjugatePrior | None:
    """The `prior` argument: None, "conjugate" for the default, a ConjugatePrior, or a dict of its fields."""
    if prior is None or prior is False:
        return None
    if prior is True or (isinstance(prior, str) and prior == "conjugate"):
        prior = ConjugatePrior()
    elif isinstance(prior, dict) and set(prior) <= set(vars(ConjugatePrior())):
        prior = ConjugatePrior(**prior)
    if not isinstance(prior, ConjugatePrior):
        raise ValueError(
            "prior must be None, 'conjugate', a ConjugatePrior, or a dict with any of the keys mean, shrinkage, "
            f"degrees_of_freedom and scale; got {prior!r}."
        )
    return prior.checked(d)
