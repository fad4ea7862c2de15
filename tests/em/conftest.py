import numpy as np
import pytest

from bayesmix.datasets import load_iris


@pytest.fixture(scope="session")
def iris():
    return load_iris()


@pytest.fixture
def groups():
    return np.repeat([0, 1], 150)


@pytest.fixture
def spheres(groups):
    """Two unit spheres in three columns, 5 apart on every axis."""
    return np.random.default_rng(0).normal(size=(300, 3)) + 5 * groups[:, None]
