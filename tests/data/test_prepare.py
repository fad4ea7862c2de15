"""Checks of the data, the table of structures, and the compile cache."""

import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bayesmix import GaussianMixture, select
from bayesmix.core.progress import progress_bar
from bayesmix.data.prepare import prepare
from bayesmix.data.tables import read_table
from bayesmix.mixture.structures import CODES, resolve


@pytest.fixture
def frame():
    return pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), [f"r{i}" for i in range(60)], ["a", "b", "c"])


def test_parameter_counts():
    # Celeux and Govaert (1995), for three components of four columns
    expected = [15, 17, 18, 20, 24, 26, 24, 26, 30, 32, 36, 38, 42, 44]
    assert [resolve(code, 4).n_parameters(3, 4) for code in CODES] == expected
    assert [resolve(name, 1).n_parameters(3, 1) for name in ("E", "tied", "V", "full")] == [6, 6, 8, 8]


@pytest.mark.parametrize("code", ["VVV", "VEV"])
def test_scaling_can_be_undone_and_leaves_the_input_alone(frame, code):
    X = np.asfortranarray(frame * [1, 10, 100] + 7)
    original, data = X.copy(), prepare(read_table(X), code == "VVV")
    assert_allclose(data.transform.inverse(data.columns.T), original)
    assert (original == X).all()
    assert_allclose(data.columns.var(axis=1).mean(), 1)
    assert len(set(data.transform.scale)) == (3 if code == "VVV" else 1)


def spoil(frame, value):
    return frame.assign(b=frame["b"].astype(object).mask(frame.index == "r5", value))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.assign(batch=0.1), "'batch' is constant"),
        (lambda f: f.assign(batch=f["a"] * 0.1 / f["a"]), "'batch' is constant"),
        (lambda f: f.assign(blank=np.nan), "'blank' is empty"),
        (lambda f: f.assign(total=f["a"] + f["c"] + 3), "'total' is collinear.* 'a', 'c',"),
        (lambda f: f.assign(total=f.sum(axis=1)).astype("f4"), "'total' is collinear"),
        (lambda f: spoil(f.assign(twice=2 * f["a"]), np.nan), "'twice' is collinear"),
        (lambda f: f.assign(day=pd.Timestamp("2020-01-01")), "'day' has type datetime"),
        (lambda f: f.assign(kind="same"), "'kind' is constant"),
        (lambda f: f.assign(name=f.index), "'name' has 60 different levels in 60 rows.*an id"),
        (lambda f: spoil(f, -np.inf), "'b' is infinite in row r5"),
        (lambda f: spoil(f, "twelve"), "'b' holds 'twelve' in row r5"),
        (lambda f: spoil(f, 1e30), "'b' is 1e\\+30 in row r5"),
        (lambda f: f * [1, 1e200, 1], "'b' runs from"),
        (lambda f: f.set_axis(["a", "b", "a"], axis=1), "named 'a'"),
        (lambda f: f[:3], "3 columns but only 3 distinct rows"),
        (lambda f: f[:0], "no rows"),
        (lambda f: np.ones((3, 2001)), "limit is 2,000"),
    ],
)
def test_bad_data_are_refused_by_name(frame, change, message):
    with pytest.raises(ValueError, match=message):
        select(change(frame), 1, "VVV")


def derived(kind):
    rng = np.random.default_rng(0)
    shares, items = 100 * rng.dirichlet([9, 5, 3], 300), rng.integers(1, 6, (300, 4))
    lengths, sides = rng.normal([20, 50, 9], [3, 5, 2], (300, 3)), np.arange(300) % 2
    return {
        "whole percentages": shares.round(),
        "one decimal, in single precision": shares.round(1).astype("f4"),
        "four decimals": shares.round(4),
        "cut off": np.floor(10 * shares) / 10,
        "few rows": shares[:20].round(1),
        "holes": np.where(rng.random(shares.shape) < 0.1, np.nan, shares.round(1)),
        "four significant digits": np.char.mod("%.4g", np.c_[lengths, lengths.sum(axis=1)]).astype(float),
        "other units": np.c_[lengths, 1.8 * lengths[:, 0] + 32].round(1),
        "mean of ratings": np.c_[items, items.mean(axis=1).round(1)],
        "a total measured by itself": np.c_[lengths, lengths.sum(axis=1) + rng.normal(0, 0.2, 300)].round(1),
        "a column that marks far groups": np.c_[lengths[:, 0] + 100 * sides, sides],
        "ratings that mostly agree": np.c_[items[:, 0], np.where(rng.random(300) < 0.9, items[:, 0], items[:, 1])],
    }[kind]


@pytest.mark.parametrize(
    "kind",
    [
        *("whole percentages", "one decimal, in single precision", "four decimals", "cut off", "few rows", "holes"),
        *("four significant digits", "other units", "mean of ratings"),
    ],
)
def test_columns_that_are_dependent_up_to_rounding_are_refused(kind):
    with pytest.raises(ValueError, match=f"'x{derived(kind).shape[1] - 1}' is collinear: up to rounding"):
        select(derived(kind), 1, "VVV")


@pytest.mark.parametrize(
    "kind", ["a total measured by itself", "a column that marks far groups", "ratings that mostly agree"]
)
def test_a_close_relation_is_not_a_dependence(kind):
    assert not prepare(read_table(derived(kind)), True).collinear


def test_too_few_distinct_rows(frame):
    with pytest.raises(ValueError, match="only 4 distinct rows"):
        GaussianMixture(5).fit(frame[:4].to_numpy().repeat(50, axis=0))


@pytest.mark.parametrize("weights", [[1, 2], [-1] + [1] * 59, [np.nan] * 60, [0] * 60, ["a"] * 60])
def test_bad_weights(frame, weights):
    with pytest.raises(ValueError, match="sample_weight"):
        GaussianMixture().fit(frame, sample_weight=weights)


def test_a_far_row_is_an_outlier_and_not_a_linear_relation(frame):
    assert not prepare(read_table(frame), True).remote
    frame.loc["r5"] = 1e8
    assert "row r5" in prepare(read_table(frame), True).remote


def test_resolution():
    rng = np.random.default_rng(0)
    x, levels = rng.normal(size=500), rng.integers(1, 6, 500)
    imputed = np.where(np.arange(500) < 25, 3 + 0.1 * x, levels)
    columns = [x, (100 + x).round(1).astype("f4"), levels * 2.54 + 0.3, x > 1, imputed, np.log(levels)]
    found = prepare(read_table(np.column_stack(columns)), True).resolution
    assert_allclose(found[:5], [0, 0.1, 2.54, 1, 1], rtol=1e-4)
    assert np.log(5 / 4) - 1e-9 <= found[5] <= np.log(2) + 1e-9


def test_progress_shows_in_a_notebook_and_not_in_a_log(capsys, monkeypatch):
    for shown in (False, True):
        if shown:
            monkeypatch.setitem(sys.modules, "ipykernel", None)
        with progress_bar("Sampling", 3) as advance:
            advance()
        assert ("Sampling" in capsys.readouterr().err) == shown
