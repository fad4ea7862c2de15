"""Dask collections, on Dask's local scheduler and on a cluster that these tests start on the loopback interface."""

import os
import signal
import sys
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayesmix import GaussianMixture, bootstrap, select

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

START = {"weights_init": [0.5, 0.5], "means_init": [[1.0] * 3, [3.0] * 3], "precisions_init": [np.eye(3)] * 2}


@pytest.fixture
def frame(spheres):
    frame = pd.DataFrame(spheres[20:], columns=["a", "b", "c"])
    return frame.mask(np.random.default_rng(1).random(frame.shape) < 0.1)


@pytest.mark.parametrize("options", [{}, {"noise": True}])
def test_a_dataframe_gives_the_in_memory_fit(frame, options):
    frame["w"], frame["number"] = frame.index % 3, frame.index
    lazy = dd.from_pandas(frame, npartitions=4)
    lazy, frame = lazy[lazy["number"] >= 75], frame[75:]  # This empties a partition.
    columns = ["a", "b", "c"]
    spread = GaussianMixture(2, **START, **options).fit(lazy[columns], sample_weight=lazy["w"])
    local = GaussianMixture(2, **START, **options).fit(frame[columns], sample_weight=frame["w"])
    assert_allclose(spread.covariances_, local.covariances_, atol=1e-6)
    assert_allclose([spread.bic(), spread.bic(lazy, lazy["w"])], local.bic())
    assert_allclose(spread.score(lazy, sample_weight=lazy["w"]), local.score(frame, sample_weight=frame["w"]))
    assert_array_equal(spread.predict(lazy[["c", "w", "a", "b"]]).compute(), local.predict(frame))
    assert_allclose(spread.predict_proba(lazy).compute(), local.predict_proba(frame), atol=1e-6)


@pytest.mark.parametrize(
    "view",
    [
        lambda read: read(columns=["a", "b"]),
        lambda read: read(columns=["c", "b", "a"], calculate_divisions=True),
        lambda read: read(columns=["a", "b"], filters=[("number", ">=", 75)]),
        lambda read: read(columns=["a", "b"], filesystem="arrow").dropna(),
        lambda read: read(),
        lambda read: (whole := read())[whole["number"] >= 75][["a", "b"]],
    ],
)
def test_results_for_parquet_rows_line_up_with_their_frame(frame, tmp_path, view):
    wide = frame.assign(number=frame.index, d=1.0, e=2.0, f=3.0)
    dd.from_pandas(wide, npartitions=7).to_parquet(tmp_path)
    lazy = view(partial(dd.read_parquet, tmp_path))
    fit, rows = GaussianMixture(2, random_state=0).fit(frame[["a", "b"]]), lazy.compute()

    def scored(X):
        return X.assign(label=fit.predict(X), density=fit.score_samples(X), first=fit.predict_proba(X)[:, 0])

    for columns in (slice(None), ["a", "density"]):
        pd.testing.assert_frame_equal(scored(lazy).loc[:, columns].compute(), scored(rows).loc[:, columns])


def test_results_can_be_assigned_to_another_view_of_the_same_rows(frame, tmp_path):
    dd.from_pandas(frame.assign(d=1.0, e=2.0), npartitions=7).to_parquet(tmp_path, write_index=False)
    fit = GaussianMixture(2, random_state=0).fit(frame[["a", "b"]])
    whole, expected = dd.read_parquet(tmp_path), fit.predict(frame)
    whole["halved"] = fit.predict(whole[["a", "b"]] / 2)
    whole["read"] = fit.predict(dd.read_parquet(tmp_path, columns=["a", "b"]))
    (edited := fit.predict(whole))[edited == 0] = 5
    whole["edited"] = edited
    assert_array_equal(whole["halved"].compute(), fit.predict(frame / 2))
    assert_array_equal(whole.compute()[["read", "edited"]], np.c_[expected, np.where(expected, 1, 5)])


def test_weights_from_parquet_line_up_with_their_rows(frame, tmp_path):
    frame = frame.assign(w=frame.index % 3, d=1.0)
    dd.from_pandas(frame, npartitions=9).to_parquet(tmp_path)
    spread, local = (
        GaussianMixture(2, **START).fit(X[["a", "b", "c"]], sample_weight=X["w"])
        for X in (dd.read_parquet(tmp_path), frame)
    )
    assert_allclose(spread.means_, local.means_, atol=1e-6)


