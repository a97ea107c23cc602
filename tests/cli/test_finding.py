import asyncio

import pytest

from tests.cli.apps import make_module
from tests.cli.conftest import APP, cli, data


@pytest.fixture
def runs(store):
    """The ids of two queued runs, for the orders 7 and 8."""

    async def enqueue():
        async with make_module().connect() as registry:
            return [(await registry.using(tags={"order": n}, unique=n).enqueue("yearly")).id for n in (7, 8)]

    return asyncio.run(enqueue())


def test_runs_are_filtered(runs):
    words = "--tag", "order=7", "--target", "yearly", "--queue", "default", "--since", "1h"
    assert [run["id"] for run in data("runs", APP, *words)] == runs[:1]
    assert data("runs", APP, "--until", "1h") == []


def test_a_list_shows_tags(runs):
    assert cli("runs", APP).stdout.splitlines()[1].endswith("order=8")


def test_a_run_is_shown_by_its_unique_key(runs):
    assert data("runs", APP, "--job", "yearly", "--unique", 8)["id"] == runs[1]


def test_matching_runs_are_cancelled_and_retried(runs):
    assert cli("cancel", APP, "--tag", "order=7", input="y\n").stdout.endswith("Cancelled 1 run.\n")
    assert data("retry", APP, "--state", "Canceled", "--yes") == {"retried": 1}


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("cancel -y", 2, "at least one filter"),
        (f"cancel {'0' * 32} --job yearly -y", 2, "either the ids"),
        ("cancel --job yearly", 1, "Cancel all runs that match"),
        ("cancel --target yeerly -y", 4, "Did you mean 'yearly'"),
        ("cancel --tag order -y", 2, "NAME=VALUE"),
        ("retry --state queued -y", 2, "failed or cancelled"),
        ("runs --since soon", 2, "since: "),
        ("runs --unique 7", 2, "with --job"),
        ("runs --job yearly --unique 9", 4, "holds the key"),
    ],
)
def test_a_mistake_changes_nothing(runs, words, code, message):
    command, *rest = words.split()
    assert message in cli(command, APP, *rest, code=code, input="n\n").stderr
    assert len(data("runs", APP, "--state", "queued")) == 2
