"""The options and arguments that several commands share. This module does not import FastAPI."""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from datetime import timedelta
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fastapi_cron._util.text import clip
from fastapi_cron.cli.exits import reporting
from fastapi_cron.cli.output import Output
from fastapi_cron.schedules import parse_duration

if TYPE_CHECKING:
    from fastapi_cron.cli.target import Target

Command = Callable[..., Any]


def read_duration(text: str) -> timedelta:
    """Read a duration, such as `7d`."""
    try:
        return parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def read_timeout(text: str) -> timedelta:
    """Read a duration, or a bare number of seconds."""
    return read_duration(f"{text} seconds" if text.strip().replace(".", "", 1).isdecimal() else text)


def read_json(text: str, remedy: str) -> Any:
    """Read JSON. If the text is not JSON, the error ends with `remedy`."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"{clip(text, 200)!r} is not JSON: {error}. {remedy}") from None


def read_arguments(_: click.Context, __: click.Parameter, words: Sequence[str]) -> dict[str, Any]:
    """Read a job's arguments, each written as NAME=TEXT or NAME:=JSON."""
    arguments: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.partition("=")
        name = key.removesuffix(":").strip()
        if not equals or name in arguments:
            raise click.BadParameter(f"{word!r}: write each argument once, as NAME=TEXT or NAME:=JSON.")
        arguments[name] = read_json(text, "For text, write NAME=TEXT.") if key.endswith(":") else text
    return arguments


app_dir_option = click.option(
    "--app-dir", type=click.Path(True, False, path_type=Path), default=".", help="Look for APP here."
)
factory_option = click.option("--factory", is_flag=True, help="APP is a function that makes the app.")


def takes_app(command: Command) -> Command:
    """Give a command the `Target` that its first argument names."""

    @click.argument("app")
    @app_dir_option
    @factory_option
    @wraps(command)
    def with_target(app: str, app_dir: Path, factory: bool, **options: Any) -> Any:
        from fastapi_cron.cli.target import load

        return command(load(app, app_dir, factory), **options)

    return with_target


def prints_output(command: Callable[..., Output]) -> Command:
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


limit_option = partial(
    click.option, "--limit", type=click.IntRange(1, 100_000), show_default=True, help="How many to list."
)
job_option = click.option("--job", help="Only this job's runs.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")


def takes_filters(states: str) -> Callable[[Command], Command]:
    """Give a command the options that select runs. It receives those that were given as `filters`."""

    def decorate(command: Command) -> Command:
        @job_option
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
