"""Task queues behind one interface. Each has a job that takes a number, and notes it with the time in `ran`."""

import asyncio
import logging
import time
from contextlib import AsyncExitStack
from datetime import timedelta

from fastapi_cron import JobContext, ScheduleModule, task

NAME = f"bench-{time.time()}"
"""What this process, and any that it forks, calls its queue."""


class Queue:
    """Subclasses have `open`, `enqueue(n, delay)` and `work`. The process ends without closing them."""

    def __init__(self, url, tuned, fresh=True):
        self.fresh = fresh
        self.url, self.tuned, self.ran, self.stack = url, tuned, [], AsyncExitStack()

    async def fill(self, count):
        for start in range(0, count, 50):
            await asyncio.gather(*(self.enqueue(n) for n in range(start, min(start + 50, count))))

    def note(self, n):
        self.ran.append((n, time.time()))


class Ours(Queue):
    def declare(self):
        async def job(n: int, ctx: JobContext):
            self.note(n)

        return task(job)

    async def open(self):
        job = self.declare()
        options = {"services": [job], "store": self.url, "namespace": NAME}
        tuning = {"concurrency": 2000} if self.tuned else {}
        self.job, self.worker = job, ScheduleModule(**options, **tuning)
        self.registry = await self.stack.enter_async_context(ScheduleModule(**options, work=False).run())

    async def enqueue(self, n, delay=None):
        await (self.registry.using(delay=delay) if delay else self.registry).enqueue(self.job, n=n)

    async def fill(self, count):
        await self.registry.enqueue_many(self.job, ({"n": n} for n in range(count)))

    async def work(self):
        await self.stack.enter_async_context(self.worker.run())


class OursInOneNode(Ours):
    """Enqueues through the node that works, as a web process does."""

    async def work(self):
        self.registry = await self.stack.enter_async_context(self.worker.run())


class OursWithDef(Ours):
    def declare(self):
        def job(n: int, ctx: JobContext):
            self.note(n)

        return task(job)


class Huey(Queue):
    async def open(self):
        from huey import SqliteHuey

        self.huey = SqliteHuey(filename="huey.db", results=not self.tuned)
        self.job = self.huey.task(name="job")(lambda n: self.note(n))

    async def enqueue(self, n):
        await asyncio.to_thread(self.job, n)  # As an async app must, since the call waits for the disk.

    async def fill(self, count):
        for n in range(count):
            self.job(n)

    async def work(self):
        options = {"initial_delay": 0.01, "max_delay": 0.01} if self.tuned else {}
        self.huey.create_consumer(periodic=False, **options).start()


class Taskiq(Queue):
    async def open(self):
        from taskiq_redis import RedisStreamBroker

        self.broker = RedisStreamBroker(self.url, queue_name=NAME, max_connection_pool_size=200)

        @self.broker.task("job")
        async def job(n: int):
            self.note(n)

        self.job = job
        await self.broker.startup()

    async def enqueue(self, n):
        await self.job.kiq(n)

    async def work(self):
        from taskiq.receiver import Receiver

        receiver = Receiver(self.broker, max_async_tasks=90 if self.tuned else 100, run_startup=False)
        self.worker = asyncio.create_task(receiver.listen(asyncio.Event()))


class Arq(Queue):
    async def open(self):
        from arq.connections import RedisSettings, create_pool

        self.settings = RedisSettings.from_dsn(self.url)
        self.settings.max_connections = 1000
        self.pool = await create_pool(self.settings, default_queue_name=NAME)

    async def enqueue(self, n, delay=None):
        await self.pool.enqueue_job("job", n, _defer_by=delay)

    async def work(self):
        from arq.worker import Worker, func

        async def job(ctx, n):
            self.note(n)

        options = {"max_jobs": 100, "poll_delay": 0.01, "keep_result": 0} if self.tuned else {}
        worker = Worker(
            [func(job, name="job")], queue_name=NAME, redis_settings=self.settings, handle_signals=False, **options
        )
        self.worker = asyncio.create_task(worker.main())


class Celery(Queue):
    async def open(self):
        import celery

        self.app = celery.Celery(broker=self.url)
        self.app.conf.update(task_default_queue=NAME, worker_prefetch_multiplier=1000 if self.tuned else 4)

        @self.app.task(name="job")
        def job(n):
            self.note(n)

        self.job = job

    async def enqueue(self, n):
        self.job.delay(n)

    async def work(self):
        from celery.contrib.testing.worker import start_worker

        self.stack.enter_context(start_worker(self.app, pool="solo", perform_ping_check=False))


class Dramatiq(Queue):
    async def open(self):
        import dramatiq
        from dramatiq.brokers.redis import RedisBroker

        self.broker = RedisBroker(url=self.url, namespace=NAME, **({"middleware": []} if self.tuned else {}))
        self.job = dramatiq.actor(lambda n: self.note(n), actor_name="job", broker=self.broker)

    async def enqueue(self, n):
        self.job.send(n)

    async def work(self):
        from dramatiq import Worker

        Worker(self.broker).start()


class Pgqueuer(Queue):
    async def open(self):
        self.queries = await self._connect()
        if self.fresh:
            await self.queries.uninstall()
            await self.queries.install()

    async def _connect(self):
        import asyncpg
        from pgqueuer import AsyncpgDriver, Queries

        return Queries(AsyncpgDriver(await asyncpg.connect(self.url)))

    async def enqueue(self, n, delay=None):
        await self.queries.enqueue("job", b"%d" % n, execute_after=timedelta(seconds=delay) if delay else None)

    async def fill(self, count):
        await self.queries.enqueue(["job"] * count, [b"%d" % n for n in range(count)], [0] * count)

    async def work(self):
        from pgqueuer import QueueManager

        logging.disable(logging.WARNING)
        manager = QueueManager(await self._connect())

        @manager.entrypoint("job")
        async def job(job):
            self.note(int(job.payload))

        self.worker = asyncio.create_task(manager.run(**({"batch_size": 500} if self.tuned else {})))


QUEUES = {
    "fastapi_cron": Ours,
    "fastapi_cron, same node": OursInOneNode,
    "fastapi_cron, def jobs": OursWithDef,
    "huey": Huey,
    "taskiq": Taskiq,
    "arq": Arq,
    "Celery": Celery,
    "Dramatiq": Dramatiq,
    "pgqueuer": Pgqueuer,
}
TUNING = {
    "fastapi_cron": "concurrency=2000",
    "huey": "10 ms poll, no results",
    "taskiq": "RedisStreamBroker, 90 tasks, no results",
    "arq": "100 jobs, 10 ms poll, no results",
    "Celery": "the solo pool, a prefetch of 1,000, no results",
    "Dramatiq": "8 threads, no middleware",
    "pgqueuer": "asyncpg, batches of 500",
}
