"""PyTensor Ops around compiled functions, and a mode that runs them without compiling a graph."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.link.basic import PerformLinker
from pytensor.tensor.elemwise import Elemwise


class Call(Op):
    """An Op around a function of arrays whose outputs are float arrays of known shapes."""

    def __init__(self, function: Callable[..., Sequence[Any]], *shapes: tuple[int | None, ...]) -> None:
        self.function, self.shapes = function, shapes

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return self.make_node(*inputs).outputs

    def make_node(self, *inputs: Any) -> Apply:
        outputs = [pt.tensor(dtype="float64", shape=shape) for shape in self.shapes]
        return Apply(self, [pt.as_tensor_variable(value) for value in inputs], outputs)

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        for storage, value in zip(output_storage, self.function(*inputs), strict=True):
            storage[0] = np.asarray(value, dtype=float)


class LogDensity(Call):
    """A scalar function of a vector that returns its gradient in the same pass."""

    def __init__(self, function: Callable[..., Sequence[Any]], size: int) -> None:
        super().__init__(function, (), (size,))

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        if not isinstance(cotangents[1].type, DisconnectedType):
            raise NotImplementedError("The mixture has no second derivatives.")
        return [cotangents[0] * outputs[1]]


@node_rewriter([Elemwise])
def _call_numpy(_: Any, node: Apply) -> list[Any] | None:
    """Hand arithmetic straight to NumPy. PyTensor's Python path spends ten times as long checking its arguments."""
    name, arity, _ = getattr(node.op.scalar_op, "nfunc_spec", None) or ("", 0, 0)
    ufunc, output = getattr(np, name, None), node.outputs[0]
    if not isinstance(ufunc, np.ufunc) or len(node.inputs) != arity or output.type.dtype != "float64":
        return None
    return Call(lambda *inputs: (ufunc(*inputs),), output.type.shape)(*node.inputs)


# The work is inside the Ops, so the few nodes between them run in Python.
INTERPRETED = Mode(PerformLinker(allow_gc=False), "fast_compile").register((dfs_rewriter(_call_numpy), 1000))


def flat_model(density: Callable[[np.ndarray], tuple[float, np.ndarray]], size: int) -> pm.Model:
    """A log density with its gradient, as a model of one vector ``parameters`` for PyMC's NUTS and ADVI to move."""
    with pm.Model(model=None) as model:
        pm.Potential("log_density", LogDensity(density, size)(pm.Flat("parameters", shape=size))[0])
    return model
