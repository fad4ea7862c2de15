"""Alignment and diagnostics on draws whose truth is known by construction."""

import tracemalloc

import numpy as np
import pytest
import xarray as xr

from bayesmix.bayes.partitions import FINITE, PROCESS, SPARSE
from bayesmix.mixture.predictor import Predictor
from bayesmix.mixture.records import Mixture
from bayesmix.posterior.alignment import align
from bayesmix.posterior.diagnostics import diagnose_advi, diagnose_nuts


def crossed_draws(n, rng):
    """Three clusters that no single coordinate tells apart (two share a mean), and one empty component."""
    means = np.array([[0, 0], [0, 0], [0, 5], [0, 0]]) + rng.normal(size=(n, 4, 2)) * [[0.1], [0.1], [0.1], [30]]
    shapes = np.array([[[1, 0.8], [0.8, 1]], [[1, -0.8], [-0.8, 1]], np.eye(2), np.eye(2)])
    weights = rng.dirichlet([70, 65, 60, 0.01], n)
    return Mixture(weights, means, shapes * rng.gamma(50, 0.02, (n, 4, 1, 1)), np.tile([70, 65, 60, 0], (n, 1)))


def test_alignment_undoes_any_switching():
    rng = np.random.default_rng(0)
    draws = crossed_draws(400, rng)
    draws.sizes[:30, 3] = 1  # An extra cluster must not displace a matched one.
    draws.sizes[30:60, 0] = 0  # A missing one must leave its place to an empty component.
    shuffled = draws.take(np.arange(400)[:, None], rng.permuted(np.tile(range(4), (400, 1)), axis=1))
    aligned = align(shuffled, 3)
    np.testing.assert_array_equal(aligned.sizes, draws.sizes)
    np.testing.assert_array_equal(aligned.covariances[60:], draws.covariances[60:])


def diagnosed(tree, partition):
    return diagnose_nuts(tree["posterior"].to_dataset(), tree["sample_stats"].to_dataset(), partition, xr.Dataset())


@pytest.fixture
def tree():
    rng = np.random.default_rng(0)
    draws, lead = crossed_draws(2000, rng), ("chain", "draw")
    dims = [("cluster",), ("cluster", "feature"), ("cluster", "feature", "feature_bis"), ("cluster",)]
    posterior = {
        name: (lead + dim, values.reshape(4, 500, *values.shape[1:]))
        for name, dim, values in zip(Mixture._fields[:4], dims, draws.arrays, strict=True)
    }
    posterior["n_clusters"] = lead, np.full((4, 500), 3)
    stats = {
        "total_log_likelihood": rng.normal(size=(4, 500)),
        "diverging": np.zeros((4, 500), bool),
        "n_steps": np.tile(7 * (np.arange(500) % 10 == 0), (4, 1)),
        "last_size": np.zeros((4, 500)),
    }
    return xr.DataTree.from_dict(
        {
            "posterior": xr.Dataset(posterior, {"feature": ["a", "b"]}),
            "sample_stats": xr.Dataset({name: (lead, values) for name, values in stats.items()}),
        }
    )


def test_constant_draws_empty_components_and_brief_excursions_raise_no_alarm(tree):
    tree["posterior"]["means"][0, :, 3] += 1000
    assert diagnosed(tree, PROCESS).converged
    tree["posterior"]["n_clusters"][0, 100:120] = 2
    assert diagnosed(tree, PROCESS).converged


@pytest.mark.parametrize(
    ("variable", "where", "change", "message"),
    [
        ("posterior/means", np.s_[0, 7, 1, 0], np.nan, "cannot be computed for means[1, a]"),
        ("sample_stats/total_log_likelihood", np.s_[2, 3], np.inf, "cannot be computed for log_likelihood"),
        ("posterior/means", np.s_[0, :, 1, 0], 0.12, "R-hat is"),
        ("posterior/n_clusters", np.s_[0], -1, "different modes"),
        ("sample_stats/total_log_likelihood", np.s_[:2], 20, "different modes"),
        ("posterior/n_clusters", np.s_[:, ::5], 1, "Raise n_components"),
        ("sample_stats/diverging", np.s_[:, ::500], True, "4 of 200 NUTS transitions diverged"),
    ],
)
def test_each_fault_is_named(tree, variable, where, change, message):
    tree[variable].values[where] += change
    diagnosis = diagnosed(tree, PROCESS)
    assert not diagnosis.converged
    assert message in str(diagnosis)


def test_chains_are_not_extended_while_the_truncation_cuts_them_off(tree):
    tree["sample_stats"]["total_log_likelihood"][:2] += 20
    assert diagnosed(tree, PROCESS).slow_mixing
    tree["posterior"]["n_clusters"][:] = 4
    assert not diagnosed(tree, PROCESS).slow_mixing


@pytest.mark.parametrize(("draws", "verdict"), [(100, "above 0.5,"), (1000, "is close")])
def test_pareto_k_is_judged_by_the_number_of_ratios(tree, draws, verdict):
    start = {
        name: ("start", [value]) for name, value in {"n_clusters": 3, "elbo": 0, "share": 1, "settled": True}.items()
    }
    tree["variational"] = xr.Dataset(start | {"elbo_path": ("step", [0.0]), "pareto_k": 0.6, "pareto_draws": draws})
    assert verdict in diagnose_advi(tree, FINITE).notes[-1]


def test_one_chain_never_passes(tree):
    assert "One chain" in diagnosed(tree.isel(chain=[0]), SPARSE).problems[0]


def test_memberships_never_hold_draws_by_rows_by_components():
    rng = np.random.default_rng(0)
    predictor, rows = Predictor(crossed_draws(1000, rng)), rng.normal(size=(10_000, 2))
    predictor.intervals(rows[:5], 0.9)
    tracemalloc.start()
    whole = predictor.intervals(rows, 0.9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 1000 * 10_000 * 4 / 3
    np.testing.assert_allclose(whole[-3:], predictor.intervals(rows[-3:], 0.9))
