"""The report's sentences: the answer, the diagnostics and the methods."""

import platform
from importlib.metadata import version
from numbers import Integral
from typing import Any

import numpy as np

from bayesmix import __version__
from bayesmix.bayes.estimator import BayesianGaussianMixture
from bayesmix.comparison.fits import DOUBT
from bayesmix.core.display import counted, joined, level, percent
from bayesmix.data.weights import READINGS
from bayesmix.em.estimator import GaussianMixture
from bayesmix.em.search.result import Search
from bayesmix.mixture.components import BACKGROUND_NAME
from bayesmix.mixture.estimator import MixtureEstimator
from bayesmix.report.subject import Subject
from bayesmix.results.answers import INFERENCE_WORDS, large_count_words, rival_lines

_THIRD_STEPS = {
    "outcome_means": "Outcomes were compared by the BCH three-step method (Bolck, Croon and Hagenaars 2004).",
    "membership_regression": "Membership was regressed on the covariates by the ML three-step method (Vermunt 2010).",
}
_LIBRARIES = {"NumPy": "numpy", "Numba": "numba", "scikit-learn": "scikit-learn"}


def headline(subject: Subject) -> str:
    """The answer in a few words."""
    count, bayes = subject.main.n_clusters_, subject.bayes
    clusters = counted(count, "cluster")
    if not subject.main.converged_:
        claims = bayes.claims() if bayes and not bayes.approximate_ else None
        if claims and (sure := int(claims.clusters["established"].sum())):
            return f"The fit did not converge, but {sure} of {clusters} {'is' if sure == 1 else 'are'} established"
        return "No reliable answer: the fit did not converge"
    if bayes is None:
        return f"The best model has {clusters}" if subject.search else f"A model with {clusters}"
    if not subject.analysis.infers_count:
        return f"A model with {clusters}" + " (approximate)" * bayes.approximate_
    overall: Any = subject.analysis.n_clusters_proba
    text = f"{clusters}, with {percent(overall[count])} probability"
    if overall[count] < 0.5:
        text = f"The number of clusters is uncertain: most probably {overall.idxmax()}, at {percent(overall.max())}"
    return text + " (approximate)" * bayes.approximate_


def alerts(subject: Subject) -> list[tuple[str, str]]:
    """What the reader must see before the answer, each with its gravity."""
    found = []
    for name, fit in {"The Bayesian fit": subject.bayes, "EM": subject.em}.items():
        if fit is not None and not fit.converged_:
            found.append(
                ("bad", f"{name} did NOT converge. Do not rely on its results; the diagnostics say what to do.")
            )
    if subject.bayes and subject.bayes.approximate_:
        text = "The Bayesian fit is approximate (ADVI): its intervals can be too narrow and its count too sure."
        found.append(("caution", text))
    return found


def _count_by_bayes(fit: BayesianGaussianMixture) -> str:
    if not fit.specification_.infers_count:
        return f"The Bayesian fit was given {counted(len(fit.weights_), 'component')} and does not choose the number."
    (count, share), *others = fit.n_clusters_proba_.sort_values(ascending=False, kind="stable").items()
    rivals = [f"{percent(p)} to {k}" for k, p in others[:3] if p >= 0.02]
    return (
        f"The Bayesian fit gives {joined([f'{percent(share)} probability to {counted(count, "cluster")}', *rivals])}."
    )


def _count_by_em(fit: GaussianMixture, search: Search | None) -> str:
    count = fit.n_clusters_
    model = counted(count, "cluster")
    if d := len(fit.header_.names):
        if count > 1:
            model += f" that {fit.specification_.structure.words(d)}"
        model += f" ({fit.structure_})"
    if fit.mixture_.background:
        model += f", taking {percent(fit.mixture_.background_weight)} of the rows for {BACKGROUND_NAME}"
    if search is None:
        return f"Maximum likelihood (EM) was given {model}."
    name, ranked = search.criterion.upper(), search.top(len(search.table))
    text = f"Maximum likelihood (EM), judged by {name}, picks {model}."
    if len(rivals := ranked[ranked["n_components"] != count]):
        rival = rivals.iloc[0]
        verdict = "too little to decide" if rival["difference"] < 2 else "a modest lead"
        verdict = "a clear lead" if rival["difference"] > 10 else verdict
        text += (
            f" The best other count, {rival['n_components']}, is {rival['difference']:.1f} {name} points behind: "
            f"{verdict}."
        )
    return text


def _agreement(subject: Subject) -> str:
    comparison = subject.comparison
    rows, share, _ = comparison.agreement.iloc[0]
    parts = [f"The two methods agree on {round(rows * share):,} of {counted(rows, 'row')}.", *comparison.splits()]
    if "difference" in (scores := comparison.predictive) and subject.main.converged_:
        worse = scores.loc[scores["difference"].idxmin()]
        if -worse["difference"] <= max(2 * worse["se_difference"], 4):
            parts.append("Neither predicts new rows clearly better.")
        else:
            parts.append(f"{scores['difference'].idxmax()} appears to predict new rows better.")
    return " ".join(parts)


