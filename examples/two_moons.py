"""Two moons: a good density, and a poor clustering.

A mixture follows each curved group with a chain of Gaussians. It then predicts and simulates new rows well, but its
components are not the groups. DBSCAN finds those, and has no density. Writes moons-density.png and moons.png.
"""

from sklearn.cluster import DBSCAN
from sklearn.datasets import make_moons

import bayesmix as bm

X, moons = make_moons(300, noise=0.06, random_state=0)

search = bm.select(X, range(1, 17), ["EEV", "VVV"], random_state=0)
print(search, end="\n\n")

# Homogeneity asks whether each cluster lies in one moon, and completeness whether each moon lies in one cluster.
comparison = bm.compare(X, mixture=search.best, two=search.model("VVV", 2), dbscan=DBSCAN(0.15), known=moons)
print(comparison.recovery.round(3), comparison.predictive.round(1), sep="\n\n")

bm.plots.density(search.best, X).savefig("moons-density.png")
bm.plots.side_by_side(comparison).savefig("moons.png")
