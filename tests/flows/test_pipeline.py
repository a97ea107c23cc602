from collections import Counter

from tests.fleet.harness import Fleet
from tests.flows.pipeline import PAGES
from tests.support import wait_until


def test_a_pipeline_survives_a_kill_and_a_deploy_and_repeats_only_the_steps_in_flight(tmp_path, sqlite_url):
    with Fleet(tmp_path, sqlite_url, "tests.flows.pipeline", lease=2, shutdown_timeout=0) as fleet:
        (node,) = fleet.start({})
        node.call("enqueue", "process")
        fleet.wait_for("start", 70, job="read_page")
        wait_until(lambda: node.call("counts")["succeeded"] == 61)
        node.kill()
        fleet.open_gate("killed")
        (node,) = fleet.start({})
        wait_until(lambda: node.call("counts")["succeeded"] >= 131 and fleet.ledger.find("start", page=149))
        node.stop()
        fleet.open_gate("deployed")
        fleet.start({})
        (indexed,) = fleet.wait_for("end", job="index")
        starts = Counter(each.page for each in fleet.ledger.find("start", job="read_page"))
        assert indexed.text == " ".join(map(str, range(PAGES)))
        assert sorted(page for page, times in starts.items() if times > 1) == [*range(60, 70), *range(140, 150)]
        assert len(fleet.ledger.find("start", job="count_pages")) == 1
