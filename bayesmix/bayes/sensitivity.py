"""How the posterior of the count moves with the priors on the weights, the means and the covariances."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from bayesmix.bayes.defaults import robust_moments
from bayesmix.bayes.hyperpriors import Gamma
from bayesmix.bayes.priors import Priors
from bayesmix.core.arguments import check_number
from bayesmix.core.deadline import out_of_time, time_limit
from bayesmix.core.notices import warn
from bayesmix.data.prepare import Data


def _times(value: float | Gamma, factor: float) -> Any:
    return (value.shape, value.rate / factor) if isinstance(value, Gamma) else value * factor


def sensitivity_table(
    estimator: Any, X: Any, resolved: tuple[Data, Priors], *lists: Iterable[Any] | None
) -> pd.DataFrame:
    """A line for each value in the `lists` of concentrations, mean precisions and covariance shares."""
    data, priors = resolved
    transform, own = priors.transform, priors.concentration
    if all(values is None for values in lists):
        own = own.mean if isinstance(own, Gamma) else own
        concentrations = [own * factor for factor in (0.1, 1, 10, 100)]
        mean_precisions = [_times(priors.mean_precision, factor) for factor in (0.1, 10)]
        lists = (concentrations, mean_precisions, (0.05, 0.5)) if data.d else (concentrations, None, None)
    covariance = transform.inverse_covariances(transform.linear.forward_covariances(robust_moments(data)[1]))
    is_fixed = estimator.degrees_of_freedom_prior is not None and not isinstance(priors.degrees_of_freedom, Gamma)
    given = estimator.degrees_of_freedom_prior if is_fixed else None
    degrees = 1 if priors.lkj_eta else given or data.d + 2
    changes = {
        "concentration": lambda value: {"weight_concentration_prior": value},
        "mean_precision": lambda value: {"mean_precision_prior": value},
        "covariance_share": lambda value: {
            "covariance_prior": check_number("A share", value) * degrees * covariance,
            "degrees_of_freedom_prior": given,
        },
    }
    cases = [
        (name, value) for name, values in zip(changes, lists, strict=True) if values is not None for value in values
    ]
    fixed = priors.form["transform"]  # The powers need not be learnt again.
    lines, converged, progress = [], [], []
    for name, value in cases:
        refit = clone(estimator).set_params(transform=fixed, **changes[name](value))
        if out_of_time():
            lines.append(pd.Series(dtype=float))
            converged.append(False)
            progress.append("not run")
            continue
        with time_limit(None) as limit:
            refit.fit(X)
        lines.append(refit.n_clusters_proba_)
        converged.append(refit.converged_)
        progress.append("cut short" if limit.cut_short else "finished")
    names, values = [name for name, _ in cases], pd.Index([value for _, value in cases], tupleize_cols=False)
    index = (
        values.rename(names[0])
        if len(set(names)) == 1
        else pd.MultiIndex.from_arrays([names, values], names=["prior", "value"])
    )
    table = pd.DataFrame(lines, index).sort_index(axis=1).fillna(0.0)
    table.loc[[state == "not run" for state in progress]] = float("nan")
    table = table.assign(converged=converged)
    if unfinished := len(cases) - progress.count("finished"):
        table = table.assign(refit=progress)
        table.attrs["cut_short"] = (
            f"The time limit left {unfinished} of the {len(cases)} refits under other priors unfinished. "
            "Raise time_limit."
        )
        warn(table.attrs["cut_short"], ConvergenceWarning)
    return table
