"""Stretched blobs: k-means against shrinking weights.

k-means is told that there are four groups, and still cuts across them, since it assumes spheres. The mixture is given
ten components, and the weights of those it does not need shrink away. Writes blobs.png and blobs-weights.png.
"""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

import bayesmix as bm

X, groups = make_blobs(400, centers=4, cluster_std=0.6, random_state=0)
X = X @ np.random.RandomState(13).randn(2, 2)

bayes = bm.BayesianGaussianMixture(10, random_state=0).fit(X)
print("Weights:", bayes.weights_.round(3), end="\n\n")

comparison = bm.compare(X, bayes=bayes, kmeans=KMeans(4, n_init=10, random_state=0), known=groups, loo=False)
print(comparison.recovery.round(3))

bm.plots.side_by_side(comparison).savefig("blobs.png")
bm.plots.weights(bayes).savefig("blobs-weights.png")
