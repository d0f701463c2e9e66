import json
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayescdm as cdm
from bayescdm.cli import main
from bayescdm.io import schema
from bayescdm.models import DiagnosticModel

pytestmark = pytest.mark.filterwarnings("ignore::bayescdm.errors.ConvergenceWarning")

SAVED_DIRECTORY = Path(__file__).parents[1] / "reference" / "saved"
Q = pd.DataFrame(
    {
        "item": ["007", "007", "b/c", "数", "d", "e"],
        "step": [1, 2, 1, 1, 1, 1],
        "x": [1, 0, 1, 1, 0, 1],
        "y é": [0, 1, 1, 0, 1, 0],
    }
)


def create_assessment(**keywords):
    responses = cdm.simulate(Q, 150, random_seed=1)[0].responses
    responses.iloc[::7, 1] = 9
    ids = pd.Index([f"secret-{i:03}" for i in range(150)], name="pupil")
    return cdm.Assessment(responses.set_axis(ids), Q, missing=9, **keywords)


FITS = {
    "posterior": lambda: cdm.GDINA(
        create_assessment(),
        {"b/c": "llm"},
        hierarchy=[("x", "y é")],
        structure="pooled",
        priors=cdm.Priors(slip=(2, 5)),
    ).sample(30, random_seed=1),
    "averaged": lambda: cdm.GDINA(create_assessment(), "auto").sample(30, random_seed=1),
    "partial": lambda: cdm.CAPDINA(create_assessment()).sample(20, tune=40, random_seed=1, keep_mastery=True),
    "mode": lambda: cdm.GDINA(create_assessment(), structure="independent").find_mode(random_seed=1),
    "weighted": lambda: cdm.DINA(create_assessment(weights=np.linspace(1, 3, 150))).find_mode(random_seed=1),
}


@pytest.fixture(scope="module", params=FITS)
def fit(request):
    return FITS[request.param]()


def test_a_loaded_fit_gives_the_same_results(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = cdm.load(tmp_path / "fit.nc")
    assert (type(loaded), type(loaded.model)) == (type(fit), DiagnosticModel)
    assert (repr(loaded), repr(loaded.model)) == (repr(fit), repr(fit.model))
    for table in ("summary", "items", "probabilities", "base_rates", "persons"):
        pd.testing.assert_frame_equal(getattr(loaded, table)(), getattr(fit, table)(), rtol=1e-12)
    if isinstance(fit, cdm.Posterior):
        assert loaded.idata.identical(fit.idata)
        assert loaded.loo().elpd == fit.loo().elpd
    assert (
        "guess[007:2]"
        in az.summary(az.from_netcdf(tmp_path / "fit.nc"), kind="stats", var_names="guess").index
    )


def test_a_fit_saved_without_responses_contains_no_person_and_still_scores(fit, tmp_path):
    fit.save(tmp_path / "fit.nc", responses=False)
    loaded, new = cdm.load(tmp_path / "fit.nc"), pd.DataFrame({"b/c": [9, 1], "007": [2, 0]})
    assert b"secret" not in (tmp_path / "fit.nc").read_bytes()
    assert not any("person" in node.dims for node in xr.load_datatree(tmp_path / "fit.nc").subtree)
    pd.testing.assert_frame_equal(loaded.score(new), fit.score(new))
    pd.testing.assert_frame_equal(loaded.items(), fit.items())
    with pytest.raises(cdm.InputError, match="without its responses"):
        loaded.persons()
    assert len(fit.persons()) == 150


@pytest.mark.parametrize(
    "ids",
    [pd.Index([5, 3, 9]), pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["school", "n"])],
)
def test_ids_keep_their_type(ids, tmp_path):
    data = cdm.Assessment(pd.DataFrame(np.eye(3), ids, ["I1", "I2", "I3"]), np.ones((3, 1)))
    cdm.DINA(data).sample(4, random_seed=1).save(tmp_path / "fit.nc")
    pd.testing.assert_index_equal(cdm.load(tmp_path / "fit.nc").persons().index, ids)


