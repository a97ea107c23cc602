"""Helpers for tests with real children."""

import psutil

from tests.background.signs import read_pid
from tests.support import eventually


async def pid_in(folder, name):
    return await eventually(lambda: read_pid(folder, name))


def is_dead(pid):
    """A zombie counts, since reaping an orphan is up to the machine's first process."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def descendants():
    return {each.pid for each in psutil.Process().children(recursive=True)}


async def result(registry, job, **kwargs):
    return await (await registry.enqueue(job, **kwargs)).result(60)


async def execute(registry, job):
    return await (await registry.get(job)).execute()
