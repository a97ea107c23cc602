"""Following a run to its end, for `watch` and `run --wait`."""

import asyncio
import sys
from contextlib import suppress
from datetime import timedelta
from typing import Any

import click

from fastapi_cron.admin.models import RunDetail
from fastapi_cron.cli import views
from fastapi_cron.cli.exits import Exit
from fastapi_cron.cli.output import Output, cell
from fastapi_cron.registry import FINISHED, Run


async def follow(run: Run[Any], timeout: timedelta | None) -> Output:
    """Show a run's progress on a terminal until it has finished, and then describe the run."""
    click.echo(f"Waiting for run {run.id}. Ctrl-C leaves it running.", err=True)
    bar = click.progressbar(
        range(100),
        item_show_func=lambda _: cell(run.message or run.state)[:30],
        show_eta=False,
        update_min_steps=0,
        hidden=not sys.stderr.isatty(),
        file=sys.stderr,
    )
    with bar, suppress(TimeoutError):
        async with asyncio.timeout(None if timeout is None else timeout.total_seconds()):
            async for snapshot in run.watch():
                run = snapshot
                bar.update(max(int(100 if run.state == "succeeded" else run.progress or 0) - bar.pos, 0))
    detail = await RunDetail.read(run)
    if detail.state not in FINISHED:
        click.echo("The run has not finished in time. It goes on.", err=True)
    code = 0 if detail.state == "succeeded" else Exit.FAILED if detail.state in FINISHED else Exit.TIMED_OUT
    return Output(detail, views.run(detail), code)
