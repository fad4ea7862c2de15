"""The expected log predictive density (elpd) of new rows, by PSIS-LOO and by k-fold cross-validation.

Both follow Vehtari, Gelman and Gabry (2017), and are in the user's units. A row counts by its observed cells.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDDataLOO
from sklearn import mixture
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from bayesmix.bayes.estimator import BayesianGaussianMixture
from bayesmix.comparison.clusterings import caveat_of, is_mixture, rows_for, unwrapped
from bayesmix.comparison.unseen import predictive_log_densities, split_constant
from bayesmix.core.arguments import check_integer, generator
from bayesmix.core.display import counted
from bayesmix.core.isolation import ignoring_warnings
from bayesmix.core.notices import quietly, warn
from bayesmix.core.progress import progress_bar
from bayesmix.data.coding import column_arguments
from bayesmix.data.tables import as_frame, read_table, with_labels
from bayesmix.mixture.predictor import Predictor
from bayesmix.mixture.records import RowTerms
from bayesmix.posterior.diagnostics import pareto_limit
from bayesmix.posterior.importance import leave_one_out
from bayesmix.posterior.mixing import array_statistics

_QUICK = 10**7  # Draws x rows that need no progress bar.
MIN_LOO_DRAWS = 25  # Fewer leave no tail to fit.


def total_and_error(pointwise: np.ndarray) -> tuple[float, float]:
    """The sum over the rows that are not NaN, and its standard error."""
    values = pointwise[~np.isnan(pointwise)]
    return float(values.sum()), math.sqrt(len(values) * values.var(ddof=1)) if len(values) > 1 else math.nan


def has_density(model: Any) -> bool:
    """Whether `score_samples` is a log density in the user's units. scikit-learn's Bayesian mixture's is not."""
    return is_mixture(model) or isinstance(model, mixture.GaussianMixture)


def values_for(model: Any, frame: pd.DataFrame) -> np.ndarray:
    """The columns that a fitted mixture uses, (n, d)."""
    return model.read_rows(frame)[0] if is_mixture(model) else read_table(rows_for(model, frame)).values


def _relative_efficiency(fit: BayesianGaussianMixture) -> float:
    """Effective draws for each draw, from the log-likelihood. ArviZ's own would average over the empty components."""
    if fit.approximate_:
        return 1.0
    draws = fit.idata_["sample_stats"]["total_log_likelihood"].to_numpy()
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(array_statistics().ess(draws, method="mean") / draws.size, nan=1.0).clip(0.05, 1))


def pointwise_loo(fit: BayesianGaussianMixture, values: np.ndarray, progress: bool) -> tuple[ELPDDataLOO, list[str]]:
    """`loo` for the fitted rows in the order of ``values``, with NaN for those with no cell, and any warning."""
    shape = fit.idata_["posterior"]["n_clusters"].shape
    if (draws := math.prod(shape)) < MIN_LOO_DRAWS:
        raise ValueError(f"PSIS-LOO needs at least {MIN_LOO_DRAWS} draws, and the fit has {draws}. Raise draws.")
    rows, efficiency = np.flatnonzero(~np.isnan(values).all(axis=1)), _relative_efficiency(fit)
    elpd, pareto_k = np.full((2, len(values)), np.nan)
    predictor, within = Predictor(fit.mixture_, fit.n_jobs), np.zeros(len(values))
    with progress_bar("PSIS-LOO", len(rows), progress and len(rows) * draws > _QUICK) as advance:

        def summary(terms: RowTerms) -> np.ndarray:
            advance(terms.log_densities.shape[1])
            return leave_one_out(terms.log_densities, efficiency)

        elpd[rows], within[rows], pareto_k[rows] = predictor.summarise(values[rows], False, summary).T
    good_k = pareto_limit(draws)
    high = int((~(pareto_k[rows] <= good_k)).sum())
    message = (
        f"Pareto k is above {good_k:.2f} for {counted(high, 'row')}, so LOO may be too hopeful. Confirm it by kfold."
    )
    total, error = total_and_error(elpd)
    return ELPDDataLOO(
        elpd=total,
        se=error,
        p=float(within.sum() - total),
        n_samples=draws,
        n_data_points=len(rows),
        scale="log",
        warning=bool(high),
        good_k=good_k,
        elpd_i=xr.DataArray(elpd, dims="row"),
        pareto_k=xr.DataArray(pareto_k, dims="row"),
    ), [message] * bool(high)


