"""Every Python snippet in the manual runs, and every public name is in it."""

import re

import pytest

import jaxrc
import jaxrc.tables
from scripts.run_page import alike, run
from tests.oracles import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_snippets_run_and_links_lead_somewhere(page, monkeypatch, tmp_path):
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    monkeypatch.chdir(tmp_path)
    run(page)
    for path, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]+\.\w+)?(?:#([\w-]+))?\)", page.read_text("utf-8")
    ):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_a_page_that_shows_another_output_fails(tmp_path):
    page = tmp_path / "page.md"
    page.write_text('```python\nprint("error 0.12")\n```\n\n```output\nerror 0.10\n```\n')
    with pytest.raises(AssertionError, match="shows instead"):
        run(page)
    assert alike("error 0.11, 4.9%", "error 0.10, 4.2%")
    assert not alike("5.3%", "4.2%")
    assert not alike("0.1, lower", "0.1, upper")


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
        jaxrc.tables,
    )
    names = [name for module in modules for name in module.__all__]
    assert [name for name in names if not re.search(rf"`(\w+\.)?{name}\b", text)] == []
