"""What `analyze` chooses for the user: the forms that the search weighs, and the Bayesian model that follows it."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesmix.core.display import counted
from bayesmix.core.thresholds import MOST_PARAMETERS_A_ROW
from bayesmix.data.powers import MOST_LEARNT
from bayesmix.em.search.result import Search
from bayesmix.em.search.selection import as_list
from bayesmix.mixture.forms import automatic_choices
from bayesmix.mixture.structures import resolve

if TYPE_CHECKING:
    from bayesmix.bayes.estimator import BayesianGaussianMixture

# The lean structures. The others that are leaner than VVV turn their axes, which mixes slowly in many columns.
_DIAGONAL: tuple[str, ...] = ("EII", "VII", "EEI", "VEI", "EVI", "VVI")
_SHARED: tuple[str, ...] = ("EEE", "VEE")


def _wide_prior(d: int) -> tuple[float, float]:
    """A large sample's prior on the means. Under a narrow one, diagonal clusters would multiply to fit correlations."""
    from bayesmix.bayes.means import default_mean_precision

    return default_mean_precision(d, np.inf)[:2]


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


def following(
    search: Search, bayes: "BayesianGaussianMixture", given: dict[str, Any]
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The Bayesian fit's arguments that follow the search and were not `given`, and the reason for any surprise."""
    em, reasons = search.best, []
    count, d = em.n_clusters_, len(em.header_.names)
    # The prior pools the covariances, so further clusters cost less; and a lean winner's count is often too high.
    sizes = {code: resolve(code, d).n_parameters(min(max(count, 2), 3), d) for code in ("VVV", "VEE")}
    changes = em.specification_.form_arguments
    if bayes.covariance_type == "best":
        changes["covariance_type"] = em.structure_
    elif "covariance_type" not in given and (size := sizes["VVV"]) > MOST_PARAMETERS_A_ROW * em.n_samples_:
        if bayes.covariance_prior_type == "lkj":
            allowed = _SHARED
        elif sizes["VEE"] <= MOST_PARAMETERS_A_ROW * em.n_samples_:
            allowed = _DIAGONAL + _SHARED
        else:
            allowed = _DIAGONAL
        ranked = search.top(len(search.table))["covariance_type"]
        if len(lean := ranked[ranked.isin(allowed)]):
            changes["covariance_type"] = code = lean.iloc[0]
            reasons.append(
                f"The structure is {code}, the search's best lean one, since VVV would have at least {size:,} "
                f"parameters for {counted(round(em.n_samples_), 'row')}."
            )
            if code in _DIAGONAL and bayes.mean_precision_prior is None:
                changes["mean_precision_prior"] = _wide_prior(d)
    if "n_components" not in given and not infers_count(bayes):
        changes["n_components"] = count
    elif "n_components" not in given and count >= 10:
        changes["n_components"] = count + 5
    return changes, tuple(reasons)
