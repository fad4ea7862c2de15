"""Every plot. Each returns its matplotlib figure, and leaves pyplot and the global style alone.

A notebook shows the figure, and ``savefig`` writes it. To draw on axes of your own, pass them as ``ax``; a plot with
several panels takes a figure or subfigure there. For a window, pass ``ax=plt.figure()`` and call ``plt.show()``.
"""

from bayesmix.plots.chains import ranks, trace
from bayesmix.plots.choice import criteria, n_clusters, weights
from bayesmix.plots.classes import classification, side_by_side, uncertainty
from bayesmix.plots.densities import density, predictive_check
from bayesmix.plots.profiles import levels, profile
from bayesmix.plots.rows import membership, similarity

__all__ = [
    "classification",
    "criteria",
    "density",
    "levels",
    "membership",
    "n_clusters",
    "predictive_check",
    "profile",
    "ranks",
    "side_by_side",
    "similarity",
    "trace",
    "uncertainty",
    "weights",
]
