"""Galaxies: the posterior of the number of clusters, and how much it owes to the prior.

With 82 velocities the count is not settled by the data. The second prior is that of Wade and Ghahramani (2018), which
welcomes small clusters. The count moves a great deal, and the best partition stays. Writes galaxies.png.
"""

import pandas as pd
from matplotlib.figure import Figure

import bayesmix as bm

X = bm.datasets.load_galaxies().data / 1000  # In 1000 km/s.
velocity = X["velocity"]

fits = {
    "default": bm.BayesianGaussianMixture(random_state=0).fit(X),
    "published": bm.BayesianGaussianMixture(
        30,
        weight_concentration_prior=(1, 1),
        mean_prior=velocity.mean(),
        mean_precision_prior=0.5,
        degrees_of_freedom_prior=4,
        covariance_prior=2 * velocity.var(),
        random_state=0,
    ).fit(X),
}
counts = pd.DataFrame({name: fit.n_clusters_proba_ for name, fit in fits.items()}).fillna(0).sort_index()
print(counts.head(10).round(2))

figure = Figure(figsize=(11, 7), layout="constrained")
for (name, fit), (left, right) in zip(fits.items(), figure.subplots(2, 2), strict=True):
    print(f"\nUnder the {name} prior\n{fit.partition()}")
    bm.plots.n_clusters(fit, prior=True, ax=left)
    bm.plots.density(fit, ax=right)
    left.set_ylabel(f"probability, {name} prior")
figure.savefig("galaxies.png")
