import html
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import bayescdm as cdm
from bayescdm.cli import main
from bayescdm.data.factors import Factor
from bayescdm.reporting.disclosure import MIN_REPORTED_SIZE, find_withheld_levels
from bayescdm.reporting.parameter_names import ParameterNames
from tests.subgroup_cases import Q


def render_report(fit, path, **keywords):
    cdm.report(fit, path / "report.html", checks=False, **keywords)
    return (path / "report.html").read_text(encoding="utf-8")


@given(
    st.lists(st.integers(1, 25), min_size=2, max_size=6).filter(lambda sizes: sum(sizes) >= MIN_REPORTED_SIZE)
)
def test_no_small_set_is_shown_or_left_as_a_remainder(sizes):
    size_by_level = {str(index): size for index, size in enumerate(sizes)}
    withheld = find_withheld_levels(Factor("x", tuple(size_by_level), tuple(sizes)))
    assert all(size >= MIN_REPORTED_SIZE for level, size in size_by_level.items() if level not in withheld)
    assert not 0 < sum(map(size_by_level.get, withheld)) < MIN_REPORTED_SIZE
    assert bool(withheld) == (min(sizes) < MIN_REPORTED_SIZE)


def test_clusters_that_a_saved_fit_dropped_count_as_a_remainder():
    assert find_withheld_levels(Factor("school", ("a", "b", "c"), (40, 20, 30)), n_persons=92) == {"b"}


def test_report_by_an_unnamed_column_states_percentage_points_and_escapes_names(mode, tmp_path):
    column = mode.model.data.person_data["gender"].replace("girl", "girl <b>")
    page = render_report(mode, tmp_path, by=column)
    largest = 100 * mode.contrasts("gender")["estimate"].max()
    assert f"is {largest:.0f} percentage points higher than where it is boy" in page
    assert "Where gender is girl &lt;b&gt;" in page
    assert "<b>" not in page


def test_report_withholds_small_levels_everywhere(named, tmp_path):
    page = html.unescape(render_report(named, tmp_path))
    assert not re.search(r"\b(tiny|rare|second)\b", page)
    assert not re.search(r"(subgroup|cluster|adjusted)_\w+\[", page)
    for text in (
        "south minus north",
        "leaves out 2 levels of 31",
        "Each subgroup of gender",
        "S17",
        "sd(school)",
    ):
        assert text in page


def test_every_parameter_has_a_name_in_words(named):
    names = ParameterNames(named.estimates)
    texts = {label: names.translate_text(label) for label in named.summary().index}
    assert not [text for text in texts.values() if re.search(r"_|\[|tiny|rare", text)]
    assert texts["cluster_effect[S17, add]"] == "the effect of school S17 on add"
    assert texts["subgroup_base_rate[girl, add]"] == "the base rate of add where gender is girl"


def test_printed_model_and_fit_describe_the_columns(named):
    assert re.search(r"subgroups +gender \(boy: \d+ persons; girl", repr(named.model))
    assert re.search(r"clusters +school \(31 levels\)", repr(named))
    assert "gender: girl minus boy" in repr(named)


def test_feedback_does_not_depend_on_the_persons_columns(sample, named, tmp_path):
    person, pages = sample.data.responses.join(sample.data.person_data).head(1), []
    for columns in {"gender": "boy", "age": 6}, {"gender": "girl", "age": 14}:
        cdm.feedback(named, tmp_path / "feedback.html", responses=person.assign(**columns))
        pages.append((tmp_path / "feedback.html").read_text(encoding="utf-8"))
    assert pages[0] == pages[1]


def test_plots_show_the_tables_values(mode, named):
    for draw, expected in [
        (lambda ax: mode.plot.base_rates(by="gender", ax=ax), mode.base_rates(by="gender")["estimate"]),
        (lambda ax: mode.plot.contrasts("age", ax=ax), 100 * mode.contrasts("age")["estimate"]),
        (lambda ax: named.plot.coefficients(ax=ax), named.coefficients()["estimate"]),
    ]:
        draw(axes := Figure().subplots())
        assert sorted(axes.lines[1].get_xdata()) == pytest.approx(sorted(expected))
    first = mode.plot.contrasts("school").axes[0]
    shown = [y for line in first.lines[:3] for y in line.get_ydata()]
    assert sorted(shown) == pytest.approx(sorted(100 * mode.contrasts("school")["estimate"][:31]))


@pytest.fixture
def files(sample, tmp_path):
    table = sample.data.responses.join(sample.data.person_data).rename_axis("id")
    table.assign(female=1 * (table["gender"] == "girl")).to_csv(tmp_path / "responses.csv")
    Q.to_csv(tmp_path / "q.csv", index=False)
    return [str(tmp_path / "responses.csv"), str(tmp_path / "q.csv")]


def test_fit_command_writes_the_tables_by_column(mode, files, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cdm, "report", lambda fit, path, by: path.write_text(" ".join(by)))
    options = ["--model", "dina", "--mode", "--cores", "1", "--out", str(tmp_path / "out")]
    assert main(["fit", *files, "--by", "femal", "--ignore-all", *options]) == 2
    assert "Did you mean 'female'" in capsys.readouterr().err
    assert main(["fit", *files, "--by", "female,age", *options]) == 0
    contrasts, rates = (pd.read_csv(tmp_path / "out" / name) for name in ("contrasts.csv", "base_rates.csv"))
    expected = pd.concat([mode.contrasts("gender"), mode.contrasts("age")])["estimate"]
    assert contrasts["estimate"].tolist() == pytest.approx(expected.tolist(), abs=0.005)
    assert rates["column"].tolist() == ["female"] * 6
    assert (tmp_path / "out" / "report.html").read_text() == "female age"


def test_score_command_is_conditional_on_request(named, files, tmp_path):
    named.save(tmp_path / "fit.nc")
    options = ["--conditional", "--ignore", "female", "--out", str(tmp_path / "out")]
    assert (
        main(["score", str(tmp_path / "fit.nc"), files[0], *options]) == 3
    )  # prior draws have not converged
    scores = pd.read_csv(tmp_path / "out" / "persons.csv")["add"]
    assert scores.tolist() == pytest.approx(named.persons(conditional=True)["add"].tolist(), abs=0.001)
