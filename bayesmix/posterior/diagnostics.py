"""Whether a fit can be trusted, in plain words.

R-hat and effective sample sizes are taken on the count, on the log-likelihood, and on the aligned parameters of the
clusters in the draws with the most probable count. Empty components are not looked at. A cluster of a few stray rows
is measured, and does not fail the fit; `bayesmix.posterior.claims` gives it a verdict of its own.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pandas as pd
import xarray as xr

from bayesmix.core.thresholds import (
    MAX_AT_TRUNCATION,
    MAX_DIVERGING,
    MAX_PARETO_K,
    MAX_RHAT,
    MIN_ESS,
    MIN_PARAMETER_ESS,
)
from bayesmix.posterior.counts import least_size
from bayesmix.posterior.mixing import measure

_NEAR = 1.25  # Below this R-hat, chains mostly overlap.
_PARAMETERS = ("weights", "means", "covariances", "levels")
_ALL_COVARIANCES_UP_TO = 20  # Columns. Beyond that only the variances stand for the covariances.


class Partition(Protocol):
    """What the diagnostics ask of the prior on the weights; see `bayesmix.bayes.partitions`."""

    @property
    def infers_count(self) -> bool: ...

    @property
    def is_ordered(self) -> bool: ...


@dataclass(repr=False)
class Diagnosis:
    """The verdict on a fit. Print it.

    Attributes
    ----------
    table : DataFrame
        For NUTS, R-hat and effective sample sizes by quantity. For ADVI, one line per start.
    problems : list of str
        Each says what is wrong and what to do. The fit has converged if there are none.
    notes : list of str
    slow_mixing : bool
        Whether longer chains could mend a problem.
    truncated : bool
        Whether the count reaches the truncation too often.
    is_unsound : bool
        Whether there is a problem that leaves every result in doubt, however well the chains agree.
    strays : list of str
        The lines of the table that belong to clusters of a few rows. The verdict does not rest on them.
    """

    table: pd.DataFrame
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    slow_mixing: bool = False
    truncated: bool = False
    is_unsound: bool = False
    strays: list[str] = field(default_factory=list)

    @property
    def converged(self) -> bool:
        """Whether every check passed."""
        return not self.problems

    def mark_out_of_time(self) -> None:
        """Say that the time limit left work undone. Chains can agree on a wrong answer if their starts were cut."""
        self.problems.insert(0, "The time limit cut the fit short. Raise time_limit.")
        self.is_unsound = True

    def is_closing(self, earlier: "Diagnosis | None") -> bool:
        """Whether longer chains have a prospect of agreeing, given how an `earlier` and shorter run did.

        A first run always has one, since an extension lets the chains take up the modes that any of them has found.
        """
        if earlier is None:
            return True
        excess, before = (np.nan_to_num(run.table["r_hat"].drop(run.strays).max() - 1) for run in (self, earlier))
        return bool(excess < max(_NEAR - 1, 0.6 * before))

    def __repr__(self) -> str:
        verdict = "Converged." if self.converged else "NOT converged: do not rely on this fit."
        return "\n".join([verdict, *(f"- {line}" for line in self.problems + self.notes)])


def _scalars(
    variable: xr.DataArray, values: np.ndarray, is_blank: np.ndarray | None
) -> Iterator[tuple[str, np.ndarray]]:
    """The name and draws of each entry of some of a variable's `values`. A covariance matrix is taken by half."""
    labels = [variable[dim].to_numpy() for dim in variable.dims[2:]]
    by_column = variable.name in ("means", "covariances")
    for place in np.ndindex(values.shape[2:]):
        if by_column and is_blank is not None and (is_blank[place[:2]] or is_blank[place[0], place[-1]]):
            continue
        if (
            len(place) < 3
            or place[1] == place[2]
            or (place[1] < place[2] and values.shape[-1] <= _ALL_COVARIANCES_UP_TO)
        ):
            yield (
                f"{variable.name}[{', '.join(str(own[i]) for own, i in zip(labels, place, strict=True))}]",
                values[:, :, *place],
            )


def _measured(quantities: dict[str, np.ndarray]) -> pd.DataFrame:
    """R-hat and bulk ESS of some draws (chains, draws) by name."""
    found = measure(np.array([*quantities.values()])) if quantities else np.zeros((0, 2))
    return pd.DataFrame(found, list(quantities), ["r_hat", "ess_bulk"])


