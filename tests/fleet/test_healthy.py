"""Three nodes to which nothing bad happens. The tests of each store share them."""

from collections import Counter
from types import SimpleNamespace

import pytest

from tests.fleet.harness import PATIENCE, Fleet
from tests.fleet.jobs import PERIOD, STARTS_A_SECOND
from tests.fleet.ledger import most_at_once, true_time
from tests.servers import SHARED_STORES
from tests.support import wait_until

LEASE = 3


@pytest.fixture(scope="module", params=SHARED_STORES)
def fleet(request, servers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    url = f"sqlite:///{folder}/jobs.db" if request.param == "sqlite" else servers(request.param).url()
    with Fleet(folder, url, lease=LEASE) as fleet:
        first, _, _ = fleet.start({}, {}, {})
        # Begun here, so that they take their time while the other tests run.
        fleet.slow = SimpleNamespace(
            began=true_time(),
            long=first.call("enqueue", "work", seconds=3 * LEASE),
            delayed=first.call("enqueue", "work", using={"delay": 2 * LEASE}),
        )
        yield fleet


@pytest.fixture
def nodes(fleet):
    return list(fleet.nodes.values())[:3]


def let_fires_pass(fleet, number):
    now = true_time()
    wait_until(
        lambda: any(each.fire > now + number * PERIOD for each in fleet.ledger.find("end", job="tick")), PATIENCE
    )


def spans(fleet, **details):
    starts = {each.execution: each.at for each in fleet.ledger.find("start", **details)}
    return [(starts[each.execution], each.at) for each in fleet.ledger.find("end", **details)]


def test_a_schedule_is_stopped_through_one_node_and_started_through_another(fleet, nodes):
    nodes[2].call("job", "switch", "start")
    fleet.wait_for("end", job="switch")
    nodes[0].call("job", "switch", "stop")
    stopped = true_time()
    assert [node.call("job", "switch", "status") for node in nodes] == ["stopped"] * 3
    let_fires_pass(fleet, 3)
    started = true_time()
    nodes[1].call("job", "switch", "start")
    wait_until(lambda: fleet.ledger.find("start", job="switch")[-1].fire > started, PATIENCE)
    nodes[2].call("job", "switch", "stop")
    assert [
        each for each in fleet.ledger.find("start", job="switch") if stopped + PERIOD < each.fire < started - PERIOD
    ] == []


def test_an_added_schedule_is_seen_by_all_and_each_fire_runs_once(fleet, nodes):
    nodes[0].call("add_interval", "added", PERIOD, "work")
    assert [node.call("exists", "added") for node in nodes] == [True] * 3
    fleet.wait_for("end", 3, job="added")
    nodes[2].call("remove", "added")
    removed = true_time()
    assert [node.call("exists", "added") for node in nodes] == [False] * 3
    let_fires_pass(fleet, 2)
    fires = [each.fire for each in fleet.ledger.find("start", job="added")]
    assert len(fires) == len(set(fires))
    assert max(fires) < removed + PERIOD


def test_a_running_run_is_cancelled_from_another_node(fleet, nodes):
    run = nodes[0].call("enqueue", "work", gate="never")
    (start,) = fleet.wait_for("start", run=run)
    other = next(node for node in nodes if node.name != start.node)
    assert other.call("cancel", run)
    fleet.wait_for("execution:cancelled", run=run, node=start.node)
    assert len(fleet.ledger.find("interrupted", run=run)) == 1
    assert other.call("run", run) == {"state": "cancelled", "outcomes": ["cancelled"], "result": None}


def test_a_unique_key_holds_across_nodes(fleet, nodes):
    (run,) = {node.call("enqueue", "work", using={"unique": "one"}, gate="unique") for node in nodes}
    fleet.open_gate("unique")
    fleet.wait_for("execution:finished", run=run)
    assert nodes[1].call("enqueue", "work", using={"unique": "one"}) != run


def test_concurrency_limits_hold_across_nodes(fleet, nodes):
    held = nodes[0].call("enqueue", "per_key", key="held", gate="per_key")
    for node in nodes:
        node.call("enqueue_many", "alone", [{"seconds": 0.05}] * 3)
        node.call("enqueue_many", "per_key", [{"seconds": 0.05, "key": key} for key in "aabb"])
    fleet.wait_for("end", 9, job="alone")
    fleet.wait_for("end", 12, job="per_key")
    fleet.open_gate("per_key")
    fleet.wait_for("end", run=held)
    assert most_at_once(spans(fleet, job="alone")) == 1
    assert [most_at_once(spans(fleet, job="per_key", key=key)) for key in "ab"] == [1, 1]


def test_a_rate_limit_holds_across_nodes(fleet, nodes):
    began = true_time()
    for node in nodes:
        node.call("enqueue_many", "paced", [{}] * STARTS_A_SECOND)
    starts = fleet.wait_for("start", 3 * STARTS_A_SECOND, job="paced")
    assert [each for place, each in enumerate(starts) if each.at - began < place // STARTS_A_SECOND - 0.1] == []


def test_old_code_leaves_alone_a_job_that_only_new_code_knows(fleet, nodes):
    (new,) = fleet.start({"version": 2, "options": {"work": False}})
    run = new.call("enqueue", "novelty")
    let_fires_pass(fleet, 2)
    assert nodes[0].call("run", run) == {"state": "queued", "outcomes": [], "result": None}
    assert nodes[0].call("health", "unknown_jobs") == ["novelty"]
    (worker,) = fleet.start({"version": 2})
    assert [each.node for each in fleet.wait_for("execution:finished", run=run)] == [worker.name]
    new.stop()
    worker.stop()


def test_a_delay_longer_than_the_lease_runs_once_when_due(fleet):
    fleet.wait_for("execution:finished", run=fleet.slow.delayed)
    (start,) = fleet.ledger.find("start", run=fleet.slow.delayed)
    assert start.at > fleet.slow.began + 2 * LEASE - 0.1


def test_a_healthy_run_of_three_leases_is_executed_once(fleet, nodes):
    fleet.wait_for("execution:finished", run=fleet.slow.long)
    (start,) = fleet.ledger.find("start", run=fleet.slow.long)
    stored = nodes[1].call("run", fleet.slow.long)
    assert stored == {"state": "succeeded", "outcomes": ["succeeded"], "result": start.execution}


def test_each_fire_of_an_instant_job_runs_once_though_nodes_reach_it_late(fleet, nodes):
    # A blocked node wakes to a fire that another has long since run.
    for node in nodes:
        node.call("block", PERIOD + 0.02)
    let_fires_pass(fleet, 1)
    assert set(Counter(each.fire for each in fleet.ledger.find("start", job="tick")).values()) == {1}
