"""The commands and their options. Modules that import FastAPI are imported late, so that `--help` is quick."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import asdict
from datetime import timedelta
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fastapi_cron._util.text import clip, split_queues
from fastapi_cron.cli import upcoming
from fastapi_cron.cli.exits import reporting
from fastapi_cron.cli.output import Output, cell
from fastapi_cron.schedules import describe_duration, parse_duration

if TYPE_CHECKING:
    from fastapi_cron.cli.target import Target
    from fastapi_cron.registry import JobKind, RunState

Command = Callable[..., Any]


def _duration(text: str) -> timedelta:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _seconds_or_duration(text: str) -> timedelta:
    return _duration(f"{text} seconds" if text.strip().replace(".", "", 1).isdecimal() else text)


def _json(text: str, remedy: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"{clip(text, 200)!r} is not JSON: {error}. {remedy}") from None


def _arguments(_: click.Context, __: click.Parameter, words: Sequence[str]) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.partition("=")
        name = key.removesuffix(":").strip()
        if not equals or name in arguments:
            raise click.BadParameter(f"{word!r}: write each argument once, as NAME=TEXT or NAME:=JSON.")
        arguments[name] = _json(text, "For text, write NAME=TEXT.") if key.endswith(":") else text
    return arguments


_app_dir = click.option(
    "--app-dir", type=click.Path(True, False, path_type=Path), default=".", help="Look for APP here."
)
_factory = click.option("--factory", is_flag=True, help="APP is a function that makes the app.")


def _takes_app(command: Command) -> Command:
    """Give a command the `Target` that its first argument names."""

    @click.argument("app")
    @_app_dir
    @_factory
    @wraps(command)
    def with_target(app: str, app_dir: Path, factory: bool, **options: Any) -> Any:
        from fastapi_cron.cli.target import load

        return command(load(app, app_dir, factory), **options)

    return with_target


def _prints_output(command: Callable[..., Output]) -> Command:
    """Print a command's `Output`, and send whatever the app itself prints to standard error."""

    @click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
    @wraps(command)
    def printing(as_json: bool, **options: Any) -> None:
        with reporting(), redirect_stdout(sys.stderr):
            output = command(**options)
        if as_json:
            from pydantic_core import to_jsonable_python

            click.echo(json.dumps(to_jsonable_python(output.data), indent=2))
        else:
            click.echo(output.text)
        sys.exit(output.code)

    return printing


_limit = partial(click.option, "--limit", type=click.IntRange(1, 100_000), show_default=True, help="How many to list.")
_job = click.option("--job", help="Only this job's runs.")
_yes = click.option("--yes", "-y", is_flag=True, help="Do not ask.")


def _takes_filters(states: str) -> Callable[[Command], Command]:
    """Give a command the options that select runs. It receives those that were given as `filters`."""

    def decorate(command: Command) -> Command:
        @_job
        @click.option("--state", help=states)
        @click.option("--queue", help="Only this queue's runs.")
        @click.option("--target", "code", metavar="JOB", help="Only runs of this job's code, under any name.")
        @click.option("--parent", metavar="RUN_ID", help="Only the steps of this run.")
        @click.option("--tag", "tags", multiple=True, metavar="NAME=VALUE", help="Only runs with this tag.")
        @click.option("--since", metavar="WHEN", help="Only runs that entered their state since then, such as 2h.")
        @click.option("--until", metavar="WHEN", help="Only runs that had entered their state by then.")
        @wraps(command)
        def with_filters(target: "Target", code: str | None, **options: Any) -> Any:
            filters = {
                name: options.pop(name) for name in ("job", "state", "queue", "parent", "tags", "since", "until")
            }
            filters["target"] = code
            given = {name: value for name, value in filters.items() if value not in (None, ())}
            return command(target, filters=given, **options)

        return with_filters

    return decorate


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
@_takes_app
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
@_prints_output
@_takes_app
@click.argument("name", required=False)
@click.option("--kind", help="cron, interval, timeout or task.")
@click.option("--prefix", default="", help="Only names that start with this.")
@click.option("--after", metavar="NAME", help="The last name of the previous page.")
@_limit(default=100)
def jobs(
    target: "Target", name: str | None, kind: "JobKind | None", prefix: str, after: str | None, limit: int
) -> Output:
    """List jobs, or show one with its runs and skipped fires."""
    from fastapi_cron.cli import actions

    return actions.jobs(target, name, kind, prefix, after, limit)


@main.command()
@_prints_output
@_takes_app
@click.argument("run_id", required=False)
@_takes_filters("queued, running, succeeded, failed or cancelled.")
@click.option("--unique", metavar="KEY", help="Show the run of --job that holds this unique key.")
@click.option("--after", metavar="RUN_ID", help="The last id of the previous page.")
@_limit(default=20)
def runs(
    target: "Target", run_id: str | None, unique: str | None, filters: dict[str, Any], after: str | None, limit: int
) -> Output:
    """List runs, newest first, or show one with its attempts."""
    from fastapi_cron.cli import actions

    if unique is not None and filters.keys() != {"job"}:
        raise click.UsageError("A unique key belongs to one job. Give --unique with --job, and no other filter.")
    return actions.runs(target, run_id, unique, filters, after, limit)


@main.command()
@_prints_output
@_takes_app
@click.argument("name")
@click.argument("arguments", nargs=-1, callback=_arguments)
@click.option("--wait", is_flag=True, help="Follow the run to its end.")
@click.option("--timeout", type=_seconds_or_duration, metavar="DURATION", help="Wait, but no longer than this.")
def run(target: "Target", name: str, arguments: dict[str, Any], wait: bool, timeout: timedelta | None) -> Output:
    """Have the fleet run a job now.

    Write ARGUMENTS as user_id=7, which the job's annotations convert, or as JSON: ids:=[1,2].
    """
    from fastapi_cron.cli import actions

    return actions.run(target, name, arguments, wait, timeout)


