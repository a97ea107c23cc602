"""Requests made up from the OpenAPI schema, valid and not, get the answers that it documents and never a 500."""

import pytest
import schemathesis
from fastapi import Depends, FastAPI
from fastapi.testclient import TestClient
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from fastapi_cron import ScheduleModule
from tests.admin.workshop import SERVICES

module = ScheduleModule(services=SERVICES, store="memory://", shutdown_timeout=0)
app = FastAPI(lifespan=module)
app.include_router(module.router([Depends(lambda: None)]))
OPERATIONS = [result.ok() for result in schemathesis.openapi.from_dict(app.openapi()).get_all_operations()]


@pytest.fixture(scope="module")
def client():
    with TestClient(app) as client:
        client.run_id = client.post("/api/job/run?name=fail").json()["id"]
        yield client


@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda operation: operation.label)
@settings(max_examples=20, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_generated_request_gets_a_documented_answer(client, operation, data):
    modes = list(schemathesis.GenerationMode) if operation.query or operation.body else ["positive"]
    case = data.draw(st.one_of(operation.as_strategy(schemathesis.GenerationMode(mode)) for mode in modes))
    # Made-up names stop at 404, so some requests get real ones.
    real = {"name": "greet", "job": "greet", "run_id": client.run_id, "schedule": "5 minutes"}
    for part in (case.query, case.path_parameters, case.body):
        for key in sorted(real.keys() & part.keys()) if isinstance(part, dict) else ():
            part[key] = data.draw(st.sampled_from([real[key], part[key]]))
    options = case.as_transport_kwargs(base_url="http://testserver")
    request = {key: options[key] for key in ("method", "url", "params", "headers", "json") if key in options}
    response = client.request(**request)
    case.validate_response(response, checks=[not_a_server_error, status_code_conformance, response_schema_conformance])
