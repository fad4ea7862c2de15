"""The priors on how rows fall into clusters, which are priors on the weights.

Code outside asks a `PartitionPrior` what it needs to know, and does not test its name. A new prior is a subclass here,
a case in `bayesmix.bayes.density.weights`, which is the compiled side, and a PyMC variable in
`bayesmix.bayes.variables.weights`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bayesmix.bayes.density.records import DIRICHLET_PROCESS, SYMMETRIC_DIRICHLET
from bayesmix.bayes.hyperpriors import Gamma
from bayesmix.core.arguments import check_choice

_SIZE_DRAWS = 100_000  # Enough to give a count's prior probability a standard error below 0.002.


@dataclass(frozen=True)
class PartitionPrior(ABC):
    """One kind of prior on the weights.

    Attributes
    ----------
    name : str
        The value of `weight_concentration_prior_type`.
    infers_count : bool
        Whether surplus components empty, so that the number of clusters is inferred.
    title : str
        What a methods section calls it.
    default_concentration : float
        docs/models.md gives the reasons.
    is_ordered : bool
        Whether later components expect less weight, as under stick-breaking. Otherwise they are exchangeable.
    code : int
        How the compiled code knows it.
    """

    name: str
    infers_count: bool
    title: str
    default_concentration: float
    is_ordered: ClassVar[bool]
    code: ClassVar[int]

    @abstractmethod
    def words(self, named: int) -> str:
        """The distribution of the weights, given that there are so many known labels."""

    @abstractmethod
    def _stick_shapes(self, concentration: np.ndarray, k: int, n_components: int, named: int) -> tuple[Any, Any]:
        """The beta distribution of stick `k`, given one row in each of the first `named` components."""

    def draw_sizes(
        self, n_components: int, concentration: float | Gamma, n_rows: int, rng: np.random.Generator, named: int = 0
    ) -> np.ndarray:
        """Draws (draws, components) from the prior of how many rows each component holds.

        Each stick takes a beta-binomial share of the rows that are left, so the cost does not depend on their number.
        Each of the `named` components has a row from the start.
        """
        concentrations = np.asarray(concentration)
        if isinstance(concentration, Gamma):
            concentrations = np.maximum(rng.gamma(concentration.shape, 1 / concentration.rate, _SIZE_DRAWS), 1e-300)
        sizes = np.zeros((_SIZE_DRAWS, n_components), np.int64)
        left = np.full(_SIZE_DRAWS, max(n_rows - named, 0))
        for k in range(n_components - 1):
            a, b = self._stick_shapes(concentrations, k, n_components, named)
            sizes[:, k] = rng.binomial(left, rng.beta(a, b, _SIZE_DRAWS))
            left -= sizes[:, k]
        sizes[:, -1] = left
        sizes[:, :named] += 1
        return sizes


class SymmetricDirichlet(PartitionPrior):
    """Dirichlet weights that all have the same concentration. A small one empties the surplus components."""

    is_ordered = False
    code = SYMMETRIC_DIRICHLET

    def words(self, named: int) -> str:
        return "Dirichlet(concentration)"

    def _stick_shapes(self, concentration: np.ndarray, k: int, n_components: int, named: int) -> tuple[Any, Any]:
        own_rows = 1 if k < named else 0
        later_rows = max(named - 1 - k, 0)
        return concentration + own_rows, concentration * (n_components - 1 - k) + later_rows


class DirichletProcess(PartitionPrior):
    """The stick-breaking weights of a Dirichlet process, truncated at the number of components."""

    is_ordered = True
    code = DIRICHLET_PROCESS

    def words(self, named: int) -> str:
        sticks = "stick-breaking Beta(1, concentration)"
        return f"Dirichlet(1) for the {named} labels and then {sticks}" if named else sticks

    def _stick_shapes(self, concentration: np.ndarray, k: int, n_components: int, named: int) -> tuple[Any, Any]:
        return 1.0, concentration + max(named - 1 - k, 0)


FINITE = SymmetricDirichlet(
    "dirichlet_distribution", infers_count=False, title="a Dirichlet distribution", default_concentration=4.0
)
SPARSE = SymmetricDirichlet(
    "sparse_dirichlet", infers_count=True, title="a sparse Dirichlet distribution", default_concentration=0.002
)
PROCESS = DirichletProcess(
    "dirichlet_process", infers_count=True, title="a truncated Dirichlet process", default_concentration=0.02
)
PARTITION_PRIORS = {prior.name: prior for prior in (FINITE, SPARSE, PROCESS)}


def partition_prior(name: Any) -> PartitionPrior:
    """The prior that a user has named."""
    return PARTITION_PRIORS[check_choice("weight_concentration_prior_type", name, PARTITION_PRIORS)]
