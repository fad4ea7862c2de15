"""The kernel as a PyTensor Op: each row's log density under a mixture, with exact gradients.

By Fisher's identity, the gradient of a weighted sum of the rows' log densities follows from the kernel's statistics
under those row weights. For a plain sum the forward and backward nodes are the same, so PyTensor makes one pass.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, disconnected_type, grad_not_implemented
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import generate_fallback_impl, numba_njit, register_funcify_and_cache_key
from pytensor.tensor.extra_ops import cpu_contiguous

from bayesmix.core.isolation import ignoring_warnings
from bayesmix.data.chunk import NO_CODES, NO_LIMITS, Chunk
from bayesmix.jit.compiled import Floats, Integers, compiled
from bayesmix.jit.fingerprint import fingerprint
from bayesmix.mixture.kernel import kernel_pass
from bayesmix.mixture.linalg import add, assign, cholesky, invert_lower, precisions_of, sandwich, times, transposed
from bayesmix.mixture.records import Factored, RowTerms
from bayesmix.sampling.ops import Call

LABELS = 3  # The place of `labels` among the Op's inputs.
NO_LABELS = np.zeros(0, np.int64)


@compiled
def _terms(
    columns: Floats, row_weights: Floats, offsets: Floats, labels: Integers, means: Floats, covariances: Floats,
    rounding: Floats, tail: float, censored: np.ndarray, limits: Floats,
) -> tuple[Floats, Floats, Floats, Floats, float]:  # fmt: skip
    (d, n), (lines, width), gaussians = columns.shape, offsets.shape, len(means)
    if means.shape[1] != d or covariances.shape != (gaussians, d, d) or lines < gaussians or width not in (1, n):
        raise ValueError("A mixture of rows (n, d) takes weights (K,) or (n, K), means (K, d), covariances (K, d, d).")
    if gaussians == 0 or len(row_weights) != n or len(labels) not in (0, n) or len(rounding) not in (0, d):
        raise ValueError("A mixture needs a component, and any row weights, labels or rounding must match its rows.")
    if len(censored) != len(limits) or (len(censored) and censored.shape[1] != n):
        raise ValueError("The censored cells of a mixture must match its rows and its limits.")
    for label in labels:
        if not -1 <= label < lines:
            raise ValueError("A row's label must be one of the mixture's components.")
    factors, missing = np.zeros(covariances.shape), False
    for k in range(gaussians):
        symmetric = times(0.5, covariances[k])
        add(symmetric, 0.5, transposed(covariances[k]))
        assign(factors[k], invert_lower(cholesky(symmetric)))
    for j in range(d):
        for row in range(n):
            missing |= math.isnan(columns[j, row])
    if len(labels):
        given, offsets = offsets, np.full((lines, n), -math.inf)
        for row in range(n):
            offsets[labels[row], row] = given[labels[row], min(row, width - 1)]
    out = RowTerms(np.empty(n), np.empty((lines if width > 1 else 0, n)), np.zeros(0))
    mixture = Factored(np.zeros(lines), means, factors, False, rounding, tail, np.zeros((gaussians, 0)))
    sums = kernel_pass(Chunk(columns, row_weights, missing, 0, n, censored, limits), mixture, offsets, out, True)
    precisions, by_mean, by_covariance = precisions_of(factors), np.zeros(means.shape), np.zeros(covariances.shape)
    for k in range(gaussians):
        add(by_covariance[k], 0.5, sandwich(precisions[k], sums.scatters[k]))
        add(by_covariance[k], -sums.counts[k] / 2, precisions[k])
        for i in range(d):
            for j in range(d):
                by_mean[k, i] += precisions[k, i, j] * sums.sums[k, j]
    by_offset = out.responsibilities if width > 1 else sums.counts.reshape(lines, 1)
    return out.log_densities, by_offset, by_mean, by_covariance, sums.tail_slope


class MixtureTerms(Op):
    """The rows' log densities, and then the gradients of their weighted sum: by offsets, means, covariances and tail.

    Its inputs are those of the kernel: `columns` (d, n), `row_weights` (n,), `offsets` (K, n) or (K, 1) that include
    the log weights, `labels` (n,) to hold the rows to or else none, `means`, `covariances`, `rounding` and `tail`,
    and the `codes` and `limits` of any censored cells.
    """

    __props__ = ()

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return self.make_node(*inputs).outputs

    def make_node(self, *inputs: Any) -> Apply:
        inputs = tuple(
            pt.as_tensor_variable(value).astype({LABELS: "int64", 8: "int32"}.get(place, "float64"))
            for place, value in enumerate(inputs)
        )
        densities = pt.tensor(dtype="float64", shape=inputs[0].type.shape[1:])
        return Apply(self, inputs, [densities, *(inputs[place].type() for place in (2, 4, 5, 7))])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        arguments: Any = [
            np.require(value, requirements=["C", "W"]) if np.ndim(value) else float(value) for value in inputs
        ]
        results = _terms(*arguments)
        for storage, value in zip(output_storage, results, strict=True):
            storage[0] = np.asarray(value)

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[Any]:
        return [shapes[0][1:], *(shapes[place] for place in (2, 4, 5, 7))]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[place not in (1, LABELS, 8, 9), *[place < 8] * 4] for place in range(10)]

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        if not all(isinstance(cotangent.type, DisconnectedType) for cotangent in cotangents[1:]):
            raise NotImplementedError("The mixture has no second derivatives.")
        columns, _, offsets, _, means, covariances, rounding, tail, _, _ = inputs
        _, by_offset, *by_parameters, by_tail = self(columns, cotangents[0], *inputs[2:])
        # Rows that are free variables are complete and Gaussian. For observed rows this part is never computed.
        by_row = pt.broadcast_to(offsets, (offsets.shape[0], columns.shape[1]))
        shares = self(columns, cotangents[0], by_row, *inputs[3:])[1]
        pulls = pt.linalg.solve((covariances + covariances.mT) / 2, means[..., None] - columns, b_ndim=2)
        by_cell = (shares[: means.shape[0], None] * pulls).sum(axis=0) + pt.switch(pt.isinf(tail), 0.0, np.nan)
        unknown = grad_not_implemented(self, 6, rounding)
        none = disconnected_type()
        return [by_cell, none, by_offset, none, *by_parameters, unknown, by_tail, none, none]


def log_densities(
    columns: Any,
    offsets: Any,
    means: Any,
    covariances: Any,
    rounding: Any = (),
    tail: Any = np.inf,
    censored: Any = NO_CODES,
    limits: Any = NO_LIMITS,
) -> Any:
    """The graph of each row's log density, (n,). It is NaN if a covariance is not positive definite."""
    ones = pt.ones(columns.shape[1:], "float64")
    return MixtureTerms()(
        cpu_contiguous(columns), ones, offsets, NO_LABELS, means, covariances, rounding, tail, censored, limits
    )[0]


