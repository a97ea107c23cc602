from fastapi_cron.admin import charts


async def test_timeline_has_a_day_of_fires_and_says_when_there_are_more(api):
    await api.registry.add_interval("busy", "1s", "greet")
    await api.registry.add_cron("yearly", "@yearly", "greet")
    lanes = (await api.get("/timeline")).json()["items"]
    assert {lane["name"]: (len(lane["fires"]), lane["more"]) for lane in lanes} == {
        "busy": (300, True),
        "hourly": (24, False),
        "nightly": (1, False),
        "yearly": (0, False),
    }


async def test_throughput_counts_each_run_where_it_finished(api, world):
    await api.registry.enqueue_many("greet", [{}] * 3)
    await api.registry.using(delay="5m").enqueue("fail")
    await world.advance("5m")
    chart = (await api.get("/throughput")).json()
    assert (chart["start"], chart["bucket_seconds"]) == ("2027-01-03T23:06:00Z", 60)
    assert chart["succeeded"] == {"counts": [0] * 54 + [3] + [0] * 5, "sampled_from": None}
    assert chart["failed"]["counts"] == [0] * 59 + [1]
    assert sum((await api.get("/throughput?job=fail")).json()["succeeded"]["counts"]) == 0


async def test_throughput_says_where_its_sample_ends(api, world, monkeypatch):
    monkeypatch.setattr(charts, "SAMPLE", 2)
    for _ in range(3):
        await api.registry.enqueue("greet")
        await world.advance("1m")
    series = (await api.get("/throughput")).json()["succeeded"]
    assert (sum(series["counts"]), series["sampled_from"]) == (2, "2027-01-04T00:01:00Z")
