"""The stated model: the one record in which all detection and choice ends."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.display import Text, counted, joined
from bayesmix.data.coding import Coding, column_arguments
from bayesmix.data.labels import Header
from bayesmix.data.powers import Powers
from bayesmix.data.tables import as_pandas, read_table
from bayesmix.data.weights import READINGS
from bayesmix.mixture.forms import Form
from bayesmix.mixture.structures import Structure


@dataclass(frozen=True, eq=False, repr=False)
class Specification:
    """The model that was fitted, without its estimates. Print it.

    Attributes
    ----------
    header : Header
        The columns, the levels of the categorical ones, any known labels, and a file's codebook.
    coding : Coding or None
        How the cells are read, unless all are plain numbers.
    powers : Powers or None
        The map of each column that is transformed.
    form : Form
    structure : Structure
    n_components : int
    infers_count : bool
        Whether `n_components` is only the most clusters that the posterior may use.
    rounding : (d,) array, or None where a saved fit did not record it
        The rounding step that the likelihood allows for in each numeric column, after any powers; 0 for none.
    weight_type : {"frequency", "sampling"} or None
        How the rows' weights were read.
    """

    header: Header
    coding: Coding | None
    powers: Powers | None
    form: Form
    structure: Structure
    n_components: int
    infers_count: bool
    rounding: np.ndarray | None
    weight_type: str | None

    def read(self, X: Any, reader: str = "this model") -> tuple[np.ndarray, pd.Index]:
        """The model's columns of `X` as numbers that must not be written to, and the rows' labels.

        Nothing is detected in `X`, so a row is read in the same way whichever other rows come with it.
        """
        table = read_table(self.header.select(as_pandas(X)), self.header)
        given, expected = len(table.header.columns), len(self.header.columns)
        if given != expected:
            hint = " Reshape your data: one row goes in as X.reshape(1, -1)." if given == 1 else ""
            raise ValueError(f"X has {given} features, but {reader} is expecting {expected} features as input.{hint}")
        values = self.coding.without_codes(table.values) if self.coding else table.values
        return values, table.labels

    @property
    def column_arguments(self) -> dict[str, Any]:
        """The estimator's arguments under which a fit to other rows reads their cells in the same way."""
        return column_arguments(self.coding)

    @property
    def form_arguments(self) -> dict[str, Any]:
        """The arguments under which it has the same form, with the powers fixed at these."""
        powers = self.powers.as_argument(self.header.names) if self.powers else None
        return self.form._asdict() | {"transform": powers}

    def lines(self) -> list[str]:
        """The record in sentences."""
        return [*self._cluster_lines(), *self._column_lines()]

    def _cluster_lines(self) -> list[str]:
        count, d = counted(self.n_components, "cluster"), len(self.header.names)
        lines = [f"The count is inferred, up to {count}." if self.infers_count else f"The model has {count}."]
        if d:
            lines.append(f"The form is {self.form}.")
            lines.append(f"The structure is {self.structure.code}: the clusters {self.structure.words(d)}.")
        if self.header.groups:
            lines.append(f"The known labels are {joined([repr(label) for label in self.header.groups])}.")
        if self.weight_type:
            lines.append(READINGS[self.weight_type])
        return lines

    def _column_lines(self) -> list[str]:
        lines = []
        for j, name in enumerate(self.header.names):
            traits = ["numeric"]
            if self.powers and not np.isnan(self.powers.powers[j]):
                traits.append(self.powers.words(j))
            if self.rounding is not None and self.rounding[j]:
                traits.append(f"rounded to steps of {self.rounding[j]:.3g}")
            lines.append(f"Column {name!r} is {', '.join(traits)}.")
        for name, levels in self.header.categories.items():
            lines.append(f"Column {name!r} is categorical, with the levels {joined([repr(own) for own in levels])}.")
        if self.header.set_aside:
            lines.append(
                f"Set aside, since others determine them: {joined([repr(own) for own in self.header.set_aside])}."
            )
        if self.header.codebook:
            lines.append(f"The file's codebook reads {joined([repr(name) for name in self.header.codebook])}.")
        return lines + (self.coding.sentences() if self.coding else [])

    def __repr__(self) -> str:
        return "\n".join(self.lines())

    def _repr_html_(self) -> str:
        return Text(repr(self))._repr_html_()
