"""Simulation-based calibration (Talts, Betancourt, Simpson, Vehtari and Gelman 2018) of NUTS with its jump step.

Parameters are drawn from a prior and rows from them. If the sampler is right, the rank of each true quantity among its
posterior draws is uniform. Run ``python tests/bayes/calibration.py [REPLICATES [forced]]``.

Small tables seldom need the moves that large ones do, so the `FORCED` models make the schedule use them all.
"""

import sys
from dataclasses import replace

import numpy as np
from joblib import Parallel, delayed
from scipy.stats import chisquare

from bayesmix.bayes.density.coordinates import to_vector
from bayesmix.bayes.density.prior_draws import draw_from_prior
from bayesmix.bayes.draws import mixture_of, variables_of
from bayesmix.bayes.hyperpriors import Gamma
from bayesmix.bayes.inference.schedule import MixtureSchedule, Overrides, sample_nuts
from bayesmix.bayes.partitions import PARTITION_PRIORS
from bayesmix.bayes.priors import Priors
from bayesmix.data.coding import Coding
from bayesmix.data.heaps import Heap
from bayesmix.data.labels import Header, Naming
from bayesmix.data.prepare import Data, prepare
from bayesmix.data.tables import read_table
from bayesmix.data.transform import Transform
from bayesmix.mixture.predictor import Predictor
from bayesmix.mixture.records import Mixture
from bayesmix.mixture.simulation import simulate
from bayesmix.mixture.structures import CODES, UNIVARIATE_CODES

ROWS, KEPT, THINNING, BINS = 40, 19, 4, 5
BOX = 30.0  # The noise density also holds outside its box, so only tables that lie inside follow the model.
LKJ_CODES = ("EEE", "VEE", "EVV", "VVV")
MODELS = [(code, "learnt", "") for code in CODES + UNIVARIATE_CODES] + [(code, "lkj", "") for code in LKJ_CODES]
MODELS += [("VVV", "learnt", "t"), ("VVV", "learnt", "n"), ("VEI", "learnt", "tn"), ("EEV", "learnt", "tn")]
MODELS += [("VVV", "learnt", "c"), ("VVI", "learnt", "cf"), ("VEE", "learnt", "cf")]
MODELS += [("VVV", "learnt", "ft"), ("VVI", "learnt", "fn")]
FORCED = [("VVV", "learnt", ""), ("VEI", "learnt", "tn"), ("EEE", "lkj", ""), ("VVI", "learnt", "cf")]
FORCED += [("VVV", "learnt", "l"), ("EEI", "learnt", "l")]
FORCED_ROWS = 150  # Enough for clusters to have more rows than parameters, which darts need
EVERY_PATH = Overrides(
    nuts_every=2, sweep_every=3, suggestions=True, catch_up=True, darts=True, ridges=True, collapsed=True
)
QUANTITIES = ["count", "log-likelihood", "density at 0", "sum of squared weights", "mean", "volume", "variance or form"]


def small_coding(form: str, d: int) -> Coding | None:
    """With "c" two categories and a point mass, with "f" a floor and a ceiling, and with "l" two known labels."""
    heaps = [Heap(0, 0.0, "mass", 0.0, 0)] * ("c" in form and d > 0)
    heaps += [Heap(d - 1, -1.0, "floor", -1.0, 0), Heap(1, 1.0, "ceiling", 1.0, 0)] * ("f" in form)
    names, categories = [f"x{j}" for j in range(d)], {"q": [0, 1], "r": [0, 1, 2]} if "c" in form else {}
    header = Header(names, Naming.NAMES, categories, [*names, *categories], ["a", "b"] * ("l" in form))
    beyond = np.full(2 if "f" in form else 0, (BOX / 2 - 1) / BOX)  # The part of the noise's box past a limit
    coding = Coding(header, heaps, np.zeros(0), beyond)
    shares = [1 / len(levels) for levels in [*coding.variables.values(), header.groups] for _ in levels]
    return replace(coding, shares=np.array(shares)) if set(form) & set("cfl") else None


def small_priors(
    code: str,
    kind: str = "fixed",
    d: int = 3,
    slots: int = 4,
    weights: str = "dirichlet_process",
    concentration: float = 0.7,
    resolution: float = 0.0,
    form: str = "",
) -> Priors:
    """Priors that do not depend on data, whose hyperparameters are "fixed" or "learnt", or else "lkj".

    The `form` may hold "t" and "n", for Student's t and for noise, and any letters of `small_coding`.
    """
    learnt = kind == "learnt"
    deviations = np.linspace(1.3, 0.7, d)
    typical = (0.7 * np.eye(d) + 0.3) * np.outer(deviations, deviations)
    return Priors(
        covariance_type=code,
        n_components=slots,
        weights=weights,
        concentration=Gamma(3.0, 3 / concentration) if learnt else concentration,
        mean_precision=Gamma(3.0, 10.0) if learnt else 0.3,
        degrees_of_freedom=Gamma(2.0, 0.5, d + 1.0) if learnt else d + (1.0 if kind == "lkj" else 2.5),
        mean=np.linspace(-0.3, 0.2, d),
        typical_covariance=np.diag(np.diag(typical)) if kind == "lkj" else typical,
        typical_degrees=(d + 3.0) * learnt,
        lkj_eta=2.0 * (kind == "lkj"),
        resolution=np.full(d, resolution),
        dithered=False,
        names=tuple(f"x{j}" for j in range(d)),
        transform=Transform(np.zeros(d), np.ones(d)),
        tail_degrees=Gamma(3.0, 0.7, 1.0) if "t" in form else None,
        noise_odds=Gamma(2.0, 12.0) if "n" in form else None,
        noise_box=np.array([np.zeros(d), np.full(d, BOX)]) if "n" in form else np.zeros((2, 0)),
        coding=small_coding(form, d),
        level_strength=0.7,
    )


