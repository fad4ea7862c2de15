"""The prior on the clusters' means as users state and read it. `bayesmix.bayes.density.means` is its compiled side."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesmix.bayes.hyperpriors import Gamma, crowding, number_or_gamma, stated
from bayesmix.core.arguments import check_array
from bayesmix.data.prepare import Data

if TYPE_CHECKING:
    from bayesmix.bayes.priors import Priors


def default_mean_precision(d: int, n: int) -> Gamma:
    """The hyperprior on how far the means spread, for `n` rows. Its rate sets the price of a cluster.

    What a further cluster gains from slight misfit grows with the rows, and so does the price. It levels off, and
    eases among thousands of rows, which can show groups that overlap. In a small sample a high price would hide clear
    groups. But where there are hardly more rows than columns, some row stands out by chance, and the price rises again.
    """
    against_chance = 12 * (1 + crowding(d, n))
    highest = float(np.interp(n, [1000, 3000], [1000, 200]))
    against_misfit = d / ((100 / n) ** 6 + 1 / highest)
    return Gamma(1.0, against_chance + against_misfit)


def _given_mean(value: Any, data: Data, fixed_count: int) -> np.ndarray:
    """`mean_prior` after any powers: one for all clusters, or a row for each of a `fixed_count`."""
    value = data.header.arrange("mean_prior", value)
    rows = np.shape(np.asarray(value, dtype=object))[:-1]
    if len(rows) == 1 and rows[0] not in (1, fixed_count):
        raise ValueError(
            f"mean_prior has a row for each of {rows[0]} clusters. That needs n_components={rows[0]} and "
            "weight_concentration_prior_type='dirichlet_distribution'."
        )
    mean = check_array("mean_prior", value, (*rows[:1], data.d))
    mean = mean[0] if rows == (1,) else mean
    return data.transform.powers.forward(mean) if data.transform.powers else mean


def resolve_mean_prior(options: dict[str, Any], data: Data, data_mean: np.ndarray, fixed_count: int) -> dict[str, Any]:
    """The means' fields of `Priors`. `fixed_count` is the number of clusters, or 0 where that is inferred."""
    mean_precision: float | Gamma = default_mean_precision(data.d, data.columns.shape[1])
    if options["mean_precision_prior"] is not None:
        mean_precision = number_or_gamma("mean_precision_prior", options["mean_precision_prior"])
    mean = data_mean if options["mean_prior"] is None else _given_mean(options["mean_prior"], data, fixed_count)
    return {"mean": mean, "mean_precision": mean_precision if data.d else 1.0}


def mean_statements(priors: "Priors") -> dict[str, str]:
    """The means' lines of `Priors.statements`."""
    return {
        "means": "~ Normal(prior mean, covariance / mean precision)",
        "prior mean": "= " + "; ".join(priors.by_column(mean) for mean in np.atleast_2d(priors.mean)),
        "mean precision": stated(priors.mean_precision),
    }