def test_an_array_gives_the_in_memory_search(frame):
    X = frame.to_numpy()
    lazy = da.from_array(X, chunks=(100, 2))
    spread, local = (select(data, [1, 2], ["EII", "VEV"], random_state=0) for data in (lazy, X))
    pd.testing.assert_frame_equal(spread.table, local.table, atol=1e-2)
    for method in ("predict", "score_samples", "uncertainty", "entropy", "assign", "impute"):
        result = getattr(spread.best, method)(lazy)
        assert isinstance(result, da.Array)
        assert_allclose(result.compute(), getattr(local.best, method)(X), atol=1e-5)


def test_bad_cells_are_found_in_any_partition(frame):
    with pytest.raises(ValueError, match="'batch' is constant"):
        GaussianMixture().fit(dd.from_pandas(frame.assign(batch=1), npartitions=3))
    frame.loc[270, "b"] = np.inf
    with pytest.raises(ValueError, match="'b' is infinite in row 270"):
        GaussianMixture().fit(dd.from_pandas(frame, npartitions=3))


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1, "memory_limit": "700MB"}
    GaussianMixture(2).fit(np.random.default_rng(0).normal(size=(50, 2)))  # Compile here, once.
    with distributed.LocalCluster(n_workers=2, **options) as cluster, distributed.Client(cluster) as client:
        yield client


def test_cells_and_replicates_spread_through_joblib(client, spheres):
    def run():
        search = select(spheres, [1, 2], ["EII", "VVV"], random_state=0)
        return search.table, bootstrap(search.best, spheres, 4, random_state=0).parameters()

    with joblib.parallel_config(backend="dask"), distributed.get_task_stream(client) as stream:
        spread = run()
    assert len(stream.data) >= 2
    for theirs, ours in zip(spread, run(), strict=True):
        pd.testing.assert_frame_equal(theirs, ours)


def rows_and_a_kill(marker, rows, parts):
    """A lazy array and its in-memory maker. The third read of one partition kills the worker that makes it."""

    def make(number):
        rng = np.random.default_rng(number)
        return rng.normal(size=(rows, 3)) + 4 * (rng.random((rows, 1)) < 0.3)

    def read(block_id=None):
        if block_id[0] == 1:
            with open(marker, "a") as file:
                file.write("x")
            if os.path.getsize(marker) == 3:
                os.kill(os.getpid(), signal.SIGKILL)
        return make(block_id[0])

    return da.map_blocks(read, chunks=((rows,) * parts, (3,)), meta=np.zeros((0, 3))), make


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
@pytest.mark.parametrize(("rows", "parts"), [(2000, 4), pytest.param(500_000, 125, marks=pytest.mark.slow)])
def test_a_fit_survives_a_killed_worker(client, tmp_path, rows, parts):
    """The slow case holds 1.5 GB, more than both workers' memory limits together."""
    client.wait_for_workers(2)
    before = set(client.run(os.getpid).values())
    lazy, make = rows_and_a_kill(str(tmp_path / "reads"), rows, parts)
    spread = GaussianMixture(2, tol=1e-7, **START).fit(lazy)
    client.wait_for_workers(2)
    assert len(before - set(client.run(os.getpid).values())) == 1
    local = GaussianMixture(2, tol=1e-7, **START).fit(np.vstack([make(number) for number in range(parts)]))
    assert spread.converged_
    assert_allclose(spread.log_likelihood_, local.log_likelihood_, rtol=1e-10)
    assert_allclose(spread.covariances_, local.covariances_, atol=1e-7)


def described(fit):
    coding = fit.mixture_.coding
    return fit.header_, fit.n_samples_, coding.heaps, coding.shares.tolist(), coding.censored_shares.tolist()


@pytest.mark.filterwarnings("ignore:In columns? '")
@pytest.mark.parametrize("n", [600, 120_000])
def test_columns_heaps_and_levels_are_those_found_in_memory(n):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=n).clip(max=1.5), "b": rng.normal(size=n)})
    X["children"] = np.r_[rng.choice(["none", "1"], n // 2, p=[0.95, 0.05]), rng.choice(["1", "2", "3+"], n // 2)]
    X["size"] = pd.Categorical(np.sort(rng.choice(["small", "medium", "large"], n)), ["small", "medium", "large"])
    X.loc[rng.choice(n, 3, replace=False), "b"] = -50
    X.iloc[::100] = [-999, -999, None, None]
    lazy = dd.concat([dd.from_pandas(part, 1) for part in (X[:10], X[10 : n // 2], X[n // 2 :])])
    fits = [GaussianMixture(1, "VVI", noise=True).fit(rows) for rows in (X, lazy)]
    assert len(fits[0].heaps_) == 4 and described(fits[1]) == described(fits[0])
    assert fits[1].bic() == pytest.approx(fits[0].bic(), abs=1e-3) and fits[1].was_fitted_to(X)
