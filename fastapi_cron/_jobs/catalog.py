"""The jobs and schedules that a node declares, built from what was discovered."""

import inspect
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime
from typing import Any, NamedTuple

from pydantic import ValidationError

from fastapi_cron._injection.code import Code
from fastapi_cron._injection.plan import Plan, Plans
from fastapi_cron._jobs.arguments import Arguments, explain
from fastapi_cron._jobs.discovery import Found
from fastapi_cron._jobs.job import Job, Policy, ScheduleDefinition, default_name
from fastapi_cron._jobs.marks import Mark, marks_of, underlying
from fastapi_cron._jobs.options import KEY_OPTIONS, SCHEDULE_OPTIONS, check_options, refuse_unknown
from fastapi_cron._jobs.rule import Kind, Rule, contradictions, make_rule
from fastapi_cron._jobs.spec import ScheduleSpec
from fastapi_cron._util.text import MAX_NAME, check_name, clip, label, printable, suggest
from fastapi_cron.errors import ConfigurationError, JobNotFoundError
from fastapi_cron.schedules import ScheduleError
from fastapi_cron.schedules.calendars import Calendars

LIMITS = ("concurrency", "rate_limit", *KEY_OPTIONS)
FLEET_OPTIONS = ("concurrency", "rate_limit", "order_key", "fairness_key")
"""The job options that only a store can honour."""


class _Options(NamedTuple):
    """A decorator's options, checked once for all the jobs that give the same ones."""

    own: dict[str, Any]
    inherited: dict[str, Any]
    policy: Policy
    faults: list[str]
    rules: dict[tuple[Kind, str], tuple[Rule, list[str]]]


