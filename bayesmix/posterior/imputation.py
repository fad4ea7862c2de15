"""The posterior predictive distribution of missing cells."""

import numpy as np

from bayesmix.core.arguments import tails
from bayesmix.core.missing import conditionals
from bayesmix.posterior.predictive import Predictor, draw_components


def impute_cells(predictor: Predictor, values: np.ndarray, ci_prob: float, rng: np.random.Generator) -> np.ndarray:
    """The mean and equal-tailed bounds of every cell of ``values`` (n, d), as (3, n, d). Observed cells are kept."""
    out, absent = np.stack([values] * 3), np.isnan(values)
    patterns, pattern_of = np.unique(absent, axis=0, return_inverse=True)
    means, factors = predictor.means, predictor.factors
    precisions, draw = factors.mT @ factors, np.arange(len(means))[:, None]
    for number, gaps in enumerate(patterns):
        if not gaps.any():
            continue
        slopes, covariances = conditionals(precisions, gaps)
        deviations = np.sqrt(np.abs(np.diagonal(covariances, axis1=2, axis2=3)))
        members = np.flatnonzero(pattern_of == number)
        for rows in np.array_split(members, 1 + len(members) * means.size // 2**22):
            shares = predictor.evaluate(values[rows], True)[1]
            centres = means[:, :, None, gaps] + (values[rows][:, ~gaps] - means[:, :, None, ~gaps]) @ slopes.mT
            labels = draw_components(shares, rng)
            cells = centres[draw, labels, np.arange(len(rows))]
            cells += deviations[draw, labels] * rng.standard_normal(cells.shape)
            place = np.ix_(rows, gaps)
            out[0][place] = np.einsum("skr,skrj->rj", shares, centres) / len(means)
            out[1][place], out[2][place] = np.quantile(cells, tails(ci_prob), axis=0)
    return out
