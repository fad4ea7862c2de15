"""The mixture as a PyMC distribution."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pytensor.graph import Variable
from pytensor.raise_op import CheckAndRaise

from bayesmix.data.tables import read_table
from bayesmix.mixture.records import Mixture
from bayesmix.mixture.simulation import draw_components, simulate
from bayesmix.pymc.laws import Law
from bayesmix.pymc.likelihood import log_densities

_SHAPES = (
    "For n rows of d columns and K components, weights must be (K,) or (n, K), means (K, d), and covariances "
    "(K, d, d) or (d, d)"
)


def log_of(weights: Any) -> Any:
    """Log weights that stay finite, and so keep a gradient, where a weight has underflowed."""
    return pt.log(pt.maximum(weights, np.float64(1e-300)))


class MixtureLaw(Law):
    """Rows from weights, means and covariances."""

    name, signature = "GaussianMixture", "(k),(k,d),(k,d,d)->(d)"

    def mixture(self, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray, *more: np.ndarray) -> Mixture:
        """Draws of the parameters as a `Mixture`. Weights that vary by row are averaged."""
        if means.shape[1:2] != weights.shape[-1:] or covariances.shape[1:] != (*means.shape[1:], means.shape[-1]):
            shapes = ", ".join(str(own.shape[1:]) for own in (weights, means, covariances))
            raise ValueError(f"{_SHAPES}; got {shapes}.")
        weights = weights.mean(axis=tuple(range(1, weights.ndim - 1)))
        return Mixture(weights, means, covariances, np.ones(weights.shape, np.int64))

    def support_point(self, weights: Any, means: Any, *more: Any) -> Any:
        return weights @ means

    def logp(self, value: Any, weights: Any, means: Any, covariances: Any, *more: Any) -> Any:
        # The kernel would take a weight that has no mean for that of noise.
        means = CheckAndRaise(ValueError, _SHAPES)(means, pt.eq(weights.shape[-1], means.shape[0]))
        rows, batch = value, None
        if value.ndim != 2 or weights.ndim > 2:
            batch = tuple(pt.broadcast_shape(value[..., 0], weights[..., 0]))
            rows = pt.broadcast_to(value, (*batch, value.shape[-1])).reshape((-1, value.shape[-1]))
            if weights.ndim > 1:
                weights = pt.broadcast_to(weights, (*batch, weights.shape[-1])).reshape((-1, weights.shape[-1]))
        densities = log_densities(rows.T, log_of(pt.atleast_2d(weights).T), means, covariances)
        return check_parameters(
            densities if batch is None else densities.reshape(batch),
            weights >= 0,
            abs(weights.sum(axis=-1) - 1) < 1e-5,
            ~pt.isnan(densities[:1]),
            msg="weights >= 0 that sum to 1, and positive definite covariances",
        )

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *parameters: np.ndarray) -> np.ndarray:
        mixture, weights = self.mixture(*(parameter[None] for parameter in parameters)), parameters[0]
        shares = np.broadcast_to(weights, (*shape[:-1], weights.shape[-1])).reshape(-1, weights.shape[-1])
        return simulate(mixture, 0, len(shares), rng, draw_components(shares.T, rng))[0]


def _check_shapes(weights: Any, means: Any, covariances: Any, rows: Sequence[int | None] = (None, None)) -> None:
    """Refuse shapes that are known to disagree."""
    shapes = [own.type.shape for own in (weights, means, covariances)]
    if weights.ndim >= 1 and (means.ndim, covariances.ndim) == (2, 3):
        sizes = [
            {shapes[0][-1], shapes[1][0], shapes[2][0]},
            {shapes[1][1], *shapes[2][1:], rows[1]},
            {rows[0], *(size for size in shapes[0][-2:-1] if size != 1)},
        ]
        if all(len(found - {None}) <= 1 for found in sizes):
            return
    for_rows = "" if rows[0] is None else f", for rows {tuple(rows)}"
    raise ValueError(f"{_SHAPES}; got {', '.join(map(str, shapes))}{for_rows}.")


class GaussianMixture(pm.Continuous):
    """A mixture of multivariate Gaussians, with the labels summed out.

    Parameters
    ----------
    name : str
    weights : (K,) or (n, K) tensor
        They sum to one, and may differ from row to row.
    means : (K, d) tensor
    covariances : (K, d, d) tensor, or (d, d) if the components share one
    observed : (n, d) array, DataFrame or ``pm.Data``, optional
        NaN is a missing cell, which is integrated out. One column may be given as (n,).
    **options
        Those of any PyMC distribution, such as ``dims``.
    """

    rv_op = staticmethod(MixtureLaw().dist)

    def __new__(cls, name: str, *parameters: Any, observed: Any = None, **options: Any) -> Any:
        if observed is not None and not isinstance(observed, Variable):
            # A constant, because PyMC would give each NaN of an array a free variable.
            table = read_table(observed)
            names = list(table.header.categories)
            if names:
                raise ValueError(
                    f"observed has the categorical column {names[0]!r}, and this distribution is of numbers. Leave it "
                    "out, or change the model of BayesianGaussianMixture.build_model(X)."
                )
            observed = pt.constant(np.array(table.values, dtype=float))
        if observed is not None:
            if observed.ndim != 2:
                raise ValueError(f"observed must be a table of rows, (n, d); got {observed.ndim} dimensions.")
            options["rows"] = observed.type.shape
            if "dims" not in options and "size" not in options:
                options.setdefault("shape", tuple(observed.shape))
        return super().__new__(cls, name, *parameters, observed=observed, **options)

    @classmethod
    def dist(cls, weights: Any, means: Any, covariances: Any, rows: Any = (None, None), **options: Any) -> Any:  # type: ignore[override]
        """The distribution outside a model, as for ``pm.logp`` and ``pm.draw``."""
        weights, means, covariances = (pt.as_tensor_variable(own) for own in (weights, means, covariances))
        if (means.ndim, covariances.ndim) == (2, 2):
            covariances = pt.broadcast_to(covariances, (means.shape[0], *covariances.shape))
        _check_shapes(weights, means, covariances, rows)
        return super().dist([weights, means, covariances], **options)
