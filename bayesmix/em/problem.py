"""One data set with the user's options, from which the model of any structure and count is built."""

import operator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from bayesmix.core.arguments import check_integer, check_memory, check_number
from bayesmix.core.data import Data, prepare
from bayesmix.core.structures import Structure
from bayesmix.core.tables import is_dask
from bayesmix.em.loop import POINTS
from bayesmix.em.maximize import CHOICES
from bayesmix.em.model import ROUNDING_VARIANCE, Model
from bayesmix.em.prior import read_prior
from bayesmix.em.rows import Part, Request, Rows
from bayesmix.em.starts import Starts

# "plain" is maximum likelihood. "blurred" spreads each rounded value over its step, so that no component can be
# thinner than the rounding. "forced" also blurs continuous columns a little, so that some fit always exists.
type Mode = Literal["plain", "blurred", "forced"]

_NONE: np.ndarray = np.zeros(0)


def read_rows(X: Any, structure: Structure | str, sample_weight: Any, n_components: int) -> tuple[Data, Rows]:
    """Check data in memory or in Dask. The rows may take over `Data.columns`, which must not be read afterwards."""
    if is_dask(X):
        from bayesmix.em.partitioned import read_partitions

        return read_partitions(X, structure, sample_weight, n_components=n_components, allow_singular=True)
    data = prepare(X, structure, sample_weight, n_components=n_components, allow_singular=True)
    return data, Rows.from_data(data)


