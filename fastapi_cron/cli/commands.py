"""The commands and their options. Modules that import FastAPI are imported late, so that `--help` is quick."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fastapi_cron._util.text import split_queues
from fastapi_cron.cli import upcoming
from fastapi_cron.cli.exits import reporting
from fastapi_cron.cli.options import (
    app_dir_option,
    factory_option,
    job_option,
    limit_option,
    prints_output,
    read_arguments,
    read_duration,
    read_json,
    read_timeout,
    takes_app,
    takes_filters,
    yes_option,
)
from fastapi_cron.cli.output import Output, cell
from fastapi_cron.schedules import describe_duration

if TYPE_CHECKING:
    from fastapi_cron.cli import actions
    from fastapi_cron.cli.target import Target
    from fastapi_cron.registry import JobKind, RunState
else:

    class _LateActions:
        def __getattr__(self, name: str) -> Any:
            return getattr(import_module("fastapi_cron.cli.actions"), name)

    actions = _LateActions()


def _check_selection(verb: str, run_ids: Sequence[str], filters: Mapping[str, Any], yes: bool) -> None:
    """Require either ids or filters, and have an action on filters confirmed."""
    if bool(run_ids) == bool(filters):
        raise click.UsageError("Give either the ids of runs, or at least one filter such as --job or --tag.")
    if filters and not yes:
        click.confirm(f"{verb} all runs that match {cell(dict(filters))}?", abort=True, err=True)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="fastapi-cron")
def main() -> None:
    """Run, inspect and control the jobs of a FastAPI app. Name the APP as you do for uvicorn, such as main:app.

    \b
    Exit codes:
      1  a run failed, an action was refused, or the fleet is unhealthy
      2  the command or its arguments are wrong
      3  the app's configuration or its store cannot be used
      4  there is no such job or run
      5  the wait timed out
    """


@main.command()
@takes_app
@click.option("--queues", multiple=True, metavar="A,B", help="Work on these queues only.")
@click.option(
    "--probe-file", type=click.Path(dir_okay=False, path_type=Path), help="Touch this file every second, for liveness."
)
@click.option("--log-level", type=click.Choice(["debug", "info", "warning", "error"], False), default="info")
def worker(target: "Target", queues: Sequence[str], probe_file: Path | None, log_level: str) -> None:
    """Run jobs, with the app's lifespan and no HTTP."""
    from fastapi_cron.cli.worker import work

    try:
        names = [name for text in queues for name in split_queues(text)]
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--queues") from None
    with reporting():
        work(target, names, probe_file, log_level)


@main.command()
@prints_output
@takes_app
@click.argument("name", required=False)
@click.option("--kind", help="cron, interval, timeout or task.")
@click.option("--prefix", default="", help="Only names that start with this.")
@click.option("--after", metavar="NAME", help="The last name of the previous page.")
@limit_option(default=100)
def jobs(
    target: "Target", name: str | None, kind: "JobKind | None", prefix: str, after: str | None, limit: int
) -> Output:
    """List jobs, or show one with its runs and skipped fires."""
    return actions.jobs(target, name, kind, prefix, after, limit)


@main.command()
@prints_output
@takes_app
@click.argument("run_id", required=False)
@takes_filters("queued, running, succeeded, failed or cancelled.")
@click.option("--unique", metavar="KEY", help="Show the run of --job that holds this unique key.")
@click.option("--after", metavar="RUN_ID", help="The last id of the previous page.")
@limit_option(default=20)
def runs(
    target: "Target", run_id: str | None, unique: str | None, filters: dict[str, Any], after: str | None, limit: int
) -> Output:
    """List runs, newest first, or show one with its attempts."""
    if unique is not None and filters.keys() != {"job"}:
        raise click.UsageError("A unique key belongs to one job. Give --unique with --job, and no other filter.")
    return actions.runs(target, run_id, unique, filters, after, limit)


@main.command()
@prints_output
@takes_app
@click.argument("name")
@click.argument("arguments", nargs=-1, callback=read_arguments)
@click.option("--wait", is_flag=True, help="Follow the run to its end.")
@click.option("--timeout", type=read_timeout, metavar="DURATION", help="Wait, but no longer than this.")
def run(target: "Target", name: str, arguments: dict[str, Any], wait: bool, timeout: timedelta | None) -> Output:
    """Have the fleet run a job now.

    Write ARGUMENTS as user_id=7, which the job's annotations convert, or as JSON: ids:=[1,2].
    """
    return actions.run(target, name, arguments, wait, timeout)


@main.command()
@prints_output
@takes_app
@click.argument("name")
@click.argument("start")
@click.argument("end", default="now")
def backfill(target: "Target", name: str, start: str, end: str) -> Output:
    """Have the fleet run a schedule's past fires, from START to END.

    Each is an instant, a date such as 2027-03-04, or a time ago such as 7d. END is now, unless it is given.
    """
    return actions.backfill(target, name, start, end)


@main.command()
@prints_output
@takes_app
@click.argument("run_id")
@click.option("--timeout", type=read_timeout, metavar="DURATION", help="Wait no longer than this.")
def watch(target: "Target", run_id: str, timeout: timedelta | None) -> Output:
    """Follow a run's progress to its end."""
    return actions.watch(target, run_id, timeout)