def test_a_truncated_damaged_foreign_or_newer_file_is_rejected(ecpe_posterior, tmp_path, monkeypatch):
    path = tmp_path / "fit.nc"
    ecpe_posterior.save(path)
    original = path.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(schema, "FORMAT_VERSION", schema.FORMAT_VERSION + 1)
        ecpe_posterior.save(path)
    contents_by_message = {
        "Upgrade bayescdm": [path.read_bytes()],
        "truncated.* damaged": [original[: len(original) // 2], original[:-47], b"id,E1\n", b""],
        "not a fit that bayescdm saved": [xr.Dataset({"x": 1}).to_netcdf(engine="h5netcdf")],
    }
    for message, contents in contents_by_message.items():
        for content in contents:
            path.write_bytes(content)
            with pytest.raises(cdm.InputError, match=message):
                cdm.load(path)


def test_a_full_disk_leaves_the_old_file_intact(ecpe_posterior, tmp_path, monkeypatch):
    def write_partially(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    ecpe_posterior.save(tmp_path / "fit.nc", responses=False)
    expected = (tmp_path / "fit.nc").read_bytes()
    monkeypatch.setattr(Path, "write_bytes", write_partially)
    with pytest.raises(OSError, match="No space"):
        ecpe_posterior.save(tmp_path / "fit.nc")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [expected]


# The schema of format 2. A change to any name here requires a new format version.
MODEL_KEYS = {
    "q": {"items", "attributes", "step_item", "required"},
    "coding": {"missing", "omitted", "key", "options", "ignore", "points"},
    "priors": {
        "slip", "guess", "group", "shares", "proportions", "intercept_sd", "slope_sd", "concentration_sd",
        "mu_scale", "mu_df", "cov_scale", "cov_df", "max_sd", "coefficient_sd", "cluster_sd",
    },
    "predictors": {"subgroup", "covariates", "cluster"},
    **dict.fromkeys(["ignored_columns", "rules", "candidates", "monotone", "dif"]),
    **dict.fromkeys(["mastery", "structure", "hierarchy", "occasions"]),
}  # fmt: skip
FIT_KEYS = {
    "versions": {"bayescdm", "numba", "numpy", "pymc", "nutpie", "arviz"},
    **dict.fromkeys(["n_persons", "weighted", "id_names", "monotone_prior", "n_respondents"]),
    **dict.fromkeys(["effective_size", "reversed_items", "unmeasured_attributes"]),
}
POSTERIOR_KEYS = {"run": {"sampler", "seed", "tune", "thin"}}
MODE_KEYS = {
    "optimum": {"loglik", "objective", "converged", "prior", "n_starts", "n_best", "seed"},
    "covariance": None,
}
STEP_VARIABLES = {"guess": ("step",), "slip": ("step",), "probability": ("group",)}
PROFILE_VARIABLES = {"proportions": ("profile",), "base_rate": ("attribute",)}
POOLED_VARIABLES = PROFILE_VARIABLES | {"intercept": ("attribute",), "slope": (), "concentration": ()}
VARIABLES_BY_FIT = {
    "posterior": POOLED_VARIABLES,
    "averaged": POOLED_VARIABLES | {"rule": ("candidate",)},
    "partial": {
        "mu": ("attribute",),
        "cov": ("attribute", "other_attribute"),
        "corr": ("attribute", "other_attribute"),
        "mastery": ("person", "attribute"),
    },
    "mode": PROFILE_VARIABLES | {"intercept": ("attribute",)},
    "weighted": PROFILE_VARIABLES,
}
SAMPLE_STATS = ["acceptance_rate", "diverging", "n_steps"]


def get_json_keys(text):
    """Map each key of a JSON object to the keys of its value, or to None if that is not an object."""
    return {key: set(value) if isinstance(value, dict) else None for key, value in json.loads(text).items()}


@pytest.mark.parametrize("name", FITS)
def test_the_saved_keys_groups_and_dimensions_are_those_of_format_4(name, tmp_path):
    FITS[name]().save(tmp_path / "fit.nc")
    tree, is_mode = xr.load_datatree(tmp_path / "fit.nc"), name in ("mode", "weighted")
    assert set(tree.attrs) == {"bayescdm_format", "bayescdm_sha256", "model", "fit"}
    assert tree.attrs["bayescdm_format"] == 4
    assert get_json_keys(tree.attrs["model"]) == MODEL_KEYS
    survey_keys = {"survey_design": None} if name == "weighted" else {}
    assert get_json_keys(tree.attrs["fit"]) == FIT_KEYS | survey_keys | (
        MODE_KEYS if is_mode else POSTERIOR_KEYS
    )

    variables = STEP_VARIABLES | VARIABLES_BY_FIT[name]
    expected = {
        "posterior": {variable: ("chain", "draw", *dims) for variable, dims in variables.items()},
        "observed_data": {"responses": ("person", "item")},
        "ids": {"0": ("row",)},
    }
    if is_mode:
        expected["deviations"] = {variable: ("direction", *dims) for variable, dims in variables.items()}
    if name == "weighted":
        expected["constant_data"] = {"weights": ("person",)}
    if name == "partial":
        expected["sample_stats"] = dict.fromkeys(SAMPLE_STATS, ("chain", "draw"))
    actual = {
        group: {key: array.dims for key, array in node.data_vars.items()}
        for group, node in tree.children.items()
    }
    assert actual == expected


@pytest.mark.parametrize("name", [*(f"v1_{name}" for name in FITS), "v2_posterior", "v2_mode"])
def test_files_of_every_format_load(name):
    loaded = cdm.load(SAVED_DIRECTORY / f"{name}.nc")
    expected = pd.read_csv(SAVED_DIRECTORY / f"{name}.csv", index_col=0)
    assert loaded.model.data.scores.shape == (150, 5)
    assert loaded.model.data.persons[0] == "secret-000"
    pd.testing.assert_frame_equal(loaded.summary()[list(expected.columns)], expected, atol=1e-6)
    assert loaded.score({"b/c": 9, "007": 2})["n_responses"].item() == 1


@pytest.mark.parametrize("name", ["v4_linked_growth", "v4_levels_mode", "v4_partial_growth"])
def test_files_of_format_4_load(name):
    loaded = cdm.load(SAVED_DIRECTORY / f"{name}.nc")
    table = loaded.cohort_gap() if name == "v4_linked_growth" else loaded.base_rates()
    expected = pd.read_csv(SAVED_DIRECTORY / f"{name}.csv")
    np.testing.assert_allclose(table[["estimate", "sd"]], expected[["estimate", "sd"]])
    assert loaded.model.data.n_persons == 60


@pytest.mark.parametrize(("version", "has_verdicts"), [(1, False), (2, True)])
def test_a_small_mode_without_responses_scores_in_every_format(version, has_verdicts, tmp_path):
    create_assessment().responses.to_csv(tmp_path / "new.csv")
    files = SAVED_DIRECTORY / f"v{version}_mode_without_responses.nc", tmp_path / "new.csv"
    assert main(["score", *map(str, files), "--out", str(tmp_path)]) == 0
    table = pd.read_csv(tmp_path / "persons.csv")
    assert (len(table), "mastered" in table) == (150, has_verdicts)
