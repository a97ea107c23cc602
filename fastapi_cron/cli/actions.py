"""What each command does, through the module or its registry."""

import asyncio
import shlex
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import asdict
from datetime import timedelta
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import click

from fastapi_cron.admin.models import JobDetail, JobSummary, RunDetail, RunSummary
from fastapi_cron.admin.runs import cancel_unfinished, read_tags, require_holder
from fastapi_cron.cli import views
from fastapi_cron.cli.exits import CommandError, Exit, reporting
from fastapi_cron.cli.output import Output, cell
from fastapi_cron.cli.target import Target
from fastapi_cron.cli.watching import follow
from fastapi_cron.errors import ArgumentError, RunStateError
from fastapi_cron.registry import JobKind, Run, RunState, SchedulerRegistry

P = ParamSpec("P")

PROGRESS_STEPS = 1000


def _connected(
    action: Callable[Concatenate[SchedulerRegistry, P], Awaitable[Output]],
) -> Callable[Concatenate[Target, P], Output]:
    """Turn an async action on a registry into a blocking call on a `Target`. Connecting starts no job."""

    async def perform(target: Target, /, *args: P.args, **kwargs: P.kwargs) -> Output:
        async with AsyncExitStack() as stack:
            with reporting(starting=True):
                registry = await stack.enter_async_context(target.module.connect(target.app))
            if registry.describe_store().startswith("memory://"):
                raise CommandError(
                    "The app's store is memory://, which only its own process can reach. "
                    "Set store= to a SQLite file or a server.",
                    Exit.UNAVAILABLE,
                )
            return await action(registry, *args, **kwargs)

    @wraps(action)
    def blocking(target: Target, /, *args: P.args, **kwargs: P.kwargs) -> Output:
        return asyncio.run(perform(target, *args, **kwargs))

    return blocking


def migrate(target: Target, sql: bool) -> Output:
    """Create or upgrade the store's schema. With `sql`, only print the statements."""
    with reporting(starting=True):
        if not sql:
            store = asyncio.run(target.module.migrate(target.app))
            return Output({"store": store}, f"The store {cell(store)} is up to date.")
        if (text := target.module.schema_sql(target.app)) is None:
            raise CommandError(
                "Only a PostgreSQL or MySQL store has SQL to apply by hand. Leave out --sql.", Exit.USAGE
            )
    return Output({"sql": text.rstrip()}, text.rstrip())


