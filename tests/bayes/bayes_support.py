"""Small fully stated models for the tests of the sampler."""

import numpy as np

from bayesmix.bayes.priors import Gamma, Priors
from bayesmix.core.structures import CODES

LKJ_CODES = ("EEE", "VEE", "EVV", "VVV")
MODELS = (
    [(code, "fixed") for code in CODES] + [(code, "learnt") for code in CODES] + [(code, "lkj") for code in LKJ_CODES]
)


def small_priors(code, kind="fixed", d=3, slots=4, weights="dirichlet_process", concentration=0.7, resolution=0.0):
    """Priors that do not depend on data: with fixed hyperparameters, with all of them learnt, or LKJ."""
    learnt = kind == "learnt"
    deviations = np.linspace(1.3, 0.7, d)
    typical = (0.7 * np.eye(d) + 0.3) * np.outer(deviations, deviations)
    return Priors(
        covariance_type=code,
        n_components=slots,
        weights=weights,
        concentration=Gamma(3.0, 3 / concentration) if learnt else concentration,
        mean_precision=Gamma(3.0, 10.0) if learnt else 0.3,
        degrees_of_freedom=Gamma(2.0, 0.5, d + 1.0) if learnt else d + (1.0 if kind == "lkj" else 2.5),
        mean=np.linspace(-0.3, 0.2, d),
        typical_covariance=np.diag(np.diag(typical)) if kind == "lkj" else typical,
        typical_degrees=(d + 3.0) * learnt,
        lkj_eta=2.0 * (kind == "lkj"),
        resolution=np.full(d, resolution),
        names=tuple(f"x{j}" for j in range(d)),
        center=np.zeros(d),
        scale=np.ones(d),
    )
