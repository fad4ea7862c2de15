"""What the clusters are like: their centres across the numeric columns, and their probabilities of each level."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bayesmix.core.arguments import check_number, generator, tails
from bayesmix.core.display import level
from bayesmix.em.resampling import Bootstrap
from bayesmix.mixture.records import Mixture
from bayesmix.mixture.simulation import predictive_rows
from bayesmix.plots.canvas import GREY, Canvas, Target, cluster_label, color, key, literal, marker
from bayesmix.plots.scene import Columns, fitted, positions_of, separating_columns
from bayesmix.study.steps import Measurement

_MOST_COLUMNS, _MOST_LEVELS = 30, 60


def _measured(fit: Any, X: Any, sample_weight: Any) -> tuple[Any, Measurement | None, Mixture | None]:
    """The estimator, with any rows and any draws of its clusters. Rows that lack the fit's weights are of no use."""
    if not isinstance(fit, Measurement):
        model = fitted(fit)
        lacks_weights = sample_weight is None and getattr(model, "weight_type_", None)
        if isinstance(fit, Bootstrap):
            if lacks_weights:
                X, sample_weight = fit.rows, fit.sample_weight
        elif model.method == "em" and (X is None or (lacks_weights and not model.was_fitted_to(X))):
            return model, None, None
        fit = Measurement.of(fit, X, sample_weight=sample_weight, n_replicates=100)
    draws = fit.fit.clusters().local() if fit.fit.method == "bayes" else fit.draws and Mixture.joined(fit.draws)
    return fit.fit, fit, draws or None


