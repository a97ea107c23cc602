"""What every part of a node is given: its configuration, its clock, and somewhere to report to."""

import asyncio
import itertools
import os
import re
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fastapi_cron._engine.problems import Problems
from fastapi_cron._jobs.catalog import Catalog
from fastapi_cron._jobs.propagation import Propagation
from fastapi_cron._settings import Settings
from fastapi_cron._util.clock import Clock
from fastapi_cron._util.log import logger
from fastapi_cron.events import Emitter, Event, EventInfo


@dataclass(frozen=True)
class Tuning:
    """Allowances for real time, which is imprecise and passes by itself. Tests in virtual time set them aside."""

    jitter: bool = True
    """Whether fires and retries get their random delays."""
    resolution: int = 1
    """Milliseconds by which a reading of the clock may be behind."""
    rate_margin: float = 0.01
    """The part of a rate limit's period that allows for the delay between admitting a run and starting it."""
    heartbeat_thread: bool = True
    """Whether claims are renewed from a thread, where the store allows that."""
    regular_heartbeat: bool = True
    """Whether a gap between heartbeats means that the host was suspended or its clock has jumped."""
    start_on_enqueue: bool = True
    """Whether a run that needs a queue slot may start at once, on the node that creates it."""
    replay_often: bool = False
    """Whether workflows are replayed after every call, which shows up those that are not repeatable."""
    activity_interval: int = 5000
    """Milliseconds for which a node gathers the counts of its runs before it writes them."""


class Environment:
    """The surroundings that a node's parts share. It refers to none of those parts."""

    def __init__(self, settings: Settings, catalog: Catalog, clock: Clock, tuning: Tuning, *, client: bool) -> None:
        host = re.sub(r"[^A-Za-z0-9.-]", "", socket.gethostname())[:24]
        self.node_id = f"{host}-{os.getpid()}-{secrets.token_hex(4)}"
        self.settings = settings
        self.catalog = catalog
        self.clock = clock
        self.tuning = tuning
        self.client = client
        """A client only enqueues and inspects. It fires no schedule and executes no run."""
        self.beside_format_1 = False
        """Whether a node of format 1 was alive when the fleet's members were last read."""
        self.loop = asyncio.get_running_loop()
        self.events = Emitter()
        self.problems = Problems(clock, quiet=client)
        self.propagation = Propagation(settings.propagate)
        self._serial = itertools.count(1)

    def unique_id(self) -> str:
        """Text that no other write in the fleet has used, for a claim's id or a record's version."""
        return f"{self.node_id}:{next(self._serial)}"

    def call_soon(self, callback: Callable[..., object], *args: Any) -> None:
        """Call back on the node's loop, from any thread."""
        with suppress(RuntimeError):  # The loop has closed.
            self.loop.call_soon_threadsafe(callback, *args)

    def report_error(self, error: Exception, message: str) -> None:
        """Log and emit a fault that belongs to no run."""
        logger.error(message, exc_info=error)
        self.emit_error(error, message)

    def emit_error(self, error: Exception, message: str) -> None:
        """Emit such a fault without logging it. This may be called from any thread."""
        self.call_soon(self.events.emit, EventInfo(Event.SCHEDULER_ERROR, error=error, reason=message))
