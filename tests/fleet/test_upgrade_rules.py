"""The first release beside schedules that have a rule or a calendar. The new node only writes them, at first."""

from types import SimpleNamespace

import pytest

from tests.fleet.first_release import OldNode, check_out
from tests.fleet.harness import PATIENCE, Fleet
from tests.fleet.ledger import true_time
from tests.fleet.upgrade_rules import EVEN_SECONDS, Always
from tests.support import wait_until

pytestmark = pytest.mark.timeout(120)
GUARDED = ["rule", "closed", "added rule", "added closed"]


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rules")
    release = check_out(tmp_path_factory.mktemp("release").resolve())
    options = {"calendars": {"always": Always()}}
    with Fleet(folder, f"sqlite:///{folder}/jobs.db", "tests.fleet.upgrade_rules") as fleet:

        def wait_for_a_fire(job, after):
            return wait_until(
                lambda: [each for each in fleet.ledger.find("end", job=job) if each.fire > after], PATIENCE
            )

        (old,) = fleet.start({"node_class": OldNode, "release": release})
        (idle,) = fleet.start({"version": 2, "options": {**options, "work": False}})
        wait_until(lambda: idle.call("exists", "added closed"), PATIENCE)
        upgraded_at = true_time()
        for name in GUARDED:
            old.call("job", name, "stop")
        wait_for_a_fire("tick", true_time() + 2)
        for name in GUARDED:
            old.call("job", name, "start")
        wait_for_a_fire("tick", true_time() + 2)
        story = SimpleNamespace(old=old, schedule=idle.call("schedule", "rule"))
        story.before_new_worker = [each for each in fleet.ledger.find("start") if each.fire > upgraded_at]
        fleet.start({"version": 2, "options": options})
        for name in ("rule", "added rule"):
            wait_for_a_fire(name, true_time())
        story.starts = [each for each in fleet.ledger.find("start") if each.fire > upgraded_at]
        story.old_log = old.log.read_text()
    return story


def test_the_old_release_fires_no_schedule_with_a_rule_or_a_calendar(story):
    assert {each.job for each in story.before_new_worker}.isdisjoint(GUARDED)


def test_the_old_release_fires_a_new_phrase_that_cron_can_say(story):
    assert "phrase" in {each.job for each in story.before_new_worker}


def test_the_old_release_does_not_overwrite_a_rule(story):
    assert story.schedule == EVEN_SECONDS


def test_the_old_release_takes_none_for_damaged(story):
    assert "its stored schedule" not in story.old_log


@pytest.mark.parametrize("job", ["rule", "added rule"])
def test_a_rule_that_the_old_release_has_stopped_and_started_has_only_its_own_fires(story, job):
    assert {each.fire % 2 for each in story.starts if each.job == job} == {0}


def test_no_holiday_is_worked(story):
    assert {each.job for each in story.starts}.isdisjoint(["closed", "added closed"])
