"""The priors on how rows fall into clusters, which are priors on the weights.

Code outside asks a `PartitionPrior` what it needs to know, and does not test its name. Its compiled side is in
`bayesmix.bayes.density.weights`.
"""

from typing import Any, NamedTuple

from bayesmix.core.arguments import check_choice


class PartitionPrior(NamedTuple):
    """One kind of prior on the weights.

    Attributes
    ----------
    name : str
        The value of `weight_concentration_prior_type`.
    infers_count : bool
        Whether surplus components empty, so that the number of clusters is inferred.
    is_ordered : bool
        Whether later components expect less weight, as under stick-breaking. Otherwise they are exchangeable.
    default_concentration : float
        docs/models.md gives the reasons.
    """

    name: str
    infers_count: bool
    is_ordered: bool
    default_concentration: float


FINITE = PartitionPrior("dirichlet_distribution", infers_count=False, is_ordered=False, default_concentration=4.0)
SPARSE = PartitionPrior("sparse_dirichlet", infers_count=True, is_ordered=False, default_concentration=0.002)
PROCESS = PartitionPrior("dirichlet_process", infers_count=True, is_ordered=True, default_concentration=0.02)
PARTITION_PRIORS = {prior.name: prior for prior in (FINITE, SPARSE, PROCESS)}


def partition_prior(name: Any) -> PartitionPrior:
    """The prior that a user has named."""
    return PARTITION_PRIORS[check_choice("weight_concentration_prior_type", name, PARTITION_PRIORS)]
