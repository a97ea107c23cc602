"""The README, the changelog and the manual, as parsed Markdown."""

from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def samples(page):
    """The page's Python blocks, each padded so that its line numbers are the page's."""
    fences = [token for token in tokens(page) if token.type == "fence" and token.info == "python"]
    return ["\n" * (fence.map[0] + 1) + fence.content for fence in fences]


def for_each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())
