"""What importing the package gives, and what it costs."""

import subprocess
import sys
from types import ModuleType

import pytest

import fastapi_cron


@pytest.mark.parametrize("name", fastapi_cron.__all__)
def test_every_export_is_itself_and_is_documented(name):
    value = getattr(fastapi_cron, name)
    assert not isinstance(value, ModuleType)
    assert getattr(value, "__name__", name) == name
    assert value.__doc__


def test_no_driver_is_imported_until_it_is_used():
    program = "import sys; from fastapi_cron import *; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert {"redis", "sqlalchemy", "pymongo", "prometheus_client", "sentry_sdk", "pytest"}.isdisjoint(loaded)
    assert {"fastapi_cron.admin", "fastapi_cron.cli", "fastapi_cron._processes.executor"}.isdisjoint(loaded)


def test_a_missing_driver_is_named_with_its_extra():
    program = "import sys; sys.modules['pymongo'] = None; from fastapi_cron.stores import MongoStore"
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "its mongodb extra" in error
