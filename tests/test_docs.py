import re

from docs import reference, tables


def test_the_reference_is_that_of_the_code():
    for page, text in reference.pages().items():
        assert page.read_text(encoding="utf-8") == text, "run `python -m docs.reference`"


def test_the_tables_are_those_of_the_stored_results():
    for page in tables.PAGES:
        assert "<!-- table" in page.read_text()
        assert tables.rewritten(page) == page.read_text(), "run `python -m docs.tables`"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_within_the_project_lead_somewhere():
    for page in (tables.PAGES[0], tables.DOCS.parent / "CHANGELOG.md", *tables.DOCS.glob("*.md")):
        for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {name}#{anchor}"