def copy(target: Target, url: str) -> Output:
    """Copy the app's namespace into another store. A terminal shows the progress."""
    bar = click.progressbar(length=PROGRESS_STEPS, label="Copying", file=sys.stderr, hidden=not sys.stderr.isatty())

    def show(done: int, total: int) -> None:
        bar.update(PROGRESS_STEPS * done // total - bar.pos)

    with reporting(starting=True), bar:
        report = asyncio.run(target.module.copy_to(url, target.app, progress=show))
    text = (
        f"Copied {_plural(report.runs, 'run')} and {_plural(report.records, 'other record')} "
        f"from {cell(report.source)} to {cell(report.destination)}."
    )
    if report.conflicts:
        text += (
            f"\nThe destination kept its own version of {_plural(report.conflicts, 'item')}. "
            "Check that the right schedules are stopped there."
        )
    return Output(report, text)


@_connected
async def jobs(
    registry: SchedulerRegistry, name: str | None, kind: JobKind | None, prefix: str, after: str | None, limit: int
) -> Output:
    """List jobs, or show one."""
    if name is not None:
        detail = await JobDetail.read(await registry.get(name), registry)
        return Output(detail, views.job(detail))
    found = await registry.jobs(kind, prefix, limit + 1, after)
    models = await JobSummary.read_all(found[:limit], registry)
    if len(found) > limit:
        _print_note(f"There are more: add --after {cell(shlex.quote(models[-1].name))}")
    return Output(models, views.jobs(models))


@_connected
async def runs(
    registry: SchedulerRegistry,
    run_id: str | None,
    unique: str | None,
    filters: Mapping[str, Any],
    after: str | None,
    limit: int,
) -> Output:
    """List runs; or show one, given its id or its unique key."""
    if run_id is not None:
        return await _show(await registry.get_run(run_id))
    if unique is not None:
        return await _show(await require_holder(registry, filters["job"], unique))
    found = await registry.summaries(limit=limit + 1, after=after, **_with_tags(filters))
    if not found:
        await _check_jobs(registry, filters)
    models = [RunSummary.of(run) for run in found[:limit]]
    if len(found) > limit:
        _print_note(f"There are more: add --after {models[-1].id}")
    return Output(models, views.runs(models))


@_connected
async def run(
    registry: SchedulerRegistry, name: str, arguments: Mapping[str, Any], wait: bool, timeout: timedelta | None
) -> Output:
    """Queue a run for the fleet, and wait for it to finish if asked to."""
    job = await registry.get(name)
    try:
        kwargs = job.parse_kwargs(arguments)
    except ArgumentError as error:
        as_json = [key for key, value in arguments.items() if isinstance(value, str) and value.startswith(("[", "{"))]
        raise CommandError(f"{error}{f' For JSON, write {as_json[0]}:=...' if as_json else ''}", Exit.USAGE) from error
    made = await job.trigger(**kwargs)
    await _warn_if_unserved(registry, made.queue, "The run waits")
    if not wait and timeout is None:
        return Output(await RunDetail.read(made), made.id)
    return await follow(made, timeout)


@_connected
async def backfill(registry: SchedulerRegistry, name: str, start: str, end: str) -> Output:
    """Queue a run for each of a schedule's past fires."""
    made = await (await registry.get(name)).backfill(start, end)
    if made:
        await _warn_if_unserved(registry, made[0].queue, "The runs wait")
    models = [RunSummary.of(run) for run in made]
    return Output(models, views.runs(models) if made else "The schedule has no fire in that range.")


@_connected
async def watch(registry: SchedulerRegistry, run_id: str, timeout: timedelta | None) -> Output:
    """Wait for a run to finish."""
    return await follow(await registry.get_run(run_id), timeout)


@_connected
async def steps(registry: SchedulerRegistry, run_id: str) -> Output:
    """List a workflow's calls."""
    found = await (await registry.get_run(run_id)).steps()
    return Output(found, views.steps(found))


@_connected
async def signal(registry: SchedulerRegistry, run_id: str, name: str, value: object, signal_id: str | None) -> Output:
    """Send a signal to a workflow."""
    run = await registry.get_run(run_id)
    if not await run.signal(name, value, id=signal_id):
        _print_note("The workflow's wait for it has timed out. The signal is kept in case it waits again.")
    await _warn_if_unserved(registry, run.queue, "The workflow waits")
    return Output(RunSummary.of(await run.refresh()), f"Sent {cell(name)} to run {run.id}.")


@_connected
async def switch(registry: SchedulerRegistry, names: Sequence[str], on: bool) -> Output:
    """Start or stop schedules. Nothing changes unless all of them exist."""
    found = [await registry.get(name) for name in names]
    for job in sorted(found, key=lambda job: job.kind != "task"):  # Tasks go first, to fail before any change.
        await (job.start() if on else job.stop())
    models = await JobSummary.read_all(found, registry)
    return Output(models, views.jobs(models))


@_connected
async def cancel(registry: SchedulerRegistry, run_ids: Sequence[str], filters: Mapping[str, Any]) -> Output:
    """Cancel the runs with these ids, or else those that match."""
    if run_ids:
        return await _each(registry, run_ids, cancel_unfinished)
    return await _counted(registry, "cancelled", await registry.cancel_runs(**_with_tags(filters)), filters)


@_connected
async def retry(registry: SchedulerRegistry, run_ids: Sequence[str], filters: Mapping[str, Any]) -> Output:
    """Queue the runs with these ids again, or else those that match."""
    if run_ids:
        return await _each(registry, run_ids, Run.retry)
    return await _counted(registry, "retried", await registry.retry_runs(**_with_tags(filters)), filters)


@_connected
async def purge(
    registry: SchedulerRegistry, job: str | None, state: RunState | None, older_than: timedelta | None
) -> Output:
    """Delete runs."""
    return await _counted(registry, "deleted", await registry.purge(job, state, older_than), {"job": job})


@_connected
async def health(registry: SchedulerRegistry) -> Output:
    """Report on the whole fleet. The command fails if the store is down, or if there is work that no node can take."""
    probe = await registry.health()
    nodes = await registry.nodes()
    queues = await registry.queues()
    problems = probe.problems if nodes else ["No node is running.", *probe.problems]
    ok = bool(nodes) and not probe.error and not probe.unknown_jobs
    data = {key: value for key, value in asdict(probe).items() if key not in ("alive", "node", "running", "error")}
    data |= {"ok": ok, "problems": problems, "nodes": nodes, "queues": queues}
    return Output(data, views.health(probe, problems, nodes, queues), 0 if ok else Exit.FAILED)


async def _each(
    registry: SchedulerRegistry, run_ids: Sequence[str], act: Callable[[Run[Any]], Awaitable[object]]
) -> Output:
    """Act on every run that allows it. Nothing changes unless all of them exist."""
    found = [await registry.get_run(run_id) for run_id in run_ids]
    code = 0
    for run in found:
        try:
            await act(run)
        except RunStateError as error:
            _print_note(cell(error))
            code = Exit.FAILED
    models = [RunSummary.of(await run.refresh()) for run in found]
    return Output(models, views.runs(models), code)


async def _show(run: Run[Any]) -> Output:
    detail = await RunDetail.read(run)
    return Output(detail, views.run(detail))


async def _counted(registry: SchedulerRegistry, verb: str, count: int, filters: Mapping[str, Any]) -> Output:
    """Report how many runs a bulk action changed."""
    if not count:
        await _check_jobs(registry, filters)
    return Output({verb: count}, f"{verb.capitalize()} {_plural(count, 'run')}.")


def _plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _with_tags(filters: Mapping[str, Any]) -> dict[str, Any]:
    return {**filters, "tags": read_tags(filters.get("tags", ()))}


async def _check_jobs(registry: SchedulerRegistry, filters: Mapping[str, Any]) -> None:
    """Raise `JobNotFoundError` for a misspelt name. A removed job is accepted while it still has runs."""
    for kind in ("job", "target"):
        if (name := filters.get(kind)) is not None and not await registry.summaries(limit=1, **{kind: name}):
            await registry.get(name)
            if kind == "job" and await registry.summaries(limit=1, target=name):
                _print_note(f"Runs of its added schedules are listed under their names. Use --target {cell(name)}.")


async def _warn_if_unserved(registry: SchedulerRegistry, queue: str, waiting: str) -> None:
    if not any(node.works_on(queue) for node in await registry.nodes()):
        _print_note(f"No live node works on the queue {cell(queue)}. {waiting} for one.")


def _print_note(message: str) -> None:
    click.echo(message, err=True)
