"""A mixture's *form*: the ways in which its clusters may depart from Gaussians."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesmix.core.arguments import check_choice, check_number
from bayesmix.core.display import joined

FAMILIES = ("gaussian", "t")


def read_noise(noise: Any) -> bool | float:
    """The `noise` argument: whether there is a noise component, or its volume."""
    if isinstance(noise, bool | np.bool_):
        return bool(noise)
    return check_number("noise (True, False or the noise component's volume)", noise)


class Form(NamedTuple):
    """The three arguments that set a form. `transform` is checked when the columns are known."""

    family: str
    transform: Any
    noise: bool | float

    @classmethod
    def of(cls, family: Any, transform: Any, noise: Any) -> Self:
        """From the user's arguments."""
        if isinstance(transform, Mapping | pd.Series):
            transform = dict(transform.items())
        elif isinstance(transform, str) and transform == "none":
            transform = None
        return cls(check_choice("family", family, FAMILIES), transform, read_noise(noise))

    @property
    def labels(self) -> dict[str, Any]:
        """The form as cells of a table."""
        return self._asdict() | {"transform": "none" if self.transform is None else str(self.transform)}

    @property
    def has_background(self) -> bool:
        """Whether some rows may belong to no cluster."""
        return bool(self.noise)

    def __str__(self) -> str:
        parts = []
        if self.transform is not None:
            parts.append("logs" if self.transform == "log" else "Box-Cox powers")
        if self.noise:
            parts.append("a noise component")
        family = "Student-t clusters" if self.family == "t" else "Gaussian clusters"
        if parts:
            return f"{family} with {joined(parts)}"
        return family if self.family == "t" else f"plain {family}"


def automatic_choices(can_learn_powers: bool) -> dict[str, list[Any]]:
    """What a search weighs for each of a form's arguments that is "auto". The plain choice comes first."""
    transforms = [None, "log", "power"] if can_learn_powers else [None, "log"]
    return {"family": list(FAMILIES), "transform": transforms, "noise": [False, True]}