def _certainty(subject: Subject) -> str:
    observed = ~np.isnan(subject.frame_values).all(axis=1)
    sure, by = (subject.clustering.certainty[observed] >= DOUBT).sum(), "EM"
    if subject.bayes:
        by = f"Given {counted(subject.bayes.n_clusters_, 'cluster')}, the Bayesian fit"
    text = f"{by} places {sure:,} of {counted(observed.sum(), 'row')} with at least {DOUBT:.0%} probability."
    if empty := (~observed).sum():
        text += f" For another {counted(empty, 'row')} nothing was measured, so the cluster is only a guess."
    return text


def answer(subject: Subject) -> list[str]:
    """The findings in plain words."""
    lines = [_count_by_bayes(subject.bayes)] if subject.bayes else []
    if subject.analysis.infers_count:
        lines[0] = " ".join([lines[0], large_count_words(subject.counts), *rival_lines(subject.analysis)])
    if subject.em:
        lines.append(_count_by_em(subject.em, subject.search))
    reasons = [subject.search.reason] if subject.search and subject.search.reason else []
    if about_form := [*subject.analysis.set_aside_lines(), *reasons, *subject.main.form_lines()]:
        lines.append(" ".join(about_form))
    lines += subject.main.name_lines() + subject.main.heap_lines()
    if (combined := subject.analysis.combinations[subject.main.method]).n_clusters_ < subject.main.n_clusters_:
        lines.append(f"{combined} If a group need not have the shape of one cluster, bayesmix.combine gives that view.")
    if subject.em and subject.bayes:
        lines.append(_agreement(subject))
    if subject.main.n_clusters_ > 1:
        lines.append(_certainty(subject))
    if (recovery := subject.comparison.recovery) is not None:
        scores = joined(f"{ari:.2f} for {name}" for name, ari in recovery["ari"].items())
        lines.append(f"Against the known groups, the adjusted Rand index is {scores} (1 is perfect, 0 is chance).")
    if subject.sampled:
        lines.append(
            f"The fits use all {len(subject.values):,} rows. Counts and lists of rows in this report are of a random "
            f"{len(subject.frame):,}."
        )
    return lines


def diagnostics(subject: Subject) -> list[tuple[str, bool, list[str]]]:
    """For each fit, its name, whether it converged, and the details."""
    found = []
    if subject.bayes:
        diagnosis = subject.bayes.diagnose()
        name = "Bayesian fit" + " (approximate)" * subject.bayes.approximate_
        found.append((name, subject.bayes.converged_, subject.worded("bayes", diagnosis.problems) + diagnosis.notes))
    if em := subject.em:
        lines = [
            f"{em.n_best_starts_} of {counted(em.n_starts_, 'start')} reached the best optimum of the chosen model."
        ]
        if search := subject.search:
            failed = search.table[search.criterion].isna().sum()
            lines += [f"{len(search.table) - failed} of {counted(len(search.table), 'model')} could be fitted."]
            lines += search.notes
        found.append(("EM", em.converged_, subject.worded("em", lines + em.notes_)))
    return found


def _kind(fit: MixtureEstimator) -> str:
    """The kind of mixture, as in "a Gaussian mixture"."""
    if not fit.header_.names:
        return "latent class mixture"
    mixture = fit.mixture_
    extras = [mixture.background.words] if mixture.background else []
    if mixture.powers:
        extras.append("Box-Cox transformed columns (Box and Cox 1964)")
    kind = f"{mixture.family.name} mixture"
    return f"{kind} with {joined(extras)}" if extras else kind


def _em_methods(fit: GaussianMixture, search: Search | None) -> str:
    aim = "maximum likelihood" if not fit.prior else "their posterior mode under a conjugate prior"
    text = f"{_kind(fit)[0].upper()}{_kind(fit)[1:].replace('mixture', 'mixtures')} were fitted by {aim}, "
    text += "using the EM algorithm from several starts" if fit.n_starts_ > 1 else "using the EM algorithm"
    if search is None:
        return f"{text}, with covariance structure {fit.structure_} and {counted(len(fit.weights_), 'component')}."
    counts, structures = sorted(set(search.table["n_components"])), search.table["covariance_type"].nunique()
    up_to = "up to " * (
        len(search.table.drop_duplicates(["covariance_type", "n_components"])) < structures * len(counts)
    )
    others = f" {search.reason}" * bool(search.reason)
    if search.cut_short:
        others += " A time limit cut this search short, so not all of these models were fitted in full."
    span = f"{counts[0]} to {counts[-1]}" if 2 < len(counts) == counts[-1] - counts[0] + 1 else joined(counts, "or")
    return (
        f"{text}, for {up_to}{counted(structures, 'covariance structure')} (Celeux and Govaert 1995) and {span} "
        f"components. The model with the lowest {search.criterion.upper()} was chosen.{others}"
    )


