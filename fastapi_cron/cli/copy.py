"""The command that copies an app's namespace into another store."""

import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING

import click

from fastapi_cron.cli.commands import _prints_output, _takes_app
from fastapi_cron.cli.exits import reporting
from fastapi_cron.cli.output import Output, cell

if TYPE_CHECKING:
    from fastapi_cron.cli.target import Target

STEPS = 1000


@click.command()
@_prints_output
@_takes_app
@click.argument("url")
def copy(target: "Target", url: str) -> Output:
    """Copy the app's runs and schedules into the store at URL.

    Stop every node first. It is safe to repeat the copy, for example after an interruption.
    """
    import asyncio

    with reporting(starting=True), ExitStack() as stack:
        bar = click.progressbar(length=STEPS, label="Copying", file=sys.stderr)

        def show(done: int, total: int) -> None:
            bar.update(STEPS * done // total - bar.pos)

        progress = None
        if sys.stderr.isatty():
            stack.enter_context(bar)
            progress = show
        report = asyncio.run(target.module.copy_to(url, target.app, progress=progress))
    text = (
        f"Copied {_count(report.runs, 'run')} and {_count(report.records, 'other record')} "
        f"from {cell(report.source)} to {cell(report.destination)}."
    )
    if report.conflicts:
        text += (
            f"\nThe destination kept its own version of {_count(report.conflicts, 'item')}. "
            "Check that the right schedules are stopped there."
        )
    return Output(report, text)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