def _parameter_table(
    posterior: xr.Dataset, counts: np.ndarray, count: int, is_blank: np.ndarray | None
) -> pd.DataFrame:
    """Measures of the clusters' parameters, from equally many of each chain's draws with this count."""
    kept = [np.flatnonzero(chain == count) for chain in counts]
    fewest = min(map(len, kept))
    draws = np.array([chain[np.linspace(0, len(chain) - 1, fewest).astype(int)] for chain in kept])
    chains, found = np.arange(len(counts))[:, None], [posterior[name] for name in _PARAMETERS if name in posterior]
    scalars = (scalar for own in found for scalar in _scalars(own, own.to_numpy()[chains, draws, :count], is_blank))
    # A lone cluster's weight is one less a surplus that is mostly lost to rounding.
    return _measured({name: values for name, values in scalars if count > 1 or name != "weights[0]"})


def of_cluster(names: pd.Index, clusters: Iterable[int]) -> np.ndarray:
    """Marks those of a table's quantities that belong to these clusters."""
    starts = tuple(f"{name}[{k}{end}" for name in _PARAMETERS for k in clusters for end in ",]")
    return np.array([name.startswith(starts) for name in names], bool)


def _is_held(counts: np.ndarray) -> bool:
    """Whether every chain nearly always has the same count.

    A few brief excursions have a tiny effective size, but leave the answer in no doubt.
    """
    return bool((counts == np.bincount(counts.ravel()).argmax()).mean(axis=1).min() >= 0.95)


def is_count_settled(counts: np.ndarray) -> bool:
    """Whether the draws (chains, draws) of a count show its posterior."""
    r_hat, ess = measure(counts[None])[0]
    return _is_held(counts) or bool(r_hat <= MAX_RHAT and ess >= MIN_ESS)


def _truncation(posterior: xr.Dataset, stats: xr.Dataset | None, partition: Partition | None) -> list[str]:
    counts, slots = posterior["n_clusters"].to_numpy(), posterior.sizes["cluster"]
    if partition is None or not partition.infers_count or slots == 1:
        return []
    full = counts >= slots
    if partition.is_ordered and stats is not None:
        full = full | (stats["last_size"].to_numpy() > 2)
    if full.mean() <= MAX_AT_TRUNCATION:
        return []
    return [
        f"The truncation is too low: {full.mean():.0%} of draws reach the last of the {slots} components, so the count "
        f"is cut off. Raise n_components, for example to {2 * slots}."
    ]


def _mixing(table: pd.DataFrame, counts: np.ndarray, log_likelihood: np.ndarray, count: int) -> list[str]:
    """The problems that more sampling could mend."""
    if len(counts) < 2:
        return ["One chain cannot show that the sampler has converged. Use chains=4."]
    wanted = np.where(table.index.isin(["n_clusters", "log_likelihood"]), MIN_ESS, MIN_PARAMETER_ESS)
    apart, few = ~(table["r_hat"] <= MAX_RHAT), ~(table["ess_bulk"] >= wanted)
    shares = (counts == count).mean(axis=1)
    if _is_held(counts):
        apart["n_clusters"] = few["n_clusters"] = False
    problems = []
    if np.ptp(shares) > 0.5 or table["r_hat"].max() > 1.5:
        usual = [int(np.bincount(chain).argmax()) for chain in counts]
        levels = ", ".join(f"{level:.1f}" for level in log_likelihood.mean(axis=1))
        remedy = "Use fewer clusters or columns, or a structure with fewer parameters, such as covariance_type='VEE'."
        if len(set(usual)) > 1:
            remedy = (
                f"Fix the count, with n_components={min(usual)} and "
                "weight_concentration_prior_type='dirichlet_distribution'."
            )
        problems.append(
            f"The chains are in different modes: their usual counts are {', '.join(map(str, usual))} and their mean "
            f"log-likelihoods {levels}. {remedy}"
        )
    elif table.isna().any(axis=None):
        name = table.index[table.isna().any(axis=1)][0]
        problems.append(f"R-hat cannot be computed for {name}: its draws are too few or not finite. Raise draws.")
    elif apart.any():
        name = table["r_hat"][apart].idxmax()
        problems.append(
            f"The chains disagree: R-hat is {table['r_hat'][name]:.2f} for {name} (at most {MAX_RHAT} wanted). "
            "Raise tune and draws."
        )
    elif few.any():
        name = table["ess_bulk"][few].idxmin()
        problems.append(
            f"Too few effective draws: {table['ess_bulk'][name]:.0f} for {name} "
            f"(at least {wanted[table.index.get_loc(name)]} wanted). Raise draws."
        )
    return problems


