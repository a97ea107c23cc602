"""An app whose schedules gain a rule, a calendar and a new phrase in version 2."""

from fastapi_cron import cron, task
from tests.fleet.jobs import job

EVERY_SECOND = "* * * * * *"
EVEN_SECONDS = "DTSTART:20200101T000000 RRULE:FREQ=SECONDLY;INTERVAL=2"


class Always:
    def __contains__(self, day):
        return True


def services(version):
    is_new = version == 2
    decorators = [
        task(name="work"),
        cron(EVERY_SECOND, name="tick"),
        cron(EVEN_SECONDS if is_new else EVERY_SECOND, name="rule"),
        cron(EVERY_SECOND, name="closed", **{"calendar": "always"} if is_new else {}),
        cron("every second in Asia/Tokyo" if is_new else "@yearly", name="phrase"),
    ]
    return list(map(job, decorators))


async def beside(registry, version):
    if version == 2:
        await registry.add_cron("added rule", EVEN_SECONDS, "work", replace=True)
        await registry.add_cron("added closed", EVERY_SECOND, "work", calendar="always", replace=True)
