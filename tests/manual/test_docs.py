"""The examples in the README and the manual run, and their links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tools import api_reference

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
CODE = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)

# Importing the frameworks takes longest, so one process runs all pages. Each page has its own
# names, and a folder that is named after it, which a traceback shows.
RUN_PAGES = """
import contextlib, pathlib, runpy, warnings
from headrace._core.data.errors import HeadraceWarning

for program in sorted(pathlib.Path.cwd().glob("*.md/examples.py")):
    warnings.filterwarnings("error", category=HeadraceWarning)
    with contextlib.chdir(program.parent):
        runpy.run_path(str(program), run_name="__main__")
    print(program.parent.name, file=open("passed", "a"), flush=True)
"""


def test_each_pages_examples_run_as_one_program(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(ROOT / "examples" / "tensorflow_datasets"))
    for page in PAGES:
        (tmp_path / page.name).mkdir()
        program = "\n".join(EXAMPLE.findall(page.read_text()))
        (tmp_path / page.name / "examples.py").write_text(program)
    command = [sys.executable, "-c", RUN_PAGES]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "passed").read_text().split() == sorted(page.name for page in PAGES)


def anchors(page):
    """Those that GitHub makes of the page's headings."""
    headings = re.findall(r"^#+ (.*)", CODE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(link, page):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)", CODE.sub("", page.read_text()))
    assert [link for link in links if not leads_somewhere(link, page)] == []


def test_the_api_reference_is_current():
    assert api_reference.PAGE.read_text() == api_reference.render(), "run `make docs`"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
