import html
import subprocess
import sys

import pandas as pd

import bayescdm as cdm
from bayescdm.reporting import formatting
from bayescdm.reporting.verdict_tables import attach_verdict
from bayescdm.text import format_list


def test_a_fit_leads_with_convergence(posterior, partial):
    assert repr(posterior).splitlines()[1].startswith("The fit converged.")
    assert repr(partial).splitlines()[1].startswith("The fit did not converge")


def test_a_fit_shows_its_base_rates_and_its_weakest_item_first(posterior):
    text, rate = repr(posterior), posterior.base_rates().loc["a & b"]
    assert f"{rate.estimate:.2f} ({rate.lower:.2f} to {rate.upper:.2f})" in text
    assert text.partition("Least discriminating items")[2].splitlines()[2].split()[0] == "weak"


def test_a_model_shows_its_priors(data):
    assert "slip ~ Beta(2, 10)" in repr(cdm.DINA(data, priors=cdm.Priors(slip=(2, 10))))


def test_names_are_escaped_in_a_notebook(data, posterior, mode, partial):
    _, truth = cdm.simulate(data.q, 5, random_seed=1)
    for subject in data, truth, posterior.model, posterior, mode, partial:
        markup = subject._repr_html_()
        assert html.escape("<script>") in markup
        assert "<script>" not in markup
        assert "mathjax_ignore" in markup


def test_other_objects_show_their_values(posterior, selection):
    assert f"{posterior.waic().deviance:,.1f}" in posterior.waic()._repr_html_()
    assert "(2.0, 10.0)" in cdm.Priors(slip=(2, 10))._repr_html_()
    assert "of 3 items tested" in selection._repr_html_()


def test_a_verdict_shows_under_its_table():
    table = pd.DataFrame({"aic": [1, 2]})
    with_verdict = attach_verdict(table, verdict="<a> is best.")
    assert repr(with_verdict) == f"{table!r}\n\n<a> is best."
    assert "&lt;a&gt; is best." in with_verdict._repr_html_().partition("</table>")[2]


def test_a_summary_loads_no_plotting_library_and_computes_no_scores_or_criteria(posterior, tmp_path):
    posterior.save(tmp_path / "fit.nc")
    script = """if True:
        import sys, bayescdm as cdm
        fit = cdm.load("fit.nc")
        repr(fit), fit._repr_html_()
        print({"matplotlib", "arviz"} & set(sys.modules), set(fit.estimates.memo) - {("check", "design")})
        cdm.report(fit, "report.html", checks=False)
        print({"matplotlib.pyplot", "arviz", "pymc"} & set(sys.modules))
    """
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert process.stdout.split() == ["set()"] * 3, process.stderr


def test_lists_and_numbers_are_formatted():
    assert [format_list("abcde"[:size], 3) for size in (1, 2, 4, 5)] == [
        "a",
        "a and b",
        "a, b, c and d",
        "a, b, c and 2 more",
    ]
    assert [formatting.format_percent(proportion) for proportion in (0, 0.5, 1)] == ["<1%", "50%", ">99%"]
    assert formatting.format_number(-0.001) == "0.00"
