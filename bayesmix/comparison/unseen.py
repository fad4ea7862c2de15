"""The predictive density of new rows that hold a level, a point mass or a known label which the fit has not met.

For memberships such a cell counts as missing. In a density that would give it probability one, and maximum likelihood
would give it zero. Here it gets the probability of Laplace's rule of succession, which is the Dirichlet posterior mean
of a level with no rows: ``a / (n_k + a L)`` in a cluster of ``n_k`` rows, for a variable of ``L`` levels. The levels
that the fit has met give up what the others get, so the density still integrates to one.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from bayesmix.core.notices import quietly
from bayesmix.data.categories import levels_of, read_levels
from bayesmix.data.labels import LABEL
from bayesmix.mixture.predictor import Predictor

_BLOCK_CELLS = 2**22  # Draws x components x rows


class _Variable(NamedTuple):
    """A discrete variable: how many of its levels the fit has `met` and how many are `new`, and the rows of each."""

    met: int
    new: int
    is_met: np.ndarray
    is_new: np.ndarray
    is_label: bool = False


def _categories(fit: Any, frame: pd.DataFrame, values: np.ndarray) -> Iterator[_Variable]:
    """The categorical columns and the known labels. A new level is a cell of `frame` that `values` have as missing."""
    header = fit.header_
    selected = header.select(frame)
    cells = dict(zip(header.columns, (column for _, column in selected.items()), strict=False))
    variables = [(cells[name], levels) for name, levels in header.categories.items()]
    if header.groups and LABEL in frame:
        variables.append((frame[LABEL], header.groups))
    for place, (column, levels) in enumerate(variables, len(header.names)):
        is_met = ~np.isnan(values[:, place])
        new_levels = levels_of(column[~is_met])
        is_new = np.zeros(len(column), bool)
        is_new[~is_met] = ~np.isnan(read_levels(column[~is_met], new_levels, "A column"))
        yield _Variable(len(levels), len(new_levels), is_met, is_new, is_label=place == len(header.columns))


def _numeric_levels(fit: Any, values: np.ndarray) -> Iterator[tuple[int, _Variable]]:
    """Each numeric column that has levels, as point masses are, with its place. A level is new if it had no rows."""
    coding = fit.mixture_.coding
    for kind, places in coding.learnt():
        if kind.column >= len(coding.header.names):
            continue
        level, unmet = kind.level_of(values), np.flatnonzero(coding.shares[places] == 0)
        is_new = np.isin(level, unmet)
        yield kind.column, _Variable(len(kind.levels) - len(unmet), len(unmet), ~np.isnan(level) & ~is_new, is_new)


def predictive_log_densities(fit: Any, frame: pd.DataFrame) -> np.ndarray:
    """As `score_samples` of one of this package's fits, but with a probability for what the fit has not met, (n,)."""
    with quietly():  # It would say that a new level is taken for a missing cell.
        values = fit.read_rows(frame)[0].copy()
    mixture = fit.mixture_
    variables = list(_categories(fit, frame, values))
    if fit.method == "em" and mixture.coding:  # A Bayesian fit's prior has given each stated mass a probability.
        for column, variable in _numeric_levels(fit, values):
            values[variable.is_new, column] = np.nan
            variables.append(variable)
    variables = [variable for variable in variables if variable.new]
    predictor = Predictor(mixture, fit.n_jobs)
    if not variables:
        return predictor.log_density(values)
    n = fit.n_samples_ if fit.method == "em" else len(fit.read_rows(None)[0])
    sizes, strength = n * mixture.all_weights[..., None], getattr(fit, "level_prior", None) or 1.0
    densities, step = np.empty(len(values)), max(_BLOCK_CELLS // sizes.size, 1)
    for first in range(0, len(values), step):
        rows = slice(first, first + step)
        factors = np.ones((*sizes.shape[:2], len(values[rows])))
        for met, new, is_met, is_new, is_label in variables:
            probability = strength / (sizes + strength * (met + new))
            if is_label:  # A cluster that has no name shows none of the labels that were met.
                is_unnamed = mixture.levels[..., -met:].sum(axis=-1) < 0.5
                probability[:, : is_unnamed.shape[1]][is_unnamed] = 1 / new
            factors[..., is_new[rows]] *= probability
            factors[..., is_met[rows]] *= 1 - new * probability
        by_draw = predictor.evaluate(values[rows], False, factors).log_densities
        densities[rows] = logsumexp(by_draw, axis=0) - np.log(len(by_draw))
    return densities


def split_constant(training: pd.DataFrame, held: pd.DataFrame) -> tuple[list[Any], np.ndarray]:
    """The categorical columns that cannot be fitted to the `training` rows, and their log probability in those `held`.

    Such a column has fewer than two levels there, or is the known labels and has none. It tells no clusters apart, so
    the rule of succession applies to all rows together.
    """
    names, log_probabilities = [], np.zeros(len(held))
    for name, column in training.select_dtypes("category").items():
        counts = column.value_counts()
        if np.count_nonzero(counts) < (1 if name == LABEL else 2):
            names.append(name)
            probabilities = (counts + 1) / (counts.sum() + len(counts))
            log_probabilities += np.log(
                held[name].astype(object).map(probabilities).astype(float).fillna(1.0).to_numpy()
            )
    return names, log_probabilities
