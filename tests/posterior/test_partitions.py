import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import mutual_info_score

from bayesmix.posterior import partition_search
from bayesmix.posterior.partitions import best_partition, similarity_matrix


def all_partitions(n_rows):
    found = [[0]]
    for _ in range(n_rows - 1):
        found = [[*labels, label] for labels in found for label in range(max(labels) + 2)]
    return np.array(found)


def variation(first, second):
    """VI in bits between every pair from (a, rows) and (b, rows), from each row's neighbours and not cross-tables."""
    first, second = (1.0 * (labels[:, :, None] == labels[:, None, :]) for labels in (first, second))
    shared = np.einsum("aij,bij->abi", first, second)
    return np.log2(first.sum(2)[:, None] * second.sum(2)[None] / shared**2).mean(2)


def noisy_draws(rng, truth, n_draws, noise, n_labels):
    """Copies of a partition with some rows moved at random, each under its own numbering."""
    labels = np.tile(truth, (n_draws, 1))
    labels = np.where(rng.random(labels.shape) < noise, rng.integers(n_labels, size=labels.shape), labels)
    return np.array([rng.permutation(n_labels)[draw] for draw in labels], dtype=np.int8)


def test_the_oracle_is_variation_of_information():
    a, b = np.random.default_rng(0).integers(3, size=(2, 20))
    nats = mutual_info_score(a, a) + mutual_info_score(b, b) - 2 * mutual_info_score(a, b)
    assert_allclose(variation(a[None], b[None]), nats / np.log(2))


@pytest.mark.parametrize("seed", range(30))
def test_search_reaches_the_minimum_over_all_partitions(seed):
    rng = np.random.default_rng(seed)
    modes = [noisy_draws(rng, rng.integers(3, size=8), 12, rng.uniform(0, 0.7), 4) for _ in range(1 + seed % 3)]
    labels = np.concatenate(modes)
    best = best_partition(labels)
    assert_allclose(best.expected_loss, variation(all_partitions(8), labels).mean(1).min(), atol=1e-9)
    assert_allclose(best.expected_loss, variation(best.labels[None], labels).mean(), atol=1e-9)


@pytest.mark.parametrize("ci_prob", [0.5, 0.9, 1])
def test_ball_follows_its_definition(ci_prob):
    labels = noisy_draws(np.random.default_rng(1), np.repeat([0, 1, 2], [15, 9, 6]), 200, 0.1, 6)
    best = best_partition(labels, ci_prob)
    distances = variation(best.labels[None], labels)[0]
    inside = distances <= best.radius + 1e-9
    assert (distances < best.radius - 1e-9).mean() < ci_prob <= inside.mean()
    counts = np.array([len(set(draw)) for draw in labels])
    assert best.horizontal_bound.distance == pytest.approx(best.radius)
    for bound, count in [(best.upper_bound, counts[inside].min()), (best.lower_bound, counts[inside].max())]:
        assert bound.n_clusters == count
        assert bound.distance == pytest.approx(distances[inside & (counts == count)].max())
        assert bound.distance == pytest.approx(variation(best.labels[None], bound.labels[None]).item())


def test_recovers_a_partition_that_was_never_drawn_from_thinned_draws(monkeypatch):
    monkeypatch.setattr(partition_search, "_SCREENING_CELLS", 10_000)
    truth = np.repeat([2, 0, 1], [100, 600, 300])
    best = best_partition(noisy_draws(np.random.default_rng(2), truth, 300, 0.1, 5))
    assert_array_equal(best.labels, truth)
    assert "3 clusters (600, 300, 100 rows)" in repr(best)


def test_rows_that_belong_nowhere_are_gathered():
    rng = np.random.default_rng(3)
    labels = np.hstack([np.tile(np.repeat([0, 1, 2], 300), (100, 1)), rng.integers(3, size=(100, 40))])
    assert_array_equal(best_partition(labels).sizes, [300, 300, 300, 40])


@pytest.mark.parametrize("draw", [[7], [5, 5, 5], [-128, 127, 127], [10**9, 3, 3, -4]])
def test_a_certain_posterior_has_a_ball_of_no_radius(draw):
    best = best_partition([draw] * 3)
    assert best.n_clusters == len(set(draw))
    assert best.radius == pytest.approx(0, abs=1e-12)


def test_similarity_is_the_share_of_draws_together():
    labels = np.random.default_rng(4).integers(-1, 4, size=(300, 25)).astype(np.int16)
    assert_allclose(similarity_matrix(labels), (labels[:, :, None] == labels[:, None, :]).mean(0))


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="draws, rows"):
        best_partition([0, 1])
    with pytest.raises(ValueError, match="integers"):
        similarity_matrix([[0.5, 1]])
    with pytest.raises(ValueError, match="ci_prob"):
        best_partition([[0, 1]], 95)
    with pytest.raises(ValueError, match="80 GB"):
        similarity_matrix(np.zeros((1, 100_000), np.int8))
