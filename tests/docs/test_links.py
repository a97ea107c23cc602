"""Links within the repository lead somewhere."""

import re
from itertools import pairwise
from urllib.parse import unquote, urlsplit

from tests.docs.pages import PAGES, for_each, tokens


def links(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    return [urlsplit(url) for child in inline if (url := child.attrGet("href") or child.attrGet("src"))]


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    titles = [title for opening, title in pairwise(tokens(page)) if opening.type == "heading_open"]
    texts = ["".join(child.content for child in title.children) for title in titles]
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts}


def resolves(page, link):
    target = page.parent / unquote(link.path) if link.path else page
    return target.exists() and (not link.fragment or unquote(link.fragment) in anchors(target))


@for_each(PAGES)
def test_relative_links_and_anchors_resolve(page):
    assert [link.geturl() for link in links(page) if not link.scheme and not resolves(page, link)] == []
