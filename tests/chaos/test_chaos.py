"""Three nodes on each store, under every fault. `CHAOS_ROUNDS` makes it longer, and `CHAOS_SEED` different."""

import asyncio
import os
from contextlib import ExitStack, suppress
from pprint import pformat

import pytest

from fastapi_cron import ScheduleModule, StoreError
from tests.chaos import jobs
from tests.chaos.audit import SCHEDULES, Audit
from tests.chaos.faults import LEASE, Chaos, Host
from tests.fleet.harness import PATIENCE, Fleet
from tests.fleet.node import open_store
from tests.fleet.proxy import Proxy
from tests.servers import SHARED_STORES, new_server
from tests.servers.redis import Sentinel
from tests.support import wait_until

ROUNDS, SEED = int(os.environ.get("CHAOS_ROUNDS", "1")), os.environ.get("CHAOS_SEED", "1")
SKEWS = (-5, 0, 5)
NODE_FAULTS = ["kill", "freeze", "block_loop", "deploy"]
STORE_FAULTS = {"sqlite": ["lock_file", "fail_calls"], "sentinel": ["fail_over", "fail_calls"]}
SERVER_FAULTS = ["restart_store", "drop_traffic", "lose_replies"]


def set_up(kind, folder, stack):
    """The server, the way to it, and three hosts."""
    if kind == "sqlite":  # Its nodes share a host, and so a clock.
        return None, f"sqlite:///{folder}/jobs.db", [Host({"switchboard": True}) for _ in SKEWS]
    if kind == "sentinel":
        server = stack.enter_context(Sentinel())
        return server, server.port, [Host({"switchboard": True, "skew": skew}) for skew in SKEWS]
    server = stack.enter_context(new_server(kind))
    proxies = {skew: stack.enter_context(Proxy(server.port, f"{SEED} {skew}")) for skew in SKEWS}
    hosts = [Host({"store": server.url(proxy.port), "skew": skew}, proxy) for skew, proxy in proxies.items()]
    return server, server.url(), hosts


def insist(node, *command, until=lambda answer: True):
    """Repeat a command while the node's connections recover, and until its answer is right."""

    def done():
        with suppress(StoreError):
            return until(node.call(*command))

    wait_until(done, 3 * PATIENCE)


def wind_down(fleet, nodes, version):
    """See that every node has recovered and has taken up the last deploy, and let the work run out."""
    fleet.open_gate("quiet")
    for node in nodes:
        fleet.wait_for("quiet", node=node.name)
        insist(node, "health", "ok", until=bool)
        insist(node, "schedule", "report", until=jobs.report_schedule(version).__eq__)
    fleet.wait_for("end", job=f"since_{version}")
    for name in SCHEDULES:
        insist(nodes[0], "job", name, "stop")
    insist(nodes[0], "counts", until=lambda counts: counts["queued"] + counts["running"] == 0)
    for node in nodes:
        node.stop()


async def read_store(store, namespace, version):
    async with open_store(store) as opened:
        module = ScheduleModule(services=jobs.services(version), store=opened, namespace=namespace)
        async with module.connect() as registry:
            listed = await registry.runs(limit=1_000_000)
            runs = await asyncio.gather(*(registry.get_run(run.id) for run in listed))
            succeeded = [run for run in runs if run.state == "succeeded"]
            results = await asyncio.gather(*(run.result() for run in succeeded))
            return runs, {run.id: result for run, result in zip(succeeded, results, strict=True)}


@pytest.mark.timeout(300 + 180 * ROUNDS)
@pytest.mark.parametrize("kind", [*SHARED_STORES, "sentinel"])
def test_the_guarantees_hold_under_chaos(kind, tmp_path, capsys):
    with ExitStack() as stack:
        server, store, hosts = set_up(kind, tmp_path, stack)
        options = {"lease": LEASE, "shutdown_timeout": 0.3, "defaults": {"keep": "1d"}}
        fleet = stack.enter_context(Fleet(tmp_path, store, "tests.chaos.jobs", **options))
        chaos = Chaos(fleet, hosts, server)
        hosts[0].node.call("add_interval", "added", jobs.PERIOD, "quick")
        for number in range(ROUNDS):
            chaos.play(NODE_FAULTS + STORE_FAULTS.get(kind, SERVER_FAULTS), f"{SEED} {kind} {number}")
        wind_down(fleet, [host.node for host in hosts], chaos.version)
        audit = Audit(fleet.ledger, *asyncio.run(read_store(store, fleet.options["namespace"], chaos.version)))

        if breaches := audit.breaches():
            pytest.fail(pformat(breaches, width=120))
        totals = {"faults": chaos.inflicted.total(), **audit.totals()}
        with capsys.disabled():
            print(f"\n{kind}, seed {SEED}: " + ", ".join(f"{name} {total:,}" for name, total in totals.items()))
        for name in ("lost claims", "ordered runs", "runs paced by key", "debounced calls", "workflows"):
            assert totals[name] > 0, name
