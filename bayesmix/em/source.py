"""The user's rows on their way into a fit. They are read once, however many models are then fitted to them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from bayesmix.core.arguments import check_memory
from bayesmix.data.description import Description, describe
from bayesmix.data.prepare import Data, prepare
from bayesmix.data.tables import Table, as_pandas, is_dask, known_groups, read_table
from bayesmix.data.weights import Weighting, read_weighting, weight_notes
from bayesmix.em.rows import Rows


class Input(NamedTuple):
    """The user's data, ready for one kind of model.

    Attributes
    ----------
    data : Data
        Its `columns` must not be read, since the rows may have taken them over.
    rows : Rows
    weighting : Weighting
        How any weights were read. The `rows` hold the counts.
    notes : list of str
        What the user should know of that.
    """

    data: Data
    rows: Rows
    weighting: Weighting
    notes: list[str]


@dataclass(eq=False)
class Source:
    """Rows in memory or in Dask, with the arguments that say how to read them. Nothing is read until it is needed."""

    X: Any
    sample_weight: Any
    weight_type: str
    heaps: Any
    set_aside: dict[str, int] = field(default_factory=dict)  # As in `Header`. `X` lacks these columns.

    @classmethod
    def of(cls, X: Any, sample_weight: Any, options: dict[str, Any]) -> "Source":
        """The source of `X` under an estimator's `options`. One that an earlier step has made is passed on."""
        if isinstance(X, Source):
            return X
        return cls(as_pandas(X), sample_weight, options.get("weight_type", "auto"), options["heaps"])

    @property
    def groups(self) -> list[Any]:
        """The different known labels."""
        return known_groups(self.X)

    @cached_property
    def table(self) -> Table:
        """All the rows, which must be in memory."""
        return read_table(self.X)

    @cached_property
    def _weighting(self) -> Weighting:
        return read_weighting(self.sample_weight, self.X, self.weight_type)

    @cached_property
    def _survey(self) -> Any:
        from bayesmix.em.partitioned import survey_partitions  # Dask is optional.

        return survey_partitions(self.X, self._weighting.counts, self._described)

    def _described(self, table: Table, weights: Any) -> Description:
        return describe(table._replace(header=table.header._replace(set_aside=self.set_aside)), weights, self.heaps)

    @cached_property
    def description(self) -> Description:
        """All that is found out about the rows. For Dask its table is a sample, and its counts are exact."""
        if is_dask(self.X):
            return self._survey.description
        return self._described(self.table, self._weighting.counts)

    @cached_property
    def notes(self) -> list[str]:
        """What the user should know of how any weights were read."""
        description = self.description
        return weight_notes(description.table.values, description.weights, self._weighting.reading, self.weight_type)

    @cached_property
    def repeated(self) -> Description:
        """The description with each row as often as its weight, for a fit that takes no weights of its own."""
        if self._weighting.reading == "sampling" or (self.description.weights % 1).any():
            raise ValueError(
                "The Bayesian fit takes weights only as whole-number frequencies, since no posterior follows from "
                "sampling weights. Fit by EM: GaussianMixture, select, or analyze with inference='em'."
            )
        rows, columns = self.description.weights.sum(), self.table.values.shape[1]
        check_memory(80 * rows * columns, f"Repeating the rows {rows:,.0f} times in all", "Fit by EM.")
        return self.description.repeated()

    def input(self, scale_free: bool, n_components: int, powers: Any) -> Input:
        """The rows as EM passes over them. The arguments are those of `prepare`."""
        data = prepare(self.description, scale_free, n_components, powers)
        rows = self._survey.rows(data) if is_dask(self.X) else Rows.from_data(data)
        return Input(data, rows, self._weighting._replace(counts=None), self.notes)
