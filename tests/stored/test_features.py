"""What format 2 added goes on working, from every release that has stored it."""

from datetime import UTC, datetime

import pytest

from fastapi_cron import RunCancelledError
from tests.stored import features
from tests.stored.dumps import DATABASES
from tests.stored.jobs import AWKWARD, ORDER
from tests.stored.test_stored import VERSIONS


@pytest.mark.parametrize("folder", [each for each in VERSIONS if each.name != "v1"], ids=lambda folder: folder.name)
@pytest.mark.parametrize("kind", DATABASES)
async def test_workflows_keys_and_rules_go_on(kind, folder, url_of):
    database = DATABASES[kind](url_of(kind))
    database.load((folder / database.file).read_text(encoding="utf-8"))
    features.executed.clear()
    module = features.make_app(database.url)[1]
    async with module.connect() as client:
        (failed,) = await client.runs(features.failing)
        await failed.retry()  # Before a node prunes it.
    async with module.run() as registry:
        assert await (await registry.get_run(failed.id)).result(60) == ("KEPT", 2)

        (approval,) = await registry.runs(features.approve, tags={"order": AWKWARD})
        assert approval.waiting_for == "signal Freigabe ✓"
        second = ORDER.model_copy(update={"item": "second"})
        for signal_id in ("first", "second"):
            await approval.signal(features.Approval, second, id=signal_id)
        assert await approval.result(60) == ("CHARGE", ORDER, second)

        (mapping,) = await registry.runs(features.fan_out)
        (late,) = await registry.runs(parent=mapping, state="queued")
        await late.retry()
        assert await mapping.result(60) == ["EARLY", "LATE", "LAST"]

        assert (await registry.using(unique="once").enqueue(features.step, "again")).state == "succeeded"
        assert (await registry.find_run(features.step, unique="debounced")).kwargs == {"name": "latest"}

        (expiring,) = await registry.runs(features.step, queue="held")
        with pytest.raises(RunCancelledError, match="expired"):
            await expiring.result(60)

        held = await registry.runs(queue="held", state="queued")
        await registry.resume_queue("held")
        for run in held:
            await run.result(60)
        assert features.executed == ["late", 0, 1, 2]
        assert len(await registry.runs("hourly", "succeeded")) == 3

        assert (await registry.get("year end")).next_run() == datetime(2126, 12, 30, 9, tzinfo=UTC)
        await (await registry.get("rule")).start()
        fire = (await registry.get("rule")).next_run()
        assert ((fire.date() - datetime(2026, 1, 6, tzinfo=UTC).date()).days % 14, fire.hour) == (0, 9)
