"""Any clustering of the rows as one record, and the matching of clusters between records."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from bayesmix.data.labels import Header, Naming, in_row_order, row_labels
from bayesmix.data.tables import as_frame, is_minus_one_a_group
from bayesmix.em.resampling import Bootstrap
from bayesmix.em.search.result import Search
from bayesmix.mixture.components import NO_CLUSTER
from bayesmix.mixture.estimator import MixtureEstimator
from bayesmix.mixture.matching import paired, shared_rows
from bayesmix.posterior.partitions import Partition

UNLABELLED = -2
MAX_CLUSTERS = 5000  # Matching holds a cross-table of every pair of clusters.


@dataclass(frozen=True, eq=False)
class Clustering:
    """The rows as one fit labels them.

    Attributes
    ----------
    labels : (n,) array
        Positions in `names`, or NO_CLUSTER, or UNLABELLED.
    names : list
        What the fit itself calls its clusters.
    probabilities : (n, clusters) array or None
        With a last column for the background, if the fit has one.
    model : estimator or None
    bootstrap : Bootstrap or None
    """

    labels: np.ndarray
    names: list[Any]
    probabilities: np.ndarray | None = None
    model: Any = None
    bootstrap: Bootstrap | None = None

    @property
    def certainty(self) -> np.ndarray:
        """The probability of each row's own label, (n,); NaN if the fit gives none."""
        return np.full(len(self.labels), np.nan) if self.probabilities is None else self.probabilities.max(axis=1)


def is_mixture(model: Any) -> bool:
    """Whether this is one of bayesmix's estimators."""
    return isinstance(model, MixtureEstimator)


def unwrapped(fit: Any) -> Any:
    """The estimator that a search chose or a bootstrap resampled; anything else unchanged."""
    return fit.best if isinstance(fit, Search) else fit.fit if isinstance(fit, Bootstrap) else fit


def method_of(model: Any) -> str:
    """A few words on how a clustering was made."""
    return "labels" if model is None else model.describe() if is_mixture(model) else type(model).__name__


def caveat_of(model: Any) -> str:
    """What must be said wherever a fit is shown, or nothing."""
    caveats = {
        "NOT converged": not getattr(model, "converged_", True),
        "approximate": getattr(model, "approximate_", False),
    }
    return ", ".join(text for text, applies in caveats.items() if applies)


def marked(title: str, *models: Any) -> str:
    """A title or name, with the caveats of the fits that it stands for."""
    caveats = ", ".join(dict.fromkeys(filter(None, map(caveat_of, models))))
    return f"{title} ({caveats})" if caveats else title


def read_labels(name: str, labels: Any, n: int) -> Clustering:
    """Labels of any type, one for each of `n` rows. A missing value leaves the row unlabelled.

    -1 is no cluster, unless it is a group as in the coding -1, +1.
    """
    if np.ndim(labels) != 1:
        raise TypeError(
            f"{name!r} must be a fit, an estimator, or one label for each row; got {type(labels).__name__}."
        )
    if len(labels) != n:
        raise ValueError(f"{name!r} has {len(labels):,} labels, but X has {n:,} rows.")
    labels = pd.Series(labels).convert_dtypes()
    in_no_cluster = labels.isin([] if is_minus_one_a_group(labels) else [NO_CLUSTER]).to_numpy(dtype=bool)
    codes, names = pd.factorize(labels.mask(in_no_cluster), sort=True)
    if len(names) > MAX_CLUSTERS:
        raise ValueError(f"{name!r} has {len(names):,} different labels, and at most {MAX_CLUSTERS:,} can be compared.")
    return Clustering(np.where(in_no_cluster, NO_CLUSTER, np.where(codes < 0, UNLABELLED, codes)), names.tolist())


def read_known(known: Any, X: Any, rows: Any = slice(None)) -> Clustering | None:
    """The known groups, if any, of the rows of `X` or of some of them."""
    if known is None:
        return None
    groups = read_labels("known", in_row_order("known", known, row_labels(X)), len(as_frame(X)))
    return Clustering(groups.labels[rows], groups.names)