@main.command()
@prints_output
@takes_app
@click.argument("run_id")
def steps(target: "Target", run_id: str) -> Output:
    """List the calls that a workflow has made."""
    return actions.steps(target, run_id)


@main.command(context_settings={"ignore_unknown_options": True})  # A value may be a negative number.
@prints_output
@takes_app
@click.argument("run_id")
@click.argument("name")
@click.argument("value", default="null")
@click.option("--id", "signal_id", help="A signal with an id that the run has seen is ignored.")
def signal(target: "Target", run_id: str, name: str, value: str, signal_id: str | None) -> Output:
    """Send a signal to a workflow. VALUE is JSON, such as '{"approved": true}'."""
    return actions.signal(target, run_id, name, read_json(value, "For text, keep the quotes: '\"text\"'."), signal_id)


@main.command()
@prints_output
@takes_app
@click.argument("names", nargs=-1, required=True)
def stop(target: "Target", names: Sequence[str]) -> Output:
    """Stop schedules across the fleet, until they are started."""
    return actions.switch(target, names, on=False)


@main.command()
@prints_output
@takes_app
@click.argument("names", nargs=-1, required=True)
def start(target: "Target", names: Sequence[str]) -> Output:
    """Start stopped schedules."""
    return actions.switch(target, names, on=True)


@main.command()
@prints_output
@takes_app
@click.argument("run_ids", nargs=-1)
@takes_filters("queued or running. By default, both.")
@yes_option
def cancel(target: "Target", run_ids: Sequence[str], filters: dict[str, Any], yes: bool) -> Output:
    """Cancel queued or running runs, by their ids or by filters."""
    _check_selection("Cancel", run_ids, filters, yes)
    return actions.cancel(target, run_ids, filters)


@main.command()
@prints_output
@takes_app
@click.argument("run_ids", nargs=-1)
@takes_filters("failed or cancelled. By default, failed.")
@yes_option
def retry(target: "Target", run_ids: Sequence[str], filters: dict[str, Any], yes: bool) -> Output:
    """Queue failed or cancelled runs again, by their ids or by filters."""
    _check_selection("Retry", run_ids, filters, yes)
    return actions.retry(target, run_ids, filters)


@main.command()
@prints_output
@takes_app
@job_option
@click.option("--state", help="succeeded, failed, cancelled or queued. By default, every finished run.")
@click.option("--older-than", type=read_duration, metavar="DURATION", help="Only runs this long in their state.")
@yes_option
def purge(
    target: "Target", job: str | None, state: "RunState | None", older_than: timedelta | None, yes: bool
) -> Output:
    """Delete runs for good."""
    if not yes:
        whose = "every job" if job is None else cell(job)
        age = f" older than {describe_duration(older_than // timedelta(milliseconds=1))}" if older_than else ""
        click.confirm(f"Delete all {cell(state or 'finished')} runs of {whose}{age}?", abort=True, err=True)
    return actions.purge(target, job, state, older_than)


@main.command()
@prints_output
@takes_app
def health(target: "Target") -> Output:
    """Check the store, the nodes and the queues."""
    return actions.health(target)


@main.command()
@prints_output
@takes_app
@click.option("--sql", is_flag=True, help="Print the statements, and change nothing.")
def migrate(target: "Target", sql: bool) -> Output:
    """Create or upgrade the store's schema."""
    return actions.migrate(target, sql)


@main.command()
@prints_output
@takes_app
@click.argument("url")
def copy(target: "Target", url: str) -> Output:
    """Copy the app's runs and schedules into the store at URL.

    Stop every node first. It is safe to repeat the copy, for example after an interruption.
    """
    return actions.copy(target, url)


@main.command("next")
@prints_output
@click.argument("schedule", nargs=-1, required=True)
@click.option("--timezone", help="An IANA name, such as Europe/Berlin. By default, the text's, the app's or UTC.")
@click.option("--count", "-n", type=click.IntRange(1, 1000), default=5, show_default=True, help="How many fires.")
@click.option("--after", metavar="INSTANT", help="Start from here, not from now.")
@click.option("--calendar", metavar="NAME", help="One of the calendars of --app.")
@click.option("--on-holiday", help="skip, before or after.")
@click.option("--app", metavar="APP", help="Use this app's calendars, zone and defaults. Its store is not opened.")
@app_dir_option
@factory_option
def next_fires(schedule: Sequence[str], app: str | None, app_dir: Path, factory: bool, **options: Any) -> Output:
    """Explain a schedule, such as "0 3 * * *" or "every other tuesday at 9am", and list its next fires."""
    text = " ".join(schedule)
    given = {name: value for name, value in options.items() if value is not None}
    if app:
        from fastapi_cron.cli.target import load

        target = load(app, app_dir, factory)
        return upcoming.show(asdict(target.module.preview(text, target.app, **given)))
    if given.keys() & {"calendar", "on_holiday"}:
        raise click.UsageError("Calendars belong to an app. Name it with --app, as in --app main:app.")
    return upcoming.show(upcoming.explain(text, **given))
