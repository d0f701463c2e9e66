import html
import re
from dataclasses import replace

import numpy as np
import pytest

import bayescdm as cdm
from bayescdm.comparison.ranking import rank_fits
from bayescdm.data.screening import Screening
from bayescdm.reporting.sections.ranking import assess_ranking


def test_a_fit_opens_with_findings_and_ends_with_methods(posterior, render_page):
    page = render_page(posterior)
    assert page.findings.startswith("The fit converged.")
    assert "1 of 12 items is weak: weak." in page.findings
    methods = page.text.rpartition("Methods")[2]
    version = f"bayescdm {cdm.__version__}"
    for fact in "DINA", "saturated", "Beta(1, 1)", "Gibbs", "seed 123", version, "Junker, B. W.":
        assert fact in methods
    assert "Shang" not in methods


def test_every_citation_has_a_reference(posterior, render_page):
    text, _, references = render_page(posterior, checks=True).text.rpartition("References")
    cited = re.findall(r"([A-Z][\w-]+)(?: et al\.)?,? \(?(20\d\d)", text)
    assert len(cited) > 5
    for author, year in cited:
        assert re.search(rf"{author}[^(]*\({year}\)", references)


def test_a_fit_that_did_not_converge_says_so_first(posterior, partial, render_page):
    assert render_page(partial).findings.startswith("The fit did not converge")
    page = render_page({"binary": posterior, "partial": partial})
    assert page.findings.startswith("partial did not converge")
    assert "clearly best" not in page.text


def test_names_appear_verbatim(mode, data, render_page):
    page = render_page(mode, title="</title><script>", checks=True, persons=True)
    assert not {"script", "b"} & set(page.tags)
    assert "</title><script>" in page.text
    for name in *data.q.attributes, *data.q.items:
        assert name in page.text
        assert name in page.plot_texts


def test_persons_appear_only_on_request(posterior, render_page):
    assert "pupil-" not in render_page(posterior, checks=True).source
    assert "pupil-399" in render_page(posterior, persons=True).text


def test_size_does_not_grow_with_persons(data, larger_data, render_page):
    def measure_size(data):
        return len(
            render_page(
                {rule: cdm.GDINA(data, rule).find_mode(random_seed=1) for rule in ("dina", "dino")}
            ).source
        )

    assert measure_size(larger_data) < 1.05 * measure_size(data) < 2e6


@pytest.mark.parametrize("name", ["posterior", "mode", "partial"])
def test_a_loaded_fit_gives_the_same_report(request, name, render_page, tmp_path):
    fit = request.getfixturevalue(name)
    fit.save(tmp_path / "fit.nc")
    assert render_page(cdm.load(tmp_path / "fit.nc")).source == render_page(fit).source


def test_a_fit_saved_without_responses_has_a_report(mode, render_page, tmp_path):
    mode.save(tmp_path / "fit.nc", responses=False)
    loaded = cdm.load(tmp_path / "fit.nc")
    assert "400 persons (saved without their responses)" in render_page(loaded, checks=True).text
    with pytest.raises(cdm.InputError, match="without its responses"):
        render_page(loaded, persons=True)


def test_weights_omit_the_criteria_and_add_a_caveat(data, posterior, render_page):
    weighted = cdm.Assessment.from_scores(data.scores, data.q, weights=np.linspace(1, 2, data.n_persons))
    text = render_page(cdm.DINA(weighted).find_mode(random_seed=1)).text
    assert "survey weight" in text
    assert "AIC" not in text
    provenance = posterior.estimates.provenance._replace(is_weighted=True)
    page = render_page(cdm.Posterior(replace(posterior.estimates, saved_provenance=provenance)))
    assert "The intervals allow for the weights, but not for clusters or strata." in page.findings
    assert "pseudo-posterior" in page.text
    assert "rescaled" not in page.text
    provenance = provenance._replace(survey_design="40 primary sampling units")
    page = render_page(cdm.Posterior(replace(posterior.estimates, saved_provenance=provenance)))
    assert "The intervals allow for the survey's design." in page.findings
    assert "rescaled" in page.text
    assert "not modelled" not in page.text


def test_one_attribute_and_an_unobserved_item(render_page):
    data, _ = cdm.simulate([[1]] * 5, 200, random_seed=1)
    data = cdm.Assessment.from_scores(np.where(np.arange(5) == 4, -1, data.scores), data.q)
    mode = cdm.DINA(data).find_mode(random_seed=1)
    page = render_page(mode)
    assert f"{mode.base_rates()['estimate'].item():.0%} of persons have mastered A1." in page.findings
    assert "Nobody attempted I5." in page.findings
    assert "There is nothing to select." in render_page(cdm.select_rules(mode)).findings


def test_a_comparison_says_which_model_is_best(data, render_page):
    fits = {rule: cdm.GDINA(data, rule).find_mode(random_seed=1) for rule in ("dino", "dina")}
    page = render_page(fits)
    assert "dina is clearly best." in page.findings
    assert f"{fits['dino'].aic:,.1f}" in page.text


