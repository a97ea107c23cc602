"""Helpers for tests with real children."""

import os
import re
from contextlib import suppress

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
    """The pool's processes, and any zombie of this one. Database servers that other tests share are left out."""
    found = set()
    for each in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            zombie = each.status() == psutil.STATUS_ZOMBIE and each.ppid() == os.getpid()
            if zombie or re.search("_processes.entry|kill -s KILL|^sleep", " ".join(each.cmdline())):
                found.add(each.pid)
    return found


async def result(registry, job, **kwargs):
    return await (await registry.enqueue(job, **kwargs)).result(60)


async def execute(registry, job):
    return await (await registry.get(job)).execute()
