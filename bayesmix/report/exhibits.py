"""The report's figures and tables, each with the words that explain it."""

import base64
from collections.abc import Callable, Iterator
from functools import partial
from io import BytesIO
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib import style
from matplotlib.figure import Figure

from bayesmix.comparison.clusterings import marked
from bayesmix.comparison.fits import DOUBT, SURE
from bayesmix.comparison.parameters import parameter_text
from bayesmix.core.display import counted, joined, level, rounded, table_text, with_interval
from bayesmix.core.isolation import ignoring_warnings
from bayesmix.mixture.components import BACKGROUND_NAME, NO_CLUSTER, component_name
from bayesmix.mixture.forms import Form
from bayesmix.plots import chains, choice, classes, densities, profiles, rows
from bayesmix.plots.scene import separating_columns
from bayesmix.report.subject import Subject
from bayesmix.results.answers import flat
from bayesmix.results.results import NAMES

EM, BAYES = NAMES["em"], NAMES["bayes"]
_ROWS_LISTED, _COLUMNS_LISTED = 12, 30
# Text stays text, which the browser sets in whatever script the user's names need.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "bayesmix"}
_HEADINGS = {
    **{"covariance_type": "structure", "n_components": "components", "log_likelihood": "log-likelihood"},
    **{"n_parameters": "parameters", "bic": "BIC", "aic": "AIC", "icl": "ICL", "ari": "adjusted Rand index"},
    **{"elpd_loo": "elpd by LOO", "elpd_kfold": "elpd by 10 folds", "se_difference": "its standard error"},
    **{"v_measure": "V-measure", "r_hat": "R-hat", "ess_bulk": "effective draws", "log_density": "log density"},
    **{"sabic": "SABIC", "relative_entropy": "relative entropy", "smallest_share": "smallest share"},
    **{"lowest_membership": "lowest average membership", "p_value": "p", "odds_ratio": "odds ratio"},
}


class Picture(NamedTuple):
    """A figure as a data address, with its width in pixels."""

    source: str
    width: int
    title: str
    caption: str


class Listing(NamedTuple):
    """A table as escaped HTML. A `folded` one opens on a click."""

    html: str
    title: str
    caption: str
    folded: bool


