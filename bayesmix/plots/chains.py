"""ArviZ's trace and rank plots, of the quantities that tell whether a mixture's chains agree."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesmix.bayes.estimator import BayesianGaussianMixture
from bayesmix.core.isolation import ignoring_warnings
from bayesmix.plots.canvas import INK, Canvas, Target, key
from bayesmix.plots.scene import fitted

_COUNT = "number of clusters"
_CHAIN_COLORS = ("#332288", "#88CCEE", "#CC6677", "#DDCC77", "#117733", "#AA4499")  # Paul Tol's; not the clusters'.


def _quantities(fit: BayesianGaussianMixture) -> xr.Dataset:
    """The count, the log-likelihood and the two largest weights, whose meaning does not change with the count."""
    posterior = fit.idata_["posterior"].to_dataset()
    quantities = {_COUNT: posterior["n_clusters"], "log-likelihood": fit.idata_["sample_stats"]["total_log_likelihood"]}
    ordered = np.sort(posterior["weights"].to_numpy(), axis=-1)
    for place, name in enumerate(["largest weight", "second largest weight"][: 2 * (fit.n_clusters_ > 1)]):
        quantities[name] = posterior["n_clusters"].copy(data=ordered[..., -1 - place])
    return xr.Dataset(quantities)


def _draw(
    plot: Callable[..., Any], fit: BayesianGaussianMixture, data: xr.Dataset, ax: Target, **options: Any
) -> Canvas:
    """Let ArviZ draw on panels of ours, since it would make its own through pyplot."""
    from arviz_plots import PlotCollection

    canvas = Canvas.wrapped(ax, len(data), (4.0, 2.1))
    panels = xr.Dataset({name: np.array(panel, object) for name, panel in zip(data, canvas.axes.flat, strict=False)})
    colors = np.resize(_CHAIN_COLORS, data.sizes["chain"]).tolist()
    aesthetics = {"color": ["chain"], "overlay": ["chain"]}
    viz = xr.DataTree.from_dict({"/": xr.Dataset({"figure": np.array(canvas.ax.figure, object)}), "plot": panels})
    collection = PlotCollection(data, viz, aes=aesthetics, backend="matplotlib", color=colors)
    tree = xr.DataTree.from_dict({"posterior": data, "sample_stats": fit.idata_["sample_stats"].to_dataset()})
    plot(tree, plot_collection=collection, **options)
    for panel in canvas.axes.flat:
        panel.title.set_fontsize("medium")
        panel.xaxis.label.set_fontsize("small")
    return canvas


def _keys(chains: int) -> list[Any]:
    return [key(f"chain {c}", color=tint, linestyle="-") for c, tint in zip(range(chains), _CHAIN_COLORS, strict=False)]


def trace(fit: BayesianGaussianMixture, *, ax: Target = None) -> Figure:
    """Each chain's count, log-likelihood and largest weights by draw, with divergences as ticks; for ADVI, the ELBO."""
    from arviz_plots import plot_trace

    model = fitted(fit, BayesianGaussianMixture)
    if model.approximate_:
        canvas, path = Canvas(ax, size=(6.4, 3.4)), model.idata_["variational"]["elbo_path"]
        canvas.ax.plot(path["step"], path, color=INK, marker=".")
        canvas.ax.set(xlabel="step", ylabel="ELBO")
        return canvas.finish("The ELBO of ADVI's best start", [model])
    data = _quantities(model)
    canvas = _draw(plot_trace, model, data, ax, visuals={"trace": {"width": 0.5, "alpha": 0.8}})
    canvas.ax.yaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    return canvas.finish("Traces", [model], _keys(data.sizes["chain"]))


def ranks(fit: BayesianGaussianMixture, *, ax: Target = None) -> Figure:
    """How far each chain's ranks are from uniform, for the log-likelihood and the largest weights.

    Chains that agree stay inside the envelope (Saeilynoja, Buerkner and Vehtari 2022). The count has too many ties.
    """
    from arviz_plots import plot_rank

    model = fitted(fit, BayesianGaussianMixture)
    if model.approximate_ or model.idata_["posterior"].sizes["chain"] < 2:
        raise ValueError("Ranks compare chains, so they need a NUTS fit with two or more. For ADVI, see trace(fit).")
    data = _quantities(model).drop_vars(_COUNT)
    with ignoring_warnings(FutureWarning):  # Of ArviZ's own use of xarray.
        canvas = _draw(plot_rank, model, data, ax, method="envelope")
    title = "Ranks by chain" if len(data) > 1 else "Ranks of the log-likelihood by chain"
    return canvas.finish(title, [model], _keys(data.sizes["chain"]))