def diagnose_nuts(
    posterior: xr.Dataset,
    stats: xr.Dataset,
    partition: Partition | None,
    others: xr.Dataset,
    is_blank: np.ndarray | None = None,
) -> Diagnosis:
    """Judge aligned draws by NUTS, and every entry of some `others` as it is.

    `partition` is the prior on the weights, or None for a user's own model, whose count is fixed. `is_blank`
    (clusters, d) marks where a cluster has no rows off a column's point masses, so that nothing is reported of it.
    """
    counts, log_likelihood = posterior["n_clusters"].to_numpy().astype(int), stats["total_log_likelihood"].to_numpy()
    count = int(np.bincount(counts.ravel()).argmax())
    entries = {
        f"{name}{list(place) or ''}": values.values[:, :, *place]
        for name, values in others.items()
        for place in np.ndindex(values.shape[2:])
    }
    whole = _measured({"n_clusters": counts, "log_likelihood": log_likelihood})
    table = pd.concat([whole, _parameter_table(posterior, counts, count, is_blank), _measured(entries)])
    sizes = posterior["sizes"].to_numpy()
    is_stray = sizes[counts == count, :count].mean(axis=0) < least_size(round(sizes.sum(axis=2).max()))
    judged = table[~of_cluster(table.index, np.flatnonzero(is_stray).tolist())]
    problems = _mixing(judged, counts, log_likelihood, count)
    truncation = _truncation(posterior, stats, partition)
    # Where most draws fill every component, the model has to change first, and longer chains would be wasted.
    cut_off = bool(truncation) and count == posterior.sizes["cluster"]
    result = Diagnosis(table, truncation + problems, slow_mixing=bool(problems) and len(counts) > 1 and not cut_off)
    result.truncated = result.is_unsound = bool(truncation)
    diverging, parameters = stats["diverging"].to_numpy(), judged.iloc[2:]
    transitions = int((stats["n_steps"].to_numpy() > 0).sum())
    if diverging.sum() > MAX_DIVERGING * transitions:
        result.slow_mixing, result.is_unsound = not cut_off, True
        result.problems.append(
            f"{diverging.sum()} of {transitions} NUTS transitions diverged. Raise target_accept, say to 0.95."
        )
    result.notes.append(
        f"{len(counts)} chains of {counts.shape[1]} draws; {transitions} draws had a NUTS transition, and "
        f"{diverging.sum()} diverged. "
        f"Count: R-hat {table['r_hat'].iloc[0]:.3f}, ESS {table['ess_bulk'].iloc[0]:.0f}. Log-likelihood: R-hat "
        f"{table['r_hat'].iloc[1]:.3f}, ESS {table['ess_bulk'].iloc[1]:.0f}. Parameters: largest R-hat "
        f"{parameters['r_hat'].max():.3f}, smallest ESS {parameters['ess_bulk'].min():.0f}."
    )
    strays = table.drop(judged.index)
    result.strays = strays.index.tolist()
    if not ((strays["r_hat"] <= MAX_RHAT) & (strays["ess_bulk"] >= MIN_PARAMETER_ESS)).all():
        result.notes.append("The parameters of a cluster of a few stray rows are not established. Do not quote them.")
    return result


def pareto_limit(ratios: int) -> float:
    """The largest Pareto k at which so many importance ratios serve (Vehtari, Simpson, Gelman, Yao and Gabry 2024)."""
    return float(min(1 - 1 / np.log10(ratios), MAX_PARETO_K))


def diagnose_advi(tree: xr.DataTree, partition: Partition | None) -> Diagnosis:
    """Judge an ADVI fit. Convergence is of the optimiser, and does not make the approximation exact."""
    record, posterior = tree["variational"].to_dataset(), tree["posterior"].to_dataset()
    table = record[["n_clusters", "elbo", "share", "settled"]].to_dataframe()
    truncation = _truncation(posterior, None, partition)
    result = Diagnosis(table, truncation, truncated=bool(truncation))
    path, pareto_k = record["elbo_path"].to_numpy(), float(record["pareto_k"])
    limit = pareto_limit(int(record["pareto_draws"]))
    # A start that is too far behind to be drawn from need not have settled.
    if not (table["settled"][table["share"] > 0.001].all() and np.isfinite(path[-1])):
        result.problems.insert(
            0, "The ELBO was still rising when ADVI stopped. Raise max_iter, or use inference='nuts'."
        )
    used = posterior["sizes"].to_numpy() > 0
    if not all(np.isfinite(posterior[name].to_numpy()[used]).all() for name in _PARAMETERS if name in posterior):
        result.problems.insert(0, "Some draws are not finite. Use inference='nuts'.")
    result.notes += [
        "ADVI is approximate: its intervals can be too narrow and its count too sure. Confirm with NUTS.",
        f"Best of {len(table)} starts: ELBO {table['elbo'].iloc[0]:.1f} after {int(record['step'][-1])} steps.",
        f"Pareto k is {pareto_k:.2f}: "
        + (
            "the approximation is close."
            if pareto_k <= limit
            else f"above {limit:.2g}, so it misses part of the posterior's spread."
        ),
    ]
    return result
