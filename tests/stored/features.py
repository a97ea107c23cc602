"""A namespace with what format 2 added: workflows, keys, tags, rules and calendars. Its names must stay as they are."""

from datetime import date

from fastapi import FastAPI

from fastapi_cron import INJECTED, Flow, JobContext, ScheduleModule, Signal, cron, task
from tests.stored.jobs import AWKWARD, CENTURY, ORDER, Order

NAMESPACE = "features"
RULE = "DTSTART:20260106T090000\nRRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=TU"

Approval = Signal("Freigabe ✓", Order)
executed = []


@task(retries=1, backoff=CENTURY)
async def step(name: str, ctx: JobContext = INJECTED) -> str:
    executed.append(name)
    if name == "late" and ctx.attempt == 1:
        raise ConnectionError
    return name.upper()


@task
async def fragile(ctx: JobContext = INJECTED) -> int:
    if ctx.attempt == 1:
        raise LookupError(AWKWARD)
    return ctx.attempt


@task
async def approve(flow: Flow = INJECTED) -> tuple[str, Order, Order]:
    first = await flow.step(step, "charge")
    await flow.sleep(1)
    await flow.start(step, "started")
    return first, await flow.wait(Approval), await flow.wait(Approval)


@task
async def fan_out(flow: Flow = INJECTED) -> list[str]:
    return await flow.map(step, [{"name": name} for name in ("early", "late", "last")])


@task
async def failing(flow: Flow = INJECTED) -> tuple[str, int]:
    return await flow.using(key=7).step(step, "kept"), await flow.step(fragile)


@task(order_key="account", fairness_key="account")
async def post(account: int, entry: int) -> None:
    executed.append(entry)


@cron("0 * * * *", name="hourly", queue="held")
async def hourly() -> None: ...


def make_app(store, namespace=NAMESPACE, **options):
    """The app, and its module."""
    services = [step, fragile, approve, fan_out, failing, post, hourly]
    calendars = {"de": {date(2126, 12, 31)}}
    module = ScheduleModule(services=services, store=store, namespace=namespace, calendars=calendars, **options)
    return FastAPI(lifespan=module), module


async def fill(registry, advance):
    await registry.pause_queue("held")
    await registry.add_cron("rule", RULE, step, kwargs={"name": "rule"}, timezone="Europe/Berlin", disabled=True)
    holiday = {"calendar": "de", "on_holiday": "before", "starts_at": "2126-01-01"}
    await registry.add_cron("year end", "0 9 31 12 *", step, kwargs={"name": "year end"}, **holiday)
    await (await registry.get("hourly")).backfill("3h", "now")
    await (await registry.get("hourly")).stop()
    approval = await registry.using(tags={"order": AWKWARD}).enqueue(approve)
    await approval.signal(Approval, ORDER, id="first")
    await registry.enqueue(fan_out)
    await registry.enqueue(failing)
    await registry.using(queue="held").enqueue_many(post, [{"account": 1, "entry": entry} for entry in range(3)])
    for name in ("earlier", "latest"):
        await registry.using(unique="debounced", debounce=CENTURY).enqueue(step, name)
    await registry.using(unique="once", unique_for=CENTURY).enqueue(step, "once")
    await registry.using(queue="held", expires="1d").enqueue(step, "expiring")
    await advance("2s")
