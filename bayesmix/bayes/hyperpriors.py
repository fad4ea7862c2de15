"""Scalars of the prior that are either fixed, or learnt under a gamma hyperprior."""

from typing import Any, NamedTuple

import numpy as np

from bayesmix.bayes.density.records import Hyper
from bayesmix.core.arguments import check_number


class Gamma(NamedTuple):
    """A gamma hyperprior, shifted up by ``floor``."""

    shape: float
    rate: float
    floor: float = 0.0

    @property
    def mean(self) -> float:
        """The expected value."""
        return self.floor + self.shape / self.rate

    def __str__(self) -> str:
        words = f"Gamma(shape {self.shape:.4g}, rate {self.rate:.4g})"
        return f"{self.floor:g} + {words}" if self.floor > 0 else words


def crowding(d: int, n: int) -> float:
    """How few `n` rows are for `d` columns, to which the default priors adapt. It is 1 at four rows a column."""
    return (4 * d / n) ** 2


def stated(value: float | Gamma) -> str:
    """A scalar's statement: its hyperprior after "~", or its value after "="."""
    return f"~ {value}" if isinstance(value, Gamma) else f"= {value:.4g}"


def number_or_gamma(name: str, value: Any) -> float | Gamma:
    """The checked value of an argument that takes a number or a (shape, rate) pair."""
    if isinstance(value, tuple | list | np.ndarray):
        if np.shape(value) != (2,):
            raise ValueError(f"{name} must be a number, or the (shape, rate) of a gamma hyperprior; got {value!r}.")
        return Gamma(check_number(f"The shape in {name}", value[0]), check_number(f"The rate in {name}", value[1]))
    return check_number(name, value)


def compiled_hyper(value: float | Gamma) -> Hyper:
    """A scalar as the compiled code takes it. A learnt one starts at its mean."""
    if isinstance(value, Gamma):
        return Hyper(value.mean, True, float(value.shape), float(value.rate), float(value.floor))
    return Hyper(float(value), False, 0.0, 0.0, 0.0)
