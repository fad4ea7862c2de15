"""The vectorised PSIS against ArviZ's, one row at a time."""

import arviz as az
import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayesmix.posterior.importance import leave_one_out


@pytest.mark.filterwarnings("ignore:Estimated shape")
@pytest.mark.parametrize(("draws", "efficiency"), [(40, 1.0), (1000, 1.0), (2000, 0.3)])
def test_it_gives_arvizs_terms(draws, efficiency):
    densities = -np.geomspace(1e-3, 5, 30) * np.random.default_rng(0).normal(1, 1, (draws, 30)) ** 2
    theirs = az.loo(az.from_dict({"log_likelihood": {"x": densities[None]}}), pointwise=True, reff=efficiency)
    without, within, shape = leave_one_out(densities, efficiency).T
    assert_allclose([without, shape], [theirs.elpd_i, theirs.pareto_k], atol=1e-8)
    assert (within - without).sum() == pytest.approx(theirs.p)


def test_a_row_whose_density_never_varies_keeps_it():
    assert_allclose(leave_one_out(np.full((100, 1), -3.0), 1.0)[0, :2], -3)
