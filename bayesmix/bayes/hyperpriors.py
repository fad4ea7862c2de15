"""Scalars of the prior that are either fixed, or learnt under a gamma hyperprior."""

from typing import Any, NamedTuple

import numpy as np

from bayesmix.core.arguments import check_number


class Gamma(NamedTuple):
    """A gamma hyperprior, shifted up by ``floor``."""

    shape: float
    rate: float
    floor: float = 0.0

    def __str__(self) -> str:
        return f"{self.floor:g} + " * (self.floor > 0) + f"Gamma(shape {self.shape:.4g}, rate {self.rate:.4g})"


def stated(value: float | Gamma) -> str:
    return f"~ {value}" if isinstance(value, Gamma) else f"= {value:.4g}"


def number_or_gamma(name: str, value: Any) -> float | Gamma:
    if isinstance(value, tuple | list | np.ndarray):
        if np.shape(value) != (2,):
            raise ValueError(f"{name} must be a number, or the (shape, rate) of a gamma hyperprior; got {value!r}.")
        return Gamma(check_number(f"The shape in {name}", value[0]), check_number(f"The rate in {name}", value[1]))
    return check_number(name, value)
