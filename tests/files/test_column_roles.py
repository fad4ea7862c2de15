import numpy as np
import pandas as pd
import pytest

N = 200
rng = np.random.default_rng(0)
CONTINUOUS = pd.DataFrame(rng.normal(size=(N, 3)), columns=list("abc"))
ISSUED = rng.choice(80_000, N, replace=False) + 10_000


def whole(low, high):
    return rng.integers(low, high + 1, N)


def left_out(read, frame):
    return read(frame.to_csv(index=False)).left_out


@pytest.mark.parametrize(
    "name",
    [
        "uniqueid",
        "Account Number",
        "InvoiceNo",
        "CUSTID",
        "hh_id2",
        "Loan #",
        "acct_nbr",
        "Kundennummer",
        "No.",
        "SEQN",
    ],
)
def test_ids_under_any_spelling(read, name):
    assert left_out(read, CONTINUOUS.assign(**{name: np.r_[ISSUED[:-3], ISSUED[:3]]})) == {name: "an id"}


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("InvoiceNo", np.repeat(ISSUED[:40], 5), "an id"),
        ("x", rng.choice(260, N, replace=False), "an id"),
        ("x", whole(2 * 10**9, 9 * 10**9), "an id"),
        ("x", [f"{n:03}" for n in whole(0, 79)], "an id"),
        ("x", whole(1, 3), "codes for groups"),
        ("x", 10 * whole(1, 4), "codes for groups"),
        ("Region", whole(1, 13), "codes for groups"),
        ("zip", ISSUED, "codes for groups"),
        ("x", 20240000 + 100 * whole(1, 12) + whole(1, 28), "a date"),
        ("seen", whole(44_000, 45_000), "a date"),
        ("birth year", whole(1850, 1990), "a year"),
    ],
)
def test_values_that_are_no_measurement(read, name, values, reason):
    assert left_out(read, CONTINUOUS.assign(**{name: values})) == {name: reason}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Rainfall (mm/yr)", whole(1000, 2000)),
        ("rain_mm_yr", whole(1000, 2000)),
        ("cost per year", whole(1200, 2000)),
        ("Sales to date", whole(20_000, 60_000)),
        ("laying date", whole(100, 150)),
        ("NO", whole(5, 80)),
        ("index", whole(50, 400)),
        ("ID (mm)", whole(20, 60)),
        ("pupils per class", whole(15, 40)),
        ("working class", whole(15, 60)),
        ("lines of code", whole(10, 9000)),
        ("target", whole(25, 346)),
        ("paid", ISSUED),
        ("income", np.sort(ISSUED)),
        ("Number of employees", ISSUED),
        ("Reynolds number", np.rint(np.exp(rng.normal(9, 2, N)))),
        ("number of children", whole(0, 4)),
        ("visits", rng.poisson(4, N)),
        ("minutes", [f"{n:02}" for n in whole(0, 59)]),
        ("class", rng.normal(size=N)),
    ],
)
def test_measurements_with_unlucky_names_are_kept(read, name, values):
    assert left_out(read, CONTINUOUS.assign(**{name: values})) == {}


@pytest.mark.parametrize("top", [3, 5, 10])
def test_a_table_of_ratings_keeps_its_items(read, top):
    items = pd.DataFrame({f"q{n}": whole(1, top) for n in range(6)})
    frame = items.assign(age=whole(18, 80), income=rng.lognormal(size=N), region=whole(1, 4))
    assert left_out(read, frame) == {"region": "codes for groups"}


def test_a_few_items_on_one_scale_are_kept_among_continuous_columns(read):
    assert left_out(read, CONTINUOUS.assign(d=rng.normal(size=N), p=whole(1, 5), q=whole(1, 5), r=whole(2, 5))) == {}


def test_a_table_of_counts_keeps_its_rare_ones(read):
    counts = {f"taxon {n}": rng.negative_binomial(1, 1 / (1 + mean), N) for n, mean in enumerate([0.3, 8, 15, 40])}
    assert left_out(read, pd.DataFrame(counts)) == {}
