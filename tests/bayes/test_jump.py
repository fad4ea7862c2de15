"""The jump step against enumeration, and against the joint distribution that it must leave unchanged."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from arviz_stats.base import array_stats
from bayes_support import MODELS, log_evidence
from calibration import BOX, small_priors
from scipy.special import betaln, gammaln, logsumexp, multigammaln, softmax

from bayesmix.bayes.density.coordinates import to_mixtures, to_vector
from bayesmix.bayes.density.prior_draws import draw_from_prior
from bayesmix.bayes.draws import mixture_of
from bayesmix.bayes.inference.starts import observed
from bayesmix.bayes.jump.modes import modes_of, sweep_of
from bayesmix.bayes.jump.step import NOT_HELD, jump
from bayesmix.data.chunk import Chunk
from bayesmix.mixture.noise import NO_OFFSETS
from bayesmix.mixture.simulation import simulate
from bayesmix.mixture.structures import CODES


def some_plan(columns, priors, collapsed=True):
    """A sweep whose modes are soft slices of the last column into one, two and three clusters, some in two versions."""
    scores, noise = (columns[-1] - columns[-1].mean())[:, None] / (columns[-1].std() + 1e-9), bool(priors.noise_odds)
    slopes = [np.array(own) for own in ([0], [-2, 2], [1, -1], [-3, 0, 3], [-4, 0, 4])]
    levels = [0, 0, 0, 0, np.array([-3, 0, -1])]
    distances = [len(own) * (scores - own / 2) ** 2 for own in slopes] * bool(priors.tail_degrees)
    tables = [
        softmax(scores * own + level, axis=1) * (1 - noise * np.tanh(scores**2) / len(own))
        for own, level in zip(slopes, levels, strict=True)
    ]
    centers = [len(own) * priors.record().center for own in slopes]
    return sweep_of(collapsed, mode_jumps=3, modes=modes_of(tables, distances, centers, noise))


def features(labels):
    """Indicators of the count, of each pair sharing a cluster, and of the first row's slot."""
    counts = (np.diff(np.sort(labels), axis=1) > 0).sum(axis=1) + 1
    first, second = np.triu_indices(labels.shape[1], 1)
    return np.c_[counts[:, None] == [1, 2, 3, 4], labels[:, first] == labels[:, second], labels[:, :1] == range(4)]


@pytest.mark.parametrize("weights", ["dirichlet_process", "sparse_dirichlet"])
@pytest.mark.parametrize(("offset", "collapsed"), [(False, False), (False, True), (True, False), (True, True)])
def test_labels_follow_the_enumerated_posterior(weights, offset, collapsed):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(8, 2)) + np.repeat([[0, 0], [3, 1]], 4, axis=0)
    priors = small_priors("VVV", d=2, weights=weights, concentration=0.5)
    every = np.array(list(itertools.product(range(4), repeat=8)))
    subsets = np.array([log_evidence(priors, rows[(code >> np.arange(8)) & 1 == 1]) for code in range(256)])
    members = every[:, None, :] == np.arange(4)[:, None]
    sizes = members.sum(axis=2)
    if weights == "dirichlet_process":
        log_prior = betaln(1 + sizes, 0.5 + 8 - sizes.cumsum(axis=1))[:, :3].sum(axis=1)
    else:
        log_prior = gammaln(0.5 + sizes).sum(axis=1)
    offsets = np.random.default_rng(1).normal(size=(4, 8)) if offset else NO_OFFSETS
    if offset:
        log_prior += offsets[every, np.arange(8)].sum(axis=1)
    exact = softmax(log_prior + subsets[members @ 2 ** np.arange(8)].sum(axis=1)) @ features(every)

    prior, columns, drawn = priors.record(), rows.T.copy(), []
    vector, plan = to_vector(prior, draw_from_prior(prior, rng)), some_plan(columns, priors, collapsed)
    seen = observed(prior, Chunk.of(columns))._replace(offsets=offsets)
    for _ in range(12_000):
        (vector,), _, _, labels = jump(prior, vector, np.zeros(prior.slots), seen, np.array([1]), plan, NOT_HELD, rng)
        drawn.append(labels)
    found = features(np.array(drawn[100:])).T.astype(float)
    errors = array_stats.mcse(found[:, None, :])
    assert errors.max() < 0.01
    assert np.abs((found.mean(axis=1) - exact) / errors).max() < 4.5