@main.command()
@_prints_output
@_takes_app
@click.argument("name")
@click.argument("start")
@click.argument("end", default="now")
def backfill(target: "Target", name: str, start: str, end: str) -> Output:
    """Have the fleet run a schedule's past fires, from START to END.

    Each is an instant, a date such as 2027-03-04, or a time ago such as 7d. END is now, unless it is given.
    """
    from fastapi_cron.cli import actions

    return actions.backfill(target, name, start, end)


@main.command()
@_prints_output
@_takes_app
@click.argument("run_id")
@click.option("--timeout", type=_seconds_or_duration, metavar="DURATION", help="Wait no longer than this.")
def watch(target: "Target", run_id: str, timeout: timedelta | None) -> Output:
    """Follow a run's progress to its end."""
    from fastapi_cron.cli import actions

    return actions.watch(target, run_id, timeout)


@main.command()
@_prints_output
@_takes_app
@click.argument("run_id")
def steps(target: "Target", run_id: str) -> Output:
    """List the calls that a workflow has made."""
    from fastapi_cron.cli import actions

    return actions.steps(target, run_id)


@main.command(context_settings={"ignore_unknown_options": True})  # A value may be a negative number.
@_prints_output
@_takes_app
@click.argument("run_id")
@click.argument("name")
@click.argument("value", default="null")
@click.option("--id", "signal_id", help="A signal with an id that the run has seen is ignored.")
def signal(target: "Target", run_id: str, name: str, value: str, signal_id: str | None) -> Output:
    """Send a signal to a workflow. VALUE is JSON, such as '{"approved": true}'."""
    from fastapi_cron.cli import actions

    return actions.signal(target, run_id, name, _json(value, "For text, keep the quotes: '\"text\"'."), signal_id)


@main.command()
@_prints_output
@_takes_app
@click.argument("names", nargs=-1, required=True)
def stop(target: "Target", names: Sequence[str]) -> Output:
    """Stop schedules across the fleet, until they are started."""
    from fastapi_cron.cli import actions

    return actions.switch(target, names, on=False)


@main.command()
@_prints_output
@_takes_app
@click.argument("names", nargs=-1, required=True)
def start(target: "Target", names: Sequence[str]) -> Output:
    """Start stopped schedules."""
    from fastapi_cron.cli import actions

    return actions.switch(target, names, on=True)


@main.command()
@_prints_output
@_takes_app
@click.argument("run_ids", nargs=-1)
@_takes_filters("queued or running. By default, both.")
@_yes
def cancel(target: "Target", run_ids: Sequence[str], filters: dict[str, Any], yes: bool) -> Output:
    """Cancel queued or running runs, by their ids or by filters."""
    from fastapi_cron.cli import actions

    _check_selection("Cancel", run_ids, filters, yes)
    return actions.cancel(target, run_ids) if run_ids else actions.cancel_matching(target, filters)


@main.command()
@_prints_output
@_takes_app
@click.argument("run_ids", nargs=-1)
@_takes_filters("failed or cancelled. By default, failed.")
@_yes
def retry(target: "Target", run_ids: Sequence[str], filters: dict[str, Any], yes: bool) -> Output:
    """Queue failed or cancelled runs again, by their ids or by filters."""
    from fastapi_cron.cli import actions

    _check_selection("Retry", run_ids, filters, yes)
    return actions.retry(target, run_ids) if run_ids else actions.retry_matching(target, filters)


@main.command()
@_prints_output
@_takes_app
@_job
@click.option("--state", help="succeeded, failed, cancelled or queued. By default, every finished run.")
@click.option("--older-than", type=_duration, metavar="DURATION", help="Only runs this long in their state.")
@_yes
def purge(
    target: "Target", job: str | None, state: "RunState | None", older_than: timedelta | None, yes: bool
) -> Output:
    """Delete runs for good."""
    from fastapi_cron.cli import actions

    if not yes:
        whose = "every job" if job is None else cell(job)
        age = f" older than {describe_duration(older_than // timedelta(milliseconds=1))}" if older_than else ""
        click.confirm(f"Delete all {cell(state or 'finished')} runs of {whose}{age}?", abort=True, err=True)
    return actions.purge(target, job, state, older_than)


@main.command()
@_prints_output
@_takes_app
def health(target: "Target") -> Output:
    """Check the store, the nodes and the queues."""
    from fastapi_cron.cli import actions

    return actions.health(target)


@main.command()
@_prints_output
@_takes_app
@click.option("--sql", is_flag=True, help="Print the statements, and change nothing.")
def migrate(target: "Target", sql: bool) -> Output:
    """Create or upgrade the store's schema."""
    from fastapi_cron.cli import actions

    return actions.migrate(target, sql)


@main.command("next")
@_prints_output
@click.argument("schedule", nargs=-1, required=True)
@click.option("--timezone", help="An IANA name, such as Europe/Berlin. By default, the text's, the app's or UTC.")
@click.option("--count", "-n", type=click.IntRange(1, 1000), default=5, show_default=True, help="How many fires.")
@click.option("--after", metavar="INSTANT", help="Start from here, not from now.")
@click.option("--calendar", metavar="NAME", help="One of the calendars of --app.")
@click.option("--on-holiday", help="skip, before or after.")
@click.option("--app", metavar="APP", help="Use this app's calendars, zone and defaults. Its store is not opened.")
@_app_dir
@_factory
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