def loo(fit: BayesianGaussianMixture, progress: bool = True) -> ELPDDataLOO:
    """PSIS-LOO of a Bayesian fit, over draws of every count.

    The rows are taken in blocks, so memory never holds draws x rows. Rows with no observed cell are left out.
    The result is of ArviZ's own class, and goes into ``arviz.compare``.
    """
    if not isinstance(fit, BayesianGaussianMixture):
        raise TypeError(f"loo needs a BayesianGaussianMixture; got {type(fit).__name__}. For other fits use kfold.")
    values, index = fit.read_rows(None)
    observed = ~np.isnan(values).all(axis=1)
    result, messages = pointwise_loo(fit, values[observed], progress)
    for pointwise in (result.elpd_i, result.pareto_k):
        pointwise.coords["row"] = index[observed]
    if caveat := caveat_of(fit):
        messages.append(f"This LOO estimate comes from a fit that is {caveat}.")
    for message in messages:
        warn(message)
    return result


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation:
    """The result of `kfold`.

    Attributes
    ----------
    elpd, se : float
        The summed log density of held-out rows (higher is better), and its standard error.
    pointwise : Series
        Each row's term; NaN where it has none.
    folds, n_unconverged : int
        The number of refits, and how many of them did not converge.
    approximate : bool
        Whether the refits were by ADVI.
    """

    elpd: float
    se: float
    pointwise: pd.Series
    folds: int
    n_unconverged: int
    approximate: bool

    def __repr__(self) -> str:
        return (
            f"{self.folds}-fold elpd {self.elpd:.1f}, standard error {self.se:.1f} (higher is better)"
            + "; approximate (ADVI)" * self.approximate
            + f"; {self.n_unconverged} refit(s) did NOT converge" * (self.n_unconverged > 0)
        )


def _held_out(estimator: Any, training: pd.DataFrame, held: pd.DataFrame) -> np.ndarray:
    """Fit the estimator to the `training` rows, and return the log densities of those `held` out."""
    if not is_mixture(estimator):
        return estimator.fit(training).score_samples(held)
    constant, log_probabilities = split_constant(training, held)
    estimator.fit(training.drop(columns=constant))
    return predictive_log_densities(estimator, held.drop(columns=constant)) + log_probabilities


def kfold(
    fit: Any, X: Any, folds: int = 10, random_state: Any = 0, progress: bool = True, *, labels: Any = None
) -> CrossValidation:
    """Refit a mixture without each fold of the rows, and add up the log densities of the rows held out.

    A level, point mass or label that a refit has not met gets the probability of Laplace's rule of succession.

    Parameters
    ----------
    fit : estimator or Search
        Either of bayesmix's estimators, or scikit-learn's ``GaussianMixture``. It is copied and never changed.
    X : (n, d) array or DataFrame
    folds : int
    random_state : None, int, Generator or RandomState
        Sets the folds, and the seeds of the refits. The same seed gives the same folds for every fit.
    labels : (n,) array, optional
        Any known labels that the fit was given. A held-out row is then scored together with its label.
    """
    model, frame, rng = unwrapped(fit), as_frame(X), generator(random_state)
    if not has_density(model):
        raise TypeError(f"kfold needs a Gaussian mixture with a predictive density; got {type(model).__name__}.")
    if getattr(model, "weight_type_", None):
        raise ValueError("This fit was weighted, and kfold would refit it without its weights. Compare by bic instead.")
    if isinstance(model, BayesianGaussianMixture):
        model.check_refittable("kfold")
    frame, settings = with_labels(frame, labels), {}
    if is_mixture(model) and hasattr(model, "weights_"):
        table = model.header_.frame(values := model.read_rows(frame)[0])
        settings = model.specification_.column_arguments  # Cells read in another way would be on another scale.
        settings |= {"n_components": model.n_clusters_} if model.method == "em" else {}
    elif is_mixture(model):
        if model.method == "bayes":
            coding = model.resolve_priors(frame).coding
        else:
            with quietly():
                coding = clone(model).fit(frame).mixture_.coding
        read = read_table(frame)
        table = read.header.frame(values := coding.without_codes(read.values) if coding else read.values)
        settings = column_arguments(coding)
    else:
        values = values_for(model, frame) if hasattr(model, "weights_") else read_table(frame).values
        table = pd.DataFrame(values, columns=getattr(model, "feature_names_in_", None))
    fold_of = rng.permutation(len(values)) % check_integer("folds", folds, 2, len(values))
    fold_of[np.isnan(values).all(axis=1) if is_mixture(model) else np.isnan(values).any(axis=1)] = -1
    # Labels to start from belong to all rows, and would also tell the refit about those held out.
    quiet = {"labels_init": None, "warm_start": False, "progress": False, "verbose": 0} | settings
    template = clone(model).set_params(**{name: quiet[name] for name in quiet.keys() & model.get_params().keys()})
    pointwise, unconverged = np.full(len(values), np.nan), 0
    with progress_bar("Cross-validation", folds, progress) as advance:
        for fold, seed in enumerate(rng.integers(2**31, size=folds).tolist()):
            if (held := fold_of == fold).any():
                with quietly() if is_mixture(model) else ignoring_warnings(UserWarning):  # Said once, below.
                    refit = clone(template).set_params(random_state=seed)
                    pointwise[held] = _held_out(refit, table[~held & (fold_of >= 0)], table[held])
                unconverged += not refit.converged_
            advance()
    if unconverged:
        warn(f"{unconverged} of {folds} refits did not converge.", ConvergenceWarning)
    approximate = getattr(model, "inference", "nuts") != "nuts"
    terms = pd.Series(pointwise, frame.index, name="elpd")
    return CrossValidation(*total_and_error(pointwise), terms, folds, unconverged, approximate)
