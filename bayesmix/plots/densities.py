"""The fitted density over the data, and simulated data against the real."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from bayesmix.core.arguments import check_integer, check_number, generator, tails
from bayesmix.core.display import level
from bayesmix.mixture.estimator import MixtureEstimator
from bayesmix.mixture.predictor import Predictor
from bayesmix.mixture.simulation import predictive_rows, simulate
from bayesmix.plots.canvas import INK, PALE, Canvas, Target, key
from bayesmix.plots.scene import MAX_CHOSEN, Columns, Scene, bin_edges

_MODEL = "#4B3F99"  # No cluster's colour, since these plots show the mixture as a whole.
_REGIONS = {0.99: 0.10, 0.95: 0.20, 0.8: 0.34, 0.5: 0.55}  # Each region's probability and its shade.


def marginal_densities(fit: MixtureEstimator, columns: list[int], points: np.ndarray, most: int) -> np.ndarray:
    """The density of some columns at `points` (n, len(columns)) under up to `most` draws, (draws, n)."""
    draws = fit.mixture_.thinned(most).marginal(columns)
    # The next number up is no special value, so every point has the density of the continuous part.
    return np.exp(Predictor(draws).evaluate(np.nextafter(points, np.inf), False).log_densities)


def _curve(ax: Axes, scene: Scene, x: int, ci_prob: float) -> None:
    grid, values = scene.grid(x, 400), scene.values[:, x]
    densities, edges = marginal_densities(scene.fit, [x], grid[:, None], 1000), bin_edges(values)
    heights = np.histogram(values, edges)[0] / np.diff(edges) / max((~np.isnan(values)).sum(), 1)
    ax.stairs(heights, edges, fill=True, color=PALE)
    if len(densities) > 1:
        band = np.quantile(densities, tails(ci_prob), axis=0)
        ax.fill_between(grid, *band, color=_MODEL, alpha=0.25, linewidth=0)
    ax.plot(grid, densities.mean(axis=0), color=_MODEL, linewidth=1.5)
    ax.set_ylim(bottom=0)


def _shades(fit: MixtureEstimator) -> dict[float, float]:
    """The regions that can be drawn. One that reaches into a flat background has no definite edge."""
    return {
        share: shade for share, shade in _REGIONS.items() if share == 0.5 or share < 1 - fit.mixture_.background_weight
    }


def _regions(ax: Axes, scene: Scene, x: int, y: int) -> None:
    """Highest-density regions. Their levels are quantiles of the density of simulated rows (Hyndman 1996)."""
    across, up = np.meshgrid(scene.grid(x, 90), scene.grid(y, 90))
    simulated = predictive_rows(scene.fit.mixture_.continuous, 4000, generator(0))[0][:, [x, y]]
    points = np.concatenate([np.column_stack([across.ravel(), up.ravel()]), simulated])
    surface, sampled = np.split(marginal_densities(scene.fit, [x, y], points, 100).mean(axis=0), [across.size])
    top = 2 * max(surface.max(), sampled.max())
    regions = _shades(scene.fit)
    levels, first = np.unique(np.quantile(sampled, [1 - share for share in regions]) / top, return_index=True)
    shades = [(_MODEL, shade) for shade in np.array(list(regions.values()))[first]]
    ax.contourf(across, up, surface.reshape(across.shape) / top, [*levels, 1], colors=shades)
    cells = scene.values
    area, many = np.clip(80 / len(cells) ** 0.5, 1, 6), len(cells) > 500
    ax.scatter(
        cells[:, x], cells[:, y], area, INK, linewidths=0, alpha=min(0.6, 14 / len(cells) ** 0.5), rasterized=many
    )


def density(
    fit: Any,
    X: Any = None,
    columns: Columns = None,
    *,
    ci_prob: float = 0.95,
    sample_weight: Any = None,
    ax: Target = None,
) -> Figure:
    """The fitted density: a curve over one column's histogram, regions for two columns, and a matrix for more.

    A Bayesian density averages over draws of every count, and its curves have a pointwise credible band of
    probability `ci_prob`. The other arguments are those of `classification`.
    """
    scene = Scene.of(fit, X, columns, sample_weight=sample_weight)
    ci_prob = check_number("ci_prob", ci_prob, 0, 1)
    canvas, keys = scene.canvas(ax), []
    for panel, x, y in scene.panels(canvas):
        _curve(panel, scene, x, ci_prob) if y is None else _regions(panel, scene, x, y)
    if len(scene.columns) != 2:
        keys += [Patch(color=PALE, label="data"), key("fitted density", color=_MODEL, linestyle="-")]
        if scene.fit.mixture_.n_draws > 1:
            keys.append(Patch(color=_MODEL, alpha=0.25, linewidth=0, label=f"{level(ci_prob)} credible band"))
    if len(scene.columns) > 1:
        for share, shade in reversed(_shades(scene.fit).items()):
            keys.append(Patch(color=_MODEL, alpha=shade, linewidth=0, label=f"densest {level(share)}"))
    return canvas.finish(f"Density: {scene.fit.describe()}", [scene.fit], keys)


def _replicates(scene: Scene, count: int, rng: np.random.Generator) -> np.ndarray:
    """Simulated tables (count, n, columns shown), with the missing cells of the real one."""
    draws = scene.fit.mixture_.thinned(count).marginal(scene.columns)
    tables = [simulate(draws, number % draws.n_draws, len(scene.values), rng)[0] for number in range(count)]
    return np.where(np.isnan(scene.values[:, scene.columns]), np.nan, tables)


def predictive_check(
    fit: Any,
    X: Any = None,
    columns: Columns = None,
    *,
    ci_prob: float = 0.95,
    n_replicates: int = 200,
    random_state: Any = 0,
    sample_weight: Any = None,
    ax: Target = None,
) -> Figure:
    """Each column's histogram against the range of histograms of tables simulated from the fit.

    A Bayesian fit simulates each table from another posterior draw, and EM all of them from its estimate. Up to 12
    columns are shown. The other arguments are those of `classification`.
    """
    scene = Scene.of(fit, X, columns, MAX_CHOSEN, sample_weight=sample_weight)
    ci_prob = check_number("ci_prob", ci_prob, 0, 1)
    tables = _replicates(scene, check_integer("n_replicates", n_replicates, 2), generator(random_state))
    canvas = Canvas.wrapped(ax, len(scene.columns))
    for j, (x, panel) in enumerate(zip(scene.columns, canvas.axes.flat, strict=False)):
        edges = bin_edges(scene.values[:, x])
        edges = np.concatenate([[2 * edges[0] - edges[1]], edges, [2 * edges[-1] - edges[-2]]])
        counts = np.array([np.histogram(table[:, j], edges)[0] for table in tables])
        lower, upper = np.quantile(counts, tails(ci_prob), axis=0)
        panel.stairs(upper, edges, baseline=lower, fill=True, color=_MODEL, alpha=0.25, linewidth=0)
        panel.stairs(counts.mean(axis=0), edges, baseline=None, color=_MODEL)
        observed = np.histogram(scene.values[:, x], edges)[0]
        panel.plot((edges[1:] + edges[:-1]) / 2, observed, "o", color=INK, markersize=3, clip_on=False)
        scene.label(panel, x, None, 25)
        panel.set(ylabel="rows", ylim=(0, None))
    canvas.notes += scene.notes
    keys = [
        key("data", marker="o", markersize=3),
        key("simulated, mean", color=_MODEL, linestyle="-"),
        Patch(color=_MODEL, alpha=0.25, linewidth=0, label=f"simulated, {level(ci_prob)}"),
    ]
    kind = "Posterior predictive" if scene.fit.mixture_.n_draws > 1 else "Predictive"
    return canvas.finish(f"{kind} check: {scene.fit.describe()}", [scene.fit], keys)
