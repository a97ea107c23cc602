import pytest
import sentry_sdk

from tests.telemetry.sentry_support import start_sentry


@pytest.fixture
def sentry(tmp_path, monkeypatch):
    (tmp_path / "sentry.jsonl").touch()
    monkeypatch.setenv("SENTRY_FILE", str(tmp_path / "sentry.jsonl"))
    start_sentry()
    yield
    sentry_sdk.get_client().close()
    sentry_sdk.get_global_scope().set_client(None)
