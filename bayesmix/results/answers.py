"""What an analysis found, as text and as plain values."""

import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayesmix import __version__
from bayesmix.core.display import counted, joined, level, percent, table_text
from bayesmix.mixture.estimator import MixtureEstimator

if TYPE_CHECKING:
    from bayesmix.posterior.claims import Claims
    from bayesmix.results.results import Results

INFERENCE_WORDS = {"nuts": "NUTS", "advi": "mean-field ADVI", "fullrank_advi": "full-rank ADVI"}


def _figure(value: float) -> str:
    return f"{value:.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def choice_text(analysis: "Results") -> str:
    """The search's choice. It names no cluster, since their numbers await the Bayesian fit."""
    assert analysis.search is not None
    summary = analysis.search.summary()
    lines = [*analysis.set_aside_lines(), *analysis.worded("em", summary.lines)]
    return f"== EM ==\n{replace(summary, lines=lines)}"


def large_count_words(counts: pd.DataFrame) -> str:
    """From `n_clusters_table`, a sentence on the count without the clusters of a few rows."""
    line = counts.loc[count := counts["large_probability"].idxmax()]
    return (
        f"Of clusters with at least {counts.attrs['min_size']:,} rows there are most probably {count}: "
        f"P = {line['large_probability']:.3f}, with Monte Carlo error {line['large_mcse']:.3f} "
        f"and prior {line['large_prior']:.3f}."
    )


def rival_lines(analysis: "Results") -> list[str]:
    """Sentences on the count under the forms that nearly won the search, and over all of them."""
    table, overall = analysis.counts_by_form, analysis.n_clusters_proba
    if not analysis.rivals or table is None or overall is None:
        return []
    lines = []
    for rival, weight in zip(analysis.rivals, table["weight"].iloc[1:], strict=True):
        count, share = rival.probabilities.idxmax(), rival.probabilities.max()
        lines.append(
            f"Another form fits nearly as well, and has a weight of {percent(weight)}: {rival.form}. It gives "
            f"{percent(share)} probability to {counted(count, 'cluster')}"
            + ("." if rival.converged else ", by a fit that did NOT converge.")
        )
    shares = ", ".join(f"P({count}) = {share:.3f}" for count, share in overall[overall >= 0.0005].items())
    return [*lines, f"Averaged over the forms, {shares}."]


def _form_record(fit: MixtureEstimator, analysis: "Results") -> dict[str, Any]:
    levels = fit.level_probabilities_.stack().rename("probability").reset_index()
    return {
        "family": fit.form_.family,
        "tail_degrees": None if fit.mixture_.tails is None else fit.tail_degrees_,
        "powers": _records(fit.powers_.reset_index()),
        "noise_weight": fit.noise_weight_,
        "groups_by_mode": analysis.combinations[fit.method].groups,
        "heaps": _records(fit.heaps_),
        "level_probabilities": _records(levels),
        "specification": fit.specification_.lines(),
        "cluster_names": fit.cluster_names_[: fit.n_clusters_].tolist(),
    }


def _verdict_lines(analysis: "Results") -> list[str]:
    lines = ["== Verdict =="]
    if em := analysis.em:
        lines.append(
            f"EM, with {counted(em.n_clusters_, 'cluster')}: {'Converged' if em.converged_ else 'NOT converged'}; "
            f"{em.n_best_starts_} of {em.n_starts_} starts reached this optimum."
        )
    if fit := analysis.bayes:
        mark, counts, diagnosis = " (approximate)" * fit.approximate_, fit.n_clusters_proba_, fit.diagnose()
        if analysis.infers_count:
            lines += [
                f"Most probable number of clusters{mark}: {fit.n_clusters_}",
                ", ".join(f"P({count}) = {share:.3f}" for count, share in counts[counts >= 0.0005].items()),
                large_count_words(analysis.counts),
                *rival_lines(analysis),
            ]
        else:
            lines.append(f"The Bayesian fit{mark} was given {counted(len(fit.weights_), 'component')}.")
        lines.append(f"Diagnostics: {replace(diagnosis, problems=analysis.worded('bayes', diagnosis.problems))}")
    lines += analysis.main.name_lines()
    if (combined := analysis.combinations[analysis.main.method]).n_clusters_ < analysis.main.n_clusters_:
        lines.append(f"{combined} In Python, bayesmix.combine gives that view.")
    return lines


def _what_is_listed(fit: MixtureEstimator) -> str:
    centres = [f"{fit.mixture_.words.get('mean', 'mean')}s"] * bool(fit.header_.names)
    return joined(["weights", *centres, *["levels' probabilities"] * bool(len(fit.level_probabilities_))])


def fits_text(analysis: "Results") -> str:
    """The verdict, and then each fit's clusters."""
    lines = _verdict_lines(analysis)
    if em := analysis.em:
        levels = em.level_probabilities_
        names = ["weight", *em.header_.names, *(f"{name} = {level}" for name, level in levels.index)]
        clusters = pd.DataFrame(
            [em.weights_, *em.mixture_.local().measured().means[0].T, *levels.to_numpy().round(4)], names
        )
        lines += [
            f"\nEM's {_what_is_listed(em)}:",
            clusters.rename_axis(columns="cluster").to_string(float_format=_figure, na_rep="-"),
        ]
    if fit := analysis.bayes:
        mark, table = " (approximate)" * fit.approximate_, pd.DataFrame(fit.summary(analysis.ci_prob)).reset_index()
        table = table[table["parameter"].isin(["weight", "mean", "median", "probability"])]
        table["name"] = table["column"].where(table["parameter"] != "weight", "weight")
        bounds = table[["mean", "lower", "upper"]]
        bounds = bounds.mask(table["parameter"] == "probability", bounds.round(3), axis=0)
        table["cell"] = [
            "{} [{}, {}]".format(*map(_figure, row)) if row[0] == row[0] else "-" for row in bounds.to_numpy()
        ]
        clusters = pd.DataFrame({k: own.set_index("name")["cell"] for k, own in table.groupby("cluster")})
        lines += [
            f"\n== Bayesian{mark} ==",
            f"{fit.structure_} with {'up to ' * analysis.infers_count}{len(fit.weights_)} components, "
            f"{fit.weight_concentration_prior_type} weights, by {INFERENCE_WORDS[fit.inference]}",
            *fit.form_lines()[bool(fit.mixture_.powers and em) :],  # The powers are EM's.
            f"\nThe {_what_is_listed(fit)} given {counted(fit.n_clusters_, 'cluster')}, with "
            f"{level(analysis.ci_prob)} credible intervals{mark}:",
            clusters.rename_axis(index=None, columns="cluster").to_string(line_width=120),
        ]
    if analysis.sensitivity is not None:
        lines += ["\nThe posterior of the count under other priors:", table_text(analysis.sensitivity).to_string()]
    return "\n".join(lines)


