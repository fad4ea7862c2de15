"""Swiss banknotes: are two clusters or three the more stable?

The notes are genuine or counterfeit, yet BIC prefers three clusters, because some counterfeits are unlike the rest.
Refitting to resampled rows shows which clusters come back: one counts as recovered at a Jaccard similarity above 0.75.
Writes banknotes.png.
"""

import bayesmix as bm

notes = bm.datasets.load_banknotes()
X = notes.data

search = bm.select(X, [2, 3], "VVE", random_state=0)
print(search.wide().round(1))

bootstraps = {}
for name, count in {"two": 2, "three": 3}.items():
    bootstraps[name] = bm.bootstrap(search.model("VVE", count), X, n_replicates=200, random_state=0)
    print(f"\nWith {name} clusters: {bootstraps[name]}")

comparison = bm.compare(X, bootstraps, known=notes.target)
for name in bootstraps:
    print(f"\n{comparison.crosstab('known', name)}")
print(f"\n{comparison.predictive.round(1)}")

bm.plots.side_by_side(comparison).savefig("banknotes.png")