def read_mixture(fit: MixtureEstimator, X: Any, bootstrap: Bootstrap | None = None) -> Clustering:
    """The labels and probabilities of a fitted mixture, without its surplus components."""
    names = fit.clusters().labels
    probabilities = np.ascontiguousarray(fit.predict_proba(X)[:, names])
    return Clustering(names[probabilities.argmax(axis=1)], list(range(fit.n_clusters_)), probabilities, fit, bootstrap)


def _is_fitted(estimator: Any) -> bool:
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True


def rows_for(estimator: Any, frame: pd.DataFrame) -> Any:
    """The rows in the form in which a fitted scikit-learn estimator met them."""
    if hasattr(estimator, "feature_names_in_"):
        return Header(list(estimator.feature_names_in_), Naming.NAMES).select(frame)
    return frame.to_numpy()


def _takes_missing_cells(estimator: Any) -> bool:
    """A pipeline's own tags do not tell: its steps must pass missing cells on until one imputes them."""
    for _, step in getattr(estimator, "steps", [("", estimator)]):
        if hasattr(step, "fit") and not get_tags(step).input_tags.allow_nan:
            return False
        if type(step).__name__.endswith("Imputer"):
            break
    return True


def _read_estimator(name: str, estimator: Any, frame: pd.DataFrame) -> Clustering:
    """Another library's clusterer. If it cannot take missing cells, it labels the complete rows."""
    fitted = _is_fitted(estimator)
    rows = rows_for(estimator, frame) if fitted else frame
    usable = ~np.asarray(pd.isna(rows)).any(axis=1)
    usable |= _takes_missing_cells(estimator)
    if not usable.any():
        raise ValueError(f"{name!r} cannot take missing cells, and no row is complete. Impute them first.")
    rows, probabilities = rows[usable], None
    if not fitted:
        found = (estimator := clone(estimator)).fit_predict(rows)
    elif hasattr(estimator, "predict"):
        found = estimator.predict(rows)
    else:
        found = getattr(estimator[-1] if hasattr(estimator, "steps") else estimator, "labels_", [])
        if len(found) == len(frame):
            usable[:] = True
        elif len(found) != len(rows):
            raise ValueError(f"{name!r} was fitted to other rows and cannot label new ones. Pass it unfitted.")
    own = read_labels(name, found, int(usable.sum()))
    labels = np.full(len(frame), UNLABELLED)
    labels[usable] = own.labels
    if hasattr(estimator, "predict_proba"):
        probabilities = pd.DataFrame(estimator.predict_proba(rows), np.flatnonzero(usable))
        probabilities = probabilities.reindex(range(len(frame))).to_numpy()
    return Clustering(labels, own.names, probabilities, estimator)


def read_clustering(name: str, fit: Any, frame: pd.DataFrame) -> Clustering:
    """A mixture, search, bootstrap, partition, scikit-learn clusterer or labels. If unfitted, a copy is fitted."""
    model = unwrapped(fit)
    if is_mixture(model):
        model = model if _is_fitted(model) else clone(model).fit(frame)
        return read_mixture(model, frame, fit if isinstance(fit, Bootstrap) else None)
    if hasattr(model, "fit_predict") and not isinstance(model, type):
        return _read_estimator(name, model, frame)
    return read_labels(name, fit.labels if isinstance(fit, Partition) else fit, len(frame))


def match(clusterings: list[Clustering]) -> list[np.ndarray]:
    """A common number for each cluster of each clustering.

    The first keeps its numbers. Each other one is paired with it so that most rows agree (Kuhn 1955). Clusters left
    over are paired in the same way with those that earlier clusterings left over, and otherwise get new numbers.
    """
    numbers, used = [np.arange(len(clusterings[0].names))], len(clusterings[0].names)
    for clustering in clusterings[1:]:
        own = np.full(len(clustering.names), -1)
        for earlier, theirs in zip(clusterings, numbers, strict=False):
            shared = shared_rows(clustering.labels, earlier.labels, (len(own), len(theirs)))
            shared[own >= 0], shared[:, np.isin(theirs, own)] = 0, 0
            mine, other = paired(shared)
            overlap = shared[mine, other] > 0
            own[mine[overlap]] = theirs[other[overlap]]
        new = own < 0
        own[new], used = used + np.arange(new.sum()), used + int(new.sum())
        numbers.append(own)
    return numbers


def renumbered(labels: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Labels under their common numbers."""
    return np.append(numbers, [UNLABELLED, NO_CLUSTER])[labels]
