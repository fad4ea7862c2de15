"""Which values are heaps, and of which kind."""

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.data.heaps import read_heaps
from bayesmix.data.rounding import item_step
from bayesmix.data.tables import read_table


def found(X, heaps=True, weights=()):
    table = read_table(X)
    heaps = read_heaps(heaps, table.values, table.header, np.array(weights, float))
    return [(heap.column, heap.value, heap.kind) for heap in heaps]


@pytest.mark.parametrize("name", ["iris", "faithful", "banknotes", "galaxies", "penguins"])
def test_ordinary_ties_are_no_heaps(name):
    assert not found(getattr(bm.datasets, f"load_{name}")().data)


@pytest.mark.parametrize("n", [40, 400, 20_000])
def test_rounded_counted_and_rated_columns_have_none(n):
    rng = np.random.default_rng(n)
    z = rng.normal(size=(n, 40))
    liked = np.where(rng.random((n, 40)) < 0.3, np.rint(2 * z) * 5, np.rint(10 * z))  # A liking for fives
    for X in (
        z.round(1),
        np.rint(8 * z),
        np.exp(z).round(2),
        rng.poisson(4, z.shape),
        rng.integers(1, 6, z.shape),
        liked,
    ):
        assert not found(X)


@pytest.mark.parametrize("seed", range(5))
def test_each_kind(seed):
    rng = np.random.default_rng(seed)
    X, share = (rng.normal(size=(600, 7)) + 10).round(2), rng.random((7, 600))
    X[share[0] < 0.01, 0], X[share[1] < 0.04, 1], X[share[2] < 0.15, 2], X[share[3] < 0.5, 3] = 9999, -9, 10.123, 0
    X[:, 4], X[:, 5] = X[:, 4].clip(9, 11), np.exp(X[:, 5] - 10).round(3) * (share[5] < 0.7)
    codes, masses = [(0, 9999, "missing"), (1, -9, "missing")], [(2, 10.123, "mass"), (3, 0, "mass")]
    assert found(X) == [*codes, *masses, (4, 9, "floor"), (4, 11, "ceiling"), (5, 0, "mass")]
    assert found(X[::-1]) == found(X) and not found(X, False)


@pytest.mark.parametrize(("code", "rows"), [(-999, 1), (-99.9, 3), (9999.99, 2), (np.float32(999.9), 4), (1e30, 5)])
def test_rare_and_fractional_codes(code, rows):
    x = np.random.default_rng(0).normal(10, 1, 200)
    assert found(np.r_[x, [code] * rows]) == [(0, code, "missing")] and not found(np.r_[x, 1234.5, -720])


def test_a_ceiling_among_few_rows_and_half_a_limit_of_detection():
    x = np.random.default_rng(0).normal(10, 1, 400)
    assert found(x[:60].clip(max=np.sort(x[:60])[-6]))[0][2] == "ceiling"
    with pytest.warns(UserWarning, match="4.75 is a floor"):
        fit = bm.GaussianMixture().fit(np.where(x < 9.5, 4.75, x))
    assert fit.means_.item() == pytest.approx(x.mean(), abs=0.05)  # Censoring a third adds an error of about 0.02.


def test_a_few_zeros_far_from_a_coarse_column():
    X = bm.datasets.load_faithful().data.to_numpy(copy=True)
    X[::20] = 0
    assert found(X) == [(0, 0, "mass"), (1, 0, "mass")]


def test_codes_beside_ratings_and_among_few_rows():
    ratings = np.random.default_rng(0).integers(1, 6, (200, 2))
    ratings[:8, 0], ratings[:3, 1], ratings[3:6, 1] = 99, -99, -98
    assert found(ratings) == [(0, 99, "missing"), (1, -99, "missing"), (1, -98, "missing")]


def test_one_repeated_or_heavy_row_is_no_heap_unless_of_zeros():
    X = np.random.default_rng(0).gamma(3, size=(200, 2))
    assert not found(X[[*range(200), *[0] * 60]]) and not found(X, weights=[5000] + [1] * 199)
    assert found(np.r_[X, np.zeros((60, 2))]) == [(0, 0, "mass"), (1, 0, "mass")]


def test_frequencies_count_as_repeated_rows():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(50, 10, 3000).round().clip(max=58), rng.integers(0, 3, 3000)]
    rows, counts = np.unique(X, axis=0, return_counts=True)
    assert found(rows, weights=counts) == found(X) == [(0, 58, "ceiling")]


