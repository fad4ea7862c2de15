"""A verdict on each claim of a posterior: the count of sizeable clusters, each cluster, and each row's membership.

Chains that differ over a few stray rows have not converged, and may yet agree on nearly all that is reported. Each
claim is held to the same limits as a whole fit, on the draws of every count.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesmix.core.display import counted, joined, percent
from bayesmix.core.thresholds import MAX_MEMBERSHIP_ERROR, MAX_RHAT, MIN_PARAMETER_ESS
from bayesmix.mixture.predictor import Predictor
from bayesmix.mixture.records import Mixture
from bayesmix.posterior.alignment import modal_count
from bayesmix.posterior.counts import least_size
from bayesmix.posterior.diagnostics import Diagnosis, is_count_settled, of_cluster
from bayesmix.posterior.mixing import measure

_SCORED_CELLS = 2_000_000  # Rows x draws of one chain, for the memberships
_FEWEST_SCORED, _MOST_SCORED = 20, 200  # Draws of one chain
_APART = 0.01  # Chains that place this share of the rows differently are in different modes.


@dataclass(frozen=True, repr=False, eq=False)
class Claims:
    """What the chains have established. Print it.

    Attributes
    ----------
    count, count_established : int, bool
        The most probable number of clusters with at least `min_size` rows, and whether its posterior is known.
    min_size : int
    clusters : DataFrame
        For each cluster its mean `rows`, its largest `r_hat` and smallest `ess_bulk`, and whether it is `established`.
    rows : Series of bool
        For each fitted row, whether its probabilities of membership are established.
    alternatives : DataFrame
        A line for each mode in which chains have stayed: those `chains`, their usual `n_clusters`, and the `sizes`.
    """

    count: int
    count_established: bool
    min_size: int
    clusters: pd.DataFrame
    rows: pd.Series
    alternatives: pd.DataFrame

    def sentence(self) -> str:
        """What is established and what is not, in words."""
        sure = self.clusters.index[self.clusters["established"]]
        count = f"the number of clusters with at least {self.min_size:,} rows"
        known = [f"{count}, most probably {self.count}"] if self.count_established else []
        unknown = [] if self.count_established else [count]
        for parts, own in ((known, sure), (unknown, self.clusters.index.difference(sure))):
            if len(own):
                parts.append(f"{'cluster' if len(own) == 1 else 'clusters'} {joined(own.tolist())}")
        for parts, marks in ((known, self.rows), (unknown, ~self.rows)):
            if marks.any():
                parts.append(f"the memberships of {counted(int(marks.sum()), 'row')} ({percent(marks.mean())})")
        text = f"Established: {'; '.join(known) or 'nothing'}."
        return f"{text} Not established: {'; '.join(unknown)}." if unknown else text

    def alternative_sentences(self) -> list[str]:
        """A sentence on each mode, if the chains have stayed in more than one."""
        if len(self.alternatives) < 2:
            return []
        lines = []
        for chains, count, sizes in self.alternatives.itertuples(index=False):
            subject = f"Chain {chains[0]} holds" if len(chains) == 1 else f"Chains {joined(chains)} hold"
            lines.append(f"{subject} {counted(count, 'cluster')}, of about {joined(sizes)} rows.")
        return [*lines, "The intervals span these alternatives."]

    def __repr__(self) -> str:
        return "\n".join([self.sentence(), *self.alternative_sentences(), self.clusters.round(3).to_string()])


def usual_draws(draws: Mixture, chains: int, chosen: Sequence[int]) -> Mixture:
    """The draws of some chains that have those chains' most frequent count."""
    places = np.arange(draws.n_draws).reshape(chains, -1)[list(chosen)].ravel()
    counts = draws.counts[places]
    return draws.take(places[counts == np.bincount(counts).argmax()])


