"""The app that is deployed across the upgrade. Version 1 runs on the first release, and version 2 on today's code."""

from fastapi_cron import interval, task
from tests.fleet.jobs import job

PERIOD = 1


def services(version):
    decorators = [
        task(name="work"),
        task(name="fleeting", keep="1m"),
        task(name="alone", concurrency=1),
        task(name="per_key", concurrency=1, concurrency_key="key"),
        task(name="ordered", **{"order_key": "key"} if version == 2 else {}),
        interval(PERIOD, name="tick", overlap="allow", missed="all"),
        interval(PERIOD / 4, name="trimmed", queue="old", overlap="allow", disabled=True),
    ]
    return list(map(job, decorators))
