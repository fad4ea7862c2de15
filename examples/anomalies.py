"""Anomalies: faulty readings among the eruptions of Old Faithful.

Plain Gaussians stretch to cover stray rows, or spend a component on them. A uniform noise component takes them up, and
also estimates their share. `outliers` flags a share that you choose, here or in new rows. Writes anomalies.png.
"""

import numpy as np
import pandas as pd

import bayesmix as bm

real = bm.datasets.load_faithful().data
faults = pd.DataFrame(np.random.default_rng(0).uniform([0, 20], [8, 130], (15, 2)), columns=real.columns)
X = pd.concat([real, faults], ignore_index=True)
faulty = pd.Series(X.index >= len(real), name="faulty")

plain = bm.select(X, range(1, 5), "VVV", random_state=0).best
robust = bm.select(X, range(1, 5), "VVV", noise=True, random_state=0).best
print(f"BIC {plain.bic():.1f} without noise and {robust.bic():.1f} with it (lower is better)")
print(f"Estimated share of noise {robust.noise_weight_:.1%}; share of faults {faulty.mean():.1%}\n")

noise, flagged = robust.predict(X) == -1, robust.outliers(X, contamination=0.05)
print(pd.crosstab(faulty, noise, colnames=["labelled noise"]), end="\n\n")
print(pd.crosstab(faulty, flagged, colnames=["lowest 5% of density"]), end="\n\n")

new = pd.DataFrame({"eruptions": [4.4, 2.0, 1.8], "waiting": [80.0, 55.0, 95.0]})
new["anomalous"] = robust.outliers(new, contamination=0.05)
print(new)

bm.plots.side_by_side(bm.compare(X, robust=robust, plain=plain, folds=None)).savefig("anomalies.png")
