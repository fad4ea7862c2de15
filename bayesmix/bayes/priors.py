"""The prior as the user states and reads it: checked, completed from the data, and in the user's units."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesmix.bayes.density.records import (
    DIAGONAL,
    FIXED_AXES,
    FULL,
    IDENTITY,
    OWN_AXES,
    SHARED_AXES,
    Hyper,
    ScaledPrior,
)
from bayesmix.bayes.partitions import PartitionPrior, partition_prior
from bayesmix.core.arguments import check_array, check_choice, check_number, check_positive_definite
from bayesmix.data.chunk import Chunk
from bayesmix.data.coding import Coding, chunk_of, noise_terms, stated_heaps
from bayesmix.data.powers import Powers
from bayesmix.data.prepare import Data
from bayesmix.data.rounding import dither, needed_steps, working_steps
from bayesmix.data.transform import Transform
from bayesmix.em.noise import noise_box
from bayesmix.em.rows import Rows
from bayesmix.mixture.forms import Form
from bayesmix.mixture.records import Mixture, Noise
from bayesmix.mixture.structures import Structure, resolve


class Gamma(NamedTuple):
    """A gamma hyperprior, shifted up by ``floor``."""

    shape: float
    rate: float
    floor: float = 0.0

    def __str__(self) -> str:
        return f"{self.floor:g} + " * (self.floor > 0) + f"Gamma(shape {self.shape:.4g}, rate {self.rate:.4g})"


# docs/models.md gives the reasons for these defaults.
COVARIANCE_PRIORS = ("wishart", "lkj")
_CLUSTER_SHARE = 0.5  # Of the data's covariance: the prior guess at a cluster's.
_TAIL_DEGREES = Gamma(2.0, 0.1, 1.0)
_NOISE_ODDS = Gamma(1.0, 20.0)
_SCALARS = ("concentration", "mean_precision", "degrees_of_freedom", "tail_degrees", "noise_odds")


def default_mean_precision(d: int, n: float) -> Gamma:
    """The hyperprior on how far the means spread, for `n` rows.

    A wide spread charges each cluster much, which keeps slight misfit from becoming clusters. In a small sample it
    would hide clear groups.
    """
    return Gamma(1.0, float(np.interp(n, [100, 250], [40, 200 * d])))


def default_degrees(family: int, d: int) -> Gamma:
    """The hyperprior on how alike the clusters' covariances are."""
    return Gamma(1.0, 1 / (2 * d + 2), d + 1.0) if family == FULL else Gamma(1.0, 1 / (d + 1), 1.0)


def default_level_strength(shares: np.ndarray) -> float:
    """The Dirichlet parameter for levels with these shares of all rows: 1, unless they are many and even.

    A uniform prior expects uneven probabilities, and would average several clusters to make even ones.
    """
    return float(max(1, min(len(shares) / 12, shares.mean() ** 2 / (shares.var() + 1e-12))))


def _kinds(structure: Structure) -> tuple[int, int]:
    """The family of the form, and who owns the axes."""
    if structure.shape == "I":
        return IDENTITY, FIXED_AXES
    if structure.orientation == structure.shape:
        return FULL, FIXED_AXES
    return DIAGONAL, {"I": FIXED_AXES, "E": SHARED_AXES, "V": OWN_AXES}[structure.orientation]


