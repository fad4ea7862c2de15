"""The two fits' answers, as text for the terminal and as records for summary.json."""

import json
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayesmix.cli.memberships import Tally
from bayesmix.em.search import Search

if TYPE_CHECKING:
    from bayesmix.bayes.estimator import BayesianGaussianMixture

_METHODS = {"nuts": "NUTS", "advi": "mean-field ADVI", "fullrank_advi": "full-rank ADVI"}


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """A table's lines as JSON values, with null for NaN."""
    return json.loads(table.to_json(orient="records", double_precision=15))


def em_text(search: Search) -> list[str]:
    best = search.best
    clusters = pd.DataFrame(best.means_.T, best.feature_names_in_).rename_axis(columns="cluster")
    weights = pd.DataFrame([best.weights_], ["weight"], clusters.columns)
    noise = [f"Noise (cluster -1) has weight {best.noise_weight_:.3f}."] if len(best.noise_widths_) else []
    return [
        "== EM ==",
        str(search.summary()).replace("table['status']", "summary.json"),
        "",
        "Weights and means:",
        pd.concat([weights, clusters]).to_string(float_format=_figure),
        *noise,
        f"{'Converged' if best.converged_ else 'NOT converged'}; "
        f"{best.n_best_starts_} of {best.n_starts_} starts reached this optimum.",
    ]


def em_record(search: Search) -> dict[str, Any]:
    best = search.best
    return {
        "covariance_type": best.structure_,
        "n_components": len(best.weights_),
        "converged": bool(best.converged_),
        "criterion": search.criterion,
        "lower_is_better": True,
        "weight_type": best.weight_type_,
        "log_likelihood": best.log_likelihood_,
        "n_parameters": int(best.n_parameters_),
        **best.criteria_,
        "weights": best.weights_.tolist(),
        "noise_weight": best.noise_weight_,
        "means": best.means_.tolist(),
        "covariances": best.full_covariances_.tolist(),
        "notes": [*search.notes, *best.notes_],
        "search": records(search.table),
    }


def bayes_text(fit: "BayesianGaussianMixture", ci_prob: float) -> list[str]:
    mark = " (approximate)" if fit.approximate_ else ""
    table = pd.DataFrame(fit.summary(ci_prob)).reset_index().query("parameter in ('weight', 'mean')")
    table["name"] = table["column"].where(table["parameter"] == "mean", "weight")
    table["cell"] = [
        f"{_figure(mean)} [{_figure(lower)}, {_figure(upper)}]"
        for mean, lower, upper in table[["mean", "lower", "upper"]].to_numpy()
    ]
    clusters = pd.DataFrame({k: lines.set_index("name")["cell"] for k, lines in table.groupby("cluster")})
    counts = fit.n_clusters_proba_
    return [
        f"== Bayesian{mark} ==",
        f"{fit.structure_} with up to {fit.n_components} components, {fit.weight_concentration_prior_type} weights, "
        f"by {_METHODS[fit.inference]}",
        f"Most probable number of clusters{mark}: {fit.n_clusters_}",
        ", ".join(f"P({count}) = {share:.3f}" for count, share in counts[counts >= 0.0005].items()),
        "",
        f"Weights and means given that number, with {100 * ci_prob:g}% credible intervals{mark}:",
        clusters.rename_axis(index=None, columns="cluster").to_string(line_width=120),
        "",
        f"Diagnostics: {fit.diagnose()}",
    ]


def bayes_record(fit: "BayesianGaussianMixture", ci_prob: float) -> dict[str, Any]:
    diagnosis = fit.diagnose()
    return {
        "covariance_type": fit.structure_,
        "n_components": fit.n_components,
        "weight_prior": fit.weight_concentration_prior_type,
        "method": fit.inference,
        "approximate": fit.approximate_,
        "converged": fit.converged_,
        "n_clusters": int(fit.n_clusters_),
        "n_clusters_proba": {str(count): share for count, share in fit.n_clusters_proba_.items()},
        "ci_prob": ci_prob,
        "parameters": records(fit.summary(ci_prob).reset_index()),
        "priors": str(fit.priors_).splitlines(),
        "problems": diagnosis.problems,
        "notes": diagnosis.notes,
        "diagnostics": records(diagnosis.table.reset_index()),
    }


def rows_text(tally: Tally) -> list[str]:
    counts, uncertain = tally.counts(), tally.uncertain
    if counts.index.nlevels > 1:
        lines = ["Rows by cluster (each fit numbers its own):", counts.unstack(fill_value=0).to_string()]
    else:
        lines = ["Rows by cluster:", counts.reset_index().to_string(index=False)]
    mark = " (Bayesian figures are approximate)" if "bayes_approximate" in uncertain else ""
    shown = uncertain.drop(columns="bayes_approximate", errors="ignore")
    return [
        "== Rows ==",
        *lines,
        "",
        f"Most uncertain rows ('row' counts the rows of data from 1){mark}:",
        shown.to_string(index=False, float_format="{:.3f}".format),
    ]


def _figure(value: float) -> str:
    return f"{value:.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
