"""Subgroups, covariates and clusters with binary attributes: input, derived values, scores and saving."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytensor
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from pytensor.compile.mode import Mode
from scipy import special, stats

import bayescdm as cdm
from bayescdm.cli import main
from bayescdm.inference.mcmc import gibbs, gibbs_state, schedule
from models import dina_regression

pytestmark = pytest.mark.filterwarnings("ignore::bayescdm.errors.ConvergenceWarning")

Q = np.array([[1, 0], [0, 1], [1, 1]] * 3)
COLUMNS = {"subgroup": "gender", "covariates": ["age", "language"], "cluster": "school"}


def create_persons(n_persons=200, seed=0, n_schools=10):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "gender": np.resize(["boy", "girl"], n_persons),
            "age": rng.normal(10, 2, n_persons).round(2),
            "language": rng.permutation(np.resize(["de", "fr", "it"], n_persons)),
            "school": rng.permutation(np.resize(np.arange(n_schools), n_persons)),
            "address": [f"secret street {number}" for number in range(n_persons)],
        }
    )


def simulate_data(persons, q=Q):
    return cdm.simulate(q, person_data=persons, random_seed=1)[0]


@pytest.fixture(scope="module")
def fit():
    persons = create_persons()
    persons.loc[0, "school"] = 99
    data, _ = cdm.simulate(
        Q,
        person_data=persons,
        structure="independent",
        intercept={"boy": -1, "girl": 1},
        coefficients={"age": 1},
        guess=0.25,
        slip=0.25,
        random_seed=1,
        **COLUMNS,
    )
    return cdm.DINA(data, structure="saturated", **COLUMNS).sample(100, chains=2, random_seed=1)


def compute_priors(persons, values, profiles, fitted):
    """Compute the (persons, profiles) priors from the definition of the model."""
    languages = ["fr", "it"]
    terms = np.column_stack(
        [
            (persons["age"] - fitted["age"].mean()) / fitted["age"].std(ddof=0),
            *((persons["language"] == name) - (fitted["language"] == name).mean() for name in languages),
        ]
    )
    schools = np.searchsorted(np.unique(fitted["school"]), persons["school"])
    eta = terms @ values["coefficient"] + values["cluster_effect"][schools]
    baseline = values["subgroup_proportions"][(persons["gender"] == "girl").to_numpy(int)]
    return special.softmax(np.log(baseline) + eta @ profiles.T, axis=1)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(20, 150), st.integers(2, 15), st.booleans(), st.integers(0, 1000))
def test_derived_values_are_means_over_the_persons(n_persons, n_schools, has_hierarchy, seed):
    persons, hierarchy = create_persons(n_persons, seed, n_schools), [("A3", "A1")] * has_hierarchy
    model = cdm.DINA(simulate_data(persons, np.eye(3)), structure="saturated", hierarchy=hierarchy, **COLUMNS)
    values = model.spec.add_derived_values(model.spec.draw_prior(np.random.default_rng(seed)))
    profiles, half_sd = model.spec.space.profiles, persons["age"].std(ddof=0) / 2
    priors = compute_priors(persons, values, profiles, persons)
    settings_of_everyone = [
        *(persons.assign(age=persons["age"] + shift) for shift in (-half_sd, half_sd)),
        *(persons.assign(language=name) for name in ("de", "fr", "it")),
    ]
    expected = {
        "proportions": priors.mean(axis=0),
        "base_rate": priors.mean(axis=0) @ profiles,
        "subgroup_base_rate": pd.DataFrame(priors @ profiles).groupby(persons["gender"]).mean(),
        "cluster_base_rate": pd.DataFrame(priors @ profiles).groupby(persons["school"]).mean(),
        "adjusted_base_rate": [
            compute_priors(changed, values, profiles, persons).mean(axis=0) @ profiles
            for changed in settings_of_everyone
        ],
    }
    for name, array in expected.items():
        np.testing.assert_allclose(values[name], array, atol=1e-12, err_msg=name)
    np.testing.assert_allclose(model.structural.compute_class_priors(values)[model.prior_index], priors)


@pytensor.config.change_flags(cxx="")  # folding constants would compile C
def test_the_built_density_equals_the_plain_statement():
    persons, rng = create_persons(30), np.random.default_rng(1)
    data = simulate_data(persons)
    built = cdm.DINA(data, structure="saturated", subgroup="gender", covariates="age").build()
    subgroup, age = (persons["gender"] == "girl").to_numpy(int), stats.zscore(persons[["age"]].to_numpy())
    plain = dina_regression.build(data.scores, Q, subgroup, age)
    shapes = {"slip": 9, "guess": 9, "subgroup": (2, 3), "coefficient": (1, 2)}
    arrays = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    actual, expected = (
        model.compile_logp(mode=Mode("py", None))(
            {v.name: arrays[v.name.split("_")[0]] for v in model.value_vars}
        )
        for model in (built, plain)
    )
    assert actual == pytest.approx(expected)


def test_equal_answers_get_equal_scores_unless_conditional(fit):
    responses = pd.DataFrame([[1, 0, 1, 1, 0, 0, 0, 1, 0]] * 2, columns=list(fit.model.q.items))
    persons = create_persons(2).assign(age=[8.0, 13.0], school=[1, 2])
    fair, conditional = (fit.score(responses.join(persons), conditional=flag) for flag in (False, True))
    assert fair.iloc[0].equals(fair.iloc[1])
    assert fair.equals(fit.score(responses))

    profiles, answers, by_draw = fit.model.spec.space.profiles, responses.to_numpy()[0], []
    for values in map(fit.estimates.get_draw, range(len(fit.estimates))):
        p = np.where((profiles[:, None] >= Q).all(axis=2), 1 - values["slip"], values["guess"])
        priors = compute_priors(persons, values, profiles, fit.model.data.person_data)
        joint = np.vstack([priors, values["proportions"]]) * np.where(answers, p, 1 - p).prod(axis=1)
        by_draw.append(joint @ profiles / joint.sum(axis=1, keepdims=True))
    actual = pd.concat([conditional, fair[:1]])[["A1", "A2"]]
    np.testing.assert_allclose(actual, np.mean(by_draw, axis=0))


@pytest.mark.parametrize("column", ["gender", "language", "school"])
def test_a_new_level_is_scored_by_default_and_refused_if_conditional(fit, column):
    responses = fit.model.data.responses.join(fit.model.data.person_data)[:3].assign(**{column: "new"})
    np.testing.assert_allclose(fit.score(responses)["A1"], fit.persons()["A1"][:3])
    with pytest.raises(cdm.InputError, match=f"has 'new' in '{column}'"):
        fit.score(responses, conditional=True)


def test_a_saved_fit_keeps_only_the_columns_of_its_model(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = cdm.load(tmp_path / "fit.nc")
    assert b"secret street" not in (tmp_path / "fit.nc").read_bytes()
    assert list(loaded.model.data.person_data) == ["gender", "age", "language", "school"]
    assert loaded.summary().equals(fit.summary())
    assert loaded.persons(conditional=True).equals(fit.persons(conditional=True))


def test_a_fit_without_responses_keeps_its_tables_but_no_cluster_of_one(fit, tmp_path):
    fit.save(tmp_path / "fit.nc", responses=False)
    loaded, tree = cdm.load(tmp_path / "fit.nc"), xr.load_datatree(tmp_path / "fit.nc")
    assert "person_data" not in tree
    assert tree["posterior/cluster"].to_numpy().tolist() == list(map(str, range(10)))
    assert loaded.contrasts("language").equals(fit.contrasts("language"))
    responses = fit.model.data.responses.join(fit.model.data.person_data)[1:4]
    for flag in False, True:
        assert loaded.score(responses, conditional=flag).equals(fit.score(responses, conditional=flag))


@pytest.mark.parametrize(
    ("change", "columns", "message"),
    [
        (
            lambda p: p.assign(age=p["age"].mask(p.index == 4)),
            {"covariates": ["age"]},
            "missing for 1 person: '5'",
        ),
        (lambda p: p.replace({"gender": {"boy": " NA"}}), {"subgroup": "gender"}, "missing for 100 persons"),
        (lambda p: p.assign(gender=["x", *p["gender"][1:]]), {"subgroup": "gender"}, "fewer than 5 .* 'x'"),
        (lambda p: p.assign(age=["ten", *p["age"][1:]]), {"covariates": ["age"]}, "person '1' has 'ten'"),
        (
            lambda p: p.assign(months=12 * p["age"]),
            {"covariates": ["age", "months"]},
            "'age' and 'months' are coll",
        ),
        (
            lambda p: p.assign(f=p["gender"] == "girl"),
            {"subgroup": "gender", "covariates": ["f"]},
            "collinear",
        ),
        (lambda p: p.assign(year=2020), {"covariates": ["year"]}, "same value in 'year'"),
        (lambda p: p, {"subgroup": "gendr"}, "Did you mean 'gender'"),
        (lambda p: p, {"subgroup": "school", "cluster": "school"}, "'school' twice"),
        (lambda p: p, {"subgroup": "age"}, "Pass a measurement in covariates="),
        (lambda p: p, {"cluster": "address"}, "several clusters with several persons"),
        (lambda p: p, {"covariates": np.zeros((200, 1))}, "selected by its name"),
    ],
)
def test_unusable_columns_are_refused(change, columns, message):
    with pytest.raises(cdm.InputError, match=message):
        cdm.DINA(simulate_data(change(create_persons())), **columns)


def test_columns_as_people_type_them_give_the_clean_design():
    clean = create_persons()
    typed = clean.assign(
        gender=[f" {x.upper()}" if i % 7 == 0 else x for i, x in enumerate(clean["gender"])],
        age=clean["age"].map("{:.2f}".format).str.replace(".", ","),
        school=clean["school"].astype(float),
    )
    actual, expected = (cdm.DINA(simulate_data(persons), **COLUMNS).structural for persons in (typed, clean))
    assert actual.predictors == expected.predictors
    assert all(itertools.starmap(np.array_equal, zip(actual.rows, expected.rows, strict=True)))


def test_a_subgroup_of_20_is_not_shrunk_toward_one_half():
    persons, q = pd.DataFrame({"gender": ["a"] * 500 + ["b"] * 20}), np.tile(np.eye(5), (4, 1))
    data, truth = cdm.simulate(q, person_data=persons, structure="independent", intercept=2, random_seed=1)
    default, unpooled = (
        cdm.DINA(data, subgroup="gender", structure=name).sample(200, random_seed=1).base_rates(by="gender")
        for name in ("auto", "saturated")
    )
    expected = truth.mastery[500:].to_numpy().mean()
    assert default.loc["b", "estimate"].mean() == pytest.approx(expected, abs=0.03)
    assert unpooled.loc["b", "estimate"].mean() < expected - 0.15


def test_simulated_attributes_follow_the_logistic_regression():
    persons = create_persons(20_000)
    keywords = {"structure": "independent", "intercept": {"boy": -1, "girl": [0, 2]}, "random_seed": 1}
    _, truth = cdm.simulate(
        Q,
        person_data=persons,
        subgroup="gender",
        covariates=["age"],
        coefficients={"age": [1, -2]},
        **keywords,
    )
    age, is_girl = stats.zscore(persons[["age"]].to_numpy()), persons[["gender"]].to_numpy() == "girl"
    residuals = truth.mastery.to_numpy() - special.expit(np.where(is_girl, [0, 2], -1) + age * [1, -2])
    np.testing.assert_allclose(np.hstack([age, is_girl, ~is_girl]).T @ residuals / len(age), 0, atol=0.01)


def test_subgroups_store_only_the_frequent_profiles(monkeypatch):
    for module in gibbs, gibbs_state, schedule:
        monkeypatch.setattr(module, "MAX_STORED_PROFILES", 3)
    data, truth = cdm.simulate(Q, person_data=create_persons(), guess=0.01, slip=0.01, random_seed=1)
    fit = cdm.DINA(data, subgroup="gender", structure="saturated").sample(100, random_seed=1)
    expected = truth.mastery.groupby(data.person_data["gender"]).mean().to_numpy().ravel()
    np.testing.assert_allclose(fit.base_rates(by="gender")["estimate"], expected, atol=0.02)
    assert fit.add_prior(draws=10)["prior/subgroup_proportions"].shape == (1, 10, 2, 3)


def test_the_command_line_fits_the_same_model(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cdm, "report", lambda _, path, by: path.touch())  # drawing it takes seconds
    fit.model.data.responses.join(fit.model.data.person_data).to_csv("responses.csv")
    pd.DataFrame(Q, pd.Index(fit.model.q.items, name="item"), ["A1", "A2"]).to_csv("q.csv")
    options = "--subgroup gender --covariates age,language --cluster school --structure saturated"
    main(f"fit responses.csv q.csv --model dina {options} --draws 100 --chains 2 --seed 1 --out out".split())
    actual = pd.read_csv("out/coefficients.csv", encoding="utf-8-sig")
    np.testing.assert_allclose(actual["estimate"], fit.coefficients()["estimate"], atol=1e-3)


@pytest.mark.parametrize("name", ["v3_predictors", "v3_survey_dif_mode"])
def test_files_of_format_3_load(name):
    path = Path(__file__).parents[1] / "reference/saved" / name
    loaded, expected = cdm.load(path.with_suffix(".nc")), pd.read_csv(path.with_suffix(".csv"))
    np.testing.assert_allclose(loaded.contrasts()[["estimate", "sd"]], expected[["estimate", "sd"]])
    assert loaded.persons(conditional=True).shape[0] == 200
