"""Files of each released format, with what the fits predicted before saving. Never regenerate them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesmix as bm
from bayesmix.files.fits import FORMAT_VERSION

NEW_ROWS = pd.DataFrame({"waiting": [55, 68, 70], "eruptions": [2, 3.1, np.nan], "kind": ["short", None, "long"]})


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def folder(request):
    return Path(__file__).with_name(f"format{request.param}")


@pytest.fixture(params=["em", "nuts", "advi"])
def method(request):
    return request.param


@pytest.mark.filterwarnings("error:.*Fit the data again")
def test_a_file_predicts_as_it_did(folder, method):
    expected = json.loads((folder / "predictions.json").read_text())[method]
    fit = bm.load(folder / f"{method}.nc")
    assert_allclose(fit.predict_proba(NEW_ROWS), expected["probabilities"], atol=1e-9)
    assert_allclose(fit.score_samples(NEW_ROWS), expected["log_densities"], atol=1e-9)
    assert fit.converged_ == expected["converged"]
    strange = pd.DataFrame({"waiting": [80, 80], "eruptions": [4.3, 260], "kind": "long"})
    assert fit.outliers(strange).tolist() == fit.atypical(strange).tolist() == [False, True]
    assert "eruptions" in str(fit.summary())
    if method != "em":
        assert fit.diagnose().converged == expected["converged"]
        assert fit.approximate_ == (method == "advi")
        assert fit.membership()["row"].iloc[0] == pd.Timestamp("2021-03-01")


def test_a_file_can_be_saved_again(folder, method, tmp_path):
    bm.save(fit := bm.load(folder / f"{method}.nc"), tmp_path / "fit.nc")
    assert str(bm.load(tmp_path / "fit.nc").summary()) == str(fit.summary())


@pytest.mark.parametrize(
    ("name", "expected"),
    [("em", [-2.999161416378479, -1.1489680115034957]), ("nuts", [-3.0615116197335097, -1.056662164358941])],
)
def test_noise_at_a_ceiling_in_format_5_opens_unchanged_with_a_warning(name, expected, tmp_path):
    path = Path(__file__).with_name("format5") / f"{name}_noise_at_a_ceiling.nc"
    for _ in range(2):  # Saving it again does not mend it.
        with pytest.warns(UserWarning, match="noise component beside a floor or a ceiling.*Fit the data again"):
            fit = bm.load(path)
        assert_allclose(fit.score_samples(pd.DataFrame({"eruptions": [2, 4.3], "waiting": [55, 80]})), expected)
        bm.save(fit, path := tmp_path / "fit.nc", overwrite=True)
