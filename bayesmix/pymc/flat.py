"""A user's model around one observed mixture, as functions of a vector of its unconstrained values."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from bayesmix.core.arguments import check_memory
from bayesmix.core.display import listed
from bayesmix.mixture.records import Mixture
from bayesmix.posterior.groups import MOST_POINTWISE
from bayesmix.pymc.distribution import MixtureLaw
from bayesmix.pymc.likelihood import LABELS, NO_LABELS, MixtureTerms
from bayesmix.sampling.ops import INTERPRETED
from bayesmix.sampling.settings import builds_graph, own_settings

_FEWEST_DRAWS = 200  # Of weights that vary by row, however many the rows.


class Draws(NamedTuple):
    """What a model gives at some vectors.

    Attributes
    ----------
    variables : dict of (draws, ...) arrays
        Its free and deterministic variables.
    mixture : Mixture
        With the mean of any weights that vary by row.
    row_weights : (fewer draws, n, K) array or None
        Those weights, in every `step`-th draw.
    totals : (draws,) array
        The mixture's log-likelihood.
    pointwise : (draws, n) array, or None where that would be too large
    """

    variables: dict[str, np.ndarray]
    mixture: Mixture
    row_weights: np.ndarray | None
    step: int
    totals: np.ndarray
    pointwise: np.ndarray | None


def observed_mixture(model: Any) -> Any:
    """The one observed mixture of a model that NUTS can sample."""
    if not isinstance(model, pm.Model):
        raise TypeError(f"model must be a pymc.Model; got {type(model).__name__}.")
    found = [own for own in model.observed_RVs if isinstance(getattr(own.owner.op, "law", None), MixtureLaw)]
    if len(found) != 1:
        raise ValueError(
            f"The model must have exactly one observed bayesmix.pymc.GaussianMixture, and has {len(found)}. "
            "Stack the rows of several into one, with weights that vary by row; or use pm.sample."
        )
    if discrete := [model.values_to_rvs[value].name for value in model.discrete_value_vars]:
        raise ValueError(
            f"NUTS cannot sample the discrete variables {listed(discrete)}. Sum them out, or use pm.sample."
        )
    if not model.free_RVs:
        raise ValueError("The model has no free variable to sample.")
    return found[0]


def rows_of(model: pm.Model) -> np.ndarray:
    """The observed rows (n, d) of the model's mixture."""
    return np.array(model.rvs_to_values[observed_mixture(model)].eval(mode=INTERPRETED), dtype=float)


def _with_labels(logp: Any, labels: Any) -> Any:
    """The observed mixture's log density, with its rows held to `labels`.

    Its parameters may themselves come from the densities of other mixtures, on other rows. Its own node is the one
    that feeds no other.
    """

    def nodes_behind(variables: list[Any]) -> set[Any]:
        return {own.owner for own in ancestors(variables) if own.owner and isinstance(own.owner.op, MixtureTerms)}

    nodes = nodes_behind([logp])
    replacements = {}
    feeding = nodes_behind([own for node in nodes for own in node.inputs])
    for node in nodes - feeding:
        inputs = [labels if place == LABELS else own for place, own in enumerate(node.inputs)]
        replacements[node.outputs[0]] = node.op(*inputs)[0]
    return graph_replace(logp, replacements)


class FlatModel:
    """The model's log density with its gradient, compiled once.

    Attributes
    ----------
    start : (size,) array
        PyMC's initial point.
    direct : (size,) array of bool
        Whether the mixture's parameters depend on each entry, and not only their priors.
    """

    @builds_graph
    def __init__(self, model: pm.Model) -> None:
        self.model, self.observed, self.rows = model, observed_mixture(model), rows_of(model)
        self.law = self.observed.owner.op.law
        values = [*model.initial_point(random_seed=0).values()]
        self.start, vector = np.concatenate([np.ravel(value) for value in values]).astype(float), pt.dvector("vector")
        ends = np.cumsum([value.size for value in values]).tolist()
        pieces = {
            variable: vector[end - value.size : end].reshape(value.shape).astype(variable.dtype)
            for variable, value, end in zip(model.value_vars, values, ends, strict=True)
        }
        self.names = [own.name for own in (*model.free_RVs, *model.deterministics)]
        parameters = self.observed.owner.op.dist_params(self.observed.owner)
        outputs = model.replace_rvs_by_values([*(model[name] for name in self.names), *parameters])
        outputs += model.logp(self.observed, sum=False)
        used = set(ancestors(outputs[-1:]))
        self.direct = np.repeat([variable in used for variable in pieces], [value.size for value in values])
        self._outputs = pm.compile([vector], graph_replace(outputs, pieces, strict=False), mode=INTERPRETED)
        self.count = len(self._outputs(self.start)[len(self.names) + 1])

        self._labels = pytensor.shared(NO_LABELS)
        others = [term for term in (*model.basic_RVs, *model.potentials) if term is not self.observed]
        logp = _with_labels(model.logp(self.observed), self._labels) + model.logp(others)
        logp = rewrite_pregrad(graph_replace(logp, pieces, strict=False))
        self._density = pm.compile([vector], [logp, pt.grad(logp, vector)], trust_input=True)
        self(self.start)

    def __call__(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        """The log density and its gradient; minus infinity where either is not finite."""
        value, gradient = self._density(vector)
        return (float(value), gradient) if np.isfinite(value + gradient.sum()) else (-np.inf, np.zeros(len(vector)))

    @contextmanager
    def given(self, labels: np.ndarray) -> Iterator[None]:
        """While open, the density is that of the rows together with these labels (n,). Noise is -1."""
        try:
            self._labels.set_value(labels.astype(np.int64))
            yield
        finally:
            self._labels.set_value(NO_LABELS)

    @own_settings
    def draws(self, vectors: np.ndarray) -> Draws:
        """The model at each of the `vectors` (draws, size)."""
        draws, named, n = len(vectors), len(self.names), len(self.rows)
        first = self._outputs(vectors[0])
        size = sum(value.size for value in first[:named])
        check_memory(8 * draws * size, "The model's variables", "Lower draws, or drop its large deterministics.")
        step = max(1, min(-(-draws * first[named].size // MOST_POINTWISE), draws // _FEWEST_DRAWS))
        by_row, small = first[named].ndim > 1, draws * n <= MOST_POINTWISE
        variables = [np.empty((draws, *value.shape), value.dtype) for value in first[:named]]
        mixtures, row_weights = [], []
        totals, pointwise = np.empty(draws), np.empty((draws, n)) if small else None
        for draw, vector in enumerate(vectors):
            *values, densities = self._outputs(vector)
            for variable, value in zip(variables, values, strict=False):
                variable[draw] = value
            mixtures.append(self.law.mixture(*(np.array([value], float) for value in values[named:])))
            if by_row and draw % step == 0:
                row_weights.append(np.broadcast_to(values[named].copy(), (n, self.count)))
            totals[draw] = densities.sum()
            if pointwise is not None:
                pointwise[draw] = densities
        named_draws, weights = dict(zip(self.names, variables, strict=True)), np.array(row_weights) if by_row else None
        return Draws(named_draws, Mixture.chained(mixtures), weights, step, totals, pointwise)
