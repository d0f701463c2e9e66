"""Pages are for readers: no parameter labels, no "step" for right-or-wrong items, and no "group"."""

import html
import re

import pandas as pd
import pytest
from matplotlib.text import Text

import bayescdm as cdm
from bayescdm.reporting.parameter_names import ParameterNames
from bayescdm.reporting.plots import canvas

PATTERNS = {
    "label": r"\w\[|\|[01]|\b(?:base_rate|p_value|elpd_loo|r_hat|nan)\b",
    "step": r"(?i)(?<!two-)\bsteps?\b",
    "group": r"(?i)\bgroups?\b",
}


@pytest.fixture(scope="module")
def sparse():
    """A small sample on an incomplete Q-matrix, which fails many checks."""
    data, _ = cdm.simulate([[1, 1, 0], [0, 1, 1], [1, 1, 1], [1, 0, 0]] * 2, 40, random_seed=1)
    return cdm.GDINA(data).find_mode(random_seed=1, cores=1)


PAGES = {
    "unconverged": lambda get_fixture: (get_fixture("averaged"), cdm.report),
    "partial": lambda get_fixture: (get_fixture("partial"), cdm.report),
    "sparse": lambda get_fixture: (get_fixture("sparse"), cdm.report),
    "comparison": lambda get_fixture: (
        {"a": get_fixture("averaged"), "b": get_fixture("partial")},
        cdm.report,
    ),
    "selection": lambda get_fixture: (cdm.select_rules(get_fixture("sparse"), cores=1), cdm.report),
    "feedback": lambda get_fixture: (get_fixture("posterior"), cdm.feedback),
}


def format_text(text):
    return f"<text>{html.escape(text.get_text())}</text>"


@pytest.mark.parametrize("name", PAGES)
def test_a_page_uses_a_readers_words(request, name, render_page, monkeypatch):
    # Laying the plots out would take most of the time.
    monkeypatch.setattr(canvas, "to_svg", lambda figure: "\n".join(map(format_text, figure.findobj(Text))))
    subject, writer = PAGES[name](request.getfixturevalue)
    options = {"checks": True, "persons": name == "sparse"} if writer is cdm.report else {"ids": ["pupil-1"]}
    page = render_page(subject, writer, **options)
    text = "\n".join([page.text.partition("References")[0], *page.plot_texts])
    for pattern in PATTERNS.values():
        assert [text[max(m.start() - 40, 0) : m.end() + 40] for m in re.finditer(pattern, text)] == []


def test_partial_credit_is_described_in_steps(render_page):
    q = {"item": ["a", "a", "b", "c", "d"], "step": [1, 2, 1, 1, 1], "x": [1] * 5}
    data, _ = cdm.simulate(pd.DataFrame(q), 100, random_seed=1)
    text = render_page(cdm.DINA(data).find_mode(random_seed=1)).text
    assert re.search(r"The attributes that each step requires\s+step\s*x\s+a:1", text)


def test_every_label_is_translated(averaged, partial):
    for fit in averaged, partial:
        translate = ParameterNames(fit.estimates).translate_text
        names = [translate(label) for label in fit.summary().index]
        assert len(set(names)) == len(names)
        assert not any("[" in name for name in names)


def test_a_label_is_translated_whole_and_other_text_is_unchanged():
    q = pd.DataFrame({"item": ["a]", "a", "b"], "x": [1, 1, 0], "y": [0, 1, 1]})
    data, _ = cdm.simulate(q, 50, random_seed=1)
    translate = ParameterNames(cdm.GDINA(data).find_mode(random_seed=1).estimates).translate_text
    assert translate("guess[a]], slip[a], probability[a|01], guess[c] and tau[a].") == (
        "the guess of a], the slip of a, the chance of passing a (only y mastered), guess[c] and tau[a]."
    )
