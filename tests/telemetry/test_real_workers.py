import json

import pytest

from tests.serving import uvicorn
from tests.support import wait_until
from tests.telemetry.test_prometheus import samples


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("telemetry")


@pytest.fixture(scope="module")
def served(folder):
    (folder / "spans.jsonl").touch()
    with uvicorn("tests.telemetry.app:app", folder, workers=2) as served:
        yield served


def test_either_worker_reports_the_whole_fleet(served):
    asked, failures = [], 0
    while len(set(asked)) < 2 or len(asked) < 20:
        fail = len(asked) % 4 == 0
        asked.append(served.post("/work", params={"fail": fail}).headers["pid"])
        failures += fail
    expected = {
        "runs_total work succeeded": len(asked) - failures,
        "runs_total work failed": failures,
        "duration_seconds_count work": len(asked),
        "lateness_seconds_count work": len(asked),
        "nodes": 2,
    }
    wait_until(lambda: expected.items() <= samples(served.get("/metrics")).items())
    by_worker = {}
    while len(by_worker) < 2:
        response = served.get("/metrics")
        by_worker[response.headers["pid"]] = samples(response)
    one, other = by_worker.values()
    assert expected.items() <= one.items() & other.items()
    assert one["last_success_timestamp_seconds work"] == other["last_success_timestamp_seconds work"] > 0


@pytest.mark.parametrize(("ending", "status"), [("returns", "UNSET"), ("raises", "ERROR"), ("killed", "ERROR")])
def test_a_background_attempt_has_a_span_however_its_child_ends(served, folder, ending, status):
    def is_first_attempt(span):
        return request in str(span["links"]) and span["attributes"]["fastapi_cron.attempt"] == 1

    def spans():
        return map(json.loads, (folder / "spans.jsonl").read_text().split("\n")[:-1])

    request = served.post("/crunch", params={"ending": ending}).json()
    (attempt,) = wait_until(lambda: [span for span in spans() if is_first_attempt(span)], 60)
    (query,) = [span for span in spans() if span["parent_id"] == attempt["context"]["span_id"]]
    assert (attempt["name"], attempt["status"]["status_code"], query["name"]) == ("crunch", status, "query")
    assert f"[{query['attributes']['pid']}]" not in served.log, "it ran in a web worker"