def _cluster_table(draws: Mixture, chains: int, diagnosis: Diagnosis) -> pd.DataFrame:
    """Each cluster's verdict, by its weight, means, variances and levels. A converged fit has judged them already."""
    count, lines = modal_count(draws), []
    is_blank = draws.take(np.flatnonzero(draws.counts == count)[::10]).is_blank
    for k in range(count):
        if diagnosis.converged:
            measures = diagnosis.table[of_cluster(diagnosis.table.index, [k])].to_numpy()
        else:
            parts = [own[:, ~is_blank[k]] for own in (draws.means[:, k], np.diagonal(draws.covariances[:, k], 0, 1, 2))]
            parts += [] if draws.levels is None else [draws.levels[:, k]]
            parts += [draws.weights[:, k, None]] if count > 1 else []
            measures = measure(np.hstack(parts).T.reshape(-1, chains, draws.n_draws // chains))
        lines.append((draws.sizes[draws.counts == count, k].mean(), measures[:, 0].max(), measures[:, 1].min()))
    table = pd.DataFrame(lines, pd.RangeIndex(count, name="cluster"), ["rows", "r_hat", "ess_bulk"], float)
    return table.assign(established=(table["r_hat"] <= MAX_RHAT) & (table["ess_bulk"] >= MIN_PARAMETER_ESS))


def _memberships_by_chain(draws: Mixture, chains: int, values: np.ndarray) -> np.ndarray:
    """Each chain's mean membership probabilities (chains, rows, components)."""
    scored = int(np.clip(_SCORED_CELLS / len(values), _FEWEST_SCORED, _MOST_SCORED))
    parts = np.arange(draws.n_draws).reshape(chains, -1)
    return np.array([Predictor(draws.take(part).thinned(scored)).probabilities(values) for part in parts])


def _alternatives(draws: Mixture, memberships: np.ndarray, is_converged: bool) -> pd.DataFrame:
    """The chains in groups that have the same usual count and place nearly all rows alike, the largest group first."""
    chains = len(memberships)
    counts = [np.bincount(own).argmax() for own in draws.counts.reshape(chains, -1)]
    groups: list[list[int]] = []
    for chain in range(chains):
        for group in groups:
            is_apart = np.abs(memberships[chain] - memberships[group[0]]).max(axis=1) > 0.5
            if is_converged or (counts[chain] == counts[group[0]] and is_apart.mean() < _APART):
                group.append(chain)
                break
        else:
            groups.append([chain])
    lines = []
    for group in sorted(groups, key=len, reverse=True):
        own = usual_draws(draws, chains, group)
        sizes = np.sort(own.sizes, axis=1)[:, ::-1].mean(axis=0)[: own.counts[0]]
        lines.append((group, int(own.counts[0]), sizes.round().astype(int).tolist()))
    return pd.DataFrame(lines, pd.RangeIndex(len(lines), name="alternative"), ["chains", "n_clusters", "sizes"])


def judge_claims(draws: Mixture, chains: int, values: np.ndarray, index: pd.Index, diagnosis: Diagnosis) -> Claims:
    """The verdicts on aligned draws, with their chains one after another, of the rows `values`.

    Nothing is established where the `diagnosis` has found a fault other than slow mixing.
    """
    min_size, is_sound = least_size(len(values)), not diagnosis.is_unsound and chains > 1
    counts = (draws.sizes >= min_size).sum(axis=1).reshape(chains, -1)
    clusters = _cluster_table(draws, chains, diagnosis)
    clusters["established"] &= is_sound
    memberships = _memberships_by_chain(draws, chains, values)
    errors = memberships.std(axis=0).max(axis=1) / np.sqrt(max(chains - 1, 1))
    return Claims(
        count=int(np.bincount(counts.ravel()).argmax()),
        count_established=is_sound and is_count_settled(counts),
        min_size=min_size,
        clusters=clusters,
        rows=pd.Series(is_sound & (errors <= MAX_MEMBERSHIP_ERROR), index, name="established"),
        alternatives=_alternatives(draws, memberships, diagnosis.converged),
    )
