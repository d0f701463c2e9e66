import json

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayescdm as cdm
from tests.truths import Q, simulate_dina

pytestmark = pytest.mark.filterwarnings("ignore::bayescdm.errors.ConvergenceWarning")


@pytest.fixture
def fit():
    return cdm.DINA(simulate_dina(50, 1)[0]).sample(20, random_seed=1)


def apply_corruption(content, rng):
    start, size = rng.integers(len(content)), rng.choice([1, 8, 512, 4096])
    start = rng.choice([start, 0, len(content) - rng.integers(1, 60)], p=[0.8, 0.1, 0.1])
    replacements = [
        bytes([content[start] ^ 1 << rng.integers(8)]) + content[start + 1 :],  # a flipped bit
        bytes(size) + content[start + size :],
        rng.bytes(size) + content[start + size :],
        rng.bytes(size) + content[start:],  # an insertion
        content[start + size :],  # a deletion
        b"",  # a truncation
    ]
    return content[:start] + replacements[rng.integers(len(replacements))]


def test_a_thousand_corruptions_are_rejected_before_hdf5_can_misread_them(fit, tmp_path, monkeypatch):
    fit.save(path := tmp_path / "fit.nc")
    content, rng, load_datatree = path.read_bytes(), np.random.default_rng(1), xr.load_datatree

    def load_if_short(file, **keywords):
        assert len(file.getvalue()) < 4096  # so little remains that it cannot be told from a foreign file
        return load_datatree(file, **keywords)

    monkeypatch.setattr(xr, "load_datatree", load_if_short)
    n_rejected = 0
    while n_rejected < 1000:
        if (damaged := apply_corruption(content, rng)) != content:
            path.write_bytes(damaged)
            with pytest.raises(cdm.InputError, match="damaged") as error:
                cdm.load(path)
            assert not isinstance(error.value.__context__, AssertionError)
            n_rejected += 1


@pytest.mark.parametrize("name", ["responses.csv", "data", "other.nc"])
def test_only_a_saved_fit_is_replaced(fit, tmp_path, name):
    (path := tmp_path / name).write_text("id,E1\nann,1\n")
    with pytest.raises(cdm.InputError, match="exists and is not a saved fit"):
        fit.save(path)
    assert path.read_text() == "id,E1\nann,1\n"
    path.unlink()
    fit.save(path)
    fit.save(path, responses=False)
    assert cdm.load(path).model.data.n_persons == 0


@pytest.mark.parametrize("keyword", ["responses", "key"])
@pytest.mark.parametrize("value", ["False", "no", 0, None])
def test_a_flag_must_be_a_bool(fit, tmp_path, keyword, value):
    with pytest.raises(cdm.InputError, match="True or False"):
        fit.save(tmp_path / "fit.nc", **{keyword: value})
    assert not list(tmp_path.iterdir())


def test_an_added_log_likelihood_is_saved_with_the_responses_only(fit, tmp_path):
    expected = fit.add_log_likelihood()["log_likelihood"].to_dataset()
    fit.save(tmp_path / "first.nc")
    cdm.load(tmp_path / "first.nc").save(tmp_path / "second.nc")
    for tree in cdm.load(tmp_path / "second.nc").idata, az.from_netcdf(tmp_path / "second.nc"):
        xr.testing.assert_equal(tree["log_likelihood"].to_dataset(), expected)
    fit.save(tmp_path / "anonymous.nc", responses=False)
    assert "log_likelihood" not in cdm.load(tmp_path / "anonymous.nc").idata


def test_the_key_can_be_left_out_and_person_columns_always_are(tmp_path):
    scores = simulate_dina(50, 1)[0].responses
    answers = scores.map({1: "zebra", 0: "other"}.get).assign(
        id=[f"p{i}" for i in range(50)], school="Northfield"
    )
    keywords = {"key": ["zebra"] * len(Q), "options": ["zebra", "other"]}
    fit = cdm.DINA(cdm.Assessment(answers, Q, **keywords)).sample(20, random_seed=1)
    fit.save(tmp_path / "fit.nc", key=False)
    assert json.loads(az.from_netcdf(tmp_path / "fit.nc").attrs["model"])["coding"]["key"] == []
    assert b"Northfield" not in (tmp_path / "fit.nc").read_bytes()
    pd.testing.assert_frame_equal(cdm.load(tmp_path / "fit.nc").score(answers, **keywords), fit.persons())


def test_points_are_saved(tmp_path):
    points = 3 * simulate_dina(50, 1)[0].responses
    fit = cdm.DINA(cdm.Assessment(points, Q, points=3)).sample(20, random_seed=1)
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(cdm.load(tmp_path / "fit.nc").score(points), fit.persons())
