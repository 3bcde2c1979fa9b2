"""Every link of the manual, and every page that the source names, leads somewhere."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
SOURCE_FOLDERS = "benchmarks", "dali_foraug", "examples", "kernels", "preprocessing", "tests"


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(link, start):
    path, _, anchor = link.partition("#")
    target = start.parent / path if path else start
    return target.exists() and (not anchor or anchor in anchors(target))


def test_links_between_pages():
    assert [(page.name, link) for page in PAGES for link in links(page) if not leads_somewhere(link, page)] == []


def test_pages_that_the_source_names():
    files = [path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*")]
    sources = [path for path in files if path.suffix in (".py", ".h", ".cpp", ".cu")]
    named = [(path, link) for path in sources for link in re.findall(r"docs/[\w/-]+\.md(?:#[\w-]+)?", path.read_text())]
    assert named and [(path.name, link) for path, link in named if not leads_somewhere(link, PAGES[0])] == []


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) - {ROOT / link.partition("#")[0] for link in links(PAGES[0])} == set()
