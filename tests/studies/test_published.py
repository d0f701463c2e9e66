import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayescdm as cdm
from bayescdm.studies import Redraw, cap, selection
from bayescdm.studies.common import average_measures, load_published_table


@pytest.mark.parametrize(
    ("study", "table_name", "n_conditions"),
    [
        (selection.SELECTION, "selection_power", 27),
        (cap.RECOVERY, "cap_recovery", 48),
        (cap.MISSPECIFICATION, "cap_misspecification", 24),
    ],
)
def test_conditions_match_published_table(study, table_name, n_conditions):
    conditions, published = pd.DataFrame(study.conditions), load_published_table(table_name)
    factors = [factor for factor in conditions if factor in published]
    assert len(conditions) == n_conditions
    assert set(conditions[factors].itertuples(index=False)) == set(published[factors].itertuples(index=False))


def test_size_adjusted_power_and_its_error_match_liberal_z_test():
    rng = np.random.default_rng(1)

    def draw_p_values(shift):
        return special.ndtr(-1.5 * rng.normal(shift, 1, (250, 2)))

    cells = pd.DataFrame(
        [selection.estimate_power(draw_p_values(2), draw_p_values(0), 0.639) for _ in range(300)]
    )
    assert cells["estimate"].mean() == pytest.approx(special.ndtr(2 - special.ndtri(0.95)), abs=0.01)
    assert cells["mc_error"].mean() == pytest.approx(cells["estimate"].std(), rel=0.15)
    assert cells["within_margin"].mean() > 0.93
    assert not selection.estimate_power(draw_p_values(1), draw_p_values(0), 0.639)["within_margin"]


def test_each_power_is_joined_with_its_published_cell():
    published = load_published_table("selection_power").query("n_persons == 1000 and g == 0.3")
    rng = np.random.default_rng(1)
    rows = published.merge(pd.DataFrame({"replication": range(1000)}), "cross").assign(item="I1", rule="dina")
    # A test that halves its p-values, and whose size-adjusted power is the published one.
    null_rows = rows.assign(true_rule="dina", p_value=(rows["replication"] + 0.5) / 2000)
    alternative_rows = rows.assign(
        true_rule="acdm", p_value=np.where(rng.random(len(rows)) < rows["power"], 0.02, 0.03)
    )
    summary = selection.summarize_rejections(pd.concat([null_rows, alternative_rows]))
    powers = summary.query("measure == 'power'")
    assert powers["estimate"].tolist() == pytest.approx(powers["published"].tolist(), abs=0.05)
    assert summary.query("measure == 'type_i_error'")["estimate"].tolist() == [0.1] * 48
    type_i_error_section, power_section = selection.build_sections(summary, rows)
    assert "in 0 of 48 cells" in type_i_error_section.findings[0].headline
    assert "in 48 of 48 cells" in power_section.findings[0].headline


def test_missing_p_value_is_excluded_from_rejection_rate():
    assert selection.estimate_type_i_error(np.array([[0.01, np.nan], [0.01, 0.02]]))["estimate"] == 1


def test_singular_information_matrix_raises_redraw():
    with pytest.raises(Redraw):
        selection.run_rule_tests(np.random.default_rng(0), 100, 0.3, "dina")


def test_rmse_is_averaged_squared():
    results = pd.DataFrame({"n": 1, "measure": ["abse", "rmse"] * 2, "value": [1.0, 1.0, 7.0, 7.0]})
    table = average_measures(results, ["n"])
    assert table["estimate"].tolist() == [4, 5]
    assert table["mc_error"].tolist() == pytest.approx([3, 24 / (2 * 5)])


def test_binary_data_follow_dina_on_normals_thresholded_at_zero():
    data, mastery = cap.simulate_condition(np.random.default_rng(1), 3, 0.8, 40_000, 15, is_binary=True)
    has_both = mastery[:, :2].all(axis=1)
    assert has_both.mean() == pytest.approx(1 / 4 + np.arcsin(0.8) / (2 * np.pi), abs=0.01)
    success_proportions = [data.scores[has_both, 9].mean(), data.scores[~has_both, 9].mean()]
    assert success_proportions == pytest.approx([0.9, 0.1], abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cap-recovery", "cap-misspecification"])
def test_cap_study_reproduces_published_values(name, tmp_path):
    where = {"n_attributes": 3, "rho": 0, "n_persons": 500, "n_items": 15}
    summary = cdm.run_study(name, where=where, replications=2, workers=1, out=tmp_path).summary
    assert (summary["difference"].abs() < 0.03).all()
    assert "Shu et al. (2023)" in (tmp_path / "report.html").read_text()
