"""One data set with the user's options, from which the model of any structure and count is built."""

import math
import operator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from bayesmix.core.arguments import check_integer, check_memory, check_number
from bayesmix.data.chunk import Chunk
from bayesmix.em.backgrounds import BackgroundModel, background_model
from bayesmix.em.loop import POINTS
from bayesmix.em.maximize import CHOICES
from bayesmix.em.model import ROUNDING_VARIANCE, Model, Packing
from bayesmix.em.prior import Terms, moments_of, read_prior
from bayesmix.em.rows import Offsets, Rows
from bayesmix.em.source import Input
from bayesmix.em.starts.sample import Starts
from bayesmix.mixture.components import background_offsets
from bayesmix.mixture.forms import Form
from bayesmix.mixture.records import Factored, Mixture, Statistics
from bayesmix.mixture.structures import Structure

# "plain" is maximum likelihood. "blurred" spreads each rounded value over its step, so that no component can be
# thinner than the rounding. "forced" also blurs continuous columns a little, so that some fit always exists.
type Mode = Literal["plain", "blurred", "forced"]

_NONE: np.ndarray = np.zeros(0)
_SURVEYED = 20_000


class Problem:
    """Checked options, the rows, and a sample of them on which starts are tried.

    Parameters
    ----------
    given : Input
    most_components : int
    full : bool
        Whether any structure to be fitted has full covariances.
    form : Form
    prior, tol, max_iter, reg_covar
        As for `GaussianMixture`.
    tail : float
        The degrees of freedom of Student-t components. Like the data's powers, they are fixed in a problem.
    """

    def __init__(
        self,
        given: Input,
        most_components: int,
        full: bool,
        rng: np.random.Generator,
        *,
        form: Form,
        prior: Any,
        tol: float,
        max_iter: int,
        reg_covar: float = 0.0,
        tail: float = math.inf,
    ) -> None:
        data, rows, weighting, self.notes = given
        d, scale = data.d, data.transform.scale
        self.data, self.rows, self.weighting, self.d = data, rows, weighting, d
        self.tol, self.max_iter = check_number("tol", tol, closed=True), check_integer("max_iter", max_iter)
        self.prior = read_prior(prior, data.header) if d else None
        self.shares, self.bounds = (
            (data.coding.shares, data.coding.bounds) if data.coding else (_NONE, np.zeros(1, int))
        )
        self.packing = Packing(d, len(self.shares))
        if tail < math.inf and not d:
            raise ValueError("family='t' needs a numeric column. Leave it out.")
        self.ridge = check_number("reg_covar", reg_covar, closed=True) / data.transform.stretch() ** 2
        self.tail = tail
        powers = data.transform.powers
        self.n_learnt = int(powers.learnt.sum()) if powers else 0  # The powers, and any degrees of freedom
        if tail < math.inf:
            self.n_learnt += 1
        self.full, self.n, self.count = full, rows.n, rows.count
        self.row = min(rows.n / rows.count, 1.0) * weighting.design_effect  # The weight that is one row of evidence
        self._heaviest = np.sort(data.weights)[::-1][: d + 2].cumsum() if weighting.reading == "sampling" else _NONE
        self.variances, self.typical = (data.deviations / scale) ** 2, data.typical / scale
        self.steps, self.floors = (data.resolution / scale) ** 2, (1e-7 * self.typical) ** 2
        size = max(
            min(max(rows.count // 20, 2000), _SURVEYED), min(10 * most_components * (d + len(self.bounds)), 50_000)
        )
        self.sample = self.sampled(size, rng)
        if self.prior:
            self.mean, self.covariance = moments_of(rows, data, full)
        self.background = background_model(form, rows, data)
        if rows.missing and self.ridge.any():  # A missing cell's expected square already holds the ridge.
            self.ridge *= rows.reduce(_observed, operator.add) / rows.n
        self._log_jacobian = rows.reduce(data.transform.total_log_jacobian, operator.add)
        self._models: dict[tuple[str, int, Mode, bool], Model] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as for a task in another process, has the sample but no other rows."""
        arrays: dict[str, Any] = dict.fromkeys(["columns", "codes", "values", "weights"], _NONE)
        data = replace(self.data, **arrays, index=self.data.index[:0].copy(deep=True))
        state: dict[str, Any] = vars(self) | {
            "data": data,
            "rows": self.rows if self.rows is self.sample else None,
            "_models": {},
        }
        return {name: value for name, value in state.items() if name not in ("starts", "survey")}

    def sampled(self, size: int, rng: np.random.Generator) -> Rows:
        """About so many of the rows, weighted to stand for all."""
        return self.rows.sample(size, self.variances, self.shares, rng)

    @cached_property
    def starts(self) -> Starts:
        """A source of starts from the sample."""
        assert self.sample.whole is not None
        return Starts(self.sample.whole, self.typical, self.background, self.data.coding)

    @cached_property
    def survey(self) -> Chunk:
        """All the rows, or up to ten times the sample's: enough to show their rare features."""
        rows = self.sample
        if rows.count < min(self.count, 0.75 * _SURVEYED):
            rows = self.sampled(_SURVEYED, np.random.default_rng(0))
        assert rows.whole is not None
        return rows.whole

    def clusters_in(self, packed: np.ndarray) -> int:
        """The number of clusters in a packed mixture, whose last line may be the background's."""
        return len(packed) - 1 if self.background else len(packed)

    def offsets(self, k: int, background: BackgroundModel | None = None) -> Offsets:
        """What makes the kernel's offsets for `k` clusters, beside the problem's background or another."""
        background = background or self.background
        return partial(background_offsets, background.component if background else None, self.data.coding, k)

    def mixture(self, packed: np.ndarray, k: int) -> Mixture:
        """The record of a packed mixture, in scaled units."""
        parts, coding = self.packing.unpack(self.packing.convert(packed, False), k), self.data.coding
        weights, means, covariances, levels = (array[None] for array in parts)
        mixture = Mixture(
            weights=weights[:, :k],
            means=means,
            covariances=(covariances + covariances.mT) / 2,
            sizes=self.n * weights[:, :k],
            tails=np.array([self.tail]) if self.tail < math.inf else None,
            levels=levels if coding else None,
            coding=coding,
        )
        if not self.background:
            return mixture
        return mixture.with_background(self.background.component._replace(weights=weights[:, k]))

    def factored(self, packed: np.ndarray, k: int) -> Factored:
        """The kernel's form of a packed mixture."""
        return Factored.of(*self.packing.unpack(packed, k), self.tail)

    def statistics(self, packed: np.ndarray, k: int, rows: Rows | None = None) -> Statistics:
        """The statistics of these rows, or of all, under a packed mixture."""
        return (rows or self.rows).statistics([(self.factored(packed, k), self.offsets(k))])[0]

    def log_likelihood(self, scaled: float) -> float:
        """A log-likelihood of the scaled rows, in the user's units."""
        return scaled + self._log_jacobian

    def run_bytes(self, k: int) -> int:
        """The memory of one run with `k` components."""
        return 8 * (POINTS + 2) * k * self.packing.length(not self.full)

    def check_memory(self, runs: int, k: int, kept: int = 0) -> None:
        """Refuse work on `k` components that would not fit: so many runs at once, and the solutions of `kept` cells."""
        check_memory(
            (runs + 1) * self.run_bytes(k) + kept * self.run_bytes(k) // 4 + 32 * k * self.d**2,
            f"EM with {k} components of {self.d} columns",
            "Use fewer columns, components or starts, or a diagonal covariance_type.",
        )

    def min_rows(self, structure: Structure, k: int) -> float:
        """The rows below which a component is near-empty: those that its own parameters take, and a margin."""
        columns = min(self.d, 4)
        if self.prior or self.ridge.any():
            columns = 1
        elif structure.can_flatten:
            columns = self.d  # With fewer rows there is a direction, which the axes can turn to, with no spread at all.
        if structure.shared and self.n / self.row >= 2 * k * (columns + 1.5):
            columns = 0  # A component has only its mean, and the shared covariance has rows enough.
        if not columns and k == len(self.data.header.groups):
            return 0.5  # Labels hold every component, and one row gives a mean.
        if len(self._heaviest):  # A component must weigh more than so few of the heaviest rows could.
            return float(np.interp(columns + 0.5, range(len(self._heaviest)), self._heaviest)) / self.row
        return columns + 1.5

    def model(self, structure: Structure, k: int, mode: Mode, rows: Rows) -> Model:
        """The model to fit to `rows`, which are the sample or all of them."""
        if (key := (structure.code, k, mode, rows is self.rows)) not in self._models:
            self._models[key] = self._model(structure, k, mode, rows)
        return self._models[key]

    def _model(self, structure: Structure, k: int, mode: Mode, rows: Rows) -> Model:
        # A row of the sample stands for many. Half the usual rows will do, since all rows have the last word.
        row = self.row if rows is self.rows else rows.n / rows.count / 2 * self.weighting.design_effect
        prior = Terms(_NONE, 0.0, 0.0, np.zeros((0, 0)))
        if self.prior:
            prior = self.prior.terms(structure, k, self.data.transform, self.mean, self.covariance)
        rounding = np.zeros(self.d) if mode == "plain" else ROUNDING_VARIANCE * self.steps
        if mode == "forced":
            rounding = rounding + 1e4 * self.floors
        return Model(
            components=k,
            packing=self.packing,
            bounds=self.bounds,
            volume=CHOICES[structure.volume],
            shape=CHOICES[structure.shape],
            orientation=CHOICES[structure.orientation],
            tail=self.tail,
            n=rows.n,
            row=row,
            min_rows=self.min_rows(structure, k),
            floors=self.floors,
            least_share=1e-9 if rows.missing else 1e-13,  # Conditioning on observed cells loses digits sooner.
            steps=self.steps if mode == "plain" else np.zeros(self.d),
            rounding=rounding if rounding.any() else _NONE,
            ridge=self.ridge if self.ridge.any() else _NONE,
            prior_mean=prior.mean,
            prior_shrinkage=prior.shrinkage,
            prior_count=prior.rows,
            prior_scatter=prior.scatter,
        )


def _observed(part: Chunk) -> np.ndarray:
    columns, weights = part.arrays()
    return ~np.isnan(columns) @ weights