@dataclass(frozen=True, repr=False)
class Priors:
    """Every prior of a Bayesian mixture, in the user's units after any powers. Print it to read the model.

    Attributes
    ----------
    covariance_type, n_components, weights
        The structure's code, the number of components and the kind of weight prior.
    concentration, mean_precision, degrees_of_freedom : float or Gamma
        Fixed, or learnt under a hyperprior.
    mean : (d,) or (n_components, d) array
    typical_covariance : (d, d) array
        The inverse-Wishart scale over the degrees of freedom, or its prior mean if it is learnt. Under the LKJ prior,
        its diagonal holds the median variances.
    typical_degrees : float
        Degrees of freedom of the Wishart hyperprior on the typical covariance, or 0 if that is fixed.
    lkj_eta : float
        0 for the Wishart family.
    resolution : (d,) array
        The rounding step that the likelihood allows for in each column.
    dithered : bool
        Whether it does so by spreading tied values over their steps, as where cells are missing.
    tail_degrees, noise_odds : Gamma or None
        The degrees of freedom of Student-t components, and the noise component's weight over all the others'.
    noise_box : (2, d) array, or (2, 0)
        That component's centre and sides.
    names, transform
        The columns, and how they are transformed and standardised for sampling.
    coding : Coding or None
        Any categories, heaps and known labels.
    level_strength : float or None
        The parameter of the symmetric Dirichlet prior on each discrete variable's probabilities in each cluster, if
        given.
    """

    covariance_type: str
    n_components: int
    weights: str
    concentration: float | Gamma
    mean_precision: float | Gamma
    degrees_of_freedom: float | Gamma
    mean: np.ndarray
    typical_covariance: np.ndarray
    typical_degrees: float
    lkj_eta: float
    resolution: np.ndarray
    dithered: bool
    names: tuple[str, ...]
    transform: Transform
    tail_degrees: Gamma | None
    noise_odds: Gamma | None
    noise_box: np.ndarray
    coding: Coding | None = None
    level_strength: float | None = None

    @property
    def partition(self) -> PartitionPrior:
        """The kind of prior on the weights."""
        return partition_prior(self.weights)

    @property
    def named(self) -> int:
        """The number of known labels."""
        return len(self.coding.header.groups) if self.coding else 0

    @property
    def level_strengths(self) -> list[np.ndarray]:
        """Each discrete variable's Dirichlet prior."""
        parts = np.split(self.coding.shares, self.coding.bounds[1:])[:-1] if self.coding else []
        return [np.full(len(shares), float(self.level_strength or default_level_strength(shares))) for shares in parts]

    @property
    def structure(self) -> Structure:
        """The covariance structure."""
        return resolve(self.covariance_type, len(self.names))

    @property
    def hyperparameters(self) -> dict[str, float | Gamma]:
        """The scalars that may be learnt, by their names in the posterior."""
        absent = {"tail_degrees": np.inf, "noise_odds": 0.0}
        return {name: getattr(self, name) or absent[name] for name in _SCALARS}

    @property
    def form(self) -> dict[str, Any]:
        """The `family`, `transform`, `noise` and `heaps` of the same model by EM, with nothing left to find."""
        powers = self.transform.powers and self.transform.powers.as_argument(list(self.names))
        form = {"family": "t" if self.tail_degrees else "gaussian", "transform": powers, "noise": bool(self.noise_odds)}
        return form | {"heaps": stated_heaps(self.coding)}

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        fields = {name: value for name, value in vars(self).items() if name != "transform"} | self.transform._asdict()
        fields["powers"] = self.transform.powers and self.transform.powers.to_dict()
        fields["coding"] = self.coding and self.coding.to_dict()
        return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in fields.items()}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        fields: dict[str, Any] = dict(values, names=tuple(values["names"]))
        for name in _SCALARS:
            fields[name] = Gamma(*values[name]) if isinstance(values[name], list | tuple) else values[name]
        for name in ("mean", "typical_covariance", "resolution", "center", "scale", "noise_box"):
            fields[name] = np.array(values[name], dtype=float)
        fields["typical_covariance"] = fields["typical_covariance"].reshape(2 * [len(fields["names"])])
        fields["coding"] = values["coding"] and Coding.from_dict(values["coding"])
        center, scale, powers = (fields.pop(name) for name in Transform._fields)
        return cls(transform=Transform(center, scale, powers and Powers.from_dict(powers)), **fields)

    def mixture(self, posterior: Any) -> Mixture:
        """The draws of an ArviZ group of this model, with its chains joined."""
        tails, odds = (getattr(self, name) and posterior[name].to_numpy().ravel() for name in _SCALARS[-2:])
        noise = None if odds is None else Noise(odds / (1 + odds), *self.noise_box)
        draws = Mixture.of(posterior)._replace(
            noise=noise, tails=tails, powers=self.transform.powers, coding=self.coding
        )
        return draws._replace(levels=draws.means[..., :0]) if self.coding and draws.levels is None else draws

    def chunk(self, values: np.ndarray) -> Chunk:
        """Rows in the user's units as those on which the likelihood is computed."""
        rows = chunk_of(values, self.transform, self.coding)
        dither(rows.columns, self.dithered * self.resolution / self.transform.scale)
        return rows

    def record(self) -> ScaledPrior:
        """The same model on the standardised scale, for the compiled code."""
        d, structure = len(self.names), self.structure
        family, rotation = _kinds(structure)
        linear, box = self.transform.linear, self.noise_box
        center, frame = linear.forward_covariances(self.typical_covariance), np.eye(d)
        if rotation != FIXED_AXES:
            values, vectors = np.linalg.eigh(center)
            if self.typical_degrees:
                values[:] = values.mean()
            center, frame = np.diag(np.maximum(values[::-1], 1e-14 * values[-1])), vectors[:, ::-1].copy()
        elif family != FULL:
            center = np.diag(np.diag(center)) if family == DIAGONAL else np.trace(center) / max(d, 1) * np.eye(d)
        hyper = tuple(
            Hyper(value.floor + value.shape / value.rate, True, *map(float, value))
            if isinstance(value, Gamma)
            else Hyper(float(value), False, 0.0, 0.0, 0.0)
            for value in self.hyperparameters.values()
        )
        own_volume = structure.volume == "V"
        return ScaledPrior(
            slots=self.n_components,
            truncation=self.n_components,
            d=d,
            family=family,
            rotation=rotation,
            own_volume=own_volume,
            own_form=own_volume if family == IDENTITY else structure.shape == "V",
            process=self.weights == "dirichlet_process",
            eta=float(self.lkj_eta),
            center_degrees=float(self.typical_degrees),
            hyper=hyper,
            mean=np.atleast_2d(linear.forward(self.mean)),
            center=np.ascontiguousarray(center),
            frame=frame,
            rounding=(self.resolution / self.transform.scale) ** 2 / 12 * (not self.dithered),
            box=np.array([linear.forward(box[0]), box[1] / linear.scale]) if box.size else np.zeros((2, 0)),
            bounds=self.coding.bounds if self.coding else np.zeros(1, np.int64),
            named=self.named,
            level_strengths=np.concatenate([np.zeros(0), *self.level_strengths]),
            noise_levels=noise_terms(self.coding),
        )

    def statements(self) -> dict[str, str]:
        """What is assumed of each quantity, after "~" for a distribution or "=" for a fixed value."""
        process = self.weights == "dirichlet_process"
        weights = "stick-breaking Beta(1, concentration)" if process else "Dirichlet(concentration)"
        weights = f"Dirichlet(1) for the {self.named} labels and then " * (process and self.named > 0) + weights
        lines = {
            "weights": f"~ {weights}, {self.n_components} components",
            "concentration": _stated(self.concentration),
        }
        if self.coding and self.coding.variables:
            parts = zip(self.coding.variables, self.level_strengths, strict=True)
            by_strength = pd.Series({name: f"{own[0]:.3g}" for name, own in parts})
            stated = [
                f"Dirichlet({own}) for {', '.join(names.index)}" for own, names in by_strength.groupby(by_strength)
            ]
            lines["levels"] = f"~ in each cluster, {'; '.join(stated)}"
        return lines | self._numeric_statements() if self.names else lines

    def _numeric_statements(self) -> dict[str, str]:
        def listed(values: np.ndarray) -> str:
            return ", ".join(f"{name} {value:.5g}" for name, value in zip(self.names, values, strict=True))

        structure, words = self.structure, {"E": "shared", "V": "per cluster", "I": "fixed"}
        lines = {
            "means": "~ Normal(prior mean, covariance / mean precision)",
            "prior mean": "= " + "; ".join(map(listed, np.atleast_2d(self.mean))),
            "mean precision": _stated(self.mean_precision),
            "structure": f"= {structure.code}: volume {words[structure.volume]}, shape {words[structure.shape]}, "
            f"orientation {words[structure.orientation]}",
        }
        deviations = listed(np.sqrt(np.diag(self.typical_covariance)))
        if self.lkj_eta:
            lines["covariances"] = f"~ LKJ({self.lkj_eta:g}) correlations, LogNormal(log median, 1) standard deviations"
            lines["median deviations"] = f"= {deviations}"
        else:
            lines["covariances"] = "~ InverseWishart(degrees of freedom, degrees of freedom x typical), in parts"
            lines["degrees of freedom"] = _stated(self.degrees_of_freedom)
            learnt = f"~ Wishart({self.typical_degrees:g}), whose mean has" if self.typical_degrees else "= fixed, with"
            lines["typical covariance"] = f"{learnt} standard deviations {deviations}"
        if self.tail_degrees:
            lines["components"] = f"= Student's t, with degrees of freedom ~ {self.tail_degrees}"
        if self.noise_odds:
            lines["odds of noise"] = f"~ {self.noise_odds}, uniform on a box with sides {listed(self.noise_box[1])}"
        if powers := self.transform.powers:
            lines["Box-Cox powers"] = f"= {listed(powers.powers).replace(' nan', ' none')}; all else is on their scale"
        if self.resolution.any():
            lines["rounding steps"] = f"= {listed(self.resolution)}"
        return lines

    def __repr__(self) -> str:
        return "\n".join(f"{name:<19}{text}" for name, text in self.statements().items())


