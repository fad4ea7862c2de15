"""The one way in which this package states a distribution that PyMC lacks."""

import re
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import _logprob
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor.random.utils import normalize_size_param

import bayesmix.pymc.likelihood  # noqa: F401 (it lets Numba's backend run a `Call`)
from bayesmix.sampling.ops import Call


class Law:
    """A distribution, whose log density is a graph and whose draws are made by NumPy."""

    name: ClassVar[str]
    signature: str  # As for a generalised ufunc, such as "(),(d,d)->(d,d)".
    transform: Any = None

    def support_point(self, *parameters: Any) -> Any:
        """A value of high density, with the shape that the parameters imply."""
        raise NotImplementedError

    def logp(self, value: Any, *parameters: Any) -> Any:
        """The log density."""
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *parameters: np.ndarray) -> np.ndarray:
        """Independent draws, which together have this shape."""
        raise NotImplementedError

    def _seeded(self, seed: np.ndarray, shape: np.ndarray, *parameters: np.ndarray) -> list[np.ndarray]:
        return [self.draw(np.random.default_rng(int(seed)), tuple(shape.tolist()), *parameters).ravel()]

    def dist(self, *parameters: Any, size: Any = None, rng: Any = None) -> Any:
        """The random variable, outside any model."""
        parameters = tuple(pt.as_tensor_variable(parameter) for parameter in parameters)
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        taken, given = self.signature.split("->")
        shape = tuple(self.support_point(*parameters).shape)
        if not rv_size_is_none(size):
            shape = (*size, *shape[len(shape) - len(re.findall(r"\w+", given)) :])
        next_rng, seed = pt.random.integers(0, 2**62, rng=rng, return_next_rng=True)
        (values,) = Call(self._seeded, (None,))(seed, pt.as_tensor_variable(shape, dtype="int64"), *parameters)
        signature = f"[rng],[size],{taken}->[rng],{given}"
        op = LawVariable([rng, size, *parameters], [next_rng, values.reshape(shape)], extended_signature=signature)
        op.law, op._print_name = self, (self.name, f"\\operatorname{{{self.name}}}")
        return op(rng, size, *parameters)

    def variable(self, name: str, *parameters: Any, size: Any = None, dims: Any = None, observed: Any = None) -> Any:
        """The random variable, in the model that is open."""
        variable = self.dist(*parameters, size=size)
        return pm.modelcontext(None).register_rv(variable, name, dims=dims or None, observed=observed)


class LawVariable(SymbolicRandomVariable):
    """The Op of a `Law`."""

    law: Law

    def update(self, node: Any) -> dict[Any, Any]:
        return {node.inputs[0]: node.outputs[0]}

    def rebuild_rv(self, *parameters: Any, **options: Any) -> Any:
        return self.law.dist(*parameters, **options)


@_logprob.register(LawVariable)
def _law_logp(op: LawVariable, values: Any, rng: Any, size: Any, *parameters: Any, **_: Any) -> Any:
    return op.law.logp(values[0], *parameters)


@_support_point.register(LawVariable)
def _law_support_point(op: LawVariable, variable: Any, rng: Any, size: Any, *parameters: Any) -> Any:
    point = op.law.support_point(*parameters)
    return (
        point
        if rv_size_is_none(size)
        else pt.broadcast_to(point, (*size, *tuple(point.shape)[point.ndim - op.ndim_supp :]))
    )


@_default_transform.register(LawVariable)
def _law_transform(op: LawVariable, variable: Any) -> Any:
    return op.law.transform
