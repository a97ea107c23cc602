"""Read by mypy, pyright and ty, never run. Each line that ends in "wrong" must be an error, and no other."""

from typing import Annotated, Any, assert_type

from fastapi import Depends, FastAPI

from fastapi_cron import INJECTED, JobContext, Run, ScheduleModule, SchedulerRegistry, cron, interval, singleton, task

Db = Annotated[int, Depends(int)]


@singleton
class Reports:
    @task(retries=5)
    async def email(self, user_id: int, db: Db = INJECTED) -> str:
        return ""

    @task
    def count(self, *, since: float, ctx: JobContext = Depends()) -> int:
        return 0

    @cron("0 3 * * *", timezone="Europe/Berlin")
    async def nightly(self) -> None: ...


@task
async def send(user_id: int) -> bytes:
    return b""


@task(queue="slow")
def resize(path: str, width: int = 10) -> list[int]:
    return []


app = FastAPI(lifespan=ScheduleModule(services=[Reports, send, "app.jobs"], lease="5s"))


async def right(registry: SchedulerRegistry, reports: Reports) -> None:
    assert_type(await registry.enqueue(Reports.email, user_id=1), Run[str])
    assert_type(await registry.enqueue(Reports.count, since=1.5), Run[int])
    assert_type(await registry.enqueue(Reports.nightly), Run[None])
    assert_type(await registry.enqueue(reports.email, 1), Run[str])
    assert_type(await (await registry.using(delay="5m").enqueue(send, 1)).result(), bytes)
    assert_type(await registry.enqueue(resize, "a", width=2), Run[list[int]])
    assert_type(await registry.enqueue("by name", anything=1), Run[Any])
    assert_type(await registry.enqueue_many(send, [{"user_id": 1}]), list[Run[bytes]])
    assert_type(registry.sync.using(priority=1).enqueue(Reports.email, user_id=1).result(), str)
    assert_type(registry.sync.enqueue(resize, "a").result(), list[int])
    assert_type(registry.sync.get("nightly").runs_left(), int | None)
    assert_type(registry.sync.counts(), dict[str, int])


async def mistaken(registry: SchedulerRegistry) -> None:
    await registry.enqueue(send, userid=1)  # wrong
    await registry.enqueue(send)  # wrong
    await registry.enqueue(send, "1")  # wrong
    await registry.enqueue(resize, width=2)  # wrong
    await registry.enqueue(Reports.email, userid=1)  # wrong
    await registry.enqueue(Reports.email)  # wrong
    await registry.enqueue(Reports.email, user_id="1")  # wrong
    await registry.enqueue(Reports.count, since="x")  # wrong
    registry.sync.enqueue(Reports.email, user_id="1")  # wrong
    registry.sync.using(dealy=1)  # wrong
    await registry.add_cron("a", "@daily", send, overlap="never")  # wrong
    interval(5, retires=3)  # ty lets an unpacked TypedDict take more keys.  # wrong