def statistics(prior, vector, rows, labels):
    """Functions of the parameters, the labels and the data together."""
    log_weights, means, covariances, hyper, log_levels = (part[0] for part in to_mixtures(prior, vector[None]))
    strays = labels == prior.slots
    labels = np.where(strays, 0, labels)
    own, gaps = covariances[labels], rows - means[labels]
    distances = np.einsum("ni,ni->n", gaps, np.linalg.solve(own, gaps[..., None])[..., 0])
    values, first = np.log(np.linalg.eigvalsh(own[0])), own[0]
    return np.r_[
        len(set(labels)),
        labels[0] == labels[1],
        labels[0],
        np.exp(logsumexp(2 * log_weights)),
        strays.sum(),
        strays[0],
        np.log(hyper.clip(1e-9, 1e9)),
        values,
        np.log(first[0, 0]),
        np.abs(first[0, -1]) / np.sqrt(first[0, 0] * first[-1, -1]),
        np.log(np.linalg.det(covariances)).std(),
        np.log(distances[1:]).mean(),
        np.arctan(means[labels[0], 0]),
        np.tanh(vector[-1]),
        np.exp(log_levels[labels[0]]),
        np.exp(log_levels[labels[-1]]) ** 2,
    ]


def drift(priors, n, replicates, rng):
    """The largest z-score of the change that the jump step makes to exact posterior draws (Geweke 2004)."""
    prior, changes = priors.record(), []
    while len(changes) < replicates:
        vector = to_vector(prior, draw_from_prior(prior, rng))
        mixture = mixture_of(prior, vector[None], np.ones((1, prior.slots)), priors.coding)[0]
        values, labels = simulate(mixture, 0, n, rng)
        if priors.noise_odds and np.abs(values).max() > BOX / 2:
            continue
        labels[labels < 0] = prior.slots
        values[0, : prior.d - 1] = np.nan
        if prior.named:  # Two rows show their labels, so the tables are those in which both have a name.
            if labels[2:4].max() >= prior.named:
                continue
            values[2:4, -1] = labels[2:4]
        if priors.coding:
            values[rng.random(n) < 0.7, 1] = np.nan
        rows = np.nan_to_num((chunk := priors.chunk(values)).at_limits().T)  # Only what is observed
        sizes = np.bincount(labels, minlength=prior.slots)[: prior.slots] * 1.0
        plan = some_plan(rows.T, priors, collapsed=len(changes) % 4 > 0)
        (*_, moved), _, _, new_labels = jump(
            prior, vector, sizes, observed(prior, chunk), np.array([0, 4, 0, 4]), plan, NOT_HELD, rng
        )
        changes.append(statistics(prior, moved, rows, new_labels) - statistics(prior, vector, rows, labels))
    changes = np.array(changes)
    varying = changes.std(axis=0) > 1e-6
    return np.abs(changes.mean(axis=0)[varying] / changes.std(axis=0)[varying]).max() * replicates**0.5


