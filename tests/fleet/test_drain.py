import random
from collections import defaultdict

import pytest

from tests.fleet.harness import PATIENCE, Fleet
from tests.support import wait_until

KILLS, BATCH = 10, 2000


@pytest.mark.timeout(300)
def test_three_processes_drain_20000_tasks_while_being_killed(sqlite_url, tmp_path):
    dice, accepted, killed = random.Random(3), [], set()
    with Fleet(tmp_path, sqlite_url, lease=5) as fleet:
        nodes, ledger = fleet.start(*[{"version": 0}] * 3), fleet.ledger
        for batch in range(KILLS):
            accepted += dice.choice(nodes).call("enqueue_many", "work", [{"seconds": 0.01}] * BATCH)
            fleet.wait_for("start", batch * BATCH + dice.randrange(BATCH // 2))
            victim = nodes.pop(dice.randrange(3))
            victim.kill()
            killed.add(victim.name)
            nodes += fleet.start({"version": 0})

        def drained():
            counts = nodes[0].call("counts")
            return counts["queued"] + counts["running"] == 0 and counts

        counts = wait_until(drained, PATIENCE)
        assert counts["succeeded"] + counts["failed"] == len(set(accepted)) == 20_000
        unfinished = set(accepted) - {each.run for each in ledger.find("end")}
        wait_until(lambda: len(ledger.find("execution:failed")) == counts["failed"], PATIENCE)
        failed = {each.run for each in ledger.find("execution:failed")}
        assert unfinished <= failed
        assert all(nodes[0].call("run", run)["outcomes"] == ["lost"] * 3 for run in failed)

        executors = defaultdict(list)
        for start in ledger.find("start"):
            executors[start.run].append(start.node)
        recorded = {(each.run, each.node) for each in ledger.find("execution:finished")}
        cut_short = [(run, node) for run, names in executors.items() for node in names[:-1]]
        assert {node for _, node in cut_short} <= killed
        assert recorded.isdisjoint(cut_short)
        assert 0 < len(cut_short) < 100 * KILLS
