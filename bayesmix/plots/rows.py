"""How sure the fit is of single rows and of pairs of rows."""

from typing import Any

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from bayesmix.bayes.estimator import BayesianGaussianMixture
from bayesmix.comparison.clusterings import Clustering, read_mixture
from bayesmix.comparison.confidence import counterparts
from bayesmix.core.arguments import check_integer
from bayesmix.core.display import counted, level
from bayesmix.em.estimator import GaussianMixture
from bayesmix.em.resampling import Bootstrap
from bayesmix.mixture.components import NO_CLUSTER, component_name
from bayesmix.plots.canvas import INK, Canvas, Target, color, key, literal, marker
from bayesmix.plots.scene import Scene, fitted

MAX_SEARCHED = 20_000  # Rows among which the most uncertain are sought.


def most_uncertain(values: np.ndarray, certainty: np.ndarray, count: int) -> np.ndarray:
    """The positions of the least certain rows that have an observed cell."""
    order = np.argsort(certainty, kind="stable")
    return order[~np.isnan(values).all(axis=1)[order]][:count]


def _matching_probabilities(own: Clustering, other: Clustering, rows: np.ndarray) -> np.ndarray:
    """Another fit's probability of each row's cluster, or NaN where the two fits do not divide the rows alike.

    The other's clusters count together where they split one of this fit's. Where they merge it with a neighbour, they
    give it no probability. Nor do they where they put the row in a cluster that this fit lacks, such as one that lies
    between two of its own: the little that is left would read as a verdict against the row's cluster.
    """
    assert other.probabilities is not None
    # A last line and a last column stand for the background, where the label -1 finds them.
    parts = np.pad(counterparts(own, other), (0, 1))
    lacks_background = other.probabilities.shape[1] == len(other.names)
    parts[NO_CLUSTER, NO_CLUSTER] = not lacks_background and (own.labels == NO_CLUSTER).any()
    probabilities = np.pad(other.probabilities[rows], ((0, 0), (0, int(lacks_background))))
    is_shared = parts.sum(axis=0) > 1
    is_matched = parts.any(axis=1) & ~(parts & is_shared).any(axis=1)
    is_paired = parts[is_matched & (parts.sum(axis=1) == 1)].any(axis=0)
    ours, theirs = own.labels[rows], other.labels[rows]
    is_comparable = is_matched[ours] & (parts[ours, theirs] | is_paired[theirs])
    return np.where(is_comparable, (probabilities * parts[ours]).sum(axis=1), np.nan)


def membership(
    fit: Any, X: Any = None, *, n_rows: int = 20, ci_prob: float = 0.95, em: Any = None, ax: Target = None
) -> Figure:
    """The most uncertain rows, each with the probability of its own cluster and the interval of that.

    Parameters
    ----------
    fit : BayesianGaussianMixture or Bootstrap
    X : (n, d) array or DataFrame, optional
        By default the fitted rows. Of more than 20,000, a random sample is searched.
    n_rows : int
    ci_prob : float
    em : GaussianMixture or Search, optional
        A fit whose probability of the matching cluster is marked.
    ax : Axes, Figure or SubFigure, optional
    """
    if not isinstance(fit, BayesianGaussianMixture | Bootstrap):
        raise TypeError("Intervals need a Bayesian fit, or for EM the result of bootstrap(fit, X).")
    scene = Scene.of(fit, fit.rows if X is None and isinstance(fit, Bootstrap) else X, None, 0, most_rows=MAX_SEARCHED)
    own, fits = scene.clustering, [scene.fit]
    rows = most_uncertain(scene.values, own.certainty, check_integer("n_rows", n_rows, 1, 200))
    if not len(rows):
        raise ValueError("No row has an observed cell.")
    labels, places = own.labels[rows], np.arange(len(rows))
    bounds = fit.membership(scene.table.iloc[rows], ci_prob)[["lower", "upper"]].to_numpy()
    lower, upper = bounds.reshape(len(rows), -1, 2)[places, labels].T
    canvas, keys = Canvas(ax, size=(6.8, 1.6 + 0.2 * len(rows))), []
    for k in np.unique(labels):
        here = labels == k
        style: dict[str, Any] = {"color": color(k), "marker": marker(k), "clip_on": False}
        canvas.ax.hlines(places[here], lower[here], upper[here], color=color(k), linewidth=2, alpha=0.6)
        canvas.ax.plot(own.certainty[rows][here], places[here], linestyle="none", **style)
        keys.append(key(component_name(k), **style))
    if em is not None:
        fits.append(fitted(em, GaussianMixture))
        marks = _matching_probabilities(own, read_mixture(fits[1], scene.table), rows)
        keys += canvas.ax.plot(marks, places, "|", color=INK, markersize=9, markeredgewidth=1.5, label="EM")
        keys[-1].set_clip_on(False)
        if np.isnan(marks).any():
            canvas.notes.append("Rows without a mark lie where EM's clusters do not match these.")
    canvas.ax.set_yticks(places, [literal(label, 24) for label in scene.index[rows]], fontsize="small")
    kind = "bootstrap" if isinstance(fit, Bootstrap) else "credible"
    canvas.ax.set_xlabel(f"probability of the row's cluster, with {level(ci_prob)} {kind} interval")
    canvas.ax.set(xlim=(0, 1), ylim=(len(rows) - 0.4, -0.6), ylabel=literal(scene.index.name or "row"))
    canvas.ax.grid(axis="x", color="#EEEEEE")
    canvas.ax.set_axisbelow(True)
    canvas.notes += scene.notes
    return canvas.finish(f"The {counted(len(rows), 'most uncertain row')}", fits, keys)


def similarity(
    fit: BayesianGaussianMixture, X: Any = None, *, max_rows: int = 500, random_state: Any = 0, ax: Target = None
) -> Figure:
    """The posterior probability that two rows share a cluster, over draws of every count.

    The rows are in order of cluster, and within it the surest come first. Of more than `max_rows`, a random sample is
    shown.
    """
    model = fitted(fit, BayesianGaussianMixture)
    scene = Scene.of(model, X, None, 0, most_rows=check_integer("max_rows", max_rows, 2, 5000))
    order = np.lexsort([-scene.clustering.certainty, scene.clustering.labels])
    matrix, labels = (
        model.similarity_matrix(scene.table.iloc[order], random_state=random_state),
        scene.clustering.labels,
    )
    canvas, n = Canvas(ax, size=(6.4, 5.4)), len(order)
    image = canvas.ax.imshow(matrix, cmap="bone_r", vmin=0, vmax=1, extent=(0, n, n, 0), interpolation="nearest")
    strip, width = np.array([to_rgb(color(k)) for k in labels[order]]), n / 30
    canvas.ax.imshow(strip[None], extent=(0, n, -width / 4, -width), interpolation="nearest")
    canvas.ax.imshow(strip[:, None], extent=(-width, -width / 4, n, 0), interpolation="nearest")
    canvas.ax.set(xlim=(-width, n), ylim=(n, -width), xticks=[], yticks=[], xlabel=f"{counted(n, 'row')}, by cluster")
    canvas.ax.spines[:].set_visible(False)
    scale = canvas.ax.inset_axes((1.05, 0, 0.04, 0.5))
    canvas.ax.figure.colorbar(image, cax=scale, label="probability")
    canvas.notes += scene.notes
    keys = [Patch(color=color(k), label=component_name(k)) for k in np.unique(labels)[:10]]
    return canvas.finish("Do two rows share a cluster?", [model], keys)
