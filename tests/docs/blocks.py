"""Picking code blocks out of a page, for tests that follow the page as a reader would."""

from importlib.util import module_from_spec, spec_from_file_location
from itertools import pairwise
from pathlib import Path

from tests.docs.pages import tokens

PRELUDES = Path(__file__).with_name("preludes")


def blocks(page, language, section=None):
    """The page's blocks in this language. With `section`, only those under that second-level heading."""
    found = []
    heading = None
    for previous, token in pairwise(tokens(page)):
        if previous.type == "heading_open" and previous.tag == "h2":
            heading = token.content
        elif token.type == "fence" and token.info == language and section in (None, heading):
            found.append(token.content)
    assert found, f"{page.name} has no {language} block under {section!r}"
    return found


def write_app(folder, page, section=None, extra=""):
    """Write the page's prelude, its Python blocks and `extra` to `main.py`, and return that file."""
    prelude = (PRELUDES / page.name).with_suffix(".py").read_text(encoding="utf-8")
    file = folder / "main.py"
    file.write_text("\n".join([prelude, *blocks(page, "python", section), extra]), encoding="utf-8")
    return file


def load_app(folder, page, section=None):
    """The module that `write_app` writes."""
    spec = spec_from_file_location("main", write_app(folder, page, section))
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
