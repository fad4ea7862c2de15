"""Noting how a file's columns were read, and giving that codebook to a fit that is to be saved."""

import json
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.data.codebook import Entry
from bayesmix.data.coding import Coding
from bayesmix.files.numbers import as_text, stated_missing
from bayesmix.files.tables import FileTable


def entry_of(table: FileTable, column: pd.Series, mark: str) -> Entry:
    """The codes behind a `column` that was read with this decimal `mark`, and its marks of a missing cell."""
    name, entry = str(column.name), Entry()
    declared, unanswered = table.missing_codes.get(name, Entry()), table.unanswered.get(name, {})
    stated = stated_missing(table.options.missing, mark)
    if words := [*stated["missing"], *declared.get("missing", []), *unanswered, *unanswered.values()]:
        entry["missing"] = list(dict.fromkeys(words))
    if ranges := declared.get("missing_ranges"):
        entry["missing_ranges"] = ranges
    if table.value_labels.get(name) and isinstance(column.dtype, pd.CategoricalDtype):
        firsts = column.dropna().drop_duplicates().sort_values()
        entry["labels"] = dict(zip(as_text(table.cells[name][firsts.index]), firsts, strict=True))
    return entry


def with_codebook(fit: Any, codebook: dict[str, Entry]) -> Any:
    """A copy of a fit that reads new rows by this codebook. Its parameters are the same."""
    if not codebook:
        return fit
    header, mixture = fit.header_._replace(codebook=codebook), fit.mixture_
    coding = replace(mixture.coding, header=header) if mixture.coding else Coding(header, [], np.zeros(0))
    if fit.method == "em":
        levels = mixture.means[..., :0] if mixture.levels is None else mixture.levels
        return copy(fit).restore(header, mixture._replace(coding=coding, levels=levels), fit.outlier_cuts_)

    from bayesmix.bayes.tree import stored

    tree = stored(fit.idata_)
    tree.attrs = tree.attrs | {"priors": json.dumps(json.loads(tree.attrs["priors"]) | {"coding": coding.to_dict()})}
    return type(fit).from_idata(tree)