def _stated(value: float | Gamma) -> str:
    return f"~ {value}" if isinstance(value, Gamma) else f"= {value:.4g}"


def _number_or_gamma(name: str, value: Any) -> float | Gamma:
    if isinstance(value, tuple | list | np.ndarray):
        if np.shape(value) != (2,):
            raise ValueError(f"{name} must be a number, or the (shape, rate) of a gamma hyperprior; got {value!r}.")
        return Gamma(check_number(f"The shape in {name}", value[0]), check_number(f"The rate in {name}", value[1]))
    return check_number(name, value)


def robust_moments(data: Data) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance in the user's units, with far outliers drawn in so that they do not set the prior."""
    if not data.d:
        return np.zeros(0), np.zeros((0, 0))
    low, high = np.nanquantile(data.columns, [0.05, 0.95], axis=1, keepdims=True)
    reach = np.where(high > low, 3 * (high - low), np.inf)
    columns = np.clip(data.columns, low - reach, high + reach)
    mean = np.nanmean(columns, axis=1)
    columns -= mean[:, None]
    observed = np.sqrt((~np.isnan(columns)).sum(axis=1))
    np.nan_to_num(columns, copy=False)
    covariance = columns @ columns.T / np.outer(observed, observed)
    covariance += np.diag(1e-9 * np.diag(covariance))
    return data.transform.linear.inverse(mean), data.transform.linear.inverse_covariances(covariance)


