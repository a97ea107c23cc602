"""A rolling deploy from the first release, on a new database of each kind.

One story is played for each store, and each test checks one thing about it.
"""

import asyncio
from collections import Counter
from contextlib import suppress
from itertools import pairwise
from types import SimpleNamespace

import pytest

from fastapi_cron._engine.runs.labels import tag_labels
from fastapi_cron.stores import store_from_url
from fastapi_cron.stores.base import RUN_STATES, STATES, Query
from tests.fleet.first_release import OldNode, check_out
from tests.fleet.harness import PATIENCE, Fleet
from tests.fleet.ledger import most_at_once, true_time
from tests.fleet.upgrade_jobs import PERIOD
from tests.servers import SHARED_STORES
from tests.stored.dumps import DATABASES
from tests.support import wait_until

pytestmark = pytest.mark.timeout(300)  # An emulated MongoDB on a busy machine is slow.

NEW_FEATURES = [
    {"tags": {"order": 7}},
    {"expires": "1h"},
    {"unique": "kept", "unique_for": "1h"},
    {"unique": "debounced", "debounce": "1ms"},
]


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return check_out(tmp_path_factory.mktemp("release").resolve())


@pytest.fixture(scope="module", params=SHARED_STORES)
def story(request, release, servers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("upgrade")
    kind = request.param
    url = DATABASES[kind](f"sqlite:///{folder}/jobs.db" if kind == "sqlite" else servers(kind).url()).url
    with Fleet(folder, url, "tests.fleet.upgrade_jobs") as fleet:
        story = Story(fleet, release)
        story.start_the_old_node()
        story.work_side_by_side()
        story.use_new_features()
        story.let_the_old_node_trim_a_schedule()
        story.restart_the_old_node()
        story.finish_the_deploy()
        story.stored = asyncio.run(read_store(url, fleet.options["namespace"]))
    return story


class Story:
    def __init__(self, fleet, release):
        self.fleet = fleet
        self.ledger = fleet.ledger
        self.old_config = {"node_class": OldNode, "release": release}
        self.accepted = []

    def enqueue(self, node, job, using=None, **kwargs):
        self.accepted.append(node.call("enqueue", job, using, **kwargs))
        return self.accepted[-1]

    def wait_for_success(self, run_ids):
        for run_id in run_ids:
            self.fleet.wait_for("execution:finished", run=run_id)

    def start_the_old_node(self):
        """It creates the store, and is executing limited runs when the new node migrates."""
        (self.old,) = self.fleet.start(self.old_config)
        self.old.call("add_interval", "added", PERIOD, "work")
        for job in ("alone", "per_key"):
            self.fleet.wait_for("start", run=self.enqueue(self.old, job, gate="migrated", key="a"))
            self.enqueue(self.old, job, key="a")

    def work_side_by_side(self):
        """The new node serves only the default queue, so a run in the queue `old` is there for the old node alone."""
        (self.new,) = self.fleet.start({"version": 2, "options": {"queues": ["default"]}})
        self.late_connection_error = self.old.call("connect_again")
        for job in ("work", "alone", "per_key"):
            for node in (self.new, self.old):
                self.accepted += node.call("enqueue_many", job, [{"seconds": 0.05, "key": key} for key in "aab"])
        self.enqueue(self.new, "alone", {"queue": "old"}, seconds=0.03)
        self.enqueue(self.new, "alone", {"tags": {"for": "the new node"}}, seconds=0.03)
        self.wait_for_success([self.enqueue(self.new, "work", {"queue": "old"})])
        self.fleet.open_gate("migrated")
        self.wait_for_success(self.accepted)
        self.fleet.wait_for("execution:finished", 2, job="added")
        self.old.call("job", "added", "stop")
        self.old.call("trigger", "added")  # Certainly stored by the old node after the migration, and so unlabelled.

    def use_new_features(self):
        self.novel = [self.enqueue(self.new, "work", {"queue": "old", **using}) for using in NEW_FEATURES]
        self.novel += [self.enqueue(self.new, "ordered", {"queue": "old"}, key="a") for _ in range(3)]
        self.kept = self.enqueue(self.new, "fleeting", {"tags": {"order": 8}})
        self.wait_for_success([self.kept])
        # Once a later run has been executed and pruned, the old node has had its chance at all of these.
        plain = self.old.call("enqueue", "fleeting", {"queue": "old"})
        wait_until(lambda: plain not in self.old.call("errors"), PATIENCE)
        self.errors_seen_by_old = self.old.call("errors")

    def let_the_old_node_trim_a_schedule(self):
        features = [{"tags": {"order": 9}}, {"unique": "kept", "unique_for": "1h"}]
        self.beside_fires = {self.enqueue(self.new, "trimmed", {"queue": "default", **using}) for using in features}
        self.wait_for_success(self.beside_fires)
        self.old.call("job", "trimmed", "start")
        fires = wait_until(lambda: self.old.call("run_ids", job="trimmed") - self.beside_fires, PATIENCE)
        wait_until(lambda: min(fires) not in self.old.call("run_ids", job="trimmed"), PATIENCE)
        self.old.call("job", "trimmed", "stop")
        self.left_by_trim = self.old.call("run_ids", job="trimmed")

    def restart_the_old_node(self):
        self.old.stop()
        (self.restarted,) = self.fleet.start(self.old_config)
        self.ids_seen_by_new = self.new.call("node_ids")
        self.ids_seen_by_restarted = self.restarted.call("node_ids")
        self.wait_for_success([self.enqueue(self.new, "work", {"queue": "old"})])
        self.wait_for_success([self.enqueue(self.restarted, "work")])
        restarted_at = true_time()
        wait_until(lambda: self.ledger.find("end", job="tick")[-1].fire > restarted_at + PERIOD, PATIENCE)
        self.restarted.stop()

    def finish_the_deploy(self):
        (last,) = self.fleet.start({"version": 2, "options": {"lease": 8}})  # It looks at the fleet every 2 s.
        self.wait_for_success(self.accepted)
        last.call("job", "tick", "stop")
        self.new.stop()
        wait_until(lambda: (counts := last.call("counts"))["queued"] + counts["running"] == 0, PATIENCE)
        self.errors_seen_by_new = last.call("errors")
        self.added_runs = last.call("run_ids", job="added")
        with suppress(AssertionError):  # The old node's runs are labelled in the background.
            wait_until(lambda: self.added_runs <= last.call("run_ids", target="work"), PATIENCE)
        self.found_by_target = last.call("run_ids", target="work")
        last.stop()


async def read_store(url, namespace):
    """Every row, and what the store's counts and indexes say about them."""
    connection = await store_from_url(url).connect(namespace)
    try:
        rows = await connection.find(Query(STATES))
        return SimpleNamespace(
            rows=rows,
            counts=await connection.count(),
            by_queue={queue: await connection.find(Query(STATES, queue=queue)) for queue in ("default", "old")},
            by_time=await connection.find(Query(STATES, since_from=rows[len(rows) // 2].since)),
            by_tag=await connection.find(Query(RUN_STATES, labels=tag_labels({"order": "7"}))),
        )
    finally:
        await connection.close()


def spans(ledger, **details):
    starts = {each.execution: each.at for each in ledger.find("start", **details)}
    return [(starts[each.execution], each.at) for each in ledger.find("end", **details)]


@pytest.mark.parametrize("job", ["tick", "added"])
def test_no_fire_is_doubled(story, job):
    assert set(Counter(each.fire for each in story.ledger.find("start", job=job)).values()) == {1}


def test_no_fire_is_left_out(story):
    fires = sorted(each.fire for each in story.ledger.find("end", job="tick"))
    assert {round(later - earlier, 3) for earlier, later in pairwise(fires)} == {PERIOD}


def test_every_run_is_executed_once(story):
    executions = Counter(each.run for each in story.ledger.find("start"))
    assert {executions[run_id] for run_id in story.accepted} == {1}


def test_neither_release_takes_a_run_for_damaged(story):
    assert set(story.errors_seen_by_old.values()) == {None}
    assert set(story.errors_seen_by_new.values()) == {None}


def test_concurrency_holds_across_both_releases(story):
    assert {each.node for each in story.ledger.find("end", job="alone")} == {story.old.name, story.new.name}
    assert most_at_once(spans(story.ledger, job="alone")) == 1


@pytest.mark.parametrize("key", ["a", "b"])
def test_concurrency_by_key_holds_across_both_releases(story, key):
    assert most_at_once(spans(story.ledger, job="per_key", key=key)) == 1


def test_the_old_release_claims_no_run_that_uses_new_features(story):
    last = list(story.fleet.nodes)[-1]
    assert {each.node for each in story.ledger.find("start") if each.run in story.novel} == {last}


def test_the_old_release_prunes_no_run_that_uses_new_features(story):
    assert {story.kept, *story.novel} <= story.errors_seen_by_old.keys()


def test_the_old_releases_trim_of_a_schedule_spares_runs_that_use_new_features(story):
    assert story.beside_fires <= story.left_by_trim


def test_a_running_old_node_can_open_a_connection_after_the_migration(story):
    assert story.late_connection_error is None


def test_a_restarted_old_node_joins_the_fleet(story):
    both = {story.ledger.find("up", node=node.name)[0].id for node in (story.new, story.restarted)}
    assert story.ids_seen_by_new == story.ids_seen_by_restarted == both


def test_the_counts_are_right_afterwards(story):
    assert story.stored.counts == Counter((row.queue, row.state) for row in story.stored.rows)


def test_the_filters_are_right_afterwards(story):
    rows = story.stored.rows
    assert {row.id for row in rows} >= set(story.accepted)
    for queue, found in story.stored.by_queue.items():
        assert found == [row for row in rows if row.queue == queue]
    assert story.stored.by_time == [row for row in rows if row.since >= rows[len(rows) // 2].since]
    assert [row.id for row in story.stored.by_tag] == story.novel[:1]


def test_the_old_releases_runs_are_found_by_target_afterwards(story):
    assert len(story.added_runs) >= 3
    assert story.added_runs <= story.found_by_target
