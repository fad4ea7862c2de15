"""What `analyze` chooses for the user: the forms that the search weighs, and the Bayesian model that follows it."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesmix.data.powers import MOST_LEARNT
from bayesmix.em.search.result import Search
from bayesmix.em.search.selection import as_list
from bayesmix.mixture.forms import automatic_choices

if TYPE_CHECKING:
    from bayesmix.bayes.estimator import BayesianGaussianMixture

# The search's starts are drawn from this seed, and not from the user's, so that the seed cannot choose the model.
SEARCH_SEED = 0


def search_choices(X: Any, counts: Any, structures: Any, **given: Any) -> dict[str, Any]:
    """The arguments for `select`, with the choices in place of each "auto" among the form's. The plain one is first.

    One count with one structure is a model that the user has stated, and any other form would bend to hide its misfit.
    """
    grid = {"n_components": counts, "covariance_types": structures}
    grid = {name: None if value is None else as_list(name, value) for name, value in grid.items()}
    shape = X.shape if hasattr(X, "shape") else np.shape(X)
    choices = automatic_choices(can_learn_powers=len(shape) < 2 or shape[1] <= MOST_LEARNT)
    most = 1 if all(values and len(values) == 1 for values in grid.values()) else None
    auto = {name: choices[name][:most] for name, value in given.items() if isinstance(value, str) and value == "auto"}
    return grid | given | auto


def infers_count(bayes: "BayesianGaussianMixture") -> bool:
    """Whether an estimator's prior on the weights leaves the number of clusters to the data."""
    from bayesmix.bayes.partitions import partition_prior

    return partition_prior(bayes.weight_concentration_prior_type).infers_count


def following(search: Search, bayes: "BayesianGaussianMixture") -> dict[str, Any]:
    """The Bayesian fit's arguments that follow the search."""
    em = search.best
    changes = em.specification_.form_arguments
    if bayes.covariance_type == "best":
        changes["covariance_type"] = em.structure_
    if bayes.n_components is None and not infers_count(bayes):
        changes["n_components"] = em.n_clusters_
    return changes
