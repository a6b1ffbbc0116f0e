"""Every Python snippet in the manual runs, and every public name is in it."""

import re

import pytest

import jaxrc
from tests.oracles import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_snippets_run_and_links_lead_somewhere(page, monkeypatch, tmp_path):
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    monkeypatch.chdir(tmp_path)
    for snippet in re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        exec(compile(snippet, page.name, "exec"), names)
    for link in re.findall(r"\]\((?!https?:|#)([^)#\s]+\.\w+)[)#]", text):
        assert (page.parent / link).exists(), link


def test_the_api_page_names_everything_public():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    modules = (
        jaxrc,
        jaxrc.sets,
        jaxrc.losses,
        jaxrc.bounds,
        jaxrc.fitted,
        jaxrc.training,
        jaxrc.plots,
    )
    names = [name for module in modules for name in module.__all__]
    assert [name for name in names if not re.search(rf"`(\w+\.)?{name}\b", text)] == []