def _given_mean(value: Any, data: Data, fixed_count: int) -> np.ndarray:
    """`mean_prior` after any powers: one for all clusters, or a row for each of a `fixed_count`."""
    value = data.header.arrange("mean_prior", value)
    rows = np.shape(np.asarray(value, dtype=object))[:-1]
    if len(rows) == 1 and rows[0] not in (1, fixed_count):
        raise ValueError(
            f"mean_prior has a row for each of {rows[0]} clusters. That needs n_components={rows[0]} and "
            "weight_concentration_prior_type='dirichlet_distribution'."
        )
    mean = check_array("mean_prior", value, (*rows[:1], data.d))
    mean = mean[0] if rows == (1,) else mean
    return data.transform.powers.forward(mean) if data.transform.powers else mean


def _given_scale(value: Any, data: Data) -> np.ndarray:
    """`covariance_prior` as a matrix. As in scikit-learn, a number or a vector stands for a diagonal."""
    value, d = data.header.arrange("covariance_prior", value, square=True), data.d
    if np.isscalar(value):
        value = check_number("covariance_prior", value) * np.eye(d)
    elif all(np.isscalar(entry) for entry in np.atleast_1d(np.asarray(value, dtype=object))):
        value = np.diag(check_array("covariance_prior", value, (d,)))
    value, transform = check_positive_definite("covariance_prior", value, d), data.transform
    return transform.linear.inverse_covariances(transform.forward_covariances(value)) if transform.powers else value


