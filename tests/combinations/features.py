"""The features, a set of cases in which every two of them meet, and a table that is simulated for each case.

A new feature joins the suite here: add its levels to `FEATURES`, any pair that is refused to `REFUSED`, its effect on
the rows to `simulate`, and its arguments to `Case.options` or `fitted`.
"""

import itertools
import zlib
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm

FEATURES = {
    "inference": ["em", "nuts", "advi"],
    "heaps": [None, "ceiling", "ceilings", "floor", "mass", "code"],
    "transform": [None, "log", "power"],
    "weights": [None, "frequency", "sampling"],
    "family": ["gaussian", "t"],
    "noise": [False, True],
    "categories": [False, True],
    "labels": [False, True],
    "missing": [False, True],
    "columns": [2, 1],
    "dask": [False, True],
}
BAYESIAN = ["nuts", "advi"]
# The pairs that the product refuses, each with words from its refusal.
REFUSED = {
    (("labels", True), ("dask", True)): "labels need rows in memory",
    **{(("inference", method), ("dask", True)): "needs rows in memory" for method in BAYESIAN},
    **{(("inference", method), ("weights", "sampling")): "whole-number frequencies" for method in BAYESIAN},
}
_EXCLUDED = {*REFUSED, (("heaps", "ceilings"), ("columns", 1))}

ROWS, SHARE, GAP, CORRELATION, DEGREES = 600, 0.35, 6.0, 0.5, 4  # The second group's share, and its distance
NOISE_SHARE, MASS_SHARE, MISSING_SHARE = 0.06, 0.12, 0.06
FLOOR, MASS, CEILING, CODE = -1.0, 2.5, GAP + 0.5, -999.0  # The first three are on the latent scale.
LEVELS = ["01", "NA", "high"]  # A reader of files could take the first for a number, and the second for no value.
LEVEL_PROBABILITIES = np.array([[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]])
NAMES = ["common", "rare"]


class Case(NamedTuple):
    inference: str = "em"
    heaps: str | None = None
    transform: str | None = None
    weights: str | None = None
    family: str = "gaussian"
    noise: bool = False
    categories: bool = False
    labels: bool = False
    missing: bool = False
    columns: int = 2
    dask: bool = False

    def __str__(self):
        changed = {name: level for name, level in self._asdict().items() if level != FEATURES[name][0]}
        words = [name if level is True else "one" if name == "columns" else level for name, level in changed.items()]
        return "-".join(["em"] * (self.inference == "em") + words)

    @property
    def pairs(self):
        return set(itertools.combinations(self._asdict().items(), 2))

    @property
    def numeric(self):
        return ["a", "b"][: self.columns]

    @property
    def options(self):
        """The arguments that state this model."""
        options = {"family": self.family, "transform": self.transform, "noise": self.noise, "random_state": 0}
        return options | ({"weight_type": self.weights} if self.weights else {})

    def recorded(self, latent):
        """The values that stand for latent ones."""
        return np.exp(3 + 0.25 * latent) if self.transform else 70 + 5 * latent

    def latent(self, recorded):
        return (np.log(recorded) - 3) / 0.25 if self.transform else (recorded - 70) / 5

    @property
    def heaped(self):
        """Each heap's column, value and kind."""
        column, latent = self.numeric if self.heaps == "ceilings" else ["a"], {"floor": FLOOR, "mass": MASS}
        if self.heaps in (None, "code"):
            return [("a", CODE, "missing")] if self.heaps else []
        value = float(self.recorded(latent.get(self.heaps, CEILING)))
        return [(name, value, self.heaps.removesuffix("s") if self.heaps != "mass" else "mass") for name in column]


def all_pairs():
    pairs = itertools.combinations(FEATURES.items(), 2)
    return {((one, a), (other, b)) for (one, own), (other, theirs) in pairs for a in own for b in theirs} - _EXCLUDED


def covering():
    """Cases in which every pair of levels meets, chosen greedily from a random sample of all cases."""
    every = [Case(*levels) for levels in itertools.product(*FEATURES.values())]
    some = [every[place] for place in np.random.default_rng(0).permutation(len(every))[:3000]]
    candidates = {case: pairs for case in some if not (pairs := case.pairs) & _EXCLUDED}
    wanted, cases = all_pairs(), []
    while wanted:
        cases.append(max(candidates, key=lambda case: len(candidates[case] & wanted)))
        wanted -= candidates[cases[-1]]
    return cases


