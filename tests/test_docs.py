import re
import shlex
import subprocess
from pathlib import Path

import pytest

import bayescdm as cdm
from bayescdm.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_code_blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_code_blocks(page, "python")], ids=lambda page: page.name
)
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(extract_code_blocks(page, "python")), page.name, "exec"), {"__name__": "__main__"})


def test_the_command_line_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in "".join(extract_code_blocks(ROOT / "docs/command-line.md", "sh")).splitlines():
        if line.startswith("bayescdm "):
            assert main(shlex.split(line)[1:]) == 0, line
        else:
            subprocess.run(line, shell=True, check=True)
    assert (tmp_path / "scored/persons.csv").read_text().splitlines()[1].startswith("ann,")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_the_api_page_lists_every_public_name():
    documented = set(re.findall(r"`(\w+)`", (ROOT / "docs/api.md").read_text(encoding="utf-8")))
    members = {name for cls in (cdm.GDINA, cdm.Posterior, cdm.Mode, cdm.Selection) for name in dir(cls)}
    assert {name for name in members if not name.startswith("_")} <= documented
    assert {name for name in cdm.__all__ if getattr(cdm, name)} <= documented