def resolve_concentration(options: dict[str, Any]) -> tuple[str, float | Gamma]:
    """The kind of weight prior and its concentration, from the estimator's arguments."""
    name = "weight_concentration_prior"
    partition = partition_prior(options[f"{name}_type"])
    if options[name] is None:
        return partition.name, partition.default_concentration
    return partition.name, _number_or_gamma(name, options[name])


def resolve_priors(options: dict[str, Any], data: Data, structure: Structure, n_components: int) -> Priors:
    """Check the estimator's prior arguments, and set from the data those left at None."""
    d, family = data.d, _kinds(structure)[0]
    weights, concentration = resolve_concentration(options)
    lkj = check_choice("covariance_prior_type", options["covariance_prior_type"], COVARIANCE_PRIORS) == "lkj"
    if lkj and family != FULL and d > 1:
        raise ValueError(
            f"covariance_prior_type='lkj' is a prior on free correlations, which {structure.code} does not have. "
            "Use EEE, VEE, EVV or VVV, or covariance_prior_type='wishart'."
        )
    pull = options["mean_precision_prior"]
    pull = (
        default_mean_precision(d, data.columns.shape[1])
        if pull is None
        else _number_or_gamma("mean_precision_prior", pull)
    )
    degrees, scale = options["degrees_of_freedom_prior"], options["covariance_prior"]
    mean, covariance = robust_moments(data)
    if options["mean_prior"] is not None:
        mean = _given_mean(options["mean_prior"], data, n_components * (weights == "dirichlet_distribution"))
    form = Form.of(options["family"], options["transform"], options["noise"])
    box = noise_box(Rows(data.chunk), data, form.noise)
    if degrees is not None:
        if lkj:
            raise ValueError("degrees_of_freedom_prior belongs to the Wishart prior. With 'lkj', set lkj_eta instead.")
        degrees = check_number("degrees_of_freedom_prior", degrees, d - 1 if family == FULL else 0)
    typical, typical_degrees, units = _CLUSTER_SHARE * covariance, 0.0, data.transform.scale
    resolution = units * working_steps(data.columns, data.resolution / units, data.deviations / units)
    if not d:
        if form.family == "t":
            raise ValueError("family='t' needs a numeric column. Leave it out.")
        pull, degrees, lkj = 1.0, 1.0, False
    elif lkj:
        degrees = d + 1.0  # Only the sampler's proposals use it.
        typical = np.diag(np.diag(typical / 2 if scale is None else _given_scale(scale, data)))
    elif scale is None:
        typical_degrees = d + 0.0 if family == FULL else 1.0
    else:
        degrees, scale = degrees or d + 2.0, _given_scale(scale, data)
        typical, resolution = scale / degrees, needed_steps(data.columns, resolution, scale, degrees)
    return Priors(
        covariance_type=structure.code,
        n_components=n_components,
        weights=weights,
        concentration=concentration,
        mean_precision=pull,
        degrees_of_freedom=degrees or default_degrees(family, d),
        mean=mean,
        typical_covariance=typical,
        typical_degrees=typical_degrees,
        lkj_eta=check_number("lkj_eta", options["lkj_eta"]) * lkj,
        resolution=resolution,
        dithered=data.missing,
        names=tuple(data.header.names),
        transform=data.transform,
        tail_degrees=_TAIL_DEGREES if form.family == "t" else None,
        noise_odds=_NOISE_ODDS if form.noise else None,
        noise_box=np.array([data.transform.linear.inverse(box[0]), box[1] * units]) if form.noise else box,
        coding=data.coding,
        level_strength=None
        if options["level_prior"] is None
        else check_number("level_prior", options["level_prior"], 1e-3),
    )
