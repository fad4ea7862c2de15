"""Rows by their cluster: classification, uncertainty, and fits beside each other."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy import stats

from bayesmix.comparison.clusterings import UNLABELLED, caveat_of, is_mixture, method_of
from bayesmix.comparison.confidence import counterparts
from bayesmix.comparison.fits import Comparison
from bayesmix.core.arguments import check_number
from bayesmix.core.display import counted, level
from bayesmix.mixture.components import NO_CLUSTER, component_name
from bayesmix.mixture.predictor import Predictor
from bayesmix.plots.canvas import ALARM, GREY, INK, Canvas, Target, cluster_label, color, key, literal, marker
from bayesmix.plots.scene import MAX_POINTS, Columns, Scene, bin_edges, some_rows

_MAX_KEYS = 30


def _area(n: int, panels: int = 1) -> float:
    """The area of a marker, which shrinks as the rows and the panels grow in number."""
    return float(np.clip(420 / np.sqrt(n), 4, 26) * (1 if panels == 1 else 0.55))


def _points(ax: Axes, x: np.ndarray, y: np.ndarray, styles: np.ndarray, areas: Any) -> None:
    """A marker for each row, in the style of its cluster."""
    areas = np.broadcast_to(areas, x.shape)
    for style in np.unique(styles[styles != UNLABELLED]):
        rows, edge = styles == style, 0.8 * (style == NO_CLUSTER)
        options = {"marker": marker(style), "linewidths": edge, "alpha": 0.75, "rasterized": len(x) > 1000}
        ax.scatter(x[rows], y[rows], areas[rows], color(style), **options)


def _histogram(ax: Axes, values: np.ndarray, styles: np.ndarray) -> None:
    """Each cluster's part of the density of one column."""
    edges, shown = bin_edges(values), ~np.isnan(values) & (styles != UNLABELLED)
    for style in np.unique(styles[shown]):
        heights = np.histogram(values[shown & (styles == style)], edges)[0] / np.diff(edges) / shown.sum()
        ax.stairs(heights, edges, fill=True, color=color(style), alpha=0.4, linewidth=0)


def _components(ax: Axes, scene: Scene, x: int, y: int | None, styles: np.ndarray, coverage: float) -> None:
    """Each cluster's ellipse, bent by any powers, or for one column its weighted density."""
    estimate = scene.fit.clusters().mean().with_background(None).marginal([x] if y is None else [x, y])
    angles, tail = np.linspace(0, 2 * np.pi, 100), scene.fit.tail_degrees_
    radius = np.sqrt(stats.chi2.ppf(coverage, 2) if tail == np.inf else 2 * stats.f.ppf(coverage, 2, tail))
    for k, style in enumerate(styles):
        own = estimate.take(slice(None), [k])
        if y is None:
            grid = scene.grid(x, 400)
            curve: Any = grid, np.exp(Predictor(own).log_density(grid[:, None]))
        else:
            circle = radius * np.column_stack([np.cos(angles), np.sin(angles)])
            curve = own.means[0, 0] + circle @ np.linalg.cholesky(own.covariances[0, 0]).T
            curve = (own.powers.inverse(curve) if own.powers else curve).T
        ax.plot(*curve, color=color(style), linewidth=1.4)


def _styles_of_rows(scene: Scene, styles: np.ndarray) -> np.ndarray:
    return np.append(styles, NO_CLUSTER)[scene.clustering.labels]


def _keys(numbers: Any, styles: Any, has_background: bool, fit: Any = None) -> list[Line2D]:
    keys = [key(cluster_label(k, fit), color=color(s), marker=marker(s)) for k, s in zip(numbers, styles, strict=True)]
    keys = keys[:_MAX_KEYS]
    if has_background:
        keys.append(key(component_name(NO_CLUSTER), color=GREY, marker=marker(NO_CLUSTER)))
    return keys


def classification(
    fit: Any,
    X: Any = None,
    columns: Columns = None,
    *,
    coverage: float = 0.9,
    like: Any = None,
    sample_weight: Any = None,
    ax: Target = None,
) -> Figure:
    """The rows by their most probable cluster, with each cluster's ellipse.

    One column gives a histogram with the clusters' densities, two give one panel, and more give a matrix.

    Parameters
    ----------
    fit : estimator or Search
        A Bayesian fit is drawn at its posterior means.
    X : (n, d) array or DataFrame
        By default the rows of a Bayesian fit. At most 5,000 are drawn, chosen at random.
    columns : names or positions, optional
        By default up to five that best separate the clusters.
    coverage : float
        The share of a cluster that its ellipse holds.
    like : estimator or Search, optional
        Another fit, whose colours the matching clusters take.
    sample_weight : (n,) array, optional
        The rows' weights, in proportion to which they are drawn.
    ax : Axes, Figure or SubFigure, optional
    """
    scene, coverage = Scene.of(fit, X, columns, sample_weight=sample_weight), check_number("coverage", coverage, 0, 1)
    canvas, styles = scene.canvas(ax), scene.styles(like)
    of_rows = _styles_of_rows(scene, styles)
    for panel, x, y in scene.panels(canvas):
        if y is None:
            _histogram(panel, scene.values[:, x], of_rows)
        else:
            _points(panel, scene.values[:, x], scene.values[:, y], of_rows, _area(len(of_rows), canvas.axes.size))
        _components(panel, scene, x, y, styles, coverage)
    canvas.notes[:0] = [f"Each ellipse holds {level(coverage)} of its cluster."] * (len(scene.columns) > 1)
    title = f"{counted(scene.fit.n_clusters_, 'cluster')}: {scene.fit.describe()}"
    return canvas.finish(
        title, [scene.fit], _keys(range(len(styles)), styles, (of_rows == NO_CLUSTER).any(), scene.fit)
    )