@register_funcify_and_cache_key(MixtureTerms)
def _compile_terms(op: MixtureTerms, node: Apply, **_: Any) -> tuple[Any, str | None]:
    @numba_njit
    def terms(
        columns: Any, weights: Any, offsets: Any, labels: Any, means: Any, covariances: Any, rounding: Any, tail: Any,
        censored: Any, limits: Any,
    ) -> Any:  # fmt: skip
        densities, by_offset, by_mean, by_covariance, by_tail = _terms(
            np.ascontiguousarray(columns), np.ascontiguousarray(weights), offsets.copy(), labels.copy(), means.copy(),
            covariances.copy(), rounding.copy(), tail.item(), censored.copy(), limits.copy(),
        )  # fmt: skip
        return densities, by_offset, by_mean, by_covariance, np.array(by_tail)

    try:
        return terms, fingerprint(__name__, __file__).hex()
    except OSError:  # PyTensor then caches nothing that holds the Op.
        return terms, None


@register_funcify_and_cache_key(Call)
def _compile_call(op: Call, node: Apply, **_: Any) -> tuple[Any, None]:
    """Call back into Python as PyTensor would, without its warning: the work is all in that one call."""
    with ignoring_warnings(UserWarning, "Numba will use object mode"):
        return generate_fallback_impl(op, node), None
