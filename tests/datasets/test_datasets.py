import pytest
import sklearn.datasets
from numpy.testing import assert_array_equal

from bayesmix import datasets


@pytest.mark.parametrize(
    ("load", "shape", "groups"),
    [
        (datasets.load_iris, (150, 4), [50, 50, 50]),
        (datasets.load_faithful, (272, 2), None),
        (datasets.load_banknotes, (200, 6), [100, 100]),
        (datasets.load_galaxies, (82, 1), None),
        (datasets.load_penguins, (344, 4), [152, 124, 68]),
    ],
)
def test_published_sizes_and_credit(load, shape, groups):
    dataset = load()
    assert dataset.data.shape == shape
    assert (dataset.data.dtypes == "float64").all()
    assert groups == (None if dataset.target is None else dataset.target.value_counts().tolist())
    assert dataset.credit in repr(dataset)


def test_iris_is_fishers():
    assert_array_equal(datasets.load_iris().data, sklearn.datasets.load_iris().data)


def test_penguins_keep_the_unmeasured_birds():
    assert datasets.load_penguins().data.isna().all(axis=1).sum() == 2