def uncertainty(
    fit: Any, X: Any = None, columns: Columns = None, *, like: Any = None, sample_weight: Any = None, ax: Target = None
) -> Figure:
    """Each row's uncertainty, which is one minus the probability of its own cluster: as size, or for one column height.

    The arguments are those of `classification`, but two columns are shown by default.
    """
    scene = Scene.of(fit, X, columns, 2, sample_weight=sample_weight)
    canvas, styles, doubt = scene.canvas(ax), scene.styles(like), 1 - scene.clustering.certainty
    of_rows, area = _styles_of_rows(scene, styles), _area(len(doubt), canvas.axes.size)
    for panel, x, y in scene.panels(canvas):
        if y is None:
            _points(panel, scene.values[:, x], doubt, of_rows, area)
            panel.set_ylim(-0.02, max(0.52, 1.04 * doubt.max()))
        else:
            _points(panel, scene.values[:, x], scene.values[:, y], of_rows, area * (0.35 + 16 * doubt))
    keys = _keys(range(len(styles)), styles, (of_rows == NO_CLUSTER).any(), scene.fit)
    if len(scene.columns) == 1:
        canvas.ax.set_ylabel("uncertainty")
    else:
        sizes = {value: np.sqrt(area * (0.35 + 16 * value)) for value in (0, 0.1, 0.4)}
        keys += [key(f"uncertainty {u}", marker="o", markersize=size, fillstyle="none") for u, size in sizes.items()]
    return canvas.finish(f"Uncertainty: {scene.fit.describe()}", [scene.fit], keys)


def _moved(comparison: Comparison) -> np.ndarray:
    """The rows that each fit places otherwise than the first does, beyond splitting or merging clusters, (n, fits)."""
    first, *_ = clusterings = comparison.clusterings.values()
    moved = np.zeros(comparison.labels.shape, bool)
    for column, own in zip(moved.T, clusterings, strict=True):
        both = (first.labels >= 0) & (own.labels >= 0)
        column[both] = ~counterparts(first, own)[first.labels[both], own.labels[both]]
    return moved


def side_by_side(
    comparison: Comparison, columns: Columns = None, *, coverage: float = 0.9, ax: Target = None
) -> Figure:
    """A panel for each fit of a comparison, such as EM beside Bayes, with matched clusters in one colour.

    A ring marks a row that a fit places otherwise than the first does, unless it only splits or merges clusters.
    `columns` are one or two.
    """
    if not isinstance(comparison, Comparison):
        raise TypeError(f"side_by_side needs the result of compare(X, ...); got {type(comparison).__name__}.")
    mixtures = list(filter(is_mixture, comparison.fits.values()))
    if not mixtures:
        raise ValueError("side_by_side needs a bayesmix fit among those compared.")
    scene = Scene.of(max(mixtures, key=lambda fit: fit.n_clusters_), comparison.frame, columns, 2)
    if len(scene.columns) > 2:
        raise ValueError("side_by_side shows one or two columns.")
    check_number("coverage", coverage, 0, 1)
    rows, differs = some_rows(len(comparison.labels), MAX_POINTS), _moved(comparison)
    labels, differs = comparison.labels.iloc[rows].to_numpy(int, na_value=UNLABELLED), differs[rows]
    canvas, names = Canvas.wrapped(ax, len(comparison.fits), (4.2, 3.3)), [scene.name(j) for j in scene.columns]
    cells, area = scene.values[:, scene.columns].T, _area(len(labels)) * 0.8
    for i, ((name, fit), panel) in enumerate(zip(comparison.fits.items(), canvas.axes.flat, strict=False)):
        if i:
            panel.sharex(canvas.ax)
            panel.sharey(canvas.ax)
        if len(cells) == 1:
            _histogram(panel, cells[0], labels[:, i])
            heights = np.zeros(len(labels))
        else:
            _points(panel, cells[0], heights := cells[1], labels[:, i], area)
        ring = {"facecolors": "none", "edgecolors": INK, "linewidths": 0.6, "clip_on": False}
        panel.scatter(cells[0][differs[:, i]], heights[differs[:, i]], 3.5 * area, **ring)
        if is_mixture(fit) and set(names) <= set(own := fit.header_.names):
            x, y = (*map(own.index, names), None)[:2]
            own_scene = replace(scene, fit=fit, values=fit.read_rows(comparison.frame.iloc[:MAX_POINTS])[0])
            _components(panel, own_scene, x, y, comparison.numbers[name], coverage)  # type: ignore[arg-type]
        scene.label(panel, scene.columns[0], scene.columns[1] if len(cells) > 1 else None, 28)
        caveat, count = caveat_of(fit), counted(comparison.overview["clusters"][name], "cluster")
        title = f"{literal(name, 24)}: {count}\n{'; '.join(filter(None, [method_of(fit), caveat]))}"
        panel.set_title(title, fontsize="medium", color=ALARM if "NOT" in caveat else INK)
    first, numbers = next(iter(comparison.fits)), comparison.matching.index
    keys = _keys(numbers, numbers, (labels == NO_CLUSTER).any())
    keys += [key(f"not as in\n{literal(first, 16)}", marker="o", markersize=9, fillstyle="none")] * bool(differs.any())
    canvas.notes += scene.notes + scene.missing_note()
    return canvas.finish("The fits side by side" if canvas.axes.size > 1 else title.replace("\n", ", "), (), keys)
