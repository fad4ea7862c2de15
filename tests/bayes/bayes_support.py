"""What the tests of the Bayesian fit share."""

import numpy as np
from calibration import LKJ_CODES
from scipy.special import multigammaln

from bayesmix import BayesianGaussianMixture
from bayesmix.mixture.structures import CODES

MODELS = [(code, kind) for kind in ("fixed", "learnt") for code in CODES] + [(code, "lkj") for code in LKJ_CODES]


def two_groups(seed=0, n=60, d=2, gap=6):
    groups = np.repeat([0, 1], [n, 2 * n // 3])
    return np.random.default_rng(seed).normal(size=(len(groups), d)) + gap * groups[:, None], groups


def quick(n_components=5, **options):
    """An estimator with short chains, which easy data allow."""
    return BayesianGaussianMixture(n_components, **{"draws": 150, "tune": 100, "random_state": 0} | options)


def conjugate_update(priors, rows):
    """The normal-inverse-Wishart posterior of one cluster: mean, mean precision, degrees of freedom and scale."""
    n, degrees, pull = len(rows), priors.degrees_of_freedom, priors.mean_precision
    gap, centred = rows.mean(0) - priors.mean, rows - rows.mean(0)
    scale = degrees * priors.typical_covariance + centred.T @ centred + pull * n / (pull + n) * np.outer(gap, gap)
    return priors.mean + n / (pull + n) * gap, pull + n, degrees + n, scale


def log_evidence(priors, rows):
    """The marginal likelihood of one cluster's rows under that prior."""
    (n, d), degrees = rows.shape, priors.degrees_of_freedom
    if not n:
        return 0.0
    _, pull, updated, scale = conjugate_update(priors, rows)
    return (
        multigammaln(updated / 2, d)
        - multigammaln(degrees / 2, d)
        + degrees / 2 * np.linalg.slogdet(degrees * priors.typical_covariance)[1]
        - updated / 2 * np.linalg.slogdet(scale)[1]
        + d / 2 * np.log(priors.mean_precision / pull)
        - n * d / 2 * np.log(np.pi)
    )