# Where faults have been, three or more features met. These cases run in every test run, and the rest with `-m slow`.
QUICK = [
    Case("em", "ceilings", "log", "frequency", noise=True, categories=True, missing=True, dask=True),
    Case("em", "mass", "power", "sampling", "t", labels=True, columns=1),
    Case("nuts", "floor", weights="frequency", noise=True, categories=True, labels=True, missing=True),
    Case("advi", "code", "log", family="t", columns=1),
]
CASES = [pytest.param(case, id=str(case)) for case in QUICK]
CASES += [pytest.param(case, id=str(case), marks=pytest.mark.slow) for case in covering() if case not in QUICK]


class Rows(NamedTuple):
    """A table with any weights and labels, and each row's group, which is -1 for noise."""

    X: pd.DataFrame
    weights: np.ndarray | None
    labels: np.ndarray | None
    groups: np.ndarray

    def take(self, rows):
        parts = (None if part is None else part[rows] for part in self[1:])
        return Rows(self.X.iloc[rows], *parts)


@cache
def simulate(case):
    """Two groups with this case's features, drawn without the package."""
    rng, d = np.random.default_rng(zlib.crc32(str(case).encode())), case.columns
    groups = (rng.random(ROWS) < SHARE).astype(int)
    latent = rng.multivariate_normal(np.zeros(d), CORRELATION + (1 - CORRELATION) * np.eye(d), ROWS)
    if case.family == "t":
        latent /= np.sqrt(rng.chisquare(DEGREES, (ROWS, 1)) / DEGREES)
    latent += GAP * groups[:, None]
    X = pd.DataFrame()
    if case.categories:
        X["kind"] = [rng.choice(LEVELS, p=LEVEL_PROBABILITIES[group]) for group in groups]
    if case.noise:
        low, high = np.full(d, -9.0), np.full(d, GAP + 9)
        low[0] = FLOOR - 2 if case.heaps == "floor" else low[0]
        high[: {"ceiling": 1, "ceilings": d}.get(case.heaps, 0)] = CEILING + 2
        groups[rng.random(ROWS) < NOISE_SHARE] = -1
        latent[groups < 0] = rng.uniform(low, high, latent[groups < 0].shape)
    X[case.numeric] = case.recorded(latent)
    for name, value, kind in case.heaped:
        is_heaped = {"floor": X[name] < value, "ceiling": X[name] > value}.get(kind, rng.random(ROWS) < MASS_SHARE)
        X.loc[is_heaped, name] = value
    if case.missing:
        X = X.mask(rng.random(X.shape) < MISSING_SHARE)
    # Few rows are repeated, since a repeated row is not the independent evidence that its frequency claims.
    weights = {"frequency": 1 + (rng.random(ROWS) < 0.05), "sampling": rng.uniform(0.5, 1.5, ROWS)}.get(case.weights)
    is_known = (rng.random(ROWS) < 0.1) & (groups >= 0)
    return Rows(X, weights, np.where(is_known, np.array(NAMES)[groups], None) if case.labels else None, groups)


def as_given(case, rows):
    """The table and its weights, in memory or in Dask."""
    if not case.dask:
        return rows.X, rows.weights
    dd = pytest.importorskip("dask.dataframe")
    whole = dd.from_pandas(rows.X.assign(weight=rows.weights), npartitions=3, sort=False)
    return whole[list(rows.X)], None if rows.weights is None else whole["weight"]


def fit_to(case, rows):
    X, weights = as_given(case, rows)
    if case.inference == "em":
        return bm.GaussianMixture(2, n_init=3, **case.options).fit(X, sample_weight=weights, labels=rows.labels)
    draws = 400 if case.inference == "nuts" else 1000
    options = {name: value for name, value in case.options.items() if name != "weight_type"}
    estimator = bm.BayesianGaussianMixture(5, inference=case.inference, draws=draws, **options)
    return estimator.fit(X, labels=rows.labels, sample_weight=weights)


@cache
def fitted(case):
    return fit_to(case, simulate(case))


@cache
def analyzed(case):
    """The analysis that is told nothing of the model."""
    X, weights = as_given(case, rows := simulate(case))
    options = {"sample_weight": weights, "weight_type": case.weights or "auto", "labels": rows.labels}
    options |= {} if case.inference == "em" else {"draws": 400}
    return bm.analyze(X, inference=case.inference, em_components=range(1, 5), random_state=0, **options)