def _picture(draw: Callable[[], Figure], title: str, caption: str) -> Picture:
    with ignoring_warnings(UserWarning, "Glyph .* missing from"), style.context(["default", _SVG]):
        figure = draw()
        figure.savefig(image := BytesIO(), format="svg", dpi=150, metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    return Picture(source, round(100 * figure.get_figwidth()), title, caption)


def _listing(table: pd.DataFrame, title: str, caption: str = "", folded: bool = False, index: bool = True) -> Listing:
    text = table_text(table)
    if (
        index and text.columns.nlevels == 1 and text.columns.name is None
    ):  # The index's names join the one heading line.
        text, index = text.reset_index(allow_duplicates=True).map(str), False
    return Listing(text.to_html(border=0, index=index, justify="unset"), title, caption, folded)


def chain_pictures(subject: Subject) -> Iterator[Picture]:
    """What shows whether the Bayesian fit settled."""
    if bayes := subject.bayes:
        caption = (
            "The chains start apart, and should overlap with no drift. An R-hat near 1 says that they agree, and ESS "
            "is the number of independent draws that they are worth."
        )
        caption = "The ELBO should have stopped rising." if bayes.approximate_ else caption
        yield _picture(partial(chains.trace, bayes), "Traces", caption)


def portraits(subject: Subject) -> Iterator[Picture]:
    """What the clusters are like."""
    main, ci_prob = subject.main, subject.ci_prob
    # An EM fit's intervals take a bootstrap, which on very many rows would take longer than the fit.
    fit = main if subject.sampled and not subject.bayes else subject.analysis.measurement
    if main.header_.names:
        caption = "Each cluster's centres, measured from the mean of all rows."
        yield _picture(partial(profiles.profile, fit, ci_prob=ci_prob), "Profiles", caption)
    if len(main.level_probabilities_):
        yield _picture(
            partial(profiles.levels, fit, ci_prob=ci_prob), "Levels", "Each level's probability in each cluster."
        )


def findings(subject: Subject) -> Iterator[Listing]:
    """The tables of any outcomes and covariates."""
    for _, _, title, table, note in subject.analysis.findings:
        if table is None:
            yield Listing("", title, note, False)
            continue
        text, spreads = flat(table), table["se"].to_numpy()
        for name in text.select_dtypes(float):
            text[name] = [*map(rounded, text[name], spreads * (text[name] if name == "odds_ratio" else 1))]
        if "p_value" in text:
            text["p_value"] = ["<0.001" if p < 0.001 else f"{p:.3f}" for p in table["p_value"]]
        caption = f"With {level(subject.ci_prob)} intervals. {note}"
        yield _listing(text.rename(columns=_HEADINGS), title, caption, index=False)


def pictures(subject: Subject) -> Iterator[Picture]:
    """The figures, from the clusters to the checks of the model."""
    main, bayes, search, X, ci_prob = subject.main, subject.bayes, subject.search, subject.drawn, subject.ci_prob
    several, d, weights = main.n_clusters_ > 1, len(main.header_.names), subject.weights
    if d:
        caption = "Each row has the colour of its most probable cluster."
        yield _picture(partial(classes.classification, main, X, sample_weight=weights), "The clusters", caption)
    if bayes and subject.analysis.infers_count:
        caption = "The share of posterior draws with each number of clusters."
        yield _picture(partial(choice.n_clusters, bayes, em=subject.em), "How many clusters", caption)
    if search and len(search.table) > 1:
        caption = (
            "The ring marks EM's choice. A structure's letters say whether the clusters' volume, shape and orientation "
            "are Equal, Varying or the Identity."
        )
        yield _picture(partial(choice.criteria, search), f"Every model by {search.criterion.upper()}", caption)
    if bayes and subject.em and d:
        caption = "Matching clusters share a colour and a number."
        yield _picture(partial(classes.side_by_side, subject.comparison), "EM beside Bayes", caption)
    if bayes:
        caption = "The share of the population in each component."
        caption += " Those that the data do not need shrink to nothing." * subject.analysis.infers_count
        yield _picture(partial(choice.weights, bayes, ci_prob=ci_prob), "Weights", caption)
    if several and d:
        caption = "Uncertainty is one minus the probability of a row's own cluster."
        yield _picture(partial(classes.uncertainty, main, X, sample_weight=weights), "Where the clusters meet", caption)
    if bayes and several:
        draw = partial(rows.membership, bayes, subject.frame, ci_prob=ci_prob, em=subject.em)
        caption = "A long line means that the data leave the probability itself in doubt."
        yield _picture(draw, "The most uncertain rows", caption)
        caption = "Dark squares are clear clusters, and paler bands are rows that move between them."
        yield _picture(partial(rows.similarity, bayes, X, max_rows=400), "Rows that belong together", caption)
    if not d:
        return
    draw = partial(densities.density, main, X, separating_columns(main, 2), ci_prob=ci_prob, sample_weight=weights)
    caption = "The whole mixture and the data" + ", in two of the columns" * (d > 2)
    yield _picture(draw, "The fitted density", f"{caption}.")
    caption = (
        f"If the model fits, about {level(ci_prob)} of the dots lie in the band. A run of dots outside it is a feature "
        "that the model misses."
    )
    draw = partial(densities.predictive_check, main, X, ci_prob=ci_prob, sample_weight=weights)
    yield _picture(draw, "A check of the model", caption)


def clusters(subject: Subject) -> Listing:
    """The main fit's shares and means, with a column for each cluster."""
    main, name = subject.main, next(iter(subject.comparison.fits))
    text, count = parameter_text(subject.comparison.parameters())[name], main.n_clusters_
    columns = main.header_.names
    if len(columns) > _COLUMNS_LISTED:
        columns = [columns[j] for j in separating_columns(main, 10)]
    lines = {"rows": [f"{size:,}" for size in subject.comparison.overview["sizes"][name]]}
    lines["weight"] = [text[k, "weight", ""] for k in range(count)]
    centre = "median" if "median" in text.index.unique("parameter") else "mean"
    lines |= {f"{centre} {column}": [text[k, centre, column] for k in range(count)] for column in columns}
    levels = [f"{column} = {value}" for column, value in main.level_probabilities_.index][: 2 * _COLUMNS_LISTED]
    lines |= {f"P({own})": [text[k, "probability", own] for k in range(count)] for own in levels}
    headings = [f"cluster {k}" + f": {own}" * (own is not None) for k, own in enumerate(main.cluster_names_[:count])]
    table = pd.DataFrame.from_dict(lines, orient="index", columns=headings)
    table = table.replace(", ", ",\N{NO-BREAK SPACE}", regex=True)  # A narrow cell breaks before its interval.
    caption = "EM's estimates."
    if subject.bayes:
        caption = (
            f"Posterior means with {level(subject.ci_prob)} credible intervals, given {counted(count, 'cluster')}."
        )
    caption += " Only the columns that best separate the clusters are listed." * (
        len(columns) < len(main.header_.names)
    )
    caption += " Further levels are under 'All parameters'." * (len(levels) < len(main.level_probabilities_))
    return _listing(table.rename_axis(" "), marked("The clusters", main), caption)


def _uncertain_rows(subject: Subject) -> Listing:
    own, values, main = subject.clustering, subject.frame_values, subject.main
    chosen = rows.most_uncertain(values, own.certainty, _ROWS_LISTED)
    assert own.probabilities is not None
    runner_up = main.clusters().labels[np.argsort(-own.probabilities[chosen])[:, 1]]
    bounds = np.full((len(chosen), 2), np.nan)
    if subject.bayes:
        intervals = subject.bayes.membership(subject.frame.iloc[chosen], subject.ci_prob)[["lower", "upper"]].to_numpy()
        bounds = intervals.reshape(len(chosen), -1, 2)[np.arange(len(chosen)), own.labels[chosen]]
    texts = [with_interval(p, low, high, 0.5) for p, (low, high) in zip(own.certainty[chosen], bounds, strict=True)]
    table = pd.DataFrame({"cluster": own.labels[chosen], "probability": texts, "next likeliest": runner_up})
    if subject.bayes and subject.em:
        table["EM's cluster"] = subject.comparison.labels[EM].array[chosen]
        table["EM's probability"] = [rounded(p, 0.5) for p in subject.comparison.clusterings[EM].certainty[chosen]]
    table["missing cells"] = [str(count or "") for count in np.isnan(values[chosen]).sum(axis=1)]
    table.index = subject.frame.index[chosen].to_flat_index().rename(subject.frame.index.name or "row")
    return _listing(table, marked("The most uncertain rows", main))


def _between_fits(subject: Subject) -> Iterator[Listing]:
    comparison, fits = subject.comparison, (subject.bayes, subject.em)
    own = comparison.matching[EM].dropna().sort_values()
    caption = f"The adjusted Rand index is {comparison.agreement['ari'].iloc[0]:.2f} (1 is full agreement)."
    if list(own) != list(own.index):
        caption += (
            f" Throughout this report EM's clusters are numbered to match the Bayesian ones: its own {joined(own)} are "
            f"{joined(own.index)} here."
        )
    table, both = comparison.crosstab(BAYES, EM), comparison.matching.dropna().index
    if apart := [k for k in both if not table.reindex(index=[k], columns=[k], fill_value=0).any(axis=None)]:
        caption += f" The two fits' clusters numbered {joined(apart)} share no row, and are not the same cluster."
    table = table.rename(index="Bayes {}".format, columns="EM {}".format)
    names = {f"{fit} {NO_CLUSTER}": f"{fit} {BACKGROUND_NAME}" for fit in NAMES.values()}
    table = table.rename(index=names, columns=names).rename_axis(index=" ", columns=None)
    yield _listing(table, marked("Rows by cluster under both methods", *fits), caption)
    if len(doubted := comparison.overconfident()):
        top = doubted.head(_ROWS_LISTED)
        table = pd.DataFrame(
            {"EM's cluster": top[EM]["cluster"].array, "EM's probability": top[EM]["probability"].array}
        )
        table["Bayesian probability"] = [with_interval(m, low, high, 0.5) for m, low, high in top[BAYES].to_numpy()]
        table.index = top.index.to_flat_index().rename(top.index.name or "row")
        caption = f"For {counted(len(doubted), 'row')} EM gives at least {SURE}, but the interval goes below {DOUBT}."
        caption += f" These are the first {len(top)}." * (len(top) < len(doubted))
        yield _listing(table, marked("Where EM is overconfident", *fits), caption)
    if not subject.sampled:
        caption = (
            "elpd is the expected log density of new rows, and higher is better. A difference within two standard "
            "errors is no evidence for either fit. BIC is on another scale and is not comparable with it."
        )
        table = comparison.predictive.drop(columns=["se_loo", "se_kfold", "p_loo", "high_pareto_k"], errors="ignore")
        yield _listing(_plain(table), "Predictive fit", " ".join([caption, *comparison.notes]))


def _plain(table: pd.DataFrame) -> pd.DataFrame:
    """A table of bayesmix's own as text, with headings for a reader who does not know its names."""
    return table_text(table).rename(columns=_HEADINGS)


def listings(subject: Subject) -> Iterator[Listing]:
    """The tables, with the long ones last and folded."""
    comparison, search = subject.comparison, subject.search
    if subject.main.n_clusters_ > 1:
        table = subject.main.average_memberships(subject.analysis.X, subject.analysis.sample_weight)
        caption = "For the rows that are assigned to each cluster, their mean probability of each."
        if subject.main.mixture_.background:
            caption += f" {BACKGROUND_NAME.capitalize()} is {NO_CLUSTER}."
        table = table.rename(columns="cluster {}".format).rename_axis(index="assigned to", columns=None)
        yield _listing(table, marked("Average memberships", subject.main), caption)
        yield _uncertain_rows(subject)
    if subject.bayes and subject.em:
        yield from _between_fits(subject)
    if comparison.recovery is not None:
        yield _listing(_plain(comparison.recovery), "Against the known groups", "1 is perfect.")
        name = next(iter(comparison.fits))
        if len(table := comparison.crosstab("known", name)) <= _COLUMNS_LISTED:
            table = table.rename(columns=component_name)
            yield _listing(table.rename_axis(columns=None), marked("Known groups by cluster", subject.main))
    if subject.analysis.infers_count:
        caption = f"Large clusters have at least {counted((table := subject.counts).attrs['min_size'], 'row')}."
        table = pd.DataFrame(table).rename(
            columns=lambda name: name.replace("mcse", "Monte Carlo error").replace("_", ": ")
        )
        yield _listing(table.rename_axis("clusters"), marked("The number of clusters", subject.bayes), caption)
    if (table := subject.analysis.sensitivity) is not None:
        caption = "The probability of each number of clusters, with one prior changed in each line."
        caption = " ".join([caption, *subject.worded("bayes", [table.attrs.get("cut_short", "")])]).rstrip()
        yield _listing(pd.DataFrame(table), marked("Sensitivity to the priors", subject.bayes), caption)
    if search and len(search.forms) > 1:
        caption = "Lower is better. A form must beat the first by the lead that is asked of it."
        table = search.forms.rename(columns={"lead_asked": "lead asked"}).astype(
            dict.fromkeys([*Form._fields, "chosen"], str)
        )
        yield _listing(_plain(table), "The forms that were tried", caption, index=False)
    if search:
        ranked = search.top(len(search.table)).drop(columns=list(Form._fields), errors="ignore")
        caption = "Lower is better for every criterion. A relative entropy of 1 means that every row is certain."
        table = ranked.drop_duplicates("n_components").sort_values("n_components").drop(columns="difference")
        yield _listing(_plain(table), "The best model of each count", caption, index=False)
        yield _listing(_plain(ranked.head(5)), f"The best models by {search.criterion.upper()}", "", True, index=False)
        wide = search.wide().map(partial(rounded, spread=5)).T.rename_axis(index="structure", columns=None)
        caption = (
            "By structure and number of components; lower is better. A blank is a model that failed or was not tried."
        )
        yield _listing(wide, f"{search.criterion.upper()} of every model", caption, folded=True)
    wide_data = len(subject.main.header_.names) > 10
    text = parameter_text(
        comparison.parameters(), ["weight", "size", "mean", "sd", "probability", *["correlation"] * (not wide_data)]
    )
    caption = "The correlations are too many to list." * wide_data
    yield _listing(text.rename(columns=comparison.shown), "All parameters", caption, folded=True)


def convergence_table(subject: Subject) -> Iterator[Listing]:
    """R-hat and effective draws of the worst quantities, or ADVI's starts."""
    if bayes := subject.bayes:
        table = bayes.diagnose().table
        if bayes.approximate_:
            yield _listing(table, "ADVI's starts", folded=True)
        else:
            worst = table.sort_values("r_hat", ascending=False, na_position="first").head(10).rename_axis("quantity")
            yield _listing(_plain(worst), "The quantities with the largest R-hat", folded=True)


def columns(subject: Subject) -> Listing:
    """The columns that were clustered on."""
    header = subject.main.header_
    table, lines = pd.DataFrame(subject.values, columns=[*header.names, *header.categories]), {}
    for name in header.columns:
        column, levels = table[name], header.categories.get(name)
        figures = {"mean": column.mean(), "sd": column.std(), "min": column.min(), "max": column.max()}
        lines[name] = {what: "" if levels else rounded(value, figures["sd"] / 2) for what, value in figures.items()}
        lines[name] |= {"levels": str(len(levels)) if levels else "", "missing": str(column.isna().sum())}
    text = pd.DataFrame.from_dict(lines, orient="index").rename_axis("column")
    caption = "" if subject.weights is None else "These figures count each row once, whatever its weight."
    return _listing(text, "The columns used", caption, folded=len(text) > _COLUMNS_LISTED)
