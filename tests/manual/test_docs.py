"""The examples in the README and the manual run, each page as one program."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tools import api_reference

ROOT = Path(__file__).parents[2]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
# An example that drops rows on purpose may be told how many.
WARNINGS_FAIL = """import warnings
from headrace._core.data.errors import HeadraceWarning
warnings.filterwarnings("error", "(?!ignore_errors dropped)", HeadraceWarning)
"""
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(ROOT / "examples" / "tensorflow_datasets"))
    program = tmp_path / "examples.py"
    program.write_text(WARNINGS_FAIL + "\n".join(EXAMPLE.findall(page.read_text())))
    result = subprocess.run([sys.executable, program], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_reference_is_current():
    assert api_reference.PAGE.read_text() == api_reference.render(), "run `make docs`"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
