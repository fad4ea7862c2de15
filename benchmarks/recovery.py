"""Known groups under default settings, beside mclust's: ``python -m benchmarks.recovery [CSV ...]``.

It needs ``Rscript`` with mclust on the PATH. A CSV file adds a case, with its groups in a column named ``label``.
"""

import sys
import tempfile
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from benchmarks.common import output, show

MCLUST = "suppressMessages(library(mclust)); set.seed(1); cat(Mclust(read.csv(commandArgs(TRUE)[1]))$classification)"
# Data that ship with mclust, as R expressions with the groups first. They played no part in choosing the defaults.
HELD_OUT = {
    "diabetes": "diabetes",
    "thyroid": "thyroid",
    "wdbc": 'wdbc[c("Diagnosis", "Texture_mean", "Area_extreme", "Smoothness_extreme")]',
}


def cases() -> dict[str, tuple[pd.DataFrame, pd.Series]]:
    """Complete rows and their groups, by name."""
    bundled = {name: getattr(bm.datasets, f"load_{name}")() for name in ("iris", "banknotes", "penguins")}
    bundled["wine"] = load_wine(as_frame=True)
    found = {name: (data.data.dropna(), data.target[data.data.dropna().index]) for name, data in bundled.items()}
    for path in map(Path, sys.argv[1:]):
        table = pd.read_csv(path)
        found[path.stem] = table.drop(columns="label"), table["label"]
    for name, expression in HELD_OUT.items():
        script = f'data({name}, package = "mclust"); write.csv({expression}, row.names = FALSE)'
        table = pd.read_csv(StringIO(output("Rscript", "-e", script)))
        found[f"{name} (held out)"] = table.iloc[:, 1:], table.iloc[:, 0]
    return found


def main() -> None:
    """Print a Markdown table."""
    lines, scores = [], []
    for name, (X, known) in cases().items():
        with tempfile.TemporaryDirectory() as folder:
            X.to_csv(f"{folder}/rows.csv", index=False)
            theirs = output("Rscript", "-e", MCLUST, f"{folder}/rows.csv").split()
        fit = bm.BayesianGaussianMixture(random_state=0).fit(X)
        scores.append([adjusted_rand_score(known, labels) for labels in (fit.predict(X), theirs)])
        counts = [str(known.nunique()), str(fit.n_clusters_), str(len(set(theirs)))]
        lines.append([name, *counts, *(f"{score:.2f}" for score in scores[-1]), "yes" if fit.converged_ else "no"])
    lines.append(["Mean", "", "", "", *(f"{score:.3f}" for score in np.mean(scores, axis=0)), ""])
    show("Recovery", ["Data", "Groups", "Our count", "mclust's", "Our ARI", "mclust's", "Converged"], lines)


if __name__ == "__main__":
    main()