@pytest.mark.parametrize("columns", [1, 2])
def test_weights_of_one_and_a_table_of_counts_keep_ceilings(columns):
    cells = np.random.default_rng(0).multivariate_normal([80, 85], [[100, 90], [90, 100]], 800)
    X = cells[:, :columns].round(1).clip(max=90)
    rows, counts = np.unique(X, axis=0, return_counts=True)
    expected = [(j, 90, "ceiling") for j in range(columns)]
    assert found(X) == found(X, weights=np.ones(800)) == found(rows, weights=counts) == expected


@pytest.mark.parametrize("other", ["missing", "coded", "rating", "floor"])
def test_rows_at_a_ceiling_are_no_copies_of_one_record(other):
    z = np.random.default_rng(0).normal(size=600)
    x = (80 + 10 * z).round(1).clip(max=90)
    beside = {
        "missing": np.where(x == 90, np.nan, z),
        "coded": np.where(x == 90, -999, z),
        "rating": np.where(np.arange(600) < 5, 5, np.digitize(z, [-1, -0.5, 0]) + 1),
        "floor": (30 - 10 * z).round(1).clip(20),
    }
    assert (0, 90, "ceiling") in found(np.c_[x, beside[other]])


def test_a_rare_code_is_found_among_many_rows_in_any_order():
    rng = np.random.default_rng(0)
    x = np.r_[[-999] * 3, rng.normal(size=200_000)]
    assert all(found(rng.permutation(x)) == [(0, -999, "missing")] for _ in range(5))


@pytest.mark.filterwarnings("ignore:In columns? '")
@pytest.mark.parametrize("stated", [True, False])
@pytest.mark.parametrize(("fitted", "new"), [("float32", "float64"), ("float64", "float32")])
def test_a_heap_is_the_same_value_in_single_and_double_precision(fitted, new, stated):
    x = np.r_[[-99.9] * 5, np.random.default_rng(0).normal(80, 5, 400).round(1).clip(max=85.3)]
    heaps = {0: {-99.9: "missing", 85.3: "ceiling"}} if stated else True
    fit = bm.GaussianMixture(heaps=heaps).fit(x.astype(fitted))
    assert fit.heaps_["rows"].tolist() == [5, (x == 85.3).sum()] and "the value -99.9 lies" in fit.heap_lines()[0]
    np.testing.assert_allclose(fit.score_samples(x.astype(new)), fit.score_samples(x.astype(fitted)), atol=1e-4)


def test_a_stated_code_with_more_digits_than_single_precision_holds():
    x = np.r_[[99999999] * 2, np.random.default_rng(0).normal(size=50)].astype("float32")
    assert found(x, {0: {99999999: "missing"}}) == [(0, 1e8, "missing")]


def test_stated_heaps_replace_the_search():
    X = pd.DataFrame({"a": np.arange(20.0), "b": np.arange(20.0) % 7})
    assert found(X, {"a": {19: "ceiling"}, "b": {3: "missing"}}) == [(0, 19, "ceiling"), (1, 3, "missing")]
    for heaps, message in [
        ({"a": {10: "ceiling"}}, "'a' reaches 19, so 10 is not its ceiling"),
        ({"c": {0: "mass"}}, "names the column 'c'"),
        ({"a": {0: "zero"}}, "A kind in heaps"),
        ("yes", "heaps must be True, False, or a dict"),
    ]:
        with pytest.raises(ValueError, match=message):
            found(X, heaps)


@pytest.mark.filterwarnings("ignore:In columns? '")
@pytest.mark.parametrize(("n", "centre"), [(600, 3), (3000, 3), (600, 3.8)])
@pytest.mark.parametrize("items", [3, 4, 6])
def test_the_scale_scores_of_one_population_are_not_cut_up(items, n, centre):
    rng = np.random.default_rng(items)
    answers = np.rint(centre + 0.8 * rng.normal(size=(n, 2, 1)) + 0.2 * rng.normal(size=(n, 2, items))).clip(1, 5)
    answers[rng.random(answers.shape) < 0.01] = np.nan
    scores = np.nanmean(answers, axis=2)
    limits = [heap[1:] for heap in found(scores)]
    assert set(limits) <= {(1, "floor"), (5, "ceiling")} and (centre == 3 or limits.count((5, "ceiling")) == 2)
    assert bm.select(scores, random_state=0).best.n_components <= 2
    assert not item_step(*np.unique(rng.normal(3, 1, n).round(1), return_counts=True))


def test_two_populations_of_scale_scores_stay_two():
    rng, groups = np.random.default_rng(0), np.arange(600) % 2
    traits = 2.3 + 1.4 * groups[:, None, None] + 0.5 * rng.normal(size=(600, 4, 1))
    scores = np.rint(traits + 0.3 * rng.normal(size=(600, 4, 4))).clip(1, 5).mean(axis=2)
    assert bm.select(scores, random_state=0).best.n_components == 2