def prior_scale(fit: BayesianGaussianMixture) -> str:
    """The scale on which the priors' means and covariances are stated."""
    if fit.mixture_.powers:
        return "On the scale of the columns after their Box-Cox transformation"
    return "In the units of the data"


def _bayes_methods(fit: BayesianGaussianMixture, ci_prob: float) -> str:
    chains, draws = fit.idata_["posterior"]["n_clusters"].shape
    text = (
        f"A Bayesian {_kind(fit)} was fitted with {counted(len(fit.weights_), 'component')}, covariance structure "
        f"{fit.structure_}, and {fit.priors_.partition.title} on the weights. "
    )
    stated = [f"{name} {text}" for name, text in fit.priors_.statements().items()]
    text += f"{prior_scale(fit)}, the prior was: {'; '.join(stated)}. "
    text += "That model was then changed in PyMC, in ways that this report does not state. " * fit.changed_model_
    text += "The powers were held fixed, so the intervals leave out their uncertainty. " * bool(fit.mixture_.powers)
    if fit.approximate_:
        method = INFERENCE_WORDS[fit.inference]
        text += f"The posterior was approximated by {method} (Kucukelbir et al. 2017), with {draws:,} draws. "
    else:
        moves = [] if fit.changed_model_ else ["Gibbs steps", "split-merge moves", "jumps between modes"]
        if fit.n_transitions_:
            moves.append(f"NUTS (Hoffman and Gelman 2014), which moved {fit.n_transitions_:,} of the draws")
        tuning = "up to" if fit.idata_.attrs.get("out_of_time") else "at least"
        text += (
            f"The posterior was sampled by {joined(moves)}, in {counted(chains, 'chain')} of {draws:,} draws after "
            f"{tuning} {fit.tune:,} tuning iterations. "
        )
    if fit.idata_.attrs.get("out_of_time"):
        text += "A time limit cut this fit short. "
    if fit.specification_.infers_count:
        text += (
            "A cluster is a component that holds at least one row, and summaries of single clusters are conditional on "
            f"the most probable number, {fit.n_clusters_}. "
        )
    return (
        text
        + f"Draws were aligned to undo label switching. Intervals are equal-tailed {level(ci_prob)} credible intervals."
    )


def methods(subject: Subject) -> str:
    """A paragraph for a paper, with the seeds and versions."""
    n, d = subject.values.shape
    parts = [f"The data were {counted(n, 'row')} of {counted(d, 'column')}."]
    if np.isnan(subject.values).any():
        parts.append("Missing cells were taken as missing at random and integrated out of the likelihood.")
    if categories := subject.main.header_.categories:
        parts.append(
            f"Within a cluster, the categorical columns ({joined(categories)}) were independent of all others."
        )
    parts += subject.analysis.set_aside_lines() + subject.main.heap_lines()
    if groups := subject.main.header_.groups:
        parts.append(f"Rows with a known label ({joined(groups)}) were held in that label's cluster.")
    if subject.weights is not None:
        parts.append(READINGS[getattr(subject.em, "weight_type_", None) or "frequency"])
    parts += [_em_methods(subject.em, subject.search)] if subject.em else []
    parts += [_bayes_methods(subject.bayes, subject.ci_prob)] if subject.bayes else []
    kinds = {finding.kind for finding in subject.analysis.findings if finding.table is not None}
    parts += [text for kind, text in _THIRD_STEPS.items() if kind in kinds]
    if {"elpd_loo", "elpd_kfold"} <= set(subject.comparison.predictive):
        parts.append(
            "Predictive fit was estimated by PSIS-LOO (Vehtari, Gelman and Gabry 2017) for the Bayesian fit and by "
            "10-fold cross-validation for EM."
        )
    parts += [
        f"The {name} fit did not converge." for name, fit in subject.comparison.fits.items() if not fit.converged_
    ]
    seeds = {
        name: fit.random_state if subject.seed is None else subject.seed
        for name, fit in subject.comparison.fits.items()
    }
    seeds = {name: value if isinstance(value, Integral) else "not recorded" for name, value in seeds.items()}
    stated = joined(
        set(seeds.values()) if len(set(seeds.values())) == 1 else (f"{v} for {k}" for k, v in seeds.items())
    )
    libraries = ({"PyMC": "pymc", "ArviZ": "arviz"} if subject.bayes else {}) | _LIBRARIES
    versions = joined([f"Python {platform.python_version()}", *(f"{k} {version(v)}" for k, v in libraries.items())])
    return " ".join(
        [*parts, f"The random seed was {stated}. The software was bayesmix {__version__}, with {versions}."]
    )