def findings_text(analysis: "Results") -> str:
    """The tables of any outcomes and covariates."""
    parts = []
    for finding in analysis.findings:
        table = [] if finding.table is None else [flat(finding.table).to_string(index=False, float_format=_figure)]
        parts.append("\n".join([f"== {finding.title} ==", *table, finding.note]))
    return "\n\n".join(parts)


def flat(table: pd.DataFrame) -> pd.DataFrame:
    """A plain table with any named index among its columns."""
    return pd.DataFrame(table).reset_index(drop=not any(table.index.names))


def rows_text(analysis: "Results") -> str:
    """The rows by cluster, and the most uncertain ones."""
    counts, uncertain = analysis.tally.counts(), analysis.tally.uncertain
    table = counts.unstack(fill_value=0) if counts.index.nlevels > 1 else counts.reset_index()
    mark = " (Bayesian figures are approximate)" * ("bayes_approximate" in uncertain)
    shown = uncertain.drop(columns="bayes_approximate", errors="ignore")
    return (
        f"== Rows ==\nRows by cluster:\n{table.to_string(index=counts.index.nlevels > 1)}\n\n"
        f"Most uncertain rows{mark}:\n{shown.to_string(index=False, float_format='{:.3f}'.format)}"
    )


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """A table's lines as JSON values, with null for NaN."""
    return json.loads(table.to_json(orient="records", double_precision=15, date_format="iso", default_handler=str))


def _claims_record(claims: "Claims") -> dict[str, Any]:
    return {
        "sizeable_clusters": claims.count,
        "count_established": claims.count_established,
        "clusters": _records(flat(claims.clusters)),
        "rows_established": int(claims.rows.sum()),
        "alternatives": _records(flat(claims.alternatives)),
    }


def record(analysis: "Results") -> dict[str, Any]:
    """Everything, as JSON values."""
    search, em, fit, counts = analysis.search, analysis.em, analysis.bayes, analysis.tally.counts()
    assert search is not None and em is not None
    over_forms: Any = analysis.n_clusters_proba
    return {
        "bayesmix_version": __version__,
        "seed": analysis.seed,
        "converged": analysis.converged,
        "n_rows": int(counts.sum()),
        "columns": em.header_.columns,
        "numeric_columns": em.header_.names,
        "columns_set_aside": dict(analysis.set_aside),
        "em": {
            "covariance_type": em.structure_,
            "n_components": em.n_clusters_,
            "converged": em.converged_,
            "criterion": search.criterion,
            "lower_is_better": True,
            "weight_type": em.weight_type_,
            "log_likelihood": em.log_likelihood_,
            "n_parameters": int(em.n_parameters_),
            **em.criteria_,
            "weights": em.weights_.tolist(),
            **_form_record(em, analysis),
            "means": em.means_.tolist(),
            "covariances": em.full_covariances_.tolist(),
            "notes": analysis.worded("em", [*search.notes, *em.notes_]),
            "search": _records(search.table),
            "forms": _records(search.forms),
            "reason": search.reason,
        },
        "bayes": fit
        and {
            "covariance_type": fit.structure_,
            "n_components": len(fit.weights_),
            **_form_record(fit, analysis),
            "weight_prior": fit.weight_concentration_prior_type,
            "method": fit.inference,
            "approximate": fit.approximate_,
            "converged": fit.converged_,
            "n_transitions": fit.n_transitions_,
            "n_clusters": fit.n_clusters_,
            "n_clusters_proba": {str(count): share for count, share in fit.n_clusters_proba_.items()},
            "counts_by_form": _records(flat(analysis.counts_by_form)),
            "n_clusters_proba_over_forms": {str(count): share for count, share in over_forms.items()},
            "claims": None if fit.approximate_ else _claims_record(fit.claims()),
            "n_clusters_table": _records(analysis.counts.reset_index()),
            "min_size": analysis.counts.attrs["min_size"],
            "ci_prob": analysis.ci_prob,
            "parameters": _records(fit.summary(analysis.ci_prob).reset_index()),
            "priors": str(fit.priors_).splitlines(),
            "problems": analysis.worded("bayes", fit.diagnose().problems),
            "notes": fit.diagnose().notes,
            "diagnostics": _records(fit.diagnose().table.reset_index()),
        },
        "sensitivity": None if analysis.sensitivity is None else _records(flat(analysis.sensitivity)),
        "findings": [
            {"kind": kind, "columns": columns, "note": note, "table": None if table is None else _records(flat(table))}
            for kind, columns, _, table, note in analysis.findings
        ],
        "rows_by_cluster": _records(counts.reset_index()),
        "most_uncertain_rows": _records(analysis.tally.uncertain),
    }
