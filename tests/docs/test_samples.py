"""The manual's Python blocks run.

A page's blocks share one module. Where they are fragments, the file of the page's name in `preludes/` runs first, and
stands for the reader's own code.
"""

import asyncio
import inspect
import re
import socket
import sys
from importlib.util import module_from_spec, spec_from_file_location

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from fastapi_cron import ScheduleModule
from tests.docs.blocks import PRELUDES
from tests.docs.pages import DOCS, PAGES, for_each, samples

TUTORIAL = DOCS / "tutorial.md"  # Its blocks make several files, so test_tutorial.py runs them.
NAMES_A_SERVER = re.compile(r"\b(store|coordinator)=")


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    """Keep a sample from reaching the server that it names."""
    asked, look_up = [], socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        if host != "127.0.0.1":
            asked.append(host)
            raise OSError(f"a sample tried to reach {host}")
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    yield
    assert asked == []


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """`execute(page)` gives the page's module, and every value that a block naming no server left in it."""

    def execute(page):
        prelude = PRELUDES / page.relative_to(DOCS if DOCS in page.parents else page.parent).with_suffix(".py")
        blocks = [(prelude, prelude.read_text(encoding="utf-8"))] if prelude.exists() else []
        blocks += [(page, sample) for sample in samples(page)]
        file = tmp_path / "sample.py"  # Background jobs must be importable.
        file.write_text("\n".join(code for _, code in blocks), encoding="utf-8")
        module = module_from_spec(spec_from_file_location("sample", file))
        monkeypatch.setitem(sys.modules, "sample", module)
        made = []
        for origin, code in blocks:
            before = dict(vars(module))
            exec(compile(code, origin, "exec"), vars(module))
            if not NAMES_A_SERVER.search(code):
                made += [value for name, value in vars(module).items() if value is not before.get(name)]
        return module, made

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return execute


async def start_and_stop(module):
    async with module.run() as registry:
        assert (await registry.health()).ok


@for_each([page for page in PAGES if samples(page) and page != TUTORIAL])
def test_samples_run_their_apps_start_and_their_tests_pass(page, execute):
    _, made = execute(page)
    for value in made:
        if isinstance(value, FastAPI):
            with TestClient(value) as client:
                assert client.get("/openapi.json").is_success
        elif isinstance(value, ScheduleModule):
            asyncio.run(start_and_stop(value))
        elif inspect.isfunction(value) and value.__name__.startswith("test_"):
            asyncio.run(value()) if inspect.iscoroutinefunction(value) else value()


def test_the_custom_store_serves_a_node(execute):
    sample, _ = execute(DOCS / "custom-stores.md")
    asyncio.run(start_and_stop(sample.module))
