"""Two different apps on one store."""

import pytest
from fastapi import FastAPI

from fastapi_cron import ConfigurationError, interval, task
from tests.support import running


def job_from(module, mark=task, name="cleanup"):
    async def job(): ...

    job.__module__ = module
    job.__name__ = job.__qualname__ = name
    return mark(job)


def service_from(module):
    return type("Jobs", (), {"__module__": module, "cleanup": task(name="Jobs.cleanup")(lambda self: None)})


@pytest.mark.parametrize(
    "make",
    [job_from, lambda module: job_from(module, interval("1h")), service_from],
    ids=["task", "schedule", "method"],
)
async def test_startup_refuses_a_job_name_that_a_live_node_has_from_another_package(world, make):
    shop = await world.start(make("shop.jobs"))
    with pytest.raises(ConfigurationError, match=r"cleanup.*'blog'.*'shop'.*namespace"):
        await world.start(make("blog.jobs"))
    assert len(await shop.nodes()) == 1


async def test_the_refused_app_leaves_the_other_apps_schedule_alone(world):
    shop = await world.start(job_from("shop", interval("1h")))
    with pytest.raises(ConfigurationError):
        await world.start(job_from("blog", interval("1m")))
    await world.advance("30m", every_chore=True)
    assert await shop.runs() == []


async def test_the_refusal_works_on_a_real_store(sqlite_url):
    async with running(job_from("shop"), store=sqlite_url):
        with pytest.raises(ConfigurationError, match="namespace"):
            await running(job_from("blog"), store=sqlite_url).__aenter__()


@pytest.mark.parametrize(
    ("second", "options"),
    [
        (job_from("shop.moved"), {}),
        (job_from("__main__"), {}),
        (job_from("blog", name="other"), {}),
        (job_from("blog", interval("1h", distributed=False)), {}),
        (job_from("blog"), {"namespace": "blog"}),
        (job_from("renamed"), {"namespace": "default"}),
    ],
    ids=["same package", "script", "other names", "local", "own namespace", "named as one app"],
)
async def test_startup_accepts(world, second, options):
    await world.start(job_from("shop.jobs"))
    assert (await (await world.start(second, **options)).health()).ok


@pytest.mark.parametrize("how", ["stop", "crash"])
async def test_a_node_that_has_gone_does_not_count(world, how):
    await getattr(world, how)(await world.start(job_from("shop")))
    await world.advance(0 if how == "stop" else 11)
    assert (await (await world.start(job_from("renamed"))).health()).ok


@pytest.mark.parametrize("module", ["main", "app.jobs", "__main__"])
async def test_startup_refuses_a_job_name_that_a_live_node_has_under_an_unrelated_title(world, module):
    await world.start(job_from(module), app=FastAPI(title="Shop API"))
    with pytest.raises(ConfigurationError, match=r"cleanup.*'Blog API'.*'Shop API'.*namespace"):
        await world.start(job_from(module), app=FastAPI(title="Blog API"))


@pytest.mark.parametrize("title", ["FastAPI", "shop", "Shop API v2.1", "Shop worker", "Worker", "The new Shop"])
async def test_startup_accepts_a_title_that_may_be_the_same_apps(world, title):
    await world.start(job_from("main"), app=FastAPI(title="Shop API"))
    assert (await (await world.start(job_from("main"), app=FastAPI(title=title))).health()).ok


async def test_startup_accepts_another_title_with_other_jobs(world):
    await world.start(job_from("main"), app=FastAPI(title="Shop"))
    assert (await (await world.start(job_from("main", name="other"), app=FastAPI(title="Blog"))).health()).ok
