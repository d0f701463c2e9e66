import re
import shutil

import pytest

import bayescdm as cdm

CHROMIUM = shutil.which("chromium")
OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
]

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="there is no chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE_FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    page = browser.new_page(offline=True)
    yield page
    page.close()


PAGES = {
    "fit": lambda get_fixture, path: cdm.report(get_fixture("posterior"), path, persons=True),
    "comparison": lambda get_fixture, path: cdm.report(
        {"<script>": get_fixture("posterior"), "b": get_fixture("partial")}, path
    ),
    "selection": lambda get_fixture, path: cdm.report(get_fixture("selection"), path),
    "feedback": lambda get_fixture, path: cdm.feedback(
        get_fixture("large"), path, ids=get_fixture("large").model.data.persons[:5]
    ),
    "large": lambda get_fixture, path: cdm.report(get_fixture("large"), path, checks=False),
}


@pytest.mark.parametrize("name", [*list(PAGES)[:-1], pytest.param("large", marks=pytest.mark.slow)])
def test_a_page_has_no_errors_requests_or_overflow_at_any_width(request, page, tmp_path, name):
    path, events = tmp_path / "page.html", []
    PAGES[name](request.getfixturevalue, path)
    for event in "console", "pageerror", "dialog":
        page.on(event, lambda payload: events.append(payload))
    page.on("request", lambda page_request: events.append(page_request.url))
    page.goto(path.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(table => table.open = true)")
    for width in 400, 1400:
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert events == [path.as_uri()]


def test_collapsed_tables_are_printed(posterior, page, tmp_path):
    cdm.report(posterior, tmp_path / "page.html", checks=False)
    page.goto((tmp_path / "page.html").as_uri())
    visibility_script = "document.querySelector('details table').checkVisibility()"
    assert not page.evaluate(visibility_script)
    page.emulate_media(media="print")
    assert page.evaluate(visibility_script)


def test_each_feedback_sheet_prints_on_one_page(large, page, tmp_path):
    def count_pdf_pages(n_persons):
        cdm.feedback(large, tmp_path / "page.html", ids=large.model.data.persons[:n_persons])
        page.goto((tmp_path / "page.html").as_uri())
        return len(re.findall(rb"/Type /Page\b", page.pdf(format="Letter")))

    assert count_pdf_pages(4) == count_pdf_pages(1) + 3
