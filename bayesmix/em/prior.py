"""The conjugate prior of Fraley and Raftery (2007), under which EM finds the posterior mode."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesmix.core.arguments import check_array, check_number, check_positive_definite
from bayesmix.data.labels import Header
from bayesmix.data.prepare import Data
from bayesmix.data.transform import Transform
from bayesmix.em.rows import Rows
from bayesmix.mixture.components import background_offsets
from bayesmix.mixture.records import Factored
from bayesmix.mixture.structures import Structure


class Terms(NamedTuple):
    """The prior as the M-step takes it: the mean, its weight, and the rows and scatter added to each component."""

    mean: np.ndarray
    shrinkage: float
    rows: float
    scatter: np.ndarray


@dataclass(frozen=True)
class ConjugatePrior:
    """A prior that keeps covariances away from singularity, in the user's units.

    Each covariance is InverseWishart(`degrees_of_freedom`, `scale`), or inverse gamma for a variance, and each mean
    is Normal(`mean`, covariance / `shrinkage`). A Series or DataFrame is matched to the columns by its labels.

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

    def checked(self, header: Header) -> "ConjugatePrior":
        """This prior as arrays and numbers for these columns, or an error that names the entry at fault."""
        d = len(header.names)
        mean, scale = (
            header.arrange("The prior's mean", self.mean),
            header.arrange("The prior's scale", self.scale, True),
        )
        freedom = d + 2 if self.degrees_of_freedom is None else self.degrees_of_freedom
        return ConjugatePrior(
            None if mean is None else check_array("The prior's mean", mean, (d,)),
            check_number("The prior's shrinkage", self.shrinkage, closed=True),
            check_number("The prior's degrees_of_freedom", freedom, d - 1),
            None if scale is None else check_positive_definite("The prior's scale", scale, d),
        )

    def terms(
        self, structure: Structure, k: int, transform: Transform, mean: np.ndarray, covariance: np.ndarray
    ) -> Terms:
        """The prior of `k` components in scaled units, given the scaled data's moments."""
        d = len(mean)
        scale = covariance / k ** (2 / d) if self.scale is None else transform.forward_covariances(self.scale)
        freedom = float(self.degrees_of_freedom or 0)
        if structure.spherical:
            count, scatter = (freedom + 2) / d, np.full((d, 1), np.trace(scale) / d**2)
        elif structure.diagonal:
            count, scatter = freedom + 2, np.diag(scale)[:, None]
        else:
            count, scatter = freedom + d + 1, scale
        share = 1 / k if structure.shared else 1.0  # One shared covariance takes its prior once.
        centre = mean if self.mean is None else transform.forward(self.mean)
        return Terms(np.array(centre), self.shrinkage, share * count + (self.shrinkage > 0), share * scatter)


def read_prior(prior: Any, header: Header) -> ConjugatePrior | None:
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
    return prior.checked(header)


def moments_of(rows: Rows, data: Data, full: bool) -> tuple[np.ndarray, np.ndarray]:
    """The scaled rows' mean and covariance. Missing cells count as independent of the observed ones."""
    variances = (data.deviations / data.transform.scale) ** 2
    spread = np.diag(variances) if full else variances[:, None]
    standard = Factored.of(np.ones(1), np.zeros((1, data.d)), spread[None])
    (statistics,) = rows.statistics([(standard, partial(background_offsets, None, None, 1))])
    n, scatter = statistics.counts[0], statistics.scatters[0]
    mean = statistics.sums[0] / n
    covariance = scatter - n * np.outer(mean, mean) if full else np.diag(scatter[:, 0] - n * mean**2)
    covariance /= n - 1 if n > 2 else n
    return mean, np.diag(np.diag(covariance)) if data.singular else covariance
