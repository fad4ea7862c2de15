"""What a plot of a fit shows: which rows, which columns, and which colour for each cluster."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import logsumexp
from sklearn.utils.validation import check_is_fitted

from bayesmix.comparison.clusterings import Clustering, is_mixture, match, read_mixture, unwrapped
from bayesmix.core.display import counted, listed
from bayesmix.data.tables import as_frame, as_pandas
from bayesmix.data.weights import read_weighting
from bayesmix.mixture.estimator import MixtureEstimator
from bayesmix.plots.canvas import SINGLE, Canvas, Target, axis_label

MAX_POINTS = 5000
MAX_MATRIX, MAX_CHOSEN = 5, 12  # Columns of a matrix by default, and at most.

type Columns = str | int | Sequence[str | int] | None


def fitted(fit: Any, kind: type | None = None) -> Any:
    """The fitted mixture behind an estimator, a search or a bootstrap."""
    model = unwrapped(fit)
    if not is_mixture(model) or not isinstance(model, kind or object):
        wanted = kind.__name__ if kind else "GaussianMixture or BayesianGaussianMixture"
        raise TypeError(f"This needs a fitted {wanted}; got {type(fit).__name__}.")
    check_is_fitted(model)
    return model


def some_rows(n: int, most: int) -> np.ndarray:
    """The positions of all rows, or of the same random sample on every call."""
    return np.arange(n) if n <= most else np.sort(np.random.default_rng(0).choice(n, most, replace=False))


def rows_by_weight(weights: np.ndarray, most: int) -> np.ndarray:
    """The positions of up to `most` rows, each about as often as its weight says.

    Systematic sampling gives each row exactly its copies when whole weights sum to at most that many.
    """
    total = weights.sum()
    count = min(max(round(total), int(np.count_nonzero(weights))), most)
    return np.searchsorted(weights.cumsum(), (np.arange(count) + 0.5) * total / count)


def separating_columns(fit: MixtureEstimator, count: int) -> list[int]:
    """Columns chosen one by one so that the clusters overlap least, by the Bhattacharyya bound, in their own order."""
    first, second = np.triu_indices(fit.n_clusters_, 1)
    if (d := len(fit.header_.names)) <= count or not len(first):
        return list(range(min(count, d)))
    log_weights = np.log(fit.weights_[first] * fit.weights_[second]) / 2

    estimate = fit.clusters().mean()

    def overlap(columns: list[int]) -> float:
        _, (means,), (matrices,), _ = estimate.marginal(columns).arrays
        gaps, pooled = means[first] - means[second], (matrices[first] + matrices[second]) / 2
        volumes = np.linalg.slogdet(matrices)[1]
        distances = (gaps * np.linalg.solve(pooled, gaps[..., None])[..., 0]).sum(axis=1) / 8
        distances += (np.linalg.slogdet(pooled)[1] - (volumes[first] + volumes[second]) / 2) / 2
        return logsumexp(log_weights - distances)

    chosen: list[int] = []
    for _ in range(count):
        chosen.append(min(set(range(d)) - set(chosen), key=lambda j: overlap([*chosen, j])))
    return sorted(chosen)


def positions_of(columns: Columns, names: list[str], most: int = MAX_CHOSEN) -> list[int]:
    """The places of columns that are given by name or by position."""
    positions = []
    for column in [columns] if isinstance(columns, str | Integral) else list(columns):  # type: ignore[arg-type]
        if isinstance(column, Integral) and 0 <= int(column) < len(names):
            positions.append(int(column))
        elif str(column) in names:
            positions.append(names.index(str(column)))
        else:
            raise ValueError(
                f"The fit has no numeric column {column!r}. Give names or positions among {listed(names)}."
            )
    if not 1 <= len(set(positions)) == len(positions) <= most:
        raise ValueError(f"columns must name from 1 to {most} different columns.")
    return positions


def bin_edges(values: np.ndarray) -> np.ndarray:
    """Histogram edges. For rounded values every bin spans the same number of possible ones."""
    levels = np.unique(values[~np.isnan(values)])
    if len(levels) < 2:
        return (levels[0] if len(levels) else 0.0) + np.array([-0.5, 0.5])
    step, span = np.diff(levels).min(), np.ptp(levels)
    width = span / np.clip(1.1 * math.sqrt(len(values)), 20, 60)
    width = step * max(round(width / step), 1) if width < 1e6 * step else width
    return levels[0] - min(step, width) / 2 + width * np.arange(math.floor((span + step / 2) / width) + 2)


@dataclass(frozen=True, eq=False)
class Scene:
    """A fit with the rows and columns to draw.

    Attributes
    ----------
    fit : GaussianMixture or BayesianGaussianMixture
    values : (n, d) array
        The rows to draw, with every fitted column.
    index : Index
    columns : list of int
    notes : list of str
        What was left out.
    """

    fit: MixtureEstimator
    values: np.ndarray
    index: pd.Index
    columns: list[int]
    notes: list[str]

    @classmethod
    def of(
        cls,
        fit: Any,
        X: Any,
        columns: Columns = None,
        most_columns: int = MAX_MATRIX,
        most_rows: int = MAX_POINTS,
        sample_weight: Any = None,
    ) -> "Scene":
        """By default the columns that separate the clusters best, and a sample of large or weighted data."""
        model, notes = fitted(fit), []
        values, index = model.read_rows(X if X is None else as_frame(X))
        reading = getattr(model, "weight_type_", None)
        if sample_weight is not None:
            weights = read_weighting(sample_weight, values if X is None else as_pandas(X), reading or "auto").counts
            rows = rows_by_weight(weights, most_rows)
            notes.append("Rows are drawn in proportion to their weights.")
        else:
            rows = some_rows(len(values), most_rows)
            if len(rows) < len(values):
                notes.append(f"A random {len(rows):,} of {len(values):,} rows.")
            if reading and most_columns:
                notes.append("The fit is weighted, but each row is drawn once.")
        names = model.header_.names
        if most_columns and not names:
            raise ValueError("This plot is of numeric columns, and the fit has none. See plots.levels.")
        chosen = separating_columns(model, most_columns) if columns is None else positions_of(columns, names)
        if columns is None and 0 < len(chosen) < len(names):
            reason = "that best separate the clusters" if model.n_clusters_ > 1 else "that come first"
            notes.append(f"The {len(chosen)} of {len(names)} columns {reason}.")
        return cls(model, values[rows], index[rows], chosen, notes)

    @cached_property
    def clustering(self) -> Clustering:
        """The rows' labels and probabilities."""
        return read_mixture(self.fit, self.table)

    @property
    def table(self) -> pd.DataFrame:
        """The rows with the names that the fit knows, for another fit to read."""
        return self.fit.header_.frame(self.values)

    def name(self, column: int) -> str:
        """A column's name."""
        return self.fit.header_.names[column]

    def styles(self, like: Any = None) -> np.ndarray:
        """The number that sets each cluster's colour: its own, or that of the matching cluster of the fit `like`."""
        if like is None:
            return np.arange(self.fit.n_clusters_)
        return match([read_mixture(fitted(like), self.table), self.clustering])[1]

    def missing_note(self) -> list[str]:
        """A sentence on the rows that lack a cell in the columns drawn."""
        lacking = np.isnan(self.values[:, self.columns]).any(axis=1).sum()
        where = " in every panel" * (len(self.columns) > 2)
        return [f"Not drawn{where}: {counted(lacking, 'row')} with missing cells."] * bool(lacking)

    def canvas(self, target: Target) -> Canvas:
        """One panel for one or two columns, and a matrix for more."""
        size = len(self.columns) if len(self.columns) > 2 else 1
        canvas = Canvas(target, (size, size), SINGLE if size == 1 else (max(7.5, 1.8 * size), max(7, 1.7 * size)))
        canvas.notes += self.notes + self.missing_note()
        return canvas

    def panels(self, canvas: Canvas) -> Iterator[tuple[Axes, int, int | None]]:
        """Each labelled panel with the columns on its axes. A panel of one column has None for the second."""
        if len(self.columns) <= 2:
            x, y = (*self.columns, None)[:2]
            assert x is not None
            self.label(canvas.ax, x, y)
            yield canvas.ax, x, y
            return
        last = len(self.columns) - 1
        for (i, j), ax in np.ndenumerate(canvas.axes):
            if j > i:
                ax.set_visible(False)
                continue
            if i > j:
                ax.sharex(canvas.axes[j, j])
            if i > j > 0:
                ax.sharey(canvas.axes[i, 0])
            ax.tick_params(labelbottom=i == last, labelleft=j == 0)
            ax.xaxis.offsetText.set_visible(i == last)
            ax.yaxis.offsetText.set_visible(j == 0)
            ax.set_xlabel(axis_label(self.name(self.columns[j]), 20) * (i == last), fontsize="small")
            ax.set_ylabel(axis_label(self.name(self.columns[i]), 20) * (i > j == 0), fontsize="small")
            if i == j:
                ax.set_yticks([])
                ax.spines["left"].set_visible(False)
            yield ax, self.columns[j], None if i == j else self.columns[i]
        assert canvas.host is not None
        canvas.host.align_ylabels(canvas.axes[:, 0])

    def label(self, ax: Axes, x: int, y: int | None, width: int = 40) -> None:
        """Name the axes of a panel that is not part of a matrix, in lines of `width` characters."""
        ax.set_xlabel(axis_label(self.name(x), width))
        ax.set_ylabel("density" if y is None else axis_label(self.name(y), width))

    def grid(self, column: int, points: int) -> np.ndarray:
        """Evenly spaced values that cover a column's rows and a margin, or its clusters if it has no rows."""
        count, values = self.fit.n_clusters_, self.values[:, column]
        low, high = (np.nan, np.nan) if np.isnan(values).all() else (np.nanmin(values), np.nanmax(values))
        if not high > low:
            reach = 3 * np.sqrt(self.fit.full_covariances_[:count, column, column])
            centres = self.fit.means_[:count, column]
            low, high = np.fmin(low, (centres - reach).min()), np.fmax(high, (centres + reach).max())
        return np.linspace(low - (high - low) / 10, high + (high - low) / 10, points)
