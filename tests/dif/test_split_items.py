"""Models with ``dif=``."""

import numpy as np
import pandas as pd
import pytest

import bayescdm as cdm
from tests.dif_cases import PLANTED_ITEMS
from tests.mode_cases import Q, load_dataset, simulate_data
from tests.oracle import compute_likelihoods


@pytest.fixture(scope="module")
def mode():
    return cdm.DINA(load_dataset("dif"), subgroup="group", dif=PLANTED_ITEMS).find_mode(starts=1)


def create_partial_credit_data():
    regions = pd.DataFrame({"region": np.resize(["north", "south", "west"], 300)})
    return cdm.Assessment.from_scores(simulate_data(300).scores, Q, person_data=regions)


def test_each_subgroup_has_the_likelihood_of_its_own_copies():
    data = create_partial_credit_data()
    mode = cdm.GDINA(data, "dina", subgroup="region", dif=["I10", "I2"]).find_mode(starts=1)
    assert mode.n_parameters == 2 * 15 + 2 * 2 * 3 + 3 * 7
    items, profiles, total = mode.items().set_index(["item", "step"]), mode.model.spec.space.profiles, 0
    for region, proportions in zip(
        ["north", "south", "west"], mode.estimates.values["subgroup_proportions"][0], strict=True
    ):
        own = items.loc[
            [(f"{item} ({region})" if item in ("I2", "I10") else item, step) for item, step in Q.step_keys]
        ]
        is_capable = (profiles >= Q.required[:, None]).all(axis=2)
        success = np.where(is_capable, 1 - own[["slip"]], own[["guess"]]).clip(1e-15, 1 - 1e-15)
        outcomes = Q.compute_outcomes(data.scores[data.person_data["region"] == region])
        total += np.log(compute_likelihoods(outcomes, success) @ proportions).sum()
    assert mode.loglik == pytest.approx(total, abs=1e-5)


@pytest.mark.parametrize("model_class", [cdm.GDINA, cdm.CAPGDINA])
def test_rules_and_priors_name_an_item_or_one_copy(model_class):
    data, keywords = create_partial_credit_data(), {"subgroup": "region", "dif": "I10"}
    rules = {("I10", 2): "llm", "I10 (west)": "dino", "I10": "acdm"}
    model = model_class(data, rules, priors=cdm.Priors(slip={"I10": (2, 9)}), **keywords)
    assert [rule for (item, _), rule in model.rules.items() if item.startswith("I10")] == [
        *("acdm", "llm", "acdm", "llm", "dino", "llm")
    ]
    assert (model.measurement.prior_shapes == (2, 9)).all(axis=2).sum() == 6
    assert model_class(model.data, model.rules, **keywords).rules == model.rules
    assert np.array_equal(model_class(model.data).data.scores, data.scores)
    assert model_class(data, ["dina"] * 14 + ["llm"], **keywords).rules["I13", 1] == "llm"


def test_bad_arguments_are_refused():
    data = load_dataset("dif")
    with pytest.raises(cdm.InputError, match="requires subgroup="):
        cdm.DINA(data, dif=["I3"])
    with pytest.raises(cdm.InputError, match="'I333', which is not an item"):
        cdm.DINA(data, subgroup="group", dif=["I333"])


def test_new_persons_are_scored_by_their_own_copy(mode, tmp_path):
    data = load_dataset("dif")
    mode.save(tmp_path / "mode.nc", responses=False)
    loaded, table = cdm.load(tmp_path / "mode.nc"), data.responses.join(data.person_data).iloc[::400]
    expected = mode.persons().iloc[::400, :5].to_numpy()
    assert loaded.score(table).iloc[:, :5].to_numpy() == pytest.approx(expected)
    assert loaded.score(data).iloc[::400, :5].to_numpy() == pytest.approx(expected)
    assert loaded.predict(table).to_numpy() == pytest.approx(
        mode.predict()[list(data.q.items)].iloc[::400].to_numpy()
    )

    focal, reference = (
        mode.score({"I3": 1, "group": level})["A3"].item() for level in ("focal", "reference")
    )
    assert abs(focal - reference) > 0.01
    for person in {"I3": 1}, {"I3": 1, "group": "other"}:
        with pytest.raises(cdm.InputError, match="depend on 'group'"):
            mode.score(person)
    assert list(mode.predict({"I1": 1}).isna().iloc[0].loc[lambda row: row].index) == PLANTED_ITEMS


def test_the_fit_is_compared_checked_and_saved(mode, tmp_path):
    shared = cdm.DINA(load_dataset("dif"), subgroup="group").find_mode(starts=1)
    assert cdm.compare({"shared": shared, "split": mode}).index[0] == "split"
    assert mode.model_fit()["p_value"] > 0.01
    assert mode.item_fit()["p_value"].isna().sum() == 10
    assert "30 items" in repr(mode)
    assert "blank" not in repr(mode)
    mode.save(tmp_path / "mode.nc")
    pd.testing.assert_frame_equal(cdm.load(tmp_path / "mode.nc").persons(), mode.persons())


def test_copies_do_not_count_as_further_items_of_a_design():
    responses = pd.DataFrame({"a": [0, 1] * 10, "b": [0, 1] * 10, "sex": ["f"] * 10 + ["m"] * 10})
    data = cdm.Assessment(responses, pd.DataFrame({"item": ["a", "b"], "skill": 1}))
    assert not cdm.DINA(data, subgroup="sex", dif=["a"]).check().loc["enough steps", "passed"]
