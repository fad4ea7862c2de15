"""Compiling the sampler on another core, while a machine's first analysis compiles and runs EM."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from bayesmix.bayes.components import offsets_of
from bayesmix.bayes.density.coordinates import layout_of
from bayesmix.bayes.density.log_density import log_likelihood, prior_terms
from bayesmix.bayes.density.records import ScaledPrior
from bayesmix.bayes.estimator import BayesianGaussianMixture
from bayesmix.bayes.inference.curvature import curvature
from bayesmix.bayes.inference.starts import draw_start
from bayesmix.bayes.jump.step import jump
from bayesmix.data.prepare import Data, prepare
from bayesmix.data.tables import read_table
from bayesmix.jit.compiled import compiling_elsewhere


def _small_problem() -> tuple[ScaledPrior, Data]:
    rows = np.random.default_rng(0).normal(size=(20, 2))
    return BayesianGaussianMixture().resolve_priors(rows).record(), prepare(read_table(rows), True)


def rehearse() -> None:
    """The other core's share: call the largest compiled functions, in the order in which a fit needs them."""
    prior, data = _small_problem()
    vector, sizes = draw_start(prior, data, np.zeros(20, np.int64), np.random.default_rng(0))
    log_likelihood(prior, vector, data.chunk, offsets_of(prior, data.chunk))
    prior_terms(prior, vector[None], sizes[None])


def _rehearse_the_rest() -> None:
    prior, _ = _small_problem()
    curvature(prior, np.zeros(layout_of(prior).size), np.ones(prior.slots))


@contextmanager
def compiling_ahead() -> Iterator[Callable[[], None]]:
    """While open, another process compiles its share if the cache lacks that. Yields what to do in place of waiting."""
    with compiling_elsewhere(rehearse, [jump, log_likelihood, prior_terms]) as is_cold:
        yield _rehearse_the_rest if is_cold else lambda: None
