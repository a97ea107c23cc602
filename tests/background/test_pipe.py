"""The pipe never holds up the parent's loop. These count the loop's turns, as timings would depend on the machine."""

import asyncio
import itertools
import logging
import os
import signal
import socket
import threading
from collections import Counter
from contextlib import asynccontextmanager

from hypothesis import given, settings
from hypothesis import strategies as st

from fastapi_cron._jobs.arguments import Arguments
from fastapi_cron._processes import executor as parent
from fastapi_cron._processes.pipe import BURST, BlockingPipe, Pipe
from tests.background import jobs
from tests.background.support import execute, result
from tests.support import eventually, heard, running


@asynccontextmanager
async def counting_turns():
    turns = [0]

    async def count():
        for turns[0] in itertools.count():
            await asyncio.sleep(0)

    counter = asyncio.create_task(count())
    yield turns
    counter.cancel()


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.sampled_from([0, 1, 100, 70_000, 300_000]), max_size=50))
def test_every_message_arrives_in_order_before_the_pipe_ends(sizes):
    sent, arrived = [(index, bytes(size)) for index, size in enumerate(sizes)], []
    near, far = socket.socketpair()

    def send():
        with far:
            list(map(BlockingPipe(far).send, sent))

    async def receive():
        pipe = await Pipe.open(near, arrived.append)
        await asyncio.gather(asyncio.to_thread(send), pipe.ended)

    asyncio.run(receive())
    assert arrived == sent


async def test_a_large_result_is_unpickled_off_the_loop_and_not_encoded_on_it(monkeypatch):
    threads, unpickle = [], parent.unpickle_parts
    monkeypatch.setattr(
        parent, "unpickle_parts", lambda parts: threads.append(threading.get_ident()) or unpickle(parts)
    )
    monkeypatch.setattr(Arguments, "encode_result", lambda *_: threads.append(threading.get_ident()))
    async with running(jobs.large) as registry:
        assert await execute(registry, jobs.large) == jobs.large()
    assert len(threads) == 1
    assert threads != [threading.get_ident()]


async def test_a_flood_of_logs_and_progress_shares_the_loop_and_loses_no_record(monkeypatch):
    records = []
    async with running(jobs.flood, jobs.pid) as registry:
        reports = heard(registry, "execution:progress")
        await execute(registry, jobs.pid)
        async with counting_turns() as turns:
            handler = logging.Handler()
            handler.emit = lambda record: records.append((int(record.msg), turns[0]))
            monkeypatch.setattr(jobs.log, "handlers", [handler])
            monkeypatch.setattr(jobs.log, "propagate", False)
            await execute(registry, jobs.flood)
    assert [number for number, _ in records] == list(range(3000))
    assert max(Counter(turn for _, turn in records).values()) <= 2 * BURST
    assert len(reports) < 50_000
    assert reports[-1].progress == 50


async def test_a_child_that_has_stopped_reading_holds_up_nothing_else():
    async with running(jobs.echo, jobs.pid, processes=2) as registry:
        starts = heard(registry, "execution:started")
        await result(registry, jobs.echo, text="")
        os.kill(frozen := await result(registry, jobs.pid), signal.SIGSTOP)
        run = await registry.enqueue(jobs.echo, "x" * 1_000_000)
        await eventually(lambda: len(starts) == 3)
        assert await result(registry, jobs.pid) != frozen
        os.kill(frozen, signal.SIGCONT)
        assert await run.result(30) == 1_000_000
