import datetime
import subprocess
import sys
from decimal import Decimal
from uuid import UUID

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import bayesmix as bm
from bayesmix.files import fits, labels

X = bm.datasets.load_faithful().data.head(60).set_axis(["µ $1/2", "=waiting\n"], axis=1)
X.iloc[3, 0] = np.nan
INDEXES = {
    "range": pd.RangeIndex(5, 11, 2),
    "text": pd.Index(["Zoë", "", "a\0b"]),
    "repeats and gaps": pd.Index(["a", "a", None]),
    "mixed": pd.Index([1, "1", 2.5]),
    "huge": pd.Index([2**70, 2, 3]),
    "floats": pd.Index([0.1, np.nan, np.inf]),
    "booleans": pd.Index([True, False, True]),
    "nullable": pd.Index([1, None, 3], dtype="Int64"),
    "categories": pd.CategoricalIndex(["b", "a", "b"]),
    "times": pd.DatetimeIndex(["2020-01-01 00:00:00.000000001", "1999-12-31", None]),
    "zoned": pd.date_range("2021-03-27", periods=3, tz="Europe/Oslo"),
    "offset": pd.DatetimeIndex(["2020-01-01T00:00+02:00"] * 3),
    "periods": pd.period_range("2020Q1", periods=3, freq="Q"),
    "durations": pd.to_timedelta([1, 2, 3], unit="h"),
    "intervals": pd.interval_range(0, 3),
    "levels": pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]).to_flat_index(),
    "objects": pd.Index([datetime.date(2020, 1, 1), Decimal("1.10"), UUID(int=7)]),
}


@pytest.fixture(scope="module")
def bayes():
    rows = X.set_axis(pd.date_range("2021-03-01", periods=len(X), tz="Europe/Oslo"))
    with pytest.warns(UserWarning, match="did not converge"):
        return bm.BayesianGaussianMixture(3, draws=20, tune=20, chains=2, max_extensions=0, random_state=0).fit(rows)


@pytest.fixture(scope="module")
def em():
    return bm.GaussianMixture(2, random_state=0).fit(X)


def reloaded(fit, folder):
    bm.save(fit, folder / "fit.nc")
    return bm.load(folder / "fit.nc")


@pytest.mark.parametrize(
    ("options", "data"),
    [
        ({"covariance_type": "VEV", "noise": True}, X),
        ({"covariance_type": "spherical", "random_state": np.random.default_rng(0)}, X.to_numpy()),
        ({"covariance_type": "tied", "prior": bm.ConjugatePrior(mean=np.array([3, 70]))}, X),
        ({"covariance_type": "V", "means_init": np.array([[55], [80]])}, X.iloc[:, 1]),
    ],
)
def test_an_em_fit_comes_back_whole(tmp_path, options, data):
    fit = bm.GaussianMixture(2, **{"random_state": 0} | options).fit(data)
    loaded = reloaded(fit, tmp_path)
    assert vars(loaded).keys() == vars(fit).keys()
    for name in vars(fit).keys() - fit.get_params().keys():
        np.testing.assert_equal(getattr(loaded, name), getattr(fit, name))
    assert_array_equal(loaded.outliers(data, 0.13), fit.outliers(data, 0.13))
    assert_array_equal(loaded.predict_proba(data), fit.predict_proba(data))
    assert str(loaded.summary()) == str(fit.summary())
    assert loaded.fit(data).bic() == pytest.approx(fit.bic(), abs=0.01)


def test_an_em_file_does_not_grow_with_the_rows(tmp_path):
    for n in (100, 5000):
        bm.save(bm.GaussianMixture().fit(np.random.default_rng(0).normal(size=(n, 2))), tmp_path / f"{n}.nc")
    assert abs((tmp_path / "100.nc").stat().st_size - (tmp_path / "5000.nc").stat().st_size) < 100


def test_labelled_arguments_keep_their_meaning(tmp_path):
    means = pd.DataFrame([[80, 4.3], [55, 2.0]], columns=X.columns[::-1])
    fit = bm.GaussianMixture(2, means_init=means, prior={"mean": means.mean(), "scale": X.cov().iloc[::-1]}).fit(X)
    np.testing.assert_allclose(reloaded(fit, tmp_path).fit(X).means_, fit.means_)


def test_a_bayesian_fit_comes_back_whole(tmp_path, bayes):
    loaded = reloaded(bayes, tmp_path)
    assert loaded.idata_.equals(bayes.idata_)
    assert loaded.get_params() == bayes.get_params()
    pd.testing.assert_frame_equal(loaded.membership(), bayes.membership(), check_exact=True)
    assert_array_equal(loaded.score_samples(X.iloc[:, ::-1]), bayes.score_samples(X))
    assert str(loaded.diagnose()) == str(bayes.diagnose())
    assert not loaded.converged_


def test_arviz_opens_the_file(tmp_path, bayes):
    bm.save(bayes, tmp_path / "fit.nc")
    with az.from_netcdf(tmp_path / "fit.nc") as tree:
        assert_array_equal(tree["posterior"]["means"], bayes.idata_["posterior"]["means"])
        assert list(tree["posterior"]["feature"]) == list(X)


def test_a_loaded_fit_predicts_without_pymc(tmp_path, bayes):
    bm.save(bayes, tmp_path / "fit.nc")
    code = "import sys, bayesmix; bayesmix.load(sys.argv[1]).membership(); assert 'pytensor' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, tmp_path / "fit.nc"], check=True)


@pytest.mark.parametrize("kind", INDEXES)
def test_row_labels_survive(tmp_path, bayes, kind):
    tree = bayes.idata_.copy()
    tree["observed_data"] = tree["observed_data"].to_dataset().isel(row=slice(3))
    tree["observed_data"] = tree["observed_data"].to_dataset().assign_coords(row=INDEXES[kind].rename("row"))
    fit = bm.BayesianGaussianMixture.from_idata(tree)
    pd.testing.assert_series_equal(reloaded(fit, tmp_path).membership()["row"], fit.membership()["row"])
    assert labels.decode(labels.encode(INDEXES[kind])).equals(INDEXES[kind])


def test_any_damage_is_noticed(tmp_path, em):
    path = tmp_path / "fit.nc"
    bm.save(em, path)
    whole = path.read_bytes()
    for place in np.linspace(4, len(whole) - 1, 40).astype(int):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match="damaged"):
                bm.load(path)


def test_newer_and_foreign_files_are_named_as_such(tmp_path, em, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(fits, "FORMAT_VERSION", 99)
        bm.save(em, tmp_path / "newer.nc")
    with pytest.raises(ValueError, match=r"format 99.*upgrade"):
        bm.load(tmp_path / "newer.nc")
    xr.Dataset({"x": 1}).to_netcdf(tmp_path / "other.nc")
    with pytest.raises(ValueError, match=r"not written by bayesmix\.save"):
        bm.load(tmp_path / "other.nc")
    with pytest.raises(ValueError, match="not a saved bayesmix fit"):
        bm.load(bm.datasets.load_iris().path)


def test_save_refuses_what_it_should(tmp_path, em):
    path = tmp_path / "fit.nc"
    with pytest.raises(ValueError, match="not fitted"):
        bm.save(bm.GaussianMixture(), path)
    with pytest.raises(TypeError, match=r"save\(fit, path\)"):
        bm.save(path, em)
    bm.save(em, path)
    with pytest.raises(FileExistsError):
        bm.save(em, path)
    bm.save(bm.load(path), path, overwrite=True)
    assert list(tmp_path.iterdir()) == [path]