def read_rows(page, caption):
    """Return the cells of the table that follows ``caption``."""
    table = page.source.partition(caption)[2].partition("</table>")[0]
    rows = (re.findall(r"<t[dh]\b[^>]*>(.*?)</t[dh]>", row, re.DOTALL) for row in table.split("<tr>")[1:])
    return [[html.unescape(re.sub("</?small>", "", cell)) for cell in row] for row in rows]


@pytest.mark.parametrize("name", ["mode", "partial", "selection"])
def test_a_report_shows_the_q_matrix_and_the_correlations(request, name, data, render_page):
    subject = request.getfixturevalue(name)
    page, fit = render_page(subject), subject.chosen if name == "selection" else subject
    heading, *rows = read_rows(page, "The attributes that each item requires")
    assert heading == ["item", *data.q.attributes]
    assert [row[0] for row in rows] == list(data.q.items)
    assert [list(map(bool, row[1:])) for row in rows] == data.q.required.tolist()
    for pair in fit.correlations().itertuples():
        interval = f"{pair.estimate:z.2f} ({pair.lower:z.2f} to {pair.upper:z.2f})"
        caption = "probit scale, with 95%" if name == "partial" else "correlations, with 95%"
        assert [pair.attribute, pair.other_attribute, interval] in read_rows(page, caption)


def test_unidentified_correlations_are_not_a_finding(render_page):
    data, _ = cdm.simulate([[1, 0], [1, 1]] * 4, 300, random_seed=1)
    text = render_page(cdm.DINA(data, structure="saturated").find_mode(random_seed=1)).text
    assert "The data do not determine the correlations" in text
    assert "correlate at" not in text


def test_a_comparison_shows_absolute_fit_agreement_and_each_q_matrix(data, mode, render_page):
    q = replace(data.q, required=np.roll(data.q.required, 1, axis=0))
    wrong = cdm.DINA(cdm.Assessment.from_scores(data.scores, q, data.persons)).find_mode(random_seed=1)
    fits = {"model": wrong, "right": mode}
    page = render_page(fits, checks=True)
    assert [row[:2] for row in read_rows(page, "M2 tests")[1:]] == [
        [name, f"{fits[name].model_fit()['m2']:,.1f}"] for name in ("right", "model")
    ]
    assert "M2 finds no misfit of right." in page.findings
    agreement = f"{cdm.agreement(fits)['profile'].item():.1%}"
    assert read_rows(page, "The same whole profile.")[1:] == [
        ["right", "100.0%", agreement],
        ["model", agreement, "100.0%"],
    ]
    assert read_rows(page, "requires under right")[1][1:] == read_rows(page, "requires under model")[2][1:]
    assert "M2" not in render_page(fits).text


def test_a_comparison_says_why_absolute_fit_was_not_tested(render_page):
    data, _ = cdm.simulate([[1]] * 3, 200, random_seed=1)
    fit = cdm.DINA(data).find_mode(random_seed=1)
    assert (
        "The fit of a was not tested. M2 was skipped" in render_page({"a": fit, "b": fit}, checks=True).text
    )


def test_disagreeing_criteria_give_a_caution():
    data = cdm.datasets.ecpe()
    modes = {rule: cdm.GDINA(data, rule).find_mode(random_seed=1).estimates for rule in ("gdina", "dina")}
    # A sample size this large makes BIC prefer the smaller model, and does not change AIC.
    provenance = modes["dina"].provenance._replace(screening=Screening(10**6, 10**6))
    ranking = rank_fits({rule: replace(mode, saved_provenance=provenance) for rule, mode in modes.items()})
    assert (ranking.table["aic"].idxmin(), ranking.table["bic"].idxmin()) == ("gdina", "dina")
    assert ranking.verdict.startswith("The criteria disagree. AIC prefers gdina: it leads dina by")
    finding = assess_ranking(ranking)
    assert (finding.headline, finding.tone) == ("The criteria disagree.", "caution")


def test_a_selection_lists_the_chosen_rules(selection, render_page):
    page = render_page(selection)
    assert "A simpler rule will do for 3 of 3 items tested." in page.findings
    for item in "$y^2$", "Q2", "Q3":
        assert re.search(rf"{re.escape(item)}\s*{selection.rules[item, 1]}", page.text)


def test_invalid_arguments_write_nothing(posterior, tmp_path):
    responses = tmp_path / "responses.csv"
    responses.write_text("original")
    for subject, path, message in [
        (posterior, responses, "not the name of an HTML file"),
        (posterior, tmp_path / "absent" / "report.html", "no directory"),
        (posterior.model, tmp_path / "report.html", "not a DINA"),
        ({"only": posterior}, tmp_path / "report.html", "at least two"),
    ]:
        with pytest.raises(cdm.InputError, match=message):
            cdm.report(subject, path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["original"]
