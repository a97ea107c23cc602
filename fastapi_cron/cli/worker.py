"""The `worker` command: a node that serves no HTTP."""

import asyncio
import logging
import signal
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from fastapi_cron._app.lifespan import lifespan_of
from fastapi_cron._util.log import logger
from fastapi_cron._util.text import printable, suggest
from fastapi_cron.cli.exits import CommandError, Exit, reporting
from fastapi_cron.cli.target import Target
from fastapi_cron.events import Event, EventInfo
from fastapi_cron.registry import SchedulerRegistry

PROBE_INTERVAL = 1


def work(target: Target, queues: Sequence[str], probe: Path | None, log_level: str) -> None:
    """Run the app's lifespan until SIGTERM or Ctrl-C. A second signal cuts the wait for runs short."""
    if not logger.hasHandlers():
        logging.basicConfig(level=log_level.upper(), format="%(asctime)s %(levelname)s %(message)s")
    logger.setLevel(log_level.upper())
    target.module.configure(work=True)
    if queues:
        target.module.configure(queues=queues)
    target.module.on(Event.EXECUTION_FINISHED, _log_success)
    try:
        asyncio.run(_serve(target, queues, probe))
    except asyncio.CancelledError:
        raise CommandError("Stopped without waiting for runs.", Exit.FAILED) from None


async def _serve(target: Target, queues: Sequence[str], probe: Path | None) -> None:
    stopping = _on_signals()
    started: list[SchedulerRegistry] = []
    target.module.on_start(started.append)
    async with AsyncExitStack() as stack:
        with reporting(starting=True):
            await stack.enter_async_context(lifespan_of(target.outermost, {"state": {}}))
        if not started:
            raise CommandError(
                "The app's lifespan did not start its ScheduleModule. Enter it there with `async with module(app)`, "
                "or call module.install(app).",
                Exit.UNAVAILABLE,
            )
        known = [queue.name for queue in await started[0].queues()] if queues else []
        for queue in set(queues).difference(known):
            logger.warning("No job or run uses the queue %r so far.%s", queue, suggest(queue, known))
        if probe:
            stack.callback(_remove, probe)
        while not stopping.is_set():
            if probe:
                _touch(probe)
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), PROBE_INTERVAL)
        logger.info("Stopping. Signal again to stop now.")
    logger.info("Stopped.")


def _on_signals() -> asyncio.Event:
    """Return an event that the first signal sets. The second signal cancels the current task."""
    loop = asyncio.get_running_loop()
    task = asyncio.current_task()
    stopping = asyncio.Event()

    def stop() -> None:
        if stopping.is_set() and task:
            task.cancel()
        stopping.set()

    def handle(*_: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(stop)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)
    return stopping


def _remove(probe: Path) -> None:
    with suppress(OSError):
        probe.unlink()


def _touch(probe: Path) -> None:
    try:
        probe.touch()
    except OSError as error:
        raise CommandError(f"--probe-file cannot be written: {error}", Exit.USAGE) from error


def _log_success(event: EventInfo) -> None:
    logger.info("%s: run %s succeeded in %.3f s.", printable(str(event.job)), event.run_id, event.duration)