def _moments(model: Any, measurement: Measurement | None, columns: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of some columns off their point masses, in the rows or else under the fit."""
    if measurement is None:
        values = predictive_rows(model.mixture_, 20_000, generator(0))[0]
        weights = np.ones(len(values))
    else:
        values, weights = measurement.values, measurement.weights
    if coding := model.specification_.coding:
        values = coding.without_levels(values)
    cells = np.ma.masked_invalid(values[:, columns])
    centre = np.ma.average(cells, axis=0, weights=weights)
    variance = np.ma.average((cells - centre) ** 2, axis=0, weights=weights)
    return np.ma.filled(centre, np.nan), np.sqrt(np.ma.filled(variance, np.nan)).clip(1e-300)


def _draw(canvas: Canvas, model: Any, points: np.ndarray, draws: Any, ci_prob: float, upright: bool) -> list[Any]:
    """Each cluster's `points` (clusters, places), side by side, with the intervals of any draws. Returns the legend."""
    count, places = points.shape
    keys, ax = [], canvas.ax
    for k, shift in enumerate((np.arange(count) - (count - 1) / 2) * min(0.14, 0.7 / count)):
        style: dict[str, Any] = {"color": color(k), "marker": marker(k), "markersize": 5, "clip_on": False}
        pair = np.arange(places) + shift, points[k]
        ax.plot(*pair if upright else pair[::-1], linestyle="-" if upright else "none", linewidth=1, **style)
        if draws is not None:
            lower, upper = np.quantile(draws[:, k], tails(ci_prob), axis=0) + 0 * points[k]
            (ax.vlines if upright else ax.hlines)(pair[0], lower, upper, color(k))
        keys.append(key(f"{cluster_label(k, model)} ({model.weights_[k]:.0%})", **style))
    kind = "credible" if model.method == "bayes" else "bootstrap"
    canvas.notes[:0] = [f"With {level(ci_prob)} {kind} intervals."] * (draws is not None)
    if draws is None and getattr(model, "weight_type_", None):
        canvas.notes.append("The fit is weighted, so intervals need its rows with their sample_weight.")
    return keys


def profile(
    fit: Any, X: Any = None, columns: Columns = None, *, standardize: bool = True, ci_prob: float = 0.95,
    sample_weight: Any = None, ax: Target = None,
) -> Figure:  # fmt: skip
    """Each cluster's centres across the numeric columns, with intervals. Without such columns, this is `levels`.

    Parameters
    ----------
    fit : estimator, Search or Bootstrap
    X : (n, d) array or DataFrame, optional
        The fitted rows. An EM fit needs them for its intervals, which come from 100 quick bootstrap refits.
    columns : names or positions, optional
        By default all, or the 30 that best separate the clusters.
    standardize : bool
        Whether to show the centres in standard deviations from each column's mean, or else in the columns' own units.
    ci_prob : float
    sample_weight : (n,) array, optional
        The weights that the fit was given. Without them a weighted fit has no intervals.
    ax : Axes, Figure or SubFigure, optional
    """
    check_number("ci_prob", ci_prob, 0, 1)
    if not (fit.fit if isinstance(fit, Measurement) else fitted(fit)).header_.names:
        return levels(fit, X, ci_prob=ci_prob, sample_weight=sample_weight, ax=ax)
    model, measurement, draws = _measured(fit, X, sample_weight)
    names = model.header_.names
    chosen = separating_columns(model, _MOST_COLUMNS) if columns is None else positions_of(columns, names, len(names))
    centre, unit, canvas = np.zeros(1), np.ones(1), Canvas(ax, size=(max(7.0, 3 + 0.25 * len(chosen)), 4.2))
    if standardize:
        centre, unit = _moments(model, measurement, chosen)
        canvas.ax.axhline(0, color=GREY, linewidth=0.6)
    points = model.means_[: model.n_clusters_, chosen] + 0 * model.clusters().measured().means[0][:, chosen]
    word = model.mixture_.words.get("mean", "mean")
    keys = _draw(
        canvas, model, (points - centre) / unit, draws and (draws.means[..., chosen] - centre) / unit, ci_prob, True
    )
    labels = [literal(names[j], 22) for j in chosen]
    slant: dict[str, Any] = (
        {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if len("  ".join(labels)) > 50 else {}
    )
    canvas.ax.set_xticks(range(len(chosen)), labels, fontsize="small", **slant)
    canvas.ax.set(ylabel=f"{word}, in standard deviations" if standardize else word, xlim=(-0.5, len(chosen) - 0.5))
    if columns is None and len(chosen) < len(names):
        canvas.notes.append(f"The {len(chosen)} of {len(names)} columns that best separate the clusters.")
    if model.level_probabilities_.index.get_level_values("column").isin(model.header_.names).any():
        canvas.notes.append("Point masses are left out of the centres.")
    return canvas.finish(f"Profiles: {model.describe()}", [model], keys)


def levels(fit: Any, X: Any = None, *, ci_prob: float = 0.95, sample_weight: Any = None, ax: Target = None) -> Figure:
    """Each cluster's probability of each level of the categorical columns and of each point mass, with intervals.

    Of a column with two levels, only the second is shown. The arguments are those of `profile`.
    """
    check_number("ci_prob", ci_prob, 0, 1)
    model, _, draws = _measured(fit, X, sample_weight)
    if not len(table := model.level_probabilities_):
        raise ValueError("The fit has no categorical column and no point mass. See plots.profile.")
    bounds = model.mixture_.coding.bounds
    places = np.setdiff1d(range(len(table)), bounds[:-1][np.diff(bounds) == 2])
    chosen = np.sort(places[np.argsort(-np.ptp(table.to_numpy()[places], axis=1), kind="stable")[:_MOST_LEVELS]])
    canvas = Canvas(ax, size=(7.0, 1.8 + len(chosen) * np.clip(0.08 * model.n_clusters_, 0.2, 0.4)))
    keys = _draw(canvas, model, table.to_numpy()[chosen].T, draws and draws.all_levels[..., chosen], ci_prob, False)
    labels = [f"{literal(name, 22)} = {literal(value, 16)}" for name, value in table.index[chosen]]
    canvas.ax.set_yticks(range(len(chosen)), labels, fontsize="small")
    canvas.ax.set(xlabel="probability", xlim=(0, 1), ylim=(len(chosen) - 0.5, -0.5))
    for line in range(0, len(chosen), 2):
        canvas.ax.axhspan(line - 0.5, line + 0.5, color="#F4F4F4", linewidth=0, zorder=0)
    canvas.notes += [f"The {len(chosen)} levels on which the clusters differ most."] * (len(chosen) < len(places))
    return canvas.finish(f"Levels: {model.describe()}", [model], keys)
