"""The API, the command and telemetry are clients like any other. Import-linter checks what they import."""

import ast
from pathlib import Path

import pytest

import fastapi_cron
from fastapi_cron._jobs.options import SCHEDULE_OPTIONS
from fastapi_cron.admin.schedules import ScheduleRequest


@pytest.mark.parametrize("package", ["admin", "cli", "telemetry"])
def test_a_client_touches_no_private_member_but_its_own(package):
    touched = [
        f"{path.name}: {ast.unparse(node)}"
        for path in (Path(fastapi_cron.__file__).parent / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute) and node.attr.startswith("_") and not node.attr.endswith("__")
        if ast.unparse(node.value) != "self"
    ]
    assert touched == []


def test_a_request_takes_every_schedule_option_that_can_be_stored():
    options = ScheduleRequest.model_fields.keys() - {"job", "kind", "schedule", "kwargs", "replace"}
    assert options == SCHEDULE_OPTIONS - {"exclude", "coordinator", "distributed"}