@pytest.mark.parametrize("replicates", [300, pytest.param(3000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("code", "kind"), MODELS)
def test_jump_keeps_the_joint_distribution(code, kind, replicates):
    number = MODELS.index((code, kind))
    priors = small_priors(code, kind, weights=["dirichlet_process", "sparse_dirichlet"][number % 3 == 0])
    # Some 500 statistics in all, so a bound of 4.5 fails a right sampler about once in 300 runs.
    assert drift(priors, 10, replicates, np.random.default_rng(number)) < 4.5


@pytest.mark.parametrize("replicates", [300, pytest.param(3000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("code", CODES)
def test_jump_keeps_the_joint_distribution_with_tails_and_noise(code, replicates):
    number = CODES.index(code)
    weights, form = ["dirichlet_process", "sparse_dirichlet"][number % 2], ["tn", "t", "tn", "n", "tn"][number % 5]
    priors = small_priors(code, "learnt", weights=weights, form=form)
    assert drift(priors, 10, replicates, np.random.default_rng(number)) < 4.5


@pytest.mark.parametrize("code", ["VVV", "EEI", "VEV"])
def test_jump_keeps_the_joint_distribution_with_a_prior_for_each_cluster(code):
    priors = small_priors(code, "learnt", weights="dirichlet_distribution", concentration=1.5)
    priors = replace(priors, mean=3 * np.eye(4, 3) - 1)
    assert drift(priors, 10, 1000, np.random.default_rng(0)) < 4.5


@pytest.mark.parametrize("replicates", [500, pytest.param(4000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("code", "form"),
    [
        ("VVV", "c"),
        ("VVV", "f"),
        ("VVI", "cf"),
        ("EEE", "cfl"),
        ("VEV", "l"),
        ("EVE", "ctn"),
        ("VII", "cln"),
        ("VVV", "ft"),
        ("VVV", "ftn"),
        ("VVV", "cln"),
        ("VEI", "ftn"),
        ("EEE", "fn"),
    ],
)
def test_jump_keeps_the_joint_distribution_with_levels_limits_and_labels(code, form, replicates):
    priors = small_priors(code, "learnt", weights=["dirichlet_process", "sparse_dirichlet"][code == "VVI"], form=form)
    assert drift(priors, 10, replicates, np.random.default_rng(0)) < 4.5


@pytest.mark.parametrize(("d", "form"), [(0, "c"), (1, "c"), (0, "cl"), (1, "cl")])
@pytest.mark.parametrize("weights", ["dirichlet_process", "sparse_dirichlet"])
def test_levels_and_known_labels_follow_the_enumerated_posterior(d, form, weights):
    nan = np.nan
    numbers, answers = np.array([0.3, 0, -0.5, 0, 3, 2.4, nan]), [[0, 0, 0, nan, 1, 1, 1], [0, 1, 0, 2, 2, nan, 2]]
    known = np.array([0, nan, nan, nan, 1, nan, nan] if "l" in form else [nan] * 7)
    priors = small_priors("V", d=d, weights=weights, concentration=0.5, form=form)
    variables = [(answers[0], 2), (answers[1], 3), (np.sign(np.abs(numbers)), 2)][: 2 + d]

    def evidence(members):
        total = log_evidence(priors, numbers[members & (np.abs(numbers) > 0), None]) if d else 0.0
        for cells, width in variables:
            counts = (np.array(cells)[members, None] == range(width)).sum(axis=0)
            total += (gammaln(0.7 + counts) - gammaln(0.7)).sum() + gammaln(0.7 * width)
            total -= gammaln(0.7 * width + counts.sum())
        return total

    every = np.array(list(itertools.product(range(4), repeat=7)))
    every = every[((every == known) | np.isnan(known)).all(axis=1)]
    subsets = np.array([evidence((code >> np.arange(7)) & 1 == 1) for code in range(128)])
    sizes = (members := every[:, None, :] == np.arange(4)[:, None]).sum(axis=2)
    later = 0.5 + np.array([priors.named > 0, 0, 0, 0]) + 7 - sizes.cumsum(axis=1)
    logs = betaln(1 + sizes, later)[:, :3] if weights == "dirichlet_process" else gammaln(0.5 + sizes)
    exact = softmax(logs.sum(axis=1) + subsets[members @ 2 ** np.arange(7)].sum(axis=1)) @ features(every)

    prior, rng, drawn = priors.record(), np.random.default_rng(0), []
    seen = observed(prior, priors.chunk(np.transpose([*[numbers] * d, *answers, *[known] * ("l" in form)])))
    vector, plan = to_vector(prior, draw_from_prior(prior, rng)), some_plan(np.arange(7.0)[None], priors)
    for _ in range(12_000):
        (vector,), _, _, labels = jump(prior, vector, np.zeros(prior.slots), seen, np.array([1]), plan, NOT_HELD, rng)
        drawn.append(labels)
    found = features(np.array(drawn[100:])).T.astype(float)
    errors = np.fmax(array_stats.mcse(found[:, None, :]), 1e-9)
    assert errors.max() < 0.01
    assert np.abs((found.mean(axis=1) - exact) / errors).max() < 4.5


@pytest.mark.parametrize("form", ["t", "n", "tn"])
def test_tails_and_noise_follow_the_enumerated_posterior(form):
    """Every labelling of 6 rows, with the odds of noise integrated on a grid and the rows' scales by simulation."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(6, 1)) + np.array([[0], [0], [0], [3], [3], [-7]])
    priors = small_priors("V", d=1, slots=3, weights="sparse_dirichlet", concentration=0.5, form=form)
    every = np.array(list(itertools.product(range(3 + ("n" in form)), repeat=6)))
    members = every[:, None, :] == np.arange(3)[:, None]
    sizes, scales = members.sum(axis=2), np.ones((1, 6))
    if "t" in form:
        tails = 1 + rng.gamma(3, 1 / 0.7, (100_000, 1))
        scales = rng.gamma(tails / 2, 2 / tails, (len(tails), 6))
    subsets = np.array(
        [scaled_evidence(priors, rows[:, 0], scales * ((code >> np.arange(6)) & 1)) for code in range(64)]
    )
    logs = np.array([logsumexp(subsets[codes].sum(axis=0)) for codes in members @ 2 ** np.arange(6)])
    logs += gammaln(0.5 + sizes).sum(axis=1) - gammaln(1.5 + sizes.sum(axis=1))
    strays, odds = 6 - sizes.sum(axis=1), np.linspace(1e-4, 3, 5000)
    logs += logsumexp(strays[:, None] * np.log(odds / BOX) - 6 * np.log1p(odds) + np.log(odds) - 12 * odds, axis=1)

    def marks(labels):
        first, second = np.triu_indices(6, 1)
        return np.c_[labels[:, first] == labels[:, second], (labels == 3)[:, : 6 * ("n" in form)]]

    prior, columns, drawn = priors.record(), rows.T.copy(), []
    vector, plan = to_vector(prior, draw_from_prior(prior, rng)), some_plan(columns, priors)
    seen = observed(prior, Chunk.of(columns))
    for _ in range(20_000):
        (vector,), _, _, labels = jump(prior, vector, np.zeros(prior.slots), seen, np.array([1]), plan, NOT_HELD, rng)
        drawn.append(labels)
    found = marks(np.array(drawn[100:])).T.astype(float)
    errors = np.hypot(array_stats.mcse(found[:, None, :]), 0.003 * ("t" in form))  # With that of the simulated scales
    assert errors.max() < 0.012
    assert np.abs((found.mean(axis=1) - softmax(logs) @ marks(every)) / errors).max() < 4.5


def scaled_evidence(priors, values, scales):
    """The normal-inverse-gamma evidence of values with precisions times `scales` (draws, n), where 0 leaves one out."""
    n, mass, pull, degrees = (scales[0] > 0).sum(), scales.sum(axis=1), priors.mean_precision, priors.degrees_of_freedom
    gaps, start = values - priors.mean[0], degrees * priors.typical_covariance[0, 0]
    end = start + scales @ gaps**2 - (scales @ gaps) ** 2 / (pull + mass)
    logs = np.log(np.where(scales > 0, scales, 1)).sum(axis=1) + np.log(pull / (pull + mass)) - n * np.log(np.pi)
    return (
        gammaln((degrees + n) / 2)
        - gammaln(degrees / 2)
        + (logs + degrees * np.log(start) - (degrees + n) * np.log(end)) / 2
    )


def collapsed_evidence(priors, rows, scales):
    """The log evidence of rounded rows (n, d) whose precisions are multiplied by `scales` (draws, n), for each draw."""
    (n, d), mass, pull, degrees = rows.shape, scales.sum(axis=1), priors.mean_precision, priors.degrees_of_freedom
    gaps, start = rows - priors.mean, degrees * priors.typical_covariance
    sums = scales @ gaps
    end = (
        start
        + np.einsum("sn,ni,nj->sij", scales, gaps, gaps)
        + mass[:, None, None] * np.diag(priors.resolution**2 / 12)
    )
    end -= sums[:, :, None] * sums[:, None] / (pull + mass)[:, None, None]
    logs = d * (np.log(scales).sum(axis=1) + np.log(pull / (pull + mass)) - n * np.log(np.pi))
    logs += degrees * np.linalg.slogdet(start)[1] - (degrees + n) * np.linalg.slogdet(end)[1]
    return logs / 2 + multigammaln((degrees + n) / 2, d) - multigammaln(degrees / 2, d)


@pytest.mark.parametrize("form", ["", "t"])
def test_the_collapsed_sweep_is_exact_for_coarsely_rounded_rows(form):
    """The steps are so wide that the sweep's own first-order weights are far off, and the last row is a stray."""
    rng = np.random.default_rng(0)
    rows = np.array([[0, 0], [0, 3], [3, 0], [3, 3], [6, 3], [-12, 9]], float)
    priors = small_priors("VVV", d=2, slots=3, weights="sparse_dirichlet", concentration=0.5, form=form)
    priors, scales = replace(priors, resolution=np.full(2, 3.0), dithered=False), np.ones((1, 6))
    if form:
        tails = 1 + rng.gamma(3, 1 / 0.7, (200_000, 1))
        scales = rng.gamma(tails / 2, 2 / tails, (len(tails), 6))
    every = np.array(list(itertools.product(range(3), repeat=6)))
    members, masks = every[:, None, :] == np.arange(3)[:, None], np.arange(64)[:, None] >> np.arange(6) & 1 == 1
    subsets = np.array([collapsed_evidence(priors, rows[mask], scales[:, mask]) for mask in masks])
    logs = np.array([logsumexp(subsets[codes].sum(axis=0)) for codes in members @ 2 ** np.arange(6)])
    exact = softmax(logs + gammaln(0.5 + members.sum(axis=2)).sum(axis=1)) @ features(every)[:, :-4]

    prior, drawn = priors.record(), []
    vector, seen = to_vector(prior, draw_from_prior(prior, rng)), observed(prior, Chunk.of(rows.T.copy()))
    plan = sweep_of(collapsed=True, splits=1)
    for _ in range(20_000):
        (vector,), _, _, labels = jump(prior, vector, np.zeros(prior.slots), seen, np.array([3]), plan, NOT_HELD, rng)
        drawn.append(labels)
    found = features(np.array(drawn[100:]))[:, :-4].T.astype(float)
    errors = np.hypot(array_stats.mcse(found[:, None, :]), 0.003 if form else 1e-9)  # With that of the simulated scales
    assert np.nanmax(errors) < 0.012
    assert np.nanmax(np.abs((found.mean(axis=1) - exact) / errors)) < 4.5