class Problem:
    """Checked options, the rows, and a sample of them on which starts are tried.

    Parameters
    ----------
    data : Data
    rows : Rows
    most_components : int
    full : bool
        Whether any structure to be fitted has full covariances.
    noise, prior, tol, max_iter, reg_covar
        As for `GaussianMixture`.
    """

    def __init__(
        self,
        data: Data,
        rows: Rows,
        most_components: int,
        full: bool,
        rng: np.random.Generator,
        *,
        noise: Any,
        prior: Any,
        tol: float,
        max_iter: int,
        reg_covar: float = 0.0,
    ) -> None:
        self.d = d = len(data.names)
        self.tol, self.max_iter = check_number("tol", tol, closed=True), check_integer("max_iter", max_iter)
        self.prior = read_prior(prior, d)
        self.ridge = check_number("reg_covar", reg_covar, closed=True) / data.scale**2
        if not isinstance(noise, bool | np.bool_):
            noise = check_number("noise (True, False or the noise component's volume)", noise)
        self.data, self.rows, self.full = data, rows, full
        self.n, self._row = rows.n, min(rows.n / rows.count, 1.0)
        self.variances, self.typical = (data.deviations / data.scale) ** 2, data.typical / data.scale
        self.steps, self.floors = (data.resolution / data.scale) ** 2, (1e-7 * self.typical) ** 2
        size = max(min(max(rows.count // 20, 2000), 20_000), min(10 * most_components * (d + 1), 50_000))
        self.sample = rows.sample(size, self.variances, rng)
        if self.prior or noise:
            self.mean, self.covariance = self._moments(full or noise is True)
        self.noise_center, self.log_widths = self._noise_box(noise) if noise else (_NONE, _NONE)
        observed = rows.reduce(_observed, operator.add) if rows.missing else rows.n
        self._log_jacobian = float(np.sum(observed * np.log(data.scale)))
        self._models: dict[tuple[str, int, Mode, bool], Model] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as for a task in another process, has the sample but no other rows."""
        data = replace(self.data, columns=_NONE, weights=_NONE, index=self.data.index[:0].copy(deep=True))
        state: dict[str, Any] = vars(self) | {
            "data": data,
            "rows": self.rows if self.rows is self.sample else None,
            "_models": {},
        }
        return {name: value for name, value in state.items() if name != "starts"}

    @cached_property
    def starts(self) -> Starts:
        """A source of starts from the sample."""
        assert self.sample.whole is not None
        return Starts(self.sample.whole, self.typical, len(self.log_widths) > 0)

    def log_likelihood(self, scaled: float) -> float:
        """A log-likelihood of the scaled rows, in the user's units."""
        return scaled - self._log_jacobian

    def run_bytes(self, k: int) -> int:
        """The memory of one run with `k` components."""
        return 8 * (POINTS + 2) * k * (self.d + 1) * (self.d if self.full else 2)

    def check_memory(self, runs: int, k: int, kept: int = 0) -> None:
        """Refuse work on `k` components that would not fit: so many runs at once, and the solutions of `kept` cells."""
        check_memory(
            (runs + 1) * self.run_bytes(k) + kept * self.run_bytes(k) // 4 + 32 * k * self.d**2,
            f"EM with {k} components of {self.d} columns",
            "Use fewer columns, components or starts, or a diagonal covariance_type.",
        )

    def min_count(self, structure: Structure) -> float:
        """The weight below which a component is near-empty."""
        # A covariance of its own takes d + 1 rows to exist, and one more to be more than an accident.
        columns = 1 if self.prior or self.ridge.any() else self.d if structure.orientation == "V" else min(self.d, 4)
        return (columns + 1.5) * self._row

    def model(self, structure: Structure, k: int, mode: Mode, rows: Rows) -> Model:
        """The model to fit to `rows`, which are the sample or all of them."""
        if (key := (structure.code, k, mode, rows is self.rows)) not in self._models:
            self._models[key] = self._model(structure, k, mode, rows)
        return self._models[key]

    def _model(self, structure: Structure, k: int, mode: Mode, rows: Rows) -> Model:
        # A row of the sample stands for many. Half the usual rows will do, since all rows have the last word.
        rows_each = 1.0 if rows is self.rows else rows.n / rows.count / self._row / 2
        prior: Any = _NONE, 0.0, 0.0, np.zeros((0, 0))
        if self.prior:
            prior = self.prior.terms(structure, k, self.data, self.mean, self.covariance)
        ridge = self.ridge + ROUNDING_VARIANCE * self.steps * (mode != "plain") + 1e4 * self.floors * (mode == "forced")
        return Model(
            k,
            CHOICES[structure.volume],
            CHOICES[structure.shape],
            CHOICES[structure.orientation],
            rows.n,
            self.min_count(structure) * rows_each,
            self.floors,
            1e-9 if rows.missing else 1e-13,  # Conditioning on observed cells loses digits sooner.
            self.steps if mode == "plain" else np.zeros(self.d),
            ridge if ridge.any() else _NONE,
            self.log_widths,
            *prior,
        )

    def _moments(self, full: bool) -> tuple[np.ndarray, np.ndarray]:
        """The rows' mean and covariance. Missing cells count as independent of the observed ones."""
        inverse = 1 / np.sqrt(self.variances)
        factor = np.diag(inverse) if full else inverse[:, None]
        request = Request(np.zeros(1), np.zeros((1, self.d)), factor[None], _NONE)
        _, _, (n,), (sums,), (scatter,) = self.rows.statistics([request])[0]
        mean = sums / n
        covariance = scatter - n * np.outer(mean, mean) if full else np.diag(scatter[:, 0] - n * mean**2)
        covariance /= n - 1 if n > 2 else n
        return mean, np.diag(np.diag(covariance)) if self.data.singular else covariance

    def _noise_box(self, noise: Any) -> tuple[np.ndarray, np.ndarray]:
        """The centre and log sides (d,) of a box with the data's proportions and the noise component's volume.

        By default that is the smaller of the boxes around the data along the columns and along the principal axes.
        """
        scale = self.data.scale
        bounds = self.rows.reduce(partial(_extent, np.eye(self.d)), _widen)
        sides = np.log(np.ptp(bounds, axis=0))
        log_volume = sides.sum()
        if not isinstance(noise, bool | np.bool_):
            log_volume = np.log(noise) - np.log(scale).sum()
        elif not (self.rows.missing or self.data.singular):
            relative = scale / scale.max()
            axes = relative[:, None] * np.linalg.eigh(self.covariance * np.outer(relative, relative))[1]
            extent = np.ptp(self.rows.reduce(partial(_extent, axes), _widen), axis=0)
            log_volume = min(log_volume, np.log(extent / relative).sum())
        return bounds.mean(axis=0), sides + (log_volume - sides.sum()) / self.d


def _observed(part: Part) -> np.ndarray:
    columns, weights = part.arrays()
    return ~np.isnan(columns) @ weights


def _extent(axes: np.ndarray, part: Part) -> np.ndarray:
    """The least and greatest coordinates (2, d) along the axes, which must be the columns' if cells are missing."""
    columns = part.arrays()[0]
    scores = columns if part.missing else axes.T @ columns
    return np.array([np.fmin.reduce(scores, axis=1, initial=np.nan), np.fmax.reduce(scores, axis=1, initial=np.nan)])


def _widen(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.array([np.fmin(first[0], second[0]), np.fmax(first[1], second[1])])
