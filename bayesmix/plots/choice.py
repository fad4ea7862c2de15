"""How many clusters: the criterion's curves, the count's posterior, and the weights."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from bayesmix.bayes.estimator import BayesianGaussianMixture
from bayesmix.core.arguments import check_number, tails
from bayesmix.core.display import counted, level
from bayesmix.em.estimator import GaussianMixture
from bayesmix.em.resampling import Bootstrap
from bayesmix.em.search.result import Search
from bayesmix.mixture.components import BACKGROUND_NAME, NO_CLUSTER
from bayesmix.mixture.structures import resolve
from bayesmix.plots.canvas import COLORS, GREY, INK, MARKERS, PALE, Canvas, Target, color
from bayesmix.plots.scene import Scene, fitted

_FORMS = ("II", "EI", "VI", "EE", "VE", "EV", "VV")  # Shape and orientation, which set a curve's colour.
_BAR = "#5B6B7F"


def criteria(search: Search, criterion: str | None = None, *, within: float | None = None, ax: Target = None) -> Figure:
    """A criterion against the number of components, with a curve for each structure and a ring on the lowest.

    Parameters
    ----------
    search : Search
    criterion : {"bic", "icl", "aic", "sabic"}, optional
        By default the search's own.
    within : float, optional
        Show only values this close to the lowest; ``inf`` shows all. By default the far ones are cut off if they would
        flatten the rest.
    ax : Axes, Figure or SubFigure, optional
    """
    if not isinstance(search, Search):
        raise TypeError(f"criteria needs the result of select(X); got {type(search).__name__}.")
    wide, name = search.wide(criterion), criterion or search.criterion
    best, canvas = search.top(1, name).iloc[0], Canvas(ax, size=(6.8, 4.4))
    keys: list[Artist] = []
    for code, values in wide.dropna(axis=1, how="all").items():
        structure = resolve(code, len(search.best.header_.names))
        form, equal = _FORMS.index(structure.shape + structure.orientation), structure.volume == "E"
        style: dict[str, Any] = {
            "color": COLORS[form],
            "marker": MARKERS[form],
            "markerfacecolor": "white" if equal else None,
        }
        keys += canvas.ax.plot(values, "--" if equal else "-", label=code, linewidth=1.1, markersize=4.5, **style)
    canvas.ax.plot(best["n_components"], best[name], "o", color=INK, markersize=13, fillstyle="none")
    canvas.ax.set(xlabel="components", ylabel=f"{name.upper()} (lower is better)")
    canvas.ax.xaxis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1))
    behind = wide.to_numpy() - best[name]
    if within is None:
        within = max(100, round(np.nanmedian(behind), -1))
        within = within if np.nanmax(behind) > 2 * within else np.inf
    if within != np.inf:
        canvas.ax.set_ylim(best[name] - check_number("within", within) / 15, best[name] + within)
        canvas.notes.append(f"Values more than {within:,.4g} above the lowest are off the top.")
    if failed := int(search.table[name].isna().sum()):
        canvas.notes.append(f"{failed} of {len(search.table)} models could not be fitted.")
    if search.cut_short:
        canvas.notes.append("The time limit cut the search short.")
    title = f"Lowest {name.upper()}: {best['covariance_type']} with {counted(best['n_components'], 'component')}"
    return canvas.finish(title, legend=keys)


def n_clusters(fit: BayesianGaussianMixture, *, em: Any = None, prior: bool = False, ax: Target = None) -> Figure:
    """The posterior of the number of clusters, with the choice of the EM fit `em`, and with the `prior` if asked."""
    model, canvas = fitted(fit, BayesianGaussianMixture), Canvas(ax, size=(6.4, 3.4))
    posterior, hatch = model.n_clusters_proba_, "//" * model.approximate_
    bars = canvas.ax.bar(posterior.index, posterior, 0.7, color=_BAR, edgecolor="white", hatch=hatch, label="posterior")
    if len(posterior) <= 12:
        texts = [">0.99" if p > 0.99 else "<0.01" * (not prior) if p < 0.01 else f"{p:.2f}" for p in posterior]
        canvas.ax.bar_label(bars, texts, padding=2, fontsize="small")
    keys: list[Any] = [bars]
    counts, others = list(posterior.index), []
    if prior:
        before = model.n_clusters_prior(model.idata_["observed_data"].sizes["row"])
        keys += canvas.ax.plot(before, "o:", color=INK, markerfacecolor="white", label="prior")
        counts += list(before.index[before > 0.01])
    if em is not None:
        others = [fitted(em, GaussianMixture)]
        counts.append(others[0].n_clusters_)
        keys += canvas.ax.plot(counts[-1], 1.12, "v", color=INK, markersize=8, label="EM's choice")
    limits = max(min(counts) - 1, 1) - 0.6, max(counts) + 1.6
    canvas.ax.set(xlabel="clusters", ylabel="probability", xlim=limits)
    top = 1.18 * max(posterior.max(), before.max() if prior else 0)
    canvas.ax.set_ylim(0, 1.04 * top)
    canvas.ax.set_yticks([tick for tick in canvas.ax.get_yticks() if tick <= min(top, 1.001)])
    if others:
        keys[-1].set_ydata([0.98 * top])
    canvas.ax.xaxis.set_major_locator(MaxNLocator(15, integer=True))
    return canvas.finish("Posterior of the number of clusters", [model, *others], keys * (len(keys) > 1))


def weights(fit: Any, *, ci_prob: float = 0.95, like: Any = None, X: Any = None, ax: Target = None) -> Figure:
    """The weights in decreasing order, with intervals from a Bayesian fit or a bootstrap.

    A Bayesian fit shows every component given its most probable count, so the surplus ones are seen to shrink.
    `like` is another fit whose colours the matching clusters take; matching needs `X` unless `fit` is Bayesian.
    """
    model, canvas = fitted(fit), Canvas(ax, size=(6.4, 3.4))
    count, heights, levels = model.n_clusters_, model.weights_, tails(ci_prob)
    styles = range(count) if like is None else Scene.of(model, X, None, 0).styles(like)
    colors = [*map(color, styles), *[PALE] * (len(heights) - count)]
    draws, note = (
        model.mixture_,
        f"Posterior means and {level(ci_prob)} credible intervals, given {counted(count, 'cluster')}.",
    )
    if isinstance(fit, Bootstrap):
        draws, note = fit.mixture, f"Estimates and {level(ci_prob)} bootstrap intervals."
    canvas.ax.bar(range(len(heights)), heights, 0.7, color=colors)
    if draws.n_draws > 1:
        canvas.notes.append(note)
        bounds = np.quantile(draws.weights[draws.counts == count], levels, axis=0)
        canvas.ax.vlines(range(len(heights)), *bounds, color=INK)
        canvas.ax.plot(bounds.T, "_", color=INK, clip_on=False)
    keys, first = [], 0
    if model.mixture_.background:
        canvas.ax.bar(NO_CLUSTER, model.mixture_.background_weight, 0.7, color=GREY)
        keys, first = [Patch(color=GREY, label=BACKGROUND_NAME)], NO_CLUSTER
    canvas.ax.set(xlabel="component", ylabel="weight", ylim=(0, None))
    canvas.ax.set_xticks(range(first, len(heights), 1 + len(heights) // 21))
    return canvas.finish(f"Weights: {model.describe()}", [model], keys)
