"""The real Sentry SDK, with a transport that appends what it is given to a file."""

import json
import logging
import os
from contextlib import asynccontextmanager
from pathlib import Path

import sentry_sdk
from sentry_sdk.integrations.dedupe import DedupeIntegration
from sentry_sdk.integrations.logging import LoggingIntegration


class FileTransport(sentry_sdk.Transport):
    def capture_envelope(self, envelope):
        with Path(os.environ["SENTRY_FILE"]).open("a") as file:
            file.writelines(f"{item.get_bytes().decode()}\n" for item in envelope if item.type in ("event", "check_in"))


def start_sentry(**options):
    """Logged errors become events, as they do by default in version 2. No web or database library is patched."""
    integrations = [LoggingIntegration(event_level=logging.ERROR), DedupeIntegration()]
    sentry_sdk.init(dsn="", transport=FileTransport(), default_integrations=False, integrations=integrations, **options)


@asynccontextmanager
async def sentry_in_child(app):
    start_sentry()
    yield


def sent(kind="event"):
    lines = Path(os.environ["SENTRY_FILE"]).read_text().split("\n")[:-1]
    return [each for each in map(json.loads, lines) if each.get("type", "event") == kind]
