"""The calls that make runs: a step, a map of many steps, and the start of an independent run."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from pydantic import ValidationError

from fastapi_cron._engine.flows.calls import BETWEEN_YIELDS, Call
from fastapi_cron._engine.flows.entries import Entry, Result
from fastapi_cron._engine.flows.journal import Outdated
from fastapi_cron._engine.flows.launcher import Launcher
from fastapi_cron._engine.runs.ids import new_id
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._jobs.arguments import explain
from fastapi_cron._jobs.execution import Misfit
from fastapi_cron._jobs.job import Job
from fastapi_cron._util.clock import DAY
from fastapi_cron._util.text import printable
from fastapi_cron.errors import ArgumentError, Fail, RunNotFoundError, StepFailedError
from fastapi_cron.stores.base import FINISHED, MAX_BATCH

RECHECK = DAY
"""The least time before a waiting workflow checks that its steps still exist. Their ends wake it sooner."""


class TaskCall(Call):
    """A call that names a task."""

    def __init__(self, job: Job, key: str | None, context: str) -> None:
        super().__init__(job.name, key)
        self.failures: list[StepFailedError] = []
        """What the workflow has been given for the steps that failed."""
        self._job = job
        self._context = context

    def describe(self) -> str:
        return f"{self.kind} {self.name}"

    def _is_reopened(self, result: Result) -> bool:
        """A failure that the workflow has acted on stands, even after a retry by hand."""
        return result.is_reopened(self.journal.run.revivals) and self.id not in self.journal.ranks

    async def _check_reopening(self, launcher: Launcher, ids: Sequence[str]) -> None:
        """A step that is a workflow would repeat its own steps, if its journal has been pruned with its run."""
        if self._job.workflow and len(await launcher.read_many(ids)) < len(ids):
            raise Fail(
                f"its step {printable(self.name)} is a workflow whose run has been pruned, so it cannot go on where it "
                "failed. Enqueue a new run, and give that task a longer keep."
            )

    def _value(self, result: Result, run_id: str) -> Any:
        """What the step returned, or else its `StepFailedError`."""
        if result.error_type:
            failure = StepFailedError(self.name, run_id, result.error_type, result.error)
            if result.handled:
                failure.handled = True
            self.failures.append(failure)
            return failure
        try:
            return None if result.value is None else self._job.arguments.decode_result(result.value)
        except (ValidationError, ArgumentError) as error:
            problem = explain(error) if isinstance(error, ValidationError) else error
            raise Misfit(
                f"the stored result of {printable(self.name)} does not fit its annotation: {problem}"
            ) from None


class _SingleCall(TaskCall):
    def __init__(self, job: Job, key: str | None, context: str, args: Sequence[object], kwargs: dict[str, Any]) -> None:
        super().__init__(job, key, context)
        self._args = args
        self._kwargs = kwargs

    def _encode(self) -> str:
        return self._job.encode(self._kwargs, self._args)


class Start(_SingleCall):
    """`flow.start`."""

    kind = "start"

    def recall(self, entry: Entry, now: int) -> None:
        self.entry = entry
        self.ended = entry.began

    async def advance(self, launcher: Launcher, now: int) -> None:
        run = RunData.new(self.name, self._job, now, self._encode(), self._context)
        await launcher.launch(entry := self._add_entry(), run)
        self.recall(entry, now)

    def outcome(self) -> str:
        assert self.entry
        return self.entry.run_id


class Step(_SingleCall):
    """`flow.step`."""

    kind = "step"
    _result: Result | None = None

    def recall(self, entry: Entry, now: int) -> None:
        self.entry = entry
        if entry.result:
            self.accept(entry.result)

    def accept(self, result: Result) -> bool:
        """End the call with a result of its run, unless a retry has reopened that. Says whether it did."""
        if self._is_reopened(result):
            return False
        self._result = result
        self.ended = result.ended
        return True

    async def advance(self, launcher: Launcher, now: int) -> None:
        if self.entry is None:
            step = self._new_step(launcher)
            launcher.steps[step.id] = self
            await launcher.launch(self._add_entry(), step)
            return
        launcher.steps[self.entry.run_id] = self
        run = await launcher.read(self.entry.run_id)
        if run is None:
            await self._do_without_run(await self.journal.reread(self.entry), launcher, now)
        elif run.state in FINISHED and not self.accept(Result.of(run)):
            await launcher.reopen([run], self.journal.run.revivals)

    def outcome(self) -> Any:
        assert self.entry
        assert self._result
        value = self._value(self._result, self.entry.run_id)
        if self.failures:
            raise value
        return value

    def _new_step(self, launcher: Launcher) -> RunData:
        return launcher.new_step(self._job, self._encode(), self._context, self.id)

    async def _do_without_run(self, entry: Entry, launcher: Launcher, now: int) -> None:
        """The run was pruned once its result was in the journal; or else someone has deleted it."""
        if entry.result is None:
            entry.result = Result(now, None, "cancelled", None, RunNotFoundError.__name__, "its run was deleted")
            entry.result.revivals = self.journal.run.revivals
            await self.journal.write(entry)
        self.recall(entry, now)
        if self.ended is None:
            await self._check_reopening(launcher, [entry.run_id])
            step = self._new_step(launcher)
            step.known_id = entry.run_id
            await launcher.insert([step])


class Map(TaskCall):
    """`flow.map`. Its steps are stored in batches, under ids that follow from its entry, so that can be repeated."""

    kind = "map"

    def __init__(
        self, job: Job, key: str | None, context: str, calls: Sequence[Mapping[str, Any]], return_exceptions: bool
    ) -> None:
        super().__init__(job, key, context)
        self._calls = calls
        self._return_exceptions = return_exceptions
        self._results: list[Result] = []

    def recall(self, entry: Entry, now: int) -> None:
        self.entry = entry

    async def advance(self, launcher: Launcher, now: int) -> None:
        if self.entry is None:
            arguments = await self._encode_all(launcher)
            entry = self._add_entry()
            entry.run_id = new_id(now)
            entry.size = len(arguments)
            entry.revivals = self.journal.run.revivals
            await self.journal.write(entry)
            entry = await self._start(entry, launcher, arguments)
        else:
            entry = self.entry if self.id in self.journal.ranks else await self.journal.reread(self.entry)
            if not entry.has_ended and (not entry.started or self._is_overdue(now)):
                entry = await self._start(entry, launcher, None)
        if entry.has_ended:
            self._results = await self.journal.results_of(entry)
            if reopened := [index for index, result in enumerate(self._results) if self._is_reopened(result)]:
                await self._check_reopening(launcher, list(map(entry.item_id, reopened)))
                entry = await self._start(
                    await self.journal.edit(entry, partial(self._reopen, reopened)), launcher, None
                )
                if entry.has_ended:
                    raise Outdated
            else:
                self.ended = entry.last_ended or entry.began
        self.entry = entry
        if entry.size and self.id not in self.journal.ranks:
            launcher.execution.context.progress(*entry.progress)

    def outcome(self) -> list[Any]:
        entry = self.entry
        assert entry
        values = [self._value(result, entry.item_id(index)) for index, result in enumerate(self._results)]
        if self.failures and not self._return_exceptions:
            raise self.failures[0]
        return values

    def _is_overdue(self, now: int) -> bool:
        log = self.journal.run.log
        return len(log) > 0 and now - log[-1].ended >= RECHECK

    def _reopen(self, reopened: Sequence[int], entry: Entry) -> None:
        entry.ended_items &= ~sum(1 << index for index in reopened)
        entry.revivals = self.journal.run.revivals
        entry.failed = any(each.error_type and not self._is_reopened(each) for each in self._results)
        entry.started = False

    async def _encode_all(self, launcher: Launcher) -> list[str]:
        """Every call is checked before any is stored."""
        arguments = []
        for index, kwargs in enumerate(self._calls):
            arguments.append(self._job.encode_item(index, kwargs))
            if self._job.policy.order_key:
                launcher.new_step(self._job, arguments[-1], "", self.id, index)
            if index % BETWEEN_YIELDS == BETWEEN_YIELDS - 1:
                await asyncio.sleep(0)
        return arguments

    async def _start(self, entry: Entry, launcher: Launcher, arguments: Sequence[str] | None) -> Entry:
        """Store the steps that have no result. Without `arguments`, an earlier execution may have stored some."""
        ended = f"{entry.ended_items:0{entry.size}b}"[::-1]
        indexes = [index for index in range(entry.size) if ended[index] == "0"]
        for start in range(0, len(indexes), MAX_BATCH):
            await launcher.confirm()
            ids = {entry.item_id(index): index for index in indexes[start : start + MAX_BATCH]}
            stored = await launcher.read_many(list(ids)) if arguments is None else {}
            finished = [run for run in stored.values() if run.state in FINISHED]
            reopened = {run for run in finished if Result.of(run).is_reopened(entry.revivals)}
            await launcher.reopen(list(reopened), entry.revivals)
            await launcher.mark([run for run in finished if run not in reopened])
            steps = []
            for run_id, index in ids.items():
                if run_id not in stored:
                    args = arguments[index] if arguments else self._encode_again(entry, index)
                    steps.append(launcher.new_step(self._job, args, self._context, self.id, index))
                    steps[-1].known_id = run_id
            await launcher.insert(steps)
        return await self.journal.edit(entry, lambda entry: setattr(entry, "started", True))

    def _encode_again(self, entry: Entry, index: int) -> str:
        if len(self._calls) != entry.size:
            raise Fail(
                f"its map of {printable(self.name)} had {entry.size:,} calls, and has {len(self._calls):,} on replay. "
                "Build the list only from the workflow's arguments and from the results of its steps."
            )
        return self._job.encode_item(index, self._calls[index])
