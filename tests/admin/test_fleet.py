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
