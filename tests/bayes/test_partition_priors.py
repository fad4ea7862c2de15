"""Every partition prior's answers against each other, by enumerating the labellings of a few rows."""

import itertools
from collections import Counter

import numpy as np
import pytest
from calibration import small_priors
from scipy.special import logsumexp, softmax

from bayesmix.bayes.density.weights import (
    draw_logits,
    expected_weights,
    is_ordered,
    log_allocation,
    log_placing,
    log_relabellings,
    log_weights_of,
    place,
)
from bayesmix.bayes.partitions import PARTITION_PRIORS

CONCENTRATION, SLOTS = 0.7, 4

pytestmark = [pytest.mark.parametrize("name", PARTITION_PRIORS), pytest.mark.parametrize("named", [0, 2])]


def compiled_prior(name, named, slots=SLOTS):
    return small_priors("VVV", slots=slots, weights=name, form="l" if named else "").record()


def sizes_of(labels, slots=SLOTS):
    return np.bincount(labels, minlength=slots).astype(float)


def assert_frequencies(draws, probabilities):
    """Each outcome's share of the draws is within 4.5 standard errors of its probability."""
    counts = Counter(map(tuple, draws))
    assert set(counts) <= set(probabilities)
    for outcome, probability in probabilities.items():
        error = np.sqrt(probability * (1 - probability) / len(draws))
        assert abs(counts[outcome] / len(draws) - probability) <= 4.5 * error


def test_the_labellings_have_total_probability_one(name, named):
    prior = compiled_prior(name, named)
    labellings = itertools.product(range(SLOTS), repeat=4)
    assert logsumexp([log_allocation(prior, CONCENTRATION, sizes_of(own)) for own in labellings]) == pytest.approx(0)
    assert is_ordered(prior) == PARTITION_PRIORS[name].is_ordered


def test_seating_weights_are_ratios_of_labellings_and_the_mean_of_the_drawn_weights(name, named):
    prior, sizes, seating = compiled_prior(name, named), np.array([2.0, 3, 0, 1]), np.zeros(SLOTS)
    expected_weights(prior, CONCENTRATION, sizes, sizes.sum(), seating)
    after = np.array([log_allocation(prior, CONCENTRATION, sizes + row) for row in np.eye(SLOTS)])
    np.testing.assert_allclose(seating, np.exp(after - log_allocation(prior, CONCENTRATION, sizes)))

    rng, logits, drawn = np.random.default_rng(0), np.zeros(SLOTS - 1), []
    for _ in range(2000):
        draw_logits(prior, CONCENTRATION, sizes, logits, rng)
        drawn.append(np.exp(log_weights_of(logits, SLOTS)))
    assert (np.abs(np.mean(drawn, axis=0) - seating) < 4.5 * np.std(drawn, axis=0) / np.sqrt(2000)).all()


def test_sizes_are_drawn_as_the_labellings_imply(name, named):
    """Each known label has one of the rows. A symmetric prior counts that row, and the process is stated given it."""
    prior, partition, known = compiled_prior(name, named), PARTITION_PRIORS[name], sizes_of(np.arange(named))
    every = [sizes_of(own) for own in itertools.product(range(SLOTS), repeat=3)]
    counted = np.zeros(SLOTS) if partition.is_ordered else known
    shares = softmax([log_allocation(prior, CONCENTRATION, sizes + counted) for sizes in every])
    probabilities = Counter()
    for sizes, share in zip(every, shares, strict=True):
        probabilities[tuple(sizes + known)] += share
    drawn = partition.draw_sizes(SLOTS, CONCENTRATION, 3 + named, np.random.default_rng(0), named)
    assert_frequencies(drawn.tolist(), probabilities)


def test_clusters_are_placed_with_the_stated_probability(name, named):
    prior, sizes, rng = compiled_prior(name, named, 5), np.array([2.0, 5, 1, 3, 0]), np.random.default_rng(0)

    def placed(slots):
        return np.bincount(slots, sizes[:4], minlength=5)

    free = range(named, 4 if is_ordered(prior) else 5)
    every = [(*range(named), *own) for own in itertools.permutations(free, 4 - named)]
    probabilities = {slots: np.exp(log_placing(prior, placed(slots))) for slots in every}
    assert sum(probabilities.values()) == pytest.approx(1)
    assert_frequencies([place(prior, sizes, 4, rng) for _ in range(5000)], probabilities)


def test_relabellings_sum_over_the_slots_that_clusters_could_take(name, named):
    """With 25 slots, the process's truncation changes the sum by less than the tolerance."""
    prior, sizes = compiled_prior(name, named, 25), np.array([*[4.0] * named, 3, 2])
    logs = [
        log_allocation(prior, CONCENTRATION, np.bincount([*range(named), *own], sizes, minlength=25))
        for own in itertools.permutations(range(named, 25), 2)
    ]
    found = log_relabellings(prior._replace(slots=len(sizes)), CONCENTRATION, sizes)
    assert found == pytest.approx(logsumexp(logs) - logs[0], abs=1e-8)
