"""Iris: EM against Bayes.

BIC merges the two species that overlap. The posterior says how probable each count is, and how far the membership of
each flower can be trusted. Writes iris.png and iris-membership.png.
"""

import bayesmix as bm

iris = bm.datasets.load_iris()
X = iris.data

search = bm.select(X, random_state=0)
bayes = bm.BayesianGaussianMixture(random_state=0).fit(X)
print(search, bayes.n_clusters_proba_, bayes.diagnose(), sep="\n\n", end="\n\n")

# EM's best model with three components joins in, so that like is also compared with like.
three = search.model(search.wide().loc[3].idxmin(), 3)
comparison = bm.compare(X, em3=three, bayes=bayes, em=search.best, known=iris.target)
print(comparison)

bm.plots.side_by_side(comparison).savefig("iris.png")
bm.plots.membership(bayes, em=three).savefig("iris-membership.png")
