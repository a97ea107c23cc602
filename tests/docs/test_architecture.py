"""The architecture page keeps up with the layout of the package."""

from pathlib import Path

import pytest

import fastapi_cron
from tests.docs.pages import DOCS, tokens

PACKAGE = Path(fastapi_cron.__file__).parent
ENGINE = PACKAGE / "_engine"
ROOTS = (PACKAGE.parent, PACKAGE, ENGINE)


def paths_on_page():
    inline = [child for token in tokens(DOCS / "architecture.md") for child in token.children or ()]
    return {child.content for child in inline if child.type == "code_inline" and child.content.endswith((".py", "/"))}


def test_every_path_on_the_page_exists():
    assert [path for path in paths_on_page() if not any((root / path).exists() for root in ROOTS)] == []


@pytest.mark.parametrize("folder", [PACKAGE, ENGINE], ids=lambda folder: folder.name)
def test_every_module_and_folder_is_on_the_page(folder):
    modules = {file.name for file in folder.glob("*.py") if not file.name.startswith("__")}
    folders = {f"{file.parent.name}/" for file in folder.glob("*/__init__.py")}
    assert (modules | folders) - paths_on_page() == set()
