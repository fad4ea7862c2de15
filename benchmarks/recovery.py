"""Known groups under default settings, beside mclust's: ``python -m benchmarks.recovery [CSV ...]``.

It needs ``Rscript`` with mclust on the PATH. Each CSV file has its groups in a column named ``label``. Without any, the
cases are iris, banknotes, penguins and wine.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from benchmarks.common import output, show

MCLUST = "suppressMessages(library(mclust)); set.seed(1); cat(Mclust(read.csv(commandArgs(TRUE)[1]))$classification)"


def cases() -> dict[str, tuple[pd.DataFrame, pd.Series]]:
    """Complete rows and their groups, by name."""
    bundled = {name: getattr(bm.datasets, f"load_{name}")() for name in ("iris", "banknotes", "penguins")}
    bundled["wine"] = load_wine(as_frame=True)
    found = {name: (data.data.dropna(), data.target[data.data.dropna().index]) for name, data in bundled.items()}
    found = {} if sys.argv[1:] else found
    for path in map(Path, sys.argv[1:]):
        table = pd.read_csv(path)
        found[path.stem] = table.drop(columns="label"), table["label"]
    return found


def main() -> None:
    """Print a Markdown table."""
    lines, scores = [], []
    for name, (X, known) in cases().items():
        with tempfile.TemporaryDirectory() as folder:
            X.to_csv(f"{folder}/rows.csv", index=False)
            theirs = output("Rscript", "-e", MCLUST, f"{folder}/rows.csv").split()
        fit = bm.analyze(X, random_state=0).fits["bayes"]
        scores.append([adjusted_rand_score(known, labels) for labels in (fit.predict(X), theirs)])
        counts = [str(known.nunique()), str(fit.form_), str(fit.n_clusters_), str(len(set(theirs)))]
        lines.append([name, *counts, *(f"{score:.2f}" for score in scores[-1]), "yes" if fit.converged_ else "no"])
    lines.append(["Mean", "", "", "", "", *(f"{score:.3f}" for score in np.mean(scores, axis=0)), ""])
    show("Recovery", ["Data", "Groups", "Form", "Our count", "mclust's", "Our ARI", "mclust's", "Converged"], lines)


if __name__ == "__main__":
    main()