class Catalog:
    """Jobs and declared schedules by name. `faults` has a sentence for everything that is wrong with them."""

    def __init__(
        self, defaults: Mapping[str, Any], now: Callable[[], int], calendars: Mapping[str, Container[date]]
    ) -> None:
        """`defaults` are checked options, and include the module's time zone and coordinator."""
        self.jobs: dict[str, Job] = {}
        self.schedules: dict[str, ScheduleDefinition] = {}
        self.faults: list[str] = []
        self.exclude: Callable[[datetime], bool] | None = defaults.get("exclude")
        """The default `exclude`, for the schedules that are added to the store."""
        self.calendars = Calendars(calendars)
        self.defaults = {**defaults, "calendars": self.calendars}
        self._now = now
        self._by_function: dict[int, tuple[Job, ...]] = {}
        self._options: dict[object, _Options] = {}
        self._arguments: dict[Plan, Arguments] = {}

    def declare(self, found: Found) -> None:
        """Add the jobs of one decorated function.

        Each schedule is a job. A `@task` beside them lends them its options, and the plain name if they do not take it.
        """
        tasks = [mark for mark in found.marks if not mark.kind]
        base = tasks[0].options if tasks else {}
        stem = base.get("name", found.name)
        unnamed = 0
        jobs = []
        for mark in found.marks:
            if mark.kind:
                unnamed += "name" not in mark.options
                name = mark.options.get("name", stem if unnamed == 1 else f"{stem}#{unnamed}")
                jobs.append(self._declare(name, found.code, mark, base))
                if base and mark.options.keys().isdisjoint(LIMITS):
                    jobs[-1].lender = stem
        if tasks:
            named = next((job for job in jobs if job.name == stem), None)
            jobs.insert(0, named or self._declare(stem, found.code, tasks[0], {}))
        if len(tasks) > 1:
            self.faults.append(f"{label(stem)}: it has two @task decorators. Merge their options.")
        self._index(jobs[0])

    def add(self, name: str, code: Code, policy: Policy, *, primary: bool) -> None:
        """Add a job that was checked in another process. If it is `primary`, `find` knows it by its function."""
        self.jobs[name] = Job(name, code, policy, self._arguments_of(code.plan))
        if primary:
            self._index(self.jobs[name])

    def declare_specs(self, specs: Iterable[ScheduleSpec | Mapping[str, Any]]) -> None:
        """Add the schedules that come from settings."""
        for index, given in enumerate(specs):
            try:
                spec = ScheduleSpec.model_validate(given)
                job = self.find(spec.job)
                kind, expression = spec.timing()
                args = job.encode(spec.kwargs, coerce=True)
                suffix = f" {job.arguments.fingerprint(args)[:8]}" if spec.kwargs else ""
                name = spec.name or f"{job.name}@{expression}"[: MAX_NAME - 9] + suffix
                options = {"timezone": spec.timezone, **(spec.model_extra or {})}
                definition = self.define(name, kind, expression, job, args, options, added=False)
            except ValidationError as error:
                self.faults.append(f"schedules[{index}]: {explain(error)}")
            except (ValueError, JobNotFoundError) as error:
                self.faults.append(f"schedules[{index}]: {error}")
            else:
                if self._is_free(name):
                    self.schedules[name] = definition

    def define(
        self, name: str, kind: Kind, expression: str, job: Job, args: str, options: Mapping[str, Any], *, added: bool
    ) -> ScheduleDefinition:
        """A schedule that is not on a decorator. Raises `ConfigurationError`."""
        faults: list[str] = []
        check_options({"name": name}, faults)
        subject = label(name)
        refuse_unknown(subject, options, SCHEDULE_OPTIONS)
        own = check_options(options, faults)
        inherited = {key: value for key, value in self.defaults.items() if key != "distributed" or not added}
        heeds = not (added and "exclude" in own)
        try:
            rule = make_rule(
                kind, expression, own, inherited, target=job.name, args=args, added=added, heeds_exclude=heeds
            )
        except ScheduleError as error:
            raise ConfigurationError(*(f"{subject}: {fault}" for fault in (*faults, error))) from None
        definition = self._definition(name, job, rule, own, {} if added and rule.distributed else inherited)
        faults += contradictions(rule, own, self._now()) + self._fleet_faults(definition, own)
        if added and rule.distributed:
            faults += [
                f"{key} is code, which a stored schedule cannot hold. Check in the job, or pass distributed=False."
                for key in ("exclude", "coordinator")
                if own.get(key)
            ]
        if faults:
            raise ConfigurationError(*(f"{subject}: {fault}" for fault in faults))
        return definition

    def find(self, job: str | Callable[..., Any]) -> Job:
        """The job that has this name or this function."""
        if isinstance(job, str):
            if job in self.jobs:
                return self.jobs[job]
            if job in self.schedules:
                target = self.schedules[job].job.name
                raise JobNotFoundError(
                    f"{job!r} is a schedule of the job {target!r}. Pass {target!r}, or call trigger() on the schedule."
                )
            raise self.missing(job)
        if not callable(job):
            if inspect.iscoroutine(job):
                job.close()
            raise JobNotFoundError(
                "Pass the job and its arguments, as in enqueue(send, user_id=7), without calling it."
            )
        matches: Sequence[Job] = self._by_function.get(id(underlying(job)), ())
        if len(matches) > 1 and inspect.ismethod(job):
            owner = job.__self__ if isinstance(job.__self__, type) else type(job.__self__)
            matches = [match for match in matches if match.code.owner is owner] or matches
        elif len(matches) > 1:
            matches = [match for match in matches if match.name == default_name(job)] or matches
        if len(matches) == 1:
            return matches[0]
        if matches:
            names = ", ".join(repr(match.name) for match in matches)
            raise JobNotFoundError(f"{default_name(job)} belongs to several jobs. Pass one of their names: {names}.")
        remedy = "List it in ScheduleModule(services=...)" if marks_of(job) else "Decorate it with @task and list it"
        raise JobNotFoundError(f"{default_name(job)} is not a registered job. {remedy}.")

    def is_task(self, name: str) -> bool:
        """Whether this is the name of a job that has no schedule."""
        return name in self.jobs and name not in self.schedules

    def missing(self, name: str) -> JobNotFoundError:
        """The error for a name under which nothing was found."""
        if name in self.schedules:
            return self.removed(name)
        name = clip(str(name), MAX_NAME)
        return JobNotFoundError(f"There is no job named {name!r}.{suggest(name, [*self.jobs, *self.schedules][:2000])}")

    def removed(self, name: str) -> JobNotFoundError:
        """The error for a schedule that has been removed."""
        remedy = "It is back at the next startup" if name in self.schedules else "Add it again"
        return JobNotFoundError(f"The job {name!r} has been removed. {remedy}.")

    def improvise(self, name: str, function: Callable[..., Any]) -> Job:
        """A job for any callable, which only this process can run. Raises `ConfigurationError`."""
        plan = Plans().of(function)
        policy = Policy.pick({**self.defaults, "background": False})
        job = Job(name, Code(function, plan), policy, Arguments(plan.plain, plan.injected, plan.returns))
        if faults := job.arguments.faults + _code_faults(job):
            raise ConfigurationError(*(f"{label(name)}: {fault}" for fault in faults))
        return job

    def _index(self, job: Job) -> None:
        key = id(underlying(job.code.function))
        self._by_function[key] = (*self._by_function.get(key, ()), job)

    def _declare(self, name: str, code: Code, mark: Mark, base: Mapping[str, Any]) -> Job:
        options = self._checked(mark.options, base)
        job = Job(name, code, options.policy, self._arguments_of(code.plan))
        if job.workflow and "at_most_once" not in (*mark.options, *base):  # The module's default is for its steps.
            job.policy = replace(job.policy, at_most_once=False)
        try:
            job.name = name = check_name(name)
        except ValueError as error:
            self.faults.append(f"{default_name(code.function)}: name: {error}")
            return job
        faults = options.faults + job.arguments.faults + _code_faults(job)
        if free := self._is_free(name):
            self.jobs[name] = job
        if mark.kind:
            key = mark.kind, mark.expression
            if key not in options.rules:
                try:
                    rule = make_rule(*key, options.own, options.inherited)
                except ScheduleError as error:  # The decorator has checked the text, but not in this zone.
                    self.faults += [f"{printable(name)}: {fault}" for fault in (*faults, error)]
                    return job
                options.rules[key] = rule, contradictions(rule, options.own, self._now())
            rule, conflicts = options.rules[key]
            definition = self._definition(name, job, rule, options.own, options.inherited)
            faults += conflicts + self._fleet_faults(definition, options.own)
            if job.arguments.required and not job.arguments.faults:
                faults.append(
                    f"a schedule has no value for {', '.join(map(repr, sorted(job.arguments.required)))}. "
                    "Give it a default or a Depends(...), or use @task with ScheduleModule(schedules=...)."
                )
            if free:
                self.schedules[name] = definition
                job.scheduled = True
        if faults:
            self.faults += [f"{printable(name)}: {fault}" for fault in faults]
        return job

    def _checked(self, given: Mapping[str, Any], base: Mapping[str, Any]) -> _Options:
        # Values are keyed by identity: they may be unhashable, and their marks keep them alive.
        key = tuple([(name, id(value)) for name, value in given.items() if name != "name"]), id(base) if base else 0
        if key not in self._options:
            faults: list[str] = []
            own, lent = (
                check_options({name: value for name, value in each.items() if name != "name"}, faults)
                for each in (given, base)
            )
            inherited = {**self.defaults, **lent}
            self._options[key] = _Options(own, inherited, Policy.pick({**inherited, **own}), faults, {})
        return self._options[key]

    def _definition(
        self, name: str, job: Job, rule: Rule, own: Mapping[str, Any], inherited: Mapping[str, Any]
    ) -> ScheduleDefinition:
        # A timer on each node cannot keep the promise of once ever, so timeouts do not inherit a coordinator.
        inherits = rule.distributed and rule.kind != "timeout"
        coordinator = own.get("coordinator", inherited.get("coordinator") if inherits else None)
        return ScheduleDefinition(name, job, rule, own.get("exclude", inherited.get("exclude")), coordinator)

    def _fleet_faults(self, definition: ScheduleDefinition, own: Mapping[str, Any]) -> list[str]:
        """What a schedule asks for that only the store can give, if it fires from local timers."""
        rule = definition.rule
        policy = definition.job.policy
        if rule.distributed and definition.coordinator is None:
            return []
        if rule.distributed:
            reason = "a coordinator fires from local timers. Pass coordinator=None for this job."
            used = {name: getattr(policy, name) for name in FLEET_OPTIONS}
            used |= {name: getattr(rule, name) for name in ("max_executions", "immediately", "after_finish")}
            used["COUNT without a start"] = rule.counts_fires
            used |= {"a timeout": not rule.schedule, "catching up": rule.schedule and rule.missed != "skip"}
        else:
            # The module's defaults apply only where they can.
            reason = "this job runs in every process on its own. Remove that, or make the job distributed."
            used = {name: own.get(name) for name in ("coordinator", "lease")}
            if policy.limited or policy.order_key:
                used |= {name: getattr(policy, name) not in (None, self.defaults.get(name)) for name in FLEET_OPTIONS}
        used["a workflow"] = definition.job.workflow
        return [f"{what} needs the store, but {reason}" for what in used if used[what]]

    def _arguments_of(self, plan: Plan) -> Arguments:
        if plan not in self._arguments:
            self._arguments[plan] = Arguments(plan.plain, plan.injected, plan.returns)
        return self._arguments[plan]

    def _is_free(self, name: str) -> bool:
        free = name not in self.jobs and name not in self.schedules
        if not free:
            self.faults.append(f"{printable(name)}: two jobs have this name. Give one of them another, with name=.")
        return free


def _code_faults(job: Job) -> list[str]:
    faults = []
    policy = job.policy
    if "generator" in job.code.plan.style:
        faults.append("it is a generator, so calling it would run nothing. Remove its yield.")
    if job.workflow and policy.at_most_once:
        faults.append("a workflow's function is replayed, so it cannot be at_most_once. Put that on its steps.")
    if not (policy.keyed or policy.order_key):
        return faults
    if policy.concurrency_key and policy.concurrency is None:
        faults.append("concurrency_key needs a limit. Add concurrency=1, or more.")
    if policy.rate_limit_key and policy.rate_limit is None:
        faults.append('rate_limit_key needs a limit. Add one, such as rate_limit="5/second".')
    parameters = job.arguments.parameters
    for option in KEY_OPTIONS:
        if (key := getattr(policy, option)) and key not in parameters:
            remedy = suggest(key, parameters) or f" They are {', '.join(parameters) or 'none so far'}."
            faults.append(f"{option} {key!r} is not one of its arguments.{remedy}")
    return faults
