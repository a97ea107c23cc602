"""One fault at a time, with its exact outcome."""

import time

import pytest

from fastapi_cron import StoreError
from tests.fleet.harness import PATIENCE, Fleet
from tests.fleet.ledger import true_time
from tests.fleet.proxy import Proxy
from tests.servers import SERVERS, SHARED_STORES
from tests.support import wait_until

LEASE = 3


def holder_and_other(fleet, nodes, **details):
    (start,) = fleet.wait_for("start", **details)
    return sorted(nodes, key=lambda node: node.name != start.node)


def wait_for_a_fire(fleet, after, **details):
    wait_until(lambda: any(each.fire > after for each in fleet.ledger.find("end", job="tick", **details)), PATIENCE)


def assert_each_fire_made_one_run(fleet):
    runs = {(each.fire, each.run) for each in fleet.ledger.find("start", job="tick")}
    assert len(runs) == len(dict(runs))


@pytest.mark.parametrize("kind", SHARED_STORES)
def test_a_killed_nodes_run_is_run_again_and_its_slot_is_freed(kind, url_of, tmp_path):
    with Fleet(tmp_path, url_of(kind), lease=LEASE) as fleet:
        nodes = fleet.start({"version": 0}, {"version": 0})
        runs = nodes[0].call("enqueue_many", "alone", [{"gate": "gate"}] * 2)
        victim, heir = holder_and_other(fleet, nodes, job="alone")
        victim.kill()
        fleet.open_gate("gate")
        fleet.wait_for("execution:finished", 2, node=heir.name)

        (rescue,) = fleet.ledger.find("execution:rescued")
        first, *later = fleet.ledger.find("start")
        assert (first.node, first.run) == (victim.name, rescue.run)
        assert sorted((each.attempt, each.run == first.run) for each in later) == [(1, False), (2, True)]
        assert later[0].at > first.at + LEASE / 2
        outcomes = [heir.call("run", run)["outcomes"] for run in runs]
        assert sorted(outcomes) == [["lost", "succeeded"], ["succeeded"]]


@pytest.mark.parametrize("kind", SHARED_STORES)
def test_a_node_whose_store_raises_fires_nothing_loses_its_claim_and_recovers(kind, url_of, tmp_path):
    with Fleet(tmp_path, url_of(kind), lease=LEASE) as fleet:
        nodes = fleet.start({"switchboard": True}, {"switchboard": True})
        run = nodes[0].call("enqueue", "stubborn", gate="gate")
        loser, heir = holder_and_other(fleet, nodes, run=run)
        loser.call("cut")
        cut = true_time()
        fleet.wait_for("scheduler:error", node=loser.name)
        assert not loser.call("health", "store_reachable")
        (second,) = fleet.wait_for("start", run=run, node=heir.name)
        wait_for_a_fire(fleet, cut, node=heir.name)
        assert [each for each in fleet.ledger.find("start", job="tick", node=loser.name) if each.fire > cut + 1] == []

        # Its handler is cancelled, but returns a result all the same.
        loser.call("mend")
        fleet.wait_for("execution:cancelled", run=run, node=loser.name)
        assert [each.node for each in fleet.ledger.find("interrupted", run=run)] == [loser.name]
        assert loser.call("run", run) == {"state": "running", "outcomes": ["lost", "running"], "result": None}
        fleet.open_gate("gate")
        assert [each.node for each in fleet.wait_for("execution:finished", run=run)] == [heir.name]
        assert loser.call("run", run)["result"] == second.execution

        heir.stop()
        wait_for_a_fire(fleet, true_time(), node=loser.name)
        assert loser.call("health", "ok")
        assert_each_fire_made_one_run(fleet)


@pytest.mark.parametrize("kind", SERVERS)
def test_calls_time_out_while_traffic_is_dropped_and_work_resumes_after(kind, servers, tmp_path):
    server = servers(kind)
    with Proxy(server.port) as proxy, Fleet(tmp_path, server.url(proxy.port), lease=LEASE) as fleet:
        (node,) = fleet.start({})
        run = node.call("enqueue", "work", gate="gate")
        fleet.wait_for("start", run=run)
        proxy.drop()
        dropped = time.monotonic()
        fleet.open_gate("gate")
        with pytest.raises(StoreError) as failure:
            node.call("enqueue", "work")
        assert time.monotonic() - dropped < 10
        assert failure.value.run_id
        assert not node.call("health", "store_reachable")
        (end,) = fleet.wait_for("end", run=run)
        assert fleet.ledger.find("execution:finished", run=run) == []

        proxy.restore(forget=True)
        wait_for_a_fire(fleet, true_time())
        fleet.wait_for("execution:finished", run=run)
        wait_until(lambda: node.call("health", "ok"), PATIENCE)
        assert node.call("run", run) == {"state": "succeeded", "outcomes": ["succeeded"], "result": end.execution}
        assert_each_fire_made_one_run(fleet)
