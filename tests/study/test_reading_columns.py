"""How the columns beside the clustered ones are matched and read: rows, positions, codes and formulas."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.special import expit

import bayesmix as bm

pytestmark = pytest.mark.filterwarnings("ignore:.*without (the outcome|every covariate)")
N, KNOWN = 400, {"n_replicates": 0}


@pytest.fixture(scope="module")
def study():
    """Certain clusters, and a table beside them whose index is shuffled, as after sorting."""
    rng = np.random.default_rng(0)
    age = rng.normal(60, 10, N)
    groups = (rng.random(N) < expit((age - 68) / 10)).astype(int)
    X = rng.normal(size=(N, 2)) + 30 * groups[:, None]
    table = {"age": age, "site": rng.choice(["a", "b", "c"], N), "y": 2 * groups + rng.normal(size=N)}
    table |= {"group": groups, "weight": rng.integers(1, 3, N) + 2 * groups}
    return bm.GaussianMixture(2, "EII", random_state=0).fit(X), X, pd.DataFrame(table, rng.permutation(N))


@pytest.mark.parametrize("step", [bm.outcome_means, bm.outcome_contrasts, bm.membership_regression])
def test_a_series_beside_an_array_is_matched_by_position(study, step):
    fit, X, table = study
    age, weight = table["age"], table["weight"]
    expected = step(fit, X, age.reset_index(drop=True), sample_weight=weight.to_numpy(), **KNOWN)
    assert_frame_equal(step(fit, X, age, sample_weight=weight, **KNOWN), expected)
    frame = pd.DataFrame(X, table.index)
    assert_frame_equal(step(fit, frame, age.sort_index(), sample_weight=weight.sort_index(), **KNOWN), expected)
    assert_frame_equal(step(fit, frame, {"age": age.to_numpy()}, sample_weight=weight, **KNOWN), expected)


def test_labels_do_not_give_an_array_an_index(study):
    _, X, table = study
    given = {"labels": table["group"].where(np.arange(N) % 4 == 0), "sample_weight": table["weight"]}
    groups, weights = table["group"].to_numpy(), table["weight"].to_numpy()
    options = {"inference": "em", "em_components": 2, "em_structures": "EII", "progress": False, "random_state": 0}
    analysis = bm.analyze(X, known=table["group"], outcomes=table["y"], covariates=table["age"], **given, **options)
    assert analysis.em.weights_[1] == pytest.approx(np.average(groups, weights=weights))
    means = [np.average(table["y"][groups == k], weights=weights[groups == k]) for k in (0, 1)]
    assert_allclose(analysis.findings[0].table["mean"], means)
    resampled = bm.bootstrap(analysis.em, X, 3, n_jobs=1, progress=False, random_state=0, **given)
    assert_allclose(bm.outcome_means(resampled, None, table["y"], sample_weight=table["weight"])["mean"], means)
    compared = bm.compare(analysis.em.labelled(X, given["labels"]), own=table["group"], em=analysis.em)
    assert (compared.labels["own"] == compared.labels["em"]).all()


@pytest.mark.filterwarnings("ignore:.*(the value|is) 50")
@pytest.mark.parametrize(
    ("columns", "label", "expected"),
    [
        (["x1", "x2", "x3"], 1, "x2"),
        (["x1", "x2", "x3"], "x1", "x1"),
        (["a", "b", "c"], 0, "a"),
        (["a", "kind", "c"], 2, "c"),
        ([0, 1, 2], 1, "x1"),
        ([1, 2, 3], 1, "1"),
        (["age", 2020, 2021], 2021, "2021"),
    ],
)
def test_a_column_is_given_by_name_or_position(columns, label, expected, tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).lognormal(size=(60, 3)), columns=columns)
    X.iloc[:5] = X.iloc[:5].mask(np.eye(5, 3, dtype=bool), 50.0)
    if "kind" in X:
        X["kind"] = np.where(X["kind"] > 1, "u", "v")
    fit = bm.GaussianMixture(1, transform={label: "log"}, heaps={label: {50: "missing"}}).fit(X)
    bm.save(fit, tmp_path / "fit.nc")
    for own in fit, bm.load(tmp_path / "fit.nc").fit(X):
        assert list(own.powers_.index) == list(own.heaps_["column"]) == [expected]


def test_a_position_that_is_no_numeric_column_is_refused():
    X = pd.DataFrame(np.random.default_rng(0).lognormal(size=(60, 3)), columns=[1, 2, 3])
    with pytest.raises(ValueError, match="names the column 0, but"):
        bm.GaussianMixture(1, transform={0: "log"}).fit(X)
    with pytest.raises(ValueError, match="names the column 3, which is categorical"):
        bm.GaussianMixture(1, transform={3: "log"}).fit(X.add_prefix("v").assign(kind=["u", "v"] * 30))


def with_value(value, low, high):
    column = np.random.default_rng(0).integers(low, high + 1, N).astype(float)
    column[::10] = value
    return column


@pytest.mark.parametrize(("value", "low", "high"), [(-1, 0, 21), (365, 1, 20), (9, 0, 3), (99, 1, 20), (-9, 0, 60)])
def test_a_value_that_may_be_real_is_kept_and_named(study, value, low, high):
    fit, X, table = study
    column = with_value(value, low, high)
    with pytest.warns(UserWarning, match=rf"holds {value} \(40 rows\).*taken as real.*--missing"):
        means, slopes = (step(fit, X, column, **KNOWN) for step in (bm.outcome_means, bm.membership_regression))
    assert_allclose(means["mean"], pd.Series(column).groupby(table["group"].to_numpy()).mean())
    assert slopes.attrs["n_rows"] == N and "taken as real" in means.attrs["note"]


@pytest.mark.parametrize(
    ("value", "low", "high"), [(-999, -50, 50), (999, 18, 95), (-99, 0, 500), (99, 0, 1), (np.float32(999.9), 30, 45)]
)
def test_an_unmistakable_code_is_missing(study, value, low, high):
    fit, X, _ = study
    with pytest.warns(UserWarning, match="taken for missing"):
        found = bm.outcome_means(fit, X, with_value(value, low, high), **KNOWN)
    assert_frame_equal(found, bm.outcome_means(fit, X, with_value(np.nan, low, high), **KNOWN))


@pytest.mark.parametrize(("value", "low", "high"), [(99, 0, 100), (999, 0, 2000), (-1, -1, 1), (0, 20, 30), (9, 0, 8)])
def test_an_ordinary_value_gets_no_note(study, value, low, high):
    fit, X, _ = study
    assert "holds" not in bm.outcome_means(fit, X, with_value(value, low, high), **KNOWN).attrs["note"]


@pytest.mark.parametrize(
    "formula",
    [
        "I(age > 60)",
        "scale(age)",
        "poly(age, 2)",
        "bs(age, df=4)",
        "C(age > 60)",
        "I(Q('age') > 60)",
        "age.gt(60)",
        "I(site == 'a') + scale(`age`)",
        "age:site",
        "np.where(age > 60, 1, 0)",
        ". - id",
    ],
)
def test_a_formula_is_computed_on_the_complete_rows(study, formula):
    fit, X, table = study
    covariates = table[["age", "site"]].assign(id=[f"P{row}" for row in range(N)])
    covariates.iloc[::7, 0] = np.nan
    has_age = covariates["age"].notna().to_numpy()
    found = bm.membership_regression(fit, X, covariates, formula=formula, **KNOWN)
    expected = bm.membership_regression(fit, X[has_age], covariates[has_age], formula=formula, **KNOWN)
    assert found.attrs["n_rows"] == has_age.sum()
    assert_frame_equal(found, expected, rtol=1e-4)


def test_a_formula_reads_only_the_columns_that_it_names(study):
    fit, X, table = study
    unusable = {"id": [f"P{row}" for row in range(N)], "scale": np.nan, "a": np.nan}
    covariates = table[["age", "site"]].rename(columns={"age": "lipid (mg)"}).assign(**unusable)
    found = bm.membership_regression(fit, X, covariates, formula="scale(`lipid (mg)`) + I(site == 'a')", **KNOWN)
    terms = np.c_[np.ones(N), (table["age"] - table["age"].mean()) / table["age"].std(), table["site"] == "a"]
    assert_allclose(found["estimate"], sm.Logit(table["group"].to_numpy(), terms).fit(disp=False).params, rtol=1e-4)


def test_a_dot_is_every_column_and_levels_keep_their_order(study):
    fit, X, table = study
    site = pd.Categorical(table["site"], ["gone", "c", "b", "a"])
    covariates = table[["age"]].assign(site=site)
    covariates.iloc[:3] = [np.nan, "gone"]
    found = bm.membership_regression(fit, X, covariates, formula=".", **KNOWN)
    assert found["term"].tolist() == ["Intercept", "age", "site[T.b]", "site[T.a]"]
    assert_frame_equal(found, bm.membership_regression(fit, X, covariates, **KNOWN))


@pytest.mark.parametrize("formula", ["y ~ age", "age | y", "", "0", "agee", "age +", "scale(age"])
def test_a_bad_formula_is_explained(study, formula):
    fit, X, table = study
    with pytest.raises(ValueError, match="formula must be terms such as"):
        bm.membership_regression(fit, X, table, formula=formula, **KNOWN)


@pytest.mark.parametrize("weights", [None, np.linspace(0.5, 1.5, N), np.full(N, 1000)])
def test_separation_is_reported_under_any_weights(study, weights):
    fit, X, table = study
    exposed = (table["group"] == 0) & (np.arange(N) % 5 == 0)
    with pytest.warns(UserWarning, match="all but separate"):
        found = bm.membership_regression(fit, X, table[["age"]].assign(exposed=exposed), sample_weight=weights, **KNOWN)
    assert found["p_value"].iloc[2] > 0.5 and found["p_value"].iloc[1] < 0.001
    assert (
        "separate" not in bm.membership_regression(fit, X, table["age"], sample_weight=weights, **KNOWN).attrs["note"]
    )
