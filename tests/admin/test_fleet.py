from fastapi_cron import task


async def test_paused_queue_holds_its_runs_until_resumed(serve, world):
    one, other = await serve(), await serve()

    async def mail():
        await world.advance("2s")
        queue = next(queue for queue in (await other.get("/queues")).json() if queue["name"] == "mail")
        return queue["paused"], queue["counts"]["queued"], queue["next_due_at"]

    await one.post("/queue/pause?name=mail")
    await one.registry.enqueue("greet")
    assert await mail() == (True, 1, "2027-01-04T00:00:00Z")
    await one.post("/queue/resume?name=mail")
    assert await mail() == (False, 0, None)


async def test_any_node_lists_the_whole_fleet(serve):
    api, _ = await serve(), await serve(node={"queues": ["mail"]})
    assert [node["queues"] for node in (await api.get("/nodes")).json()] == [["mail"], None]


async def test_health_names_work_that_no_node_takes(serve):
    api = await serve(node={"work": False})
    await api.registry.enqueue("greet")
    health = (await api.get("/health")).json()
    assert (health["ok"], health["unknown_jobs"], health["now"]) == (True, ["greet"], "2027-01-04T00:00:00Z")


async def test_a_dead_node_stays_listed_with_the_runs_that_were_taken_from_it(serve, world):
    @task
    async def slow():
        await world.sleep("1h")

    doomed = await serve([slow])
    run = await doomed.registry.enqueue(slow)
    await world.advance()
    dead_id = (await run.refresh()).node
    api = await serve([slow], node={"queues": ["mail"]})
    await world.crash(doomed.registry)
    await world.advance("5m", every_chore=True)
    assert [(node["id"], node["lost_runs"]) for node in (await api.get("/nodes/dead")).json()] == [(dead_id, 1)]
    lost = (await api.get("/nodes/lost-runs", params={"node": dead_id})).json()
    assert [(each["id"], each["state"]) for each in lost] == [(run.id, "queued")]


async def test_a_node_that_shut_down_is_not_dead(serve, world):
    api, other = await serve(), await serve()
    await world.stop(other.registry)
    for _ in range(2):
        assert (await api.get("/nodes/dead")).json() == []
        await world.advance("5m", every_chore=True)
