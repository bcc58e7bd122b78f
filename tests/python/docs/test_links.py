"""What the manual and the source's comments point to is there."""

import re

import pytest

from commands import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
FOLDERS = "src|tests|bench|python|tools|scripts|examples|packaging|cli|include|docs"


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_and_paths_of_a_page(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link
    for path in re.findall(rf"`((?:{FOLDERS})/[^` ]*)`", prose(page)):
        assert any(ROOT.glob(path)), path


def test_the_files_that_comments_name():
    sources = [file for top in ("src", "cli", "python") for file in (ROOT / top).rglob("*.[ch]")]
    known = "".join(f"{file}\n" for file in [*sources, *ROOT.glob("[it]*/*.[ch]")])
    named = {
        (str(file.relative_to(ROOT)), name)
        for file in sources
        for comment in re.findall(r"//.*", file.read_text())
        for name in re.findall(r"(?<![<\w/.])[a-z][\w/]*\.[ch]\b(?!>)", comment)
    }
    assert len(named) > 100
    assert [(file, name) for file, name in sorted(named) if f"/{name}\n" not in known] == []
