"""The reference lists what the package offers, with its real signatures, and nothing else."""

import inspect
from dataclasses import fields
from functools import cache
from importlib import import_module
from itertools import pairwise

import pytest
from pydantic import BaseModel

import fastapi_cron
from fastapi_cron import schedules, stores, testing
from fastapi_cron._jobs.options import JobOptions, ScheduleOptions
from fastapi_cron._settings import _FROM_TEXT, PREFIX, ModuleOptions
from fastapi_cron.cli.commands import main
from fastapi_cron.registry import (
    AttemptInfo,
    Histogram,
    JobTotals,
    NodeInfo,
    QueueInfo,
    RunInfo,
    SchedulePreview,
    Skip,
    StepInfo,
)
from fastapi_cron.stores.urls import MODULES
from tests.docs.pages import DOCS, tokens

CLASSES = [
    "ScheduleModule",
    "ScheduleSpec",
    "SchedulerRegistry",
    "JobHandle",
    "Run",
    "JobContext",
    "Flow",
    "RunCoordinator",
    "Health",
    "EventInfo",
]
SET_IN_INIT = {"JobHandle": {"name"}, "Run": {"id", "job", "queue", "priority", "state"}}


@cache
def tables(page="reference.md"):
    """The rows under each heading. A row is a list of cells, and a cell is a list of its code spans."""
    found, rows = {}, []
    for opening, token in pairwise(tokens(DOCS / page)):
        if opening.type == "heading_open":
            rows = found[token.content] = []
        elif (opening.type, token.type) == ("tr_open", "td_open"):
            rows.append([])
        elif opening.type == "td_open":
            rows[-1].append([child.content for child in token.children if child.type == "code_inline"])
    return found


def entries(heading, page="reference.md"):
    return {span for row in tables(page)[heading] for span in row[0]}


def name_of(entry):
    return entry.removeprefix("await ").partition("(")[0]


def written(name, value):
    """A call as the manual writes it: with its defaults, and without `self` or annotations."""
    parameters = inspect.signature(value).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters if each.name != "self"])
    return ("await " if inspect.iscoroutinefunction(value) else "") + name + str(bare).replace("'", '"')


def members(cls):
    bases = [base for base in cls.__mro__ if base not in BaseModel.__mro__]
    names = {name for base in bases for name in [*vars(base), *inspect.get_annotations(base)]}
    return {
        written(name, value) if inspect.isfunction(value := getattr(cls, name, None)) else name
        for name in names - {"model_config"}
        if not name.startswith("_")
    }


def assert_signatures(listed, module):
    for entry in listed:
        value = getattr(module, name_of(entry))
        if "(" in entry or inspect.isfunction(value):
            assert entry == written(name_of(entry), value)


def test_every_top_level_name_is_listed():
    listed = entries("Decorators and helpers") | entries("Errors")
    assert {*map(name_of, listed), *CLASSES, "Event"} == set(fastapi_cron.__all__)
    assert_signatures(listed, fastapi_cron)


@pytest.mark.parametrize("module", [schedules, stores, testing], ids=lambda module: module.__name__)
def test_every_name_of_a_subpackage_is_listed(module):
    names = {*module.__all__, *(MODULES if module is stores else ())} - set(fastapi_cron.__all__)
    assert set(map(name_of, entries(module.__name__))) == names
    assert_signatures(entries(module.__name__), module)


def test_names_of_other_modules_are_where_they_are_said_to_be():
    for names, (module,), _ in tables()["Other modules"]:
        assert_signatures(names, import_module(module))


@pytest.mark.parametrize("name", CLASSES)
def test_every_member_of_a_class_is_listed(name):
    assert entries(name) == members(getattr(fastapi_cron, name)) | SET_IN_INIT.get(name, set())


def test_every_field_of_a_record_is_listed():
    listed = {name: set(spans) - {"None"} for (name,), spans in tables()["Other records"]}
    records = AttemptInfo, RunInfo, StepInfo, SchedulePreview, Skip, QueueInfo, NodeInfo, JobTotals, Histogram
    assert listed == {record.__name__: {field.name for field in fields(record)} for record in records}


@pytest.mark.parametrize(
    ("heading", "names"),
    [
        ("Module options", ModuleOptions.__annotations__),
        ("Job options", JobOptions.__annotations__),
        ("Schedule options", ScheduleOptions.__annotations__),
        ("Environment variables", [PREFIX + name.upper() for name in _FROM_TEXT]),
        ("Event", list(fastapi_cron.Event)),
    ],
)
def test_every_option_variable_and_event_is_listed(heading, names):
    assert entries(heading) == set(names)


def test_errors_have_the_built_in_bases_that_are_listed():
    for (name,), listed, _ in tables()["Errors"]:
        bases = {base.__name__ for base in getattr(fastapi_cron, name).__bases__}
        assert set(listed) == bases - {"Exception", "SchedulerError"}, name


def test_every_command_and_flag_is_listed():
    assert {entry.split()[0] for entry in entries("Commands", "command-line.md")} == set(main.commands)
    text = (DOCS / "command-line.md").read_text(encoding="utf-8")
    flags = {parameter.opts[0] for command in main.commands.values() for parameter in command.params}
    assert [flag for flag in flags if flag.startswith("--") and f"`{flag}" not in text] == []
