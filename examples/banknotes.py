"""Swiss banknotes: are two clusters or three the more stable?

The notes are genuine or counterfeit, yet BIC prefers a third cluster. Refitting to resampled rows shows which clusters
come back: Hennig (2007) calls one recovered at a Jaccard similarity above 0.75. Writes banknotes.png.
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
print("", comparison.crosstab("known", "three"), comparison.predictive.round(1), sep="\n\n")

bm.plots.side_by_side(comparison).savefig("banknotes.png")
