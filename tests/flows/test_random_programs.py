"""Random workflows, on two nodes whose calls to the store fail or are late, give what a plain evaluation gives."""

import asyncio
import itertools
import random
from collections import Counter

import pytest

from fastapi_cron import INJECTED, Fail, Flow, StepFailedError, task
from tests.flows.support import Number, result_of

LEAVES = "step", "failure", "sleep", "wait", "map", "nested"


def program(chance, depth, keys):
    """A tree of `(kind, children)`, whose leaves are `(kind, key, seconds)`."""
    if depth and chance.random() < 0.8:
        return chance.choice(["row", "gather"]), [program(chance, depth - 1, keys) for _ in range(chance.randint(2, 3))]
    return chance.choice(LEAVES), next(keys), chance.choice([0, 0, 1, 3])


def leaves(node):
    return [node] if node[0] in LEAVES else [leaf for child in node[1] for leaf in leaves(child)]


def expected(node):
    if node[0] not in LEAVES:
        return list(map(expected, node[1]))
    return {"failure": "failed", "sleep": None, "wait": None, "map": [node[1]]}.get(node[0], node[1])


def unreliable(chance):
    async def intercept(operation, call):
        luck = chance.random() if operation in ("insert", "update", "swap", "fetch", "read", "scan") else 1
        if luck < 0.02:
            raise ConnectionError("refused")
        answer = await call()
        if luck < 0.05:
            raise ConnectionError("no reply")
        for _ in range(chance.randrange(60) if luck < 0.2 else 0):
            await asyncio.sleep(0)
        return answer

    return intercept


@pytest.mark.parametrize("seed", range(10))
async def test_a_random_workflow(world, seed):
    chance = random.Random(seed)
    tree = program(chance, 3, itertools.count())
    executions = Counter()
    orders = set()

    @task
    async def step(key: int, seconds: int, fails: bool = False) -> int:
        executions[key] += 1
        await world.sleep(seconds)
        if fails:
            raise Fail("as planned")
        return key

    @task
    async def nested(key: int, seconds: int, flow: Flow = INJECTED) -> int:
        await flow.sleep(seconds)
        return await flow.step(step, key, 0)

    @task
    async def workflow(flow: Flow = INJECTED):
        taken = []
        order = []

        async def call(kind, key, seconds):
            keyed = flow.using(key=key)
            match kind:
                case "sleep":
                    return await keyed.sleep(seconds)
                case "wait":
                    return taken.append(await keyed.wait(Number))
                case "map":
                    return await keyed.map(step, [{"key": key, "seconds": seconds}])
                case "nested":
                    return await keyed.step(nested, key, seconds)
            try:
                return await keyed.step(step, key, seconds, kind == "failure")
            except StepFailedError:
                return "failed"

        async def evaluate(node):
            if node[0] == "row":
                value = [await evaluate(child) for child in node[1]]
            else:
                value = await (asyncio.gather(*map(evaluate, node[1])) if node[0] == "gather" else call(*node))
            order.append(str(node))
            return value

        value = await evaluate(tree)
        await flow.sleep(1)
        orders.add(tuple(order))
        await flow.sleep(1)
        return [value, sorted(taken)]

    nodes = [await world.start(workflow, nested, step) for _ in range(2)]
    run = await (await world.start(workflow, work=False)).enqueue(workflow)
    for node in nodes:
        world.line(node).intercept = unreliable(chance)
    numbers = list(range(sum(leaf[0] == "wait" for leaf in leaves(tree))))
    for number in numbers:
        await world.advance(chance.choice([0, 1, 2]), every_chore=True)
        await run.signal(Number, number)
    await world.advance("2m", every_chore=True)
    assert await result_of(run) == [expected(tree), numbers]
    assert set(executions.values()) <= {1}
    assert len(orders) == 1