def unscaled(values: np.ndarray, priors: Priors) -> Data:
    """Rows as they are, for priors that are stated on their scale."""
    data, rows = prepare(read_table(np.random.default_rng(0).normal(size=(len(values), 1))), True), priors.chunk(values)
    header = priors.coding.header if priors.coding else Header.of(values)
    own = {"columns": rows.columns, "codes": rows.codes, "limits": rows.limits, "missing": rows.missing}
    return replace(data, **own, values=values, header=header, coding=priors.coding, transform=priors.transform)


def _quantities(draws: Mixture, values: np.ndarray) -> np.ndarray:
    """`QUANTITIES` for each draw. None depends on the components' order."""
    densities = Predictor(draws).evaluate(np.vstack([values, 0 * values[-1]]), False)[0]
    parts = [
        draws.weights,
        draws.means[..., 0],
        np.linalg.slogdet(draws.covariances)[1],
        np.log(draws.covariances[..., 0, 0]),
    ]
    averages = [(draws.weights * part).sum(axis=1) for part in parts]
    if draws.tails is not None or draws.noise:  # In place of the variance, which the volume nearly repeats
        averages[-1] = (0 if draws.tails is None else 1 / draws.tails) + (draws.noise.weights if draws.noise else 0)
    return np.stack([draws.counts, densities[:, :-1].sum(axis=1), densities[:, -1], *averages], axis=1)


def _simulated(priors: Priors, form: str, n: int, rng: np.random.Generator) -> tuple[Mixture, np.ndarray]:
    """A mixture from the prior and its rows, of which the first few show any known labels.

    Tables are drawn until they are of the kind that the model takes, which leaves the posterior given each as it is.
    """
    while True:
        vector = to_vector(priors.record(), draw_from_prior(priors.record(), rng))
        truth = mixture_of(priors.record(), vector[None], np.ones((1, priors.n_components)), priors.coding)[0]
        values, labels = simulate(truth, 0, n, rng)
        if "n" in form and np.abs(values).max() >= BOX / 2:
            continue
        if "l" in form:
            if set(labels[:3]) != {0, 1}:
                continue
            values[:, -1] = np.r_[labels[:3], np.full(n - 3, np.nan)]
        return truth._replace(sizes=np.bincount(labels[labels >= 0], minlength=priors.n_components)[None]), values


def replicate_of(
    code: str, kind: str, form: str, replicate: int, forced: bool = False
) -> tuple[np.ndarray, MixtureSchedule]:
    """The ranks of one replicate, from 0 to `KEPT`, and the schedule that was run.

    The weight priors take turns, and some rows lack a cell.
    """
    number = len(MODELS) + FORCED.index((code, kind, form)) if forced else MODELS.index((code, kind, form))
    rng, d = np.random.default_rng([number, replicate]), 1 if len(code) == 1 else 3
    weights = list(PARTITION_PRIORS)[replicate % 3]
    priors = small_priors(code, kind, d, 4, weights, [3.0, 0.2, 0.7][replicate % 3], form=form)
    truth, values = _simulated(priors, form, FORCED_ROWS if forced else ROWS, rng)
    if replicate % 2:
        values[:4, 0] = np.nan
    overrides, thinning = (EVERY_PATH, 4 * THINNING) if forced else (Overrides(), THINNING)
    options = {"chains": 1, "tune": 15 * thinning, "draws": KEPT * thinning, "workers": 1, "overrides": overrides}
    schedule = MixtureSchedule(priors, unscaled(values, priors), rng=rng, **options)
    run = next(sample_nuts(schedule, target_accept=0.8, workers=1, progress=False))
    draws = priors.mixture(variables_of(priors, run, aligned=False)[0]).take(slice(0, None, thinning))
    drawn, true = _quantities(draws, values), _quantities(truth, values)
    return (drawn < true).sum(axis=0) + rng.integers((drawn == true).sum(axis=0) + 1), schedule


def ranks(code: str, kind: str, form: str, replicate: int, forced: bool = False) -> np.ndarray:
    """Those ranks alone."""
    return replicate_of(code, kind, form, replicate, forced)[0]


def p_values(table: np.ndarray) -> np.ndarray:
    """A chi-square test of uniformity for each column of ranks."""
    return np.array([chisquare(np.bincount(column * BINS // (KEPT + 1), minlength=BINS)).pvalue for column in table.T])


def _line(name: str, prior: str, table: np.ndarray) -> str:
    found, covered = p_values(table), ((table > 0) & (table < KEPT)).mean()
    return f"| {name} | {prior} | {covered:.1%} | {found.min():.3f} | {QUANTITIES[found.argmin()]} |"


def main(replicates: int, forced: bool) -> None:
    """Print a Markdown table, a line for each model."""
    print("| Structure | Prior | 90% intervals cover | Smallest of 7 p-values | For |\n|---|---|---|---|---|")
    words, tables = {"t": "t", "n": "noise", "c": "levels", "f": "censored", "l": "known labels"}, []
    with Parallel(-1) as parallel:
        for code, kind, form in FORCED if forced else MODELS:
            jobs = (delayed(ranks)(code, kind, form, replicate, forced) for replicate in range(replicates))
            tables.append(np.array(parallel(jobs)))
            name = ", ".join([code, *(word for letter, word in words.items() if letter in form)])
            print(_line(name, "LKJ" if kind == "lkj" else "Wishart", tables[-1]), flush=True)
    print(_line("All", "", np.vstack(tables)))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100, "forced" in sys.argv[2:])
