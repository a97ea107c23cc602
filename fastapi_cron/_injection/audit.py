"""Checks, before anything runs, that dependencies can be built without an HTTP request."""

from collections.abc import Callable, Collection
from inspect import Parameter
from typing import Any

from fastapi.security.base import SecurityBase

from fastapi_cron._injection.code import Code
from fastapi_cron._injection.plan import Need, Plan, is_singleton, name_of
from fastapi_cron._injection.resolver import Injector


class Audit:
    """Walks dependency trees. It collects their faults, and the dependencies that must be built at startup."""

    def __init__(self, injector: Injector, out_of_reach: Collection[object] = ()) -> None:
        """`out_of_reach` are the lifespan-scoped dependencies that FastAPI built for routes and will not share."""
        self.faults: list[str] = []
        self.lasting: dict[object, Need] = {}
        """Singletons and lifespan-scoped dependencies, which last as long as the node."""
        self._injector = injector
        self._out_of_reach = out_of_reach
        self._passed: set[tuple[int, bool]] = set()
        self._in_job = False

    def job(self, name: str, code: Code) -> None:
        """Check a job's parameters, and the class that it is a method of."""
        self._in_job = True
        if code.provider:
            self.need(name, Need(code.provider))
        self._walk(name, code.plan, (), lasting=False)
        self._in_job = False

    def need(self, subject: str, need: Need, path: tuple[Callable[..., Any], ...] = (), lasting: bool = False) -> None:
        """Check one dependency and all that it depends on. `lasting` says that it outlives any one run."""
        call = self._injector.chosen(need.dependency)
        if call in path:
            self._fault(subject, (*path, call), "", ", which depends on itself. Break the circle.")
            return
        path = (*path, call)
        if need.marker.scope == "lifespan" and need.dependency in self._out_of_reach:
            remedy = "Call module.install(app) instead of passing the module as the app's lifespan."
            self._fault(subject, path, "", f', which routes use with scope="lifespan". {remedy}')
        elif isinstance(call, SecurityBase) and getattr(call, "auto_error", True):
            self._refuse(subject, path, "credentials", lasting)
        elif need.marker.scope == "lifespan" or is_singleton(call):
            self._walk(subject, self._injector.plans.of(call), path, lasting=True)
            self.lasting.setdefault(need.key, need)
        else:
            self._walk(subject, self._injector.plans.of(call), path, lasting)

    def _walk(self, subject: str, plan: Plan, path: tuple[Callable[..., Any], ...], lasting: bool) -> None:
        if (id(plan), lasting) in self._passed:
            return
        faults_before = len(self.faults)
        for fault in plan.faults:
            self._fault(subject, path, "", f": {fault}")
        for wanted in plan.http_only:
            self._refuse(subject, path, wanted, lasting)
        for name, parameter in plan.plain.items() if path else ():
            if parameter.default is Parameter.empty and parameter.kind is not Parameter.VAR_KEYWORD:
                problem = ", which has no value outside a request. Give it a Depends(...) or a default."
                self._fault(subject, path, f'the parameter "{name}"', problem)
        if lasting and any(given == "context" for _, given in plan.given):
            self._fault(subject, path, "JobContext", ", but outlives any run. Call current_job() where it is needed.")
        for need in plan.needs:
            self.need(subject, need, path, lasting)
        if len(self.faults) == faults_before:
            self._passed.add((id(plan), lasting))

    def _refuse(self, subject: str, path: tuple[Callable[..., Any], ...], wanted: str, lasting: bool) -> None:
        remedy = "Give it a default, or use a dependency that needs no request."
        if self._in_job and not lasting:
            remedy = "Pass the value as a job argument."
        self._fault(subject, path, wanted, f", which only an HTTP request has. {remedy}")

    def _fault(self, subject: str, path: tuple[Callable[..., Any], ...], last: str, problem: str) -> None:
        chain = " -> ".join([*map(name_of, path), *([last] if last else [])])
        self.faults.append(f"{subject} needs {chain}{problem}" if chain else f"{subject}{problem}")
